"""What a shape of Hopper's kernel costs."""

from kernwright.ir.targets import Target
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.plan.costs import Costs, Limit
from kernwright.tiles import loaders, rates
from kernwright.tiles.costs import Grid, fetching, in_microseconds, through_l2, together
from kernwright.tiles.mmas import WarpgroupMma, parts
from kernwright.tiles.routes import Route
from kernwright.tiles.shapes import Shape

PING_PONG_WARPS = 4  # Each warpgroup has tiles of its own. In a cooperative kernel, all consumers share each.
_LEAST_ITERATION_CYCLES = 250  # From a barrier's wait, through four wgmmas, to the next.
DRAIN_CYCLES = 100  # From the last of a group of wgmmas to its results.
_RAMP_CYCLES = 100  # What each main loop adds to its k-tiles.
_SETUP_CYCLES = 300  # Twice that in a cluster.
_IDLE_WASTE = 0.15  # Of device memory's time, were no SM at work: a part of the chip does not quite saturate it.
_REMOTE_BYTES = 16  # What an SM can send to other blocks' shared memory in a cycle.


class HopperCosts:
    def __init__(self, contraction: Contraction, mma: WarpgroupMma, target: Target, is_swapped: bool) -> None:
        self._contraction, self._mma, self._target = contraction, mma, target
        self._is_swapped = is_swapped

    def of(self, shape: Shape, grid: Grid, stages: int, route: Route, spare_registers: int) -> Costs:
        card, target, l2_bytes = rates.of(self._target), self._target, self._l2_bytes(shape)
        is_ping_pong = shape.warps == PING_PONG_WARPS
        iteration = self._iteration(shape, max(_LEAST_ITERATION_CYCLES, 1.2 * card.latency / (stages - 1)))
        epilogue = self._epilogue(shape, route, grid.splits > 1, spare_registers)
        tile, startup = _RAMP_CYCLES + epilogue, card.start_cycles + _SETUP_CYCLES * min(shape.cluster, 2)
        ending = card.sum_cycles if route.summed else 0  # The last wave's sums follow every load.
        if route.summed:  # Blocks are not persistent, so each wave starts afresh.
            tile, startup = tile + startup, -ending
        elif is_ping_pong:  # One warpgroup's epilogue overlaps the other's main loop, but has one warp per scheduler.
            first = _RAMP_CYCLES + 1.3 * epilogue
            paces = (_RAMP_CYCLES, iteration), (first / 2, iteration / 2), (epilogue, 0.0)
            startup += first + grid.iterations * iteration
            tile, iteration = max(paces, key=lambda pace: pace[0] + grid.iterations * pace[1])
            startup -= tile + grid.iterations * iteration
        sms = Limit(target.resident_clusters(shape.cluster), tile, iteration)
        waste = 1 + _IDLE_WASTE * max(1 - grid.tiles * shape.cluster / target.sms, 0)
        return in_microseconds(target, startup, (sms, through_l2(target, 0, l2_bytes * shape.cluster)), waste, ending)

    def _l2_bytes(self, shape: Shape) -> float:
        """For a block's k-tile."""
        return loaders.by_tma(self._mma.layouts, shape, self._contraction.most).l2_bytes

    def _iteration(self, shape: Shape, waiting: float) -> float:
        """Its cycles, which are at least those of `waiting` for a stage."""
        mma, card, target = self._mma, rates.of(self._target), self._target
        arriving = loaders.stage_bytes(mma.layouts, *shape.tile) / card.sm_bytes  # Multicast saves none of that.
        units = mma.cycles(shape, target) + fetching(target, self._l2_bytes(shape)), mma.reading_cycles(shape), arriving
        iteration = max(together(units, card.overlap), waiting)
        sharers = shape.warps // PING_PONG_WARPS  # Each scheduler has a warp of each warpgroup that shares the tile.
        if mma.scaling:
            issuing = mma.scaling_instructions(shape)
            scaling = issuing + DRAIN_CYCLES * parts(shape) * shape.k // mma.period(shape)
            return max(iteration, mma.cycles(shape, target) / sharers + scaling, issuing * sharers) + 0.1 * scaling
        # A warpgroup waits for its wgmmas before it promotes. Only another can fill the gap.
        return iteration + mma.promotes * (DRAIN_CYCLES + mma.accumulator_registers(shape)) * (
            1 if sharers == 1 else 0.1
        )

    def _epilogue(self, shape: Shape, route: Route, is_split: bool, spare_registers: int) -> float:
        if route.summed:
            return self._cluster_sums(shape, route)
        vector_bytes = 0 if is_split else self._contraction.vector_bytes
        each: float = 2 if is_split else self._contraction.epilogue_instructions + (3 if route.staged else 0)
        each += 0.4 * vector_bytes / parts(shape)  # All of a lane's rows share these loads.
        each += 4 * (self._is_swapped and not route.buffers)  # Each element has a store of its own.
        chunks = parts(shape) * shape.columns // route.columns
        cycles = 400 + shape.rows * shape.columns * each / 128 + 40 * chunks * len(route.stores + route.loads)
        is_late = vector_bytes * shape.columns // 16 > spare_registers  # Each chunk waits for its own.
        return cycles + is_late * rates.of(self._target).latency / 2 * shape.columns / route.columns

    def _cluster_sums(self, shape: Shape, route: Route) -> float:
        """A block sends a tile of partial sums, most of it to the others, and reads as much again."""
        size, splits = route.summed_bytes(shape), shape.cluster_splits
        moving = size / rates.SHARED_BYTES_PER_CYCLE + size * (1 - 1 / splits) / _REMOTE_BYTES
        each = self._contraction.epilogue_instructions + splits + 3
        return rates.of(self._target).sum_cycles + moving + shape.rows * shape.columns / splits * each / 128
