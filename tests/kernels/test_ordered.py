"""`argmax`, `argmin`, `argtopk`, `cumsum` and `softmax`, against NumPy's own functions and against `check`."""

import numpy as np
import pytest

from kernwright.ir.requirements import first_breach
from ranked_rows import best_first, hard_rows
from support import Built, diagnostics, kernels, plan_one, small_integers, watchful_cpu

BUILT = Built(
    kernels("""
    extremes:
      each: {T: [f32, f64]}
      inputs: {x: "T[8, 100]"}
      outputs: {high: "i32[8]", low: "i64[8]"}
      compute: |
        high[m] = argmax(x[m, n])
        low[m] = argmin(x[m, n])
    shares:
      inputs: {x: "f32[8, 100]"}
      outputs: {y: "f32[8, 100]"}
      compute: y[m, n] = softmax(x[m, n], n)
    few:
      each: {T: [f32, f64]}
      inputs: {x: "T[8, 100]"}
      outputs: {at: "i32[8, 6]", value: "T[8, 6]"}
      compute: |
        at[m, c] = argtopk(x[m, n], c)
        value[m, c] = x[m, at[m, c]]
    too_few:
      sizes: {N: {typical: 3, max: 5}}
      inputs: {x: "u32[N]"}
      outputs: {at: "i32[4]", first: "i32[]", least: "i32[]"}
      compute: |
        at[c] = argtopk(x[n], c)
        first = argmax(x[n])
        least = argmin(x[n])
    sample:
      inputs: {x: "f32[8, 2500]", draw: "f32[8]"}
      outputs: {best: "i32[8, 20]", token: "i32[8]"}
      compute: |
        best[b, c] = argtopk(x[b, v], c)
        upto[b, c] = cumsum(softmax(x[b, best[b, c]], c), c)
        rank[b] = sum(upto[b, c] < draw[b])
        token[b] = best[b, min(rank[b], 19)]
      schedule: {threads: 64}
    in_place:
      inputs: {x: "i32[3, 5000]"}
      outputs: {x: "i32[3, 5000]"}
      compute: x[m, n] = cumsum(x[m, n], n) - x[m, n]
      schedule: {threads: 64}
    of_sums:
      inputs: {x: "f16[40, 3]", one: "f16[3000]"}
      outputs: {y: "f32[40]", share: "f32[40]", count: "f32[3000]"}
      compute: |
        y[n] = cumsum(sum(x[n, k]), n)
        share[n] = softmax(max(x[n, k]), n)
        count[i] = cumsum(one[i], i)
    integral:
      inputs: {x: "u8[70, 40]"}
      outputs: {y: "f32[70, 40]"}
      compute: y[h, w] = cumsum(cumsum(x[h, w], w), h)
    """)
)
ON_HOPPER = Built(
    kernels("""
    rows:
      sizes: {N: {typical: 40000, max: 150000}}
      inputs: {x: "f32[3, N]"}
      outputs: {x: "f32[3, N]"}
      compute: x[m, n] = cumsum(x[m, n], n)
    columns:
      inputs: {x: "f32[1801, 40]"}
      outputs: {y: "f32[1801, 40]"}
      compute: y[m, n] = cumsum(x[m, n], m)
    """),
    watchful_cpu("sm_90"),
)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_place_is_that_of_the_first_of_equals_or_the_first_nan(dtype):
    x = hard_rows(100)
    got = BUILT.run(f"extremes_{dtype}", x=x)
    assert (got["high"].tolist(), got["low"].tolist()) == (x.argmax(1).tolist(), x.argmin(1).tolist())
    got = BUILT.run(f"few_{dtype}", x=x)
    np.testing.assert_array_equal(got["at"], best_first(x)[:, :6])
    np.testing.assert_array_equal(got["value"], np.take_along_axis(x, got["at"], 1))


@pytest.mark.parametrize(("x", "at"), [([], [-1] * 4), ([0], [0, -1, -1, -1]), ([0, 2**32 - 1, 2**31], [1, 2, 0, -1])])
def test_there_is_no_place_past_the_last_term(x, at):
    got = BUILT.run("too_few", x=np.array(x, np.uint32))
    assert (got["at"].tolist(), got["first"], got["least"]) == (at, at[0], 0 if x else -1)


def test_a_masked_term_has_no_share_whatever_else_its_row_holds():
    x = hard_rows(100)
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(1, keepdims=True))
        expected = np.where(x == -np.inf, 0, powers / powers.sum(1, keepdims=True))
    np.testing.assert_allclose(BUILT.run("shares", x=x), expected, 1e-6)


def test_blocks_share_long_rows_and_the_last_launch_samples_from_the_best():
    x, draw = hard_rows(2500), np.linspace(0.03, 0.93, 8)
    got, best = BUILT.run("sample", x=x, draw=draw), best_first(x)[:, :20]
    np.testing.assert_array_equal(got["best"], best)
    for row in (0, 1, 5, 6, 7):
        powers = np.exp(x[row, best[row]] - x[row].max())
        assert got["token"][row] == best[row, np.searchsorted(np.cumsum(powers) / powers.sum(), draw[row])]
    assert len(BUILT.plan("sample").launches({})) == 2


def test_running_sums_go_along_either_axis_and_may_replace_their_terms():
    x = small_integers(3, 5000)
    np.testing.assert_array_equal(BUILT.run("in_place", x=x), x.cumsum(1) - x)
    assert [variant.label for _, variant in BUILT.plan("in_place").launches({})] == ["totals", "scan"]
    image = np.random.default_rng(0).integers(0, 256, (70, 40))
    np.testing.assert_array_equal(BUILT.run("integral", x=image), image.cumsum(0).cumsum(1))


def test_a_scan_or_a_softmax_may_hold_a_reduction_and_f16_terms_are_added_in_f32():
    x = small_integers(40, 3)
    got, powers = BUILT.run("of_sums", x=x, one=np.ones(3000)), np.exp(x.max(1))
    np.testing.assert_array_equal(got["y"], x.sum(1).cumsum())
    np.testing.assert_allclose(got["share"], powers / powers.sum(), 1e-6)
    assert got["count"].tolist() == [*range(1, 3001)]  # An f16 has no odd number past 2,048.


RANKS = 'inputs: {x: "f32[8, 1500]"}\noutputs: {at: "i32[8, %d]"}\ncompute: at[m, c] = argtopk(x[m, n], c)'


def test_there_are_up_to_1024_ranks():
    plan_one(RANKS % 1024)
    assert "a fixed extent of up to 1,024" in diagnostics(plan_one, RANKS % 1025)[0].message


@pytest.mark.long
def test_the_most_ranks_are_in_order():
    built, x = Built(kernels("k:\n  " + (RANKS % 1024).replace("\n", "\n  "))), hard_rows(1500)
    np.testing.assert_array_equal(built.run("k", x=x), best_first(x)[:, :1024])


@pytest.mark.parametrize("name", ["extremes_f32", "shares", "few_f64", "too_few", "in_place", "integral"])
def test_check_passes(name):
    BUILT.assert_passes(name)


@pytest.mark.long
@pytest.mark.parametrize("name", ["rows", "columns"])
def test_a_cluster_scans_few_long_rows_in_one_launch(name):
    plan = ON_HOPPER.plan(name).on(ON_HOPPER.device.target)
    assert [variant.cluster for _, variant in plan.launches(plan.kernel.typical_sizes[0])] == [8]
    ON_HOPPER.assert_passes(name)


def test_nothing_spills():
    BUILT.assert_compiles_cleanly()


@pytest.mark.parametrize(
    "compute",
    [
        "weight[t, c] = softmax(x[t, best[t, c]], c)",
        "p[t, e] = softmax(x[t, e], e)\\nbest[t, c] = argtopk(p[t, e], c)\\n"
        "weight[t, c] = p[t, best[t, c]] / sum(p[t, best[t, j]])",
    ],
)
def test_routing_is_one_launch_with_no_workspace(compute):
    plan = plan_one(f"""
    sizes: {{T: {{typical: 4096}}}}
    inputs: {{x: "f32[T, 128]"}}
    outputs: {{expert: "i32[T, 8]", weight: "f32[T, 8]"}}
    ranges: {{c: 8}}
    compute: "best[t, c] = argtopk(x[t, e], c)\\n{compute}\\nexpert[t, c] = best[t, c]"
    """)
    assert (len(plan.launches({"T": 4096})), plan.workspace_bytes.constant) == (1, 0)


def test_a_running_sum_is_stored_once_beside_its_broadcast():
    plan = plan_one("""
    inputs: {x: "f32[64]", w: "f32[8]"}
    outputs: {y: "f32[8, 64]", z: "f32[64]"}
    compute: |
      y[m, n] = cumsum(x[n], n) * w[m]
      z[n] = cumsum(x[n], n)
    """)
    assert [len(step.work.stores) for step in plan.steps] == [1, 1]


@pytest.mark.parametrize(
    ("compute", "refused"),
    [
        ("y[c] = x[argtopk(x[n], c)]", [0, 1, 2, 3]),
        ("y[c] = x[argmax(x[n])]", [0]),
        ("at = argmax(x[n]); y[c] = x[at]", [0]),
    ],
)
def test_a_launch_is_refused_where_a_subscript_would_be_no_place(compute, refused):
    plan = plan_one(f"""
    sizes: {{N: {{typical: 100}}}}
    inputs: {{x: "f32[N]"}}
    outputs: {{y: "f32[4]"}}
    compute: {compute}
    """)
    assert [n for n in range(6) if first_breach(plan.kernel, {"N": n})] == refused


def test_the_forms_leave_their_names_free():
    plan = plan_one("""
    sizes: {argmax: 4}
    inputs: {softmax: "f32[argmax]", softmax_max: "f32[argmax]"}
    outputs: {argtopk: "f32[argmax]"}
    compute: |
      cumsum[argmin] = softmax[argmin] + softmax_max[argmin]
      argtopk[i] = softmax(cumsum[i], i)
    """)
    assert [each.target.name for each in plan.kernel.statements] == ["cumsum", "softmax_max2", "softmax_sum", "argtopk"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y[m, n] = softmax(x[m, n])", "softmax takes 2 arguments, not 1"),
        ("y[m, n] = cumsum(x[m, n], 1)", "cumsum needs an index on the left, which `1` is not"),
        ("y[m, n] = cumsum(x[m, 0], n)", "`x[m, 0]` does not change along n"),
        ("y[m, n] = argmax(x[m, n])", "argmax has no index to search along"),
        ("y[m, n] = argmin(x[i, j])", "argmin gives a place along one index, but i and j are not on the left"),
        ("y[m, n] = sum(argmax(x[i, j]))", "argmax cannot be inside a reduction"),
        ("y[m, n] = argtopk(x[j, n], m)", "argtopk's ranks have a fixed extent of up to 1,024, but m has M"),
        ("y[m, n] = argtopk(x[j, n], n)", "the terms cannot depend on n, which is their rank"),
        ("y[m, n] = x[argtopk(x[j, 0], n), n]", "may read outside x at M=7: it reaches -1"),
    ],
)
def test_a_misuse_is_one_located_error(statement, message):
    text = (
        f'sizes: {{M: {{typical: 7}}}}\ninputs: {{x: "f32[M, 8]"}}\noutputs: {{y: "f32[M, 8]"}}\ncompute: {statement}'
    )
    (found,) = diagnostics(plan_one, text)
    assert message in found.message
    assert found.place.line == 6


def test_a_scan_down_a_few_columns_leaves_no_thread_without_one():
    plan = plan_one("""
        inputs: {x: "f32[4000000, 3]"}
        outputs: {y: "f32[4000000, 3]"}
        compute: y[n, c] = cumsum(x[n, c], n)
    """)
    assert plan.steps[0].variants[0].results.tile == 4


@pytest.mark.parametrize("form", ["cumsum", "softmax"])
def test_a_read_outside_is_reported_once_with_the_indices_that_were_written(form):
    tensors = 'inputs: {x: "f32[8]", p: "i32[8]"}\noutputs: {y: "f32[8]"}'
    (fault,) = diagnostics(plan_one, f"{tensors}\ncompute: y[n] = {form}(x[p[n]], n)")
    assert fault.message.startswith("x[p[n]] may read outside x") and "`clamp(p[n], 0, 7)`" in fault.fix
