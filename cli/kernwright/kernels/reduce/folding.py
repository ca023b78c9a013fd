"""Vectors down columns whose pitch is odd, or that belong to one result a few at a time.

Eight rows of 4,099 two-byte elements are one aligned row of 32,792. Those are reduced as any columns are, and the
launch that finishes them combines the eight partial results that each column then has. Likewise the 10 channels of
each of a pixel's 32 groups are reduced as 320 columns.
"""

from dataclasses import replace
from functools import partial
from itertools import chain
from math import gcd
from typing import NamedTuple

from kernwright.ir.expr import Axis, Expr, Reduce, reads, rewrite
from kernwright.ir.poly import Poly, ceil_div, product
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.splitting import LEAST_TERMS
from kernwright.plan.passes import Passes
from kernwright.plan.request import Request
from kernwright.plan.work import Work

_LEAST_FOLDS = 64  # In a short column, so that the partial results are few beside the input;
_LEAST_ELEMENTS = 500_000  # and in all such columns, so that a second launch is worth while.
_MOST_CHANNELS = 64  # Of one result. With more, the ends of its runs are a small part of them.
_LEAST_RUN_BYTES = 64  # A shorter run leaves most of each cache line to other blocks.


class Folded(NamedTuple):
    operands: Operands
    phases: tuple[Axis, ...]  # Of the results: those that the second launch reduces over.
    margin: Poly | None  # Negative past the last row, unless the rows are a whole number of folds.
    reason: str


def folded(request: Request, operands: Operands) -> Folded | None:
    """None unless that makes the accesses wider. It takes a second launch, so the columns must be long."""
    is_free = request.may_split and request.has_workspace and not request.pins
    if not (is_free and operands.large) or any(node.data for node in reads(*operands.reduction.work.values)):
        return None
    return _by_channel(request, operands) if operands.along_terms else _by_rows(request, operands)


def _by_channel(request: Request, operands: Operands) -> Folded | None:
    reduction, largest = operands.reduction, operands.large[0]
    *outer, channels = operands.terms.runs(largest.offset, frozenset(dict(reduction.results + reduction.terms)))
    terms, count = tuple(chain(*outer)), product(axis.extent for axis in channels).constant
    is_long = request.typical(product(axis.extent for axis in terms)) >= LEAST_TERMS
    if not (count and is_long and operands.results.axes) or reduction.in_group:
        return None
    if largest.offset.stride(operands.results.axes[-1].name) != Poly.of(count) or count > _MOST_CHANNELS:
        return None
    wider = _regrouped(request, reduction, reduction.work, reduction.results + channels, terms)
    is_better = wider.vec_size > operands.vec_size or count * largest.dtype.bytes < _LEAST_RUN_BYTES
    reason = f"each of a result's {count} neighbouring terms has a partial result, so that accesses are wide"
    return Folded(wider, channels, None, reason) if is_better and not wider.along_terms else None


def _by_rows(request: Request, operands: Operands) -> Folded | None:
    reduction, assumptions = operands.reduction, request.assumptions
    if operands.streamed_passes > 1:
        return None
    widest = VECTOR_BYTES // min(node.dtype.bytes for node in operands.large)
    terms_each, columns = (request.typical(group.extent) for group in (operands.terms, operands.results))
    is_large = terms_each >= _LEAST_FOLDS * widest and terms_each * columns >= _LEAST_ELEMENTS
    is_long = terms_each >= LEAST_TERMS or is_large
    if operands.vec_size >= widest or not is_long:
        return None

    (*outer, rows), pitch = reduction.terms, operands.large[0].offset.stride(reduction.terms[-1].name)
    fold = widest // gcd(widest, pitch.divisor(request.kernel.size_multiples)) if pitch else 1
    if fold == 1:
        return None
    phase = Axis(request.fresh_name("phase"), Poly.of(fold))
    terms = (*outer, Axis(rows.name, ceil_div(rows.extent, fold)))
    results, row = (*reduction.results, phase), Poly.of(rows.name) * fold + Poly.of(phase.name)
    work = reduction.work.reindexed(reduction.work.axes, partial(Poly.substitute, values={rows.name: row}))
    wider = _regrouped(request, reduction, work, results, terms)
    if wider.along_terms or wider.vec_size <= operands.vec_size:
        return None
    margin = None if assumptions.proves(rows.extent, fold) else rows.extent - 1 - row
    return Folded(wider, (phase,), margin, f"{fold} rows at a time are taken as one, which is aligned")


def _regrouped(
    request: Request, reduction: Passes, work: Work, results: tuple[Axis, ...], terms: tuple[Axis, ...]
) -> Operands:
    def rebound(node: Expr) -> Expr:
        return node.over(terms) if isinstance(node, Reduce) else node

    work = replace(work.with_values(partial(rewrite, change=rebound)), axes=results + terms * reduction.stores_terms)
    return Operands(request, Passes(work, results, terms))
