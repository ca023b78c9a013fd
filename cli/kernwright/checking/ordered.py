"""The reference for the reductions that heed order: the places that may have a rank, and running sums."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kernwright.checking.intervals import Interval, centred, sum_error
from kernwright.checking.numbers import stored
from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Reduce
from kernwright.ir.functions import order_key
from kernwright.ir.reducers import ARGMIN
from kernwright.ptx.memory import Array

_TERMS_AT_ONCE = 2**19
_MOST_CONTENDERS = 2**16  # Where more terms than this may have one of the ranks, any place is accepted.


class Terms(NamedTuple):
    """Those of some rows. `at` gives them for the rows' indices, each a column, and for a row of places."""

    at: Callable[[Mapping[str, Array], Array], Interval]
    extent: int
    period: int  # After which they repeat; or else `extent`.


def ordered_reduction(node: Reduce, terms: Terms, outer: Mapping[str, Array], index: Array) -> Interval:
    """`outer` has the indices that pick each result's row, and `index` its rank or its last place."""
    rows, row = _distinct(outer)
    row, index = np.broadcast_arrays(row, index)
    if not row.size:
        return Interval.exactly(np.zeros(row.shape, float if node.dtype.is_float else np.int64))
    height = int(row.max()) + 1

    def parts(stop: int) -> Iterator[tuple[Array, Interval]]:
        step = max(_TERMS_AT_ONCE // height, 1)
        for start in range(0, stop, step):
            places = np.arange(start, min(start + step, stop))
            value = terms.at(rows, places[None])
            low, high = (np.broadcast_to(end, (height, len(places))) for end in value)
            yield places, Interval(low, low if value.low is value.high else high)

    if not node.reducer.gives_place:
        times, rest = np.divmod(index, terms.period)
        return _running_sums(node.dtype, parts(terms.period if times.any() else int(rest.max()) + 1), row, times, rest)
    ranks = int(index.max()) + 1
    found = _places(parts(min(terms.extent, ranks * terms.period)), height, ranks, node.reducer is ARGMIN)
    low, high = (end[row, index] for end in found or (np.zeros((height, ranks), np.int64),) * 2)
    return Interval.between(low, high if found else high + terms.extent - 1)


def _distinct(outer: Mapping[str, Array]) -> tuple[dict[str, Array], Array]:
    """Each combination of these indices once; and for each result, the number of its own."""
    if not outer:
        return {}, np.zeros(1, np.int64)
    arrays = np.broadcast_arrays(*outer.values())
    lows = [each.min(initial=0) for each in arrays]
    from_zero = [each - low for each, low in zip(arrays, lows, strict=True)]
    numbers = np.ravel_multi_index(from_zero, [each.max(initial=0) + 1 for each in from_zero])
    _, first, row = np.unique(numbers, return_index=True, return_inverse=True)
    return {name: each.ravel()[first, None] for name, each in zip(outer, arrays, strict=True)}, row.reshape(
        numbers.shape
    )


def _keys(value: Interval, is_reversed: bool) -> tuple[Array, Array]:
    """The least and the most that each term may count for. One that is unknown may be NaN, which beats all."""
    low, high = value[::-1] if is_reversed else value
    if low.dtype.kind != "f":
        return (~low.astype(np.int64), ~high.astype(np.int64)) if is_reversed else (low, high)
    sign = -1.0 if is_reversed else 1.0
    least = order_key(np, low * sign)
    return least, least if low is high else order_key(np, np.where(value.is_unknown, np.nan, high * sign))


def _places(parts: Iterator[tuple[Array, Interval]], height: int, ranks: int, is_reversed: bool) -> Interval | None:
    """For each row and rank, the first and the last place that may have it. With exact terms, those are the same."""
    kept = [np.zeros((height, 0), np.int64)] * 3
    for places, value in parts:
        new = (*_keys(value, is_reversed), np.broadcast_to(places, value.low.shape))
        kept = _contenders(ranks, *(np.concatenate(pair, 1) for pair in zip(kept, new, strict=True)))
        if kept[0].shape[1] > _MOST_CONTENDERS:
            return None
    low, high, places = kept
    first, last = np.full((2, height, ranks), -1)
    width = places.shape[1]
    # With both ends of every term in one order, count the others that must come before a term, and those that may.
    order = np.argsort(~np.stack([high, low], 2).reshape(height, -1), 1, kind="stable")
    lows_before = np.cumsum(order % 2, 1) - order % 2
    before = np.empty_like(order)
    np.put_along_axis(before, order, np.where(order % 2, np.arange(2 * width) - lows_before - 1, lows_before), 1)
    best, worst = before[:, ::2], before[:, 1::2]
    for rank in range(min(ranks, width)):
        may = (best <= rank) & (rank <= worst)
        first[:, rank], last[:, rank] = np.where(may, places, 2**62).min(1), np.where(may, places, -1).max(1)
    return Interval(first, last)


def _contenders(ranks: int, low: Array, high: Array, places: Array) -> list[Array]:
    """Without most of the terms that `ranks` others are sure to beat. They stay in the order of their places."""
    if low.shape[1] <= ranks:
        return [low, high, places]
    bar = np.partition(low, -ranks, 1)[:, -ranks, None]
    ties_before = np.cumsum(low == bar, 1) - (low == bar)
    stays = (high > bar) | ((high == bar) & (ties_before < ranks - (low > bar).sum(1, keepdims=True)))
    chosen = np.sort(np.argsort(~stays, 1, kind="stable")[:, : stays.sum(1).max()], 1)
    return [np.take_along_axis(each, chosen, 1) for each in (low, high, places)]


class _Sums(NamedTuple):
    """Of the terms up to some place."""

    total: Array
    spread: Array  # Of their radii.
    magnitude: Array  # Of those that are finite.
    fractions: Array  # How many are not whole numbers.
    nans: Array


def _running_sums(
    dtype: DType, parts: Iterator[tuple[Array, Interval]], row: Array, times: Array, rest: Array
) -> Interval:
    """Each result takes in all of its row's `parts` so many `times`, and then their terms up to place `rest`."""
    found = [np.zeros(row.shape, float if dtype.is_float or n else np.int64) for n in range(len(_Sums._fields) + 1)]
    ends = [np.zeros((1, 1), each.dtype) for each in found]
    for places, value in parts:
        middle, radius = centred(value)
        size = np.nan_to_num(np.abs(middle), posinf=0)
        if not dtype.is_float:
            middle, radius = value.low, 2 * radius
        own = _Sums(
            middle, np.broadcast_to(radius, size.shape), size, middle != np.rint(middle), value.low != value.low
        )
        running = [end + np.cumsum(each, 1) for end, each in zip(ends, own, strict=False)]
        running.append(np.fmax(ends[-1], np.fmax.accumulate(np.abs(running[0]), 1)))
        is_here = (rest >= places[0]) & (rest <= places[-1])
        at = row[is_here], rest[is_here] - places[0]
        for result, each in zip(found, running, strict=True):
            result[is_here] = each[at]
        ends = [each[:, -1:] for each in running]
    whole = [np.where(times, end[row, 0], 0) for end in ends]
    sums = _Sums(*(each + times * end for each, end in zip(found[:-1], whole, strict=False)))
    peak = np.maximum(found[-1], whole[-1]) + times * np.abs(whole[0])
    return _with_error(dtype, sums, peak, times * (int(places[-1]) + 1) + rest + 1)


def _with_error(dtype: DType, sums: _Sums, peak: Array, count: Array) -> Interval:
    """`peak` is the largest magnitude of a running sum so far, which may have been in every partial sum since."""
    total, spread, magnitude, fractions, nans = sums
    if not dtype.is_float:
        value = Interval.between(total, total + stored(dtype, spread))
        return value.forgetting((spread > 0) & (magnitude + spread >= 2**52), dtype)
    is_exact = (fractions == 0) & (magnitude <= 2**dtype.precision) & (spread == 0)
    error = sum_error(dtype, count, magnitude + spread, 2 * peak) + spread
    error = np.where(is_exact | ~np.isfinite(total), 0, error)
    value = Interval.between(stored(dtype, total - error, np.floor), stored(dtype, total + error, np.ceil))
    is_lost = ~np.isfinite(spread + total * 0) & (spread != 0)
    may_overflow = magnitude + spread > dtype.highest / 2  # In some order of the terms.
    return value.forgetting((is_lost | may_overflow) & (nans == 0), dtype)
