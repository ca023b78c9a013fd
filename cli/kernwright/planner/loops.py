"""Plans a kernel through a schedule tree. Importing this imports islpy."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kernwright.errors import SpecError, spec_error
from kernwright.fusion.aliases import harmless_aliases
from kernwright.ir.effort import bounded, is_intricate
from kernwright.ir.kernel import Kernel, Pin, Schedule
from kernwright.kernels import Family, choose
from kernwright.kernels.loops.expansion import Expansion, spelt_out
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.kernels.loops.nest import Nest
from kernwright.kernels.loops.outlines import Outlines
from kernwright.kernels.loops.planning import LaunchPlanner
from kernwright.plan.steps import Step
from kernwright.plan.work import Work, normalise
from kernwright.plan.workspace import in_workspace
from kernwright.planner.variants import plan_step

Check = Callable[[Kernel, list[tuple[Work, Family]]], None]


def plan_loops(kernel: Kernel, check_kind_and_pins: Check, prefix: str) -> LoopPlan:
    def plan() -> LoopPlan:
        with suppress(SpecError):  # A pin or a narrow sum may not suit the loops that isl's scheduler finds.
            return _plan(kernel, check_kind_and_pins, prefix, may_reschedule=True)
        return _plan(kernel, check_kind_and_pins, prefix, may_reschedule=False)

    has_tree = any("tree" in schedule.pins for schedule in kernel.schedules)
    return bounded(plan, kernel.place, has_tree or bool(kernel.program and is_intricate(kernel.program)))


def _plan(kernel: Kernel, check_kind_and_pins: Check, prefix: str, may_reschedule: bool) -> LoopPlan:
    def is_tuned(work: Work) -> bool:
        with suppress(SpecError):
            return choose(work, kernel).kind != "loops"
        return False

    expansion = Expansion(kernel, lambda work: not is_tuned(work))
    outlines = Outlines(Nest(kernel, expansion), is_tuned, may_reschedule)
    works, kernels = [], []
    for number, site in enumerate(outlines.main.sites):
        work, own = site.work, site.kernel
        if work is None:
            work = LaunchPlanner(outlines, number).work()
        else:
            own = _with_tuned_pins(own, site.launch.options)
            if not outlines.nest.is_whole(next(iter(site.body))):
                work = normalise(work.with_values(partial(spelt_out, ranges=work.ranges(own))), own)
        works.append(work)
        kernels.append(own)
    chosen = [(work, choose(work, own)) for work, own in zip(works, kernels, strict=True)]
    _check(kernel, chosen, check_kind_and_pins)
    steps = tuple(
        plan_step(
            work, own, family, prefix + f"step{number}_" * (len(chosen) > 1), bool(expansion.buffers), covers=False
        )
        for number, ((work, family), own) in enumerate(zip(chosen, kernels, strict=True), 1)
    )
    _check_stages(kernel, steps)
    scratch = (step.scratch(variant) for step in steps for variant in step.all_variants)
    workspace = in_workspace(expansion.buffers, scratch, kernel)
    fused = list({id(work): work for work in expansion.works.values()}.values())
    shared = outlines.nest.aliases.pairs if kernel.program else harmless_aliases(kernel, fused)
    return LoopPlan(kernel, steps, *workspace, (*shared,), outlines.main.body, (*kernels,), outlines)


def _with_tuned_pins(kernel: Kernel, marked: Mapping[str, Any]) -> Kernel:
    """Beside loops, a tile that names indices is theirs."""
    schedules = [
        replace(each, pins={k: pin for k, pin in each.pins.items() if k != "tile" or isinstance(pin.value, list)})
        for each in kernel.schedules
    ]
    options = Schedule({key: Pin(value, kernel.place) for key, value in marked.items()}, {})
    return replace(kernel, schedules=(options, *schedules))


def _check(kernel: Kernel, chosen: list[tuple[Work, Family]], check_kind_and_pins: Check) -> None:
    """A tree has been obeyed even if all its launches are tuned ones."""
    schedules = (replace(each, pins={k: v for k, v in each.pins.items() if k != "tree"}) for each in kernel.schedules)
    check_kind_and_pins(replace(kernel, schedules=tuple(schedules)), chosen)


def _check_stages(kernel: Kernel, steps: tuple[Step, ...]) -> None:
    depths = {variant.stages for step in steps for variant in step.all_variants}
    for pin in (schedule.pins["stages"] for schedule in kernel.schedules if "stages" in schedule.pins):
        if pin.value > 1 and depths == {1}:
            message = f"cannot use stages {pin.value}: no loop inside a thread reads tiles that could be buffered"
            raise spec_error(pin.place, message, "use `stages: 1`")
