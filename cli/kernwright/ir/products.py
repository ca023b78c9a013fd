"""Sums of products, and the table of the MMA instructions that compute them."""

from typing import Literal, NamedTuple, TypeAlias

from kernwright.ir.dtypes import BF16, E4M3, E5M2, E8M0, F16, F32, F64, I4, I8, I64, U4, U8, DType
from kernwright.ir.expr import Call, Cast, Expr, Reduce, cast
from kernwright.ir.reducers import SUM
from kernwright.ir.scales import Scaled, scale_of, scaled, scales, unscaled

Precision: TypeAlias = Literal["f32", "tf32x3", "tf32"]

INSTRUCTION_BYTES = 32  # Of K, in one instruction on tensor cores.


class Mma(NamedTuple):
    """An MMA instruction: one way to multiply and add. All but `fma` run on tensor cores."""

    name: str
    operands: tuple[DType, DType]  # What it takes. A tensor of another dtype is converted on the way.
    term_error: float = 0  # Beyond the rounding of the sum, as a share of the sum of the terms' magnitudes.
    sum_error: float = 0  # Likewise, as a share of the sum.

    @property
    def is_fma(self) -> bool:
        return self.name == "fma"


_HELD_AS = {I4: I8, U4: U8, E8M0: BF16}  # The narrowest operand of an MMA that holds every value.


def is_product(node: Reduce) -> bool:
    return node.reducer is SUM and isinstance(node.value, Call) and node.value.function == "*"


def factors(node: Reduce) -> tuple[Expr, Expr]:
    """A product's two factors, before they are converted to the dtype of the sum, and without their group scales."""
    a, b = (each.value if isinstance(each, Cast) else each for each in map(unscaled, node.value.operands))
    return a, b


def with_factors(node: Reduce, a: Expr, b: Expr) -> Reduce:
    """With these in place of its `factors`. Each keeps the scale of the one that it replaces."""
    pairs = zip((a, b), node.value.operands, strict=True)
    operands = tuple(cast(node.dtype, scaled(new, scale_of(old))) for new, old in pairs)
    return node.over(node.axes, node.value.with_operands(operands))


def all_factors(value: Expr) -> list[Expr]:
    """Of a product of any number of them, however it is bracketed; or else just the value."""
    is_split = isinstance(value, Call) and value.function == "*" and not isinstance(value, Scaled)
    return [factor for operand in value.operands for factor in all_factors(operand)] if is_split else [value]


def mma_for(a: DType, b: DType, total: DType, precision: Precision) -> Mma:
    """The fastest that holds every value of both operands; or one that does not, if `precision` asks for it."""
    a, b = (_HELD_AS.get(each, each) for each in (a, b))
    wider = max(a, b, key=lambda dtype: dtype.bytes)
    if total is F64:
        return Mma("f64", (F64, F64))
    if total is I64:
        return Mma("int8", (a, b)) if {a, b} <= {I8, U8} else Mma("fma", (I64, I64))
    if {a, b} <= {E4M3, E5M2}:
        return Mma("fp8", (a, b), 2.0**-12, 2.0**-8)  # It keeps about 14 bits, over 128 terms at a time.
    if wider.bytes == 1:
        return Mma("f16", (F16, F16))
    if wider in (F16, BF16) and all(each is wider or each.bytes == 1 for each in (a, b)):
        return Mma(wider.name, (wider, wider))
    if {a, b} == {F16, BF16}:
        return Mma("tf32", (F32, F32))
    return Mma("fma" if precision == "f32" else precision, (F32, F32), _TERM_ERRORS[precision])


# tf32 cuts each operand off after 10 bits of fraction. tf32x3 drops the product of the two low parts.
_TERM_ERRORS = {"f32": 0, "tf32": 2.0**-9, "tf32x3": 2.0**-19}


def mma_of(node: Reduce, precision: Precision) -> Mma:
    a, b = factors(node)
    has_whole_groups = scales(node) and all(each.dtype.bytes == 1 and not each.dtype.is_float for each in (a, b))
    return mma_for(a.dtype, b.dtype, I64 if has_whole_groups else node.dtype, precision)
