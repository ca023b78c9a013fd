"""Data in the subscripts on the left: scatters and scatter-adds."""

import re

import numpy as np
import pytest

from kernwright.devices.cpu import CpuDevice
from kernwright.emit.render import render
from kernwright.ir.targets import TARGETS
from support import Built, diagnostics, kernels, plan_one, small_integers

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


def test_the_fix_for_a_float_scatter_add_gives_the_same_sums():
    (fault,) = diagnostics(plan_one, FLOATS + "y[at[t], d] += 2 * g[t, d]")
    assert "varies from run to run" in fault.message
    (fix,) = re.findall("`(.*)`", fault.fix)
    at, g, y = np.array([0, 4, 4, 5, -1, 2, 2, 2, 0]), small_integers(9, 4), small_integers(5, 4)
    got = Built(kernels("k:\n  " + (FLOATS + fix).replace("\n", "\n  "))).run("k", at=at, g=g, y=y)
    np.add.at(y, at[(at >= 0) & (at < 5)], 2 * g[(at >= 0) & (at < 5)])
    assert np.array_equal(got, y)
