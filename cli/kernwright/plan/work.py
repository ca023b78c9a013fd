"""The math of one step: outputs that share an index space, written in terms of what is in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from kernwright.ir.c_names import unused
from kernwright.ir.expr import Axis, Expr, Read, Reduce, free_names, read, reads, reductions, reindex, rewrite
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE, ZERO, Poly, remembered
from kernwright.ir.ranges import Ranges
from kernwright.ir.substitution import replaced
from kernwright.ir.tensor import Scattered, Size, Sizes
from kernwright.place import Place


class Store(NamedTuple):
    element: Read
    value: Expr


@dataclass(frozen=True)
class Work:
    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    place: Place

    @property
    def values(self) -> tuple[Expr, ...]:
        return tuple(store.value for store in self.stores)

    @property
    def scatters(self) -> list[Scattered]:
        return [element.tensor for element, _ in self.stores if isinstance(element.tensor, Scattered)]

    @property
    def adds(self) -> bool:
        """Whether it is a scatter-add, which has one store and no reduction."""
        return any(each.adds for each in self.scatters)

    @property
    def address_reads(self) -> list[Read]:
        """Those that say where it scatters."""
        return reads(*(each for element, _ in self.stores for each in element.operands))

    @cached_property
    def all_reads(self) -> list[Read]:
        return [*dict.fromkeys(reads(*self.values) + self.address_reads)]

    @property
    def reductions(self) -> list[Reduce]:
        return reductions(*self.values)

    @cached_property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes + tuple(axis for node in self.reductions for axis in node.axes)

    @property
    def elementwise_reads(self) -> list[Read]:
        return reads(*self.values, into_reductions=False)

    @property
    def plain_reads(self) -> list[Read]:
        """Those that are not gathered."""
        return [node for node in self.elementwise_reads if not node.data]

    def packs(self, kernel: Kernel) -> bool:
        """Whether it is the map that packs a four-bit output, after the step that computes that."""
        return any(element.tensor.name in kernel.fusion.packed_apart for element, _ in self.stores)

    def spans(self, node: Read) -> bool:
        """Whether the read moves with every index."""
        return free_names(node) >= {axis.name for axis in self.axes}

    def ranges(self, kernel: Kernel) -> Ranges:
        return _ranges(self.all_axes, kernel.sizes)

    def with_values(self, change: Callable[[Expr], Expr]) -> "Work":
        return replace(self, stores=tuple(Store(element, change(value)) for element, value in self.stores))

    def replaced(self, nodes: Mapping[Any, Expr]) -> "Work":
        """With other values in place of some nodes outside reductions, or of whole reductions."""
        return self.with_values(lambda value: replaced(value, nodes))

    def reindexed(self, axes: tuple[Axis, ...], change: Callable[[Poly], Poly]) -> "Work":
        stores = [
            Store(read(element.tensor, map(change, element.subscripts)), reindex(value, change))
            for element, value in self.stores
        ]
        return Work(axes, tuple(stores), self.place)

    def with_sizes(self, values: Mapping[str, Poly]) -> "Work":
        """For a step with no reduction: the same, with these values in place of some sizes."""
        work = self.reindexed(self.axes, lambda subscript: subscript.substitute(values))
        stores = [
            Store(
                with_sizes(element, values),
                rewrite(value, lambda n: with_sizes(n, values) if isinstance(n, Read) else n),
            )
            for element, value in work.stores
        ]
        return Work(tuple(Axis(name, n.substitute(values)) for name, n in self.axes), tuple(stores), self.place)


@dataclass(frozen=True)
class JointWork(Work):
    """Parts with index spaces of their own, which one launch computes. An index has one extent in all that have it."""

    parts: tuple[Work, ...]

    @classmethod
    def of(cls, parts: Sequence[Work]) -> "JointWork":
        axes = dict.fromkeys(axis for part in parts for axis in part.axes)
        return cls((*axes,), tuple(store for part in parts for store in part.stores), parts[0].place, (*parts,))


@remembered
def _ranges(axes: tuple[Axis, ...], sizes: tuple[Size, ...]) -> Ranges:
    """One object for a step's every plan, so that what is worked out from it is remembered."""
    return Ranges(dict(axes), {size.name: (size.min, size.max) for size in sizes})


def with_sizes(node: Read, values: Mapping[str, Poly]) -> Read:
    parts = node.tensor.shape, node.tensor.strides, node.subscripts
    shape, strides, subscripts = (tuple(each.substitute(values) for each in part) for part in parts)
    return read(replace(node.tensor, shape=shape, strides=strides), subscripts)


def by_stride(axes: tuple[Axis, ...], element: Read, sizes: Sizes) -> tuple[Axis, ...]:
    """The axes in the order in which `element` lies in memory, the slowest first."""

    def step(axis: Axis) -> float:
        stride = element.offset.stride(axis.name)
        is_regular = stride is not None and stride != ZERO and stride.names <= sizes.keys()
        return abs(stride.evaluate(sizes)) if stride is not None and is_regular else float("inf")

    return tuple(sorted(axes, key=step, reverse=True))


def is_k_major(element: Read, node: Reduce, axes: tuple[Axis, ...], sizes: Sizes) -> bool:
    """Whether a product's operand is most nearly contiguous along a summed index."""
    return by_stride(axes + node.axes, element, sizes)[-1] in node.axes


def normalise(work: Work, kernel: Kernel) -> Work:
    """Drops axes of extent 1, splits axes to rid subscripts of `//` and `%`, and sorts by the output."""
    single = {axis.name: ZERO for axis in work.axes if axis.extent.constant == 1}
    work = _substituted(work, tuple(axis for axis in work.axes if axis.name not in single), single, kernel)
    work = split_axes(work, kernel)
    return replace(work, axes=by_stride(work.axes, _leader(work), kernel.typical_sizes[-1]))


def _leader(work: Work) -> Read:
    """The first output; or, if that is scattered to element by element, the largest read."""
    output = work.stores[0].element
    if not output.data or any(output.offset.stride(axis.name) == ONE for axis in work.axes):
        return output
    plain = (node for node in work.plain_reads + work.address_reads if not node.data)
    return max(plain, key=lambda node: len(free_axes(node, work.axes)), default=output)


def split_axes(work: Work, kernel: Kernel) -> Work:
    while split := _find_split(work, kernel):
        axis, factor = split
        taken = {a.name for a in work.all_axes} | kernel.size_bounds.keys()
        outer = Axis(unused(f"{axis.name}_outer", taken), axis.extent // factor)
        inner = Axis(unused(f"{axis.name}_inner", taken), factor)
        at = work.axes.index(axis)
        axes = (*work.axes[:at], outer, inner, *work.axes[at + 1 :])
        work = _substituted(work, axes, {axis.name: Poly.of(outer.name) * factor + Poly.of(inner.name)}, kernel)
    return work


def _substituted(work: Work, axes: tuple[Axis, ...], values: dict[str, Poly], kernel: Kernel) -> Work:
    ranges = replace(work, axes=axes).ranges(kernel)
    return work.reindexed(axes, lambda subscript: ranges.simplify(subscript.substitute(values)))


def _find_split(work: Work, kernel: Kernel) -> tuple[Axis, Poly] | None:
    nodes = [*work.all_reads, *(element for element, _ in work.stores)]
    atoms = (atom for node in nodes for atom in node.offset.atoms() if atom.operator in ("//", "%"))
    for atom, axis in product(atoms, work.axes):
        stride = atom.left.stride(axis.name)
        factor = atom.right.exactly_over(stride) if stride and stride.terms else None
        if factor and len(factor.terms) == 1 and factor.terms[0][1] > 0 and factor not in (ONE, axis.extent):
            is_declared = factor.constant and axis.extent.divisor(kernel.size_multiples) % factor.constant == 0
            if axis.extent != ZERO and (is_declared or axis.extent.exactly_over(factor)):
                return axis, factor
    return None


def free_axes(value: Expr, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Those of `axes` on which `value` depends."""
    names = free_names(value)
    return tuple(axis for axis in axes if axis.name in names)
