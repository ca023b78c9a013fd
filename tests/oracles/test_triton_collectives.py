"""Triton's atomics, scans and clusters, and its wait for the previous kernel, run in the executor."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper

from kernwright.ptx.faults import KernelFault
from running_triton import run
from support import small_integers

UPDATES = [np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]


@triton.jit
def update(places, values, slots, tickets):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    at, value = slots + tl.load(places + i), tl.load(values + i)
    tl.atomic_add(at, value)
    tl.atomic_min(at + 8, value, sem="relaxed")
    tl.atomic_max(at + 16, value, sem="release", scope="sys")
    tl.atomic_and(at + 24, value | 1000, sem="acquire")
    tl.atomic_or(at + 32, value & 1000)
    tl.atomic_xor(at + 40, value)
    tl.store(tickets + i, tl.atomic_add(at + 48, 1))
    tl.store(tickets + 512 + i, tl.atomic_xchg(at + 56, value))
    tl.store(tickets + 1024 + i, tl.atomic_cas(at + 64, value * 0 - 1, value))


@triton.jit
def count_and_scan(x, counts, sums, extremes):
    values = tl.load(x + tl.arange(0, 1024))
    tl.store(counts + tl.arange(0, 64), tl.histogram(values, 64))
    tl.store(sums + tl.arange(0, 1024), tl.cumsum(values, 0))
    tl.store(extremes, tl.sum(values, 0))
    tl.store(extremes + 1, tl.min(values - 9, 0))
    tl.store(extremes + 2, tl.xor_sum(values, 0))


@triton.jit
def centre(x, y, WAITS: tl.constexpr):
    if WAITS:
        tl.extra.cuda.gdc_wait()
    i = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    values = tl.load(x + i)
    tl.extra.cuda.gdc_launch_dependents()
    tl.store(y + i, values - tl.sum(values, 0))


@gluon.jit
def exchange(x, y, WORDS: gl.constexpr):
    """Blocks hold halves of the rows, and their shared memory halves of the columns."""
    by_rows: gl.constexpr = gl.BlockedLayout([1, WORDS], [4, 8], [4, 1], [1, 0], [[1, 0]])
    by_columns: gl.constexpr = gl.BlockedLayout([1, WORDS], [4, 8], [4, 1], [1, 0], [[0, 1]])
    tile = gl.allocate_shared_memory(gl.float32, [32, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0], [[0, 1]]))
    landed = hopper.mbarrier.allocate_mbarrier()
    hopper.mbarrier.init(landed, 1)
    hopper.mbarrier.expect(landed, 32 * 32 * 4)
    hopper.async_store(tile, gl.load(x + offsets(by_rows)), landed)
    hopper.mbarrier.wait(landed, 0)
    gl.store(y + offsets(by_columns), tile.load(by_columns))


@gluon.jit
def offsets(layout: gl.constexpr):
    rows, columns = gl.arange(0, 32, gl.SliceLayout(1, layout)), gl.arange(0, 64, gl.SliceLayout(0, layout))
    return rows[:, None] * 64 + columns[None, :]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_atomics_on_repeated_addresses(dtype):
    generator, limits = np.random.default_rng(0), np.iinfo(dtype)
    places, values = generator.integers(0, 8, 512, np.int32), generator.integers(limits.min, limits.max, 512, dtype)
    slots, tickets = np.full((9, 8), -1, dtype), np.zeros((3, 512), dtype)
    slots[4] = 0
    expected = slots.copy()
    for row, function, terms in zip(
        expected, UPDATES, [*[values] * 3, values | 1000, values & 1000, values], strict=False
    ):
        function.at(row, places, terms)
    ptx = run(update, (2, 1, 1), [places, values, slots, tickets])
    np.testing.assert_array_equal(slots[:6], expected[:6])
    for slot in range(8):  # These hold in whichever order the threads come.
        own, (counted, exchanged, swapped) = values[places == slot], tickets[:, places == slot]
        assert sorted(counted) == list(range(-1, len(own) - 1))
        assert sorted([*exchanged, slots[7, slot]]) == sorted([-1, *own])
        assert sorted(swapped) == sorted([-1, *[own[swapped == -1][0]] * (len(own) - 1)])
    assert all(f".{name}." in ptx for name in ("exch", "cas", "acq_rel", "sys")) and "red.global" in ptx


def test_a_histogram_a_scan_and_integer_reductions():
    x = np.random.default_rng(0).integers(0, 64, 1024, np.int32)
    counts, sums, extremes = (np.zeros(count, np.int32) for count in (64, 1024, 3))
    ptx = run(count_and_scan, (1, 1, 1), [x, counts, sums, extremes])
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=64))
    np.testing.assert_array_equal(sums, x.cumsum())
    assert extremes.tolist() == [x.sum(), x.min() - 9, np.bitwise_xor.reduce(x)]
    assert all(form in ptx for form in ("redux.sync", "shfl.sync.up", "shared.add"))


@pytest.mark.parametrize("cluster", [2, 8])
def test_a_row_that_a_cluster_reduces_in_a_dependent_launch(cluster):
    x, y = small_integers(2, 4096).astype(np.float32), np.zeros((2, 4096), np.float32)
    ptx = run(centre, (2, 1, 1), [x, y], arch=90, cluster=cluster, is_dependent=True, WAITS=True)
    np.testing.assert_array_equal(y, x - x.sum(axis=1, keepdims=True))
    assert "ld.shared::cluster" in ptx
    with pytest.raises(KernelFault, match=r"before griddepcontrol\.wait"):
        run(centre, (2, 1, 1), [x, y], arch=90, cluster=cluster, is_dependent=True, WAITS=False)


@pytest.mark.parametrize("words", [1, 4])
def test_asynchronous_stores_to_a_peer(words):
    x, y = small_integers(32, 64).astype(np.float32), np.zeros((32, 64), np.float32)
    assert "st.async" in run(exchange, (1, 1, 1), [x, y], arch=90, cluster=2, WORDS=words)
    np.testing.assert_array_equal(y, x)
