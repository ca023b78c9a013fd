"""The fields that an operand is computed from in registers, and how each reaches a lane (`tiles/fields.cuh`).

A field is a read, or some bits of one. In a packed layout each bit of an index has a stride of its own, so all that
decides a copy or a load is a few lists of strides, counted in bits.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from typing import Literal, NamedTuple

from kernwright.ir.expr import Read
from kernwright.ir.poly import Poly
from kernwright.ir.scales import unchanging
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.guards import Assumptions
from kernwright.plan.request import power_of_two_above
from kernwright.plan.transfer import LEAST_COPY_BYTES, LINE_BYTES, coefficients

OUTER, K = "@outer", "@k"  # Positions along the operand's rows or columns, and along K.
STEP_TERMS = 8  # A lane's, in one step of a main loop.
WORD_BITS = 32
FOREVER = 2**30  # The period of what does not change.

_INDEX_BITS = 16  # Enough for any tile, and to see that the steps between tiles keep their alignment.
_MOST_GAPS = 2  # A line is staged only if it is at most so many times the bytes that are wanted.
_MOST_HELD = 16  # A lane's elements of one field, in a k-tile.
_MOST_CHUNKS = 32  # Of a skewed line, which has a thread for each.


class Lines(NamedTuple):
    """A field lies `origin + line * pitch` elements into its tensor, and then `bit` bits on. Those two are functions of
    the position, and are sums of what each of its bits adds. Where rows or columns are lines that lie unevenly, as the
    halves of heads do, `origin` has each one's place and there is no pitch.
    """

    origin: Poly
    line: Poly
    pitch: Poly
    bit: Poly

    @property
    def are_even(self) -> bool:
        return OUTER not in self.origin.names


class Staging(NamedTuple):
    """A field's tile in shared memory."""

    lines: int
    line_bytes: int
    copy_bytes: int
    span: int = 0  # If not 0, lines have gaps or start anywhere, and so many bytes of each are wanted.
    granule: int = 1  # The operand's rows or columns must be a multiple of it, for no copy to pass their end.

    @property
    def bytes(self) -> int:
        return -(-self.lines * self.line_bytes // LINE_BYTES) * LINE_BYTES


class Lanes(NamedTuple):
    """A warp's part of a tile, and the `LaneOrder` in which its lanes take it."""

    outer: int
    k: int
    outer_vec: int = 2
    run: int = 2
    pair_step: int = 1
    is_a: bool = True  # Whether the MMA instruction takes it as its A.
    is_swapped: bool = False  # Whether it does so though these are columns, which eight lanes then take in vectors.

    @property
    def slots(self) -> int:
        return self.outer // 8

    @property
    def terms(self) -> int:
        return self.k // 4


class Fetch(NamedTuple):
    """One load of a lane's: its bytes, and for how many slots and terms it serves."""

    bytes: int
    slots: int
    terms: int
    lane_bits: int = 0  # Those in which the addresses of lanes that shared memory serves together differ.
    wavefronts: int = 1  # For each that it would take with no conflict.
    shifts: bool = False  # Whether lanes find their codes at different bits of a word.
    way: Literal["plain", "matrix", "transposed", "words", "quad"] = "plain"  # By ldmatrix, or else shuffles.

    @property
    def words(self) -> int:
        return -(-self.bytes // 4)


@dataclass(frozen=True)
class Field:
    leaf: Read  # What stands for it in the expression. Operands of one form have the same.
    element: Read
    bits: int
    offset: Poly  # In elements, in terms of OUTER and K,
    shift: Poly  # and in bits within its element.
    is_masked: bool  # Whether it may be outside its tensor in only a part of a tile.
    lines: Lines | None

    @cached_property
    def period(self) -> int:
        """A power of two of terms along K, over which it stays the same."""
        return min(_period(self.offset), _period(self.shift))

    @property
    def has_lines_of_outer(self) -> bool:
        return bool(self.lines and OUTER in self.lines.line.names)

    @cached_property
    def _strides(self) -> dict[str, list[tuple[int, int]]]:
        """For each bit of each position, the lines and the bits that it adds."""
        lines = self.lines
        assert lines
        places = {name: [{OUTER: 0, K: 0, name: 2**bit} for bit in range(_INDEX_BITS)] for name in (OUTER, K)}
        return {name: [(lines.line.evaluate(at), lines.bit.evaluate(at)) for at in own] for name, own in places.items()}

    def _in_tile(self, outer: int, k: int) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        return self._strides[OUTER][: _log(outer)], self._strides[K][: _log(k)]

    @property
    def pair_step(self) -> int:
        """The terms that bring its codes to the two halves of a word, if a step has those."""
        steps = self._strides[K][: _log(STEP_TERMS)] if self.lines else []
        return next((2**bit for bit, step in enumerate(steps) if step == (0, WORD_BITS // 2)), 1)

    def permutes(self, pair_step: int, apart: int) -> float:
        """Roughly, the instructions that bring a pair of its codes into one word, so many bits apart."""
        if not apart:
            return 0
        lines, bits = self._strides[K][_log(pair_step)] if self.lines else (1, 0)
        if lines or bits >= WORD_BITS:  # The permuted word holds other pairs too.
            return min(self.bits / 16, 1)
        return bits != apart

    def staging(self, outer: int, k: int, extent: Poly, assumptions: Assumptions) -> Staging | None:
        """For a tile with these sides, of an operand with `extent` rows or columns. It assumes nothing yet."""
        if not self.lines or self.is_masked or self.period == FOREVER:
            return None
        by_outer, by_k = self._in_tile(outer, k)
        steps = sorted(bits for _, bits in by_outer + by_k if bits)
        lines, span = 1 + sum(each for each, _ in by_outer + by_k), -(-(sum(steps) + self.bits) // 8)
        is_dense = steps == [self.bits << number for number in range(len(steps))]
        if 8 * span > _MOST_GAPS * (self.bits << len(steps)):
            return None
        for size in (each for each in (16, 8, LEAST_COPY_BYTES) if each <= span):
            if self._stays_aligned(outer, k, size, assumptions):
                own = Staging(lines, span, size, granule=self._granule(outer, span, size))
                if not (is_dense and assumptions.can_grant(self.element.tensor, *self._alignment(size))):
                    own = self._skewed(own, outer)
                if not own.span or self._can_be_skewed(own, k):
                    return own if assumptions.can_divide(extent, own.granule) else None
        return None

    def assume(self, staging: Staging, extent: Poly, assumptions: Assumptions) -> None:
        assert self.lines
        tensor, (width, values) = self.element.tensor, self._alignment(staging.copy_bytes)
        assumptions.divide(extent, staging.granule)
        assumptions.divide(self.lines.pitch, width)
        assumptions.grant(tensor, max(8 // tensor.bits, 1) if staging.span else width, values)

    def _alignment(self, size: int) -> tuple[int, list[Poly]]:
        """The elements in so many bytes, and what must be a multiple of that for every line to start on a boundary."""
        assert self.lines
        indices = {name for name in self.lines.origin.names if name not in self._sizes}
        return 8 * size // self.element.tensor.bits, coefficients(self.lines.origin, indices)

    @cached_property
    def _sizes(self) -> frozenset[str]:
        tensor = self.element.tensor
        return frozenset().union(*(each.names for each in tensor.shape + tensor.strides))

    def _stays_aligned(self, outer: int, k: int, size: int, assumptions: Assumptions) -> bool:
        """Whether all lines of all tiles start equally far from a boundary, and at the start of a byte."""
        assert self.lines
        between_tiles = self._strides[OUTER][_log(outer) :] + self._strides[K][_log(k) :]
        (width, values), in_byte = self._alignment(size), max(8 // self.element.tensor.bits, 1)
        is_even = assumptions.can_divide(self.lines.pitch, width) and not any(b % (8 * size) for _, b in between_tiles)
        return is_even and all(assumptions.can_divide(value, in_byte) for value in values)

    def _granule(self, outer: int, span: int, size: int) -> int:
        by_outer, _ = self._in_tile(outer, 1)
        if not any(bits for _, bits in by_outer):
            return 1 if self.has_lines_of_outer or OUTER not in self.offset.names else outer
        # From this bit up, rows or columns are whole lines; or else they are whole copies, in order along each line.
        granule, in_lines = outer, self.has_lines_of_outer
        for lines, bits in reversed(by_outer):
            if not (lines and not bits if in_lines else bits >= 8 * size and bits * 2 * outer == 8 * span * granule):
                break
            granule //= 2
        return granule

    def _can_be_skewed(self, staging: Staging, k: int) -> bool:
        """Only the first k-tile's copy minds the tensor's start, so every other must lie further on."""
        assert self.lines
        moves_on = all(map(any, self._strides[K][_log(k) :]))
        return moves_on and self.lines.are_even and staging.line_bytes <= _MOST_CHUNKS * staging.copy_bytes

    def _skewed(self, plain: Staging, outer: int) -> Staging:
        """A line has room for any skew, and for the word past its end that a lane's last load takes."""
        assert self.lines
        span, size = plain.line_bytes, plain.copy_bytes
        granule = outer if OUTER in self.lines.bit.names else 1
        chunks = -(-(span + size + 2) // size) | 1  # An odd number spreads neighbouring lines over the banks.
        return plain._replace(line_bytes=chunks * size, span=span, granule=granule)

    def fetch(self, staging: Staging, outer: int, k: int, lanes: Lanes) -> Fetch:
        """The widest load from a tile with these sides that brings a lane only what it needs next."""
        by_outer, by_k = ([n * 8 * staging.line_bytes + bits for n, bits in own] for own in self._in_tile(outer, k))
        run, vec, in_k, in_outer = (_log(each) for each in (lanes.run, lanes.outer_vec, lanes.k, lanes.outer))
        across = (vec, vec + 1, vec + 2) if lanes.is_swapped else (0, vec, vec + 1)
        of_lanes = [*by_k[run : run + 2], *(by_outer[bit] for bit in across)]
        of_threads = [step for step in (*of_lanes, *by_k[in_k:], *by_outer[in_outer:]) if step]
        least = 16 if self.bits == 16 else WORD_BITS  # Lanes shift within less.
        most = min([8 * VECTOR_BYTES, *(step for step in of_threads if step >= least and not staging.span)])
        terms, extent = _served(by_k[:run] + by_k[run + 2 : in_k], self.bits, most)
        slots, extent = _served((by_outer[bit] for bit in range(in_outer) if bit not in across), extent, most)
        size = max(power_of_two_above(extent) // 8, 1)
        if staging.span:
            return Fetch(size, slots, terms, wavefronts=_unswizzled_wavefronts(of_lanes), shifts=True)
        has_lines_of_terms = min(by_k) >= 8 * VECTOR_BYTES and lanes.pair_step == 1
        if has_lines_of_terms and of_lanes[2:] == [16, 32, 64] and extent <= 16:
            return Fetch(VECTOR_BYTES, slots, STEP_TERMS, *_banks([by_k[0], *of_lanes[:2]]), way="transposed")
        if lanes.run == 2 and by_k[:3] == [16, 32, 64] and min(by_outer) >= 8 * VECTOR_BYTES and self.bits == 16:
            return Fetch(VECTOR_BYTES, 1, STEP_TERMS, *_banks(of_lanes[2:]), way="matrix")
        shifts = any(step < min(8 * size, WORD_BITS) for step in of_threads)
        return Fetch(size, slots, terms, *_banks(of_lanes[: _log(LINE_BYTES // max(size, 4))]), shifts)

    def held(self, lanes: Lanes) -> Fetch | None:
        """A load of one element from global memory, if a lane needs only a few of those in a k-tile."""
        period, run = self.period, lanes.run
        terms = min(period // 4 if period >= 4 * run else min(period, run), lanes.terms)
        slots = 1 if OUTER in self.offset.names else lanes.slots
        is_few = lanes.slots // slots * lanes.terms // terms <= _MOST_HELD
        is_plain = self.bits == self.element.tensor.bits and not self.is_masked
        return Fetch(self.element.dtype.bytes, slots, terms) if is_few and is_plain else None


def _log(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def _banks(steps: Iterable[int]) -> tuple[int, int]:
    """For lanes whose numbers' bits take these steps: their address bits, and the wavefronts that `LineTile` leaves."""
    lane_bits = sum({step // 8 for step in steps if step >= WORD_BITS})
    unserved = (lane_bits // LINE_BYTES).bit_count() - (~lane_bits & (LINE_BYTES - VECTOR_BYTES)).bit_count()
    return lane_bits, 2 ** max(unserved, 0)


def _unswizzled_wavefronts(steps: Sequence[int]) -> int:
    """Of a load of a word by each lane, whose number's bits take these steps."""
    words = {sum(compress(steps, bits)) // WORD_BITS for bits in product((0, 1), repeat=len(steps))}
    return max(Counter(word % WARP for word in words).values())


def _served(steps: Iterable[int], extent: int, most: int) -> tuple[int, int]:
    """How many positions in a row keep within `most` bits, given each of their bits' steps; and the bits they span."""
    count = 1
    for step in steps:
        if extent + step > most:
            break
        count, extent = 2 * count, extent + step
    return count, extent


def _period(value: Poly) -> int:
    length = unchanging(value, K)
    return length & -length or FOREVER
