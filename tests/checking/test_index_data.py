"""The data that a check makes for subscripts and bounds."""

import numpy as np
import pytest

from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.numbers import from_bits
from support import plan_one

CSR = """
    sizes: {R: {typical: 1000000}, Z: {typical: 27000000}}
    inputs: {first: "i32[R + 1]", column: "i32[Z]", value: "f64[Z]", x: {type: "f64[R]", outside: 0}}
    outputs: {y: "f64[R]"}
    ranges: {i: R, k: Z}
    compute: |
      live[i, k] = first[i] <= k < first[i + 1]
      y[i] = sum(where(live[i, k], value[k] * x[column[k]], 0))
"""


def data(text, style, **sizes):
    kernel = plan_one(text).kernel
    inputs = Inputs(kernel, sizes, Recipe("exact", indices=style))
    return {
        each.name: np.resize(from_bits(each.dtype, inputs.bits[each.name]), min(each.span_at(sizes), 2**21))
        for each in kernel.tensors
        if each.is_input
    }


def gather(subscript, dtype):
    return f"""
        inputs: {{a: "{dtype}[500]", b: "i64[500]", table: {{type: "f32[1000]", outside: 0}}}}
        outputs: {{y: "f32[500]"}}
        compute: |
          t[i] = a[i] - 3
          y[i] = table[{subscript}] + t[i] * 0 + b[i] * 0
    """


@pytest.mark.parametrize(
    ("subscript", "dtype", "oracle"),
    [
        ("a[i]", "i32", lambda a, b: a),
        ("t[i]", "i64", lambda a, b: a - 3),
        ("a[i] // 16", "i64", lambda a, b: a // 16),
        ("b[i] * 10 + a[i]", "u8", lambda a, b: b * 10 + a),
        ("a[i] + i", "i16", lambda a, b: a + np.arange(500)),
        ("floor((a[i] + 1) / 2 * 999)", "f32", lambda a, b: np.floor((a + 1) / 2 * 999)),
    ],
)
def test_subscripts_are_valid_and_cover_their_axis(subscript, dtype, oracle):
    for style in ("even", "varied"):
        found = data(gather(subscript, dtype), style)
        places = oracle(found["a"], found["b"])
        assert np.mean((places >= 0) & (places < 1000)) > 0.99
        assert places.min() < 100 and places.max() > 900 and len(np.unique(places)) > 90


def test_slots_for_timing_are_distinct_and_others_repeat():
    assert len(np.unique(data(gather("a[i]", "i32"), "even")["a"])) == 500
    assert np.bincount(data(gather("a[i]", "i32"), "skewed")["a"]).max() > 200


def test_wild_subscripts():
    assert {-1, 1000, 2**31, 2**63 - 1, -(2**63)} <= set(data(gather("a[i]", "i64"), "wild")["a"].tolist())
    floats = data(gather("round(a[i])", "f32"), "wild")["a"]
    assert np.isnan(floats).any() and {np.inf, -np.inf} <= set(floats.tolist())


@pytest.mark.parametrize(("live", "full"), [("50 - n[b] <= k", 50), ("k < 50 - n[b]", 0)])
@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_a_length_that_is_taken_from_its_bound(live, full, dtype):
    text = f"""
        inputs: {{x: "f32[200, 50]", n: "{dtype}[200]"}}
        outputs: {{y: "f32[200]"}}
        compute: y[b] = sum(where({live}, x[b, k], 0))
    """
    assert set(data(text, "even")["n"]) == {full} and set(data(text, "empty")["n"]) == {50 - full}


def test_lengths():
    text = """
        inputs: {x: "f32[200, 50]", n: "i32[200]"}
        outputs: {y: "f32[200]"}
        compute: y[b] = sum(where(k < n[b], x[b, k], 0))
    """
    assert set(data(text, "even")["n"]) == {50} and set(data(text, "empty")["n"]) == {0}
    assert {0, 1, 49, 50} < set(data(text, "varied")["n"]) <= set(range(51))
    assert {-1, 51, 2**31 - 1} < set(data(text, "wild")["n"])


def test_offsets():
    even, varied, skewed, wild = (
        np.diff(data(CSR, style, R=100, Z=2700)["first"]) for style in ("even", "varied", "skewed", "wild")
    )
    assert set(even) == {27}
    assert varied.sum() == 2700 and varied.min() == 0 and varied.max() > 54
    assert skewed.sum() == 2700 and skewed.max() > 1350
    assert wild.min() < 0


def test_starts_and_counts_of_the_same_rows_agree():
    text = """
        inputs: {x: "f32[900]", first: "i32[30]", count: "i32[30]"}
        outputs: {y: "f32[30]"}
        compute: y[b] = sum(where(first[b] <= k < first[b] + count[b], x[k], 0))
    """
    found = data(text, "varied")
    np.testing.assert_array_equal(found["first"] + found["count"], [*found["first"][1:], 900])


@pytest.mark.parametrize("style", ["even", "skewed", "wild"])
def test_the_reference_takes_only_live_terms_at_real_sizes(style):
    sizes = {"R": 10**6, "Z": 27 * 10**6}
    inputs = Inputs(plan_one(CSR).kernel, sizes, Recipe("exact", indices=style))
    first, column = (inputs.bits[name].view(np.int32) for name in ("first", "column"))
    value, x = (inputs.bits[name].view(np.float64) for name in ("value", "x"))
    rows = np.r_[:300, sizes["R"] - 300 : sizes["R"]]
    wanted = []
    for row in rows:
        k = np.arange(max(first[row], 0), first[row + 1])
        at = column[k % len(column)]
        wanted.append(np.sum(value[k % len(value)] * x[at % len(x)] * ((at >= 0) & (at < sizes["R"]))))
    found = inputs.reference(whole=False).at("y", (rows,))
    np.testing.assert_array_equal([found.low, found.high], [wanted, wanted])
