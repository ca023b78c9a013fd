"""One tensor's part of a tile, as stretches of memory that are accessed in aligned 16-byte chunks at any pitch.

A tile has any number of sides. Its inner sides, for one tensor, are those along which the
elements lie together; each position on the other, outer sides has one such segment. Shared memory holds
a copy of each segment.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from kernwright.ir.poly import ZERO, Atom, Factor, Operator, Poly
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.guards import Assumptions
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import LINE_BYTES, Access, coefficients

CLAMPS: tuple[Operator, ...] = ("min", "max")
_SPARSEST = 4  # A read's segment may hold this many elements for each that is wanted.
_LEAST_TABULATED_CHUNKS = 4


@dataclass(frozen=True)
class Segments:
    access: Access
    inner: tuple[tuple[Side, int], ...]  # The fastest first, each with its stride.
    outer: tuple[Side, ...]  # The fastest first.
    is_shifted: bool  # Whether a segment may start inside a chunk.
    is_exclusive: bool  # Whether what lies next to a segment may be another block's to write.
    is_read: bool
    unit: int = 1  # Any segment starts at a multiple of so many elements.
    pads: tuple[int, ...] = ()  # Idle chunks in shared memory before each step along each outer side.
    offset: int = 0  # Of all that it keeps in shared memory, in bytes.

    @property
    def element_bytes(self) -> int:
        return self.access.dtype.bytes

    @property
    def count(self) -> int:
        return prod(side.reach for side in self.outer)

    @cached_property
    def length(self) -> int:
        return 1 + sum((side.reach - 1) * abs(stride) for side, stride in self.inner)

    @property
    def chunks(self) -> int:
        """Of one segment in shared memory, where a read keeps its shift and a result has none."""
        return -(-(self.length + (self.access.width - self.unit) * self.has_shifts) // self.access.width)

    @property
    def has_shifts(self) -> bool:
        return self.is_read and self.is_shifted

    @property
    def halo_side(self) -> Side | None:
        return next((side for side, _ in self.inner if side.halo), None)

    @property
    def owned(self) -> int:
        """A segment's length, less its halo."""
        return self.length - sum(side.halo * stride for side, stride in self.inner)

    @property
    def ends_in_a_chunk(self) -> bool:
        """Whether a whole segment leaves its last chunk partly empty."""
        return self.length % self.access.width != 0

    @cached_property
    def strides(self) -> dict[Side, int]:
        """In shared memory, in elements."""
        steps = pitches(self.chunks, [side.reach for side in self.outer], self.pads or (0,) * len(self.outer))
        return dict(self.inner) | {side: step * self.access.width for side, step in zip(self.outer, steps, strict=True)}

    @property
    def data_bytes(self) -> int:
        last = sum(self.strides[side] * (side.reach - 1) for side in self.outer)
        return last * self.element_bytes + self.chunks * VECTOR_BYTES

    @cached_property
    def is_tabulated(self) -> bool:
        """Whether the segments' starts are worked out once and kept, as they take divisions to find."""
        symbols = [side.group.symbol for side in self.outer]
        is_costly = len(symbols) > 2 or any(self.access.offset.stride(symbol) is None for symbol in symbols)
        return is_costly and self.chunks >= _LEAST_TABULATED_CHUNKS

    @property
    def list_offset(self) -> int:
        """The data is followed by the table of starts, if any, and then by the list of shifted copies."""
        return self.data_bytes + -(-self.count * self.is_tabulated // 2) * VECTOR_BYTES

    @property
    def shared_bytes(self) -> int:
        return -(-(self.list_offset + 4 * self.count * self.has_shifts) // LINE_BYTES) * LINE_BYTES

    @property
    def inner_mask(self) -> tuple[Poly, ...]:
        """The part of the mask that varies within a segment."""
        symbols = {side.group.symbol for side, _ in self.inner}
        return tuple(margin for margin in self.access.mask if not symbols.isdisjoint(margin.names))

    @property
    def is_clamped(self) -> bool:
        return any(self.access.offset.stride(side.group.symbol) is None for side, _ in self.inner)

    def start(self, firsts: dict[Side, Poly], positions: dict[Side, Poly], reach: Callable[[Side], Poly]) -> Poly:
        """The lowest offset in the segment at these positions, in a tile that starts at `firsts`."""
        corner = {side: firsts[side] + (reach(side) - 1) * (stride < 0) for side, stride in self.inner}
        return self.access.offset.substitute({side.group.symbol: at for side, at in (positions | corner).items()})

    def multiples(self, sides: Sequence[Side]) -> list[Poly]:
        """What must be a multiple of a chunk for no segment to be shifted."""
        firsts = {side: Poly.of(side.symbol) * side.tile * (not side.is_whole) for side in sides}
        start = self.start(firsts, {side: Poly.of(side.group.symbol) for side in sides}, lambda s: Poly.of(s.reach))
        return coefficients(start, [name for side in sides for name in (side.symbol, side.group.symbol)])

    def cuts(self) -> Iterator["Segments"]:
        """The same tile in ever shorter segments of whole chunks, between which shared memory can be padded."""
        yield self
        if not (self.is_shifted or self.is_clamped or any(stride < 0 for _, stride in self.inner)):
            for number, (_, stride) in reversed([*enumerate(self.inner)]):
                outer = (*(side for side, _ in self.inner[number:]), *self.outer)
                shorter = replace(self, inner=self.inner[:number], outer=outer)
                if stride == shorter.length and stride % self.access.width == 0:
                    yield shorter


def end_to_end(tiles: Iterable[Segments]) -> tuple[Segments, ...]:
    """Placed one after another in shared memory."""
    found: list[Segments] = []
    for tile in tiles:
        found.append(replace(tile, offset=sum(each.shared_bytes for each in found)))
    return tuple(found)


def pitches(chunks: int, counts: Sequence[int], pads: Sequence[int]) -> list[int]:
    """The chunks from one step along each outer side to the next."""
    found = []
    for count, pad in zip(counts, pads, strict=True):
        found.append(chunks + pad)
        chunks = found[-1] * count
    return found


def find_segments(
    access: Access, sides: Sequence[Side], assumptions: Assumptions, is_read: bool, is_exclusive: bool
) -> Segments:
    """Assumes nothing yet. `sides` are all of the step's."""
    varying = [side for side in sides if side.reach > 1 and access.varies_with(side.group)]
    offset, values = unfolded(access.offset), {side.group.symbol: 0 for side in sides} | dict(assumptions.typical)

    def distance(side: Side) -> int:
        return abs(int(offset.evaluate(values | {side.group.symbol: 1}) - offset.evaluate(values)))

    found = Segments(access, (), tuple(sorted(varying, key=distance)), False, is_exclusive, is_read)
    for side in found.outer:
        stride = (rate(access.offset, side.group.symbol) or ZERO).constant
        if is_exclusive:
            longer = replace(found, inner=((side, 1),))
            stays_inside = not (longer.inner_mask or longer.is_clamped)
            joins = stays_inside and stride == found.length and all(each.is_whole for each, _ in found.inner)
        else:
            joins = 0 < abs(stride or 0) <= min(_SPARSEST * found.length, found.length + access.width)
        if stride and joins:
            outer = tuple(each for each in found.outer if each != side)
            found = replace(found, inner=(*found.inner, (side, stride)), outer=outer)
    tensor, starts = access.element.tensor, found.multiples(sides)
    units = (n for n in (8, 4, 2) if n < access.width and tensor.align >= tensor.bytes_of(n))
    unit = next((n for n in units if all(each.divisor({}) % n == 0 for each in starts)), 1)
    return replace(found, is_shifted=not assumptions.can_grant(tensor, access.width, starts), unit=unit)


def rate(offset: Poly, name: str) -> Poly | None:
    """What one step in `name` adds; or, where it is clamped, the most that it adds."""
    atoms = [atom for atom in offset.atoms() if name in Poly.of(atom).names]
    has_fixed_limits = not any(each == name or each.startswith("@") for atom in atoms for each in atom.right.names)
    uses = (sum(name in Poly((term,)).names for term in part.terms) for part in (offset, *(a.left for a in atoms)))
    return (unfolded(offset) if has_fixed_limits and max(uses) == 1 else offset).stride(name)


def unfolded(offset: Poly, operators: tuple[Operator, ...] = CLAMPS) -> Poly:
    """With each of these operators replaced by its left operand."""

    def factor(each: Factor) -> Poly:
        return (
            unfolded(each.left, operators) if isinstance(each, Atom) and each.operator in operators else Poly.of(each)
        )

    return offset.map_factors(factor) if any(offset.atoms()) else offset
