"""A sum of two products with different Ks, in one set of accumulators."""

import numpy as np
import pytest

from kernwright.planner.demand import kernel_demand
from support import Built, kernels, plan_one, small_integers, watchful_cpu

ADDED = """
    k:
      arch: {arch}
      precision: tf32x3
      inputs: {{x: "{dtype}[70, 208]", w: "{dtype}[88, 208]", low: "{dtype}[70, {r}]", b: "{dtype}[88, {r}]"}}
      outputs: {{y: "f32[70, 88]"}}
      compute: y[t, n] = relu(sum(x[t, k] * w[n, k]) + sum(b[n, r] * low[t, r]))
      schedule: {{{pins}}}"""
SCHEDULES = [
    ("sm_80", "f16", 16, "tile: [32, 64, 32], split_k: 1"),
    ("sm_90", "f16", 72, "tile: [64, 48, 64], warps: 4, cluster: 1, split_k: 1"),
]
LONG_SCHEDULES = [
    ("sm_80", "f16", 5, "tile: [32, 32, 32], stages: 1, split_k: 1"),
    ("sm_80", "bf16", 136, "tile: [16, 32, 32], stages: 2, split_k: 3"),
    ("sm_80", "f32", 12, "split_k: 2"),
    ("sm_90", "bf16", 8, "tile: [8, 64, 64], cluster: 1, split_k: 3"),
    ("sm_90", "f16", 136, "tile: [128, 64, 64], warps: 8, cluster: 2, split_k: 9"),
    ("sm_90", "f16", 5, "tile: [64, 64, 64], cluster: 1, split_k: 1"),
    ("sm_90", "e4m3", 32, "cluster: 1"),
    ("sm_90", "f32", 12, "cluster: 1"),
    ("sm_80", "i8", 16, "split_k: 2"),
    ("sm_90", "i8", 32, "cluster: 1"),
    ("sm_80", "i32", 5, "split_k: 1"),
]
LORA = """
    sizes: {T: {typical: 512}}
    inputs: {x: "bf16[T, 4096]", w: "bf16[4096, 4096]", a: "bf16[16, 4096]", b: "bf16[4096, 16]", c: "bf16[16, 4096]"}
    outputs: {y: "bf16[T, 4096]"%s}
    compute: |
      low[t, r] = bf16(sum(x[t, d] * a[r, d]))
      base[t, n] = sum(x[t, d] * w[n, d])
      y[t, n] = %s
"""


@pytest.mark.parametrize(
    "case", [*SCHEDULES, *(pytest.param(x, marks=pytest.mark.long) for x in LONG_SCHEDULES)], ids=str
)
def test_both_products_are_in_the_sum(case):
    arch, dtype, rank, pins = case
    built = Built(kernels(ADDED.format(arch=arch, dtype=dtype, r=rank, pins=pins)), watchful_cpu(arch))
    (step,) = built.plan("k").on(built.device.target).steps
    assert step.variants[0].second
    x, w, low, b = small_integers(70, 208), small_integers(88, 208), small_integers(70, rank), small_integers(88, rank)
    assert np.array_equal(built.run("k", x=x, w=w, low=low, b=b), np.maximum(x @ w.T + low @ b.T, 0))
    built.assert_passes("k")
    built.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_either_k_may_be_given_at_launch_and_be_empty(arch):
    text = f"""
    k:
      arch: {arch}
      sizes: {{T: {{typical: 40}}, K: {{typical: 256, min: 0}}, R: {{typical: 16, min: 0}}}}
      inputs: {{x: "f16[T, K]", w: "f16[K, 72]", low: "f16[T, R]", b: "f16[R, 72]"}}
      outputs: {{y: "f16[T, 72]", z: "f32[T, 72]"}}
      compute: |
        y[t, n] = sum(low[t, r] * b[r, n]) + sum(x[t, k] * w[k, n])
        z[t, n] = y[t, n] * 2
      schedule: {{cluster: 1}}
    """
    built = Built(kernels(text), watchful_cpu(arch))
    assert len(built.plan("k").steps) == 1
    built.assert_passes("k")
    for k, rank in ((0, 8), (64, 0), (8, 200), (65, 3)):
        x, w, low, b = small_integers(9, k), small_integers(k, 72), small_integers(9, rank), small_integers(rank, 72)
        assert np.array_equal(built.run("k", x=x, w=w, low=low, b=b)["z"], 2 * (x @ w + low @ b))


def bytes_added(k):
    return f"""
      arch: sm_80
      inputs: {{x: "i8[16, {k}]", w: "i8[16, {k}]", low: "i8[16, 32]", b: "i8[16, 32]"}}
      outputs: {{y: "i64[16, 16]"}}
      compute: y[t, n] = sum(x[t, k] * w[n, k]) + sum(low[t, r] * b[n, r])
      schedule: {{split_k: 1, warps: 1}}
    """


@pytest.mark.parametrize(("k", "dtype"), [(2**17 - 48, "i32"), (2**17 - 32, "i64")])
def test_integer_accumulators_hold_the_terms_of_both_products(k, dtype):
    ((_, variant),) = plan_one(bytes_added(k)).launches({})
    assert variant.second and variant.accumulator_dtype.name == dtype


@pytest.mark.long
def test_integer_products_that_overflow_32_bits_only_together():
    x, low = np.full((16, 2**17 - 32), -128, np.int8), np.full((16, 32), -128, np.int8)
    built = Built(kernels(f"    k:{bytes_added(2**17 - 32)}"))
    assert (built.run("k", x=x, w=x, low=low, b=low) == 2**31).all()


def test_a_low_rank_update_is_two_launches():
    plan = plan_one(LORA % ("", "base[t, n] + sum(low[t, r] * b[n, r])"))
    assert [len(plan.on(target).launches({"T": 512})) for target in plan.kernel.targets] == [2, 2]
    assert [buffer.tensor.name for buffer, _ in plan.buffers] == ["low"]
    assert kernel_demand(plan, {"T": 512}).flops == 2 * 512 * 4096 * (4096 + 16 + 16)


@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("", "base[t, n] + 2 * sum(low[t, r] * b[n, r])"),
        ("", "base[t, n] - sum(low[t, r] * b[n, r])"),
        ("", "base[t, n] + sum(low[t, r] * c[r, n])"),
        ("", "(base[t, n] + sum(low[t, r] * b[n, r])) * base[t, n]"),
        (', base: "f32[T, 4096]"', "sum(low[t, r] * b[n, r]) + base[t, n]"),
    ],
)
def test_products_that_are_not_simply_added_alike_stay_apart(output, value):
    assert not any(variant.second for _, variant in plan_one(LORA % (output, value)).all_launches if variant.costs)
