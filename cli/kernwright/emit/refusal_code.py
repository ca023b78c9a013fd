"""The conditions in C++ on which a launcher refuses its arguments, in an order that makes each safe to evaluate."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from math import prod

from kernwright.emit.dispatch_code import DispatchCode
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.ir.poly import ZERO, Atom, Factor, Poly
from kernwright.ir.requirements import requirements
from kernwright.ir.tensor import VECTOR_BYTES, Tensor
from kernwright.plan.routing import MOST_ROWS, SortWork
from kernwright.plan.steps import Plan

_MOST_NAMED_TENSORS = 16  # With more, a test that named each pair would make the code grow as their square.

Check = tuple[str, str]  # A condition, and the refusal when it is true.


class RefusalCode:
    def __init__(self, plan: Plan, integers: Integers, names: Mapping[str, str], dispatch: DispatchCode) -> None:
        self._plan = plan
        self._kernel = plan.kernel
        self._integers = integers
        self._names = names
        self._dispatch = dispatch
        self._buffers = [buffer.tensor for buffer, _ in plan.buffers]
        self._may_interleave = plan.kernel.has_strided_outputs
        # Each is a condition, or empty if it can never hold.
        self.workspace_overflow = self._overflow(plan.workspace_bytes)
        self.outputs_are_empty = self._outputs_are_empty()

    def _outputs_are_empty(self) -> str:
        def tests(tensor: Tensor) -> tuple[str, ...]:
            extents = (each for each in dict.fromkeys(tensor.shape) if each.bounds(self._integers.bounds)[0] <= 0)
            return tuple(f"{self._integers.text(extent)} == 0" for extent in extents)

        each = dict.fromkeys(map(tests, self._kernel.outputs))
        either = [f"({' || '.join(own)})" if len(own) > 1 < len(each) else " || ".join(own) for own in each]
        return " && ".join(either) if all(either) else ""

    def of_sizes(self) -> Iterator[Check]:
        kernel, text = self._kernel, self._integers.text
        for size in kernel.sizes:
            name, member = size.name, self._integers.member(size.name)
            yield f"{member} < {size.min} || {member} > {size.max}", f"{name} must be from {size.min} to {size.max}"
            if size.multiple_of > 1:
                yield f"{member} % {size.multiple_of} != 0", f"{name} must be a multiple of {size.multiple_of}"
        needs = requirements(kernel)
        values = [value for need in needs for value in (need.value, need.limit, *need.unless_empty)]
        values += [v for t in kernel.tensors for v in t.shape + (() if t.is_dense else t.strides)]
        values += [extent for tensor in self._buffers for extent in tensor.shape]
        for nested in kernel.program.statements.values() if kernel.program else ():
            values += [each.substitute(dict.fromkeys(nested.indices, ZERO)) for each in nested.conditions]
        for value in dict.fromkeys(values):
            if overflow := self._overflow(value):
                yield overflow, f"{value} is too large"
        for need in needs:
            conditions = [f"{text(extent)} > 0" for extent in need.unless_empty]
            breach = f"{text(need.limit)} < 0" if need.value == ZERO else f"{text(need.value)} > {text(need.limit)}"
            yield " && ".join([*conditions, breach]), need.breach

    def _overflow(self, value: Poly) -> str:
        parts = [value, *(side for atom in value.atoms() for side in (atom.left, atom.right))]
        return f"{self._magnitude(value)} > 0x1p62" if max(map(self._integers.reach, parts)) >= 2**63 else ""

    def _magnitude(self, value: Poly) -> str:
        """A double that no part of the value's arithmetic can exceed."""

        def factor(each: Factor) -> str:
            if not isinstance(each, Atom):
                return f"double({self._integers.member(str(each))})"
            left, right = self._magnitude(each.left), self._magnitude(each.right)
            return f"({left}) * ({right})" if each.operator == "*" else f"({left} + {right})"

        terms = [
            [*map(factor, monomial), *[f"{abs(c)}.0"] * (abs(c) != 1 or not monomial)] for monomial, c in value.terms
        ]
        return " + ".join(" * ".join(term) for term in terms) or "0.0"

    def _span(self, tensor: Tensor) -> str:
        return f"{self._names[tensor.name]}_span"

    def _list(self, values: tuple[Poly, ...]) -> str:
        return f"{{{', '.join(map(self._integers.text, values))}}}"

    def _layout(self, tensor: Tensor) -> str:
        return f"{self._list(tensor.shape)}, {self._list(tensor.strides)}"

    def spans(self) -> Iterator[tuple[str, str, str]]:
        """Each one's type, name and value."""
        for tensor in (*self._kernel.tensors, *filter(self._may_be_too_large, self._buffers)):
            start = f"{self._integers.first_byte(tensor)}, {tensor.bits / 8:g}"
            kind, layout = ("dense", self._list(tensor.shape)) if tensor.is_dense else ("strided", self._layout(tensor))
            is_view = self._may_interleave and not tensor.is_dense and not tensor.is_packed
            call = f"{use('view' if is_view else kind)}({start}, {layout})"
            call = f"{use('in_whole_bytes')}({call})" if tensor.is_packed else call
            yield "View" if is_view else "Span", self._span(tensor), call
        if len(self._kernel.tensors) > _MOST_NAMED_TENSORS:
            yield (
                "View" if self._may_interleave else "Span",
                "spans[]",
                f"{{{', '.join(map(self._span, self._kernel.tensors))}}}",
            )

    def of_tensors(self) -> Iterator[Check]:
        for tensor in filter(_has_launch_time_layout, (*self._kernel.tensors, *self._buffers)):
            span = self._span(tensor)
            if self._may_be_too_large(tensor):
                yield f"{span}.bytes > 0x1p40", f"{tensor.name} is over 2^40 bytes"
            if tensor.is_output and not tensor.is_dense:
                condition = f"{span}.bytes > 0 && {use('overlaps_itself')}({self._layout(tensor)})"
                yield condition, f"elements of {tensor.name} share addresses"
        for rows in dict.fromkeys(x.work.routing.rows for x in self._plan.steps if isinstance(x.work, SortWork)):
            if rows.bounds(self._integers.bounds)[1] > MOST_ROWS:
                yield f"{self._integers.text(rows)} > {MOST_ROWS}", "a grouped product has over 2^30 rows"
        for condition in dict.fromkeys(self._too_many_blocks()):
            yield condition, "a launch would have over 2^31 - 1 blocks"

    def _may_be_too_large(self, tensor: Tensor) -> bool:
        most = tensor.bytes_of(prod(map(self._integers.reach, tensor.shape)))
        return _has_launch_time_layout(tensor) and (not tensor.is_dense or most > 2**40)

    def _too_many_blocks(self) -> Iterator[str]:
        for serves, blocks in self._plan.grids():
            if not fits_int(blocks.bounds(self._integers.bounds)):
                is_over = f"{self._integers.text(blocks)} > INT32_MAX"
                yield " && ".join(filter(None, [self._dispatch.guard(serves), is_over]))

    def of_pointers(self) -> Iterator[Check]:
        spans = {tensor: self._span(tensor) for tensor in self._kernel.tensors}
        for tensor, span in spans.items():
            yield (
                f"{use('is_misplaced')}({span}, {tensor.align})",
                f"{tensor.name} is null or not {tensor.align}-byte aligned",
            )
        yield from self._overlaps_by_output() if len(spans) > _MOST_NAMED_TENSORS else self._overlaps_by_pair(spans)

    def _test(self, *tensors: Tensor) -> str:
        """The function that says whether two of them overlap."""
        return use("share_bytes" if self._may_interleave and not all(each.is_dense for each in tensors) else "overlap")

    def _overlaps_by_output(self) -> Iterator[Check]:
        numbers = {tensor: number for number, tensor in enumerate(self._kernel.tensors)}
        for tensor in self._kernel.outputs:
            twins = ", ".join(str(numbers[source]) for source, output in self._plan.may_alias if output == tensor)
            yield (
                f"{use('overlaps_another')}(spans, {numbers[tensor]}, {{{twins}}}, {self._test(*numbers)})",
                f"{tensor.name} overlaps another argument",
            )

    def _overlaps_by_pair(self, spans: Mapping[Tensor, str]) -> Iterator[Check]:
        for first, second in combinations(spans, 2):
            source, output = (first, second) if second.is_output else (second, first)
            condition, reason = (
                f"{self._test(output, source)}({spans[output]}, {spans[source]})",
                f"{output.name} overlaps {source.name}",
            )
            if (source, output) in self._plan.may_alias:
                condition += f" && {spans[output]}.start != {spans[source]}.start"
                reason += " without being the same pointer"
            if output.is_output:
                yield condition, reason

    def of_workspace(self) -> Iterator[Check]:
        if self.workspace_overflow:
            yield "workspace.bytes > 0x1p62", "the workspace would be too large"
        null = "" if self._plan.can_go_without_workspace else "null or "
        yield f"{use('is_misplaced')}(workspace, {VECTOR_BYTES})", f"the workspace is {null}not 16-byte aligned"
        for tensor in self._kernel.tensors:
            yield f"{use('overlap')}(workspace, {self._span(tensor)})", f"the workspace overlaps {tensor.name}"


def _has_launch_time_layout(tensor: Tensor) -> bool:
    """Any other was found sound when its spec was read."""
    return any(value.names for value in tensor.shape + tensor.strides)
