"""Takes zero points out of products of 8-bit integers: `sum((x - z) * w)` is `sum(x * w) - z * sum(w)`.

A byte less a zero point is no byte, and so would miss the tensor cores. Integer sums wrap round, so the two are equal.
"""

from dataclasses import replace

from kernwright.ir.dtypes import I64
from kernwright.ir.expr import Axis, Call, Cast, Expr, Reduce, cast, reductions, rewrite
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.products import factors, mma_of, with_factors
from kernwright.plan.reductions import is_window, shares_operands
from kernwright.plan.work import free_axes


def without_zero_points(kernel: Kernel) -> Kernel:
    """The same kernel, if no product reaches the tensor cores by it."""
    if not kernel.allows_gemms:
        return kernel
    statements = tuple(_without(each, kernel) if reductions(each.value) else each for each in kernel.statements)
    return kernel if statements == kernel.statements else replace(kernel, statements=statements)


def _without(statement: Statement, kernel: Kernel) -> Statement:
    def change(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and node.dtype is I64 and shares_operands(node, statement.axes)):
            return node
        whole = factors(node)
        (a, a_offset), (b, b_offset) = (_apart(each, node.axes) for each in whole)
        plain = with_factors(node, a, b)
        is_whole = all(free_axes(each, node.axes) == node.axes for each in (a, b)) and not reductions(node.value)
        if not is_whole or is_window(node, statement.axes) or mma_of(plain, kernel.precision).is_fma:
            return node
        value: Expr = plain
        for offset, other in ((a_offset, whole[1]), (b_offset, a)):
            if offset:
                sign, point = offset
                value = Call(I64, sign, (value, Call(I64, "*", (point, node.over(node.axes, cast(I64, other))))))
        return node if value is plain else value

    return replace(statement, value=rewrite(statement.value, change, into_reductions=False))


def _apart(factor: Expr, summed: tuple[Axis, ...]) -> tuple[Expr, tuple[str, Expr] | None]:
    """What varies along K, and the sign and value of any constant that is added to it or taken from it."""
    match factor:
        case Call(dtype, "+" | "-" as sign, (value, point)) if dtype is I64 and not free_axes(point, summed):
            return value.value if isinstance(value, Cast) else value, (sign, point)
    return factor, None
