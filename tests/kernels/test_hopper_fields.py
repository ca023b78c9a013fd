"""Hopper's kernel with an operand that its consumers compute in registers."""

import re
from pathlib import Path

import pytest

from kernwright.checking.reports import verdict
from kernwright.ir.targets import TARGETS
from support import Built, Saboteur, kernels, plan_one, watchful_cpu

HOPPER = TARGETS["sm_90"]
TEXT = Path(__file__).with_name("hopper_fields.yaml").read_text()
NAMES = re.findall(r"(?m)^  (\w+):", TEXT)
BUILT = Built(TEXT, watchful_cpu("sm_90"))
QUICK = NAMES[:2]
FEW = Built(TEXT.partition(f"  {NAMES[2]}:")[0], watchful_cpu("sm_90"))
NIBBLE_ROWS = """
    arch: sm_90
    sizes: {M: {typical: ROWS}, N: COLUMNS, K: DEPTH}
    inputs: {x: "f16[M, K]", q: "i4[N, K]", s: "f16[N, K // 128]"}
    outputs: {y: "f16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * f16(q[n, k] * s[n, k // 128]))
"""


def nibble_rows(rows, columns, k):
    return NIBBLE_ROWS.replace("ROWS", str(rows)).replace("COLUMNS", str(columns)).replace("DEPTH", str(k))


@pytest.mark.parametrize("name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.long) for x in NAMES])
def test_the_kernel_passes(name):
    built = FEW if name in QUICK else BUILT
    assert built.plan(name).on(HOPPER).steps[-1].variants[0].converted
    built.assert_passes(name)


@pytest.mark.long
def test_they_compile_cleanly_with_b_in_either_order():
    BUILT.assert_compiles_cleanly()
    assert {plan.on(HOPPER).steps[-1].variants[0].converted.reorders for plan in BUILT.module.plans} == {True, False}


@pytest.mark.parametrize(("columns", "k"), [pytest.param(14336, 4096, marks=pytest.mark.long), (4096, 14336)])
def test_a_layer_is_one_launch_at_any_number_of_rows(columns, k):
    plan = plan_one(nibble_rows([1, 16, 4096], columns, k)).on(HOPPER)
    (step,) = plan.steps
    assert not any(each.before or each.after or each.scratch for each in step.variants)
    assert sum(bool(getattr(each, "converted", None)) for each in step.variants) > 2


# Each is a piece of the source, what takes its place, and the report. `ON` is true where M is the fault's number.
FAULTS = {
    1: ("reordered[state.stage].wait(", "(ON ? pipeline.full : reordered)[state.stage].wait(", ""),
    2: ("wgmma_wait_group<1>();", "if (!ON || first == 0) wgmma_wait_group<1>();", "register in flight"),
    3: ("fetch_held(iteration + 1);", "fetch_held(iteration + !ON);", "wrong"),
    4: ("__syncwarp();  // Every lane has read its fields", "if (!ON) __syncwarp();  //", "shared-memory race"),
}
CHANGES = [(old, new.replace("ON", f"(args.M == {number})")) for number, (old, new, _) in FAULTS.items()]
PINS = "    schedule: {tile: [16, 64, 128], warps: 4, cluster: 1, split_k: 1, stages: 3}"
FAULTY = Built(kernels("  k:" + nibble_rows(16, 64, 640) + PINS), Saboteur("sm_90", *CHANGES))


@pytest.mark.parametrize("number", [*FAULTS, 9])
def test_the_check_fails_just_when_there_is_a_fault(number):
    results = FAULTY.check("k", M=number)
    assert verdict(results) == ("failed" if number in FAULTS else "passed")
    assert number not in FAULTS or FAULTS[number][2] in results[0].detail


def test_rows_are_zero_where_there_are_no_experts():
    """An empty tensor has no tensor map, so no kernel that would load by one may run."""
    spec = """
    k:
      arch: sm_90
      sizes: {E: {typical: 3}}
      inputs: {x: "f16[40, 128]", q: {type: "i4[E, 64, 128]", outside: 0}, expert: "i32[40]"}
      outputs: {y: "f16[40, 64]"}
      compute: y[t, f] = sum(x[t, d] * f16(q[expert[t], f, d]))
      schedule: {tile: [16, 64, 128], warps: 4, cluster: 1, split_k: 1}
    """
    built = Built(kernels(spec), watchful_cpu("sm_90"))
    assert "cp.async.bulk.tensor" in built.compiled.ptx
    results = built.check("k", E=0)
    assert verdict(results) == "passed", results[0].detail
