"""The reference for a statement that sets a part of a tensor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernwright.checking.intervals import Interval
from kernwright.ir.kernel import Statement
from kernwright.ir.tensor import Sizes
from kernwright.ptx.memory import Array

Coordinates = tuple[Array, ...]  # One array for each axis; they broadcast together.
Source = Callable[[Coordinates], Interval]


def overlaid(statement: Statement, value: Source, before: Source | None, sizes: Sizes) -> Source:
    """The tensor after the statement, whose `value` is along its own axes. With no `before`, the rest is never read."""
    extents = {name: extent.evaluate(sizes) for name, extent in statement.axes}
    if before and not all(extents.values()):
        return before

    def source(at: Coordinates) -> Interval:
        indices, is_inside = indices_at(statement, range(len(at)), at, sizes)
        if before and not is_inside.any():
            return before(at)
        if not all(extents.values()):
            return Interval.exactly(np.zeros(1, np.uint8))
        new = value(tuple(indices[name] for name in extents))
        return chosen(is_inside, new, before(at)) if before and not is_inside.all() else new

    return source


def indices_at(
    statement: Statement, numbers: Sequence[int], at: Coordinates, sizes: Sizes
) -> tuple[dict[str, Array], Array]:
    """Going by the subscripts with these numbers: the nearest indices to each element, and whether they reach it."""
    extents, indices = dict(statement.axes), {}
    is_inside: Any = np.ones(1, bool)
    for subscript, values in ((statement.element.subscripts[number], at[number]) for number in numbers):
        index = next(iter(subscript.names & extents.keys()), "")
        steps = values - subscript.evaluate({**sizes, index: 0})
        indices[index] = np.clip(steps, 0, extents[index].evaluate(sizes) - 1 if index else 0)
        is_inside = is_inside & (indices[index] == steps)
    return indices, is_inside


def chosen(where: Array, first: Interval, second: Interval) -> Interval:
    low = np.where(where, first.low, second.low)
    is_exact = first.low is first.high and second.low is second.high
    return Interval(low, low if is_exact else np.where(where, first.high, second.high))
