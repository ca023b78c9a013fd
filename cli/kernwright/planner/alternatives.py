"""The variants among which a launcher chooses by cost: one for each typical size, and a few for other sizes."""

from dataclasses import replace
from functools import cache, partial
from itertools import chain
from math import isqrt

from kernwright.errors import SpecError
from kernwright.ir.kernel import Kernel, Pin
from kernwright.ir.requirements import describe_sizes
from kernwright.ir.tensor import Sizes
from kernwright.plan.guards import Guard
from kernwright.plan.request import Request
from kernwright.plan.sketches import Point, Sketcher
from kernwright.plan.standing import Bucket, Standing
from kernwright.plan.steps import Pins, Variant
from kernwright.planner.cover import Offer, further_plans, times_of
from kernwright.planner.estimates import estimate, least_us
from kernwright.planner.sweeps import sweeps
from kernwright.planner.traffic import memory_bytes
from kernwright.planner.variant_planner import VariantPlanner, is_among, numbered

_HANDICAP = 1.03  # The model is not so good that a typical plan should give way for less.
_MOST_PLANS = 4  # Beyond those of the typical sizes.
_MOST_WGMMA_PLANS = 10  # With one block to an SM, a part-filled wave costs most; and that kernel compiles quickly.


def alternatives(planner: VariantPlanner, has_workspace: bool) -> list[Variant]:
    """`has_workspace` says that the kernel needs one, whatever this step does."""
    typicals = planner.kernel.typical_sizes
    own = [_estimated(planner, planner.for_typical(each), each) for each in typicals]
    *lesser, last = numbered([each for number, each in enumerate(own) if not is_among(each, own[number + 1 :])])
    found = [*map(_for_lesser_sizes, lesser), last]
    is_split = last.after or any(step.variants[0].after for step in last.before)
    if is_split and planner.has_scratch(last) and not has_workspace:
        unsplit = planner.fallback("unsplit", typicals[-1], has_workspace=False)
        found += [_estimated(planner, unsplit, typicals[-1])] * (not planner.has_scratch(unsplit))
    found += [_estimated(planner, each, typicals[-1]) for each in planner.past_caps(found[-1], has_workspace)]
    found += _further(planner, found, [each.guard for each in own])
    for typical, variant in zip(typicals, own, strict=True):
        number = next(number for number, each in enumerate(found) if is_among(each, [variant]))
        is_tuned = planner.pins(typical) != planner.pins(typical, tuned=False)
        if len(found) > 1 and (is_tuned or not _is_quickest(found[number], found, typical)):
            buckets = (*found[number].standing.buckets, _bucket(planner.kernel, typical))
            found[number] = replace(found[number], standing=found[number].standing._replace(buckets=buckets))
    return found


def _further(planner: VariantPlanner, given: list[Variant], guards: list[Guard]) -> list[Variant]:
    """Sweeps start from the greatest and the least typical sizes, and keep the alignment of their `guards`."""
    kernel, typicals, points = planner.kernel, planner.kernel.typical_sizes, dict[tuple[int, ...], Guard]()
    moved = memory_bytes(planner.work, typicals[-1])
    for number in dict.fromkeys([len(typicals) - 1, 0]):
        for at in chain(*sweeps(kernel, typicals[number], guards[number], moved)):
            points.setdefault(tuple(at.values()), guards[number])
    sizes = [dict(zip(typicals[0], values, strict=True)) for values in points]

    least, pins = least_us(planner.work, kernel, sizes, planner.target), planner.pins(typicals[-1], tuned=False)

    def request_at(at: Sizes, guard: Guard, sketched: Pins) -> Request:
        own = {key: Pin(value, kernel.place) for key, value in sketched.items() if key not in pins}
        request = replace(planner.request(at, own | pins), sketched=frozenset(own))
        request.assumptions.adopt(guard)
        return request

    def plan(at: Sizes, sketched: Pins) -> Variant | None:
        guard = points[tuple(at.values())]
        try:
            variant = planner.plan(request_at(at, guard, sketched))
        except SpecError:  # A pin need not suit these sizes.
            return None
        reason = f"planned for {describe_sizes(at)}: the cost model finds the other plans slow there"
        variant = _estimated(planner, replace(variant, reasons=(*variant.reasons, reason)), at, _HANDICAP)
        return _for_lesser_sizes(variant) if variant.guard.values == guard.values else None

    @cache
    def sketcher() -> Sketcher | None:
        request = request_at(typicals[-1], guards[-1], {})
        return planner.family.sketcher(request, [Point(at, moved.evaluate(at)) for at in sizes])

    def probe(number: int) -> list[Offer]:
        if sketches := sketcher():
            return [Offer(number, times, partial(plan, sizes[number], own)) for own, times in sketches(number)]
        variant = plan(sizes[number], {})
        return [Offer(number, times_of(variant, sizes), lambda: variant)] if variant else []

    is_wgmma = planner.target.has_wgmma and given[0].multiplier is not None
    most = planner.family.most_plans or (_MOST_WGMMA_PLANS if is_wgmma else _MOST_PLANS)
    found = further_plans(given, sizes, least, probe, most)
    return [replace(each, name=f"plan{number}") for number, each in enumerate(found, len(given) + 1)]


def _estimated(planner: VariantPlanner, variant: Variant, typical: Sizes, handicap: float = 1) -> Variant:
    launches = planner.as_step(variant).launches(variant)
    estimates = tuple(estimate(step.work, each, planner.target, typical, handicap) for step, each in launches)
    return replace(variant, standing=Standing(estimates=estimates))


def _for_lesser_sizes(variant: Variant) -> Variant:
    return replace(variant, standing=variant.standing._replace(serves_largest=False))


def _is_quickest(variant: Variant, among: list[Variant], sizes: Sizes) -> bool:
    others = (each for each in among if each is not variant and each.guard.admits(sizes))
    return all(each.standing.microseconds(sizes) > variant.standing.microseconds(sizes) for each in others)


def _bucket(kernel: Kernel, typical: Sizes) -> Bucket:
    """Within a factor of √2 of each size, and nearer to it than to another typical value."""
    bucket = {}
    for size in kernel.sizes:
        value = typical[size.name]
        below = [isqrt(value * other) + 1 for other in size.typical if other < value]
        above = [isqrt(value * other) for other in size.typical if other > value]
        bucket[size.name] = max([isqrt(value**2 // 2), *below]), min([isqrt(2 * value**2), *above])
    return bucket
