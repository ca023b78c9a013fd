"""The bounds that conditions give, against trying every position."""

import json
import random

import numpy as np
import pytest

from kernwright.checking.intervals import Interval
from kernwright.checking.live_terms import with_lengths
from kernwright.checking.reference import Reference
from kernwright.ir.expr import position
from support import plan_one

ROWS, TERMS = 40, 12


def lengths_in(compute):
    kernel = plan_one(f"""
        inputs: {{a: "i32[{ROWS}]", b: "i64[{ROWS}]", x: "f32[{ROWS}, {TERMS}]", s: i32}}
        outputs: {{y: "f32[{ROWS}]"}}
        ranges: {{k: {TERMS}}}
        compute: {json.dumps(compute)}
    """).kernel
    return with_lengths(kernel)


def assert_bounds_are_exact(condition):
    kernel, lengths = lengths_in(f"y[i] = sum(where({condition}, x[i, k], 0))")
    ((node, length),) = lengths.items()
    generator = np.random.default_rng(0)
    a = generator.choice([*range(-3, 16), 2**31 - 1, -(2**31)], ROWS)
    b = generator.choice([*range(-3, 16), 2**63 - 1, -(2**63), 2**32 + 3], ROWS)
    arrays = {"a": a, "b": b, "x": np.ones((ROWS, TERMS))}
    sources = {name: lambda at, array=array: Interval.exactly(array[at]) for name, array in arrays.items()}
    reference, (i, k) = Reference(kernel, {}, sources, {"s": 2}, whole=False), np.indices((ROWS, TERMS))
    start, stop, term, live = (
        reference.evaluate(each, sources, {"i": i, "k": k}).low
        for each in (position(length.start), position(length.stop), node.value, length.live)
    )
    assert np.all((start >= 0) & (start <= TERMS) & (stop >= 0) & (stop <= TERMS)), condition
    np.testing.assert_array_equal(((start <= k) & (k < stop)) * live, term, condition)
    return length


@pytest.mark.parametrize(
    "condition",
    [
        "k < a[i]",
        "b[i] >= k",
        "a[i] <= k < b[i]",
        "k > b[i] and a[i] > k",
        "(k >= a[i]) & (k <= i)",
        "not (k < a[i] or k > s + 5)",
        "k == b[i]",
        "k - a[i] < b[i]",
        "k + 1 < b[i] + 1",
        "abs(i - k) <= s",
        "3 * k + 1 >= b[i]",
        "11 - 2 * k > a[i]",
        "k < i // 4 + 1 and k < 3 * s",
    ],
)
def test_the_whole_condition_becomes_bounds(condition):
    assert "where" not in str(assert_bounds_are_exact(condition).live)


def test_random_conditions():
    generator = random.Random(0)

    def comparison():
        moving = generator.choice(["k", "k + 2", "k - a[i]", "2 * k - i", "7 - k", "s - 3 * k", "a[i] * 2 + k"])
        sides = [moving, generator.choice(["a[i]", "b[i]", "b[i] - 1", "i", "s", "4", "-b[i]", "min(a[i], b[i])"])]
        generator.shuffle(sides)
        return f" {generator.choice(['<', '<=', '>', '>=', '=='])} ".join(sides)

    for _ in range(60):
        others = [comparison(), "k % 2 == 0", f"({comparison()} or {comparison()})"]
        assert_bounds_are_exact(" and ".join([comparison(), *generator.sample(others, generator.randint(0, 2))]))


@pytest.mark.parametrize(
    ("compute", "count"),
    [
        ("live[i, k] = k < a[i]\ny[i] = sum(where(live[i, k], x[i, k], 0)) / sum(live[i, k])", 2),
        ("y[i] = min(where(k >= a[i], inf, x[i, k]))", 1),
        ("t[i, k] = where(k < a[i], x[i, k], -inf)\nm[i] = max(t[i, k])\ny[i] = sum(exp(t[i, k] - m[i]))", 2),
        ("y[i] = max(where(k < a[i], x[i, k], -1e9))", 1),
        ("y[i] = sum(where(k < a[i], x[i, k], 1))", 0),  # Each term outside counts.
        ("y[i] = sum(x[i, k] * (k < a[i]))", 0),  # A NaN outside counts.
        ("y[i] = sum(where(k < a[i] or k > s, x[i, k], 0))", 0),
        ("y[i] = sum(where(k + b[i] < 5, x[i, k], 0))", 0),  # It may wrap round.
        ("y[i] = sum(where(k * k < a[i], x[i, k], 0))", 0),
        ("y[i] = sum(where(k < x[i, k], x[i, k], 0))", 0),
    ],
)
def test_which_reductions_are_bounded(compute, count):
    assert len(lengths_in(compute)[1]) == count
