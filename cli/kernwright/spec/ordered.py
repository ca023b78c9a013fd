"""Reads the forms that go along one index: `argmax`, `argmin`, `argtopk`, `cumsum` and `softmax`."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernwright.errors import SpecError
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import BOOL, I32, I64
from kernwright.ir.expr import Axis, Call, Expr, Reduce, cast, free_names, reductions
from kernwright.ir.ordered import indexed_reduction
from kernwright.ir.poly import ONE, Poly
from kernwright.ir.reducers import ARGMAX, ARGMIN, ARGTOPK, CUMSUM
from kernwright.ir.substitution import substituted
from kernwright.spec.arithmetic import Arithmetic
from kernwright.spec.syntax import Source, brief
from kernwright.spec.temporaries import Temporaries

# Each with a statement that shows its use.
FORMS = {
    "argmax": "y[m] = argmax(x[m, n])",
    "argmin": "y[m] = argmin(x[m, n])",
    "argtopk": "y[m, c] = argtopk(x[m, n], c)",
    "cumsum": "y[m, n] = cumsum(x[m, n], n)",
    "softmax": "y[m, n] = softmax(x[m, n], n)",
}
_MOST_RANKS = 1024


@dataclass
class FormReader:
    """For one call. `operand` reads an argument, which may have indices of its own if it is inside a reduction."""

    source: Source
    function: ast.Name
    left: Sequence[str]
    extents: Mapping[str, Poly]
    math: Arithmetic
    temporaries: Temporaries
    operand: Callable[[ast.expr, bool], Expr]

    def read(self, arguments: list[ast.expr], inside: bool) -> Expr:
        name, wanted = self.function.id, 1 if self.function.id in ("argmax", "argmin") else 2
        if len(arguments) != wanted:
            raise self._misused(
                self.function, f"{name} takes {wanted} argument{'s' * (wanted > 1)}, not {len(arguments)}"
            )
        if inside:
            message = f"{name} cannot be inside a reduction"
            raise self.source.error(self.function, message, "give it a statement of its own")
        if wanted == 1:
            term = self.operand(arguments[0], True)
            return Reduce(I64, self._comparable(term), ARGMAX if name == "argmax" else ARGMIN, (self._searched(term),))
        index = self._left_index(arguments[1])
        if name == "argtopk":
            return self._argtopk(self.operand(arguments[0], True), index, arguments[1])
        term = self.operand(arguments[0], False)
        if index not in free_names(term):
            raise self._misused(arguments[1], f"`{brief(arguments[0])}` does not change along {index}")
        if reductions(term):
            term = self._hoisted(f"{name}_term", term)
        return (self._cumsum if name == "cumsum" else self._softmax)(self.math.widened(term), index)

    def _misused(self, node: ast.expr, message: str) -> SpecError:
        return self.source.error(node, message, f"write it like `{FORMS[self.function.id]}`")

    def _left_index(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name) or node.id not in self.left:
            raise self._misused(node, f"{self.function.id} needs an index on the left, which `{brief(node)}` is not")
        return node.id

    def _searched(self, term: Expr) -> Axis:
        """The one index that is not on the left."""
        name = self.function.id
        axes = [Axis(*item) for item in self.extents.items() if item[0] in free_names(term) - set(self.left)]
        if not axes:
            fix = "rename the index to search along, so that it is not on the left"
            raise self.source.error(self.function, f"{name} has no index to search along", fix)
        if len(axes) > 1:
            message = (
                f"{name} gives a place along one index, but {' and '.join(a.name for a in axes)} are not on the left"
            )
            fix = "put all but one on the left; or make them one, as `x[k // W, k % W]` with `ranges: {k: H * W}`"
            raise self.source.error(self.function, message, fix)
        return axes[0]

    def _comparable(self, term: Expr) -> Expr:
        """A value in the same order, which has 32 bits if that is enough."""
        term = self.math.widened(term)
        if term.dtype.is_float:
            return term
        low, high = self.math.integers.bounds(term)
        if high - low >= 2**32:
            return term
        if low < I32.lowest or high > I32.highest:
            term = self.math.call("+", self.math.call("-", term, self.math.number(low)), self.math.number(-(2**31)))
        return cast(I32, term)

    def _argtopk(self, term: Expr, rank: str, node: ast.expr) -> Expr:
        count = self.extents[rank].constant
        if count is None or count > _MOST_RANKS:
            message = (
                f"argtopk's ranks have a fixed extent of up to {_MOST_RANKS:,}, but {rank} has {self.extents[rank]}"
            )
            raise self.source.error(node, message, "give the axis of the ranks the largest fixed extent that you need")
        if rank in free_names(term):
            raise self._misused(node, f"the terms cannot depend on {rank}, which is their rank")
        return indexed_reduction(ARGTOPK, self._comparable(term), self._searched(term), rank)

    def _along(self, term: Expr, index: str) -> tuple[Expr, Axis]:
        """The same term at an index of its own."""
        own = Axis(unused(f"{index}_term", self.temporaries.names | {*self.extents}), self.extents[index])
        return substituted(term, {index: Poly.of(own.name)}), own

    def _cumsum(self, term: Expr, index: str) -> Expr:
        return term if self.extents[index] == ONE else indexed_reduction(CUMSUM, *self._along(term, index), index)

    def _softmax(self, term: Expr, index: str) -> Expr:
        """It is a `max` and a `sum` in statements of their own, as a spec could spell it."""
        call, one = self.math.call, self.math.number(1)
        is_masked = Call(BOOL, "is -inf", (term,)) if term.dtype.is_float else None
        term = self.math.widened(term, to_float=True)
        other, axis = self._along(term, index)
        top = self._hoisted("softmax_max", self.math.reduce("max", other, (axis,)))
        total = self._hoisted("softmax_sum", self.math.reduce("sum", call("exp", call("-", other, top)), (axis,)))
        share = call("*", call("exp", call("-", term, top)), call("/", one, total))
        return call("where", is_masked, self.math.number(0), share) if is_masked else share

    def _hoisted(self, name: str, value: Expr) -> Expr:
        axes = tuple(Axis(index, self.extents[index]) for index in self.left if index in free_names(value))
        return self.temporaries.hoist(name, axes, value, self.math)
