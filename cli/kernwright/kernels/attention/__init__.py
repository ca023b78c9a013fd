"""Attention: two products with an online softmax between them, and the rest of the step as an epilogue."""

from dataclasses import replace

from kernwright.kernels.attention import hopper_code, portable_code
from kernwright.kernels.attention.hopper import HopperPlanner
from kernwright.kernels.attention.portable import PortablePlanner
from kernwright.kernels.attention.problem import recognise
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins, Variant

__all__ = ["candidates", "hopper_code", "plan", "portable_code"]


def _planners(request: Request) -> tuple[PortablePlanner, HopperPlanner | None]:
    """A portable plan too may be the one that runs on Hopper, and so says what keeps the other kernel away."""
    problem, targets = recognise(request), request.kernel.targets if request.is_portable else [request.target]
    hopper = next((HopperPlanner(replace(request, target=each), problem) for each in targets if each.has_wgmma), None)
    return PortablePlanner(request, problem), hopper


def plan(request: Request) -> Variant:
    """A tile or warps that are pinned ask for Hopper's kernel, if it can obey."""
    portable, hopper = _planners(request)
    if not hopper or (request.is_portable and not hopper.obstacle):
        return portable.plan()
    if hopper.choices and ({"tile", "warps"} & request.pins.keys() or hopper.microseconds <= portable.microseconds):
        return hopper.plan()
    variant, why = portable.plan(), hopper.obstacle or "the cost model finds it quicker"
    return replace(variant, reasons=(*variant.reasons, f"by cp.async and mma.sync, and not by Hopper's wgmma: {why}"))


def candidates(request: Request) -> list[Pins]:
    """`unroll` asks for the portable kernel."""
    portable, hopper = _planners(request)
    if request.is_portable or not (hopper and hopper.choices):
        return portable.candidates()
    own, others = hopper.candidates(), [{**pins, "unroll": True} for pins in portable.candidates()]
    return [*own, *others[:1]] if hopper.microseconds <= portable.microseconds else [*others, *own[:1]]
