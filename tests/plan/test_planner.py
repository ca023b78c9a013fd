import pytest

from kernwright.planner.kernels import candidates
from support import diagnostics, plan_one

GEMM = """
sizes: {M: {typical: 512}, K: {typical: 512}}
inputs: {a: "f16[M, K]", b: "f16[512, K]"}
outputs: {c: "f16[M, 512]"}
compute: c[m, n] = sum(a[m, k] * b[n, k])
"""
TRANSPOSE = 'inputs: {x: "f32[512, 512]"}\nperm: [1, 0]\n'
ODD = 'inputs: {x: "f32[511, 3, 513]"}\nperm: [2, 1, 0]\n'
MAP = 'inputs: {x: "f32[99999]"}\noutputs: {y: "f32[99999]"}\ncompute: y[i] = 2 * x[i]\n'


def only_variant(text):
    plan = plan_one(text)
    return plan.steps[0].variant_at(plan.kernel.typical_sizes[-1])


@pytest.mark.parametrize(
    ("kernel", "key", "value"),
    [
        (GEMM, "tile", "[100, 128, 32]"),
        (GEMM, "tile", "[256, 256, 256]"),
        (GEMM, "warps", "3"),
        (GEMM, "stages", "70"),
        (TRANSPOSE, "tile", "[48, 1]"),
        (TRANSPOSE, "tile", "[1024, 1024]"),
        (TRANSPOSE, "threads", "100"),
        (ODD, "tile", "[333, 777]"),
        (ODD, "threads", "100"),
        (ODD, "stages", "200"),
        (TRANSPOSE, "stages", "200"),
        (MAP, "tile", "{i: 1000}"),
        (MAP, "tile", "{q: 1024}"),
        (MAP, "threads", "4096"),
        (MAP, "stages", "500"),
    ],
)
def test_a_refused_pin_offers_a_value_that_is_then_obeyed(kernel, key, value):
    (fault,) = diagnostics(plan_one, kernel + f"schedule: {{{key}: {value}}}")
    offered = fault.fix.split("`")[1]
    pins = only_variant(kernel + f"schedule: {{{offered}}}").pins
    assert f"{key}: {pins[key]}".replace("'", "") == offered


@pytest.mark.parametrize("kernel", [GEMM, TRANSPOSE, ODD, MAP])
def test_a_variants_own_pins_give_it_again(kernel):
    variant = only_variant(kernel)
    assert only_variant(kernel + f"schedule: {dict(variant.pins)}") == variant


def test_alignment_that_is_only_typical_gets_a_guard_and_a_fallback():
    *aligned, general = plan_one(GEMM).steps[0].variants
    assert all(str(each.guard).endswith("K is a multiple of 8") for each in aligned)
    assert [access.width for access in only_variant(GEMM).staged + general.staged] == [8, 8, 1, 1]


def test_alignment_that_is_declared_needs_no_fallback():
    variants = plan_one(GEMM.replace("512}}", "512, multiple_of: 8}}")).steps[0].variants
    assert not any(each.guard.multiples or each.name == "general" for each in variants)


def test_each_typical_size_gets_its_plan_and_its_pins():
    text = GEMM.replace("M: {typical: 512}", "M: {typical: [16, 4096]}") + "schedule: [{when: {M: 16}, stages: 2}]"
    (step,) = plan_one(text).steps
    few, many = (step.variant_at({"M": m, "K": 64}) for m in (256, 257))
    assert (few.shape.rows, few.stages) == (16, 2)
    assert many.shape.rows >= 64 and many.stages > 2


@pytest.mark.parametrize(
    ("text", "kind"),
    [(GEMM, "gemm"), (TRANSPOSE, "transpose"), (MAP, "pipeline"), (TRANSPOSE + "kind: pipeline", "pipeline")],
)
def test_kind(text, kind):
    assert plan_one(text).steps[0].kind == kind


def test_neighbouring_axes_merge():
    variant = only_variant('inputs: {x: "f16[8, 64, 56, 56]"}\nlayout: NCHW -> NHWC')
    assert [str(side.group) for side in variant.tiling.sides] == ["n", "c", "h*w"]
    assert not any(any(access.offset.atoms()) for access in variant.staged + variant.epilogue.accesses)


@pytest.mark.parametrize("rows", [1, 700, 1025, 2500])
def test_blocks_cover_each_tile_once(rows):
    tiling, sizes = only_variant(GEMM + "schedule: {tile: [64, 128, 32]}").tiling, {"M": rows, "K": 8}
    corners = [tuple(span.start for span in tiling.region(b, sizes)) for b in range(tiling.blocks.evaluate(sizes))]
    assert sorted(corners) == [(0, row, column) for row in range(0, rows, 64) for column in range(0, 512, 128)]


@pytest.mark.parametrize("extent", ["-(-N // 4)", "(99 - N) // 2", "N - N % 4", "2 * N - N // 3", "-(-N % 4) + N + 3"])
def test_the_workspace_holds_its_buffer_and_never_shrinks(extent):
    plan = plan_one(f"""
        sizes: {{N: {{typical: 64, max: 99}}}}
        inputs: {{x: "f32[{extent}, {extent}]"}}
        outputs: {{x: "f32[{extent}, {extent}]"}}
        compute: x[i, j] = x[j, i]
    """)
    sizes = [plan.workspace_bytes.evaluate({"N": n}) for n in range(100)]
    assert sizes == sorted(sizes)
    assert all(size >= 4 * plan.kernel.outputs[0].span_at({"N": n}) for n, size in enumerate(sizes))


@pytest.mark.parametrize(
    ("kernel", "template"),
    [
        (TRANSPOSE, "patches"),
        (ODD, "permute"),
        (TRANSPOSE + "schedule: {tile: [48, 5]}", "permute"),
        (TRANSPOSE + "schedule: {tile: [1, 1]}", "map"),
        ('inputs: {x: "f32[99, 9, 128]"}\nperm: [1, 0, 2]', "map"),
    ],
)
def test_a_move_gets_the_kernel_that_suits_it(kernel, template):
    assert f"/{template}." in only_variant(kernel).template


@pytest.mark.parametrize("kernel", [TRANSPOSE, ODD])
def test_tuning_candidates_start_with_the_plan_and_include_the_untiled_copy(kernel):
    plan = plan_one(kernel)
    found = candidates(plan, plan.steps[0], {}, plan.kernel.targets[0])
    variants = [only_variant(kernel + f"schedule: {pins}") for pins in found]
    assert variants[0] == plan.steps[0].variants[0] and {"tile": [1, 1]} in found
    assert len({variant.tiling for variant in variants}) == len(found) > 4


def test_a_short_launch_time_axis_is_planned_at_its_typical_extent():
    text = 'sizes: {C: {typical: 3}, N: {typical: 50176}}\ninputs: {x: "u8[N, C]"}\nperm: [1, 0]'
    tuned, general = plan_one(text).steps[0].variants
    assert (tuned.guard.values, str(general.guard)) == ({"C": 3}, "")
    assert [access.width for access in tuned.staged] == [16]
