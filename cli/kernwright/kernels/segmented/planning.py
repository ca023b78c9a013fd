"""Plans a segmented reduction: a few threads for each row, a block for a long one, and the chip for the longest.

The axis of the terms is cut into chunks, and a row is long if it has as many terms as one. A first launch finds the
long rows in each chunk, by a binary search, and reduces their pieces. A row takes those only if they all turn out to
be its own. So offsets that are out of order cost only time, and the order of each sum follows from the offsets alone.
"""

from collections.abc import Iterator
from math import isqrt

from kernwright.ir.dtypes import BOOL, I64
from kernwright.ir.expr import Axis, Call, Const, Expr, Reduce, bare, position, read, reads
from kernwright.ir.lengths import Length
from kernwright.ir.poly import DATA, Poly, apply, ceil_div
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES, temporary
from kernwright.kernels.segmented.variant import Layout, Loop, Pieces, PiecesVariant, RowsVariant
from kernwright.plan.lengths import Segments, segments_of
from kernwright.plan.passes import Passes, as_passes, largest_read
from kernwright.plan.request import Request, nearest_power_of_two, power_of_two_above
from kernwright.plan.steps import Pins, Step
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.plan.work import Store, Work, by_stride, free_axes
from kernwright.plan.workspace import Buffer
from kernwright.tiles.pins import for_choosing_vectors
from kernwright.tiles.registers import blocks_per_sm, load_registers, vector_registers

_THREADS = 256
_THREAD_BYTES = 48  # In flight.
_THREAD_TERMS = 4, 8  # The least and the most that are planned,
_MOST_THREAD_TERMS = 16  # and the most that can be pinned.
_STATE_BYTES = 64  # For a thread's vector of each reduction.
_MOST_EXCHANGE_BYTES = 32 * 1024  # Static shared memory ends at 48 KiB.
_OTHER_REGISTERS = 40
_ONE_BLOCK_BYTES = 2**20  # A block takes half of these in about the time that another launch would add.
_MOST_CHUNK_TERMS = 2**16
_PIECE_BLOCKS = 8  # For each SM.
_SPARED_LENGTHS = 4
_MOST_ROW_ITERATIONS = 64
_CHECKED_CHUNKS = 4  # A check's sizes have so many.


def plan(request: Request) -> RowsVariant | None:
    """None unless the step is one, and its pins suit."""
    passes = as_passes(request.work, request.kernel) if request.work.reductions else None
    segments = passes and segments_of(passes, request.kernel)
    return _Planner(request, passes, segments).plan() if passes and segments else None


def candidates(request: Request) -> Iterator[Pins]:
    if best := plan(request):
        ((index, terms),) = best.pins["tile"].items()
        yield from ({"threads": threads} for threads in (128, 512))
        most = _MOST_THREAD_TERMS * WARP // best.loop.layout.column_threads
        tiles = (each for each in (2 * terms, terms // 2, 4 * terms, terms // 4) if 0 < each <= most)
        yield from ({"tile": {index: each}} for each in tiles)


def _with_bounds(node: Reduce, length: Length) -> Expr:
    """The same, as a reduction of the live terms that takes in the dead one afterwards, if that counts."""
    live = node.over(length.axes, length.live)
    if isinstance(length.dead, Const) and length.dead.value == node.identity.value:
        return live
    has_dead = Call(BOOL, "<", (position(length.stop - length.start), position(length.extent)))
    dead = Call(node.dtype, "where", (has_dead, length.dead, node.identity))
    return Call(node.dtype, node.reducer.combine, (live, dead))


class _Planner:
    """Columns are results that share their bounds, and lie together in memory. Any others but the rows are a batch."""

    def __init__(self, request: Request, passes: Passes, segments: Segments) -> None:
        self._request, self._segments, self._span = request, segments, segments.lengths[0]
        pairs = zip(passes.work.reductions, segments.lengths, strict=True)
        self._work = work = passes.work.replaced({node: _with_bounds(node, length) for node, length in pairs})
        free = tuple(axis for axis in work.axes if axis.name not in self._span.names)
        largest = largest_read(work.reductions, free + self._span.axes, request.assumptions.typical)
        order = (
            by_stride(free_axes(largest, free + self._span.axes), largest, request.assumptions.typical)
            if largest
            else ()
        )
        columns = tuple(axis for axis in order if axis in free) if order and order[-1] in free else ()
        self._rows, self._columns = Group("row", segments.rows), Group("column", columns)
        self._batch = Group("batch", tuple(axis for axis in work.axes if axis not in segments.rows + columns))
        self._terms = Group("term", self._span.axes)
        self._groups = [self._batch, self._rows, self._columns, self._terms]
        # A read whose data differ from column to column is left to the arithmetic, which gathers its elements.
        plain = (node for node in reads(*work.reductions) if not any(free_axes(x, columns) for x in node.operands))
        self._reads = list(plain)
        self._state_bytes = sum(node.dtype.bytes for node in work.reductions)

    def _vec_size(self) -> int:
        transfers = for_choosing_vectors(self._request, self._work, self._groups)
        wide = [node for node in self._reads if free_axes(node, self._columns.axes)]
        most = 2 * VECTOR_BYTES // max((node.dtype.bytes for node in wide), default=4)
        most = min(most, power_of_two_above(self._request.typical(self._columns.extent)))
        most = min(most, max(_STATE_BYTES // power_of_two_above(self._state_bytes), 1))
        return max((transfers.width(node, self._columns, most) for node in wide), default=1)

    def _vector_bytes(self, vec_size: int) -> int:
        """For one term."""
        own = (each for each in self._reads if free_axes(each, self._terms.axes))
        return sum(each.dtype.bytes * (vec_size if free_axes(each, self._columns.axes) else 1) for each in own)

    def _layout(self) -> Layout | None:
        """None if the pins allow none."""
        request, index, vec_size = self._request, self._terms.axes[0].name, self._vec_size()
        vectors = -(-max(request.typical(self._columns.extent), 1 + bool(self._columns.axes)) // vec_size)
        column_threads, tile = min(power_of_two_above(vectors), WARP), request.pinned("tile", {})
        wanted = nearest_power_of_two(_THREAD_BYTES // max(self._vector_bytes(vec_size), 1), *_THREAD_TERMS)
        wanted = wanted if request.pinned("unroll", True) else 1
        terms = tile.get(index, power_of_two_above(request.typical(self._segments.terms)))
        row_lanes, threads = min(max(terms // wanted, 1), WARP // column_threads), request.threads(_THREADS)
        thread_terms = terms // row_lanes if tile else wanted
        is_tile_sound = tile.keys() <= {index} and terms.bit_count() == 1 and thread_terms <= _MOST_THREAD_TERMS
        has_room = threads // WARP * column_threads * vec_size * self._state_bytes <= _MOST_EXCHANGE_BYTES
        if not (is_tile_sound and has_room) or threads == WARP or request.pinned("stages", 1) > 1:
            return None
        chunk_terms = self._chunk_terms(row_lanes * thread_terms, threads // column_threads * thread_terms)
        return Layout(threads, vec_size, column_threads, row_lanes, thread_terms, chunk_terms)

    def plan(self) -> RowsVariant | None:
        if not (layout := self._layout()):
            return None
        request, work, columns, vec_size = self._request, self._work, self._columns, layout.vec_size
        sides = Side(self._batch, 1), Side(self._rows, layout.rows), Side(columns, layout.column_threads * vec_size)
        transfers = Transfers(work, request.kernel, self._groups, request.assumptions)
        fixed, scalars, vectors = list[Access](), list[Access](), list[Access]()
        for node in self._reads:
            is_wide = bool(free_axes(node, columns.axes))
            access = transfers.access(node, columns, vec_size, True) if is_wide else transfers.unaligned(node, 1)
            (fixed if not free_axes(node, self._terms.axes) else vectors if is_wide else scalars).append(access)
        loads = tuple(fixed), tuple(scalars), tuple(vectors)
        is_balanced = self._is_balanced(self._vector_bytes(request.typical(columns.extent)))
        pieces = self._pieces(sides[-1], layout.chunk_terms) if is_balanced else None
        loop = Loop(layout, self._rows, self._span, self._segments.sharing, tuple(work.reductions), *loads, pieces)
        buffers = (pieces.owners, *pieces.partials) if pieces else ()
        iterations = _CHECKED_CHUNKS * layout.chunk_terms // layout.row_terms
        sharing = self._segments.sharing  # For the cost model, which takes a row's terms as a share of the axis.
        sharing = apply("max", sharing, self._terms.extent // layout.chunk_terms) if pieces else sharing
        return RowsVariant(
            tiling=Tiling(sides, Side(self._terms, layout.row_terms, iterations), launch_splits=sharing),
            threads=layout.threads,
            blocks_per_sm=self._blocks_per_sm(loop),
            loop=loop,
            epilogue=transfers.epilogue(columns, vec_size),
            before=(self._first_launch(sides, loop, pieces),) if pieces else (),
            scratch=tuple(Buffer(each, "blocks share out the terms of long rows", work.place) for each in buffers),
            pins={"threads": layout.threads, "tile": {self._terms.axes[0].name: layout.row_terms}},
            reasons=self._reasons(layout, is_balanced),
        )

    def _blocks_per_sm(self, loop: Loop) -> int:
        """A thread keeps its own row's state while it works on a long row's."""
        layout = loop.layout
        term = load_registers(loop.scalars, 1) + load_registers(loop.vectors, layout.vec_size)
        states = 2 * vector_registers(self._state_bytes, layout.vec_size)
        fixed = load_registers(loop.fixed, layout.vec_size)
        return blocks_per_sm(layout.threads, _OTHER_REGISTERS + layout.thread_terms * term + states + fixed)

    def _reasons(self, layout: Layout, is_balanced: bool) -> tuple[str, ...]:
        request, threads = self._request, layout.row_lanes * layout.column_threads
        columns = f"columns {self._columns}, in vectors of {layout.vec_size}: as the largest operand lies"
        sharers = "the whole chip, in a fixed order" if is_balanced else "its block"
        return (
            f"rows {self._rows} take only the terms {self._terms} within their bounds,"
            f" about {request.typical(self._segments.terms):,} each",
            *[columns] * bool(self._columns.axes),
            f"{threads} thread{'s' * (threads > 1)} to a row, with {layout.row_terms} of its terms in flight:"
            f" {request.why('tile', 'a typical row in as few iterations as a warp can')}",
            f"a row of {layout.chunk_terms:,} terms or more is long, and is shared by {sharers}",
        )

    def _chunk_terms(self, row_tile: int, block_tile: int) -> int:
        """So that a row's own threads take about as long over one that is nearly long, as a block over all the pieces.

        The tiles are the terms that those take in an iteration. Rows of a few times the typical length are spared.
        """
        typical = self._request.typical
        balanced = isqrt(typical(self._terms.extent) * row_tile // (2 * block_tile))
        spared = min(_SPARED_LENGTHS * typical(self._segments.terms), _MOST_ROW_ITERATIONS * row_tile)
        return nearest_power_of_two(max(balanced, spared), block_tile, _MOST_CHUNK_TERMS)

    def _is_balanced(self, term_bytes: int) -> bool:
        """Whether it has the first launch. A plan that is too small for one serves only small sizes."""
        request, most = self._request, max(_ONE_BLOCK_BYTES // max(term_bytes, 1), 1)
        if not request.may_split or DATA not in self._span.names:
            return False
        if not request.assumptions.can_cap(self._terms.extent, most):
            return True
        request.assumptions.cap(self._terms.extent, most)
        return False

    def _pieces(self, columns: Side, chunk_terms: int) -> Pieces:
        fresh, tiles = self._request.fresh_name, self._batch.extent * columns.blocks
        slots = (tiles, ceil_div(self._terms.extent, chunk_terms) * 2)
        partials = (
            temporary(fresh(f"piece_{node.dtype}_{n}".removesuffix("_1")), node.dtype, (*slots, Poly.of(columns.span)))
            for n, node in enumerate(self._work.reductions, 1)
        )
        return Pieces(temporary(fresh("piece_row"), I64, slots), tuple(partials))

    def _first_launch(self, sides: tuple[Side, ...], loop: Loop, pieces: Pieces) -> Step:
        """Its `work` is what it does where no row is long: it marks each slot as empty."""
        request, layout, owners = self._request, loop.layout, pieces.owners
        affordable = -(-request.typical(owners.span) // (2 * _PIECE_BLOCKS * request.target.sms))
        chunks = min(power_of_two_above(affordable), layout.threads // 2)
        variant = PiecesVariant(
            tiling=Tiling((sides[0], Side(self._terms, chunks * layout.chunk_terms), sides[-1])),
            threads=layout.threads,
            blocks_per_sm=self._blocks_per_sm(loop),
            loop=loop,
            epilogue=Epilogue(layout.vec_size, (), ()),
            pins={},
            reasons=(f"each block looks for long rows in {chunks} of the chunks, and reduces their pieces",),
        )
        axes = tuple(map(Axis, map(request.fresh_name, ("tile", "slot")), owners.shape))
        work = Work(axes, (Store(read(owners, bare(axes)), Const(I64, -1)),), self._work.place)
        return Step("pipeline", work, (variant,))
