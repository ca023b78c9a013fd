"""What applying scales to the sums of groups adds to a product's error bound."""

from functools import reduce

import numpy as np

from kernwright.checking.intervals import Interval, widened
from kernwright.checking.numbers import stored
from kernwright.ir.dtypes import F32

ROUNDING = 3 * 2.0**-F32.precision  # Of a term: the scales' product is rounded, where it would have been the term's.
_LEAST = 2.0 ** (F32.min_exponent - F32.precision + 1)


class GroupScales:
    """A group's sum and the product of its scales may leave the range of f32 where the terms do not, or the reverse."""

    def __init__(self) -> None:
        self._largest = [np.zeros(1)] * 4  # Along K: of each operand, and of each one's scale.

    def add(self, a: Interval, b: Interval, a_scale: Interval, b_scale: Interval) -> None:
        sizes = (np.maximum(abs(each.low), abs(each.high)).max(-1) for each in (a, b, a_scale, b_scale))
        self._largest = [np.maximum(*pair, dtype=float) for pair in zip(self._largest, sizes, strict=True)]

    def allowed_for(self, value: Interval, count: int) -> Interval:
        """`value` is that of the sum of `count` terms as they are written."""
        a, b, a_scale, b_scale = self._largest
        partial = [count * a * b, a_scale * b_scale, a * a_scale, b * b_scale]  # In either bracketing.
        has_nan = np.isnan(sum(self._largest))
        may_overflow = (reduce(np.fmax, partial + self._largest) > F32.highest / 2) & ~has_nan
        underflow = np.nan_to_num(_LEAST * count * sum(partial), posinf=0)
        is_exact = (value.low == value.high) & (underflow < 2.0**-F32.precision)  # Its terms are whole numbers.
        low, high = widened(value, 0, np.where(is_exact, 0, underflow))
        return Interval(stored(F32, low, np.floor), stored(F32, high, np.ceil)).forgetting(may_overflow, F32)
