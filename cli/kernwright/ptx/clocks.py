"""Vector clocks: what each thread knows to have happened.

Time counts memory instructions and signals. A clock has a column for each party in a cluster, which holds the time
up to which that party's doings are ordered before the clock's owner's. The parties are each thread; each warp and
each block, which hold the least of their threads' times; and agents, which are barriers and queues of asynchronous
work. A second plane holds the times that are ordered by way of a proxy fence too.

Lanes that know the same share a clock, and a clock never changes.
"""

import numpy as np

from kernwright.ptx.batch import WARP, Batch
from kernwright.ptx.events import Barrier, Queue
from kernwright.ptx.faults import UnsupportedError
from kernwright.ptx.memory import Array
from kernwright.ptx.syntax import Instruction

NEVER = np.iinfo(np.int32).max
_AGENTS_PER_BLOCK = 160
_LEAST_ROWS = 64


class History:
    """The instruction at each time."""

    def __init__(self) -> None:
        self._instructions: list[Instruction | None] = [None]
        self.now = 0

    def tick(self, instruction: Instruction | None = None) -> int:
        self._instructions.append(instruction)
        self.now += 1
        return self.now

    def instruction(self, time: int) -> Instruction:
        instruction = self._instructions[time]
        assert instruction
        return instruction

    def where(self, time: int) -> str:
        instruction = self._instructions[time]
        return instruction.where or str(instruction) if instruction else "?"


class Clocks:
    def __init__(self, batch: Batch, history: History, agents: dict[tuple[str, int], int]) -> None:
        """`agents` numbers them, and lasts for the launch."""
        self.history = history
        self._batch = batch
        self._agents = agents
        blocks = batch.launch.cluster_blocks
        self.threads = blocks * batch.block_lanes
        self._first_block = self.threads + self.threads // WARP
        self.first_agent = self._first_block + blocks
        self.width = self.first_agent + _AGENTS_PER_BLOCK * blocks * batch.frame.has_agents
        self.cluster_of, self.thread_column = np.divmod(batch.every_lane, self.threads)
        self._warp_starts = np.arange(0, self.threads, WARP)
        self.warp_column = self.threads + self.thread_column // WARP
        self.block_column = self._first_block + self.thread_column // batch.block_lanes

        self._table = np.zeros((_LEAST_ROWS, 1 + batch.frame.has_agents, self.width), np.int32)
        self._table[0, :, : self.threads][:, ~batch.live[: self.threads]] = NEVER  # Lanes that are no thread.
        self._rows, self._row_size = 1, self._table[0].size
        self._row_of = np.zeros(len(batch.every_lane), np.int64)

    def column(self, agent: Barrier | Queue) -> int:
        if isinstance(agent, Barrier):
            key = agent.name, agent.block % self._batch.launch.cluster_blocks
        else:
            key = agent.kind, agent.lane % self.threads
        column = self.first_agent + self._agents.setdefault(key, len(self._agents))
        if column >= self.width:
            raise UnsupportedError(f"more than {_AGENTS_PER_BLOCK} barriers and queues in a block")
        return column

    def party(self, column: int) -> str:
        """Its name within its block."""
        lanes = self._batch.block_lanes
        if column < self.threads:
            return f"thread {column % lanes}"
        if column < self._first_block:
            return f"warp {(column - self.threads) % (lanes // WARP)}"
        if column < self.first_agent:
            return "threads"
        name, lane = list(self._agents)[column - self.first_agent]
        if name == "wgmma":
            return f"a wgmma of warp {lane % lanes // WARP}"
        return f"a bulk store of thread {lane % lanes}" if name.startswith("store") else f"a copy that ends on {name}"

    def party_in_cluster(self, column: int) -> str:
        return self.party(column) + f" in rank {self.rank(column)}" * (self._batch.launch.cluster_blocks > 1)

    def rank(self, column: int) -> int:
        """That of the party's block."""
        if column >= self.first_agent:
            name, number = list(self._agents)[column - self.first_agent]
            return number // self._batch.block_lanes if name.startswith(("store", "wgmma")) else number
        if column >= self._first_block:
            return column - self._first_block
        return (column if column < self.threads else (column - self.threads) * WARP) // self._batch.block_lanes

    def known(self, lanes: Array, columns: Array | int) -> Array:
        """For each lane, the time up to which it is ordered after the party."""
        return self._table.take(self._row_of.take(lanes) * self._row_size + columns)

    def _distinct(self, lanes: Array) -> tuple[Array, Array | int]:
        rows = self._row_of.take(lanes)
        if len(rows) == 1 or not np.count_nonzero(rows != rows[0]):
            return rows[:1], 0
        used = np.bincount(rows).nonzero()[0]
        return used, used.searchsorted(rows)

    def _merged(self, lanes: Array, merge: np.ufunc) -> Array:
        first, *rest = self._distinct(lanes)[0].tolist()
        clock: Array = self._table[first].copy()
        for row in rest:
            merge(clock, self._table[row], out=clock)
        return clock

    def common(self, lanes: Array) -> Array:
        """What every one of these lanes knows."""
        clock = self._merged(lanes, np.minimum)
        if len(lanes) == 1:
            clock[0, self.thread_column[lanes]] = self.history.now
        return clock

    def blank(self) -> Array:
        return np.zeros_like(self._table[0])

    def release(self, lanes: Array) -> Array:
        """What any of these lanes, all of one cluster, knows or has done."""
        clock = self._merged(lanes, np.maximum)
        clock[0, self.thread_column[lanes]] = self.history.now
        return clock

    def acquire(self, lanes: Array, clock: Array) -> None:
        rows, which = self._distinct(lanes)
        self._assign(lanes, np.maximum(self._table[rows], clock), which)

    def learn(self, lanes: Array, column: int, time: int) -> None:
        """Of an agent."""
        rows, which = self._distinct(lanes)
        clocks = self._table[rows]
        clocks[:, 0, column] = np.maximum(clocks[:, 0, column], time)
        self._keep(lanes, clocks, which)

    def fence_proxy(self, lanes: Array) -> None:
        rows, which = self._distinct(lanes)
        clocks = self._table[rows]
        clocks[:, 1] = np.maximum(clocks[:, 0], clocks[:, 1])
        clocks[:, 1, self.thread_column[lanes]] = self.history.now
        self._assign(lanes, clocks, which)

    def meet_in_warps(self, lanes: Array) -> None:
        warps, which = np.unique(lanes // WARP, return_inverse=True)
        rows = self._row_of.reshape(-1, WARP)[warps]
        clocks = self._table[rows[:, 0]]
        if (is_mixed := (rows != rows[:, :1]).any(axis=1)).any():
            clocks[is_mixed] = self._table[rows[is_mixed]].max(axis=1)
        own = np.arange(len(warps))[:, None], 0, self.thread_column.reshape(-1, WARP)[warps]
        clocks[own] = np.maximum(clocks[own], self.history.now)
        self._assign(lanes, clocks, which)

    def meet_in_blocks(self, lanes: Array) -> None:
        """Threads that have exited count as having met the rest."""
        batch = self._batch
        # With no agents, blocks cannot know different things.
        is_plain = self.width == self.first_agent and batch.launch.cluster_blocks == 1
        for own in [lanes] if is_plain else np.split(lanes, np.flatnonzero(np.diff(batch.block_of[lanes])) + 1):
            clock = self._merged(own[:1] if is_plain else own, np.maximum)
            threads = clock[0, batch.lanes_of(batch.block_of[own[0]] % batch.launch.cluster_blocks)]
            np.maximum(threads, self.history.now, out=threads)
            self._assign(own, clock[None], 0)

    def _assign(self, lanes: Array, clocks: Array, which: Array | int) -> None:
        count, planes, _ = clocks.shape
        warps = np.minimum.reduceat(clocks[..., : self.threads], self._warp_starts, axis=2)
        clocks[..., self.threads : self._first_block] = warps
        blocks = warps.reshape(count, planes, self._batch.launch.cluster_blocks, -1).min(axis=3)
        clocks[..., self._first_block : self.first_agent] = blocks
        self._keep(lanes, clocks, which)

    def _keep(self, lanes: Array, clocks: Array, which: Array | int) -> None:
        count, planes, _ = clocks.shape
        if self._rows + count > len(self._table):
            used, self._row_of = np.unique(self._row_of, return_inverse=True)
            kept, self._rows = self._table[used], len(used)
            self._table = np.empty((max(4 * (len(used) + count), _LEAST_ROWS), planes, self.width), np.int32)
            self._table[: len(used)] = kept
        self._table[self._rows : self._rows + count] = clocks
        self._row_of[lanes] = self._rows + which
        self._rows += count
