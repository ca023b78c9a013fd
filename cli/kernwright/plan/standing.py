"""Where a variant stands among its step's, and so at which sizes the launcher takes it."""

from collections.abc import Mapping
from typing import NamedTuple

from kernwright.ir.poly import Bounds
from kernwright.ir.tensor import Sizes
from kernwright.plan.costs import Estimate

Bucket = Mapping[str, Bounds]  # A range of each of some sizes.


class Standing(NamedTuple):
    """The first tier in which any guard holds is taken. In it, one with a bucket for the sizes; or the quickest."""

    tier: int = 0
    estimates: tuple[Estimate, ...] = ()  # One for each launch, if it has alternatives.
    buckets: tuple[Bucket, ...] = ()  # Around the typical sizes that it is for, where the estimates would not take it.
    serves_largest: bool = True  # If not, an alternative is there for the largest sizes.

    def has_bucket_for(self, sizes: Sizes) -> bool:
        return any(all(low <= sizes[name] <= high for name, (low, high) in each.items()) for each in self.buckets)

    def microseconds(self, sizes: Sizes) -> float:
        return sum(each.microseconds(sizes) for each in self.estimates)
