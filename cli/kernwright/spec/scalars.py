"""Gives each iteration its own copy of a scalar that it sets before it reads it, so that the scalar orders no loop."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from kernwright.ir.c_names import unused
from kernwright.ir.expr import Read, read, reads, rewrite
from kernwright.ir.loops import Assignment, Loop, Node, Private, Program
from kernwright.ir.poly import ZERO, Bounds, Poly, apply
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import Tensor, dense_strides


def privatised(program: Program, scalars: Collection[Tensor], sizes: dict[str, Bounds], names: set[str]) -> Program:
    """`names` are those that are taken."""
    body = program.body
    for scalar in scalars:
        if _is_set_first(body, scalar):
            body = _Copies(scalar, sizes, names).within(body, ())
    return Program(body)


def _touching(body: tuple[Node, ...], scalar: Tensor) -> Iterator[Node]:
    return (node for node in body if any(touch.element.tensor == scalar for touch in Program((node,)).touches))


def _starts_here(body: tuple[Node, ...], scalar: Tensor) -> bool:
    """Whether this body sets it, before any of its loops touches it."""
    first = next(_touching(body, scalar))
    if not isinstance(first, Assignment):
        return False
    ((element, value),) = first.stores
    return element.tensor == scalar and element not in reads(value)


def _is_set_first(body: tuple[Node, ...], scalar: Tensor) -> bool:
    """Whether only loops touch it here, and none carries it from one iteration to the next, or out."""
    return all(
        isinstance(node, Loop) and (_starts_here(node.body, scalar) or _is_set_first(node.body, scalar))
        for node in _touching(body, scalar)
    )


class _Copies:
    def __init__(self, scalar: Tensor, sizes: dict[str, Bounds], names: set[str]) -> None:
        self._scalar = scalar
        self._sizes = sizes
        self._names = names
        self._names.discard(scalar.name)

    def within(self, body: tuple[Node, ...], loops: tuple[Loop, ...]) -> tuple[Node, ...]:
        if _starts_here(body, self._scalar):
            copy = self._copy(loops)
            return tuple(self._with(copy, node) for node in body)
        inner = [node for node in _touching(body, self._scalar) if isinstance(node, Loop)]
        changed: dict[Node, Node] = {each: replace(each, body=self.within(each.body, (*loops, each))) for each in inner}
        return tuple(changed.get(node, node) for node in body)

    def _copy(self, loops: tuple[Loop, ...]) -> Read:
        """It has an axis for each loop, as long as that ever is."""
        extents: dict[str, Poly] = {}
        values: dict[str, Poly] = {}  # Each index, in terms of the steps that its loop and those outside have taken.
        for loop in loops:
            most = Ranges(extents, self._sizes).ends((loop.stop - loop.start).substitute(values))[1]
            extents[step := f"@{loop.index}"] = most if most.bounds(self._sizes)[0] >= 0 else apply("max", most, ZERO)
            values[loop.index] = loop.start.substitute(values) + Poly.of(step)
        self._names.add(name := unused(self._scalar.name, self._names))
        shape = tuple(extents.values())
        tensor = Private(name, self._scalar.dtype, shape, dense_strides(shape))
        return read(tensor, (Poly.of(loop.index) - loop.start for loop in loops))

    def _with(self, copy: Read, node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(self._with(copy, each) for each in node.body))
        old = read(self._scalar, ())
        stores = (
            (copy if element is old else element, rewrite(value, lambda each: copy if each is old else each))
            for element, value in node.stores
        )
        return replace(node, stores=tuple(stores))
