"""Finds the inputs that feed subscripts and bounds, and the values that are valid for each.

These are guesses, of which a wrong one only wastes some test data.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from math import inf, isfinite, prod, sqrt
from typing import Literal, NamedTuple

import numpy as np

from kernwright.checking.temporaries import expanded
from kernwright.checking.thresholds import stores_of
from kernwright.ir.expr import Argument, Axis, Call, Cast, Const, Expr, Position, Read, Reduce, reads, reductions, walk
from kernwright.ir.functions import OPERATIONS
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Length, Limit, index_bounds, length_of, limits
from kernwright.ir.poly import ZERO, Bounds, Poly
from kernwright.ir.tensor import Sizes
from kernwright.plan.attention import softmax_of, value_of
from kernwright.plan.reductions import expert_selector

Range = tuple[float, float]  # Both ends included.
# `offsets` holds both the starts and the stops. A `count` is added to a start, to give its stop.
Role = Literal["offsets", "start", "stop", "count", "subscript", "compared"]

_ROLES = ("offsets", "start", "stop", "count", "subscript", "compared")  # An input with several keeps the first.
_PASSING = ("min", "max", "clamp", "relu", "abs", "where", "round", "ceil")
_MOST_DEPTH = 12
_LARGE_EXPERT = 2**17  # Elements.


class Use(NamedTuple):
    role: Role
    low: float
    high: float
    axis: int | None = None  # Along which its elements cut that range up into rows, if they do.
    width: int = 1  # The terms that each step through that range stands for.


def index_uses(kernel: Kernel, sizes: Sizes) -> dict[str, Use]:
    """By the name of each such tensor and scalar."""
    found: dict[str, Use] = {}
    for name, use in sorted(
        _all_uses(kernel, sizes), key=lambda each: (_ROLES.index(each[1].role), each[1].axis is None)
    ):
        known = found.setdefault(name, use)
        low, high = max(known.low, use.low), min(known.high, use.high)
        if known.role == use.role == "subscript" and low <= high:
            found[name] = known._replace(low=low, high=high)
    return found


def has_large_experts_in_a_chain(kernel: Kernel, sizes: Sizes) -> bool:
    """Whether a statement reads a grouped product of large operands, and so needs all of several experts' for a row."""
    read = {node.tensor for statement in kernel.statements for node in reads(statement.value)}
    return any(
        each.tensor.span_at(sizes) > _LARGE_EXPERT * selector.extent.evaluate(sizes)
        for statement in kernel.statements
        if statement.target in read
        for node in reductions(statement.value)
        if (selector := expert_selector(node, statement.axes, kernel))
        for each in reads(node)
        if selector.subscript in each.subscripts
    )


def _all_uses(kernel: Kernel, sizes: Sizes) -> Iterator[tuple[str, Use]]:
    exact = {name: (value, value) for name, value in sizes.items()}
    for element, value in stores_of(kernel) if kernel.program else ():
        yield from _Finder({**dict.fromkeys(element.names | value.names, (0, 0)), **exact}).subscripts(element, value)
    for statement in expanded(kernel.statements):
        finder, value = _Finder(bounds := index_bounds(statement.all_axes, exact)), statement.value
        yield from finder.subscripts(statement.element, value)
        for node in reductions(value):
            if length := length_of(node, bounds, in_any_order=True) or _live_keys(node, statement.axes, kernel):
                yield from finder.bounds(length, [axis for axis in statement.axes if axis.name in node.names])
        for axis in statement.all_axes:
            for limit in limits([value], (axis,), bounds):
                yield from ((_name(node), Use("compared", *valid)) for node, valid in finder.feeding(limit))


def _live_keys(node: Reduce, axes: tuple[Axis, ...], kernel: Kernel) -> Length | None:
    span = softmax_of(node).bounds(axes, kernel)[0] if value_of(node) else None
    return Length(span.axes, span.limits, node.value, node.identity) if span else None


def _name(node: Read | Argument) -> str:
    return node.tensor.name if isinstance(node, Read) else node.scalar.name


class _Finder:
    """Carries ranges back from a subscript or a bound to the inputs. `bounds` has the indices and the sizes."""

    def __init__(self, bounds: Mapping[str, Bounds]) -> None:
        self._bounds = bounds

    def _most(self, value: Poly) -> int:
        return value.bounds(self._bounds)[1]

    def subscripts(self, *roots: Expr) -> Iterator[tuple[str, Use]]:
        for node in (each for each in walk(*roots) if isinstance(each, Read) and each.data):
            for subscript, extent in zip(node.subscripts, node.tensor.shape, strict=True):
                for source, valid in self._sources(*self._of_poly(subscript), (0, self._most(extent) - 1), _MOST_DEPTH):
                    yield _name(source), Use("subscript", *valid)

    def feeding(self, limit: Limit) -> Iterator[tuple[Read | Argument, Range]]:
        extent = prod(self._most(axis.extent) for axis in limit.axes)
        return self._sources(*self._linear(limit.bound.value), (0, extent), _MOST_DEPTH, is_shared=False)

    def bounds(self, length: Length, results: list[Axis]) -> Iterator[tuple[str, Use]]:
        starts, stops = (length.bound_reads(is_start) for is_start in (True, False))
        others = [axis for axis in (*results, *length.axes[1:]) if axis.name not in length.names]
        width = prod(self._most(axis.extent) for axis in others)
        for limit in length.limits:
            for node, valid in self.feeding(limit):
                role: Role = "start" if limit.is_start or node in starts else "stop"
                if role == "stop" and any(each in stops for each in starts):
                    role = "count"
                elif isinstance(node, Read) and role == "stop" and any(each.tensor == node.tensor for each in starts):
                    role = "offsets"
                elif self._falls_with(limit.bound.value, node):  # As in `N - length <= n`.
                    role = "stop" if role == "start" else "start"
                subscripts = node.subscripts if isinstance(node, Read) else ()
                axes = [number for number, each in enumerate(subscripts) if each.names & length.shared_by]
                yield _name(node), Use(role, *valid, axes[-1] if axes else None, width)

    def _falls_with(self, value: Expr, node: Expr) -> bool:
        for part, scale in self._linear(value)[0].items():
            if node in walk(part):
                is_clamped = isinstance(part, Call) and part.function == "clamp"
                return (scale < 0) != (is_clamped and self._falls_with(part.operands[0], node))
        return False

    def _sources(
        self, scales: dict[Expr, float], rest: Range, goal: Range, depth: int, is_shared: bool = True
    ) -> Iterator[tuple[Read | Argument, Range]]:
        """For a sum of scaled parts and a rest. If the goal `is_shared`, each part fills a step of the one before."""
        low, high = goal[0] - rest[0], goal[1] - rest[1]
        if high - low < (goal[1] - goal[0]) / 8:  # The indices alone cover it, so data only displaces them.
            middle, radius = (low + high) / 2, (goal[1] - goal[0]) / 8 + 1
            low, high = middle - radius, middle + radius
        parts = sorted((each for each in scales.items() if each[1]), key=lambda each: -abs(each[1]))
        for number, (node, scale) in enumerate(parts if depth else ()):
            is_last = not is_shared or number == len(parts) - 1
            left = 0 if is_last else abs(scale) - 1 if abs(scale) > abs(parts[number + 1][1]) else (high - low) / 2
            least, most = sorted((low / scale, (high - left) / scale))
            yield from self._through(node, (least, most), depth - 1)
            low, high = (low, high) if is_last else (0, left)

    def _through(self, node: Expr, goal: Range, depth: int) -> Iterator[tuple[Read | Argument, Range]]:
        low, high = goal
        operands: tuple[Expr, ...] = node.operands[:1]
        match node:
            case Read() | Argument():
                yield from [(node, goal)] * (isinstance(node, Argument) or node.tensor.is_input)
                return
            case Call(_, "floor" | "trunc"):
                high += 0.99
            case Call(_, "//" | ">>" as name, (_, divisor)) if (known := self._steady(divisor)) and 0 < known[
                1
            ] < 2**40:
                step = known[1] if name == "//" else 2 ** min(known[1], 62)
                low, high = low * step, (high + 1) * step - 1
            case Call(_, "%" | "&"):
                low, high = 0, inf
            case Call(_, "*", operands):
                low, high = 0, sqrt(max(high, 0))
            case Call(_, name, operands) if name in _PASSING:
                operands = operands[name == "where" :]
            case _:
                return
        for operand in operands:
            yield from self._sources(*self._linear(operand), (low, high), depth)

    def _of_poly(self, value: Poly) -> tuple[dict[Expr, float], Range]:
        scales: dict[Expr, float] = {}
        low, high = rest = value.map_data(lambda datum: ZERO).bounds(self._bounds)
        for datum in value.data:
            scale = self._most(value.map_data(lambda each: Poly.of(int(each == datum)))) - rest[1]  # noqa: B023
            own, ends = self._scaled(datum.value, scale, _MOST_DEPTH)
            scales, low, high = scales | own, low + ends[0], high + ends[1]  # type: ignore[assignment]
        return scales, (low, high)

    def _scaled(self, node: Expr, scale: float, depth: int) -> tuple[dict[Expr, float], Range]:
        scales, rest = self._linear(node, depth - 1)
        low, high = sorted(end * scale for end in rest)
        return {part: own * scale for part, own in scales.items()}, (low, high)

    def _linear(self, node: Expr, depth: int = _MOST_DEPTH) -> tuple[dict[Expr, float], Range]:
        """As a sum of scaled parts that hold data, and the range of the rest."""
        if known := self._steady(node):
            return {}, known
        numbers = [ends[1] if (ends := self._steady(each)) else None for each in node.operands]
        match node if depth else None, numbers:
            case Position(_, poly), _:
                return self._of_poly(poly)
            case Cast(dtype, value), _ if dtype.highest > 1:
                return self._linear(value, depth)
            case Call(_, "neg", (value,)), _:
                return self._scaled(value, -1, depth)
            case Call(_, "+" | "-" as sign, (a, b)), _:
                (left, (a_low, a_high)), step = self._scaled(a, 1, depth), 1 if sign == "+" else -1
                right, (b_low, b_high) = self._scaled(b, step, depth)
                return left | right, (a_low + b_low, a_high + b_high)
            case Call(_, "*" | "rounded *", (a, b)), [None, float(number)] | [float(number), None]:
                return self._scaled(a if numbers[0] is None else b, number, depth)
            case Call(_, "/", (value, _)), [None, float(number)] if number:
                return self._scaled(value, 1 / number, depth)
        return {node: 1}, (0, 0)

    def _steady(self, root: Expr) -> Range | None:
        """The range of a value that no data decides, as far as its operands' ends show."""
        found: dict[Expr, Range] = {}
        for node in walk(root):
            match node:
                case Const(_, number):
                    values = [number]
                case Position(_, poly) if not poly.data and poly.names <= self._bounds.keys():
                    values = [*poly.bounds(self._bounds)]
                case Cast(_, value):
                    values = [*found[value]]
                case Call(_, name, arguments):
                    corners = np.array([*product(*(found[each] for each in arguments))]).T
                    with np.errstate(all="ignore"):
                        is_real = any(each.dtype.is_float for each in (node, *arguments))
                        values = (
                            OPERATIONS[name].numpy(np, *(corners if is_real else corners.astype(np.int64))).tolist()
                        )
                case _:
                    return None
            if not all(map(isfinite, values)):
                return None
            found[node] = float(min(values)), float(max(values))
        return found[root]
