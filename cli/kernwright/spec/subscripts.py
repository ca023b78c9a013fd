"""Turns an integer expression into a subscript: a polynomial as far as that is exact, with data for the rest."""

import ast
from collections.abc import Collection

from kernwright.ir.dtypes import I64
from kernwright.ir.expr import Call, Const, Expr, Position, walk
from kernwright.ir.poly import DATA, Atom, Datum, Poly, apply
from kernwright.spec.integers import Integers

ROUNDINGS = ("floor", "ceil", "round", "trunc")

_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Load, ast.UAdd, ast.USub, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
_MOST_WEIGHT = 2000
_MOST_DEGREE = 3
_MOST_SHIFT = 62


def is_arithmetic(node: ast.expr, values: Collection[str]) -> bool:
    """Whether it has only integers, indices and sizes, and `+ - * // %`. A slice is a fault of that kind."""

    def suits(part: ast.AST) -> bool:
        if isinstance(part, ast.Constant):
            return type(part.value) is int
        return part.id not in values if isinstance(part, ast.Name) else isinstance(part, _ARITHMETIC)

    return isinstance(node, ast.Slice) or all(map(suits, ast.walk(node)))


class Subscripts:
    """Those of one statement. Among loops, isl must take all that is not a datum."""

    def __init__(self, indices: Collection[str], integers: Integers, must_be_affine: bool) -> None:
        self._moving = {*indices, DATA}
        self._integers = integers
        self._must_be_affine = must_be_affine

    def is_regular(self, value: Poly) -> bool:
        """Whether `Ranges` can bound it: each term has one factor that moves, times and divided by sizes."""
        for monomial, _ in value.terms:
            if not (own := [factor for factor in monomial if self._moves(Poly.of(factor))]):
                continue
            sizes = [Poly.of(each) for each in monomial if each != own[0]]
            if (
                len(own) > 1
                or (sizes and self._must_be_affine)
                or not all(map(self._integers.is_never_negative, sizes))
            ):
                return False
            if isinstance(own[0], Atom) and not self._is_regular_atom(own[0]):
                return False
        return True

    def _is_regular_atom(self, atom: Atom) -> bool:
        is_steady = bool(atom.right.constant) if self._must_be_affine else not self._moves(atom.right)
        is_known = atom.operator in ("min", "max") or (atom.operator != "*" and is_steady)
        return is_known and self.is_regular(atom.left) and self.is_regular(atom.right)

    def _moves(self, value: Poly) -> bool:
        return not value.names.isdisjoint(self._moving)

    def of(self, value: Expr) -> Poly:
        """What could overflow stays whole, as one datum, so that a polynomial's value is that of i64 arithmetic."""
        found: dict[Expr, Poly] = {}
        for node in (each for each in walk(value, into_reductions=False, into_data=False) if each.dtype is I64):
            poly = _polynomial(node, [found[each] for each in node.operands if each in found])
            if poly is None or not (self._is_in_range(poly) and self.is_regular(poly)):
                poly = Poly.of(Datum(node, *self._integers.ends(node)))
            found[node] = poly
        return found[value]

    def _is_in_range(self, value: Poly) -> bool:
        """Products of indices and sizes count as such: the launcher tests their ends."""
        is_modest = all(abs(scale) < 2**31 and len(monomial) <= _MOST_DEGREE for monomial, scale in value.terms)
        return value.weight <= _MOST_WEIGHT and ((is_modest and not value.data) or self._integers.fits(value))


def _polynomial(node: Expr, operands: list[Poly]) -> Poly | None:
    if isinstance(node, Const):
        return Poly.of(int(node.value))
    if isinstance(node, Position):
        return node.value
    if not isinstance(node, Call) or len(operands) < len(node.arguments):
        return None
    match node.function, operands:
        case "+", [a, b]:
            return a + b
        case "-", [a, b]:
            return a - b
        case "*", [a, b]:
            return a * b
        case "neg", [a]:
            return -a
    return None if any(each.data for each in operands) else _with_atom(node.function, operands)


def _with_atom(function: str, operands: list[Poly]) -> Poly | None:
    number = operands[-1].constant
    match function, operands:
        case "//" | "%" | "min" | "max", [a, b] if function in ("min", "max") or number is None or number > 0:
            return apply(function, a, b)
        case "clamp", [a, low, high]:
            return apply("min", apply("max", a, low), high)
        case "<<" | ">>", [a, _] if number is not None and 0 <= number <= _MOST_SHIFT:
            return a * 2**number if function == "<<" else a // 2**number
        case "&", [a, _] if number is not None and number >= 0 and (number + 1).bit_count() == 1:
            return a % (number + 1)
    return None
