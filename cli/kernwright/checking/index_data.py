"""Test data for the inputs that feed subscripts and bounds."""

from collections.abc import Callable
from math import ceil, floor, gcd
from typing import Literal

import numpy as np

from kernwright.checking.index_uses import Use
from kernwright.ir.dtypes import DType
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.ptx.memory import Array

Style = Literal["even", "varied", "skewed", "wild", "empty", "short", "same", "tiles"]

STYLES: dict[Style, str] = {
    "even": "evenly spread indices and full lengths",
    "varied": "varied indices",
    "skewed": "one index or row far commoner than the rest",
    "wild": "indices that are out of range",
    "empty": "lengths of zero",
    "short": "lengths of one, two and three",
    "same": "one index throughout",
    "tiles": "indices that each fill a tile, give or take a row, but for the first and the last",
}

_MOST_ENTRIES = 2**24  # Of a table that must not repeat sooner.
_MOST_CHECKED_ENTRIES = 2**20
_MOST_ADDED_TERMS = 2**18  # That rows which are longer than the rest may add to a check.
_SAMPLED_TERMS, _LEAST_LONG = 2**14, 512  # The long row's, where half of all would be more than that.
_LARGEST = 2**53
_TILE = 128
_GOLDEN = 0.6180339887
_GRID = 16  # Floats are multiples of a power of two, with so many between neighbouring integers of the range.


class IndexData:
    """`seeded` gives a generator for some words, and the same one for the same words."""

    def __init__(
        self, name: str, dtype: DType, use: Use, style: Style, seeded: Callable[..., np.random.Generator], tile: int = 0
    ) -> None:
        self._dtype, self._use, self._style, self._seeded, self._tile = dtype, use, style, seeded, tile
        self._generator = seeded(name)
        largest = min(dtype.highest, 2**20 if dtype.is_float and use.high == np.inf else _LARGEST)
        low, high = (min(max(end, -largest, dtype.lowest), largest) for end in (use.low, use.high))
        self._low: float = low if dtype.is_float else ceil(low)
        self._high: float = high if dtype.is_float else max(floor(high), self._low)

    def table(self, tensor: Tensor, sizes: Sizes, count: int) -> Array:
        """Values for the start of its memory, after which they repeat. There are `count`, unless more must differ."""
        whole = min(max(tensor.span_at(sizes), 1), _MOST_ENTRIES if self._style == "even" else _MOST_CHECKED_ENTRIES)
        if self._use.axis is None or not tensor.span_at(sizes):
            return self.values(whole if self._style == "even" else count)
        extent, stride = tensor.shape_at(sizes)[self._use.axis], tensor.strides_at(sizes)[self._use.axis]
        return self._of_rows(extent, min(extent, whole))[np.arange(whole) // max(stride, 1) % extent]

    def values(self, count: int) -> Array:
        role, low, high = self._use.role, self._low, self._high
        if self._style in ("even", "empty") and role not in ("subscript", "compared"):
            return np.array([low if (role == "start") == (self._style == "even") else high])
        if self._style == "short" and role in ("start", "stop"):
            return np.minimum(low + np.arange(1, 4) * (role == "stop"), high)
        if self._style in ("even", "empty"):
            return self._random(count) if self._dtype.is_float else self._distinct(count)
        if self._style in ("same", "tiles") and role == "subscript" and not self._dtype.is_float:
            return self._in_tiles(count) if self._style == "tiles" else self._random(1)
        values = (
            self._random(count)
            if role != "subscript" or self._dtype.is_float
            else np.resize(self._distinct(count), count)
        )
        if role == "start":
            values = values - (values - low) // 2  # So that most come before their stops.
        if role in ("start", "stop") and not self._dtype.is_float:  # Half are at the end of a tile, or next to it.
            beside = values // _TILE * _TILE + self._generator.integers(-1, 2, len(values))
            values = np.where((self._generator.random(len(values)) < 0.5) & (beside > low + 1), beside, values)
            values = np.minimum(values, int(high))
        values = self._mixed(
            values, [low, high, min(low + 1, high), max(high - 1, low)], 1 / 8 if role == "subscript" else 1 / 4
        )
        if self._style == "skewed":
            return self._mixed(values, [values[-1]], 1 / 2)
        return self._mixed(values, self._wild(), 1 / 3, at_least_once=True) if self._style == "wild" else values

    def _random(self, count: int) -> Array:
        low, high = self._low, self._high
        if not self._dtype.is_float:
            return self._generator.integers(int(low), int(high), count, endpoint=True)
        step = 2.0 ** min(np.floor(np.log2(max(high - low, 2.0**-20))) - 10, -np.log2(_GRID))
        found: Array = np.floor(self._generator.uniform(low, high, count) / step) * step
        return found

    def _distinct(self, count: int) -> Array:
        """Each valid value once before any comes again, with neighbours far apart."""
        choices = min(int(self._high - self._low) + 1, 2**38)
        step = next(each for each in range(int(choices * _GOLDEN), choices + 1) if gcd(each, choices) == 1)
        return (np.arange(min(count, choices)) * step + self._generator.integers(choices)) % choices + int(self._low)

    def _in_tiles(self, count: int) -> Array:
        """In no order. The last value to be used takes any that are left over."""
        is_roomy = self._high - self._low >= 2
        ends = np.cumsum(self._tile + np.resize([1, -1, 0], count))
        values = np.minimum(
            np.searchsorted(ends, np.arange(count), "right") + self._low + is_roomy, self._high - is_roomy
        )
        return self._generator.permutation(values)

    def _wild(self) -> list[float]:
        """Some are valid once they are cut to 32 bits. A store to the dtype saturates the rest."""
        low, high, middle = self._low, self._high, (self._low + self._high) // 2
        found = [-1, low - 1, high + 1, 2 * high + 1, -high, 2**31, -(2**31), 2**32 + middle, middle - 2**32, 2**62]
        return found + ([np.nan, np.inf, -np.inf, 1e30, -0.5] if self._dtype.is_float else [2**63 - 1, -(2**63)])

    def _mixed(self, values: Array, others: list[float], share: float, at_least_once: bool = False) -> Array:
        """With each of the others in turn, in place of about that share of the values."""
        count = max(self._generator.binomial(len(values), share), int(at_least_once))
        places = self._generator.permutation(len(values))[:count]
        values[places] = np.resize(self._generator.permutation(np.array(others, values.dtype)), count)
        return values

    def _of_rows(self, extent: int, entries: int) -> Array:
        """The first entries along an axis. Starts, stops and counts of the same rows agree, unless they are wild."""
        role, span = self._use.role, int(self._high - self._low)
        rows, all_rows = (max(each - (role == "offsets"), 1) for each in (entries, extent))
        cuts = self._cuts(rows, total := span * rows // all_rows) + (span - total)  # The last ones are the largest.
        values = np.diff(cuts) if role == "count" else cuts[role == "stop" :][:entries] + int(self._low)
        if self._style == "wild":
            for at in self._generator.integers(len(values), size=min(len(values) // 16 + 1, 2**10)):
                values[at : at + 2] = values[at : at + 2][::-1]  # It decreases, and so the rows beside it overlap.
            affordable = min(_MOST_ADDED_TERMS // max(span * self._use.width, 1) / len(values), 1 / 8)
            values = self._mixed(values, self._wild(), affordable, at_least_once=affordable > 0)
            values[0] = self._dtype.lowest if role != "count" and not self._dtype.is_float else values[0]
        return values

    def _cuts(self, rows: int, total: int) -> Array:
        """Where each row starts, and the last one stops."""
        if self._style == "empty":
            return np.full(rows + 1, total // 2)
        if self._style == "even":
            return np.arange(rows + 1) * (total // rows) + np.arange(rows + 1) * (total % rows) // rows
        generator = self._seeded("rows")
        weights = generator.exponential(size=rows) * (generator.random(rows) < 7 / 8) + 1e-9
        half, width = min(total // 2 + 1, total), max(self._use.width, 1)
        longest = half if half * width <= _MOST_ADDED_TERMS else min(half, max(_SAMPLED_TERMS // width, _LEAST_LONG))
        longest *= self._style == "skewed"
        cuts = np.concatenate([[0], np.rint(np.cumsum(weights) / weights.sum() * (total - longest))]).astype(np.int64)
        cuts[max(rows - 1, 1) :] += longest  # In a row of the last block, which every sample has.
        return cuts
