"""Any affine nest, by way of a schedule tree. Nothing that this file imports needs islpy."""

from collections.abc import Iterable

from kernwright.ir.expr import Reduce, gathers, reads, reductions
from kernwright.ir.kernel import Kernel
from kernwright.kernels.loops import code
from kernwright.kernels.loops.variant import LoopVariant, NestWork
from kernwright.plan.reductions import goes_to_gemm, is_window
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.plan.work import Work, free_axes

__all__ = ["OWN_PINS", "NestWork", "candidates", "code", "plan", "wants"]

OWN_PINS = frozenset(["register_tile", "order", "separate", "tree"])  # No other family has these.

_LEAST_REUSE = 16


def wants(work: Work, kernel: Kernel) -> bool:
    if work.packs(kernel) or any(statement.is_scatter for statement in kernel.statements):
        return False
    if isinstance(work, NestWork) or (kernel.kind and kernel.kind.value == "loops"):
        return True
    if not kernel.program and any(OWN_PINS & schedule.pins.keys() for schedule in kernel.schedules):
        return True
    nodes = work.reductions
    return not kernel.kind and bool(nodes) and all(_is_like_a_product(node, work, kernel) for node in nodes)


def _is_like_a_product(node: Reduce, work: Work, kernel: Kernel) -> bool:
    """Whether two of its operands are each reused along an index of the other's, as in a product of matrices."""
    if (
        goes_to_gemm(node, work.axes, kernel)
        or is_window(node, work.axes)
        or reductions(node.value)
        or gathers(*work.values)
    ):
        return False
    long = tuple(axis for axis in work.axes if axis.extent.evaluate(kernel.typical_sizes[-1]) >= _LEAST_REUSE)
    spans = [set(free_axes(each, long)) for each in reads(node) if free_axes(each, node.axes)]
    return free_axes(node, work.axes) == work.axes and any(a - b and b - a for a in spans for b in spans)


def plan(request: Request) -> LoopVariant:
    assert isinstance(request.work, NestWork)
    return request.work.planner.plan(request)


def candidates(request: Request) -> Iterable[Pins]:
    assert isinstance(request.work, NestWork)
    return request.work.planner.candidates(request)
