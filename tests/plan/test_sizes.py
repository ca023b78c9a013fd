"""A few plans cover each launch-time size, and the launcher takes the one that the cost model finds quickest."""

import pytest

from kernwright.checking.cases import cases
from kernwright.devices.recording import Recording
from kernwright.emit.kernel_code import is_symbol_of
from kernwright.emit.render import render
from kernwright.errors import Faults
from kernwright.ir.targets import TARGETS
from kernwright.planner.estimates import estimated_us
from kernwright.selection import load
from kernwright.spec.files import read_definitions
from kernwright.spec.tuned import TunedFile
from support import Built, kernels, plan_one, watchful_cpu

A100, H100 = TARGETS["sm_80"], TARGETS["sm_90"]


def product(m="{typical: 4096}", n=2048, k=2048, more=""):
    return (
        f"sizes: {{M: {m}}}\n"
        f'inputs: {{x: "bf16[M, {k}]", w: "bf16[{n}, {k}]"}}\n'
        f'outputs: {{y: "bf16[M, {n}]"}}\n'
        f"compute: y[m, n] = sum(x[m, k] * w[n, k])\n{more}"
    )


def named(text):
    return kernels("k:\n" + "".join(f"  {line}\n" for line in text.splitlines()))


def step_on(plan, target):
    (step,) = plan.on(target).steps
    return step


@pytest.mark.parametrize("target", [A100, H100], ids=lambda each: each.name)
@pytest.mark.parametrize("rows", [1, 20, 100, 513, 1500, 16384])
def test_no_size_is_far_from_a_plan_that_was_made_for_it(target, rows):
    one, own = (plan_one(product(m, more=f"arch: {target.name}")) for m in ("{typical: 4096}", f"{{typical: {rows}}}"))
    assert estimated_us(one, {"M": rows}, target) < 1.3 * estimated_us(own, {"M": rows}, target)


@pytest.mark.parametrize(
    "text",
    [
        'inputs: {x: "bf16[M, 4096]"}\noutputs: {y: "bf16[M, 4096]"}\ncompute: y[m, n] = x[m, n] / max(x[m, j])',
        'inputs: {x: "f32[M, 4096]"}\noutputs: {y: "f32[4096]"}\ncompute: y[n] = sum(x[m, n])',
        'inputs: {x: "u8[M, 4096]"}\noutputs: {y: "u8[M, 4096]"}\ncompute: y[m, n] = x[m, n] // 3',
        'inputs: {x: "f16[M, 64, 64]"}\nperm: [0, 2, 1]',
    ],
    ids=["rows", "columns", "map", "transpose"],
)
@pytest.mark.parametrize(("typical", "launched"), [(1, 32768), (32768, 64)])
def test_kernels_that_are_bound_by_memory_have_no_cliff(text, typical, launched):
    one, own = (plan_one(f"sizes: {{M: {{typical: {rows}}}}}\n{text}") for rows in (typical, launched))
    assert estimated_us(one, {"M": launched}, A100) < 1 + 1.15 * estimated_us(own, {"M": launched}, A100)


def test_each_typical_size_runs_its_own_plan():
    both = step_on(plan_one(product("{typical: [24, 700]}")), H100)
    for rows in (24, 700):
        assert both.variant_at({"M": rows}) == step_on(plan_one(product(f"{{typical: {rows}}}")), H100).variants[0]


def test_a_range_or_a_pinned_tile_spares_the_further_plans():
    assert len(step_on(plan_one(product()), A100).variants) > 2
    assert len(step_on(plan_one(product("{typical: 4096, min: 4000, max: 4096}")), A100).variants) == 1
    assert len(step_on(plan_one(product(more="schedule: {tile: [128, 128, 32]}")), A100).variants) == 1


def test_other_pins_hold_in_every_plan():
    variants = step_on(plan_one(product(more="schedule: {stages: 3, split_k: 1}")), H100).variants
    assert len(variants) > 2
    assert {(each.stages, each.tiling.splits, each.shape.cluster_splits) for each in variants} == {(3, 1, 1)}


def test_a_tuned_schedule_runs_near_its_size_and_leaves_the_rest_their_plans(tmp_path):
    (path := tmp_path / "ops.yaml").write_text(named(product()))
    (definition,), file = read_definitions(path, Faults(), ()), TunedFile(path)
    pins = {"tile": [16, 16, 64], "split_k": 3}  # The model would never take it.
    file.path.write_bytes(file.with_entry(definition, A100, {"M": 4096}, pins))
    (plan,) = load([path])[0].plans
    tuned = [rows for rows in (1, 512, 3000, 4096, 5000, 16384) if step_on(plan, A100).variant_at({"M": rows}).scratch]
    assert {3000, 4096, 5000} <= {*tuned} and 16384 not in tuned
    assert step_on(plan, A100).variant_at({"M": 4096}).shape.tile == [16, 16, 64]
    assert plan.can_go_without_workspace


def test_the_header_says_whether_the_workspace_may_be_null():
    def header(text):
        return render(Built(named(text)).module).header

    assert "workspace  required" not in header(product("{typical: 16}", 64, 8192))
    assert "workspace  required" in header(product("{typical: 16}", 64, 8192, "schedule: {split_k: 16}"))


@pytest.mark.parametrize(("arch", "n", "k"), [("sm_80", 64, 8192), ("sm_90", 1024, 2048)])
def test_the_launcher_takes_the_plan_that_python_expects_at_every_size(arch, n, k):
    built = Built(named(product("{typical: 16}", n, k, f"arch: {arch}")), watchful_cpu(arch))
    plan, taken = built.plan("k").on(TARGETS[arch]), set()
    recording = Recording(built.compiled, TARGETS[arch], built.device.memory)
    pointers, workspace = {name: 2**40 * number for number, name in enumerate("xwy", 1)}, 2**42
    for own, address in ((plan, workspace), (plan.without_workspace(), 0)):
        for rows in [*range(1, 300), *range(300, 20000, 61)]:
            with recording.capture() as launches:
                built.library.enqueue(plan.kernel, {**pointers, "M": rows}, address)
            expected = [variant for _, variant in own.launches({"M": rows})]
            assert all(is_symbol_of(a.kernel, plan, b) for a, b in zip(launches, expected, strict=True)), rows
            taken.add(expected[0].name)
    assert taken == {each.name for each in plan.steps[0].variants} and len(taken) > 2


@pytest.mark.parametrize("target", [A100, H100], ids=lambda each: each.name)
def test_check_reaches_every_plan_and_both_sides_of_its_switches(target):
    plan = plan_one(product("{typical: 16}", 64, 8192)).on(target)
    (step,), found = plan.steps, cases(plan)
    reached = {case.launches(plan)[0][1].name for case in found if case.thorough}
    assert reached == {each.name for each in step.variants} and all(case.is_reachable for case in found)
    rows = {case.sizes["M"] for case in found if case.has_workspace}
    names = {m: step.variant_at({"M": m}).name for m in range(1, 4200)}
    pairs = {frozenset([names[m], names[m + 1]]) for m in range(1, 4199) if names[m] != names[m + 1]}
    assert pairs <= {frozenset([names[m], names[m + 1]]) for m in range(1, 4199) if {m, m + 1} <= rows}
    assert any(not case.has_workspace for case in found) == any(each.scratch for each in step.variants)
