"""A step as passes over the same terms, which is how the reduce kernel computes it."""

import itertools
from dataclasses import dataclass
from functools import reduce
from math import prod

from kernwright.ir.c_names import unused
from kernwright.ir.expr import (
    Axis,
    Expr,
    Position,
    Read,
    Reduce,
    reads,
    reductions,
    rewrite,
    walk,
)
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE, ZERO, Poly, product
from kernwright.ir.substitution import replaced, substituted
from kernwright.ir.tensor import Sizes
from kernwright.plan.reductions import MARK
from kernwright.plan.work import Work, by_stride, free_axes, split_axes


@dataclass(frozen=True)
class Passes:
    """A step whose reductions all run over the same terms, once for each result; some may need others' values."""

    work: Work  # In which every reduction has the indices of `terms`.
    results: tuple[Axis, ...]
    terms: tuple[Axis, ...]

    @property
    def stores_terms(self) -> bool:
        """Whether some output has an element for each term, as a softmax has."""
        return len(self.work.axes) > len(self.results)

    @property
    def levels(self) -> list[list[Reduce]]:
        """The reductions, each in the first pass by which all that it needs is known."""
        depths: dict[Reduce, int] = {}
        for node in self.work.reductions:
            depths[node] = 1 + max((depths[inner] for inner in reductions(node.value)), default=-1)
        return [[node for node in depths if depths[node] == level] for level in range(max(depths.values()) + 1)]

    @property
    def count(self) -> int:
        return len(self.levels) + self.stores_terms

    @property
    def term_values(self) -> list[Expr]:
        """What the passes compute for each term."""
        stored = [value for element, value in self.work.stores if self.varies_by_term(element)]
        return [node.value for node in self.work.reductions] + stored

    @property
    def may_overwrite_operands(self) -> bool:
        """Whether what is stored for a result may be in the place of something that all its terms need."""
        offsets = {element.offset for element, _ in self.work.stores if not self.varies_by_term(element)}
        return any(node.offset in offsets for node in reads(*self.term_values))

    @property
    def carried_bytes(self) -> int:
        """The most, for one term, of the values that some passes compute and later ones use."""
        passes = [[node.value for node in level] for level in self.levels] + [list(self.work.values)]

        def carried(cut: int) -> int:
            known = set(walk(*itertools.chain(*passes[:cut]), into_reductions=False))
            later = [*itertools.chain(*passes[cut:])]
            users = (node for node in walk(*later, into_reductions=False) if not isinstance(node, Reduce))
            used = {*later, *(each for node in users if node not in known for each in node.operands)}
            return sum(max(node.dtype.bytes, 4) for node in used & known if self.varies_by_term(node))

        return max(map(carried, range(1, len(passes))))

    def varies_by_term(self, value: Expr) -> bool:
        leaves = (node for node in walk(value, into_reductions=False) if isinstance(node, Read | Position))
        return any(axis.name in node.own_names for node in leaves for axis in self.terms)

    def lies_along_terms(self, sizes: Sizes, node: Reduce | None = None) -> bool:
        """Whether neighbours in the largest operand are terms of one result, and not one term of several."""
        largest = largest_read([node] if node else self.work.reductions, self.results + self.terms, sizes)
        return not (self.results and largest) or by_stride(self.results + self.terms, largest, sizes)[-1] in self.terms


def largest_read(values: list[Reduce], axes: tuple[Axis, ...], sizes: Sizes) -> Read | None:
    def size(node: Read) -> int:
        reach = prod(max(axis.extent.evaluate(sizes), 1) for axis in free_axes(node, axes))
        return int(reach * node.dtype.bytes)

    # One that only data move lies in no order.
    nodes = (node for node in reads(*values) if not node.data or any(axis.name in node.own_names for axis in axes))
    return max(nodes, key=size, default=None)


def as_passes(work: Work, kernel: Kernel, repeating: bool = False) -> Passes | None:
    """None unless the step has that shape. If `repeating`, a reduction may be computed again for each element."""
    nodes, sizes = work.reductions, kernel.typical_sizes[-1]
    spans = {free_axes(node, work.axes) for node in nodes}
    if len(spans) > 1 and not repeating:
        return None
    results = work.axes if repeating else spans.pop()

    def ordered(node: Reduce) -> tuple[Axis, ...]:
        largest = largest_read([node], work.axes + node.axes, sizes) if not reductions(node.value) else None
        largest = largest or next((each for each in reads(node) if free_axes(each, node.axes) == node.axes), None)
        return by_stride(node.axes, largest, sizes) if largest else node.axes

    swept = tuple(axis for axis in work.axes if axis not in results)
    taken, terms = {axis.name for axis in work.axes} | kernel.size_bounds.keys(), swept
    for name, extent in () if swept else ordered(max(nodes, key=lambda node: len(node.axes))):
        taken.add(name := unused(name.rstrip(MARK + "'"), taken))
        terms += (Axis(name, extent),)
    unified: dict[Expr, Expr] = {}
    for node in nodes:
        if (indices := _matched(ordered(node), terms)) is None:
            return None
        unified[node] = node.over(terms, substituted(replaced(node.value, unified), indices))
    stores = work.replaced(unified).stores

    # A term's index may be split, as a result's already is, to rid subscripts of `//` and `%`.
    split = split_axes(Work(results + terms, stores, work.place), kernel)
    counts = list(itertools.accumulate((axis.extent for axis in split.axes), Poly.__mul__, initial=ONE))
    cut = counts.index(product(axis.extent for axis in results), len(results))
    results, terms = split.axes[:cut], split.axes[cut:]

    def rebound(node: Expr) -> Expr:
        return node.over(terms) if isinstance(node, Reduce) else node

    stores = split.with_values(lambda value: rewrite(value, rebound)).stores
    return Passes(Work(split.axes if swept else results, stores, work.place), results, terms)


def _matched(own: tuple[Axis, ...], terms: tuple[Axis, ...]) -> dict[str, Poly] | None:
    """Each of a reduction's own indices as a run of `terms` that has its extent, with every one of those used once."""
    found, left = {}, list(terms)
    for name, extent in own:
        runs = (left[start:end] for start in range(len(left)) for end in range(start + 1, len(left) + 1))
        if not (run := next((each for each in runs if product(axis.extent for axis in each) == extent), None)):
            return None
        found[name] = reduce(lambda index, axis: index * axis.extent + Poly.of(axis.name), run, ZERO)
        left = [axis for axis in left if axis not in run]
    return None if left else found
