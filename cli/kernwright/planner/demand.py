"""The least that a job must move and multiply, whatever its schedule."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

from kernwright.ir.expr import Expr, Read, unbound_names
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly, product
from kernwright.ir.products import Mma, mma_of
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.kernels.loops.statements import calls
from kernwright.plan.attention import as_attention
from kernwright.plan.lengths import live_share
from kernwright.plan.reductions import is_matrix_product
from kernwright.plan.routing import route_of, selected_elements
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.plan.work import Work, free_axes
from kernwright.planner.needs import Share, live_keys, within_lengths


class Demand(NamedTuple):
    read_bytes: int
    written_bytes: int
    products: Counter[Mma]  # The flops of matrix products, by the instruction that their dtypes allow.

    @property
    def bytes(self) -> int:
        return self.read_bytes + self.written_bytes

    @property
    def flops(self) -> int:
        return self.products.total()


def kernel_demand(plan: Plan, sizes: Sizes, live: Share = live_share) -> Demand:
    """Of one call: each input read once, and each output written once. The workspace does not count."""
    runs: list[tuple[Work, Sizes]] = []
    if plan.launches(sizes):
        called = calls(plan.control, sizes) if isinstance(plan, LoopPlan) else enumerate([sizes] * len(plan.steps))
        runs = [(plan.steps[number].work, values) for number, values in called]
    read, written = (
        {t: n for t, n in each.items() if not t.is_temporary} for each in _elements(runs, plan.kernel, live)
    )
    return Demand(_bytes(read), _bytes(written), _products(runs, plan.kernel, live))


def work_demand(work: Work, kernel: Kernel, sizes: Sizes, live: Share = live_share) -> Demand:
    """Of one step or launch, with what it takes from the workspace and leaves there."""
    read, written = _elements([(work, sizes)], kernel, live)
    return Demand(_bytes(read), _bytes(written), _products([(work, sizes)], kernel, live))


def launch_demand(step: Step, variant: Variant, kernel: Kernel, sizes: Sizes, live: Share = live_share) -> Demand:
    found = work_demand(step.work, kernel, sizes, live)
    return found._replace(products=Counter({variant.multiplier: found.flops})) if variant.multiplier else found


def _elements(
    runs: Iterable[tuple[Work, Sizes]], kernel: Kernel, live: Share
) -> tuple[Counter[Tensor], Counter[Tensor]]:
    """Those read and those written. What an earlier run has written need not be read."""
    read, written = Counter[Tensor](), Counter[Tensor]()
    named: dict[str, Tensor] = {}  # A step may see a tensor with another `outside`, or as it scatters to it.
    for whole, sizes in runs:
        work, needed = within_lengths(whole, kernel, sizes, live)
        indices = dict(work.all_axes).keys()
        taken = Counter[tuple[str, tuple[Poly | None, ...]]]()  # Of each slice, such as one of two buffers.
        for node in work.all_reads:
            tensor = named.setdefault(node.tensor.name, node.tensor)
            left = _size(tensor, sizes) - max(read[tensor], written[tensor])
            fixed = tuple(None if each.data or each.names & indices else each for each in node.subscripts)
            in_slice = prod(n for n, each in zip(node.tensor.shape_at(sizes), fixed, strict=True) if each is None)
            count = min(_count(node, work, sizes), left, needed.get(node, left), in_slice - taken[tensor.name, fixed])
            read[tensor], taken[tensor.name, fixed] = read[tensor] + count, taken[tensor.name, fixed] + count
        for node, _ in work.stores:
            tensor = named.setdefault(node.tensor.name, node.tensor)
            written[tensor] = min(written[tensor] + _count(node, work, sizes), _size(tensor, sizes))
    return read, written


def _products(runs: Iterable[tuple[Work, Sizes]], kernel: Kernel, live: Share) -> Counter[Mma]:
    flops = Counter[Mma]()
    for work, sizes in runs:
        share = 1.0
        if attention := as_attention(work):
            span, keys = live_keys(attention, kernel, sizes, live)
            share = keys / max(span.extent.evaluate(sizes), 1)
        for mma, terms in product_terms(work, kernel):
            flops[mma] += 2 * terms.evaluate(sizes) if share == 1 else round(2 * terms.evaluate(sizes) * share)
    return +flops


def product_terms(work: Work, kernel: Kernel) -> Iterator[tuple[Mma, Poly]]:
    """The multiply-adds of each matrix product, as if no key were masked."""
    nodes = [each for each in work.reductions if is_matrix_product(each, work.axes, kernel)]
    if attention := as_attention(work):
        scores = product(axis.extent for axis in (*attention.batch, *attention.rows, attention.softmax.keys))
        yield mma_of(attention.softmax.product, kernel.precision), scores * attention.head.extent
        nodes = [attention.weighted]
    for node in nodes:
        yield mma_of(node, kernel.precision), product(a.extent for a in (*free_axes(node, work.axes), *node.axes))


def _count(node: Expr, work: Work, sizes: Sizes) -> int:
    """How many values it takes. Reductions may share an index."""
    if isinstance(node, Read) and route_of(node):
        return int(selected_elements(node, work.all_axes).evaluate(sizes))
    names = unbound_names(node)
    return prod(extent.evaluate(sizes) for name, extent in dict(work.all_axes).items() if name in names)


def _size(tensor: Tensor, sizes: Sizes) -> int:
    return min(prod(tensor.shape_at(sizes)), tensor.span_at(sizes))


def _bytes(elements: dict[Tensor, int]) -> int:
    return sum(tensor.bytes_of(count) for tensor, count in elements.items())
