"""A step as passes over the same terms, which is how the reduce kernel computes it."""

import itertools
from collections.abc import Iterable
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
from kernwright.plan.work import Store, Work, by_stride, free_axes, split_axes

_GROUP_SIZES = 8, 16, 32, 64, 128, 256  # Whole vectors, of a power of two of one warp's threads.


@dataclass(frozen=True)
class Passes:
    """A step whose reductions all run over the same terms, once for each result; some may need others' values."""

    work: Work  # In which every reduction has the indices of `terms`, or of `in_group`.
    results: tuple[Axis, ...]
    terms: tuple[Axis, ...]
    in_group: tuple[Axis, ...] = ()  # The last of `terms`, if the last pass also reduces small groups of neighbours.

    @property
    def group_size(self) -> int:
        return product(axis.extent for axis in self.in_group).constant or 1

    @property
    def row_reductions(self) -> list[Reduce]:
        return [node for node in self.work.reductions if node.axes != self.in_group]

    @property
    def term_stores(self) -> list[Store]:
        """Those that have an element for each term, or for each group."""
        return [store for store in self.work.stores if self.varies_by_term(store.element)]

    @property
    def result_stores(self) -> list[Store]:
        return [store for store in self.work.stores if not self.varies_by_term(store.element)]

    @property
    def stores_beside(self) -> bool:
        """Whether what is stored for each term is a plain map, which needs no pass of its own."""
        return self.stores_terms and not reductions(*(value for _, value in self.term_stores))

    @property
    def stores_terms(self) -> bool:
        """Whether some output has an element for each term, as a softmax has."""
        return len(self.work.axes) > len(self.results)

    @property
    def levels(self) -> list[list[Reduce]]:
        """The rows' reductions, each in the first pass by which all that it needs is known."""
        return _in_levels(self.row_reductions)

    @property
    def group_levels(self) -> list[list[Reduce]]:
        return _in_levels([node for node in self.work.reductions if node.axes == self.in_group])

    @property
    def count(self) -> int:
        return len(self.levels) + (self.stores_terms and not self.stores_beside)

    @property
    def term_values(self) -> list[Expr]:
        """What the passes compute for each term."""
        return [node.value for node in self.work.reductions] + [value for _, value in self.term_stores]

    @property
    def may_overwrite_operands(self) -> bool:
        """Whether what is stored for a result may be in the place of something that all its terms need."""
        places = {(element.offset, element.dtype.bytes) for element, _ in self.result_stores}
        return any((node.offset, node.dtype.bytes) in places for node in reads(*self.term_values))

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
        if self.in_group and any(node.axes == self.in_group for node in reductions(value)):
            return True
        leaves = (node for node in walk(value, into_reductions=False) if isinstance(node, Read | Position))
        return any(axis.name in node.own_names for node in leaves for axis in self.terms)

    def lies_along_terms(self, sizes: Sizes, node: Reduce | None = None) -> bool:
        """Whether neighbours in the largest operand are terms of one result, and not one term of several."""
        largest = largest_read([node] if node else self.work.reductions, self.results + self.terms, sizes)
        return not (self.results and largest) or by_stride(self.results + self.terms, largest, sizes)[-1] in self.terms


def _in_levels(nodes: list[Reduce]) -> list[list[Reduce]]:
    depths: dict[Reduce, int] = {}
    for node in nodes:
        depths[node] = 1 + max((depths.get(inner, -1) for inner in reductions(node.value)), default=-1)
    return [[node for node in nodes if depths[node] == level] for level in range(len(set(depths.values())))]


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
    spans = {node: work.axes if repeating else free_axes(node, work.axes) for node in nodes}
    results, *finer = sorted(set(spans.values()), key=len)
    grouped = [node for node in nodes if spans[node] != results]
    swept = tuple(axis for axis in work.axes if axis not in results)
    groups = tuple(axis for span in finer for axis in span if axis not in results)
    if finer and not (len(finer) == 1 and set(results) < set(finer[0]) and groups == swept[: len(groups)]):
        return None
    if any(inner in grouped for node in nodes if node not in grouped for inner in reductions(node.value)):
        return None

    def ordered(node: Reduce) -> tuple[Axis, ...]:
        largest = largest_read([node], work.axes + node.axes, sizes) if not reductions(node.value) else None
        largest = largest or next((each for each in reads(node) if free_axes(each, node.axes) == node.axes), None)
        return by_stride(node.axes, largest, sizes) if largest else node.axes

    taken, terms = {axis.name for axis in work.axes} | kernel.size_bounds.keys(), swept
    for name, extent in () if swept != groups else ordered(max(grouped or nodes, key=lambda node: len(node.axes))):
        taken.add(name := unused(name.rstrip(MARK + "'"), taken))
        terms += (Axis(name, extent),)
    unified: dict[Expr, Expr] = {}
    for node in nodes:
        own = terms[len(groups) :] if node in grouped else terms
        if (indices := _matched(ordered(node), own, kernel)) is None:
            return None
        unified[node] = node.over(own, substituted(replaced(node.value, unified), indices))
    stores = work.replaced(unified).stores

    # A term's index may be split, as a result's already is, to rid subscripts of `//` and `%`.
    split = split_axes(Work(results + terms, stores, work.place), kernel)
    counts = list(itertools.accumulate((axis.extent for axis in split.axes), Poly.__mul__, initial=ONE))
    cut = counts.index(product(axis.extent for axis in results), len(results))
    group_cut = counts.index(product(axis.extent for axis in results + groups), cut)
    old_terms, results, terms = terms, split.axes[:cut], split.axes[cut:]
    in_group = split.axes[group_cut:] if groups else ()

    def rebound(node: Expr) -> Expr:
        return node.over(terms if node.axes == old_terms else in_group) if isinstance(node, Reduce) else node

    stores = split.with_values(lambda value: rewrite(value, rebound)).stores
    passes = Passes(Work(split.axes if swept else results, stores, work.place), results, terms, in_group)
    return None if groups and not (passes.group_size in _GROUP_SIZES and passes.lies_along_terms(sizes)) else passes


def _matched(own: tuple[Axis, ...], terms: tuple[Axis, ...], kernel: Kernel) -> dict[str, Poly] | None:
    """Each of a reduction's own indices as a run of `terms` that has its extent, with every one of those used once."""
    units = {name: Poly.of(name) * multiple for name, multiple in kernel.size_multiples.items()}

    def count(axes: Iterable[Axis]) -> Poly:
        """In which `N // 32 * 32` is `N`, if that is a multiple of 32."""
        return product(axis.extent for axis in axes).substitute(units)

    found, left = {}, list(terms)
    for whole in own:
        runs = (left[start:end] for start in range(len(left)) for end in range(start + 1, len(left) + 1))
        if not (run := next((each for each in runs if count(each) == count([whole])), None)):
            return None
        found[whole.name] = reduce(lambda index, axis: index * axis.extent + Poly.of(axis.name), run, ZERO)
        left = [axis for axis in left if axis not in run]
    return None if left else found
