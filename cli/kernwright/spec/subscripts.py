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


def is_regular(value: Poly, indices: Collection[str], integers: Integers) -> bool:
    """Whether `Ranges` can bound it: a term has one factor that moves, and sizes for its coefficient and divisors."""
    moving = {*indices, DATA}
    for monomial, _ in value.terms:
        own = [factor for factor in monomial if not Poly.of(factor).names.isdisjoint(moving)]
        if not own:
            continue
        if len(own) > 1 or not all(integers.is_never_negative(Poly.of(each)) for each in monomial if each != own[0]):
            return False
        if isinstance(atom := own[0], Atom):
            has_steady_divisor = atom.operator in ("min", "max") or atom.right.names.isdisjoint(moving)
            if atom.operator == "*" or not has_steady_divisor:
                return False
            if not all(is_regular(side, indices, integers) for side in (atom.left, atom.right)):
                return False
    return True


def as_subscript(value: Expr, indices: Collection[str], integers: Integers) -> Poly:
    """What could overflow stays whole, as one datum, so that a polynomial's value is always that of i64 arithmetic."""
    found: dict[Expr, Poly] = {}
    for node in (each for each in walk(value, into_reductions=False, into_data=False) if each.dtype is I64):
        poly = _polynomial(node, [found[each] for each in node.operands if each in found])
        if poly is None or not (_is_in_range(poly, integers) and is_regular(poly, indices, integers)):
            poly = Poly.of(Datum(node, *integers.ends(node)))
        found[node] = poly
    return found[value]


def _is_in_range(value: Poly, integers: Integers) -> bool:
    """Products of indices and sizes count as such: the launcher tests their ends."""
    is_modest = not value.data and all(abs(c) < 2**31 and len(monomial) <= _MOST_DEGREE for monomial, c in value.terms)
    return value.weight <= _MOST_WEIGHT and (is_modest or integers.fits(value))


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
