"""An undeclared temporary takes from its readers the extents that its own statement does not give."""

import pytest

from support import diagnostics, plan_one

HEAD = """
sizes: {H: {typical: 8}}
inputs: {x: {type: "f32[H, 12]", outside: 0}, w: "f32[5]"}
outputs: {y: "f32[H, 12]"}
compute: """


def shape_of_t(compute):
    statements = plan_one(HEAD + compute).kernel.statements
    return next([*map(str, each.target.shape)] for each in statements if each.target.name == "t")


@pytest.mark.parametrize(
    ("compute", "shape"),
    [
        ("t[i, j] = x[i, j - 1] + x[i, j + 1]; y[i, j] = t[i, j]", ["H", "12"]),
        ("t[a, b] = abs(a - b); u[c, d] = t[d, c] // 2; y[i, j] = u[i, j]", ["12", "H"]),
        ("t[n] = cos(n); y[i, j] = sum(x[i, j + k] * t[k] * w[k])", ["5"]),
        ("t[n] = n; t[n] += 1; y[i, j] = t[j]", ["12"]),
        ("t[n] = n; u[k] = t[k] * w[k]; t[n] = 2 * n; y[i, j] = t[j] + u[0]", ["5"]),
    ],
)
def test_the_readers_give_them(compute, shape):
    assert shape_of_t(compute) == shape


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        ("t[n] = n; y[i, j] = t[i] + t[j]", "n stands alone in no subscript"),
        ("t[n] = n; y[i, j] = t[j + 1]", "n stands alone in no subscript"),
        ("t[n] = w[n]; y[i, j] = t[j]", "j has extent 12 in y, but 5 in t"),
    ],
)
def test_nothing_is_guessed(compute, message):
    (found,) = diagnostics(plan_one, HEAD + compute)
    assert message in found.message
