"""Reductions that heed the order of their terms: places, ranks and running sums. Each has one axis.

An indexed reducer's operand is a `term for` call, of the term and of the index that picks the result. So whatever
renames or follows an expression's indices sees that one too.
"""

from kernwright.ir.dtypes import BOOL, I32, I64
from kernwright.ir.expr import Axis, Call, Const, Expr, Position, Reduce, cast, position, reductions
from kernwright.ir.poly import Poly
from kernwright.ir.reducers import ARGMAX, MAX, MIN, Reducer

MOST_PLACES = 2**31  # That 32 bits tell apart from -1.


def indexed_reduction(reducer: Reducer, term: Expr, axis: Axis, index: str) -> Reduce:
    operand = Call(term.dtype, "term for", (term, position(Poly.of(index))))
    return Reduce(I64 if reducer.gives_place else term.dtype, operand, reducer, (axis,))


def indexed(*values: Expr) -> list[Reduce]:
    return [node for node in reductions(*values) if node.reducer.is_indexed]


def term_of(node: Reduce) -> Expr:
    return node.value.operands[0] if node.reducer.is_indexed else node.value


def index_of(node: Reduce) -> Poly:
    """The last place that a running sum takes in, or the rank whose place is wanted."""
    index = node.value.operands[1]
    assert isinstance(index, Position | Const)
    return index.value if isinstance(index, Position) else Poly.of(int(index.value))


def as_extremes(node: Expr, sizes: dict[str, tuple[int, int]]) -> Expr:
    """An `argmax` or `argmin` in terms of `max` and `min`, which every kernel can share out. Other nodes stay.

    A term of 32 bits and its place make one integer, of which the largest is wanted. A wider term takes two passes.
    """
    if not isinstance(node, Reduce) or not node.reducer.gives_place or node.reducer.is_indexed:
        return node
    term, ((index, extent),) = node.value, node.axes
    place, is_max, is_narrow = position(Poly.of(index)), node.reducer is ARGMAX, term.dtype.bytes == 4
    term = cast(I64, term) if term.dtype is I32 else term
    if is_narrow and extent.bounds(sizes)[1] <= MOST_PLACES:
        term = term if is_max else Call(term.dtype, "neg" if term.dtype.is_float else "invert", (term,))
        return Call(I64, "place in", (Reduce(I64, Call(I64, "with place", (term, place)), MAX, node.axes),))
    wins = Call(BOOL, "==", (term, Reduce(term.dtype, term, MAX if is_max else MIN, node.axes)))
    wins = Call(BOOL, "or", (wins, Call(BOOL, "!=", (term, term)))) if term.dtype.is_float else wins
    first = Reduce(I64, Call(I64, "where", (wins, place, position(extent))), MIN, node.axes)
    return Call(I64, "min", (first, position(extent - 1)))
