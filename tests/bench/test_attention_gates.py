"""The gates of attention find the ways round a main loop, and miss where the softmax does not overlap a product."""

from itertools import chain

import pytest

from bench.attention_gates import main_loop, of_main_loop
from kernwright.ir.targets import TARGETS
from kernwright.toolchain.sass import Instruction, Sass
from support import plan_one

SPEC = """
    arch: sm_90
    inputs: {q: "f16[512, 128]", k: "f16[512, 128]", v: "f16[512, 128]"}
    outputs: {o: "f16[512, 128]"}
    compute: |
      p[t, u] = softmax(where(u <= t, sum(q[t, e] * k[u, e]), -inf), u)
      o[t, e] = sum(f16(p[t, u]) * v[u, e])
    schedule: {tile: [128, 128]}
"""


def some(count, opcode, rest=""):
    return [Instruction(opcode, rest, False, None)] * count


def wait(pending):
    return some(1, "WARPGROUP", f".DEPBAR.LE gsb0, 0x{pending}")


def branch(target, is_predicated=True):
    return [Instruction("BRA", "", is_predicated, target)]


def listing(pending=1, early_waits=0):
    """It may branch over its rescale, and its mask lies after the exit."""
    top = [*wait(0), *branch(66), *some(64, "FMUL"), *some(16, "HGMMA"), *wait(pending)]
    softmax = [*wait(0) * early_waits, *some(66, "MUFU", ".EX2"), *branch(0), *some(1, "STG"), *some(1, "EXIT")]
    mask = [*some(64, "FSEL"), *branch(len(top) + 1, is_predicated=False)]
    return Sass(tuple(chain(top, branch(len(top) + 1 + len(softmax)), softmax, mask)), (), ())


def test_a_turn_counts_the_rescale_and_only_an_edge_the_mask():
    assert [*map(len, main_loop(listing(), 64))] == [151, 216]


@pytest.mark.parametrize(
    ("changes", "missed"),
    [({}, []), ({"pending": 0}, ["groups left pending"]), ({"early_waits": 1}, ["ex2 meanwhile"])],
)
def test_a_wait_before_the_softmax_misses_the_overlap(changes, missed):
    ((_, variant),) = plan_one(SPEC).on(TARGETS["sm_90"]).launches({})
    assert [gate.name for gate in of_main_loop(variant, listing(**changes)) if not gate.holds] == missed
