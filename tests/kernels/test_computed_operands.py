"""Products whose operands are expressions, such as quantised weights."""

from pathlib import Path

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from kernwright.ir.targets import TARGETS
from kernwright.kernels.gemm.converting import ConvertingVariant
from support import Built, Saboteur, kernels, plan_one, small_integers

QUICK, MORE = (Built(Path(__file__).with_name(f"{stem}computed_operands.yaml").read_text()) for stem in ("", "more_"))
THROUGH_SHARED_MEMORY = {"both_computed", "relu_in_f32", "quantised_on_the_way"}
INT4 = """
    sizes: {M: {typical: [16, 4096]}}
    inputs: {x: "f16[M, 4096]", q: "i4[4096, 4096]", s: "f16[4096, 32]"}
    outputs: {y: "f16[M, 4096]"}
    compute: |
      w[n, k] = f16(q[n, k] * s[n, k // 128])
      y[m, n] = sum(x[m, k] * w[n, k])
"""


def assert_all_pass(built):
    for plan in built.module.plans:
        step, name = plan.steps[-1], plan.kernel.name
        assert isinstance(step.variants[0], ConvertingVariant) == (name not in THROUGH_SHARED_MEMORY), name
        built.assert_passes(name)
    built.assert_compiles_cleanly()


def test_checkpoints_are_read_as_they_lie():
    assert_all_pass(QUICK)


@pytest.mark.long
def test_any_expression_is_an_operand_beside_any_other_feature():
    assert len(MORE.plan("qkv").steps[0].variants[0].parts) == 3
    assert_all_pass(MORE)


def test_rows_that_data_choose_meet_quantised_weights():
    built = Built(
        kernels("""
    last_tokens:
      arch: sm_80
      inputs: {x: {type: "f16[40, 256]", outside: 0}, last: "i32[5]", q: "i8[64, 256]", s: "f16[64, 2]"}
      outputs: {y: "f32[5, 64]"}
      compute: y[m, n] = sum(x[last[m], k] * f16(q[n, k] * s[n, k // 128]))
    """)
    )
    assert isinstance(built.plan("last_tokens").steps[0].variants[0], ConvertingVariant)
    x, q, s, last = small_integers(40, 256), small_integers(64, 256), small_integers(64, 2), np.int32([7, 39, -1, 0, 7])
    expected = (x[last] * (last >= 0)[:, None]) @ (q * s.repeat(128, 1)).T
    np.testing.assert_array_equal(built.run("last_tokens", x=x, last=last, q=q, s=s), expected)


def test_weights_at_few_rows_take_one_launch_and_need_no_workspace():
    plan = plan_one(INT4)
    assert not plan.buffers and plan.can_go_without_workspace
    assert len(plan.on(TARGETS["sm_90"]).launches({"M": 16})) == 1
    for target in plan.kernel.targets:
        ((_, variant),) = plan.on(target).without_workspace().launches({"M": 16})
        assert any(operand.is_computed for operand in variant.operands)


def test_an_operand_that_many_tiles_share_is_written_out_if_there_is_a_workspace():
    plan = plan_one("""
        arch: sm_80
        inputs: {x: "f32[4096, 4096]", w: "bf16[4096, 4096]"}
        outputs: {y: "bf16[4096, 4096]"}
        compute: y[m, n] = sum(bf16(tanh(x[m, k])) * w[n, k])
    """)
    assert [step.kind for step, _ in plan.launches({})] == ["pipeline", "gemm"]
    assert [step.kind for step, _ in plan.without_workspace().launches({})] == ["gemm"]


# So large that only a few blocks are run.
ROWS = """
      inputs: {x: "f16[16, 4096]", q: "i4[14336, 4096]", s: "f16[14336, 32]"}
      outputs: {y: "f16[16, 14336]"}
      compute: y[m, n] = sum(x[m, k] * f16(q[n, k] * s[n, k // 128]))
"""
SHIFTS = """
      inputs: {x: "f16[16, 4096]", q: "u32[512, 14336]", z: "u4[32, 14336]", s: "f16[32, 14336]"}
      outputs: {y: "f16[16, 14336]"}
      ranges: {k: 4096}
      compute: y[m, n] = sum(x[m, k] * f16(((q[k // 8, n] >> 4 * (k % 8) & 15) - z[k // 128, n]) * s[k // 128, n]))
"""
MXFP4 = """
      inputs: {x: "bf16[16, 4096]", q: "e2m1[14336, 4096]", s: "e8m0[14336, 128]"}
      outputs: {y: "bf16[16, 14336]"}
      compute: y[m, n] = sum(x[m, k] * bf16(q[n, k] * s[n, k // 32]))
"""
FAULTS = {
    "nibbles change places": (ROWS, "(q_computed_pair,", "([&](int i, int p) { return q_computed_pair(i, p ^ 1); },"),
    "a scale is the next group's": (ROWS, "s_field(warp_column, warp_k,", "s_field(warp_column, warp_k ^ 128,"),
    "signed codes are taken as unsigned": (ROWS, "biased<P, 4, true>", "biased<P, 4, false>"),
    "a word's nibbles change places": (SHIFTS, "(q_field, slot, pair)", "(q_field, slot, pair ^ pair % 4 / 2)"),
    "a zero point is the next column's": (SHIFTS, "(z_field, slot,", "(z_field, slot ^ 1,"),
    "a power of two is another block's": (MXFP4, "s_field(warp_column, warp_k,", "s_field(warp_column, warp_k ^ 128,"),
}


@pytest.mark.long
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name):
    spec, *change = FAULTS[name]
    pinned = f"    k:\n      arch: sm_80{spec}      schedule: {{tile: [16, 64, 256], warps: 2, split_k: 1}}"
    results = Built(kernels(pinned), Saboteur("sm_80", change)).check("k")
    assert verdict(results) == "failed"
    assert any(result.status == "failed" and "reduced" not in result.case for result in results)


@pytest.mark.parametrize("asked", ["kind: pipeline", "schedule: {threads: 256, tile: {k: 2048}}"])
def test_a_kind_or_a_pin_may_be_for_the_step_that_writes_an_operand_out(asked):
    plan = plan_one(f"""
        arch: sm_80
        inputs: {{x: "f16[16, 4096]", w: "f16[64, 4096]"}}
        outputs: {{y: "f16[16, 64]"}}
        compute: y[m, n] = sum(f16(relu(x[m, k])) * w[n, k])
        {asked}
    """)
    assert [step.kind for step in plan.steps] == ["pipeline", "gemm"]
