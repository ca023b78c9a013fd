"""A launch whose blocks are shared out among parts: the parts' tiles lie end to end along one side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from kernwright.ir.expr import Axis
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.tensor import Sizes
from kernwright.plan.tiling import Group, Tiling


@dataclass(frozen=True, kw_only=True)
class PartTiling(Tiling):
    """Its sides are a part's own, and its blocks are the whole launch's."""

    whole: Tiling
    along: int  # Which side the parts share out,
    origin: Poly  # and where this one starts along it.

    @property
    def blocks(self) -> Poly:
        return self.whole.blocks

    def starts(self, block: Any, sizes: Sizes) -> list[Any]:
        found = self.whole.starts(block, sizes)
        found[self.along] = found[self.along] - self.origin.evaluate(sizes)
        return found

    def has(self, block: Any, sizes: Sizes) -> Any:
        start = self.starts(block, sizes)[self.along]
        return (start >= 0) & (start < self.sides[self.along].group.extent.evaluate(sizes))


def end_to_end(tilings: Sequence[Tiling], along: int) -> list[PartTiling]:
    """They differ only in the group of that side. Each part starts a new tile."""
    sides = [each.sides[along] for each in tilings]
    *origins, end = accumulate((side.blocks * side.span for side in sides), initial=ZERO)
    side = sides[0]._replace(group=Group(sides[0].group.role, (Axis("|".join(str(s.group) for s in sides), end),)))
    whole = replace(tilings[0], sides=tuple(side if each is sides[0] else each for each in tilings[0].sides))
    return [
        PartTiling(each.sides, each.reduced, each.splits, each.swizzle, whole=whole, along=along, origin=origin)
        for each, origin in zip(tilings, origins, strict=True)
    ]
