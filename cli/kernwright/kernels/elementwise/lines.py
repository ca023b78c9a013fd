"""Maps taken line by line: at any pitch, in rows that data choose, and with the small operands in shared memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from kernwright.emit.expressions import InVector
from kernwright.emit.indirect import Index, spelt_index
from kernwright.emit.integers import Integers
from kernwright.emit.text import Text
from kernwright.emit.variant_code import VariantCode, code_for
from kernwright.ir.expr import Expr, Read
from kernwright.ir.poly import ONE, ZERO, Bounds, Datum
from kernwright.kernels.elementwise import broadcasts
from kernwright.kernels.elementwise.maps import PlainMap, with_loads
from kernwright.kernels.elementwise.pieces import Columns, by_columns
from kernwright.plan.edges import mask
from kernwright.plan.gathers import loaded
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group, Side, Tiling, flatten
from kernwright.plan.transfer import LINE_BYTES, Access, Epilogue, Transfers
from kernwright.plan.work import free_axes
from kernwright.tiles.rates import BUSY_THREADS, REREAD_SHARE, bytes_in_flight
from kernwright.tiles.registers import blocks_if_heavy

_THREADS = 256
_ACROSS = 32, 16, 8, 4, 2  # The last only for short lines, whose neighbours fill the cache lines.
_LEAST_BYTES = 2**20  # A smaller map is bound by latency, which a barrier or a second round of loads only adds to.
_LEAST_LINE_VECTORS = 2
_LEAST_BUSY_VECTORS = 6  # In a line that has ends to cut, or a copy of an operand to read.
_MOST_VECTORS = 10
_MOST_LOADED_BYTES = 192  # In a thread's registers.
_MOST_SHARED_BYTES = 24 * 1024
_LINE_VALUE_BYTES = 8
_LINE_COST = 1  # In vectors: that of a thread's setting out on a line, and again that of each tensor's cut ends.
_STRETCH_REGISTERS = 4
_SHARING_ITERATIONS = 4  # Over which a block spreads its wait for the shared operands.


class Piece(NamedTuple):
    """Columns over which the stores have one form."""

    start: int
    stop: int
    vectors: int  # A thread's.
    loads: tuple[Access, ...]
    stores: tuple[tuple[Access, Expr], ...]


@dataclass(frozen=True, kw_only=True)
class LinesVariant(PlainMap):
    template = "elementwise/lines.cu.j2"

    across: int  # Lanes to a line.
    has_lead: bool  # Whether the output's lines may start between boundaries.
    moving: tuple[Access, ...]  # The loads that change both along a line and from one to the next;
    by_line: tuple[Access, ...]  # those that are the same along one;
    by_column: tuple[Access, ...]  # and those that are the same for all.
    pieces: tuple[Piece, ...]

    @property
    def ring_side(self) -> Side:
        return self.tiling.sides[-2]


def plan(request: Request) -> LinesVariant | None:
    """None unless the other maps would take narrower accesses, or load more."""
    work = request.work
    elements = [*(element for element, _ in work.stores), *work.all_reads]
    if request.pins or request.assumptions.is_fallback or work.reductions or any(e.tensor.is_packed for e in elements):
        return None
    if request.typical(Group("element", work.axes).extent) * elements[0].dtype.bytes < _LEAST_BYTES:
        return None
    cuts = (
        _Cut(request, start, cut) for cut in range(1, len(work.axes)) for start in (0, *broadcasts.batches(work, cut))
    )
    shapes = [(shape, cut) for cut in cuts if cut.is_possible for shape in cut.shapes()]
    if not shapes:
        return None
    shape, cut = min(shapes, key=lambda each: each[0])
    return cut.plan(shape) if cut.gains(shape) else None


class _Shape(NamedTuple):
    """Of two, the lesser is the better."""

    rereads: float  # Its loads of shared operands beside those of the others, unless that is negligible.
    cost: float  # Roughly its instructions, in vectors.
    across: int
    vectors: int
    elements: int
    iterations: int

    @property
    def lines(self) -> int:
        return _THREADS // self.across * self.iterations


class _Cut:
    """The axes before `start` are the batch, and those from `cut` on are the elements."""

    def __init__(self, request: Request, start: int, cut: int) -> None:
        self._request, work = request, request.work
        self._batch = [Group("batch", work.axes[:start])] * bool(start)
        self._lines, self._elements = Group("line", work.axes[start:cut]), Group("element", work.axes[cut:])
        self._groups = [*self._batch, self._lines, self._elements]
        self._transfers = Transfers(work, request.kernel, self._groups, request.assumptions)
        self._outputs = [element for element, _ in work.stores]
        self._vec_size = min(element.tensor.widest for element in self._outputs)
        nodes = loaded(work.values, self._is_row)
        self._by_line = [node for node in nodes if not free_axes(node, self._elements.axes)]
        self._by_column = [n for n in nodes if n not in self._by_line and not free_axes(n, self._lines.axes)]
        self._moving = [node for node in nodes if node not in (*self._by_line, *self._by_column)]

    def _is_row(self, node: Read) -> bool:
        return not any(free_axes(datum, self._elements.axes) for datum in node.operands)

    @property
    def is_possible(self) -> bool:
        """Where a tensor is read in several places, a halo tile does better."""
        plain = [node.tensor.name for node in self._moving if not node.data]
        least = _LEAST_BUSY_VECTORS if self._has_lead or self._by_column else _LEAST_LINE_VECTORS
        return (
            all(map(self._is_row, (*self._request.work.all_reads, *self._outputs)))
            and len(set(plain)) == len(plain)
            and self._request.typical(self._elements.extent) >= least * self._vec_size
            and all(self._bytes([node]) >= 4 for node in (*self._moving, *self._by_column))
            and all(map(self._is_stretch, (*self._moving, *self._outputs)))
            and not any(map(self._is_shifted, self._outputs))
        )

    def _is_stretch(self, node: Read) -> bool:
        """Whether a line of it is contiguous, and exists between two columns that no data decide."""
        symbol, ranges = self._elements.symbol, self._request.work.ranges(self._request.kernel)
        margins = [flatten(margin, self._groups) for margin in mask(node, ranges)]
        ends = [margin for margin in margins if symbol in margin.names]
        is_contiguous = flatten(node.offset, self._groups).stride(symbol) == ONE
        return is_contiguous and all(not end.data and end.stride(symbol) in (ONE, -ONE) for end in ends)

    def _width(self, node: Read) -> int:
        return min(self._vec_size, node.tensor.widest)

    def _is_aligned(self, node: Read, transfers: Transfers | None = None, along: Group | None = None) -> bool:
        return (transfers or self._transfers).width(node, along or self._elements, self._vec_size) == self._width(node)

    @cached_property
    def _pieces(self) -> list[Columns]:
        return by_columns(self._request.work.values, self._groups, self._request.assumptions.typical)

    @cached_property
    def _has_lead(self) -> bool:
        return not all(map(self._is_aligned, self._outputs)) or any(x.start % self._vec_size for x in self._pieces)

    def _is_shifted(self, node: Read) -> bool:
        """Whether its boundaries may fall elsewhere than the first output's."""
        return node.offset != self._outputs[0].offset if self._has_lead else not self._is_aligned(node)

    def _bytes(self, nodes: list[Read]) -> int:
        """Of a vector of each."""
        return self._vec_size * sum(node.dtype.bytes for node in nodes)

    @cached_property
    def _moving_bytes(self) -> int:
        """In the piece that has most."""
        own = ([node for node in loaded(each.values, self._is_row) if node in self._moving] for each in self._pieces)
        return max(map(self._bytes, own)) or self._bytes(self._outputs)

    @cached_property
    def _spare(self) -> int:
        """A line's lead takes up to a vector, and so does what is loaded beyond a shifted operand's last."""
        return self._has_lead + any(map(self._is_shifted, self._moving))

    def _vectors(self, columns: int, across: int) -> int:
        """Those of a thread, for so many."""
        return -(-(columns + self._spare * (self._vec_size - 1)) // (across * self._vec_size))

    @cached_property
    def _line_values(self) -> int:
        return len(self._by_line) + len({datum for node in (*self._moving, *self._outputs) for datum in node.data})

    def _shared_bytes(self, shape: _Shape) -> int:
        vectors = shape.elements // self._vec_size + 2 * self._has_lead
        return vectors * self._bytes(self._by_column) + shape.lines * self._line_values * _LINE_VALUE_BYTES

    def _rereads(self, lines: float) -> float:
        return self._bytes(self._by_column) / (lines * self._moving_bytes)

    def shapes(self) -> Iterator[_Shape]:
        request, vec_size = self._request, self._vec_size
        *batch, down, width = (request.typical(group.extent) for group in self._groups)
        wanted_bytes = bytes_in_flight(request)
        most_vectors = max(min(_MOST_LOADED_BYTES // self._moving_bytes, _MOST_VECTORS), 1)
        spare, longest = self._spare, max(each.stop - each.start for each in self._pieces)
        all_bytes = prod(batch) * down * width // vec_size * self._moving_bytes
        affordable = all_bytes // (request.target.sms * BUSY_THREADS * wanted_bytes)
        wanted_lines = 2 * REREAD_SHARE * self._rereads(1)
        least_iterations = _SHARING_ITERATIONS if self._by_column or self._line_values else 1
        cut = sum(self._has_lead or self._is_shifted(node) for node in (*self._moving, *self._outputs))
        for across in _ACROSS if width < _ACROSS[0] * vec_size else _ACROSS[:-1]:
            wanted = max(int(-(-wanted_lines * across // _THREADS)), least_iterations)
            iterations = max(min(wanted, affordable, -(-down * across // _THREADS)), 1)
            lines = _THREADS // across * iterations
            for vectors in range(max(-(-(spare + 1) // across), 1), most_vectors + 1):
                room = (across * vectors - spare) * vec_size
                blocks = 1 if self._elements.extent.constant and longest <= room + spare else -(-width // room)
                length = -(-width // (blocks * vec_size))
                taken = [min(each.stop - each.start, length * vec_size) for each in self._pieces]
                turns = [self._vectors(columns, across) + _LINE_COST * (1 + cut) for columns in taken]
                cost: float = (
                    (sum(turns) + (blocks - 1) * max(turns)) * across * -(-down // lines) * lines * prod(batch)
                )
                cost *= max(wanted_bytes * across * vec_size / (max(taken) * self._moving_bytes), 1)  # Few in flight.
                cost *= 1 + LINE_BYTES / 4 / (across * self._bytes(self._outputs[:1]))  # Its ends share sectors.
                rereads = max(self._rereads(down / -(-down // lines)), 1 / REREAD_SHARE / 1.5)
                elements = length * vec_size if self._elements.extent.constant else room
                shape = _Shape(rereads, cost, across, vectors, elements, iterations)
                if self._shared_bytes(shape) <= _MOST_SHARED_BYTES:
                    yield shape

    def gains(self, shape: _Shape) -> bool:
        request, streams = self._request, (*self._moving, *self._outputs)
        flat = Group("element", request.work.axes)
        transfers = Transfers(request.work, request.kernel, [flat], request.assumptions)
        if not (self._by_column or self._line_values) and all(self._is_aligned(n, transfers, flat) for n in streams):
            return False
        if not (cut := broadcasts.best(request)) or not all(map(cut.is_wide, streams)):
            return True
        rereads = (cut.loaded_bytes - self._bytes(self._moving)) / self._moving_bytes
        return rereads > max(shape.rereads, 1 / (REREAD_SHARE - 1))

    def _access(self, node: Read) -> Access:
        if node in self._by_line:
            return self._transfers.unaligned(node, 1, is_uniform=True)
        if node in self._by_column or not (self._has_lead or self._is_shifted(node)):
            return replace(self._transfers.access(node, self._elements, self._vec_size), is_uniform=False)
        if not self._is_shifted(node):
            self._request.assumptions.grant(node.tensor, self._width(node), [])
        return replace(self._transfers.unaligned(node, self._width(node), True), is_shifted=self._is_shifted(node))

    def plan(self, shape: _Shape) -> LinesVariant:
        request, vec_size = self._request, self._vec_size
        stores = tuple((self._access(element), value) for element, value in request.work.stores)
        kinds = self._moving, self._by_line, self._by_column
        moving, by_line, by_column = (tuple(map(self._access, nodes)) for nodes in kinds)
        lines = Side(self._lines, _THREADS // shape.across, shape.iterations)
        tiling = Tiling((*(Side(group, 1) for group in self._batch), lines, Side(self._elements, shape.elements)))
        least_blocks = request.target.sms * BUSY_THREADS // (4 * _THREADS)
        registers = with_loads(shape.vectors * self._moving_bytes // 4) + _STRETCH_REGISTERS * len(moving)
        shared = [access.element.tensor.name for access in by_line + by_column]

        def piece(columns: Columns) -> Piece:
            start, stop, values = columns
            nodes, most = loaded(values, self._is_row), min(stop - start, shape.elements)
            loads = tuple(access for access in moving + by_line + by_column if access.element in nodes)
            vectors = self._vectors(most, shape.across) if len(self._pieces) > 1 else shape.vectors
            return Piece(start, stop, vectors, loads, tuple(zip(dict(stores), values, strict=True)))

        return LinesVariant(
            tiling=tiling.filling(lines, least_blocks),
            threads=_THREADS,
            result_bytes=self._shared_bytes(shape),
            epilogue=Epilogue(vec_size, moving + by_line + by_column, stores),
            blocks_per_sm=blocks_if_heavy(_THREADS, registers),
            vectors=shape.vectors,
            across=shape.across,
            has_lead=self._has_lead,
            moving=moving,
            by_line=by_line,
            by_column=by_column,
            pieces=tuple(map(piece, self._pieces)),
            pins={},
            reasons=(
                f"lines {self._lines}, elements {self._elements}, in vectors of {vec_size}",
                f"{shape.across} lanes take a line, {shape.vectors} vectors each: enough in flight, and few lanes idle",
                *["vectors start at the output's boundaries, and a line's ends go by element"] * self._has_lead,
                *(
                    f"{each.element.tensor.name} is shifted into place by shuffles"
                    for each in moving
                    if each.is_shifted
                ),
                *[f"a block loads {' and '.join(dict.fromkeys(shared))} once, into shared memory"] * bool(shared),
            ),
        )


class LinesCode(VariantCode):
    variant: LinesVariant

    @cached_property
    def _start(self) -> Integers:
        """The scope of a line's first column."""
        return self.positions(line="first_line + line", element="first_element")

    @cached_property
    def _indices(self) -> dict[Datum, tuple[Index, Bounds]]:
        found: dict[Datum, tuple[Index, Bounds]] = {}
        for access in (*self.variant.moving, *dict(self.variant.epilogue.stores)):
            data = [*dict.fromkeys(datum for value in (access.offset, *access.mask) for datum in value.data)]
            for number, datum in enumerate(each for each in data if each not in found):
                found[datum] = spelt_index(datum, f"{access.name}_index{number or ''}", self._start)
        return found

    @cached_property
    def line_values(self) -> list[Index]:
        """What a block loads for each of its lines: the data in subscripts, and the operands."""
        values = [index for index, _ in self._indices.values()]
        for access in self.variant.by_line:
            statements, (value,) = self.speller(self._start, {}).values([access.element])
            values.append(Index(f"{access.name}_by_line", access.dtype.cuda, [], statements, value))
        return values

    def stretch(self, access: Access, start: str) -> str:
        """What follows its type."""
        data = {datum: (Text(f"{index.name}[line]"), bounds) for datum, (index, bounds) in self._indices.items()}
        at, symbol = self._start.with_data(data), self.variant.tiling.sides[-1].group.symbol
        text = f"{{{at.address(access)}, {start}, end}}"
        for end in (margin for margin in access.mask if symbol in margin.names):
            text += f".not_before({at.text(-end)})" if end.stride(symbol) == ONE else f".not_after({at.text(end)})"
        whole = tuple(margin for margin in access.mask if margin.stride(symbol) == ZERO)
        return f"{text}.only_if({at.mask(replace(access, mask=whole))})" if whole else text

    def statements(self, piece: Piece) -> list[str]:
        """Those for element e of the vector at `column`."""
        leaves: dict[Expr, InVector] = {
            each.element: InVector(f"{each.name}_in", "0" if each.is_uniform else "e") for each in piece.loads
        }
        at = self.positions(line="first_line + line", element="first_element + column + e")
        return self.statements_for(piece.stores, at, leaves)


code_for.register(LinesVariant, LinesCode)
