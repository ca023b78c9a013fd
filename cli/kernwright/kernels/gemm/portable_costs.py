"""What a shape of the portable kernel costs."""

from typing import NamedTuple

from kernwright.ir.targets import Target
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.plan.costs import Costs, Limit
from kernwright.tiles import loaders, rates
from kernwright.tiles.costs import Grid, in_microseconds, through_l2, together
from kernwright.tiles.mmas import WarpMma
from kernwright.tiles.shapes import Shape


class Feeding(NamedTuple):
    """What it takes to bring a k-tile to the multipliers."""

    loads: loaders.Loads
    shared_bytes: int  # Written and read.
    latency: float  # The cycles of a load that the ring may hide,
    stall: float = 0  # and those for which a thread waits on the spot.


class PortableCosts:
    issuing_warps = rates.SCHEDULERS  # Those with which an SM issues all that it can.

    def __init__(self, contraction: Contraction, mma: WarpMma, target: Target) -> None:
        self._contraction, self._mma, self._target = contraction, mma, target

    def _feeding(self, shape: Shape) -> Feeding:
        layouts, contraction = self._mma.layouts, self._contraction
        shared_bytes = loaders.stage_bytes(layouts, *shape.tile) + self._mma.shared_reads(shape)
        loads = loaders.by_cp_async(layouts, shape, contraction.most)
        stall = loaders.computed_batches(layouts, shape) * rates.MEMORY_CYCLES
        return Feeding(loads, shared_bytes, rates.of(self._target).latency, stall)

    def of(self, shape: Shape, grid: Grid, stages: int, resident: int, can_hold: bool) -> Costs:
        """An SM holds `resident` blocks. With `can_hold`, a k-tile that cp.async cannot move waits in registers."""
        contraction, target, mma, card = self._contraction, self._target, self._mma, rates.of(self._target)
        loads, shared_bytes, latency, stall = self._feeding(shape)
        multiplying = mma.cycles(shape, target)
        issuing = (
            loads.instructions + shared_bytes / 512 + (25 + mma.scaling_instructions(shape)) * shape.warps
        ) / rates.SCHEDULERS
        moving = shared_bytes / rates.SHARED_BYTES_PER_CYCLE, loads.l2_bytes / card.sm_bytes
        ahead = max(stages - 1.5, 0.5)  # The k-tiles that hide a load.
        if held := loaders.held_registers(mma.layouts, shape):
            ahead = 1 if can_hold else 4 / held
        unhidden = max(1 - (stages - 1) / grid.iterations, 0)  # The first k-tiles are all on their way at the start.
        waiting = stall + max(latency / ahead * (1 if held else unhidden), 80 + 40 * shape.k / shape.slices / mma.step)
        epilogue = shape.rows * shape.columns * (contraction.epilogue_instructions if grid.splits == 1 else 4) / 64
        ends = card.start_cycles + epilogue * shape.slices + mma.slice_bytes(shape) / 32

        def iteration(blocks: int) -> float:
            """A block's share of an SM's time, when so many hide each other's waits."""
            busy, eager = (min(shape.warps * blocks / count, 1) for count in (rates.SCHEDULERS, self.issuing_warps))
            working = together(
                (multiplying / busy, issuing / eager, *moving), rates.sync_overlap(mma.instruction, target)
            )
            return rates.with_waits(working, waiting / blocks)

        limits = [Limit(target.sms, ends / resident, iteration(resident)), through_l2(target, 0, loads.l2_bytes)]
        limits += [Limit(target.sms * resident, ends, iteration(1))] * (resident > 1)
        return in_microseconds(target, 0, limits, loads.waste)
