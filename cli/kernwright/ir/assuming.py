"""Simplifies an expression where some of its conditions are known. No value changes."""

from collections.abc import Mapping
from math import isinf

from kernwright.ir.dtypes import BOOL, F32, F64, I64
from kernwright.ir.expr import Call, Cast, Const, Expr, Named, rewrite


def assuming(value: Expr, truths: Mapping[Expr, bool]) -> Expr:
    return rewrite(value, lambda node: Const(BOOL, int(truths[node])) if node in truths else _folded(node))


def _folded(node: Expr) -> Expr:
    match node:
        case Named(_, Const() as inner):
            return inner
        case Cast(dtype, Const(_, number)) if number in (0, 1) and dtype in (BOOL, I64, F32, F64):
            return Const(dtype, float(number) if dtype.is_float else int(number))
        case Cast(dtype, Cast(narrow, Const(_, number))) if dtype in (F32, F64) and narrow.is_float:
            is_kept = number == 0 or (isinf(number) and not narrow.saturates)
            return Const(dtype, float(number)) if is_kept else node
        case Cast(dtype, Named(_, Cast(_, Const()) as inner)):
            return _folded(Cast(dtype, inner))
        case Cast(dtype, Const(_, number)) if dtype in (F32, F64) and isinf(number):
            return Const(dtype, number)
        case Call(_, "where", (Const(_, truth), a, b)):
            return a if truth else b
        case Call(_, "not", (Const(_, truth),)):
            return Const(BOOL, int(not truth))
        case Call(_, "and" | "or" as word, (Const(_, truth), other) | (other, Const(_, truth))):
            return other if bool(truth) == (word == "and") else Const(BOOL, int(truth))
    return node
