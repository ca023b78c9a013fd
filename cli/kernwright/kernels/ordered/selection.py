"""A map that compares with the term of some rank. The threads of a row hold it in registers, and so read it once."""

from dataclasses import dataclass

from kernwright.emit.expressions import InVector
from kernwright.emit.variant_code import code_for
from kernwright.ir.expr import Cast, Expr
from kernwright.ir.tensor import VECTOR_BYTES, Sizes
from kernwright.kernels.ordered.rows import (
    RowsCode,
    RowsVariant,
    operands,
    plan_accesses,
    shiftable,
    shifting_bytes,
    vector_bytes,
)
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.selections import Selection, mask_fill
from kernwright.plan.steps import Effort
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Transfers
from kernwright.plan.work import Work
from kernwright.tiles.registers import blocks_per_sm
from kernwright.tiles.rows import RowThreads

_LEAST_THREADS = 128  # So that the first rounds of merging leave whole warps idle.
_SHARED_ROUNDS, _MOST_SHARING_THREADS = 8, 256  # So many rows share the last rounds, which fill no warp.
_LEAST_ROW_THREADS = 2  # Whose vectors fill a sector.


@dataclass(frozen=True, kw_only=True)
class SelectionVariant(RowsVariant):
    template = "ordered/selection.cu.j2"

    selection: Selection

    @property
    def ranked(self) -> Access:
        return self.epilogue.loads[0]

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        own, _ = self.effort_on(self.row.rows * self.terms.tile, work, 3e-8)
        return Effort(own + self.threads * 2e-5, 0.05)


def plan_selection(request: Request, selection: Selection) -> SelectionVariant:
    results, terms = Group("result", selection.results), Group("term", (selection.terms,))
    transfers = Transfers(request.work, request.kernel, [results, terms], request.assumptions)
    loads = [*dict.fromkeys([selection.ranked, *operands(selection.work.values, terms)])]
    shifted = shiftable(request, transfers, loads + [each for each, _ in selection.work.stores], terms)
    vec_size = selection.ranked.tensor.widest
    epilogue = plan_accesses(transfers, terms, vec_size, loads, selection.work.stores, shifted)

    row_vectors = -(-request.typical(terms.extent) // vec_size)
    per_row = max(power_of_two_above(-(-row_vectors // selection.room[1])), _LEAST_ROW_THREADS)
    threads = max(per_row, min(_SHARED_ROUNDS * per_row, _MOST_SHARING_THREADS), _LEAST_THREADS)
    row, vectors = RowThreads(threads, per_row, True), -(-row_vectors // per_row)
    rows, whole = Side(results, row.rows), Side(terms, per_row * vectors * vec_size)
    list_bytes = VECTOR_BYTES * (selection.listed // 4 | 1)
    registers = 24 + vectors * vector_bytes(epilogue.loads, vec_size) // 4 + max(4 * vectors, 2 * selection.listed)
    ranks = " and ".join(map(str, selection.ranks))
    return SelectionVariant(
        tiling=Tiling((rows,), reduced=whole),
        threads=row.threads,
        blocks_per_sm=blocks_per_sm(row.threads, registers),
        stage_bytes=max(row.threads * list_bytes, shifting_bytes(epilogue, row, vectors)),
        epilogue=epilogue,
        row=row,
        vectors=vectors,
        results=rows,
        terms=whole,
        selection=selection,
        pins={},  # With any, the ranking and the map are a launch each.
        reasons=(
            f"the term of rank {ranks} along {terms}, without its place: it is only compared with",
            f"{per_row} of {row.threads} threads to a row, each of which sorts {vectors * vec_size} terms:"
            " they hold the row in registers, and so read it once",
        ),
    )


class SelectionCode(RowsCode):
    variant: SelectionVariant

    @property
    def fill(self) -> str:
        """What takes the place of lower terms, if the one output is a plain mask of 16-bit ones."""
        (access, value), *others = self.variant.epilogue.stores
        fill = mask_fill(self.variant.selection, value)
        if others or fill is None or access.dtype.bytes != 2:
            return ""
        return self.speller(self.at(), {}).values([Cast(access.dtype, fill)])[1][0]

    def held_as(self, access: Access, value: Expr) -> str:
        return access.dtype.cuda if self.fill else super().held_as(access, value)

    def storing(self) -> list[str]:
        selected = {node: InVector(f"rank_{rank}", "0") for node, rank in self.variant.selection.selected.items()}
        return self.statements_for(self.variant.epilogue.stores, self.at(True), {**self.operands, **selected})


code_for.register(SelectionVariant, SelectionCode)
