"""Notices a large job whose plan leaves most of the chip idle, and names the rewrite that would help."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kernwright.errors import SpecError
from kernwright.ir.expr import Call, Cast, Expr, Read
from kernwright.ir.loops import Assignment, Nested
from kernwright.ir.poly import ONE
from kernwright.ir.requirements import describe_sizes
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.place import Place
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.planner.demand import launch_demand
from kernwright.planner.estimates import launch_us
from kernwright.planner.kernels import plan_kernel
from kernwright.tiles.costs import copy_microseconds

_LEAST_LOSS_US = 20  # Beside a launch that streams the same bytes; and it must also take twice as long.


def idle_notes(plan: Plan) -> Iterator[tuple[Place, str]]:
    """One for each step at most, at the first typical sizes and target where it holds."""
    seen = set[Place]()
    for sizes in plan.kernel.typical_sizes[::-1]:
        for target in plan.kernel.targets[::-1]:
            for step, variant in (each for each in _idle(plan, sizes, target) if each[0].work.place not in seen):
                seen.add(step.work.place)
                blocks, at = variant.launched_blocks(plan.with_counters(sizes), target), describe_sizes(sizes)
                use = f"a launch uses {blocks} of the {target.card}'s {target.sms} SMs{f' at {at}' * bool(at)}"
                yield step.work.place, f"{use}; {_rewrite(plan, step, sizes, target)}"


def _idle(plan: Plan, sizes: Sizes, target: Target) -> Iterator[tuple[Step, Variant]]:
    """Where the launcher has loops, an early launch stands for the rest."""
    values, kernel = plan.with_counters(sizes), plan.kernel
    for step, variant in (each for own in plan.on(target).steps for each in own.launches(own.variant_at(values))):
        if 0 < 2 * variant.launched_blocks(values, target) < target.sms:
            least = copy_microseconds(launch_demand(step, variant, kernel, values).bytes, target)
            if launch_us(step, variant, kernel, values, target) > max(2 * least, least + _LEAST_LOSS_US):
                yield step, variant


def _rewrite(plan: Plan, step: Step, sizes: Sizes, target: Target) -> str:
    kernel = plan.kernel
    if pins := kernel.pins_at(sizes, target):
        with suppress(SpecError):
            if not any(_idle(plan_kernel(replace(kernel, schedules=())), sizes, target)):
                return f"without {' and '.join(f'`{key}`' for key in pins)} in its schedule, it would use more"
    if isinstance(plan, LoopPlan) and kernel.program:
        statements = kernel.program.statements.values()
        if found := next(filter(None, (_as_scan(each, list(statements)) for each in statements)), None):
            return found
        if indices := [index for index, _, kind in plan.outlines.nest.classes() if kind == "sequential"]:
            each = f"each iteration over {' and '.join(dict.fromkeys(indices))} waits for the one before"
            return f"{each}, so give it many problems at once, as a further parallel loop"
    return "give it more rows at once, as a further axis; or split a long axis in two, with a statement for each"


def _as_scan(statement: Nested, everything: list[Nested]) -> str:
    """The rewrite for a statement that adds to its own earlier value."""
    if not (isinstance(statement.action, Assignment) and statement.loops):
        return ""
    ((element, value), *_), text = statement.action.stores, statement.action.text
    if not isinstance(total := _uncast(value), Call) or total.function != "+":
        return ""
    earlier = [
        node for node in map(_uncast, total.arguments) if isinstance(node, Read) and node.tensor == element.tensor
    ]
    if not earlier:
        return ""
    loop = statement.loops[-1]
    moved = [(new, new - old) for new, old in zip(element.subscripts, earlier[0].subscripts, strict=True) if new != old]
    if len(moved) == 1 and moved[0][1] == ONE and moved[0][0].name:
        return _as_cumsum(text, moved[0][0].name)
    if moved or loop.index in element.offset.names:
        return ""
    others = (touch for each in everything if each is not statement and loop in each.loops for touch in each.touches)
    if any(touch.element.tensor == element.tensor for touch in others):
        return _as_cumsum(text, loop.index)
    return f"`{text}` is a sum, which `sum(...)` with no loop over {loop.index} computes in parallel"


def _as_cumsum(text: str, index: str) -> str:
    return f"`{text}` is a running sum, which `cumsum(..., {index})` with no loops computes in parallel"


def _uncast(value: Expr) -> Expr:
    return _uncast(value.value) if isinstance(value, Cast) else value
