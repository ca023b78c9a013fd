"""The form of the cost model: how long one launch takes at any sizes. `estimate` in `common/host.cuh` is its twin.

A launch works through tiles, each with a loop of some iterations. Several things limit how fast: an SM's units, the
latency that a block cannot hide, L2, and device memory. The slowest sets the pace. `tiles/rates.py` has the figures.
"""

from typing import NamedTuple

UNHIDDEN = 0.1  # The share of device memory's time, or of the SMs' if that is less, which the other does not hide.


class Limit(NamedTuple):
    """A resource that takes `slots` tiles in each wave. Times are in microseconds."""

    slots: int
    tile: float
    iteration: float


class Costs(NamedTuple):
    """Those of one device function, whatever the sizes."""

    fixed: float
    byte: float  # For each that device memory moves.
    limits: tuple[Limit, ...]

    def microseconds(self, tiles: int, iterations: int, memory_bytes: float) -> float:
        chip = max([-(-tiles // slots) * (tile + iterations * each) for slots, tile, each in self.limits])
        memory = memory_bytes * self.byte
        return self.fixed + (chip + UNHIDDEN * memory if chip > memory else memory + UNHIDDEN * chip)
