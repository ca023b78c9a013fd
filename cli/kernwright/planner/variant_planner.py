"""Has a family plan one variant of a step, at given sizes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from kernwright import kernels
from kernwright.errors import SpecError
from kernwright.ir.kernel import Kernel, Pin
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.guards import Assumptions
from kernwright.plan.request import Request
from kernwright.plan.steps import Step, Variant
from kernwright.plan.work import Work, normalise

Hope = bool | Callable[[], Assumptions]  # For all that holds at the sizes, for nothing, or as a family says.

_GROWTH = 17  # Keeps a size's remainder in 16, and so the alignment that goes with it.


@dataclass(frozen=True)
class VariantPlanner:
    work: Work
    kernel: Kernel
    family: kernels.Family
    image: Target | None  # One target's own; or any from the lowest target's up.

    @property
    def target(self) -> Target:
        return self.image or self.kernel.targets[0]

    def request(self, sizes: Sizes, pins: Mapping[str, Pin], hopeful: Hope = True, may_split: bool = True) -> Request:
        kernel = self.kernel

        def plan_part(work: Work) -> Step:
            unpinned = replace(kernel, kind=None, schedules=())
            family = kernels.choose(work := normalise(work, kernel), unpinned)
            part = replace(request, work=work, kernel=unpinned, pins={}, may_split=False)
            return Step(family.kind, work, (family.plan(part),))

        assumptions = hopeful() if callable(hopeful) else Assumptions(kernel, sizes, hopeful)
        request = Request(self.work, kernel, pins, assumptions, self.target, not self.image, may_split, plan_part)
        return request

    def pins(self, typical: Sizes, tuned: bool = True) -> dict[str, Pin]:
        """Those that the family takes, with or without the tuned file's."""
        pins, spec = self.kernel.pins_at(typical, self.target), self.kernel.place.file
        return {k: p for k, p in pins.items() if self.family.takes(k, p.value) and (tuned or p.place.file == spec)}

    def plan(self, request: Request) -> Variant:
        variant = self.family.plan(request)
        return replace(variant, guard=request.assumptions.guard())

    def for_typical(self, typical: Sizes) -> Variant:
        return self.plan(self.request(typical, self.pins(typical)))

    def fallback(self, name: str, sizes: Sizes, hopeful: Hope = True, has_workspace: bool = True) -> Variant:
        """One for what the plan of the last typical sizes cannot take. It splits no sum unless the spec says so."""
        typical = self.kernel.typical_sizes[-1]
        pins = self.pins(typical)
        if "split_k" not in self.pins(typical, tuned=False):
            pins.pop("split_k", None)

        def plan_with(pins: Mapping[str, Pin]) -> Variant:
            request = replace(self.request(sizes, pins, hopeful, may_split=False), has_workspace=has_workspace)
            return replace(self.plan(request), name=name)

        try:
            return plan_with(pins)
        except SpecError:
            if not self.family.plans_each_target:
                raise
            # Pins that hold at the typical sizes may not for the rest, where TMA is no use or sums are twice as wide.
            return plan_with({})

    def for_odd_sizes(self, aligned: Variant) -> Iterable[Variant]:
        """The family's own fallbacks, if it has any."""
        typical = self.kernel.typical_sizes[-1]
        return self.family.fallbacks(self.request(typical, {}), aligned.guard, partial(self.fallback, "", typical))

    def past_caps(self, variant: Variant, has_workspace: bool = True) -> list[Variant]:
        """One for larger sizes than this variant takes, if there are any."""
        if not (capped := {name for value in variant.guard.caps for name in value.names}):
            return []
        typical = self.kernel.typical_sizes[-1]
        grown = {name: value * (_GROWTH if name in capped else 1) for name, value in typical.items()}
        larger = self.fallback("large", grown, has_workspace=has_workspace)
        return [larger] * (larger.guard.caps != variant.guard.caps)

    def as_step(self, variant: Variant) -> Step:
        return Step(self.family.kind, self.work, (variant,))

    def has_scratch(self, variant: Variant) -> bool:
        return bool(self.as_step(variant).scratch(variant))


def numbered(variants: list[Variant]) -> list[Variant]:
    """Names those of the typical sizes."""
    return [replace(each, name=f"tuned{n if len(variants) > 1 else ''}") for n, each in enumerate(variants, 1)]


def is_among(variant: Variant, others: Iterable[Variant]) -> bool:
    return any(each == variant and each.guard == variant.guard for each in others)
