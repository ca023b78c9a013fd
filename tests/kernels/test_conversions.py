"""An operand that lanes compute in pairs has the very bits that its expression has in f32, rounded once."""

import ml_dtypes
import numpy as np
import pytest

from kernwright.checking.numbers import numpy_dtype
from kernwright.ir.dtypes import DTYPES
from support import Built, kernels, watchful_cpu

K = 32
# The operand's dtype; those of the codes and of the scales; the expression; and whether it is all packed arithmetic.
FORMS = {
    "i4_bf16": ("bf16", "i4", "bf16", "q * s", True),
    "u4_f16": ("f16", "u4", "f16", "(q - z - 1) * s", True),
    "mxfp4": ("bf16", "e2m1", "e8m0", "q * s", False),
    "nvfp4": ("f16", "e2m1", "e4m3", "q * s", True),
}
MORE_FORMS = {
    "i4_f16": ("f16", "i4", "f16", "q * s", True),
    "u4_bf16": ("bf16", "u4", "bf16", "(q - z + 3) * s", True),
    "nvfp4_bf16": ("bf16", "e2m1", "e4m3", "q * s", True),
    "mxfp4_f16": ("f16", "e2m1", "e8m0", "q * s", False),
    "i8_f16": ("f16", "i8", "f16", "q * s", True),
    "i8_bf16": ("bf16", "i8", "bf16", "q * s", True),
    "u8_f16": ("f16", "u8", "f16", "(q - z) * s", True),
    "u8_bf16": ("bf16", "u8", "bf16", "(q - z) * s", True),
    "too_wide_for_bf16": ("bf16", "u8", "bf16", "(q + z + 100) * s", False),
    "e4m3_f16": ("f16", "e4m3", "f16", "q * s", True),
    "e5m2_bf16": ("bf16", "e5m2", "bf16", "q * s", True),
    "sum_bf16": ("bf16", "e4m3", "bf16", "q - s", True),
    "wide_scale": ("f16", "i4", "f32", "q * s", False),
    "other_half": ("f16", "i4", "bf16", "q * s", False),
}


def every(dtype):
    """Every value of up to 8 bits. Of wider floats, all kinds: zeros, subnormals, the greatest, infinities and NaN."""
    own, bits = numpy_dtype(DTYPES[dtype]), DTYPES[dtype].bits
    if bits <= 8:
        return np.arange(2**bits, dtype=np.uint8).view(own)
    info = ml_dtypes.finfo(own)
    ends = np.array([0, info.smallest_subnormal, info.smallest_normal, info.max, info.max / 7, np.inf, np.nan], own)
    patterns = np.random.default_rng(0).integers(0, 2**bits, 96, f"u{bits // 8}")
    subnormals = (patterns[:18] % 2**info.nmant).view(own)
    return np.concatenate([ends, -ends, subnormals, patterns.view(own)])


def inputs(codes, scales):
    """A column for each code with each scale; nibbles meet each scale at every place in a word too."""
    q, s = every(codes), every(scales)
    column = np.arange(len(s) * len(q))
    zeros = (column // len(q) + column % len(q) * 7) % 16
    return q[(column[:, None] + np.arange(K)) % len(q)], zeros, s[column // len(q)]


def spec(forms, arch):
    text = ""
    for name, (dtype, codes, scales, expression, _) in forms.items():
        n, value = len(inputs(codes, scales)[0]), expression.replace("q", "q[n, k]").replace("s", "s[n]")
        zeros = f', z: "u4[{n}]"' * ("z" in value)
        text += f"""
            {name}:
              arch: {arch}
              inputs: {{x: "{dtype}[{K}, {K}]", q: "{codes}[{n}, {K}]", s: "{scales}[{n}]"{zeros}}}
              outputs: {{y: "f32[{K}, {n}]"}}
              compute: y[m, n] = sum(x[m, k] * {dtype}({value.replace("z", "z[n]")}))
              schedule: {{tile: [32, 256, {K}], warps: 4, unroll: true}}"""
    return Built(kernels(text), watchful_cpu(arch))


def assert_exact(built, name, form):
    """A column is run with mixed codes; and with one code alone, so that an infinity spoils no other's value."""
    dtype, codes, scales, expression, is_packed = form
    assert is_packed == (not built.plan(name).steps[0].variants[0].conversions[1].pair.scalars)
    mixed, z, s = inputs(codes, scales)
    for q, x in ((mixed, np.eye(K)), (mixed[:, :1].repeat(K, 1), np.ones((K, K)))):
        values = {"q": q.astype(np.float32), "z": z[:, None].astype(np.float32), "s": s[:, None].astype(np.float32)}
        with np.errstate(all="ignore"):
            weights = eval(expression, values).astype(numpy_dtype(DTYPES[dtype])).astype(np.float64)
            wanted = (x[:, None] * weights).sum(-1).astype(np.float32)
        np.testing.assert_array_equal(built.run(name, x=x, q=q, s=s, **{"z": z} if "z" in expression else {}), wanted)


QUICK = spec(FORMS, "sm_80")
MORE = {"sm_80": spec(MORE_FORMS, "sm_80"), "sm_89": spec({"e4m3_f16": MORE_FORMS["e4m3_f16"]}, "sm_89")}


@pytest.mark.parametrize("name", FORMS)
def test_every_code_with_every_kind_of_scale(name):
    assert_exact(QUICK, name, FORMS[name])


@pytest.mark.long
@pytest.mark.parametrize(("arch", "name"), [*(("sm_80", name) for name in MORE_FORMS), ("sm_89", "e4m3_f16")])
def test_every_code_of_the_other_forms(arch, name):
    assert_exact(MORE[arch], name, MORE_FORMS[name])
