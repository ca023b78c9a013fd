"""Takes an integer expression apart into a polynomial in the indices and sizes, and a rest that data decides."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from kernwright.ir.bounds import limits, magnitude, overflows, reach
from kernwright.ir.dtypes import I64
from kernwright.ir.expr import Call, Const, Expr, Named, Position, position, reductions, walk
from kernwright.ir.poly import ZERO, Bounds, Poly

_MOST = 2**60  # A few values of this size add up without overflow.


class Linear(NamedTuple):
    """`poly + rest`."""

    poly: Poly
    rest: Expr | None = None

    @property
    def value(self) -> Expr:
        if self.rest and self.poly == ZERO:
            return self.rest
        return Call(I64, "+", (self.rest, position(self.poly))) if self.rest else position(self.poly)

    def plus(self, other: Linear) -> Linear:
        rest = Call(I64, "+", (self.rest, other.rest)) if self.rest and other.rest else self.rest or other.rest
        return Linear(self.poly + other.poly, rest)

    def times(self, factor: Poly | int) -> Linear:
        match self.rest, Poly.of(factor).constant:
            case (None, _) | (_, 1):
                rest = self.rest
            case Call(_, "neg", (inner,)), -1:
                rest = inner
            case Expr() as inner, number:
                rest = (
                    Call(I64, "neg", (inner,)) if number == -1 else Call(I64, "*", (inner, position(Poly.of(factor))))
                )
        return Linear(self.poly * factor, rest)

    def over(self, divisor: int) -> Linear:
        """Rounded down."""
        if self.rest and divisor > 1:
            return Linear(ZERO, Call(I64, "//", (self.value, Const(I64, divisor))))
        return Linear(self.poly // divisor, self.rest)


class LinearForms:
    """No rest moves with `indices`. There is a form only where i64 arithmetic cannot wrap round on the way to it."""

    def __init__(self, indices: Collection[str], bounds: Mapping[str, Bounds]) -> None:
        self._indices = indices
        self._bounds = bounds

    def moves(self, node: Expr) -> bool:
        return not node.names.isdisjoint(self._indices)

    def difference(self, a: Expr, b: Expr) -> Linear | None:
        """One with the sign of `a - b`, which is that itself unless a side is huge."""
        left, right = self._of(a), self._of(b)
        return left.plus(right.times(-1)) if left and right else None

    def _of(self, root: Expr) -> Linear | None:
        if reductions(root) or not root.names <= self._bounds.keys():
            return None
        forms: dict[Expr, Linear | None] = {}
        ends: dict[Expr, Bounds] = {}
        for node in (each for each in walk(root, into_data=False) if not each.dtype.is_float):
            ends[node] = self._ends(node, ends)
            form = self._form(node, forms) if magnitude(ends[node]) < _MOST else None
            forms[node] = form if self.moves(node) or (form and not form.rest) else Linear(ZERO, node)
        if magnitude(ends[root]) >= _MOST and not self.moves(root):
            return Linear(ZERO, Call(I64, "clamp", (root, Const(I64, -_MOST), Const(I64, _MOST))))
        return forms[root]

    def _ends(self, node: Expr, known: Mapping[Expr, Bounds]) -> Bounds:
        if isinstance(node, Position) and not node.data:
            found = node.value.bounds(self._bounds)
        elif all(each in known for each in node.operands):
            found = reach(node, [known[each] for each in node.operands])
        else:
            found = limits(node.dtype)
        return limits(I64) if overflows(found) else found

    @staticmethod
    def _form(node: Expr, known: Mapping[Expr, Linear | None]) -> Linear | None:
        match node, [known.get(each) for each in node.operands]:
            case Const(_, int(number)), _:
                return Linear(Poly.of(number))
            case Position(_, poly), []:
                return Linear(poly)
            case Named(), [a]:
                return a
            case Call(_, "neg"), [Linear() as a]:
                return a.times(-1)
            case Call(_, "+" | "-" as sign), [Linear() as a, Linear() as b]:
                return a.plus(b.times(1 if sign == "+" else -1))
            case (Call(_, "*"), [Linear() as a, Linear(poly, None)]) | (
                Call(_, "*"),
                [Linear(poly, None), Linear() as a],
            ):
                return None if a.rest and poly.constant is None else a.times(poly)
        return None
