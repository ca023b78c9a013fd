"""Relates a term of a sum along the keys to the weight of an online softmax."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf, log, nan
from typing import NamedTuple

from kernwright.fusion.scores import Mask, masked
from kernwright.ir.assuming import assuming
from kernwright.ir.dtypes import BOOL, F32, I64, DType
from kernwright.ir.expr import (
    Axis,
    Call,
    Const,
    Expr,
    Read,
    Reduce,
    position,
    rewrite,
    walk,
)
from kernwright.ir.reducers import ONLINE_MAX
from kernwright.ir.substitution import replaced
from kernwright.plan.attention import Softmax, online

_ONE = Const(F32, 1.0)
_RATES = {"exp": 1.0, "exp2": log(2)}


class NearMiss(Exception):
    """The math is attention, but this stands in the way of fusing it."""


class Unlike(Exception):
    """A reduction is no part of a softmax."""


class Term(NamedTuple):
    """One term of a sum along the keys, taken apart."""

    power: Call  # The `exp`.
    factor: Expr = _ONE  # What the whole row shares.
    dtype: DType = F32  # To which the weight is rounded.
    guards: tuple[Expr, ...] = ()  # The term is 0 unless all are true.
    values: tuple[Expr, ...] = ()  # The other factors that change along the keys.
    is_miscast: bool = False  # Whether a cast takes in those too, or the weight is rounded to two dtypes.


def at_row_max(keys: Axis, term: Term) -> tuple[Softmax, Expr]:
    """The softmax whose weights the term is proportional to, and the ratio."""
    exponent = term.power.operands[0]
    if not (maxima := [node for node in online(exponent) if node.reducer is ONLINE_MAX and node.axes == (keys,)]):
        raise NearMiss("its `exp` does not subtract the `max` of the scores; write it with `softmax`")
    softmax, is_guarded = Softmax(maxima[0]), bool(term.guards)
    wanted, guards = masked(softmax.row_max.value), Mask()
    for guard in term.guards:
        match guard:
            case Call(_, "not", (Call(_, "is -inf", (score,)),)) if masked(score) == wanted:
                continue
        guards = guards.also(guard)

    def is_score(node: Expr) -> bool:
        mask, live = masked(node)
        return (guards.also(*mask), live) == wanted

    try:
        slopes = list(_slopes(exponent, keys, is_score))
    except Unlike:
        raise NearMiss("its `max` and its `exp` are not of the same scores, under the same mask") from None
    if (slope := sum(each for _, each in slopes)) <= 0:
        raise NearMiss("its weights do not rise with the scores")
    softmax = replace(softmax, rate=slope * _RATES[term.power.function])
    power = replaced(term.power, {node: softmax.row_max for node, _ in slopes})
    is_plain = power.operands[0] is Call(F32, "-", (softmax.row_max, softmax.row_max))
    is_empty = Call(BOOL, "is -inf", (softmax.row_max,))
    if is_guarded:
        factor = assuming(term.factor if is_plain else times(power, term.factor), {is_empty: False})
        return softmax, Call(F32, "where", (is_empty, Const(F32, 0.0), _without_ones(factor)))
    # In the plain math, a row of masked keys has exp(-inf - -inf); but one of no keys has nothing.
    has_keys = Call(BOOL, "<", (Const(I64, 0), position(keys.extent)))
    is_lost = is_empty if keys.extent.constant else Call(BOOL, "and", (is_empty, has_keys))
    if is_plain:
        return softmax, Call(F32, "where", (is_lost, Const(F32, nan), term.factor))
    return softmax, Call(F32, "where", (has_keys, times(power, term.factor), _ONE))


def moves(value: Expr, keys: Axis) -> bool:
    """Whether it changes from key to key. An online reduction has such an index of its own."""
    outer = (
        node for node in walk(value, into_reductions=False) if not node.operands or isinstance(node, Read | Reduce)
    )
    return any(keys.name in node.names and not (isinstance(node, Reduce) and keys in node.axes) for node in outer)


def _slopes(
    node: Expr, keys: Axis, is_score: Callable[[Expr], bool], slope: float = 1.0
) -> Iterator[tuple[Expr, float]]:
    """Each place at which an exponent has the score, with its constant factor. Nothing else in it may move."""
    if not moves(node, keys):
        return
    match node:
        case _ if is_score(node):
            yield node, slope
        case Call(_, "+" | "-" as sign, (a, b)):
            yield from _slopes(a, keys, is_score, slope)
            yield from _slopes(b, keys, is_score, slope if sign == "+" else -slope)
        case Call(_, "neg", (a,)):
            yield from _slopes(a, keys, is_score, -slope)
        case Call(_, "*", (a, Const(_, number)) | (Const(_, number), a)) if abs(number) < inf:
            yield from _slopes(a, keys, is_score, slope * number)
        case Call(_, "/", (a, Const(_, number))) if number:
            yield from _slopes(a, keys, is_score, slope / number)
        case _:
            raise Unlike


def times(a: Expr, b: Expr) -> Expr:
    return b if a is _ONE else a if b is _ONE else Call(F32, "*", (a, b))


def _without_ones(value: Expr) -> Expr:
    def change(node: Expr) -> Expr:
        return times(*node.operands) if isinstance(node, Call) and node.function == "*" else node

    return rewrite(value, change, into_reductions=False)
