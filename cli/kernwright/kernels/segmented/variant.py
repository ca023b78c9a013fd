"""A planned segmented reduction, and the launch before it that takes its long rows apart."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kernwright.ir.expr import Reduce
from kernwright.ir.lengths import Span
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.plan.steps import Effort, Variant
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import Access
from kernwright.plan.work import Work

_LAST_CHUNKS = 40
_ITERATION_EFFORT = 4e-3  # One of the executor's, however few threads take part.


class Layout(NamedTuple):
    """Threads load a term's columns side by side. Each such set of them is a lane."""

    threads: int
    vec_size: int
    column_threads: int
    row_lanes: int
    thread_terms: int  # In flight.
    chunk_terms: int  # A row with at least so many is long.
    vec_terms: int  # Neighbouring terms that a thread takes, from a multiple of this. It is 1 where there are columns.
    is_shifted: bool  # Whether a term's columns start anywhere. A lane's last thread then only loads for its neighbour.

    @property
    def columns(self) -> int:
        """A block's."""
        return (self.column_threads - self.is_shifted) * self.vec_size

    @property
    def block_lanes(self) -> int:
        return self.threads // self.column_threads

    @property
    def rows(self) -> int:
        return self.block_lanes // self.row_lanes

    @property
    def row_terms(self) -> int:
        """In an iteration."""
        return self.row_lanes * self.thread_terms


class Pieces(NamedTuple):
    """The workspace in which one launch leaves the pieces of long rows for the next: by tile, and then by slot."""

    owners: Tensor  # The row whose piece a slot holds, or -1.
    partials: tuple[Tensor, ...]  # For each reduction.


class Loop(NamedTuple):
    """The loop over a row's terms, which both launches have."""

    layout: Layout
    rows: Group
    span: Span
    sharing: Poly  # The rows that it takes to cover the axis, where they are even.
    reductions: tuple[Reduce, ...]  # Of the live terms.
    fixed: tuple[Access, ...]  # The same for every term. Here and below, each comes after those in its subscripts.
    scalars: tuple[Access, ...]  # The same for every column.
    vectors: tuple[Access, ...]
    pieces: Pieces | None

    def terms_at(self, sizes: Sizes) -> int:
        """A row's."""
        return int(self.span.extent.evaluate(sizes) // max(self.sharing.evaluate(sizes), 1))


@dataclass(frozen=True, kw_only=True)
class SegmentsVariant(Variant):
    """Its sides are the batch, one of its own, and the columns."""

    loop: Loop
    stages: int = 1
    stage_bytes: int = 0
    unroll: bool = True
    staged: tuple[Access, ...] = ()

    @property
    def streamed(self) -> Iterable[Access]:
        return self.loop.scalars + self.loop.vectors

    @property
    def transfers(self) -> list[str]:
        return [*map(str, self.loop.fixed + self.loop.scalars + self.loop.vectors), *super().transfers]

    def effort_of_terms(self, terms: int, lanes: int, work: Work, sizes: Sizes) -> Effort:
        """Where each set of so many lanes takes so many terms."""
        layout = self.loop.layout
        elements = terms * layout.block_lanes // lanes * self.lengths(sizes)[-1]
        return Effort(self.effort_on(elements, work, 3e-8).own, terms / lanes / layout.thread_terms * _ITERATION_EFFORT)


@dataclass(frozen=True, kw_only=True)
class RowsVariant(SegmentsVariant):
    template = "segmented/segments.cu.j2"

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        layout, terms = self.loop.layout, self.loop.terms_at(sizes)
        if terms < layout.chunk_terms:
            return self.effort_of_terms(terms, layout.row_lanes, work, sizes)
        return self.effort_of_terms(terms * self.lengths(sizes)[1], layout.block_lanes, work, sizes)


@dataclass(frozen=True, kw_only=True)
class PiecesVariant(SegmentsVariant):
    template = "segmented/pieces.cu.j2"

    def telling_blocks(self, sizes: Sizes) -> Iterable[int]:
        """Those with the last chunks, where a check has its long row. Without them all, that does without pieces."""
        batches, shares, tiles = (side.blocks.evaluate(sizes) for side in self.tiling.sides)
        chunks = -(-self.loop.span.extent.evaluate(sizes) // self.loop.layout.chunk_terms)
        return {((batches - 1) * shares + chunk % shares + 1) * tiles - 1 for chunk in range(chunks)[-_LAST_CHUNKS:]}

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        layout = self.loop.layout
        is_busy = self.loop.terms_at(sizes) >= layout.chunk_terms
        return self.effort_of_terms(self.lengths(sizes)[1] * is_busy, layout.block_lanes, work, sizes)
