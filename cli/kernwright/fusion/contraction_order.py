"""Rewrites a sum of products of three or more factors as statements that take them pair by pair.

The reference evaluates those statements too, so its error bound is that of the order chosen.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import prod

from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import I64, DType
from kernwright.ir.expr import (
    Axis,
    Call,
    Cast,
    Expr,
    Read,
    Reduce,
    cast,
    position,
    reductions,
    rewrite,
    temporary_element,
)
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.products import all_factors, factors, is_product, mma_of
from kernwright.plan.reductions import expert_selector, is_window, shares_operands
from kernwright.plan.routing import selectors
from kernwright.plan.work import by_stride, free_axes

# Costs are in terms on tensor cores.
_FMA_TERM = 8  # In a GEMM, whose operands are reused in registers.
_PLAIN_TERM = 16
_STORED_ELEMENT = 128  # Written to the workspace, and read again.


def in_cheapest_order(kernel: Kernel) -> Kernel:
    """The same kernel, if no sum gains by it."""
    if not kernel.allows_gemms:
        return kernel
    taken = kernel.parameter_names | {each.target.name for each in kernel.statements}
    statements = tuple(each for statement in kernel.statements for each in _ordered(statement, kernel, taken))
    return kernel if statements == kernel.statements else replace(kernel, statements=statements)


def _ordered(statement: Statement, kernel: Kernel, taken: set[str]) -> list[Statement]:
    earlier: list[Statement] = []

    def change(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and is_product(node)) or is_window(node, statement.axes):
            return node
        pairs = _Pairs(node, statement, kernel, taken)
        value = pairs.value()
        earlier.extend(pairs.statements if value is not node else ())
        taken.update(each.target.name for each in earlier)
        return value

    value = rewrite(statement.value, change, into_reductions=False) if reductions(statement.value) else statement.value
    return [*earlier, replace(statement, value=value)]


class _Pairs:
    """One sum. `statements` make the temporaries that its `value` reads."""

    def __init__(self, node: Reduce, statement: Statement, kernel: Kernel, taken: set[str]) -> None:
        self._node, self._statement, self._taken, self._kernel = node, statement, taken, kernel
        self._sizes, self._precision = kernel.typical_sizes[-1], kernel.precision
        self._axes = statement.axes + node.axes
        self.statements: list[Statement] = []

    def value(self) -> Expr:
        """The sum itself, unless pairs cost less. Factors with no summed index leave the sum, to scale its result."""
        node, every = self._node, list(_factors(self._node.value))
        if apart := self._with_choices_apart(every):
            return apart
        inner = [each for each in every if free_axes(each, node.axes)]
        whole = free_axes(node, self._axes)
        if len(every) < 3 or len(inner) < 2 or any(free_axes(each, self._axes) == whole for each in inner):
            return node
        total = self._contracted(inner)
        cost = self._cost(total, self._statement.axes) + sum(
            self._cost(each.value, each.axes) + _STORED_ELEMENT * self._count(each.axes) for each in self.statements
        )
        scales = [each for each in every if each not in inner]
        wins_a_tie = bool(scales) and shares_operands(total, self._statement.axes)
        if cost - wins_a_tie >= self._cost(node, self._statement.axes):
            return node
        return reduce(lambda a, b: _times(node.dtype, a, b), scales, cast(node.dtype, total))

    def _with_choices_apart(self, every: list[Expr]) -> Reduce | None:
        """Where it sums over a token's experts too: a grouped product for each choice, and then the sum of those."""
        node = self._node
        for selector in selectors(node.value):
            choices = free_axes(position(selector.subscript), node.axes)
            summed = tuple(axis for axis in node.axes if axis not in choices)
            if choices and len(pair := [each for each in every if free_axes(each, summed)]) == 2:
                total = self._sum(self._product(pair), summed)
                if expert_selector(total, self._statement.axes + choices, self._kernel):
                    rest = [each for each in every if each not in pair]
                    return self._sum(cast(node.dtype, self._product([*rest, self._stored(total, pair)])), choices)
        return None

    def _contracted(self, operands: list[Expr]) -> Reduce:
        summed, pending = self._node.axes, list(operands)
        *earlier, _ = self._path(operands)
        for numbers in earlier:
            taken = [pending[number] for number in sorted(numbers)]
            pending = [each for number, each in enumerate(pending) if number not in numbers]
            value = self._product(taken)
            own = tuple(axis for axis in free_axes(value, summed) if not any(free_axes(x, (axis,)) for x in pending))
            summed = tuple(axis for axis in summed if axis not in own)
            pending.append(self._stored(self._sum(value, own), taken) if own else value)
        return self._sum(self._product(pending), summed)

    def _path(self, operands: list[Expr]) -> list[tuple[int, ...]]:
        """Each step takes some operands out of the list, and appends their product."""
        if len(operands) == 2:
            return [(0, 1)]
        import opt_einsum  # It imports NumPy.

        letters = {axis: opt_einsum.get_symbol(number) for number, axis in enumerate(self._axes)}
        sides = [free_axes(each, self._axes) for each in operands]
        *inputs, output = ("".join(map(letters.__getitem__, axes)) for axes in (*sides, self._results))
        shapes = [tuple(self._count((axis,)) for axis in axes) for axes in sides]
        return list(opt_einsum.contract_path(f"{','.join(inputs)}->{output}", *shapes, shapes=True)[0])

    @property
    def _results(self) -> tuple[Axis, ...]:
        return free_axes(self._node, self._statement.axes)

    def _product(self, operands: list[Expr]) -> Expr:
        dtype = I64 if _is_of_bytes(operands) else self._node.dtype
        return reduce(lambda a, b: _times(dtype, a, b), operands)

    def _sum(self, term: Expr, axes: tuple[Axis, ...]) -> Reduce:
        return Reduce(term.dtype, term, self._node.reducer, axes)

    def _stored(self, total: Reduce, operands: list[Expr]) -> Read:
        """Its axes lie as its operands' do, the larger one's first, so that each side of the product is one run."""
        order: dict[Axis, None] = {}
        for each in sorted(operands, key=lambda each: -self._count(free_axes(each, self._axes))):
            own = free_axes(each, self._axes)
            order |= dict.fromkeys(by_stride(own, each, self._sizes) if isinstance(each, Read) else own)
        axes = tuple(axis for axis in order if axis not in total.axes)
        taken = self._taken | {each.target.name for each in self.statements}
        name = unused(f"sum_over_{'_'.join(axis.name for axis in total.axes)}", taken)
        element = temporary_element(name, total.dtype, axes)
        self.statements.append(Statement(element.tensor, axes, total, self._statement.place, is_implied=True))
        return element

    def _cost(self, total: Expr, axes: tuple[Axis, ...]) -> int:
        assert isinstance(total, Reduce)
        terms = self._count(free_axes(total, axes) + total.axes)
        if not shares_operands(total, axes):
            return _PLAIN_TERM * terms
        stored = sum(self._count(free_axes(each, self._axes)) for each in factors(total) if not isinstance(each, Read))
        return (_FMA_TERM if mma_of(total, self._precision).is_fma else 1) * terms + _STORED_ELEMENT * stored

    def _count(self, axes: tuple[Axis, ...]) -> int:
        return prod(max(int(axis.extent.evaluate(self._sizes)), 1) for axis in axes)


def _factors(term: Expr) -> Iterator[Expr]:
    """Each before its conversion to the term's dtype. A product of two bytes is exact in that, and is taken apart."""
    for each in all_factors(term):
        each = each.value if isinstance(each, Cast) else each
        parts = [part.value if isinstance(part, Cast) else part for part in all_factors(each)]
        yield from parts if _is_of_bytes(parts) else [each]


def _is_of_bytes(operands: list[Expr]) -> bool:
    return len(operands) == 2 and all(each.dtype.bytes == 1 and not each.dtype.is_float for each in operands)


def _times(dtype: DType, a: Expr, b: Expr) -> Expr:
    return Call(dtype, "*", (cast(dtype, a), cast(dtype, b)))
