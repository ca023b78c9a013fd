"""Finds what would go wrong on a GPU only some of the time, though the output here may be right.

Two accesses by different parties race if one writes and their clocks do not order them. So what is found does not
depend on the order in which the executor happens to run threads.
"""

import numpy as np

from kernwright.ptx.barrier_hazards import BarrierHazards
from kernwright.ptx.batch import Batch, Observer
from kernwright.ptx.clocks import Clocks, History
from kernwright.ptx.cluster_hazards import ClusterHazards
from kernwright.ptx.events import CHUNK, Access, Barrier, ProxyAccess, Queue, Signal
from kernwright.ptx.global_hazards import GlobalHazards
from kernwright.ptx.launch_hazards import LaunchHazards
from kernwright.ptx.memory import Array
from kernwright.ptx.proxy_hazards import ProxyHazards
from kernwright.ptx.shared_hazards import SharedHazards
from kernwright.ptx.syntax import Instruction


class Hazards(Observer):
    """Watches one launch, and hands each event to the checks that it concerns."""

    def __init__(self) -> None:
        self._history = History()
        self._agents: dict[tuple[str, int], int] = {}
        self._global = GlobalHazards()

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._clocks = Clocks(batch, self._history, self._agents)
        self._global.start(batch, self._clocks)
        self._shared = SharedHazards(batch, self._clocks)
        self._launch = LaunchHazards(batch, self._clocks) if batch.launch.is_dependent else None
        if batch.frame.has_agents:
            self._proxy = ProxyHazards(batch, self._clocks, self._shared)
            self._barriers = BarrierHazards(batch, self._clocks)
            self._cluster = ClusterHazards(batch, self._clocks)
            self._known_at_exit = np.zeros((len(batch.blocks), self._clocks.width), np.int32)

    def accessed(self, access: Access) -> None:
        self._history.tick(access.instruction)
        if access.allocation:
            if self._launch:
                self._launch.access(access, access.allocation)
            if access.allocation.writable:
                self._global.access(access, access.allocation)
        elif self._batch.frame.has_agents:
            self._barriers.keep_clear(access.instruction, access.lanes, access.places, access.size)
            self._cluster.thread_access(access)
            self._proxy.thread_access(access)
            self._shared.access(access, self._proxy.written)
        else:
            self._shared.access(access, None)

    def committed(self, lanes: Array) -> None:
        self._shared.commit(lanes)

    def waited(self, lanes: Array, pending: int) -> None:
        self._shared.wait(lanes, pending)

    def warps_met(self, lanes: Array) -> None:
        self._clocks.meet_in_warps(lanes)

    def blocks_met(self, lanes: Array) -> None:
        self._clocks.meet_in_blocks(lanes)

    def waited_for_grid(self, lanes: Array) -> None:
        if self._launch:
            self._launch.wait(lanes)

    def exited(self, lanes: Array, instruction: Instruction) -> None:
        batch = self._batch
        self._shared.exit(lanes)
        if self._launch:
            self._launch.exit(lanes, instruction)
        for block in np.unique(batch.block_of[lanes]) if batch.frame.has_agents else ():
            known = self._known_at_exit[block]
            np.maximum(known, self._clocks.release(np.flatnonzero(lanes & (batch.block_of == block)))[0], out=known)
            if not batch.live[batch.lanes_of(block)].any():
                self._barriers.block_exits(block, known)
                self._proxy.block_exits(block, known)
                self._cluster.block_exits(block, known)

    def initialised(self, signal: Signal) -> None:
        self._barriers.initialise(signal)

    def invalidated(self, signal: Signal) -> None:
        self._barriers.invalidate(signal)

    def signalled(self, signal: Signal) -> None:
        if signal.kind == "copies":
            self._shared.wait(signal.lanes, -1, self._clocks.column(signal.barrier))
        self._barriers.signal(signal)

    def phase_ended(self, barrier: Barrier, instruction: Instruction) -> None:
        self._barriers.end_phase(barrier, instruction)

    def passed(self, signal: Signal) -> None:
        self._barriers.let_pass(signal)

    def fenced_initialisation(self, lanes: Array) -> None:
        self._barriers.fence_initialisation(lanes)

    def proxy_accessed(self, access: ProxyAccess) -> None:
        instruction, lanes, places = access.instruction, access.lanes, access.chunks * CHUNK
        self._barriers.keep_clear(instruction, lanes, places, CHUNK)
        if isinstance(access.agent, Barrier):
            self._cluster.overwrite(instruction, lanes, places, CHUNK, lambda _, by: self._clocks.common(lanes)[0, by])
        self._proxy.access(access)

    def fenced_proxy(self, lanes: Array) -> None:
        self._clocks.fence_proxy(lanes)

    def queue_committed(self, queue: Queue) -> None:
        self._proxy.commit(queue)

    def queue_waited(self, queue: Queue, lanes: Array, pending: int) -> None:
        self._proxy.wait(queue, lanes, pending)
