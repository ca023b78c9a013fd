"""Rows that start between 16-byte boundaries, or end between them."""

import numpy as np
import pytest

from kernwright.kernels.stencil.variant import StencilVariant
from support import Built, kernels, plan_one, small_integers

BUILT = Built(
    kernels("""
    wave:
      arch: [sm_80]
      inputs: {u: {type: "f32[5, 9, 133]", outside: reflect}, old: "f32[5, 9, 133]"}
      outputs: {old: "f32[5, 9, 133]"}
      compute: old[i, j, k] = u[i - 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k + 2] - old[i, j, k]
      schedule: {tile: {j: 3, k: 32}}
    bytes:
      arch: [sm_80]
      inputs: {x: {type: "u8[11, 301]", strides: [307, 1], outside: 7}}
      outputs: {y: {type: "u8[11, 301]", strides: [303, 1]}}
      compute: y[i, j] = x[i + 1, j - 1] + x[i, j + 1]
    cut:
      arch: [sm_80]
      inputs: {x: {type: "f16[11, 301]", outside: 0}}
      outputs: {y: "f16[11, 301]"}
      compute: y[i, j] = x[i + 1, j - 1] + x[i, j + 1]
      schedule: {tile: {i: 4, j: 126}}
    rows:
      arch: [sm_80]
      inputs: {x: "f16[5, 301]", z: "f32[5, 303]"}
      outputs: {y: "f32[5]"}
      compute: y[i] = sum(x[i, j] * z[i, j + 1])
    """)
)
PITCHED = '{type: "u8[1080, 1917]", strides: [2048, 1]}'


def widths(text):
    """In bytes, of the main launch's accesses."""
    variant = plan_one(text).steps[0].variants[0]
    return {each.width * each.dtype.bytes for each in variant.streamed if each.element.tensor.name != "bias"}


def test_a_tensor_is_updated_in_place_by_tiles_that_share_chunks():
    u, old = small_integers(5, 9, 133), small_integers(5, 9, 133, seed=1)
    p = np.pad(u, 2, "reflect")
    expected = p[1:-3, 2:-2, 2:-2] + p[2:-2, 1:-3, 2:-2] + p[2:-2, 3:-1, 2:-2] + p[2:-2, 2:-2, 4:] - old
    np.testing.assert_array_equal(BUILT.run("wave", u=u, old=old), expected)
    tiles = BUILT.plan("wave").steps[0].variants[0].halo_tiles
    assert [(each.is_shifted, each.is_realigned, each.is_exclusive) for each in tiles] == [(1, 1, 0), (1, 0, 1)]


def test_a_pinned_tile_may_end_inside_a_chunk():
    p = np.pad(x := small_integers(11, 301), 1)
    np.testing.assert_array_equal(BUILT.run("cut", x=x), p[2:, :-2] + p[1:-1, 2:])
    assert BUILT.plan("cut").steps[0].variants[0].pins["tile"]["j"] == 126


def test_the_gaps_between_rows_are_left_alone():
    assert BUILT.plan("bytes").steps[0].variants[0].staged_stores
    BUILT.assert_passes("bytes")


def test_a_reduction_whose_operands_lie_differently():
    x, z = small_integers(5, 301), small_integers(5, 303)
    np.testing.assert_array_equal(BUILT.run("rows", x=x, z=z), (x * z[:, 1:-1]).sum(1))
    assert [each.is_shifted for each in BUILT.plan("rows").steps[0].variants[0].term_accesses] == [False, True]


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


@pytest.mark.parametrize(
    ("x", "y", "value"),
    [
        ('"f16[4096, 4099]"', '"f16[4096, 4099]"', "y[i, j] = x[i, j] + bias[j]"),
        ('"f16[4097, 4099]"', '"f16[4096, 4099]"', "y[i, j] = x[i + 1, j] - x[0 + i, j]"),
        (PITCHED, PITCHED, "y[i, j] = 2 * x[i, j]"),
        ('"f32[1001, 1001]"', '"f32[1001]"', "y[j] = sum(x[i, j])"),
    ],
)
def test_an_odd_pitch_keeps_whole_vectors(x, y, value):
    assert widths(f'inputs: {{x: {x}, bias: "f16[4099]"}}\noutputs: {{y: {y}}}\ncompute: {value}') == {16}


@pytest.mark.parametrize(
    ("new", "old", "is_stencil"),
    [
        ("(t + 1) % 2", "t % 2", True),
        ("1 - t % 2", "t % 2", True),
        ("(t + 2) % 3", "t % 3", True),
        ("t % 3", "t % 2", False),
    ],
)
def test_buffers_that_take_turns_are_a_stencils(new, old, is_stencil):
    plan = plan_one(f"""
    inputs: {{u: "f32[3, 513, 513]"}}
    outputs: {{u: "f32[3, 513, 513]"}}
    compute: |
      for t in range(10):
          for i in range(1, 512):
              for j in range(1, 512):
                  u[{new}, i, j] = u[{old}, i - 1, j] + u[{old}, i, j + 1]
    """)
    assert any(isinstance(variant, StencilVariant) for _, variant in plan.all_launches) == is_stencil


@pytest.mark.parametrize(("bits", "rows", "unit"), [(8, 710, 2), (8, 716, 4), (8, 712, 8), (16, 714, 2), (32, 714, 2)])
def test_a_transposition_shifts_only_by_what_its_pitch_allows(bits, rows, unit):
    built = Built(kernels(f'\n    k: {{arch: [sm_80], inputs: {{x: "u{bits}[{rows}, {rows + 48}]"}}, perm: [1, 0]}}'))
    variant = built.plan("k").steps[0].variants[0]
    assert [(each.is_shifted, each.unit) for each in variant.sources + variant.results] == [(True, unit)] * 2
    x = np.random.default_rng(bits).integers(0, 2**bits, (rows, rows + 48), f"u{bits // 8}")
    np.testing.assert_array_equal(built.run("k", x=x), x.T)
