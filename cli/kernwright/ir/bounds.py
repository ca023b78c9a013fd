"""The least and the greatest value that an operation on integers can give."""

from collections.abc import Callable, Sequence
from itertools import product

from kernwright.ir.dtypes import I64, DType
from kernwright.ir.expr import Call, Cast, Const, Expr, Named, walk
from kernwright.ir.poly import Bounds

_BITS = 64
_MONOTONE: dict[str, Callable[..., int]] = {
    "neg": lambda a: -a,
    "invert": lambda a: ~a,
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "min": min,
    "max": max,
    "relu": lambda a: max(a, 0),
    "sign": lambda a: (a > 0) - (a < 0),
    "term for": lambda term, index: term,
    "clamp": lambda a, low, high: min(max(a, low), high),
}


def limits(dtype: DType) -> Bounds:
    return int(dtype.lowest), int(dtype.highest)


def overflows(bounds: Bounds) -> bool:
    return bounds[0] < I64.lowest or bounds[1] > I64.highest


def magnitude(bounds: Bounds) -> int:
    return max(map(abs, bounds))


def reach(node: Expr, operands: Sequence[Bounds]) -> Bounds:
    """Bounds of an integer's true value, which may be past those of i64, from those of its integer operands."""
    whole = limits(node.dtype)
    match node:
        case Const(_, int(value)):
            return value, value
        case Cast() | Named() if node.dtype.highest > 1:
            low, high = (max(whole[0], min(end, whole[1])) for end in operands[0])
            return low, high
        case Call(_, function) if node.dtype.highest > 1:
            return of_call(function, *operands) or whole
    return whole


def bounds_of(value: Expr) -> Bounds:
    """Those of an integer, knowing nothing of sizes and indices."""
    found: dict[Expr, Bounds] = {}
    for node in (each for each in walk(value, into_data=False) if not each.dtype.is_float):
        is_known = all(each in found for each in node.operands)
        wrapped = [limits(I64) if overflows(found[each]) else found[each] for each in node.operands if is_known]
        found[node] = reach(node, wrapped) if is_known else limits(node.dtype)
    return found[value]


def of_call(function: str, *operands: Bounds) -> Bounds | None:
    if function in _MONOTONE:
        return _at_corners(_MONOTONE[function], *operands)
    match function, operands:
        case "where", (_, a, b):
            return _joined(a, b)
        case "place in", _:
            return -1, 2**31 - 1
        case "abs", (a,):
            return 0, magnitude(a)
        case "//", (a, (least, most)):
            if least < 0:
                return -magnitude(a), magnitude(a)
            found = _at_corners(int.__floordiv__, a, (max(least, 1), max(most, 1)))
            return found if least else _joined(found, (0, 0))
        case "%", (_, (least, most)):
            return min(least + 1, 0), max(most - 1, 0)
        case "&", (a, b) if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in operands if low >= 0)
        case "&" | "|" | "^", (a, b):
            top = 1 << max(max(end, ~end) for end in (*a, *b)).bit_length()
            return -top if min(a[0], b[0]) < 0 else 0, top - 1
        case "<<" | ">>", (a, (least, most)):
            shift = int.__lshift__ if function == "<<" else int.__rshift__
            counts = max(least, 0), min(most, _BITS - 1)
            beyond = (0, 0) if function == "<<" else (-(a[0] < 0), 0)
            if counts[0] > counts[1]:
                return beyond
            found = _at_corners(shift, a, counts)
            return found if counts == (least, most) else _joined(found, beyond)
        case "**", (base, (least, most)):
            top = max(magnitude(base) ** min(most, _BITS), 1)
            return 0 if base[0] >= 0 or (least == most and most % 2 == 0) else -top, top
    return None


def _at_corners(function: Callable[..., int], *operands: Bounds) -> Bounds:
    corners = [function(*corner) for corner in product(*operands)]
    return min(corners), max(corners)


def _joined(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])
