"""Test data for attention. Random scores hide a single key among thousands, and these do not."""

from collections.abc import Iterator
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from kernwright.checking.attention import wanted_keys
from kernwright.checking.live_terms import Evaluate
from kernwright.checking.temporaries import expanded
from kernwright.ir.expr import Axis, Expr, Read, position, reads
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Span
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.plan.attention import Softmax, online, softmax_of, value_of
from kernwright.ptx.memory import Array

Scores = Literal["level", "rising"]

SCORES: dict[Scores, str] = {
    "level": "queries of zero, so that every live key counts alike",
    "rising": "scores that keep rising",
}
_KEYS_A_STEP = 16  # Over which a score rises by about 1, before it is scaled.
_MOST_SLOTS = 2**22  # Elements of keys or values, among which the dead ones are sought.


class Attending(NamedTuple):
    softmax: Softmax
    value: Expr
    axes: tuple[Axis, ...]
    span: Span


def attending(kernel: Kernel) -> list[Attending]:
    """Each weighted sum of the kernel, with its simple temporaries in view."""
    found = []
    for statement in expanded(kernel.statements) if online(*(x.value for x in kernel.statements)) else ():
        for node in online(statement.value):
            if value := value_of(node):
                softmax = softmax_of(node)
                found.append(Attending(softmax, value, statement.axes, softmax.bounds(statement.axes, kernel)[0]))
    return found


def shaped(kind: Scores, tensor: Tensor, values: Array, own: list[Attending], sizes: Sizes) -> Array:
    """In place of the small integers at the start of a tensor's memory. Values keep theirs."""
    for softmax, value, *_ in own:
        query, key = (
            next((x for x in reads(each) if x.tensor == tensor), None) for each in (softmax.query, softmax.key)
        )
        width = softmax.product.axes[0].extent.evaluate(sizes) or 1
        if any(each.tensor == tensor for each in reads(value)) or not tensor.dtype.is_float:
            continue
        if query:
            return values * 0 if kind == "level" else np.abs(values) / (2 * width**0.5)
        if key and kind == "rising":
            along = [softmax.keys.name in subscript.names for subscript in key.subscripts]
            layout = zip(tensor.shape_at(sizes), tensor.strides_at(sizes), along, strict=True)
            extent, stride = min(((n, step) for n, step, moves in layout if moves), key=lambda x: x[1], default=(1, 1))
            place = np.arange(len(values)) // max(stride, 1) % max(extent, 1)
            return (place / _KEYS_A_STEP + values) / width**0.5
    return values


def slots(own: Attending, sizes: Sizes, evaluate: Evaluate) -> Iterator[tuple[Tensor, tuple[Array, ...], Array]]:
    """For the keys and the values: the coordinates of each element that a key stands for, and whether it is dead."""
    keys, every = own.softmax.keys, (*own.axes, *own.softmax.product.axes)
    for node in (x for x in (own.softmax.key, own.value) if isinstance(x, Read) and x.tensor.is_input):
        axes = [axis for axis in every if axis.name in node.names]
        axes = [*sorted(axes, key=lambda axis: axis.name not in own.span.names), keys]
        shape = [axis.extent.evaluate(sizes) for axis in axes]
        if not (own.span.limits and 0 < prod(shape) <= _MOST_SLOTS and node.tensor.span_at(sizes)):
            continue
        is_dead, places = np.empty(shape, bool), np.arange(shape[-1])
        for at in np.ndindex(*(n for axis, n in zip(axes, shape, strict=True) if axis.name in own.span.names)):
            indices = {axis.name: np.full((1, 1), each) for axis, each in zip(axes, at, strict=False)}
            is_dead[at] = ~wanted_keys(own.span, own.axes, node, sizes, evaluate, indices, places)
        indices = dict(zip(dict(axes), np.indices(shape, sparse=True), strict=True))
        coordinates = (evaluate(position(each), indices).low for each in node.subscripts)
        ends = zip(coordinates, node.tensor.shape_at(sizes), strict=True)
        yield node.tensor, tuple(np.broadcast_to(each.clip(0, n - 1), shape) for each, n in ends), is_dead
