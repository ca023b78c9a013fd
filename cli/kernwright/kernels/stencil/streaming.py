"""Sees a step as a stencil, and chooses the axis that its tile streams along (2.5-D blocking).

That is the outermost axis with a halo; or else one that no other operand changes with.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kernwright.ir.expr import Axis, reads
from kernwright.kernels.stencil import taps
from kernwright.kernels.stencil.alignment import Alignment
from kernwright.kernels.stencil.taps import Roles, Source
from kernwright.kernels.stencil.views import with_channels_merged, with_fields_as_taps, with_lead
from kernwright.plan.edges import without_edges
from kernwright.plan.request import Request
from kernwright.plan.unrolling import unrolled
from kernwright.plan.work import Work, free_axes

LEAST_STREAM = 16  # A shorter axis with no halo is not worth streaming along.
LEAST_ROW_TILE = 128  # Elements, where it streams along the contiguous axis.


class Stream(NamedTuple):
    request: Request  # With the work as the stencil sees it.
    sources: list[Source]
    roles: Roles
    contiguous: tuple[Axis, ...]  # The step's own axes for the last of `roles`.
    lead: int


def streams(request: Request) -> Iterator[Stream]:
    """One for each view in which the step is a stencil, the best first."""
    if not request.work.axes:
        return
    work = request.work.with_values(partial(without_edges, ranges=request.work.ranges(request.kernel)))
    plain = unrolled(work, request.assumptions.typical)
    merged = None if "tile" in request.pins else with_channels_merged(plain)
    if merged and (found := _of_view(request, merged, 0)):
        yield found
    plain = with_fields_as_taps(plain)
    is_shifted = Alignment(replace(request, work=plain)).has_odd_outputs
    if found := _of_view(request, *((plain, 0) if is_shifted else with_lead(plain))):
        yield found


def _of_view(request: Request, work: Work, lead: int) -> Stream | None:
    *outer, element = work.axes
    whole, ranges, request = request.work, work.ranges(request.kernel), replace(request, work=work)
    sources = taps.find_sources(work, request.assumptions.typical)
    has_halo = any(
        source.spread(axis) >= (1 if axis == element else source.stride(axis))
        for source in sources
        for axis in work.axes
    )
    if not (has_halo or (sources and Alignment(request).is_misaligned_map)):
        return None

    def has_edge(source: Source, axis: Axis) -> bool:
        number = source.dimension(axis)
        is_inside = ranges.stays_below(source.taps[0].subscripts[number], source.tensor.shape[number])
        return bool(source.spread(axis)) or (source.tensor.outside is not None and not is_inside)

    if any(source.tensor.is_packed for source in sources):  # A halo tile is copied as it lies in memory.
        return None
    haloed = [axis for axis in outer if any(has_edge(source, axis) for source in sources)]
    staged = {tap for source in sources for tap in source.taps}
    others = [node for node in reads(*work.values) if node not in staged]
    long = [axis for axis in outer if request.typical(axis.extent) >= LEAST_STREAM]
    steady = [axis for axis in long if not any(free_axes(node, (axis,)) for node in others)]
    is_row_long = request.typical(element.extent) >= LEAST_STREAM * LEAST_ROW_TILE
    haloed = haloed or (steady or ([] if is_row_long else long))[-1:]
    if len(haloed) > 2 or not all(taps.can_stage(source, request) for source in sources):
        return None
    streamed, line = (*haloed, None, None)[:2]
    if len(work.axes) < len(whole.axes) and any(node.tensor.outside is not None for node in others):
        return None  # Only a halo tile knows where a pixel ends.
    return Stream(request, sources, (streamed, line, element), whole.axes[len(outer) :], lead)
