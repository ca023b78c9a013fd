"""What one kernel launches at some sizes, and why, on one screen. `explanation` has the rest."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import islice

from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.loop_plan import MOST_LISTED_LAUNCHES, LoopPlan
from kernwright.kernels.loops.statements import calls
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.planner.estimates import estimated_us
from kernwright.planner.explanation import (
    condition,
    describe_buffer,
    describe_grid,
    describe_step,
    heading,
    indented,
    memory_lines,
    merged,
)

SCREEN_LINES = 24
_FORMULA_LINES = 4  # Of one that is cut short.


class _Detail(IntEnum):
    """Each level has what those below it have."""

    LAUNCHES = 0  # With their notes of lost speed.
    CHOICES = 1  # The reasons that say why, as in "4 stages: pinned".
    FORMULA = 2  # All of it.
    REASONS = 3
    ACCESSES = 4
    HELPERS = 5  # The same of the launches before and after the main one, such as packing.


def overview(plan: Plan, sizes: Sizes) -> list[str]:
    """In the most detail that fits. No launch is ever left out."""
    numbers = _steps_that_run(plan, sizes)
    for detail in reversed(_Detail):
        lines = [heading(plan, sizes), *indented(_body(plan, numbers, sizes, detail))]
        lines += ["  (cut short: --all has the rest)"] * (detail < max(_Detail))
        if len(lines) <= SCREEN_LINES:
            break
    return lines


def _steps_that_run(plan: Plan, sizes: Sizes) -> list[int]:
    if not any(tensor.span_at(sizes) for tensor in plan.kernel.outputs):
        return []
    if isinstance(plan, LoopPlan):
        called = [number for number, _ in islice(calls(plan.control, sizes), MOST_LISTED_LAUNCHES)]
        if len(called) < MOST_LISTED_LAUNCHES:
            return sorted(set(called))
    return list(range(len(plan.steps)))


def _body(plan: Plan, numbers: list[int], sizes: Sizes, detail: _Detail) -> Iterator[str]:
    formula = plan.kernel.formula
    is_cut = detail < _Detail.FORMULA and len(formula) > _FORMULA_LINES
    yield from [*formula[: _FORMULA_LINES - 1], "..."] if is_cut else formula
    yield from memory_lines(plan, sizes)
    if isinstance(plan, LoopPlan) and (classes := _loop_classes(plan)):
        yield classes
    steps = [line for number in numbers for line in _step(plan, number, sizes, detail)]
    yield from steps or ["nothing is launched at these sizes"]
    if times := [f"{us:,.1f} us on {t.card}" for t in plan.kernel.targets if (us := estimated_us(plan, sizes, t))]:
        yield f"estimated, not timed: {', '.join(times)}"


def _loop_classes(plan: LoopPlan) -> str:
    indices: dict[str, dict[str, None]] = {}
    for index, _, kind in plan.outlines.nest.classes():
        indices.setdefault(kind.removeprefix("a "), {})[index] = None
    return "; ".join(f"{kind} loops: {', '.join(own)}" for kind, own in indices.items())


def _step(plan: Plan, number: int, sizes: Sizes, detail: _Detail) -> list[str]:
    """Targets that launch the same share their lines."""
    title, is_repeated = f"step {number + 1}: {describe_step(plan.steps[number])}", False
    if isinstance(plan, LoopPlan):
        sizes, counters = plan.with_counters(sizes), plan.outlines.main.sites[number].counters
        if is_repeated := bool(counters):
            title += f", for each {' and '.join(counters)}"
    targets: dict[tuple[str, ...], list[str]] = {}
    for target in plan.kernel.targets:
        if lines := tuple(_launches(plan.on(target).steps[number], sizes, is_repeated, detail)):
            targets.setdefault(lines, []).append(target.name)
    if len(targets) < 2:
        return [line for lines in targets for line in (title, *indented(lines))]
    # What holds on every target is said once, unless it belongs under one of several launches.
    shared = [line for line in next(iter(targets))[1:] if all(line in lines[1:] for lines in targets)]
    shared = shared if not any(line.startswith(" ") for lines in targets for line in lines) else []
    body = [*shared]
    for (first, *rest), names in targets.items():
        body += [f"on {' and '.join(names)}: {first}", *indented(line for line in rest if line not in shared)]
    return [title, *indented(body)]


def _launches(step: Step, sizes: Sizes, is_repeated: bool, detail: _Detail) -> Iterator[str]:
    """A launch that the launcher repeats may be empty only at first."""
    variant = step.variant_at(sizes)
    launches = [each for each in step.launches(variant) if is_repeated or each[1].tiling.blocks.evaluate(sizes)]
    guard = _why_this_variant(step, variant) if detail >= _Detail.CHOICES else []
    if len(launches) == 1:
        ((part, only),) = launches
        yield from [describe_grid(only, sizes), *guard, *_reasons(part, only, detail)]
    elif launches:
        yield from [f"{len(launches)} launches", *guard]
        yield from map(describe_buffer, step.scratch(variant) if detail >= _Detail.CHOICES else ())
        for part, each in launches:
            own = detail if each is variant or detail >= _Detail.HELPERS else _Detail.LAUNCHES
            yield from [f"{describe_step(part)}: {describe_grid(each, sizes)}", *indented(_reasons(part, each, own))]


def _why_this_variant(step: Step, variant: Variant) -> list[str]:
    if why := condition(variant):
        return [f"variant {variant.name}, when {why}"]
    others = dict.fromkeys(str(each.guard) for each in step.variants if str(each.guard))
    return [f"variant {variant.name}, as the others need: {'; or '.join(others)}"] if others else []


def _reasons(step: Step, variant: Variant, detail: _Detail) -> list[str]:
    least = {True: _Detail.CHOICES, False: _Detail.REASONS}
    reasons = [reason for reason in variant.reasons if detail >= least[": " in reason]]
    return merged(step, [*reasons, *variant.notes, *(variant.transfers if detail >= _Detail.ACCESSES else ())])
