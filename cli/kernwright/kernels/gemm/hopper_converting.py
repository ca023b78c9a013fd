"""Hopper's kernel for a computed 16-bit operand. That is wgmma's A, which alone may come from registers."""

from dataclasses import replace

from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.converting import with_conversions
from kernwright.kernels.gemm.hopper import Converted, HopperPlanner, HopperVariant
from kernwright.kernels.gemm.hopper_converting_search import ConvertingHopperSearch
from kernwright.kernels.gemm.variant import Planner
from kernwright.plan.computed import is_computed
from kernwright.plan.request import Request
from kernwright.plan.transfer import Transfers
from kernwright.tiles.shapes import Layout

WORKSPACE_MARGIN = 1.1  # What writing the operand out must gain to be worth a workspace and a launch.


class ConvertingHopperPlanner(HopperPlanner):
    _search_type = ConvertingHopperSearch
    _search: ConvertingHopperSearch

    def for_part(self, contraction: Contraction) -> Planner:
        own = with_conversions(self._request, contraction)
        return ConvertingHopperPlanner(self._request, own, self.is_swapped)

    def _needs_no_map(self, request: Request, contraction: Contraction, layout: Layout) -> bool:
        return layout.is_computed or super()._needs_no_map(request, contraction, layout)

    def plan(self) -> HopperVariant:
        plain, search = super().plan(), self._search
        own = search.arrangement(plain.shape)
        self._request.assumptions.divide(self._contraction.k.extent, plain.shape.k)
        for converter, conversion, maps in zip(search.converters, own.conversions, own.maps, strict=True):
            converter.assume(conversion)
            for each in filter(None, maps):
                each.assume(self._request)
        transfers: Transfers = self._transfers(self._contraction.work, plain.tiling)
        accesses = tuple(
            tuple(transfers.unaligned(x.field.element, 1) for x in each.sources) for each in own.conversions
        )
        reasons = [f"consumers compute {own.batch_k} terms of it in registers, while the last are multiplied"]
        if own.reorders:
            names = " and ".join(each.element.tensor.name for each in search.plain)
            reasons.append(
                f"two more warps reorder {names}, so that a lane takes runs of {own.conversions[0].lanes.run} terms"
            )
        converted = Converted(own.conversions, accesses, own.maps, own.batch_k, own.reorders)
        return replace(plain, converted=converted, reasons=(*plain.reasons, *reasons))


def planner(request: Request, contraction: Contraction) -> ConvertingHopperPlanner | None:
    """If just one side is computed. It may have no choices."""
    if contraction.mma.name not in ("f16", "bf16") or contraction.second:
        return None
    own = with_conversions(request, contraction)
    sides = {outer is own.columns for element, outer in own.operands if is_computed(element)}
    return ConvertingHopperPlanner(request, own, sides.pop()) if len(sides) == 1 else None
