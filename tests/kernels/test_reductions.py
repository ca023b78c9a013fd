import numpy as np
import pytest

from kernwright.checking.cases import Case
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.trial import placed
from kernwright.devices.base import Blocks
from kernwright.ir.targets import TARGETS
from kernwright.planner.explanation import notes
from kernwright.planner.kernels import candidates
from support import Built, diagnostics, kernels, plan_one, plan_text, small_integers

SOFTMAX = "top[m] = max(x[m, n])\\ny[m, n] = exp(x[m, n] - top[m]) / sum(exp(x[m, j] - top[m]))"
BUILT = Built(
    kernels(f"""
    softmax:
      each: {{N: [40, 1025, 20000, 60001]}}
      sizes: {{M: {{typical: 4096}}}}
      inputs: {{x: "f32[M, N]"}}
      outputs: {{y: "f32[M, N]"}}
      compute: "{SOFTMAX}"
    narrow_softmax:
      sizes: {{M: {{typical: 4096}}, N: {{typical: 512}}}}
      inputs: {{x: "bf16[M, N]"}}
      outputs: {{y: "bf16[M, N]"}}
      compute: "{SOFTMAX}"
    add_norm:
      sizes: {{M: {{typical: 100000}}}}
      inputs: {{x: "f16[M, 2048]", residual: "f16[M, 2048]", gain: "f16[2048]"}}
      outputs: {{residual: "f16[M, 2048]", y: "f32[M, 2048]", centre: "f32[M]"}}
      compute: |
        residual[m, n] = x[m, n] + residual[m, n]
        centre[m] = mean(residual[m, n])
        y[m, n] = (residual[m, n] - centre[m]) * rsqrt(mean((residual[m, j] - centre[m]) ** 2)) * gain[n]
    groups:
      inputs: {{x: "bf16[9, 512]"}}
      outputs: {{q: "i8[9, 512]", scale: "f32[9, 4]"}}
      ranges: {{j: 128}}
      compute: |
        scale[m, g] = max(abs(x[m, 128 * g + j])) / 127
        q[m, n] = x[m, n] / scale[m, n // 128]
    columns:
      sizes: {{M: {{typical: 65536}}, N: {{typical: 24}}}}
      inputs: {{x: "f32[M, N]"}}
      outputs: {{total: "f32[N]", average: "f32[N]", high: "f32[N]", low: "i32[N]"}}
      compute: |
        total[n] = sum(x[m, n])
        average[n] = mean(x[m, n])
        high[n] = max(x[m, n])
        low[n] = min(x[m, n])
    whole:
      sizes: {{N: {{typical: 300000}}}}
      inputs: {{x: "u8[N]"}}
      outputs: {{y: "i64[]"}}
      compute: y = sum(x[i] * 16777216 + i)
    huge:
      sizes: {{N: {{typical: 5000000000, max: 5000000000}}}}
      inputs: {{x: "u8[N]"}}
      outputs: {{y: "i64[]"}}
      compute: y = sum(x[i])
    all_but_two:
      sizes: {{N: {{typical: 500}}}}
      inputs: {{x: "i16[N]"}}
      outputs: {{high: "i64[]", low: "i64[]"}}
      ranges: {{j: N - 2}}
      compute: |
        high = max(x[j])
        low = min(x[j])
    ring:
      each: {{D: [2, 3, 5, 9]}}
      sizes: {{N: {{typical: 4000}}}}
      inputs: {{a: "f32[N]", b: "f32[N]"}}
      outputs: {{y: "f32[]"}}
      compute: y = sum(exp(a[i] * 0) * b[i] + 1)
      schedule: {{stages: D, threads: 32, tile: {{i: 128}}}}
    """)
)


def softmax(x):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def launches(plan):
    return plan.launches(plan.kernel.typical_sizes[-1])


@pytest.mark.parametrize("n", [40, 1025, 20000, 60001])
def test_softmax_is_one_launch_at_any_length(n):
    x = np.random.default_rng(n).normal(0, 8, (6, n)).astype(np.float32).astype(np.float64)
    x[1, : n - 3], x[2], x[3, n // 2], x[4] = -np.inf, -np.inf, np.nan, np.sort(x[4])
    np.testing.assert_allclose(BUILT.run(f"softmax_{n}", x=x), softmax(x), rtol=2e-5, atol=1e-37)
    ((_, variant),) = launches(BUILT.plan(f"softmax_{n}"))
    assert not variant.scratch and BUILT.plan(f"softmax_{n}").can_go_without_workspace


def test_where_a_row_waits_between_passes():
    short, odd, long, longer = (launches(BUILT.plan(f"softmax_{n}"))[0][1] for n in (40, 1025, 20000, 60001))
    assert short.is_held and not short.staged and long.is_held and long.staged
    assert odd.skewed and {access.width for access in odd.term_accesses} == {4}
    assert not longer.is_held and len(longer.passes) == 2


@pytest.mark.parametrize("n", [1, 8, 509, 512, 520, 3001])
def test_a_row_of_another_length_than_the_typical(n):
    x = small_integers(5, n)
    np.testing.assert_allclose(BUILT.run("narrow_softmax", x=x), softmax(x), rtol=2**-8)


def test_a_norm_updates_in_place_and_stores_its_statistics_in_one_launch():
    x, residual, gain = small_integers(29, 2048), small_integers(29, 2048, seed=1), small_integers(2048)
    got, total = BUILT.run("add_norm", x=x, residual=residual, gain=gain), x + residual
    np.testing.assert_array_equal(got["residual"], total)
    np.testing.assert_array_equal(got["centre"], total.mean(1))
    np.testing.assert_allclose(got["y"], (total - total.mean(1)[:, None]) / total.std(1)[:, None] * gain, rtol=1e-5)
    ((_, variant),) = launches(BUILT.plan("add_norm"))
    assert variant.stages > 1 and [access.name for access in variant.hoisted] == ["gain"]


def test_groups_within_a_row_are_fused():
    x = small_integers(9, 512) * np.repeat([1, 2, 4, 8], 128)
    got, scale = BUILT.run("groups", x=x), np.float32(3 * 2 ** np.arange(4)) / np.float32(127)
    np.testing.assert_array_equal(got["scale"], np.tile(scale, (9, 1)))
    np.testing.assert_array_equal(got["q"], np.rint(x / np.repeat(scale, 128)))
    assert len(launches(BUILT.plan("groups"))) == 1


@pytest.mark.parametrize("shape", [(1, 24), (70000, 8), (301, 7), (50, 200)])
def test_columns_are_shared_among_blocks(shape):
    x = small_integers(*shape) - 5 * np.arange(shape[1]) + 20
    got = BUILT.run("columns", x=x)
    for name, expected in {"total": x.sum(0), "high": x.max(0), "low": x.min(0)}.items():
        np.testing.assert_array_equal(got[name], expected)
    np.testing.assert_allclose(got["average"], x.mean(0), rtol=1e-7)
    assert len(launches(BUILT.plan("columns"))) == 2


def test_no_terms_and_nan():
    got = BUILT.run("columns", x=np.zeros((0, 4)))
    np.testing.assert_array_equal([each[0] for each in got.values()], [0, np.nan, -np.inf, 2**31 - 1])
    got = BUILT.run("columns", x=np.where(np.arange(999)[:, None] == 900, np.nan, np.ones(4)))
    np.testing.assert_array_equal([each[0] for each in got.values()], [np.nan, np.nan, np.nan, 0])


def test_no_narrow_integers_give_the_limits_of_64_bits():
    assert BUILT.run("all_but_two", x=np.ones(2)) == {"high": -(2**63), "low": 2**63 - 1}
    assert BUILT.run("all_but_two", x=np.arange(9)) == {"high": 6, "low": 0}


def test_the_workspace_never_falls_and_is_bounded():
    kernel = BUILT.plan("columns").kernel
    needs = [BUILT.library.workspace_bytes(kernel, {"M": 4**n, "N": 4**n}) for n in range(15)]
    assert needs == sorted(needs) and needs[-1] == needs[-3] < 2**20


def test_an_integer_sum_has_64_bits():
    x = np.random.default_rng(0).integers(0, 256, 400001)
    assert BUILT.run("whole", x=x) == (x * 2**24 + np.arange(len(x))).sum()


def test_a_share_reaches_past_2_to_the_32():
    """`check` must skip this, as the last launch needs every block. So one block's partial sum is read here."""
    plan, sizes = BUILT.plan("huge"), {"N": 2**32 + 2**20 + 5}
    (_, first), _ = plan.launches(sizes)
    tile, shares = first.tiling.reduced.tile, first.tiling.splits
    share, inputs = sizes["N"] // tile % shares, Inputs(plan.kernel, sizes, Recipe("random"))
    offsets = (np.arange(share * tile, sizes["N"], shares * tile)[:, None] + np.arange(tile)).ravel()
    expected = inputs.bits["x"][offsets[offsets < sizes["N"]] % len(inputs.bits["x"])].sum()
    with placed(plan, Case(sizes, ""), inputs, BUILT.device, BUILT.library) as (buffers, arguments, workspace):
        BUILT.library.run(plan.kernel, arguments, workspace, [Blocks(shares, [share]), Blocks(1, [])])
        assert buffers["the workspace"].gather(np.array([share]), 8) == expected


@pytest.mark.parametrize("stages", [2, 3, 5, 9])
def test_every_iteration_count_and_a_tail_that_is_masked_after_the_expression(stages):
    for count in (128 * iterations + rest for iterations in range(stages + 3) for rest in (0, 37)):
        a, b = small_integers(count), small_integers(count, seed=1)
        assert BUILT.run(f"ring_{stages}", a=a, b=b) == b.sum() + count


@pytest.mark.parametrize("name", ["softmax_1025", "softmax_60001", "narrow_softmax", "add_norm", "groups", "whole"])
def test_check_passes(name):
    assert {result.status for result in BUILT.check(name, M=5, N=300)} == {"passed"}


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


GEMV = 'inputs: {w: "f16[64, 4096]", x: "f16[4096]"}\noutputs: {y: "f16[64]"}\ncompute: y[n] = sum(w[n, k] * x[k])\n'


@pytest.mark.parametrize(
    ("more", "kind"),
    [("", "pipeline"), ("schedule: {stages: 4}", "pipeline"), ("kind: gemm", "gemm"), ("schedule: {warps: 1}", "gemm")],
)
def test_a_product_that_shares_no_operand_is_a_gemm_only_on_request(more, kind):
    plan = plan_one(GEMV + more)
    assert [step.kind for step in plan.steps] == [kind] and plan.buffers == ()


def test_a_tile_is_obeyed_or_refused_with_one_that_fits():
    (variant,) = plan_one(GEMV + "schedule: {tile: {n: 6, k: 768}, threads: 64}").steps[0].variants
    assert (variant.tiling.sides[-1].span, variant.tiling.reduced.tile, variant.threads) == (6, 768, 64)
    (found,) = diagnostics(plan_one, GEMV + "schedule: {tile: {k: 1001}}")
    assert found.fix == "use `tile: {k: 1024}`"


def test_a_ring_with_nothing_to_hold_is_refused():
    (found,) = diagnostics(
        plan_one, 'outputs: {y: "i64[]"}\nranges: {i: 99}\ncompute: y = sum(i)\nschedule: {stages: 2}'
    )
    assert "no tensor that could be buffered" in found.message


def test_a_third_factor_gets_advice():
    spec = 'k: {inputs: {a: "f16[64, 64]", s: "f16[64]"}, outputs: {y: "f16[64, 64]"}, compute: "y[m, n] = sum(%s)"}'
    spec = spec.replace("{", "{kind: pipeline, ", 1)
    assert "misses the tensor cores" in "".join(notes(plan_text(kernels(spec % "a[m, k] * a[n, k] * s[k]"))))
    assert list(notes(plan_text(kernels(spec % "a[m, k] * s[k] * s[k] + a[m, n]")))) == []


def test_every_candidate_plans():
    plan = plan_one(GEMV)
    found = candidates(plan, plan.steps[0], {}, TARGETS["sm_80"])
    assert len({plan_one(f"{GEMV}schedule: {pins}").steps[0].variants[0].shared_bytes for pins in found}) > 3


def test_cross_entropy_reads_its_long_odd_rows_once():
    built = Built(
        kernels("""
        k:
          sizes: {M: {typical: 4096}, V: {typical: 100001}}
          inputs: {x: "bf16[M, V]", label: "i32[M]"}
          outputs: {loss: "f32[M]"}
          compute: |
            top[m] = max(x[m, v])
            loss[m] = log(sum(exp(x[m, v] - top[m]))) - sum(where(v == label[m], x[m, v], 0)) + top[m]
        """)
    )
    assert [len(variant.passes) for _, variant in launches(built.plan("k"))] == [1]
    for length in (1, 3, 9, 40001):
        x, label = small_integers(9, length), np.arange(9) * 5003 % length
        x[0, 1:] = -np.inf
        wanted = np.log(np.exp(x).sum(1)) - x[np.arange(9), label]
        np.testing.assert_allclose(built.run("k", x=x, label=label), wanted, rtol=1e-5, atol=1e-6)


def test_a_few_long_rows_are_shared_among_blocks_pass_by_pass():
    plan = plan_one("""
        inputs: {x: "f32[32, 128256]"}
        outputs: {y: "i32[32]"}
        compute: |
          top[m] = max(x[m, v])
          y[m] = min(where(x[m, v] == top[m], v, 128256))
    """)
    assert [variant.tiling.splits > 1 for _, variant in launches(plan)] == [True, False, True, False]
    assert [variant.cluster for _, variant in launches(plan.on(TARGETS["sm_90"]))] == [8]


@pytest.mark.parametrize(
    ("terms", "small", "large"),
    [
        (8192, "tile: {m: 1, k: 1024}, threads: 64", "tile: {m: 1, k: 4096}, threads: 256"),
        (1024, "tile: {m: 8, k: 1024}, threads: 64, stages: 2", "tile: {m: 32, k: 1024}, threads: 128, stages: 3"),
    ],
    ids=["streamed", "held"],
)
def test_two_tile_sizes_share_one_skeleton(terms, small, large):
    built = Built(
        kernels(f"""
        k:
          arch: sm_80
          sizes: {{M: {{typical: [4096, 1048576]}}}}
          inputs: {{x: "f32[M, {terms}]"}}
          outputs: {{y: "f32[M]"}}
          compute: y[m] = sum(x[m, k]) + max(x[m, k])
          schedule: [{{when: {{M: 4096}}, {small}}}, {{when: {{M: 1048576}}, {large}}}]
        """)
    )
    assert len({variant.tiling for variant in built.plan("k").steps[0].variants}) == 2
    assert built.device.source(built.module).count("__global__") == 1
    x = small_integers(11, terms)
    np.testing.assert_array_equal(built.run("k", x=x), x.sum(1) + x.max(1))
