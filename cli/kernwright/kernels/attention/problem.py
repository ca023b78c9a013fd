"""Sees attention as a batch of matrices: rows of queries that share their keys, and columns of values."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from kernwright.ir.dtypes import F32, DType
from kernwright.ir.expr import Axis, Call, Const, Expr, Named, Read, Reduce, reads, reductions, walk
from kernwright.ir.lengths import Span
from kernwright.ir.poly import ONE, ZERO, Atom, Factor, Poly, apply, product, total
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import Sizes
from kernwright.plan.attention import MASKED, Attention, as_attention
from kernwright.plan.costs import as_read, call_instructions
from kernwright.plan.reductions import MARK
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.tiling import Group
from kernwright.plan.work import Work, by_stride

MMA_K = 16
_MOST_WARP_COLUMNS = 256  # Wider values are shared out evenly among warps.


@dataclass(frozen=True)
class Problem:
    attention: Attention
    batch: Group
    rows: Group  # Those that bound the keys are the slowest, so that a tile's rows have nearly the same bounds.
    columns: Group
    keys: Group
    head: Group
    live: Span
    score: Expr  # Of a key within those bounds, in terms of `product`;
    scale: Expr | None  # times this, which a block's rows and keys share.
    head_width: int  # The most elements of a query,
    value_width: int  # and of a value, each rounded up to the K of an MMA.
    sizes: Ranges = field(compare=False)

    @property
    def work(self) -> Work:
        return self.attention.work

    @property
    def query(self) -> Read:
        return self.attention.query

    @property
    def key(self) -> Read:
        return self.attention.key

    @property
    def value(self) -> Read:
        return self.attention.value

    @property
    def product(self) -> Reduce:
        return self.attention.softmax.product

    @property
    def weight_dtype(self) -> DType:
        return self.attention.dtype

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.batch, self.rows, self.columns, self.keys, self.head

    @property
    def has_start(self) -> bool:
        return self.live.start != ZERO

    @cached_property
    def bounded_rows(self) -> tuple[Axis, ...]:
        """The rows' axes along which the live keys change."""
        return self._moving(self.live.names)

    @property
    def ends_with_longest(self) -> bool:
        """Whether later rows are likely to have more keys, as under a causal mask."""
        return bool(self._moving(self.live.stop.names))

    @cached_property
    def may_have_gaps(self) -> bool:
        """Whether a key that is dead for all of a tile's rows may lie between two live ones."""
        if not (self._moving(self.live.start.names) and self._moving(self.live.stop.names)):
            return False
        (axis, *others), bounds = self.bounded_rows, [each.bound for each in self.live.limits]
        is_steady = not others and not any(each.rest and axis.name in each.rest.names for each in bounds)
        return not (is_steady and all(each.poly.stride(axis.name) in (ZERO, ONE) for each in bounds))

    @cached_property
    def mean_keys(self) -> Poly:
        """Those of a middle row."""
        return self._live_keys({name: extent // 2 for name, extent in self.work.axes})

    def most_keys(self, sizes: Sizes) -> int:
        """Of the first row, a middle one and the last."""
        ends = ({name: (extent - 1) * is_last for name, extent in self.work.axes} for is_last in (0, 1))
        return int(max(each.evaluate(sizes) for each in (self.mean_keys, *map(self._live_keys, ends))))

    def _live_keys(self, row: dict[str, Poly]) -> Poly:
        return self._simpler(self.live.live_terms.substitute(row))

    def live_bytes(self, work: Work) -> Poly:
        """What a launch that does this work moves, with each element once and counted `as_read`."""
        reach = self.mean_keys + product(axis.extent for axis in self.bounded_rows) - 1  # Of the rows that share keys.
        extents = {**dict(work.all_axes), self.keys.axes[0].name: self._simpler(apply("min", reach, self.keys.extent))}

        def size(element: Read) -> Poly:
            return product(extent for name, extent in extents.items() if name in element.names) * element.dtype.bytes

        others = {node.tensor for node in reads(self.score, into_reductions=False) if not node.data}
        read = total([*map(size, (self.query, self.key, self.value)), *(x.span * x.dtype.bytes for x in others)])
        return as_read(read, total(size(element) for element, _ in work.stores))

    def _simpler(self, value: Poly) -> Poly:
        """Without each `min` and `max` that the sizes' bounds settle."""

        def settled(factor: Factor) -> Poly:
            if not (isinstance(factor, Atom) and factor.operator in ("min", "max")):
                return Poly.of(factor)
            return self.sizes.extreme(factor.operator, self._simpler(factor.left), self._simpler(factor.right))

        return value.map_factors(settled)

    @cached_property
    def score_instructions(self) -> int:
        """Roughly, those of one score's expression."""
        return call_instructions(walk(self.score, into_reductions=False), for_function=5)

    @cached_property
    def score_loads(self) -> int:
        """The operands of a score that change from key to key."""
        return sum(self.keys.axes[0].name in node.names for node in reads(self.score, into_reductions=False))

    def unpacked(self) -> "Problem":
        """The same with only the longest axis as rows, and the heads of a group in the batch."""
        longest = max(self.rows.axes, key=lambda axis: axis.extent.constant or 2**31, default=None)
        others = tuple(axis for axis in self.rows.axes if axis != longest)
        rows = tuple(axis for axis in self.rows.axes if axis == longest)
        return replace(self, batch=Group("batch", self.batch.axes + others), rows=Group("row", rows))

    def description(self) -> list[str]:
        scale = ", and their scale joins the exponent" * bool(self.scale)
        bounds = "tiles of keys outside the mask's bounds are skipped, and only those at its edges are masked"
        return [
            f"rows {self.rows}, columns {self.columns}, keys {self.keys}, batch {self.batch}".replace(MARK, ""),
            f"scores stay in registers{scale}; the weights are rounded to {self.weight_dtype}",
            *[bounds] * bool(self.live.limits),
        ]

    def _moving(self, names: frozenset[str]) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.rows.axes if axis.name in names)


def recognise(request: Request) -> Problem:
    attention, kernel = as_attention(request.work), request.kernel
    assert attention
    softmax = attention.softmax
    live, rest = softmax.bounds(request.work.axes, kernel)
    rows = by_stride(attention.rows, attention.query, request.assumptions.typical)
    rows = tuple(sorted(rows, key=lambda axis: axis.name not in live.names))
    groups = (
        Group("batch", attention.batch),
        Group("row", rows),
        Group("column", attention.columns),
        Group("key", (softmax.keys,)),
        Group("k", (attention.head,)),
    )
    score: Expr
    if rest:
        score, scale = Call(F32, "where", (rest, softmax.live_score, MASKED)), None
    else:
        score, scale = without_scale(softmax.live_score, {axis.name for axis in (*rows, softmax.keys)})
    head, values = (_width(request, each.extent) for each in (groups[4], groups[2]))
    values = power_of_two_above(values) if values > _MOST_WARP_COLUMNS else values
    return Problem(attention, *groups, live, score, scale, head, values, Ranges({}, kernel.size_bounds))


def without_scale(score: Expr, moving: set[str]) -> tuple[Expr, Expr | None]:
    """A score as one factor that changes along these indices, and another that does not."""

    def is_steady(node: Expr) -> bool:
        return moving.isdisjoint(node.names) and not reductions(node)

    match score:
        case Named(_, inner):
            return without_scale(inner, moving)
        case Call(_, "*" | "rounded *", (a, b)) if is_steady(a) or is_steady(b):
            factor, inner = (a, b) if is_steady(a) else (b, a)
            inner, scale = without_scale(inner, moving)
            return inner, Call(F32, "*", (scale, factor)) if scale else factor
        case Call(_, "/", (inner, divisor)) if is_steady(divisor):
            inner, scale = without_scale(inner, moving)
            return inner, Call(F32, "/", (scale or Const(F32, 1.0), divisor))
    return score, None


def _width(request: Request, extent: Poly) -> int:
    """What a tile needs for it. One that is given at launch is assumed to be no more than is typical, if it may be."""
    most, assumptions = max(extent.bounds(request.kernel.size_bounds)[1], 1), request.assumptions
    width = -(-(min(request.typical(extent), most) if assumptions.is_hopeful else most) // MMA_K) * MMA_K
    assumptions.cap(extent, width)
    return width
