"""Holds a planned reduction to the bounds that its conditions give: it skips the loads, and the tiles, outside them.

A condition that only chooses between an operand and a number is applied once, to the vectors that are not wholly live.
Any other stays in the arithmetic. Either way, a tile that is only partly live needs no care of its own.
"""

from dataclasses import replace
from functools import partial, reduce
from math import isinf

from kernwright.ir.assuming import assuming
from kernwright.ir.dtypes import BF16, F16, F32, F64
from kernwright.ir.expr import Call, Cast, Const, Expr, Named, Read, position, reads, rewrite, walk
from kernwright.ir.lengths import Span, index_bounds, length_of, spans_needed
from kernwright.ir.poly import ZERO, Datum, Poly, apply, product
from kernwright.kernels.reduce.variant import Fill, Pass, ReductionVariant
from kernwright.plan.request import Request
from kernwright.plan.tiling import flatten
from kernwright.plan.transfer import Access


def within_bounds(variant: ReductionVariant, request: Request) -> ReductionVariant:
    return _Bounds(variant, request).variant()


def _is_just(value: Expr, element: Read) -> bool:
    """But for names and widening."""
    while isinstance(value, Named) or (isinstance(value, Cast) and value.dtype in (F32, F64)):
        if value.dtype.bytes < value.value.dtype.bytes:
            break
        value = value.value
    return value is element


class _Bounds:
    def __init__(self, variant: ReductionVariant, request: Request) -> None:
        self._variant, self._request = variant, request
        self._results, self._terms = variant.tiling.groups[-2:]
        self._bounds = index_bounds(variant.reduction.results + self._terms.axes, request.kernel.size_bounds)
        self._data: dict[Datum, str] = {}
        self._needed = spans_needed(variant.reduction.work.values, self._terms.axes, self._bounds)

    def variant(self) -> ReductionVariant:
        variant = self._variant
        masked = {each: self._masked(each) for each in variant.term_accesses}

        def own(accesses: tuple[Access, ...]) -> tuple[Access, ...]:
            return tuple(masked[each] for each in accesses)

        passes = tuple(each._replace(loads=own(each.loads), live=self._live(each)) for each in variant.passes)
        fills = tuple(filter(None, (self._fill(each) for each in masked if masked[each] != each)))
        names = dict.fromkeys(each.element.tensor.name for each in masked if masked[each] != each)
        skipped = [f"loads of {name}" for name in names] + ["tiles"] * any(each.live for each in passes)
        reason = f"a condition bounds {self._terms}, and outside it {' and '.join(skipped)} are skipped"
        return replace(
            variant,
            passes=passes,
            staged=own(variant.staged),
            skewed=own(variant.skewed),
            covered=own(variant.covered),
            preloaded=own(variant.preloaded),
            fills=fills,
            bounds=tuple((name, datum.value) for datum, name in self._data.items()),
            reasons=(*variant.reasons, *[reason] * bool(skipped)),
        )

    def _named(self, value: Poly) -> Poly:
        """With a symbol for each bound that data gives, which a thread then loads once for each of its rows."""
        return value.map_data(lambda datum: Poly.of(self._data.setdefault(datum, f"@bound{len(self._data)}")))

    def _is_steady(self, span: Span) -> bool:
        """Whether every result of a vector has the same bounds."""
        axes, variant, assumptions = self._results.axes, self._variant, self._request.assumptions
        moving = [number for number, axis in enumerate(axes, 1) if axis.name in span.names]
        if variant.along_terms or not moving:
            return True
        alike = product(axis.extent for axis in axes[moving[-1] :])
        if is_steady := assumptions.can_divide(alike, variant.vec_size):
            assumptions.divide(alike, variant.vec_size)
        return is_steady

    def _masked(self, access: Access) -> Access:
        """It is tested at one term of a vector, and is wanted if any of those that follow is."""
        variant, span = self._variant, self._needed.get(access.element)
        if not span or access in variant.hoisted + variant.resident or not self._is_steady(span):
            return access
        term, others = Poly.of(self._terms.symbol), (variant.vec_size - 1) * variant.along_terms
        margins = [term + others - span.start] * (span.start != ZERO)
        margins += [span.stop - 1 - term] * (span.stop != span.extent)
        return replace(
            access, mask=(*access.mask, *(flatten(self._named(each), variant.tiling.groups) for each in margins))
        )

    def _fill(self, access: Access) -> Fill | None:
        element, values, groups = access.element, self._variant.reduction.work.values, self._variant.tiling.groups
        if element.dtype not in (F16, BF16, F32, F64) or access.is_uniform:
            return None
        span, choices, numbers = self._needed[element], {}, set[Expr]()
        for node in (each for each in walk(*values) if isinstance(each, Call) and each.function == "where"):
            live = assuming(node, {each.test: each.holds for each in span.limits})
            dead = {assuming(node, {each.test: not each.holds}) for each in span.limits}
            if _is_just(live, element) and all(isinstance(each, Const) for each in dead):
                choices[node], numbers = live, numbers | dead
        match [*numbers]:
            case [Const(_, number) as constant] if number == 0 or isinf(number):
                rest = map(partial(rewrite, change=lambda each: constant if each in choices else each), values)
                if element not in reads(*rest):
                    start, stop = (flatten(self._named(each), groups) for each in (span.start, span.stop))
                    return Fill(element, start, stop, number, (*choices.items(),))
        return None

    def _live(self, current: Pass) -> tuple[Expr, Expr] | None:
        """What a pass must cover: the live terms, and a dead one if there is any, which stands for all."""
        if self._variant.is_held or current.accesses != current.loads:
            return None
        found = [length_of(node, self._bounds) for node in current.reductions + current.rescaled]
        lengths = [each for each in found if each and self._is_steady(each)]
        if len(lengths) < len(found):
            return None
        start = reduce(lambda a, b: apply("min", a, b), (each.start for each in lengths))
        stop = reduce(lambda a, b: apply("max", a, b), (end for each in lengths for end in (each.stop, each.start)))
        return position(self._named(start - 1)), position(self._named(stop + 1))
