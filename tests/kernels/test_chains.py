"""Stencils in a row, in one launch."""

import numpy as np
import pytest

import random_pipelines
from kernwright.kernels.stencil.chain_variant import ChainVariant
from support import Built, kernels, plan_one, small_integers

CHAIN = """
sizes: {H: {typical: 4096}, W: {typical: 4096, multiple_of: 4}}
arch: [sm_80]
inputs: {x: {type: "f32[H, W]", outside: 2}, w: "f32[5]"}
temporaries: {t: {type: "f16[H, W]", outside: reflect}}
outputs: {y: "f32[H, W]"}
compute: |
  t[i, j] = sum(x[i + r - 1, j + r - 3] * w[r]) + 2048
  y[i, j] = t[i - 2, j] - t[i, j + 3] + x[i, j]
"""
BUILT = Built(kernels("k:" + CHAIN.replace("\n", "\n  ")))


def is_chain(plan):
    return [isinstance(step.variants[0], ChainVariant) for step in plan.steps] == [True] and not plan.buffers


@pytest.mark.parametrize(("h", "w"), [(1, 4), (2, 8), (131, 260)])
def test_a_temporary_has_its_own_edges_and_rounds_as_in_memory(h, w):
    x, weights = small_integers(h, w), small_integers(5)
    padded = np.pad(x, [(1, 3), (3, 1)], constant_values=2)
    t = (sum(padded[r : r + h, r : r + w] * weights[r] for r in range(5)) + 2048).astype(np.float16)
    t = np.pad(t.astype(np.float64), [(2, 0), (0, 3)], "reflect")
    np.testing.assert_array_equal(BUILT.run("k", x=x, w=weights), t[:-2, :-3] - t[2:, 3:] + x)
    assert is_chain(BUILT.plan("k"))


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


def test_an_input_with_a_halo_may_not_be_the_outputs_memory():
    assert BUILT.plan("k").may_alias == ()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("outside: reflect", "outside: wrap"),  # The far edge of t is no function of what lies past x's.
        ('outputs: {y: "f32[H, W]"}', 'outputs: {y: "f32[H, W]"}\nschedule: {threads: 128}'),
        ("t[i, j + 3]", "t[j % H, j]"),
    ],
)
def test_what_a_tile_cannot_serve_goes_through_memory(old, new):
    assert [buffer.tensor.name for buffer, _ in plan_one(CHAIN.replace(old, new)).buffers] == ["t"]


def test_an_update_in_place_is_not_one_launch():
    plan = plan_one(CHAIN.replace('{y: "f32[H, W]"}', '{x: {type: "f32[H, W]", outside: 2}}').replace("y[i", "x[i"))
    assert len(plan.steps) == 2


@pytest.mark.long
def test_check_passes():
    BUILT.assert_passes("k")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_a_random_chain_matches_numpy(seed):
    example = random_pipelines.chain(seed)
    built = Built(random_pipelines.spec_text({"k": example}))
    for sizes, inputs, expected in example.launches:
        np.testing.assert_array_equal(built.run("k", sizes, **inputs), expected["y"])
