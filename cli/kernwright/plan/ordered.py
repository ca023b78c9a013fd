"""The two shapes of step that have a result for each place or each rank: running sums, and a ranking."""

from dataclasses import dataclass
from functools import reduce

from kernwright.ir.expr import Axis, Call, Expr, Position, Reduce, free_names, position, reductions
from kernwright.ir.ordered import index_of, term_of
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.reducers import ARGTOPK, CUMSUM
from kernwright.ir.substitution import substituted
from kernwright.plan.gathers import is_row
from kernwright.plan.work import Work, free_axes

_MOST_SHORT_TERMS = 1024  # Of a reduction that one warp makes beside a ranking.
_MOST_RUNNING_TERMS = 2048  # Of all the running sums there, which stay in shared memory.


@dataclass(frozen=True)
class Scan:
    """A step whose reductions are all running sums along the same axes of its outputs."""

    results: tuple[Axis, ...]  # A row for each.
    terms: tuple[Axis, ...]
    summed: dict[Reduce, Expr]  # Each one's term, at the step's own indices.


def sets_stretches(work: Work) -> bool:
    """Whether it adds to no tensor, and scatters nothing but whole stretches of memory."""
    return not work.adds and all(
        any(element.offset.stride(axis.name) == ONE and is_row(element, (axis,)) for axis in work.axes)
        for element, _ in work.stores
        if element.data
    )


def as_scan(work: Work) -> Scan | None:
    nodes = work.reductions
    if (
        not sets_stretches(work)
        or not nodes
        or any(node.reducer is not CUMSUM or reductions(node.value) for node in nodes)
    ):
        return None
    is_stored_once = all(work.spans(element) for element, _ in work.stores)
    if not is_stored_once or not all(isinstance(node.value.operands[1], Position) for node in nodes):
        return None
    index, *others = {index_of(node) for node in nodes}
    terms = tuple(axis for axis in work.axes if axis.name in index.names)
    # An index that has been split is still one place, whichever way the output has its parts.
    terms = tuple(sorted(terms, key=lambda axis: -((index.stride(axis.name) or ZERO).constant or 2**63)))
    if others or index != reduce(lambda place, axis: place * axis.extent + Poly.of(axis.name), terms, ZERO):
        return None
    if any(free_axes(term_of(node), terms) for node in nodes):
        return None
    summed = {node: substituted(term_of(node), {node.axes[0].name: index}) for node in nodes}
    return Scan(tuple(axis for axis in work.axes if axis not in terms), terms, summed)


@dataclass(frozen=True)
class Ranking:
    """A step that finds the best terms of each row. All its other reductions are short, and have one row's terms."""

    results: tuple[Axis, ...]  # A row for each.
    ranks: tuple[Axis, ...]  # One axis; or none, if there is one rank.
    terms: Axis
    term: Expr

    @property
    def rank_count(self) -> int:
        return (self.ranks[0].extent.constant or 0) if self.ranks else 1

    @property
    def term_and_place(self) -> tuple[Expr, ...]:
        """A term that an earlier launch has chosen brings the place that it had then."""
        is_placed = isinstance(self.term, Call) and self.term.function == "with place"
        return self.term.operands if is_placed else (self.term, position(Poly.of(self.terms.name)))


def as_ranking(work: Work) -> Ranking | None:
    found = {(node.axes, term_of(node)) for node in work.reductions if node.reducer is ARGTOPK}
    if len(found) != 1 or running_terms(work) > _MOST_RUNNING_TERMS:
        return None
    (((terms,), term),) = found
    results = free_axes(term, work.axes)
    ranks = tuple(axis for axis in work.axes if axis not in results)
    if len(ranks) > 1 or not all(
        _is_short(node, work, ranks) for node in work.reductions if node.reducer is not ARGTOPK
    ):
        return None
    return Ranking(results, ranks, terms, term)


def running_terms(work: Work) -> int:
    """Those of all its running sums of fixed extents."""
    return sum(node.axes[0].extent.constant or 0 for node in work.reductions if node.reducer is CUMSUM)


def _is_short(node: Reduce, work: Work, ranks: tuple[Axis, ...]) -> bool:
    """Whether it has a few terms, which depend on no index but the row's and its own."""
    term, (own, *others) = term_of(node), node.axes
    foreign = {axis.name for each in work.reductions for axis in (*each.axes, *ranks)}
    bound = {axis.name for each in (node, *reductions(term)) for axis in each.axes}
    is_few = not others and 0 < (own.extent.constant or 0) <= _MOST_SHORT_TERMS
    return is_few and free_names(term).isdisjoint(foreign - bound)
