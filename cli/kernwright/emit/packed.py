"""Elementwise expressions on two 16-bit floats at a time, where that gives the bits that f32 and the store would.

A sum, a difference or a product of two such floats is the same whether or not it is first rounded to f32, which has
over twice their digits. Rounding keeps signs and order, that of the two zeros included, so it may come before the
operations that only choose a value or its sign. Nothing else may take a rounded operand.
"""

import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernwright.emit.expressions import InVector, Leaves, name_of
from kernwright.emit.helpers import use
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import BF16, BOOL, F16, F32, DType
from kernwright.ir.expr import Argument, Call, Cast, Const, Expr, MultiplyAdd, Named, reads, walk
from kernwright.ir.functions import ON_PAIRS, OPERATIONS, Typing

_ROUNDING = ("+", "-", "*", "rounded *")
_KEEPING_NAN = ("neg", "abs", "where")  # Every other gives the canonical one, as a conversion from f32 does.
_TWICE = {F16: "__half2half2", BF16: "__bfloat162bfloat162"}
_ROUNDED_TWICE = {F16: "__float2half2_rn", BF16: "__float2bfloat162_rn"}
_LONGEST_INLINE = 72


class InPairs(list[str]):
    """Statements for elements e and e + 1."""

    step = 2


class _Pair(NamedTuple):
    code: str
    is_exact: bool = True  # Or else it is the rounding of an f32.
    has_any_nan: bool = False


def in_pairs(results: Sequence[tuple[str, Expr]], leaves: Leaves, scalar: Callable[[Expr], str]) -> InPairs | None:
    """Sets a pair of each named array; or None. `scalar` spells a constant or an argument."""
    if lines := _in_pairs(results, leaves, scalar):
        use(*re.findall(r"\w+(?=[(<])", " ".join(lines)))
    return lines


def could_be_in_pairs(value: Expr) -> bool:
    """If all that it reads were in vectors."""
    return bool(_in_pairs([("", value)], dict.fromkeys(reads(value), InVector("", "e")), str))


def _in_pairs(results: Sequence[tuple[str, Expr]], leaves: Leaves, scalar: Callable[[Expr], str]) -> InPairs | None:
    roots = [value for _, value in results]
    dtype, nodes = roots[0].dtype, list(walk(*roots, into_reductions=False, into_data=False))
    has_work = any(isinstance(node, Call) for node in nodes)
    if dtype not in (F16, BF16) or any(root.dtype is not dtype for root in roots) or not has_work:
        return None
    uses = Counter(roots) + Counter(each for node in nodes if node not in leaves for each in node.inputs)
    lines, names, pairs = InPairs(), set[str](), dict[Expr, _Pair]()
    for node in filter(uses.__contains__, nodes):
        pair = _leaf(node, dtype, leaves, scalar) or _computed(node, dtype, [pairs.get(each) for each in node.inputs])
        if not pair:
            return None
        is_long = len(pair.code) > _LONGEST_INLINE and node not in roots
        if is_long or isinstance(node, Named) or (uses[node] > 1 and isinstance(node, Call | Cast)):
            names.add(name := unused(name_of(node), names))
            lines.append(f"const auto {name}_pair = {pair.code};")
            pair = pair._replace(code=f"{name}_pair")
        pairs[node] = pair
    lines += [f"set_pair({array}, e, {pairs[value].code});" for array, value in results]
    return lines


def _leaf(node: Expr, dtype: DType, leaves: Leaves, scalar: Callable[[Expr], str]) -> _Pair | None:
    if isinstance(leaf := leaves.get(node), InVector) and node.dtype is dtype and leaf.at in ("e", "0"):
        code = f"pair_from<{dtype.cuda}2>({leaf.vector}, e)" if leaf.at == "e" else f"{_TWICE[dtype]}({leaf})"
        return _Pair(code, has_any_nan=True)
    if isinstance(node, Const | Argument) and node.dtype is F32:
        is_exact = isinstance(node, Const) and _holds(dtype, node.value)
        return _Pair(f"{_ROUNDED_TWICE[dtype]}({scalar(node)})", is_exact)
    return None


def _computed(node: Expr, dtype: DType, given: list[_Pair | None]) -> _Pair | None:
    operands = [each for each in given if each]
    if len(operands) < len(given) or node.dtype not in (dtype, F32, BOOL):
        return None
    codes, are_exact = [each.code for each in operands], all(each.is_exact for each in operands)
    match node:
        case Named():
            return operands[0]
        case Cast(_, value) if (value.dtype, node.dtype) == (dtype, F32):
            return operands[0]
        case Cast(_, value) if (value.dtype, node.dtype) == (F32, dtype):
            return _Pair(f"with_canonical_nan({codes[0]})" if operands[0].has_any_nan else codes[0])
        case MultiplyAdd(_, function):
            is_sum = function == "+" and are_exact and any(map(_only_raises_exponent, node.product.operands))
            return _Pair(f"__hfma2({', '.join(codes)})", is_exact=False) if is_sum else None
        case Call(_, function) if form := ON_PAIRS.get(function):
            rounds = function in _ROUNDING
            if not are_exact and (rounds or OPERATIONS[function].typing is Typing.COMPARISON):
                return None
            has_any_nan = function in _KEEPING_NAN and (function != "where" or any(x.has_any_nan for x in operands))
            return _Pair(f"{form}({', '.join(codes)})", are_exact and not rounds, has_any_nan)
    return None


def _only_raises_exponent(factor: Expr) -> bool:
    """Then a product has no more digits than the other factor, and a multiply-add is as a sum."""
    return isinstance(factor, Const) and abs(factor.value) >= 1 and abs(math.frexp(factor.value)[0]) == 0.5


def _holds(dtype: DType, value: float) -> bool:
    """Whether it has this f32."""
    if dtype is BF16:
        return struct.pack("<f", value).startswith(b"\0\0")
    return math.isinf(value) or (abs(value) <= 65504 and struct.unpack("e", struct.pack("e", value)) == (value,))
