"""The reference for attention's online reductions, with every rounding that a running maximum allows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kernwright.checking import intervals
from kernwright.checking.intervals import Extreme, Interval, SumOfProducts
from kernwright.checking.live_terms import Evaluate
from kernwright.ir.dtypes import F32, DType
from kernwright.ir.expr import Axis, Expr, Reduce, position, reads
from kernwright.ir.lengths import Span
from kernwright.ir.products import Mma, factors
from kernwright.ir.reducers import MAX
from kernwright.ir.tensor import Sizes
from kernwright.plan.attention import softmax_of, value_of
from kernwright.ptx.memory import Array

# Of `ex2.approx` and `div.approx`, and of taking a score's scale into the exponent's: twice what each is known to have.
APPROXIMATION_ERROR = 2.0**-21
_SCORES_AT_ONCE = 2**19
_FEW_KEYS = 1024  # So many are all scored, whatever the bounds say.
_NEAR_KEYS = 4096  # No block loads a value that is further than this from its rows' bounds.
_LEAST_TILE = 16

Indices = dict[str, Array]


@dataclass
class OnlineReduction:
    """`span` bounds the live keys, in terms of `axes`."""

    node: Reduce
    span: Span
    axes: tuple[Axis, ...]
    sizes: Sizes
    evaluate: Evaluate

    def __post_init__(self) -> None:
        self._softmax, self._value = softmax_of(self.node), value_of(self.node)
        self._keys, self._extent = self._softmax.keys.name, self._softmax.keys.extent.evaluate(self.sizes)

    def at(self, indices: Mapping[str, Array]) -> Interval:
        """Rows that share their keys are taken together, as a matrix product."""
        own = {name: values for name, values in indices.items() if name in self.node.names}
        shape = np.broadcast_shapes((1,), *(each.shape for each in own.values()))
        flat = {name: np.broadcast_to(values, shape).ravel() for name, values in own.items()}
        columns = flat.keys() - self._softmax.top.names
        batch = flat.keys() & self._softmax.key.names.union(self._value.names if self._value else ()) - columns
        count = int(np.prod(shape))
        low, high = np.empty((2, count))
        groups, which = _distinct(flat, batch, np.arange(count))
        order = np.argsort(which, kind="stable")
        for number, chosen in enumerate(np.split(order, np.flatnonzero(np.diff(which[order])) + 1) if count else ()):
            shared = {name: values[number].reshape(1, 1) for name, values in groups.items()}
            rows, row = _distinct(flat, flat.keys() - batch - columns, chosen)
            across, column = _distinct(flat, columns, chosen)
            found = self._of_rows(*(shared | {k: x[:, None] for k, x in each.items()} for each in (rows, across)))
            low[chosen], high[chosen] = (
                np.broadcast_to(x, (row.max() + 1, column.max() + 1))[row, column] for x in found
            )
        return Interval.between(low.reshape(shape), high.reshape(shape))

    def _of_rows(self, rows: Indices, columns: Indices) -> Interval:
        start, stop = (self.evaluate(position(end), rows).low for end in (self.span.start, self.span.stop))
        near = self._around(start, stop, _FEW_KEYS * (self._extent <= _FEW_KEYS) + 1)
        extreme = Extreme(F32, MAX)
        for _, scores in self._scores(rows, near):
            extreme.add(scores)
        top = Interval(*(end[:, None] for end in extreme.result()))
        if self.node is self._softmax.top:
            return intervals.widened(top, APPROXIMATION_ERROR)

        total, is_nan = SumOfProducts(F32, Mma("fma", (F32, F32))), np.zeros(1, bool)
        for keys, scores in self._scores(rows, near):
            values = self._values(columns, keys)
            weights = self._weights(scores, top, len(near))
            finite = Interval.between(*(np.where(np.isfinite(end), end, 0)[None] for end in values))
            total.add(Interval.between(*(end[:, None] for end in weights)), finite, len(keys))
            if np.isnan(values.low).any():
                is_nan = is_nan | (np.isfinite(scores.low).astype(np.float32) @ np.isnan(values.low).T > 0)
        found = intervals.widened(total.result(), APPROXIMATION_ERROR)
        found = found.forgetting(self._spoilt(columns, self._around(start, stop, _NEAR_KEYS)) | top.is_unknown, F32)
        is_nan = is_nan | ~(top.low < np.inf)
        return Interval(*(np.where(is_nan, np.nan, end) for end in found))

    def _around(self, start: Array, stop: Array, margin: int) -> range:
        """With a margin, bounds that were too narrow would show."""
        return range(max(int(start.min()) - margin, 0), min(int(stop.max()) + margin, self._extent))

    def _scores(self, rows: Indices, keys: range) -> Iterator[tuple[Array, Interval]]:
        count = max(map(len, rows.values()), default=1)
        for own in _parts(keys, _SCORES_AT_ONCE // max(count, 64)):
            scores = self.evaluate(self._softmax.top.value, rows | {self._keys: own[None]})
            yield own, Interval.between(*(np.broadcast_to(end, (count, len(own))) for end in scores))

    def _values(self, columns: Indices, keys: Array) -> Interval:
        if not self._value:
            return Interval.exactly(np.ones((1, len(keys))))
        values = self.evaluate(self._value, columns | {self._keys: keys[None]})
        return Interval.between(*(np.atleast_2d(end).astype(float) for end in values))

    def _weights(self, scores: Interval, top: Interval, count: int) -> Interval:
        """Each may have been rounded under any running maximum, and then rescaled once for each later tile."""
        rate, is_dead = self._softmax.rate, ~(scores.high > -np.inf) | ~np.isfinite(top.high)
        slack = APPROXIMATION_ERROR * rate * (np.abs(scores.high) + np.abs(top.high))
        low, high = (
            np.exp(rate * (a - b) + c) for a, b, c in ((scores.low, top.high, -slack), (scores.high, top.low, slack))
        )
        dtype: DType = factors(self.node)[0].dtype if self._value else F32
        relative = 2.0**-dtype.precision + APPROXIMATION_ERROR * (1 + count / _LEAST_TILE)
        absolute = max(2.0 ** (dtype.min_exponent - dtype.precision), 2.0**F32.min_exponent)
        error = np.minimum(relative * high + absolute, np.maximum(1 - low, high - 1))  # A weight of 1 stays exact.
        return Interval.between(*(np.where(is_dead, 0, end) for end in (np.maximum(low - error, 0), high + error)))

    def _spoilt(self, columns: Indices, keys: range) -> Array:
        """The columns in which a value that is not finite may reach any row: some query that shares it wants it."""
        found = np.zeros(1, bool)
        for own in _parts(keys, _SCORES_AT_ONCE // 64) if self._value else ():
            values = self._values(columns, own)
            is_odd = ~(np.isfinite(values.low) & np.isfinite(values.high))
            if len(odd := np.flatnonzero(is_odd.any(0))):
                assert self._value
                is_wanted = wanted_keys(self.span, self.axes, self._value, self.sizes, self.evaluate, columns, own[odd])
                found = found | (is_odd[:, odd] & is_wanted).any(-1)
        return found


def wanted_keys(
    span: Span, axes: tuple[Axis, ...], operand: Expr, sizes: Sizes, evaluate: Evaluate, at: Indices, keys: Array
) -> Array:
    """Whether each is within the bounds of some query that shares the operand's elements `at` these indices."""
    grouped = {
        name for node in reads(operand) for x in node.subscripts for atom in x.atoms() for name in atom.left.names
    }
    free = [axis for axis in axes if axis.name in span.names and axis.name not in operand.names - grouped]
    at = {name: values for name, values in at.items() if name in span.names}
    rows = at | dict(zip(dict(free), np.indices([x.extent.evaluate(sizes) for x in free], sparse=True), strict=True))
    start, stop = np.broadcast_arrays(*(evaluate(position(end), rows).low.ravel() for end in (span.start, span.stop)))
    start, stop = np.sort(start[start < stop]), np.sort(stop[start < stop])
    return np.searchsorted(start, keys, "right") > np.searchsorted(stop, keys, "right")


def _parts(keys: range, step: int) -> Iterator[Array]:
    return (np.arange(first, min(first + max(step, 1), keys.stop)) for first in keys[:: max(step, 1)])


def _distinct(flat: Indices, names: set[str], chosen: Array) -> tuple[Indices, Array]:
    """The combinations that these indices take at the chosen elements, and which of them each element has."""
    if not names:
        return {}, np.zeros(len(chosen), np.int64)
    own = {name: flat[name][chosen] for name in sorted(names)}
    codes = np.ravel_multi_index((*own.values(),), [int(each.max(initial=0)) + 1 for each in own.values()])
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return {name: each[first] for name, each in own.items()}, which
