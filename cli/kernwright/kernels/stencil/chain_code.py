"""The expressions that a chain's template asks for."""

from collections.abc import Iterator
from itertools import takewhile

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.poly import ONE, ZERO, Bounds, Poly
from kernwright.kernels.stencil.chain_variant import ChainVariant, Corner, PlannedLink
from kernwright.kernels.stencil.halo_code import HaloCode, Row, Steps, TapSource, scaled
from kernwright.kernels.stencil.variant import HaloTile
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import Access


class ChainCode(HaloCode):
    """A strip starts at `plane`, `row` and `column` of its own stencil's tile, and `step` counts along it."""

    variant: ChainVariant

    def __init__(self, variant: ChainVariant, site: Site) -> None:
        super().__init__(variant, site)
        self.sides = variant.tiling.sides[1:]
        self.tiles = {each.access: each.tile for each in variant.tiles}
        self.in_shared_memory = [*self.tiles, *(run.access for run in variant.weights)]
        self._origins = {each.tile: each.origin for each in variant.tiles}
        self.block_size = [self.span_name(side) if side.span > 1 else "1" for side in self.sides]
        has_planes = bool(self.sides[0].group.axes)
        self.strip_side = self.sides[0 if has_planes else 1]
        self._own = ("plane + step", "row") if has_planes else ("plane", "row + step")
        self.own_place = f"{self._own[1]}, column, {self._own[0]}"
        self.own_line = f"(plane + step) * {self.block_size[1]} + row" if has_planes else "row + step"

    def reach(self, side: Side) -> Bounds:
        """A temporary's tile passes the block's at both ends, and so do the steps before a strip."""
        margin = sum(tile.planes + tile.rows + tile.columns for tile in self.tiles.values()) * (side.span > 1)
        return -margin, super().reach(side)[1] + margin

    def _scope_at(self, *parts: str) -> Integers:
        own = {side.group.role: part for side, part in zip(self.sides, parts, strict=True) if side.span > 1}
        return self.positions(**{role: f"first_{role}{' + ' * bool(part)}{part}" for role, part in own.items()})

    def at(self, link: PlannedLink, column: str = "column") -> Integers:
        parts = zip((*self._own, column), link.origin, strict=True)
        return self._scope_at(*(scaled(1, part, origin) for part, origin in parts))

    def inside(self) -> str:
        parts = zip(self.sides, (*self._own, "column"), strict=True)
        return " && ".join(f"{part} < {self.count(side)}" for side, part in parts if self.is_ragged(side)) or "true"

    def staged_row(self) -> tuple[Integers, str]:
        """Where the `n`th row of the results starts, and whether it exists."""
        lines = self.block_size[1]
        parts = (f"n / {lines}", f"n % {lines}", "") if self.sides[0].span > 1 else ("", "n", "")
        tests = (f"{n} < {self.count(side)}" for side, n in zip(self.sides, parts, strict=True) if n)
        return self._scope_at(*parts), " && ".join(tests) or "true"

    # Tiles.

    def size(self, access: Access) -> list[str]:
        tile, member_of = self.tiles[access], self.configuration.member_of
        planes = member_of(access.name, "Planes", tile.planes, "With the halo.") if self.sides[0].span > 1 else "1"
        return [planes, member_of(access.name, "Rows", tile.rows), member_of(access.name, "Columns", tile.columns)]

    def address_of(self, access: Access) -> str:
        """That of a tile, or of an output's staged rows. Each follows the one before."""
        before = list(takewhile(access.__ne__, [*self.in_shared_memory, *self.variant.staged_stores]))
        tiles = [each for each in before if each in self.in_shared_memory]
        start = f"{tiles[-1].name}_shared + {tiles[-1].name}_tile::kBytes" if tiles else f"{use('shared_memory')}()"
        return start + "".join(f" + {each.name}_staged::kBytes" for each in before[len(tiles) :])

    def _coordinates(self, tile: HaloTile) -> Iterator[tuple[Side, Poly, Poly]]:
        for side, origin in zip(self.sides, self._origins[tile], strict=True):
            if side.group.axes:
                extent = tile.source.tensor.shape[tile.source.dimension(side.group.axes[0])]
                yield side, Poly.of(side.group.symbol) + origin, extent
            else:
                yield side, ZERO, ONE

    def _loading(self) -> Integers:
        return self._scope_at("", "", "")

    def _beyond(self, tile: HaloTile) -> Corner:
        """How much longer than the block's tile it is."""
        planes, lines, elements = (side.span for side in self.sides)
        return tile.planes - planes, tile.rows - lines, tile.columns - elements

    def wanted(self, tile: HaloTile) -> str:
        sizes = zip(self.sides, self._beyond(tile), strict=True)
        return ", ".join(["0", *(scaled(1, self.count(side), more) for side, more in sizes)])

    def halo(self, tile: HaloTile) -> str:
        """How far past a temporary's end its readers reach."""
        axes = (side.group.axes[0] if side.group.axes else None for side in self.sides)
        return ", ".join(str(max(tile.source.ends(axis)[1], 0)) for axis in axes)

    # Steps.

    def vec_size(self, link: PlannedLink) -> str:
        if link is self.variant.links[-1]:
            return "kVecSize"
        return self.configuration.member_of(link.epilogue.stores[0][0].name, "VecSize", link.epilogue.vec_size)

    def steps(self, link: PlannedLink) -> Steps:
        sources = []
        for access, (*_, column), _ in link.sources:
            tile = self.tiles[access]
            sources.append(TapSource(access.name, 1, column, 1 if tile.is_shifted else tile.read_width))
        return Steps(self, self.at(link, "column + e"), link.epilogue, sources, link.weights)

    def place(self, link: PlannedLink, row: Row) -> str:
        """The row, column and plane in its source's tile."""
        planes, rows, _ = link.sources[row.source].arrival
        parts = (self._own[1], rows + row.row), ("column", row.column), (self._own[0], planes)
        return ", ".join(scaled(1, *each) for each in parts)


code_for.register(ChainVariant, ChainCode)
