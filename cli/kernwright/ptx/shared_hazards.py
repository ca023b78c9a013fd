"""Hazards among threads' own accesses to shared memory, cp.async among them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernwright.ptx.batch import WARP, Batch
from kernwright.ptx.clocks import NEVER, Clocks
from kernwright.ptx.events import CHUNK, Access
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import Array
from kernwright.ptx.shadow import READ, UPDATE, Shadow, Visit
from kernwright.ptx.syntax import Instruction

_Fault = Callable[[str, int | np.intp, str], KernelFault]


class _Copies(NamedTuple):
    """What one cp.async instruction has in flight."""

    instruction: Instruction
    lanes: Array
    places: Array
    size: int
    groups: Array


def shared_fault(
    batch: Batch, kind: str, instruction: Instruction, lane: int, what: str, place: int, rest: str
) -> KernelFault:
    block, byte = divmod(place, batch.shared_stride)
    memory = "shared memory" if block == batch.block_of[lane] else f"the shared memory of block {batch.blocks[block]}"
    return batch.fault(kind, lane, f"{what} byte {byte} of {memory}, {rest}", instruction)


class SharedHazards:
    """Keeps each granule's last write, and each warp's last read and update. A copy in flight is written at NEVER."""

    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self._batch = batch
        self._clocks = clocks
        self._history = clocks.history
        self._warps = warps = batch.block_lanes // WARP
        self.shadow = Shadow(
            written=np.int32, writer=np.int16, by=np.int32, read=(np.int32, (warps,)), reader=(np.int16, (warps,))
        )
        self._committed = np.zeros(len(batch.every_lane), np.int64)
        self._in_flight: list[_Copies] = []

    def commit(self, lanes: Array) -> None:
        self._committed[lanes] += 1

    def wait(self, lanes: Array, pending: int, barrier_column: int | None = None) -> None:
        """Lands all but the last groups. On a barrier, they land for whoever waits on that, not for their thread."""
        now = self._history.tick()
        complete = np.zeros_like(self._committed)
        complete[lanes] = self._committed[lanes] - pending
        still = []
        for copies in self._in_flight:
            lands = copies.groups < complete[copies.lanes]
            if lands.any():
                granules, _ = self.shadow.granules(copies.places[lands], copies.size)
                self.shadow["written"][granules] = now
                if barrier_column is not None:
                    self.shadow["writer"][granules] = barrier_column
                rest = ~lands
                copies = copies._replace(
                    lanes=copies.lanes[rest], places=copies.places[rest], groups=copies.groups[rest]
                )
            if len(copies.lanes):
                still.append(copies)
        self._in_flight = still

    def exit(self, lanes: Array) -> None:
        for copies in self._in_flight:
            if (leaves := lanes[copies.lanes]).any():
                first = int(np.argmax(leaves))
                byte = copies.places[first] % self._batch.shared_stride
                detail = f"exits without waiting for its copy to byte {byte} of shared memory"
                raise self._batch.fault("copy in flight at exit", copies.lanes[first], detail, copies.instruction)

    def last_write(self, granule: int) -> str:
        writer, time = self.shadow["writer"][granule], self.shadow["by"][granule]
        return f"{self._clocks.party_in_cluster(writer)} at {self._history.where(time)}"

    def last_visit(self, visit: Visit, granule: int, warp: int) -> str:
        time, party = (self.shadow[field][granule, warp] for field in visit)
        return f"{visit.time} by {self._clocks.party_in_cluster(party)} at {self._history.where(time)}"

    def rivals(self, visit: Visit | None) -> list[Visit]:
        """The kinds of visit that this one, or else a write, can race with."""
        return [each for each in (READ, UPDATE) if each != visit and each.time in self.shadow]

    def access(self, access: Access, bulk_written: Array | None) -> None:
        """`bulk_written` is not zero for each chunk that TMA has written."""
        shadow, clocks, opcode = self.shadow, self._clocks, access.instruction.opcode
        shadow.cover(len(self._batch.spaces["shared"]), access.size)
        granules, each = shadow.granules(access.places, access.size)
        lanes = access.lanes if each == 1 else access.lanes.repeat(each)
        # The bytes of a matrix belong to other lanes than the one that names them.
        who = (clocks.warp_column if opcode in ("ldmatrix", "stmatrix") else clocks.thread_column)[lanes]

        def fault(kind: str, first: int | np.intp, rest: str) -> KernelFault:
            verb, place = access.verb, granules[first] * shadow.granule
            return shared_fault(self._batch, kind, access.instruction, lanes[first], verb, place, rest)

        written, writer = shadow["written"][granules], shadow["writer"][granules]
        visit = UPDATE if access.scope else None if access.is_write else READ
        if visit and not written.all():
            is_blank = written == 0
            if bulk_written is not None:
                is_blank &= bulk_written[granules * shadow.granule // CHUNK] == 0
            if is_blank.any():
                raise fault("uninitialised read", np.argmax(is_blank), "which nothing has written")
        if (unordered := written > clocks.known(lanes, writer)).any():
            if (in_flight := written == NEVER).any():
                first, kind = (
                    np.argmax(in_flight),
                    "copy in flight at reuse" if access.is_write else "read before its wait",
                )
                raise fault(
                    kind, first, f"where a cp.async by {self.last_write(granules[first])} has not been waited for"
                )
            if (clashes := unordered & (writer != who)).any():
                first = np.argmax(clashes)
                raise fault(
                    "shared-memory race", first, f"written by {self.last_write(granules[first])} with no barrier since"
                )
        for rival in self.rivals(visit):
            self._follow(rival, granules, lanes, who, fault)
        if access.scope:
            shadow.extend(updated=(np.int32, (self._warps,)), updater=(np.int16, (self._warps,)))
        if visit is None:
            self._write(access, granules, lanes, who, fault)
        elif access.is_remote is None:
            self._visit(visit, granules, lanes, who)
        elif (is_local := ~access.is_remote.repeat(each)).any():
            self._visit(visit, granules[is_local], lanes[is_local], who[is_local])

    def _follow(self, visit: Visit, granules: Array, lanes: Array, who: Array, fault: _Fault) -> None:
        """The lanes must be ordered after others' visits of this kind."""
        shadow, clocks, batch = self.shadow, self._clocks, self._batch
        times, blocks = shadow[visit.time][granules], granules * shadow.granule // batch.shared_stride
        owners = clocks.block_column[blocks % batch.launch.cluster_blocks * batch.block_lanes]
        if (is_recent := times > clocks.known(lanes, owners)[:, None]).any():
            numbers, warps = np.nonzero(is_recent)
            others = shadow[visit.party][granules[numbers], warps]
            if (clashes := (times[is_recent] > clocks.known(lanes[numbers], others)) & (others != who[numbers])).any():
                first, warp = numbers[np.argmax(clashes)], warps[np.argmax(clashes)]
                rest = f"{self.last_visit(visit, granules[first], warp)} with no barrier since"
                raise fault("shared-memory race", first, rest)

    def _write(self, access: Access, granules: Array, lanes: Array, who: Array, fault: _Fault) -> None:
        shadow, clocks = self.shadow, self._clocks
        thread = clocks.thread_column[lanes]
        shadow["writer"][granules] = thread
        if ((writer := shadow["writer"][granules]) != thread).any():
            # Threads that write the same value with one instruction do no harm, and compilers rely on that.
            assert access.values is not None
            winners = np.searchsorted(access.lanes, lanes - thread + writer)
            if (clashes := access.values[winners] != access.values.repeat(len(lanes) // len(access.lanes))).any():
                first = np.argmax(clashes)
                raise fault("shared-memory race", first, f"as does {clocks.party_in_cluster(writer[first])}")
        opcode = access.instruction.opcode
        if opcode == "stmatrix":
            shadow["writer"][granules] = who
        elif access.agent:
            shadow["writer"][granules] = clocks.column(access.agent)
        shadow["written"][granules] = NEVER if opcode == "cp" else self._history.now
        shadow["by"][granules] = self._history.now
        if opcode == "cp":
            groups = self._committed[access.lanes]
            self._in_flight.append(_Copies(access.instruction, access.lanes, access.places, access.size, groups))

    def _visit(self, visit: Visit, granules: Array, lanes: Array, who: Array) -> None:
        """The party is the warp, unless one thread's visit is ordered after all its others."""
        clocks, (times, parties) = self._clocks, (self.shadow[field].ravel() for field in visit)
        entries = granules * self._warps + self._batch.thread_of[lanes] // WARP
        if who[0] >= clocks.threads:
            parties[entries] = who
        else:
            earlier = parties[entries]
            is_shared = (earlier != who) & (times[entries] > clocks.known(lanes, earlier))
            parties[entries] = who
            is_shared |= parties[entries] != who
            parties[entries[is_shared]] = clocks.warp_column[lanes[is_shared]]
        times[entries] = self._history.now
