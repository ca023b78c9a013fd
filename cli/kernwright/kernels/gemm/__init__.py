"""Sums of products of two tensors, with the rest of the step as an epilogue."""

from dataclasses import replace

from kernwright.errors import SpecError
from kernwright.kernels.gemm import (
    code,
    converting_code,
    hopper,
    hopper_code,
    hopper_converting,
    hopper_pins,
    operands,
    parts,
    routed,
)
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.converting import portable_planner
from kernwright.kernels.gemm.hopper import HopperPlanner
from kernwright.kernels.gemm.hopper_search import k_tile
from kernwright.kernels.gemm.variant import Planner
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins, Variant

__all__ = ["candidates", "code", "converting_code", "hopper_code", "plan"]

_PORTABLE_CANDIDATES = 3  # Beside Hopper's own.


def plan(request: Request) -> Variant:
    request = routed.by_expert(request)
    contractions = parts.contractions(request)
    planner, reasons = _chosen(request, parts.leading(contractions))
    variant = routed.grouped(parts.plan(request, planner, contractions), request)
    return replace(variant, reasons=variant.reasons + reasons)


def _chosen(request: Request, contraction: Contraction) -> tuple[Planner, tuple[str, ...]]:
    """The kernel's planner, and why it is not Hopper's."""
    best = min(_hopper_planners(request, contraction), key=lambda planner: planner.microseconds, default=None)
    if best and ("cluster" in request.pins or ("tile" in request.pins and not best.packs)):
        return best, ()
    if best and best.microseconds < operands.multiplying_us(request, contraction, is_sync=True):
        return best, ()
    try:
        portable = portable_planner(request, contraction)
        microseconds = portable.microseconds
    except SpecError as error:
        if not best:
            raise _hopper_refusal(request, contraction) or error from None
        return best, ()
    if request.pinned("cluster", 1) != 1:
        reason = "only Hopper's kernel has clusters, under `when: {arch: sm_90}` and for operands that it takes"
        raise _hopper_refusal(request, contraction) or request.refuse("cluster", reason, 1)
    if best and (best.microseconds < microseconds or not portable.has_room):
        return best, ()
    return portable, (f"not by wgmma: {_why_not(request, contraction, bool(best))}",) if _has_wgmma(request) else ()


def _hopper_refusal(request: Request, contraction: Contraction) -> SpecError | None:
    return hopper_pins.refusal(request, k_tile(contraction), lambda other: bool(_hopper_planners(other, contraction)))


def _why_not(request: Request, contraction: Contraction, was_possible: bool) -> str:
    if was_possible:
        return "the cost model finds this kernel quicker"
    if not hopper.can_take(request, contraction):
        return "it has no form for these dtypes, or for integer sums this long"
    if _hopper_planners(replace(request, pins={}), contraction):
        return "the pins do not suit it"
    return "TMA cannot address an operand"


def _has_wgmma(request: Request) -> bool:
    return request.target.has_wgmma and not request.is_portable


def candidates(request: Request) -> list[Pins]:
    request = routed.by_expert(request)
    contraction = parts.leading(parts.contractions(request))
    portable, own = portable_planner(request, contraction), _hopper_planners(request, contraction)
    lists = [(planner.microseconds, planner.candidates()) for planner in own]
    lists.append((portable.microseconds, portable.candidates()[: _PORTABLE_CANDIDATES if own else None]))
    return [pins for _, found in sorted(lists, key=lambda pair: pair[0]) for pins in found]


def _hopper_planners(request: Request, contraction: Contraction) -> list[HopperPlanner]:
    """Those that can obey the pins."""
    if not hopper.is_wanted(request, contraction):
        return []
    plain = list(hopper.planners(request, contraction))
    if not ((own := hopper_converting.planner(request, contraction)) and own.choices):
        return plain
    return [own, *(each for each in plain if each.microseconds * hopper_converting.WORKSPACE_MARGIN < own.microseconds)]
