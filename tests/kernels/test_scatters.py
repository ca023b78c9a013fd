"""Data in the subscripts on the left: scatters and scatter-adds."""

import re

import numpy as np
import pytest

from kernwright.devices.cpu import CpuDevice
from kernwright.emit.render import render
from kernwright.ir.targets import TARGETS
from support import Built, diagnostics, kernels, plan_one, small_integers, watchful_cpu

TEXT = kernels("""
    pages:
      sizes: {T: {typical: 40}}
      inputs: {slot: "i64[T]", k: "f16[T, 16]", cache: "f16[5, 4, 16]"}
      outputs: {cache: "f16[5, 4, 16]"}
      compute: cache[slot[t] // 4, slot[t] % 4, e] = k[t, e]
    cells:
      inputs: {row: "i64[6]", column: "i32[6]"}
      outputs: {y: "u8[3, 4]"}
      compute: y[row[t], column[t]] = t + 1
    invert:
      inputs: {p: "i32[600]"}
      outputs: {p: "i32[600]"}
      compute: p[p[i]] = i
    histogram:
      sizes: {N: {typical: 8000000, multiple_of: 16}}
      inputs: {x: "u8[N]"}
      outputs: {counts: "u32[200]"}
      compute: |
        counts[b] = 0
        counts[x[i]] += 1
    totals:
      inputs: {at: "i32[3000]", term: "i64[3000]", y: "i32[20000]"}
      outputs: {y: "i32[20000]"}
      compute: y[at[i]] -= term[i]
""")
SPEC = Built(TEXT)
UNWATCHED = Built(TEXT, CpuDevice(TARGETS["sm_80"]))
FLOATS = 'inputs: {at: "i32[9]", g: "f32[9, 4]", y: "f32[5, 4]"}\noutputs: {y: "f32[5, 4]"}\ncompute: '


@pytest.mark.parametrize("name", ["pages", "cells", "invert", "totals"])
def test_passes_check(name):
    SPEC.assert_passes(name)


def test_rows_are_written_in_whole_vectors_and_minus_one_skips_a_row():
    k, cache = small_integers(4, 16), small_integers(5, 4, 16)
    got = SPEC.run("pages", slot=[19, -1, 20, 6], k=k, cache=cache)
    cache[4, 3], cache[1, 2] = k[0], k[3]
    assert np.array_equal(got, cache)
    ((_, variant),) = SPEC.plan("pages").launches({"T": 40})
    assert variant.epilogue.stores[0][0].width == 8


def test_no_value_on_any_axis_wraps_into_the_tensor():
    got = SPEC.run("cells", row=[0, 1, 2**62, -(2**63), 2**32 + 1, 2], column=[4, -1, 1, 2, 0, 3])
    assert {at: value for at, value in np.ndenumerate(got) if value} == {(2, 3): 6}


def test_colliding_writes_leave_one_of_their_values_and_the_header_says_so():
    assert UNWATCHED.run("cells", row=[1] * 6, column=[2, 2, 2, 9, 9, 9])[1, 2] in (1, 2, 3)
    header = re.sub(r"\s*//\s*", " ", render(SPEC.module).header)
    assert header.count("gets either value") == 3


def test_a_scatter_goes_by_the_old_values_of_what_it_overwrites():
    p = np.random.default_rng(0).permutation(600)
    assert np.array_equal(SPEC.run("invert", p=p), np.argsort(p))


@pytest.mark.parametrize("x", [np.arange(4000) * 7 % 256, np.full(4000, 199)], ids=["spread", "equal"])
def test_a_histogram_counts_in_shared_memory_with_a_bank_for_each_lane(x):
    assert np.array_equal(SPEC.run("histogram", x=x), np.bincount(x, minlength=256)[:200])
    _, (_, variant) = SPEC.plan("histogram").launches({"N": 8000000})
    assert (variant.bins.copies, variant.epilogue.loads[0].width) == (32, 16)


def test_sums_wrap_round():
    at, term = np.arange(3000) // 7 - 5, np.arange(3000) * (2**40 + 2**29 + 1)
    expected = np.full(20000, 2**31 - 1)
    got = SPEC.run("totals", at=at, term=term, y=expected)
    np.subtract.at(expected, at[at >= 0], term[at >= 0])
    assert np.array_equal(got, expected.astype(np.int32))


@pytest.mark.parametrize(
    ("term", "numpy"),
    [("2 * g[t, d]", lambda g: 2 * g), ("g[t, d] * sum(g[t, j])", lambda g: g * g.sum(1, keepdims=True))],
)
def test_the_fix_for_a_float_scatter_add_gives_the_same_sums(term, numpy):
    (fault,) = diagnostics(plan_one, FLOATS + f"y[at[t], d] += {term}")
    assert "varies from run to run" in fault.message
    (fix,) = re.findall("`(.*)`", fault.fix)
    at, g, y = np.array([0, 4, 4, 5, -1, 2, 2, 2, 0]), small_integers(9, 4), small_integers(5, 4)
    got = Built(kernels("k:\n  " + (FLOATS + fix).replace("\n", "\n  "))).run("k", at=at, g=g, y=y)
    np.add.at(y, at[(at >= 0) & (at < 5)], numpy(g)[(at >= 0) & (at < 5)])
    assert np.array_equal(got, y)


EPILOGUES = kernels("""
    rotated:
      sizes: {T: {typical: 200}}
      inputs: {x: "bf16[T, 128]", w: "bf16[2, 128, 128]", slot: "i64[T]", cache: "bf16[20, 2, 16, 128]"}
      outputs: {cache: "bf16[20, 2, 16, 128]"}
      compute: |
        p[t, g, e] = sum(x[t, d] * w[g, e, d])
        cache[slot[t] // 16, g, slot[t] % 16, e] = p[t, g, e] + where(e < 64, -1, 1) * p[t, g, (e + 64) % 128]
    scaled:
      inputs: {slot: "i32[300]", k: "f16[300, 512]"}
      outputs: {cache: "f16[400, 512]", top: "f32[400]"}
      compute: s[t] = max(abs(k[t, j])); cache[slot[t], e] = k[t, e] / s[t]; top[slot[t]] = s[t]
    turned:
      inputs: {slot: "i32[512]", k: "f32[256, 512]"}
      outputs: {y: "f32[600, 256]"}
      compute: y[slot[t], e] = k[e, t]
    window:
      inputs: {x: {type: "f32[40, 64]", outside: 0}, row: "i32[40]"}
      outputs: {y: "f32[50, 64]"}
      compute: y[row[h], w] = x[h, w - 1] + x[h + 1, w]
    batched:
      inputs: {x: "f32[3, 5000]", scale: f32}
      outputs: {y: "f32[3, 200]"}
      temporaries: {n: "i64[3, 200]"}
      compute: n[m, b] = 0; n[m, floor(x[m, i] * scale)] -= 1; y[m, b] = n[m, b] / 5000
""")
BY_CHIP = {chip: Built(EPILOGUES, watchful_cpu(chip)) for chip in ("sm_80", "sm_90")}
KERNELS = {"rotated": "mma", "scaled": "reduce", "turned": "patches", "window": "stencil"}


@pytest.mark.parametrize("name", KERNELS)
def test_a_scatter_is_the_store_of_the_kernel_that_computes_its_value(name):
    plan = BY_CHIP["sm_80"].plan(name)
    ((_, variant),) = plan.on(TARGETS["sm_80"]).launches(plan.kernel.typical_sizes[-1])
    assert variant.label == KERNELS[name]


@pytest.mark.long
@pytest.mark.parametrize(("chip", "name"), [*(("sm_80", name) for name in (*KERNELS, "batched")), ("sm_90", "rotated")])
def test_each_kernel_scatters(chip, name):
    BY_CHIP[chip].assert_passes(name)


def test_a_histogram_of_each_channel_looks_for_no_runs_as_one_of_all_values_does():
    built = Built(
        kernels("""
    by_channel:
      arch: [sm_80]
      sizes: {P: {typical: 4000000}}
      inputs: {x: "u8[P, 3]", counts: "u32[3, 256]"}
      outputs: {counts: "u32[3, 256]"}
      compute: counts[c, x[p, c]] += 1
    together:
      arch: [sm_80]
      inputs: {x: "u16[4000000]", counts: "u32[768]"}
      outputs: {counts: "u32[768]"}
      compute: counts[x[p]] += 1
    """)
    )
    assert [built.plan(name).steps[0].variants[0].merges_runs for name in ("by_channel", "together")] == [False, True]
    x = np.random.default_rng(0).integers(0, 256, (16000, 3), np.uint8)
    counts = built.run("by_channel", x=x, counts=np.zeros((3, 256), np.uint32))
    np.testing.assert_array_equal(counts, [np.bincount(channel, minlength=256) for channel in x.T])


def test_a_sample_of_a_plain_copy_to_wide_slots_is_checked():
    built = Built(
        kernels("""
    rows:
      arch: [sm_80]
      inputs: {x: "bf16[8000, 6400]", slots: "i64[8000]"}
      outputs: {out: "bf16[32000, 6400]"}
      compute: out[slots[m], n] = x[m, n]
    """)
    )
    results = built.check("rows")
    assert {each.status for each in results} == {"passed"} and any(each.sampled_blocks for each in results)
