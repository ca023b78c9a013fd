"""The kernel for every chip: cp.async fills a ring, from which warps feed mma.sync or plain multiply-adds."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from itertools import chain

from kernwright.errors import spec_error
from kernwright.ir.expr import Expr
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.gemm import images, operands, scales
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.epilogues import addends, cramped, prefetched, rows_at_once, staged_vec_size
from kernwright.kernels.gemm.portable_search import LEAST_SIDE, PortableSearch
from kernwright.kernels.gemm.variant import GemmVariant, Planner
from kernwright.plan import computed
from kernwright.plan.gathers import is_row, loaded
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group, Tiling
from kernwright.plan.transfer import Access, Transfers
from kernwright.plan.windows import uncut
from kernwright.plan.work import Work
from kernwright.tiles.mmas import WarpMma
from kernwright.tiles.routes import Route
from kernwright.tiles.scales import MOST_VEC_SIZE
from kernwright.tiles.shapes import Layout, Shape

_EPILOGUE_REGISTERS = 48  # What is free for operands of the epilogue once the fragments are dead.
_SMALL_WARP = 32 * 32
_PERIODS = {"fp8": 128, "tf32x3": 32, "int8": 256}
_LONGEST_PREFETCH = 2048  # With a longer K, the epilogue is a small part, and its operands would leave L2 again.


@dataclass(frozen=True, kw_only=True)
class PortableVariant(GemmVariant):
    held: tuple[Access, ...]  # Operands whose next k-tile waits in registers while this one is multiplied.
    sources: tuple[tuple[Access, ...], ...]  # For each operand, the vectors that its tile is computed from.
    step: int  # The K of one set of fragments.
    row_vec_size: int  # How many of a lane's rows are neighbours.
    lags: bool  # Whether an iteration ends at its barrier, and leaves its last products to the next.

    @property
    def own_transfers(self) -> list[str]:
        staged = (f"{each}, through shared memory" for each in self.staged if not computed.is_computed(each.element))
        return [*staged, *map(str, chain(*self.sources)), *super().own_transfers[len(self.staged) :]]

    @property
    def main_loop(self) -> Hashable:
        """The epilogue's vectors decide how B's columns lie."""
        return super().main_loop, self.epilogue.vec_size, bool(self.route.staged)


@dataclass(frozen=True, kw_only=True)
class MmaVariant(PortableVariant):
    template = "gemm/mma.cu.j2"


@dataclass(frozen=True, kw_only=True)
class FmaVariant(PortableVariant):
    template = "gemm/fma.cu.j2"


class PortablePlanner(Planner):
    most_candidates = 8
    _mma_type, _search_type = WarpMma, PortableSearch

    def __init__(self, request: Request, contraction: Contraction) -> None:
        self._is_fma, self._notes = contraction.mma.is_fma, contraction.notes(request.kernel)
        packing = images.packed(request, contraction, self._slowdown)
        contraction = packing.contraction
        in_32_bits = contraction.fits_32_bits(request)
        self._period = 0 if in_32_bits else _PERIODS.get(contraction.mma.name, 0)
        if scaling := scales.scaling(contraction):
            self._period = scaling.period(self._period or _PERIODS["int8"])
        size = 4 if in_32_bits else contraction.products[0].node.dtype.bytes
        layouts = operands.layouts(request, contraction)
        self._mma = self._mma_type(
            contraction.mma, layouts, len(contraction.products), bool(self._period), size, scaling=scaling
        )
        self._search = self._search_type(request, contraction, self._mma)
        super().__init__(request, packing, self._search)
        self._second = operands.layouts(request, contraction.second) if contraction.second else layouts
        if [each.form for each in self._second] != [each.form for each in layouts]:  # Each then gets a launch.
            raise spec_error(request.work.place, "these products' operands lie differently", "give each a statement")

    @property
    def has_room(self) -> bool:
        best = self.choices[0]
        return best.stages * self._search.stage_bytes(best.shape) <= PORTABLE_SHARED_BYTES

    def for_part(self, contraction: Contraction) -> Planner:
        return PortablePlanner(self._request, contraction)

    def _slowdown(self, _: Contraction, layout: Layout) -> float:
        if layout.is_computed:  # Every tile computes it afresh, and waits for what it loads.
            return (0.5 + computed.instructions(layout.element) / 16) / (8 if self._is_fma else 1)
        if self._is_fma:
            return 0.3 if layout.access_bytes < 4 else 0
        by_copies = 2 if layout.access_bytes < 4 else 0.4 if layout.access_bytes == 4 else 0
        if layout.is_window:  # Each access has a test of its own, and one that is brought inside an address too.
            by_copies = VECTOR_BYTES / layout.access_bytes - 1 + 0.3 * any(layout.element.offset.atoms())
        return by_copies + (0 if layout.is_as_wanted or layout.wanted.bytes > 2 else 1.5)

    def plan(self) -> PortableVariant:
        request, contraction, search = self._request, self._contraction, self._search
        _, shape, stages, splits, *_ = self.choices[0]
        stage_bytes = search.stage_bytes(shape)
        stages = request.stages(stages, stage_bytes)
        dtype, split, tiling = self._commit()
        rows, columns = tiling.sides[-2:]

        vec_size, route = self._route(split.work, tiling, shape)
        is_alone = not (contraction.is_part or contraction.second)
        may_fold = is_alone and not (route.staged or self._period or splits > 1 or shape.slices > 1)
        folded = addends(contraction, request.kernel) if may_fold else {}
        products_alone: dict[Expr, Expr] = {addition: node for node, (addition, _) in folded.items()}
        transfers = self._transfers(split.work.replaced(products_alone), tiling)
        staged = {each: _access(contraction.k, transfers, each) for each in self._mma.layouts}
        firsts = {node: transfers.access(addend, columns.group, vec_size) for node, (_, addend) in folded.items()}
        epilogue = transfers.epilogue(columns.group, vec_size)

        has_row_vectors = self._is_fma and not any(each.outer is rows.group and each.is_k_major for each in staged)
        own_rows = min(shape.warp_rows // 8, 4) if has_row_vectors else shape.warp_rows // 8
        most_rows = route.staged_rows(vec_size) if route.staged else own_rows
        counts = (a.own(shape.rows, shape.columns) * shape.k // staged[a].width for a in staged if not a.is_computed)
        copies = max(counts, default=0) // shape.threads
        narrow = tuple(each for each in staged.values() if each.width * each.dtype.bytes < 4)
        can_hold = bool(narrow) and stages > 1 and search.can_hold(shape) and not contraction.second
        unroll = request.unroll(0 if can_hold else copies, has_registers=search.can_unroll(shape))
        held = narrow if can_hold and unroll else ()
        with_room = max(each.resident_blocks(shape.threads, stages * stage_bytes) for each in request.kernel.targets)
        warps = f"{shape.warps_down}x{shape.warps_across}{f'x{shape.slices}' * (shape.slices > 1)}"
        how = "staged through shared memory" if route.staged else "in registers"
        prefetches = contraction.typical.k <= _LONGEST_PREFETCH and not contraction.is_part
        variant = (FmaVariant if self._is_fma else MmaVariant)(
            **self._common_fields(split, tiling, staged, firsts),
            threads=shape.threads,
            blocks_per_sm=min(search.blocks_by_registers(shape), with_room),
            stages=stages,
            stage_bytes=stage_bytes,
            result_bytes=max(self._epilogue_bytes(shape, route) - stages * stage_bytes, 0),
            unroll=unroll,
            epilogue=epilogue,
            accumulator_dtype=dtype,
            period=min(self._period, shape.k // shape.slices),
            held=held,
            lags=self._lags(shape, bool(held)),
            sources=tuple(self._sources(transfers, each) for each in staged),
            step=self._mma.step,
            row_vec_size=own_rows if has_row_vectors else 1,
            route=route,
            chunk_rows=rows_at_once(epilogue, rows.group, most_rows, _EPILOGUE_REGISTERS),
            prefetched=prefetched(epilogue.loads, columns.group) if prefetches else (),
            pins={**search.pins(self.choices[0]), "stages": stages, "unroll": unroll},
            notes=self._notes,
            reasons=(
                *contraction.description(),
                self._tile_reason(f"on {warps} warps"),
                request.explain_stages(stages, "as many as leave the SM full"),
                *scales.reasons(self._mma.scaling, min(self._period, shape.k // shape.slices)),
                *split.reasons(request),
                *(f"folded into the accumulators' first value: {addend}" for _, addend in folded.values()),
                f"the epilogue takes vectors of {vec_size} columns, {how}",
            ),
        )
        return self._with_second(variant, self._second, partial(_access, (contraction.second or contraction).k))

    def _lags(self, shape: Shape, holds: bool) -> bool:
        """Where a step's products are few beside its loads, ptxas leaves none of them to hide the barrier.

        Lagging costs a step on zeros, which is little for such warps. Sums that are promoted must end with a k-tile.
        """
        has_scalars = holds or not all(each.is_as_wanted for each in self._mma.layouts)
        outputs = self._mma.products * shape.warp_rows * shape.warp_columns
        has_loop = self._contraction.most.k > shape.k or bool(self._contraction.second)
        return has_loop and not (self._is_fma or self._period) and outputs <= _SMALL_WARP * (1 + has_scalars)

    def _epilogue_bytes(self, shape: Shape, route: Route) -> int:
        """Of shared memory, which it takes over from the ring."""
        return self._mma.slice_bytes(shape) + route.shared_bytes(shape.warps // shape.slices)

    def _route(self, work: Work, tiling: Tiling, shape: Shape) -> tuple[int, Route]:
        """The columns that a lane stores together. They are staged if a warp would not otherwise fill sectors."""
        request, columns, mma = self._request, self._contraction.columns, self._mma
        transfers = Transfers(work, request.kernel, tiling.groups, request.assumptions)
        wanted, must_stage = self._lane_columns(transfers, shape)
        most, must_stage = self._limit or (shape.warp_columns // 4, must_stage)
        most = min(most, MOST_VEC_SIZE) if mma.scaling else most
        vec_size = max(2, min(wanted, shape.warp_columns // 4, most))
        staged = Route(shape.warp_columns, staged=mma.products)
        has_room = self._epilogue_bytes(shape, staged) <= PORTABLE_SHARED_BYTES
        can_stage = has_room and not self._is_fma and mma.accumulator_bytes == 4
        least_bytes = min(8, shape.warp_columns // 4)
        if can_stage and (must_stage or cramped(transfers, work, columns, vec_size, least_bytes)):
            return min(staged_vec_size(transfers, work, columns, staged), most), staged
        return vec_size, Route(4 * vec_size)

    def _lane_columns(self, transfers: Transfers, shape: Shape) -> tuple[int, bool]:
        """How many neighbours a lane should have, and whether they should be staged whatever the epilogue is."""
        columns = self._contraction.columns
        is_free = self._is_fma or all(each.is_k_major for each in self._mma.layouts if each.outer is columns)
        return transfers.natural_vec_size(columns) if is_free else 2, False

    def _sources(self, transfers: Transfers, layout: Layout) -> tuple[Access, ...]:
        along = self._contraction.k if layout.is_k_major else layout.outer
        nodes = loaded([computed.value_of(layout.element)] * layout.is_computed, lambda x: is_row(x, along.axes))
        return tuple(transfers.access(node, along, layout.width, prefer_uncut=True) for node in nodes)


def _access(k: Group, transfers: Transfers, layout: Layout) -> Access:
    if layout.is_computed:
        return transfers.unaligned(layout.element, layout.width)
    along = k if layout.is_k_major else layout.outer
    access = transfers.access(uncut(layout.element), along, LEAST_SIDE, prefer_uncut=True)
    return access if access.element is layout.element else transfers.cut(access, layout.element)
