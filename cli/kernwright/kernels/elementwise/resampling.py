"""Maps that gather from pixels into planes, as a resize does. A thread takes all of a pixel's channels."""

from dataclasses import replace

from kernwright.ir.poly import ONE
from kernwright.kernels.elementwise import maps
from kernwright.plan.gathers import is_row
from kernwright.plan.request import Request
from kernwright.plan.unrolling import MOST_FIELDS, with_axes_written_out
from kernwright.plan.work import free_axes

# With more, neighbouring threads would gather from so far apart that each load touched many cache lines.
_STORE_BYTES = 4


def plan(request: Request) -> maps.MapVariant | None:
    """None unless the channels would otherwise each work out the same addresses and weights."""
    work = request.work
    gathered = [node for node in work.elementwise_reads if node.data and not is_row(node, work.axes)]
    for axis in work.axes[:-1] if gathered and not work.scatters else ():
        is_short = 0 < (axis.extent.constant or 0) <= MOST_FIELDS
        shares_data = not any(free_axes(datum, (axis,)) for node in gathered for datum in node.operands)
        if is_short and shares_data and any(node.offset.stride(axis.name) == ONE for node in gathered):
            work = with_axes_written_out(work, (axis,))
            most = max(_STORE_BYTES * 8 // work.stores[0].element.tensor.bits, 1)
            variant = maps.plan(replace(request, work=work), most)
            reason = f"a thread takes every {axis.name}, as their gathers share addresses"
            return replace(variant, work=work, pins={}, reasons=(reason, *variant.reasons))
    return None
