"""The reference for attention's online reductions, with every rounding that a running maximum allows."""

from collections.abc import Iterator, Mapping
from itertools import starmap
from math import prod

import numpy as np

from kernwright.checking import intervals
from kernwright.checking.intervals import Extreme, Interval, SumOfProducts
from kernwright.checking.live_terms import Evaluate
from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Axis, Expr, Reduce, position, reads, reductions, reindex
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.lengths import Span
from kernwright.ir.poly import Poly
from kernwright.ir.products import Mma, factors
from kernwright.ir.ranges import Ranges
from kernwright.ir.reducers import MAX
from kernwright.ir.tensor import Sizes
from kernwright.plan.attention import online, softmax_of, value_of
from kernwright.ptx.memory import Array

# Of `ex2.approx` and `div.approx`, and of taking a score's scale into the exponent's: twice what each is known to have.
APPROXIMATION_ERROR = 2.0**-21
_SCORES_AT_ONCE = 2**19
_FEW_KEYS = 1024  # So many are all scored, whatever the bounds say.
_NEAR_KEYS = 4096  # No block loads a value that is further than this from its rows' bounds.
_LEAST_TILE = 16
_HUGE = 2.0**80  # No count of lesser values overflows a sum.
_WITHIN = "%"  # Ends the index within a group of heads. No other name can have it.

Indices = dict[str, Array]


class OnlineReductions:
    """Those of one softmax in a statement over `axes`, which are found together."""

    def __init__(self, nodes: list[Reduce], axes: tuple[Axis, ...], kernel: Kernel, sizes: Sizes) -> None:
        self._groups = _groups(softmax_of(nodes[0]).key, axes)
        within = {name + _WITHIN: Poly.of(size) for name, size in self._groups.items()}
        whole = {name: Poly.of(name) * size + Poly.of(name + _WITHIN) for name, size in self._groups.items()}
        self._axes = (*(Axis(x, n // self._groups.get(x, 1)) for x, n in axes), *starmap(Axis, within.items()))
        ranges = Ranges(dict((*self._axes, *(x for node in reductions(*nodes) for x in node.axes))), kernel.size_bounds)
        split = (reindex(node, lambda each: ranges.simplify(each.substitute(whole))) for node in nodes)
        self._nodes = {node: reductions(own)[-1] for node, own in zip(nodes, split, strict=True)}
        self._sizes, self.softmax = sizes, softmax_of(self._nodes[nodes[-1]])
        self._span, _ = self.softmax.bounds(self._axes, kernel)
        self._keys, self._extent = self.softmax.keys.name, self.softmax.keys.extent.evaluate(sizes)

    def at(self, indices: Mapping[str, Array], evaluate: Evaluate) -> dict[Expr, Interval]:
        """Rows that share their keys are taken together, as a matrix product."""
        self._evaluate, own = evaluate, dict(indices)
        for name, size in self._groups.items():
            own[name], own[name + _WITHIN] = np.divmod(own[name], size)
        values = [each for each in map(value_of, self._nodes.values()) if each]
        of_values = frozenset().union(*(each.names for each in values))
        own = {name: each for name, each in own.items() if name in self.softmax.row_max.names | of_values}
        shape = np.broadcast_shapes((1,), *(each.shape for each in own.values()))
        flat = {name: np.broadcast_to(each, shape).ravel() for name, each in own.items()}
        columns = flat.keys() - self.softmax.row_max.names
        batch = flat.keys() & (self.softmax.key.names | of_values) - columns

        ends = np.empty((len(self._nodes), 2, count := prod(shape)))
        groups, which = _distinct(flat, batch, np.arange(count))
        order = np.argsort(which, kind="stable")
        for number, chosen in enumerate(np.split(order, np.flatnonzero(np.diff(which[order])) + 1) if count else ()):
            shared = {name: each[number].reshape(1, 1) for name, each in groups.items()}
            rows, row = _distinct(flat, flat.keys() - batch - columns, chosen)
            across, column = _distinct(flat, columns, chosen)
            found = self._of_rows(*(shared | {k: x[:, None] for k, x in each.items()} for each in (rows, across)))
            sides = row.max() + 1, column.max() + 1
            ends[..., chosen] = [[np.broadcast_to(end, sides)[row, column] for end in each] for each in found]
        return {node: Interval.between(*x.reshape(2, *shape)) for node, x in zip(self._nodes, ends, strict=True)}

    def _of_rows(self, rows: Indices, columns: Indices) -> Iterator[Interval]:
        start, stop = (self._evaluate(position(end), rows).low for end in (self._span.start, self._span.stop))
        near = self._around(start, stop, _FEW_KEYS * (self._extent <= _FEW_KEYS) + 1)
        scores, extreme = list(self._scores(rows, near)), Extreme(F32, MAX)
        for _, own in scores:
            extreme.add(own)
        row_max = Interval(*(end[:, None] for end in extreme.result()))
        overflows = self._overflows(rows, scores) if (row_max.low == np.inf).any() else np.zeros(1, bool)
        for node in self._nodes.values():
            if node.reducer.selects:
                yield intervals.widened(row_max, APPROXIMATION_ERROR)
                continue
            total, is_nan = SumOfProducts(F32, Mma("fma", (F32, F32))), ~(row_max.low < np.inf)
            reach = np.zeros(1)  # Under a running maximum, any live key may have weighed up to 1.
            for keys, own in scores:
                values, weights = self._values(node, columns, keys), _weights(node, own, row_max, len(near))
                finite = Interval.between(*(np.where(np.isfinite(end), end, 0)[None] for end in values))
                total.add(Interval.between(*(end[:, None] for end in weights)), finite, len(keys))
                if (sizes := np.maximum(np.abs(finite.low), np.abs(finite.high))[0]).max() > _HUGE:
                    reach = reach + (own.high > -np.inf).astype(float) @ sizes.T
                if np.isnan(values.low).any():
                    is_nan = is_nan | (np.isfinite(own.low).astype(np.float32) @ np.isnan(values.low).T > 0)
            is_spoilt = self._spoilt(node, columns, self._around(start, stop, _NEAR_KEYS)) | (2 * reach > F32.highest)
            found = intervals.widened(total.result(), APPROXIMATION_ERROR)
            found = found.forgetting(is_spoilt | row_max.is_unknown, F32)
            yield Interval(*(np.where(is_nan, np.nan, end) for end in found)).forgetting(overflows, F32)

    def _overflows(self, rows: Indices, scores: list[tuple[Array, Interval]]) -> Array:
        """The rows in which a finite product scores +inf. A kernel that scales only the exponent need not give NaN."""
        found = np.zeros(1, bool)
        for keys, own in scores:
            product = self._evaluate(self.softmax.product, rows | {self._keys: keys[None]})
            found = found | ((own.low == np.inf) & np.isfinite(product.low)).any(-1, keepdims=True)
        return found

    def _around(self, start: Array, stop: Array, margin: int) -> range:
        """With a margin, bounds that were too narrow would show."""
        return range(max(int(start.min()) - margin, 0), min(int(stop.max()) + margin, self._extent))

    def _scores(self, rows: Indices, keys: range) -> Iterator[tuple[Array, Interval]]:
        count = max(map(len, rows.values()), default=1)
        for own in _parts(keys, _SCORES_AT_ONCE // max(count, 64)):
            scores = self._evaluate(self.softmax.row_max.value, rows | {self._keys: own[None]})
            yield own, Interval.between(*(np.broadcast_to(end, (count, len(own))) for end in scores))

    def _values(self, node: Reduce, columns: Indices, keys: Array) -> Interval:
        if not (value := value_of(node)):
            return Interval.exactly(np.ones((1, len(keys))))
        found = self._evaluate(value, columns | {self._keys: keys[None]})
        return Interval.between(*(np.atleast_2d(end).astype(float) for end in found))

    def _spoilt(self, node: Reduce, columns: Indices, keys: range) -> Array:
        """The columns in which a value that is not finite may reach any row: some query that shares it wants it."""
        found = np.zeros(1, bool)
        if not (value := value_of(node)):
            return found
        for own in _parts(keys, _SCORES_AT_ONCE // 64):
            values = self._values(node, columns, own)
            is_odd = ~(np.isfinite(values.low) & np.isfinite(values.high))
            if len(odd := np.flatnonzero(is_odd.any(0))):
                is_wanted = wanted_keys(self._span, self._axes, value, self._sizes, self._evaluate, columns, own[odd])
                found = found | (is_odd[:, odd] & is_wanted).any(-1)
        return found


def softmaxes_of(statement: Statement, kernel: Kernel, sizes: Sizes) -> list[OnlineReductions]:
    by_max: dict[Reduce, list[Reduce]] = {}
    for node in online(statement.value):
        by_max.setdefault(softmax_of(node).row_max, []).append(node)
    return [OnlineReductions(nodes, statement.axes, kernel, sizes) for nodes in by_max.values()]


def _weights(node: Reduce, scores: Interval, row_max: Interval, count: int) -> Interval:
    """Each may have been rounded under any running maximum, and then rescaled once for each later tile."""
    rate, is_dead = softmax_of(node).rate, ~(scores.high > -np.inf) | ~np.isfinite(row_max.high)
    slack = APPROXIMATION_ERROR * rate * (np.abs(scores.high) + np.abs(row_max.high))
    low, high = np.exp(rate * (scores.low - row_max.high) - slack), np.exp(rate * (scores.high - row_max.low) + slack)
    dtype = factors(node)[0].dtype if value_of(node) else F32
    relative = 2.0**-dtype.precision + APPROXIMATION_ERROR * (1 + count / _LEAST_TILE)
    absolute = max(2.0 ** (dtype.min_exponent - dtype.precision), 2.0**F32.min_exponent)
    error = np.minimum(relative * high + absolute, np.maximum(1 - low, high - 1))  # A weight of 1 stays exact.
    return Interval.between(*(np.where(is_dead, 0, end) for end in (np.maximum(low - error, 0), high + error)))


def _groups(key: Expr, axes: tuple[Axis, ...]) -> dict[str, int]:
    """How many neighbouring values of an index share their keys, as with `h // 4`."""
    atoms = (atom for node in reads(key) for each in node.subscripts for atom in each.atoms() if atom.operator == "//")
    pairs = ((axis, atom.right) for atom in atoms for axis in axes if atom.left.name == axis.name)
    return {name: size.constant for (name, extent), size in pairs if size.constant and extent.exactly_over(size)}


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
