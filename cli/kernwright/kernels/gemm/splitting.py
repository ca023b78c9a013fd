"""Split-K: blocks share K, and store partial sums. A second launch adds them in order, for the epilogue."""

from typing import NamedTuple

from kernwright.ir.expr import Axis
from kernwright.ir.poly import Poly, product
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.plan.request import Request
from kernwright.plan.steps import Step
from kernwright.plan.tiling import Group, Side
from kernwright.plan.work import Work
from kernwright.plan.workspace import Buffer
from kernwright.tiles.partials import in_partials
from kernwright.tiles.search import SPLIT_HEADROOM


class Split(NamedTuple):
    """With no split, `work` is the step's own and the rest are empty."""

    shares: int
    work: Work
    sides: tuple[Side, ...] = ()
    after: tuple[Step, ...] = ()
    scratch: tuple[Buffer, ...] = ()

    def reasons(self, request: Request) -> list[str]:
        why = request.why("split_k", "there are too few tiles to fill the SMs")
        return [f"{self.shares} blocks share each sum, and the next launch has the epilogue: {why}"] * (self.shares > 1)


def split(request: Request, contraction: Contraction, count: int) -> Split:
    work = contraction.work
    if count == 1:
        return Split(1, work)
    most = None
    if not request.is_pinned("split_k"):
        outputs = product(axis.extent for axis in work.axes)
        request.assumptions.cap(outputs, SPLIT_HEADROOM * contraction.typical.outputs)
        most = count * SPLIT_HEADROOM * contraction.typical.outputs

    share = Axis(request.fresh_name("share"), Poly.of(count))
    nodes = (each.node for each in contraction.products)
    first, after, scratch = in_partials(
        request, work, nodes, (share, *work.axes), "several blocks share each sum", most
    )
    return Split(count, first, (Side(Group("split", (share,)), 1),), after, scratch)
