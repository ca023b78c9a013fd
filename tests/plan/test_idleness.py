"""`generate` says when a large job leaves most of the chip idle, and following its advice ends that."""

import pytest

from kernwright.planner.idleness import idle_notes
from support import plan_one

ROWS = 'inputs: {x: "f32[64, 65536]"}\noutputs: {y: "f32[64, 65536]"}\ncompute: '
PRODUCT = """
inputs: {x: "bf16[16, 8192]", w: "bf16[1024, 8192]"}
outputs: {y: "bf16[16, 1024]"}
compute: y[m, n] = sum(x[m, k] * w[n, k])
"""
RECURRENCE = """|
  for m in range(64):
    y[m, 0] = x[m, 0]
    for n in range(1, 65536):
      y[m, n] = %s
"""
CARRIED = """|
  for m in range(64):
    s = 0.0
    for n in range(65536):
      s += x[m, n]
      y[m, n] = s
"""


def notes(text):
    return [note for _, note in idle_notes(plan_one(text))]


@pytest.mark.parametrize(
    ("text", "advice", "rewritten"),
    [
        (ROWS + RECURRENCE % "y[m, n - 1] + x[m, n]", "`cumsum(..., n)`", ROWS + "y[m, n] = cumsum(x[m, n], n)"),
        (ROWS + CARRIED, "`cumsum(..., n)`", ROWS + "y[m, n] = cumsum(x[m, n], n)"),
        (PRODUCT + "schedule: {tile: [128, 128, 32], split_k: 1}", "without `tile` and `split_k`", PRODUCT),
        (
            ROWS + RECURRENCE % "tanh(y[m, n - 1]) * x[m, n]",
            "each iteration over n waits",
            (ROWS + RECURRENCE % "tanh(y[m, n - 1]) * x[m, n]").replace("64", "40000"),
        ),
    ],
    ids=["recurrence", "carried", "pins", "sequential"],
)
def test_the_note_names_a_rewrite_that_works(text, advice, rewritten):
    (note,) = notes(text)
    assert "SMs" in note and advice in note
    assert notes(rewritten) == []


def test_a_small_job_gets_no_note():
    assert notes((ROWS + CARRIED).replace("65536", "16")) == []
