"""Hazards of the async proxy, through which TMA and wgmma reach shared memory.

Such an access is made by an agent, and is over only for those who know that its barrier's phase or its group has
ended. It is ordered after a thread's own access only by way of a proxy fence.
"""

from collections import defaultdict

import numpy as np

from kernwright.ptx.batch import Batch
from kernwright.ptx.clocks import NEVER, Clocks
from kernwright.ptx.events import CHUNK, Access, Barrier, ProxyAccess, Queue
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import Array
from kernwright.ptx.shadow import READ
from kernwright.ptx.shared_hazards import SharedHazards, shared_fault
from kernwright.ptx.syntax import Instruction


class ProxyHazards:
    def __init__(self, batch: Batch, clocks: Clocks, threads: SharedHazards) -> None:
        self._batch = batch
        self._clocks = clocks
        self._threads = threads
        chunks = len(batch.spaces["shared"]) // CHUNK
        self.written = np.zeros(chunks, np.int32)
        self._writer = np.zeros(chunks, np.int64)
        self._read: dict[int, Array] = defaultdict(lambda: np.zeros(chunks, np.int32))  # By the reader's column.
        self._by_threads = np.zeros(chunks, bool)  # Whether threads have touched it since TMA last wrote it.
        self._commits: dict[Queue, list[int]] = defaultdict(list)
        self._latest: dict[Queue, tuple[int, Instruction]] = {}

    def commit(self, queue: Queue) -> None:
        self._commits[queue].append(self._clocks.history.now)

    def wait(self, queue: Queue, lanes: Array, pending: int) -> None:
        if len(commits := self._commits[queue]) > pending:
            self._clocks.learn(lanes, self._clocks.column(queue), commits[-1 - pending])
            del commits[: len(commits) - pending]

    def block_exits(self, block: int, known: Array) -> None:
        for queue, (time, instruction) in self._latest.items():
            if self._batch.block_of[queue.lane] == block and time > known[self._clocks.column(queue)]:
                kind = "wgmma in flight at exit" if queue.kind == "wgmma" else "copy in flight at exit"
                detail = "issues this, and its block exits without waiting until it has read shared memory"
                raise self._batch.fault(kind, queue.lane, detail, instruction)

    def thread_access(self, access: Access) -> None:
        chunks, lanes, clocks = access.places // CHUNK, access.lanes, self._clocks
        self._by_threads[chunks] = True
        if (is_early := self.written[chunks] > clocks.known(lanes, self._writer[chunks])).any():
            first = np.argmax(is_early)
            raise self._after_write(access.instruction, lanes[first], chunks[first], access.is_write)
        for column, times in self._read.items() if access.is_write else ():
            if (is_early := times[chunks] > clocks.known(lanes, column)).any():
                raise self._after_read(access.instruction, lanes[np.argmax(is_early)], chunks[is_early][0], column)

    def access(self, access: ProxyAccess) -> None:
        instruction, lanes, chunks, agent = access
        clock, is_write = self._clocks.common(lanes), isinstance(agent, Barrier)
        known, written = clock[0], self.written.take(chunks)
        if np.count_nonzero(is_early := written > known.take(self._writer.take(chunks))):
            raise self._after_write(instruction, lanes[0], chunks[is_early][0], is_write)
        if np.count_nonzero(by_threads := self._by_threads.take(chunks)):
            self._follow_threads(access, chunks[by_threads], clock)
        now, own = self._clocks.history.tick(instruction), self._clocks.column(agent)
        if isinstance(agent, Queue):
            if not written.all() and (is_blank := (written == 0) & ~by_threads).any():
                raise self._fault(
                    "uninitialised read", access, chunks[is_blank][0] * CHUNK, "which nothing has written"
                )
            self._read[own][chunks] = now
            self._latest[agent] = now, instruction
            return
        for column, times in self._read.items():
            if np.count_nonzero(is_early := times.take(chunks) > known[column]):
                raise self._after_read(instruction, lanes[0], chunks[is_early][0], column)
        self.written[chunks], self._writer[chunks], self._by_threads[chunks] = now, own, False

    def _follow_threads(self, access: ProxyAccess, chunks: Array, clock: Array) -> None:
        threads, is_write = self._threads, isinstance(access.agent, Barrier)
        shadow = threads.shadow
        granules, each = shadow.granules(chunks * CHUNK, CHUNK)
        written, writer = shadow["written"][granules], shadow["writer"][granules]
        if not is_write and (is_blank := (written == 0) & (self.written[chunks].repeat(each) == 0)).any():
            raise self._fault(
                "uninitialised read", access, granules[is_blank][0] * shadow.granule, "which nothing has written"
            )
        if (in_flight := written == NEVER).any():
            kind, first = "copy in flight at reuse" if is_write else "read before its wait", granules[in_flight][0]
            rest = f"where a cp.async by {threads.last_write(first)} has not been waited for"
            raise self._fault(kind, access, first * shadow.granule, rest)
        for known, kind, lack in zip(
            clock, ("shared-memory race", "missing proxy fence"), ("barrier", "fence.proxy.async"), strict=True
        ):
            if (is_early := written > known[writer]).any():
                first = granules[is_early][0]
                rest = f"written by {threads.last_write(first)} with no {lack} since"
                raise self._fault(kind, access, first * shadow.granule, rest)
            for visit in threads.rivals(None if is_write else READ):
                if (is_early := shadow[visit.time][granules] > known[shadow[visit.party][granules]]).any():
                    number, warp = np.argwhere(is_early)[0]
                    rest = f"{threads.last_visit(visit, granules[number], warp)} with no {lack} since"
                    raise self._fault(kind, access, granules[number] * shadow.granule, rest)

    def _fault(self, kind: str, access: ProxyAccess, place: int, rest: str) -> KernelFault:
        verb = "copies to" if isinstance(access.agent, Barrier) else "reads"
        return shared_fault(self._batch, kind, access.instruction, access.lanes[0], verb, place, rest)

    def _unfinished(self, column: int, time: int) -> str:
        clocks = self._clocks
        return f"where {clocks.party_in_cluster(column)}, at {clocks.history.where(time)}, has not been waited for"

    def _after_write(self, instruction: Instruction, lane: int, chunk: int, is_write: bool) -> KernelFault:
        kind, verb = ("copy in flight at reuse", "writes") if is_write else ("read before its wait", "reads")
        rest = self._unfinished(self._writer[chunk], self.written[chunk])
        return shared_fault(self._batch, kind, instruction, lane, verb, chunk * CHUNK, rest)

    def _after_read(self, instruction: Instruction, lane: int, chunk: int, column: int) -> KernelFault:
        kind = "wgmma in flight at reuse" if "wgmma" in self._clocks.party(column) else "copy in flight at reuse"
        rest = self._unfinished(column, self._read[column][chunk])
        return shared_fault(self._batch, kind, instruction, lane, "writes", chunk * CHUNK, rest)
