"""The expressions of `tiles/routing.j2`."""

from kernwright.emit.integers import Integers
from kernwright.emit.scheduler_code import SchedulerCode
from kernwright.emit.skeletons import Configuration
from kernwright.emit.text import ATOM, Text
from kernwright.ir.poly import Poly
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.plan.routing import EXPERT


class RoutedSchedulerCode(SchedulerCode):
    """`routing.tile` finds a tile's rows. This numbers it along the other sides."""

    _block = "routed.across"

    def __init__(self, tiling: RoutedTiling, scope: Integers, configuration: Configuration) -> None:
        super().__init__(tiling.across, scope, configuration)
        self._routed = tiling
        scope.define(EXPERT, Text("expert"), (0, tiling.routing.route.high.bounds(scope.bounds)[1]))

    @property
    def across(self) -> str:
        return super().blocks

    @property
    def blocks(self) -> str:
        side, scope = self._routed.sorted_side, self.scope.nested()
        scope.define_constant(side.symbol, self.span(side), side.span)
        down = scope.integer(self._routed.routing.most_tiles(Poly.of(side.symbol))).text.within(ATOM)
        return f"int64_t({self.across}) * {down}"
