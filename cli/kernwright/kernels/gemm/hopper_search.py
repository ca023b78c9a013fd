"""Hopper's kernel's side of the search: the shapes that its blocks can have."""

from collections.abc import Iterator
from functools import cache, partial

from kernwright.ir.targets import Target
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.epilogues import hopper_routes
from kernwright.kernels.gemm.hopper_costs import HopperCosts
from kernwright.kernels.gemm.hopper_gathering import LENT_REGISTERS, MOST_COPIED_ROWS, is_copied
from kernwright.kernels.gemm.hopper_shapes import (
    LEAST_COLUMNS,
    MOST_CLUSTER_BLOCKS,
    cluster_pin,
    cluster_splits,
    unsplit,
)
from kernwright.plan.costs import Costs
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.plan.tiling import divisions
from kernwright.plan.transfer import LINE_BYTES
from kernwright.tiles import loaders
from kernwright.tiles.costs import Grid
from kernwright.tiles.im2col import find_im2col
from kernwright.tiles.mmas import MMA_ROWS, MOST_WGMMA_COLUMNS, WGMMA_ROWS, WarpgroupMma, parts
from kernwright.tiles.registers import MOST_REGISTERS, SCALAR_ACCESS_REGISTERS
from kernwright.tiles.routes import Route
from kernwright.tiles.search import Choice, Design, Search
from kernwright.tiles.shapes import Layout, Shape
from kernwright.tiles.tensor_maps import TensorMap, find_map

CONSUMER_WARPS = 8
_BARRIER_BYTES = 2048
_FREE_REGISTERS = MOST_REGISTERS - 40  # A consumer's, less what addresses and the epilogue's arithmetic take.
_HEAVY_EPILOGUE_REGISTERS = 32
_COLUMN_ADDRESS_REGISTERS = 32  # Where each of a swapped tile's columns takes a division to find its operands.
_SLACK = 14  # What the main loop leaves free of the rest, for group scales.
_DIVIDING_REGISTERS = 96  # For staged stores whose addresses take a division.
_MOST_STAGES = 16
_LEAST_SUMMED_STAGES = 3


class HopperSearch(Search):
    """With `is_swapped`, the contraction is the transpose of the one that pins speak of."""

    def __init__(self, request: Request, contraction: Contraction, mma: WarpgroupMma, is_swapped: bool) -> None:
        super().__init__(request, contraction.typical, contraction.partial_bytes, contraction.memory_bytes)
        self._contraction, self._mma, self._is_swapped = contraction, mma, is_swapped
        self._routes = cache(lambda is_split: list(hopper_routes(request, contraction, is_split)))
        self._summed = Route(LEAST_COLUMNS, summed=len(contraction.products), is_transposed=is_swapped)
        operands = contraction.work.elementwise_reads
        whole = [*filter(contraction.work.spans, operands), *contraction.work.stores]
        self._scalar_registers = SCALAR_ACCESS_REGISTERS // (2 if len(whole) == 1 else 1)
        is_uneven = any(divisions(element.offset, contraction.groups) for element, _ in contraction.work.stores)
        self._dividing_registers = _DIVIDING_REGISTERS * is_uneven
        is_scattered = is_swapped and any(divisions(each.offset, contraction.groups) for each in operands)
        self._heavy_registers = _HEAVY_EPILOGUE_REGISTERS + _COLUMN_ADDRESS_REGISTERS * is_scattered
        self._remembered_fits = cache(self._fits)
        self._map = cache(partial(operand_map, request, contraction))
        self.copied = [each for each in mma.layouts if is_copied(request, contraction, each)]
        self._free_registers = _FREE_REGISTERS - LENT_REGISTERS * bool(self.copied)
        self._costs = HopperCosts(contraction, mma, request.target, is_swapped)

    def pins(self, choice: Choice) -> Pins:
        _, shape, stages, splits, *_ = choice
        tile = [shape.columns, shape.rows, shape.k] if self._is_swapped else shape.tile
        cluster, splits = cluster_pin(shape, self._is_swapped), splits * shape.cluster_splits
        return {"tile": tile, "warps": shape.warps, "cluster": cluster, "stages": stages, "split_k": splits}

    def costs(self, choice: Choice, target: Target) -> Costs:
        assert choice.route
        spare_registers = self.spare_registers(choice.shape)
        return self._costs.of(choice.shape, choice.grid, choice.stages, choice.route, spare_registers)

    def stage_bytes(self, shape: Shape) -> int:
        return loaders.stage_bytes(self._mma.layouts, *shape.tile)

    def maps(self, shape: Shape) -> list[TensorMap | None]:
        return [self._map(each, each.own(shape.rows, shape.columns), each.sharers(shape)) for each in self._mma.layouts]

    def spare_registers(self, shape: Shape) -> int:
        """For operands of the epilogue."""
        return max(self._free_registers - self._mma.accumulator_registers(shape), 0)

    def _multiplying_cycles(self, shape: Shape) -> float:
        return self._mma.cycles(shape, self._request.target)

    def _unsplit(self) -> Iterator[Shape]:
        return unsplit(self._request, self._sizes, k_tile(self._contraction), self._is_swapped)

    def _shapes(self) -> Iterator[Shape]:
        request, sizes = self._request, self._sizes
        for shape in filter(self._remembered_fits, self._unsplit()):
            counts = [count for count in cluster_splits(request, sizes, shape) if self._can_sum(shape, count)]
            yield from (shape._replace(cluster_splits=count) for count in counts)
            if not (counts and "split_k" in request.pins):
                yield shape

    def _can_sum(self, shape: Shape, splits: int) -> bool:
        """Whether a cluster can hold so many shares of K, with room for their partial sums beside the stages."""
        request, shape = self._request, shape._replace(cluster_splits=splits)
        stages = max(request.pinned("stages", 0), _LEAST_SUMMED_STAGES) * self.stage_bytes(shape)
        has_room = stages + bytes_after_stages(self._summed, shape) <= request.target.block_shared_bytes
        return has_room and shape.cluster <= MOST_CLUSTER_BLOCKS

    def _splits(self, shape: Shape, tiles: int, iterations: int) -> list[int]:
        """A second launch serves only for counts that no cluster can hold, and only a pin puts it after a cluster."""
        if shape.cluster_splits > 1 or (shape.sharers > 1 and not {"split_k", "cluster"} & self._request.pins.keys()):
            return [1]
        return [n for n in super()._splits(shape, tiles, iterations) if n == 1 or not self._can_sum(shape, n)]

    def _likeness(self, shape: Shape) -> Shape:
        return shape._replace(cluster_splits=1)

    def _fits(self, shape: Shape) -> bool:
        # A kernel that promotes has its second set of accumulators free for the epilogue.
        contraction, free = self._contraction, self._free_registers
        is_heavy = not self._mma.promotes and (contraction.epilogue_instructions > 8 or contraction.vector_bytes > 0)
        return (
            shape.rows % (MMA_ROWS * shape.warps) == shape.columns % (LEAST_COLUMNS * shape.cluster_rows) == 0
            and max(shape.rows, shape.columns) <= MOST_WGMMA_COLUMNS
            and self._mma.accumulator_registers(shape) <= free - self._heavy_registers * is_heavy
            and self._mma.accumulator_registers(shape) + self._mma.scale_registers(shape) <= free + _SLACK
            and all(self._has_map(layout, shape) for layout in self._mma.layouts if layout not in self.copied)
            and self._can_copy(shape)
        )

    def _can_copy(self, shape: Shape) -> bool:
        """No other block can share what cp.async loads."""
        rows = sum(each.own(shape.rows, shape.columns) for each in self.copied)
        is_own = all(each.sharers(shape) == 1 for each in self.copied)
        return is_own and rows <= MOST_COPIED_ROWS and len(self.copied) < len(self._mma.layouts)

    def _has_map(self, layout: Layout, shape: Shape) -> bool:
        """Along one axis of a K-major operand, a box of any side will do if one does. Finding a map is slow."""
        if layout.is_k_major and len(layout.outer.axes) == 1:
            return bool(self._map(layout, WGMMA_ROWS, 1))
        return bool(self._map(layout, layout.own(shape.rows, shape.columns), layout.sharers(shape)))

    def _slots(self, shape: Shape) -> int:
        return self._request.target.resident_clusters(shape.cluster)

    def _can_scatter(self, shape: Shape) -> bool:
        """Lanes store a transposed output an element at a time, which only few columns can afford."""
        return not self._is_swapped or shape.columns < WGMMA_ROWS or "tile" in self._request.pins

    def _design(self, shape: Shape, grid: Grid) -> Design | None:
        request, stage_bytes = self._request, self.stage_bytes(shape)
        is_general = request.assumptions.is_fallback and "tile" not in request.pins
        least_spare = max(self._scalar_registers * is_general, self._dividing_registers * ("tile" not in request.pins))
        can_stage = self.spare_registers(shape) >= least_spare
        room = [
            (route, min((request.target.block_shared_bytes - bytes_after_stages(route, shape)) // stage_bytes, 64))
            for route in ([self._summed] if shape.cluster_splits > 1 else self._routes(grid.splits > 1))
            if shape.columns % route.columns == 0
            and (can_stage or not route.staged)
            and (self._can_scatter(shape) or route.is_transposed)
            and route.buffers <= max(parts(shape) * shape.columns // route.columns, 2)
        ]
        if not (usable := [(route, most) for route, most in room if most >= request.pinned("stages", 2)]):
            return None
        # The pipeline comes first, up to the stages that hide a load or hold two short tiles.
        enough = request.pinned("stages", max(4, min(2 * -(-self._sizes.k // shape.k), 160 * 1024 // stage_bytes)))
        route, most = max(usable, key=lambda each: (each[0].buffers > 0, min(each[1], enough)))
        stages = request.pinned("stages", min(most, _MOST_STAGES))
        return Design(stages, self._costs.of(shape, grid, stages, route, self.spare_registers(shape)), route)


def k_tile(contraction: Contraction) -> int:
    """Every tile has one line of K."""
    return LINE_BYTES // contraction.mma.operands[0].bytes


def bytes_after_stages(route: Route, shape: Shape) -> int:
    return route.shared_bytes(CONSUMER_WARPS) + route.summed_bytes(shape) + _BARRIER_BYTES


def operand_map(
    request: Request, contraction: Contraction, layout: Layout, side: int, sharers: int
) -> TensorMap | None:
    """For a k-tile with `side` rows or columns. Each of the `sharers` loads a part of each box."""
    line = k_tile(contraction)
    if (
        layout.outer.is_sorted
        or layout.element.data
        or not layout.is_as_wanted
        or (not layout.is_k_major and side % line)
    ):
        return None
    along, across = (contraction.k, layout.outer) if layout.is_k_major else (layout.outer, contraction.k)
    box = {along: line, across: (side if layout.is_k_major else line) // sharers}
    work, element = contraction.work, layout.element
    found = find_map(request, work, contraction.groups, element, box)
    if not found and layout.is_k_major and (layout.is_window or len(across.axes) > 1):
        return find_im2col(request, work, element, contraction.batch, across, along, *box.values())
    return found
