"""Trees, dependences and refusals. Nothing here is compiled."""

import subprocess
import sys
import textwrap
import time

import islpy as isl
import pytest
import yaml

from kernwright.emit.render import render
from kernwright.ir import effort
from kernwright.kernels.loops import rescheduling
from kernwright.planner.explanation import explain, notes
from kernwright.planner.kernels import candidates
from support import ROOT, diagnostics, kernels, plan_one, plan_text

WORKLOADS = yaml.safe_load((ROOT / "bench/workloads/loops.yaml").read_text())["kernels"]


def nest(loops, schedule="{}", dtype="f32", outputs="a"):
    tensors = dict.fromkeys("ab", f"{dtype}[N + 1, N + 1]")
    keys = {"sizes": {"N": {"typical": 500}}, "inputs": tensors, "outputs": {name: tensors[name] for name in outputs}}
    body = textwrap.indent(textwrap.dedent(loops).strip(), "  ")
    return f"{yaml.safe_dump(keys)}compute: |\n{body}\nschedule: {schedule}\n"


def explained(plan):
    return "\n".join(explain(plan, plan.kernel.typical_sizes[-1]))


def printed_tree(plan, title):
    lines = explained(plan).split(f"  schedule tree, {title}:\n")[1].split("\n")
    end = next(number for number, line in enumerate(lines) if not line.startswith("    "))
    return textwrap.dedent("\n".join(lines[:end])) + "\n"


def module_of(kernel):
    return plan_text(yaml.safe_dump({"kernels": {"k": kernel}}, sort_keys=False))


def test_the_tree_as_written_has_a_band_for_each_loop_and_a_filter_for_each_statement():
    (plan,) = module_of(WORKLOADS["three_statements"]).plans
    expected = isl.Schedule("""
domain: "{ S1[i] : 0 <= i <= 99; S2[i, j] : 0 <= i <= 99 and 0 <= j <= 99; S3[i] : 0 <= i <= 99 }"
child:
  schedule: "[{ S1[i] -> [(i)]; S2[i, j] -> [(i)]; S3[i] -> [(i)] }]"
  child:
    sequence:
    - filter: "{ S1[i] }"
    - filter: "{ S2[i, j] }"
      child:
        schedule: "[{ S2[i, j] -> [(j)] }]"
    - filter: "{ S3[i] }"
""")
    assert isl.Schedule(printed_tree(plan, "as written")).plain_is_equal(expected)


def test_isl_finds_a_parallel_loop_where_none_is_written():
    (plan,) = module_of(WORKLOADS["three_statements"]).plans
    assert "floor((i + j)/32)" in printed_tree(plan, "as scheduled") and plan.is_straight


@pytest.mark.parametrize("name", sorted(WORKLOADS.keys() - {"three_products"}))
@pytest.mark.parametrize("form", [str, yaml.safe_load])
def test_the_printed_tree_reads_back_to_the_same_code(name, form):
    module = module_of(WORKLOADS[name])
    tree = form(printed_tree(module.plans[0], "as scheduled"))
    assert render(module_of(WORKLOADS[name] | {"schedule": {"tree": tree}})) == render(module)


def test_changing_the_tree_changes_the_code():
    kernel = WORKLOADS["lower_triangle_update"]
    tree = printed_tree(module_of(kernel).plans[0], "as scheduled")
    assert "Ring<" in render(module_of(kernel | {"schedule": {"tree": tree}})).cuda
    no_ring = tree.replace(" stages=3", "").replace('mark: "ring"', 'filter: "{ S2[i, j, k] }"')
    assert "Ring<" not in render(module_of(kernel | {"schedule": {"tree": no_ring}})).cuda


def test_a_tree_may_be_folded_and_leave_loops_out():
    tree = (
        'domain: "[N] -> { S1[i, j] :\n 1 <= i < N and 0 <= j < N; }"\nchild:\n  schedule: "[{ S1[i, j] -> [(j)];\n }]"'
    )
    schedule = "\n  tree: |\n" + textwrap.indent(tree, "    ")
    plan = plan_one(nest("for i in range(1, N):\n for j in range(N):\n  a[i, j] += a[i - 1, j]", schedule))
    assert plan.is_straight and "S1[i, j] -> [(i)]" in printed_tree(plan, "as scheduled")


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("a[i, 0] += b[i, k]", "a reduction"),
        ("a[i, N] -= a[i, k] * b[i, k]", "a reduction"),
        ("a[i, 0] += a[i, 0] * b[i, k]", "sequential"),
        ("a[i, 0] += a[i, k]", "sequential"),
        ("a[i, 0] *= b[i, k]", "sequential"),
        ("a[i, 0] += b[i, k]; b[i, k] = a[i, 0]", "sequential"),
        ("a[i, k] += b[i, k]", "parallel"),
    ],
)
def test_each_loop_is_classed(statement, kind):
    text = nest(f"for i in range(N):\n for k in range(N):\n  {statement}", outputs="ab" if ";" in statement else "a")
    assert [(index, found) for index, _, found in plan_one(text).outlines.nest.classes()] == [
        ("i", "parallel"),
        ("k", kind),
    ]


SKEWED = "for i in range(1, N):\n for j in range(N):\n  a[i, j] = a[i - 1, j + 1]"
SWAPPED = 'domain: "[N] -> { S1[i, j] : 1 <= i < N and 0 <= j < N }", child: {%s}'
BAND = 'schedule: "[{ S1[i, j] -> [(%s)] }]"'


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ("{order: [j, i]}", "S1[1, 1] must run before S1[2, 0], as both touch a[1, 1]"),
        ("{tile: {i: 8, j: 8}}", "S1[1, 8] must run before S1[2, 7]"),
        ("{register_tile: {i: 2}}", "must run before"),
        (f"{{tree: {{{SWAPPED % (BAND % 'j')}}}}}", "S1[1, 1] must run before S1[2, 0]"),
        (
            f"{{tree: {{{SWAPPED % ('mark: launch, child: {mark: blocks, child: {%s}}' % (BAND % 'i'))}}}}}",
            "on different blocks",
        ),
        (f"{{tree: {{{SWAPPED % ('mark: threads, child: {%s}' % (BAND % '0'))}}}}}", "belong to a launch"),
        (f"{{tree: {{{SWAPPED % ('mark: fast, child: {%s}' % (BAND % 'i'))}}}}}", "unknown mark 'fast'"),
        (f"{{tree: {{{SWAPPED % (BAND % 'i].')}}}}}", "isl cannot read it"),
        (f"{{tree: {{{SWAPPED.replace('1 <=', '0 <=') % (BAND % 'i')}}}}}", "its domain is not that of the loops"),
        ("{tree: nonsense}", "isl cannot read it"),
        ("{tree: x, order: [i]}", "the tree is the whole schedule"),
        ("{order: [i, q]}", "no loop over q"),
        ("{order: [i, i]}", "twice"),
        ("{tile: {j: 10}, register_tile: {j: 4}}", "do not divide 10"),
        ("{tile: {j: 4096}, register_tile: {j: 1}}", "4096 threads"),
        ("{register_tile: {j: 512}}", "512 outputs"),
        ("{stages: 3, tile: {j: 32}}", "could be buffered"),
        ("{warps: 4}", "cannot take `warps: 4`"),
    ],
)
def test_a_bad_pin_is_refused_with_its_reason(schedule, words):
    (found,) = diagnostics(plan_one, nest(SKEWED, schedule))
    assert words in found.message and found.place.line == 15


def test_an_order_that_puts_one_loop_at_two_depths_is_refused():
    spec = """
        sizes: {S: {typical: 1024}}
        inputs: {q: "bf16[8, S, 64]", key: "bf16[8, S, 64]"}
        outputs: {y: "bf16[8, S, S]"}
        compute: y[b, i, j] = 0.125 * sum(q[b, i, d] * key[b, j, d])
        schedule: {order: [d, i]}
    """
    assert "could not stay in a register" in diagnostics(plan_one, spec)[0].message


def test_a_sum_may_be_reordered_unless_that_would_round_it():
    loops = "for i in range(N):\n for k in range(N):\n  a[i, 0] += b[i, k]"
    assert not plan_one(nest(loops, "{order: [k, i]}")).is_straight
    assert "could not stay in a register" in diagnostics(plan_one, nest(loops, "{order: [k, i]}", "f16"))[0].message


@pytest.mark.parametrize(
    ("loops", "words"),
    [
        ("for i in range(N):\n a[i, i + 2] = 1", "a[i, i + 2] writes outside a at N=500: 501 exceeds 500"),
        (
            "for i in range(N):\n for j in range(i):\n  a[i, j] = b[j - i, 0]",
            "reads outside b at N=500: it reaches -499",
        ),
        ("for i in range(N):\n for j in range(i * i):\n  a[i, 0] = 1", "the bound `i * i` is not affine"),
        ("for i in range(N):\n a[i * i, 0] = 1", "is not affine"),
        ("for i in range(N):\n a[i, j] = 1", "j is not the variable of a loop"),
        ("for i in range(N):\n s[i] = 1\n a[i, 0] = 1", "unknown tensor 's'"),
        ("for i in range(N):\n b[i, 0] = 1", "b is an input"),
        ("for i in range(N):\n i = 1", "cannot be assigned"),
        ("for i in range(N):\n if i:\n  a[i, 0] = 1", "`if i:` is not a statement"),
        ("for i in range(N):\n a[i, 0] %= 2", "not an assignment that loops have"),
        ("for i in range(N):\n for i in range(N):\n  a[i, 0] = 1", "already an enclosing loop's variable"),
        ("for i in range(0, N, 0):\n a[i, 0] = 1", "a step is a fixed integer"),
        ("for i in b:\n a[i, 0] = 1", "cannot loop over `b`"),
        ("for N in range(3):\n a[0, 0] = 1", "already a size"),
    ],
)
def test_a_bad_loop_is_an_error(loops, words):
    (found,) = diagnostics(plan_one, nest(loops))
    assert words in found.message


def test_a_scalar_may_go_unread():
    assert plan_one(nest("for i in range(N):\n s = 1\n a[i, 0] = 1")).steps


def test_an_output_must_be_written_before_it_is_read():
    text = 'inputs: {x: "f32[9]"}\noutputs: {y: "f32[9]"}\n'
    text += "compute: |\n  %s\n  for i in range(1, 9):\n    y[i] = y[i - 1] + x[i]"
    plan_one(text % "y[0] = 0")
    assert "y[i - 1] is read before it is written" in diagnostics(plan_one, text % "y[1] = 0")[0].message


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("a[j, i] = b[i, j]", "transpose"),
        ("a[i, j] = b[i + 1, j] + b[i, j + 1]", "pipeline"),
        ("a[i, j] *= 2\n   for k in range(N):\n    a[i, j] += 3 * b[i, k] * b[k, j]", "gemm"),
        ("for k in range(j):\n    a[i, j] += b[i, k] * b[k, j]", "loops"),
    ],
)
def test_a_plain_nest_goes_to_its_family_inside_a_time_loop(body, kind):
    loops = f"for t in range(9):\n for i in range(N):\n  for j in range(N):\n   {body}\n"
    plan = plan_one(
        nest(loops + " for i in range(N):\n  for j in range(N):\n   b[i, j] = a[i, j] + 1", dtype="f16", outputs="ab")
    )
    assert [step.kind for step, _ in plan.launches({"N": 500})] == [kind, "pipeline"] * 9


def test_a_nest_with_no_parallelism_says_why_it_is_slow():
    (note,) = notes(
        plan_text(kernels("k:\n" + textwrap.indent(nest("for i in range(N):\n a[i + 1, 0] += a[i, 0]"), "  ")))
    )
    assert "one thread, which will be slow: S1[0] must run before S1[1], as both touch a[1, 0]" in note


def test_a_nest_with_very_many_launches_says_why_it_is_slow():
    loops = (
        "for k in range(N):\n for i in range(N):\n  for j in range(N):\n   a[i, j] = min(a[i, j], a[i, k] + a[k, j])"
    )
    (note,) = notes(plan_text(kernels("k:\n" + textwrap.indent(nest(loops), "  "))))
    assert "up to 499,500 launches, which will be slow: S1[0, 0, 0] must run before S1[0, 0, 1]" in note


def test_every_candidate_is_obeyed():
    (plan,) = module_of(WORKLOADS["shortest_step"]).plans
    offers = candidates(plan, plan.steps[0], {}, plan.kernel.targets[0])
    assert len(offers) > 10
    for pins in offers[::4]:
        (variant,) = module_of(WORKLOADS["shortest_step"] | {"schedule": pins}).plans[0].steps[0].variants
        assert pins.items() <= variant.pins.items()


@pytest.mark.parametrize("operations", [300, 3_000, 30_000])
def test_too_much_work_for_isl_is_refused(monkeypatch, operations):
    monkeypatch.setattr(effort, "MOST_OPERATIONS", operations)
    (found,) = diagnostics(module_of, WORKLOADS["lower_triangle_update"])
    assert f"takes isl over its limit of {operations:,} operations" in found.message


def test_slow_operations_are_refused_by_the_clock(monkeypatch):
    monkeypatch.setattr(effort, "MOST_SECONDS", 0.3)
    loops = "for v0 in range(N):\n" + "".join(f"{' ' * n}for v{n} in range(v{n - 1} // 2, N):\n" for n in range(1, 12))
    (found,) = diagnostics(plan_one, nest(loops + " " * 12 + "a[0, (v11 + v3) % 7] += b[v11, (v5 + v1) // 2]"))
    assert "over its limit of 0.3 seconds" in found.message


def test_on_a_slow_machine_the_scheduler_gives_the_same_code_or_none(monkeypatch):
    kernel, solved = WORKLOADS["three_statements"], rescheduling._solved
    expected = render(module_of(kernel))

    def slowly(*arguments):
        start = time.process_time()
        while time.process_time() < start + 0.2:
            sum(range(10_000))
        return solved(*arguments)

    monkeypatch.setattr(rescheduling, "_solved", slowly)
    assert render(module_of(kernel)) == expected
    monkeypatch.setattr(effort, "MOST_SECONDS", 0.05)
    assert "over its limit of 0.05 seconds" in diagnostics(module_of, kernel)[0].message


def test_past_its_operations_the_scheduler_leaves_the_loops_as_written(monkeypatch):
    monkeypatch.setattr(rescheduling, "_MOST_SCHEDULER_OPERATIONS", 100)
    assert "i + j" not in printed_tree(module_of(WORKLOADS["three_statements"]).plans[0], "as scheduled")


def test_other_specs_do_not_import_isl():
    script = "import sys, pathlib; from kernwright import selection; from kernwright.emit.render import render\n"
    script += "render(selection.load([pathlib.Path(sys.argv[1])])[0]); sys.exit('islpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, ROOT / "configs/bert_ffn.yaml"]).returncode == 0
