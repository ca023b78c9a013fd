"""Gated pairs, few rows, long sums and operands that lie badly."""

import numpy as np
import pytest

from kernwright.ir.targets import TARGETS
from support import Built, kernels, plan_one, small_integers

PAIRS = {
    "two_weights": ("x[m, k] * w[0, n, k]", "w[1, n, j] * x[m, j]", (2, 24, 40), lambda w: w),
    "halves": ("x[m, k] * w[n, k]", "x[m, k] * w[n + 24, k]", (48, 40), lambda w: (w[:24], w[24:])),
    "interleaved": ("x[m, k] * w[k, 2 * n]", "x[m, k] * w[k, 2 * n + 1]", (40, 48), lambda w: (w.T[::2], w.T[1::2])),
}
TEXT = "".join(
    f"""
    {name}:
      inputs: {{x: "f16[19, 40]", w: "f16{list(shape)}"}}
      outputs: {{y: "f32[19, 24]"}}
      ranges: {{n: 24}}
      compute: y[m, n] = sum({value}) * relu(sum({gate}))"""
    for name, (value, gate, shape, _) in PAIRS.items()
)
BUILT = Built(
    kernels(
        TEXT
        + """
    through_a_temporary:
      inputs: {x: "f16[19, 40]", w: "f16[48, 40]"}
      outputs: {y: "f32[19, 24]"}
      ranges: {n: 24}
      compute: |
        t[m, j] = sum(x[m, k] * w[j, k])
        y[m, n] = t[m, n] * relu(t[m, n + 24])
    two_layouts:
      inputs: {x: "f16[19, 40]", w: "f16[24, 40]"}
      outputs: {y: "f16[19, 24]", transposed: "f32[24, 19]"}
      compute: |
        y[m, n] = sum(x[m, k] * w[n, k]) + relu(sum(x[m, k] * w[23 - n, k]))
        transposed[i, j] = 2 * y[j, i]
    few_rows:
      arch: sm_80
      sizes: {M: {typical: 4}, N: {typical: 4096}, K: {typical: 4096, multiple_of: 8}}
      inputs: {x: "bf16[M, K]", w: "bf16[N, K]", bias: "f32[N]"}
      outputs: {y: "f32[M, N]"}
      compute: y[m, n] = sum(x[m, k] * w[n, k]) + bias[n]
    long_sums:
      arch: sm_80
      sizes: {M: {typical: 32}, K: {typical: 65536}}
      inputs: {a: "f16[K, 32]", b: "f16[M, K]"}
      outputs: {c: "f32[M, 32]"}
      compute: c[m, n] = sum(a[k, n] * b[m, k]) + 1
      schedule: {tile: [32, 32, 128]}
    odd_k:
      arch: sm_80
      sizes: {M: {typical: 4096}, N: {typical: 4096}, K: {typical: 4097}}
      inputs: {a: "f16[M, K]", b: "i8[K, N]"}
      outputs: {c: "f32[M, N]"}
      compute: c[m, n] = sum(a[m, k] * b[k, n])
      schedule: {tile: [128, 128, 32]}
    """
    )
)


@pytest.mark.parametrize("name", [*PAIRS, "through_a_temporary"])
def test_a_gated_pair_is_one_launch(name):
    *_, shape, parted = PAIRS.get(name, PAIRS["halves"])
    x, w = small_integers(19, 40), small_integers(*shape)
    value, gate = parted(w)
    np.testing.assert_array_equal(BUILT.run(name, x=x, w=w), (x @ value.T) * np.maximum(x @ gate.T, 0))
    assert len(BUILT.plan(name).launches({})) == 1


def test_an_output_in_a_second_layout_shares_the_products():
    x, w = small_integers(19, 40), small_integers(24, 40)
    wanted = 2 * (w @ x.T + np.maximum(w[::-1] @ x.T, 0))
    np.testing.assert_array_equal(BUILT.run("two_layouts", x=x, w=w)["transposed"], wanted)
    assert [len(variant.accumulators) for _, variant in BUILT.plan("two_layouts").launches({})] == [2]


def test_a_pinned_tile_with_no_room_for_a_pair_takes_one_product_at_a_time():
    plan = plan_one("""
        inputs: {x: "f16[512, 64]", v: "f16[512, 64]", w: "f16[512, 64]"}
        outputs: {y: "f16[512, 512]"}
        compute: y[m, n] = sum(x[m, k] * v[n, k]) * sum(x[m, k] * w[n, k])
        schedule: {tile: [128, 256, 32]}
    """)
    assert [step.variants[0].pins["tile"] for step in plan.steps] == [[128, 256, 32]] * 2


def test_pins_that_fit_only_32_bit_accumulators_hold_wherever_those_do():
    (step,) = plan_one("""
        arch: sm_80
        sizes: {K: {typical: 8192}}
        inputs: {x: "i8[512, K]", w: "i8[512, K]"}
        outputs: {y: "i64[512, 512]"}
        compute: y[m, n] = sum(x[m, k] * w[n, k])
        schedule: {tile: [128, 256, 64], split_k: 1}
    """).steps
    assert step.variant_at({"K": 131056}).pins["tile"] == [128, 256, 64]
    assert step.variant_at({"K": 131072}).accumulator_dtype.name == "i64"


def test_few_rows_share_k_among_warps_and_need_no_workspace():
    x, w, bias = small_integers(3, 840), small_integers(70, 840), small_integers(70)
    np.testing.assert_array_equal(BUILT.run("few_rows", x=x, w=w[:68], bias=bias[:68]), x @ w[:68].T + bias[:68])
    plan = BUILT.plan("few_rows")
    ((_, variant),) = plan.launches(plan.kernel.typical_sizes[0])
    assert variant.shape.slices > 1 and not variant.scratch


@pytest.mark.parametrize(("m", "k", "launches"), [(32, 4000, 2), (128, 8, 2), (32, 0, 2), (129, 72, 1), (32, 71, 1)])
def test_long_sums_are_split_only_while_the_outputs_are_few(m, k, launches):
    a, b = small_integers(k, 32), small_integers(m, k)
    np.testing.assert_array_equal(BUILT.run("long_sums", a=a, b=b), b @ a + 1)
    assert len(BUILT.plan("long_sums").launches({"M": m, "K": k})) == launches


def test_the_workspace_of_a_split_stops_growing():
    kernel = BUILT.plan("long_sums").kernel
    needs = [BUILT.library.workspace_bytes(kernel, {"M": m, "K": 64}) for m in (0, 1, 127, 128, 129, 10**9)]
    assert needs == sorted(needs) and needs[0] == 0 and needs[2] < needs[3] == needs[5]


def test_large_operands_that_lie_badly_are_packed_first():
    a, b = small_integers(37, 69), small_integers(69, 48)
    np.testing.assert_array_equal(BUILT.run("odd_k", a=a, b=b), a @ b)
    *copies, (_, product) = BUILT.plan("odd_k").on(TARGETS["sm_80"]).launches({"M": 37, "N": 48, "K": 69})
    assert len(copies) == 2 and [(each.dtype.name, each.width) for each in product.staged] == [("f16", 8)] * 2


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()
