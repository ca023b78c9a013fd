"""What is known of a statement's integers while it is being read, on which the types of its operations depend."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from kernwright.ir.bounds import limits, magnitude, overflows, reach
from kernwright.ir.dtypes import I64
from kernwright.ir.ends import Ends, ends_of
from kernwright.ir.expr import Call, Const, Expr, Position, Read, Reduce, reductions, walk
from kernwright.ir.poly import DATA, ZERO, Bounds, Poly, product
from kernwright.ir.ranges import Ranges, is_affine

Span = tuple[Poly, Poly]  # An index's start and stop.

_MOST_MAGNITUDE = 2**62 + 2**61  # An i32 times a size fits; and so does its distance from an extent.
_ON_POLYNOMIALS: dict[str, Callable[..., Poly]] = {"+": Poly.__add__, "-": Poly.__sub__, "neg": Poly.__neg__}


class Known(NamedTuple):
    bounds: Bounds
    has_power: bool  # Whether an integer `**` went into it.
    ends: Ends  # Bounds in terms of sizes.


class Integers:
    """`spans` gives each index, outermost first; and `held` the temporaries."""

    def __init__(self, sizes: Mapping[str, Bounds], spans: Mapping[str, Span], held: Mapping[str, Known]) -> None:
        self._spans = spans
        self._held = held
        self._names = dict(sizes)
        stops: dict[str, Poly] = {}  # For each index that is never negative, a limit in terms of sizes.
        for name, (start, stop) in spans.items():
            if (start.names | stop.names) <= {*sizes, *stops} and (outer := Ranges(stops, sizes)).never_negative(start):
                stops = {**stops, name: outer.ends(stop)[1]}
        self._ranges, self._steady = Ranges(stops, sizes), {*sizes, *stops, DATA}
        self._ends: dict[Expr, Ends] = {}
        for name, (start, stop) in spans.items():
            low = start.bounds(self._names)[0]
            self._names[name] = low, max(stop.bounds(self._names)[1] - 1, low)
        self._bounds: dict[Expr, Bounds] = {}
        self._polynomials: dict[Expr, Poly] = {}  # The values that are sums of multiples of indices and sizes.
        self.powers: set[Expr] = set()

    def bounds(self, value: Expr) -> Bounds:
        self._meet_reductions(value)
        stack = [value]
        while stack:
            node = stack[-1]
            if waiting := [each for each in node.operands if not each.dtype.is_float and each not in self._bounds]:
                stack += waiting
            elif stack.pop() not in self._bounds:
                found = self._true_bounds(node)
                self._bounds[node] = limits(I64) if node.dtype is I64 and overflows(found) else found
        return self._bounds[value]

    def ends(self, value: Expr) -> Ends:
        """Bounds in terms of sizes, which can show that a subscript stays inside its tensor."""
        self._meet_reductions(value)
        for node in (each for each in walk(value) if not each.dtype.is_float and each not in self._ends):
            found = None
            if isinstance(node, Read) and node.tensor.name in self._held:
                found = self._held[node.tensor.name].ends
            elif not (self.may_wrap(node) or (isinstance(node, Position) and not node.value.names <= self._steady)):
                found = ends_of(node, [self._ends.get(each) for each in node.operands], self._ranges)
            low, high = self.bounds(node)
            self._ends[node] = found or (Poly.of(low), Poly.of(high))
        return self._ends[value]

    def _meet_reductions(self, value: Expr) -> None:
        """A scan's terms have an index of their own, which the statement does not."""
        for name, extent in (axis for node in reductions(value) for axis in node.axes):
            self._names.setdefault(name, (0, max(extent.bounds(self._names)[1] - 1, 0)))

    def fits(self, value: Poly) -> bool:
        """Whether it cannot overflow, in whatever order its terms are added."""
        return sum(magnitude(Poly((term,)).bounds(self._names)) for term in value.terms) <= _MOST_MAGNITUDE

    def is_never_negative(self, value: Poly) -> bool:
        return value.bounds(self._names)[0] >= 0

    def may_wrap(self, value: Expr) -> bool:
        return value.dtype is I64 and overflows(self._true_bounds(value))

    def has_power(self, value: Expr) -> bool:
        held = {name for name, known in self._held.items() if known.has_power}
        nodes = walk(value) if held or self.powers else ()
        return any(node in self.powers or (isinstance(node, Read) and node.tensor.name in held) for node in nodes)

    def _true_bounds(self, node: Expr) -> Bounds:
        """Before it wraps round."""
        if isinstance(node, Reduce) and node.reducer.gives_place:
            return node.reducer.bounds((0, 0), node.axes[0].extent.bounds(self._names))
        if any(each.dtype.is_float for each in node.operands):
            return limits(node.dtype)
        operands = [self.bounds(each) for each in node.operands]
        match node:
            case Read(_, tensor) if tensor.name in self._held:
                return self._held[tensor.name].bounds
            case Reduce(_, _, reducer, axes):
                return reducer.bounds(operands[0], product(axis.extent for axis in axes).bounds(self._names))
        if (polynomial := self._polynomial(node)) is not None:
            self._polynomials[node] = polynomial
            low, high = polynomial.bounds(self._names)
            return max(low, self._least(polynomial)) if low < 0 else low, high
        return reach(node, operands)

    def _polynomial(self, node: Expr) -> Poly | None:
        match node:
            case Position(_, value):
                return value
            case Const(_, int(number)):
                return Poly.of(number)
            case Call(_, function, arguments) if all(each in self._polynomials for each in arguments):
                parts = [self._polynomials[each] for each in arguments]
                if any(overflows(each.bounds(self._names)) for each in parts):
                    return None
                if function in _ON_POLYNOMIALS:
                    return _ON_POLYNOMIALS[function](*parts)
                if function == "*" and any(each.constant is not None for each in parts):
                    return parts[0] * parts[1]
        return None

    def _least(self, value: Poly) -> int:
        """Heeds how indices are tied to sizes and to each other, as in `N - 1 - i`."""
        names = dict(self._names)
        for name, (start, stop) in reversed(list(self._spans.items())):
            if name in value.names and is_affine(value, [name]):
                names[step := f"{name}'"] = 0, max((stop - start).bounds(names)[1] - 1, 0)
                from_zero = value.substitute({name: start + Poly.of(step)})
                value = Ranges({step: stop - start}, names).ends(from_zero)[0]
        return value.bounds(names)[0]


def from_zero(extents: Mapping[str, Poly]) -> dict[str, Span]:
    return {name: (ZERO, extent) for name, extent in extents.items()}
