"""The expressions that the templates of segmented reductions ask for."""

from kernwright.emit.expressions import Arithmetic, InVector, Leaves
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import ATOM, PRODUCT, SUM, Text
from kernwright.emit.variant_code import Site, VariantCode, code_for
from kernwright.ir.c_names import unused
from kernwright.ir.expr import Cast, Expr, Reduce, position, walk
from kernwright.ir.poly import ONE, Bounds
from kernwright.ir.tensor import Tensor
from kernwright.kernels.segmented.variant import SegmentsVariant
from kernwright.plan.tiling import Group, Side, flatten
from kernwright.plan.transfer import Access

_ANY_TERM = 0, 2**41  # A thread may be past the last of an axis as long as any tensor.


class SegmentsCode(VariantCode):
    """A vector is of term `term` from `first_term`, in row `row` of the tensor, from `column` of the block."""

    variant: SegmentsVariant

    def __init__(self, variant: SegmentsVariant, site: Site) -> None:
        super().__init__(variant, site)
        self.columns, self._terms = variant.tiling.sides[-1], Group("term", variant.loop.span.axes)
        self._groups = variant.tiling.sides[0].group, variant.loop.rows, self.columns.group, self._terms
        self.row_type, self.term_type = (
            "int" if fits_int(group.extent.bounds(site.kernel.size_bounds)) else "int64_t"
            for group in (variant.loop.rows, self._terms)
        )
        taken: set[str] = set()
        self.names: dict[Reduce, str] = {}
        for node in variant.loop.reductions:
            taken.add(name := unused(node.reducer.name, taken))
            self.names[node] = name

    def _reach(self, group: Group) -> Bounds:
        """No position past the edge is ever used."""
        return 0, max(group.extent.bounds(self._kernel.size_bounds)[1] - 1, 0)

    def at(self, of_element: bool = False) -> Integers:
        scope = self.positions(
            **{"column": "first_column + column" + " + e" * of_element} if self.columns.span > 1 else {}
        )
        scope.define(self.variant.loop.rows.symbol, Text("row", ATOM), self._reach(self.variant.loop.rows))
        scope.define(self._terms.symbol, Text("first_term + term", SUM), _ANY_TERM)
        return scope

    @property
    def has_column(self) -> str:
        return "column < columns" * (self.columns.span > 1 and self.is_ragged(self.columns))

    def is_ragged(self, side: Side) -> bool:
        return super().is_ragged(side) or (side == self.columns and self.variant.loop.layout.is_shifted)

    def reducer(self, node: Reduce) -> str:
        return f"{use(node.reducer.cuda)}<{node.dtype.cuda}>"

    def states(self, suffix: str) -> str:
        return ", ".join(f"{name}_{suffix}" for name in self.names.values())

    def bounds(self) -> tuple[list[str], list[str]]:
        """The statements that come first, and a row's start and stop."""
        return self._speller({}).values([position(self.variant.loop.span.start), position(self.variant.loop.span.stop)])

    @property
    def passed_round(self) -> list[Access]:
        """The scalars that every thread of a lane needs."""
        loop = self.variant.loop
        own, needed = {each.element for each in loop.scalars}, [node.value for node in loop.reductions]
        for node in reversed([*walk(*needed)]):
            needed += node.operands if node in needed and node not in own else ()
        return [each for each in loop.scalars if each.element in needed]

    def place(self, access: Access, stage: str) -> tuple[list[str], str, str]:
        """For term u: the statements that come first; and an access's address, and a test that it is inside."""
        scalars = self._scalars("{}_own[u].at[0]" if stage == "own" else "{}_in.at[u]")
        speller = self._speller(scalars, of_element=False)
        statements, _ = speller.values(access.element.operands)
        return statements, *speller.place(access.element)

    def _widened(self) -> dict[Expr, str]:
        """The scalars' conversions, which nvcc would repeat for each column, and a name for each."""
        loop = self.variant.loop
        names = {each.element: each.name for each in loop.scalars if loop.layout.vec_size > 1}
        nodes = walk(*(node.value for node in loop.reductions), into_data=False)
        casts = (node for node in nodes if isinstance(node, Cast) and node.dtype.is_float)
        return {node: f"{names[node.value]}_{node.dtype}" for node in casts if node.value in names}

    def widening(self) -> list[str]:
        widened = self._widened()
        statements, values = self._speller(self._scalars("{}_in.at[u]")).values([*widened])
        return [*statements, *map("const auto {} = {};".format, widened.values(), values)]

    def terms(self) -> tuple[list[str], list[str]]:
        """The statements that come first, and element e of each reduction's term."""
        loop = self.variant.loop
        vectors = {x.element: InVector(x.name + ("_joined" if x.is_shifted else "_in[u]")) for x in loop.vectors}
        leaves = self._scalars("{}_in.at[u]") | vectors | self._widened()
        return self._speller(leaves).values([node.value for node in loop.reductions])

    def _scalars(self, pattern: str) -> dict[Expr, str | InVector]:
        """With what is the same for every term."""
        loop, columns = self.variant.loop, self.columns.group
        found: dict[Expr, str | InVector] = {each.element: pattern.format(each.name) for each in loop.scalars}
        return found | {x.element: InVector(f"{x.name}_in", "e" if x.varies_with(columns) else "0") for x in loop.fixed}

    @staticmethod
    def all_of(*tests: str) -> str:
        """With no branch, so that nothing stands between one load and the next."""
        own = [test for test in tests if test and test != "true"]
        return " & ".join(f"({test})" for test in own) if len(own) > 1 else "".join(own) or "true"

    def finishing(self) -> list[str]:
        loads, stores = self.variant.epilogue.loads, self.variant.epilogue.stores
        result = "{}_of_column[own_row][column]" if self.variant.loop.layout.is_shifted else "{}_of_row.at[e]"
        leaves: dict[Expr, str | InVector] = {node: result.format(name) for node, name in self.names.items()}
        leaves |= {each.element: InVector(f"{each.name}_in", "0" if each.is_uniform else "e") for each in loads}
        return self._speller(leaves).statements(self.results(stores))

    @property
    def tile_number(self) -> str:
        """Of this block's batch and columns, among all; or empty if there is only one."""
        batch, scope = self.variant.tiling.sides[0], self.scheduler.scope
        parts = [self.block_number(self.columns)] * (self.columns.blocks != ONE)
        if batch.blocks != ONE:
            tiles = f" * {use('ceil_div')}(int64_t({scope.text(self.columns.group.extent)}), kBlockColumns)" * len(
                parts
            )
            parts.insert(0, self.block_number(batch) + tiles)
        return " + ".join(parts)

    def buffer(self, tensor: Tensor) -> str:
        return self._scope.member(tensor.name)

    def end_of(self, tensor: Tensor) -> str:
        return f"{self.buffer(tensor)} + {self._scope.integer(tensor.span).text.within(PRODUCT)}"

    def _speller(self, leaves: Leaves, of_element: bool = True) -> Arithmetic:
        is_quick = self._kernel.has_narrow_outputs
        return Arithmetic(leaves, self.at(of_element), lambda value: flatten(value, self._groups), is_quick)


code_for.register(SegmentsVariant, SegmentsCode)
