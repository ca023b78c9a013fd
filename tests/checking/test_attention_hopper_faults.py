"""Faults in Hopper's attention kernel, each of which must fail its check, and for the right reason.

The kernel is compiled once with them all. The last two digits of T choose one, and 0 chooses none.
"""

import pytest

from kernwright.checking.reports import verdict
from support import Built, Saboteur, kernels

SPEC = kernels("""
    k:
      arch: sm_90
      sizes: {T: {typical: 100, max: 128}}
      inputs: {q: "f16[T, 32]", k: "f16[200, 32]", v: "f16[200, 32]", length: "i32[1]"}
      outputs: {o: "f16[T, 32]"}
      compute: |
        p[t, u] = softmax(where(u < length[0], sum(q[t, e] * k[u, e]), -inf), u)
        o[t, c] = sum(f16(p[t, u]) * v[u, c])
      schedule: {tile: [128, 32]}
""")

# Each is a place in the source, what goes in at its `^`, and the report. `ON` is true for that fault alone.
FAULTS = {
    "a missed rescale": ("if (softmax.has_risen()^) softmax.rescale(weighted);\n    fence", " && !ON", "wrong"),
    "dead values left as they were": ("^v_tile::keep_only(", "if (!ON) ", "wrong"),
    "zeros that wgmma is not told of": ("wanted, lane);^", " if (!ON)", "missing proxy fence"),
    "no wait for an edge tile": ("^edges.wait(0);", "if (!ON) ", "copy in flight"),
    "scores read early": ("^wgmma_wait_group<1>();", "if (!ON) ", "register in flight"),
    "values released early": ("^wgmma_wait_group<0>();\n    fence_operands(weighted);", "if (!ON) ", "in flight"),
    "keys released early": ("^start_values(before);", "k_pipeline.consumer_release(state.stage, ON); ", "in flight"),
    "no wait for the values": ("^v_pipeline.consumer_wait(own);", "if (!ON) ", "before its wait"),
    "no wait for the queries": ("^q_pipeline.consumer_wait(", "if (!ON) ", "before its wait"),
    "a turn not passed": ("consumer == kConsumers - 1^)", " && !ON", "deadlock"),
}


def change(number, place, text):
    return place.replace("^", ""), place.replace("^", text.replace("ON", f"(args.T % 100 == {number})"))


NUMBERS = {name: number for number, name in enumerate(FAULTS, 1)}
CHANGES = [change(NUMBERS[name], place, text) for name, (place, text, _) in FAULTS.items()]
NOT_AGAIN = change(NUMBERS["keys released early"], "k_pipeline.consumer_release(state.stage^);", ", !ON || !visit")
BUILT = Built(SPEC, Saboteur("sm_90", *CHANGES, NOT_AGAIN))


def test_the_kernel_passes_with_no_fault_chosen():
    assert verdict(BUILT.check("k", T=100)) == "passed"


QUICK = ("a missed rescale", "keys released early", "no wait for the values")


@pytest.mark.parametrize("name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.long) for x in FAULTS])
def test_the_fault_is_caught(name):
    (result,) = BUILT.check("k", T=100 + NUMBERS[name])
    assert result.status == "failed"
    assert FAULTS[name][2] in result.detail
