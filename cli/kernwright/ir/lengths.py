"""Finds the conditions that bound a reduced index, such as `first[i] <= k < first[i + 1]` or a causal `k <= i`.

A comparison that is linear in the index holds on one side of a `Limit`. Whether it matters is found by assuming that it
fails, and simplifying: a term that no longer moves with the index is dead there, and a read that is gone need not be
loaded. So it makes no difference how the conditions are joined, or how deep in the term the `where` lies.

Positions count along all the reduced axes as one, the slowest first.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice
from random import Random
from typing import NamedTuple

from kernwright.ir.assuming import assuming
from kernwright.ir.dtypes import BOOL, I64
from kernwright.ir.expr import Axis, Call, Const, Expr, Indexed, Read, Reduce, position, reads, reductions, walk
from kernwright.ir.linear import Linear, LinearForms
from kernwright.ir.poly import ZERO, Bounds, Datum, Poly, apply, product
from kernwright.ir.reducers import ARGMAX, ARGMIN, BY_COMBINE
from kernwright.ir.tensor import Sizes

_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MOST_LIMITS = 32  # Each costs a pass over the expression.
_SAMPLES = 64


class Limit(NamedTuple):
    """`test` has the value `holds` only from `bound` on; or if this is no start, only before it."""

    test: Expr
    holds: bool
    is_start: bool
    bound: Linear  # Along the leading `axes`, whose extent it may be far outside.
    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class Span:
    """The positions along `axes` that are within some limits. There are none where `stop <= start`."""

    axes: tuple[Axis, ...]
    limits: tuple[Limit, ...]

    @cached_property
    def extent(self) -> Poly:
        return product(axis.extent for axis in self.axes)

    @cached_property
    def start(self) -> Poly:
        """From 0 to the extent, whatever the data; and so is `stop`."""
        starts = [self._clamped(each) for each in self.limits if each.is_start]
        return reduce(lambda a, b: apply("max", a, b), starts or [ZERO])

    @cached_property
    def stop(self) -> Poly:
        stops = [self._clamped(each) for each in self.limits if not each.is_start]
        return reduce(lambda a, b: apply("min", a, b), stops or [self.extent])

    @property
    def names(self) -> frozenset[str]:
        """Those on which its ends depend."""
        return self.start.names | self.stop.names

    @cached_property
    def live_terms(self) -> Poly:
        """How many positions it has, taking the bounds that data gives as full."""
        start, stop = self.start.map_data(lambda datum: datum.low), self.stop.map_data(lambda datum: datum.high)
        return apply("max", stop - start, ZERO)

    def live_share(self, results: tuple[Axis, ...], sizes: Sizes) -> float:
        """Their mean over these results, as a share of the extent."""
        extents = {name: extent.evaluate(sizes) for name, extent in results if name in self.names}
        if not (whole := self.extent.evaluate(sizes)) or not all(extents.values()):
            return 1
        steps = [(2 * number + 1) / (2 * _SAMPLES) for number in range(_SAMPLES)]
        samples = {name: [int(n * at) for at in Random(name).sample(steps, _SAMPLES)] for name, n in extents.items()}
        points = ({**sizes, **{name: each[number] for name, each in samples.items()}} for number in range(_SAMPLES))
        return float(sum(map(self.live_terms.evaluate, points)) / (_SAMPLES * whole))

    def _clamped(self, limit: Limit) -> Poly:
        extent = product(axis.extent for axis in limit.axes)
        if limit.bound.rest:
            inside = Poly.of(
                Datum(Call(I64, "clamp", (limit.bound.value, Const(I64, 0), position(extent))), ZERO, extent)
            )
        else:
            inside = apply("min", apply("max", limit.bound.poly, ZERO), extent)
        return inside * product(axis.extent for axis in self.axes[len(limit.axes) :])

    def bound_reads(self, is_start: bool) -> list[Read]:
        return reads(*(each.bound.value for each in self.limits if each.is_start == is_start))


@dataclass(frozen=True)
class Length(Span):
    """The live terms of a reduction. The others are all alike, and any number of them count as the first."""

    live: Expr  # A term, without the tests that the bounds stand for.
    dead: Expr

    @cached_property
    def shared_by(self) -> frozenset[str]:
        """If the results cut one long axis up between them, as CSR's rows do: the names along which they do so."""
        starts, stops = self.bound_reads(is_start=True), self.bound_reads(is_start=False)
        offsets = (zip(a.subscripts, b.subscripts, strict=True) for a in starts for b in stops if a.tensor == b.tensor)
        if stepping := frozenset().union(*(a.names for pairs in offsets for a, b in pairs if a != b)):
            return stepping
        index = self.axes[0].name
        own = frozenset().union(*(node.names for node in reads(self.live) if index in node.own_names))
        return frozenset().union(*(a.names & b.names for a in starts for b in stops)) - own


def index_bounds(axes: Iterable[Axis], sizes: Mapping[str, Bounds]) -> dict[str, Bounds]:
    """Those of the sizes, and of these indices."""
    return {**sizes, **{name: (0, max(extent.bounds(sizes)[1] - 1, 0)) for name, extent in axes}}


def length_of(node: Reduce, bounds: Mapping[str, Bounds], in_any_order: bool = False) -> Length | None:
    """`bounds` has every name in it. Only leading axes can be bounded, so `in_any_order` tries each in front."""
    if node.reducer not in (*BY_COMBINE.values(), ARGMAX, ARGMIN):
        return None
    for first in node.axes if in_any_order else node.axes[:1]:
        axes = (first, *(axis for axis in node.axes if axis != first))
        outside = {
            each: assuming(node.value, {each.test: not each.holds}) for each in limits([node.value], axes, bounds)
        }
        if dead := next((term for term in outside.values() if _counts_once(term, node)), None):
            own = tuple(limit for limit, term in outside.items() if term is dead)
            return Length(axes, own, assuming(node.value, {each.test: each.holds for each in own}), dead)
    return None


def placed_length(node: Reduce, bounds: Mapping[str, Bounds]) -> Length | None:
    """That of an `argmax` or `argmin`. Its dead terms differ only in their places, so the first stands for all."""
    match node.value:
        case Call(_, "with place", (term, place)) if found := length_of(
            Reduce(term.dtype, term, node.reducer, node.axes), bounds
        ):
            starts_late = Call(BOOL, "<", (Const(I64, 0), position(found.start)))
            first = Call(I64, "where", (starts_late, Const(I64, 0), position(found.stop)))
            live, dead = (node.value.with_operands(each) for each in ((found.live, place), (found.dead, first)))
            return replace(found, live=live, dead=dead)
    return None


def _counts_once(term: Expr, node: Reduce) -> bool:
    """Whether a term is the same along the reduced axes, and taking it twice changes nothing."""
    indices = {axis.name for axis in node.axes}
    for part in walk(term, into_reductions=False):
        bound = {axis.name for each in reductions(part) for axis in each.axes}
        if isinstance(part, Indexed | Reduce) and not indices.isdisjoint(part.names - bound):
            return False
    match term:
        case Const(_, 0):
            return True
        case Call(_, "exp" | "exp2", (Call(_, "-", (Const(_, number), _)),)) if number == float("-inf"):
            return True  # It is 0 or NaN.
    return node.reducer.selects or node.reducer.gives_place


def spans_needed(values: Sequence[Expr], axes: tuple[Axis, ...], bounds: Mapping[str, Bounds]) -> dict[Read, Span]:
    """For each read that the values need only along a part of these axes: that part."""
    found: dict[Read, list[Limit]] = {}
    for limit in limits(values, axes, bounds):
        left = set(reads(*(assuming(value, {limit.test: not limit.holds}) for value in values), limit.bound.value))
        for node in (each for each in reads(*values) if each not in left and axes[0].name in each.names):
            found.setdefault(node, []).append(limit)
    return {node: Span(axes, tuple(own)) for node, own in found.items()}


def limits(values: Sequence[Expr], axes: tuple[Axis, ...], bounds: Mapping[str, Bounds]) -> list[Limit]:
    """Those of every comparison in the values, both where it is true and where it is false."""
    forms = LinearForms({axis.name for axis in axes}, bounds)
    calls = (node for node in walk(*values) if isinstance(node, Call) and node.function in _NEGATED)
    tests = (node for node in calls if node.arguments[0].dtype is I64 and forms.moves(node))
    found = (limit for test in tests for holds in (True, False) for limit in _limits_of(test, holds, axes, forms))
    return list(islice(found, _MOST_LIMITS))


def _limits_of(test: Call, holds: bool, axes: tuple[Axis, ...], forms: LinearForms) -> Iterator[Limit]:
    """None, unless together they say just where the test has that value."""
    operator, (left, right) = test.function if holds else _NEGATED[test.function], test.arguments
    if operator in (">", ">="):
        operator, left, right = _MIRRORED[operator], right, left
    if operator == "==":
        operator, pairs = "<=", [(left, right), (right, left)]
    elif isinstance(left, Call) and left.function == "abs":
        pairs = [(left.arguments[0], right), (Call(I64, "neg", left.arguments), right)]
    else:
        pairs = [(left, right)]
    solved = [_solved(forms.difference(a, b), operator == "<", axes) for a, b in pairs if operator != "!="]
    if all(solved):
        yield from (Limit(test, holds, *each) for each in solved if each)


def _solved(
    margin: Linear | None, is_strict: bool, axes: tuple[Axis, ...]
) -> tuple[bool, Linear, tuple[Axis, ...]] | None:
    """Where `margin <= 0`, or `< 0`: whether from a position on or else before it, that position, and along what."""
    indices, flat = {axis.name for axis in axes}, ZERO
    for count, (name, extent) in enumerate(axes if margin else (), 1):
        assert margin
        flat, step = flat * extent + Poly.of(name), (margin.poly.stride(name) or ZERO).constant
        if step and indices.isdisjoint((poly := margin.poly - flat * step + int(is_strict)).names):
            rest = margin._replace(poly=poly)  # The test is `step * position + rest <= 0`.
            if step > 0:
                return False, rest.times(-1).plus(Linear(Poly.of(step))).over(step), axes[:count]
            return True, rest.plus(Linear(Poly.of(-step - 1))).over(-step), axes[:count]
    return None
