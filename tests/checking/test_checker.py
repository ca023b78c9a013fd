import numpy as np
import pytest

from kernwright.checking import intervals
from kernwright.checking.cases import cases
from kernwright.checking.checker import plan_jobs
from kernwright.checking.intervals import Interval, SumOfProducts
from kernwright.checking.numbers import stored, unit_in_last_place
from kernwright.checking.recipes import choose_recipes
from kernwright.checking.reference import Reference
from kernwright.checking.reports import case_lines, verdict
from kernwright.ir.dtypes import BOOL, F16, F32, F64, I64
from kernwright.ir.products import mma_for
from support import Built, kernels, plan_one, plan_text, small_integers, watchful_cpu

BUILT = Built(
    kernels("""
    large: {inputs: {x: "f16[20011, 9000]"}, perm: [1, 0]}
    only_nan: {inputs: {x: "f32[64]"}, outputs: {y: "f32[64]"}, compute: "y[i] = log(-1 - abs(x[i]))"}
    chain:
      inputs: {x: "f16[65536, 512]", w: "f16[512, 512]"}
      outputs: {y: "f16[65536, 512]"}
      compute: |
        h[m, n] = f16(sum(x[m, k] * w[n, k]))
        y[m, n] = sum(h[m, k] * w[n, k])
    tangle:
      inputs: {x: "f16[32768, 16384]", w: "f16[4096, 16384]"}
      outputs: {y: "f16[4096, 16384]"}
      compute: |
        h[m, n] = f16(sum(x[m, k] * w[n, k]))
        y[n, k] = sum(h[m, n] * x[m, k])
    """)
)


def between(low, high):
    return Interval(np.array([low], float), np.array([high], float))


def test_a_large_kernel_is_sampled_and_then_run_whole_with_the_same_remainders():
    sampled, whole = BUILT.check("large")
    assert (sampled.status, whole.status, whole.sampled_blocks) == ("passed", "passed", None)
    assert f"sampled, {sampled.sampled_blocks} of {sampled.blocks} blocks" in next(case_lines([sampled]))
    assert whole.case == f"reduced to y: f16[{512 + 9000 % 512}, {512 + 20011 % 512}]"


def test_a_sampled_launch_brings_the_blocks_that_write_what_it_reads():
    full, reduced = BUILT.check("chain")
    assert (full.status, reduced.status) == ("passed", "passed")
    assert 2 < full.sampled_blocks < full.blocks // 8


def test_a_launch_that_needs_too_much_of_another_is_skipped_not_passed():
    full, reduced = BUILT.check("tangle")
    assert (full.status, reduced.status) == ("skipped", "passed")


def test_a_reference_of_only_nan_is_skipped_not_passed():
    assert verdict(BUILT.check("only_nan")) == "skipped"


def test_inputs_are_kept_in_the_domain():
    kernel = plan_one('inputs: {x: "f32[99]"}\noutputs: {y: "f32[99]"}\ncompute: y[i] = log(x[i])').kernel
    assert [recipe.is_positive for recipe, _ in choose_recipes(kernel, {}, thorough=True)] == [True, True]


def test_cases_come_from_the_plan():
    plan = plan_one("""
        sizes: {M: {typical: 512}, K: {typical: 512}}
        inputs: {a: "f16[M, K]", b: "f16[64, K]"}
        outputs: {c: "f16[M, 64]"}
        compute: c[m, n] = sum(a[m, k] * b[n, k])
        schedule: {tile: [64, 64, 32], stages: 4}
    """)
    found = [case.sizes for case in cases(plan)]
    assert {0, 1, 63, 64, 65, 512} <= {sizes["M"] for sizes in found}
    assert {0, 1, 31, 32, 33, 64, 96, 128, 160} <= {sizes["K"] for sizes in found}
    assert any(sizes["M"] * 64 > 2**31 for sizes in found)
    taken = {plan.steps[0].variant_at(sizes).name for sizes in found}
    assert taken == {each.name for each in plan.steps[0].variants} >= {"tuned", "general"}


def test_offsets_pass_int32_once_for_each_variant_and_size():
    plan = plan_one("""
        sizes: {M: {typical: 4096}}
        inputs: {x: "f16[M, 256]", w: "f16[256, 256]"}
        outputs: {y: "f16[M, 256]"}
        compute: h[m, n] = f16(sum(x[m, k] * w[n, k])); y[m, n] = sum(h[m, k] * w[n, k])
    """)
    far = [tuple(id(each) for _, each in case.launches(plan)) for case in cases(plan) if "2^31" in case.purpose]
    assert far and len(far) == len(set(far))


@pytest.mark.parametrize(("whole", "side"), [(True, 12), (True, 11), (False, 12)])
def test_the_reference_gathers_each_weight_of_a_transposed_convolution_once(whole, side):
    kernel = plan_one(f"""
        inputs: {{x: "f16[64, 6, 6]", w: "f16[64, 32, 2, 2]"}}
        outputs: {{y: "f32[32, 12, {side}]"}}
        compute: y[f, i, j] = sum(x[c, i // 2, j // 2] * w[c, f, i % 2, j % 2])
    """).kernel
    x, w, counts = small_integers(64, 6, 6), small_integers(64, 32, 2, 2), []
    sources = {
        "x": lambda at: Interval.exactly(x[at]),
        "w": lambda at: counts.append(w[at].size) or Interval.exactly(w[at]),
    }
    f, i, j, r, s = np.indices((32, 6, 6, 2, 2), sparse=True)
    at = f, 2 * i + r, np.minimum(2 * j + s, side - 1)
    got = Reference(kernel, {}, sources, {}, whole).at("y", at).low
    assert np.array_equal(got, np.einsum("cij,cfrs->firjs", x, w).reshape(32, 12, 12)[at])
    assert sum(counts) == w.size or side % 2


SHIFTED = """
    sizes: {{S: {size}}}
    inputs: {{x: "f32[1024]"}}
    outputs: {{y: "f32[512]"}}
    compute: y[i] = x[i + S]
"""


def test_a_variant_that_only_an_offset_selects_is_checked():
    plan = plan_one(SHIFTED.format(size="{typical: 512}"))
    assert {plan.steps[0].variant_at(case.sizes).name for case in cases(plan)} == {"tuned", "general"}


def test_a_variant_that_no_case_selects_is_skipped_not_passed():
    built = Built(kernels("k:" + SHIFTED.format(size="{typical: 512, min: 512}")))
    assert [(r.case, r.status) for r in built.check("k")][-1] == ("S=512 (general variant)", "skipped")


def test_the_bound_on_a_sum_admits_tensor_cores_truncation():
    a, b = np.random.default_rng(0).random((2, 64, 4096)).astype(np.float16).astype(float)
    sums = np.zeros((64, 1))
    for products in np.split(a * b, 512, axis=1):
        terms = np.hstack([sums, products])
        unit = unit_in_last_place(F32, terms.max(axis=1, keepdims=True)) / 2
        sums = stored(F32, (terms // unit * unit).sum(axis=1, keepdims=True), np.floor)
    total = SumOfProducts(F32, mma_for(F16, F16, F32, "f32"))
    total.add(Interval.exactly(a), Interval.exactly(b), 4096)
    assert total.result().holds(sums[:, 0]).all()
    assert not total.result().holds((a * b)[:, 16:].sum(axis=1)).any()


@pytest.mark.parametrize(("count", "is_exact"), [(4096, True), (2**25, False)])
def test_a_sum_of_integers_must_be_exact_while_f32_holds_it(count, is_exact):
    total = SumOfProducts(F32, mma_for(F16, F16, F32, "f32"))
    total.add(Interval.exactly(np.array([count / 16])), Interval.exactly(np.ones(1)), 16)
    assert total.result().holds(np.array([count + 2.0])).item() != is_exact


def test_nan_is_never_within_a_bound():
    assert not between(-1e30, 1e30).holds(np.array([np.nan])).item()
    assert not between(np.nan, np.nan).holds(np.array([0.0])).item()


@pytest.mark.parametrize(
    ("name", "dtype", "arguments", "allowed"),
    [
        ("abs", F32, [(-1, 2)], 0),
        ("==", BOOL, [(0, 2), (1, 1)], 1),
        ("/", F32, [(1, 1), (-1, 1)], 1e9),
        ("%", F32, [(0.9, 1.1), (1, 1)], 0),
        ("sqrt", F32, [(-1, 1)], np.nan),
        ("sin", F32, [(1.5, 1.6)], 1),
        ("cos", F32, [(0, 4 * np.pi)], -1),
    ],
)
def test_an_interval_holds_what_lies_between_its_ends(name, dtype, arguments, allowed):
    with np.errstate(all="ignore"):
        value = intervals.call(name, dtype, [between(*each) for each in arguments], quick=False)
    assert value.holds(np.array([allowed])).item()


def test_an_integer_that_may_wrap_between_its_ends_may_be_anything():
    wide = Interval(np.array([0]), np.array([2**62 + 1]))
    assert intervals.call("*", I64, [wide, Interval.exactly(np.array([4]))], quick=False).holds(np.array([-8])).item()


def test_a_product_has_one_value_and_a_multiply_add_keeps_its_remainder():
    x, t = (Interval.exactly(stored(F32, np.array([each]))) for each in (-1e9, 0.0884))
    top = intervals.call("*", F32, [x, t], quick=False)
    assert top.low == top.high == np.float32(-1e9) * np.float32(0.0884)
    low, high = intervals.multiply_add("-", F32, x, t, top)
    assert low == high == top.low - x.low * t.low != 0


@pytest.mark.parametrize("dtype", [F32, F64])
def test_overflow_that_depends_on_order_or_on_fusion_is_allowed(dtype):
    top = dtype.highest
    total = SumOfProducts(dtype, mma_for(dtype, dtype, dtype, "f32"))
    with np.errstate(all="ignore"):
        total.add(Interval.exactly(np.array([top, -top, top, -top])), Interval.exactly(np.ones(1)), 4)
        assert total.result().holds(np.array([0, np.inf, np.nan])).all()
        fused = intervals.multiply_add("+", dtype, between(top, top), between(2, 2), between(-top, -top))
    assert fused.holds(np.array([top])).item()


def test_a_sum_that_starts_from_a_huge_addend_may_overflow_on_its_way():
    addend = between(F32.highest, F32.highest)
    assert intervals.with_first_term(addend, between(0, 0), addend, 64).holds(np.array([np.inf])).item()


def test_terms_that_vanish_beside_an_addend_may_each_round_it():
    addend = between(65504, 65504)
    assert intervals.with_first_term(addend, between(1e-3, 1.1e-3), addend, 64).holds(np.array([65504 + 2**-8])).item()


def test_a_subnormal_term_is_not_lost_among_uncertain_ones():
    total, least = SumOfProducts(F64, mma_for(F64, F64, F64, "f32")), 2.0**-1074
    total.add(Interval(np.array([[least], [1]]), np.array([[least], [2]])), Interval.exactly(np.ones(1)), 1)
    assert total.result().holds(np.array([least, 1.5])).all()


def test_no_case_has_more_blocks_than_the_launcher_takes():
    module = plan_text(
        kernels("""
        k:
          sizes: {B: {typical: 3}, M: {typical: 200}, K: {typical: 136, multiple_of: 8}}
          inputs: {a: "f16[B, M, K]", b: "f16[B, 128, K]", scale: "f32[M]"}
          outputs: {c: "f16[B, M, 128]"}
          compute: c[i, m, n] = sum(a[i, m, k] * b[i, n, k]) * scale[m]
          schedule: {tile: [16, 16, 64], split_k: 1}
        """)
    )
    chosen = [job.case for job in plan_jobs(module, watchful_cpu(), module.plans, {})]
    assert [case.sizes["M"] > 2**30 for case in cases(module.plans[0]) if "2^31" in case.purpose] == [False, True]
    assert [case.sizes["M"] > 2**30 for case in chosen if "2^31" in case.purpose] == [False]


@pytest.mark.parametrize("parts", [1, 4])
def test_a_sum_in_order_is_allowed_when_its_large_terms_come_early(parts):
    terms = np.float32([0, *[0.0675] * 15, *[2**-24 * 0.99] * 384])  # Each of the small ones is lost.
    total = SumOfProducts(F32, mma_for(F32, F32, F32, "f32"))
    for part in np.split(np.float64(terms[None]), parts, axis=1):
        total.add(Interval.exactly(part), Interval.exactly(np.ones(1)), part.size)
    low, high = total.result()
    assert np.cumsum(terms)[-1] - 2e-6 < low <= np.cumsum(terms)[-1] < high


@pytest.mark.parametrize("step", [1, -1], ids=["first", "last"])
def test_a_sum_in_order_is_allowed_after_a_term_that_stands_out(step):
    terms = np.float32([4, *[2**-22 * 0.99] * 400])  # Each of the small ones is lost.
    total = SumOfProducts(F32, mma_for(F32, F32, F32, "f32"))
    total.add(Interval.exactly(np.float64(terms[None, ::step])), Interval.exactly(np.ones(1)), len(terms))
    low, high = total.result()
    assert low <= np.cumsum(terms)[-1] == 4 < high < 4.001
