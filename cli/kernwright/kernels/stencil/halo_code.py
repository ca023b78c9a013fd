"""What the stencil's and the chain's templates share: halo tiles, and a thread's steps along them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic, InVector
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import Text
from kernwright.emit.variant_code import VariantCode
from kernwright.ir.dtypes import F16, F32, I64
from kernwright.ir.expr import Cast, Expr, walk
from kernwright.ir.poly import Poly
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.kernels.stencil.taps import Earlier, Tap
from kernwright.kernels.stencil.variant import HaloTile
from kernwright.kernels.stencil.weights import Weights
from kernwright.plan.edges import fill
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import Access, Epilogue


def scaled(stride: int, count: str, more: int = 0) -> str:
    count = count if stride == 1 else f"{stride} * {f'({count})' if ' ' in count else count}"
    return f"{count} {'+-'[more < 0]} {abs(more)}" if more else count


class HaloCode(VariantCode):
    scaled = staticmethod(scaled)
    channels = 1  # Of a pixel, by which an edge moves.

    def count(self, side: Side) -> str:
        """How much of a side this block has."""
        return f"{side.group.role}s" if self.is_ragged(side) else "1" if side.span == 1 else self.span_name(side)

    def _coordinates(self, tile: HaloTile) -> Iterator[tuple[Side, Poly, Poly]]:
        """Along each side, where a halo tile starts in its tensor, and the tensor's extent."""
        raise NotImplementedError

    def _loading(self) -> Integers:
        """The scope in which a tile is copied."""
        raise NotImplementedError

    def index(self, tile: HaloTile) -> str:
        """A type that holds each coordinate of a halo tile."""
        bounds, reach = self._loading().bounds, PORTABLE_SHARED_BYTES
        values = [value for _, first, extent in self._coordinates(tile) for value in (first, first + reach, extent)]
        return "int" if all(fits_int(value.bounds(bounds)) for value in values) else "int64_t"

    def address(self, tile: HaloTile, access: Access) -> str:
        """That of the element at `plane`, `row` and `column` of a source."""
        scope = self._loading()
        for (side, _, extent), name in zip(self._coordinates(tile), ("plane", "row", "column"), strict=True):
            most = max(extent.bounds(scope.bounds)[1], 0 if self.index(tile) == "int" else 2**31)
            scope.define(side.group.symbol, Text(name), (0, most))
        return scope.address(access)

    def origin(self, tile: HaloTile) -> str:
        return ", ".join(self._loading().text(first) for _, first, _ in self._coordinates(tile))

    def extent(self, tile: HaloTile) -> str:
        return ", ".join(self._loading().text(extent) for _, _, extent in self._coordinates(tile))

    def edge(self, tile: HaloTile) -> str:
        tensor = tile.source.tensor
        if tensor.outside == "clamp":
            return f"{use('Clamped')}<{self.channels}>()"
        if tensor.outside == "wrap":
            return f"{use('Wrapped')}()"
        if tensor.outside in ("reflect", "symmetric"):
            return f"{use('Mirrored')}<{self.channels}, {str(tensor.outside == 'symmetric').lower()}>()"
        if (number := fill(tensor)) is None:
            return f"{use('ZeroPadded')}()"
        (text,) = self.speller(self._loading(), {}).values([number])[1]
        return f"{use('Padded')}<{tensor.dtype.cuda}>({text})"


class TapSource(NamedTuple):
    """Where a thread finds the taps of a source."""

    name: str
    stride: int  # Along the row.
    margin: int  # The column of the least tap, in the first thread.
    unit: int  # The elements to which reads are aligned.


class Row(NamedTuple):
    """What a thread reads of a row at each step."""

    name: str
    source: int
    plane: int
    row: int
    column: int
    length: int
    is_widened: bool  # Whether several taps take its f16 as f32, from `NAME_wide`.


class Steps:
    """A thread's work at each step: it reads `rows`, and computes element e of its outputs and of what is `carried`."""

    is_paired = False

    def __init__(
        self,
        code: VariantCode,
        at: Integers,
        epilogue: Epilogue,
        sources: Sequence[TapSource],
        weights: Iterable[Weights],
    ) -> None:
        self._code, self._at, self._epilogue = code, at, epilogue
        nodes = list(walk(*(value for _, value in epilogue.stores)))
        self.carried = {node: f"carried{n}" for n, node in enumerate(n for n in nodes if isinstance(n, Earlier))}
        self._leaves: dict[Expr, str | InVector] = {node: f"{name}[e]" for node, name in self.carried.items()}
        for run in weights:
            for number, element in enumerate(run.elements):
                self._leaves[element] = InVector(f"{run.access.name}_in", str(number))
                if run.is_widened:
                    self._leaves[Cast(F32, element)] = f"{run.access.name}_wide.at[{number}]"
        for access in epilogue.loads:
            self._leaves[access.element] = InVector(f"{access.name}_in", "0" if access.is_uniform else "e")
        self._taps: dict[Tap, tuple[str, int]] = {}  # Each one's row, and its place there.
        rows: dict[tuple[int, int, int], list[Tap]] = {}
        for tap in (node for node in nodes if isinstance(node, Tap)):
            rows.setdefault((tap.source, tap.plane, tap.row), []).append(tap)
        self._widened = {node.value: node for node in nodes if isinstance(node, Cast) and node.dtype is F32}
        self.rows = [self._row(sources[key[0]], key, rows[key]) for key in sorted(rows)]

    def _row(self, source: TapSource, key: tuple[int, int, int], taps: Iterable[Tap]) -> Row:
        name, columns = f"{source.name}_row{key[1]}_{key[2]}", {tap: source.margin + tap.column for tap in taps}
        first = min(columns.values()) // source.unit * source.unit
        length = max(columns.values()) + source.stride * (self._epilogue.vec_size - 1) + 1 - first
        self._leaves |= {tap: InVector(name, scaled(source.stride, "e", at - first)) for tap, at in columns.items()}
        self._taps |= {tap: (name, at - first) for tap, at in columns.items()}
        wide = {self._widened[tap]: at for tap, at in columns.items() if tap in self._widened and tap.dtype is F16}
        if is_widened := len(wide) > 1 and not self.is_paired:
            self._leaves |= {
                node: f"{name}_wide.at[{scaled(source.stride, 'e', at - first)}]" for node, at in wide.items()
            }
        return Row(name, *key, first, length + -length % source.unit, is_widened)

    def carried_type(self, node: Expr) -> str:
        """Integers take 32 bits where that is enough."""
        return "int" if node.dtype is I64 and fits_int(self._speller().bounds(node)) else node.dtype.cuda

    def statements(self) -> list[str]:
        """Carried values are replaced last, each before those that it is made from."""
        carried = [(f"{name}[e]", node.value) for node, name in reversed(self.carried.items())]
        return self._speller().statements(self._code.results(self._epilogue.stores) + carried)

    def _speller(self) -> Arithmetic:
        return self._code.speller(self._at, self._leaves)
