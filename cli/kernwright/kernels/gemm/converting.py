"""The portable kernel for computed 16-bit operands. Its ring holds what they are computed from, as that lies."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property

from kernwright.errors import SpecError
from kernwright.ir.expr import cast
from kernwright.kernels.gemm import operands
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.converting_search import STEP, Columns, ConvertingSearch
from kernwright.kernels.gemm.portable import MmaVariant, PortablePlanner, PortableVariant
from kernwright.kernels.gemm.variant import Planner
from kernwright.plan.computed import is_computed, stand_in
from kernwright.plan.request import Request
from kernwright.plan.transfer import Access, Transfers
from kernwright.tiles.conversions import Conversion
from kernwright.tiles.mmas import WarpMma
from kernwright.tiles.routes import Route
from kernwright.tiles.shapes import Layout, Shape


@dataclass(frozen=True, kw_only=True)
class ConvertingVariant(MmaVariant):
    """An operand's `sources` are the accesses of its conversion's."""

    template = "gemm/converting.cu.j2"

    conversions: tuple[Conversion, ...]  # One for each operand.

    @property
    def is_swapped(self) -> bool:
        return any(each.lanes.is_swapped for each in self.conversions)

    @property
    def main_loop(self) -> Hashable:
        return super().main_loop, *(each.form for each in self.conversions)

    @property
    def own_transfers(self) -> list[str]:
        own = (x.description for each in self.conversions for x in each.sources)
        return [*own, *map(str, self.epilogue.accesses), *self.epilogue.gathering(self.staged)]


class _Mma(WarpMma):
    @cached_property
    def step(self) -> int:
        return STEP


def with_conversions(request: Request, contraction: Contraction) -> Contraction:
    """An operand that is not of the MMA's dtype is computed too."""
    sizes, node = request.kernel.typical_sizes[-1], contraction.products[0].node
    converted = {
        (x.element, x.outer): stand_in(cast(x.wanted, x.element), node, contraction.work.axes, sizes)
        for x in operands.layouts(request, contraction)
        if x.element.dtype is not x.wanted
    }
    return contraction.reading(converted) if converted else contraction


class ConvertingPlanner(PortablePlanner):
    _mma_type, _search_type = _Mma, ConvertingSearch
    _search: ConvertingSearch

    def __init__(self, request: Request, contraction: Contraction) -> None:
        super().__init__(request, with_conversions(request, contraction))

    def for_part(self, contraction: Contraction) -> Planner:
        return ConvertingPlanner(self._request, contraction)

    def _slowdown(self, contraction: Contraction, layout: Layout) -> float:
        return 0 if layout.is_computed else super()._slowdown(contraction, layout)

    def _lags(self, shape: Shape, holds: bool) -> bool:
        return False

    def _sources(self, transfers: Transfers, layout: Layout) -> tuple[Access, ...]:
        converter = self._search.converters[self._mma.layouts.index(layout)]
        return tuple(transfers.unaligned(each.element, 1) for each in converter.fields if layout.is_computed)

    def _lane_columns(self, transfers: Transfers, shape: Shape) -> tuple[int, bool]:
        wanted = self._search.columns(shape)
        return wanted.vec_size, wanted == Columns(2)

    def plan(self) -> PortableVariant:
        plain, search = super().plan(), self._search
        columns = search.columns(plain.shape)._replace(vec_size=plain.epilogue.vec_size)
        if plain.route.staged:
            columns = Columns(2)
        elif columns.is_swapped:
            plain = replace(plain, route=Route(8 * columns.vec_size))
        arrangement = search.arrangement(plain.shape, columns)
        assert arrangement
        self._request.assumptions.divide(self._contraction.k.extent, plain.shape.k)
        for converter, conversion in zip(search.converters, arrangement.conversions, strict=True):
            converter.assume(conversion)
        lanes = arrangement.conversions[0].lanes
        reason = f"lanes compute operands from the ring, in runs of {lanes.run} terms, paired {lanes.pair_step} apart"
        own = {each.name: getattr(plain, each.name) for each in fields(plain)}
        return replace(ConvertingVariant(**own, conversions=arrangement.conversions), reasons=(*plain.reasons, reason))


def portable_planner(request: Request, contraction: Contraction) -> PortablePlanner:
    """The quicker of this kernel and the plain one, which writes an operand out or computes it as it fills the ring."""
    is_converted = any(is_computed(element) or element.dtype.bytes == 1 for element, _ in contraction.operands)
    if contraction.mma.name not in ("f16", "bf16") or contraction.second or not is_converted:
        return PortablePlanner(request, contraction)
    if not (own := ConvertingPlanner(request, contraction)).choices:
        return PortablePlanner(request, contraction)
    with suppress(SpecError):  # A pinned k-tile of packed operands may be too long for it.
        if (plain := PortablePlanner(request, contraction)).microseconds < own.microseconds and plain.has_room:
            return plain
    return own
