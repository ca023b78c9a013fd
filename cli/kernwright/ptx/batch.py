"""The state of some blocks that run together, and its observers. A lane is one thread of one of the blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from kernwright.ptx.events import Access, Barrier, ProxyAccess, Queue, Signal
from kernwright.ptx.faults import KernelFault, UnsupportedError
from kernwright.ptx.memory import RANK_SHIFT, WINDOW_BITS, WINDOWS, Array, GlobalMemory, distinct, items
from kernwright.ptx.syntax import Instruction

WARP = 32
WARPGROUP = 4 * WARP
_GARBAGE = 0xA5  # What shared and local memory hold at first.
_State = TypeVar("_State")


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int  # Dynamic.
    parameters: tuple[bytes, ...]
    stream: int = 0
    cluster: tuple[int, int, int] = (1, 1, 1)
    is_dependent: bool = False  # Whether it may start before the previous kernel has ended.

    @property
    def blocks(self) -> int:
        return prod(self.grid)

    @property
    def threads(self) -> int:
        return prod(self.block)

    @cached_property
    def cluster_blocks(self) -> int:
        return prod(self.cluster)

    def whole_clusters(self, blocks: Sequence[int]) -> Sequence[int]:
        """Every block of the clusters that these are in, cluster by cluster and in order of rank."""
        if self.cluster_blocks == 1:
            return blocks
        grid, cluster = self.grid[::-1], np.array(self.cluster[::-1])[:, None]
        corners = np.array(np.unravel_index(np.array(blocks, np.int64), grid)) // cluster * cluster
        firsts = np.unique(np.ravel_multi_index(tuple(corners), grid))
        steps = np.ravel_multi_index(tuple(np.indices(self.cluster[::-1]).reshape(3, -1)), grid)
        return (firsts[:, None] + steps).ravel().tolist()


@dataclass
class Frame:
    """Where a kernel's variables lie, how many registers it has, and what it needs modelled."""

    registers: int = 0
    static_shared_bytes: int = 0
    local_bytes: int = 0
    lent_registers: int = 0  # Those that a wgmma may have.
    tables: set[int] = field(default_factory=set)  # The addresses of the module's own variables in global memory.
    has_warpgroups: bool = False
    has_agents: bool = False  # Whether more orders its threads than __syncthreads, __syncwarp and cp.async's waits.


class Observer:
    """Is told what happens as a launch runs. It may raise a KernelFault."""

    def start(self, batch: Batch) -> None: ...
    def executed(self, lanes: Array, instructions: int) -> None: ...
    def accessed(self, access: Access) -> None: ...
    def committed(self, lanes: Array) -> None: ...
    def waited(self, lanes: Array, pending: int) -> None: ...
    def warps_met(self, lanes: Array) -> None: ...
    def blocks_met(self, lanes: Array) -> None: ...
    def waited_for_grid(self, lanes: Array) -> None: ...
    def exited(self, lanes: Array, instruction: Instruction) -> None: ...

    def initialised(self, signal: Signal) -> None: ...
    def invalidated(self, signal: Signal) -> None: ...
    def signalled(self, signal: Signal) -> None: ...
    def phase_ended(self, barrier: Barrier, instruction: Instruction) -> None: ...
    def passed(self, signal: Signal) -> None: ...
    def fenced_initialisation(self, lanes: Array) -> None: ...

    def bulk_copied(self, is_store: bool, global_bytes: int) -> None: ...
    def proxy_accessed(self, access: ProxyAccess) -> None: ...
    def fenced_proxy(self, lanes: Array) -> None: ...
    def queue_committed(self, queue: Queue) -> None: ...
    def queue_waited(self, queue: Queue, lanes: Array, pending: int) -> None: ...


class Batch:
    """Each register is an array with a value for each lane, or just one if all lanes have the same.

    Arrays are never changed in place, so registers may share them.
    """

    def __init__(
        self, launch: Launch, blocks: Array, frame: Frame, parameters: Array, memory: GlobalMemory,
        observers: Sequence[Observer],
    ) -> None:  # fmt: skip
        self.launch = launch
        self.blocks = blocks
        self.memory = memory
        self.observers = observers
        self.frame = frame
        self.block_lanes = launch.threads + -launch.threads % (WARPGROUP if frame.has_warpgroups else WARP)
        self.every_lane = np.arange(len(blocks) * self.block_lanes)
        self.block_of, self.thread_of = np.divmod(self.every_lane, self.block_lanes)
        self.live: Array = self.thread_of < launch.threads

        self.registers: list[Any] = [None] * frame.registers
        self.active: Array | None = None  # The lanes that execute the current instruction; None for all.
        self.merge: Array | None = None  # The same, but None also where the others have all exited.
        self.carry: Array = np.zeros(1, bool)
        self.memo: dict[Any, Any] = {}
        self.stores = 0  # Counts whatever could end another thread's wait.

        self.shared_bytes = frame.static_shared_bytes + launch.shared_bytes
        self.shared_stride = -(-self.shared_bytes // 128) * 128
        self._local_bytes = -(-frame.local_bytes // 16) * 16
        self.spaces = {
            "shared": np.full(len(blocks) * self.shared_stride, _GARBAGE, np.uint8),
            "local": np.full(len(self.every_lane) * self._local_bytes, _GARBAGE, np.uint8),
            "param": parameters,
        }

    def lanes(self) -> Array:
        return self.every_lane if self.active is None else np.flatnonzero(self.active)

    def lanes_of(self, block: int, count: int = 1) -> slice:
        return slice(block * self.block_lanes, (block + count) * self.block_lanes)

    def state(self, kind: Callable[[Batch], _State]) -> _State:
        """The batch's one object of this kind, made when it is first wanted."""
        if kind not in self.memo:
            self.memo[kind] = kind(self)
        state: _State = self.memo[kind]
        return state

    def each_lane(self, *operands: Array) -> Iterator[tuple[int, list[int]]]:
        for lane in self.lanes().tolist():
            yield lane, [int(each[lane % len(each)]) for each in operands]

    def alike(self, *operands: Array) -> Iterator[tuple[Array, list[int]]]:
        """The active lanes, in groups that are of one block and agree on the operands."""
        lanes = self.lanes()
        keys = [each[lanes] for each in (*operands, self.block_of) if len(each) > 1]
        order = np.lexsort(keys) if keys else slice(None)
        differs = np.zeros(len(lanes) - 1, bool)
        for values in (each[order] for each in keys):
            differs |= values[1:] != values[:-1]
        lanes, ends = lanes[order], [*(np.flatnonzero(differs) + 1).tolist(), len(lanes)]
        for start, end in zip([0, *ends], ends, strict=False):
            yield lanes[start:end], [int(each[lanes[start] % len(each)]) for each in operands]

    def of_active(self, values: Array) -> Array:
        values = values if len(values) > 1 else np.broadcast_to(values, self.every_lane.shape)
        return values if self.active is None else values[self.active]

    def spread(self, values: Array, lanes: Array) -> Array:
        """A row for every lane, from rows for some."""
        if len(lanes) == len(self.every_lane):
            return values
        whole = np.zeros((len(self.every_lane), *values.shape[1:]), values.dtype)
        whole[lanes] = values
        return whole

    def thread_name(self, lane: int) -> str:
        return f"thread {self.thread_of[lane]} of block {self.blocks[self.block_of[lane]]}"

    def fault(self, kind: str, lane: int, detail: str, instruction: Instruction) -> KernelFault:
        return KernelFault(kind, f"{self.thread_name(lane)} {detail}", instruction.where)

    def check_shared(self, instruction: Instruction, lane: int, start: int, end: int, alignment: int = 1) -> None:
        if start < 0 or end > self.shared_bytes:
            detail = f"reaches byte {end - 1} of shared memory, which has {self.shared_bytes}"
            raise self.fault("out of bounds", lane, detail, instruction)
        if start % alignment:
            detail = f"needs a multiple of {alignment}, but names byte {start} of shared memory"
            raise self.fault("misaligned access", lane, detail, instruction)

    def special(self, name: str) -> Array:
        if name not in self.memo:
            self.memo[name] = np.atleast_1d(self._special(name)).astype(np.uint32)
        return self.memo[name]

    def _special(self, name: str) -> Any:
        register, _, letter = name.partition(".")
        launch = self.launch
        if letter:
            axis = "xyz".index(letter)
            block = self.blocks[self.block_of] // prod(launch.grid[:axis]) % launch.grid[axis]
            along = {
                "%tid": self.thread_of // prod(launch.block[:axis]) % launch.block[axis], "%ntid": launch.block[axis],
                "%ctaid": block, "%nctaid": launch.grid[axis],
                "%cluster_ctaid": block % launch.cluster[axis], "%cluster_nctaid": launch.cluster[axis],
                "%clusterid": block // launch.cluster[axis], "%nclusterid": launch.grid[axis] // launch.cluster[axis],
            }  # fmt: skip
        else:
            own = 1 << self.thread_of % WARP
            along = {
                "%laneid": self.thread_of % WARP,
                "%lanemask_eq": own, "%lanemask_lt": own - 1, "%lanemask_le": 2 * own - 1,
                "%lanemask_ge": -own, "%lanemask_gt": -2 * own,
                "%cluster_ctarank": self.block_of % launch.cluster_blocks,
                "%cluster_nctarank": launch.cluster_blocks,
            }  # fmt: skip
        if register not in along:
            raise UnsupportedError(f"the register {name}")
        return along[register]

    def load(self, space: str, access: Access) -> Array:
        """An item for each lane. A lane that moves less than a whole one gets zeros for the rest."""
        size = access.size
        loaded = items(np.zeros(len(access.lanes) * size, np.uint8), size)
        for chosen, data, placed in self.resolve(space, access):
            loaded[chosen] = items(data, size)[placed.places // size]
        if access.moved is not None:
            loaded.view(np.uint8).reshape(-1, size)[np.arange(size) >= access.moved[:, None]] = 0
        return loaded

    def store(self, space: str, access: Access) -> None:
        self.stores += 1
        for _, data, placed in self.resolve(space, access):
            items(data, access.size)[placed.places // access.size] = placed.values

    def resolve(self, space: str, access: Access) -> Iterator[tuple[Array | slice, Array, Access]]:
        """For each memory that is touched: which of the accesses touch it, its bytes, and those accesses."""
        if not len(access.lanes):
            return
        if access.moved is None and (space not in ("global", "generic") or np.ptp(access.offsets >> WINDOW_BITS) == 0):
            yield slice(None), *self._place(space, access)
            return
        windows, reads_some = access.offsets >> WINDOW_BITS, True if access.moved is None else access.moved > 0
        for window in distinct(windows[reads_some]):
            chosen = np.flatnonzero((windows == window) & reads_some)
            yield chosen, *self._place(space, access.part(chosen))

    def _place(self, space: str, access: Access) -> tuple[Array, Access]:
        addresses, allocation, owners = access.offsets, None, None
        window = int(addresses[0]) >> WINDOW_BITS << WINDOW_BITS
        if space == "generic":
            space = next((name for name, start in WINDOWS.items() if start == window), "global")
            addresses = addresses - WINDOWS.get(space, 0)
            space = "cluster" if space == "shared" and self.launch.cluster_blocks > 1 else space
        if space == "cluster":
            space, (owners, addresses) = "shared", self._in_cluster(access, addresses)
        if space == "global":
            if not (allocation := self.memory.find(int(addresses[0]))):
                raise self._fault(
                    "out of bounds", access, 0, f"address {int(addresses[0]) % 2**64:#x}, in no allocation"
                )
            name, offsets, limit = allocation.name, addresses - allocation.address, allocation.size
        else:
            limits = {"shared": self.shared_bytes, "local": self._local_bytes, "param": len(self.spaces["param"])}
            name, offsets, limit = f"{space} memory", addresses, limits[space]

        ends = offsets + (access.size if access.moved is None else access.moved)
        if offsets.min() < 0 or ends.max() > limit:
            first = int(np.argmax((offsets < 0) | (ends > limit)))
            raise self._fault("out of bounds", access, first, f"byte {offsets[first]} of {name}, which has {limit}")
        if np.bitwise_or.reduce(addresses) % access.size:
            first = int(np.argmax(addresses % access.size))
            raise self._fault("misaligned access", access, first, f"byte {offsets[first]} of {name}")
        if access.is_write and (space == "param" or (allocation and not allocation.writable)):
            raise self._fault("write to an input", access, 0, f"byte {offsets[0]} of {name}")

        if allocation:
            places = allocation.locate(offsets)
        elif space == "shared":
            own = self.block_of[access.lanes]
            places = offsets + (own if owners is None else owners) * self.shared_stride
            if owners is not None and (is_remote := owners != own).any():
                access = access._replace(is_remote=is_remote)
        else:
            places = offsets + access.lanes * (self._local_bytes if space == "local" else 0)
        access = access._replace(offsets=offsets, places=places, allocation=allocation)
        for observer in self.observers if space in ("global", "shared") else ():
            observer.accessed(access)
        return allocation.data if allocation else self.spaces[space], access

    def _in_cluster(self, access: Access, addresses: Array) -> tuple[Array, Array]:
        """The blocks that shared::cluster addresses lead to, and the offsets there."""
        ranks, offsets = np.divmod(addresses, 1 << RANK_SHIFT)
        own, size = self.block_of[access.lanes], self.launch.cluster_blocks
        if (is_outside := (ranks < 0) | (ranks > size)).any():
            first = int(np.argmax(is_outside))
            raise self._fault("out of bounds", access, first, f"rank {ranks[first] - 1} of a cluster of {size}")
        return np.where(ranks, own - own % size + ranks - 1, own), offsets

    def _fault(self, kind: str, access: Access, number: int, place: str) -> KernelFault:
        detail = f"{access.verb} {access.size} bytes at {place}"
        return self.fault(kind, access.lanes[number], detail, access.instruction)
