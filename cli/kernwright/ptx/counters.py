"""Counts instructions, memory sectors and shared-memory wavefronts as a launch runs."""

from dataclasses import dataclass

import numpy as np

from kernwright.ptx.batch import WARP, Observer
from kernwright.ptx.events import Access
from kernwright.ptx.memory import Array, distinct

SECTOR_BYTES = 32
_LINE_BYTES = 128
_BANKS = 32
_WORD_BYTES = 4


@dataclass
class Traffic:
    accesses: int = 0  # Each is one thread's.
    bytes: int = 0
    sectors: int = 0  # The distinct ones of each warp instruction, as are lines.
    lines: int = 0


@dataclass
class BulkTraffic:
    operations: int = 0  # A multicast is one.
    bytes: int = 0  # Those of global memory, so without what is zero-filled or clipped.


class Counters(Observer):
    def __init__(self) -> None:
        self.warp_instructions = 0
        self.loads = Traffic()
        self.stores = Traffic()
        self.atomics = Traffic()  # In global memory.
        self.shared_atomics = (
            0  # Each is one thread's. The data decides their conflicts, so they count as no wavefronts.
        )
        self.bulk_loads = BulkTraffic()  # These are not among the loads and stores.
        self.bulk_stores = BulkTraffic()
        self.wide_bytes = 0  # Those moved by 16-byte global accesses.
        self.wavefronts = 0
        self.ideal_wavefronts = 0

    @property
    def sector_ratio(self) -> float:
        """The bytes in the sectors that threads touch, for each byte that they access."""
        accessed = self.loads.bytes + self.stores.bytes
        return SECTOR_BYTES * (self.loads.sectors + self.stores.sectors) / accessed if accessed else 1

    @property
    def wavefront_ratio(self) -> float:
        return self.wavefronts / self.ideal_wavefronts if self.wavefronts else 1

    def executed(self, lanes: Array, instructions: int) -> None:
        self.warp_instructions += instructions * int(lanes.reshape(-1, WARP).any(axis=1).sum())

    def bulk_copied(self, is_store: bool, global_bytes: int) -> None:
        traffic = self.bulk_stores if is_store else self.bulk_loads
        traffic.operations += 1
        traffic.bytes += global_bytes

    def accessed(self, access: Access) -> None:
        if access.agent or access.is_remote is not None:
            return
        if access.allocation is None and access.scope:
            self.shared_atomics += len(access.lanes)
            return
        if access.allocation is None:
            self._count_wavefronts(access)
            return
        traffic = self.atomics if access.scope else self.stores if access.is_write else self.loads
        addresses = access.offsets + access.allocation.address
        moved = access.size * len(access.lanes) if access.moved is None else int(access.moved.sum())
        traffic.accesses += len(access.lanes)
        traffic.bytes += moved
        traffic.sectors += len(_distinct_pairs(access.lanes // WARP, addresses // SECTOR_BYTES)[0])
        traffic.lines += len(_distinct_pairs(access.lanes // WARP, addresses // _LINE_BYTES)[0])
        self.wide_bytes += moved * (access.size == 16)

    def _count_wavefronts(self, access: Access) -> None:
        """A warp is served in phases of up to 128 bytes. Each takes a wavefront for each word of its busiest bank.

        A wide access covers neighbouring banks, so its first word stands for all.
        """
        phase_lanes = min(_LINE_BYTES // access.size, WARP)
        phases, words = _distinct_pairs(access.lanes // phase_lanes, access.offsets // _WORD_BYTES)
        load = np.bincount(phases * _BANKS + words % _BANKS, minlength=(phases[-1] + 1) * _BANKS)
        busiest = load.reshape(-1, _BANKS).max(axis=1)
        self.wavefronts += int(busiest.sum())
        self.ideal_wavefronts += int(np.count_nonzero(busiest))


def _distinct_pairs(groups: Array, values: Array) -> tuple[Array, Array]:
    """In order of group."""
    least = values.min()
    width = values.max() - least + 1
    groups, values = np.divmod(distinct(groups * width + (values - least)), width)
    return groups, values + least
