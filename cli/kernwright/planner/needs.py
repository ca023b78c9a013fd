"""How many elements of each read a step needs, where conditions bound its reductions."""

from collections.abc import Callable
from math import prod

from kernwright.ir.expr import Axis, Read, reads
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Span, index_bounds, length_of, spans_needed
from kernwright.ir.tensor import Sizes
from kernwright.plan.attention import Attention, as_attention
from kernwright.plan.passes import as_passes
from kernwright.plan.work import Work

Share = Callable[[Span, tuple[Axis, ...], Sizes], float]  # Of the terms that are live, on average over some results.


def within_lengths(work: Work, kernel: Kernel, sizes: Sizes, share: Share) -> tuple[Work, dict[Read, int]]:
    """The same work with its terms under one name, and a limit on the elements of each read that has bounds."""
    if attention := as_attention(work):
        return work, _within_masks(attention, kernel, sizes, share)
    bounds = index_bounds(work.all_axes, kernel.size_bounds) if work.reductions and not kernel.program else None
    passes = bounds and any(length_of(node, bounds) for node in work.reductions) and as_passes(work, kernel)
    if not passes:
        return work, {}
    axes, found = passes.results + passes.terms, {}
    for node, span in spans_needed(passes.work.values, passes.terms, index_bounds(axes, kernel.size_bounds)).items():
        visits = prod(extent.evaluate(sizes) for name, extent in axes if name in node.names | span.names)
        found[node] = round(visits * share(span, passes.results, sizes))
    return passes.work, found


def live_keys(attention: Attention, kernel: Kernel, sizes: Sizes, share: Share) -> tuple[Span, float]:
    """A row's, on average."""
    span, _ = attention.softmax.bounds(attention.work.axes, kernel)
    return span, span.extent.evaluate(sizes) * share(span, attention.work.axes, sizes)


def _within_masks(attention: Attention, kernel: Kernel, sizes: Sizes, share: Share) -> dict[Read, int]:
    """Each further row that shares an element is taken to reach one key further."""
    keys, (span, live) = attention.softmax.keys, live_keys(attention, kernel, sizes, share)
    extents, found = {name: extent.evaluate(sizes) for name, extent in attention.work.all_axes}, {}
    for node in (each for each in reads(attention.weighted) if keys.name in each.names):
        sharing = prod(extents[name] for name in extents.keys() & span.names - node.names)
        others = prod(extents[name] for name in extents.keys() & node.names - {keys.name})
        found[node] = round(others * min(live + max(sharing - 1, 0), extents[keys.name]))
    return found
