"""Running sums. The threads of a row scan a tile of its terms at a time, and carry the total on to the next.

Where the rows are too few to fill the chip, blocks share them out. An earlier launch then finds the total of each
share, so no block waits for another. If the shares are many, one more launch makes running sums of those totals.
On Hopper, a cluster's blocks share a row in one launch, unless even they would leave the chip idle for long.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from kernwright.ir.expr import Axis, Call, Expr, Read, Reduce, bare, read
from kernwright.ir.kernel import Kernel
from kernwright.ir.ordered import indexed_reduction
from kernwright.ir.poly import ZERO, Poly, apply
from kernwright.ir.reducers import CUMSUM, SUM
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import Sizes, temporary
from kernwright.kernels.ordered.rows import (
    RowsVariant,
    choose_vec_size,
    operands,
    plan_accesses,
    shiftable,
    shifting_bytes,
    vector_bytes,
)
from kernwright.plan.ordered import Scan, as_scan
from kernwright.plan.reductions import MARK
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Effort, Step
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import LINE_BYTES, Access, Epilogue, Transfers
from kernwright.plan.work import Store, Work, by_stride
from kernwright.plan.workspace import Buffer
from kernwright.tiles.rates import BUSY_THREADS, bytes_in_flight
from kernwright.tiles.registers import blocks_if_heavy
from kernwright.tiles.rows import RowThreads

_THREADS = 256
_MOST_THREADS = 512
_MOST_VECTORS = 8
_SUM_BYTES = 128  # What a thread may hold of the running sums.
_OPERAND_BYTES = 160  # And of its operands.
_LEAST_THREAD_BYTES = 64  # Of terms, over which the shuffles and the barrier of a tile are spread.
_SHIFTING_BYTES = 32 * 1024  # For one vector of each thread.
_SHARING_ROWS, _LEAST_SHARING_ROWS = 32, 4  # In a block that holds operands for them,
_LEAST_SHARING_BLOCKS = 1.5  # of which each SM has so many on average.
_AMPLE_ROWS, _LEAST_AMPLE_BLOCKS = (
    22,
    1.25,
)  # Likewise for larger blocks, in which such operands are under 5% of the loads.
_SHARED_BYTES = 48 * 1024
_LITTLE_WASTE, _MUCH_WASTE = 0.1, 0.35
_LEAST_TILES = 4  # A row of fewer is not shared out.
_LEAST_SHARE_TERMS = 128  # So that the totals are few beside the terms.
_BUSY_BLOCKS = 4  # For each SM.
_MOST_CLUSTER = 8  # Larger ones are not portable.
_MOST_CARRY_LOADS = 4  # The totals of earlier shares that a thread adds up.


@dataclass(frozen=True, kw_only=True)
class ScanVariant(RowsVariant):
    template = "ordered/scan.cu.j2"

    summed: tuple[tuple[Reduce, Expr], ...]  # Each running sum, and its term.
    totals: tuple[Access, ...] = ()  # For each, that of every share of every row.
    held_terms: int = 0  # The length of each operand that is `held`: whole tiles.
    shares: Group | None = None
    makes_totals: bool = False  # If so, it stores nothing else.
    are_totals_running: bool = False  # Whether each takes in those of the shares before it.

    @property
    def is_blocked(self) -> bool:
        """Whether a thread's vectors are neighbours, which spares shuffles. An odd number keeps the banks apart."""
        is_indirect = all(each.is_shifted or each.is_uniform or each in self.held for each in self.epilogue.accesses)
        return is_indirect and self.vectors % 2 == 1

    @property
    def label(self) -> str:
        return "totals" if self.makes_totals else "scan"

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        terms = self.terms.span if self.shares else self.terms.group.extent.evaluate(sizes)
        rows = min(self.results.span, self.results.group.extent.evaluate(sizes))
        return self.effort_on(rows * (terms + -terms % self.terms.tile), work, 1e-8 if self.makes_totals else 2e-8)


class _Shape(NamedTuple):
    row: RowThreads
    vectors: int


def may_cluster(work: Work, kernel: Kernel) -> bool:
    """Whether its rows could be long enough at any sizes."""
    scan = as_scan(work)
    return scan is not None and Group("term", scan.terms).extent.bounds(kernel.size_bounds)[1] >= _LEAST_SHARE_TERMS


def plan_scan(request: Request, scan: Scan) -> ScanVariant:
    return _Planner(request, scan).plan()


class _Planner:
    def __init__(self, request: Request, scan: Scan) -> None:
        self._request, self._scan, work = request, scan, request.work
        order = by_stride(work.axes, work.stores[0].element, request.assumptions.typical)
        self._along_terms = order[-1] in scan.terms
        self._results, self._terms = Group("result", scan.results), Group("term", scan.terms)
        self._along = along = self._terms if self._along_terms else self._results
        transfers = Transfers(work, request.kernel, [self._results, self._terms], request.assumptions)
        nodes = operands([*scan.summed.values(), *work.values], along)
        self._state_bytes = sum(node.dtype.bytes for node in scan.summed)
        most = power_of_two_above(_SUM_BYTES // self._state_bytes + 1) // 2
        every = nodes + (stored := [each for each, _ in work.stores])
        shifted = [node for node in shiftable(request, transfers, every, along) if node.tensor.widest <= most]
        vec_size = choose_vec_size(request, transfers, every, along, max(most, 1))
        wider = max([vec_size, *(node.tensor.widest for node in shifted)])
        term_bytes = max(sum(node.dtype.bytes for node in lot if node in shifted) for lot in (nodes, stored))
        if request.threads(_THREADS) * wider * term_bytes > _SHIFTING_BYTES:
            shifted, wider = [], vec_size
        self._epilogue = plan_accesses(transfers, along, vec_size := wider, nodes, work.stores, shifted)
        self._is_shifted = any(each.is_shifted for each in self._epilogue.accesses)
        self._shared = self._shared_operands()
        self._term_vec_size, self._result_vec_size = (vec_size, 1) if self._along_terms else (1, vec_size)
        self._row_count = -(-request.typical(self._results.extent) // self._result_vec_size)
        self._term_vectors = -(-request.typical(self._terms.extent) // self._term_vec_size)

    def _shared_operands(self) -> tuple[Access, ...]:
        """Those that are the same for every row, if shared memory has room for them."""
        loads, vec_size = self._epilogue.loads, self._epilogue.vec_size
        shared = tuple(
            each
            for each in loads
            if not (each.varies_with(self._results) or each.is_uniform or each.is_shifted or each.element.data)
            and vec_size * each.dtype.bytes in (4, 8, 16)
        )
        fits = 0 < self._held_terms(1) * vector_bytes(shared, 1) < _SHARED_BYTES
        return shared if self._along_terms and fits and len(shared) < len(loads) else ()

    def _vectors(self, sum_bytes: int = _SUM_BYTES, least_bytes: int = _LEAST_THREAD_BYTES) -> int:
        """The most that a thread takes in a tile: enough to load so many bytes of terms, if it has room."""
        vec_size, terms = self._epilogue.vec_size, operands(self._scan.summed.values(), self._along)
        streamed = [each for each in self._epilogue.loads if each not in self._shared]
        term_bytes = vector_bytes((each for each in streamed if each.element in terms), vec_size)
        wanted = -(-max(bytes_in_flight(self._request), least_bytes) // max(term_bytes, 1))
        room = _OPERAND_BYTES // max(vector_bytes(streamed, vec_size), 1)
        return max(min(power_of_two_above(wanted), room, sum_bytes // (vec_size * self._state_bytes), _MOST_VECTORS), 1)

    def _fitted(self, row: RowThreads, vectors: int, held_bytes: int = 0) -> _Shape:
        """With no more vectors than shared memory can shift, or than keep the tiles as few."""
        while vectors > 1 and self._shared_bytes(row, vectors) + held_bytes > _SHARED_BYTES:
            vectors -= 1
        tiles = -(-self._term_vectors // (row.per_row * vectors))
        return _Shape(row, -(-self._term_vectors // (row.per_row * tiles)))

    def _shared_bytes(self, row: RowThreads, vectors: int, cluster: int = 1) -> int:
        return shifting_bytes(self._epilogue, row, vectors) + self._exchange_bytes(row, cluster)

    def _sharing_shape(self) -> _Shape | None:
        """Many rows to a block, with few threads each, so that it loads the shared operands once for them all."""
        request = self._request
        for_each_sm = self._row_count / request.target.sms
        rows = min(power_of_two_above(int(for_each_sm / _LEAST_SHARING_BLOCKS) + 1) // 2, _SHARING_ROWS)
        if not self._shared or request.pins or rows < _LEAST_SHARING_ROWS:
            return None
        vectors = self._vectors(2 * _SUM_BYTES, least_bytes=_SUM_BYTES)
        per_row = min(max(power_of_two_above(-(-self._term_vectors // vectors)), 4), _THREADS // rows)
        if rows * per_row == _THREADS and rows < _AMPLE_ROWS <= for_each_sm / _LEAST_AMPLE_BLOCKS:
            rows, vectors = _AMPLE_ROWS, self._vectors(3 * _SUM_BYTES // 2, _SUM_BYTES)  # An SM has registers for two.
        row = RowThreads(max(rows * per_row, _THREADS // 2), per_row, True)
        most = self._fitted(row, vectors, self._held_terms(per_row * vectors) * vector_bytes(self._shared, 1)).vectors
        if 2 * most <= vectors and most * per_row < self._term_vectors:  # Too little would be in flight.
            return None

        def instructions(own: int) -> float:
            """In those of one vector. Shuffles are a fifth of them, and `is_blocked` spares most of those."""
            return -(-self._term_vectors // (per_row * own)) * (
                own * (0.8 if self._is_shifted and own % 2 else 1) + 0.5
            )

        return _Shape(row, min(range(min(most, _MOST_VECTORS // 2 + 1), most + 1), key=instructions))

    def _held_terms(self, tile_vectors: int) -> int:
        longest = self._terms.extent.bounds(self._request.kernel.size_bounds)[1]
        return longest + -longest % (tile_vectors * self._epilogue.vec_size)

    def _shape(self, shares: int) -> _Shape:
        """For rows that may each be cut into so many shares."""
        request, sms, vectors = self._request, self._request.target.sms, self._vectors()
        wanted = power_of_two_above(-(-self._term_vectors // vectors))
        threads, is_free = request.threads(_THREADS), "threads" not in request.pins
        if self._along_terms:  # Neighbouring threads fill a cache line, if the row is that long.
            least_rows, per_row = 1, max(wanted, min(power_of_two_above(self._term_vectors), 8))
            has_room = self._shared_bytes(RowThreads(_MOST_THREADS, _MOST_THREADS, True), vectors) <= _SHARED_BYTES
            if is_free and has_room and sms <= self._row_count < _BUSY_BLOCKS * sms:
                threads = min(max(per_row, threads), _MOST_THREADS)
        else:
            least_rows = self._least_lanes()
            busy = sms * BUSY_THREADS // (2 if shares > 1 else 1)  # More threads to a row exchange more totals.
            per_row = min(wanted, power_of_two_above(-(-busy // (self._row_count * shares))))
            filled = (
                threads // power_of_two_above(self._row_count) if shares == 1 or not is_free else WARP // least_rows
            )
            per_row = max(per_row, min(wanted, filled))  # So that none is idle.
        per_row = min(per_row, threads // least_rows)
        while is_free and threads > max(per_row * least_rows, WARP):
            is_wide = self._is_shifted or self._waste(threads // per_row) > _LITTLE_WASTE
            if (self._along_terms or not is_wide) and self._row_count * shares * per_row >= threads * sms:
                break
            threads //= 2
        row = RowThreads(threads, per_row, self._along_terms)
        while self._shared_bytes(row, 1) > _SHARED_BYTES:
            row = replace(row, per_row=row.per_row // 2)
        return self._fitted(row, vectors)

    def _least_lanes(self) -> int:
        """Down columns, the threads side by side: a cache line's worth, or two if a line has narrow ends."""
        vector = self._epilogue.vec_size * self._epilogue.stores[0][0].dtype.bytes
        lanes = min(max(LINE_BYTES // vector, 8) * (1 + self._is_shifted), power_of_two_above(self._row_count), WARP)
        while lanes * vector > LINE_BYTES // 2 and self._waste(lanes) > _MUCH_WASTE:
            lanes //= 2
        return lanes

    def _waste(self, rows: int) -> float:
        """The threads that have no row, for each that has, in blocks of so many."""
        return -self._row_count % rows / self._row_count

    def _exchange_bytes(self, row: RowThreads, cluster: int = 1) -> int:
        total_bytes = self._state_bytes * self._result_vec_size
        between_blocks = row.cluster_exchange_bytes(total_bytes, len(self._scan.summed), cluster)
        return 2 * (row.exchange_bytes(total_bytes) + between_blocks)

    def plan(self) -> ScanVariant:
        if (shape := self._sharing_shape()) and (holding := self._holding(shape)).shared_bytes <= _SHARED_BYTES:
            return holding
        request, whole = self._request, self._variant(self._shape(shares=1))
        blocks, count, tile = (
            request.typical(whole.results.blocks),
            request.typical(self._terms.extent),
            whole.terms.tile,
        )
        is_long = count >= _LEAST_TILES * max(tile, _LEAST_SHARE_TERMS)
        may_share_out = request.may_split and is_long and blocks < request.target.sms
        cluster = self._cluster(whole, blocks, -(-count // tile))
        is_slow = blocks * cluster < request.target.sms and count > 2 * cluster * tile
        if cluster > 1 and not (is_slow and may_share_out):
            return self._in_clusters(whole, cluster)
        return self._shared_out(self._variant(self._shape(count // _LEAST_SHARE_TERMS))) if may_share_out else whole

    def _variant(self, shape: _Shape, shared: tuple[Access, ...] = ()) -> ScanVariant:
        """One launch, in which a block has whole rows."""
        request, (row, vectors), vec_size = self._request, shape, self._epilogue.vec_size
        results = Side(self._results, row.rows * self._result_vec_size)
        terms = Side(self._terms, row.per_row * vectors * self._term_vec_size)
        later = operands(request.work.values, self._along)
        loads = [each for each in self._epilogue.loads if not shared or each.element in later]  # Beside the sums.
        held = vectors * (vector_bytes(loads, vec_size) + vec_size * self._state_bytes + 4)
        totals = 6 * self._state_bytes * self._result_vec_size  # The row's, the tile's and those of its parts.
        way = "terms" if self._along_terms else "results"
        return ScanVariant(
            tiling=Tiling((results,), reduced=terms),
            threads=row.threads,
            blocks_per_sm=blocks_if_heavy(row.threads, 32 + (held + totals) // 4),
            stage_bytes=shifting_bytes(self._epilogue, row, vectors),
            result_bytes=self._exchange_bytes(row),
            epilogue=self._epilogue,
            row=row,
            vectors=vectors,
            results=results,
            terms=terms,
            held=shared,
            summed=tuple(self._scan.summed.items()),
            pins={"threads": row.threads},
            reasons=(
                f"running sums along {self._terms} for rows {self._results}, in vectors of {vec_size} {way}:"
                " as the output lies",
                f"{row.per_row} of {row.threads} threads to a row, each with {vectors} vector{'s' * (vectors > 1)}"
                f" in a tile: {request.why('threads', 'enough loads in flight to cover memory latency')}",
            ),
        )

    def _holding(self, shape: _Shape) -> ScanVariant:
        variant, held_terms = self._variant(shape, self._shared), self._held_terms(shape.row.per_row * shape.vectors)
        names = " and ".join(each.element.tensor.name for each in self._shared)
        return replace(
            variant,
            held_terms=held_terms,
            result_bytes=variant.result_bytes + held_terms * vector_bytes(self._shared, 1),
            pins={},  # Any pin rules this out.
            reasons=(
                *variant.reasons,
                f"a block loads {names} once for its {variant.row.rows} rows, into shared memory",
            ),
        )

    def _cluster(self, variant: ScanVariant, blocks: int, tiles: int) -> int:
        """How many blocks would fill the chip by sharing each row."""
        request, row = self._request, variant.row
        if request.is_portable or request.pins or not request.target.has_wgmma or tiles < _LEAST_TILES:
            return 1
        if row.warps < _MOST_CLUSTER or self._shared_bytes(row, variant.vectors, _MOST_CLUSTER) > _SHARED_BYTES:
            return 1
        return min(power_of_two_above(min(_BUSY_BLOCKS * request.target.sms // blocks, tiles) + 1) // 2, _MOST_CLUSTER)

    def _in_clusters(self, alone: ScanVariant, cluster: int) -> ScanVariant:
        terms = alone.terms._replace(tile=alone.terms.tile * cluster)
        return replace(
            alone,
            tiling=replace(alone.tiling, reduced=terms),
            terms=terms,
            cluster=cluster,
            result_bytes=self._exchange_bytes(alone.row, cluster),
            pins={},  # Any pin rules a cluster out.
            reasons=(
                *alone.reasons,
                f"a cluster of {cluster} blocks shares each row: the rows are too few for one each",
            ),
        )

    def _shared_out(self, whole: ScanVariant) -> ScanVariant:
        request, work, row = self._request, self._request.work, whole.row
        terms = whole.terms._replace(iterations=-(-_LEAST_SHARE_TERMS // whole.terms.tile))
        sides = (whole.results, terms) if self._along_terms else (terms, whole.results)
        share = Axis(request.fresh_name("share"), terms.blocks)
        most_terms = terms.span * _MOST_CARRY_LOADS * (row.per_row // row.warps)
        is_direct = request.assumptions.can_cap(self._terms.extent, most_terms)
        if is_direct:
            request.assumptions.cap(self._terms.extent, most_terms)
        totals = self._buffers("totals", share)
        carried = totals if is_direct else self._buffers("running_totals", share)
        whole = replace(whole, tiling=Tiling(sides), terms=terms, shares=Group("share", (share,)))

        before = [self._totals_step(whole, totals, share)]
        if not is_direct:
            other = Axis(share.name + MARK, share.extent)
            sums = (indexed_reduction(CUMSUM, _at(each, share, other.name), other, share.name) for each in totals)
            axes = (*self._scan.results, share)
            before.append(request.plan_step(Work(axes, tuple(map(Store, carried, sums)), work.place)))

        def with_carry(node: Reduce, total: Read) -> Expr:
            """So that the step's reads say what it needs of the earlier launches."""
            last = _at(total, share, apply("max", self._share_of(terms) - 1, ZERO))
            return Call(node.dtype, "+", (Reduce(node.dtype, total, SUM, (share,)) if is_direct else last, node))

        reason = "the rows are too few to fill the chip, so blocks share them out"
        return replace(
            whole,
            work=work.replaced(
                {node: with_carry(node, each) for node, each in zip(self._scan.summed, carried, strict=True)}
            ),
            totals=self._accesses(whole, carried),
            are_totals_running=not is_direct,
            before=tuple(before),
            scratch=tuple(Buffer(each.tensor, reason, work.place) for each in dict.fromkeys([*totals, *carried])),
            reasons=(
                *whole.reasons,
                f"a block takes {terms.span:,} terms, after a launch that adds up each such share: {reason}",
            ),
        )

    def _share_of(self, terms: Side) -> Poly:
        """The number of the share that a term is in."""
        place = ZERO
        for name, extent in self._scan.terms:
            place = place * extent + Poly.of(name)
        return place // terms.span

    def _buffers(self, name: str, share: Axis) -> list[Read]:
        """An element for each share of each row, for each running sum. They lie as the output does."""
        axes = (*self._scan.results, share) if self._along_terms else (share, *self._scan.results)
        names = (
            self._request.fresh_name(f"{name}_{node.dtype}_{n}".removesuffix("_1"))
            for n, node in enumerate(self._scan.summed, 1)
        )
        pairs = zip(names, self._scan.summed, strict=True)
        return [read(temporary(own, node.dtype, tuple(n for _, n in axes)), bare(axes)) for own, node in pairs]

    def _accesses(self, variant: ScanVariant, totals: list[Read]) -> tuple[Access, ...]:
        assert variant.shares
        request, work = self._request, replace(self._request.work, axes=self._scan.results + variant.shares.axes)
        transfers = Transfers(work, request.kernel, [self._results, variant.shares], request.assumptions)
        return tuple(transfers.access(each, self._results, self._result_vec_size) for each in totals)

    def _totals_step(self, variant: ScanVariant, totals: list[Read], share: Axis) -> Step:
        """Its work has each term, at the element of the total that takes it in."""
        terms = list(self._scan.summed.values())
        stores = (
            Store(_at(each, share, self._share_of(variant.terms)), term)
            for each, term in zip(totals, terms, strict=True)
        )
        needed = operands(terms, self._along)
        loads = tuple(each for each in self._epilogue.loads if each.element in needed)
        epilogue = Epilogue(self._epilogue.vec_size, loads, ())
        first = replace(
            variant,
            epilogue=epilogue,
            stage_bytes=shifting_bytes(epilogue, variant.row, variant.vectors),
            blocks_per_sm=0,
            totals=self._accesses(variant, totals),
            makes_totals=True,
            reasons=("the total of each share of each row",),
        )
        return Step("pipeline", replace(self._request.work, stores=tuple(stores)), (first,))


def _at(element: Read, axis: Axis, subscript: Poly | str) -> Read:
    return element.with_polys(lambda each: each.substitute({axis.name: Poly.of(subscript)}))
