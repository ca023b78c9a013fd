"""Products of 8-bit integers less their zero points."""

import numpy as np
import pytest

from kernwright.planner.explanation import notes
from support import Built, correlated, kernels, plan_one, plan_text, watchful_cpu

WINDOW = "x[b, i + r - 1, j + s - 1, c]"


def convolution(image, filters, outside=0, dtype="u8", output="i64", arch="sm_80"):
    return f"""
      arch: {arch}
      inputs:
        x: {{type: "{dtype}[2, 5, 7, 32]", outside: {outside}}}
        w: "{"i8" if dtype == "u8" else dtype}[24, 3, 3, 32]"
        z: i8[24]
      outputs: {{y: "{output}[2, 5, 7, 24]"}}
      compute: y[b, i, j, f] = sum({image} * {filters}) + z[f]
    """


@pytest.mark.parametrize(
    ("outside", "arch"),
    [(0, "sm_80"), pytest.param(3, "sm_80", marks=pytest.mark.long), pytest.param(0, "sm_90", marks=pytest.mark.long)],
)
def test_a_convolution_with_both_zero_points_is_exact_on_tensor_cores(outside, arch):
    """The padding has its zero point taken from it, as any pixel does."""
    spec = convolution(f"({WINDOW} - 3)", "(w[f, r, s, c] + z[f])", outside, arch=arch)
    built, generator = Built(kernels(f"    k:{spec}"), watchful_cpu(arch)), np.random.default_rng(0)
    x = generator.integers(0, 256, (2, 5, 7, 32))
    w, z = generator.integers(-128, 128, (24, 3, 3, 32)), generator.integers(-128, 128, 24)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=outside)
    expected = correlated(padded - 3, w + z[:, None, None, None], (0, 0), (0, 0), (1, 1), (1, 1)) + z
    np.testing.assert_array_equal(
        built.run("k", x=x.astype(np.uint8), w=w.astype(np.int8), z=z.astype(np.int8)), expected
    )
    assert built.plan("k").launches({})[-1][1].mma.name == "int8"


def test_a_matrix_product_can_still_go_without_a_workspace():
    module = plan_text(kernels("""
        k:
          inputs: {x: "u8[256, 512]", w: "i8[256, 512]"}
          outputs: {y: "i32[256, 256]"}
          compute: y[m, n] = sum((x[m, k] - 3) * w[n, k])
    """))  # fmt: skip
    assert module.plans[0].launches({})[-1][1].mma.name == "int8" and module.plans[0].can_go_without_workspace
    assert not any("tensor cores" in note for note in notes(module))


@pytest.mark.parametrize("image", [f"({WINDOW} - z[c % 24])", f"(3 * {WINDOW} - 3)"])
def test_what_is_no_zero_point_of_a_byte_stays_in_the_product(image):
    plan = plan_one(convolution(image, "w[f, r, s, c]"))
    assert plan.steps[-1].variants[0].mma.is_fma and len(plan.steps) == 2


def test_notes_spell_no_name_that_the_spec_lacks():
    spec = convolution(f"relu({WINDOW})", "w[f, r, s, c]", dtype="f16", output="f16")
    buffer, cast = (note.split("note: in k, ")[1] for note in notes(plan_text(kernels(f"    k:{spec}"))))
    assert buffer.startswith("a value (f32[2, 7, 9, 32]) goes through the workspace")
    assert cast.endswith("`f16(...)` around the f32 factor would reach them")
