"""What applying group scales to a warp's accumulators costs (`tiles/scales.cuh`)."""

from collections.abc import Hashable
from math import gcd
from typing import NamedTuple

from kernwright.ir.expr import Expr, Read, walk
from kernwright.ir.targets import WARP

MOST_VEC_SIZE = 8  # With more, the scales of four lanes' vectors would not lie in one register of the warp.
_ROW_SPAN = 16  # A warp's rows are neighbours only so far.
_LOADING_INSTRUCTIONS = 6  # For each scale that a lane holds, besides its arithmetic.
_HOLDING_REGISTERS = 4  # This k-tile's, the next one's, and an address.


class Scale(NamedTuple):
    value: Expr
    is_of_rows: bool
    length: int  # It changes along its side only at multiples of this, or never if that is 0.
    held: tuple[Read, ...]  # What a lane loads for it: each of its reads, and those in their data that K leaves alone.

    def span(self, side: int, vec_size: int = 2) -> int:
        """How many of a warp's `side` rows or columns share one."""
        found = gcd(self.length, _ROW_SPAN if self.is_of_rows else side)
        return 1 if found % (_ROW_SPAN if self.is_of_rows else 4 * vec_size) else found

    def own(self, side: int) -> int:
        """The different ones that a lane needs for a period."""
        return side // max(self.span(side), 8 if self.is_of_rows else 4)

    def per_lane(self, side: int, periods: int) -> int:
        return -(-side // self.span(side) * periods // WARP)


class Scaling(NamedTuple):
    length: int  # Of a group of K.
    scales: tuple[tuple[Scale, ...], ...]  # For each product.
    converts: bool  # Whether the groups' sums are integers.

    @property
    def distinct(self) -> list[Scale]:
        return [*dict.fromkeys(scale for own in self.scales for scale in own)]

    def form(self, rows: int, columns: int) -> Hashable:
        """What the parts of one launch must have in common."""
        every = self.distinct
        spans = (each.span(rows if each.is_of_rows else columns) for each in every)
        kinds = ((each.is_of_rows, *(node.dtype for node in each.held)) for each in every)
        return *spans, *kinds, *(tuple(map(every.index, own)) for own in self.scales)

    def period(self, k: int) -> int:
        """For a warp that takes this much of each k-tile."""
        return gcd(self.length, k)

    def registers(self, rows: int, columns: int, k: int) -> int:
        sides = ((each, rows if each.is_of_rows else columns) for each in self.distinct)
        return sum(
            each.own(side) + _HOLDING_REGISTERS * max(len(each.held), 1) * each.per_lane(side, k // self.period(k))
            for each, side in sides
        )

    def instructions(self, rows: int, columns: int, k: int) -> int:
        """A warp's, for a k-tile."""
        periods, total = k // self.period(k), 0
        for each in self.distinct:
            side = rows if each.is_of_rows else columns
            loading = _LOADING_INSTRUCTIONS + sum(1 for _ in walk(each.value))
            total += periods * each.own(side) + loading * each.per_lane(side, periods)
        for own in self.scales:
            counts = [each.own(rows if each.is_of_rows else columns) for each in own]
            products = counts[0] * counts[1] if len(counts) > 1 else 0
            total += periods * (rows * columns // WARP * (1 + 2 * self.converts) + products)
        return total
