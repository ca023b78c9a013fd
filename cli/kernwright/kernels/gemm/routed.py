"""What makes a GEMM a grouped one. It is planned as any other, with the expert as an index that a tile has one of."""

from dataclasses import replace
from typing import Self

from kernwright.ir.expr import Expr, Read, rewrite
from kernwright.ir.tensor import Sizes
from kernwright.plan.request import Request
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.plan.routing import RoutedWork, Routing, selectors, with_index, with_route
from kernwright.plan.steps import Variant
from kernwright.tiles.shapes import Extents

_SWIZZLE_ROWS = 8


class RoutedExtents(Extents):
    """An even share of the rows, with the active experts in the batch."""

    experts: int
    all_rows: int
    by_rows: bool  # Or else the operands are swapped.

    @classmethod
    def of(cls, whole: Extents, routing: Routing, sizes: Sizes) -> Self:
        experts = max(routing.active_experts.evaluate(sizes), 1)
        found = cls(*whole._replace(batch=whole.batch * experts, rows=-(-whole.rows // experts)))
        found.experts, found.all_rows, found.by_rows = experts, whole.rows, True
        return found

    def tiles(self, down: int, across: int) -> int:
        """The twin of `Routing.even_tiles`."""
        length, others = (down, -(-self.columns // across)) if self.by_rows else (across, -(-self.rows // down))
        own = min(self.all_rows, max(self.experts, self.all_rows // length + self.experts // 2))
        return self.batch // self.experts * own * others

    def transposed(self) -> Extents:
        return self._routed(super().transposed(), not self.by_rows)

    def with_k(self, k: int) -> Extents:
        return self._routed(super().with_k(k), self.by_rows)

    def _routed(self, plain: Extents, by_rows: bool) -> Self:
        found = type(self)(*plain)
        found.experts, found.all_rows, found.by_rows = self.experts, self.all_rows, by_rows
        return found


def by_expert(request: Request) -> Request:
    """With an index in place of the data, also in what the epilogue reads of the expert's, such as a bias."""
    if not isinstance(work := request.work, RoutedWork):
        return request
    route, ranges = work.routing.route, work.ranges(request.kernel)

    def own(node: Expr) -> Expr:
        found = (each for each in selectors(node) if each.is_behind(route, ranges)) if isinstance(node, Read) else ()
        return next((each.as_index(node) for each in found), node)

    return replace(
        request,
        work=work.with_values(lambda value: rewrite(with_index(value, route), own, into_data=False)),
        plan_step=lambda other: request.plan_step(with_route(other, route)),
    )


def grouped(variant: Variant, request: Request) -> Variant:
    """One that was planned `by_expert`, as the rest of the plan sees it."""
    if not isinstance(request.work, RoutedWork):
        return variant
    routing, tiling = request.work.routing, variant.tiling
    rows, experts = (request.typical(each) for each in (routing.rows, routing.active_experts))
    reasons = (
        f"grouped: {rows} rows are taken as spread evenly over {experts} experts, and no other expert is read",
        f"rows are gathered in sorted order; with up to {routing.few} there is no sort, and each is a tile",
    )
    return replace(
        variant,
        tiling=RoutedTiling(tiling.sides, tiling.reduced, tiling.splits, _SWIZZLE_ROWS, routing=routing),
        work=with_route(variant.work or request.work, routing.route),
        reasons=(*reasons, *variant.reasons),
    )
