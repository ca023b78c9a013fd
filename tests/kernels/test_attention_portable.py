"""The portable attention kernel and decoding, against plain NumPy."""

import numpy as np
import pytest

from attending import attend, eighths
from kernwright.ir.targets import TARGETS
from kernwright.plan.request import as_yaml
from kernwright.planner.kernels import candidates
from support import Built, diagnostics, kernels, plan_one, watchful_cpu

SPEC = kernels("""
    ranged:  # Any keys for each query, so that rows leave gaps or have none; and any scale.
      arch: sm_80
      inputs:
        q: f16[70, 2, 40]
        k: f16[200, 40]
        v: f16[200, 24]
        first: i32[70]
        stop: i32[70]
        scale: f32
      outputs: {o: "f16[70, 2, 24]", highest: "f32[2, 70]"}
      compute: |
        s[h, t, u] = where(first[t] <= u < stop[t], sum(q[t, h, e] * k[u, e]) * scale, -inf)
        p[h, t, u] = softmax(s[h, t, u], u)
        o[t, h, c] = sum(f16(p[h, t, u]) * v[u, c])
        highest[h, t] = max(s[h, t, u])
      schedule: {tile: [64, 32], warps: 2}
    biased:  # With the values transposed.
      arch: sm_80
      inputs: {q: "f16[49, 32]", k: "f16[72, 32]", v: "f16[32, 72]", bias: "f32[49, 72]", length: "i32[1]"}
      outputs: {o: "f32[49, 32]"}
      compute: |
        p[t, u] = softmax(where(u < length[0], sum(q[t, e] * k[u, e]) / 4 + bias[t, u], -inf), u)
        o[t, c] = sum(f16(p[t, u]) * v[c, u])
      schedule: {tile: [64, 32]}
""")

PAGED = """
    paged:
      arch: {arch}
      inputs:
        q: f16[3, 4, 32]
        keys: {{type: "{dtype}[40, 2, 12, 32]", outside: 0}}
        values: {{type: "{dtype}[40, 2, 12, 32]", outside: 0}}
        pages: i32[3, 60]
        length: i32[3]
        sink: f32[4]
      outputs: {{o: "f16[3, 4, 32]", lse: "f32[3, 4]"}}
      ranges: {{u: 720}}
      compute: |
        s[b, h, u] = where(u < length[b], sum(q[b, h, e] * keys[pages[b, u // 12], h // 2, u % 12, e]) / 4, -inf)
        top[b, h] = max(s[b, h, u])
        p[b, h, u] = exp(s[b, h, u] - top[b, h])
        total[b, h] = sum(p[b, h, u]) + exp(sink[h] - top[b, h])
        o[b, h, e] = sum(f16(p[b, h, u]) * values[pages[b, u // 12], h // 2, u % 12, e]) / total[b, h]
        lse[b, h] = top[b, h] + log(total[b, h])
      schedule: {pins}
"""

BUILT = Built(SPEC)


def test_the_kernels_compile_cleanly():
    BUILT.assert_compiles_cleanly()
    assert [[step.kind for step in plan.steps] for plan in BUILT.module.plans] == [["attention"]] * 2


RANGES = {
    "causal": (np.zeros(70), np.arange(70) + 131),
    "window": (np.arange(70) * 2 - 20, np.arange(70) * 2 + 60),
    "gaps": (np.arange(70) // 10 * 29, np.arange(70) // 10 * 29 + np.arange(70) % 10),
    "none": (np.full(70, 9), np.full(70, 3)),
    "wild": (np.resize([-(2**31), 2**31 - 1, 64], 70), np.resize([32, 2**31 - 1, 2**31 - 1, -(2**31)], 70)),
}


@pytest.mark.parametrize(
    "name, scale", [*((name, 0.5) for name in RANGES), ("window", -0.5), ("causal", 0), ("causal", 1e9)]
)
def test_each_row_takes_just_its_own_keys_and_dead_ones_may_hold_nan(name, scale):
    (first, stop), u = (each.astype(np.int32) for each in RANGES[name]), np.arange(200)
    q, k, v = eighths(70, 2, 40), eighths(200, 40), eighths(200, 24)
    is_live = (first[:, None] <= u) & (u < stop[:, None])
    scores = np.where(is_live[:, None], q @ k.T * scale, -np.inf)
    k[~is_live.any(0)] = v[~is_live.any(0)] = np.nan
    found = BUILT.run("ranged", q=q, k=k, v=v, first=first, stop=stop, scale=np.float32(scale))
    np.testing.assert_allclose(found["o"], attend(scores, v), atol=2e-3)
    np.testing.assert_allclose(found["highest"], scores.max(-1).T, rtol=1e-6)


@pytest.mark.parametrize("length", [72, 37])
def test_a_bias_may_mask_by_infinity_or_by_a_sentinel_and_its_nan_reaches_its_row(length):
    q, k, v, bias = eighths(49, 32), eighths(72, 32), eighths(72, 32, seed=1), eighths(49, 72) + np.arange(72) / 4
    bias[0], bias[1, :35], bias[2], bias[3, 33], bias[4] = -np.inf, -np.inf, np.finfo(np.float32).min, np.nan, -1e30
    scores = np.where(np.arange(72) < length, q @ k.T / 4 + bias, -np.inf)
    v[length:] = np.nan
    found = BUILT.run("biased", q=q, k=k, v=v.T.copy(), bias=bias, length=np.int32([length]))
    np.testing.assert_allclose(found, attend(scores, v), atol=1e-3)


@pytest.mark.parametrize(
    "arch, dtype, pins, launches",
    [
        ("sm_80", "e4m3", "{tile: [16, 64], warps: 4, stages: 3, split_k: 3}", 3),
        ("sm_90", "f16", "{tile: [16, 64], warps: 4, cluster: 4}", 1),
    ],
)
def test_blocks_share_a_paged_cache_by_its_live_length_and_count_a_sink_once(arch, dtype, pins, launches):
    built = Built(kernels(PAGED.format(arch=arch, dtype=dtype, pins=pins)), watchful_cpu(arch))
    assert len(built.plan("paged").on(built.device.target).launches({})) == launches
    q, keys, values, sink = eighths(3, 4, 32), eighths(40, 2, 12, 32), eighths(40, 2, 12, 32, seed=1), eighths(4) + 4
    pages, length = np.random.default_rng(0).integers(1, 40, (3, 60)).astype(np.int32), np.int32([720, 1, 129])
    pages[0, [3, 59]], pages[1, 1:], pages[2, 11:] = [-1, 40], 0, 0
    keys[0] = values[0] = np.nan
    found = built.run("paged", q=q, keys=keys, values=values, pages=pages, length=length, sink=sink)
    for b, h in np.ndindex(3, 4):
        is_inside = ((pages[b] >= 0) & (pages[b] < 40))[:, None, None]
        k, v = (np.where(is_inside, x[pages[b] % 40, h // 2], 0).reshape(-1, 32)[: length[b]] for x in (keys, values))
        scores = np.append(k @ q[b, h] / 4, sink[h])
        np.testing.assert_allclose(found["o"][b, h], attend(scores, np.vstack([v, np.zeros(32)])), atol=1e-3)
        np.testing.assert_allclose(found["lse"][b, h], np.log(np.exp(scores).sum()), rtol=1e-5)
    built.assert_compiles_cleanly()


CAUSAL = """
    kind: attention
    arch: sm_80
    sizes: {{T: {tokens}}}
    inputs: {{q: "bf16[T, 32, {head}]", k: "bf16[8192, 8, {head}]", v: "bf16[8192, 8, {head}]"}}
    outputs: {{o: "bf16[T, 32, {head}]"}}
    compute: |
      p[h, t, u] = softmax(where(u <= t + 8192 - T, sum(q[t, h, e] * k[u, h // 4, e]) / 8, -inf), u)
      o[t, h, e] = sum(bf16(p[h, t, u]) * v[u, h // 4, e])
    schedule: {pins}
"""


def causal(tokens=8192, head=128, pins="{}"):
    return plan_one(CAUSAL.format(tokens=tokens, head=head, pins=pins))


def test_a_group_of_heads_shares_a_tile_and_the_longest_rows_start_first():
    ((_, variant),) = causal().launches({})
    assert [axis.extent.constant for axis in variant.rows.group.axes] == [8192, 4]
    starts = [variant.written(block, {})[-1].start for block in range(variant.tiling.blocks.constant)]
    assert starts[0] == 8192 * 4 - variant.rows.span
    assert len(set(starts[: variant.tiling.swizzle])) == 1
    assert sorted(starts) == [start for start in range(0, 8192 * 4, variant.rows.span) for _ in range(8)]


def test_one_spec_splits_the_keys_of_one_query_and_not_those_of_thousands():
    plan = causal("{typical: [1, 4096], max: 8192}")
    (_, one), *merging = plan.launches({"T": 1})
    assert one.rows.span == 16 and merging and 80 <= one.tiling.blocks.evaluate({"T": 1}) <= 2 * 108
    ((_, many),) = plan.launches({"T": 4096})
    assert many.rows.span == 128
    assert plan.can_go_without_workspace
    assert plan.workspace_bytes.evaluate({"T": 8192}) < 2**24


@pytest.mark.parametrize(
    "pins", ["{tile: [100, 64]}", "{tile: [128, 64], warps: 3}", "{stages: 40}", "{cluster: 2}", "{tile: [128, 256]}"]
)
def test_the_fix_for_a_pin_that_cannot_hold_works(pins):
    (fault,) = diagnostics(lambda text: causal(pins=text), pins)
    key, _, value = fault.fix.split("`")[1].partition(": ")
    kept = pins[: pins.index(key)]
    assert causal(pins=f"{kept}{key}: {value}}}").steps[0].kind == "attention"


@pytest.mark.parametrize("tokens", [1, 8192])
def test_each_candidate_for_tuning_gives_the_plan_that_it_names(tokens):
    plan = causal(tokens)
    found = candidates(plan, plan.steps[0], {}, TARGETS["sm_80"])
    assert len(found) >= 4
    for pins in found:
        assert causal(tokens, pins=as_yaml(pins)).steps[0].variants[0].pins.items() >= pins.items()


def windowed(tokens, keys, head, columns, flipped="", dtype="f16", options="", pins="{}"):
    """The tensors in `flipped` are transposed."""
    sides = {"q": ((tokens, head), "te"), "k": ((keys, head), "ue"), "v": ((keys, columns), "uc")}
    shapes, at = ({x: list(own[n])[:: -1 if x in flipped else 1] for x, own in sides.items()} for n in (0, 1))
    q, k, v = (f"{x}[{', '.join(at[x])}]" for x in sides)
    inputs = ", ".join(f'{x}: {{type: "{"f16" if x == "q" else dtype}{shapes[x]}"{options}}}' for x in sides)
    return f"""
      arch: sm_80
      kind: attention
      inputs: {{{inputs}}}
      outputs: {{o: {{type: "f16[{tokens}, {columns}]"{options}}}}}
      compute: |
        p[t, u] = softmax(where(t - 50 < u - {keys - tokens} <= t, sum({q} * {k}) / 16, -inf), u)
        o[t, c] = sum(f16(p[t, u]) * {v})
      schedule: {pins}"""


LAYOUTS = {
    "unaligned": windowed(70, 100, 128, 128, options=", align: 2", pins="{tile: [64, 64]}"),
    "odd": windowed(33, 77, 21, 13),
    "transposed": windowed(72, 200, 80, 72, flipped="qkv"),
    "latent": windowed(16, 100, 576, 512),
    "one_stage": windowed(20, 200, 96, 80, dtype="i8", pins="{stages: 1}"),
    "transposed_bytes": windowed(4, 304, 64, 64, flipped="kv", dtype="e5m2"),
    "blocked_pages": """
      arch: sm_80
      kind: attention
      sizes: {S: {typical: 16, min: 1}}
      inputs:
        q: f16[2, 4, 64]
        keys: {type: "f16[20, 2, 8, S, 8]", outside: 0}
        values: {type: "f16[20, 2, 64, S]", outside: 0}
        pages: i32[2, 9]
        length: i32[2]
      outputs: {o: "f16[2, 4, 64]"}
      ranges: {u: 9 * S}
      compute: |
        s[b, h, u] = sum(q[b, h, e] * keys[pages[b, u // S], h // 2, e // 8, u % S, e % 8]) / 4
        p[b, h, u] = softmax(where(u < length[b], s[b, h, u], -inf), u)
        o[b, h, e] = sum(f16(p[b, h, u]) * values[pages[b, u // S], h // 2, e, u % S])
      schedule: {tile: [16, 64], split_k: 1}""",
}
LAID_OUT = Built(kernels("\n".join(f"    {name}:{text}" for name, text in LAYOUTS.items())))


def test_a_cache_that_lies_in_blocks_is_copied_in_whole_vectors():
    aligned = LAID_OUT.plan("blocked_pages").steps[0].variants[0]
    assert [access.width for access in aligned.staged] == [8, 8, 8]


@pytest.mark.long
@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_passes_its_check(name):
    LAID_OUT.assert_compiles_cleanly()
    LAID_OUT.assert_passes(name)
