"""The form of the cost model: how long one launch takes at any sizes. `estimate` in `common/choosing.cuh` is its twin.

A launch works through tiles, each with a loop of some iterations. Several things limit how fast: an SM's units, the
latency that a block cannot hide, L2, and device memory. The slowest sets the pace. `tiles/rates.py` has the figures.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple, TypeVar

from kernwright.ir.expr import Call, Expr
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Sizes

UNHIDDEN = 0.2  # The share of device memory's time, or of the SMs' if that is less, which the other does not hide.

Bytes = TypeVar("Bytes", int, Poly)


def as_read(read: Bytes, written: Bytes) -> Bytes:
    """The bytes that it takes as long to read. Device memory writes more slowly."""
    return read + written * 5 // 4


def call_instructions(nodes: Iterable[Expr], for_function: int) -> int:
    """Roughly, for one element. An operator takes one."""
    return sum(for_function if node.function.isalpha() else 1 for node in nodes if isinstance(node, Call))


class Limit(NamedTuple):
    """A resource that takes `slots` tiles in each wave. Times are in microseconds."""

    slots: int
    tile: float
    iteration: float


class Costs(NamedTuple):
    """Those of one device function, whatever the sizes."""

    launch: float
    startup: float  # Once on each SM, while device memory is already at work.
    byte: float  # For each that device memory moves, counted `as_read`.
    limits: tuple[Limit, ...]

    def microseconds(self, tiles: int, iterations: int, memory_bytes: float) -> float:
        chip = self.startup + max(
            [-(-tiles // slots) * (tile + iterations * each) for slots, tile, each in self.limits]
        )
        memory = memory_bytes * self.byte
        return self.launch + (chip + UNHIDDEN * memory if chip > memory else memory + UNHIDDEN * chip)

    def rounded(self, factor: float) -> "Costs":
        """As a launcher spells them, with each limit so many times slower."""
        limits = (Limit(slots, _rounded(factor * tile), _rounded(factor * each)) for slots, tile, each in self.limits)
        return Costs(_rounded(self.launch), _rounded(self.startup), _rounded(self.byte), tuple(limits))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


class Estimate(NamedTuple):
    """One launch's time, in terms of the launch-time sizes."""

    costs: Costs
    tiles: Poly
    iterations: Poly
    memory_bytes: Poly

    def microseconds(self, sizes: Sizes) -> float:
        """Infinity for more tiles than a grid has blocks."""
        if (tiles := self.tiles.evaluate(sizes)) >= 2**31:
            return inf
        return self.costs.microseconds(tiles, self.iterations.evaluate(sizes), self.memory_bytes.evaluate(sizes))
