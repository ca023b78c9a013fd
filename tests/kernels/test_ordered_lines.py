"""Top-k masks, and scans that scatter, share an operand or have an odd pitch."""

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from ranked_rows import best_first, hard_rows
from support import Built, Saboteur, kernels, plan_one, small_integers

MASK = """
    mask:
      arch: sm_80
      inputs: {x: "%(T)s[8, %(N)d]"}
      outputs: {y: "%(T)s[8, %(N)d]"}
      ranges: {c: 20}
      compute: |
        best[m, c] = argtopk(x[m, j], c)
        y[m, n] = where(x[m, n] < x[m, best[m, %(rank)d]], -100, x[m, n])
"""
SCANS = """
    along:
      arch: sm_80
      inputs: {x: "f32[700, 49]", gain: "f32[49]", slots: "i64[700]"}
      outputs: {y: "f32[900, 49]"}
      compute: y[slots[m], n] = cumsum(x[m, n] * gain[n], n)
"""
DOWN = """
    down:
      arch: sm_80
      inputs: {x: "f16[600, 67]", y: "f16[600, 67]", slots: "i32[600]"}
      outputs: {z: "f16[700, 67]"}
      compute: z[slots[m], n] = cumsum(x[m, n], m) - y[m, n]
"""
ODD_MASK = MASK % {"T": "bf16", "N": 161, "rank": 19}
BUILT = Built(kernels(ODD_MASK + SCANS))


def assert_masks(built, length, rank):
    x = hard_rows(length)
    x[5], x[6] = np.random.default_rng(0).permutation(length) % 256, -(np.arange(length) % 256)  # Exact in bf16.
    x[6, 1:16:4] = np.nan
    least = np.take_along_axis(x, best_first(x)[:, [rank]], 1)
    np.testing.assert_array_equal(built.run("mask", x=x).astype(float), np.where(x < least, -100, x))
    assert [variant.label for _, variant in built.plan("mask").launches({})] == ["selection"]


def test_a_mask_keeps_ties_and_nans():
    assert_masks(BUILT, 161, 19)


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "length", "rank"),
    [("f16", 20, 19), ("f16", 2100, 0), ("bf16", 5001, 6), ("f32", 97, 13), ("f32", 1000, 19)],
)
def test_a_mask_has_any_length_and_rank(dtype, length, rank):
    built = Built(kernels(MASK % {"T": dtype, "N": length, "rank": rank}))
    assert_masks(built, length, rank)
    built.assert_passes("mask")


@pytest.mark.parametrize(
    ("value", "steps"),
    [
        ("where(x[m, n] >= x[m, best[m, 3]], x[m, n], 0)", 1),
        ("1 / x[m, best[m, 3]] + x[m, n]", 2),  # The sign of a zero would show.
        ("where(n == best[m, 3], x[m, n], 0)", 2),
        ("where(x[m, n] < w[m, best[m, 3]], x[m, n], 0)", 2),
    ],
)
def test_only_a_comparison_with_the_ranked_term_goes_without_places(value, steps):
    plan = plan_one(f"""
    inputs: {{x: "f32[8, 100]", w: "f32[8, 100]"}}
    outputs: {{y: "f32[8, 100]"}}
    ranges: {{c: 4}}
    compute: |
      best[m, c] = argtopk(x[m, j], c)
      y[m, n] = {value} + w[m, n]
    """)
    assert len(plan.steps) == steps


def test_a_scan_scatters_odd_rows_in_the_launch_that_holds_their_gain():
    x, gain, slots = small_integers(700, 49), small_integers(49), np.random.default_rng(0).permutation(900)[:700]
    np.testing.assert_array_equal(BUILT.run("along", x=x, gain=gain, slots=slots)[slots], (x * gain).cumsum(1))
    ((_, variant),) = BUILT.plan("along").launches({})
    assert ([each.name for each in variant.shifted], [each.name for each in variant.held]) == (["x", "y"], ["gain"])


@pytest.mark.long
@pytest.mark.parametrize(("spec", "name"), [(ODD_MASK, "mask"), (SCANS, "along"), (DOWN, "down")], ids=list("mad"))
def test_check_passes(spec, name):
    built = Built(kernels(spec))
    built.assert_passes(name)
    built.assert_compiles_cleanly()


@pytest.mark.parametrize(
    ("spec", "name", "old", "new", "reason"),
    [
        pytest.param(ODD_MASK, "mask", "term_of(u) + e < terms", "true", "y[", id="padding"),
        pytest.param(DOWN, "down", "tail + e < length", "tail + e < 0", "z[", id="no tail", marks=pytest.mark.long),
    ],
)
def test_the_fault_is_caught(spec, name, old, new, reason):
    results = Built(kernels(spec), Saboteur("sm_80", (old, new))).check(name)
    assert verdict(results) == "failed"
    assert any(reason in result.detail for result in results)
