"""Gathers one step's variants for each target, orders them, and names them."""

from dataclasses import replace
from math import isqrt

from kernwright import kernels
from kernwright.errors import SpecError
from kernwright.ir.kernel import Kernel
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.standing import Standing
from kernwright.plan.steps import Step, Variant
from kernwright.plan.work import Work
from kernwright.planner.alternatives import alternatives
from kernwright.planner.variant_planner import VariantPlanner, is_among, numbered


def plan_step(
    work: Work, kernel: Kernel, family: kernels.Family, prefix: str, has_workspace: bool, covers: bool
) -> Step:
    """`prefix` starts the name of each device function. With `covers`, sizes that are not typical are planned for."""
    lowest = kernel.targets[0]
    is_stand_in = lowest.is_exclusive and family.plans_each_target  # Whether the portable plan runs on no target.

    def variants_for(image: Target | None, kernel: Kernel = kernel) -> list[Variant]:
        planner = VariantPlanner(work, kernel, family, image)
        return _in_tiers(planner, has_workspace, covers and not (is_stand_in and image is None))

    try:
        portable = variants_for(None)
    except SpecError:
        if not is_stand_in:
            raise
        # Pins for that target's own kernel need not suit the portable one.
        portable = variants_for(None, replace(kernel, schedules=()))
    own = {}
    for target in kernel.targets:
        has_own_pins = any(kernel.pins_at(s, target) != kernel.pins_at(s, lowest) for s in kernel.typical_sizes)
        if has_own_pins or (family.plans_each_target and (target != lowest or target.is_exclusive)):
            own[target] = variants_for(target)
        elif target.has_wgmma and family.may_cluster(work, kernel):
            found = variants_for(target)
            own |= {target: found} if any(each.cluster > 1 for each in found) else {}

    known: list[Variant] = []

    def named(variant: Variant, start: str) -> Variant:
        if not is_among(variant, known):
            known.append(_in_namespace(replace(variant, name=start + variant.name), prefix + start + variant.name))
        return replace(next(each for each in known if is_among(each, [variant])), standing=variant.standing)

    def form(variants: tuple[Variant, ...]) -> list[object]:
        return [(each.namespace, each.standing.tier, each.standing.buckets) for each in variants]

    variants = tuple(named(variant, "") for variant in portable)
    by_target = {target: tuple(named(each, f"sm{target.number}_") for each in own[target]) for target in own}
    return Step(family.kind, work, variants, {t: each for t, each in by_target.items() if form(each) != form(variants)})


def _in_namespace(variant: Variant, namespace: str) -> Variant:
    def placed(steps: tuple[Step, ...], word: str) -> tuple[Step, ...]:
        names = [f"{namespace}_{word}{number + 1 if len(steps) > 1 else ''}" for number in range(len(steps))]
        pairs = zip(steps, names, strict=True)
        return tuple(replace(step, variants=(_in_namespace(step.variants[0], name),)) for step, name in pairs)

    return replace(
        variant, namespace=namespace, before=placed(variant.before, "prepare"), after=placed(variant.after, "finish")
    )


def _in_tiers(planner: VariantPlanner, has_workspace: bool, covers: bool) -> list[Variant]:
    """Those for aligned sizes, then more general ones while those assume anything."""

    def is_last_resort(variant: Variant) -> bool:
        """Whether it takes any sizes and pointers, and a null workspace too if a caller could pass one."""
        return not variant.guard.needs_fallback and (has_workspace or not planner.has_scratch(variant))

    typicals = planner.kernel.typical_sizes
    pins = [{key: pin.value for key, pin in planner.pins(each, tuned=False).items()} for each in typicals]
    if covers and all(own == pins[0] and "tile" not in own for own in pins):
        found = [alternatives(planner, has_workspace)]
    else:
        found = [[variant] for variant in _in_order(planner)]
    if all(each.guard.needs_fallback for each in found[-1]):
        found += [[variant] for variant in planner.for_odd_sizes(found[-1][-1])]
    if not any(map(is_last_resort, found[-1])):
        general = planner.fallback("general", typicals[-1], hopeful=False, has_workspace=has_workspace)
        if all(each.guard.needs_fallback for each in found[-1]) or is_last_resort(general):
            found.append([general])
    found[-1].sort(key=lambda each: (not each.guard.needs_fallback, is_last_resort(each)))
    return [
        replace(each, standing=each.standing._replace(tier=number) if len(tier) > 1 else Standing(number))
        for number, tier in enumerate(found)
        for each in tier
    ]


def _in_order(planner: VariantPlanner) -> list[Variant]:
    """One for each typical size that plans differently, with no others but for sizes past the last one's caps."""
    variants: list[Variant] = []
    for typical in planner.kernel.typical_sizes:
        variant = planner.for_typical(typical)
        variant = replace(variant, guard=replace(variant.guard, limits=_limits(planner.kernel, typical)))
        while variants and _covers(variant, variants[-1]):
            variants.pop()
        variants.append(variant)
    return numbered(variants) + planner.past_caps(variants[-1])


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
