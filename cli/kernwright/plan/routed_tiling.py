"""How a grouped GEMM's tiles are shared out among blocks. Its twin is `RoutedScheduler` in `tiles/routing.cuh`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Sizes
from kernwright.plan.routing import Routing
from kernwright.plan.tiling import Side, Tiling


@dataclass(frozen=True, kw_only=True)
class RoutedTiling(Tiling):
    """Each expert's rows start a new tile. A launch has blocks for any routing, and those past the last tile are idle.

    Positions along the sorted side are places in the sorted order. With no data to go by, they are of even routing.
    """

    routing: Routing

    @cached_property
    def along(self) -> int:
        return next(number for number, side in enumerate(self.sides) if side.group.is_sorted)

    @property
    def sorted_side(self) -> Side:
        return self.sides[self.along]

    @cached_property
    def across(self) -> Tiling:
        """That of the blocks which have the same rows."""
        return Tiling(tuple(side for side in self.sides if not side.group.is_sorted))

    @property
    def blocks(self) -> Poly:
        return self.routing.most_tiles(self.sorted_side.span) * self.across.blocks

    @property
    def tiles(self) -> Poly:
        return self.routing.even_tiles(self.sorted_side.span) * self.across.blocks

    def has(self, block: Any, sizes: Sizes) -> Any:
        return block < self.tiles.evaluate(sizes)

    def located(self, block: Any, sizes: Sizes) -> tuple[Any, Any, Any]:
        """Where its rows start and stop, and its number in `across`."""
        rows, tiles = self.routing.rows.evaluate(sizes), self.routing.even_tiles(self.sorted_side.span).evaluate(sizes)
        tile, across = divmod(block * self.has(block, sizes), self.across.blocks.evaluate(sizes))
        return tile * rows // tiles, (tile + 1) * rows // tiles, across

    def starts(self, block: Any, sizes: Sizes) -> list[Any]:
        start, _, across = self.located(block, sizes)
        found = self.across.starts(across, sizes)
        return [*found[: self.along], start, *found[self.along :]]

    def stops(self, block: Any, sizes: Sizes) -> list[Any]:
        found = super().stops(block, sizes)
        found[self.along] = self.located(block, sizes)[1]
        return found
