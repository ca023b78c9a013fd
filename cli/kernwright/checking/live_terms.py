"""Lets the reference reduce only the terms within each result's bounds, in time that is linear in those.

It still evaluates each term as it is written, and one more at either end. So bounds that were too narrow would show.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from kernwright.checking.intervals import Extreme, Interval, SumOfProducts
from kernwright.checking.numbers import wide_dtype
from kernwright.checking.ordered import Terms, ordered_reduction
from kernwright.checking.temporaries import expanded
from kernwright.ir.expr import Expr, Reduce, position, reductions
from kernwright.ir.kernel import Kernel, Statement, needed
from kernwright.ir.lengths import Length, index_bounds, length_of
from kernwright.ir.products import Mma
from kernwright.ir.tensor import Sizes
from kernwright.ptx.memory import Array

Evaluate = Callable[[Expr, dict[str, Array]], Interval]

_TERMS_AT_ONCE = 2**19
_MOST_LIVE = 1 / 4  # Of all the terms. With more, it is quicker to take them all.


def with_lengths(kernel: Kernel) -> tuple[Kernel, dict[Reduce, Length]]:
    """The same kernel, with the conditions of its bounded reductions in view; and the bounds of those."""
    lengths: dict[Reduce, Length] = {}
    statements: list[Statement] = []
    has_reductions = reductions(*(each.value for each in kernel.statements))
    for written, seen in zip(kernel.statements, expanded(kernel.statements), strict=True) if has_reductions else ():
        bounds = index_bounds(seen.all_axes, kernel.size_bounds)
        own = {node: found for node in reductions(seen.value) if (found := length_of(node, bounds, in_any_order=True))}
        statements.append(seen if own else written)
        lengths |= own
    if not lengths:
        return kernel, {}
    # A mask that is no longer read would have an element for every result and term.
    return replace(kernel, statements=needed(statements)), lengths


def live_reduction(
    node: Reduce, length: Length, sizes: Sizes, indices: Mapping[str, Array], evaluate: Evaluate
) -> Interval | None:
    """None if it would save little. Results are taken in groups whose lengths are within a factor of two."""
    own = {name: values for name, values in indices.items() if name in node.names}
    shape, extent = np.broadcast_shapes((1,), *(each.shape for each in own.values())), length.extent.evaluate(sizes)
    start, stop = evaluate(position(length.start), own).low, evaluate(position(length.stop), own).high
    first, end = np.maximum(start - 1, 0), np.minimum(np.maximum(start, stop) + 1, extent)
    first, count, *flat = (np.broadcast_to(each, shape).ravel() for each in (first, end - first, *own.values()))
    if count.sum() >= _MOST_LIVE * extent * prod(shape):
        return None
    low, high = np.empty((2, len(count)), wide_dtype(node.dtype))
    ranks = np.frexp(count)[1]
    for rank in np.unique(ranks):
        chosen = np.flatnonzero(ranks == rank)
        at = {name: values[chosen, None] for name, values in zip(own, flat, strict=True)}
        low[chosen], high[chosen] = (_searched if node.reducer.gives_place else _reduced)(
            node, length, sizes, at, first[chosen, None], count[chosen, None], evaluate
        )
    return Interval.between(low.reshape(shape), high.reshape(shape))


def _searched(
    node: Reduce, length: Length, sizes: Sizes, at: dict[str, Array], first: Array, count: Array, evaluate: Evaluate
) -> Interval:
    """Place 0 is tried before the others, as it may be the first that is outside the bounds."""
    index, rows = length.axes[0].name, np.arange(len(first))

    def place(row: Array, number: Array) -> Array:
        return np.where(number > 0, first[row, 0] + np.minimum(number, count[row, 0]) - 1, 0)

    def terms(own: Mapping[str, Array], numbers: Array) -> Interval:
        row = own["row"]
        return evaluate(node.value, {name: each[row, 0] for name, each in at.items()} | {index: place(row, numbers)})

    most = int(count.max()) + 1
    found = ordered_reduction(node, Terms(terms, most, most), {"row": rows}, np.zeros(1, np.int64))
    return Interval.between(*(place(rows, end) for end in found))


def _reduced(
    node: Reduce, length: Length, sizes: Sizes, at: dict[str, Array], first: Array, count: Array, evaluate: Evaluate
) -> Interval:
    extents, identity = [axis.extent.evaluate(sizes) for axis in length.axes], evaluate(node.identity, {}).low
    extreme, total = Extreme(node.dtype, node.reducer), SumOfProducts(node.dtype, Mma("fma", (node.dtype,) * 2))
    step, most = max(_TERMS_AT_ONCE // len(first), 1), int(count.max())
    for done in range(0, most, step):
        ranks = np.arange(done, min(done + step, most))
        places = first + np.minimum(ranks, count - 1)
        # NumPy 2.4 gets a long column wrong (numpy#31980), so they go flat.
        inner = (each.reshape(places.shape) for each in np.unravel_index(places.ravel(), extents))
        found = evaluate(node.value, at | {axis.name: each for axis, each in zip(length.axes, inner, strict=True)})
        terms = Interval.between(*(np.where(ranks < count, end, identity) for end in found))
        if node.reducer.selects:
            extreme.add(terms)
        else:
            total.add(terms, Interval.exactly(np.ones(1, identity.dtype)), len(ranks))
    return extreme.result() if node.reducer.selects else total.result()
