"""Writes reductions and axes of fixed extents out, place by place."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce

from kernwright.ir.expr import (
    Axis,
    Expr,
    Position,
    Read,
    Reduce,
    accumulated,
    rewrite,
    walk,
)
from kernwright.ir.poly import Poly
from kernwright.ir.substitution import substituted, substituted_element
from kernwright.ir.tensor import Sizes
from kernwright.plan.work import Store, Work, by_stride, free_axes

# A record of up to so many fields, such as a pixel's channels, is read by a stencil in wide accesses. So a reduction
# over no more neighbours is written out. More are a whole access for one thread of the reduce kernel.
MOST_FIELDS = 4


def unrolled(work: Work, sizes: Sizes) -> Work:
    """With each reduction written out, in the order that a map or a stencil does best with."""
    return work.with_values(partial(without_reductions, turns=partial(_in_turn, work=work, sizes=sizes)))


def without_reductions(
    value: Expr, turns: Callable[[Reduce], Iterable[tuple[Axis, ...]]] = lambda node: [node.axes]
) -> Expr:
    """With each reduction written out. `turns` gives its axes in the groups that are reduced one after another."""

    def whole(node: Expr) -> Expr:
        return reduce(partial(written_out, node), turns(node), node.value) if isinstance(node, Reduce) else node

    return rewrite(value, whole)


def written_out(node: Reduce, value: Expr, axes: tuple[Axis, ...]) -> Expr:
    """`value` at every place along these fixed axes, combined as `node` combines its terms."""
    return reduce(partial(accumulated, node.reducer.combine), (substituted(value, at) for at in _places(axes)))


def with_axes_written_out(work: Work, axes: tuple[Axis, ...]) -> Work:
    """With a store for each place along these fixed axes. For a step with no reduction."""
    stores = [
        Store(substituted_element(element, at), substituted(value, at))
        for element, value in work.stores
        for at in _places(axes)
    ]
    return Work(tuple(axis for axis in work.axes if axis not in axes), tuple(stores), work.place)


def _places(axes: tuple[Axis, ...]) -> Iterator[dict[str, Poly]]:
    return map(dict, itertools.product(*([(name, Poly.of(n)) for n in range(end.constant or 0)] for name, end in axes)))


def _in_turn(node: Reduce, work: Work, sizes: Sizes) -> list[tuple[Axis, ...]]:
    """A window with no weights is reduced one axis at a time, so that its neighbours can share the partial results.

    A stencil carries those along the outermost axis from step to step, and a thread has a vector of the innermost.
    """
    leaves = [each for each in walk(node) if isinstance(each, Read | Position) and free_axes(each, node.axes)]
    if len(node.axes) < 2 or not all(isinstance(each, Read) and work.spans(each) for each in leaves):
        return [node.axes]
    outermost, *others = by_stride(node.axes, next(each for each in leaves if isinstance(each, Read)), sizes)
    return [(axis,) for axis in (*others, outermost)]
