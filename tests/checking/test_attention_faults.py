"""Faults put into the portable attention kernel, at real lengths. The check must fail on each."""

import pytest

from kernwright.checking.checker import plan_jobs, run_jobs
from support import Built, Saboteur, kernels

# So large that only a few blocks are run, and every row that those have is long.
WINDOW = """
      sizes: {T: 1024, U: 4096}
      inputs: {q: "bf16[T, 8, 64]", k: "bf16[U, 2, 64]", v: "bf16[U, 2, 64]"}
      outputs: {o: "bf16[T, 8, 64]"}
      compute: |
        s[h, t, u] = where(t + 1024 < u <= t + 3072, sum(q[t, h, e] * k[u, h // 4, e]) / 8, -inf)
        p[h, t, u] = softmax(s[h, t, u], u)
        o[t, h, e] = sum(bf16(p[h, t, u]) * v[u, h // 4, e])
      schedule: {split_k: 1}
"""
DECODE = """
      inputs:
        q: bf16[3, 4, 64]
        keys: {type: "bf16[4096, 16, 64]", outside: 0}
        values: {type: "bf16[4096, 16, 64]", outside: 0}
        pages: i32[3, 64]
        length: i32[3]
        sink: f32[4]
      outputs: {o: "bf16[3, 4, 64]"}
      ranges: {u: 1024}
      compute: |
        s[b, h, u] = where(u < length[b], sum(q[b, h, e] * keys[pages[b, u // 16], u % 16, e]) / 8, -inf)
        top[b, h] = max(s[b, h, u])
        p[b, h, u] = exp(s[b, h, u] - top[b, h])
        o[b, h, e] = sum(bf16(p[b, h, u]) * values[pages[b, u // 16], u % 16, e]) / (
            sum(p[b, h, u]) + exp(sink[h] - top[b, h]))
      schedule: {tile: [16, 64], warps: 4, split_k: 1}
"""
MERGED = "softmax.total[0] = fma(both.at[1], share, softmax.total[0]);"
FAULTS = {
    "a missed rescale": (WINDOW, "if (softmax.has_risen()) softmax.rescale(weighted);", ""),
    "a total that is not rescaled": (WINDOW, "fma(total[i], decay[i], scores[i][j])", "add(total[i], scores[i][j])"),
    "one key too many": (WINDOW, "before(live.stop)", "before(live.stop + 1)"),
    "one key too few": (WINDOW, "before(live.start)", "before(live.start + 1)"),
    "a sink counted twice": (DECODE, "exp(sink_held", "2 * exp(sink_held"),
    "dead slots are loaded": (DECODE, "tile < count ? stop_in_last : 0", "tile < count ? kTileKeys : 0"),
    "a row with no live key in a tile": (DECODE, "row_max == -INFINITY ? 0 : row_max", "row_max"),
    "shares merge at their own maxima": (DECODE, MERGED, "softmax.total[0] += both.at[1];"),
}


def built(spec, *changes):
    return Built(kernels(f"    k:\n      arch: sm_80{spec}"), Saboteur("sm_80", *changes))


@pytest.mark.long
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name):
    spec, old, new = FAULTS[name]
    faulty = built(spec, (old, new))
    (job, *_) = plan_jobs(faulty.module, faulty.device, [faulty.plan("k")], {})
    (result,) = run_jobs([job], workers=1)
    assert (result.case, result.status) == ("as declared", "failed")


@pytest.mark.parametrize("spec", [pytest.param(WINDOW, marks=pytest.mark.long), DECODE], ids=["window", "decode"])
def test_it_passes_as_generated(spec):
    built(spec).assert_passes("k")
