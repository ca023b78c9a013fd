"""A map that compares with the term of a fixed rank in its row, as a top-k mask does. It needs no places."""

from dataclasses import dataclass
from math import prod

from kernwright.ir.dtypes import BF16, F16, F32
from kernwright.ir.expr import Axis, Call, Cast, Const, Expr, Named, Read, Reduce, reductions, walk
from kernwright.ir.ordered import term_of
from kernwright.ir.poly import ONE, Poly
from kernwright.ir.reducers import ARGTOPK
from kernwright.ir.substitution import substituted
from kernwright.plan.ordered import sets_stretches
from kernwright.plan.work import Work, free_axes

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")  # Which cannot tell the two zeros apart, or two NaNs.
# For lists of up to so many words: the most threads to a row, and each one's bytes of operands or of results.
_ROOM = {24: (512, 192), 32: (512, 160), 64: (256, 160)}


@dataclass(frozen=True)
class Selection:
    results: tuple[Axis, ...]  # A row for each.
    terms: Axis
    ranked: Read  # At the step's own indices.
    work: Work  # The step's, with a call of no arguments in place of each read of a term by its rank.
    selected: dict[Expr, int]  # Each of those calls, and its rank.
    term_bytes: int  # Those of all the operands of one term; or of its outputs, if that is more.

    @property
    def ranks(self) -> list[int]:
        return sorted(set(self.selected.values()))

    @property
    def listed(self) -> int:
        """The words in a list of the best terms, which is whole chunks."""
        return self.ranks[-1] // 4 * 4 + 4

    @property
    def room(self) -> tuple[int, int]:
        """The most threads to a row, and the most vectors for each."""
        threads, thread_bytes = next((own for listed, own in _ROOM.items() if self.listed <= listed), (0, 0))
        return threads, thread_bytes // (self.ranked.tensor.widest * self.term_bytes)

    @property
    def fits(self) -> bool:
        """Whether one block can hold a row."""
        return self.ranks[-1] < (self.terms.extent.constant or 0) <= prod(self.room) * self.ranked.tensor.widest


def as_selection(work: Work) -> Selection | None:
    found = {(node.reducer, node.axes, _unwrapped(term_of(node))) for node in work.reductions}
    if len(found) != 1 or not sets_stretches(work) or reductions(*work.address_reads):
        return None
    ((reducer, (own, *_), term),) = found
    if reducer is not ARGTOPK or not isinstance(term, Read) or term.dtype not in (F16, BF16, F32) or reductions(term):
        return None
    results = free_axes(term, work.axes)
    others = [axis for axis in work.axes if axis not in results]
    if [axis.extent for axis in others] != [own.extent]:
        return None
    (terms,), stored = others, [element for element, _ in work.stores]
    ranked = term.with_polys(lambda each: each.substitute({own.name: Poly.of(terms.name)}))
    if not all(each.offset.stride(terms.name) == ONE and not each.tensor.is_packed for each in (ranked, *stored)):
        return None

    ranks = {node: rank for node in work.elementwise_reads if (rank := _rank(node, term, own)) is not None}
    calls = {node: Call(node.dtype, f"rank {rank}", ()) for node, rank in ranks.items()}
    work, selected = work.replaced(calls), dict[Expr, int](zip(calls.values(), ranks.values(), strict=True))
    if work.reductions or not (all(map(work.spans, stored)) and _are_only_compared(work, set(selected))):
        return None
    operands = {ranked, *(node for node in work.elementwise_reads if free_axes(node, (terms,)))}
    term_bytes = max(sum(each.dtype.bytes for each in lot) for lot in (operands, stored))
    selection = Selection(results, terms, ranked, work, selected, term_bytes)
    return selection if selection.fits else None


def mask_fill(selection: Selection, value: Expr) -> Const | None:
    """For a value that is the term, or a constant where that is below the selected one: the constant."""
    chosen = _unwrapped(value.value) if isinstance(value, Cast) and value.dtype is selection.ranked.dtype else None
    if not (isinstance(chosen, Call) and chosen.function == "where"):
        return None
    test, fill, kept = map(_unwrapped, chosen.arguments)
    if not (isinstance(test, Call) and test.function in ("<", ">") and isinstance(fill, Const)):
        return None
    low, high = map(_unwrapped, test.arguments[:: 1 if test.function == "<" else -1])
    return fill if low is kept is selection.ranked and high in selection.selected else None


def _unwrapped(value: Expr) -> Expr:
    """Without its names and any widening."""
    while isinstance(value, Named) or (
        isinstance(value, Cast) and value.dtype is F32 and value.value.dtype in (F16, BF16)
    ):
        value = value.value
    return value


def _rank(node: Read, term: Read, axis: Axis) -> int | None:
    """If it is the term at the place that has a fixed rank."""
    for datum in node.data:
        place = _unwrapped(datum.value)
        if isinstance(place, Reduce) and isinstance(rank := place.value.operands[1], Const):
            return int(rank.value) if node is substituted(term, {axis.name: Poly.of(datum)}) else None
    return None


def _are_only_compared(work: Work, selected: set[Expr]) -> bool:
    def takes_one(node: Expr) -> bool:
        return _unwrapped(node) not in selected and any(_unwrapped(each) in selected for each in node.operands)

    users = filter(takes_one, walk(*work.values, into_reductions=False))
    is_stored = any(_unwrapped(value) in selected for value in work.values)
    return not is_stored and all(isinstance(node, Call) and node.function in _COMPARISONS for node in users)
