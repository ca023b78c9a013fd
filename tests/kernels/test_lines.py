"""Maps that are taken line by line."""

import numpy as np
import pytest
import yaml

from kernwright.checking.reports import verdict
from kernwright.kernels.elementwise.lines import LinesVariant
from support import ROOT, Built, Saboteur, kernels, plan_one, small_integers

GATHER = """
    gather:
      arch: [sm_80]
      inputs: {ids: "i64[1030]", x: {type: "bf16[50, 521]", outside: 0}, b: "bf16[521]", g: "f32[1030]"}
      outputs: {y: "bf16[1030, 521]"}
      compute: y[m, n] = x[ids[m], n] * g[m] + b[n]
"""
BUILT = Built(
    kernels(f"""{GATHER}
    join:
      arch: [sm_80]
      inputs: {{x: "f32[2600, 81]", z: "f32[2600, 22]"}}
      outputs: {{y: "f32[2600, 103]"}}
      compute: |
        y[m, 0 + n] = x[m, n]
        y[m, 81 + j] = relu(z[m, j])
    """)
)
MORE = Built((ROOT / "tests/kernels/lines.yaml").read_text())


def variant_of(plan):
    return next(variant for _, variant in plan.all_launches if isinstance(variant, LinesVariant))


def test_gathered_rows_are_shifted_into_place():
    ids = np.arange(1030) * 7 % 53 - 1
    x, b, g = small_integers(50, 521), small_integers(521), small_integers(1030)
    rows = np.pad(x, [(1, 2), (0, 0)])[ids + 1]
    np.testing.assert_array_equal(BUILT.run("gather", ids=ids, x=x, b=b, g=g), rows * g[:, None] + b)
    variant = variant_of(BUILT.plan("gather"))
    assert [each.is_shifted for each in variant.moving] == [True]
    assert [len(variant.by_line), len(variant.by_column)] == [1, 1]


def test_each_part_of_a_concatenation_loads_only_its_own_operand():
    x, z = small_integers(2600, 81), small_integers(2600, 22)
    np.testing.assert_array_equal(BUILT.run("join", x=x, z=z), np.hstack([x, np.maximum(z, 0)]))
    pieces = variant_of(BUILT.plan("join")).pieces
    assert [(each.stop, [access.name for access in each.loads]) for each in pieces] == [(81, ["x"]), (103, ["z"])]
    BUILT.assert_compiles_cleanly()


@pytest.mark.parametrize(
    ("value", "shape"),
    [("x[m, n] + x[m, n]", "4096, 4099"), ("x[m, n] * b[n]", "65536, 4096"), ("x[m, n] * b[n]", "9, 99")],
)
def test_maps_that_would_gain_nothing_are_left_to_the_others(value, shape):
    tensors = f'inputs: {{x: "f16[{shape}]", b: "f16[{shape.split()[1]}]"}}\noutputs: {{y: "f16[{shape}]"}}'
    launches = plan_one(f"{tensors}\ncompute: y[m, n] = {value}").all_launches
    assert not any(isinstance(variant, LinesVariant) for _, variant in launches)


@pytest.mark.long
@pytest.mark.parametrize("name", yaml.safe_load((ROOT / "tests/kernels/lines.yaml").read_text())["kernels"])
def test_passes_its_check(name):
    assert variant_of(MORE.plan(name))
    MORE.assert_passes(name)
    MORE.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize(
    "change",
    [("x_vectors.load_ends();", ""), ("__syncthreads();", ""), ("lesser(u + 1, kCount - 1)", "u")],
    ids=["ends", "barrier", "next_vector"],
)
def test_check_catches(change):
    assert verdict(Built(kernels(GATHER), Saboteur("sm_80", change)).check("gather")) == "failed"
