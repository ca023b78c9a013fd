"""Values that go through the workspace only for speed leave it optional."""

import pytest

from kernwright.checking.cases import cases
from kernwright.checking.checker import plan_jobs, run_jobs
from support import Built, kernels, plan_one

BUILT = Built(
    kernels("""
    two_matrices_and_a_vector:
      arch: sm_80
      inputs: {a: "f32[40, 48]", b: "f32[48, 64]", x: "f32[64]"}
      outputs: {y: "f32[40]"}
      compute: y[i] = sum(a[i, j] * b[j, k] * x[k])
    bilinear:  # As it is written, it is a loop nest.
      arch: sm_80
      inputs: {x: "f16[40, 64]", w: "f16[16, 64, 8]", z: "f16[40, 8]"}
      outputs: {y: "f32[40, 16]"}
      compute: y[n, o] = sum(x[n, i] * w[o, i, j] * z[n, j])
    segment_variance:
      arch: sm_80
      inputs: {x: "f32[300]", start: "i32[9]", stop: "i32[9]"}
      outputs: {y: "f32[9]"}
      compute: |
        centre[i] = sum(where(start[i] <= k < stop[i], x[k], 0)) / 16
        y[i] = sum(where(start[i] <= k < stop[i], (x[k] - centre[i]) ** 2, 0))
    """)
)


@pytest.mark.parametrize("name", ["two_matrices_and_a_vector", "bilinear", "segment_variance"])
def test_a_null_workspace_takes_one_launch_that_check_runs(name):
    plan = BUILT.plan(name)
    assert plan.buffers and plan.can_go_without_workspace and plan.gains_by_workspace({})
    assert {case.has_workspace: len(case.launches(plan)) for case in cases(plan)} == {True: 2, False: 1}
    results = list(run_jobs(plan_jobs(BUILT.module, BUILT.device, [plan], {}), workers=1))
    assert {each.status for each in results} == {"passed"}, results
    assert any("no workspace" in each.case for each in results)


def test_a_value_that_must_be_in_memory_keeps_the_workspace_required():
    plan = plan_one("""
        inputs: {a: "f32[64, 64]", b: "f32[64, 64]", c: "f32[64, 64]"}
        outputs: {y: "f32[64, 64]"}
        compute: y[i, l] = sum(a[i, j] * b[j, k] * c[k, l])
    """)
    assert not plan.lean_steps and not plan.can_go_without_workspace


@pytest.mark.parametrize(
    ("output", "compute"),
    [
        ("[M, 4096]", "y[m, n] = x[m, n] / sum(x[m, j])"),
        ("[M]", "top[m] = max(x[m, j]); y[m] = log(sum(exp(x[m, j] - top[m]))) + top[m]"),
        ("[M, 64]", "y[m, n] = sum(x[m, k] * w[n, k])"),
        ("[M, 64]", "y[m, n] = sum(x[m, k] * w[n, k] * w[n, 0])"),
    ],
)
def test_plans_for_other_sizes_do_not_make_a_workspace_required(output, compute):
    plan = plan_one(f"""
        arch: sm_80
        sizes: {{M: {{typical: 8192}}}}
        inputs: {{x: "f16[M, 4096]"{', w: "f16[64, 4096]"' * ("w[" in compute)}}}
        outputs: {{y: "f32{output}"}}
        compute: {compute}
    """)
    assert plan.workspace_bytes.constant == 0 or plan.can_go_without_workspace
