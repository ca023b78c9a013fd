"""Sums of products of three or more factors."""

import subprocess
import sys

import numpy as np
import pytest

from kernwright.planner.demand import kernel_demand
from support import Built, kernels, plan_one, small_integers

BUILT = Built(
    kernels("""
    chain:
      arch: sm_80
      inputs: {a: "f16[70, 33]", b: "f16[33, 90]", c: "f16[90, 9]", s: "f32[70]"}
      outputs: {y: "f32[70, 9]"}
      compute: y[i, l] = sum(a[i, j] * s[i] * b[j, k] * c[k, l]) + 1
    scaled_bytes:
      arch: sm_80
      inputs: {x: "i8[20, 48]", w: "i8[24, 48]", sx: "f32[20]", sw: "f32[24]"}
      outputs: {y: "f32[20, 24]"}
      compute: y[m, n] = sum(x[m, k] * w[n, k] * sx[m] * sw[n])
    """)
)
CHAIN = """
    inputs: {a: "f32[%s, 512]", b: "f32[512, 512]", c: "f32[512, %s]"}
    outputs: {y: "f32[%s, %s]"}
    compute: y[i, l] = sum(a[i, j] * b[j, k] * c[k, l])
"""


def stored(plan):
    return [step.work.stores[0].element.tensor.name for step in plan.steps]


def test_values_are_those_of_the_sum_as_written():
    a, b, c, s = small_integers(70, 33), small_integers(33, 90), small_integers(90, 9), small_integers(70)
    assert stored(BUILT.plan("chain")) == ["sum_over_k", "y"]
    assert np.array_equal(BUILT.run("chain", a=a, b=b, c=c, s=s), s[:, None] * (a @ b @ c) + 1)
    x, w, sx, sw = small_integers(20, 48), small_integers(24, 48), small_integers(20), small_integers(24)
    assert np.array_equal(BUILT.run("scaled_bytes", x=x, w=w, sx=sx, sw=sw), x @ w.T * sx[:, None] * sw)


def test_a_pairs_sum_is_kept_at_compute_precision():
    b, c = np.zeros((33, 90)), np.ones((90, 9))
    b[0, :2] = 2048, 1  # No f16 or tf32 holds their sum.
    assert (BUILT.run("chain", a=np.ones((70, 33)), b=b, c=c, s=np.ones(70)) == 2050).all()


@pytest.mark.long
def test_check_allows_the_order():
    BUILT.assert_passes("chain")


@pytest.mark.parametrize(("rows", "columns", "first"), [(16, 512, "sum_over_j"), (512, 16, "sum_over_k")])
def test_the_narrow_end_goes_first(rows, columns, first):
    plan = plan_one(CHAIN % (rows, columns, rows, columns))
    assert stored(plan) == [first, "y"]
    assert kernel_demand(plan, {}).flops == 2 * 2 * 16 * 512 * 512


def test_the_note_of_a_wide_operand_has_a_fix_that_a_spec_can_follow():
    def notes(text):
        return {note for _, variant in plan_one(text).all_launches for note in variant.notes}

    text = (CHAIN % (512, 64, 512, 64)).replace("f32", "f16") + "    arch: sm_80"
    (note,) = notes(text)
    inner = "f16(sum(b[j, k] * c[k, l]))"
    assert f"`{inner}` in a statement of its own" in note
    text = text.replace("b[j, k] * c[k, l]", "t[j, l]")
    assert not notes(text.replace("y[i, l] =", f"t[j, l] = {inner}; y[i, l] ="))


@pytest.mark.parametrize(("rows", "first"), [(16, "sum_over_j"), (4096, "sum_over_k")])
def test_the_order_is_that_for_the_typical_sizes(rows, first):
    assert stored(plan_one(f"    sizes: {{M: {{typical: {rows}}}}}" + CHAIN % ("M", 256, "M", 256))) == [first, "y"]


def test_a_four_index_transform_is_four_products():
    plan = plan_one("""
        inputs: {g: "f64[64, 64, 64, 64]", u: "f64[64, 64]"}
        outputs: {h: "f64[64, 64, 64, 64]"}
        compute: h[a, b, c, d] = sum(g[p, q, r, s] * u[p, a] * u[q, b] * u[r, c] * u[s, d])
    """)
    assert [step.kind for step in plan.steps] == ["gemm"] * 4
    assert kernel_demand(plan, {}).flops == 4 * 2 * 64**5


@pytest.mark.parametrize(
    ("dtype", "term", "mma"),
    [
        ("bf16", "alpha * x[m, k] * w[n, k]", "bf16"),
        ("bf16", "(x[m, k] * s[m]) * (w[n, k] * s[n])", "bf16"),
        ("e4m3", "x[m, k] * w[n, k] * s[n] * alpha", "fp8"),
        ("i8", "x[m, k] * s[m] * w[n, k]", "int8"),
    ],
)
def test_scales_leave_the_sum_and_it_keeps_its_tensor_cores(dtype, term, mma):
    plan = plan_one(f"""
        arch: sm_89
        inputs: {{x: "{dtype}[256, 256]", w: "{dtype}[256, 256]", s: "f32[256]", alpha: f32}}
        outputs: {{y: "bf16[256, 256]"}}
        compute: y[m, n] = sum({term})
    """)
    assert [variant.mma.name for _, variant in plan.all_launches] == [mma]


@pytest.mark.parametrize(
    ("inputs", "output", "compute"),
    [
        ('{r: "f32[9999, 3, 3]"}', "[9999, 3, 3]", "y[b, i, l] = sum(r[b, i, j] * r[b, j, k] * r[b, l, k])"),
        ('{a: "f32[99, 99]", x: "f32[99]"}', "[99]", "y[i] = sum(x[i] * a[i, j] * x[j])"),
        ('{x: "f32[99, 99]", u: "f32[3]"}', "[97, 97]", "y[h, w] = sum(x[h + r, w + s] * u[r] * u[s])"),
    ],
)
def test_a_sum_that_would_gain_nothing_stays_one_launch(inputs, output, compute):
    assert len(plan_one(f'inputs: {inputs}\noutputs: {{y: "f32{output}"}}\ncompute: {compute}').steps) == 1


@pytest.mark.parametrize("choice", ["kind: pipeline", "schedule: {tile: {m: 32, n: 32}}"])
def test_choices_that_suit_only_the_sum_as_written_still_hold(choice):
    plan = plan_one(f"""
        inputs: {{x: "f32[64, 64]", alpha: f32}}
        outputs: {{y: "f32[64, 64]"}}
        compute: y[m, n] = sum(x[m, k] * x[n, k] * alpha)
        {choice}
    """)
    assert [step.kind for step in plan.steps] == ["pipeline" if "kind" in choice else "loops"]


def test_scales_alone_do_not_import_numpy(tmp_path):
    spec = 'k: {inputs: {x: "f16[64, 64]", a: f32}, outputs: {y: "f16[64, 64]"}, compute: "y[m, n] = sum(%s)"}'
    (tmp_path / "k.yaml").write_text(kernels(spec % "a * x[m, k] * x[n, k]"))
    code = "import sys, pathlib, kernwright.selection as s; s.load([pathlib.Path('k.yaml')]); print(*sys.modules)"
    found = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "kernwright.fusion.contraction_order" in found.stdout.split()
    assert "numpy" not in found.stdout.split()


@pytest.mark.parametrize(
    ("inputs", "output", "compute"),
    [
        ('{x: "f16[512, 512]", s: "f32[512]"}', "[512, 512]", "y[m, n] = sum(x[m, k] * x[n, k] * s[k])"),
        ('{a: "f32[64, 64, 64]", b: "f32[64, 32]"}', "[64, 32]", "y[i, r] = sum(a[i, j, k] * b[j, r] * b[k, r])"),
    ],
)
def test_factors_of_one_side_are_multiplied_once_for_a_gemm(inputs, output, compute):
    plan = plan_one(f'inputs: {inputs}\noutputs: {{y: "f32{output}"}}\ncompute: {compute}')
    assert plan.steps[-1].kind == "gemm" and plan.can_go_without_workspace
