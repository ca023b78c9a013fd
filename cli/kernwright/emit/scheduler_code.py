"""The tile scheduler's expressions, for `tiles/scheduler.j2`. Its twin in Python is `Tiling.block_order`."""

from collections.abc import Iterator

from kernwright.emit.helpers import use
from kernwright.emit.integers import INT_MAX, Integers
from kernwright.emit.skeletons import Configuration
from kernwright.emit.text import ATOM, PRODUCT, Text
from kernwright.ir.poly import ONE, ZERO, Bounds, Poly
from kernwright.plan.tiling import BLOCK, IN_PLANE, Side, Tiling


def span_name(side: Side) -> str:
    """A constant, or else a variable that `scheduler.j2` defines."""
    return f"block_{side.group.role}s" if side.least_blocks else f"kBlock{_title(side)}s"


def _title(side: Side) -> str:
    return side.group.role.title().replace("_", "")


class SchedulerCode:
    """It defines each side's block number in `scope`, in terms of the variable `block`."""

    _block = "block"

    def __init__(self, tiling: Tiling, scope: Integers, configuration: Configuration) -> None:
        self._tiling, self.scope, self._configuration = tiling, scope, configuration
        self._counts = {side: self._count(side) for side in tiling.sides}
        self.numbers = list(self._numbers())  # Each variable, and its value.

    @property
    def blocks(self) -> str:
        """In 64 bits whatever the constants are, so that they do not change the text."""
        counts = (self.scope.integer(count) for count in self._counts.values() if count != ONE)
        factors = sorted(counts, key=lambda count: not count.is_wide)
        texts = [each.text.within(PRODUCT + 1) if len(factors) > 1 else each.text.code for each in factors]
        if len(factors) > 1 and not factors[0].is_wide:
            texts[0] = f"int64_t({texts[0]})"
        return " * ".join(texts) or "1"

    def number(self, side: Side) -> str:
        return self.scope.text(Poly.of(side.symbol))

    def span(self, side: Side) -> str:
        """How much of a side a block takes, as both the launcher and the kernel can spell it."""
        member, title = self._configuration.member, _title(side)
        if not side.least_blocks:
            return member(span_name(side), side.span)
        tile = member(f"kTile{title}s", side.tile)
        others = (self._count(each) for each in self._tiling.sides if each != side)
        tiles = [self.scope.integer(count).text.within(ATOM) for count in others if count != ONE]
        tiles.insert(0, f"{use('ceil_div')}<int64_t>({self.scope.text(side.group.extent)}, {tile})")
        most = member("kMostIterations", side.iterations, "Tiles that a block takes,")
        least = member("kLeastBlocks", side.least_blocks, "unless that leaves fewer blocks than this.")
        return f"{tile} * {use('tiles_per_block')}({' * '.join(tiles)}, {most}, {least})"

    def _count(self, side: Side) -> Poly:
        """The blocks along a side, by name."""
        extent, blocks, symbol = side.group.extent, side.blocks, f"{side.symbol}s"
        if blocks in (ZERO, ONE) or (side.span == 1 and extent.names):
            return blocks
        if blocks.constant:
            self.scope.define_constant(
                symbol, self._configuration.member(f"k{_title(side)}Blocks", blocks.constant), blocks.constant
            )
        else:
            wide = "<int64_t>" * (extent.constant is not None)
            text = f"{use('ceil_div')}{wide}({self.scope.text(extent)}, {self.span(side)})"
            self.scope.define_size(symbol, text, blocks.bounds(self.scope.bounds))
        return Poly.of(symbol)

    def _numbers(self) -> Iterator[tuple[str, str]]:
        scope, sides = self.scope, {side.symbol: side for side in self._tiling.sides}
        scope.define(BLOCK, Text(self._block), self._below(self._tiling.blocks))
        for symbol, value in self._tiling.linear_order(self._counts.__getitem__).items():
            side = sides.get(symbol)
            variable = side.group.role if side and side.span == 1 else symbol[1:]
            if value == ZERO or (value.name == BLOCK and variable == symbol[1:]):
                variable = scope.text(value)
            else:
                yield variable, scope.text(value)
            if side:
                self._define(side, variable)
            else:
                yield from self._swizzled(variable)

    def _swizzled(self, in_plane: str) -> Iterator[tuple[str, str]]:
        scope, (rows, columns) = self.scope, self._tiling.sides[-2:]
        height = self._configuration.member("kSwizzleRows", self._tiling.swizzle, "Tile rows in a swizzle group.")
        scope.define_constant(IN_PLANE + "_height", height, self._tiling.swizzle)
        group = scope.divisor(self._counts[columns] * Poly.of(IN_PLANE + "_height"))
        yield "tile", f"{use('swizzled_order')}<{height}>({in_plane}, {scope.text(self._counts[rows])}, {group})"
        self._define(rows, "tile.row")
        self._define(columns, "tile.column")

    def _define(self, side: Side, text: str) -> None:
        for symbol in (side.symbol, side.group.symbol)[: 1 + (side.span == 1)]:
            self.scope.define(symbol, Text(text), self._below(side.blocks))

    def _below(self, count: Poly) -> Bounds:
        return 0, max(min(count.bounds(self.scope.bounds)[1], INT_MAX) - 1, 0)
