"""How much of its reads and its products a step needs, where conditions bound its reductions."""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from kernwright.ir.expr import Axis, Read, reads
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Span, index_bounds, length_of, spans_needed
from kernwright.ir.poly import Poly, product
from kernwright.ir.products import Mma, mma_of
from kernwright.ir.tensor import Sizes
from kernwright.plan.attention import Attention, as_attention
from kernwright.plan.passes import as_passes
from kernwright.plan.reductions import is_matrix_product
from kernwright.plan.work import Work, free_axes

Share = Callable[[Span, tuple[Axis, ...], Sizes], float]  # Of the terms that are live, on average over some results.


class Needs(NamedTuple):
    work: Work  # The step's, with its terms under one name.
    elements: Mapping[Read, int]  # A limit for each read that has bounds.
    product_share: float = 1  # Of its `product_terms`.


def needs(work: Work, kernel: Kernel, sizes: Sizes, share: Share) -> Needs:
    if attention := as_attention(work):
        return _within_masks(attention, kernel, sizes, share)
    bounds = index_bounds(work.all_axes, kernel.size_bounds) if work.reductions and not kernel.program else None
    passes = bounds and any(length_of(node, bounds) for node in work.reductions) and as_passes(work, kernel)
    if not passes:
        return Needs(work, {})
    axes, found = passes.results + passes.terms, {}
    for node, span in spans_needed(passes.work.values, passes.terms, index_bounds(axes, kernel.size_bounds)).items():
        visits = prod(extent.evaluate(sizes) for name, extent in axes if name in node.names | span.names)
        found[node] = round(visits * share(span, passes.results, sizes))
    return Needs(passes.work, found)


def _within_masks(attention: Attention, kernel: Kernel, sizes: Sizes, share: Share) -> Needs:
    """Each further row that shares an element is taken to reach one key further."""
    work, keys = attention.work, attention.softmax.keys.name
    span, _ = attention.softmax.bounds(work.axes, kernel)
    extents, found = {name: extent.evaluate(sizes) for name, extent in work.all_axes}, {}
    live = share(span, work.axes, sizes)
    for node in (each for each in reads(attention.weighted) if keys in each.names):
        sharing = prod(extents[name] for name in extents.keys() & span.names - node.names)
        others = prod(extents[name] for name in extents.keys() & node.names - {keys})
        found[node] = round(others * min(extents[keys] * live + max(sharing - 1, 0), extents[keys]))
    return Needs(work, found, live)


def product_terms(work: Work, kernel: Kernel) -> Iterator[tuple[Mma, Poly]]:
    """The multiply-adds of each matrix product, as if no key were masked."""
    nodes = [each for each in work.reductions if is_matrix_product(each, work.axes, kernel)]
    if attention := as_attention(work):
        scores = product(axis.extent for axis in (*attention.batch, *attention.rows, attention.softmax.keys))
        yield mma_of(attention.softmax.product, kernel.precision), scores * attention.head.extent
        nodes = [attention.weighted]
    for node in nodes:
        yield mma_of(node, kernel.precision), product(a.extent for a in (*free_axes(node, work.axes), *node.axes))
