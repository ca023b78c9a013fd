"""Chooses the kinds of test data for each pass of a case."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kernwright.checking.attention_data import attending
from kernwright.checking.dependencies import Launches
from kernwright.checking.edge_values import ROW_KINDS, count_rows, rows_and_terms, summed_axes
from kernwright.checking.index_uses import has_large_experts_in_a_chain, index_uses
from kernwright.checking.inputs import PERIOD, Inputs, Recipe, float_inputs, seeded
from kernwright.checking.order_data import ORDER_KINDS, PEAK_ROWS, has_shifted_powers, has_softmax, sought_signs
from kernwright.checking.reference import is_plain_move
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.ir.expr import reductions
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import DATA, product
from kernwright.ir.reducers import MAX, MIN
from kernwright.ir.tensor import Scalar, Sizes
from kernwright.plan.routed_tiling import RoutedTiling

_PROBES, _LEAST_PROBES = 64, 8
_MOST_PROBED_TERMS = 2**21
_ENOUGH_VARIETY = 0.35  # The share of results that do not have the commonest value.
_ENOUGH_ELEMENTS = 128
_MOST_EDGE_PASSES, _MOST_PEAK_PASSES = 3, 4
_SEARCHES = 16


def choose_recipes(
    kernel: Kernel, sizes: Sizes, thorough: bool, supplied: Supplied = NOTHING
) -> Iterator[tuple[Recipe, bool]]:
    """The passes of one case, each with whether its results can show an error at all."""
    if is_plain_move(kernel):
        narrowest = min((t.dtype.bits for t in kernel.tensors if t.is_input), default=64)
        largest = max((t.span_at(sizes) for t in kernel.tensors if t.is_input), default=0)
        digits = -(-min(max(largest.bit_length(), 1), PERIOD.bit_length()) // narrowest)
        yield from ((Recipe("positions", digit), True) for digit in range(digits))
        return
    exact, random, most_telling = (
        Recipe("exact", indices="varied"),
        Recipe("random", indices="skewed"),
        partial(_most_telling, kernel, sizes, supplied),
    )
    yield most_telling([exact, replace(exact, is_positive=True), replace(exact, kind="constants")])
    yield from (most_telling([each]) for each in _for_extremes(kernel, sizes, thorough))
    yield from ((each, False) for each in _for_attention(kernel, thorough))
    if thorough:
        scales = (1, 1 / 16, 16)
        yield most_telling([replace(random, is_positive=p, scale=s) for s in scales for p in (False, True)])
    if thorough and index_uses(kernel, sizes):
        yield replace(exact, indices="wild"), False


def routing_recipes(launches: Launches) -> Iterator[tuple[Recipe, bool]]:
    """For grouped products: every row on one expert, and for each length of tile, experts with about so many."""
    spans = {each.tiling.sorted_side.span for _, each in launches if isinstance(each.tiling, RoutedTiling)}
    yield from [(Recipe("exact", indices="same"), False)] * bool(spans)
    yield from ((Recipe("exact", indices="tiles", tile=span), False) for span in sorted(spans))


def edge_recipes(kernel: Kernel, sizes: Sizes) -> list[Recipe]:
    """One, unless there are too few rows or elements for every kind, or an integer scalar has two limits to try."""
    inputs, summed = [each for each in kernel.tensors if each.is_input and each.span_at(sizes)], summed_axes(kernel)
    rows = max(
        (count_rows(each, summed[each.name], sizes) for each in inputs if each.name in summed), default=ROW_KINDS
    )
    elements = max((each.span_at(sizes) for each in inputs), default=_ENOUGH_ELEMENTS)
    has_integer = any(isinstance(each, Scalar) and not each.dtype.is_float for each in kernel.arguments)
    count = min(max(-(-ROW_KINDS // rows), -(-_ENOUGH_ELEMENTS // elements), 1 + 2 * has_integer), _MOST_EDGE_PASSES)
    edges = [Recipe("edges", turn=turn, indices="wild") for turn in range(count)]
    return [] if is_plain_move(kernel) else [*edges, *_for_orders(kernel, sizes)]


def _for_orders(kernel: Kernel, sizes: Sizes) -> Iterator[Recipe]:
    """Enough turns for each kind of row to be in the table of the largest operand. Every case has a place's first."""
    signs, summed = sought_signs(kernel), summed_axes(kernel)
    inputs = [each for each in kernel.tensors if each.is_input and each.name in summed and each.span_at(sizes)]
    has_peaks = has_shifted_powers(kernel) and not attending(kernel)
    if not (inputs and (signs or has_peaks)):
        return
    tensor = max(inputs, key=lambda each: each.span_at(sizes))
    rows = rows_and_terms(tensor, summed[tensor.name], sizes, min(tensor.span_at(sizes), PERIOD))[0].max() + 1
    turns = range(bool(signs), -(-ORDER_KINDS // rows)) if signs or has_softmax(kernel) else ()
    yield from (Recipe("orders", sign=sign, turn=turn, indices="varied") for sign in signs or [1] for turn in turns)
    turns = range(min(-(-PEAK_ROWS // rows), _MOST_PEAK_PASSES) * has_peaks)
    yield from (Recipe("peaks", turn=turn) for turn in turns)


def search_recipes() -> Iterator[Recipe]:
    """Those to try on the reference alone, for branches that no pass has taken."""
    for turn in range(_SEARCHES):
        yield from (
            Recipe("constants", turn=turn, indices="varied"),
            Recipe("edges", turn=_MOST_EDGE_PASSES + turn, indices="wild"),
        )


def special_recipes(kernel: Kernel, sizes: Sizes) -> Iterator[Recipe]:
    """A plain move needs none, as its position codes include NaNs."""
    if not is_plain_move(kernel):
        recipe = Recipe("exact", has_specials=bool(float_inputs(kernel)), indices="varied")
        if recipe.has_specials:
            yield recipe
        if any(isinstance(each, Scalar) for each in kernel.arguments):
            yield replace(recipe, has_zero_scalars=True)
        if uses := index_uses(kernel, sizes):
            yield Recipe("exact", indices="even")
            yield from [replace(recipe, indices="empty")] * any(each.role != "subscript" for each in uses.values())


def _for_extremes(kernel: Kernel, sizes: Sizes, thorough: bool) -> Iterator[Recipe]:
    """One term decides a max or a min, so that random data seldom shows a zero let in, or the last term left out."""
    yield from (Recipe("orders", sign=sign, indices="varied") for sign in sought_signs(kernel))
    for reducer, sign in ((MAX, 1), (MIN, -1)):
        own = [each for each in kernel.statements if any(n.reducer is reducer for n in reductions(each.value))]
        if own and thorough:
            yield Recipe("exact", sign=-sign, indices="varied")
        if any(product(axis.extent for axis in each.axes).evaluate(sizes) < _PROBES for each in own):
            yield Recipe("exact", last=7 * sign)


def _for_attention(kernel: Kernel, thorough: bool) -> Iterator[Recipe]:
    """Level scores show one key too many or too few. Rising ones need a rescale in every tile."""
    if own := attending(kernel):
        yield Recipe("exact", scores="level", indices="varied", has_dead_slots=any(each.span.limits for each in own))
        yield from [Recipe("exact", scores="rising", indices="varied")] * thorough
        if thorough and any(DATA in each.span.names for each in own):  # Some warps then have no live key.
            yield Recipe("exact", indices="short")


def _most_telling(kernel: Kernel, sizes: Sizes, supplied: Supplied, recipes: list[Recipe]) -> tuple[Recipe, bool]:
    """NaN proves nothing, and nor does a value that a ReLU or a saturation has made common, or a lone zero."""
    scores = {}
    sums = reductions(*(statement.value for statement in kernel.statements))
    nested = (dict(axis for node in reductions(each) for axis in node.axes) for each in sums)
    terms = max((product(each.values()).evaluate(sizes) for each in nested), default=1)
    probes = min(max(_MOST_PROBED_TERMS // max(terms, 1), _LEAST_PROBES), _PROBES)
    for recipe in recipes:
        reference, generator = Inputs(kernel, sizes, recipe, supplied).reference(whole=False), seeded("probes")
        shares = []
        for tensor in (each for each in kernel.outputs if each.span_at(sizes)):
            at = tuple(generator.integers(0, extent, probes) for extent in tensor.shape_at(sizes))
            if has_large_experts_in_a_chain(kernel, sizes):  # Only the last row is cheap.
                at = *(np.array([extent - 1]) for extent in tensor.shape_at(sizes)[:-1]), *at[-1:]
            value = reference.at(tensor.name, at)
            low, is_lost = np.broadcast_arrays(value.low, (value.low != value.low) | value.is_unknown)
            commonest = np.unique(low[~is_lost], return_counts=True)[1].max(initial=0) / low.size
            variety = 1 - commonest if tensor.span_at(sizes) > 1 else float(low.any())
            shares.append((1 - is_lost.mean(), min(variety, _ENOUGH_VARIETY)))
        scores[recipe] = min(shares, default=(1, _ENOUGH_VARIETY))
        if scores[recipe] == (1, _ENOUGH_VARIETY):
            break
    best = max(scores, key=lambda recipe: scores[recipe][0] * (0.05 + scores[recipe][1]))
    return best, bool(scores[best][0] > 0)
