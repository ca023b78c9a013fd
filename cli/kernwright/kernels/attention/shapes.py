"""The portable kernel's shapes: what each takes of registers, of shared memory and of time."""

from itertools import product
from typing import NamedTuple

from kernwright.ir.dtypes import F32, I64
from kernwright.ir.products import mma_for
from kernwright.ir.targets import WARP, Target
from kernwright.kernels.attention.operands import Layout, fetched_ahead
from kernwright.kernels.attention.problem import MMA_K, Problem
from kernwright.plan.costs import Costs, Limit
from kernwright.plan.transfer import LEAST_COPY_BYTES
from kernwright.tiles import rates
from kernwright.tiles.costs import in_microseconds, through_l2, together
from kernwright.tiles.mmas import MMA_ROWS
from kernwright.tiles.registers import blocks_per_sm

MOST_REGISTERS = 255
_OWN_REGISTERS = {16: 48, 32: 58}  # For addresses, fragments and the softmax, by a warp's rows.
_MOST_HELD_REGISTERS = 32  # Of queries.
_SIDES = (16, 32, 64, 128)
_MOST_WARPS = 8
POWERS_PER_CYCLE = 16
_OVERLAP = 0.7  # It gives FlashAttention-2's published rates, on an A100 and on an H100.
_MERGE_CYCLES = 600


class Shape(NamedTuple):
    rows: int
    keys: int
    warp_rows: int
    warp_keys: int
    across: int  # Warps that take the same scores, each with its own columns of the values.

    @property
    def slices(self) -> int:
        """The sets of warps that share a tile's keys out."""
        return self.keys // self.warp_keys

    @property
    def warps(self) -> int:
        return self.rows // self.warp_rows * self.slices * self.across

    @property
    def threads(self) -> int:
        return WARP * self.warps


class Model:
    def __init__(self, problem: Problem, layouts: tuple[Layout, Layout, Layout]) -> None:
        self._problem, self._layouts = problem, layouts
        self._fetched = len(fetched_ahead(problem, problem.key, problem.value))

    def shapes(self) -> list[Shape]:
        """All whose accumulators leave room for the rest, on as few warps across as allow any; or else the least."""
        values = self._layouts[2]
        splits = [n for n in (1, 2, 4, 8) if n == 1 or values.head_width % (n * values.panel_width) == 0]
        for across in splits:
            every = (Shape(*sides, across) for sides in product(_SIDES, _SIDES, _OWN_REGISTERS, _SIDES))
            whole = (x for x in every if x.warp_rows <= x.rows and x.warp_keys <= x.keys and x.warps <= _MOST_WARPS)
            kept = (each for each in whole if each.slices == 1 or each.warp_rows == MMA_ROWS)
            if found := [each for each in kept if self._working_registers(each) <= MOST_REGISTERS]:
                return found
        return [Shape(MMA_ROWS, MMA_K, MMA_ROWS, MMA_K, splits[-1])]

    def holds_queries(self, shape: Shape) -> bool:
        held = shape.warp_rows * self._problem.head_width // 64
        return held <= _MOST_HELD_REGISTERS and self._working_registers(shape) + held <= MOST_REGISTERS

    def _working_registers(self, shape: Shape) -> int:
        problem = self._problem
        scores, sums = (shape.warp_rows * n // WARP for n in (shape.warp_keys, problem.value_width // shape.across))
        is_plain = all(x.width * x.element.dtype.bytes >= 16 and not x.is_converted for x in self._layouts[1:])
        extra = scores // 16 + 16 * (problem.score != problem.product) + 8 * self._fetched + 24 * (not is_plain)
        return sums + scores * (1 + problem.score_loads) + _OWN_REGISTERS[shape.warp_rows] + extra

    def blocks_by_registers(self, shape: Shape) -> int:
        held = shape.warp_rows * self._problem.head_width // 64 * self.holds_queries(shape)
        return blocks_per_sm(shape.threads, self._working_registers(shape) + held)

    def stage_bytes(self, shape: Shape) -> int:
        return shape.keys * max(each.position_bytes for each in self._layouts[1:])

    def shared_bytes(self, shape: Shape, stages: int, merges: bool) -> int:
        """The ring, the queries, their ranges and any pages; or the partial rows that then take their place."""
        tables = self._fetched * ((stages + 1) // 2 + 2) * shape.keys * I64.bytes
        tables += bool(self._problem.bounded_rows) * shape.rows * 2 * I64.bytes
        walking = stages * self.stage_bytes(shape) + shape.rows * self._layouts[0].position_bytes + tables
        return max(walking, merges * shape.slices * shape.rows * (self._problem.value_width + 8) * F32.bytes)

    def costs(self, shape: Shape, stages: int, cluster: int, is_shared: bool, target: Target) -> Costs:
        """With `is_shared`, other blocks load the same keys, so that L2 mostly has them."""
        problem, (queries, *streamed), card = self._problem, self._layouts, rates.of(target)
        shared_bytes = self.shared_bytes(shape, stages, shape.slices * cluster > 1)
        resident = max(min(self.blocks_by_registers(shape), target.resident_blocks(shape.threads, shared_bytes)), 1)
        mma = mma_for(problem.query.dtype, problem.query.dtype, F32, "f32")
        scores, down = shape.rows * shape.keys * shape.across, shape.rows // shape.warp_rows
        terms = scores * problem.head_width + shape.rows * shape.keys * problem.value_width
        loaded = shape.keys * sum(each.head_width * each.element.dtype.bytes for each in streamed)
        readers = zip(streamed, (down * shape.across, down), strict=True)
        fragments = [(each, shape.keys * each.head_width * count) for each, count in readers]
        read = sum(count * 2 * (1 + each.is_converted) for each, count in fragments)
        read += shape.warps * shape.warp_rows * problem.head_width * 2 * (not self.holds_queries(shape))

        instructions = terms / (MMA_ROWS * 8 * MMA_K) + read / 512 + shape.warps * (40 + 2 * shape.warp_rows)
        instructions += scores / WARP * (4.5 + problem.score_instructions + 2 * problem.score_loads)
        instructions += shape.slices * shape.rows * problem.value_width / WARP
        instructions += sum(
            count / 64 * (5 if target.number >= 89 else 12) for each, count in fragments if each.is_converted
        )
        instructions += sum(self._copies(each, shape.keys) for each in streamed)
        units = (
            terms / rates.terms_per_cycle(mma, target, is_sync=True),
            instructions / rates.SCHEDULERS,
            scores / POWERS_PER_CYCLE,
        )
        moving = (read + loaded) / rates.SHARED_BYTES_PER_CYCLE, loaded / card.sm_bytes / 2
        latency = card.latency if is_shared else rates.MEMORY_CYCLES
        waiting = max(
            2 * latency / max(stages - 1, 0.5), 300 + instructions / shape.warps * 1.5, loaded / card.sm_bytes
        )

        def iteration(blocks: int) -> float:
            """A block's share of an SM's time, when so many hide each other's waits."""
            busy = min(shape.warps * blocks / rates.SCHEDULERS, 1)
            working = together([*(each / busy for each in units), *moving], _OVERLAP)
            return rates.with_waits(working, waiting / blocks)

        epilogue = (shape.rows * problem.value_width / 4 + self._copies(queries, shape.rows)) / rates.SCHEDULERS
        merging = _MERGE_CYCLES * (shape.slices > 1) + card.sum_cycles * (cluster > 1)
        ends = (
            max(card.start_cycles, latency)
            + rates.MEMORY_CYCLES * (self._fetched + bool(problem.live.stop.data))
            + merging
        )
        slots = target.resident_clusters(cluster)
        limits = (
            Limit(slots, epilogue + ends / resident, iteration(resident)),
            Limit(slots * resident, epilogue + ends, iteration(1)),
            through_l2(target, shape.rows * queries.position_bytes, loaded * cluster),
        )
        return in_microseconds(target, 0, limits)

    def _copies(self, layout: Layout, positions: int) -> float:
        """Warps' instructions, for a tile."""
        size = layout.width * layout.element.dtype.bytes
        each = (3 if size >= LEAST_COPY_BYTES else 12) + 5 * bool(layout.element.data)
        return positions * layout.position_bytes / size / WARP * each
