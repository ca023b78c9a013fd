"""How a step's index space is shared out among blocks.

Axes are gathered into groups, and each group is walked as one long axis. So a kernel sees only a
batch of matrices or a vector, whatever the rank of its tensors.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from kernwright.ir.expr import Axis
from kernwright.ir.poly import DATA, ONE, ZERO, Poly, apply, ceil_div, lesser, product, remembered
from kernwright.ir.tensor import Sizes

BLOCK = "@block"  # Names of our own start with a character that a user's cannot.
IN_PLANE = "@in_plane"


@dataclass(frozen=True)
class Group:
    role: str
    axes: tuple[Axis, ...]  # The slowest first.
    is_sorted: bool = False  # Whether data decide the order of its positions, so that neighbours may lie anywhere.

    def __hash__(self) -> int:
        return hash(self.axes[0].name if self.axes else self.role)

    def __str__(self) -> str:
        return "*".join(axis.name for axis in self.axes) or "none"

    @property
    def symbol(self) -> str:
        """The name of a position along the group."""
        return f"@{self.role}"

    @cached_property
    def extent(self) -> Poly:
        return product(axis.extent for axis in self.axes)

    @remembered
    def runs(self, offset: Poly, indices: frozenset[str]) -> tuple[tuple[Axis, ...], ...]:
        """The axes cut into the longest runs over which `offset` moves evenly."""
        runs: list[tuple[Axis, ...]] = []
        expected = None
        for axis in reversed(self.axes):
            stride = offset.stride(axis.name)
            if stride is not None and not stride.names.isdisjoint(indices):
                stride = None
            if stride is not None and stride == expected:
                runs[0] = (axis, *runs[0])
            else:
                runs.insert(0, (axis,))
            expected = None if stride is None else stride * axis.extent
        return tuple(runs)

    def coordinates(self, runs: Iterable[tuple[Axis, ...]] | None = None) -> dict[str, Poly]:
        """Each index in terms of `symbol`. The last index of a run stands for the whole run."""
        found = {axis.name: ZERO for axis in self.axes}
        inner = ONE
        pending = [(axis,) for axis in self.axes] if runs is None else list(runs)
        while pending and self.extent != ZERO:
            run = pending.pop()
            extent = product(axis.extent for axis in run)
            position = Poly.of(self.symbol) // inner
            found[run[-1].name] = position % extent if pending else position
            inner *= extent
        return found


def divisions(value: Poly, groups: Iterable[Group]) -> int:
    """How many it takes to find `value` from positions along these groups."""
    groups = list(groups)
    symbols = {group.symbol for group in groups}
    return len({atom for atom in flatten(value, groups).atoms() if not symbols.isdisjoint(atom.left.names)})


def flatten(value: Poly, groups: Iterable[Group]) -> Poly:
    """`value` in terms of positions along the groups, with as few divisions as its strides allow."""
    return _flattened(value, tuple(groups))


@remembered
def _flattened(value: Poly, groups: tuple[Group, ...]) -> Poly:
    indices = frozenset([DATA, *(axis.name for group in groups for axis in group.axes)])
    coordinates: dict[str, Poly] = {}
    for group in groups:
        coordinates |= group.coordinates(group.runs(value, indices))
    return value.substitute(coordinates)


class Side(NamedTuple):
    """A group, of which a block takes `iterations` tiles of length `tile`."""

    group: Group
    tile: int
    iterations: int = 1
    halo: int = 0  # Positions of the next tile that a tile takes too, so that its stores can end on a 16-byte boundary.
    least_blocks: int = 0  # If not 0, a block takes fewer tiles where a launch would have fewer blocks than this,
    beside: Poly = ONE  # counting so many along the other sides.

    @property
    def reach(self) -> int:
        return self.tile + self.halo

    @property
    def is_whole(self) -> bool:
        return self.group.extent.constant == self.span and self.iterations == 1

    @property
    def span(self) -> int:
        """The most that a block takes."""
        return self.tile * self.iterations

    @property
    def launch_iterations(self) -> Poly:
        """The twin of `tiles_per_block` in `tiles/scheduler.cuh`."""
        if not self.least_blocks:
            return Poly.of(self.iterations)
        affordable = ceil_div(self.group.extent, self.tile) * self.beside // self.least_blocks
        return apply("min", apply("max", affordable, ONE), Poly.of(self.iterations))

    def span_at(self, sizes: Sizes) -> int:
        return self.tile * int(self.launch_iterations.evaluate(sizes))

    @property
    def blocks(self) -> Poly:
        if not self.least_blocks:
            return ceil_div(self.group.extent, self.span)
        return (ceil_div(self.group.extent, self.tile) - 1) // self.launch_iterations + 1

    @property
    def symbol(self) -> str:
        """The name of a block's number along the group."""
        return f"@{self.group.role}_block"


@dataclass(frozen=True)
class Tiling:
    sides: tuple[Side, ...]  # Consecutive blocks move along the last.
    reduced: Side | None = None  # A group that every block walks whole, or an equal share of.
    splits: int = 1  # The most shares of that. Above 1, a side says which is a block's.
    swizzle: int = 1  # The tile rows of a swizzle group, which blocks sweep column by column to share data in L2.
    launch_splits: Poly | None = None  # The shares of one launch, if that depends on the sizes.

    def filling(self, side: Side, least_blocks: int) -> "Tiling":
        """The same, but that blocks take fewer iterations along `side` in a launch too small to fill the chip."""
        if side.iterations == 1 or self.blocks.constant is not None:
            return self
        beside = product(each.blocks for each in self.sides if each != side)
        filling = side._replace(least_blocks=least_blocks, beside=beside)
        return replace(self, sides=tuple(filling if each == side else each for each in self.sides))

    @property
    def groups(self) -> tuple[Group, ...]:
        return tuple(side.group for side in (*self.sides, self.reduced) if side)

    @property
    def blocks(self) -> Poly:
        return product(side.blocks for side in self.sides)

    @property
    def tiles(self) -> Poly:
        """The blocks that have work to do."""
        return self.blocks

    def terms_at(self, sizes: Sizes) -> int:
        """How much of the reduced group one block walks."""
        splits = max(self.launch_splits.evaluate(sizes), 1) if self.launch_splits else self.splits
        return -(-int(self.reduced.group.extent.evaluate(sizes)) // splits) if self.reduced else 1

    def linear_order(self, count: Callable[[Side], Poly]) -> dict[str, Poly]:
        """Each side's `symbol` in terms of `BLOCK`; but for two sides that are swizzled, only their `IN_PLANE`."""
        sides = [side for side in self.sides if side.blocks != ONE]
        axes = [Axis(side.symbol, count(side)) for side in sides]
        if self.swizzle > 1 and sides[-2:] == list(self.sides[-2:]):
            axes[-2:] = [Axis(IN_PLANE, axes[-2].extent * axes[-1].extent)]
        return {side.symbol: ZERO for side in self.sides if side.blocks == ONE} | Group("block", (*axes,)).coordinates()

    def block_order(self) -> dict[str, Poly]:
        """Definitions, each in terms of those before it, that take `BLOCK` to each side's `symbol`."""
        found = self.linear_order(lambda side: side.blocks)
        if IN_PLANE not in found:
            return found
        rows, columns = self.sides[-2:]
        in_plane, top, height, in_group = map(Poly.of, (IN_PLANE, "@group_top", "@group_height", "@in_group"))
        return found | {
            "@group_top": in_plane // (columns.blocks * self.swizzle) * self.swizzle,
            "@group_height": apply("min", rows.blocks - top, Poly.of(self.swizzle)),
            "@in_group": in_plane % (columns.blocks * self.swizzle),
            rows.symbol: top + in_group % height,
            columns.symbol: in_group // height,
        }

    @cached_property
    def _order(self) -> dict[str, Poly]:
        return self.block_order()

    def starts(self, block: Any, sizes: Sizes) -> list[Any]:
        """The first position along each side for a block, or for an array of them."""
        values = {**sizes, BLOCK: block}
        for name, definition in self._order.items():
            values[name] = definition.evaluate(values)
        return [values[side.symbol] * side.span_at(sizes) for side in self.sides]

    def stops(self, block: Any, sizes: Sizes) -> list[Any]:
        """Likewise, the first position past its own."""
        pairs = zip(self.sides, self.starts(block, sizes), strict=True)
        return [lesser(start + side.span_at(sizes), side.group.extent.evaluate(sizes)) for side, start in pairs]

    def has(self, block: Any, sizes: Sizes) -> Any:
        """Whether a block is this tiling's; only that of a part of a launch lacks any."""
        return block >= 0

    def region(self, block: int, sizes: Sizes) -> list[range]:
        """The positions along each side that this block writes."""
        return [*map(range, self.starts(block, sizes), self.stops(block, sizes))]
