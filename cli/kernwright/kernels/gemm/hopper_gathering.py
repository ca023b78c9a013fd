"""The operands whose rows Hopper's producers copy by cp.async, since TMA cannot gather (`tiles/gathering.cuh`)."""

from kernwright.ir.poly import ZERO
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.row_pointers import separated
from kernwright.plan.edges import mask
from kernwright.plan.request import Request
from kernwright.tiles.shapes import Layout

MOST_COPIED_ROWS = 128  # A producer's registers hold where its eighth of these lie.
LENT_REGISTERS = 24  # What each consumer gives up for that.


def is_copied(request: Request, contraction: Contraction, layout: Layout) -> bool:
    """Whether data choose its rows, and each is aligned lines along K."""
    element, outer, k = layout.element, layout.outer, contraction.k
    is_lines = layout.is_k_major and layout.is_as_wanted and layout.access_bytes == VECTOR_BYTES
    if not (is_lines and (outer.is_sorted or element.data)) or layout.is_computed:
        return False
    margins = (separated(each, outer, k) for each in mask(element, contraction.work.ranges(request.kernel)))
    return bool(separated(element.offset, outer, k)) and all(each and each[1] == ZERO for each in margins)
