"""The comparisons of CUDA's own `half2` and `bfloat162`, run in the executor."""

import ml_dtypes
import numpy as np
import pytest

from support import Bare

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename P>
__global__ void compare(const P *x, const P *z, unsigned (*y)[128]) {
  const P a = x[threadIdx.x], b = z[threadIdx.x];
  const unsigned masks[] = {__hlt2_mask(a, b), __hle2_mask(a, b), __hgt2_mask(a, b),
                            __hge2_mask(a, b), __heq2_mask(a, b), __hneu2_mask(a, b)};
  for (int n = 0; n < 6; ++n) y[n][threadIdx.x] = masks[n];
}

extern "C" int halves(half2 *x, half2 *z, unsigned (*y)[128]) { compare<<<1, 128>>>(x, z, y); return 0; }
extern "C" int bfloats(nv_bfloat162 *x, nv_bfloat162 *z, unsigned (*y)[128]) { compare<<<1, 128>>>(x, z, y); return 0; }
"""
NUMBERS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, -2, 0.5, 2.0**-24, -(2.0**-24), 3, 100, -100, 1.5]


@pytest.mark.long
@pytest.mark.parametrize(("arch", "form"), [("sm_90", "set.lt.u32.bf16x2"), ("sm_80", "set.lt.f32.f32")])
def test_each_half_is_all_ones_where_its_comparison_holds(arch, form):
    bare, x, z = Bare(SOURCE, arch=arch), np.repeat(NUMBERS, 16), np.tile(NUMBERS, 16)
    for name, dtype in ("halves", np.float16), ("bfloats", ml_dtypes.bfloat16):
        y = np.ones((6, 256), np.uint16)
        assert bare.call(name, x.astype(dtype), z.astype(dtype), y) == 0
        np.testing.assert_array_equal(y, 0xFFFF * np.array([x < z, x <= z, x > z, x >= z, x == z, x != z]))
    assert form in bare.compiled.ptx
