"""The limits that cuda.h gives for im2col maps. What such a map loads is tested on CUTLASS's convolution."""

from dataclasses import replace

import pytest

from kernwright.ptx.tensor_map import PixelBox, TensorMap, decode

PADDED = TensorMap(4096, 2, 128, (64, 9, 7, 2), (128, 1152, 8064), (64, 1024), PixelBox((-128, -1), (127, -1), (8, 1)))


def test_a_map_at_the_limits_is_taken_and_read_back():
    assert PADDED.refusal() == ""
    assert decode(PADDED.encode()) == PADDED


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"box": (64, 1025)}, "box cannot be"),
        ({"box": (128, 64)}, "exceed its swizzle"),
        ({"pixels": PixelBox((-129, 0), (0, 0), (1, 1))}, "corners cannot be"),
        ({"pixels": PixelBox((0, 0), (0, 128), (1, 1))}, "corners cannot be"),
        ({"pixels": PixelBox((0, 0), (0, -7), (1, 1))}, "corners cannot be"),
    ],
)
def test_a_map_that_the_driver_would_refuse(changes, refusal):
    assert refusal in replace(PADDED, **changes).refusal()
