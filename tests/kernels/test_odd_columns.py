"""Reductions over the middle axis, or over the outer and the inner one, of a tensor whose pitch is odd."""

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from support import Built, Saboteur, kernels, plan_one, small_integers, watchful_cpu

SPEC = kernels("""
    pooled:
      arch: [sm_80]
      inputs: {x: "f16[109, 37, 35]", n: "i32[109]"}
      outputs: {y: "f32[109, 35]"}
      compute: y[b, d] = sum(where(k < n[b], x[b, k, d], 0))
""")
MORE = kernels("""
    weighed:
      sizes: {B: {typical: 90}, K: {typical: 70}, D: {typical: 513}}
      inputs: {x: "bf16[B, K, D]", z: "f32[B, K, D]", w: "f32[B, K]"}
      outputs: {y: "f32[B, D]", top: "bf16[B, D]", at: "i32[B, D]"}
      compute: |
        y[b, d] = sum(x[b, k, d] * z[b, k, d] * w[b, k])
        top[b, d] = max(x[b, k, d])
        at[b, d] = argmin(z[b, k, d])
    over_channels:
      inputs: {x: "u8[200, 40, 15, 15]", n: "i64[200]"}
      outputs: {y: "i32[200, 15, 15]"}
      compute: y[b, h, w] = sum(where(c >= n[b], x[b, c, h, w], 0))
    by_channel:
      sizes: {B: {typical: 64}}
      inputs: {x: "f16[B, 90, 177]"}
      outputs: {y: "f32[90]", top: "f16[90]"}
      compute: |
        y[c] = mean(x[b, c, i])
        top[c] = max(abs(x[b, c, i]))
""")
BUILT = Built(SPEC)


def test_columns_are_summed_in_the_aligned_vectors_that_cover_them():
    x, n = small_integers(109, 37, 35), np.arange(109) % 36 + 37 * (np.arange(109) == 108)
    is_live = (np.arange(37) < n[:, None])[..., None]
    np.testing.assert_array_equal(BUILT.run("pooled", x=np.where(is_live, x, np.nan), n=n), (x * is_live).sum(1))
    assert [each.width for each in BUILT.plan("pooled").steps[0].variants[0].covered] == [8]
    BUILT.assert_compiles_cleanly()


def test_runs_of_terms_are_reduced_as_rows():
    plan = plan_one('inputs: {x: "f16[64, 90, 177]"}\noutputs: {y: "f32[90]"}\ncompute: y[c] = sum(x[b, c, i])')
    (_, first), _ = plan.launches({})
    assert [each.width for each in first.skewed] == [8] and plan.can_go_without_workspace


@pytest.mark.long
def test_check_passes():
    built = Built(MORE, watchful_cpu("sm_90"))
    built.assert_compiles_cleanly()
    for plan in built.module.plans:
        assert any(each.covered or each.skewed for _, each in plan.launches(plan.kernel.typical_sizes[-1]))
        built.assert_passes(plan.kernel.name)
    BUILT.assert_passes("pooled")


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new"), [("row - skew < results", "row < results"), ("first + kCount <= end", "first < end")]
)
def test_check_finds_a_fault(old, new):
    assert verdict(Built(SPEC, Saboteur("sm_80", (old, new))).check("pooled")) == "failed"
