"""Hazards of programmatic dependent launch, by which a kernel may start while the one before it still runs."""

import numpy as np

from kernwright.ptx.batch import Batch
from kernwright.ptx.clocks import NEVER, Clocks
from kernwright.ptx.events import Access
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import Allocation, Array, distinct
from kernwright.ptx.syntax import Instruction

_KIND = "access before the previous kernel ends"


class LaunchHazards:
    """A thread is safe once it has executed griddepcontrol.wait, or is ordered after one of its cluster that has."""

    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self._batch = batch
        self._clocks = clocks
        self._waited = np.full(len(batch.live), NEVER, np.int32)
        self._is_safe = ~batch.live

    def wait(self, lanes: Array) -> None:
        self._waited[lanes] = np.minimum(self._waited[lanes], self._clocks.history.tick())
        self._is_safe[lanes] = True

    def access(self, access: Access, allocation: Allocation) -> None:
        clocks, lanes = self._clocks, access.lanes
        if allocation.address in self._batch.frame.tables and not access.is_write:  # Such as sin's.
            return
        if "nc" in access.instruction.modifiers:
            raise self._fault(access, 0, allocation, "by ld.global.nc, which ptxas may move above griddepcontrol.wait")
        if self._is_safe[lanes].all():
            return
        doubtful = distinct(lanes[~self._is_safe[lanes]])
        waited = self._waited.reshape(-1, clocks.threads)[clocks.cluster_of[doubtful]]
        known = clocks.known(doubtful[:, None], np.arange(clocks.threads))
        self._is_safe[doubtful] = ((known >= waited) & (waited != NEVER)).any(axis=1)
        if not (is_safe := self._is_safe[lanes]).all():
            raise self._fault(access, int(np.argmin(is_safe)), allocation, "before griddepcontrol.wait")

    def exit(self, lanes: Array, instruction: Instruction) -> None:
        """The next kernel waits only for this one, so this must not end first. Any block may be its only one."""
        batch = self._batch
        is_excused = (batch.live | (self._waited != NEVER)).reshape(-1, self._clocks.threads).any(axis=1)
        if not is_excused.all():
            lane = int(np.argmax(lanes & (self._clocks.cluster_of == np.argmin(is_excused))))
            detail = "is the last of its block to exit, and none has executed griddepcontrol.wait"
            raise batch.fault("exit before the previous kernel ends", lane, detail, instruction)

    def _fault(self, access: Access, number: int, allocation: Allocation, rest: str) -> KernelFault:
        detail = f"{access.verb} byte {access.offsets[number]} of {allocation.name} {rest}"
        return self._batch.fault(_KIND, access.lanes[number], detail, access.instruction)
