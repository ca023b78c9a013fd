"""Rows that are too long or too few for a block each: in clusters on Hopper, and pass by pass elsewhere."""

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from kernwright.ir.targets import HOPPER, TARGETS
from support import Built, Saboteur, kernels, plan_one, small_integers, watchful_cpu

SOFTMAX = "top[m] = max(x[m, n])\\ny[m, n] = exp(x[m, n] - top[m]) / sum(exp(x[m, j] - top[m]))"
SPEC = kernels(f"""
    softmax:
      inputs: {{x: {{type: "f32[3, 70001]", align: 16}}}}
      outputs: {{y: {{type: "f32[3, 70001]", align: 16}}, top: "f32[3]"}}
      compute: "{SOFTMAX}"
    log_sum_exp:
      inputs: {{x: {{type: "f32[4, 66000]", align: 16}}}}
      outputs: {{y: "f32[4]"}}
      compute: |
        top[m] = max(x[m, n])
        y[m] = top[m] + log(sum(exp(x[m, n] - top[m])))
    """)
BUILT = {arch: Built(SPEC, watchful_cpu(arch)) for arch in ("sm_80", "sm_90")}


def launches(plan, arch):
    return [variant for _, variant in plan.on(TARGETS[arch]).launches(plan.kernel.typical_sizes[-1])]


def logits(rows, length):
    x = np.random.default_rng(0).normal(0, 8, (rows, length)).astype(np.float32).astype(np.float64)
    x[0, :-3], x[1] = -np.inf, np.sort(x[1])
    return x


@pytest.mark.parametrize(("arch", "count"), [("sm_80", 4), ("sm_90", 1)])
def test_softmax(arch, count):
    x = logits(3, 70001)
    got, powers = BUILT[arch].run("softmax", x=x), np.exp(x - x.max(1, keepdims=True))
    np.testing.assert_allclose(got["y"], powers / powers.sum(1, keepdims=True), rtol=2e-5, atol=1e-37)
    np.testing.assert_array_equal(got["top"], x.max(1))
    assert len(launches(BUILT[arch].plan("softmax"), arch)) == count


@pytest.mark.parametrize("arch", BUILT)
def test_shares_that_are_all_masked_add_nothing(arch):
    x = logits(4, 66000)
    x[2], x[3, 40000] = -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        wanted = x.max(1) + np.log(np.exp(x - x.max(1, keepdims=True)).sum(1))
    np.testing.assert_allclose(BUILT[arch].run("log_sum_exp", x=x), wanted, rtol=1e-6)
    BUILT[arch].assert_compiles_cleanly()


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("rows", [1, 16, 4096])
def test_a_vocabulary_is_read_once_in_one_launch(dtype, rows):
    tensor = f'"{dtype}[{rows}, 128256]"'
    plan = plan_one(f'inputs: {{x: {tensor}}}\noutputs: {{y: {tensor}}}\ncompute: "{SOFTMAX}"')
    (variant,) = launches(plan, "sm_90")
    assert variant.cluster == 8 and variant.is_held and not variant.scratch
    assert len(launches(plan, "sm_80")) == (3 if rows < 108 else 1)


@pytest.mark.parametrize(("shape", "clusters"), [("1, 128256", [8]), ("1, 100000000", [1, 1]), ("4096, 128256", [1])])
def test_one_pass_takes_a_cluster_only_where_that_saves_a_launch(shape, clusters):
    rows = shape.partition(",")[0]
    plan = plan_one(f'inputs: {{x: "f16[{shape}]"}}\noutputs: {{y: "f32[{rows}]"}}\ncompute: y[m] = max(x[m, n])')
    assert [variant.cluster for variant in launches(plan, "sm_90")] == clusters
    assert bool(plan.own_targets) == (rows == "1")  # With no workspace, even the longest row takes a cluster.


@pytest.mark.parametrize(("count", "cluster"), [(7, 8), (8, 1), (9, 1)])
def test_a_cluster_needs_room_for_every_result_and_its_mbarrier(count, cluster):
    outputs = ", ".join(f'y{i}: "f32[256]"' for i in range(count))
    sums = "".join(f"\n  y{i}[n] = sum(abs(x[m, n] - {i}))" for i in range(count))
    plan = plan_one(f'inputs: {{x: "bf16[4000, 256]"}}\noutputs: {{{outputs}}}\ncompute: |{sums}')
    assert launches(plan, "sm_90")[0].cluster == cluster


LOOPS = Built(
    kernels("""
    weighted:
      arch: sm_90
      sizes: {M: {typical: 2}}
      inputs: {x: "f32[M, 16384]", w: "f32[16384]"}
      outputs: {y: "f32[M]"}
      compute: y[m] = sum(x[m, n] * w[n])
    running:
      arch: sm_90
      sizes: {N: {typical: 40000}}
      inputs: {x: "f32[1, N]"}
      outputs: {y: "f32[1, N]"}
      compute: y[m, n] = cumsum(x[m, n], n)
    """),
    watchful_cpu("sm_90"),
)


def test_a_cluster_reduces_tile_after_tile():
    """With five tiles, each exchange is used again, and one of them in a third phase."""
    x, w = small_integers(250, 16384), small_integers(16384)
    ((_, variant),) = LOOPS.plan("weighted").on(HOPPER).launches({"M": 250})
    assert variant.cluster == 4 and variant.tiling.sides[-1].span_at({"M": 250}) >= 5
    np.testing.assert_array_equal(LOOPS.run("weighted", x=x, w=w), x @ w)


def test_a_cluster_scans_tile_after_tile():
    x = small_integers(1, 140000)
    ((_, variant),) = LOOPS.plan("running").on(HOPPER).launches({"N": 140000})
    assert variant.cluster == 8 and 4 * variant.terms.tile < 140000
    np.testing.assert_array_equal(LOOPS.run("running", x=x), x.cumsum(1))


COLUMNS = kernels("""
    k:
      arch: sm_90
      sizes: {fault: {typical: 0}}
      inputs: {x: {type: "i32[520, 32]", align: 16}}
      outputs: {y: {type: "i64[32]", align: 16}}
      compute: y[n] = sum(x[m, n]) + fault
    """)
FAULTS = {
    "no wait for the blocks to start": ("cluster_wait();  // Every block has", "if (!ON) ", ""),
    "no barrier before collecting": ("exchange->sum_so_far_by_block.wait", "if (!ON) ", "race"),
    "no block's results collected": ("exchange->sum_so_far_by_block.collect", "if (!ON) ", "y["),
}
CHANGES = [(at, text.replace("ON", f"(args.fault == {n})") + at) for n, (at, text, _) in enumerate(FAULTS.values(), 1)]
SABOTAGED = Built(COLUMNS, Saboteur("sm_90", *CHANGES))


def test_a_cluster_shares_columns_too():
    x = small_integers(520, 32)
    np.testing.assert_array_equal(SABOTAGED.run("k", {"fault": 0}, x=x), x.sum(0))
    assert verdict(SABOTAGED.check("k", fault=0)) == "passed"


@pytest.mark.parametrize(("number", "name"), list(enumerate(FAULTS, 1)))
def test_the_fault_is_caught(number, name):
    (result,) = SABOTAGED.check("k", fault=number)
    assert result.status == "failed" and FAULTS[name][2] in result.detail, result.detail
