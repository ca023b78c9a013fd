"""What the kernels share: the threads of a row load a tile of its terms into registers, in vectors.

A tile's lines are the stretches along which vectors lie. At an odd pitch, each passes through shared memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kernwright.emit.expressions import InVector, Leaves
from kernwright.emit.helpers import use
from kernwright.emit.indirect import Index, spelt_index
from kernwright.emit.integers import Integers
from kernwright.emit.text import Text
from kernwright.emit.variant_code import Site, VariantCode
from kernwright.ir.expr import Expr, Read
from kernwright.ir.poly import ONE, Bounds, Datum
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.edges import mask
from kernwright.plan.gathers import is_row, loaded
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Variant
from kernwright.plan.tiling import Group, Side, flatten
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.plan.work import Store, free_axes
from kernwright.tiles.rows import RowThreads

_MOST_NARROW_BYTES = 4  # Wider accesses are better than a way through shared memory.
_LEAST_SHIFTED_BYTES = 96  # In a shorter line, the two ends would be most of the work.


@dataclass(frozen=True, kw_only=True)
class RowsVariant(Variant):
    """Its `epilogue` has the accesses that are made for each vector of terms."""

    row: RowThreads
    vectors: int  # A thread's, in a tile.
    results: Side
    terms: Side

    stages: int = 1
    stage_bytes: int = 0
    unroll: bool = True
    staged: tuple[Access, ...] = ()
    held: tuple[Access, ...] = ()  # The loads that all rows share, which a block keeps in shared memory.

    @property
    def dynamic_shared_bytes(self) -> int:
        return self.stage_bytes

    @property
    def shifted(self) -> list[Access]:
        return [each for each in self.epilogue.accesses if each.is_shifted]

    @property
    def line_bytes(self) -> int:
        return _line_bytes(self.epilogue, self.row, self.vectors)

    @property
    def loaded_bytes(self) -> int:
        """Those that a block loads for one tile."""
        streamed = (each for each in self.epilogue.loads if each not in self.held)
        return self.threads * self.vectors * vector_bytes(streamed, self.epilogue.vec_size)


def operands(values: Iterable[Expr], along: Group) -> list[Read]:
    """The reads outside reductions that are loaded in vectors."""
    return loaded(values, lambda node: is_row(node, along.axes))


def choose_vec_size(request: Request, transfers: Transfers, nodes: list[Read], along: Group, most: int) -> int:
    """The widest access of any of these, unless that is many accesses of another."""
    nodes = [node for node in nodes if free_axes(node, along.axes[-1:])]
    most = min(most, 4 * VECTOR_BYTES // max((node.dtype.bytes for node in nodes), default=4))
    most = min(most, power_of_two_above(request.typical(along.extent)))
    return max((transfers.width(node, along, most) for node in nodes), default=1)


def shiftable(request: Request, transfers: Transfers, nodes: list[Read], along: Group) -> list[Read]:
    """Those whose lines are long stretches of memory, but start where they would take narrow accesses."""
    ranges = request.work.ranges(request.kernel)

    def is_stretch(node: Read) -> bool:
        is_whole = all(margin.names.isdisjoint(dict(along.axes)) for margin in mask(node, ranges))
        return is_whole and _has_row_data(node, along) and flatten(node.offset, [along]).stride(along.symbol) == ONE

    return [
        node
        for node in nodes
        if not node.tensor.is_packed
        and transfers.width(node, along) * node.dtype.bytes <= _MOST_NARROW_BYTES
        and request.typical(along.extent) * node.dtype.bytes >= _LEAST_SHIFTED_BYTES
        and is_stretch(node)
    ]


def _has_row_data(node: Read, along: Group) -> bool:
    """Whether any data in its subscripts are the same all along a line."""
    return not any(free_axes(each, along.axes) for each in node.operands)


def plan_accesses(
    transfers: Transfers, along: Group, vec_size: int, loads: list[Read], stores: Iterable[Store], shifted: list[Read]
) -> Epilogue:
    """Of those that may be `shifted`, only the ones whose vectors are whole chunks are."""

    def access(node: Read) -> Access:
        if node in shifted and vec_size % node.tensor.widest == 0:
            return replace(transfers.unaligned(node, node.tensor.widest), is_shifted=True)
        return transfers.access(node, along, vec_size)

    return Epilogue(vec_size, tuple(map(access, loads)), tuple((access(element), value) for element, value in stores))


def _line_bytes(epilogue: Epilogue, row: RowThreads, vectors: int) -> int:
    """The copies of a line's operands, whose place its results take. The twin of `ShiftedLine::kBytes`."""
    length = epilogue.vec_size * (row.per_row * vectors if row.is_adjacent else row.rows)
    lots = epilogue.loads, [each for each, _ in epilogue.stores]
    return max(sum(length * each.dtype.bytes + VECTOR_BYTES for each in lot if each.is_shifted) for lot in lots)


def shifting_bytes(epilogue: Epilogue, row: RowThreads, vectors: int) -> int:
    """The shared memory for all the lines of a tile."""
    return _line_bytes(epilogue, row, vectors) * (row.rows if row.is_adjacent else row.per_row * vectors)


def vector_bytes(accesses: Iterable[Access], vec_size: int) -> int:
    return sum(each.dtype.bytes * (1 if each.is_uniform else vec_size) for each in accesses)


class RowsCode(VariantCode):
    """A vector starts at result number `row` of the block, and at `term` of the tile."""

    variant: RowsVariant

    def __init__(self, variant: RowsVariant, site: Site) -> None:
        super().__init__(variant, site)
        self.across, self.along = ("row", "term") if variant.row.is_adjacent else ("term", "row")
        self.indices: list[Index] = []  # Those that say where a whole line is scattered to.
        self._data: dict[Datum, tuple[Text, Bounds]] = {}
        along = (variant.terms if variant.row.is_adjacent else variant.results).group
        for access in (each for each, _ in variant.epilogue.stores if _has_row_data(each.element, along)):
            for datum in (each for each in access.offset.data if each not in self._data):
                index, bounds = spelt_index(datum, f"{access.name}_index{len(self._data) or ''}", self.at())
                self.indices.append(index)
                self._data[datum] = Text(self.of_line(index.name)), bounds

    def at_indices(self) -> Integers:
        """The scope of vector u's stores."""
        return self.at().with_data(self._data) if self._data else self.at()

    def for_lines(self, name: str) -> str:
        """Declares a variable for each of a thread's lines."""
        return self.of_line(name, "kThreadVectors")

    def of_line(self, name: str, vector: str = "u") -> str:
        return name if self.variant.row.is_adjacent else f"{name}[{vector}]"

    @property
    def line_length(self) -> str:
        return "kTileTerms" if self.variant.row.is_adjacent else "kBlockResults"

    @property
    def line_elements(self) -> str:
        """Those that exist."""
        side = self.variant.terms if self.variant.row.is_adjacent else self.variant.results
        return f"{side.group.role}s" if self.is_ragged(side) else self.line_length

    def copy(self, earlier: Iterable[Access]) -> str:
        """The shared address of a line's copy, which follows those of the `earlier` accesses."""
        start = f"{use('shared_memory')}() + {self.across} * kLineBytes"
        return " + ".join([start, *(f"{each.name}_copy::kBytes" for each in earlier)])

    def at(self, of_element: bool = False) -> Integers:
        """The scope of a vector, or of its element e."""
        texts = {"result": "first_result + row"} if self.variant.results.span > 1 else {}
        texts["term"] = "first_term + term"
        moving = "term" if self.variant.row.is_adjacent else "result"
        return self.positions(**{role: text + " + e" * (of_element and role == moving) for role, text in texts.items()})

    @property
    def has_result(self) -> str:
        return "row < results" * self.is_ragged(self.variant.results)

    @property
    def is_inside(self) -> str:
        return " && ".join(filter(None, [self.has_result, "term < terms" * self.is_ragged(self.variant.terms)]))

    @property
    def term_tiles(self) -> str:
        side = self.variant.terms
        index = "int64_t" if self.is_wide(side) else "int"
        tile = "kCluster * kTileTerms" if self.variant.cluster > 1 else "kTileTerms"
        return f"{use('ceil_div')}<{index}>({self.text(side.group.extent)}, {tile})"

    @property
    def operands(self) -> Leaves:
        """Element e of vector u of each."""
        loads = self.variant.epilogue.loads
        return {each.element: InVector(f"{each.name}_in[u]", "0" if each.is_uniform else "e") for each in loads}
