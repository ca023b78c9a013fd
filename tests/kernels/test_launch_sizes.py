"""What a launch works out from its sizes: the tiles that a block takes, and the blocks that share a row."""

import numpy as np
import pytest

from support import Built, kernels, plan_one, small_integers

NORM = """
    sizes: {M: {typical: %s}}
    inputs: {x: "bf16[M, 4096]", gain: "bf16[4096]"}
    outputs: {y: "bf16[M, 4096]"}
    compute: y[m, n] = x[m, n] * rsqrt(mean(x[m, j] ** 2) + 1e-5) * gain[n]
"""
BUILT = Built(
    kernels("""
    scaled:
      sizes: {M: {typical: 1000000}}
      inputs: {x: {type: "f32[M, 4]", align: 16}, gain: {type: "f32[4]", align: 16}}
      outputs: {y: {type: "f32[M, 4]", align: 16}}
      compute: y[m, n] = x[m, n] * max(x[m, j]) + gain[n]
    sums:
      sizes: {M: {typical: 4}, N: {typical: 1000000}}
      inputs: {x: "f32[M, N]"}
      outputs: {y: "f32[M]"}
      compute: y[m] = sum(x[m, j])
    """)
)


def blocks(plan, **sizes):
    return plan.launches(sizes)[0][1].tiling.blocks.evaluate(sizes)


def test_a_norm_has_a_block_for_each_row_until_the_chip_is_full():
    plan = plan_one(NORM % 16384)
    assert [blocks(plan, M=rows) for rows in (1, 64, 1295, 1296, 10**6)] == [1, 64, 1295, 648, 41667]


def test_plans_for_different_numbers_of_rows_are_one_plan():
    for numbers in [1, 8, 64], [1024, 16384, 10**6]:
        assert len({variant for variant in plan_one(NORM % numbers).steps[0].variants if variant.vec_size > 1}) == 1


@pytest.mark.parametrize(
    ("operand", "value"), [("b: 'f32[1024]'", "x[m, n] + b[n]"), ("b: f32", "x[m - 1, n] + x[m + 1, n] * b")]
)
def test_maps_and_stencils_fill_the_chip_too(operand, value):
    plan = plan_one(f"""
        sizes: {{M: {{typical: 65536}}}}
        inputs: {{x: {{type: "f32[M, 1024]", outside: 0}}, {operand}}}
        outputs: {{y: "f32[M, 1024]"}}
        compute: y[m, n] = {value}
    """)
    assert blocks(plan, M=512) >= 108 and blocks(plan, M=65536) < 32 * blocks(plan, M=512)


def test_blocks_of_several_tiles_cover_every_row():
    side = BUILT.plan("scaled").steps[0].variants[0].tiling.sides[-1]
    rows = 2 * side.least_blocks * side.tile + 3
    x, gain = small_integers(rows, 4), small_integers(4)
    assert side.span_at({"M": rows}) == 2 * side.tile
    np.testing.assert_array_equal(BUILT.run("scaled", x=x, gain=gain), x * x.max(1)[:, None] + gain)


def test_rows_have_fewer_shares_as_they_grow_in_number():
    plan = BUILT.plan("sums")
    assert [blocks(plan, M=rows, N=2**24) // rows for rows in (1, 4, 400)] == [1023, 432, 5]
    assert [blocks(plan, M=1, N=terms) for terms in (1, 2**16)] == [1, 16]
    x = small_integers(3, 20004)
    np.testing.assert_array_equal(BUILT.run("sums", x=x), x.sum(1))


def test_bytes_in_flight_follow_the_hungriest_target():
    def vectors(arch):
        text = 'inputs: {x: "f32[100000000]"}\noutputs: {y: "f32[100000000]"}\ncompute: y[i] = 2 * x[i]'
        return plan_one(f"arch: {arch}\n{text}").steps[0].variants[0].vectors

    assert [vectors(arch) for arch in ("sm_80", "[sm_80, sm_90]", "[sm_80, sm_100]")] == [2, 4, 8]
