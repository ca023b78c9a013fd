"""The expressions that the attention kernels' templates ask for."""

from collections.abc import Iterable

from kernwright.emit.expressions import InVector
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import PRODUCT, Text
from kernwright.emit.variant_code import Site, VariantCode, code_for
from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Call, Const, Expr, Read, position, reductions, walk
from kernwright.ir.lengths import index_bounds
from kernwright.ir.poly import ZERO, Poly
from kernwright.kernels.attention.problem import without_scale
from kernwright.kernels.attention.quick_scores import capped, ramps, simplified
from kernwright.kernels.attention.variant import AttentionTiling, AttentionVariant
from kernwright.plan.reductions import MARK
from kernwright.plan.tiling import Group, Side, flatten
from kernwright.plan.transfer import Access, Epilogue


class AttentionCode(VariantCode):
    """In a tile, a position is a `row`, a `key` or a `column`; or `k`, along a query or a key."""

    variant: AttentionVariant

    def __init__(self, variant: AttentionVariant, site: Site) -> None:
        super().__init__(variant, site)
        problem = self._problem = variant.problem
        self.key_type = "int" if fits_int(problem.keys.extent.bounds(site.kernel.size_bounds)) else "int64_t"
        self.moving_loads = [each for each in variant.score_loads if each.varies_with(problem.keys)]
        self.steady_loads = [each for each in variant.score_loads if each not in self.moving_loads]
        rate = problem.attention.softmax.rate
        self.rate = "" if rate == 1 else f", {rate!r}"  # OnlineSoftmax's second argument.

    @staticmethod
    def plain(element: Read) -> str:
        return str(element).replace(MARK, "")

    def block_number(self, side: Side) -> str:
        number, tiling = super().block_number(side), self.variant.tiling
        if side is self.variant.rows and isinstance(tiling, AttentionTiling) and tiling.is_reversed:
            return f"({use('ceil_div')}({self.extent_of(side)}, kBlockRows) - 1 - {number})"
        return number

    def in_tile(self, key: str = "key", column: str = "column") -> Integers:
        scope = self.positions(row="first_row + row", key=f"first_key + {key}", column=column)
        scope.define(self._problem.head.symbol, Text("k"), (0, 2 * self._problem.head_width))
        return scope

    def in_steps(self, access: Access, along: Group, own: str) -> str:
        """Its address as a step from that of a row's position `own`, so that steps become immediates, if it can be."""
        stride = access.offset.stride(along.symbol)
        if stride is None or stride == ZERO or access.mask or access.offset.data or access.element.tensor.is_packed:
            return ""
        steps = self.positions(row="first_row + row", **{along.role: f"{along.role} - {own}"})
        step = steps.integer(stride * Poly.of(along.symbol)).text.within(PRODUCT)
        return f"{use('kept')}({self.in_tile(**{along.role: own}).address(access)}) + {step}"

    def spelt(self, *values: Expr) -> tuple[list[str], *tuple[str, ...]]:
        """The statements that must come first, and then each value, in a tile."""
        statements, texts = self.speller(self.in_tile(), {}).values(values)
        return statements, *texts

    def bounds(self) -> tuple[list[str], *tuple[str, ...]]:
        """Likewise for the start and the stop of a row's live keys."""
        return self.spelt(position(self._problem.live.start), position(self._problem.live.stop))

    def score_arithmetic(self, scores: str) -> list[str]:
        """For element e of a lane's pair j in its row i."""
        problem, own, key = self._problem, f"{scores}[i][2 * j + e]", self._problem.keys.axes[0].name
        inner = capped(problem.score, problem.scale)
        score, factor = without_scale(inner, {key}) if inner else (problem.score, None)
        score, leaves = simplified(score), _held(self.variant.score_loads) | {problem.product: own}
        first = self.in_tile(key="score_layout.own_column")  # Only the first of a lane's row needs converting.
        for node, ramp, slope in ramps(score, key, index_bounds(problem.work.all_axes, self._kernel.size_bounds)):
            step = f"{slope} * (j * ScoreLayout::kVectorStep + e)"
            leaves[node] = f"{use('add')}(float({first.text(flatten(ramp, problem.groups))}), float({step}))"
        speller = self.speller(self.in_tile(key="key + e"), leaves, _quotients([score], {key}))
        statements, texts = speller.values([score, factor or Const(F32, 1.0)] if inner else [score])
        value = f"{use('scaled_tanh')}({', '.join(texts)})" if inner else texts[0]
        return [*statements, f"{own} = {value};"]

    def epilogue_arithmetic(self) -> list[str]:
        """For element e of a lane's vector j in its row i."""
        epilogue, weighted = self.variant.epilogue, self._problem.attention.weighted
        leaves = _held(epilogue.loads) | {weighted: "weighted[i][j * kVecSize + e]"}
        return self._stored(epilogue, self.in_tile(column="column + e"), leaves)

    def row_arithmetic(self) -> list[str]:
        epilogue = self.variant.row_epilogue
        return self._stored(epilogue, self.in_tile(), {x.element: f"{x.name}_in.at[0]" for x in epilogue.loads})

    def _stored(self, epilogue: Epilogue, scope: Integers, leaves: dict[Expr, str]) -> list[str]:
        attention, values = self._problem.attention, [value for _, value in epilogue.stores]
        leaves = leaves | {attention.softmax.row_max: "softmax.row_max[i]", attention.softmax.total: "softmax.total[i]"}
        quotients = _quotients(values, {axis.name for axis in attention.columns})
        return self.speller(scope, leaves, quotients).statements(self.results(epilogue.stores))


def _held(loads: Iterable[Access]) -> dict[Expr, str]:
    return {each.element: str(InVector(f"{each.name}_held(i, j)", "0" if each.is_uniform else "e")) for each in loads}


def _quotients(values: list[Expr], along: set[str]) -> list[Expr]:
    """Those of a product's results by one divisor for a whole row, whose reciprocal is then taken once."""
    calls = (node for node in walk(*values, into_reductions=False) if isinstance(node, Call) and node.dtype is F32)
    divisions = ((node, *node.arguments) for node in calls if node.function == "/")
    return [node for node, a, b in divisions if reductions(a) and along & a.names and not along & b.names]


code_for.register(AttentionVariant, AttentionCode)
