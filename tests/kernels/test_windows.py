"""Stencils on two elements at a time, in strips of short rows, and at the ends of rows."""

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from support import Built, Saboteur, kernels, plan_one

PADS = {"clamp": "edge", 0: "constant", 7: "constant"}
# The dtype, `outside`, reduction, window and shape.
QUICK = {"box": ("u8", "reflect", "mean", (3, 5), (75, 130)), "peak": ("f16", "symmetric", "max", (3, 3), (133, 136))}
LONG = {
    "wrapped": ("u8", "wrap", "max", (3, 7), (90, 128)),
    "cube": ("u8", "clamp", "mean", (3, 3, 3), (7, 20, 160)),
    "padded": ("f16", 7, "min", (3, 5), (130, 201)),
    "doubles": ("f64", "wrap", "max", (5, 3), (100, 33)),
    "line": ("u8", "reflect", "mean", (7,), (20000,)),
    "any_zeros": ("u8", 0, "mean", (3, 11), (41, "W")),
    "any_wrapped": ("u8", "wrap", "max", (3, 7), (41, "W")),
    "any_mirrored": ("f16", "reflect", "max", (3, 3, 5), (5, 9, "W")),
    "any_clamped": ("f32", "clamp", "max", (3, 5), (41, "W")),
}


def body(dtype, outside, reduction, window, shape):
    tensor, taps = f"{dtype}[{', '.join(map(str, shape))}]", dict(zip("ijk", window, strict=False))
    subscripts = ", ".join(f"{i} + r{i} - {length // 2}" for i, length in taps.items())
    return f"""
      arch: [sm_80]
      sizes: {{{"W: {typical: 301}" * ("W" in shape)}}}
      inputs: {{x: {{type: "{tensor}", outside: {outside}}}}}
      outputs: {{y: "{tensor}"}}
      ranges: {{{", ".join(f"r{i}: {length}" for i, length in taps.items())}}}
      compute: y[{", ".join(taps)}] = {reduction}(x[{subscripts}])
    """


def spec(cases):
    return kernels("".join(f"\n    {name}:{body(*case)}" for name, case in cases.items()))


BUILT, BUILT_LONG = Built(spec(QUICK)), Built(spec(LONG))


def assert_as_numpy(built, name, case, x):
    _, outside, reduction, window, _ = case
    mode = PADS.get(outside, outside)
    padded = np.pad(x, [(n // 2, n // 2) for n in window], mode, **{"constant_values": outside} if outside == 7 else {})
    windows = np.lib.stride_tricks.sliding_window_view(padded, window)
    expected = np.rint(getattr(windows, reduction)(tuple(range(-len(window), 0))))
    np.testing.assert_array_equal(built.run(name, x=x), expected)


def test_a_mean_of_bytes_is_rounded_to_the_nearest():
    variant = BUILT.plan("box").steps[0].variants[0]
    assert variant.is_paired and variant.strips > 1 and variant.staged_stores
    x = np.random.default_rng(0).integers(0, 256, (75, 130))
    x[:20] |= 0xF8  # Where the reciprocal's error is largest.
    x[:4] = 255
    assert_as_numpy(BUILT, "box", QUICK["box"], x)


def test_the_largest_of_halves_keeps_nans_and_subnormals():
    variant = BUILT.plan("peak").steps[0].variants[0]
    assert variant.is_paired and variant.strips > 1
    x = np.random.default_rng(0).integers(-9, 9, (133, 136)) * 2.0**-24
    x[::17, ::15], x[5::19, 1::9] = np.nan, -np.inf
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "symmetric"), (3, 3))
    np.testing.assert_array_equal(BUILT.run("peak", x=x), windows.max((-1, -2)))


@pytest.mark.parametrize(
    ("case", "is_paired"),
    [
        (("u8", 0, "mean", (5, 5), (64, 512)), True),
        (("u8", 0, "mean", (2, 2), (64, 512)), False),  # It has ties.
        (("u8", 0, "sum", (3, 3), (64, 512)), False),  # It saturates.
        (("i8", 0, "max", (3, 3), (64, 512)), False),
        (("f16", 0, "mean", (3, 3), (64, 512)), False),  # Its sums are f32.
    ],
)
def test_only_what_gives_the_same_bits_is_paired(case, is_paired):
    assert plan_one(body(*case)).steps[0].variants[0].is_paired == is_paired


def test_the_pins_of_a_plan_with_strips_give_that_plan():
    text = body("u8", 0, "max", (3, 3), (50000, 160))
    (planned,) = plan_one(text).steps[0].variants
    (pinned,) = plan_one(f"{text}  schedule: {dict(planned.pins)}").steps[0].variants
    assert planned.strips > 1 and (pinned.shape, pinned.tiling) == (planned.shape, planned.tiling)


@pytest.mark.long
@pytest.mark.parametrize("name", LONG)
def test_each_edge_at_any_width(name):
    shape = LONG[name][-1]
    for width in (1, 2, 5, 13, 16, 17, 35, 301, 603) if "W" in shape else shape[-1:]:
        x = np.random.default_rng(width).integers(0, 256, (*shape[:-1], width))
        assert_as_numpy(BUILT_LONG, name, LONG[name], x)


@pytest.mark.long
def test_compiles_cleanly():
    BUILT_LONG.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize(
    "fault",
    [
        ("kHalf = kDivisor / 2 * kReciprocal", "kHalf = 0"),
        ("/*strip_planes=*/steps", "/*strip_planes=*/steps + 1"),
        ("/*is_at_end=*/!is_tail", "/*is_at_end=*/false"),
    ],
)
def test_check_catches(fault):
    assert verdict(Built(spec({"box": QUICK["box"]}), Saboteur("sm_80", fault)).check("box")) == "failed"
