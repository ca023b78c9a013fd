"""Hopper's attention kernel against plain NumPy, on a chip of two SMs, so that each block takes several tiles."""

import json
from dataclasses import replace

import numpy as np
import pytest

from attending import attend, eighths
from kernwright.devices.cpu import CpuDevice
from kernwright.ir.targets import TARGETS
from kernwright.kernels.attention.hopper import HopperVariant
from kernwright.ptx.hazards import Hazards
from support import Built, kernels, plan_one, watchful_cpu

HOPPER = TARGETS["sm_90"]

SPEC = kernels("""
    causal:  # Three consumers, with the heads of a group in a tile; and lines of 64 bytes.
      arch: sm_90
      inputs: {q: "f16[250, 4, 24]", k: "f16[280, 2, 24]", v: "f16[280, 2, 80]", scale: f32}
      outputs: {o: "f16[250, 4, 80]"}
      compute: |
        s[h, t, u] = where(u <= t + 30, sum(q[t, h, e] * k[u, h // 2, e]) * scale, -inf)
        p[h, t, u] = softmax(s[h, t, u], u)
        o[t, h, c] = sum(f16(p[h, t, u]) * v[u, h // 2, c])
      schedule: {tile: [192, 64]}
    ranged:  # Any keys for each query, and three heads to a group, which make no box.
      arch: sm_90
      inputs: {q: "f16[140, 3, 128]", k: "f16[200, 128]", v: "f16[200, 128]", first: "i32[140]", stop: "i32[140]"}
      outputs: {o: "f16[140, 3, 128]"}
      compute: |
        s[h, t, u] = where(first[t] <= u < stop[t], 4 * tanh(sum(q[t, h, e] * k[u, e]) / 8 / 4), -inf)
        p[h, t, u] = softmax(s[h, t, u], u)
        o[t, h, c] = sum(f16(p[h, t, u]) * v[u, c])
      schedule: {tile: [128, 32]}
    paged:
      arch: sm_90
      inputs:
        q: f16[3, 40, 4, 64]
        keys: {type: "f16[40, 2, 16, 64]", outside: 0}
        values: {type: "f16[40, 2, 16, 64]", outside: 0}
        pages: i64[3, 13]
        length: i32[3]
        slope: f32[4]
      outputs: {o: "f16[3, 40, 4, 64]"}
      ranges: {u: 208}
      compute: |
        x[b, h, t, u] = sum(q[b, t, h, e] * keys[pages[b, u // 16], h // 2, u % 16, e])
        s[b, h, t, u] = where(u <= t + length[b] - 40, x[b, h, t, u] / 4 - slope[h] * abs(t - u), -inf)
        p[b, h, t, u] = softmax(s[b, h, t, u], u)
        o[b, t, h, e] = sum(f16(p[b, h, t, u]) * values[pages[b, u // 16], h // 2, u % 16, e])
      schedule: {tile: [128, 64], stages: 3}
""")

BUILT = Built(SPEC, CpuDevice(replace(HOPPER, sms=2), lambda launch: [Hazards()]))


def variant_of(plan, sizes=None):
    return plan.on(HOPPER).launches(sizes or {})[0][1]


def test_the_kernels_compile_cleanly():
    BUILT.assert_compiles_cleanly()
    assert all(isinstance(variant_of(plan), HopperVariant) for plan in BUILT.module.plans)


@pytest.mark.parametrize("scale", [0.5, pytest.param(-0.5, marks=pytest.mark.long)])
def test_a_block_takes_tile_after_tile_of_rows(scale):
    q, k, v = eighths(250, 4, 24), eighths(280, 2, 24) * (1 + np.arange(280) // 70)[:, None, None], eighths(280, 2, 80)
    found = BUILT.run("causal", q=q, k=k, v=v, scale=np.float32(scale))
    for h in range(4):
        scores = np.where(np.tri(250, 280, 30, bool), q[:, h] @ k[:, h // 2].T * scale, -np.inf)
        np.testing.assert_allclose(found[:, h], attend(scores, v[:, h // 2]), atol=2e-3)


T = np.arange(140)
RANGES = {
    "window": (T - 20, T + 40),
    "gaps": (T // 20 * 29, T // 20 * 29 + T % 20),
    "none": (np.full(140, 9), np.full(140, 3)),
    "wild": (np.resize([-(2**31), 2**31 - 1, 64], 140), np.resize([32, 2**31 - 1, 2**31 - 1, -(2**31)], 140)),
}


@pytest.mark.parametrize("name", RANGES)
def test_each_row_takes_just_its_own_keys_and_dead_ones_may_hold_nan(name):
    (first, stop), u = (each.astype(np.int32) for each in RANGES[name]), np.arange(200)
    q, k, v = eighths(140, 3, 128), eighths(200, 128), eighths(200, 128, seed=1)
    is_live = (first[:, None] <= u) & (u < stop[:, None])
    scores = np.where(is_live[:, None], 4 * np.tanh(q @ k.T / 32), -np.inf)
    k[~is_live.any(0)] = v[~is_live.any(0)] = np.nan
    found = BUILT.run("ranged", q=q, k=k, v=v, first=first, stop=stop)
    np.testing.assert_allclose(found, attend(scores, v), atol=2e-3)


def test_a_prompt_over_a_paged_cache_reads_zeros_for_pages_outside_it_and_nothing_past_its_length():
    q, keys, values = eighths(3, 40, 4, 64), eighths(40, 2, 16, 64), eighths(40, 2, 16, 64, seed=1)
    pages, length = np.random.default_rng(0).permutation(39).reshape(3, 13) + 1, np.int32([208, 0, 67])
    pages[0, [3, 7, 12]], pages[2, 5:], slope = [-1, 2**32 + 5, 40], 0, np.float32([0, 1, 2, 3]) / 64
    keys[0] = values[0] = values[pages[2, 4], :, 3:] = np.nan
    found = BUILT.run("paged", q=q, keys=keys, values=values, pages=pages, length=length, slope=slope)
    t, u = np.ogrid[:40, :208]
    for b, h in np.ndindex(3, 4):
        is_inside = ((pages[b] >= 0) & (pages[b] < 40))[:, None, None]
        k, v = (np.where(is_inside, x[pages[b] % 40, h // 2], 0).reshape(-1, 64) for x in (keys, values))
        scores = np.where(u <= t + length[b] - 40, q[b, :, h] @ k.T / 4 - slope[h] * abs(t - u), -np.inf)
        np.testing.assert_allclose(found[b, :, h], attend(scores, v), atol=2e-3)


def test_beams_may_share_a_ring_of_pages():
    built = Built(
        kernels("""
    beams:
      arch: sm_90
      inputs:
        q: f16[5, 40, 64]
        keys: {type: "f16[9, 16, 64]", outside: 0}
        values: {type: "f16[9, 16, 64]", outside: 0}
        pages: i32[2, 3]
      outputs: {o: "f16[5, 40, 64]"}
      ranges: {u: 80}
      compute: |
        x[b, t, u] = sum(q[b, t, e] * keys[pages[b // 3, u // 16 % 3], u % 16, e])
        p[b, t, u] = softmax(x[b, t, u] / 8, u)
        o[b, t, e] = sum(f16(p[b, t, u]) * values[pages[b // 3, u // 16 % 3], u % 16, e])
      schedule: {tile: [128, 64]}
    """),
        watchful_cpu("sm_90"),
    )
    assert isinstance(built.plan("beams").on(HOPPER).steps[0].variants[0], HopperVariant)
    q, keys, values = eighths(5, 40, 64), eighths(9, 16, 64), eighths(9, 16, 64, seed=1)
    pages = np.int32([[4, 0, 8], [2, 7, 4]])
    found = built.run("beams", q=q, keys=keys, values=values, pages=pages)
    for b in range(5):
        k, v = (x[pages[b // 3, np.arange(5) % 3]].reshape(-1, 64) for x in (keys, values))
        np.testing.assert_allclose(found[b], attend(q[b] @ k.T / 8, v), atol=2e-3)


CAUSAL = """
    arch: sm_90
    sizes: {{T: {tokens}}}
    inputs: {{q: "bf16[T, 32, {head}]", k: "{dtype}[8192, 8, {head}]", v: "{dtype}[8192, 8, {values}]"}}
    outputs: {{o: "bf16[T, 32, {values}]"}}
    compute: |
      p[h, t, u] = softmax(where(u <= t + 8192 - T, sum(q[t, h, e] * k[u, h // 4, e]) / 8, -inf), u)
      o[t, h, c] = sum(bf16(p[h, t, u]) * v[u, h // 4, c])
    schedule: {pins}
"""


def causal(tokens=8192, head=128, values=None, dtype="bf16", pins="{}"):
    return plan_one(CAUSAL.format(tokens=tokens, head=head, values=values or head, dtype=dtype, pins=pins))


@pytest.mark.parametrize(("head", "values"), [(32, 32), (64, 64), (80, 80), (128, 128), (192, 128), (256, 256)])
def test_long_rows_of_any_width_take_wgmma_and_no_value_needs_zeroing_under_a_causal_mask(head, values):
    variant = variant_of(causal(head=head, values=values))
    assert isinstance(variant, HopperVariant) and not variant.zeroes_values
    assert variant.shared_bytes <= HOPPER.block_shared_bytes


def test_a_tile_and_its_mirror_image_have_as_many_keys_as_any_other_pair():
    variant = variant_of(causal())
    starts = variant.tiling.starts(np.arange(variant.tiling.blocks.constant), {})[-1]
    assert variant.is_persistent and len(set(starts + starts[::-1])) == 1


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"tokens": 1}, "finds it quicker"),
        ({"dtype": "e4m3"}, "cannot convert"),
        ({"head": 36}, "cannot address"),
        ({"head": 512}, "no room"),
        ({"pins": "{unroll: true}"}, "asks for it"),
        ({"pins": "{tile: [64, 64]}"}, "no such tile"),
    ],
)
def test_explain_says_why_the_portable_kernel_runs_on_hopper(changes, reason):
    variant = variant_of(causal(**changes))
    assert not isinstance(variant, HopperVariant) and any(reason in each for each in variant.reasons)


def test_a_plan_s_own_pins_give_it_again():
    variant = variant_of(causal(head=64))
    again = variant_of(causal(head=64, pins=json.dumps(variant.pins)))
    assert (type(again), again.shape, again.shared_bytes) == (type(variant), variant.shape, variant.shared_bytes)
