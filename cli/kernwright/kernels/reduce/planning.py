"""Reductions along rows, down columns or over whole tensors, with the statements around them.

The threads of a row share its terms. Where all of those fit on chip they are loaded once, and every
pass reads them there; the ring's iterations then move from result to result. Otherwise each pass streams the terms.
"""

from collections.abc import Iterator
from dataclasses import replace

from kernwright.ir.expr import reads
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.bounds import within_bounds
from kernwright.kernels.reduce.by_passes import by_passes, is_worth_launches, most_results
from kernwright.kernels.reduce.by_runs import by_runs
from kernwright.kernels.reduce.clusters import cluster_shape
from kernwright.kernels.reduce.folding import Folded, folded
from kernwright.kernels.reduce.moments import moments_of, stays_in_cache
from kernwright.kernels.reduce.odd_columns import odd_columns
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.pins import obeying_pins, tile_pin
from kernwright.kernels.reduce.row_table import with_row_table
from kernwright.kernels.reduce.shapes import Shape
from kernwright.kernels.reduce.sharing import Sharing, sharing
from kernwright.kernels.reduce.splitting import (
    FOLD_ROOM,
    Split,
    is_worth_splitting,
    most_split_results,
    most_splits,
    split,
)
from kernwright.kernels.reduce.variant import ReductionVariant, term_accesses
from kernwright.plan.guards import Assumptions
from kernwright.plan.passes import as_passes
from kernwright.plan.reductions import missed_product
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins, Step, Variant
from kernwright.plan.tiling import Side, Tiling, flatten
from kernwright.plan.work import Work, normalise
from kernwright.tiles.registers import blocks_if_heavy

_MOST_STAGES = 6


def plan(request: Request) -> Variant:
    return _planner(request).plan()


def _planner(request: Request) -> "_Planner":
    reduction = as_passes(request.work, request.kernel) or as_passes(request.work, request.kernel, repeating=True)
    assert reduction, "fusion joins only reductions over the same terms"
    return _Planner(request, Operands(request, reduction))


def candidates(request: Request) -> Iterator[Pins]:
    best = _planner(request).in_blocks()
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
    def __init__(self, request: Request, operands: Operands, fold: Folded | None = None) -> None:
        self._request, self._operands, self._job, self._fold = request, operands, operands.job, fold
        self._will_split = self._splits(self._job.streaming(will_split=True), 1)

    def plan(self) -> Variant:
        request, operands = self._request, self._operands
        fold = folded(request, operands)
        if fold and operands.streamed_passes == 1:
            variant = _Planner(request, fold.operands, fold)._variant(fold.operands.job.streaming(will_split=True))
            return replace(variant, pins={})  # Any pin rules a fold out, as it does a cluster.
        if not fold and (variant_by_runs := by_runs(request, operands, plan)):
            return variant_by_runs
        if not fold and (columns := odd_columns(request, operands)):
            return replace(_Planner(request, columns)._variant(columns.shape), pins={})
        goes_by_passes = is_worth_launches(operands) and self._has_few_results(most_results(operands))
        shape = cluster_shape(request, operands, self._holds, goes_by_passes or self._will_split)
        moments = moments_of(request, operands.reduction, fold)
        shape = None if moments and stays_in_cache(request, moments) else shape
        if fold and not self._fills_the_chip_holding(shape or self._job.holding(operands.can_hold_in_shared_memory)):
            return by_passes(request, operands, plan, FOLD_ROOM * request.typical(operands.results.extent), moments)
        if shape:
            return replace(self._variant(shape), pins={})
        return by_passes(request, operands, plan, most_results(operands)) if goes_by_passes else self.in_blocks()

    def _fills_the_chip_holding(self, shape: Shape | None) -> bool:
        """If so, one launch that reads the terms once beats several with wider accesses."""
        job = self._job
        return shape is not None and self._holds(shape) and job.result_vectors * shape.cluster >= job.sms * shape.rows

    def in_blocks(self) -> ReductionVariant:
        job, operands = self._job, self._operands
        shape = None if self._will_split else job.holding(operands.can_hold_in_shared_memory)
        if not (shape and self._holds(shape)):
            shape, terms = job.streaming(self._will_split), self._request.typical(operands.terms.extent)
            shape = job.deepened(shape, most_splits(job, shape, terms) if self._will_split else 1)
        return self._variant(*obeying_pins(self._request, operands, shape))

    def _variant(self, shape: Shape, pinned_results: int = 0) -> ReductionVariant:
        request, operands, job, can_stage = self._request, self._operands, self._job, self._operands.can_stage
        stageable = [node for node in operands.streamed if not operands.is_uniform(node)] or operands.streamed
        stageable = [node for node in stageable if not node.tensor.is_packed]
        if request.pinned("stages", 1) > 1 and not stageable:
            raise request.refuse("stages", "the step reads no tensor that could be buffered", 1)
        if is_held := not (self._fold or operands.covered) and self._holds(shape):
            request.assumptions.cap(operands.terms.extent, operands.held_terms(shape))
        shared = sharing(request, operands, shape) if is_held else Sharing(shape, job.least_blocks(shape))
        shape, hoisted, resident = shared.shape, shared.hoisted, shared.resident
        tile_results, tile_terms = operands.tile_results(shape), operands.tile_terms(shape)

        unroll = bool(request.pinned("unroll", True))
        has_room = job.fits_registers(shape, job.shared_bytes + job.streamed_bytes * (not can_stage))
        iterations = pinned_results // tile_results or (self._iterations(shared) if is_held else 1)
        in_flight = max(2 * job.bytes_in_flight * shape.threads, job.sms * job.least_in_flight // shared.least_blocks)
        wanted = min(1 + -(-in_flight // max(job.stage_bytes(shape), 1)), _MOST_STAGES, iterations)
        other_bytes = job.exchange_bytes(shape) + shared.resident_bytes
        stages = request.stages(wanted if can_stage and is_held else 1, job.stage_bytes(shape), other_bytes)
        stages = max(stages, 1)  # A cluster's one stage may take more than every target has.
        staged = stageable if stages > 1 or not job.fits_registers(shape, job.streamed_bytes) else []

        side = Side(operands.results, tile_results, iterations)
        batch = [Side(operands.batch, 1)] * bool(operands.batch.axes)
        tiling = Tiling((*batch, side), reduced=Side(operands.terms, tile_terms))
        if not pinned_results and "stages" not in request.pins:
            tiling = tiling.filling(side, shared.least_blocks)
        may_split = not (is_held or operands.covered) and shape.cluster == 1
        is_split = self._fold or (may_split and self._splits(shape, iterations))
        work, tiling, after, scratch = (
            self._split(shape, tiling) if is_split else Split(operands.reduction.work, tiling)
        )
        margin = self._fold and self._fold.margin and flatten(self._fold.margin, tiling.groups)
        accesses, passes, epilogue = operands.accesses(work, tiling, staged, resident, is_held, is_cut=bool(margin))
        late = operands.shared if resident or (is_held and not has_room) else []
        is_roomy = job.fits_registers(shape, job.streamed_bytes + job.shared_bytes * bool(hoisted))
        late = late + ([] if is_held and is_roomy and job.passes > 1 else staged)
        registers = job.registers(shape, operands.vector_bytes(node for node in accesses if node not in late), is_held)
        registers += 0 if is_held else job.streaming_registers(shape, passes)
        is_whole = operands.skewed or request.assumptions.proves(operands.terms.extent, operands.term_vec_size)
        held_bytes = (
            each.dtype.bytes * (1 if each.is_uniform else job.vec_size) for each in map(accesses.__getitem__, staged)
        )
        advice = (missed_product(node, operands.reduction.results) for node in work.reductions)
        tile = tile_pin(operands, shape, tiling.sides[-1].span_at(request.assumptions.typical))
        variant = ReductionVariant(
            tiling=tiling,
            threads=shape.threads,
            cluster=shape.cluster,
            stages=stages,
            stage_bytes=shape.threads * shape.vectors * sum(held_bytes),
            result_bytes=other_bytes,
            unroll=unroll,
            staged=tuple(accesses[node] for node in staged),
            epilogue=epilogue,
            work=work,
            reduction=operands.reduction,
            row=job.row(shape),
            vectors=shape.vectors,
            blocks_per_sm=blocks_if_heavy(shape.threads, registers),
            vec_size=job.vec_size,
            end_slots=job.end_slots(shape),
            most_terms=operands.most_terms(shape),
            is_held=is_held,
            ends_inside_vectors=not is_whole,
            skewed=tuple(access for access in term_accesses(passes) if access.element in operands.skewed),
            covered=tuple(accesses[node] for node in operands.covered),
            margin=margin,
            passes=passes,
            hoisted=tuple(accesses[node] for node in hoisted),
            resident=tuple(accesses[node] for node in resident),
            preloaded=tuple(each for n, each in accesses.items() if unroll and n not in (*hoisted, *late)),
            pins={"threads": shape.threads, "stages": stages, "unroll": unroll, "tile": tile},
            reasons=tuple(self._reasons(shared, tiling, len(passes), is_held, stages, bool(set(staged) & set(late)))),
            notes=tuple(filter(None, advice)),
            after=after,
            scratch=scratch,
        )
        return with_row_table(within_bounds(variant, request))

    def _split(self, shape: Shape, tiling: Tiling) -> Split:
        request, operands, kernel = self._request, self._operands, self._request.kernel
        growing = operands.terms.extent.names - operands.results.extent.names

        def plan_finish(work: Work) -> Step:
            """It is too small to be worth a guard or a second plan, so it is made for the most shares."""
            sizes = {**request.assumptions.typical, **{name: kernel.size_bounds[name][1] for name in growing}}
            work, proven = normalise(work, kernel), Assumptions(kernel, sizes, hopeful=False)
            part = replace(request, work=work, pins={}, assumptions=proven, may_split=False, has_workspace=False)
            return Step("pipeline", work, (plan(part),))

        own = replace(request, plan_step=plan_finish) if growing or operands.results.extent.names else request
        return split(own, operands, shape, tiling, self._fold.phases if self._fold else ())

    def _holds(self, shape: Shape) -> bool:
        return self._can_cap(self._operands.terms.extent, self._operands.held_terms(shape))

    def _splits(self, shape: Shape, iterations: int) -> bool:
        operands = self._operands
        most = most_split_results(self._job, operands.tile_results(shape) * iterations)
        terms = self._request.typical(operands.terms.extent)
        return is_worth_splitting(operands, shape, terms) and self._has_few_results(most)

    def _has_few_results(self, most: int) -> bool:
        """Whether the workspace can take something for each result."""
        request, results = self._request, self._operands.results.extent
        return request.has_workspace and request.typical(results) <= most and self._can_cap(results, most)

    def _can_cap(self, value: Poly, cap: int) -> bool:
        request = self._request
        is_proven = value.bounds(request.kernel.size_bounds)[1] <= cap
        return is_proven or (request.may_split and request.assumptions.can_cap(value, cap))

    def _iterations(self, shared: Sharing) -> int:
        """The most tiles of results that a block takes, one after another."""
        job, operands, shape, wanted = self._job, self._operands, shared.shape, shared.tiles
        if shape.cluster > 1 and not job.fits_exchanges(shape, 2):
            return 1
        if operands.can_stage and shape.vectors * job.streamed_bytes < 2 * VECTOR_BYTES:  # Too little in flight.
            wanted = max(wanted, 8)
        stages = self._request.pinned("stages", 0)
        results = operands.results.extent
        most = self._request.typical(results) if stages else results.bounds(self._request.kernel.size_bounds)[1]
        affordable = most // (operands.tile_results(shape) * shared.least_blocks)
        return int(max(min(wanted, affordable), 2 * stages if stages > 1 else 1))

    def _reasons(
        self, shared: Sharing, tiling: Tiling, passes: int, is_held: bool, stages: int, is_staged: bool
    ) -> Iterator[str]:
        request, operands, shape, side = self._request, self._operands, shared.shape, tiling.sides[-1]
        yield (
            f"results {operands.results}, terms {operands.terms}, in vectors of {operands.vec_size}"
            f" {'terms' if operands.along_terms else 'results'}: as the largest operand lies"
        )
        yield (
            f"{shape.per_row} thread{'s' * (shape.per_row > 1)} to a row,"
            f" each with {shape.vectors} vector{'s' * (shape.vectors > 1)} in an iteration:"
            f" {request.why('tile', 'enough loads in flight to cover memory latency')}"
        )
        if shape.cluster > 1:
            yield f"a cluster of {shape.cluster} blocks shares each row: the rows are too long or too few for one each"
        if side.least_blocks:
            yield f"up to {side.span} results in a block: fewer where that leaves under {side.least_blocks} blocks"
        if self._fold:
            yield self._fold.reason
        if operands.reduction.stores_beside:
            yield "a map of the same inputs is stored as they are read"
        if operands.reduction.in_group:
            yield f"the last pass also reduces groups of {operands.reduction.group_size} terms, within a warp"
        if operands.skewed:
            yield "each row is peeled: aligned vectors in the middle, and a term to a thread at its ends"
        if operands.covered:
            yield "a thread's terms are all misaligned alike, so only its partial results are shifted"
        if names := dict.fromkeys(node.tensor.name for node in shared.resident):
            yield f"a block's rows share one copy of {' and '.join(names)}, in shared memory"
        if passes > 1:
            kept = f"the terms stay in {'shared memory' if is_staged else 'registers'}"
            yield f"{passes} passes, between which {kept if is_held else 'each pass reads the terms again'}"
        if tiling.splits > 1:
            yield f"up to {tiling.splits} blocks share each result's terms, in a fixed order"
        ring = (
            "enough bytes in flight while results are finished" if stages > 1 else "plain loads keep enough in flight"
        )
        yield (
            f"{stages} stage{'s' * (stages > 1)} along the {'results' if is_held else 'terms'}:"
            f" {request.why('stages', ring)}"
        )
