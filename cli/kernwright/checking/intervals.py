"""Interval arithmetic that holds every result a correct kernel may give.

Where each step is exact, as it is on small integers, the interval is one number and equality is demanded.
"""

from functools import reduce
from itertools import product
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from kernwright.checking.numbers import stored, unit_in_last_place, wide_dtype
from kernwright.ir.dtypes import BOOL, E8M0, F32, F64, DType
from kernwright.ir.functions import OPERATIONS, QUICK_ERROR, Typing
from kernwright.ir.products import Mma
from kernwright.ir.reducers import Reducer
from kernwright.ptx.memory import Array

_SELECTING = ("neg", "abs", "relu", "min", "max", "clamp", "round", "floor", "ceil", "trunc", "sign")  # Exact.
_ROUNDED = ("+", "-", "*", "rounded *")  # These give the nearest number, so one expression has one value.
_POLES = {"/": 1, "//": 1, "rsqrt": 0, "**": 0}  # The argument whose zero gives an infinity of its own sign.
_SUM_ERROR = 2  # c in c * sqrt(K) * 2^-24 * sum |a| |b|. Not yet calibrated on hardware.


class Interval(NamedTuple):
    """NaN at both ends demands NaN. From -inf to inf nothing is known, and even NaN is allowed."""

    low: Array
    high: Array

    @staticmethod
    def exactly(values: Array) -> "Interval":
        return Interval(values, values)

    @staticmethod
    def between(low: Array, high: Array) -> "Interval":
        """With one array for both ends if they are equal, which spares most of the work on it."""
        return Interval(low, low if ((low == high) | (low != low)).all() else high)

    @property
    def is_unknown(self) -> Array:
        if self.low is self.high or self.low.dtype.kind != "f":
            return np.zeros(1, bool)
        return (self.low == -np.inf) & (self.high == np.inf)

    def holds(self, values: Array) -> Array:
        both_nan = (values != values) & (self.low != self.low)
        return ((self.low <= values) & (values <= self.high)) | both_nan | self.is_unknown

    def forgetting(self, where: Array, dtype: DType) -> "Interval":
        if not where.any():
            return self
        ends = (-np.inf, np.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
        low, high = (np.array(end, wide_dtype(dtype)) for end in ends)
        return Interval(np.where(where, low, self.low), np.where(where, high, self.high))


def convert(dtype: DType, value: Interval) -> Interval:
    if value.low is value.high:
        return Interval.exactly(stored(dtype, value.low))
    if dtype is BOOL:
        return call("!=", BOOL, [value, Interval.exactly(np.zeros(1, value.low.dtype))], quick=False)
    is_open = value.is_unknown | ((value.low < 0) & (value.high >= 0) if dtype is E8M0 else False)  # A negative is NaN.
    return Interval(stored(dtype, value.low), stored(dtype, value.high)).forgetting(is_open, dtype)


def call(name: str, dtype: DType, arguments: list[Interval], quick: bool) -> Interval:
    """Between its turning points a function is monotone, so its extremes lie at those or at the ends."""
    function = OPERATIONS[name]
    if function.typing is Typing.CHOICE:
        return _choose(dtype, *arguments)
    is_exact = all(each.low is each.high for each in arguments)
    points = [[each.low] if each.low is each.high else [*each] for each in arguments]
    if not is_exact:
        points[0] += [np.clip(point, *arguments[0]) for point in function.turning_points + (0,) * (name == "**")]
    corners = list(product(*points))
    if function.typing is Typing.COMPARISON and not is_exact:
        meeting = np.clip(arguments[1].low, *arguments[0])
        corners.append((meeting, np.clip(meeting, *arguments[1])))
    results = [function.numpy(np, *corner).astype(wide_dtype(dtype), copy=False) for corner in corners]
    value = Interval(reduce(np.minimum, results), reduce(np.maximum, results))
    if dtype.is_float and name in _ROUNDED:
        value = _nearest(dtype, value)
    elif dtype.is_float and name not in _SELECTING:
        if name in ("sin", "cos") and not is_exact:  # A crest may lie between the ends.
            value = widened(value, 0, np.minimum((arguments[0].high - arguments[0].low) ** 2 / 8, 2))
        if name == "//":  # Its steps round, and a large quotient shows that.
            value = widened(value, (np.abs(value.low) >= 2.0 ** (dtype.precision - 3)) * 2.0 ** (2 - dtype.precision))
        value = _with_error(name, dtype, value, arguments, quick)
        if name in _POLES:  # Intervals do not keep the sign of a zero.
            value = value.forgetting((arguments[_POLES[name]].low == 0) & np.isinf(value.low), dtype)
    return value if is_exact else value.forgetting(_is_unknowable(name, arguments, results), dtype)


def _nearest(dtype: DType, value: Interval) -> Interval:
    low = stored(dtype, value.low)
    return Interval.exactly(low) if value.low is value.high else Interval.between(low, stored(dtype, value.high))


def unrounded_product(dtype: DType, a: Interval, b: Interval) -> Interval:
    """As a multiply-add takes it. In f64 a product of f32 is exact."""
    value = call("*", F64, [a, b], quick=False)
    if dtype is F32:
        return value
    overflows = (np.isinf(value.low) | np.isinf(value.high)) & np.isfinite(a.low) & np.isfinite(b.low)
    return _with_error("*", F64, value, [a, b], quick=False).forgetting(overflows, F64)


def multiply_add(name: str, dtype: DType, a: Interval, b: Interval, addend: Interval) -> Interval:
    """The addend plus or minus a product that is not rounded."""
    total = call(name, F64, [addend, unrounded_product(dtype, a, b)], quick=False)
    return _nearest(F32, widened(total, 2.0**-52)).forgetting(total.is_unknown, F32) if dtype is F32 else total


def _choose(dtype: DType, condition: Interval, a: Interval, b: Interval) -> Interval:
    if all(each.low is each.high for each in (condition, a, b)):
        return Interval.exactly(np.where(condition.low, a.low, b.low))
    is_open = condition.low != condition.high
    low = np.where(is_open, np.minimum(a.low, b.low), np.where(condition.low, a.low, b.low))
    high = np.where(is_open, np.maximum(a.high, b.high), np.where(condition.low, a.high, b.high))
    return Interval(low, high).forgetting(is_open & (low != low), dtype)


def _is_unknowable(name: str, arguments: list[Interval], results: list[Array]) -> Array:
    """Where an argument is unknown, or its interval straddles a pole, a jump or the edge of the domain."""
    first, *others = (result != result for result in results)
    found: Array = reduce(np.logical_or, (each != first for each in others))
    for each in arguments:
        found = found | each.is_unknown
    if results[0].dtype.kind == "i" and name not in ("min", "max", "clamp", "relu", "<", "<=", ">", ">=", "==", "!="):
        is_open = reduce(np.logical_or, (each.low != each.high for each in arguments))
        is_large = reduce(np.logical_or, (np.abs(end.astype(float)) >= 2**31 for each in arguments for end in each))
        # It may wrap between the ends; and bits and powers do not follow the order of their operands.
        found = found | (is_open & (is_large | (name in ("&", "|", "^", "<<", ">>", "**"))))
    if name == "atan2":  # It jumps across the negative x axis.
        y, x = arguments
        is_open = (y.low != y.high) | (x.low != x.high)
        found = found | (is_open & (y.low <= 0) & (y.high >= 0) & (x.low <= 0))
    if name in ("/", "//", "%"):
        divisor = arguments[1]
        found = found | ((divisor.low <= 0) & (divisor.high >= 0) & (divisor.low != divisor.high))
    if name == "%":
        quotients = np.broadcast_arrays(*(a // b for a in arguments[0] for b in arguments[1]))
        found = found | (np.min(quotients, 0) != np.max(quotients, 0))
        is_open = (arguments[0].low != arguments[0].high) | (arguments[1].low != arguments[1].high)
        found = found | (is_open & (np.abs(quotients[0]) >= 2**50))
    if name == "**":  # A negative base has a power only at the integers.
        found = found | ((arguments[0].low < 0) & (arguments[1].low < arguments[1].high))
    return found


def _with_error(name: str, dtype: DType, value: Interval, arguments: list[Interval], quick: bool) -> Interval:
    """Widens by the function's error and rounds outward."""
    function = OPERATIONS[name]
    ulps, epsilon = function.ulps, 2.0 ** (1 - dtype.precision)
    relative, absolute = QUICK_ERROR if quick and function.quick and dtype is F32 else (0, function.absolute * epsilon)

    are_whole = dtype is not F32 and reduce(np.logical_and, (x == np.rint(x) for each in arguments for x in each))

    first = arguments[0]
    is_exact = (first.low == first.high) & function.is_exact(np, first.low) if function.is_exact else None

    def moved(end: Array, sign: int) -> Array:
        if ulps or dtype is not F32:
            unit = unit_in_last_place(dtype, end)
            error = ulps * unit + relative * np.abs(end) + absolute if ulps else 0.0
            if dtype is not F32:  # The reference itself rounds here, except on integers.
                error = 2 * error + unit * ~(are_whole & (end == np.rint(end)) & (np.abs(end) < 2**53))
            end = np.where(np.isfinite(end), end + sign * error * (1 if is_exact is None else ~is_exact), end)
        return stored(dtype, end, np.ceil if sign > 0 else np.floor)

    return Interval.between(moved(value.low, -1), moved(value.high, 1))


class SumOfProducts:
    """Adds up products along the last axis, a part of that axis at a time."""

    def __init__(self, dtype: DType, mma: Mma) -> None:
        self._dtype = dtype
        self._mma = mma
        self._count = 0
        self._sum = self._magnitude = self._finite_magnitude = self._spread = np.zeros(1, wide_dtype(dtype))
        self._first = self._last = np.zeros(1)  # The magnitudes of the end terms.
        self._partial_sums = np.zeros(1)  # Added up, as they would be in order. Whole numbers are left out.
        self._is_whole = True
        self._has_nan = np.zeros(1, bool)  # Whether some factor is certain to be NaN.

    def add(self, a: Interval, b: Interval, count: int) -> None:
        if not self._dtype.is_float and a.low is a.high and b.low is b.high:
            self._sum = self._sum + _contract(a.low, b.low, count)
            return
        (a_middle, a_radius), (b_middle, b_radius) = map(centred, (a, b))
        a_size, b_size = np.abs(a_middle), np.abs(b_middle)
        if count:
            self._first = self._first if self._count else a_size[..., 0] * b_size[..., 0]
            self._last = a_size[..., -1] * b_size[..., -1]
        largest = 2**5 if self._mma.term_error else np.inf  # Such MMAs are exact only on small numbers.
        self._is_whole &= all(np.array_equal(x, np.rint(x).clip(-largest, largest)) for x in (a_middle, b_middle))
        if not self._is_whole:
            shorter, longer = sorted((a_middle, b_middle), key=np.size)
            own = _contract(shorter * np.arange(count, 0, -1), longer, count)
            self._partial_sums = self._partial_sums + count * self._sum + own
        self._count += count
        self._sum = self._sum + _contract(a_middle, b_middle, count)
        magnitude = _contract(a_size, b_size, count)
        self._magnitude = self._magnitude + magnitude
        if not np.isfinite(magnitude).all():
            magnitude = _contract(np.nan_to_num(a_size, posinf=0), np.nan_to_num(b_size, posinf=0), count)
        self._finite_magnitude = self._finite_magnitude + magnitude
        if a_radius.any():
            self._spread = self._spread + _contract(a_radius, b_size + b_radius, count)
        if b_radius.any():
            self._spread = self._spread + _contract(a_size, b_radius, count)
        if np.isnan(self._sum).any():
            self._has_nan = self._has_nan | np.isnan(a.low).any(-1) | np.isnan(b.low).any(-1)

    def repeat(self, times: int) -> None:
        """As if all that has been added so far had been added so many times."""
        self._count, self._finite_magnitude = self._count * times, self._finite_magnitude * times
        self._sum, self._magnitude, self._spread = (x * times for x in (self._sum, self._magnitude, self._spread))

    def result(self) -> Interval:
        dtype, size = self._dtype, np.abs(self._sum)
        if not dtype.is_float:
            if not self._count:
                return Interval.exactly(self._sum)
            value = Interval(stored(dtype, self._sum - self._spread), stored(dtype, self._sum + self._spread))
            return value.forgetting(size + self._magnitude + self._spread >= 2**52, dtype)
        is_exact = self._is_whole & (self._magnitude <= 2**dtype.precision) & (self._spread == 0)
        if is_exact.all():
            return Interval.exactly(self._sum)
        standing_out = np.fmax(np.maximum(self._first, self._last) - 16 * self._magnitude / max(self._count, 1), 0)
        error = sum_error(dtype, self._count, self._magnitude, size + standing_out)
        error = np.fmax(error, 2.0**-dtype.precision * np.abs(np.nan_to_num(self._partial_sums, posinf=0, neginf=0)))
        error = error + self._mma.term_error * self._magnitude + self._mma.sum_error * size
        error = error + self._count * 2.0**dtype.min_exponent * (self._magnitude > 0)  # Each term may underflow.
        error = np.where(is_exact | ~np.isfinite(self._sum), 0, error + self._spread)
        value = Interval(stored(dtype, self._sum - error, np.floor), stored(dtype, self._sum + error, np.ceil))
        is_lost = ~np.isfinite(self._spread + self._sum * 0) & (self._spread != 0)
        may_overflow = self._finite_magnitude + self._spread > dtype.highest / 2  # In some order of the terms.
        return value.forgetting((is_lost | may_overflow) & ~self._has_nan, dtype)


class Extreme:
    """Finds the largest or the least along the last axis, a part of that axis at a time. Nothing is rounded."""

    def __init__(self, dtype: DType, reducer: Reducer) -> None:
        self._dtype = dtype
        self._choose = reducer.numpy(np)
        self._value = Interval.exactly(np.array([reducer.identity(dtype)], wide_dtype(dtype)))
        self._is_unknown = np.zeros(1, bool)

    def add(self, terms: Interval) -> None:
        self._is_unknown = self._is_unknown | terms.is_unknown.any(-1)
        pairs = zip(self._value, terms, strict=True)
        self._value = Interval(*(self._choose(so_far, self._choose.reduce(end, -1)) for so_far, end in pairs))

    def result(self) -> Interval:
        return Interval.between(*self._value).forgetting(self._is_unknown, self._dtype)


def widened(value: Interval, relative: Array | float, absolute: Array | float = 0) -> Interval:
    low, high = (np.where(np.isfinite(end), np.abs(end) * relative + absolute, 0) for end in value)
    return Interval(value.low - low, value.high + high)


def sum_error(dtype: DType, count: Array | int, magnitude: Array, size: Array) -> Array:
    """Rounding errors that cancel grow as sqrt(K). Those of truncation, or of equal terms, add up.

    Partial sums are half of `size` on average. A large term that comes first is in them all, and so counts twice.
    """
    reference_too = 1 if dtype is F32 else 2  # In f64, the reference rounds as much as the kernel.
    return reference_too * 2.0**-dtype.precision * (_SUM_ERROR * count**0.5 * magnitude + count / 2 * size)


def with_first_term(value: Interval, total: Interval, term: Interval, count: int) -> Interval:
    """`value` is `term` plus a `total` of `count` products. This allows for each having been added to the term."""
    size = np.maximum(np.abs(term.low), np.abs(term.high))
    is_exact = (total.low == total.high) & (total.low == np.rint(total.low)) & (size < 2**23)
    is_exact = is_exact & (term.low == np.rint(term.high)) & (np.abs(value.low) < 2**23)
    if is_exact.all():
        return value
    error = np.where(is_exact | ~np.isfinite(size), 0, sum_error(F32, count, size, 2 * size))
    value = Interval(stored(F32, value.low - error, np.floor), stored(F32, value.high + error, np.ceil))
    return value.forgetting(np.isfinite(size) & (size > F32.highest / 4), F32)  # A partial sum may overflow.


def centred(value: Interval) -> tuple[Array, Array]:
    if value.low is value.high:
        return value.low.astype(float, copy=False), np.zeros((1,) * value.low.ndim)
    low, high = value.low / 2, value.high / 2  # Their sum or difference could overflow.
    radius = np.where(value.high > value.low, high - low + 2.0**-1073, 0)  # Halving rounds a subnormal.
    return np.where(value.low == value.high, value.low, low + high), radius


def _contract(a: Array, b: Array, count: int) -> Array:
    """Sums a * b over a last axis of `count`. Dropping the axes of length 1 lets einsum reach BLAS."""
    rank = max(a.ndim, b.ndim)
    a, b = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (a, b))
    a, b = (np.broadcast_to(x, (*x.shape[:-1], count)) for x in (a, b))
    shape = tuple(map(max, a.shape[:-1], b.shape[:-1]))
    letters = [
        "".join(ascii_letters[n] for n, extent in enumerate(each) if extent > 1)
        for each in (a.shape[:-1], b.shape[:-1], shape)
    ]
    a, b = (x.reshape(*(extent for extent in x.shape[:-1] if extent > 1), count) for x in (a, b))
    return np.einsum("{}Z,{}Z->{}".format(*letters), a, b, optimize=True).reshape(shape)
