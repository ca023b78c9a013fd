"""Sees a step as attention: a product, a softmax of its scores, and a product with those weights.

`fusion/attention.py` has put the math in terms of three reductions along the keys, which one pass can keep up to date.
In a row with no live key they are -inf, 0 and 0:

    row_max  = online max(score)                   score = where(mask, live score, -inf), or just the live score
    total    = online sum(weight)                  weight = exp((score - row_max) * rate)
    weighted = online sum(f16(weight) * value)

The step's stores are any expressions of the three. Those that lack `weighted` may lack its columns too.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf

from kernwright.ir.assuming import assuming
from kernwright.ir.dtypes import BOOL, E4M3, E5M2, F32, I8, U8, DType
from kernwright.ir.expr import Axis, Call, Const, Expr, Read, Reduce, cast, reductions, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Span, index_bounds, limits
from kernwright.ir.products import factors, is_product
from kernwright.ir.reducers import ONLINE_MAX, ONLINE_SUM
from kernwright.plan.work import Work, free_axes

MASKED = Const(F32, -inf)
OF_A_BYTE = (E4M3, E5M2, I8, U8)  # Keys and values may have these, which 16-bit floats hold exactly.


@dataclass(frozen=True)
class Softmax:
    """One along the keys, of scores that hold one product."""

    row_max: Reduce
    rate: float = 1.0  # Positive.

    @classmethod
    def of(cls, keys: Axis, mask: Expr | None, live_score: Expr) -> "Softmax":
        score = Call(F32, "where", (mask, live_score, MASKED)) if mask else live_score
        return cls(Reduce(F32, score, ONLINE_MAX, (keys,)))

    @property
    def keys(self) -> Axis:
        return self.row_max.axes[0]

    @property
    def mask(self) -> Expr | None:
        """True for a live key. It does not hold the product."""
        match self.row_max.value:
            case Call(_, "where", (mask, _, other)) if other is MASKED and not reductions(mask):
                return mask
        return None

    @property
    def live_score(self) -> Expr:
        """An f32, in terms of `product`. It may still be -inf, as where a bias is."""
        return self.row_max.value.operands[1] if self.mask else self.row_max.value

    @property
    def product(self) -> Reduce:
        """Of a query and a key, along one index."""
        return reductions(self.row_max.value)[-1]

    @property
    def query(self) -> Expr:
        return next(each for each in factors(self.product) if self.keys.name not in each.names)

    @property
    def key(self) -> Expr:
        return next(each for each in factors(self.product) if self.keys.name in each.names)

    @property
    def weight(self) -> Expr:
        return self.power(self.row_max.value, self.row_max)

    def power(self, score: Expr, base: Expr) -> Expr:
        distance = Call(F32, "-", (score, base))
        return Call(F32, "exp", (distance if self.rate == 1 else Call(F32, "*", (distance, Const(F32, self.rate))),))

    @property
    def total(self) -> Reduce:
        return Reduce(F32, self.weight, ONLINE_SUM, (self.keys,))

    def weighted(self, dtype: DType, value: Expr) -> Reduce:
        term = Call(F32, "*", (cast(F32, cast(dtype, self.weight)), cast(F32, value)))
        return Reduce(F32, term, ONLINE_SUM, (self.keys,))

    def bounds(self, axes: tuple[Axis, ...], kernel: Kernel) -> tuple[Span, Expr | None]:
        """The keys outside which the mask is false, in terms of these axes; and what is left of it between them."""
        if not (mask := self.mask):
            return Span((self.keys,), ()), None
        every = limits([mask], (self.keys,), index_bounds((*axes, self.keys), kernel.size_bounds))
        own = tuple(each for each in every if assuming(mask, {each.test: not each.holds}) is Const(BOOL, 0))
        rest = assuming(mask, {each.test: each.holds for each in own})
        return Span((self.keys,), own), None if rest is Const(BOOL, 1) else rest


def softmax_of(node: Reduce) -> Softmax:
    """The one to which an online reduction belongs."""
    if node.reducer is ONLINE_MAX:
        return Softmax(node)
    weight = factors(node)[0].operands[0] if value_of(node) else node.value
    match weight.operands[0]:
        case Call(_, "*", (Call(_, "-", (_, Reduce() as row_max)), Const(_, rate))):
            return Softmax(row_max, rate)
    return Softmax(reductions(weight)[-1])


def value_of(node: Reduce) -> Expr | None:
    """What an online reduction takes a weighted sum of, if it does."""
    return factors(node)[1] if node.reducer is ONLINE_SUM and getattr(node.value, "function", "") == "*" else None


def online(*values: Expr) -> list[Reduce]:
    return [node for node in reductions(*values) if node.reducer in (ONLINE_MAX, ONLINE_SUM)]


@dataclass(frozen=True)
class Attention:
    """The query is f16 or bf16. The key has its dtype, or one of a byte; the value likewise that of the weights.

    Any of the three may be gathered, or read past an edge as zeros (`plan/edges.py`).
    """

    work: Work
    softmax: Softmax
    weighted: Reduce
    query: Read
    key: Read
    value: Read

    @property
    def dtype(self) -> DType:
        """That to which the weights are rounded."""
        return factors(self.weighted)[0].dtype

    @property
    def head(self) -> Axis:
        """The index along which a query meets a key."""
        return self.softmax.product.axes[0]

    @cached_property
    def columns(self) -> tuple[Axis, ...]:
        """The axes that the values have, and the scores lack."""
        scores = self.softmax.row_max.names
        return tuple(axis for axis in free_axes(self.value, self.work.axes) if axis.name not in scores)

    @cached_property
    def batch(self) -> tuple[Axis, ...]:
        """The other axes along which the keys or the values change."""
        names = self.key.names | self.value.names
        return tuple(axis for axis in self.work.axes if axis.name in names and axis not in self.columns)

    @cached_property
    def rows(self) -> tuple[Axis, ...]:
        """The queries that share their keys and values: tokens, and the heads of a group."""
        return tuple(axis for axis in self.work.axes if axis not in self.batch + self.columns)


def fits_attention(work: Work) -> bool:
    """Whether it is attention, or stores only what a row's `row_max` and `total` give, and so may join that step."""
    own = online(*work.values)
    softmax = softmax_of(own[-1])
    return bool(as_attention(work)) or set(work.reductions) <= {softmax.row_max, softmax.total, softmax.product}


def as_attention(work: Work) -> Attention | None:
    """None unless all its reductions belong to one attention, whose operands are in memory."""
    sums = [node for node in online(*work.values) if value_of(node)]
    if len(sums) != 1 or work.adds:
        return None
    softmax = softmax_of(sums[0])
    if not is_product(softmax.product) or set(work.reductions) - {
        *sums,
        softmax.row_max,
        softmax.total,
        softmax.product,
    }:
        return None
    query, key, value = softmax.query, softmax.key, value_of(sums[0])
    if not (isinstance(query, Read) and isinstance(key, Read) and isinstance(value, Read)):
        return None
    found = Attention(work, softmax, sums[0], query, key, value)
    whole = [free_axes(element, work.axes) for element, _ in work.stores]
    is_by_rows = all(own in (work.axes, tuple(x for x in work.axes if x not in found.columns)) for own in whole)
    return found if found.columns and is_by_rows else None


def may_attend(kernel: Kernel) -> bool:
    """A quick test, which spares most kernels the derivation."""
    nodes = list(walk(*(statement.value for statement in kernel.statements)))
    has_exp = any(isinstance(node, Call) and node.function in ("exp", "exp2") for node in nodes)
    return has_exp and sum(isinstance(node, Reduce) and is_product(node) for node in nodes) > 1
