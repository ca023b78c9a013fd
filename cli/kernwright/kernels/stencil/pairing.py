"""Windows whose arithmetic gives the same bits on two elements at once, each in half of a word."""

from collections.abc import Sequence

from kernwright.ir.bounds import bounds_of
from kernwright.ir.dtypes import F16, F32, I64, U8
from kernwright.ir.expr import Call, Cast, Const, Expr, Named
from kernwright.kernels.stencil.taps import Tap

_MOST_SUM = 0xFFFF
_MOST_ORDERED = 0x7BFF  # The bits of the largest f16, as which integers are compared.


def rounded_quotient(value: Expr) -> tuple[Expr, int] | None:
    """For a byte that is an integer over an odd constant, and needs no saturation: those two."""
    match value:
        case Cast(dtype, Call(quotient, "/", (Cast(_, dividend), Const(_, divisor)))) if dtype is U8:
            is_plain = quotient is F32 and dividend.dtype is I64 and divisor in range(3, 256, 2)
            if is_plain and bounds_of(dividend)[1] <= U8.highest * divisor:
                return dividend, int(divisor)
    return None


def can_pair(values: Sequence[Expr], vec_size: int) -> bool:
    """Whether each is made of taps alone: sums, means and extremes of u8, or extremes of f16."""
    known: dict[Expr, bool] = {}

    def is_paired(node: Expr) -> bool:
        if node not in known:
            known[node] = _is_exact(node) and all(map(is_paired, node.operands))
        return known[node]

    operands = ((rounded_quotient(value) or (value,))[0] for value in values)
    are_words = all(each.dtype in (U8, F16) and vec_size * each.dtype.bytes % 4 == 0 for each in values)
    return are_words and all(map(is_paired, operands))


def _is_exact(node: Expr) -> bool:
    match node:
        case Tap(dtype):
            return dtype in (U8, F16)
        case Named():
            return True
        case Cast(dtype, value) if value.dtype.is_float:
            return dtype in (F16, F32)
        case Cast(dtype, value):
            return not dtype.is_float and bounds_of(value)[1] <= dtype.highest
        case Call(dtype, "max" | "min"):
            return dtype.is_float or bounds_of(node)[1] <= _MOST_ORDERED
        case Call(dtype, "+"):
            return dtype is I64 and bounds_of(node)[1] <= _MOST_SUM
    return False
