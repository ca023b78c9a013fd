"""The least that a job must move and multiply, whatever its schedule."""

from collections import Counter
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from kernwright.ir.expr import Expr, Read, unbound_names
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Span
from kernwright.ir.poly import Poly
from kernwright.ir.products import Mma
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.plan.routing import route_of, selected_elements
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.plan.work import Work
from kernwright.planner.needs import Share, needs, product_terms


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


def kernel_demand(plan: Plan, sizes: Sizes, live: Share = Span.live_share) -> Demand:
    """Of one call: each input read once, and each output written once. The workspace does not count."""
    runs = [(step.work, values) for step, values in plan.calls(sizes)] if plan.launches(sizes) else []
    return _demand(runs, plan.kernel, live, with_workspace=False)


def work_demand(work: Work, kernel: Kernel, sizes: Sizes, live: Share = Span.live_share) -> Demand:
    """Of one step or launch, with what it takes from the workspace and leaves there."""
    return _demand([(work, sizes)], kernel, live, with_workspace=True)


def launch_demand(step: Step, variant: Variant, kernel: Kernel, sizes: Sizes, live: Share = Span.live_share) -> Demand:
    found = work_demand(step.work, kernel, sizes, live)
    return found._replace(products=Counter({variant.multiplier: found.flops})) if variant.multiplier else found


def _demand(runs: Iterable[tuple[Work, Sizes]], kernel: Kernel, live: Share, with_workspace: bool) -> Demand:
    """What an earlier run has written need not be read."""
    read, written, flops = Counter[Tensor](), Counter[Tensor](), Counter[Mma]()
    named: dict[str, Tensor] = {}  # A step may see a tensor with another `outside`, or as it scatters to it.
    for whole, sizes in runs:
        work, needed, share = needs(whole, kernel, sizes, live)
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
        for mma, terms in product_terms(whole, kernel):
            flops[mma] += 2 * terms.evaluate(sizes) if share == 1 else round(2 * terms.evaluate(sizes) * share)

    def in_bytes(elements: Counter[Tensor]) -> int:
        return sum(each.bytes_of(count) for each, count in elements.items() if with_workspace or not each.is_temporary)

    return Demand(in_bytes(read), in_bytes(written), +flops)


def _count(node: Expr, work: Work, sizes: Sizes) -> int:
    """How many values it takes. Reductions may share an index."""
    if isinstance(node, Read) and route_of(node):
        return int(selected_elements(node, work.all_axes).evaluate(sizes))
    names = unbound_names(node)
    return prod(extent.evaluate(sizes) for name, extent in dict(work.all_axes).items() if name in names)


def _size(tensor: Tensor, sizes: Sizes) -> int:
    return min(prod(tensor.shape_at(sizes)), tensor.span_at(sizes))
