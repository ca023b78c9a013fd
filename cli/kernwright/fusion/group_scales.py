"""Finds the factors of a product that are constant over a group of K, and marks them as its operands' scales.

They are found however the term is bracketed, under divisions and through temporaries, but never inside a cast.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from kernwright.fusion.edges import may_pass_edges
from kernwright.fusion.renaming import renamed
from kernwright.ir.bounds import bounds_of, magnitude
from kernwright.ir.dtypes import BF16, F16, F32, I8, I64, U8
from kernwright.ir.expr import Axis, Call, Cast, Const, Expr, Read, Reduce, cast, reads, reductions, rewrite
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.products import INSTRUCTION_BYTES, mma_of
from kernwright.ir.ranges import Ranges
from kernwright.ir.reducers import SUM
from kernwright.ir.scales import group_length, scaled
from kernwright.plan.reductions import is_window, shares_operands
from kernwright.plan.work import by_stride, free_axes

_MOST_FACTORS = 16


class _Factor(NamedTuple):
    value: Expr
    divides: bool


def with_group_scales(kernel: Kernel) -> Kernel:
    """The same kernel, if no product reaches the tensor cores by it."""
    if not kernel.allows_gemms:
        return kernel
    statements: list[Statement] = []
    formulas: dict[str, Statement] = {}
    for statement in kernel.statements:
        statements.append(_with_scales(statement, formulas, kernel) if reductions(statement.value) else statement)
        name = statement.target.name
        formulas[name] = statement
        formulas = {own: each for own, each in formulas.items() if own != name or _is_formula(each)}
        formulas = {own: each for own, each in formulas.items() if all(x.tensor.name != name for x in each.reads)}
    return kernel if tuple(statements) == kernel.statements else replace(kernel, statements=tuple(statements))


def _is_formula(statement: Statement) -> bool:
    """Whether its value can stand for a read of its target, for as long as nothing that it reads is written."""
    return statement.is_whole and statement.target.is_temporary and not reductions(statement.value)


def _with_scales(statement: Statement, formulas: dict[str, Statement], kernel: Kernel) -> Statement:
    def change(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and node.reducer is SUM and node.dtype is F32):
            return node
        return node if is_window(node, statement.axes) else _Sum(node, statement.axes, formulas, kernel).value()

    return replace(statement, value=rewrite(statement.value, change, into_reductions=False))


class _Sum:
    def __init__(self, node: Reduce, axes: tuple[Axis, ...], formulas: dict[str, Statement], kernel: Kernel) -> None:
        self._node, self._axes, self._formulas, self._kernel = node, axes, formulas, kernel
        self._ranges = Ranges(dict(axes + node.axes), kernel.size_bounds)

    def value(self) -> Expr:
        """Factors with no summed index scale the whole sum."""
        node = self._node
        every = list(islice(self._factors(node.value, False), _MOST_FACTORS))
        if not 2 < len(every) < _MOST_FACTORS or reductions(node.value):
            return node
        inner = [each for each in every if free_axes(each.value, node.axes)]
        summed = self._summed(inner)
        groups = [each for each in inner if group_length([each.value], summed) > 1]
        varying = [each for each in inner if each not in groups]
        if len(varying) != 2 or any(each.divides for each in varying):
            return node
        a, b = varying
        of_a = [each for each in groups if self._goes_with(each, a)]
        of_b = [each for each in groups if each not in of_a]
        values = (_narrowed(a.value, b.value), _narrowed(b.value, a.value)) if groups else (a.value, b.value)
        operands = (cast(F32, scaled(x, _product(own))) for x, own in zip(values, (of_a, of_b), strict=True))
        total = node.over(summed if groups else node.axes, Call(F32, "*", tuple(operands)))
        if not (all(self._goes_with(each, b) for each in of_b) and shares_operands(total, self._axes)):
            return node
        mma = mma_of(total, self._kernel.precision)
        length = group_length((each.value for each in groups), summed)
        if mma.is_fma or mma.name == "tf32x3" or length * mma.operands[0].bytes % INSTRUCTION_BYTES:
            return node
        outer = [each for each in every if each not in inner]
        is_plain = not groups and not any(each.divides for each in outer) and not self._has_formulas()
        return node if is_plain else _applied(total, outer)  # The order of contraction sees to a plain one.

    def _has_formulas(self) -> bool:
        return any(each.tensor.name in self._formulas for each in reads(self._node))

    def _summed(self, factors: list[_Factor]) -> tuple[Axis, ...]:
        """The summed axes, as they lie in the factor that has most of them."""
        axes = self._node.axes
        elements = reads(*(each.value for each in factors))
        widest = max(elements, key=lambda each: len(free_axes(each, axes)), default=None)
        return by_stride(axes, widest, self._kernel.typical_sizes[-1]) if widest else axes

    def _goes_with(self, scale: _Factor, operand: _Factor) -> bool:
        return {*free_axes(scale.value, self._axes)} <= {*free_axes(operand.value, self._axes)}

    def _factors(self, value: Expr, divides: bool) -> Iterator[_Factor]:
        """Each before its conversion to f32. A product of two bytes is exact, and is taken apart too."""
        match value:
            case Call(dtype, "*" | "/" as function, (a, b)) if dtype is F32:
                yield from self._factors(a, divides)
                yield from self._factors(b, divides != (function == "/"))
            case Cast(dtype, Call(whole, "*", parts)) if (dtype, whole) == (F32, I64) and all(map(_is_byte, parts)):
                yield from (_Factor(_unwidened(each), divides) for each in parts)
            case Cast(dtype, inner) if dtype is F32 and inner.dtype.bytes < F32.bytes:
                yield from self._factors(inner, divides)
            case Read(_, tensor, subscripts) if self._is_seen_through(value):
                formula = self._formulas[tensor.name]
                yield from self._factors(renamed(formula.value, formula.axes, subscripts), divides)
            case _:
                yield _Factor(value, divides)

    def _is_seen_through(self, node: Read) -> bool:
        """Not if its statement rounds."""
        formula = self._formulas.get(node.tensor.name)
        is_exact = formula and (node.dtype is F32 or isinstance(formula.value, Read))
        return bool(is_exact) and not node.data and not may_pass_edges(node, self._ranges)


def _narrowed(value: Expr, other: Expr) -> Expr:
    """A small integer, such as a code less its zero point, in the other operand's dtype if that holds it exactly."""
    whole, dtype = value.value if isinstance(value, Cast) and value.dtype is F32 else value, other.dtype
    if whole.dtype is not I64 or dtype not in (F16, BF16, I8):
        return value
    return (
        cast(dtype, whole)
        if magnitude(bounds_of(whole)) <= min(dtype.highest, 2 ** (dtype.precision or dtype.bits))
        else value
    )


def _is_byte(value: Expr) -> bool:
    """Whether an integer is no larger than one can be."""
    return magnitude(bounds_of(value)) <= U8.highest


def _unwidened(value: Expr) -> Expr:
    return value.value if isinstance(value, Cast) and value.value.dtype.bytes == 1 else value


def _applied(value: Expr, factors: list[_Factor]) -> Expr:
    for each in factors:
        value = Call(F32, "/" if each.divides else "*", (value, cast(F32, each.value)))
    return value


def _product(factors: list[_Factor]) -> Expr | None:
    if not factors:
        return None
    first, *others = ordered = sorted(factors, key=lambda each: each.divides)
    return _applied(Const(F32, 1.0), ordered) if first.divides else _applied(cast(F32, first.value), others)
