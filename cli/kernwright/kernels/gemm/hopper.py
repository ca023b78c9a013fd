"""Hopper's kernel: persistent blocks in which one thread feeds a pipeline by TMA, and two warpgroups run wgmma."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from typing import NamedTuple

from kernwright.ir.dtypes import F32
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.gemm import images, operands, scales
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.epilogues import prefetched, rows_at_once, staged_vec_size
from kernwright.kernels.gemm.hopper_costs import PING_PONG_WARPS
from kernwright.kernels.gemm.hopper_gathering import is_copied
from kernwright.kernels.gemm.hopper_search import CONSUMER_WARPS, HopperSearch, bytes_after_stages, k_tile, operand_map
from kernwright.kernels.gemm.hopper_shapes import swaps
from kernwright.kernels.gemm.variant import GemmVariant, Planner
from kernwright.plan.computed import is_computed
from kernwright.plan.request import Request
from kernwright.plan.tiling import divisions
from kernwright.plan.transfer import Access, Transfers
from kernwright.tiles.conversions import Conversion
from kernwright.tiles.mmas import WGMMA_ROWS, WarpgroupMma, parts
from kernwright.tiles.registers import load_registers, vector_registers
from kernwright.tiles.routes import SUMMED_VEC_SIZE, Route, summed_vectors
from kernwright.tiles.shapes import Extents, Layout, Shape
from kernwright.tiles.tensor_maps import TensorMap

_THREADS = 3 * 128
_MOST_DECODE_ROWS = 48
_SUMMED_OPERAND_REGISTERS = 96


class Converted(NamedTuple):
    """The As that consumers compute in registers. Each has an access for every source, and a map if that is staged."""

    conversions: tuple[Conversion, ...]
    accesses: tuple[tuple[Access, ...], ...]
    maps: tuple[tuple[TensorMap | None, ...], ...]
    batch_k: int  # The terms that are computed while those before are multiplied.
    reorders: bool  # Whether B's terms are put in the order that suits A's fields.

    @property
    def transfers(self) -> Iterator[str]:
        for conversion, maps in zip(self.conversions, self.maps, strict=True):
            for source, found in zip(conversion.sources, maps, strict=True):
                yield f"{source.field.element.tensor.name}: {found} bytes" if found else source.description


@dataclass(frozen=True, kw_only=True)
class HopperVariant(GemmVariant):
    template = "gemm/wgmma.cu.j2"
    is_persistent = True

    maps: tuple[TensorMap | None, ...]  # One for each operand, unless cp.async copies it.
    joins_products: bool
    epilogue_bytes: int  # Of shared memory, between the stages and the barriers.
    converted: Converted | None = None

    @property
    def main_loop(self) -> Hashable:
        return super().main_loop, *(each.form for each in (self.converted.conversions if self.converted else ()))

    @property
    def is_ping_pong(self) -> bool:
        return self.shape.warps == PING_PONG_WARPS

    @property
    def bulk(self) -> list[tuple[Access, TensorMap]]:
        """All that TMA moves."""
        operands = ((access, own) for access, own in zip(self.staged, self.maps, strict=True) if own)
        return [*operands, *self.bulk_loads, *self.bulk_stores]

    @property
    def own_transfers(self) -> list[str]:
        boxes = dict(self.bulk)
        lines = [f"{x.element.tensor.name}: {found}" for x, found in boxes.items() if not is_computed(x.element)]
        lines += self.converted.transfers if self.converted else ()
        lines += [f"{each.element.tensor.name}: gathered by cp.async" for each in self.staged if each not in boxes]
        return lines + [str(access) for access in self.epilogue.accesses if access not in boxes]


@dataclass(frozen=True, kw_only=True)
class ClusterSplitVariant(HopperVariant):
    """The blocks of a cluster share K. They have one tile, so the hardware schedules what no GPC has room for."""

    is_persistent = False

    @property
    def outputs_per_thread(self) -> float:
        return summed_vectors(self.shape) * SUMMED_VEC_SIZE


def can_take(request: Request, contraction: Contraction) -> bool:
    has_floats = contraction.products[0].node.dtype is F32 and not contraction.mma.is_fma
    return has_floats or contraction.fits_32_bits(request)


def is_wanted(request: Request, contraction: Contraction) -> bool:
    """`unroll` speaks of cp.async's copies, and so asks for the portable kernel."""
    is_allowed = "unroll" not in request.pins and request.pinned("stages") != 1
    return request.target.has_wgmma and not request.is_portable and is_allowed and can_take(request, contraction)


class HopperPlanner(Planner):
    """With `is_swapped`, the rows of the output become wgmma's columns, which can be as few as 8."""

    most_candidates = 12
    _search_type = HopperSearch

    def __init__(self, request: Request, contraction: Contraction, is_swapped: bool) -> None:
        self.is_swapped = is_swapped
        unpacked = contraction.transposed() if is_swapped else contraction
        in_parts = contraction.mma.name == "tf32x3"

        def slowdown(own: Contraction, layout: Layout) -> float:
            can_load = self._needs_no_map(request, own, layout) or operand_map(request, own, layout, WGMMA_ROWS, 1)
            return inf if in_parts or not can_load else 0

        packing = images.packed(request, unpacked, slowdown, in_parts, k_tile(contraction))
        contraction, lows = packing.contraction, dict(packing.lows)
        if any(x not in lows for each in (contraction, contraction.second) if each for x, _ in each.operands):
            lows = {}  # Every operand needs its parts, and an image may have no copy.

        def with_lows(own: Contraction) -> list[Layout]:
            found = operands.layouts(request, own)
            return found + [each._replace(element=lows[each.element]) for each in found if lows]

        layouts = with_lows(contraction)
        self._second = with_lows(second) if (second := contraction.second) else []
        scaling = scales.scaling(contraction)
        promotes = in_parts or contraction.mma.name == "fp8" or bool(scaling)
        self._mma = WarpgroupMma(contraction.mma, layouts, len(contraction.products), promotes, scaling=scaling)
        self._search = self._search_type(request, contraction, self._mma, is_swapped)
        super().__init__(request, packing, self._search)
        self._second_map = cache(partial(operand_map, request, second or contraction))
        if bool(lows) != in_parts or (second and [x.form for x in self._second] != [x.form for x in layouts]):
            self.choices = []
        elif second:
            self.choices = [each for each in self.choices if all(self._second_maps(each.shape))]

    def for_part(self, contraction: Contraction) -> Planner:
        return HopperPlanner(self._request, contraction, self.is_swapped)

    def _needs_no_map(self, request: Request, contraction: Contraction, layout: Layout) -> bool:
        return is_copied(request, contraction, layout)

    def _second_maps(self, shape: Shape) -> list[TensorMap | None]:
        return [self._second_map(x, x.own(shape.rows, shape.columns), x.sharers(shape)) for x in self._second]

    def plan(self) -> HopperVariant:
        request, search = self._request, self._search
        _, shape, stages, _, route, _ = self.choices[0]
        assert route
        maps = tuple(search.maps(shape))
        second_maps = tuple(filter(None, self._second_maps(shape)))
        for each in filter(None, maps + second_maps + route.stores + route.loads):
            each.assume(request)
        dtype, split, tiling = self._commit()
        rows, columns = tiling.sides[-2:]

        transfers = self._transfers(split.work, tiling)
        staged = {
            each: transfers.access(each.element, self._contraction.k, each.width, prefer_uncut=True)
            if each in search.copied
            else _access(transfers, each)
            for each in self._mma.layouts
        }
        vec_size = staged_vec_size(transfers, split.work, columns.group, route) if route.staged else 2
        along = rows if route.summed and route.is_transposed else columns
        epilogue = transfers.epilogue(along.group, SUMMED_VEC_SIZE if route.summed else vec_size)
        loads, stores = ({each.element: each for each in found} for found in (route.loads, route.stores))
        direct = [each for each in epilogue.loads if each.element not in loads]
        early = () if route.staged or route.summed else self._early(direct, shape, route)
        staged_rows = rows_at_once(
            epilogue, rows.group, route.staged_rows(vec_size), search.spare_registers(shape) // 2
        )
        if route.summed:  # Its accumulators have been sent, which frees their registers.
            each_turn = max(load_registers(epilogue.loads, epilogue.vec_size), 1)
            chunk_rows = min(summed_vectors(shape), max(_SUMMED_OPERAND_REGISTERS // each_turn, 1))
        else:
            chunk_rows = staged_rows if route.staged else 2  # A lane's, of one wgmma.
        late = [each for each in epilogue.loads if each not in early and not self._contraction.is_part]
        variant = (ClusterSplitVariant if route.summed else HopperVariant)(
            **self._common_fields(split, tiling, staged, {}),
            threads=_THREADS,
            blocks_per_sm=1,
            cluster=shape.cluster,
            stages=stages,
            stage_bytes=search.stage_bytes(shape),
            result_bytes=bytes_after_stages(route, shape),
            epilogue_bytes=route.shared_bytes(CONSUMER_WARPS) + route.summed_bytes(shape),
            unroll=True,
            epilogue=epilogue,
            accumulator_dtype=dtype,
            period=self._mma.period(shape),
            route=route,
            chunk_rows=chunk_rows,
            prefetched=prefetched(late, columns.group),
            early=early,
            bulk_loads=tuple((each, loads[each.element]) for each in epilogue.loads if each.element in loads),
            bulk_stores=tuple((each, stores[each.element]) for each, _ in epilogue.stores if each.element in stores),
            maps=maps,
            joins_products=self._mma.joins_products(shape),
            pins=search.pins(self.choices[0]),
            reasons=(*self._contraction.description(), *self._reasons(shape, stages, route), *split.reasons(request)),
        )
        return self._with_second(variant, self._second, _access, maps=second_maps)

    def _early(self, direct: list[Access], shape: Shape, route: Route) -> tuple[Access, ...]:
        """The smallest, for as long as they fit beside a chunk of each other. One with no columns always does."""
        rows, columns = self._contraction.rows, self._contraction.columns

        def registers(access: Access) -> int:
            down = 2 * parts(shape) if access.varies_with(rows) else 1
            across = shape.columns // 8 if access.varies_with(columns) else 1
            own_addresses = 4 * across * bool(access.width == 1 and divisions(access.element.offset, [columns]))
            return down * across * vector_registers(access.dtype.bytes, 2, access.width) + own_addresses

        chunks = shape.columns // route.columns
        addresses = 4 * parts(shape) * sum(each.varies_with(rows) and each.varies_with(columns) for each in direct)
        chosen, spare = [], self._search.spare_registers(shape) - addresses - sum(map(registers, direct)) / chunks
        for access in sorted(direct, key=registers):
            spare -= registers(access) * (1 - 1 / chunks)
            chosen += [access] * (round(spare) >= 0 or not access.varies_with(columns))
        return tuple(chosen)

    def _reasons(self, shape: Shape, stages: int, route: Route) -> list[str]:
        is_ping_pong = shape.warps == PING_PONG_WARPS
        consumers = "ping-pong, so that epilogues overlap main loops" if is_ping_pong else "are cooperative"
        moved = " and ".join(each.element.tensor.name for each in route.loads + route.stores)
        epilogue = f"TMA moves {moved} in chunks of {route.columns} columns" if moved else "it is applied in registers"
        epilogue = "TMA cannot address it, so it is staged for threads" if route.staged else epilogue
        blocks = f"blocks are persistent, and their two warpgroups of consumers {consumers}"
        if route.summed:
            why = self._request.why("split_k", "there are too few tiles to fill the SMs")
            blocks = f"{shape.cluster_splits} blocks of a cluster share each sum, with no workspace: {why}"
            epilogue = "each block adds up some of the cluster's partial sums in order, and applies it to those"
        shared = [each.element.tensor.name for each in self._mma.layouts if each.sharers(shape) > 1]
        return [
            self._tile_reason(f"by TMA and wgmma{', with the operands swapped' * self.is_swapped}"),
            blocks,
            *scales.reasons(self._mma.scaling, self._mma.period(shape)),
            *[f"pairs of blocks in a cluster share each load of {' and '.join(dict.fromkeys(shared))}"] * bool(shared),
            self._request.explain_stages(stages, "as many as shared memory holds"),
            f"the epilogue: {epilogue}",
        ]


def _access(transfers: Transfers, layout: Layout) -> Access:
    return transfers.unaligned(layout.element, VECTOR_BYTES // layout.wanted.bytes)


def is_decoding(sizes: Extents) -> bool:
    return sizes.rows <= min(_MOST_DECODE_ROWS, sizes.columns)


def planners(request: Request, contraction: Contraction) -> Iterator[HopperPlanner]:
    """Those that can obey the pins. A few rows are always swapped if they can be, so that no stage holds zeros."""
    sizes = contraction.typical
    for is_swapped in swaps(request, sizes):
        if (planner := HopperPlanner(request, contraction, is_swapped)).choices:
            yield planner
            if is_decoding(sizes) and not planner.packs:
                return
