"""The kernels of clusters.cu are right as written, and each fault that they can switch on is found for what it is."""

from pathlib import Path

import numpy as np
import pytest

from kernwright.ptx.faults import KernelFault
from support import Bare, with_helpers

KERNELS = ["pull 1", "pull 4", "pull 16", "store 2", "store 16", "async 4", "async 8", "async 16"]
FAULTS = {
    "kNone": ("", ""),
    "kNoFirstBarrier": ("pull 4", "block not started"),
    "kOnlyTheBlockMeets": ("pull 4", "shared-memory race"),
    "kRelaxedArrival": ("pull 4", "shared-memory race"),
    "kNoSuchRank": ("pull 4", "out of bounds"),
    "kEarlyReuse": ("pull 16", "shared-memory race"),
    "kOneWarpGoesOn": ("pull 1", "shared-memory race"),
    "kEarlyExit": ("pull 4", "block left early"),
    "kNoWaitForReaders": ("async 4", "shared-memory race"),
    "kTooManyBytes": ("async 4", "wrong byte count"),
    "kSameSlot": ("async 8", "shared-memory race"),
    "kWrongBarrier": ("async 4", "bad copy"),
    "kNobodyWaits": ("async 4", "copy in flight at exit"),
    "kNoWaitForBytes": ("async 16", "shared-memory race"),
}
SOURCE = Path(__file__).with_name("clusters.cu").read_text().replace("FAULT_NAMES", ", ".join(FAULTS))
BARE = Bare(with_helpers(SOURCE), arch="sm_90")


def launch(kernel, blocks, fault="kNone"):
    """The status, the words that two clusters leave, and those that they should."""
    words = np.random.default_rng(blocks).integers(0, 99, (2, blocks, 64), np.uint32)
    expected, count = words.copy(), max(int(kernel.split()[1]) // 4, 1)
    for _ in range(2):
        sums = (count * (expected % 8) + sum(range(count))).sum(axis=1, keepdims=True)
        expected[:] = np.tile(sums[..., :32], 2) if kernel.startswith("pull") else sums
    return BARE.call("launch", words, KERNELS.index(kernel), blocks, list(FAULTS).index(fault)), words, expected


@pytest.mark.parametrize(("kernel", "blocks"), [*((each, 3) for each in KERNELS), ("pull 4", 16), ("async 4", 16)])
def test_the_kernel_is_right_as_written(kernel, blocks):
    status, words, expected = launch(kernel, blocks)
    assert status == 0
    np.testing.assert_array_equal(words, expected)


@pytest.mark.parametrize("name", list(FAULTS)[1:])
def test_the_fault_is_named_with_its_line_and_thread(name):
    kernel, kind = FAULTS[name]
    with pytest.raises(KernelFault) as raised:
        launch(kernel, 3, name)
    BARE.assert_names(raised.value, kind, name)


def test_over_eight_blocks_need_an_allowance():
    assert launch("pull 16", 9)[0] != 0
    assert "a cluster cannot be" in BARE.recording.refusal


def test_an_asynchronous_store_needs_a_cluster():
    with pytest.raises(KernelFault, match="with no cluster"):
        launch("async 4", 1)
