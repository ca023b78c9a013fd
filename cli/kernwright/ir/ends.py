"""The least and the greatest value of an integer expression, in terms of sizes. `bounds` has them as numbers."""

from collections.abc import Sequence

from kernwright.ir.dtypes import I64
from kernwright.ir.expr import Call, Cast, Expr, Position, Reduce
from kernwright.ir.ordered import index_of
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.ranges import Ranges

Ends = tuple[Poly, Poly]

_MOST_WEIGHT = 40  # The launcher may have to test them.


def ends_of(node: Expr, operands: Sequence[Ends | None], ranges: Ranges) -> Ends | None:
    """Given those of its operands, where None is for a float. It is None where sizes say no more than numbers would."""
    if isinstance(node, Position):
        return ranges.ends(node.value)
    if isinstance(node, Reduce):
        return _of_reduction(node, ranges)
    known = [each for each in operands if each]
    if len(known) < len(operands) or node.dtype.highest <= 1:
        return None
    if isinstance(node, Cast):
        return _of_cast(node, known[0], ranges)
    found = _of_call(node.function, known, ranges) if isinstance(node, Call) else None
    return found if found and max(end.weight for end in found) <= _MOST_WEIGHT else None


def _of_reduction(node: Reduce, ranges: Ranges) -> Ends | None:
    """A place is -1 only where there are too few terms for its rank."""
    if not node.reducer.gives_place:
        return None
    last, rank = node.axes[0].extent - 1, ranges.ends(index_of(node))[1] if node.reducer.is_indexed else ZERO
    return ranges.extreme("max", ranges.extreme("min", last - rank, ZERO), -ONE), last


def _of_cast(node: Cast, value: Ends, ranges: Ranges) -> Ends | None:
    if node.dtype is I64 and node.value.dtype.highest <= I64.highest:
        return value
    lowest, highest = Poly.of(int(node.dtype.lowest)), Poly.of(int(min(node.dtype.highest, I64.highest)))
    return _of_call("clamp", [value, (lowest, lowest), (highest, highest)], ranges)


def _of_call(function: str, operands: Sequence[Ends], ranges: Ranges) -> Ends | None:
    extreme = ranges.extreme
    match function, operands:
        case "+", [a, b]:
            return a[0] + b[0], a[1] + b[1]
        case "-", [a, b]:
            return a[0] - b[1], a[1] - b[0]
        case "neg", [a]:
            return -a[1], -a[0]
        case "*", [a, b] if ranges.never_negative(a[0]) and ranges.never_negative(b[0]):
            return a[0] * b[0], a[1] * b[1]
        case "min" | "max", [a, b]:
            return extreme(function, a[0], b[0]), extreme(function, a[1], b[1])
        case "relu", [a]:
            return extreme("max", a[0], ZERO), extreme("max", a[1], ZERO)
        case "clamp", [a, low, high]:
            least, most = (extreme("min", extreme("max", a[end], low[end]), high[end]) for end in (0, 1))
            return least, most
        case "where", [_, a, b]:
            return extreme("min", a[0], b[0]), extreme("max", a[1], b[1])
        case "abs", [a] if ranges.never_negative(a[0] - int(I64.lowest) - 1):
            return ZERO, extreme("max", -a[0], a[1])
        case "%", [a, b] if ranges.never_negative(b[0]):
            last = extreme("max", b[1] - 1, ZERO)
            return ZERO, extreme("min", a[1], last) if ranges.never_negative(a[0]) else last
        case "//", [a, (divisor, most)] if divisor == most and ranges.never_negative(divisor - ONE):
            return a[0] // divisor, a[1] // divisor
    return None
