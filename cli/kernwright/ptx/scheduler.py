"""Runs a launch: a batch of blocks at a time, and in a batch the lanes that are furthest behind first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernwright.ptx.barriers import ThreadBarriers
from kernwright.ptx.batch import Batch, Launch, Observer
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import Array, GlobalMemory
from kernwright.ptx.program import Block, Program

BATCH_LANES = 8192
_BATCH_SHARED_BYTES = 2 * 2**20
_SPIN_CHECK = 256  # A loop is tested for standing still once in this many visits.
_MOST_TRIES = 8  # With nothing else changing, a wait that gives up this often is taken to loop for ever.


def run_launch(
    program: Program,
    launch: Launch,
    memory: GlobalMemory,
    observers: Sequence[Observer] = (),
    blocks: Sequence[int] | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> None:
    """Runs the given blocks of the launch, each with the rest of its cluster; or all of them."""
    parameters = np.zeros(-(-program.parameter_bytes // 16) * 16, np.uint8)
    for variable, value in zip(program.entry.parameters, launch.parameters, strict=True):
        start = program.parameter_offset(variable)
        parameters[start : start + variable.size] = np.frombuffer(value, np.uint8)
    chosen = launch.whole_clusters(range(launch.blocks) if blocks is None else blocks)
    step = min(BATCH_LANES // launch.threads, _BATCH_SHARED_BYTES // max(launch.shared_bytes, 1))
    step = max(step // launch.cluster_blocks, 1) * launch.cluster_blocks
    with np.errstate(all="ignore"):
        for start in range(0, len(chosen), step):
            batch = Batch(launch, np.array(chosen[start : start + step]), program.frame, parameters, memory, observers)
            for observer in observers:
                observer.start(batch)
            _Scheduler(program.blocks, batch).run()
            progress(min(start + step, len(chosen)) / len(chosen))


class _Scheduler:
    """Each live lane is in exactly one mask, filed under the basic block that it is about to run or has run."""

    def __init__(self, blocks: list[Block], batch: Batch) -> None:
        self._blocks = blocks
        self._batch = batch
        self._ready: dict[int, Array] = {0: batch.live}
        self._converging: dict[int, Array] = {}  # Waiting for the rest of their warps or warpgroups.
        self._held: dict[int, Array] = {}  # By their block's wait.
        self._stores_when_held = 0
        self._tries = 0
        self._at_barrier: dict[int, Array] = {}
        self._spinning: dict[int, Array] = {}  # In a loop that only another lane's store could end.
        self._stores_when_spinning = 0
        self._visits = [0] * len(blocks)
        self._snapshots: dict[int, tuple[Array, list[Any], int]] = {}

    def run(self) -> None:
        while True:
            if self._ready:
                number = min(self._ready)
                self._enter(number, self._ready.pop(number))
            elif not (
                self._release_barriers() or self._retry_waits() or self._give_up_waits() or self._stop_converging()
                or self._wake_spinners()
            ):  # fmt: skip
                return self._finish()

    @staticmethod
    def _file(masks: dict[int, Array], number: int, lanes: Array) -> None:
        if np.count_nonzero(lanes):
            masks[number] = masks[number] | lanes if number in masks else lanes

    def _enter(self, number: int, lanes: Array) -> None:
        block = self._blocks[number]
        if block.wait:
            self._activate(lanes)
            held = lanes & block.wait.holds(self._batch)
            self._file(self._held, number, held)
            lanes = lanes & ~held
        if block.together > 1 and not lanes.all():
            lanes = lanes | self._converging.pop(number, False)
            is_split = _in_groups(self._batch.live & ~lanes, block.together)
            self._file(self._converging, number, lanes & is_split)
            lanes = lanes & ~is_split
        if lanes.any() and not self._stands_still(number, lanes):
            self._execute(number, lanes)

    def _activate(self, lanes: Array) -> None:
        self._batch.active = None if lanes.all() else lanes

    def _execute(self, number: int, lanes: Array) -> None:
        block, batch = self._blocks[number], self._batch
        self._activate(lanes)
        batch.merge = None if batch.active is None or (lanes == batch.live).all() else lanes
        for operation in block.operations:
            operation(batch)
        for observer in batch.observers:
            observer.executed(lanes, block.instructions)

        if block.ending is None:
            return self._file(self._ready, block.following, lanes)
        if block.condition:
            holds = block.condition(batch)
            self._file(self._ready, block.following, lanes & ~holds)
            lanes = lanes & holds
        if block.ending.opcode == "bra":
            return self._file(self._ready, block.target, lanes)
        if block.ending.opcode.startswith("bar"):
            return self._file(self._at_barrier, number, lanes)
        if not lanes.any():
            return None
        if block.ending.opcode == "trap":
            raise KernelFault("trap", f"{batch.thread_name(int(np.argmax(lanes)))} traps", block.ending.where)
        batch.live = batch.live & ~lanes
        for observer in batch.observers:
            observer.exited(lanes, block.ending)
        if batch.frame.has_agents:
            batch.state(ThreadBarriers).settle()
        return None

    def _retry_waits(self) -> bool:
        if self._batch.stores == self._stores_when_held:
            return False
        self._stores_when_held, self._tries = self._batch.stores, 0
        self._ready, self._held = self._held, {}
        return bool(self._ready)

    def _give_up_waits(self) -> bool:
        """Lets the waits that may fail do so: they need not be in a loop."""
        failing = [number for number in self._held if (wait := self._blocks[number].wait) and wait.gives_up]
        if not failing or self._tries == _MOST_TRIES:
            return False
        self._tries += 1
        for number in failing:
            self._execute(number, self._held.pop(number))
        return True

    def _stop_converging(self) -> bool:
        """No more lanes will come, so lets the instruction judge that; unless the missing ones are stuck."""
        held = np.logical_or.reduce([np.zeros_like(self._batch.live), *self._held.values()])
        for number in sorted(self._converging):
            is_blocked = _in_groups(held, self._blocks[number].together)
            if (lanes := self._converging[number] & ~is_blocked).any():
                self._file(self._converging, number, self._converging.pop(number) & is_blocked)
                self._execute(number, lanes)
                return True
        return False

    def _finish(self) -> None:
        """Any lanes that are left wait for each other. A wait for bytes that never come is the likely cause."""
        faults = []
        for number, lanes in self._held.items():
            wait = self._blocks[number].wait
            assert wait
            self._activate(lanes)
            faults.append(wait.stuck(self._batch))
        if faults:
            first, *rest = sorted(faults, key=lambda fault: fault.kind == "deadlock")
            others = (f"; at {fault.where}, {fault.detail}" for fault in rest)
            raise KernelFault(first.kind, "".join([first.detail, *others]), first.where)

    def _release_barriers(self) -> bool:
        """Lets through the blocks whose live threads have all arrived."""
        batch, waiting = self._batch, self._at_barrier
        if not waiting:
            return False
        arrived = np.logical_or.reduce(list(waiting.values()))
        is_complete = ~self._in_blocks(batch.live & ~arrived)
        for number, lanes in list(waiting.items()):
            if (strays := arrived & ~lanes & self._in_blocks(lanes)).any():
                raise self._divergence(number, lanes, int(np.argmax(strays)))
            del waiting[number]
            self._file(waiting, number, lanes & ~is_complete)
            self._file(self._ready, self._blocks[number].target, lanes & is_complete)
        for observer in batch.observers if self._ready else ():
            observer.blocks_met(np.flatnonzero(arrived & is_complete))
        return bool(self._ready)

    def _in_blocks(self, lanes: Array) -> Array:
        return _in_groups(lanes, self._batch.block_lanes)

    def _divergence(self, number: int, lanes: Array, stray: int) -> KernelFault:
        batch = self._batch
        other = next(each for each, mask in self._at_barrier.items() if mask[stray])
        own = int(np.argmax(lanes & (batch.block_of == batch.block_of[stray])))
        here, there = (self._where(each) for each in (number, other))
        detail = f"{batch.thread_name(own)} waits here, and thread {batch.thread_of[stray]} at {there}"
        return KernelFault("divergent barrier", detail, here)

    def _where(self, number: int) -> str:
        while (ending := self._blocks[number].ending) is None:
            number = self._blocks[number].following
        return ending.where

    def _stands_still(self, number: int, lanes: Array) -> bool:
        """Parks lanes that have come round a loop with nothing changed."""
        batch = self._batch
        self._visits[number] += 1
        if self._visits[number] % _SPIN_CHECK == 0:
            self._snapshots[number] = lanes, list(batch.registers), batch.stores
            return False
        if number not in self._snapshots:
            return False
        before, registers, stores = self._snapshots.pop(number)
        pairs = zip(registers, batch.registers, strict=True)
        if stores != batch.stores or (before != lanes).any() or not all(_same(*pair, lanes) for pair in pairs):
            return False
        self._file(self._spinning, number, lanes)
        self._stores_when_spinning = batch.stores if len(self._spinning) == 1 else self._stores_when_spinning
        return True

    def _wake_spinners(self) -> bool:
        if not self._spinning:
            return False
        if self._batch.stores == self._stores_when_spinning:
            number, lanes = next(iter(self._spinning.items()))
            who = self._batch.thread_name(int(np.argmax(lanes)))
            raise KernelFault("deadlock", f"{who} loops for ever, and no other thread can run", self._where(number))
        self._ready, self._spinning = self._spinning, {}
        return True


def _in_groups(lanes: Array, size: int) -> Array:
    """Every lane of each group that has one of these."""
    return lanes.reshape(-1, size).any(axis=1).repeat(size)


def _same(before: Array | None, after: Array | None, lanes: Array) -> bool:
    if before is None or after is None or before is after:
        return before is after
    bits = f"u{before.itemsize}"
    return not ((before.view(bits) != after.view(bits)) & lanes).any()
