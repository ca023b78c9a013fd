"""Seeded random reductions with bounds, each with its own evaluation in plain NumPy."""

import random

import numpy as np

from random_pipelines import SIGNED, Builder, Example, spread

# `n` and `m` have an element for each `a`, and `k` is the reduced index.
CONDITIONS = {
    "k < n[a]": lambda k, a, n, m: k < n,
    "n[a] >= k": lambda k, a, n, m: k <= n,
    "k >= m[a]": lambda k, a, n, m: k >= m,
    "m[a] <= k < n[a]": lambda k, a, n, m: (m <= k) & (k < n),
    "not (k < m[a] or k - m[a] > 20)": lambda k, a, n, m: (m <= k) & (k <= m + 20),
    "k <= 3 * a + 1": lambda k, a, n, m: k <= 3 * a + 1,
    "abs(k - 2 * a) < 5": lambda k, a, n, m: abs(k - 2 * a) < 5,
    "k == n[a]": lambda k, a, n, m: k == n,
    "k < n[a] and k % 3 > 0": lambda k, a, n, m: (k < n) & (k % 3 > 0),
}
FORMS = [("sum", 0, np.sum), ("sum", 0, np.sum), ("max", -99, np.max), ("min", 99, np.min)]


def bounded(seed):
    """Padded rows or segments of one axis, in any layout; what no result takes is NaN."""
    choose = random.Random(~seed)
    indices = ["a", "k", *["c"] * (choose.random() < 0.5)]
    b = Builder(seed, indices, choose.choice([20000, 150000]))
    own = choose.sample(indices, len(indices)) if choose.random() < 0.3 else indices
    own = [index for index in own if index != "a" or choose.random() < 0.6]
    kept, dtype = [index for index in indices if index != "k"], choose.choice(SIGNED)
    x, w = b.indexed("inputs", "x", dtype, own), b.indexed("inputs", "w", choose.choice(SIGNED), ["k"])
    b.indexed("inputs", "n", choose.choice(["i32", "i64"]), ["a"])
    b.indexed("inputs", "m", "i32", ["a"])
    condition, (name, dead, function) = choose.choice([*CONDITIONS]), choose.choice(FORMS)
    b.kernel["ranges"]["k"] = b.spelt["k"]
    b.kernel["ranges"]["a"] = b.spelt["a"]
    y = b.indexed("outputs", "y", choose.choice(["f32", "f64"]), kept)
    lines = [f"live[a, k] = {condition}", f"{y} = {name}(where(live[a, k], {x} * {w}, {dead}))"]
    b.pin()

    def evaluate(extents):
        rows, terms = extents["a"], extents["k"]
        given = {"x": b.values([extents[i] for i in own]), "w": b.values([terms])}
        given["n"] = b.numbers.integers(-2, terms + 3, rows)
        given["m"] = given["n"] - b.numbers.integers(-1, choose.choice([30, terms + 1]), rows)
        ends = (given[each][:, None] for each in "nm")
        live = np.broadcast_to(CONDITIONS[condition](np.arange(terms), np.arange(rows)[:, None], *ends), (rows, terms))
        live, xs = spread(live, ["a", "k"], indices), spread(given["x"], own, indices)
        y = function(np.where(live, xs * spread(given["w"], ["k"], indices), dead), 1)
        if dtype[0] != "i":
            np.copyto(xs, np.nan, where=~(live if "a" in own else live.any(0, keepdims=True)))
        return given, {"y": y}

    return Example(b.kernel | {"compute": "\n".join(lines)}, list(b.launches(evaluate)))
