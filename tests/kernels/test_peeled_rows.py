"""Reductions along rows that start anywhere, and what a block loads once for all its rows."""

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from support import Built, Saboteur, kernels, plan_one, small_integers, watchful_cpu

SPEC = kernels("""
    moved:
      arch: [sm_80]
      inputs: {x: {type: "f16[9, 549]", outside: 0}, ids: "i32[7]", gain: "f16[549]", slots: "i64[7]"}
      outputs: {y: "f16[8, 549]"}
      compute: y[slots[m], n] = (x[ids[m], n] - max(abs(x[ids[m], j]))) * gain[n]
    band:
      arch: [sm_80]
      inputs: {x: "bf16[40, 97]", first: "i32[40]", last: "i64[40]"}
      outputs: {y: "f32[40]"}
      compute: y[m] = max(where(first[m] <= n <= last[m], x[m, n], -inf))
    causal:
      arch: [sm_80]
      inputs: {x: "f32[2, 40, 36]", gains: {type: "f32[3, 36]", outside: 0}, which: "i32[1]"}
      outputs: {y: "f32[2, 40]"}
      compute: y[h, t] = sum(where(u <= t, x[h, t, u], 0) * gains[which[0], u])
""")
MORE = kernels("""
    layer_norm:
      sizes: {M: {typical: 30000}, N: {typical: 113}}
      inputs: {x: "bf16[M, N]", gain: "f32[N]", bias: "bf16[N]"}
      outputs: {y: "bf16[M, N]"}
      compute: |
        c[m, n] = x[m, n] - mean(x[m, j])
        y[m, n] = c[m, n] * rsqrt(mean(c[m, j] ** 2) + 1e-5) * gain[n] + bias[n]
    through_a_ring:
      inputs: {x: {type: "f32[900, 1501]", outside: clamp}, ids: "i64[4100]", keep: "f32[1501]"}
      outputs: {y: "f16[4100, 1501]"}
      compute: y[m, n] = softmax(where(keep[n] > 0, x[ids[m], n], -inf), n)
    streamed:
      inputs: {x: "f16[300, 9001]", n: "i32[300]", slots: "i32[300]"}
      outputs: {y: "f32[400, 9001]"}
      compute: y[slots[m], k] = softmax(where(9001 - n[m] <= k, x[m, k], -inf), k)
      schedule: {threads: 128, tile: {k: 2048}, stages: 2}
    few_long_rows:
      inputs: {x: "bf16[20, 70001]"}
      outputs: {y: {type: "i8[20, 70001]", strides: [70006, 1]}, top: "f32[20]"}
      compute: |
        top[m] = max(abs(x[m, j]))
        y[m, n] = x[m, n] * 127 / top[m]
    in_place:
      inputs: {x: "f16[50, 301]", z: "f16[50, 303]"}
      outputs: {z: "f16[50, 303]"}
      ranges: {n: 301, j: 301}
      compute: z[m, n + 1] = z[m, n + 1] + x[m, n] * sum(x[m, j])
    rolled:
      inputs: {x: "f16[50, 301]", n: "i32[50]"}
      outputs: {y: "f32[50]", at: "i32[50]"}
      compute: |
        y[m] = min(where(k < n[m], x[m, k], 0))
        at[m] = argmax(where(k < n[m], x[m, k], -inf))
      schedule: {unroll: false}
""")
BUILT = Built(SPEC)


def test_rows_are_gathered_and_scattered_at_an_odd_pitch():
    x, gain = small_integers(9, 549), small_integers(549)
    x[[1, 2, 3], [0, 548, 300]] = 9, -8, 7
    ids, slots = np.array([1, 2, 3, 9, 0, 5, 8]), np.array([7, 0, 2, 3, -1, 4, 1])
    rows, got = np.vstack([x, 0 * gain])[ids], BUILT.run("moved", x=x, ids=ids, gain=gain, slots=slots)
    np.testing.assert_array_equal(got[slots[slots >= 0]], ((rows - abs(rows).max(1)[:, None]) * gain)[slots >= 0])
    variant = BUILT.plan("moved").steps[0].variants[0]
    assert variant.has_row_table and variant.resident and {each.width for each in variant.term_accesses} == {8}


def test_bounds_may_fall_in_a_rows_ends():
    x, (first, last) = small_integers(40, 97) - np.arange(97), np.random.default_rng(0).integers(-1, 99, (2, 40))
    first[:16], last[:16] = [*range(8), *range(89, 97)], 96
    is_live = (first[:, None] <= np.arange(97)) & (np.arange(97) <= last[:, None])
    got = BUILT.run("band", x=np.where(is_live, x, np.nan), first=first, last=last)
    np.testing.assert_array_equal(got, np.where(is_live, x, -np.inf).max(1))


def test_a_bound_that_is_an_index_and_a_gain_that_data_choose():
    x, gains = small_integers(2, 40, 36), small_integers(3, 36)
    np.testing.assert_array_equal(BUILT.run("causal", x=x, gains=gains, which=[2]), np.tril(x) @ gains[2])


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


@pytest.mark.parametrize(("rows", "terms"), [(80000, 160), (17000, 528), (5000, 2400), (2900, 4000)])
def test_a_block_loads_a_gain_once_for_many_rows(rows, terms):
    plan = plan_one(f"""
    inputs: {{x: "f16[{rows}, {terms}]", gain: "f16[{terms}]"}}
    outputs: {{y: "f16[{rows}, {terms}]"}}
    compute: y[m, n] = x[m, n] * rsqrt(mean(x[m, j] ** 2)) * gain[n]
    """)
    (side,) = (variant := plan.steps[0].variants[0]).tiling.sides
    assert (side.span if variant.resident else side.iterations) > 20 and side.blocks.constant > 95


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_check_passes(arch):
    for built in (Built(MORE, watchful_cpu(arch)), *[BUILT] * (arch == "sm_80")):
        built.assert_compiles_cleanly()
        for plan in built.module.plans:
            built.assert_passes(plan.kernel.name)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("moved", "number < head_ ?", "number <= head_ ?"),
        ("moved", "term + 2 * kVecSize <= terms", "term + kVecSize <= terms"),
        ("moved", "__syncthreads();  // The table of rows is whole.", ""),
        ("band", "(start <= e % kTerms)", "(start < e % kTerms)"),
    ],
)
def test_check_finds_a_fault(name, old, new):
    assert verdict(Built(SPEC, Saboteur("sm_80", (old, new))).check(name)) == "failed"
