"""Terms that lie in many runs at an odd pitch, as a channel's do in NCHW.

Each run is reduced as a row, which can be peeled, and a second launch combines the partial results of a result's runs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain

from kernwright.ir.expr import Expr, Reduce, gathers, rewrite
from kernwright.ir.poly import product
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.splitting import FOLD_ROOM
from kernwright.plan.passes import Passes
from kernwright.plan.request import Request
from kernwright.plan.steps import Variant
from kernwright.plan.work import normalise
from kernwright.tiles.partials import in_partials

_LEAST_ELEMENTS = 500_000  # So that a second launch is worth while.


def by_runs(request: Request, operands: Operands, plan_rows: Callable[[Request], Variant]) -> Variant | None:
    """The first launch, with the second after it; or None, unless that makes the accesses much wider."""
    reduction, work = operands.reduction, operands.reduction.work
    is_free = request.may_split and request.has_workspace and not request.pins and not gathers(*work.values)
    is_plain = operands.along_terms and reduction.count == 1 and not reduction.stores_terms
    is_large = request.typical(operands.results.extent * operands.terms.extent) >= _LEAST_ELEMENTS
    if not (is_free and is_plain and is_large and operands.large):
        return None
    *runs, run = operands.terms.runs(operands.large[0].offset, frozenset(dict(reduction.results + reduction.terms)))
    if not (outer := tuple(chain(*runs))):
        return None

    def over_a_run(node: Expr) -> Expr:
        return node.over(run) if isinstance(node, Reduce) else node

    work, rows = work.with_values(partial(rewrite, change=over_a_run)), outer + reduction.results
    peeled = Operands(request, Passes(replace(work, axes=rows), rows, run))
    if not peeled.skewed or peeled.vec_size <= 2 * operands.vec_size:
        return None

    def over_runs(totals: dict[Reduce, Reduce]) -> dict[Reduce, Reduce]:
        return {node: total.over(outer) for node, total in totals.items()}

    count, reason = product(axis.extent for axis in rows), "for wide accesses, each run of terms is reduced on its own"
    request.assumptions.cap(count, most := FOLD_ROOM * request.typical(count))
    first, after, scratch = in_partials(request, work, work.reductions, rows, reason, most, over_runs)
    first = normalise(first, request.kernel)
    variant = plan_rows(replace(request, work=first, has_workspace=False))
    return replace(variant, work=first, after=after, scratch=scratch, pins={}, reasons=(reason, *variant.reasons))
