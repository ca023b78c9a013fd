"""A few long rows, pass by pass: each pass is a launch that fills the chip, and leaves its results in the workspace."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from kernwright.ir.c_names import unused
from kernwright.ir.expr import Axis, Expr, bare, read
from kernwright.ir.poly import Poly
from kernwright.ir.substitution import replaced, substituted
from kernwright.ir.tensor import temporary
from kernwright.kernels.reduce.moments import Moments, in_two_launches
from kernwright.kernels.reduce.operands import Operands
from kernwright.plan.reductions import MARK
from kernwright.plan.request import Request
from kernwright.plan.steps import Step, Variant
from kernwright.plan.work import Store, Work, free_axes, normalise
from kernwright.plan.workspace import Buffer

_LEAST_BYTES = 192 * 1024  # One block passes over this much in about the time that more launches would take.


def most_results(operands: Operands) -> int:
    """More keep the chip busy in one launch."""
    return (operands.job.sms - 1) * operands.job.least_rows * operands.result_vec_size


def is_worth_launches(operands: Operands) -> bool:
    job = operands.job
    return operands.streamed_passes > 1 and job.block_bytes(job.least_rows) > _LEAST_BYTES


def by_passes(
    request: Request,
    operands: Operands,
    plan_pass: Callable[[Request], Variant],
    most: int,
    moments: Moments | None = None,
) -> Variant:
    """The last launch, with the others before it. The workspace has room for `most` results."""
    reduction, work = operands.reduction, operands.reduction.work
    request.assumptions.cap(operands.results.extent, most)
    reason = "the rows are too few to fill the chip, so each pass is shared among blocks"
    shape, taken = tuple(axis.extent for axis in reduction.results), set(request.reserved)
    known: dict[Expr, Expr] = {}
    steps, buffers = list[Step](), list[Buffer]()

    def add_pass(stores: list[Store]) -> None:
        whole = Work(reduction.results, tuple(stores), work.place)
        own = replace(request, work=whole, reserved=frozenset(taken))
        if moments and not steps:
            steps.append(in_two_launches(own, moments, plan_pass))
        else:
            part = normalise(whole, request.kernel)
            steps.append(Step("pipeline", part, (plan_pass(replace(own, work=part)),)))
        taken.update(buffer.tensor.name for buffer in steps[-1].scratch(steps[-1].variants[0]))

    passes = [each.reductions + each.rescaled for each in operands.reducing_passes(is_held=False)]
    if moments:
        passes[:2] = [(moments.total, moments.squares)]
    for nodes in passes if reduction.stores_terms else passes[:-1]:
        stores = []
        for node in nodes:
            taken.add(name := unused(request.fresh_name(f"row_{node.reducer.name}"), taken))
            element = read(temporary(name, node.dtype, shape), bare(reduction.results))
            stores.append(Store(element, node.over(node.axes, replaced(node.value, known))))
            buffers.append(Buffer(element.tensor, reason, work.place, most))
        add_pass(stores)
        known |= {node: store.element for node, store in zip(nodes, stores, strict=True)}

    by_term, by_result = tuple(reduction.term_stores), tuple(reduction.result_stores)
    apart = {axis.name: Poly.of(axis.name + MARK) for axis in reduction.in_group}
    in_group = tuple(Axis(name + MARK, extent) for name, extent in reduction.in_group)
    for node in chain(*reduction.group_levels):
        known[node] = node.over(in_group, substituted(replaced(node.value, known), apart))
    if not by_term:
        known |= {node: node.over(node.axes, replaced(node.value, known)) for node in passes[-1]}
        add_pass(list(work.replaced(known).stores))
    swept = tuple(axis for axis in work.axes if any(free_axes(element, (axis,)) for element, _ in by_term))
    # What is stored for each result goes last, as it may replace an operand of the terms.
    for axes, own in ((swept, by_term), (reduction.results, by_result)) if by_term else ():
        steps += [request.plan_step(Work(axes, own, work.place).replaced(known))] if own else []
    (last,) = steps[-1].variants
    return replace(
        last,
        work=last.work or steps[-1].work,
        before=(*steps[:-1], *last.before),
        scratch=(*buffers, *last.scratch),
        pins={key: pin.value for key, pin in request.pins.items()},
    )
