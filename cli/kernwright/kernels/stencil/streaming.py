"""Sees a step as a stencil, and chooses the axis that its tile streams along (2.5-D blocking).

That is the outermost axis with a halo; or else one that no other operand changes with.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kernwright.ir.expr import Axis, reads
from kernwright.ir.poly import ONE
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.stencil import taps
from kernwright.kernels.stencil.taps import Roles, Source
from kernwright.kernels.stencil.views import with_channels_merged, with_fields_as_taps, with_lead
from kernwright.plan.edges import without_edges
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import Transfers
from kernwright.plan.unrolling import unrolled
from kernwright.plan.work import Work, free_axes

LEAST_STREAM = 16  # A shorter axis with no halo is not worth streaming along.
LEAST_ROW_TILE = 128  # Elements, where it streams along the contiguous axis.
LEAST_SHIFTED_BYTES = 96  # In a shorter row with an odd pitch, the two ends would be most of the work.
_LEAST_SHIFTED_MAP_BYTES = 2**20  # A smaller map is bound by latency, which a ring only adds to.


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
    is_shifted = shifted_vec_size(request, plain) > 1 and not _has_aligned_pitch(request, plain)
    if found := _of_view(request, *((plain, 0) if is_shifted else with_lead(plain))):
        yield found


def shifted_vec_size(request: Request, work: Work) -> int:
    """That with which the outputs could be stored in aligned chunks, wherever their rows start; or 1."""
    elements, (name, extent) = [element for element, _ in work.stores], work.axes[-1]
    size = max(element.dtype.bytes for element in elements)
    are_rows = not work.scatters and all(e.offset.stride(name) == ONE and not e.tensor.is_packed for e in elements)
    return VECTOR_BYTES // size if are_rows and request.typical(extent) * size >= LEAST_SHIFTED_BYTES else 1


def _has_aligned_pitch(request: Request, work: Work) -> bool:
    tensors, width = [element.tensor for element, _ in work.stores], shifted_vec_size(request, work)
    return all(request.assumptions.can_grant(each, width, (s for s in each.strides if s != ONE)) for each in tensors)


def _is_misaligned_map(request: Request) -> bool:
    """Whether a map would take narrow accesses for its rows' pitch, however its axes were cut into rows."""
    work, last = request.work, request.work.axes[-1]
    vec_size, size = shifted_vec_size(request, work), work.stores[0].element.dtype.bytes
    is_large = request.typical(Group("element", work.axes).extent) * size >= _LEAST_SHIFTED_MAP_BYTES
    if vec_size == 1 or not is_large or request.pins or request.assumptions.is_fallback:
        return False
    nodes = [node for node in work.plain_reads if node.offset.stride(last.name) == ONE and node.tensor.outside is None]
    nodes += [element for element, _ in work.stores]

    def is_narrow(along: Group) -> bool:
        transfers = Transfers(work, request.kernel, [along], request.assumptions)
        widths = ((transfers.width(node, along, vec_size), VECTOR_BYTES // node.dtype.bytes) for node in nodes)
        return any(width < min(vec_size, widest) for width, widest in widths)

    return all(is_narrow(Group("element", work.axes[cut:])) for cut in range(len(work.axes)))


def _of_view(request: Request, work: Work, lead: int) -> Stream | None:
    *outer, element = work.axes
    whole, ranges, request = request.work, work.ranges(request.kernel), replace(request, work=work)
    sources = taps.find_sources(work, request.assumptions.typical)
    has_halo = any(
        source.spread(axis) >= (1 if axis == element else source.stride(axis))
        for source in sources
        for axis in work.axes
    )
    if not (has_halo or (sources and _is_misaligned_map(request))):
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
