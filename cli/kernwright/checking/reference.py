"""Evaluates a kernel's statements as written, in NumPy, at any coordinates. It knows nothing of the plan."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from kernwright.checking import intervals
from kernwright.checking.attention import APPROXIMATION_ERROR, softmaxes_of
from kernwright.checking.experts import by_expert
from kernwright.checking.group_scales import ROUNDING, GroupScales
from kernwright.checking.intervals import Extreme, Interval, SumOfProducts
from kernwright.checking.live_terms import live_reduction, with_lengths
from kernwright.checking.numbers import stored, to_bits, wide_dtype
from kernwright.checking.ordered import Terms, ordered_reduction
from kernwright.checking.parts import Coordinates, Source, overlaid
from kernwright.checking.periods import Periods
from kernwright.checking.scatters import Outcome, Scatter
from kernwright.checking.sharing import shared_indices, split_grid, without_constant_axes
from kernwright.ir.dtypes import F32
from kernwright.ir.expr import (
    Argument,
    Call,
    Cast,
    Const,
    Expr,
    Indexed,
    MultiplyAdd,
    Read,
    Reduce,
    free_names,
    position,
    reductions,
    walk,
)
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.ordered import index_of, term_of
from kernwright.ir.poly import Poly
from kernwright.ir.products import Mma, is_product, mma_of
from kernwright.ir.regions import is_final
from kernwright.ir.scales import scale_of, scales, unscaled
from kernwright.ir.tensor import Sizes
from kernwright.place import Place
from kernwright.plan.reductions import expert_selector, is_matrix_product
from kernwright.plan.routing import EXPERT
from kernwright.ptx.memory import Array

__all__ = ["Coordinates", "Reference", "Source", "grid", "is_plain_move"]

Indices = Mapping[Any, Array]  # By an index's name, or by a datum.

_TERMS_AT_ONCE = 2**19
_MOST_SPARE_RESULTS = 32  # For each one that is asked for, if that lets a matrix product share its operands.
# Those of the forms that may follow a reduction where all outputs are narrow.
_QUICK_DIVISION_ERROR = 2.0**-22
_QUICK_EXP_ERROR = 2.0**-16, 2.0**-126  # Relative, absolute.


def grid(shape: tuple[int, ...]) -> Coordinates:
    """The coordinates of every element."""
    return tuple(np.indices(shape, sparse=True))


def is_plain_move(kernel: Kernel) -> bool:
    values = [value for statement in kernel.statements for value in statement.computed]
    return bool(values) and all(isinstance(value, Read) and not value.data for value in values)


class Reference:
    """`inputs` gives each input's values; or, for a plain move that `keeps_bits`, its bits, as outputs then are.

    If `whole`, each statement is computed once, in full. Otherwise only what is asked for is computed.
    A `period` promises that every input repeats after so many elements of its memory.
    """

    def __init__(
        self, kernel: Kernel, sizes: Sizes, inputs: Mapping[str, Source], scalars: Mapping[str, Any], whole: bool,
        keeps_bits: bool = True, period: int | None = None, outcome: Outcome | None = None,
    ) -> None:  # fmt: skip
        kernel, self._lengths = with_lengths(kernel)
        self._kernel = kernel
        self._sizes = sizes
        self._scalars = scalars
        self._period, self._periods = period, Periods(kernel)
        self._as_bits = keeps_bits and is_plain_move(kernel)
        self._sources = dict(inputs)
        self.scatters: dict[Place, Scatter] = {}
        self._temporaries = {each.target.name: each.value for each in kernel.statements if each.target.is_temporary}
        found = [(node, statement.axes) for statement in kernel.statements for node in reductions(statement.value)]
        self._products = {node for node, axes in found if is_matrix_product(node, axes, kernel)}
        self._selectors = {node: own for node, axes in found if (own := expert_selector(node, axes, kernel))}
        self._online = {each.value: softmaxes_of(each, kernel, sizes) for each in kernel.statements}
        softmaxes = [each.softmax for own in self._online.values() for each in own]
        self._products |= {each.product for each in softmaxes}
        self._in_scores = set(walk(*(each.row_max.value for each in softmaxes), into_reductions=False))
        self._is_hastened = kernel.has_narrow_outputs and any(node not in self._products for node, _ in found)
        self._shared = shared_indices(node for node, _ in found if is_product(node))
        for statement in kernel.statements:
            source: Source = partial(self._statement, statement, dict(self._sources))
            name, shape = statement.target.name, tuple(axis.extent.evaluate(sizes) for axis in statement.axes)
            if not whole and set(reductions(statement.value)) - self._products:
                source = _without_repeats(source, shape)
            elif not whole and reductions(statement.value) and self._shared.keys().isdisjoint(dict(statement.axes)):
                source = _on_a_grid(source)
            if whole:
                extents = dict(zip(dict(statement.axes), shape, strict=True))
                source = _tabulated(source, shape, split_grid(extents, self._shared))
            else:
                source = _remembering(source)
            if statement.is_scatter:
                evaluate = partial(self._data, dict(self._sources))
                source = self.scatters[statement.place] = Scatter(
                    statement, source, evaluate, self._sources.get(name), sizes, outcome, is_final(kernel, statement)
                )
            elif not statement.is_whole:
                source = overlaid(statement, source, self._sources.get(name), sizes)
            self._sources[name] = source

    def at(self, output: str, coordinates: Coordinates) -> Interval:
        return self._sources[output](coordinates)

    def value_at(self, root: Expr, indices: dict[str, Array]) -> Interval:
        """With each tensor as the kernel leaves it."""
        return self.evaluate(root, self._sources, indices)

    def _statement(self, statement: Statement, sources: Mapping[str, Source], at: Coordinates) -> Interval:
        indices = {axis.name: values for axis, values in zip(statement.axes, at, strict=True)}
        with np.errstate(all="ignore"):
            return self.evaluate(statement.value, sources, indices)

    def _data(self, sources: Mapping[str, Source], root: Expr, indices: dict[str, Array]) -> Interval:
        return self.evaluate(root, sources, indices)

    def evaluate(self, root: Expr, sources: Mapping[str, Source], indices: dict[str, Array]) -> Interval:
        values: dict[Expr, Interval] = {}
        for each in self._online.get(root, ()):
            values |= each.at(indices, partial(self._data, sources))
        for node in (each for each in walk(root, into_reductions=False) if each not in values):
            match node:
                case Const(dtype, number):
                    value = Interval.exactly(stored(dtype, np.array([number], wide_dtype(dtype))))
                case Argument(dtype, scalar):
                    value = Interval.exactly(np.array([self._scalars[scalar.name]], wide_dtype(dtype)))
                case Indexed():
                    value = _over_data(node, values, indices, partial(self._indexed, node, sources))
                case Cast(dtype, Call(_, "/") as quotient) if self._is_hastened and dtype.is_float and dtype.bytes < 4:
                    value = intervals.convert(dtype, intervals.widened(values[quotient], _QUICK_DIVISION_ERROR))
                case Cast(dtype, operand):
                    is_widening = (
                        operand.dtype.is_float and dtype.bytes > max(operand.dtype.bytes, 2) and dtype.is_float
                    )
                    value = values[operand] if is_widening else intervals.convert(dtype, values[operand])
                case MultiplyAdd(dtype, function):
                    value = intervals.multiply_add(function, dtype, *(values[each] for each in node.inputs))
                    value = self._with_addend(node, values, value)
                case Call(dtype, function, arguments):
                    operands = [values[argument] for argument in arguments]
                    value = intervals.call(function, dtype, operands, self._kernel.has_narrow_outputs)
                    value = self._with_addend(node, values, value)
                    if function == "exp" and dtype is F32 and self._is_hastened:
                        value = intervals.widened(value, *_QUICK_EXP_ERROR)
                    if function in ("/", "tanh") and dtype is F32 and node in self._in_scores:
                        value = intervals.widened(value, APPROXIMATION_ERROR, APPROXIMATION_ERROR * (function != "/"))
                case Reduce(reducer=reducer) if reducer.gives_place or reducer.is_indexed:
                    value = self._ordered(node, sources, indices)
                case _:
                    assert isinstance(node, Reduce)
                    special = self._live(node, sources, indices) or self._grouped(node, sources, indices)
                    value = special or self._reduction(node, sources, indices)
            values[node] = value
        return values[root]

    def _with_addend(self, node: Call, values: Mapping[Expr, Interval], value: Interval) -> Interval:
        """Where all outputs are narrow, what is added to a sum of products may be that sum's first term.

        So may another such sum with a different K, whatever the outputs.
        """
        if node.function != "+" or node.dtype is not F32:
            return value
        if not (self._kernel.has_narrow_outputs or self._shares_accumulators(node)):
            return value
        for total, addend in (node.arguments, node.arguments[::-1]):
            own = values[total]
            if extents := self._k_of(total):
                count = prod(extent.evaluate(self._sizes) for extent in extents)
                value = intervals.with_first_term(value, own, values[addend], count)
        return value

    def _shares_accumulators(self, addition: Call) -> bool:
        a, b = map(self._k_of, addition.arguments)
        return bool(a and b) and a != b

    def _k_of(self, value: Expr) -> list[Poly]:
        """The summed extents, if it is a matrix product."""
        value = self._temporaries.get(value.tensor.name, value) if isinstance(value, Read) else value
        return [axis.extent for axis in value.axes] if isinstance(value, Reduce) and value in self._products else []

    def _indexed(self, node: Indexed, sources: Mapping[str, Source], indices: Indices) -> Interval:
        if isinstance(node, Read):
            return self._read(node, sources[node.tensor.name], indices)
        return Interval.exactly(self._integers(node.polys[0], indices))

    def _integers(self, poly: Poly, indices: Indices) -> Array:
        if poly.name in indices:
            return indices[poly.name]
        values = np.atleast_1d(poly.evaluate({**self._sizes, **indices})).astype(np.int64)
        return values if poly.names.isdisjoint(self._shared) else without_constant_axes(values)

    def _read(self, node: Read, source: Source, indices: Indices) -> Interval:
        at = tuple(self._integers(subscript, indices) for subscript in node.subscripts)
        outside, shape = node.tensor.outside, node.tensor.shape_at(self._sizes)
        if outside is None and not (node.data or EXPERT in node.names):
            return source(at)
        if outside == "wrap":
            return source(tuple(map(np.mod, at, shape)))
        if outside in ("reflect", "symmetric"):
            return source(tuple(_mirrored(*each, outside == "symmetric") for each in zip(at, shape, strict=True)))
        clamped = tuple(np.clip(values, 0, extent - 1) for values, extent in zip(at, shape, strict=True))
        if outside in (None, "clamp"):  # The ends of a datum that is unknown may be outside, though no value is.
            return source(clamped)
        fill = np.array([outside], wide_dtype(node.dtype))
        fill = to_bits(node.dtype, fill) if self._as_bits else stored(node.dtype, fill)
        if not all(shape):
            return Interval.exactly(fill)
        is_inside: Any = True
        for values, moved in zip(at, clamped, strict=True):
            is_inside = is_inside & (values == moved)
        return _each_end(source(clamped), lambda end: np.where(is_inside, end, fill))

    def _live(self, node: Reduce, sources: Mapping[str, Source], indices: dict[str, Array]) -> Interval | None:
        if not (length := self._lengths.get(node)):
            return None
        return live_reduction(node, length, self._sizes, indices, lambda value, at: self.evaluate(value, sources, at))

    def _grouped(self, node: Reduce, sources: Mapping[str, Source], indices: dict[str, Array]) -> Interval | None:
        if not (selector := self._selectors.get(node)):
            return None
        self._products.add(each := node.over(node.axes, selector.as_index(node.value)))
        experts = self.evaluate(position(selector.subscript), sources, indices)
        own = {name: values for name, values in indices.items() if name in free_names(node)}
        return by_expert(experts, own, partial(self._reduction, each, sources))

    def _ordered(self, node: Reduce, sources: Mapping[str, Source], indices: dict[str, Array]) -> Interval:
        if live := self._live(node, sources, indices):
            return live
        term, ((name, extent),) = term_of(node), node.axes
        count = period = extent.evaluate(self._sizes)
        if self._period and count > self._period and self._periods.repeats(term, name):
            period = self._period
        terms = Terms(lambda rows, places: self.evaluate(term, sources, {**rows, name: places}), count, period)
        outer = {index: values for index, values in indices.items() if index in free_names(term) - {name}}
        index = self._integers(index_of(node) if node.reducer.is_indexed else Poly.of(0), indices)
        return ordered_reduction(node, terms, outer, index)

    def _reduction(self, node: Reduce, sources: Mapping[str, Source], indices: dict[str, Array]) -> Interval:
        extents = [axis.extent.evaluate(self._sizes) for axis in node.axes]
        outer = {name: values[..., None] for name, values in indices.items() if name in free_names(node)}
        shapes = [values.shape for values in outer.values()]
        width = sum(map(prod, shapes)) if node in self._products else prod(np.broadcast_shapes(*shapes))
        step = max(_TERMS_AT_ONCE // max(width, 1), 64 if node in self._products else 1)
        count = cycle = prod(extents)
        if self._period and extents[0] > self._period and self._periods.repeats(node.value, node.axes[0].name):
            cycle = self._period * prod(extents[1:])

        def parts(stop: int, *values: Expr) -> Iterator[tuple[list[Interval], int]]:
            for start in range(0, stop, step):
                terms = np.arange(start, min(start + step, stop))
                inner = dict(zip((axis.name for axis in node.axes), np.unravel_index(terms, extents), strict=True))
                yield [self.evaluate(value, sources, outer | inner) for value in values], len(terms)

        if node.reducer.selects:
            extreme = Extreme(node.dtype, node.reducer)
            for (terms,), _ in parts(cycle, node.value):
                extreme.add(terms)
            return extreme.result()
        mma = mma_of(node, self._kernel.precision) if node in self._products else Mma("fma", (node.dtype,) * 2)
        has_scales = bool(scales(node))
        total = SumOfProducts(node.dtype, mma._replace(term_error=mma.term_error + ROUNDING * has_scales))
        factors = node.value.operands if is_product(node) else (node.value, Const(node.dtype, 1))
        times, rest = divmod(count, max(cycle, 1))
        for (a, b), length in parts(cycle, *factors):
            total.add(a, b, length)
        total.repeat(times)
        for (a, b), length in parts(rest, *factors):
            total.add(a, b, length)
        if not has_scales:
            return total.result()
        groups, one = GroupScales(), Const(node.dtype, 1)
        for values, _ in parts(cycle, *map(unscaled, factors), *(scale_of(each) or one for each in factors)):
            groups.add(*values)
        return groups.allowed_for(total.result(), count)


def _over_data(
    node: Indexed, values: Mapping[Expr, Interval], indices: Indices, value_at: Callable[[Indices], Interval]
) -> Interval:
    """A datum that a rounding error could put at either of two neighbours is tried at each."""
    ends = [values[datum.value] for datum in node.data]
    choices = product(*([low] if low is high or np.array_equal(low, high) else [low, high] for low, high in ends))
    value, *others = (value_at({**indices, **dict(zip(node.data, each, strict=True))}) for each in choices)
    for other in others:
        is_nan_in_one = (value.low != value.low) != (other.low != other.low)
        value = Interval(np.minimum(value.low, other.low), np.maximum(value.high, other.high))
        value = value.forgetting(is_nan_in_one, node.dtype)
    for low, high in ends if others else ():
        value = value.forgetting((low != high) & (low + 1 != high), node.dtype)
    return value


def _mirrored(at: Array, extent: int, repeats_ends: bool) -> Array:
    period = max(2 * extent - 2 * (not repeats_ends), 1)
    phase = at % period
    return np.where(phase < extent, phase, period - repeats_ends - phase)


def _each_end(value: Interval, change: Callable[[Array], Array]) -> Interval:
    return Interval.exactly(change(value.low)) if value.low is value.high else Interval(*map(change, value))


def _tabulated(source: Source, shape: tuple[int, ...], every: Coordinates) -> Source:
    if not all(shape):
        return source
    table = source(every)
    if (split := np.broadcast_shapes(*(each.shape for each in every))) != shape:
        table = _each_end(table, lambda end: np.broadcast_to(end, split).reshape(shape))
    return lambda at: _each_end(table, lambda end: np.broadcast_to(end, shape or 1)[at or slice(None)])


def _without_repeats(source: Source, shape: tuple[int, ...]) -> Source:
    """A costly element that is asked for many times over is computed once."""

    def once(at: Coordinates) -> Interval:
        if not at or not all(shape):
            return source(at)
        distinct, places = np.unique(np.ravel_multi_index(at, shape), return_inverse=True)
        if 2 * len(distinct) > places.size:
            return source(at)
        value = source(np.unravel_index(distinct, shape))
        return _each_end(value, lambda end: np.broadcast_to(end, distinct.shape)[places])

    return once


def _on_a_grid(source: Source) -> Source:
    """Elements of a matrix product that lie in few rows and columns are computed together, reading each just once."""

    def together(at: Coordinates) -> Interval:
        found = [np.unique(each, return_inverse=True) for each in at]
        lengths, count = [len(distinct) for distinct, _ in found], prod(np.broadcast_shapes(*(x.shape for x in at)))
        if 2 * sum(lengths) >= sum(each.size for each in at) or prod(lengths) > _MOST_SPARE_RESULTS * count:
            return source(at)
        places = tuple(inverse.reshape(each.shape) for each, (_, inverse) in zip(at, found, strict=True))
        value = source(np.ix_(*(distinct for distinct, _ in found)))
        return _each_end(value, lambda end: np.broadcast_to(end, lengths)[places])

    return together


def _remembering(source: Source) -> Source:
    """A statement that several later ones read at the same coordinates is computed once."""
    last: list[tuple[Coordinates, Interval]] = []

    def remembered(at: Coordinates) -> Interval:
        if not last or any(a is not b for a, b in zip(at, last[0][0], strict=True)):
            last[:] = [(at, source(at))]
        return last[0][1]

    return remembered
