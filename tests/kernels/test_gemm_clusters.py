"""Hopper's kernel away from large shapes: clusters that share K, or loads along either side, and swapped operands."""

import numpy as np
import pytest

from kernwright.ir.targets import HOPPER
from kernwright.planner.kernels import candidates
from support import Built, diagnostics, kernels, plan_one, plan_text, small_integers, watchful_cpu

LINEAR = """
    {name}:
      inputs: {{x: "f16[{m}, {k}]", w: "f16[{n}, {k}]", bias: "f16[{n}]", y: "f16[{m}, {n}]"}}
      outputs: {{y: "f16[{m}, {n}]"}}
      compute: y[m, n] = relu(sum(x[m, k] * w[n, k]) + bias[n]) + y[m, n]
      schedule: {{{pins}}}"""
FORMS = {
    "decode": (5, 136, 328, "tile: [8, 64, 64], cluster: 1, split_k: 3"),
    "split_and_shared": (150, 101, 200, "tile: [128, 48, 64], warps: 8, cluster: [1, 2], split_k: 2, stages: 2"),
    "swapped": (170, 136, 72, "tile: [80, 64, 64], cluster: [2, 1], split_k: 1"),
}
LONG_FORMS = {
    "eight_rows": (7, 200, 136, "tile: [8, 128, 64], warps: 8, cluster: 1, split_k: 1"),
    "shared_rows": (300, 232, 136, "tile: [128, 96, 64], warps: 4, cluster: [1, 2], split_k: 1"),
    "idle_blocks": (33, 70, 136, "tile: [48, 64, 64], cluster: 1, split_k: 8"),
    "seven": (70, 264, 520, "tile: [64, 144, 64], cluster: 1, split_k: 7"),
    "wide": (130, 250, 200, "tile: [128, 192, 64], cluster: 2, split_k: 2, stages: 2"),
    "swapped_and_split": (150, 300, 264, "tile: [80, 256, 64], cluster: 2, split_k: 4"),
    "two_launches": (20, 70, 648, "tile: [32, 64, 64], cluster: 2, split_k: 5"),
}
DTYPES = {
    "bytes": ("u8", "i8", "i32", "f32"),
    "fp8": ("e4m3", "e5m2", "bf16", "f32"),
    "triple": ("f32", "f32", "f32", "tf32x3"),
}
OTHERS = """
    gated:
      each: {R: [16, 64]}
      sizes: {M: {typical: 16}, K: {typical: 512, multiple_of: 8}}
      inputs: {x: "bf16[2, M, K]", g: "bf16[2, K, 72]", u: "bf16[2, K, 72]", s: "f32[M]"}
      outputs: {y: "bf16[2, M, 72]", z: "e4m3[2, 72, M]"}
      compute: |
        h[b, m, n] = silu(sum(x[b, m, k] * g[b, k, n])) * sum(x[b, m, k] * u[b, k, n])
        y[b, m, n] = h[b, m, n] * s[m]
        z[b, n, m] = where(m < n, h[b, m, n], 0)
      schedule: {tile: [R, 64, 64], cluster: 1, split_k: 3}
""" + "".join(
    f"""
    {name}:
      precision: {precision}
      inputs: {{a: "{a}[21, 400]", b: "{b}[96, 400]"}}
      outputs: {{c: "{c}[21, 96]"}}
      compute: c[m, n] = sum(a[m, k] * b[n, k])
      schedule: {{cluster: 1, split_k: 3}}"""
    for name, (a, b, c, precision) in DTYPES.items()
)


def built(forms, others=""):
    text = "".join(LINEAR.format(name=name, m=m, n=n, k=k, pins=pins) for name, (m, n, k, pins) in forms.items())
    return Built("arch: sm_90\n" + kernels(text + others), watchful_cpu("sm_90"))


QUICK, LONG = built(FORMS), built(LONG_FORMS, OTHERS)
PROJECTION = """
    arch: sm_90
    inputs: {x: "bf16[ROWS, 4096]", w: "bf16[COLUMNS, 4096]"}
    outputs: {y: "bf16[ROWS, COLUMNS]"}
    compute: y[m, n] = sum(x[m, k] * w[n, k])
"""


def projection(m, n=4096, pins="{}"):
    return PROJECTION.replace("ROWS", str(m)).replace("COLUMNS", str(n)) + f"    schedule: {pins}"


def variant(plan):
    return plan.on(HOPPER).steps[0].variants[0]


@pytest.mark.parametrize("name", [*FORMS, *(pytest.param(name, marks=pytest.mark.long) for name in LONG_FORMS)])
def test_each_form_is_exact(name):
    spec, (m, n, k, _) = QUICK if name in FORMS else LONG, (FORMS | LONG_FORMS)[name]
    x, w, bias, y = small_integers(m, k), small_integers(n, k), small_integers(n), small_integers(m, n, seed=1)
    np.testing.assert_array_equal(spec.run(name, x=x, w=w, bias=bias, y=y), np.maximum(x @ w.T + bias, 0) + y)
    assert variant(spec.plan(name)).template == "gemm/wgmma.cu.j2"
    assert bool(variant(spec.plan(name)).after) == (name == "two_launches")


def test_check_knows_what_a_cluster_writes():
    QUICK.assert_passes("decode")


def test_a_transposed_output_and_operand_move_by_tma():
    swapped = variant(QUICK.plan("swapped"))
    assert swapped.route.is_transposed and swapped.bulk_loads and swapped.bulk_stores


def test_they_compile_cleanly():
    QUICK.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize("name", [*DTYPES, "gated_16", "gated_64"])
def test_a_cluster_shares_k_for_each_dtype_and_for_batches_of_gated_pairs(name):
    assert variant(LONG.plan(name)).shape.cluster_splits == 3
    LONG.assert_passes(name)
    LONG.assert_compiles_cleanly()


@pytest.mark.parametrize("m", [2, 8, 16, 32, 48])
def test_a_decode_tile_has_no_rows_to_spare_and_needs_no_workspace(m):
    chosen = variant(plan_one(projection(m, pins="{cluster: 1}")))
    assert chosen.pins["tile"][0] <= max(m, 8) and not chosen.after and not chosen.scratch
    assert chosen.tiling.blocks.constant * chosen.cluster >= 0.7 * HOPPER.sms


@pytest.mark.parametrize(("m", "n"), [(128, 4096), (513, 4096), (64, 1024), (200, 1024)])
def test_few_rows_fill_the_chip_in_one_wave(m, n):
    chosen = variant(plan_one(projection(m, n)))
    clusters = chosen.tiling.blocks.constant
    assert 0.7 * HOPPER.sms <= clusters * chosen.cluster and clusters <= HOPPER.resident_clusters(chosen.cluster)


def test_the_clusters_that_fit_are_those_that_were_reported():
    assert [HOPPER.resident_clusters(blocks) for blocks in (1, 2, 3, 4, 6, 8)] == [132, 66, 39, 30, 17, 15]


@pytest.mark.parametrize("m", [8, 200])
def test_pins_give_every_candidate(m):
    plan = plan_one(projection(m, 1024))
    found = [pins for pins in candidates(plan, plan.steps[0], {}, HOPPER) if "cluster" in pins]
    pinned = [variant(plan_one(projection(m, 1024, pins))) for pins in found]
    assert [each.pins for each in pinned] == found
    assert any(each.shape.cluster_splits > 1 for each in pinned)


@pytest.mark.parametrize(
    ("pins", "shared"),
    [
        ("tile: [128, 128, 64], cluster: 2", "w"),
        ("tile: [128, 128, 64], cluster: [2, 1]", "w"),
        ("tile: [128, 128, 64], cluster: [1, 2]", "x"),
        ("tile: [32, 128, 64], cluster: 2", "x"),
        ("tile: [32, 128, 64], cluster: [2, 1]", "w"),
    ],
)
def test_a_cluster_pin_says_which_operand_is_shared(pins, shared):
    reasons = variant(plan_one(projection(256, pins=f"{{{pins}}}"))).reasons
    assert f"pairs of blocks in a cluster share each load of {shared}" in reasons


@pytest.mark.parametrize(("pin", "fix"), [("[2, 2]", "[2, 1]"), ("[1, 4]", "[1, 2]"), ("[2]", "[2, 1]")])
def test_a_cluster_that_is_too_large_is_refused_with_one_that_fits(pin, fix):
    (fault,) = diagnostics(plan_one, projection(256, pins=f"{{cluster: {pin}}}"))
    assert fault.fix == f"use `cluster: {fix}`"


def test_a_cluster_of_one_block_suits_every_target():
    text = kernels("k:" + projection(256, pins="{cluster: [1, 1]}").replace("sm_90", "sm_80"))
    assert plan_text(text).plans[0].steps[0].variants[0].cluster == 1
