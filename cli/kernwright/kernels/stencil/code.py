"""The expressions that the stencil kernel's template asks for."""

from collections.abc import Iterator
from itertools import takewhile

from kernwright.emit.expressions import Arithmetic, InVector
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import Text
from kernwright.emit.variant_code import Site, VariantCode, code_for
from kernwright.ir.dtypes import I64
from kernwright.ir.expr import Expr, walk
from kernwright.ir.poly import ZERO, Poly
from kernwright.kernels.stencil.taps import Earlier, Tap
from kernwright.kernels.stencil.variant import HaloTile, StencilVariant
from kernwright.plan.edges import fill
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import Access


def _scaled(stride: int, count: str, more: int = 0) -> str:
    count = count if stride == 1 else f"{stride} * {f'({count})' if ' ' in count else count}"
    return f"{count} {'+-'[more < 0]} {abs(more)}" if more else count


class StencilCode(VariantCode):
    """A thread's vector starts at `row` and `column` of the tile, and a block's outputs at `step` 0."""

    variant: StencilVariant
    scaled = staticmethod(_scaled)

    def __init__(self, variant: StencilVariant, site: Site) -> None:
        super().__init__(variant, site)
        _, self.planes, self.lines, self.elements = variant.tiling.sides
        self.streamed = variant.roles[0]
        nodes = list(walk(*(value for _, value in variant.epilogue.stores)))
        self.carried = {node: f"carried{n}" for n, node in enumerate(n for n in nodes if isinstance(n, Earlier))}
        self._leaves: dict[Expr, str | InVector] = {node: f"{name}[e]" for node, name in self.carried.items()}
        for access in variant.epilogue.loads:
            self._leaves[access.element] = InVector(f"{access.name}_in", "0" if access.is_uniform else "e")
        rows: dict[tuple[int, int, int], list[Tap]] = {}
        for tap in (node for node in nodes if isinstance(node, Tap)):
            rows.setdefault((tap.source, tap.plane, tap.row), []).append(tap)
        self.rows = [self._row(*key, rows[key]) for key in sorted(rows)]

    def _scope_at(self, step: str, row: str, column: str) -> Integers:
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

    def count(self, side: Side) -> str:
        """How much of a side this block has."""
        return f"{side.group.role}s" if self.is_ragged(side) else "1" if side.span == 1 else self.span_name(side)

    def steps(self) -> str:
        return self.count(self.planes) if self.streamed else f"({self.count(self.elements)} - 1) / kTileElements + 1"

    def is_active(self) -> str:
        """Whether a thread has any output."""
        shape, tests = self.variant.shape, []
        if self.variant.threads > shape.across * shape.lines or self.is_ragged(self.lines):
            tests.append(f"row < {self.count(self.lines)}")
        return " && ".join(tests + ["column < elements"] * self.is_ragged(self.elements)) or "true"

    def inside(self) -> str:
        tests = ["is_active", "uint32_t(step) < uint32_t(steps)"]
        if self.is_ragged(self.elements):
            tests.append(f"{'' if self.streamed else 'step * kTileElements + '}column < elements")
        if self.variant.lead:
            tests.append(f"{self.at().text(Poly.of(self.elements.group.symbol))} >= {self.lead()}")
        return " && ".join(tests)

    def after_ring(self, access: Access) -> str:
        """The address of a source's realigned tile, or of an output's staged rows."""
        variant, address = self.variant, f"{use('shared_memory')}() + kStages * kStageBytes"
        types = {each: f"{each.name}_aligned" for each in variant.realigned}
        types |= {each: f"{each.name}_staged" for each in variant.staged_stores}
        return address + "".join(f" + {types[each]}::kBytes" for each in takewhile(access.__ne__, types))

    def staged_rows(self) -> tuple[str, str, str]:
        """How many rows of results wait in shared memory, their length, and a thread's place among them."""
        lines = self.span_name(self.lines) if self.lines.span > 1 else "1"
        if not self.streamed:
            return lines, "kIterationSteps * kTileElements", "row, in_iteration * kTileElements + column"
        if lines == "1":
            return "kIterationSteps", "kTileElements", "in_iteration, column"
        return f"kIterationSteps * {lines}", "kTileElements", f"in_iteration * {lines} + row, column"

    def staged_row(self) -> tuple[Integers, str, str]:
        """Where the `n`th of those starts, whether it exists, and how much of it is stored."""
        step, row, elements = "first_step", "n", self.count(self.elements)
        if self.streamed:
            lines = self.span_name(self.lines)
            step, row = (f"{step} + n / {lines}", f"n % {lines}") if self.lines.span > 1 else (f"{step} + n", "")
        else:
            elements = f"{use('lesser')}({elements} - first_step * kTileElements, kIterationSteps * kTileElements)"
        tests = [f"uint32_t({step}) < uint32_t(steps)"] + [f"{row} < lines"] * self.is_ragged(self.lines)
        return self._scope_at(step, row, ""), " && ".join(tests), elements

    def lead(self) -> str:
        return self.configuration.member("kLead", self.variant.lead, "Positions before a row's first output.")

    def varies(self, access: Access) -> bool:
        return access.varies_with((self.planes if self.streamed else self.elements).group)

    # Sources.

    def _coordinates(self, tile: HaloTile) -> Iterator[tuple[Side, Poly, Poly]]:
        """Along each side, where a halo tile starts in its tensor, and the tensor's extent."""
        source = tile.source
        for side, axis in zip((self.planes, self.lines, self.elements), self.variant.roles, strict=True):
            position = Poly.of(side.group.symbol)
            if not axis:
                yield side, position if side.group.axes else ZERO, side.group.extent
                continue
            number, (low, high) = source.dimension(axis), source.ends(axis)
            stride = source.stride(axis)
            if side is self.planes:
                low = high + 1 - stride * (1 + self.variant.warm_up)
            first = low - tile.margin * (side is self.elements)
            yield side, position * stride + source.slides[number].base + first, source.tensor.shape[number]

    def _iteration(self) -> Integers:
        return self._scope_at("iteration * kIterationSteps", "", "")

    def index(self, tile: HaloTile) -> str:
        """A type that holds each coordinate of a halo tile."""
        bounds, reach = self._iteration().bounds, self.variant.steps * tile.elements
        values = [value for _, first, extent in self._coordinates(tile) for value in (first, first + reach, extent)]
        return "int" if all(fits_int(value.bounds(bounds)) for value in values) else "int64_t"

    def address(self, tile: HaloTile, access: Access) -> str:
        """That of the element at `plane`, `row` and `column` of a source."""
        scope = self._iteration()
        for (side, _, extent), name in zip(self._coordinates(tile), ("plane", "row", "column"), strict=True):
            most = max(extent.bounds(scope.bounds)[1], 0 if self.index(tile) == "int" else 2**31)
            scope.define(side.group.symbol, Text(name), (0, most))
        return scope.address(access)

    def origin(self, tile: HaloTile) -> str:
        return ", ".join(self._iteration().text(first) for _, first, _ in self._coordinates(tile))

    def extent(self, tile: HaloTile) -> str:
        return ", ".join(self._iteration().text(extent) for _, _, extent in self._coordinates(tile))

    def wanted(self, tile: HaloTile) -> str:
        """The first plane of an iteration that an output needs, then the planes, rows and columns up to the last."""
        source, (streamed, line, element) = tile.source, self.variant.roles
        lag = source.warm_up(streamed)
        elements = self.count(self.elements) + ("" if streamed else " - first_step * kTileElements")
        halo = tile.margin + source.spread(element) + 1 - source.stride(element)
        first_plane = _scaled(tile.planes, f"{-lag} - first_step" if lag else "-first_step")
        planes = _scaled(tile.planes, "steps - first_step")
        rows = _scaled(source.stride(line), self.count(self.lines), source.spread(line) + 1 - source.stride(line))
        return f"{first_plane}, {planes}, {rows}, {_scaled(source.stride(element), elements, halo)}"

    def edge(self, tile: HaloTile) -> str:
        tensor = tile.source.tensor
        if tensor.outside == "clamp":
            return f"{use('Clamped')}<{self.variant.channels}>()"
        if tensor.outside == "wrap":
            return f"{use('Wrapped')}()"
        if tensor.outside in ("reflect", "symmetric"):
            return f"{use('Mirrored')}<{self.variant.channels}, {str(tensor.outside == 'symmetric').lower()}>()"
        if (number := fill(tensor)) is None:
            return f"{use('ZeroPadded')}()"
        (text,) = self.speller(self.at(), {}).values([number])[1]
        return f"{use('Padded')}<{tensor.dtype.cuda}>({text})"

    def _row(self, source: int, plane: int, row: int, taps: list[Tap]) -> tuple[str, int, str, int]:
        """What a thread reads of a row at each step: its variable, source, place and length. It serves these taps."""
        tile, (_, line, element) = self.variant.halo_tiles[source], self.variant.roles
        name, stride = f"{self.variant.staged[source].name}_row{plane}_{row}", tile.source.stride(element)
        columns = [tile.margin + tap.column for tap in taps]
        unit = 1 if tile.is_read_shifted else tile.read_width
        first = min(columns) - min(columns) % unit
        length = max(columns) + stride * (self.variant.epilogue.vec_size - 1) + 1 - first
        for tap, column in zip(taps, columns, strict=True):
            self._leaves[tap] = InVector(name, _scaled(stride, "e", column - first))
        place = (tile.source.stride(line), "row", row), (stride, "column", first), (tile.planes, "in_iteration", plane)
        return name, source, ", ".join(_scaled(*each) for each in place), length + -length % unit

    # Arithmetic.

    def carried_type(self, node: Expr) -> str:
        """Integers take 32 bits where that is enough."""
        return "int" if node.dtype is I64 and fits_int(self._speller().bounds(node)) else node.dtype.cuda

    def statements(self) -> list[str]:
        """The statements for element e. Carried values are replaced last, each before those that it is made from."""
        carried = [(f"{name}[e]", node.value) for node, name in reversed(self.carried.items())]
        return self._speller().statements(self.results(self.variant.epilogue.stores) + carried)

    def _speller(self) -> Arithmetic:
        return self.speller(self.at(of_element=True), self._leaves)


code_for.register(StencilVariant, StencilCode)
