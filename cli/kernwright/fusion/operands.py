"""Inlines the operands of matrix products and of attention, and writes out those that their kernels need in memory."""

from dataclasses import replace
from typing import Protocol

from kernwright.fusion.ordering import Ordering
from kernwright.fusion.repeats import is_read_once
from kernwright.ir.dtypes import BOOL, F32, U8
from kernwright.ir.expr import (
    Argument,
    Axis,
    Cast,
    Expr,
    Read,
    Reduce,
    cast,
    read,
    reads,
    reductions,
    temporary_element,
)
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.poly import Datum, Poly
from kernwright.ir.products import factors, with_factors
from kernwright.ir.ranges import Ranges
from kernwright.ir.scales import with_scales
from kernwright.ir.substitution import replaced, substituted
from kernwright.ir.tensor import Scalar
from kernwright.place import Place
from kernwright.plan.attention import OF_A_BYTE, softmax_of, value_of
from kernwright.plan.reductions import MARK, can_be_computed, has_gathered_rows
from kernwright.plan.routing import EXPERT, Selector
from kernwright.plan.windows import as_image
from kernwright.plan.work import by_stride, free_axes


class Fusion(Protocol):
    latest: dict[str, tuple[int, Statement]]

    def inline(self, value: Expr, axes: tuple[Axis, ...], place: Place) -> Expr: ...
    def fitted(self, element: Read, value: Expr, axes: tuple[Axis, ...], place: Place) -> Expr: ...
    def must_keep(self, name: str, reason: str) -> None: ...


class Products:
    def __init__(self, fusion: Fusion, kernel: Kernel, ordering: Ordering) -> None:
        self._fusion, self._kernel, self._ordering = fusion, kernel, ordering
        self._operands: dict[tuple[Expr, tuple[Axis, ...]], Read] = {}  # Those that are written out.

    def grouped(self, node: Reduce, selector: Selector, axes: tuple[Axis, ...], place: Place) -> Expr:
        """It is inlined as a product for each expert, so an operand that must be in memory is there once for each."""

        def in_memory(datum: Datum) -> Poly:
            reason, own = "rows are sorted by it", free_axes(datum.value, axes)
            value = self._without_reductions(datum.value, reason, axes, place)
            value = self._written_out("expert", value, own, reason, place) if reductions(value) else value
            return Poly.of(replace(datum, value=value))

        inlined = selector._replace(subscript=selector.subscript.map_data(in_memory))
        route = inlined.route(Ranges(dict(axes), self._kernel.size_bounds))
        each = node.over(node.axes, selector.as_index(node.value))
        value = self.product(each, (Axis(EXPERT, route.high + 1), *axes), place)
        return substituted(value, {EXPERT: Poly.of(route)})

    def product(self, node: Reduce, axes: tuple[Axis, ...], place: Place) -> Expr:
        """An operand stays an expression, for the GEMM to compute or to write out, unless it must be in memory."""
        stored = [
            each for each in factors(node) if isinstance(each, Read) and each.tensor.name not in self._fusion.latest
        ]
        axes += by_stride(node.axes, stored[0], self._kernel.typical_sizes[-1]) if stored else node.axes

        def operand(factor: Expr) -> Expr:
            reason, own, is_made_here = "it is an operand of a product", free_axes(factor, axes), False
            if isinstance(factor, Read) and factor.tensor.name in self._fusion.latest:
                value, is_once = (
                    self._fusion.latest[factor.tensor.name][1].value,
                    is_read_once(factor, own, self._kernel),
                )
                # One that is cut up, as an image is into patches, is better made in the order that the product wants.
                parts = ({axis in node.axes for axis in own if axis.name in each.names} for each in factor.subscripts)
                is_cut_up = {True, False} in parts
                is_made_here = is_cut_up and is_once and not reductions(value)
                is_fused = is_once and factor.tensor.is_temporary and can_be_computed(value, (), self._kernel)
                if not ((isinstance(value, Read) and not value.data) or is_made_here or is_fused):
                    self._fusion.must_keep(factor.tensor.name, reason)
            inlined = self._fusion.inline(cast(U8, factor) if factor.dtype is BOOL else factor, own, place)
            if (not isinstance(inlined, Read) or inlined.data) and (image := self._image(inlined, own, node, place)):
                return image
            is_whole = not is_made_here and free_axes(inlined, axes) == own
            is_computed = is_whole and can_be_computed(inlined, node.axes, self._kernel)
            is_gathered = is_whole and has_gathered_rows(inlined, node, own, self._kernel)
            if is_computed or is_gathered or (isinstance(inlined, Read) and not inlined.data):
                return inlined
            name = factor.tensor.name if isinstance(factor, Read) and factor.tensor.is_temporary else "operand"
            return self._written_out(name, inlined, own, reason, place)

        def scale(value: Expr) -> Expr:
            return self._without_reductions(value, "it is a group scale of a product", axes, place)

        return with_scales(with_factors(node, *map(operand, factors(node))), scale)

    def _image(self, operand: Expr, axes: tuple[Axis, ...], node: Reduce, place: Place) -> Read | None:
        """A convolution's image that is computed is written out, so that each pixel is computed once."""
        outer, summed = tuple(x for x in axes if x not in node.axes), tuple(x for x in axes if x in node.axes)
        if reductions(operand) or not (image := as_image(operand, outer, summed, self._kernel.typical_sizes[-1])):
            return None
        reason = "each of its pixels is in several windows of a convolution"
        return read(self._written_out("image", image.value, image.axes, reason, place).tensor, image.subscripts)

    def attention(self, node: Reduce, axes: tuple[Axis, ...], place: Place) -> Expr:
        """Queries, keys and values must be in memory. Every block reads the last two, so none computes them."""
        softmax, reason = softmax_of(node), "attention reads it"
        axes += (softmax.keys,)

        def operand(factor: Expr) -> Expr:
            if isinstance(factor, Cast) and factor.value.dtype in OF_A_BYTE and softmax.keys.name in factor.names:
                factor = factor.value
            name = factor.tensor.name if isinstance(factor, Read) else ""
            if name in self._fusion.latest and not isinstance(self._fusion.latest[name][1].value, Read):
                self._fusion.must_keep(name, reason)
            own = free_axes(factor, axes + softmax.product.axes)
            own = tuple(sorted(own, key=lambda axis: axis.name not in softmax.row_max.names))  # A value's columns last.
            inlined = self._fusion.inline(factor, own, place)
            return inlined if isinstance(inlined, Read) else self._written_out("operand", inlined, own, reason, place)

        stand_in = Argument(F32, Scalar(MARK, F32))  # For the product, while the rest of the score is inlined.
        score = self._fusion.inline(replaced(softmax.row_max.value, {softmax.product: stand_in}), axes, place)
        product = with_factors(softmax.product, *map(operand, factors(softmax.product)))
        own = replace(softmax, row_max=softmax.row_max.over((softmax.keys,), replaced(score, {stand_in: product})))
        if value := value_of(node):
            return own.weighted(factors(node)[0].dtype, operand(value))
        return own.row_max if node is softmax.row_max else own.total

    def _written_out(self, name: str, value: Expr, axes: tuple[Axis, ...], reason: str, place: Place) -> Read:
        if (value, axes) not in self._operands:
            fitted = self._fusion.fitted(temporary_element("", value.dtype, axes), value, axes, place)
            self._operands[value, axes] = self._ordering.keep(name, axes, fitted, reason, place)
        return self._operands[value, axes]

    def _without_reductions(self, value: Expr, reason: str, axes: tuple[Axis, ...], place: Place) -> Expr:
        """Inlined for a GEMM's main loop or scheduler, which have no room for those of the statements that it reads."""
        for name in (each.tensor.name for each in reads(value) if each.tensor.name in self._fusion.latest):
            if reductions(self._fusion.latest[name][1].value):
                self._fusion.must_keep(name, reason)
        return self._fusion.inline(value, axes, place)
