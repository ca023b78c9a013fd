"""How many elements of each read a step needs, where conditions bound its reductions."""

from collections.abc import Callable
from math import prod

from kernwright.ir.expr import Axis, Read
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Span, index_bounds, length_of, spans_needed
from kernwright.ir.tensor import Sizes
from kernwright.plan.passes import as_passes
from kernwright.plan.work import Work

Share = Callable[[Span, tuple[Axis, ...], Sizes], float]  # Of the terms that are live, on average over some results.


def within_lengths(work: Work, kernel: Kernel, sizes: Sizes, share: Share) -> tuple[Work, dict[Read, int]]:
    """The same work with its terms under one name, and a limit on the elements of each read that has bounds."""
    bounds = index_bounds(work.all_axes, kernel.size_bounds) if work.reductions and not kernel.program else None
    passes = bounds and any(length_of(node, bounds) for node in work.reductions) and as_passes(work, kernel)
    if not passes:
        return work, {}
    axes, found = passes.results + passes.terms, {}
    for node, span in spans_needed(passes.work.values, passes.terms, index_bounds(axes, kernel.size_bounds)).items():
        visits = prod(extent.evaluate(sizes) for name, extent in axes if name in node.names | span.names)
        found[node] = round(visits * share(span, passes.results, sizes))
    return passes.work, found
