"""Finds what can be spared of a score's expression, which a kernel computes for every query and key."""

from collections.abc import Iterator, Mapping

from kernwright.ir.dtypes import F32, I64
from kernwright.ir.expr import Call, Cast, Const, Expr, MultiplyAdd, is_float_product, rewrite, walk
from kernwright.ir.linear import LinearForms
from kernwright.ir.poly import Bounds, Poly

_MOST_CAP = 256  # `scaled_tanh`'s error is absolute, so a larger factor would make it show.
_MOST_DIVISOR = 2.0**64
_MOST_SLOPE = 2**12  # Then a tile's steps are exact in f32.


def simplified(score: Expr) -> Expr:
    """With products for quotients by numbers, fused with sums; and `abs` outside a conversion, where it is free."""

    def change(node: Expr) -> Expr:
        match node:
            case Call(_, "/", (value, Const(_, number))) if (
                node.dtype is F32 and 1 / _MOST_DIVISOR < abs(number) < _MOST_DIVISOR
            ):
                return Call(F32, "*", (value, Const(F32, 1 / number)))
            case Cast(_, Call(_, "abs", (value,))) if node.dtype is F32 and value.dtype is I64:
                return Call(F32, "abs", (Cast(F32, value),))
            case Call(_, "+" | "-" as sign, operands) if not isinstance(node, MultiplyAdd):
                sides = (side for side in ((1, 0) if sign == "+" else (1,)) if is_float_product(operands[side]))
                return next((MultiplyAdd(node.dtype, sign, operands, side) for side in sides), node)
        return node

    return rewrite(score, change, into_reductions=False, into_data=False)


def capped(score: Expr, scale: Expr | None) -> Expr | None:
    """The `x` of a score that is `cap * tanh(x)`, for a modest cap."""
    is_modest = scale is None or (isinstance(scale, Const) and abs(scale.value) <= _MOST_CAP)
    return score.arguments[0] if is_modest and isinstance(score, Call) and score.function == "tanh" else None


def ramps(score: Expr, key: str, bounds: Mapping[str, Bounds]) -> Iterator[tuple[Expr, Poly, int]]:
    """Each float that is a linear function of the key, as a distance is; that function; and its slope."""
    forms = LinearForms({key}, bounds)
    for node in walk(score, into_reductions=False, into_data=False):
        if isinstance(node, Cast) and node.dtype is F32 and node.value.dtype is I64 and forms.moves(node):
            form = forms.difference(node.value, Const(I64, 0))
            stride = form.poly.stride(key) if form and not form.rest else None
            if form and stride and stride.constant and abs(stride.constant) <= _MOST_SLOPE:
                yield node, form.poly, stride.constant
