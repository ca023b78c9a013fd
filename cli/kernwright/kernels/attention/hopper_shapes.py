"""The shapes of Hopper's attention kernel: what each takes of registers, of shared memory and of time."""

from collections.abc import Iterator
from typing import NamedTuple

from kernwright.ir.dtypes import F32
from kernwright.ir.products import mma_for
from kernwright.ir.targets import WARP, Target
from kernwright.kernels.attention.hopper_operands import padded
from kernwright.kernels.attention.problem import MMA_K, Problem
from kernwright.kernels.attention.shapes import POWERS_PER_CYCLE
from kernwright.plan.costs import Costs, Limit
from kernwright.tiles import rates
from kernwright.tiles.costs import in_microseconds, through_l2, together
from kernwright.tiles.mmas import MMA_ROWS, MOST_WGMMA_COLUMNS, WGMMA_ROWS

GROUP_THREADS = 128
_REGISTERS = {2: 232, 3: 160}  # A consumer's, by how many there are: see `WarpRoles`.
_MOST_COLUMNS = {2: MOST_WGMMA_COLUMNS, 3: 96}  # A third pays where the softmax takes longer than the products.
_OWN_REGISTERS = 32  # For the softmax, the pipelines and the tile's place,
_FURTHER_REGISTERS = 16  # and for anything more than plain or causal attention needs.
_LEAST_KEYS, _MOST_KEYS = 32, 192
_BARRIER_BYTES = 256
_ELEMENT_BYTES = 2
_SOFTMAX_INSTRUCTIONS = 4.5  # For each score: its maximum, its power, their sum and half a conversion.
_ITERATION_INSTRUCTIONS = 60
_SOFTMAX_OVERLAP = 0.75  # Of its powers with its other instructions.
# These three give FlashAttention-3's published rates. The first stands too for a clock that falls under load.
_OVERLAP = 0.3
_ITERATION_CYCLES = 150
_TILE_CYCLES = 2000


class Shape(NamedTuple):
    rows: int
    keys: int

    @property
    def consumers(self) -> int:
        return self.rows // WGMMA_ROWS

    @property
    def warps(self) -> int:
        """The consumers'."""
        return self.rows // MMA_ROWS


class Model:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._head, self._columns = padded(problem.head_width), padded(problem.value_width)

    def shapes(self) -> Iterator[Shape]:
        """All for which a consumer has room: its sums, a tile's scores, and the weights of the tile before."""
        problem = self._problem
        is_plain = problem.score == problem.product and not problem.has_start and len(problem.work.all_reads) == 3
        own = _OWN_REGISTERS + _FURTHER_REGISTERS * (not is_plain)
        for consumers, registers in _REGISTERS.items():
            if self._columns > _MOST_COLUMNS[consumers]:
                continue
            for keys in range(_LEAST_KEYS, _MOST_KEYS + 1, MMA_K):
                scores = keys // 2
                working = self._columns // 2 + scores * (1.5 + problem.score_loads)
                if working + own <= registers:
                    yield Shape(consumers * WGMMA_ROWS, keys)

    def stage_bytes(self, shape: Shape) -> int:
        """A tile of keys, and one of values."""
        return shape.keys * (self._head + self._columns) * _ELEMENT_BYTES

    def other_bytes(self, shape: Shape, query_stages: int) -> int:
        return query_stages * shape.rows * self._head * _ELEMENT_BYTES + _BARRIER_BYTES

    def costs(self, shape: Shape, is_persistent: bool, n: int, target: Target) -> Costs:
        """A block's work is even only over `n` tiles at a time."""
        problem, card, scores = self._problem, rates.of(target), shape.rows * shape.keys
        mma, loaded = mma_for(problem.query.dtype, problem.key.dtype, F32, "f32"), self.stage_bytes(shape)
        multiplying = scores * (problem.head_width + self._columns) / rates.terms_per_cycle(mma, target, is_sync=False)
        read = (
            shape.rows * self._head * _ELEMENT_BYTES + (shape.consumers + 1) * loaded
        ) / rates.SHARED_BYTES_PER_CYCLE
        for_each_score = _SOFTMAX_INSTRUCTIONS + problem.score_instructions + 2 * problem.score_loads
        instructions = (scores * for_each_score + shape.rows * self._columns) / WARP
        instructions += shape.warps * (_ITERATION_INSTRUCTIONS + 3 * (shape.keys + problem.head_width) / MMA_K)
        softmax = together([instructions / rates.SCHEDULERS, scores / POWERS_PER_CYCLE], _SOFTMAX_OVERLAP)
        iteration = _ITERATION_CYCLES + together([max(multiplying, read, loaded / card.sm_bytes), softmax], _OVERLAP)

        tile = _TILE_CYCLES + shape.rows * self._columns / 32
        start = card.start_cycles + rates.MEMORY_CYCLES * (1 + bool(problem.key.data) + (not is_persistent))
        sms = Limit(n * target.sms, n * (tile + start * (not is_persistent)), n * iteration)
        limits = sms, through_l2(target, self.other_bytes(shape, 2), loaded)
        return in_microseconds(target, start * is_persistent, limits)
