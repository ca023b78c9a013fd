"""One limit on one count."""

from math import inf, prod
from typing import NamedTuple

from kernwright.measuring.profile import Profile


class Gate(NamedTuple):
    name: str
    value: float
    limit: float
    is_floor: bool = False

    @property
    def holds(self) -> bool:
        return self.value >= self.limit if self.is_floor else self.value <= self.limit

    @property
    def strain(self) -> float:
        """Above 1 where the gate is missed."""
        over, under = (self.limit, self.value) if self.is_floor else (self.value, self.limit)
        return over / under if under else inf if over else 0

    def __str__(self) -> str:
        return f"{self.name} {self.value:.3g} ({'>=' if self.is_floor else '<='} {self.limit:.3g})"


def in_flight(bytes_on_an_sm: float) -> Gate:
    """Enough to cover memory's latency, on an H100."""
    return Gate("KiB in flight", bytes_on_an_sm / 1024, 32, is_floor=True)


def loaded_for_a_tile(profile: Profile) -> float:
    """In bytes."""
    tiles = prod(side.group.extent.evaluate(profile.sizes) / side.tile for side in profile.variant.tiling.sides)
    return profile.counters.loads.bytes / profile.share / tiles
