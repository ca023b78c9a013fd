"""The typing rules of the compute language: what each operation converts its operands to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernwright.ir import reducers
from kernwright.ir.bounds import magnitude, of_call, overflows
from kernwright.ir.dtypes import BOOL, F32, F64, I64, DType
from kernwright.ir.expr import (
    Argument,
    Axis,
    Call,
    Cast,
    Const,
    Expr,
    MultiplyAdd,
    Read,
    Reduce,
    cast,
    is_float_product,
    position,
    read,
    rounded,
    walk,
)
from kernwright.ir.functions import OPERATIONS, Typing
from kernwright.ir.poly import product
from kernwright.ir.tensor import Tensor
from kernwright.spec.integers import Integers

_EXACT_IN_F32 = 2**24
_ON_TRUTHS = {"invert": "not", "&": "and", "min": "and", "|": "or", "max": "or", "^": "!="}


@dataclass
class Arithmetic:
    """Builds typed expressions for a statement whose floats are `real`: f32 or f64."""

    real: DType
    integers: Integers
    in_f64: Mapping[str, Tensor]  # The literal temporaries, at that precision.
    stores_integer: bool = False
    keeps_integers: bool = False  # If so, an integer of over 24 bits makes each float operation that it meets f64.
    _casts: set[Expr] = field(default_factory=set)  # Those that the spec wrote, to f32.

    def number(self, value: int | float) -> Expr:
        if isinstance(value, bool):
            return Const(BOOL, int(value))
        return Const(self.real if isinstance(value, float) else I64, value)

    def call(self, name: str, *arguments: Expr) -> Expr:
        are_truths = all(each.dtype is BOOL for each in arguments[name == "where" :])
        match name, arguments:
            case "neg", (Const(dtype, value),) if dtype is not BOOL:
                return Const(dtype, -value)
            case "round" | "floor" | "ceil" | "trunc", (value,) if not value.dtype.is_float:
                return self.convert(I64, value)
            case "**", (base, exponent):
                return self._power(base, exponent)
            case "//", (value, Call(_, "<<", (Const(_, 1), count))) if not value.dtype.is_float:
                if self.integers.bounds(arguments[1])[0] > 0:
                    return self.call(">>", value, count)
            case "where", (test, a, b) if are_truths:
                return self._truth(self.call(name, test, self.convert(I64, a), b))
            case _ if are_truths and name in _ON_TRUTHS:
                name = _ON_TRUTHS[name]
        typing = OPERATIONS[name].typing
        if typing is Typing.LOGIC:
            return Call(BOOL, name, tuple(map(self._truth, arguments)))
        condition = (self._truth(arguments[0]),) if typing is Typing.CHOICE else ()
        numbers = arguments[len(condition) :]
        is_float = typing is Typing.FLOAT or any(each.dtype.is_float for each in numbers)
        common = self._float(*numbers) if is_float else I64
        converted = condition + tuple(self.convert(common, number) for number in numbers)
        if name == "+" and not any(isinstance(each, Call) and each.function == "neg" for each in converted):
            # A difference is left rounded, so that it is 0 where the other side is the same product, made elsewhere.
            for side in (side for side in (1, 0) if is_float_product(converted[side])):
                return MultiplyAdd(common, name, converted, side)
        return Call(BOOL if typing is Typing.COMPARISON else common, name, converted)

    def reduce(self, name: str, value: Expr, axes: tuple[Axis, ...]) -> Expr:
        reducer, finish = reducers.REDUCTIONS[name]
        if isinstance(value, Call) and value.function == "rounded *":  # A cast to its own dtype leaves it a product.
            value = Call(value.dtype, "*", value.arguments)
        common = self._float(value) if value.dtype.is_float else I64
        state = Reduce(common, self.convert(common, value), reducer, axes)
        result: Expr = finish(self.call, state, position(product(axis.extent for axis in axes)))
        return self.call(">", result, self.number(0)) if reducer.selects and value.dtype is BOOL else result

    def widened(self, value: Expr, to_float: bool = False) -> Expr:
        """At the precision at which it is computed with."""
        return self.convert(self._float(value) if to_float or value.dtype.is_float else I64, value)

    def cast(self, dtype: DType, value: Expr) -> Expr:
        """One that the spec writes."""
        result = rounded(value) if value.dtype is dtype else self.stored(dtype, value)
        if dtype is F32:
            self._casts.add(result)
        return result

    def stored(self, dtype: DType, value: Expr) -> Expr:
        if isinstance(value, Read) and value.dtype is BOOL and dtype is not BOOL:
            value = Cast(BOOL, value)  # In memory, any byte but zero is true.
        return cast(dtype, self._unwrapped(value) if dtype.is_float else value)

    def temporary(self, value: Expr) -> Expr:
        """What a temporary holds of it."""
        return self._unwrapped(value) if isinstance(value, Reduce) and not self.keeps_integers else value

    def convert(self, dtype: DType, value: Expr) -> Expr:
        if isinstance(value, Const) and not value.dtype.is_float:
            if not dtype.is_float:
                return Const(dtype, value.value)
            if abs(value.value) <= _EXACT_IN_F32:
                return Const(dtype, float(value.value))
        if dtype is F64 and value.dtype is F32:
            value = self.literal_in_f64(value) or value
        return self.stored(dtype, value)

    def literal_in_f64(self, root: Expr) -> Expr | None:
        """The same at that precision, if it is made only of literals, sizes, indices and literal temporaries."""
        found: dict[Expr, Expr] = {}
        for node in walk(root):
            dtype, operands = F64 if node.dtype is F32 else node.dtype, tuple(found[each] for each in node.operands)
            match node:
                case Read(_, tensor, subscripts) if tensor.name in self.in_f64:
                    found[node] = read(self.in_f64[tensor.name], subscripts)
                case Read() | Argument():
                    return None
                case _ if node in self._casts:
                    return None
                case Cast():
                    found[node] = cast(dtype, *operands)
                case _:
                    found[node] = node.with_operands(operands).with_dtype(dtype)
        return found[root]

    def _float(self, *numbers: Expr) -> DType:
        """The precision at which these are computed with."""
        if self.keeps_integers and any(each.dtype is F64 or self._is_wide(each) for each in numbers):
            return F64
        return self.real

    def _is_wide(self, value: Expr) -> bool:
        return not value.dtype.is_float and magnitude(self.integers.bounds(value)) > _EXACT_IN_F32

    def is_power(self, value: Expr) -> bool:
        """Whether it is an integer that `**` had a part in."""
        return value.dtype is I64 and self.integers.has_power(value)

    def _unwrapped(self, value: Expr) -> Expr:
        """For one that is to be a float: a sum or a product of powers that may overflow is a float from the start."""
        if not (self.is_power(value) and self.integers.may_wrap(value)):
            return value
        dtype = self._float(value)
        match value:
            case Call(_, "+" | "-" | "*" | "neg" as name, arguments):
                return self.call(name, *(self.convert(dtype, each) for each in arguments))
            case Reduce(_, term, reducers.SUM, axes):
                return self.reduce("sum", self.convert(dtype, term), axes)
        return value

    def _power(self, base: Expr, exponent: Expr) -> Expr:
        dtype = self._float(base, exponent)
        if not (base.dtype.is_float or exponent.dtype.is_float):
            bases, exponents = (self.integers.bounds(each) for each in (base, exponent))
            if exponents[0] >= 0 and (self.stores_integer or not overflows(of_call("**", bases, exponents) or bases)):
                result = self._integer_power(self.convert(I64, base), self.convert(I64, exponent))
                self.integers.powers.add(result)
                return result
            dtype = F64 if self.keeps_integers else dtype
        base, exponent = self.convert(dtype, base), self.convert(dtype, exponent)
        match base, exponent:
            case _, Const(_, 2 | 3 as count):
                return self._repeated(base, count)
            case Const(_, 2), _:
                return self.call("exp2", exponent)
        return Call(dtype, "**", (base, exponent))

    def _integer_power(self, base: Expr, exponent: Expr) -> Expr:
        match base, exponent:
            case Const(_, int(number)), Const(_, int(count)):
                return Const(I64, (pow(number, count, 2**64) + 2**63) % 2**64 - 2**63)
            case _, Const(_, 2 | 3 as count):
                return self._repeated(base, count)
            case Const(_, int(number)), _ if number > 1 and number.bit_count() == 1:
                places = Call(I64, "*", (Const(I64, number.bit_length() - 1), exponent)) if number > 2 else exponent
                if not self.integers.may_wrap(places):
                    return Call(I64, "<<", (Const(I64, 1), places))
        return Call(I64, "**", (base, exponent))

    @staticmethod
    def _repeated(base: Expr, count: float) -> Expr:
        square = Call(base.dtype, "*", (base, base))
        return square if count == 2 else Call(base.dtype, "*", (square, base))

    def _truth(self, value: Expr) -> Expr:
        return value if value.dtype is BOOL else self.call("!=", value, self.number(0))


def fits(value: int | float, real: DType) -> bool:
    """Whether a literal is within the range of the type that it takes."""
    if isinstance(value, int):
        return abs(value) <= I64.highest
    return math.isfinite(value) and (real is not F32 or abs(value) < 2.0**128 - 2.0**103)
