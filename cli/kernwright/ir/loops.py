"""Explicit loops, which mean what running them in order means."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from kernwright.ir.expr import Axis, Call, Cast, Expr, Read, Reduce, walk
from kernwright.ir.poly import Atom, Poly
from kernwright.ir.tensor import Tensor
from kernwright.place import Place


class Private(Tensor):
    """A scalar that each iteration of some loops sets before it reads it, with an axis for each of those."""


@dataclass(frozen=True, eq=False)
class Assignment:
    """Single elements, all set at once. Each value already has its element's dtype."""

    name: str
    stores: tuple[tuple[Read, Expr], ...]
    text: str
    place: Place
    is_update: bool = False  # Whether it is `+=` or `-=`, or a step of another reduction.

    @property
    def update(self) -> Call:
        """For an update: the operation on the old value and the term, at compute precision."""
        ((_, value),) = self.stores
        value = value.value if isinstance(value, Cast) else value
        assert isinstance(value, Call)
        return value


@dataclass(frozen=True, eq=False)
class Whole:
    """Every element along some axes, in index notation, among loops or inside them."""

    name: str
    stores: tuple[tuple[Read, Expr], ...]
    text: str
    place: Place
    axes: tuple[Axis, ...]


@dataclass(frozen=True, eq=False)
class Loop:
    """`start <= index < stop`, upwards unless it is reversed."""

    index: str
    start: Poly
    stop: Poly
    body: tuple[Node, ...]
    is_reversed: bool = False

    @property
    def conditions(self) -> list[Poly]:
        """The values that are not negative within the loop."""
        index = Poly.of(self.index)
        return [*_each_least(index - self.start), *_each_least(self.stop - 1 - index)]


Action: TypeAlias = Assignment | Whole
Node: TypeAlias = Loop | Assignment | Whole


class Touch(NamedTuple):
    """A read or a write of an element, or of one for each point of `axes`."""

    element: Read
    axes: tuple[Axis, ...]
    is_write: bool = False


@dataclass(frozen=True, eq=False)
class Nested:
    """A statement in its loops."""

    action: Action
    loops: tuple[Loop, ...]
    positions: tuple[int, ...]  # Its own among its siblings, after that of each loop.

    @property
    def name(self) -> str:
        return self.action.name

    @property
    def indices(self) -> tuple[str, ...]:
        return tuple(loop.index for loop in self.loops)

    @property
    def conditions(self) -> list[Poly]:
        return [condition for loop in self.loops for condition in loop.conditions]

    @cached_property
    def touches(self) -> list[Touch]:
        """The reads, then the writes."""
        axes, stores = self.action.axes if isinstance(self.action, Whole) else (), self.action.stores
        found = [touch for _, value in stores for touch in _reads(value, axes)]
        return [*dict.fromkeys(found), *(Touch(element, axes, is_write=True) for element, _ in stores)]


def _reads(value: Expr, axes: tuple[Axis, ...]) -> Iterator[Touch]:
    for node in walk(value, into_reductions=False):
        if isinstance(node, Read):
            yield Touch(node, axes)
        elif isinstance(node, Reduce):
            yield from _reads(node.value, (*(axis for axis in axes if axis.name not in dict(node.axes)), *node.axes))


@dataclass(frozen=True, eq=False)
class Program:
    body: tuple[Node, ...]
    # For each reduction, how many of its innermost loops it runs over before its one store.
    summed: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def statements(self) -> dict[str, Nested]:
        """In source order."""
        return {each.name: each for each in nested(self.body)}

    @property
    def touches(self) -> list[Touch]:
        return [touch for statement in self.statements.values() for touch in statement.touches]

    @property
    def free_indices(self) -> set[str]:
        """Those that no loop binds."""
        return {axis.name for touch in self.touches for axis in touch.axes}


def nested(body: tuple[Node, ...], loops: tuple[Loop, ...] = (), positions: tuple[int, ...] = ()) -> Iterator[Nested]:
    for number, node in enumerate(body):
        if isinstance(node, Loop):
            yield from nested(node.body, (*loops, node), (*positions, number))
        else:
            yield Nested(node, loops, (*positions, number))


def _each_least(value: Poly) -> list[Poly]:
    """Values with no `min` or `max` at their top whose least is this one, as far as there are such."""
    for term in value.terms:
        match term:
            case (Atom(operator, left, right),), scale if operator == ("min" if scale > 0 else "max"):
                rest = value - Poly((term,))
                return [*_each_least(rest + left * scale), *_each_least(rest + right * scale)]
    return [value]
