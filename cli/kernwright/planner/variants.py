"""Has a family plan one step for each target and typical size, and orders the variants that come back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import isqrt

from kernwright import kernels
from kernwright.errors import SpecError
from kernwright.ir.kernel import Kernel, Pin
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.guards import Assumptions
from kernwright.plan.request import Request
from kernwright.plan.steps import Step, Variant
from kernwright.plan.work import Work, normalise

Hope = bool | Callable[[], Assumptions]  # For all that holds at the typical sizes, for nothing, or as a family says.

_GROWTH = 17  # Keeps a size's remainder in 16, and so the alignment that goes with it.


def plan_step(work: Work, kernel: Kernel, family: kernels.Family, prefix: str) -> Step:
    """`prefix` starts the name of each device function."""
    lowest = kernel.targets[0]
    try:
        portable = VariantPlanner(work, kernel, family, None).variants()
    except SpecError:
        if not (lowest.is_exclusive and family.plans_each_target):
            raise
        # Pins for that target's own kernel need not suit the portable one.
        portable = VariantPlanner(work, replace(kernel, schedules=()), family, None).variants()
    own = {}
    for target in kernel.targets:
        has_own_pins = any(kernel.pins_at(s, target) != kernel.pins_at(s, lowest) for s in kernel.typical_sizes)
        if has_own_pins or (family.plans_each_target and (target != lowest or target.is_exclusive)):
            own[target] = VariantPlanner(work, kernel, family, target).variants()

    known: list[Variant] = []

    def named(variant: Variant, start: str) -> Variant:
        twin = next((each for each in known if each == variant and each.guard == variant.guard), None)
        known.append(twin or _in_namespace(replace(variant, name=start + variant.name), prefix + start + variant.name))
        return known[-1]

    variants = tuple(named(variant, "") for variant in portable)
    by_target = {target: tuple(named(each, f"sm{target.number}_") for each in own[target]) for target in own}
    return Step(family.kind, work, variants, {t: each for t, each in by_target.items() if each != variants})


def _in_namespace(variant: Variant, namespace: str) -> Variant:
    def placed(steps: tuple[Step, ...], word: str) -> tuple[Step, ...]:
        names = [f"{namespace}_{word}{number + 1 if len(steps) > 1 else ''}" for number in range(len(steps))]
        pairs = zip(steps, names, strict=True)
        return tuple(replace(step, variants=(_in_namespace(step.variants[0], name),)) for step, name in pairs)

    return replace(
        variant, namespace=namespace, before=placed(variant.before, "prepare"), after=placed(variant.after, "finish")
    )


class VariantPlanner:
    """For one target's own image; or, with no target, for any image from the lowest target's up."""

    def __init__(self, work: Work, kernel: Kernel, family: kernels.Family, target: Target | None) -> None:
        self._work = work
        self._kernel = kernel
        self._family = family
        self._target = target or kernel.targets[0]
        self._is_portable = target is None

    def request(self, sizes: Sizes, pins: Mapping[str, Pin], hopeful: Hope = True, may_split: bool = True) -> Request:
        kernel = self._kernel

        def plan_part(work: Work) -> Step:
            unpinned = replace(kernel, kind=None, schedules=())
            family = kernels.choose(work := normalise(work, kernel), unpinned)
            part = replace(request, work=work, kernel=unpinned, pins={}, may_split=False)
            return Step(family.kind, work, (family.plan(part),))

        assumptions = hopeful() if callable(hopeful) else Assumptions(kernel, sizes, hopeful)
        request = Request(self._work, kernel, pins, assumptions, self._target, self._is_portable, may_split, plan_part)
        return request

    def variants(self) -> list[Variant]:
        """One for each typical size that plans differently, then more general ones while those assume anything."""
        variants: list[Variant] = []
        for typical in self._kernel.typical_sizes:
            variant = self._plan(typical, typical, hopeful=True, may_split=True)
            while variants and _covers(variant, variants[-1]):
                variants.pop()
            variants.append(variant)
        names = ["tuned"] if len(variants) == 1 else [f"tuned{number + 1}" for number in range(len(variants))]
        if capped := {name for value in variant.guard.caps for name in value.names}:
            grown = {name: value * (_GROWTH if name in capped else 1) for name, value in typical.items()}
            larger = self._plan(typical, grown, hopeful=True, may_split=False)
            if larger.guard.caps != variant.guard.caps:
                variants.append(larger)
                names.append("large")
        if variants[-1].guard.needs_fallback:
            replan = partial(self._plan, typical, typical, may_split=False)
            for fallback in self._family.fallbacks(self.request(typical, {}), variants[-1].guard, replan):
                variants.append(fallback)
                names.append(fallback.name)
            variants.append(self._plan(typical, typical, hopeful=False, may_split=False))
            names.append("general")
        return [replace(variant, name=name) for variant, name in zip(variants, names, strict=True)]

    def _plan(self, typical: Sizes, sizes: Sizes, hopeful: Hope, may_split: bool) -> Variant:
        pins = self._kernel.pins_at(typical, self._target)
        pins = {key: pin for key, pin in pins.items() if self._family.takes(key, pin.value)}
        request = self.request(sizes, pins, hopeful, may_split)
        try:
            variant = self._family.plan(request)
        except SpecError:
            if may_split or not self._family.plans_each_target:
                raise
            # Pins that hold at the typical sizes may not for the rest, where TMA is no use or sums are twice as wide.
            request = self.request(sizes, {}, hopeful, may_split)
            variant = self._family.plan(request)
        return replace(variant, guard=replace(request.assumptions.guard(), limits=_limits(self._kernel, typical)))


def _limits(kernel: Kernel, typical: Sizes) -> dict[str, int]:
    """A plan serves sizes up to the geometric mean of its typical value and the next."""
    limits = {}
    for size in kernel.sizes:
        value = typical[size.name]
        if larger := [other for other in size.typical if other > value]:
            limits[size.name] = isqrt(value * larger[0])
    return limits


def _covers(wide: Variant, narrow: Variant) -> bool:
    """Whether `wide` is the same code as `narrow`, and is admitted wherever that is."""
    limits = narrow.guard.limits
    return (
        wide == narrow
        and replace(wide.guard, limits=limits) == narrow.guard
        and all(name in limits and limits[name] <= limit for name, limit in wide.guard.limits.items())
    )
