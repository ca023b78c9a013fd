"""Scales that are constant over a group of K, applied to the group's sum."""

import re
from pathlib import Path

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from kernwright.ir.targets import TARGETS
from kernwright.kernels.gemm.hopper import HopperVariant
from support import Built, Saboteur, kernels, plan_one, small_integers, watchful_cpu

TEXT = Path(__file__).with_name("group_scales.yaml").read_text()
NAMES = re.findall(r"(?m)^  (\w+):", TEXT)
BUILT = {arch: Built(TEXT, watchful_cpu(arch)) for arch in ("sm_80", "sm_89", "sm_90")}


def planned(compute, scale="f32[N, K // 128]", operand="e4m3"):
    return plan_one(f"""
        sizes: {{M: 256, N: 256, K: 1536}}
        inputs: {{x: "{operand}[M, K]", w: "{operand}[N, K]", s: "{scale}"}}
        outputs: {{y: "f32[M, N]"}}
        compute: "{compute}"
    """)


def periods(plan):
    return {each.scaling and each.scaling.length for step in plan.steps for each in step.all_variants}


@pytest.mark.parametrize(
    ("term", "length"),
    [
        ("x[m, k] * w[n, k] * s[n, k // 128]", 128),
        ("s[n, k // 256] * x[m, k] * w[n, k]", 256),
        ("x[m, k] * (s[0, k // 128] * (w[n, k] * s[n, k // 384]))", 128),
        ("x[m, k] / (s[n, k // 128] / w[n, k])", 128),
        ("x[m, k] * w[n, k] * exp(s[n, (k + 64) // 256])", 64),
    ],
)
def test_a_scale_is_found_however_it_is_written(term, length):
    plan = planned(f"y[m, n] = sum({term})")
    assert periods(plan) == {length}
    assert not plan.buffers
    assert {each.mma.name for each in plan.steps[0].all_variants} == {"fp8"}


@pytest.mark.parametrize(
    "compute",
    [
        "y[m, n] = sum(x[m, k] * bf16(w[n, k] * s[n, k // 128]))",
        "y[m, n] = sum(x[m, k] * f32(w[n, k] * s[n, k // 128]))",
        "v[n, k] = f16(w[n, k] * s[n, k // 128])\\ny[m, n] = sum(x[m, k] * v[n, k])",
        "y[m, n] = sum(x[m, k] * (w[n, k] * s[n, (k + 16) // 256]))",
        "y[m, n] = sum(x[m, k] * (w[n, k] * s[n, k % 12]))",
    ],
)
def test_no_scale_leaves_a_cast_or_cuts_an_instruction(compute):
    plan = planned(compute)
    assert not any(getattr(each, "scaling", None) for step in plan.steps for each in step.all_variants)


@pytest.mark.parametrize(("dtype", "mma"), [("f16", "f16"), ("i8", "int8")])
def test_a_code_less_its_zero_point_takes_the_other_operands_dtype(dtype, mma):
    plan = plan_one(f"""
        sizes: {{M: 16, N: 64, K: 256}}
        inputs: {{x: "{dtype}[M, K]", q: "u4[N, K]", z: "u4[N, 4]", s: "f32[N, 4]"}}
        outputs: {{y: "f32[M, N]"}}
        compute: y[m, n] = sum(x[m, k] * (q[n, k] - z[n, k // 64]) * s[n, k // 64])
    """)
    assert {(each.mma.name, each.scaling.length) for each in plan.steps[0].all_variants} == {(mma, 64)}


def test_a_scale_for_the_whole_of_k_divides_the_finished_sum():
    plan = planned("v[n, k] = w[n, k] / s[n]\\ny[m, n] = sum(x[m, k] * v[n, k])", "f32[N]")
    assert periods(plan) == {None}
    assert not plan.buffers
    assert {each.mma.name for each in plan.steps[0].all_variants} == {"fp8"}


def test_a_scale_that_is_a_reduction_is_the_only_thing_kept():
    plan = planned(
        "top[n, g] = max(s[n, g, j])\\ny[m, n] = sum(x[m, k] * top[n, k // 128] * w[n, k])", "f32[N, 12, 200]", "i8"
    )
    assert [buffer.tensor.name for buffer, _ in plan.buffers] == ["top"]
    assert {(each.mma.name, each.scaling.length) for each in plan.steps[-1].all_variants} == {("int8", 128)}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("arch", ["sm_90", *(pytest.param(x, marks=pytest.mark.long) for x in ("sm_80", "sm_89"))])
def test_the_kernel_passes(name, arch):
    assert not BUILT[arch].plan(name).buffers
    assert None not in periods(BUILT[arch].plan(name))
    BUILT[arch].assert_passes(name)


def test_both_kernels_are_tried_and_compile_cleanly():
    BUILT["sm_90"].assert_compiles_cleanly()
    steps = (plan.on(TARGETS["sm_90"]).steps[0] for plan in BUILT["sm_90"].module.plans)
    assert {isinstance(step.variants[0], HopperVariant) for step in steps} == {True, False}


def test_the_values_are_those_of_the_statements_as_written():
    """The reference evaluates them with their scales marked, so this is what holds the marking to the spec."""
    x, w, e = small_integers(64, 256), small_integers(2, 128, 256), 16 * small_integers(2, 128, 2)
    sx = 2 ** small_integers(64, 4)
    gate, up = (x * sx.repeat(64, 1)) @ (w * 2 ** (e / 16).repeat(128, 2)).transpose(0, 2, 1)
    y = BUILT["sm_90"].run("gated_through_temporaries", x=x, sx=sx, w=w, e=e)
    np.testing.assert_allclose(y.astype(float), np.maximum(gate, 0) * up, rtol=2**-7, atol=1)

    x, w, s, t = small_integers(2, 40, 328), small_integers(2, 328, 72), 4 + small_integers(2, 2, 72), np.arange(1, 41)
    wanted = x @ (w / s.repeat(256, 1)[:, :328]) / t[:, None]
    y = BUILT["sm_90"].run("divided_and_ragged", x=x, w=w, s=s, t=t)
    np.testing.assert_allclose(y.astype(float), wanted, rtol=2**-7, atol=1e-4)


@pytest.mark.parametrize(
    "fault",
    [
        ("load_scales(iteration + 1)", "load_scales(iteration)"),
        ("scale(first_row + i, j)", "scale(i, j)"),
        ("step > first_step", "step > 0"),
    ],
)
@pytest.mark.long
def test_the_check_catches_a_scale_out_of_place(fault):
    text = kernels("""
        k:
          arch: sm_90
          sizes: {M: 128, N: 16, K: 256}
          inputs: {x: "e4m3[M, K]", s: "f32[M, K // 64]", w: "e4m3[N, K]"}
          outputs: {y: "bf16[M, N]"}
          compute: y[m, n] = sum(x[m, k] * s[m, k // 64] * w[n, k])
          schedule: {tile: [128, 16, 128], warps: 4, cluster: 1}
    """)
    assert verdict(Built(text, Saboteur("sm_90", fault)).check("k")) == "failed"
