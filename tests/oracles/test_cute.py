"""Forms that no whole GEMM of Triton's or CUTLASS's has here. CuTe supplies the instruction and all its layouts."""

import re
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support import Bare, small_integers

HEADERS = Path(find_spec("cutlass_library").origin).parent / "source/include"
DTYPES = {
    "S8": np.int8,
    "U8": np.uint8,
    "E4M3": ml_dtypes.float8_e4m3fn,
    "E5M2": ml_dtypes.float8_e5m2,
    "F16": np.float16,
}
BYTE_PAIRS = [(a, b) for a in ("S8", "U8") for b in ("S8", "U8")]
WARP_PRODUCTS = [(f"SM80_16x8x32_S32{a}{b}S32_TN", a, b) for a, b in BYTE_PAIRS]
WARP_PRODUCTS += [("SM89_16x8x32_F32E5M2E4M3F32_TN", "E5M2", "E4M3")]
GROUP_PRODUCTS = [(f"MMA_64x32x32_S32{a}{b}_SS_TN", "K_INTER", a, b) for a, b in BYTE_PAIRS]
GROUP_PRODUCTS += [("MMA_64x32x32_F32E5M2E4M3_SS_TN<>", "K_SW64", "E5M2", "E4M3")]
GROUP_PRODUCTS += [
    (f"MMA_64x64x16_F32F16F16_SS<GMMA::Major::{major}, GMMA::Major::{major}>", f"{major}_{swizzle}", "F16", "F16")
    for major, swizzle in [("K", "INTER"), ("MN", "INTER"), ("MN", "SW32"), ("MN", "SW64"), ("MN", "SW128")]
]
MATRIX_STORES = ["U32x1_STSM_N", "U32x2_STSM_N", "U32x4_STSM_N", "U16x2_STSM_T", "U16x4_STSM_T", "U16x8_STSM_T"]
KERNELS = """
#include <cute/tensor.hpp>
#include <cutlass/numeric_conversion.h>

using namespace cute;

template <typename T>
__device__ auto square(void *at) { return make_tensor(make_gmem_ptr<T>(at), Shape<_64, _64>{}, LayoutRight{}); }

template <typename Op>
__global__ void by_warp(void *a, void *b, void *c) {
  using Atom = MMA_Atom<Op>;
  const auto mma = make_tiled_mma(Op{});
  auto own = mma.get_slice(threadIdx.x);
  auto left = own.partition_A(square<typename Atom::ValTypeA>(a));
  auto right = own.partition_B(square<typename Atom::ValTypeB>(b));
  auto out = own.partition_C(square<typename Atom::ValTypeC>(c));
  auto x = own.make_fragment_A(left);
  auto y = own.make_fragment_B(right);
  auto sums = own.make_fragment_C(out);
  for (int n = 0; n < size(x); ++n) x(n) = left(n);
  for (int n = 0; n < size(y); ++n) y(n) = right(n);
  clear(sums);
  gemm(mma, x, y, sums);
  for (int n = 0; n < size(sums); ++n) out(n) = sums(n);
}

template <typename Op, template <typename> typename Layout>
__global__ void by_warpgroup(void *a, void *b, void *c) {
  using A = typename MMA_Atom<Op>::ValTypeA;
  using B = typename MMA_Atom<Op>::ValTypeB;
  __shared__ __align__(1024) char shared[2][8192];
  auto left = make_tensor(make_smem_ptr<A>(shared[0]), tile_to_shape(Layout<A>{}, Shape<_64, _64>{}));
  auto right = make_tensor(make_smem_ptr<B>(shared[1]), tile_to_shape(Layout<B>{}, Shape<_64, _64>{}));
  for (int n = threadIdx.x; n < 64 * 64; n += 128) left(n) = square<A>(a)(n), right(n) = square<B>(b)(n);
  tma_store_fence();
  __syncthreads();
  const auto mma = make_tiled_mma(Op{});
  auto own = mma.get_slice(threadIdx.x);
  auto out = own.partition_C(square<typename MMA_Atom<Op>::ValTypeC>(c));
  auto sums = own.make_fragment_C(out);
  clear(sums);
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, own.make_fragment_A(own.partition_A(left)), own.make_fragment_B(own.partition_B(right)), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  for (int n = 0; n < size(sums); ++n) out(n) = sums(n);
}

// Copies a matrix by way of the registers that a product's sums would be in.
template <typename Op, typename Order>
__global__ void by_matrices(void *from, void *, void *to) {
  __shared__ __align__(16) half_t shared[64 * 64];
  auto staged = make_tensor(make_smem_ptr(shared), Shape<_64, _64>{}, Order{});
  const auto mma = make_tiled_mma(SM90_64x64x16_F16F16F16_SS<GMMA::Major::K, GMMA::Major::K>{});
  auto mine = mma.get_slice(threadIdx.x).partition_C(square<half_t>(from));
  auto held = make_tensor<half_t>(shape(mine));
  for (int n = 0; n < size(held); ++n) held(n) = mine(n);
  const auto storing = make_tiled_copy_C(Copy_Atom<Op, half_t>{}, mma);
  auto own = storing.get_slice(threadIdx.x);
  copy(storing, own.retile_S(held), own.partition_D(staged));
  __syncthreads();
  for (int n = threadIdx.x; n < 64 * 64; n += 128) square<half_t>(to)(n) = staged(n);
}

template <typename To, typename From, int kCount = 4>
__global__ void convert(void *from, void *, void *to) {
  const auto given = ((cutlass::Array<From, kCount> *)from)[threadIdx.x];
  ((cutlass::Array<To, kCount> *)to)[threadIdx.x] = cutlass::NumericArrayConverter<To, From, kCount>()(given);
}
"""
LAUNCHES = {op: f"by_warp<{op}><<<1, 32>>>" for op, _, _ in WARP_PRODUCTS}
LAUNCHES |= {
    op + layout: f"by_warpgroup<SM90::GMMA::{op}, GMMA::Layout_{layout}_Atom><<<1, 128>>>"
    for op, layout, _, _ in GROUP_PRODUCTS
}
LAUNCHES |= {
    op: f"by_matrices<SM90_{op}, Layout{'Left' if op[-1] == 'T' else 'Right'}><<<1, 128>>>" for op in MATRIX_STORES
}
LAUNCHES |= {to: f"convert<{to}_t, int><<<1, 32>>>" for to in ("int8", "uint8")}
LAUNCHES |= {to: f"convert<{to}_t, int, 8><<<1, 32>>>" for to in ("int4b", "uint4b")}
LAUNCHES |= {"tf32": "convert<tfloat32_t, float><<<1, 32>>>"}
BARE = Bare(
    KERNELS
    + "".join(
        f'extern "C" int run_{number}(void *a, void *b, void *c) {{ {launch}(a, b, c); return cudaGetLastError(); }}\n'
        for number, launch in enumerate(LAUNCHES.values())
    ),
    f"-I{HEADERS}",
    "--expt-relaxed-constexpr",
    "-DNDEBUG",
    arch="sm_90",
)


def run(name, *arrays):
    assert BARE.call(f"run_{list(LAUNCHES).index(name)}", *arrays) == 0


@pytest.mark.parametrize(
    ("name", "a_type", "b_type"), [*WARP_PRODUCTS, *((op + layout, a, b) for op, layout, a, b in GROUP_PRODUCTS)]
)
def test_product(name, a_type, b_type):
    """Negative values make large unsigned ones."""
    a, b = (
        small_integers(64, 64, seed=n).astype(np.int8).astype(DTYPES[each]) for n, each in enumerate((a_type, b_type))
    )
    c = np.zeros((64, 64), np.int32 if a_type[1] == "8" else np.float32)
    run(name, a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64).T)


@pytest.mark.parametrize("name", MATRIX_STORES)
def test_stmatrix(name):
    x, y = np.arange(64 * 64, dtype=np.uint16), np.zeros(64 * 64, np.uint16)
    run(name, x, 0, y)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_packing_bytes(dtype):
    x, y = np.arange(-320, 320, 5, dtype=np.int32), np.zeros(128, dtype)
    run(dtype.__name__, x, 0, y)
    np.testing.assert_array_equal(y, x.clip(np.iinfo(dtype).min, np.iinfo(dtype).max))
    assert "cvt.pack.sat" in BARE.compiled.ptx


@pytest.mark.parametrize(("name", "lowest"), [("int4b", -8), ("uint4b", 0)])
def test_packing_nibbles(name, lowest):
    x, y = np.arange(256, dtype=np.int32) * 7 % 47 - 20, np.zeros(128, np.uint8)
    run(name, x, 0, y)
    nibbles = x.clip(lowest, lowest + 15) & 15
    np.testing.assert_array_equal(y, nibbles[::2] | nibbles[1::2] << 4)
    assert "cvt.pack.sat.s4" in BARE.compiled.ptx


def test_rounding_to_tf32():
    x, y = np.arange(2048, 2176, dtype=np.float32) + np.float32(0.25), np.zeros(128, np.float32)
    run("tf32", x, 0, y)
    np.testing.assert_array_equal(y, x.astype(np.float16))  # They have the same precision.
    assert re.search(r"cvt.rna?.tf32.f32", BARE.compiled.ptx)
