"""The rule that derives the online softmax: what it finds, what that computes, and what it says of near misses."""

import numpy as np
import pytest

from kernwright.checking.intervals import Interval
from kernwright.checking.reference import Reference, grid
from kernwright.plan.attention import as_attention
from kernwright.planner.demand import kernel_demand
from support import diagnostics, plan_one

T, U = 9, 12
HEAD = f"""
    arch: sm_80
    inputs:
      q: f16[{T}, 4, 32]
      k: f16[{U}, 2, 32]
      v: f16[{U}, 2, 16]
      sink: f32[4]
      wide: f32[{U}, 2, 32]
"""
DOT, VALUE, LIVE = "sum(q[t, h, e] * k[u, h // 2, e])", "v[u, h // 2, c]", "u < t"
SCORES = f"s[h, t, u] = where({LIVE}, {DOT} / 4, -inf); "
TOP = SCORES + "m[h, t] = max(s[h, t, u]); "
WEIGHTS = TOP + "p[h, t, u] = exp(s[h, t, u] - m[h, t]); z[h, t] = sum(p[h, t, u]); "
WEIGHED = f"o[t, h, c] = sum(f16(p[h, t, u]) * {VALUE})"
SOFTMAX = f"p[h, t, u] = softmax(s[h, t, u], u); {WEIGHED}"


def planned(compute, outputs="", more=""):
    statements = "".join(f"\n      {each.strip()}" for each in compute.split(";"))
    return plan_one(f"{HEAD}    outputs: {{o: 'f32[{T}, 4, 16]'{outputs}}}\n    {more}\n    compute: |{statements}")


def arrays():
    generator = np.random.default_rng(0)
    shapes = {"q": (T, 4, 32), "k": (U, 2, 32), "v": (U, 2, 16), "sink": 4, "wide": (U, 2, 32)}
    return {name: generator.integers(-8, 9, shape) / 8 for name, shape in shapes.items()}


def plain(first_row, sink=False):
    """The first row has no live key."""
    q, k, v, sinks, _ = arrays().values()
    scores = np.einsum("the,uhe->htu", q, k.repeat(2, 1)) / 4
    weights = np.where(np.arange(U) < np.arange(T)[:, None], np.exp(scores), 0)[:, 1:]
    weights /= weights.sum(-1, keepdims=True) + sink * np.exp(sinks)[:, None, None]
    return np.concatenate([np.full((1, 4, 16), first_row), np.einsum("htu,uhc->thc", weights, v.repeat(2, 1))])


SPELLINGS = {
    "softmax": (SCORES + SOFTMAX, plain(0)),
    "one line": (f"p[h, t, u] = softmax(where({LIVE}, {DOT} / 4, -inf), u); {WEIGHED}", plain(0)),
    "divided last": (WEIGHTS + WEIGHED + " / z[h, t]", plain(np.nan)),
    "divided first": (WEIGHTS + f"o[t, h, c] = sum({VALUE} * f16(p[h, t, u] / z[h, t]))", plain(np.nan)),
    "divided in the sum": (WEIGHTS + f"o[t, h, c] = sum(f16(p[h, t, u]) / z[h, t] * {VALUE})", plain(np.nan)),
    "other names and orders": (
        "a[j, g, i] = sum(k[j, g // 2, d] * q[i, g, d]); b[x, y, w] = where(y >= x, -inf, a[y, w, x] * 0.25);"
        "top[i, g] = max(b[i, n, g]); below[g, i] = sum(exp(b[i, j, g] - top[i, g]));"
        "above[n, g, d] = sum(v[i, g // 2, d] * f16(exp(b[n, i, g] - top[n, g])));"
        "o[t, h, c] = above[t, h, c] / below[h, t]",
        plain(np.nan),
    ),
    "added mask": (f"mask[t, u] = where({LIVE}, 0, -inf); s[h, t, u] = {DOT} / 4 + mask[t, u]; {SOFTMAX}", plain(0)),
    "scaled after the mask": (f"s[h, t, u] = where({LIVE}, {DOT}, -inf) * rsqrt(16); {SOFTMAX}", plain(0)),
    "scaled in the sum": (
        f"s[h, t, u] = where({LIVE}, sum(q[t, h, e] * 0.25 * k[u, h // 2, e]), -inf); {SOFTMAX}",
        plain(0),
    ),
    "scaled in the exponent": (
        f"s[h, t, u] = where({LIVE}, {DOT}, -inf); m[h, t] = max(s[h, t, u]);"
        f"p[h, t, u] = exp2((s[h, t, u] - m[h, t]) * 0.36067376); {WEIGHED} / sum(p[h, t, u])",
        plain(np.nan),
    ),
    "masked after the exp": (
        f"s[h, t, u] = {DOT} / 4; m[h, t] = max(where({LIVE}, s[h, t, u], -inf));"
        f"p[h, t, u] = where({LIVE}, exp(s[h, t, u] - m[h, t]), 0); {WEIGHED} / max(sum(p[h, t, u]), 1e-30)",
        plain(0),
    ),
    "by the log-sum-exp": (
        WEIGHTS + f"l[h, t] = m[h, t] + log(z[h, t]); o[t, h, c] = sum(f16(exp(s[h, t, u] - l[h, t])) * {VALUE})",
        plain(np.nan),
    ),
    "sink in the maximum": (
        SCORES + "m[h, t] = max(max(s[h, t, u]), sink[h]); p[h, t, u] = exp(s[h, t, u] - m[h, t]);"
        f"{WEIGHED} / (sum(p[h, t, u]) + exp(sink[h] - m[h, t]))",
        plain(0, sink=True),
    ),
    "heads repeated by name": (
        "kk[u, h, e] = k[u, h // 2, e]; vv[u, h, c] = v[u, h // 2, c];"
        f"p[h, t, u] = softmax(where({LIVE}, sum(q[t, h, e] * kk[u, h, e]) / 4, -inf), u);"
        "o[t, h, c] = sum(f16(p[h, t, u]) * vv[u, h, c])",
        plain(0),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_one_launch_with_the_plain_maths_value(name):
    compute, wanted = SPELLINGS[name]
    plan = planned(compute, more=f"ranges: {{t: {T}, u: {U}}}" if "mask[" in compute else "ranges: {h: 4}")
    (step,) = plan.steps
    attention = as_attention(step.work)
    assert (step.kind, plan.buffers, plan.notes) == ("attention", (), ())
    assert [[axis.extent.constant for axis in each] for each in (attention.batch, attention.rows)] == [[2], [T, 2]]
    span, rest = attention.softmax.bounds(step.work.axes, plan.kernel)
    assert (span.stop.evaluate(dict.fromkeys(span.names, 5)), rest) == (5, None)

    sources = {name: lambda at, own=own: Interval.exactly(own[at]) for name, own in arrays().items()}
    found = Reference(plan.kernel, {}, sources, {}, whole=True).at("o", grid(wanted.shape))
    assert found.holds(wanted).all()
    assert np.nanmax(found.high - found.low) < 2e-3


@pytest.mark.parametrize("key, is_judged", [(np.inf, True), (6e4, False)])
def test_an_infinite_score_demands_nan_unless_only_its_scale_overflows(key, is_judged):
    given = arrays() | {"q": np.ones((T, 4, 32))}
    given["k"][3] = key
    sources = {name: lambda at, own=own: Interval.exactly(own[at]) for name, own in given.items()}
    kernel = planned(f"s[h, t, u] = {DOT} * 1e33; {SOFTMAX}").kernel
    found = Reference(kernel, {}, sources, {}, whole=True).at("o", grid((T, 4, 16)))
    assert (np.isnan(found.low) if is_judged else found.is_unknown).all()


NEAR_MISSES = {
    "f16(...)` round the weights": SCORES
    + f"p[h, t, u] = softmax(s[h, t, u], u); o[t, h, c] = sum(p[h, t, u] * {VALUE})",
    "`f16(wide[u, h // 2, e])`": f"s[h, t, u] = sum(q[t, h, e] * wide[u, h // 2, e]); {SOFTMAX}",
    "does not subtract the `max`": SCORES + f"p[h, t, u] = exp(s[h, t, u]); {WEIGHED} / sum(p[h, t, u])",
    "under the same mask": (
        f"s[h, t, u] = {DOT}; m[h, t] = max(s[h, t, u]);"
        f"p[h, t, u] = where({LIVE}, exp(s[h, t, u] - m[h, t]), 0); {WEIGHED} / sum(p[h, t, u])"
    ),
    "rounded before they are added up": TOP
    + f"p[h, t, u] = f16(exp(s[h, t, u] - m[h, t])); {WEIGHED} / sum(p[h, t, u])",
    "hold 2 products": f"s[h, t, u] = {DOT} + sum(q[t, h, e] * k[u, 0, e]); {SOFTMAX}",
    "`f16(k[u, h // 2, e] * wide[u, 0, e // 16])`": (
        f"s[h, t, u] = sum(q[t, h, e] * k[u, h // 2, e] * wide[u, 0, e // 16]); {SOFTMAX}"
    ),
    "and the values with their scales": SCORES + SOFTMAX.replace("p[h, t, u])", "p[h, t, u] * wide[u, 0, 0])"),
    "c runs over heads and their columns": (
        SCORES + "p[h, t, u] = softmax(s[h, t, u], u); o[t, h, c] = sum(f16(p[c // 4, t, u]) * v[u, c // 8, c % 4])"
    ),
    "p is needed for more": SCORES + SOFTMAX + " + sum(p[h, t, u] * p[h, t, u])",
}


@pytest.mark.parametrize("obstacle", NEAR_MISSES)
def test_a_near_miss_is_planned_as_written_with_a_note_of_what_stood_in_the_way(obstacle):
    plan = planned(NEAR_MISSES[obstacle])
    (note,) = plan.notes
    assert obstacle in note and "attention" not in [step.kind for step in plan.steps]
    (error,) = diagnostics(lambda text: planned(text, more="kind: attention"), NEAR_MISSES[obstacle])
    assert obstacle in error.message


@pytest.mark.parametrize(
    ("other", "launches"),
    [(f"sum(f16(p[3 - h, t, u]) * {VALUE})", 2), ("sum(q[t, h, e] * k[c % 4, 0, e])", 1), ("max(q[t, h, e])", 1)],
)
def test_attention_stays_fused_beside_another_reduction_of_its_statement(other, launches):
    plan = planned(f"{SCORES}{SOFTMAX} - 0.5 * {other}")
    assert [step.kind for step in plan.steps].count("attention") == launches and plan.notes == ()
    sources = {name: lambda at, own=own: Interval.exactly(own[at]) for name, own in arrays().items()}
    unfused = planned(f"{SCORES}{SOFTMAX} - 0.5 * {other}", more="kind: pipeline")
    found, wanted = (Reference(x.kernel, {}, sources, {}, True).at("o", grid((T, 4, 16))) for x in (plan, unfused))
    assert np.allclose(found.high, wanted.high, atol=5e-3)


def test_scores_may_be_divided_by_the_norms_of_their_queries_and_keys():
    norms = "a[t, h] = sqrt(sum(q[t, h, e] * q[t, h, e])); b[u, g] = sqrt(sum(k[u, g, e] * k[u, g, e]));"
    plan = planned(f"{norms} s[h, t, u] = {DOT} / (a[t, h] * b[u, h // 2]); {SOFTMAX}")
    assert [step.kind for step in plan.steps] == ["pipeline", "pipeline", "attention"]


def test_a_rows_total_beside_another_reduction_is_planned():
    lse = "; lse[t, h] = log(sum(exp(s[h, t, u] - m[h, t]))) + max(q[t, h, e])"
    plan = planned(WEIGHTS + WEIGHED + lse, f", lse: 'f32[{T}, 4]'")
    assert {"o", "lse"} <= {element.tensor.name for step in plan.steps for element, _ in step.work.stores}


def test_computed_values_are_written_with_their_columns_last():
    plan = planned(SCORES + SOFTMAX.replace(VALUE, f"f16(2 * {VALUE})"))
    assert [[each.constant for each in buffer.tensor.shape][-2:] for buffer, _ in plan.buffers] == [[U, 16]]


def test_weights_that_are_an_output_are_named():
    (note,) = planned(SCORES + SOFTMAX, f", p: 'f16[4, {T}, {U}]'").notes
    assert note.endswith("p is an output")


def test_a_schedule_for_the_products_on_their_own_still_holds():
    plan = planned(SCORES + SOFTMAX, more="schedule: {tile: [64, 64, 32]}")
    assert [step.kind for step in plan.steps].count("gemm") == 2 and "schedules" in plan.notes[0]


def test_a_rows_results_are_stored_by_the_same_launch():
    plan = planned(WEIGHTS + WEIGHED + " / z[h, t]; lse[t, h] = m[h, t] + log(z[h, t])", f", lse: 'f32[{T}, 4]'")
    assert [[element.tensor.name for element, _ in step.work.stores] for step in plan.steps] == [["o", "lse"]]


def test_a_whole_block_keeps_only_what_is_linear_in_the_tokens():
    plan = plan_one("""
        arch: sm_80
        sizes: {T: {typical: 2048}}
        inputs: {x: "bf16[T, 256]", w: "bf16[3, 4, 64, 256]", out: "bf16[256, 4, 64]"}
        outputs: {y: "bf16[T, 256]"}
        compute: |
          qkv[t, i, h, e] = bf16(sum(x[t, d] * w[i, h, e, d]))
          p[h, t, u] = softmax(sum(qkv[t, 0, h, e] * qkv[u, 1, h, e]) / 8, u)
          o[t, h, e] = bf16(sum(bf16(p[h, t, u]) * qkv[u, 2, h, e]))
          y[t, d] = x[t, d] + sum(o[t, h, e] * out[d, h, e])
    """)
    assert [step.kind for step in plan.steps] == ["gemm", "attention", "gemm"]
    assert [buffer.tensor.bytes_at({"T": 1}) for buffer, _ in plan.buffers] == [3 * 512, 512]


def test_a_softmax_that_weighs_no_product_is_left_alone():
    plan = planned(
        SCORES + "p[h, t, u] = softmax(s[h, t, u], u); o[t, h, c] = p[h, t, 0] * sum(q[t, h, e] * wide[0, 0, e])"
    )
    assert plan.notes == () and "attention" not in [step.kind for step in plan.steps]


def test_a_router_that_weighs_each_tokens_own_values_is_not_attention():
    plan = plan_one("""
        inputs: {x: "f16[64, 256]", w: "f16[8, 256]", each: "f16[64, 8, 256]"}
        outputs: {y: "f16[64, 256]"}
        compute: |
          p[t, n] = softmax(sum(x[t, d] * w[n, d]), n)
          y[t, d] = sum(f16(p[t, n]) * each[t, n, d])
    """)
    assert plan.notes == () and "attention" not in [step.kind for step in plan.steps]


def test_the_least_work_counts_only_live_keys():
    plan = plan_one("""
        arch: sm_80
        sizes: {T: {typical: 1}, U: {typical: 65536}}
        inputs: {q: "f16[T, 64]", k: "f16[U, 64]", v: "f16[U, 32]"}
        outputs: {o: "f16[T, 32]"}
        compute: |
          p[t, u] = softmax(where(U - T + t - 128 < u <= U - T + t, sum(q[t, e] * k[u, e]), -inf), u)
          o[t, c] = sum(f16(p[t, u]) * v[u, c])
    """)
    one, many = (kernel_demand(plan, {"T": count, "U": 65536}) for count in (1, 1000))
    assert (one.read_bytes, one.flops) == (2 * 64 + 2 * 128 * 96, 2 * 128 * 96)
    assert (many.read_bytes, many.flops) == (2000 * 64 + 2 * 1127 * 96, 2000 * 128 * 96)
