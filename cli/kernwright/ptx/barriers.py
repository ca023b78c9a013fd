"""The state of a batch's mbarriers, named barriers and cluster barriers."""

import numpy as np

from kernwright.ptx.batch import WARP, Batch
from kernwright.ptx.events import Barrier, Signal
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import RANK_SHIFT, Array
from kernwright.ptx.syntax import Instruction

_MOST_DUE = 2**20 - 1
_NAMED_BARRIERS = 16
CLUSTER_BARRIER = "the cluster's barrier"


def _end_phase(batch: Batch, barrier: Barrier, instruction: Instruction) -> None:
    barrier.phase += 1
    barrier.arrivals_due = barrier.expected
    batch.stores += 1
    for observer in batch.observers:
        observer.phase_ended(barrier, instruction)


def _signal(batch: Batch, signal: Signal) -> None:
    for observer in batch.observers:
        observer.signalled(signal)


def let_pass(batch: Batch, signal: Signal) -> None:
    for observer in batch.observers:
        observer.passed(signal)


def block_and_offset(batch: Batch, instruction: Instruction, lane: int, address: int) -> tuple[int, int]:
    """Where a shared address points, which may be in another block of the cluster."""
    rank, offset = divmod(address, 1 << RANK_SHIFT)
    own, size = int(batch.block_of[lane]), batch.launch.cluster_blocks
    if not 0 <= rank <= size * {"shared", "shared::cta"}.isdisjoint(instruction.modifiers):
        raise batch.fault("out of bounds", lane, f"uses {address:#x} as a shared address", instruction)
    return own - own % size + rank - 1 if rank else own, offset


class MemoryBarriers:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._barriers: dict[tuple[int, int], Barrier] = {}

    def initialise(self, instruction: Instruction, lanes: Array, address: int, count: int) -> None:
        batch, lane = self._batch, int(lanes[0])
        block, offset = block_and_offset(batch, instruction, lane, address)
        batch.check_shared(instruction, lane, offset, offset + 8, alignment=8)
        if not 0 < count <= _MOST_DUE:
            raise batch.fault("wrong arrival count", lane, f"makes an mbarrier for {count} arrivals", instruction)
        barrier = Barrier(block, f"the mbarrier at byte {offset}", offset, count, count)
        self._barriers[block, offset] = barrier
        for observer in batch.observers:
            observer.initialised(Signal(instruction, lanes, barrier))

    def invalidate(self, instruction: Instruction, lanes: Array, address: int) -> None:
        barrier = self.at(instruction, int(lanes[0]), address)
        for observer in self._batch.observers:
            observer.invalidated(Signal(instruction, lanes, barrier))
        self._barriers = {key: each for key, each in self._barriers.items() if each is not barrier}

    def at(self, instruction: Instruction, lane: int, address: int) -> Barrier:
        batch = self._batch
        block, offset = block_and_offset(batch, instruction, lane, address)
        if block != batch.block_of[lane] and not batch.live[batch.lanes_of(block)].any():
            detail = f"signals block {batch.blocks[block]}, which has exited"
            raise batch.fault("block left early", lane, detail, instruction)
        if (block, offset) not in self._barriers:
            detail = f"uses byte {offset} of block {batch.blocks[block]} as an mbarrier, but none is there yet"
            raise batch.fault("uninitialised mbarrier", lane, detail, instruction)
        return self._barriers[block, offset]

    def signal(self, signal: Signal, arrivals: int, more_bytes: int) -> None:
        batch, (instruction, lanes, barrier, _) = self._batch, signal
        _signal(batch, signal)
        if arrivals > barrier.arrivals_due:
            detail = f"makes {arrivals} arrivals at {barrier.name}, where {barrier.arrivals_due} are due"
            kind = "wrong byte count" if barrier.bytes_due and not barrier.arrivals_due else "wrong arrival count"
            raise batch.fault(kind, lanes[0], f"{detail} and {barrier.bytes_due} bytes", instruction)
        barrier.arrivals_due -= arrivals
        barrier.bytes_due += more_bytes
        if abs(barrier.bytes_due) > _MOST_DUE:
            detail = f"leaves {barrier.bytes_due} bytes due at {barrier.name}, which it cannot count"
            raise batch.fault("wrong byte count", lanes[0], detail, instruction)
        if barrier.arrivals_due == barrier.bytes_due == 0:
            _end_phase(batch, barrier, instruction)


class ThreadBarriers:
    """Named barriers and clusters' barriers, at which whole warps arrive."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._named: dict[tuple[int, int], Barrier] = {}
        self._clusters: dict[int, Barrier] = {}
        self._arrived: dict[Barrier, list[tuple[Signal, bool]]] = {}  # In this phase; and whether they wait.
        self.held = np.zeros_like(batch.live)  # At a named barrier.
        self.votes = np.zeros_like(batch.live)  # What each brought to its last bar.red,
        self.tallies = np.zeros(len(batch.live), np.uint32)  # and how many of those that it met brought true.
        self.in_cluster_phase = np.zeros_like(batch.live)  # Has arrived in a phase that has not ended.
        self.owes_cluster_wait = np.zeros_like(batch.live)

    def arrive(self, instruction: Instruction, lanes: Array, number: int, count: int, waits: bool) -> None:
        """A count of 0 stands for all the block's threads."""
        batch, block = self._batch, int(self._batch.block_of[lanes[0]])
        if number >= _NAMED_BARRIERS or count % WARP:
            raise batch.fault("bad barrier", lanes[0], f"names barrier {number} with {count} threads", instruction)
        barrier = self._named.setdefault((block, number), Barrier(block, f"barrier {number}"))
        if barrier not in self._arrived:
            barrier.expected = barrier.arrivals_due = count
        barrier.arrivals_due -= WARP * len(np.unique(lanes // WARP))
        if count != barrier.expected or (count and barrier.arrivals_due < 0):
            came = barrier.expected - barrier.arrivals_due
            detail = f"counts on {count} threads at {barrier.name}, where {came} of {barrier.expected} have come"
            raise batch.fault("wrong arrival count", lanes[0], detail, instruction)
        self.held[lanes] = waits
        self._note(Signal(instruction, lanes, barrier), waits)

    def cluster_barrier(self, lane: int) -> Barrier:
        first = int(self._batch.block_of[lane]) // self._batch.launch.cluster_blocks * self._batch.launch.cluster_blocks
        return self._clusters.setdefault(first, Barrier(first, CLUSTER_BARRIER))

    def arrive_in_cluster(self, instruction: Instruction, lanes: Array, is_relaxed: bool) -> None:
        if self.owes_cluster_wait[lanes].any():
            raise self._batch.fault("bad barrier", lanes[0], "arrives again before it has waited", instruction)
        self.in_cluster_phase[lanes] = self.owes_cluster_wait[lanes] = True
        self._note(Signal(instruction, lanes, self.cluster_barrier(lanes[0]), "relaxed" if is_relaxed else "arrival"))

    def _note(self, signal: Signal, waits: bool = False) -> None:
        _signal(self._batch, signal)
        self._arrived.setdefault(signal.barrier, []).append((signal, waits))
        self._settle(signal.barrier)

    def settle(self) -> None:
        """Ends the phases that waited only for threads that have now exited."""
        for barrier in list(self._arrived):
            self._settle(barrier)

    def _settle(self, barrier: Barrier) -> None:
        batch, arrivals = self._batch, self._arrived[barrier]
        is_cluster = self._clusters.get(barrier.block) is barrier
        members = batch.lanes_of(barrier.block, batch.launch.cluster_blocks if is_cluster else 1)
        absent = batch.live[members] & ~(self.in_cluster_phase if is_cluster else self.held)[members]
        if barrier.arrivals_due if barrier.expected else absent.any():
            return
        del self._arrived[barrier]
        _end_phase(batch, barrier, arrivals[-1][0].instruction)
        if is_cluster:
            self.in_cluster_phase[members] = False
        tally = sum(np.count_nonzero(self.votes[signal.lanes]) for signal, _ in arrivals)
        for signal in (signal for signal, waits in arrivals if waits):
            self.held[signal.lanes], self.tallies[signal.lanes] = False, tally
            let_pass(batch, signal)

    def stuck(self, instruction: Instruction, lane: int) -> KernelFault:
        barrier = next(
            barrier
            for barrier, arrivals in self._arrived.items()
            if any(waits and lane in signal.lanes for signal, waits in arrivals)
        )
        missing = barrier.arrivals_due if barrier.expected else "some"
        return self._batch.fault("deadlock", lane, f"waits at {barrier.name} for {missing} more threads", instruction)
