"""Tensor maps. Their 128 bytes are opaque to a kernel, so the layout here is the executor's own."""

import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from kernwright.ptx.events import CHUNK
from kernwright.ptx.faults import UnsupportedError
from kernwright.ptx.memory import Array

MAP_BYTES = 128
MAP_ALIGNMENT = 64
MOST_RANK = 5
_MARK = b"TMAP"
_LAYOUT = struct.Struct("<4s4BQ5Q4Q5H3h3h3B")
_FIELD_LENGTHS = 5, 4, 5, 3, 3, 3  # Of its arrays: extents, strides, the box, and those of a `PixelBox`.
_MOST_SIDE, _MOST_PIXELS = 256, 1024
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2)  # By CUtensorMapDataType. The later ones change values.
_SWIZZLE_BYTES = (CHUNK, 32, 64, 128)  # By CUtensorMapSwizzle.


def swizzled(chunks: Array, span_bytes: int) -> Array:
    """Where chunks really lie: each swaps with a neighbour, chosen by the number of its 128-byte line."""
    return chunks ^ (chunks >> 3 & span_bytes // CHUNK - 1)


class PixelBox(NamedTuple):
    """Im2col's bounding box, through which a filter's base walks. Each field has the axes of an image, W first."""

    lower: tuple[int, ...]  # From the first pixel,
    upper: tuple[int, ...]  # and from the last.
    steps: tuple[int, ...]

    @property
    def span(self) -> int:
        """How many values a corner or an offset can have along each axis: they share 16 bits."""
        return 1 << 16 // len(self.steps)


@dataclass(frozen=True)
class TensorMap:
    """The innermost axis comes first. For im2col the axes are channels, those of an image, and images."""

    address: int
    element_bytes: int
    swizzle_bytes: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, without the innermost.
    box: tuple[int, ...]  # For im2col, its channels and its pixels.
    pixels: PixelBox | None = None

    @staticmethod
    def of(
        data_type: int, address: int, extents: tuple[int, ...], strides: tuple[int, ...], box: tuple[int, ...],
        swizzle: int,
    ) -> "TensorMap":  # fmt: skip
        """From the arguments of cuTensorMapEncodeTiled."""
        if not (0 <= data_type < len(_ELEMENT_BYTES) and 0 <= swizzle < len(_SWIZZLE_BYTES)):
            raise UnsupportedError(f"a tensor map of data type {data_type} and swizzle {swizzle}")
        return TensorMap(address, _ELEMENT_BYTES[data_type], _SWIZZLE_BYTES[swizzle], extents, strides, box)

    @property
    def row_bytes(self) -> int:
        return self.box[0] * self.element_bytes

    def refusal(self) -> str:
        """Why the driver would refuse it, by the rules in cuda.h; or an empty string."""
        if self.address % 16:
            return "a tensor map's address must be a multiple of 16"
        if not all(0 < extent <= 2**32 for extent in self.extents):
            return f"a tensor map's extents cannot be {self.extents}"
        if not all(stride % 16 == 0 and stride < 2**40 for stride in self.strides):
            return f"a tensor map's strides cannot be {self.strides} bytes"
        longest = (_MOST_SIDE, _MOST_PIXELS) if self.pixels else (_MOST_SIDE,) * len(self.box)
        if not all(0 < side <= most for side, most in zip(self.box, longest, strict=True)) or self.row_bytes % 16:
            return f"a tensor map's box cannot be {self.box} elements of {self.element_bytes} bytes"
        if CHUNK < self.swizzle_bytes < self.row_bytes:
            return f"a box's rows of {self.row_bytes} bytes exceed its swizzle of {self.swizzle_bytes}"
        if pixels := self.pixels:
            fits = all(-pixels.span <= 2 * corner < pixels.span for corner in pixels.lower + pixels.upper)
            if not (fits and all(self.bases())):
                return f"a tensor map's corners cannot be {pixels.lower} and {pixels.upper} in {self.extents[1:-1]}"
        return ""

    def bases(self) -> list[range]:
        """For im2col, where a filter's base can be along each axis of an image."""
        axes = zip(self.extents[1:-1], *self.pixels, strict=True) if self.pixels else ()
        return [range(lower, extent + upper, step) for extent, lower, upper, step in axes]

    def encode(self) -> bytes:
        if self.row_bytes < self.swizzle_bytes:
            raise UnsupportedError("a box whose rows are narrower than its swizzle")
        arrays = self.extents, self.strides, self.box, *(self.pixels or ((), (), ()))
        padded = (n for each, size in zip(arrays, _FIELD_LENGTHS, strict=True) for n in (*each, *[0] * size)[:size])
        form = len(self.extents), bool(self.pixels), self.element_bytes, self.swizzle_bytes
        return _LAYOUT.pack(_MARK, *form, self.address, *padded).ljust(MAP_BYTES, b"\0")

    @cached_property
    def _chunks(self) -> tuple[Array, Array]:
        """For each chunk of a box: its coordinates, the innermost in bytes; and its offset in the tensor."""
        shape = (*reversed(self.box[1:]), self.row_bytes // CHUNK)
        coordinates = np.indices(shape).reshape(len(shape), -1)[::-1].copy()
        coordinates[0] *= CHUNK
        return coordinates, np.array([1, *self.strides]) @ coordinates

    def locate(self, corner: tuple[int, ...]) -> tuple[Array, Array | None]:
        """The address of each chunk of the box at this corner; and, unless all are whole, its bytes in the tensor."""
        coordinates, offsets = self._chunks
        start = corner[0] * self.element_bytes, *corner[1:]
        addresses = offsets + (self.address + sum(at * by for at, by in zip(start, (1, *self.strides), strict=True)))
        if all(0 <= at <= end - side for at, end, side in zip(corner, self.extents, self.box, strict=True)):
            return addresses, None
        return addresses, self._bytes_inside(coordinates + np.array(start)[:, None])

    def locate_pixels(self, first: tuple[int, ...], offsets: tuple[int, ...]) -> tuple[Array, Array]:
        """Likewise for im2col. The base walks on from `first`, across rows and images, and each pixel is offset."""
        columns = np.arange(0, self.row_bytes, CHUNK) + first[0] * self.element_bytes
        carry, axes = np.arange(self.box[1]).repeat(len(columns)), [np.tile(columns, self.box[1])]
        for bases, base, offset in zip(self.bases(), first[1:-1], offsets, strict=True):
            carry, number = np.divmod(carry + bases.index(base), len(bases))
            axes.append(bases.start + number * bases.step + offset)
        at = np.array([*axes, first[-1] + carry])
        return self.address + np.array([1, *self.strides]) @ at, self._bytes_inside(at)

    def _bytes_inside(self, at: Array) -> Array:
        room = np.array([self.extents[0] * self.element_bytes, *self.extents[1:]])[:, None] - at
        return np.minimum(room[0], CHUNK) * ((at >= 0) & (room > 0)).all(axis=0)


@lru_cache(maxsize=64)
def decode(data: bytes) -> TensorMap | None:
    mark, rank, is_im2col, element_bytes, swizzle_bytes, address, *rest = _LAYOUT.unpack_from(data)
    if mark != _MARK:
        return None
    numbers = iter(rest)
    extents, strides, box, *corners = (tuple(islice(numbers, size)) for size in _FIELD_LENGTHS)
    pixels = PixelBox(*(each[: rank - 2] for each in corners)) if is_im2col else None
    shape = extents[:rank], strides[: rank - 1], box[: 2 if is_im2col else rank]
    return TensorMap(address, element_bytes, swizzle_bytes, *shape, pixels)
