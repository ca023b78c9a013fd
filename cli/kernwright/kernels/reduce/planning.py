"""Reductions along rows, down columns or over whole tensors, with the statements around them.

The threads of a row share its terms. Where all of those fit on chip they are loaded once, and every
pass reads them there; the ring's iterations then move from result to result. Otherwise each pass streams the terms.
"""

from collections.abc import Iterable, Iterator

from kernwright.ir.expr import Expr, Read, reads
from kernwright.ir.poly import ONE, Poly, ceil_div
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.shapes import Job, Shape, all_shapes
from kernwright.kernels.reduce.splitting import count_splits, split
from kernwright.kernels.reduce.variant import Pass, ReductionVariant, joined_by_rescaling, term_accesses
from kernwright.plan.edges import mask
from kernwright.plan.passes import as_passes, largest_read
from kernwright.plan.reductions import missed_product
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Pins, Step
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import LEAST_COPY_BYTES, Access, Epilogue, Transfers
from kernwright.plan.work import by_stride, free_axes
from kernwright.plan.workspace import Buffer
from kernwright.tiles.pins import for_choosing_vectors, own_tile
from kernwright.tiles.rates import REREAD_SHARE
from kernwright.tiles.registers import blocks_if_heavy

_LEAST_SKEWED_VECTORS = 16  # In a shorter row, the two ends would be most of the work.
_RING_BYTES = 128  # In flight for each thread.
_MOST_STAGES = 6
_LEAST_BLOCKS = 4  # For each SM, where blocks are made longer to share an operand.


def plan(request: Request) -> ReductionVariant:
    return _Planner(request).plan()


def candidates(request: Request) -> Iterator[Pins]:
    best = plan(request)
    result_vec_size, term_vec_size = (1, best.vec_size) if best.along_terms else (best.vec_size, 1)
    yield from ({"stages": n} for n in (1, 2, 3, 4) if best.reduction.terms and reads(*best.reduction.work.reductions))
    yield from ({"threads": threads} for threads in (128, 256, 512))
    (results, terms), span = best.tiling.groups[-2:], best.tiling.sides[-1].span
    if results.axes:
        spans = (best.row.rows * result_vec_size, 2 * span, 4 * span)
        yield from ({"tile": {results.axes[-1].name: each}} for each in spans)
    if not best.is_held:
        yield from ({"tile": {terms.axes[-1].name: best.row.per_row * n * term_vec_size}} for n in (2, 4, 8))


class _Planner:
    def __init__(self, request: Request) -> None:
        self._request = request
        work, typical = request.work, request.assumptions.typical
        reduction = as_passes(work, request.kernel) or as_passes(work, request.kernel, repeating=True)
        assert reduction, "fusion joins only reductions over the same terms"
        self._reduction, self._work = reduction, reduction.work
        self._along_terms = reduction.lies_along_terms(typical)
        largest = largest_read(self._work.reductions, self._work.all_axes, typical)
        results = by_stride(reduction.results, largest, typical) if largest else reduction.results
        self._results, self._terms = Group("result", results), Group("term", reduction.terms)
        self._along = self._terms if self._along_terms else self._results
        self._transfers = Transfers(self._work, request.kernel, [self._results, self._terms], request.assumptions)

        nodes = [node for node in reads(*self._work.values) if reduction.varies_by_term(node) and not node.data]
        self._streamed = [node for node in nodes if free_axes(node, reduction.results)] or nodes
        self._shared = [node for node in nodes if node not in self._streamed]
        stored = [element for element, _ in self._work.stores if reduction.varies_by_term(element)]
        large = [node for node in self._streamed + stored if not self._is_uniform(node)]
        self._vec_size = self._choose_vec_size(large)
        self._skewed = large if (skewed_vec_size := self._skewed_vec_size(large)) > self._vec_size else []
        self._vec_size = max(self._vec_size, skewed_vec_size)
        self._reach = self._terms.extent + (self._vec_size - 1) * bool(self._skewed)  # What a pass covers.
        self._term_vec_size, self._result_vec_size = (self._vec_size, 1) if self._along_terms else (1, self._vec_size)
        self._job = Job(
            along_terms=self._along_terms,
            vec_size=self._vec_size,
            result_vectors=-(-request.typical(self._results.extent) // self._result_vec_size),
            term_vectors=-(-request.typical(self._reach) // self._term_vec_size),
            streamed_bytes=self._vector_bytes(self._streamed),
            shared_bytes=self._vector_bytes(self._shared),
            partial_bytes=sum(max(self._result_vec_size * node.dtype.bytes, 8) for node in self._work.reductions),
            passes=reduction.count,
            sms=request.target.sms,
        )

    def _choose_vec_size(self, large: list[Read]) -> int:
        """The widest access of any large tensor, unless that is many accesses of another."""
        most = 4 * VECTOR_BYTES // max((node.dtype.bytes for node in large), default=4)
        most = min(most, power_of_two_above(self._request.typical(self._along.extent)))
        transfers = for_choosing_vectors(self._request, self._work, [self._results, self._terms])
        return max((transfers.width(node, self._along, most) for node in large), default=1)

    def _skewed_vec_size(self, large: list[Read]) -> int:
        """The vector size with which rows that are all misaligned alike could be walked in aligned accesses; or 0."""
        request, ranges = self._request, self._work.ranges(self._request.kernel)
        if not (self._along_terms and large and len(self._terms.axes) == 1 and self._results.axes):
            return 0
        sizes = [node.dtype.bytes for node in large]
        vec_size = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes))
        suits = request.typical(self._terms.extent) >= _LEAST_SKEWED_VECTORS * vec_size and all(
            node.offset == large[0].offset
            and node.offset.stride(self._terms.axes[0].name) == ONE
            and not mask(node, ranges)
            and request.assumptions.can_grant(node.tensor, min(vec_size, VECTOR_BYTES // node.dtype.bytes), [])
            for node in large
        )
        return vec_size if suits else 0

    def _is_uniform(self, node: Read) -> bool:
        return not free_axes(node, self._along.axes[-1:])

    def _vector_bytes(self, nodes: Iterable[Read]) -> int:
        return sum(node.dtype.bytes * (1 if self._is_uniform(node) else self._vec_size) for node in nodes)

    def plan(self) -> ReductionVariant:
        request, job = self._request, self._job
        pinned_stages = request.pinned("stages", 1)
        can_stage = bool(self._streamed) and all(map(self._copies_well, self._streamed))
        stageable = [node for node in self._streamed if not self._is_uniform(node)] or self._streamed
        if pinned_stages > 1 and not stageable:
            raise request.refuse("stages", "the step reads no tensor that could be buffered", 1)

        will_split = self._splits(job.streaming(will_split=True), 1) > 1
        shape = None if will_split else job.holding(can_stage or bool(self._skewed))
        if not shape or not self._can_cap(self._reach, self._tile_terms(shape)):
            shape = job.streaming(will_split)
        shape, pinned_results = self._obeying_pins(shape, pinned_stages)
        tile_results = shape.rows * self._result_vec_size
        is_held = self._can_cap(self._reach, self._tile_terms(shape))
        if is_held:
            request.assumptions.cap(self._reach, self._tile_terms(shape))

        unroll = bool(request.pinned("unroll", True))
        has_room = job.fits_registers(shape, job.shared_bytes + job.streamed_bytes * (not can_stage))
        hoisted = self._shared if is_held and unroll and has_room and not self._skewed else []
        iterations = pinned_results // tile_results
        iterations = iterations or (self._iterations(shape, bool(hoisted), can_stage) if is_held else 1)
        ahead = -(-_RING_BYTES * shape.threads // max(job.stage_bytes(shape), 1))
        wanted = min(1 + ahead, _MOST_STAGES, iterations)
        exchange_bytes = job.exchange_bytes(shape)
        stages = request.stages(wanted if can_stage and is_held else 1, job.stage_bytes(shape), exchange_bytes)
        staged = stageable if stages > 1 or not job.fits_registers(shape, job.streamed_bytes) else []

        side = Side(self._results, tile_results, iterations)
        tiling = Tiling((side,), reduced=Side(self._terms, self._tile_terms(shape)))
        splits = 1 if is_held else self._splits(shape, iterations)
        after: tuple[Step, ...] = ()
        scratch: tuple[Buffer, ...] = ()
        if splits > 1:
            tiles = ceil_div(self._reach, self._tile_terms(shape))
            self._work, tiling, after, scratch = split(request, self._work, tiling, tiles, splits, self._most_results)
            self._transfers = Transfers(self._work, request.kernel, tiling.groups, request.assumptions)
        accesses, passes, epilogue = self._accesses(is_held)
        late = self._shared if is_held and not has_room else []
        is_roomy = job.fits_registers(shape, job.streamed_bytes + job.shared_bytes * bool(hoisted))
        late = late + ([] if is_held and is_roomy and job.passes > 1 else staged)
        registers = job.registers(shape, self._vector_bytes(node for node in accesses if node not in late), is_held)
        has_whole_vectors = not self._skewed and request.assumptions.proves(self._terms.extent, self._term_vec_size)
        advice = (missed_product(node, self._reduction.results) for node in self._work.reductions)
        return ReductionVariant(
            tiling=tiling,
            threads=shape.threads,
            stages=stages,
            stage_bytes=shape.threads * shape.vectors * sum(self._held_bytes(accesses[node]) for node in staged),
            result_bytes=exchange_bytes,
            unroll=unroll,
            staged=tuple(accesses[node] for node in staged),
            epilogue=epilogue,
            work=self._work,
            reduction=self._reduction,
            row=job.row(shape),
            vectors=shape.vectors,
            blocks_per_sm=blocks_if_heavy(shape.threads, registers),
            vec_size=self._vec_size,
            reach=self._reach,
            is_held=is_held,
            ends_inside_vectors=not has_whole_vectors,
            skewed=tuple(access for access in term_accesses(passes) if access.element in self._skewed),
            passes=passes,
            hoisted=tuple(accesses[node] for node in hoisted),
            preloaded=tuple(each for n, each in accesses.items() if unroll and n not in hoisted + late),
            pins={"threads": shape.threads, "stages": stages, "unroll": unroll, "tile": self._tile(shape, side.span)},
            reasons=self._reasons(shape, tiling, len(passes), is_held, stages, bool(set(staged) & set(late))),
            notes=tuple(filter(None, advice)),
            after=after,
            scratch=scratch,
        )

    def _held_bytes(self, access: Access) -> int:
        return access.dtype.bytes * (1 if access.is_uniform else self._vec_size)

    def _copies_well(self, node: Read) -> bool:
        """Whether one cp.async takes a whole vector."""
        is_whole = self._transfers.width(node, self._along, self._vec_size) == self._vec_size
        return self._is_uniform(node) or (is_whole and self._vec_size * node.dtype.bytes >= LEAST_COPY_BYTES)

    def _tile_terms(self, shape: Shape) -> int:
        return shape.row_vectors * self._term_vec_size

    def _can_cap(self, value: Poly, cap: int) -> bool:
        request = self._request
        is_proven = value.bounds(request.kernel.size_bounds)[1] <= cap
        return is_proven or (request.may_split and request.assumptions.can_cap(value, cap))

    def _iterations(self, shape: Shape, is_sharing: bool, can_stage: bool) -> int:
        """How many tiles of results a block takes, one after another."""
        job = self._job
        wanted = -(-REREAD_SHARE * job.shared_bytes // job.streamed_bytes) if is_sharing else 1
        if can_stage and shape.vectors * job.streamed_bytes < 2 * VECTOR_BYTES:  # Too little in flight with no ring.
            wanted = max(wanted, 8)
        affordable = job.result_vectors // (shape.rows * job.sms * _LEAST_BLOCKS)
        stages = self._request.pinned("stages", 1)
        return int(max(min(wanted, affordable), 2 * stages if stages > 1 else 1))

    # Pins.

    def _indices(self) -> tuple[str | None, str]:
        """The user's names for the innermost index of the results, and of the terms."""
        return self._results.axes[-1].name if self._results.axes else None, self._terms.axes[-1].name

    def _tile(self, shape: Shape, results: int) -> dict[str, int]:
        result, term = self._indices()
        return ({result: results} if result else {}) | {term: self._tile_terms(shape)}

    def _obeying_pins(self, ideal: Shape, stages: int) -> tuple[Shape, int]:
        """The shape nearest to the ideal one that the pins allow; and the results in a block, or 0 if not pinned."""
        request, job, (result, term) = self._request, self._job, self._indices()
        tile = own_tile(request, self._work, [*filter(None, (result, term))])
        results, terms = tile.get(result or "", 0), tile.get(term, 0)
        threads = request.threads(0) if "threads" in request.pins else 0

        def fits(shape: Shape, stages: int) -> bool:
            return job.fits(shape, stages) or (stages == 1 and job.fits(shape, 0))

        def misfit(shape: Shape) -> tuple[int, int]:
            tile_results = shape.rows * self._result_vec_size
            return abs(terms - self._tile_terms(shape)) if terms else 0, -results % tile_results

        shapes = [shape for shape in all_shapes() if threads in (0, shape.threads) and fits(shape, 1)]
        if not shapes:
            raise request.refuse("threads", "their operands would not fit on chip", 32)
        nearest = min(shapes, key=lambda shape: (misfit(shape), shape.distance(ideal)))
        if any(misfit(nearest)):
            sizes = self._tile(nearest, results + misfit(nearest)[1])
            reason = "a thread takes up to 16 whole vectors at a time, and a power of two of threads share a row"
            raise request.refuse("tile", reason, {name: sizes.get(name, size) for name, size in tile.items()})
        shapes = [shape for shape in shapes if not any(misfit(shape))]
        shapes = [shape for shape in shapes if fits(shape, stages)] or [min(shapes, key=job.stage_bytes)]
        is_held = self._tile_terms(ideal) >= request.typical(self._reach)

        def cost(shape: Shape) -> float:
            rereads = is_held and job.passes > 1 and shape.row_vectors < job.term_vectors
            return shape.distance(ideal) + 100 * rereads + 2 * (shape.row_vectors >= 2 * job.term_vectors)

        return (ideal if ideal in shapes else min(shapes, key=cost)), results

    def _splits(self, shape: Shape, iterations: int) -> int:
        splits = count_splits(self._job, shape, iterations, self._request.typical(self._terms.extent))
        return splits if self._can_cap(self._results.extent, self._most_results) else 1

    @property
    def _most_results(self) -> int:
        """Those for which the workspace has room, where blocks share out the terms."""
        return 4 * self._request.typical(self._results.extent)

    # Accesses.

    def _accesses(self, is_held: bool) -> tuple[dict[Read, Access], tuple[Pass, ...], Epilogue]:
        reduction, transfers = self._reduction, self._transfers

        def by_term(node: Read) -> Access:
            if node in self._skewed:
                width = min(self._vec_size, VECTOR_BYTES // node.dtype.bytes)
                self._request.assumptions.grant(node.tensor, width, [])
                return transfers.unaligned(node, width, is_cut=True)
            if self._skewed:
                return transfers.unaligned(node, 1)
            return transfers.access(node, self._along, self._vec_size, prefer_uncut=is_held or not self._along_terms)

        def by_result(node: Read) -> Access:
            return transfers.access(node, self._results, self._result_vec_size)

        def loads(values: Iterable[Expr]) -> tuple[Access, ...]:
            return tuple(accesses[node] for node in reads(*values, into_reductions=False) if node in accesses)

        accesses = {node: by_term(node) for node in self._streamed + self._shared}
        passes = [Pass(loads(node.value for node in level), tuple(level)) for level in reduction.levels]
        if not is_held and len(passes) > 1 and (joined := joined_by_rescaling(*passes[:2])):
            passes[:2] = [joined]
        if swept := [store for store in self._work.stores if reduction.varies_by_term(store.element)]:
            stores = tuple((by_term(element), value) for element, value in swept)
            passes.append(Pass(loads(value for _, value in swept), stores=stores))
        epilogue = Epilogue(
            self._result_vec_size,
            tuple(by_result(node) for node in reads(*self._work.values) if node not in accesses and not node.data),
            tuple((by_result(store.element), store.value) for store in self._work.stores if store not in swept),
        )
        return accesses, tuple(passes), epilogue

    def _reasons(
        self, shape: Shape, tiling: Tiling, passes: int, is_held: bool, stages: int, is_staged: bool
    ) -> tuple[str, ...]:
        request = self._request
        way = "terms" if self._along_terms else "results"
        kept = f"the terms stay in {'shared memory' if is_staged else 'registers'}" if is_held else "each pass reads"
        ring = (
            "enough bytes in flight while results are finished" if stages > 1 else "plain loads keep enough in flight"
        )
        return (
            f"results {self._results}, terms {self._terms}, in vectors of {self._vec_size} {way}:"
            " as the largest operand lies",
            f"{shape.per_row} thread{'s' * (shape.per_row > 1)} to a row,"
            f" each with {shape.vectors} vector{'s' * (shape.vectors > 1)} in an iteration:"
            f" {request.why('tile', 'enough loads in flight to cover memory latency')}",
            *["each row is walked from the 16-byte boundary before it"] * bool(self._skewed),
            *[f"{passes} passes, between which {kept}{'' if is_held else ' the terms again'}"] * (passes > 1),
            *[f"up to {tiling.splits} blocks share each result's terms, in a fixed order"] * (tiling.splits > 1),
            f"{stages} stage{'s' * (stages > 1)} along the {'results' if is_held else 'terms'}:"
            f" {request.why('stages', ring)}",
        )
