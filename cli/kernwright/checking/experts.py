"""The reference's grouped products. Each expert's rows are taken together, so that its operand is read once."""

from collections.abc import Callable

import numpy as np

from kernwright.checking.intervals import Interval
from kernwright.plan.routing import EXPERT
from kernwright.ptx.memory import Array

Indices = dict[str, Array]


def by_expert(experts: Interval, indices: Indices, product: Callable[[Indices], Interval]) -> Interval | None:
    """`product` takes `EXPERT` too. None where rounding leaves an expert in doubt."""
    if not np.array_equal(experts.low, experts.high):
        return None
    shape = np.broadcast_shapes(experts.low.shape, *(each.shape for each in indices.values()))
    keys = experts.low.reshape((1,) * (len(shape) - experts.low.ndim) + experts.low.shape)
    along = [axis for axis, length in enumerate(keys.shape) if length > 1]
    front = [*range(len(along))]

    def as_rows(values: Array) -> Array:
        """With the axes along which the expert changes as one, in front."""
        values = np.moveaxis(values.reshape((1,) * (len(shape) - values.ndim) + values.shape), along, front)
        own, rest = values.shape[: len(along)], values.shape[len(along) :]
        leading = own if max(own, default=1) == 1 else tuple(shape[axis] for axis in along)
        return np.broadcast_to(values, leading + rest).reshape(-1, *rest)

    keys, rows = as_rows(keys).ravel(), {name: as_rows(values) for name, values in indices.items()}
    rest, parts = tuple(length for axis, length in enumerate(shape) if axis not in along), []
    order = np.argsort(keys, kind="stable")
    for own in np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1):
        value = product({EXPERT: keys[own[:1]]} | {name: x[own] if len(x) > 1 else x for name, x in rows.items()})
        parts.append([np.broadcast_to(end, (len(own), *rest)) for end in value])
    joined = (np.concatenate(ends)[np.argsort(order)] for ends in zip(*parts, strict=True))
    low, high = (np.moveaxis(x.reshape(*(shape[axis] for axis in along), *rest), front, along) for x in joined)
    return Interval.between(low, high)
