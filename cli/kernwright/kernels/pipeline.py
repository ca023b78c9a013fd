"""The kind `pipeline`: which of the elementwise, stencil, segmented and reduce kernels takes a step."""

from contextlib import suppress
from dataclasses import replace

from kernwright.errors import SpecError
from kernwright.kernels import reduce, segmented, stencil
from kernwright.kernels.elementwise import broadcasts, interleaving, lines, maps, resampling, scatter_add
from kernwright.kernels.reduce.short_terms import without_short_terms
from kernwright.plan.passes import as_passes
from kernwright.plan.reductions import has_only_windows, term_count
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins, Variant
from kernwright.plan.unrolling import unrolled

_MOST_MAPPED_TERMS = 32  # A larger window that is no stencil is reduced in a loop.


def plan(request: Request) -> Variant:
    if request.work.adds:
        return scatter_add.plan(request)
    if variant := interleaving.plan(request) or lines.plan(request):
        return variant
    request = without_short_terms(request)
    if not has_only_windows(request.work):
        return segmented.plan(request) or reduce.plan(request)
    try:
        return stencil.plan(request) or _plan_plainly(request)
    except SpecError:  # Pins that a halo tile cannot take may still suit a map.
        with suppress(SpecError):
            return _plan_plainly(request)
        raise


def _plan_plainly(request: Request) -> Variant:
    if _is_looped(request):
        return reduce.plan(request)
    request = replace(request, work=unrolled(request.work, request.assumptions.typical))
    if request.pins:
        return maps.plan(request)
    return interleaving.plan(request) or resampling.plan(request) or broadcasts.plan(request) or maps.plan(request)


def _is_looped(request: Request) -> bool:
    work = request.work
    is_large = not has_only_windows(work) or term_count(work) > _MOST_MAPPED_TERMS
    return is_large and as_passes(work, request.kernel) is not None


def candidates(request: Request) -> list[Pins]:
    """Schedules that are worth timing, the likeliest first."""
    if request.work.adds or interleaving.plan(request):
        return [{"threads": threads} for threads in (256, 512, 128)]
    request = without_short_terms(request)
    found = list(stencil.candidates(request)) if has_only_windows(request.work) else []
    if not found and (_is_looped(request) or not has_only_windows(request.work)):
        found = list(segmented.candidates(request)) or list(reduce.candidates(request))
    found = found or list(maps.candidates(replace(request, work=unrolled(request.work, request.assumptions.typical))))
    return [pins for number, pins in enumerate(found) if pins not in found[:number]]
