"""Passes clocks through barriers, and finds signals and waits that could fall in another phase than they did here."""

from dataclasses import dataclass, field

import numpy as np

from kernwright.ptx.batch import WARPGROUP, Batch
from kernwright.ptx.clocks import NEVER, Clocks
from kernwright.ptx.events import Barrier, Signal
from kernwright.ptx.memory import Array, items
from kernwright.ptx.shared_hazards import shared_fault
from kernwright.ptx.syntax import Instruction

_BARRIER_BYTES = 8


@dataclass
class _Record:
    column: int
    gathered: Array  # What the signals so far know.
    published: Array  # The same, when the last phase ended.
    made: int = 0  # These are times.
    last_end: int = 0
    end_before: int = 0
    maker: int = 0  # A column.
    is_released: bool = True  # Whether every arrival of this phase has told what its thread had done.
    waits: list[tuple[Signal, int]] = field(default_factory=list)  # Those that have passed since the last end.
    unseen: dict[tuple[int, bool], tuple[Signal, int]] = field(default_factory=dict)  # Copies, and peers' signals.


class BarrierHazards:
    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self._batch = batch
        self._clocks = clocks
        self._records: dict[Barrier, _Record] = {}
        self._is_barrier = np.zeros(len(batch.spaces["shared"]) // _BARRIER_BYTES, bool)

    def _record(self, barrier: Barrier) -> _Record:
        if barrier not in self._records:
            self._records[barrier] = _Record(self._clocks.column(barrier), self._clocks.blank(), self._clocks.blank())
        return self._records[barrier]

    def _mark(self, barrier: Barrier, is_valid: bool) -> None:
        assert barrier.offset is not None
        self._is_barrier[(barrier.block * self._batch.shared_stride + barrier.offset) // _BARRIER_BYTES] = is_valid

    def initialise(self, signal: Signal) -> None:
        record = self._record(signal.barrier)
        record.made, record.maker = (
            self._clocks.history.tick(signal.instruction),
            self._clocks.thread_column[signal.lanes[0]],
        )
        self._mark(signal.barrier, True)

    def invalidate(self, signal: Signal) -> None:
        self._mark(signal.barrier, False)

    def keep_clear(self, instruction: Instruction, lanes: Array, places: Array, size: int) -> None:
        """Nothing else may use an mbarrier's bytes."""
        span = max(size, _BARRIER_BYTES)
        marks = items(self._is_barrier, span // _BARRIER_BYTES).take(places >> span.bit_length() - 1)
        if np.count_nonzero(marks):
            first = int(np.argmax(marks))
            lane, rest = lanes[first % len(lanes)], "which an mbarrier occupies"
            raise shared_fault(self._batch, "access to an mbarrier", instruction, lane, "uses", places[first], rest)

    def _knows_of(self, record: _Record, lanes: Array) -> Array:
        clocks = self._clocks
        known = np.maximum(clocks.known(lanes, record.column), clocks.known(lanes, record.maker))
        return (known >= record.made) | (clocks.thread_column[lanes] == record.maker)

    def fence_initialisation(self, lanes: Array) -> None:
        """After this, even a relaxed signal tells of the mbarriers that these lanes, of one block, know of."""
        for barrier, record in self._records.items():
            if barrier.block == self._batch.block_of[lanes[0]] and (knows := self._knows_of(record, lanes)).any():
                self._clocks.learn(lanes[knows], record.column, record.made)

    def _require_after(self, signal: Signal, record: _Record, end: int, kind: str, detail: str) -> None:
        """The lanes must be ordered after a phase's end or, if there is none, the barrier's making."""
        lanes, history = signal.lanes, self._clocks.history
        is_ordered = self._clocks.known(lanes, record.column) >= end if end else self._knows_of(record, lanes)
        if np.count_nonzero(is_ordered) < len(lanes):
            name = f"{signal.barrier.name} of block {self._batch.blocks[signal.barrier.block]}"
            if not end:
                kind, detail = "uninitialised mbarrier", "uses {}, made at {}, with no barrier since"
            detail = detail.format(name, history.where(end or record.made))
            raise self._batch.fault(kind, lanes[np.argmin(is_ordered)], detail, signal.instruction)

    def signal(self, signal: Signal) -> None:
        clocks, record = self._clocks, self._record(signal.barrier)
        kind = "wrong byte count" if signal.kind == "bytes" else "phase overrun"
        detail = "signals {}, but nothing orders that after the end of its previous phase, at {}"
        self._require_after(signal, record, record.last_end, kind, detail)
        now, clock = clocks.history.tick(signal.instruction), clocks.release(signal.lanes)
        if signal.kind in ("relaxed", "copies"):
            clock[:, : clocks.first_agent] = 0
            record.is_released &= "expect_tx" in signal.instruction.modifiers
        np.maximum(record.gathered, clock, out=record.gathered)
        is_remote = signal.barrier.offset is not None and self._batch.block_of[signal.lanes[0]] != signal.barrier.block
        if is_remote or signal.kind == "bytes":
            record.unseen[int(signal.lanes[0]), signal.kind == "bytes"] = signal, now

    def end_phase(self, barrier: Barrier, instruction: Instruction) -> None:
        clocks, record = self._clocks, self._record(barrier)
        for wait, time in record.waits if record.is_released else ():
            if (lane := self._straggler(wait, time, record)) is not None:
                detail = f"could miss its phase of {barrier.name}: the next can end first, at {instruction.where}"
                raise self._batch.fault("phase overrun", lane, detail, wait.instruction)
        record.is_released = True
        record.waits.clear()
        record.end_before, record.last_end = record.last_end, clocks.history.tick(instruction)
        record.gathered[0, record.column] = record.last_end
        record.published = record.gathered.copy()

    def _straggler(self, wait: Signal, time: int, record: _Record) -> int | None:
        """A lane whose wait no signal of this phase follows. One thread may speak for its warpgroup."""
        batch = self._batch
        times = record.gathered[0, batch.lanes_of(wait.barrier.block % batch.launch.cluster_blocks)]
        follows = np.logical_or.reduceat((times >= time) & (times != NEVER), np.arange(0, len(times), WARPGROUP))
        is_late = ~follows[batch.thread_of[wait.lanes] // WARPGROUP]
        return int(wait.lanes[np.argmax(is_late)]) if is_late.any() else None

    def let_pass(self, signal: Signal) -> None:
        record = self._record(signal.barrier)
        if signal.barrier.offset is not None:
            detail = "waits on {}, but could come before the phase that ends at {} has, and pass on the one before"
            self._require_after(signal, record, record.end_before, "wrong parity", detail)
            record.waits.append((signal, self._clocks.history.tick(signal.instruction)))
        self._clocks.acquire(signal.lanes, record.published)

    def block_exits(self, block: int, known: Array) -> None:
        """Whatever is on its way to the block must be known, by some thread of it, to have come."""
        batch = self._batch
        for record in (record for barrier, record in self._records.items() if barrier.block == block):
            for (lane, is_copy), (signal, time) in record.unseen.items():
                sender = 0 if is_copy else known[self._clocks.thread_column[signal.lanes]].min()
                if time > max(known[record.column], sender):
                    kind = "copy in flight at exit" if batch.block_of[lane] == block else "block left early"
                    name = f"{signal.barrier.name} of block {batch.blocks[block]}"
                    detail = f"signals {name}, which exits without waiting for that"
                    raise batch.fault(kind, lane, detail, signal.instruction)
