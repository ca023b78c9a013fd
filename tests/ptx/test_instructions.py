"""Device code in the executor, against the same C++ compiled for the host, or values from the PTX manual."""

from fractions import Fraction

import numpy as np
import pytest

from kernwright.ptx.faults import UnsupportedError
from kernwright.ptx.memory import GlobalMemory
from kernwright.ptx.parser import Module
from kernwright.ptx.program import Program
from kernwright.ptx.rounding import fused_multiply_add
from support import Bare

INTEGER = [
    "a * b + (a >> 7) - (b << 9)", "int32_t(a) / (int32_t(b) | 1)", "int64_t(a) % (int64_t(b) | 1)", "a / 1000003",
    "int64_t(a) / 7", "int64_t(int32_t(a)) * int32_t(b)", "int8_t(a) * int16_t(b)", "int32_t(a) >> (b & 31)",
    "uint32_t(a) << 5 | uint32_t(a) >> 27", "a >> 13 & 0x3ff", "int64_t(a << 20) >> 50",
    "uint64_t(((unsigned __int128)a * b + a) >> 64)", "uint64_t((__int128(int64_t(a)) * int64_t(b)) >> 64)",
    "(a & 0xff) << 24 | (b >> 8 & 0xff) << 16 | (a >> 16 & 0xff)", "uint32_t(float(int16_t(a)) * 0.5f + 40000)",
    "uint32_t(a) < uint32_t(b) ? a : ~b", "int64_t(double(a >> 12))", "uint64_t(float(a >> 1))",
]  # fmt: skip
FLOAT = {
    "exp(a)": 2, "log(fabs(a))": 1, "sin(a * a * a * a * a * a * a)": 2, "cos(a)": 2, "tanh(a)": 2, "erfc(a)": 5,
    "pow(fabs(a), b)": 4, "fmod(a * 100, b)": 0, "a / b": 0, "sqrt(fabs(a))": 0, "round(a * 2) + ceil(b)": 0,
    "exp2(a)": 2, "log2(a)": 1, "expm1(a)": 1, "log1p(a)": 1, "erf(a)": 2, "atan2(a, b)": 3, "fmod(a, b)": 0,
    "fma(a, b, -a)": 1, "fma(a, a, b)": 1, "ldexp(a, int(fmin(fmax(b, decltype(b)(-200)), decltype(b)(200))))": 0,
}  # fmt: skip


def both_ways(name, kind, expressions):
    body = "".join(f"out[{n} * count + i] = {text};" for n, text in enumerate(expressions))
    parameters, arguments = f"{kind} *x, {kind} *y, {kind} *out, long count", "x, y, out, count"
    return f"""
    __host__ __device__ void {name}({parameters}, int i) {{ const {kind} a = x[i], b = y[i]; {body} }}
    __global__ void {name}_kernel({parameters}) {{ {name}({arguments}, blockIdx.x * 50 + threadIdx.x); }}
    extern "C" int {name}_device({parameters}) {{ {name}_kernel<<<count / 50, 50>>>({arguments}); return 0; }}
    extern "C" void {name}_host({parameters}) {{ for (int i = 0; i < count; ++i) {name}({arguments}, i); }}
    """


BARE = Bare(
    "#include <cstdint>\n"
    + both_ways("integers", "uint64_t", INTEGER)
    + both_ways("floats", "float", FLOAT)
    + both_ways("doubles", "double", FLOAT)
    + """
    __global__ void intrinsics(const float *x, unsigned *out) {
      const int lane = threadIdx.x;
      const unsigned all = 0xffffffff, got[] = {
          __shfl_xor_sync(all, unsigned(lane), 5), __shfl_down_sync(all, unsigned(lane), 3, 8),
          __shfl_up_sync(all, unsigned(lane), 2), __shfl_sync(all, unsigned(lane), 9, 16),
          unsigned(__float2int_rn(x[0])), unsigned(__float2ll_rn(x[0]) >> 32), unsigned(__double2int_rn(x[0])),
          __float2uint_rz(x[1]), __float_as_uint(__fadd_rd(x[2], -x[3])), __float_as_uint(__fmaf_ru(x[2], x[2], x[3])),
          __byte_perm(0x33221100 + lane, 0x77665544, 0x0473), unsigned(__clz(lane) + __popc(lane)),
          __float_as_uint(x[0] * x[1]), __float_as_uint(sqrtf(x[1])), __float_as_uint(__fdividef(x[2], x[4])),
          7 / unsigned(x[3])};
      for (int n = 0; n < 16; ++n) out[lane * 16 + n] = got[n];
    }
    extern "C" int run_intrinsics(float *x, unsigned *out) { intrinsics<<<1, 32>>>(x, out); return 0; }
    """
)


def on_both(name, a, b, count):
    device, host = (np.zeros((count, len(a)), a.dtype) for _ in range(2))
    BARE.call(f"{name}_device", a, b, device, len(a))
    BARE.recording.library[f"{name}_host"](*(each.ctypes for each in (a, b, host)), np.ctypeslib.c_intp(len(a)))
    return device, host


def test_integer_arithmetic_matches_the_host():
    generator = np.random.default_rng(0)
    a, b = (
        generator.integers(0, 2**64, 1000, np.uint64) >> generator.choice([0, 0, 33, 60], 1000).astype(np.uint64)
        for _ in "ab"
    )
    for text, device, host in zip(INTEGER, *on_both("integers", a, b, len(INTEGER)), strict=True):
        np.testing.assert_array_equal(device, host, text)


@pytest.mark.parametrize(("name", "dtype"), [("floats", np.float32), ("doubles", np.float64)])
def test_cudas_own_functions_are_as_accurate_as_its_guide_says(name, dtype):
    ends = np.finfo(dtype)
    edges = [0, ends.smallest_subnormal, ends.tiny / 6, ends.tiny / 4, ends.tiny, 1, 1.5, 87.5, 103, 720, 1e18]
    edges = np.array([*edges, ends.max / 3, ends.max, np.inf, np.nan], dtype)
    a, b = (
        np.concatenate([grid.ravel(), np.random.default_rng(seed).uniform(-9, 9, 1000).astype(dtype)])
        for seed, grid in enumerate(np.meshgrid([*edges, *-edges], [*edges, *-edges]))
    )
    for (text, ulps), device, host in zip(FLOAT.items(), *on_both(name, a, b, len(FLOAT)), strict=True):
        with np.errstate(all="ignore"):
            allowed = (ulps + 1) * np.spacing(np.abs(host)) if ulps else 0  # The host's own may be one off.
            is_right = (np.abs(device - host) <= allowed) | (device == host) | (np.isnan(device) & np.isnan(host))
        assert is_right.all(), (text, a[~is_right], b[~is_right])


def test_shuffles_conversions_and_rounding_modes():
    out = np.zeros((32, 16), np.uint32)
    BARE.call("run_intrinsics", np.array([np.nan, -5, 1, 1e-30, 1e38], np.float32), out)
    assert out[14, :4].tolist() == [11, 14, 12, 9]
    assert out[17, :4].tolist() == [20, 20, 15, 25]
    assert out[3, 4:12].tolist() == [0, 0x80000000, 0x80000000, 0, 0x3F7FFFFF, 0x3F800001, 0x03447733, 32]
    assert out[3, 12:].tolist() == [0x7FFFFFFF, 0x7FFFFFFF, 0, 0xFFFFFFFF]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fused_multiply_add_rounds_once(dtype):
    a, b = (np.random.default_rng(seed).standard_normal(200).astype(dtype) for seed in (1, 2))
    exact = [float(Fraction(float(x)) * Fraction(float(y)) - Fraction(float(x * y))) for x, y in zip(a, b, strict=True)]
    assert fused_multiply_add(a, b, -(a * b), "rn").tolist() == exact
    # The product is halfway between two floats, and only the tiny addend decides.
    half = np.array([1 + 2.0**-12], np.float32)
    assert fused_multiply_add(half, half, np.array([1e-30], np.float32), "rn")[0] == 1 + 2**-11 + 2**-23


@pytest.mark.parametrize(
    "statement",
    [
        "atom.global.add.f32 %r0, [%rd0], %r1",
        "add.sat.s32 %r0, %r1, 1",
        "add.s32 %r0, %r1, 1, 2",
        "add.s32 %r0, %r1",
        "add.s64 %r0, %r1, %r1",
        "ld.global.acquire.gpu.u32 %r0, [%rd0]",
        "redux.sync.min.f32 %r0, %r1, -1",
        "mov.u32 %r0, %r1 + 1",
        "bra nowhere",
        "call.uni vprintf, (%r0)",
    ],
)
def test_what_is_not_modelled_is_an_error_and_never_skipped(statement):
    text = ".entry k() { .reg .b32 %r<2>; .reg .b64 %rd<1>;\n" + statement + ";\nret; }"
    with pytest.raises(UnsupportedError):
        Program(Module(text).entry("k"), GlobalMemory())
