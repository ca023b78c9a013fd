"""The expressions that `ordered/ranking.cu.j2` asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic, Leaves
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.text import Text
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import I32
from kernwright.ir.expr import Call, Expr, Read, Reduce, cast, reductions, rewrite
from kernwright.ir.ordered import term_of
from kernwright.ir.products import is_product
from kernwright.ir.reducers import ARGTOPK
from kernwright.kernels.ordered.ranking import RankingVariant
from kernwright.kernels.ordered.rows import RowsCode
from kernwright.plan.tiling import flatten
from kernwright.plan.work import free_axes


class Short(NamedTuple):
    """A reduction that each warp makes for itself. Its loop's variable is `k`."""

    name: str
    reducer: str
    type: str
    extent: int
    is_running: bool
    statements: list[str]  # Those that come before its term.
    parts: list[str]  # Its term; or the factors, if a sum takes their product unrounded.


@dataclass(frozen=True, eq=False)
class _InShared(Call):
    """An element of a row's array in shared memory. Its argument is the index, which `spelling` has a hole for."""

    spelling: str


class _Arithmetic(Arithmetic):
    def _call(self, node: Call) -> Text:
        if isinstance(node, _InShared):
            return Text(node.spelling.format(self._texts[node.arguments[0]].code))
        return super()._call(node)


class RankingCode(RowsCode):
    variant: RankingVariant

    def __init__(self, variant: RankingVariant, site: Site) -> None:
        super().__init__(variant, site)
        self._work = site.step.work
        self._names: dict[object, str] = {}
        for node in self._short(self._work.values):
            self._names[self._identity(node)] = unused(node.reducer.name, set(self._names.values()))

    @staticmethod
    def _identity(node: Reduce) -> object:
        """A running sum is made once, at however many places it is read."""
        return node.reducer, node.axes, term_of(node)

    def _short(self, values: Sequence[Expr]) -> list[Reduce]:
        return list(
            {self._identity(node): node for node in reductions(*values) if node.reducer is not ARGTOPK}.values()
        )

    def shorts(self, before: bool) -> list[Short]:
        """The reductions that the ranking needs; or else the others."""
        needed = [self._identity(node) for node in self._short([self.variant.ranking.term])]
        return [
            self._spelt(node) for node in self._short(self._work.values) if (self._identity(node) in needed) == before
        ]

    def _spelt(self, node: Reduce) -> Short:
        ((index, extent),), scope = node.axes, self._row_scope()
        scope.define(index, Text("k"), (0, (extent.constant or 1) - 1))
        parts = node.value.operands if node.dtype.is_float and is_product(node) else [term_of(node)]
        statements, texts = self._speller(scope).values([*map(self._plain, parts)])
        name, reducer = self._names[self._identity(node)], f"{use(node.reducer.cuda)}<{node.dtype.cuda}>"
        return Short(name, reducer, node.dtype.cuda, extent.constant or 0, node.reducer.is_indexed, statements, texts)

    def _plain(self, value: Expr) -> Expr:
        """With each place and each running sum read from shared memory."""

        def held(node: Expr) -> Expr:
            if not (isinstance(node, Reduce) and node.reducer.is_indexed):
                return node
            index = (self._plain(node.value.operands[1]),)
            if node.reducer is ARGTOPK:
                return cast(node.dtype, _InShared(I32, "place", index, "best.place({})"))
            return _InShared(node.dtype, "cumsum", index, self._names[self._identity(node)] + "_of[row][{}]")

        return rewrite(value, held, into_reductions=False)

    def _row_scope(self) -> Integers:
        return self.positions(**({"result": "first_result + row"} if self.variant.results.span > 1 else {}))

    def _speller(self, scope: Integers, operands: Leaves | None = None) -> Arithmetic:
        """Only the ranked terms lie along the tiling's groups."""
        groups = [self.variant.results.group, *[self.variant.terms.group] * (operands is not None)]
        nodes = (node for node in self._work.reductions if not node.reducer.is_indexed)
        leaves: Leaves = {node: f"{self._names[self._identity(node)]}_so_far.at[0]" for node in nodes}
        quick = self._kernel.has_narrow_outputs
        return _Arithmetic({**leaves, **(operands or {})}, scope, lambda value: flatten(value, groups), quick)

    def term_and_place(self) -> tuple[list[str], list[str]]:
        """The statements that come first, and then those of element e of vector u."""
        return self._speller(self.at(True), self.operands).values(
            [*map(self._plain, self.variant.ranking.term_and_place)]
        )

    def _rank_scope(self) -> Integers:
        scope = self._row_scope()
        for side in self.variant.tiling.sides[1:]:
            for name, extent in side.group.axes:
                scope.define(name, Text(side.group.role), (0, extent.bounds(scope.bounds)[1] - 1))
        return scope

    def _address(self, element: Read) -> str:
        return self._rank_scope().pointer(element.tensor, flatten(element.offset, [self.variant.results.group]))[1:]

    @property
    def candidates(self) -> list[str]:
        """Where the key and the place of this `rank` go."""
        return [*map(self._address, self.variant.candidates)]

    def storing(self, by_rank: bool) -> list[str]:
        """Computes every output that has an element for each rank, or else for each row; and then stores them."""
        stores = [
            each for each in self._work.stores if bool(free_axes(each.element, self.variant.ranking.ranks)) == by_rank
        ]
        names = [
            f"{element.tensor.name.lstrip('_0123456789') or 'tensor'}{n if len(stores) > 1 else ''}_out"
            for n, (element, _) in enumerate(stores)
        ]
        results = [
            (f"const {e.dtype.cuda} {name}", self._plain(value)) for name, (e, value) in zip(names, stores, strict=True)
        ]
        lines = self._speller(self._rank_scope()).statements(results)
        return lines + [f"{self._address(element)} = {name};" for name, (element, _) in zip(names, stores, strict=True)]


code_for.register(RankingVariant, RankingCode)
