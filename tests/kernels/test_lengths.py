"""Conditions that bound the reduced index of padded rows."""

import numpy as np
import pytest

import random_lengths
import random_pipelines
from kernwright.checking.checker import plan_jobs, run_jobs
from kernwright.ptx.counters import Counters
from support import Built, Saboteur, kernels, small_integers, watchful_cpu

SPEC = kernels("""
    weights:
      inputs: {x: "f32[6, 512]", n: "i32[6]"}
      outputs: {y: "f32[6, 512]"}
      compute: y[b, k] = softmax(where(k < n[b], x[b, k], -inf), k)
    total:
      inputs: {x: "f32[2, 8192]", first: "i32[2]", n: "i32[2]"}
      outputs: {y: "f32[2]", top: "f32[2]", low: "f32[2]"}
      compute: |
        y[b] = sum(where(first[b] <= k < n[b], x[b, k], 0))
        top[b] = max(where(first[b] <= k < n[b], x[b, k], -inf))
        low[b] = min(where(first[b] <= k < n[b], x[b, k], inf))
      schedule: {threads: 32, tile: {k: 256}}
""")
MORE = kernels("""
    average:
      sizes: {B: {typical: 64}, K: {typical: 300}}
      inputs: {x: "f16[B, K, 96]", n: "i32[B]"}
      outputs: {y: "f32[B, 96]"}
      compute: y[b, d] = sum(where(k < n[b], x[b, k, d], 0)) / max(n[b], 1)
    time_major:
      inputs: {x: "f32[700, 9, 6]", n: "i64[9]"}
      outputs: {y: "f32[9, 6]"}
      compute: y[b, d] = max(where(k >= n[b], x[k, b, d], -inf))
    odd_rows:
      inputs: {x: "bf16[40, 20001]", first: "i32[40]", n: "i32[40]"}
      outputs: {y: "f32[40]"}
      compute: |
        s[b, k] = where(first[b] <= k < n[b], x[b, k], -inf)
        top[b] = max(s[b, k])
        y[b] = log(sum(exp(s[b, k] - top[b]))) + top[b]
      schedule: {threads: 128, tile: {k: 2048}, stages: 3}
    few_long_rows:
      inputs: {x: "f32[2, 100000]", n: "i32[2]"}
      outputs: {y: "f32[2, 100000]"}
      compute: y[b, k] = softmax(where(k < n[b], x[b, k], -inf), k)
    causal:
      inputs: {x: "f16[3, 200, 200]"}
      outputs: {y: "f16[3, 200, 200]"}
      compute: y[h, i, j] = softmax(where(j <= i, x[h, i, j], -inf), j)
    split:
      inputs: {x: "i32[600000]", first: i32, n: i64}
      outputs: {y: "i64[]"}
      compute: y = sum(where(first <= k < n, x[k], 0))
    paged:
      inputs: {pages: "i32[5, 64]", cache: {type: "f16[400, 16, 64]", outside: 0}, n: "i32[5]"}
      outputs: {y: "f32[5, 64]"}
      ranges: {k: 1024}
      compute: y[b, d] = sum(where(k < n[b], cache[pages[b, k // 16], k % 16, d], 0))
    in_place:
      inputs: {x: "i32[300, 1000]", n: "i32[300]"}
      outputs: {n: "i32[300]"}
      compute: n[b] = sum(where(k < n[b], x[b, k], 0))
""")
BUILT = Built(SPEC)


def counted(name, **arrays):
    counters = Counters()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BUILT.device, "watch", lambda launch: [counters])
        return BUILT.run(name, **arrays), counters


def test_a_masked_softmax_ignores_and_does_not_load_what_is_outside():
    n, x = np.array([0, 4, 101, 512, -7, 2**31 - 1]), small_integers(6, 512)
    is_live = np.arange(512) < n[:, None]
    y, counters = counted("weights", x=np.where(is_live, x, np.nan), n=n)
    powers = np.exp(x) * is_live
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True).clip(1e-30), rtol=1e-5)
    assert counters.wide_bytes - y.nbytes == 4 * (4 + 104 + 512 + 512)


def test_the_work_follows_the_length():
    x, instructions = small_integers(2, 8192), []
    for first, n in (([0, 0], [8192, 8192]), ([4000, 9000], [4100, 3])):
        got, counters = counted("total", x=x, first=first, n=n)
        live = [row[start:stop] for row, start, stop in zip(x, first, n, strict=True)]
        wanted = [(each.sum(), each.max(initial=-np.inf), each.min(initial=np.inf)) for each in live]
        assert [*zip(*got.values(), strict=True)] == wanted
        instructions.append(counters.warp_instructions)
    assert instructions[1] < instructions[0] / 8


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_check_passes(arch):
    for built in (Built(SPEC, watchful_cpu(arch)), Built(MORE, watchful_cpu(arch))):
        built.assert_compiles_cleanly()
        for plan in built.module.plans:
            built.assert_passes(plan.kernel.name)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("weights", "e % kTerms < stop", "e % kTerms <= stop"),
        ("weights", "clamp(int64_t(n_value), ", "clamp(int64_t(n_value) - 1, "),
        ("total", "own_before((stop + kTileTerms - 1) / kTileTerms)", "own_before(stop / kTileTerms)"),
    ],
)
def test_check_finds_a_bound_that_is_off(name, old, new):
    results = run_jobs(plan_jobs(BUILT.module, Saboteur("sm_80", (old, new)), [BUILT.plan(name)], {}), workers=1)
    assert any(result.status == "failed" for result in results)


@pytest.mark.long
@pytest.mark.parametrize("first", [0, 12])
def test_random_kernels_match_numpy(first):
    examples = {f"bounded_{seed}": random_lengths.bounded(seed) for seed in range(first, first + 12)}
    built = Built(random_pipelines.spec_text(examples))
    for name, example in examples.items():
        for sizes, inputs, expected in example.launches:
            np.testing.assert_array_equal(built.run(name, sizes, **inputs), expected["y"], f"{name} at {sizes}")
