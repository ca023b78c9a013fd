"""The expressions for `tiles/segments.j2`.

For each side, `first_ROLE` is where the tile starts, `ROLEs` how much of it exists, and `ROLE` a position in it.
"""

from collections.abc import Iterator

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.text import SUM, Text
from kernwright.emit.variant_code import Site, VariantCode
from kernwright.ir.poly import ONE, ZERO, Poly, apply, product, total
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.steps import Variant
from kernwright.plan.tiling import Side
from kernwright.tiles.segments import Segments


def _name(text: str) -> Poly:
    return Poly.of(f"@@{text}")


def _is_evenly_spaced(tile: Segments) -> bool:
    """Whether a segment's number gives its place, with no need of its position along each of several sides."""
    return len(tile.outer) > 1 and not any(tile.pads[1:])


class SegmentCode(VariantCode):
    """For a kernel that loads or stores its tiles as segments."""

    def __init__(self, variant: Variant, site: Site) -> None:
        super().__init__(variant, site)
        self.sides = [side for side in variant.tiling.sides if side.span > 1]
        self._firsts = {side: ZERO if side.is_whole else _name(f"first_{side.group.role}") for side in self.sides}
        self._positions = {
            side: first + (_name(side.group.role) if side.reach > 1 else 0) for side, first in self._firsts.items()
        }
        self._constants: dict[str, int] = {}

    def _constant(self, text: str, value: int) -> Poly:
        self._constants[text] = value
        return _name(f"~{text}")  # The ~ sorts it after positions.

    def _text(self, value: Poly, along: Side | None = None) -> str:
        """On the side `along`, the position is that of element `e` of a vector."""
        scope = self.positions()
        for side in self.sides:
            role = side.group.role
            scope.define(f"@@first_{role}", Text(f"first_{role}"), self.reach(side))
            scope.define(f"@@{role}s", Text(f"{role}s"), (0, side.reach))
            scope.define(f"@@{role}", Text(f"{role} + e", SUM) if side == along else Text(role), (0, side.reach - 1))
        for text, number in self._constants.items():
            scope.define(f"@@~{text}", Text(text), (number, number))
        return scope.text(value)

    def _here(self, value: Poly) -> Poly:
        return value.substitute({side.group.symbol: at for side, at in self._positions.items()})

    def element_scope(self, along: Side) -> Integers:
        """For indices that are used as numbers."""
        return self.positions(**{side.group.role: self._text(at, along) for side, at in self._positions.items()})

    # The tile.

    def tile_name(self, side: Side) -> str:
        return self.span_name(side) if side.iterations == 1 else "kTileLength"

    def reach_name(self, side: Side) -> str:
        return f"({self.tile_name(side)} + kHalo)" if side.halo else self.tile_name(side)

    def _reach(self, side: Side) -> Poly:
        return Poly.of(side.reach) if side.is_whole else self._constant(self.reach_name(side), side.reach)

    def _is_cut(self, side: Side) -> bool:
        return self.is_ragged(side) and side.reach > 1

    def is_full(self) -> str:
        tests = (f"{side.group.role}s == {self.reach_name(side)}" for side in self.sides if self._is_cut(side))
        return " && ".join(tests) or "true"

    # One tensor's segments in global memory.

    def _start(self, tile: Segments) -> Poly:
        return tile.start(self._firsts, self._positions, self._reach)

    def _margins(self, tile: Segments) -> list[Poly]:
        return [self._here(each) for each in tile.access.mask if each not in tile.inner_mask]

    def coordinates(self, tile: Segments) -> Iterator[tuple[Side, str]]:
        """The positions of the segment whose number is `segment`, as far as its start, place or existence need them."""
        number = "unsigned(segment)" if len(tile.outer) > 1 else "segment"
        used = frozenset().union(*(each.names for each in (self._start(tile), *self._margins(tile))))
        for count, side in enumerate(tile.outer):
            faster = " * ".join(map(self.reach_name, tile.outer[:count]))
            digit = f"{number} / ({faster})" if count > 1 else f"{number} / {faster}" if count else number
            if _name(side.group.role).names <= used or self._is_cut(side) or not _is_evenly_spaced(tile):
                yield side, digit if side == tile.outer[-1] else f"{digit} % {self.reach_name(side)}"

    def start(self, tile: Segments) -> str:
        return f"&{self._scope.member(tile.access.element.tensor.name)}[{self._text(self._start(tile))}]"

    def exists(self, tile: Segments) -> str:
        tests = [f"{side.group.role} < {side.group.role}s" for side in tile.outer if self._is_cut(side)]
        return " && ".join(tests + [f"{self._text(each)} >= 0" for each in self._margins(tile)]) or "true"

    def length(self, tile: Segments) -> str:
        """The elements from a segment's start to the last that exists."""
        counts = {side: _name(f"{side.group.role}s") for side, step in tile.inner if step > 0 and self._is_cut(side)}
        if not counts:
            return f"{tile.access.name}_tile::kLength"
        spans = ((counts.get(side, self._reach(side)) - 1) * abs(stride) for side, stride in tile.inner)
        return self._text(total(spans) + 1)

    def may_read(self, tile: Segments) -> str:
        tensor = tile.access.element.tensor
        if tile.is_exclusive:
            return f"{use('WithinSegment' if tile.is_shifted else 'Anywhere')}()"
        stays_inside = not (tile.inner_mask or tile.is_clamped or any(stride < 0 for _, stride in tile.inner))
        if stays_inside and (tensor.align >= VECTOR_BYTES or not tile.is_shifted):
            return f"{use('Anywhere')}()"
        span, start = tensor.span, self._scope.member(tensor.name)
        if tile.access.mask and not tensor.is_dense:
            span *= product(apply("min", extent, ONE) for extent in tensor.shape)
        return f"{use('WithinTensor')}{{{start}, &{start}[{self._text(span)}]}}"

    # Their copies in shared memory.

    def _pitch(self, tile: Segments, side: Side) -> Poly:
        owner, value = f"{tile.access.name}_{side.group.role.removesuffix('_position')}", tile.strides[side]
        comment = f"Elements in shared memory from one {side.group} to the next."
        return self._constant(self.configuration.member_of(owner, "Pitch", value, comment), value)

    def _place(self, tile: Segments) -> Poly:
        return total(_name(side.group.role) * self._pitch(tile, side) for side in tile.outer)

    def place(self, tile: Segments) -> str:
        """That of a segment's copy, in bytes."""
        if _is_evenly_spaced(tile):
            return f"segment * {self._text(self._pitch(tile, tile.outer[0]) * tile.element_bytes)}"
        return self._text(self._place(tile) * tile.element_bytes)

    def element_place(self, tile: Segments, along: Side) -> str:
        """That of element `e` of a vector of a loaded tile; or with shifts, its place in its segment's copy."""
        place = self._here(tile.access.offset) - self._start(tile)
        return self._text(place if tile.has_shifts else place + self._place(tile), along)

    def segment_number(self, tile: Segments, along: Side) -> str:
        """That of the segment which holds element `e` of a vector."""
        reaches = list(map(self._reach, tile.outer))
        return self._text(total(_name(s.group.role) * product(reaches[:n]) for n, s in enumerate(tile.outer)), along)

    def result_place(self, tile: Segments) -> str:
        """That of a vector in a tile that is to be stored, in bytes."""
        place = self._place(tile) + total(_name(side.group.role) * stride for side, stride in tile.inner)
        return self._text(place * tile.element_bytes)

    def element(self, tile: Segments, along: Side) -> str:
        """Element `e` of the vector `NAME_in`, with zero for padding."""
        text = f"{tile.access.name}_in.at[e]"
        margins = [self._text(self._here(margin), along) for margin in tile.inner_mask]
        return f"{use('zero_if_negative')}({', '.join([text, *margins])})" if margins else text
