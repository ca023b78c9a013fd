"""Plans a segmented reduction: a few threads for each row, a block for a long one, and the chip for the longest.

The axis of the terms is cut into chunks, and a row is long if it has as many terms as one. A first launch finds the
long rows in each chunk, by a binary search, and reduces their pieces. A row takes those only if they all turn out to
be its own. So offsets that are out of order cost only time, and the order of each sum follows from the offsets alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import isqrt

from kernwright.ir.dtypes import BOOL, I64
from kernwright.ir.expr import Axis, Call, Const, Expr, Read, Reduce, bare, position, read, reads
from kernwright.ir.lengths import Length
from kernwright.ir.poly import DATA, ONE, Poly, apply, ceil_div
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES, temporary
from kernwright.kernels.segmented.variant import Layout, Loop, Pieces, PiecesVariant, RowsVariant
from kernwright.plan.lengths import Segments, segments_of
from kernwright.plan.passes import Passes, as_passes, largest_read
from kernwright.plan.request import Request, nearest_power_of_two, power_of_two_above
from kernwright.plan.steps import Pins, Step
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import LINE_BYTES, Access, Epilogue, Transfers
from kernwright.plan.work import Store, Work, by_stride, free_axes
from kernwright.plan.workspace import Buffer
from kernwright.tiles.pins import for_choosing_vectors
from kernwright.tiles.registers import blocks_per_sm, load_registers, vector_registers

_THREADS = 256
_THREAD_BYTES = 48  # In flight,
_SM_BYTES = 48 * 1024  # and on an SM, to cover the latency of memory.
_THREAD_TERMS = 4, 8  # The least and the most as a rule,
_MOST_THREAD_TERMS = 16  # and the most with a pin, or for very few rows.
_STATE_BYTES = 64  # For a thread's vector of each reduction.
_MOST_EXCHANGE_BYTES = 32 * 1024  # Static shared memory ends at 48 KiB.
_LINE_THREADS = LINE_BYTES // VECTOR_BYTES
_LEAST_SHIFTED_VECTORS = 6
_OTHER_REGISTERS = 40
_SHIFT_REGISTERS = 3
_ONE_BLOCK_BYTES = 2**20  # A block takes half of these in about the time that another launch would add.
_MOST_CHUNK_TERMS = 2**16
_PIECE_BLOCKS = 8  # For each SM.
_LEAST_PIECE_BYTES = 128 * 1024  # For each of those, beside which its search costs little.
_SPARED_LENGTHS = 4
_MOST_ROW_ITERATIONS = 4, 64  # Where the rows leave some of the chip idle, and where they fill it.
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
        most = _MOST_THREAD_TERMS * best.loop.layout.block_lanes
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
        self._trial = for_choosing_vectors(request, work, self._groups)

    def _vec_size(self) -> int:
        wide = [node for node in self._reads if free_axes(node, self._columns.axes)]
        most = 2 * VECTOR_BYTES // max((node.dtype.bytes for node in wide), default=4)
        most = min(most, power_of_two_above(self._request.typical(self._columns.extent)))
        most = min(most, max(_STATE_BYTES // power_of_two_above(self._state_bytes), 1))
        return max((self._trial.width(node, self._columns, most) for node in wide), default=1)

    def _shifted_vec_size(self, threads: int) -> int:
        """For columns whose aligned accesses would be narrow, if they can be cut from 16-byte ones; and otherwise 0."""
        request, columns = self._request, self._columns
        wide = [node for node in self._reads if free_axes(node, columns.axes) and free_axes(node, self._terms.axes)]
        if len({node.dtype.bytes for node in wide}) != 1 or not all(map(self._can_shift, wide)):
            return 0
        vec_size = VECTOR_BYTES // wide[0].dtype.bytes
        state_bytes = vec_size * self._state_bytes
        has_room = state_bytes <= _STATE_BYTES and 2 * threads * state_bytes <= _MOST_EXCHANGE_BYTES
        is_long = request.typical(columns.extent) >= _LEAST_SHIFTED_VECTORS * vec_size
        return vec_size if has_room and is_long and 2 * self._vec_size() < vec_size else 0

    def _can_shift(self, node: Read) -> bool:
        """Its accesses take in elements of other terms, so the tensor must have no gaps."""
        access, tensor, column = self._trial.unaligned(node, 1), node.tensor, self._columns.symbol
        is_run = access.offset.stride(column) == ONE and not any(column in margin.names for margin in access.mask)
        is_whole = tensor.is_dense and not tensor.is_packed
        return is_run and is_whole and self._request.assumptions.can_grant(tensor, tensor.widest, [])

    def _runs(self) -> list[Read]:
        """The reads in which neighbouring terms lie together, and can be loaded in aligned vectors."""
        plain = (node for node in self._reads if not (self._columns.axes or node.data or node.tensor.is_packed))
        unmasked = (node for node in plain if not self._trial.unaligned(node, 1).mask)
        return [node for node in unmasked if self._trial.width(node, self._terms) == node.tensor.widest]

    def _vector_bytes(self, vec_size: int) -> int:
        """For one term."""
        own = (each for each in self._reads if free_axes(each, self._terms.axes))
        return sum(each.dtype.bytes * (vec_size if free_axes(each, self._columns.axes) else 1) for each in own)

    def _column_threads(self, vec_size: int, is_shifted: bool) -> int:
        """As many as take all the columns, up to a warp; but fewer where a last tile would leave many idle."""
        vectors = -(-max(self._request.typical(self._columns.extent), 1 + bool(self._columns.axes)) // vec_size)
        if vectors + is_shifted <= _LINE_THREADS:
            return power_of_two_above(vectors + is_shifted)
        # Each tile loads the bounds and the scalars anew, which costs as much as so many idle threads.
        again = 1 if is_shifted else 1 + self._vector_bytes(0) // 2
        choices = _LINE_THREADS, WARP // 2, WARP
        return min(choices, key=lambda each: -(-vectors // (each - is_shifted)) * (each + again))

    def _fills_chip(self, row_terms: int) -> bool:
        """Whether enough loads are in flight, with so many terms of each row."""
        request = self._request
        term_bytes = self._vector_bytes(request.typical(self._columns.extent))
        rows = request.typical(self._batch.extent * self._rows.extent)
        return rows * row_terms * term_bytes >= _SM_BYTES * request.target.sms

    def _row_terms(self, thread_terms: int, vec_terms: int, warp_lanes: int, block_lanes: int) -> int:
        """Those in flight: a typical row in as few iterations as a warp can, or more if rows are too few."""
        typical = self._request.typical(self._segments.terms)
        whole = power_of_two_above(typical)
        straddles = typical + vec_terms - 1 > whole  # Its vectors would spill into a second, nearly empty iteration.
        terms = max(min(whole // (1 + straddles), warp_lanes * thread_terms), thread_terms)
        most = min(whole, block_lanes * (_MOST_THREAD_TERMS if thread_terms > 1 else 1))
        while terms < most and not self._fills_chip(terms):
            terms *= 2
        return terms

    def _layout(self) -> Layout | None:
        """None if the pins allow none."""
        request, index, threads = self._request, self._terms.axes[0].name, self._request.threads(_THREADS)
        shifted = self._shifted_vec_size(threads)
        vec_size, tile = shifted or self._vec_size(), request.pinned("tile", {})
        column_threads = self._column_threads(vec_size, bool(shifted))
        warp_lanes, block_lanes = WARP // column_threads, threads // column_threads
        least, most = _THREAD_TERMS if request.pinned("unroll", True) else (1, 1)
        vec_terms = min(max((node.tensor.widest for node in self._runs()), default=1), most)
        wanted = nearest_power_of_two(_THREAD_BYTES // max(self._vector_bytes(vec_size), 1), least, most)
        if vec_terms > 1 or (shifted and request.typical(self._segments.terms) > most):
            wanted = most  # An iteration has more to set up.
        terms = tile.get(index) or self._row_terms(wanted, vec_terms, warp_lanes, block_lanes)
        row_lanes = max(min(terms // wanted, warp_lanes), min(terms // most, block_lanes), 1)
        thread_terms = terms // row_lanes
        is_tile_sound = tile.keys() <= {index} and terms.bit_count() == 1 and thread_terms <= _MOST_THREAD_TERMS
        has_room = threads // WARP * column_threads * vec_size * self._state_bytes <= _MOST_EXCHANGE_BYTES
        if not (is_tile_sound and has_room) or threads == WARP or request.pinned("stages", 1) > 1:
            return None
        chunk_terms, vec_terms = self._chunk_terms(terms, block_lanes * thread_terms), min(vec_terms, thread_terms)
        return Layout(threads, vec_size, column_threads, row_lanes, thread_terms, chunk_terms, vec_terms, bool(shifted))

    def _access(self, transfers: Transfers, node: Read, layout: Layout) -> Access:
        if layout.vec_terms > 1 and node in self._runs():
            return transfers.access(node, self._terms, layout.vec_terms)
        if not free_axes(node, self._columns.axes):
            return transfers.unaligned(node, 1)
        if layout.is_shifted and free_axes(node, self._terms.axes):
            self._request.assumptions.grant(node.tensor, layout.vec_size, [])
            return replace(transfers.unaligned(node, layout.vec_size), is_shifted=True)
        return transfers.access(node, self._columns, layout.vec_size, True)

    def plan(self) -> RowsVariant | None:
        if not (layout := self._layout()):
            return None
        request, work, columns = self._request, self._work, self._columns
        sides = Side(self._batch, 1), Side(self._rows, layout.rows), Side(columns, layout.columns)
        transfers = Transfers(work, request.kernel, self._groups, request.assumptions)
        fixed, scalars, vectors = list[Access](), list[Access](), list[Access]()
        for node in self._reads:
            own = vectors if free_axes(node, columns.axes) else scalars
            (own if free_axes(node, self._terms.axes) else fixed).append(self._access(transfers, node, layout))
        loads = tuple(fixed), tuple(scalars), tuple(vectors)
        is_balanced = self._is_balanced(self._vector_bytes(request.typical(columns.extent)))
        pieces = self._pieces(sides[-1], layout) if is_balanced else None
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
            epilogue=transfers.epilogue(columns, 1 if layout.is_shifted else layout.vec_size),
            before=(self._first_launch(sides, loop, pieces),) if pieces else (),
            scratch=tuple(Buffer(each, "blocks share out the terms of long rows", work.place) for each in buffers),
            pins={"threads": layout.threads, "tile": {self._terms.axes[0].name: layout.row_terms}},
            reasons=self._reasons(layout, is_balanced),
        )

    def _blocks_per_sm(self, loop: Loop) -> int:
        """A thread keeps its own row's state while it works on a long row's."""
        layout = loop.layout
        term = load_registers(loop.scalars, 1) + load_registers(loop.vectors, layout.vec_size)
        term += _SHIFT_REGISTERS * sum(each.is_shifted for each in loop.vectors)
        states = 2 * vector_registers(self._state_bytes, layout.vec_size)
        fixed = load_registers(loop.fixed, layout.vec_size)
        return blocks_per_sm(layout.threads, _OTHER_REGISTERS + layout.thread_terms * term + states + fixed)

    def _reasons(self, layout: Layout, is_balanced: bool) -> tuple[str, ...]:
        request, threads = self._request, layout.row_lanes * layout.column_threads
        columns = f"columns {self._columns}, in vectors of {layout.vec_size}: as the largest operand lies"
        columns += ", each cut from two aligned ones, as terms start anywhere" * layout.is_shifted
        sharers = "the whole chip, in a fixed order" if is_balanced else "its block"
        return (
            f"rows {self._rows} take only the terms {self._terms} within their bounds,"
            f" about {request.typical(self._segments.terms):,} each",
            *[columns] * bool(self._columns.axes),
            f"{threads} thread{'s' * (threads > 1)} to a row, with {layout.row_terms} of its terms in flight:"
            f" {request.why('tile', 'a typical row in few iterations, and enough to fill the chip')}",
            f"a row of {layout.chunk_terms:,} terms or more is long, and is shared by {sharers}",
        )

    def _chunk_terms(self, row_tile: int, block_tile: int) -> int:
        """So that a row's own threads take about as long over one that is nearly long, as a block over all the pieces.

        The tiles are the terms that those take in an iteration. Rows of a few times the typical length are spared.
        """
        typical = self._request.typical
        balanced = isqrt(typical(self._terms.extent) * row_tile // (2 * block_tile))
        iterations = _MOST_ROW_ITERATIONS[self._fills_chip(row_tile)]
        spared = min(_SPARED_LENGTHS * typical(self._segments.terms), iterations * row_tile)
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

    def _pieces(self, columns: Side, layout: Layout) -> Pieces:
        fresh, tiles = self._request.fresh_name, self._batch.extent * columns.blocks
        slots = (tiles, ceil_div(self._terms.extent, layout.chunk_terms) * 2)
        shape = (*slots, Poly.of(layout.column_threads * layout.vec_size))
        partials = (
            temporary(fresh(f"piece_{node.dtype}_{n}".removesuffix("_1")), node.dtype, shape)
            for n, node in enumerate(self._work.reductions, 1)
        )
        return Pieces(temporary(fresh("piece_row"), I64, slots), tuple(partials))

    def _first_launch(self, sides: tuple[Side, ...], loop: Loop, pieces: Pieces) -> Step:
        """Its `work` is what it does where no row is long: it marks each slot as empty."""
        request, layout, owners = self._request, loop.layout, pieces.owners
        term_bytes = self._vector_bytes(request.typical(self._columns.extent))
        worthwhile = request.typical(self._batch.extent * self._terms.extent) * term_bytes // _LEAST_PIECE_BYTES
        blocks = min(max(worthwhile, request.target.sms), _PIECE_BLOCKS * request.target.sms)
        chunks = min(-(-request.typical(owners.span) // (2 * blocks)), layout.threads // 2)
        along = Side(self._terms, layout.chunk_terms, chunks)
        variant = PiecesVariant(
            tiling=Tiling((sides[0], along, sides[-1])).filling(along, request.target.sms),
            threads=layout.threads,
            blocks_per_sm=self._blocks_per_sm(loop),
            loop=loop,
            epilogue=Epilogue(layout.vec_size, (), ()),
            pins={},
            reasons=(f"each block looks for long rows in up to {chunks} of the chunks, and reduces their pieces",),
        )
        axes = tuple(map(Axis, map(request.fresh_name, ("tile", "slot")), owners.shape))
        work = Work(axes, (Store(read(owners, bare(axes)), Const(I64, -1)),), self._work.place)
        return Step("pipeline", work, (variant,))
