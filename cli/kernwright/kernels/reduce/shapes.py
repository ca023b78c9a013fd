"""How a block's threads share out a reduction's results and terms, and what they keep on chip."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import log2
from typing import NamedTuple

from kernwright.ir.targets import PORTABLE_SHARED_BYTES, SECTOR_BYTES, WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.variant import Pass
from kernwright.plan.request import power_of_two_above
from kernwright.plan.transfer import LINE_BYTES
from kernwright.tiles.rates import BUSY_THREADS
from kernwright.tiles.registers import load_registers
from kernwright.tiles.rows import RowThreads

_THREADS = 256
_LEAST_THREADS = 128  # A row that has as many is a block of its own.
_RING_THREADS = 768  # On an SM. With rings, these have as much in flight as more would without.
MOST_THREADS = 512  # With more, a thread has under 128 registers.
_LINE_THREADS = LINE_BYTES // VECTOR_BYTES
_SHORT_ROW_VECTORS = 32  # The threads of such a row may take half a cache line at a time.
_LEAST_COLUMN_TERMS = 32  # For each thread, beside which combining a vector of results is cheap.
_MOST_LOADS = 16  # Vectors that a thread takes in one iteration.
_REGISTER_BYTES = 128  # What a thread may hold of its operands.
_LEAN_BYTES = 256  # Or of values, if it holds nothing else.
_END_REGISTERS = 4  # For each end term after a thread's first: its place, its value and its address.
_REGISTER_TERMS = 64  # The compiler may keep a value for each, from one pass to the next.
_BLOCK_REGISTER_TERMS = 16384  # With more, an SM holds one block, which cannot load while it computes.
_STATIC_SHARED_BYTES = 48 * 1024
_LEAST_BYTES_IN_FLIGHT = 32  # For each of BUSY_THREADS, whatever the target.


class Shape(NamedTuple):
    """A row is a vector of results with their terms, of which each thread takes `vectors` in an iteration."""

    threads: int
    per_row: int
    vectors: int
    cluster: int = 1  # The blocks that share each row, with `per_row` threads each.

    @property
    def rows(self) -> int:
        """Those that a block takes at once."""
        return self.threads // self.per_row

    @property
    def row_vectors(self) -> int:
        """Those of one row in an iteration."""
        return self.cluster * self.per_row * self.vectors

    def distance(self, other: "Shape") -> float:
        return sum(abs(log2(a / b)) for a, b in zip(self, other, strict=True))


@dataclass(frozen=True)
class Job:
    """A reduction at its typical sizes. A vector is a few terms of one result, or one term of a few results."""

    along_terms: bool
    end_terms: int  # The most that lie outside a row's whole vectors, if rows start anywhere; or else 0.
    vec_size: int
    group_threads: int  # Those that share a group of terms, which a row must have.
    result_vectors: int
    term_vectors: int
    streamed_bytes: int  # In one vector of the operands that differ from result to result,
    shared_bytes: int  # and of those that do not.
    reductions: int  # Of whole rows.
    partial_bytes: int  # In one vector of results of all the reductions.
    carried_bytes: int  # In one vector of the values that a pass leaves for later ones.
    passes: int
    sms: int
    bytes_in_flight: int  # For each thread.

    @property
    def least_in_flight(self) -> int:
        """On an SM, in bytes."""
        return max(self.bytes_in_flight // 2, _LEAST_BYTES_IN_FLIGHT) * BUSY_THREADS

    def end_slots(self, shape: Shape) -> int:
        """How many of a row's end terms a thread takes."""
        return -(-self.end_terms // (shape.per_row * shape.cluster))

    def block_bytes(self, rows: int) -> int:
        """What a block streams in a pass, if it has so many rows to itself."""
        return self.term_vectors * min(rows, self.result_vectors) * max(self.streamed_bytes, self.vec_size)

    def least_blocks(self, shape: Shape) -> int:
        """Those that keep the chip busy, if each has a ring."""
        return self.sms * _RING_THREADS // (max(shape.threads, _LEAST_THREADS) * shape.cluster)

    def stage_bytes(self, shape: Shape) -> int:
        return shape.threads * shape.vectors * self.streamed_bytes

    def row(self, shape: Shape) -> RowThreads:
        return RowThreads(shape.threads, shape.per_row, is_adjacent=self.along_terms)

    def exchange_bytes(self, shape: Shape) -> int:
        """Twice over, so that no iteration waits for the last."""
        row = self.row(shape)
        between_blocks = row.cluster_exchange_bytes(self.partial_bytes, self.reductions, shape.cluster)
        return 2 * (row.exchange_bytes(self.partial_bytes) + between_blocks)

    def fits_exchanges(self, shape: Shape, copies: int) -> bool:
        """With no ring, they are static. A block that takes one tile of results has only one."""
        return self.exchange_bytes(shape) // 2 * copies <= _STATIC_SHARED_BYTES

    def _is_lean(self, shape: Shape) -> bool:
        """Whether a cluster's threads can fill their registers, as each value takes the place of its operands."""
        held = shape.vectors * max(self.streamed_bytes, self.carried_bytes)
        is_alone = shape.cluster > 1 and shape.threads <= _THREADS and self.passes > 1 and not self.shared_bytes
        return is_alone and self.along_terms and not self.end_terms and _REGISTER_BYTES < held <= _LEAN_BYTES

    def fits_registers(self, shape: Shape, operand_bytes: int) -> bool:
        if self._is_lean(shape):
            return True
        share = 1 if shape.threads <= MOST_THREADS else 2
        terms = shape.vectors * self.vec_size
        most = _BLOCK_REGISTER_TERMS // min(shape.cluster, 2)  # Too few clusters fit where each block needs an SM.
        is_few = self.passes == 1 or (terms <= _REGISTER_TERMS and terms * shape.threads <= most)
        return shape.vectors == 1 or (is_few and shape.vectors * operand_bytes * share <= _REGISTER_BYTES)

    def registers(self, shape: Shape, operand_bytes: int, is_held: bool) -> int:
        """A generous estimate, for a thread that loads so much of each vector. What it holds, it may hold widened."""
        if is_held and self._is_lean(shape):
            return 40 + _LEAN_BYTES // 4
        values = shape.vectors * self.vec_size * (is_held and self.passes > 1 and operand_bytes > 0)
        ends = max(self.end_slots(shape) - 1, 0) * _END_REGISTERS
        return 40 + shape.vectors * operand_bytes // (2 if is_held else 4) + values + ends + self.partial_bytes // 2

    def streaming_registers(self, shape: Shape, passes: Iterable[Pass]) -> int:
        """What `registers` leaves out: a whole one for a narrow access, and a stored vector of several accesses."""

        def more(current: Pass) -> int:
            narrow = [each for each in current.loads if each.width * each.dtype.bytes < 4 and not each.is_uniform]
            loaded = load_registers(narrow, self.vec_size) - sum(self.vec_size * n.dtype.bytes for n in narrow) // 4
            stored = (max(self.vec_size * access.dtype.bytes - VECTOR_BYTES, 0) // 4 for access, _ in current.stores)
            return shape.vectors * loaded + sum(stored)

        return max(map(more, passes))

    def fits(self, shape: Shape, stages: int) -> bool:
        """With 0 stages, nothing passes through the ring."""
        room = PORTABLE_SHARED_BYTES if stages else _STATIC_SHARED_BYTES
        is_held = stages > 0 or self.fits_registers(shape, self.streamed_bytes)
        is_held &= shape.per_row >= self.group_threads
        return is_held and stages * self.stage_bytes(shape) + self.exchange_bytes(shape) <= room

    @property
    def vectors_in_flight(self) -> int:
        return min(max(self.bytes_in_flight // max(self.streamed_bytes, 1), 1), _MOST_LOADS // 2)

    @property
    def least_rows(self) -> int:
        """Neighbouring threads take neighbouring vectors, enough to fill a cache line."""
        return 1 if self.along_terms else min(power_of_two_above(self.result_vectors), max(8, WARP // self.vec_size))

    def _shape(self, per_row: int, vectors: int) -> Shape:
        threads = max(per_row * self.least_rows, _THREADS if per_row < _LEAST_THREADS else 0)
        while threads > max(per_row * self.least_rows, WARP) and self.result_vectors * per_row < threads * self.sms:
            threads //= 2
        return Shape(threads, per_row, vectors)

    def _threads_per_row(self, least_vectors: int, most_threads: int, fewest: int = _LINE_THREADS) -> int:
        """As few as fill cache lines and keep the chip busy."""
        is_alone = not self.along_terms or self.term_vectors * self.streamed_bytes <= SECTOR_BYTES
        per_row = max(1 if is_alone else min(power_of_two_above(self.term_vectors), fewest), self.group_threads)
        while (
            self.result_vectors * per_row < self.sms * BUSY_THREADS
            and per_row * least_vectors < self.term_vectors
            and per_row * self.least_rows < most_threads
        ):
            per_row *= 2
        return per_row

    def holding(self, can_stage: bool) -> Shape | None:
        """One that takes all the terms in one iteration, if they fit in registers or else in shared memory."""
        is_short = self.term_vectors <= _SHORT_ROW_VECTORS and self.vec_size > 1
        per_row, shapes = self._threads_per_row(2, _THREADS, _LINE_THREADS // 2 if is_short else _LINE_THREADS), []
        while per_row * self.least_rows <= MOST_THREADS:
            shapes.append(self._shape(per_row, -(-self.term_vectors // per_row)))
            per_row *= 2
        shapes = [shape for shape in shapes if shape.vectors <= _MOST_LOADS and self.fits(shape, 1)]
        light = [shape for shape in shapes if self.fits(shape, 0)]
        # In one pass, nothing is gained by more threads than fill the chip, unless that spares tiles with two ends.
        if self.passes == 1 and not (self.shared_bytes or self.end_terms):
            light = [each for each in light if (self.row(each).warps == 1 and self.along_terms) or each == shapes[0]]
            light = [shape for shape in light if shape.vectors <= 2 * self.vectors_in_flight]
        if light:
            return min(light, key=self._cost)
        return shapes[-1] if shapes and can_stage and self.passes > 1 else None

    def _cost(self, shape: Shape) -> float:
        """Good only for ranking: the instructions for each term, and the registers that cost threads on an SM."""
        shuffles = log2(shape.per_row if self.along_terms else max(WARP // shape.rows, 1))
        shuffles += 6 * (self.row(shape).warps > 1) + 3 * self.end_slots(shape) + 3 * self.along_terms
        combining = shuffles * (1 if self.along_terms else self.vec_size) / (shape.vectors * self.vec_size)
        held = shape.vectors * (self.streamed_bytes + self.shared_bytes) / _REGISTER_BYTES
        return (1 + combining) * shape.row_vectors / self.term_vectors + 0.4 * held**2

    def streaming(self, will_split: bool) -> Shape:
        """One that streams the terms in iterations."""
        vectors = self.vectors_in_flight
        if self.along_terms:
            per_row = min(power_of_two_above(-(-self.term_vectors // (4 * vectors))), _THREADS)
            is_long = self.passes > 1 and per_row == _THREADS  # Fewer rows at once stay in L2 until their next pass.
            per_row = MOST_THREADS if is_long else max(per_row, self._threads_per_row(vectors, _THREADS))
        elif will_split:
            rows = min(power_of_two_above(self.result_vectors), 2 * LINE_BYTES // VECTOR_BYTES)
            per_row = _THREADS // max(rows, self.least_rows)
        else:
            per_row = self._threads_per_row(2, _THREADS)
            is_short = self.vec_size > 4 and self.term_vectors < per_row * _LEAST_COLUMN_TERMS // 2
            per_row //= (
                2 if is_short and per_row > 1 and self.result_vectors * per_row >= self.sms * BUSY_THREADS else 1
            )
            if self.result_vectors * per_row < self.sms * BUSY_THREADS:  # Few threads each need more in flight.
                vectors *= 2
        vectors = min(vectors, -(-self.term_vectors // per_row))
        return Shape(max(_THREADS, per_row), per_row, vectors) if will_split else self._shape(per_row, vectors)

    def deepened(self, shape: Shape, shares: int) -> Shape:
        """One with more vectors in an iteration, if a launch would otherwise have too little in flight."""
        blocks = -(-self.result_vectors // shape.rows) * shares
        while self.stage_bytes(shape) * blocks < self.sms * self.least_in_flight and blocks >= self.sms // 2:
            deeper = shape._replace(vectors=2 * shape.vectors)
            has_room = deeper.vectors <= _MOST_LOADS // 2 and self.fits_registers(
                deeper, self.streamed_bytes + self.shared_bytes
            )
            if not has_room or deeper.row_vectors * shares > self.term_vectors:
                break
            shape = deeper
        return shape


def all_shapes() -> Iterator[Shape]:
    for threads in (WARP << shift for shift in range(6)):
        for per_row in (1 << shift for shift in range(threads.bit_length())):
            yield from (Shape(threads, per_row, vectors) for vectors in range(1, _MOST_LOADS + 1))
