"""A planned reduction: its passes over the terms, and where each operand waits between them."""

from dataclasses import dataclass
from typing import NamedTuple

from kernwright.ir.expr import Call, Expr, Named, Read, Reduce, rewrite
from kernwright.ir.poly import Datum, Poly
from kernwright.ir.reducers import MAX, SUM
from kernwright.ir.tensor import Sizes
from kernwright.plan.passes import Passes
from kernwright.plan.steps import Effort, Variant
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import Access
from kernwright.plan.work import Work
from kernwright.tiles.rows import RowThreads


class Pass(NamedTuple):
    """One pass over the terms, which reduces, or stores, or both."""

    loads: tuple[Access, ...]
    reductions: tuple[Reduce, ...] = ()
    stores: tuple[tuple[Access, Expr], ...] = ()
    rescaled: tuple[Reduce, ...] = ()  # Sums of exp(term - largest), made while the largest is being found.
    group_stores: tuple[tuple[Access, Expr], ...] = ()  # An element for each group of terms.
    live: tuple[Expr, Expr] | None = None  # The start and the stop of the terms that it covers, if not all.

    @property
    def largest(self) -> Reduce:
        """What `rescaled` is relative to."""
        return self.reductions[0]

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.loads + tuple(access for access, _ in self.stores + self.group_stores)


class Fill(NamedTuple):
    """An operand that is used only as `where(within bounds, operand, number)`. It takes the number as it is loaded."""

    element: Read
    start: Poly
    stop: Poly
    number: float
    choices: tuple[tuple[Expr, Expr], ...]  # Each such `where`, and the operand in its dtype.


@dataclass(frozen=True, kw_only=True)
class ReductionVariant(Variant):
    """Its `epilogue` has what is loaded and stored once for each result."""

    template = "reduce/reduce.cu.j2"

    reduction: Passes
    row: RowThreads
    vec_size: int
    vectors: int  # A thread's, in an iteration.
    end_slots: int  # The terms that it takes from the ends of a peeled row.
    most_terms: int  # In a row that is held.
    is_held: bool  # Whether one iteration takes all the terms.
    ends_inside_vectors: bool  # Whether the last term may be in the middle of a vector.
    skewed: tuple[Access, ...]  # Rows that start anywhere, and are peeled: their ends go by element.
    covered: tuple[Access, ...]  # Columns at an odd pitch, which are reduced in the aligned vectors that cover them.
    margin: Poly | None  # Negative at positions that hold no term, where results have different numbers of them.
    passes: tuple[Pass, ...]
    hoisted: tuple[Access, ...]  # What a thread loads once for all its results.
    resident: tuple[Access, ...]  # What a block copies to shared memory once for all its results.
    preloaded: tuple[Access, ...]  # What it loads for a whole iteration at once. It loads the rest as it goes.
    bounds: tuple[tuple[str, Expr], ...] = ()  # The symbols in masks and in `Pass.live`, each with its value.
    fills: tuple[Fill, ...] = ()
    has_row_table: bool = False  # Whether `bounds` and `row_indices` are worked out once, into shared memory.

    @property
    def has_dynamic_shared(self) -> bool:
        return bool(self.staged or self.resident or self.has_row_table)

    @property
    def row_indices(self) -> list[Datum]:
        """The data in subscripts that are the same for a whole row."""
        own = (access for access in self.term_accesses if access not in self.hoisted)
        places = (value for access in own for value in (access.offset, *access.mask))
        data, term = (datum for value in places for datum in value.data), self.tiling.groups[-1].symbol
        return [datum for datum in dict.fromkeys(data) if self.along_terms and term not in datum.value.names]

    @property
    def table_rows(self) -> int:
        return self.tiling.sides[-1].iterations * self.row.rows

    @property
    def along_terms(self) -> bool:
        """Whether a vector is neighbouring terms of one result, and not one term of neighbouring results."""
        return self.row.is_adjacent

    @property
    def ring_side(self) -> Side:
        return self.tiling.sides[-1] if self.is_held else super().ring_side

    @property
    def term_accesses(self) -> list[Access]:
        return term_accesses(self.passes)

    @property
    def streamed(self) -> list[Access]:
        return [access for each in self.passes for access in each.accesses if not access.is_uniform]

    @property
    def paired_stores(self) -> list[Access]:
        stores = [*self.epilogue.stores, *(store for each in self.passes for store in each.stores)]
        return [access for access, _ in stores if access.is_paired]

    @property
    def rereads(self) -> int:
        return 1 if self.is_held else max(sum(bool(each.loads) for each in self.passes), 1)

    def written_terms(self, block: int, sizes: Sizes) -> list[range]:
        """Under a split, the block's own tiles."""
        (whole,), side = super().written_terms(block, sizes), self.tiling.reduced
        if not (side and self.after):
            return [whole]
        share, shares = self.tiling.starts(block, sizes)[0], self.tiling.sides[0].blocks.evaluate(sizes)
        return [whole[first : first + side.tile] for first in whole[share * side.tile :: shares * side.tile]]

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        assert self.tiling.reduced
        terms = max(self.tiling.terms_at(sizes), 1)
        elements = max(self.lengths(sizes)[-1] * terms, terms + -terms % self.tiling.reduced.tile)
        return self.effort_on(elements, self.reduction.work, 1.5e-8)


def term_accesses(passes: tuple[Pass, ...]) -> list[Access]:
    return list(dict.fromkeys(access for each in passes for access in each.accesses))


def joined_by_rescaling(first: Pass, second: Pass) -> Pass | None:
    """Both as one, if the second is just a softmax's denominator."""

    def bare_value(node: Expr) -> Expr:
        return rewrite(node, lambda each: each.value if isinstance(each, Named) else each, into_reductions=False)

    total, *others = second.reductions
    for top in (each for each in first.reductions if each.reducer is MAX and not others):
        power = Call(top.dtype, "exp", (Call(top.dtype, "-", (bare_value(top.value), top)),))
        if total.reducer is SUM and bare_value(total.value) is power:
            return first._replace(reductions=tuple(dict.fromkeys([top, *first.reductions])), rescaled=(total,))
    return None
