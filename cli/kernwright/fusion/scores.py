"""Takes attention's scores apart into a mask and what a live key scores."""

from functools import reduce
from math import inf

from kernwright.ir.assuming import assuming
from kernwright.ir.dtypes import BOOL
from kernwright.ir.expr import Call, Cast, Const, Expr, reductions, rewrite, walk


class Mask(tuple[Expr, ...]):
    """Conditions that all hold for a live key, in an order that does not depend on how they were written."""

    def also(self, *conditions: Expr) -> "Mask":
        found = set(self)
        for each in conditions:
            is_joined = isinstance(each, Call) and each.function == "and"
            found |= set(Mask().also(*each.operands)) if is_joined else {each}
        return Mask(sorted(found, key=lambda each: [str(node) for node in walk(each)]))

    @property
    def condition(self) -> Expr | None:
        return reduce(lambda a, b: Call(BOOL, "and", (a, b)), self) if self else None


def masked(score: Expr) -> tuple[Mask, Expr]:
    """A condition masks if one of its values makes the score -inf, wherever the `where` lies."""
    mask = Mask()
    choices = (x for x in walk(score, into_reductions=False) if isinstance(x, Call) and x.function == "where")
    for test in reversed([each.operands[0] for each in choices if not reductions(each.operands[0])]):
        for truth in (each for each in (True, False) if _is_masked(assuming(score, {test: not each}))):
            mask, score = mask.also(test if truth else Call(BOOL, "not", (test,))), assuming(score, {test: truth})
            break
    return mask, rewrite(score, _without_zero, into_reductions=False) if mask else score


def _is_masked(score: Expr) -> bool:
    """Whether it is -inf, whatever finite values its other parts have."""
    match score:
        case Const(_, number):
            return number == -inf
        case Cast(dtype, value):
            return not dtype.saturates and _is_masked(value)
        case Call(_, "+", operands):
            return any(map(_is_masked, operands))
        case Call(_, "-", (a, b)):
            return _is_masked(a) or (isinstance(b, Const) and b.value == inf)
        case Call(_, "*", (a, b)):
            return (_is_masked(a) and _is_positive(b)) or (_is_masked(b) and _is_positive(a))
        case Call(_, "/", (a, b)):
            return _is_masked(a) and _is_positive(b)
    return False


def _is_positive(value: Expr) -> bool:
    match value:
        case Const(_, number):
            return 0 < number < inf
        case Cast(_, inner) | Call(_, "sqrt" | "rsqrt", (inner,)):
            return _is_positive(inner)
        case Call(_, "*" | "/", operands):
            return all(map(_is_positive, operands))
    return False


def _without_zero(node: Expr) -> Expr:
    """What is left of an additive mask."""
    match node:
        case Call(_, "+" | "-", (value, Const(_, 0))) | Call(_, "+", (Const(_, 0), value)):
            return value
    return node
