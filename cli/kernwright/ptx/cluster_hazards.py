"""Hazards of distributed shared memory: a block's is there only while it runs, and its peers may be reading it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernwright.ptx.barriers import CLUSTER_BARRIER
from kernwright.ptx.batch import Batch
from kernwright.ptx.clocks import Clocks
from kernwright.ptx.events import CHUNK, Access, Barrier
from kernwright.ptx.memory import Array
from kernwright.ptx.shared_hazards import shared_fault
from kernwright.ptx.syntax import Instruction

Known = Callable[[Array, Array], Array]  # From the numbers of some writes and a column for each, to times.


class _Reads(NamedTuple):
    """What one instruction read in other blocks, and nothing has since overwritten."""

    time: int
    columns: Array
    places: Array
    size: int


class ClusterHazards:
    """Reads by peers are few, so they are listed, where `SharedHazards` keeps an entry for each of a block's warps."""

    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self._batch = batch
        self._clocks = clocks
        self._touched = np.zeros((len(batch.blocks), clocks.threads), np.int32)  # Each block, by each peer's thread.
        self._was_read = np.zeros(len(batch.spaces["shared"]) // CHUNK, bool)
        self._reads: list[_Reads] = []

    def thread_access(self, access: Access) -> None:
        if access.is_remote is not None:
            self._reach(access, access.lanes[access.is_remote], access.places[access.is_remote])
        if access.is_write:
            lanes, clocks = access.lanes, self._clocks

            def known(numbers: Array, columns: Array) -> Array:
                is_own = clocks.thread_column[lanes[numbers]] == columns
                return np.where(is_own, clocks.history.now, clocks.known(lanes[numbers], columns))

            self.overwrite(access.instruction, lanes, access.places, access.size, known)

    def _reach(self, access: Access, lanes: Array, places: Array) -> None:
        batch, clocks = self._batch, self._clocks
        owners, columns = places // batch.shared_stride, clocks.thread_column[lanes]
        has_met = clocks.known(lanes, clocks.column(Barrier(0, CLUSTER_BARRIER))) > 0
        is_running = batch.live.reshape(len(batch.blocks), -1).max(axis=1)[owners]
        for is_right, kind, rest in (
            (has_met, "block not started", "which may not have started: the cluster has not met at its barrier"),
            (is_running, "block left early", "which has exited"),
        ):
            if not is_right.all():
                first = np.argmin(is_right)
                raise shared_fault(batch, kind, access.instruction, lanes[first], access.verb, places[first], rest)
        if not access.agent:  # Otherwise the block must wait on that barrier before it exits.
            self._touched[owners, columns] = clocks.history.now
        if not access.is_write:
            self._was_read[places // CHUNK] = True
            self._reads.append(_Reads(clocks.history.now, columns, places, access.size))

    def overwrite(self, instruction: Instruction, lanes: Array, places: Array, size: int, known: Known) -> None:
        """These writes must be ordered after the peers' reads of their bytes."""
        if not self._reads or not self._was_read[places // CHUNK].any():
            return
        order, clocks, still = np.argsort(places), self._clocks, []
        starts = places[order]
        for reads in self._reads:
            pieces = reads.places[:, None] // size * size + np.arange(0, reads.size, size)
            nearest = np.searchsorted(starts, pieces).clip(max=len(starts) - 1)
            is_hit = starts[nearest] == pieces
            writes, columns = order[nearest[is_hit]], reads.columns[np.nonzero(is_hit)[0]]
            if (is_early := reads.time > known(writes, columns)).any():
                first, reader = writes[is_early][0], clocks.party_in_cluster(columns[is_early][0])
                rest = f"read by {reader} at {clocks.history.where(reads.time)} with no barrier since"
                lane = lanes[first % len(lanes)]
                raise shared_fault(self._batch, "shared-memory race", instruction, lane, "writes", places[first], rest)
            if (is_left := ~is_hit.all(axis=1)).any():
                still.append(reads._replace(columns=reads.columns[is_left], places=reads.places[is_left]))
        self._reads = still

    def block_exits(self, block: int, known: Array) -> None:
        """Some thread of the block must know that each access by a peer is over."""
        batch, clocks, touched = self._batch, self._clocks, self._touched[block]
        if (is_late := touched > known[: clocks.threads]).any():
            column = int(np.argmax(is_late))
            lane = block // batch.launch.cluster_blocks * clocks.threads + column
            detail = f"uses the shared memory of block {batch.blocks[block]}, which exits without waiting for that"
            raise batch.fault("block left early", lane, detail, clocks.history.instruction(touched[column]))
