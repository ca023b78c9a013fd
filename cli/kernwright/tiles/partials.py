"""A step as two launches: blocks store partial results of its reductions, and then those are combined in order."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from kernwright.ir.expr import Axis, Reduce, temporary_element
from kernwright.plan.request import Request
from kernwright.plan.steps import Step
from kernwright.plan.work import Store, Work
from kernwright.plan.workspace import Buffer


class Partials(NamedTuple):
    work: Work  # The first launch's.
    after: tuple[Step, ...]
    scratch: tuple[Buffer, ...]


def in_partials(
    request: Request,
    work: Work,
    nodes: Iterable[Reduce],
    axes: tuple[Axis, ...],
    reason: str,
    most: int | None,
    adjusted: Callable[[dict[Reduce, Reduce]], dict[Reduce, Reduce]] = dict,
) -> Partials:
    """`axes` are the share's and then the results'. Each buffer holds at most `most` elements, if that is given.

    Each node becomes the same reduction of its partial results, unless `adjusted` has another.
    """
    stores, totals = list[Store](), {}
    for number, node in enumerate(nodes, 1):
        names = (f"partial_{node.dtype}_{each}".removesuffix("_1") for each in count(number))
        taken = {element.tensor.name for element, _ in stores}
        name = next(each for each in names if each == request.fresh_name(each) and each not in taken)
        element = temporary_element(name, node.dtype, axes)
        stores.append(Store(element, node))
        totals[node] = node.over(axes[:1], element)
    return Partials(
        replace(work, axes=axes, stores=tuple(stores)),
        (request.plan_step(work.replaced(adjusted(totals))),),
        tuple(Buffer(element.tensor, reason, work.place, most) for element, _ in stores),
    )
