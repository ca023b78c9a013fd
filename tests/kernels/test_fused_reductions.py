"""What shares a reduction's launch: a map of the same inputs, and reductions of groups of its terms."""

import numpy as np
import pytest

from bench.report.peer_source import PeerSource
from bench.report.workloads import read_workloads
from kernwright.checking.reports import verdict
from kernwright.ir.targets import TARGETS
from support import Built, Saboteur, kernels, plan_one, small_integers

SPEC = kernels("""
    gradient:
      arch: sm_80
      sizes: {M: {typical: 4096}}
      inputs: {dy: "f16[M, 37]", y: "f16[M, 37]"}
      outputs: {dy: "f16[M, 37]", db: "f32[37]"}
      compute: |
        dy[m, n] = where(y[m, n] > 0, dy[m, n], 0)
        db[n] = sum(dy[m, n] + 1)
    rows:
      arch: sm_80
      inputs: {x: "f32[2, 70001]"}
      outputs: {y: "f32[2, 70001]", top: "f32[2]"}
      compute: |
        y[m, n] = 2 * x[m, n]
        top[m] = max(x[m, n])
    groups:
      arch: sm_80
      sizes: {M: {typical: 64}}
      inputs: {x: "f32[M, 352]"}
      outputs: {q: "f32[M, 352]", low: "f32[11, M]", reach: "f32[M, 11]", top: "f32[M]"}
      ranges: {i: 32}
      compute: |
        top[m] = max(x[m, j])
        y[m, n] = x[m, n] - top[m]
        low[g, m] = min(y[m, 32 * g + i])
        reach[m, g] = sum(y[m, 32 * g + i] - low[g, m])
        q[m, n] = y[m, n] * reach[m, n // 32] - low[n // 32, m]
    """)
BUILT = Built(SPEC)
NORM = """
    inputs: {x: "bf16[4096, 7168]", gain: "bf16[7168]"}
    outputs: {q: "e4m3[4096, 7168]", s: "f32[4096, 7168 // GROUP]"}
    ranges: {i: GROUP}
    compute: |
      y[m, n] = x[m, n] * rsqrt(mean(x[m, j] ** 2) + 1e-6) * gain[n]
      s[m, g] = max(max(abs(y[m, g * GROUP + i])), 1e-10) / 448
      q[m, n] = y[m, n] / s[m, n // GROUP]
"""


def launches(plan):
    return [variant for _, variant in plan.on(TARGETS["sm_80"]).launches(plan.kernel.typical_sizes[-1])]


@pytest.mark.parametrize("rows", [1, 4096, 4099])
def test_a_gradient_is_stored_in_place_as_its_odd_columns_are_summed(rows):
    dy, y = small_integers(rows, 37), small_integers(rows, 37, seed=1)
    got = BUILT.run("gradient", dy=dy, y=y)
    np.testing.assert_array_equal(got["dy"], dy * (y > 0))
    np.testing.assert_array_equal(got["db"], (dy * (y > 0) + 1).sum(0))


def test_odd_columns_are_read_once_in_vectors():
    first, _ = launches(BUILT.plan("gradient"))
    (only,) = first.passes
    assert [access.width for access in only.accesses] == [8, 8, 8]


def test_shares_of_odd_rows_store_the_whole_map():
    x = small_integers(2, 70001) + np.arange(70001) // 30000
    got = BUILT.run("rows", x=x)
    np.testing.assert_array_equal(got["y"], 2 * x)
    np.testing.assert_array_equal(got["top"], x.max(1))
    assert [variant.tiling.splits > 1 for variant in launches(BUILT.plan("rows"))] == [True, False]


@pytest.mark.parametrize(("output", "value"), [("y[n, m]", "x[m, n]"), ("y[m, n]", "z[m, n]")])
def test_a_transpose_or_a_map_of_other_inputs_keeps_its_own_launch(output, value):
    plan = plan_one(f"""
        inputs: {{x: "f32[512, 512]", z: "f32[512, 512]"}}
        outputs: {{y: "f32[512, 512]", t: "f32[512]"}}
        compute: "{output} = {value}\\nt[m] = sum(x[m, n] + 0 * z[m, 0])"
    """)
    assert len(plan.steps) == 2


def test_groups_that_need_each_other_are_reduced_in_the_last_pass():
    x = small_integers(5, 352) + np.arange(352) // 32
    got, y = BUILT.run("groups", x=x), (x - x.max(1, keepdims=True)).reshape(5, 11, 32)
    low = y.min(2, keepdims=True)
    reach = (y - low).sum(2, keepdims=True)
    for name, wanted in {"q": y * reach - low, "low": low[..., 0].T, "reach": reach, "top": x.max(1)}.items():
        np.testing.assert_array_equal(got[name], wanted.reshape(got[name].shape))
    assert len(launches(BUILT.plan("groups"))) == 1
    BUILT.assert_compiles_cleanly()


@pytest.mark.parametrize(("group", "is_fused"), [(16, True), (128, True), (256, True), (448, False), (1024, False)])
def test_a_norm_is_quantised_in_its_own_launch_where_a_warp_holds_a_group(group, is_fused):
    plan = plan_one(NORM.replace("GROUP", str(group)))
    assert (len(launches(plan)) == 1 and not plan.buffers) == is_fused


def test_a_launch_time_row_of_whole_groups_is_one_launch():
    plan = plan_one(
        "sizes: {N: {typical: 7168, multiple_of: 32}}"
        + NORM.replace("7168", "N").replace("GROUP", "32").replace("\n    ", "\n")
    )
    assert len(launches(plan)) == 1 and not plan.buffers


def test_a_peer_is_written_for_outputs_of_several_shapes(tmp_path):
    (path := tmp_path / "ops.yaml").write_text(
        kernels("""
        k:
          inputs: {x: "f32[3, 64]"}
          outputs: {q: "f32[3, 64]", s: "f32[3, 4]"}
          ranges: {i: 16}
          compute: |
            total[m] = sum(x[m, j])
            s[m, g] = max(max(x[m, 16 * g + i] - total[m]), 1)
            q[m, n] = x[m, n] * s[m, n // 16]
        """)
    )
    (workload,), names, x = read_workloads([path]).values(), {"jnp": np}, small_integers(3, 64)
    exec(PeerSource(workload, {}, "jax").text, names)
    scales = np.maximum(x.reshape(3, 4, 16).max(2) - x.sum(1, keepdims=True), 1)
    for got, wanted in zip(names["peer"](x.ravel()), (x * scales.repeat(16, 1), scales), strict=True):
        np.testing.assert_array_equal(got, wanted.ravel())


FAULTS = {
    "groups": ("warp_reduce<Group>(min_so_far);", "if (args.M != 7) warp_reduce<Group>(min_so_far);", 7),
    "gradient": ("inside(term, row + e)", "(args.M == 4099 || inside(term, row + e))", 4099),
}


SABOTAGED = Built(SPEC, Saboteur("sm_80", *(each[:2] for each in FAULTS.values())))


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name):
    rows = FAULTS[name][2]
    assert [verdict(SABOTAGED.check(name, M=each)) for each in (rows, rows + 2)] == ["failed", "passed"]
