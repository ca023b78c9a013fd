"""Where a variant stands among its step's, and so at which sizes the launcher takes it."""

from collections.abc import Mapping
from typing import NamedTuple

from kernwright.ir.poly import Bounds
from kernwright.ir.tensor import Sizes
from kernwright.plan.costs import Estimate

Home = Mapping[str, Bounds]  # A range of each of some sizes.


class Standing(NamedTuple):
    """The first tier in which any guard holds is taken. Of its variants, one that is at home; or else the quickest."""

    tier: int = 0
    estimates: tuple[Estimate, ...] = ()  # One for each launch, if it has rivals.
    homes: tuple[Home, ...] = ()  # Around typical sizes for which it was made, where the estimates would not take it.
    is_spare: bool = False  # Whether a rival serves the largest sizes.

    def is_at_home(self, sizes: Sizes) -> bool:
        return any(all(low <= sizes[name] <= high for name, (low, high) in home.items()) for home in self.homes)

    def microseconds(self, sizes: Sizes) -> float:
        return sum(each.microseconds(sizes) for each in self.estimates)
