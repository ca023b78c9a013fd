"""The kernels of hopper.cu are right as written, and each fault that they can switch on is found for what it is."""

from pathlib import Path

import numpy as np
import pytest

from kernwright.ptx.counters import BulkTraffic, Counters
from kernwright.ptx.faults import KernelFault, UnsupportedError
from kernwright.ptx.scheduler import run_launch
from support import Bare, on_device, small_integers

PRODUCT_FAULTS = {
    "kNoFenceBeforeStore": "missing proxy fence",
    "kNoFenceBeforeRefill": "missing proxy fence",
    "kNoBarrierBeforeStore": "shared-memory race",
    "kNoWarpBarrierBeforeRelease": "shared-memory race",
    "kNoWgmmaFence": "missing wgmma.fence",
    "kEarlySums": "register in flight",
    "kEarlyRelease": "wgmma in flight at reuse",
    "kPeerNotCounted": "copy in flight at reuse",
    "kNoWaitForFull": "read before its wait",
    "kNoWaitForAddend": "read before its wait",
    "kNoWaitForEmpty": "phase overrun",
    "kNoWaitForStore": "copy in flight at reuse",
    "kTooManyBytes": "wrong byte count",
    "kTooFewBytes": "wrong byte count",
    "kOneBoxUncounted": "wrong byte count",
    "kProducerParity": "deadlock",
    "kConsumerParity": "uninitialised read",  # A new barrier lets parity 1 pass.
    "kParityResetForEachTile": "deadlock",
    "kEveryLaneArrives": "wrong arrival count",
    "kTooManyThreads": "deadlock",
    "kNoProducerTail": "block left early",
    "kMulticastAfterTheEnd": "block left early",
    "kStoreAtExit": "copy in flight at exit",
    "kSameOutputTile": "race between blocks",
    "kNoInitFence": "uninitialised mbarrier",
    "kNoClusterBarrier": "uninitialised mbarrier",
    "kWriteToBarrier": "access to an mbarrier",
}
REGISTER_FAULTS = {
    "kNoFenceBeforeWgmma": "missing proxy fence",
    "kEarlyFragment": "register in flight",
    "kWgmmaAtExit": "wgmma in flight at exit",
    "kThreeWarps": "divergent warp",
}
TURN_FAULTS = {
    "kTooManyRegisters": "deadlock",
    "kNoWaitForWrites": "global-memory race",
    "kTurnNotTaken": "wrong parity",
    "kLateWait": "phase overrun",
}
FAULTS = {"kNone": "", **PRODUCT_FAULTS, **REGISTER_FAULTS, **TURN_FAULTS}
SOURCE = Path(__file__).with_name("hopper.cu").read_text().replace("FAULT_NAMES", ", ".join(FAULTS))
BARE = Bare(SOURCE, arch="sm_90")


def number(fault):
    return list(FAULTS).index(fault)


def product(fault="kNone", blocks=2, cluster=2, observers=None):
    a, b = small_integers(250, 160).astype(np.float16), small_integers(16, 160).astype(np.float16)
    c, y = small_integers(250, 16).astype(np.float32), np.full((256, 16), 0.5, np.float32)
    status = BARE.call("launch", a, b, c, y, number(fault), blocks, cluster, observers=observers)
    expected = np.full_like(y, 0.5)
    # The map has 10 columns, but a store is clipped only at 16 bytes.
    expected[:250, :12] = (a[:, :150].astype(np.float32) @ b[:, :150].T + c)[:, :12]
    return status, y, expected


def from_registers(fault="kNone"):
    b, y = small_integers(8, 16).astype(np.float16), np.zeros((32, 4, 2, 2), np.float32)
    x = np.concatenate([b.ravel().view(np.int16), np.array([0x3C00, 2], np.int16)])
    status = BARE.call("launch_from_registers", x, y, number(fault))
    return status, y, np.broadcast_to(-2 * b.sum(axis=1).reshape(4, 1, 2), y.shape)


def turns(fault="kNone", height=2):
    rows = np.arange(2 * height * 64, dtype=np.int32)
    expected = 4 * rows
    return BARE.call("launch_turns", rows, number(fault), height), rows, expected


@pytest.mark.parametrize("kernel", [product, from_registers, turns])
def test_the_kernel_is_right_as_written(kernel):
    status, result, expected = kernel()
    assert status == 0
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("name", list(FAULTS)[1:])
def test_the_fault_is_named_with_its_line_and_thread(name):
    with pytest.raises(KernelFault) as raised:
        (product if name in PRODUCT_FAULTS else from_registers if name in REGISTER_FAULTS else turns)(name)
    BARE.assert_names(raised.value, FAULTS[name], name)


def test_bulk_copies_are_counted_apart_and_without_what_lies_outside_the_tensor():
    counters = Counters()
    product(observers=[counters])
    assert counters.bulk_loads == BulkTraffic(44, 250 * 300 + 2 * 16 * 300 + 250 * 64)
    assert counters.bulk_stores == BulkTraffic(4, 250 * 48)
    assert counters.loads.bytes == counters.stores.bytes == 0


def test_a_sampled_block_brings_its_cluster():
    rows = np.ones((4, 2, 64), np.int32)
    with BARE.recording.capture() as launches, on_device(BARE.memory, [rows]) as (address,):
        BARE.recording.library.launch_turns(*map(np.ctypeslib.c_intp, (address, 0, 4)))
        run_launch(BARE.recording.program(launches[0].kernel), launches[0], BARE.memory, blocks=[7])
    assert rows[:, :, 0].tolist() == [[1, 1], [1, 1], [1, 4], [1, 4]]


@pytest.mark.parametrize(
    ("launch", "refusal"),
    [
        (lambda: product(blocks=3), "no multiple of its cluster"),
        (lambda: product(blocks=16, cluster=16), "a cluster cannot be"),
        (lambda: turns(height=3), "no multiple of its cluster"),
    ],
)
def test_a_cluster_that_the_runtime_would_refuse(launch, refusal):
    assert launch()[0] != 0
    assert refusal in BARE.recording.refusal


def test_how_many_clusters_fit():
    assert product(blocks=0)[0] == 132 * (228 * 1024 // (18_480 + 1024)) // 2


def encode(**changes):
    arguments = {"address": 4096, "rank": 2, "width": 99, "height": 9, "pitch": 112, "box_width": 64, "box_height": 8}
    return BARE.call("encode", 0, *({**arguments, "swizzle": 2, "type": 0} | changes).values())


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({}, ""),
        ({"width": 2**32, "pitch": 2**40 - 16, "box_height": 256}, ""),
        ({"address": 4104}, "address"),
        ({"rank": 0}, "rank"),
        ({"rank": 6}, "rank"),
        ({"height": 0}, "extents"),
        ({"width": 2**32 + 1}, "extents"),
        ({"pitch": 104}, "strides"),
        ({"pitch": 2**40}, "strides"),
        ({"box_height": 257}, "box cannot be"),
        ({"box_width": 24, "swizzle": 0}, "box cannot be"),
        ({"box_width": 128}, "exceed its swizzle"),
    ],
)
def test_a_tensor_map_that_the_driver_would_refuse(changes, refusal):
    assert bool(encode(**changes)) == bool(refusal)
    assert refusal in BARE.recording.refusal


@pytest.mark.parametrize("changes", [{"type": 11}, {"swizzle": 4}, {"box_width": 32}])
def test_a_tensor_map_that_is_not_modelled_is_an_error(changes):
    with pytest.raises(UnsupportedError):
        encode(**changes)
