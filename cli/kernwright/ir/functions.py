"""The table of elementwise operators and functions: typing, CUDA form, NumPy form and accuracy.

NumPy forms take the module as their first argument, so that generating code never imports it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Typing(Enum):
    NUMBER = auto()  # Integers if all arguments are, or else floats.
    FLOAT = auto()
    BITS = auto()  # Takes only integers.
    COMPARISON = auto()  # Takes numbers, gives a truth value.
    LOGIC = auto()
    CHOICE = auto()  # A truth value, then two numbers.


@dataclass(frozen=True)
class Function:
    arity: int
    typing: Typing
    numpy: Callable[..., Any]
    cuda: str  # A function's name, overloaded for each type; or an operator's symbol.
    precedence: int = 0  # C++'s, for an operator: the higher, the tighter. 0 for a function, or one on bits.
    ulps: float = 0  # Error of the CUDA form beyond rounding, in units in the last place.
    absolute: float = 0  # More error, in units in the last place of 1.
    turning_points: tuple[float, ...] = ()  # Where it stops falling and starts to rise.
    quick: str = ""  # An f32 form within QUICK_ERROR, for kernels whose outputs are all narrower.
    integer: str = ""  # The form for integers, where it is another.
    is_exact: Callable[..., Any] | None = None  # Where it has no error after all; in NumPy.


QUICK_ERROR = (2.0**-16, 2.5e-7)  # Relative, absolute.


def _sigmoid(np: Any, x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _each(np: Any, function: Callable[[float], float], x: Any) -> Any:
    return np.fromiter(map(function, np.ravel(x).tolist()), float).reshape(np.shape(x))


def _gelu(np: Any, x: Any) -> Any:
    share = 0.5 * _each(np, math.erfc, -x * math.sqrt(0.5))
    return np.where(share == 0, 0.0, x * share)


def _gelu_tanh(np: Any, x: Any) -> Any:
    return x * _sigmoid(np, math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _count(np: Any, n: Any) -> Any:
    """NumPy shifts every bit out when the count is 64."""
    return np.where((n < 0) | (n > 64), 64, n)


def _power(np: Any, a: Any, b: Any) -> Any:
    """An interval's end may be a negative exponent, which no integer power has."""
    return np.power(a, b if b.dtype.kind == "f" else np.maximum(b, 0))


def _high_part(np: Any, x: Any) -> Any:
    half_unit = np.uint32(0x1000) * ((np.abs(x) >= 2.0**-126) & (np.abs(x) < float.fromhex("1.ffep127")))
    nearest = ((np.asarray(x, np.float32).view(np.uint32) + half_unit) & 0xFFFFE000).view(np.float32)
    return np.where(np.isfinite(x), nearest, np.copysign(1, x))


def order_key(np: Any, x: Any) -> Any:
    """Integers of the same width, in the order in which `argmax` takes these floats: with one zero, and NaN on top."""
    size = np.abs(np.where(x != x, np.inf, x)).view(f"i{x.itemsize}") + (x != x)
    return np.where(x < 0, -size, size)


def _with_place(np: Any, term: Any, place: Any) -> Any:
    key = order_key(np, term.astype(np.float32)) if term.dtype.kind == "f" else term
    return key.astype(np.int64) << 32 | ~place & 0xFFFFFFFF


_NUMBER, _FLOAT, _BITS, _COMPARISON, _LOGIC, _CHOICE = Typing

OPERATORS = {
    "neg": Function(1, _NUMBER, lambda np, a: -a, "-", 9),
    "not": Function(1, _LOGIC, lambda np, a: np.logical_not(a), "!", 9),
    "*": Function(2, _NUMBER, lambda np, a, b: a * b, "*", 8),
    "/": Function(2, _FLOAT, lambda np, a, b: a / b, "/", 8),
    "+": Function(2, _NUMBER, lambda np, a, b: a + b, "+", 7),
    "-": Function(2, _NUMBER, lambda np, a, b: a - b, "-", 7),
    "invert": Function(1, _BITS, lambda np, a: ~a, "~", 9),
    "<<": Function(2, _BITS, lambda np, a, b: a << _count(np, b), "<<", integer="shift_left"),
    ">>": Function(2, _BITS, lambda np, a, b: a >> _count(np, b), ">>", integer="shift_right"),
    "&": Function(2, _BITS, lambda np, a, b: a & b, "&"),
    "^": Function(2, _BITS, lambda np, a, b: a ^ b, "^"),
    "|": Function(2, _BITS, lambda np, a, b: a | b, "|"),
    "<": Function(2, _COMPARISON, lambda np, a, b: a < b, "<", 5),
    "<=": Function(2, _COMPARISON, lambda np, a, b: a <= b, "<=", 5),
    ">": Function(2, _COMPARISON, lambda np, a, b: a > b, ">", 5),
    ">=": Function(2, _COMPARISON, lambda np, a, b: a >= b, ">=", 5),
    "==": Function(2, _COMPARISON, lambda np, a, b: a == b, "==", 5),
    "!=": Function(2, _COMPARISON, lambda np, a, b: a != b, "!=", 5),
    "and": Function(2, _LOGIC, lambda np, a, b: np.logical_and(a, b), "both"),
    "or": Function(2, _LOGIC, lambda np, a, b: np.logical_or(a, b), "either"),
    "rounded *": Function(2, _FLOAT, lambda np, a, b: a * b, "mul"),
    "high part": Function(1, _FLOAT, _high_part, "high_part"),
    "small to float": Function(1, _FLOAT, lambda np, x: x.astype(np.float32), "small_to_float"),
    "is -inf": Function(1, _LOGIC, lambda np, x: x == -np.inf, "is_minus_infinity"),
    "with place": Function(2, _NUMBER, _with_place, "with_place"),
    "place in": Function(1, _NUMBER, lambda np, both: (~both).astype(np.int32), "packed_place"),
    "term for": Function(2, _NUMBER, lambda np, term, index: term, ""),
    "//": Function(2, _NUMBER, lambda np, a, b: a // b, "float_floor_divide", integer="floor_divide"),
    "%": Function(2, _NUMBER, lambda np, a, b: a % b, "float_remainder", integer="floor_remainder"),
    "**": Function(2, _FLOAT, _power, "pow", ulps=4, integer="integer_power"),
}

# The errors of CUDA's own functions are those in its programming guide; the rest are sums of them.
FUNCTIONS = {
    "relu": Function(1, _NUMBER, lambda np, x: np.maximum(x, 0), "relu"),
    "gelu": Function(
        1, _FLOAT, _gelu, "gelu", ulps=8, absolute=1, turning_points=(-0.7517915,), quick="quick_gelu"
    ),
    "gelu_tanh": Function(
        1, _FLOAT, _gelu_tanh, "gelu_tanh", ulps=8, absolute=1, turning_points=(-0.7524614,),
        quick="quick_gelu_tanh",
    ),
    "silu": Function(
        1, _FLOAT, lambda np, x: x * _sigmoid(np, x), "silu", ulps=4, absolute=2.0**-90,
        turning_points=(-1.2784645,), quick="quick_silu",
    ),
    "sigmoid": Function(1, _FLOAT, _sigmoid, "sigmoid", ulps=4, absolute=2.0**-100, quick="quick_sigmoid"),
    "tanh": Function(1, _FLOAT, lambda np, x: np.tanh(x), "tanh", ulps=2, quick="quick_tanh"),
    "exp": Function(1, _FLOAT, lambda np, x: np.exp(x), "exp", ulps=2),
    "log": Function(1, _FLOAT, lambda np, x: np.log(x), "log", ulps=1),
    "exp2": Function(
        1, _FLOAT, lambda np, x: np.exp2(x), "power_of_two", ulps=2, is_exact=lambda np, x: x == np.rint(x)
    ),
    "log2": Function(
        1, _FLOAT, lambda np, x: np.log2(x), "binary_log", ulps=1, is_exact=lambda np, x: np.frexp(x)[0] == 0.5
    ),
    "expm1": Function(1, _FLOAT, lambda np, x: np.expm1(x), "expm1", ulps=1),
    "log1p": Function(1, _FLOAT, lambda np, x: np.log1p(x), "log1p", ulps=1),
    "erf": Function(1, _FLOAT, lambda np, x: _each(np, math.erf, x), "erf", ulps=2),
    "sqrt": Function(1, _FLOAT, lambda np, x: np.sqrt(x), "sqrt"),
    "rsqrt": Function(1, _FLOAT, lambda np, x: 1 / np.sqrt(x), "rsqrt", ulps=2),
    "sin": Function(1, _FLOAT, lambda np, x: np.sin(x), "sin", ulps=2),
    "cos": Function(1, _FLOAT, lambda np, x: np.cos(x), "cos", ulps=2),
    "atan2": Function(2, _FLOAT, lambda np, y, x: np.arctan2(y, x), "atan2", ulps=3),
    "sign": Function(1, _NUMBER, lambda np, x: np.sign(x), "signum"),
    "abs": Function(1, _NUMBER, lambda np, x: np.abs(x), "abs", turning_points=(0,)),
    "round": Function(1, _FLOAT, lambda np, x: np.rint(x), "rint"),
    "floor": Function(1, _FLOAT, lambda np, x: np.floor(x), "floor"),
    "ceil": Function(1, _FLOAT, lambda np, x: np.ceil(x), "ceil"),
    "trunc": Function(1, _FLOAT, lambda np, x: np.trunc(x), "trunc"),
    "min": Function(2, _NUMBER, lambda np, a, b: np.minimum(a, b), "minimum"),
    "max": Function(2, _NUMBER, lambda np, a, b: np.maximum(a, b), "maximum"),
    "clamp": Function(3, _NUMBER, lambda np, x, low, high: np.minimum(np.maximum(x, low), high), "clamp"),
    "where": Function(3, _CHOICE, lambda np, condition, a, b: np.where(condition, a, b), "where"),
}  # fmt: skip

OPERATIONS = OPERATORS | FUNCTIONS

# The forms for two f16 or two bf16, with the same NaN and signed zeros as in f32; `emit/packed.py` says where they give
# the same bits. A truth value is a mask. Bytes have none: CUDA's take 10 to 16 instructions for a word.
ON_PAIRS = {
    "+": "__hadd2_rn", "-": "__hsub2_rn", "*": "__hmul2_rn", "rounded *": "__hmul2_rn",
    "neg": "__hneg2", "abs": "__habs2",
    "min": "__hmin2_nan", "max": "__hmax2_nan", "relu": "pair_relu", "clamp": "pair_clamp",
    "<": "__hlt2_mask", "<=": "__hle2_mask", ">": "__hgt2_mask", ">=": "__hge2_mask",
    "==": "__heq2_mask", "!=": "__hneu2_mask",
    "not": "~", "and": "both_masks", "or": "either_mask", "where": "pair_where",
}  # fmt: skip
