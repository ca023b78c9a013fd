"""Races in global memory. A party is known here by its cluster's place in the launch, and its column."""

from typing import Any

import numpy as np

from kernwright.ptx.batch import Batch
from kernwright.ptx.clocks import Clocks
from kernwright.ptx.events import Access
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import Allocation, Array
from kernwright.ptx.shadow import READ, UPDATE, Shadow

_COLUMN_BITS = 16
_COLUMN_MASK = 2**_COLUMN_BITS - 1
_SEVERAL_BLOCKS = -1 << _COLUMN_BITS


class GlobalHazards:
    """Watches one launch."""

    def __init__(self) -> None:
        self._shadows: dict[Allocation, Shadow] = {}
        self._blocks: list[int] = []  # Those that have run, in order.

    def start(self, batch: Batch, clocks: Clocks) -> None:
        self._batch, self._clocks = batch, clocks
        self._cluster_of = clocks.cluster_of + len(self._blocks) // batch.launch.cluster_blocks
        self._blocks += batch.blocks.tolist()

    def access(self, access: Access, allocation: Allocation) -> None:
        if allocation not in self._shadows:
            self._shadows[allocation] = Shadow(written=np.int32, writer=np.int64, read=np.int32, reader=np.int64)
        shadow, clocks = self._shadows[allocation], self._clocks
        shadow.cover(len(allocation.data), access.size if access.moved is None else 1)
        granules, each = shadow.granules(access.places, access.size)
        numbers = np.arange(len(access.lanes)).repeat(each)
        if access.moved is not None:
            is_read = np.tile(np.arange(each), len(access.lanes)) < access.moved[numbers]
            granules, numbers = granules[is_read], numbers[is_read]
        lanes = access.lanes[numbers]
        cluster = self._cluster_of[lanes]
        thread = cluster << _COLUMN_BITS | clocks.thread_column[lanes]
        own = cluster << _COLUMN_BITS | clocks.column(access.agent) if access.agent else thread

        def race(clashes: Array, verb: str, others: Array, times: Array) -> KernelFault:
            first = int(np.argmax(clashes))
            place = f"byte {access.offsets[numbers[first]]} of {allocation.name}"
            return self._race(access, lanes[first], f"{place}, {verb}", int(others[first]), times[first])

        def unordered(verb: str, party: str) -> tuple[Array, Array, Array]:
            """Where another's last access of this kind is not ordered before this one; who; and when."""
            times, others = shadow[verb][granules], shadow[party][granules]
            if not times.any():
                return times > 0, others, times
            is_ordered = (others >> _COLUMN_BITS == cluster) & (times <= clocks.known(lanes, others & _COLUMN_MASK))
            return (times > 0) & (others != thread) & ~is_ordered, others, times

        visit = UPDATE if access.scope else None if access.is_write else READ
        is_exclusive: Any = True
        for shared in allocation.colliding if visit is None else ():
            is_exclusive &= (access.offsets[numbers] < shared.start) | (access.offsets[numbers] >= shared.stop)
        if access.scope:
            shadow.extend(updated=np.int32, updater=np.int64)
        for verb, party in (("written", "writer"), READ, UPDATE):
            if (verb, party) != visit and verb in shadow:
                clashes, others, times = unordered(verb, party)
                clashes = clashes & is_exclusive if verb == "written" else clashes
                if clashes.any():
                    raise race(clashes, verb, others, times)
        if visit is None:
            shadow["written"][granules], shadow["writer"][granules] = clocks.history.now, own
            if (clashes := ((others := shadow["writer"][granules]) != own) & is_exclusive).any():
                raise race(clashes, "written", others, shadow["written"][granules])
            return
        (clashes, others, times), parties = unordered(*visit), shadow[visit.party]
        shadow[visit.time][granules], parties[granules] = clocks.history.now, own
        rivals = parties[granules]
        if (is_shared := (clashes & (others != own)) | (rivals != own)).any():
            block = cluster << _COLUMN_BITS | clocks.block_column[lanes]
            parties[granules[is_shared]] = block[is_shared]
            is_earlier = clashes & ~self._in_block(others, block)
            is_foreign = is_shared & (is_earlier | ~self._in_block(rivals, block))
            if access.scope == "cta" and is_foreign.any():  # It is atomic only among the block's own threads.
                times = np.where(is_earlier, times, clocks.history.now)
                raise race(is_foreign, visit.time, np.where(is_earlier, others, rivals), times)
            parties[granules[is_foreign]] = _SEVERAL_BLOCKS

    def _in_block(self, parties: Array, blocks: Array) -> Array:
        """Whether each party is one of the block's threads, or all of them."""
        clocks, columns = self._clocks, parties & _COLUMN_MASK
        as_blocks = np.where(columns < clocks.threads, clocks.block_column[columns % clocks.threads], columns)
        return parties - columns + as_blocks == blocks

    def _race(self, access: Access, lane: int, what: str, other: int, time: int) -> KernelFault:
        batch, clocks, (cluster, column) = self._batch, self._clocks, divmod(other, 2**_COLUMN_BITS)
        block = None if cluster < 0 else self._blocks[cluster * batch.launch.cluster_blocks + clocks.rank(column)]
        name = "other blocks" if block is None else f"{clocks.party(column)} of block {block}"
        kind = "global-memory race" if block == batch.blocks[batch.block_of[lane]] else "race between blocks"
        detail = f"{access.verb} {what} by {name} at {clocks.history.where(time)}"
        return batch.fault(kind, lane, detail, access.instruction)
