"""What the two kernels share: the threads of a row load a tile of its terms into registers, in vectors."""

from collections.abc import Iterable
from dataclasses import dataclass

from kernwright.emit.expressions import InVector, Leaves
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.variant_code import Site, VariantCode
from kernwright.ir.expr import Expr, Read
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.gathers import is_row, loaded
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Variant
from kernwright.plan.tiling import Group, Side
from kernwright.plan.transfer import Access, Transfers
from kernwright.plan.work import free_axes
from kernwright.tiles.rows import RowThreads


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

    @property
    def loaded_bytes(self) -> int:
        """Those that a block loads for one tile."""
        return self.threads * self.vectors * vector_bytes(self.epilogue.loads, self.epilogue.vec_size)


def operands(values: Iterable[Expr], along: Group) -> list[Read]:
    """The reads outside reductions that are loaded in vectors."""
    return loaded(values, lambda node: is_row(node, along.axes))


def choose_vec_size(request: Request, transfers: Transfers, nodes: list[Read], along: Group, most: int) -> int:
    """The widest access of any of these, unless that is many accesses of another."""
    nodes = [node for node in nodes if free_axes(node, along.axes[-1:])]
    most = min(most, 4 * VECTOR_BYTES // max((node.dtype.bytes for node in nodes), default=4))
    most = min(most, power_of_two_above(request.typical(along.extent)))
    return max((transfers.width(node, along, most) for node in nodes), default=1)


def vector_bytes(accesses: Iterable[Access], vec_size: int) -> int:
    return sum(each.dtype.bytes * (1 if each.is_uniform else vec_size) for each in accesses)


class RowsCode(VariantCode):
    """A vector starts at result number `row` of the block, and at `term` of the tile."""

    variant: RowsVariant

    def __init__(self, variant: RowsVariant, site: Site) -> None:
        super().__init__(variant, site)
        self.across, self.along = ("row", "term") if variant.row.is_adjacent else ("term", "row")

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
        return f"{use('ceil_div')}<{index}>({self.text(side.group.extent)}, kTileTerms)"

    @property
    def operands(self) -> Leaves:
        """Element e of vector u of each."""
        loads = self.variant.epilogue.loads
        return {each.element: InVector(f"{each.name}_in[u]", "0" if each.is_uniform else "e") for each in loads}
