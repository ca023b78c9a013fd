import numpy as np
import pytest

from kernwright.ir.targets import TARGETS
from kernwright.kernels.stencil.variant import StencilVariant
from kernwright.planner.kernels import candidates
from support import Built, diagnostics, kernels, plan_one, small_integers

BUILT = Built(
    kernels("""
    ring:
      each: {D: [1, 2, 3, 9]}
      sizes: {H: {typical: 4096}}
      inputs: {u: {type: "f32[H, 40]", outside: 0}, old: "f32[H, 40]"}
      outputs: {old: "f32[H, 40]"}
      compute: old[i, j] = u[i - 1, j] + 2 * u[i, j + 1] - old[i, j]
      schedule: {stages: D, tile: {i: 13}}
    window:
      each: {E: [clamp, wrap, 7]}
      sizes: {H: {typical: 64}, W: {typical: 64, multiple_of: 8}}
      inputs: {x: {type: "f16[H, W]", outside: E}, taps: "f16[5, 3]"}
      outputs: {y: "f16[H, W]"}
      compute: y[i, j] = sum(x[i + r - 3, j + s - 1] * taps[r, s])
    pool:
      inputs: {x: {type: "i8[3, 21, 21, 16]", outside: -128}}
      outputs: {y: "i8[3, 11, 11, 16]"}
      ranges: {r: 3, s: 3}
      compute: y[n, h, w, c] = max(x[n, 2 * h + r - 1, 2 * w + s - 1, c])
    rgb:
      each: {E: [clamp, wrap, 7]}
      inputs: {x: {type: "u8[9, 48, 3]", outside: E}, gain: "u8[3]"}
      outputs: {y: "u8[9, 48, 3]"}
      compute: y[i, j, c] = x[i - 1, j, c] + x[i, j - 7, c] + x[i, j + 2, c] * gain[c]
    interior:
      sizes: {N: {typical: 256}}
      inputs: {u: "f32[N, N]", v: "f32[N, N]", g: "f32[N]"}
      outputs: {v: "f32[N, N]"}
      compute: |
        for i in range(1, N - 1):
            for j in range(1, N - 1):
                v[i, j] = u[i, j - 1] + u[i + 1, j] * g[i] + g[j]
    fir:
      sizes: {N: {typical: 100000000}}
      inputs: {x: {type: "f32[N]", outside: clamp}, h: "f32[9]"}
      outputs: {y: "f32[N]"}
      compute: y[i] = sum(x[i - r] * h[r])
    """)
)
HEAT = """
inputs: {u: {type: "f32[64, 64, 64]", outside: clamp}}
outputs: {v: "f32[64, 64, 64]"}
compute: v[k, j, i] = u[k - 1, j, i] + u[k, j + 1, i] + u[k, j, i - 1]
"""


def test_all_are_stencils():
    assert all(isinstance(each, StencilVariant) for plan in BUILT.module.plans for _, each in plan.all_launches)


@pytest.mark.parametrize("stages", [1, 2, 3, 9])
def test_every_iteration_count_with_two_tensors_on_the_loop(stages):
    assert BUILT.plan(f"ring_{stages}").steps[0].variants[0].steps == 1
    for height in (*range(stages + 3), 27):
        u, old = small_integers(height, 40), small_integers(height, 40, seed=1)
        padded = np.pad(u, 1)
        expected = padded[:-2, 1:-1] + 2 * padded[1:-1, 2:] - old
        np.testing.assert_array_equal(BUILT.run(f"ring_{stages}", u=u, old=old), expected)


@pytest.mark.parametrize(("edge", "mode"), [("clamp", "edge"), ("wrap", "wrap"), (7, "constant")])
@pytest.mark.parametrize(("h", "w"), [(1, 8), (2, 72), (131, 200)])
def test_each_kind_of_edge(edge, mode, h, w):
    x, taps = small_integers(h, w), small_integers(5, 3)
    padded = np.pad(x, [(3, 1), (1, 1)], mode, **({"constant_values": 7} if edge == 7 else {}))
    expected = np.einsum("ijrs,rs->ij", np.lib.stride_tricks.sliding_window_view(padded, (5, 3)), taps)
    np.testing.assert_array_equal(BUILT.run(f"window_{edge}", x=x, taps=taps), expected)


@pytest.mark.parametrize(("edge", "mode"), [("clamp", "edge"), ("wrap", "wrap"), (7, "constant")])
def test_a_few_channels_are_walked_with_their_pixels(edge, mode):
    x, gain = np.random.default_rng(0).integers(0, 50, (9, 48, 3)), np.arange(1, 4)
    padded = np.pad(x, [(1, 0), (7, 2), (0, 0)], mode, **({"constant_values": 7} if edge == 7 else {}))
    expected = padded[:-1, 7:-2] + padded[1:, :-9] + padded[1:, 9:] * gain
    np.testing.assert_array_equal(BUILT.run(f"rgb_{edge}", x=x, gain=gain), expected)
    assert BUILT.plan(f"rgb_{edge}").steps[0].variants[0].staged[0].width == 16


@pytest.mark.parametrize("n", [3, 4, 8, 61, 260])
def test_an_interior_is_stored_in_aligned_vectors(n):
    u, v, g = small_integers(n, n), small_integers(n, n, seed=1), small_integers(n)
    expected = v.copy()
    expected[1:-1, 1:-1] = u[1:-1, :-2] + u[2:, 1:-1] * g[1:-1, None] + g[1:-1]
    np.testing.assert_array_equal(BUILT.run("interior", u=u, v=v, g=g), expected)
    assert BUILT.plan("interior").steps[0].variants[0].epilogue.stores[0][0].width == 4


def test_pooling_with_a_stride():
    x = np.random.default_rng(0).integers(-127, 0, (3, 21, 21, 16))
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-128)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    np.testing.assert_array_equal(BUILT.run("pool", x=x), windows[:, ::2, ::2].max((-1, -2)))


@pytest.mark.parametrize("count", [1, 1023, 4096, 90001])
def test_one_dimension_streams_along_itself(count):
    x, h = small_integers(count), small_integers(9)
    np.testing.assert_array_equal(BUILT.run("fir", x=x, h=h), np.convolve(np.pad(x, (8, 0), "edge"), h, "valid"))


@pytest.mark.parametrize("name", ["ring_3", "pool", "rgb_clamp", "interior"])
def test_check_passes(name):
    BUILT.assert_passes(name)


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


def test_pins_are_obeyed_or_refused_with_ones_that_fit():
    (variant,) = plan_one(HEAT + "schedule: {tile: {k: 12, j: 5, i: 32}, threads: 64, stages: 7}").steps[0].variants
    assert [side.span for side in variant.tiling.sides[1:]] == [12, 5, 32] and (variant.threads, variant.stages) == (
        64,
        7,
    )
    (found,) = diagnostics(plan_one, HEAT + "schedule: {tile: {j: 8, i: 30}}")
    assert found.fix == "use `tile: {j: 8, i: 32}`"


def test_a_tile_holds_in_the_variant_for_any_alignment_too():
    spec = HEAT.replace("64]", "W]") + "sizes: {W: {typical: 512}}\nschedule: {tile: {j: 16, i: 128}}"
    assert [(each.shape, each.staged[0].width) for each in plan_one(spec).steps[0].variants] == [
        ((32, 16), 4),
        ((32, 16), 4),
    ]


def test_a_tile_that_only_a_map_can_take_is_a_map():
    (variant,) = plan_one(HEAT + "schedule: {tile: {i: 16384}}").steps[0].variants
    assert not isinstance(variant, StencilVariant) and variant.tiling.sides[0].tile == 16384


def test_every_candidate_plans_as_a_stencil():
    plan = plan_one(HEAT)
    found = [plan_one(f"{HEAT}schedule: {pins}") for pins in candidates(plan, plan.steps[0], {}, TARGETS["sm_80"])]
    assert len(found) > 8 and all(isinstance(each.steps[0].variants[0], StencilVariant) for each in found)


@pytest.mark.parametrize("planes", ["{typical: 1}", "1"])
def test_a_block_of_one_plane_warms_up_on_those_before_it(planes):
    built = Built(
        kernels(f"""
        k:
          sizes: {{A: {planes}}}
          inputs: {{x: "f32[A + 2, 256]"}}
          outputs: {{y: "f32[A, 256]"}}
          ranges: {{a: A}}
          compute: y[a, c] = x[a, c] + 2 * x[a + 1, c] + 4 * x[a + 2, c] + a
        """)
    )
    for count in (1, 3) if "typical" in planes else (1,):
        x = small_integers(count + 2, 256)
        np.testing.assert_array_equal(built.run("k", x=x), x[:-2] + 2 * x[1:-1] + 4 * x[2:] + np.arange(count)[:, None])
