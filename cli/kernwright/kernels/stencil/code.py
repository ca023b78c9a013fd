"""The expressions that the stencil kernel's template asks for."""

from collections.abc import Iterator
from itertools import takewhile

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.expr import Expr
from kernwright.ir.poly import ZERO, Poly
from kernwright.kernels.stencil.halo_code import HaloCode, Row, Steps, TapSource, scaled
from kernwright.kernels.stencil.paired_code import PairedSteps
from kernwright.kernels.stencil.variant import HaloTile, StencilVariant
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import Access


class StencilCode(HaloCode):
    """A thread's vector starts at `row` and `column` of the tile, and a block's outputs at `step` 0."""

    variant: StencilVariant

    def __init__(self, variant: StencilVariant, site: Site) -> None:
        super().__init__(variant, site)
        _, self.planes, self.lines, self.elements = variant.tiling.sides
        self.streamed = variant.roles[0]
        self.channels, element = variant.channels, variant.roles[2]
        sources = [
            TapSource(
                access.name, tile.source.stride(element), tile.margin, 1 if tile.is_read_shifted else tile.read_width
            )
            for access, tile in zip(variant.staged, variant.halo_tiles, strict=True)
        ]
        kind = PairedSteps if variant.is_paired else Steps
        self.each_step = kind(self, self.at(of_element=True), variant.epilogue, sources, variant.weights)
        self._has_strips = variant.strips > 1

    def held_as(self, access: Access, value: Expr) -> str:
        return access.dtype.cuda if self.variant.is_paired else super().held_as(access, value)

    def _scope_at(self, step: str, row: str, column: str) -> Integers:
        if self.variant.strips > 1 and step and row:
            step = f"{row} * steps + {step}"
        if not self.streamed and step:
            step, column = "", " + ".join(filter(None, [f"{step} * kTileElements", column]))
        parts = {self.planes: step, self.lines: row, self.elements: column}
        texts = {side.group.role: part for side, part in parts.items() if side.span > 1}
        texts = {role: f"first_{role}{' + ' * bool(part)}{part}" for role, part in texts.items()}
        if self.streamed and step and self.planes.span == 1:  # A block of one plane still steps through those before.
            texts["plane"] = f"{'0' if self.planes.is_whole else 'plane'} + {step}"
        return self.positions(**texts)

    def at(self, of_element: bool = False) -> Integers:
        return self._scope_at("step", "row", "column + e" if of_element else "column")

    def steps(self) -> str:
        if self._has_strips:
            return f"({self.count(self.planes)} - 1) / kStrips + 1"
        return self.count(self.planes) if self.streamed else f"({self.count(self.elements)} - 1) / kTileElements + 1"

    def strip_steps(self, row: str) -> str:
        """Those of one strip, as the last may be short."""
        left = f"{use('greater')}({use('lesser')}(planes - {row} * steps, steps), 0)"
        return left if self.is_ragged(self.planes) else "steps"

    def _rows(self) -> str:
        """How many lines of the tile this block has."""
        return "kStrips" if self._has_strips else self.count(self.lines)

    def _most_rows(self) -> str:
        return "kStrips" if self._has_strips else self.span_name(self.lines) if self.lines.span > 1 else "1"

    def is_active(self) -> str:
        """Whether a thread has any output."""
        shape, tests = self.variant.shape, []
        if self.variant.threads > shape.across * shape.lines or self.is_ragged(self.lines):
            tests.append(f"row < {self._rows()}")
        return " && ".join(tests + ["column < elements"] * self.is_ragged(self.elements)) or "true"

    def inside(self) -> str:
        tests = ["is_active", f"uint32_t(step) < uint32_t({'own_' * self._has_strips}steps)"]
        if self.is_ragged(self.elements):
            tests.append(f"{'' if self.streamed else 'step * kTileElements + '}column < elements")
        if self.variant.lead:
            tests.append(f"{self.at().text(Poly.of(self.elements.group.symbol))} >= {self.lead()}")
        return " && ".join(tests)

    def after_ring(self, access: Access) -> str:
        """The address of a source's realigned tile, of an output's staged rows, or of some weights."""
        variant, address = self.variant, f"{use('shared_memory')}() + kStages * kStageBytes"
        types = {each: f"{each.name}_aligned" for each in variant.realigned}
        types |= {each: f"{each.name}_staged" for each in variant.staged_stores}
        types |= {run.access: f"{run.access.name}_tile" for run in variant.weights}
        return address + "".join(f" + {types[each]}::kBytes" for each in takewhile(access.__ne__, types))

    def staged_rows(self) -> tuple[str, str, str]:
        """How many rows of results wait in shared memory, their length, and a thread's place among them."""
        lines = self._most_rows()
        if not self.streamed:
            return lines, "kIterationSteps * kTileElements", "row, in_iteration * kTileElements + column"
        if lines == "1":
            return "kIterationSteps", "kTileElements", "in_iteration, column"
        return f"kIterationSteps * {lines}", "kTileElements", f"in_iteration * {lines} + row, column"

    def staged_row(self) -> tuple[Integers, str, str]:
        """Where the `n`th of those starts, whether it exists, and how much of it is stored."""
        step, row, elements = "first_step", "n", self.count(self.elements)
        if self.streamed:
            lines = self._most_rows()
            step, row = (f"{step} + n / {lines}", f"n % {lines}") if lines != "1" else (f"{step} + n", "")
        else:
            elements = f"{use('lesser')}({elements} - first_step * kTileElements, kIterationSteps * kTileElements)"
        steps = self.strip_steps(row) if self._has_strips else "steps"
        tests = [f"uint32_t({step}) < uint32_t({steps})"] + [f"{row} < lines"] * self.is_ragged(self.lines)
        return self._scope_at(step, row, ""), " && ".join(tests), elements

    def weight_lines(self, access: Access) -> tuple[str, str, str]:
        """The lines of a tile that have weights of their own, how many of those exist, and where `row`'s start."""
        if self.lines.span > 1 and access.varies_with(self.lines.group):
            return self.span_name(self.lines), self.count(self.lines), self._scope_at("", "row", "").address(access)
        return "1", "1", self._scope_at("", "", "").address(access)

    def lead(self) -> str:
        return self.configuration.member("kLead", self.variant.lead, "Positions before a row's first output.")

    def varies(self, access: Access) -> bool:
        return access.varies_with((self.planes if self.streamed else self.elements).group)

    # Sources.

    def _coordinates(self, tile: HaloTile) -> Iterator[tuple[Side, Poly, Poly]]:
        source = tile.source
        for side, axis in zip((self.planes, self.lines, self.elements), self.variant.roles, strict=True):
            position = Poly.of(side.group.symbol)
            if not axis:
                extent = Poly.of(self.variant.strips) if side is self.lines and self._has_strips else side.group.extent
                yield side, position if side.group.axes else ZERO, extent
                continue
            number, (low, high) = source.dimension(axis), source.ends(axis)
            stride = source.stride(axis)
            if side is self.planes:
                low = high + 1 - stride * (1 + self.variant.warm_up)
            first = low - tile.margin * (side is self.elements)
            yield side, position * stride + source.slides[number].base + first, source.tensor.shape[number]

    def _loading(self) -> Integers:
        return self._scope_at("iteration * kIterationSteps", "", "")

    def wanted(self, tile: HaloTile) -> str:
        """The first plane of an iteration that an output needs, then the planes, rows and columns up to the last."""
        source, (streamed, line, element) = tile.source, self.variant.roles
        lag, name = source.warm_up(streamed), self.variant.staged[self.variant.halo_tiles.index(tile)].name
        elements = self.count(self.elements) + ("" if streamed else " - first_step * kTileElements")
        halo = tile.margin + source.spread(element) + 1 - source.stride(element)
        first_plane = scaled(tile.planes, f"{-lag} - first_step" if lag else "-first_step")
        planes = scaled(tile.planes, "steps - first_step")
        rows = scaled(source.stride(line), self._rows(), source.spread(line) + 1 - source.stride(line))
        parts = [first_plane, planes, rows, scaled(source.stride(element), elements, halo)]
        parts.append(f"/*first_column=*/{self.configuration.member_of(name, 'Margin', tile.margin)}")
        return ", ".join(parts + [f"/*strip_planes=*/{scaled(tile.planes, 'steps')}"] * self._has_strips)

    def place(self, row: Row) -> str:
        """The row, column and plane in its source's tile."""
        tile, (_, line, element) = self.variant.halo_tiles[row.source], self.variant.roles
        parts = (tile.source.stride(line), "row", row.row), (tile.source.stride(element), "column", row.column)
        return ", ".join(scaled(*each) for each in (*parts, (tile.planes, "in_iteration", row.plane)))


code_for.register(StencilVariant, StencilCode)
