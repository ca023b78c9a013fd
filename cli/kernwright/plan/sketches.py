"""A family's quick look at what it could plan across a range of sizes, before it makes any variant."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Pins


class Point(NamedTuple):
    sizes: Sizes
    memory_bytes: int  # As the cost model counts them.


class Sketch(NamedTuple):
    pins: Pins  # What gives it, at the point that it was made for.
    times: list[float]  # Microseconds at every point.


Sketcher = Callable[[int], Iterable[Sketch]]  # Gives those that are near the best at the point with this number.
