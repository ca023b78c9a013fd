"""The reference for a statement whose left side has data in its subscripts."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from kernwright.checking.intervals import Interval
from kernwright.checking.numbers import wide_dtype
from kernwright.checking.parts import Coordinates, Source, chosen, indices_at
from kernwright.devices.base import CannotRunError
from kernwright.ir.expr import Expr, position
from kernwright.ir.kernel import Statement, is_offset
from kernwright.ir.tensor import Sizes
from kernwright.place import Place
from kernwright.ptx.memory import Array

Points = dict[str, Array]  # Values of some of a statement's indices, in flat arrays of one length.

_MOST_POINTS = 2**24
_MOST_TRIED_POINTS = 2**18  # Where the reference only tries data out.


class Outcome(NamedTuple):
    """What a launch did that its statements leave open."""

    left: Mapping[str, Callable[[Coordinates], Array]]  # The values in each output afterwards.
    ran: Mapping[Place, Points] | None  # Where only some blocks ran: the points of each scatter that were theirs.


class _Writes(NamedTuple):
    """Each point's key, which tells the subscripts that the point decides, or is -1 if it is dropped."""

    keys: Array
    doubtful: Array | None  # The keys that a rounding error could let some point have or not; None for any key.


class Scatter:
    """`value` is along the statement's axes, and `evaluate` gives an expression at some of them.

    An element that several points set is known only to lie among their values; or, given what was `left` there, to be
    that one if it is among them.
    """

    def __init__(
        self, statement: Statement, value: Source, evaluate: Callable[[Expr, Points], Interval], before: Source | None,
        sizes: Sizes, outcome: Outcome | None, is_final: bool,
    ) -> None:  # fmt: skip
        self._statement = statement
        self._value = value
        self._evaluate = evaluate
        self._before = before
        self._sizes = sizes
        self._outcome = outcome
        self._left = outcome.left.get(statement.target.name) if outcome and is_final else None
        self._shape = statement.target.shape_at(sizes)
        self._extents = {name: extent.evaluate(sizes) for name, extent in statement.axes}

    @cached_property
    def _points(self) -> Points:
        """An index that only one offset has is left out, since an element gives its value."""
        if self._outcome and self._outcome.ran is not None:
            return self._outcome.ran.get(self._statement.place, {"": np.zeros(0, np.int64)})
        subscripts = self._statement.element.subscripts
        uses = {name: [each for each in subscripts if name in each.names] for name in self._extents}
        listed = [name for name, own in uses.items() if len(own) > 1 or not is_offset(own[0], self._extents)]
        extents = [self._extents[name] for name in listed]
        count = prod(extents) if all(self._extents.values()) else 0
        if self._outcome and count > _MOST_POINTS:
            raise CannotRunError(f"the reference cannot follow the {count:,} writes to {self._statement.target.name}")
        numbers = np.arange(count if self._outcome else min(count, _MOST_TRIED_POINTS))
        return dict(zip(listed, np.unravel_index(numbers, extents), strict=True)) if listed and count else {"": numbers}

    @cached_property
    def _keyed(self) -> list[int]:
        """The axes of the tensor whose subscripts the points decide."""
        others = self._extents.keys() - self._points.keys()
        return [
            number for number, each in enumerate(self._statement.element.subscripts) if others.isdisjoint(each.names)
        ]

    @cached_property
    def _writes(self) -> _Writes:
        return self._keys_of(self._points, self._keyed)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self._writes.keys, kind="stable")
        return self._writes.keys[order], order

    def _keys_of(self, points: Points, numbers: list[int]) -> _Writes:
        count = len(next(iter(points.values())))
        if not count or not all(self._shape):
            return _Writes(np.full(count, -1), np.zeros(0, np.int64))
        with np.errstate(all="ignore"):
            ends = [self._evaluate(position(self._statement.element.subscripts[number]), points) for number in numbers]

        def keys(at: tuple[Array, ...]) -> Array:
            found = np.zeros(count, np.int64)
            signed = (each.astype(np.int64, copy=False) for each in at)  # A plain move gives an i64's bits.
            for values, extent in zip(signed, (self._shape[number] for number in numbers), strict=True):
                found = np.where((found >= 0) & (values >= 0) & (values < extent), found * extent + values, -1)
            return found

        choices = ([low] if low is high or np.array_equal(low, high) else [low, high] for low, high in ends)
        first, *others = map(keys, product(*choices))
        if others and any(((low != high) & (low + 1 != high)).any() for low, high in ends):
            return _Writes(first, None)
        differs = np.logical_or.reduce([other != first for other in others]) if others else np.zeros(count, bool)
        return _Writes(first, np.concatenate([each[differs] for each in (first, *others)]))

    def reached(self, points: Points) -> Array:
        """The numbers, in row-major order, of the elements that these points may write. They have every index."""
        keys, doubtful = self._keys_of(points, [*range(len(self._shape))])
        if doubtful is None:
            raise CannotRunError(f"the reference cannot tell where {self._statement.target.name} is written")
        found = np.concatenate([keys, doubtful])
        return found[found >= 0]

    def __call__(self, at: Coordinates) -> Interval:
        dtype = self._statement.target.dtype
        if not all(self._shape):
            return Interval.exactly(np.zeros(1, wide_dtype(dtype)))
        distinct, places = np.unique(np.ravel_multi_index(at, self._shape), return_inverse=True)
        value = self._at_distinct(np.unravel_index(distinct, self._shape))
        low, high = (np.broadcast_to(end, distinct.shape)[places] for end in value)
        return Interval(low, low if value.low is value.high else high)

    def _at_distinct(self, at: Coordinates) -> Interval:
        statement, dtype, keyed = self._statement, self._statement.target.dtype, self._keyed
        old = self._before(at) if self._before else Interval.exactly(np.zeros(1, wide_dtype(dtype)))
        if not len(self._writes.keys):
            return old
        key = np.ravel_multi_index([at[number] for number in keyed], [self._shape[number] for number in keyed])
        indices, is_inside = indices_at(statement, [n for n in range(len(at)) if n not in keyed], at, self._sizes)
        keys, order = self._sorted
        first = np.searchsorted(keys, key)
        counts = (np.searchsorted(keys, key, "right") - first) * is_inside
        value = old
        if counts.any():
            # Each element's writers, one element after another.
            owners, starts = np.repeat(np.arange(len(key)), counts), np.cumsum(counts) - counts
            writers = order[np.arange(len(owners)) + (first - starts)[owners]]
            own = {name: values[owners] for name, values in indices.items()}
            own |= {name: values[writers] for name, values in self._points.items()}
            found = self._value(tuple(own[name] for name in self._extents))
            terms = Interval(*(np.broadcast_to(end, owners.shape) for end in found))
            value = self._added(old, terms, owners, len(key)) if statement.adds else self._set(old, terms, owners, at)
        doubtful = self._writes.doubtful
        return value.forgetting(is_inside & (True if doubtful is None else np.isin(key, doubtful)), dtype)

    def _added(self, old: Interval, terms: Interval, owners: Array, count: int) -> Interval:
        dtype = self._statement.target.dtype
        totals, is_unsure = np.broadcast_to(old.low, count).astype(np.uint64), np.zeros(count, bool)
        np.add.at(totals, owners, terms.low.astype(np.uint64))
        is_unsure[owners[terms.low != terms.high]] = True
        wrapped = totals.astype(dtype.numpy).astype(wide_dtype(dtype))
        return Interval.exactly(wrapped).forgetting(is_unsure | (old.low != old.high), dtype)

    def _set(self, old: Interval, values: Interval, owners: Array, at: Coordinates) -> Interval:
        count, starts = len(at[0]), np.flatnonzero(np.diff(owners, prepend=-1))
        if self._left:
            firsts = starts.repeat(np.diff(starts, append=len(owners)))
            choices = np.where(values.holds(self._left(at)[owners]), np.arange(len(owners)), firsts)
            new = Interval(*(end[np.maximum.reduceat(choices, starts)] for end in values))
        else:
            is_nan = values.low != values.low
            new = Interval(np.minimum.reduceat(values.low, starts), np.maximum.reduceat(values.high, starts))
            is_mixed = np.logical_or.reduceat(is_nan, starts) & ~np.logical_and.reduceat(is_nan, starts)
            new = new.forgetting(is_mixed, self._statement.target.dtype)
        slots = np.full(count, -1)
        slots[owners[starts]] = np.arange(len(starts))
        return chosen(slots >= 0, Interval.between(new.low[slots], new.high[slots]), old)
