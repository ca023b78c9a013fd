"""Convolutions, against NumPy's own windows."""

import numpy as np
import pytest

from kernwright.emit.render import render
from kernwright.ir.targets import TARGETS
from kernwright.kernels.gemm.hopper import HopperVariant
from support import Built, correlated, kernels, plan_one, small_integers, watchful_cpu

CHIPS = "sm_80", "sm_90"
HOPPER = "schedule: {tile: [64, 64, 64], cluster: [1, 2], split_k: 4}"


def layer(image, filters, before, after, steps, dilations, outside=0, is_planar=False, more=""):
    """The spec, with shapes given channels last."""
    names = list(zip("tij"[-len(steps) :], "qrs"[-len(steps) :], strict=True))
    axes = zip(image[1:-1], filters[1:-1], before, after, steps, dilations, strict=True)
    output = image[0], *((n + a + b - d * (taps - 1) - 1) // step + 1 for n, taps, a, b, step, d in axes), filters[0]
    pixels = (f"{s} * {i} + {d} * {r} - {a}" for (i, r), a, s, d in zip(names, before, steps, dilations, strict=True))

    def spelt(first, *others):
        return ", ".join(map(str, (first, others[-1], *others[:-1]) if is_planar else (first, *others)))

    positions, taps = zip(*names, strict=True)
    return f"""
      inputs: {{x: {{type: "f16[{spelt(*image)}]", outside: {outside}}}, w: "f16[{spelt(*filters)}]"}}
      outputs: {{y: "f32[{spelt(*output)}]"}}
      compute: y[{spelt("b", *positions, "f")}] = sum(x[{spelt("b", *pixels, "c")}] * w[{spelt("f", *taps, "c")}])
      {more}
    """


def same(size, channels, filters, taps=3, step=1, batch=64):
    return (batch, size, size, channels), (filters, taps, taps, channels), *[(taps // 2,) * 2] * 2, (step,) * 2, (1, 1)


def launches(text, chip):
    return [variant for _, variant in plan_one(text).on(TARGETS[chip]).launches({})]


UNEVEN = (3, 11, 15, 24), (72, 3, 4, 24), (3, 1), (2, 2), (2, 3), (3, 2)
LAYERS = {
    "uneven": UNEVEN,
    "one_image": ((1, 7, 9, 64), (64, 3, 3, 64), (0, 0), (0, 0), (1, 1), (1, 1)),
    "strided_points": ((2, 9, 9, 64), (64, 1, 1, 64), (0, 0), (0, 0), (2, 2), (1, 1)),
    "line": ((2, 90, 80), (64, 40, 80), (39,), (0,), (1,), (1,)),
    "volume": ((2, 4, 6, 5, 64), (64, 2, 3, 2, 64), (1, 0, 2), (0, 1, 1), (1, 2, 1), (2, 1, 3)),
}


def assert_matches(built, name, image, filters, *geometry, mode="constant", is_planar=False):
    """One pixel is infinite, and must reach only the windows that hold it."""
    x, w = small_integers(*image), 4 + small_integers(*filters, seed=1)
    x[(0, *(n // 2 for n in image[1:]))] = np.inf
    expected = correlated(x, w, *geometry, mode)
    x, w, expected = (np.moveaxis(each, -1, 1) if is_planar else each for each in (x, w, expected))
    np.testing.assert_array_equal(built.run(name, x=x.astype(np.float16), w=w.astype(np.float16)), expected)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("names", [["uneven"], pytest.param([*LAYERS][1:], marks=pytest.mark.long)], ids=len)
def test_layers_match_numpy(names, chip):
    """Hopper's shares of K run past its end, and a cluster's tile past the last pixel."""
    more = f"arch: {chip}\n      {HOPPER if chip == 'sm_90' else ''}"
    built = Built(kernels("".join(f"\n    {x}:{layer(*LAYERS[x], more=more)}" for x in names)), watchful_cpu(chip))
    for name in names:
        assert_matches(built, name, *LAYERS[name])
    assert ("im2col" in built.compiled.ptx) == (chip == "sm_90")
    built.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize(
    ("shapes", "chip", "outside", "is_planar", "copy"),
    [
        (same(40, 3, 512, taps=7, step=2, batch=4), "sm_80", 0, False, "f16[4, 40, 46, 4]"),
        (same(21, 3, 512, taps=7, batch=4), "sm_80", 0, False, "f16[4, 21, 21, 4]"),
        (same(21, 3, 512, taps=7, batch=8), "sm_80", "reflect", True, "f16[8, 27, 27, 4]"),
        (same(9, 3, 64, batch=2), "sm_90", 0, False, "f16[2, 9, 9, 8]"),
        (same(14, 20, 512, batch=8), "sm_80", 0, True, "f16[8, 14, 14, 24]"),
        (same(8, 64, 64, batch=2), "sm_90", "reflect", False, "f16[2, 10, 10, 64]"),
    ],
)
def test_a_copied_image_matches_numpy(shapes, chip, outside, is_planar, copy):
    more = f"arch: {chip}\n      {'schedule: {cluster: 2}' * (chip == 'sm_90')}"
    built = Built(kernels(f"    k:{layer(*shapes, outside, is_planar, more)}"), watchful_cpu(chip))
    assert str(built.plan("k").on(TARGETS[chip]).launches({})[-1][1].scratch[0].tensor) == copy
    assert_matches(built, "k", *shapes, mode=outside or "constant", is_planar=is_planar)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "shapes", [same(56, 64, 64), same(56, 64, 128, 1, 2), same(28, 96, 96), same(14, 256, 512, 3, 2)]
)
def test_aligned_channels_last_need_no_workspace(shapes, chip):
    (variant,) = launches(layer(*shapes), chip)
    assert not variant.scratch
    assert isinstance(variant, HopperVariant) == (chip == "sm_90")


def test_three_channels_are_padded_to_four_at_an_odd_stride():
    *_, variant = launches(layer(*same(56, 3, 64, taps=7)), "sm_80")
    assert variant.tiling.terms_at({}) == 7 * 7 * 4 and str(variant.scratch[0].tensor) == "f16[64, 56, 56, 4]"


def test_a_copy_of_weights_leaves_whole_vectors_of_zeros_to_tma():
    *_, variant = launches(layer(*same(56, 3, 64), more="schedule: [{when: {arch: sm_90}, cluster: 2}]"), "sm_90")
    assert variant.tiling.terms_at({}) == 3 * 3 * 64
    assert [each.tensor.shape_at({}) for each in variant.scratch] == [(64, 56, 56, 8), (64, 3, 3, 8)]


@pytest.mark.parametrize("outside", [0, 1, "clamp", "wrap"])
def test_no_plan_at_any_size_has_patches(outside):
    plan = plan_one(f"""
        sizes: {{H: {{typical: 64, min: 1}}, W: {{typical: 64, min: 1}}}}
        inputs: {{x: {{type: "f16[128, H, W]", outside: {outside}}}, w: "f16[128, 128, 3, 3]"}}
        outputs: {{y: "f16[128, H, W]"}}
        compute: y[f, i, j] = sum(x[c, i + r - 1, j + s - 1] * w[f, c, r, s])
        schedule: {{split_k: 1}}
    """)
    assert 0 < plan.workspace_bytes.evaluate({"H": 512, "W": 512}) < 1.05 * 128 * 512 * 512 * 2


@pytest.mark.parametrize(
    "shapes",
    [
        ((8, 300, 64, 64), (64, 3, 3, 64), (130, 1), (130, 1), (1, 1), (130, 1)),
        ((8, 270, 270, 64), (64, 11, 11, 64), (5, 5), (5, 5), (9, 9), (1, 1)),
        ((2, 40, 40, 40, 64), (64, 3, 3, 3, 64), (17, 1, 1), (17, 1, 1), (1, 1, 1), (17, 1, 1)),
    ],
)
def test_what_is_beyond_im2col_s_limits_runs_the_portable_kernel(shapes):
    (variant,) = launches(layer(*shapes), "sm_90")
    assert not isinstance(variant, HopperVariant)


@pytest.mark.long
def test_a_sample_of_a_large_stem_runs_the_copies_that_it_reads():
    Built(kernels(f"    k:{layer(*same(224, 3, 64, taps=7, step=2, batch=32), more='arch: sm_80')}")).assert_passes("k")


def test_an_image_that_taps_share_is_not_evicted_first():
    source = render(Built(kernels(f"    k:{layer(*same(56, 64, 64), more='arch: sm_90')}")).module).cuda
    assert "x_tma, x_box, place.rank, false)" in source


@pytest.mark.long
@pytest.mark.parametrize("chip", CHIPS)
def test_no_plan_for_channels_first_spills(chip):
    """With no workspace it loads single elements, each at a 64-bit address of its own."""
    spec = f"""
    k:
      arch: {chip}
      sizes: {{B: {{typical: 128}}}}
      inputs: {{x: {{type: "f16[B, 128, 28, 28]", outside: 0}}, w: "f16[128, 128, 3, 3]"}}
      outputs: {{y: "f16[B, 128, 28, 28]"}}
      compute: y[b, f, i, j] = sum(x[b, c, i + r - 1, j + s - 1] * w[f, c, r, s])
    """
    Built(kernels(spec), watchful_cpu(chip)).assert_compiles_cleanly()


@pytest.mark.parametrize("apart", [68, 72])
def test_no_box_of_a_group_s_channels_starts_off_16_bytes(apart):
    spec = f"""
    k:
      arch: sm_90
      inputs: {{x: {{type: "f16[1, 8, 8, 136]", outside: 0}}, w: "f16[2, 64, 3, 3, 64]"}}
      outputs: {{y: "f32[1, 8, 8, 2, 64]"}}
      compute: y[b, i, j, g, f] = sum(x[b, i + r - 1, j + s - 1, {apart} * g + c] * w[g, f, r, s, c])
      {HOPPER}
    """
    built = Built(kernels(spec), watchful_cpu("sm_90"))
    x, w = small_integers(1, 8, 8, 136), small_integers(2, 64, 3, 3, 64, seed=1)
    groups = [correlated(x[..., apart * g :][..., :64], w[g], (1, 1), (1, 1), (1, 1), (1, 1)) for g in range(2)]
    np.testing.assert_array_equal(built.run("k", x=x.astype(np.float16), w=w.astype(np.float16)), np.stack(groups, 3))
    assert "im2col" in built.compiled.ptx


def test_hoppers_pins_hold_for_windows_that_its_loader_cannot_take():
    plan = plan_one("""
        arch: sm_90
        inputs: {x: {type: "f16[2, 4, 4, 16]", outside: 0}, w: "f16[16, 3, 3, 16]"}
        outputs: {y: "f16[2, 8, 8, 16]"}
        compute: y[b, i, j, f] = sum(x[b, (i + r - 1) // 2, (j + s - 1) // 2, c] * w[f, r, s, c])
        schedule: [{when: {arch: sm_90}, tile: [64, 16, 64], cluster: 2, stages: 12}]
    """)
    assert plan.on(TARGETS["sm_90"]).launches({})[-1][1].pins["cluster"] == 2 and plan.can_go_without_workspace


def test_pinned_warps_hold_though_their_rows_addresses_may_spill():
    plan = plan_one("""
        arch: sm_80
        inputs: {x: {type: "f16[8, 56, 56, 64]", outside: clamp}, w: "f16[64, 3, 3, 64]"}
        outputs: {y: "f16[8, 56, 56, 64]"}
        compute: y[b, i, j, f] = sum(x[b, i + r - 1, j + s - 1, c] * w[f, r, s, c])
        schedule: {tile: [128, 64, 64], warps: 2}
    """)
    assert plan.launches({})[-1][1].threads == 64
