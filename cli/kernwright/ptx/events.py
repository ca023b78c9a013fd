"""What a running launch tells its observers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from kernwright.ptx.memory import Allocation, Array
from kernwright.ptx.syntax import Instruction

CHUNK = 16  # TMA and wgmma reach shared memory in aligned pieces of this many bytes.


@dataclass(eq=False)
class Barrier:
    """An mbarrier, a named barrier, or a cluster's. A phase ends when no arrivals and no bytes are due."""

    block: int  # In the batch.
    name: str
    offset: int | None = None  # In shared memory, for an mbarrier.
    expected: int = 0
    arrivals_due: int = 0
    bytes_due: int = 0
    phase: int = 0


class Queue(NamedTuple):
    """Operations that finish some time after they are issued, and are waited for in groups."""

    kind: Literal["wgmma", "store's reading", "store"]
    lane: int  # That issues them; for wgmma, the first of the warpgroup.


class Access(NamedTuple):
    """One instruction's accesses to one memory, each of `size` bytes."""

    instruction: Instruction
    lanes: Array  # In ascending order.
    offsets: Array  # In `allocation`, or in a block's shared memory; at first, plain addresses.
    size: int
    values: Array | None = None  # What a write writes.
    moved: Array | None = None  # For a copy that is cut short, the bytes that each lane really reads.
    places: Array = np.zeros(0, np.int64)  # In the array that holds the bytes.
    allocation: Allocation | None = None  # None for shared memory.
    agent: Barrier | Queue | None = None  # For st.async, and a bulk copy's global side: what tells when it is done.
    is_remote: Array | None = None  # Which lanes reach another block's shared memory, if any do.
    scope: str = ""  # For an atomic, which is a write: cta, gpu or sys.

    @property
    def is_write(self) -> bool:
        return self.values is not None

    @property
    def verb(self) -> str:
        return "updates" if self.scope else "writes" if self.is_write else "reads"

    def part(self, chosen: Array) -> Access:
        values, moved = (None if each is None else each[chosen] for each in (self.values, self.moved))
        return self._replace(lanes=self.lanes[chosen], offsets=self.offsets[chosen], values=values, moved=moved)


class ProxyAccess(NamedTuple):
    """An access to one block's shared memory by TMA or wgmma. What ends on a barrier writes; the rest read."""

    instruction: Instruction
    lanes: Array  # That issue it.
    chunks: Array  # Numbered through the whole batch.
    agent: Barrier | Queue


class Signal(NamedTuple):
    instruction: Instruction
    lanes: Array
    barrier: Barrier
    kind: Literal["arrival", "relaxed", "bytes", "copies"] = (
        "arrival"  # Bytes: TMA's or st.async's; copies: cp.async's.
    )
