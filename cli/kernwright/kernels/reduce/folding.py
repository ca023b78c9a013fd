"""Vectors down columns whose pitch is odd.

Eight rows of 4,099 two-byte elements are one aligned row of 32,792. Those are reduced as any columns are, and the
launch that finishes them combines the eight partial results that each column then has.
"""

from functools import partial
from math import gcd
from typing import NamedTuple

from kernwright.ir.expr import Axis, Expr, Reduce, reads, rewrite
from kernwright.ir.poly import Poly, ceil_div
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.splitting import LEAST_TERMS
from kernwright.plan.passes import Passes
from kernwright.plan.request import Request

_LEAST_FOLDS = 64  # In a short column, so that the partial results are few beside the input;
_LEAST_ELEMENTS = 500_000  # and in all such columns, so that a second launch is worth while.


class Folded(NamedTuple):
    operands: Operands
    phase: Axis  # Of the results: which of the rows that are taken together.
    margin: Poly | None  # Negative past the last row, unless the rows are a whole number of folds.


def folded(request: Request, operands: Operands) -> Folded | None:
    """None unless that makes the accesses wider. It takes a second launch, so the columns must be long."""
    reduction, assumptions = operands.reduction, request.assumptions
    if operands.along_terms or operands.streamed_passes > 1 or not operands.large:
        return None
    widest = VECTOR_BYTES // min(node.dtype.bytes for node in operands.large)
    terms_each, columns = (request.typical(group.extent) for group in (operands.terms, operands.results))
    is_large = terms_each >= _LEAST_FOLDS * widest and terms_each * columns >= _LEAST_ELEMENTS
    is_long = terms_each >= LEAST_TERMS or is_large
    is_free = request.may_split and request.has_workspace and not request.pins
    if operands.vec_size >= widest or not (is_long and is_free) or any(n.data for n in reads(*reduction.work.values)):
        return None

    (*outer, rows), pitch = reduction.terms, operands.large[0].offset.stride(reduction.terms[-1].name)
    fold = widest // gcd(widest, pitch.divisor(request.kernel.size_multiples)) if pitch else 1
    if fold == 1:
        return None
    phase = Axis(request.fresh_name("phase"), Poly.of(fold))
    terms = (*outer, Axis(rows.name, ceil_div(rows.extent, fold)))
    results, row = (*reduction.results, phase), Poly.of(rows.name) * fold + Poly.of(phase.name)

    def rebound(node: Expr) -> Expr:
        return node.over(terms) if isinstance(node, Reduce) else node

    axes = results + terms * reduction.stores_terms
    work = reduction.work.reindexed(axes, partial(Poly.substitute, values={rows.name: row}))
    wider = Operands(request, Passes(work.with_values(partial(rewrite, change=rebound)), results, terms))
    if wider.along_terms or wider.vec_size <= operands.vec_size:
        return None
    return Folded(wider, phase, None if assumptions.proves(rows.extent, fold) else rows.extent - 1 - row)
