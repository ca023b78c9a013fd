"""One launch of a loop nest, before and after it is planned."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from kernwright.fusion.aliases import Alias
from kernwright.ir.expr import Axis
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.statements import THREAD, Body, Tile, operations
from kernwright.kernels.loops.tree import Tree
from kernwright.plan.request import Request
from kernwright.plan.steps import Effort, Pins, Variant
from kernwright.plan.tiling import BLOCK, Group
from kernwright.plan.work import Work


class NestPlanner(Protocol):
    """It comes with the work, as it needs the analysis of the whole kernel."""

    def plan(self, request: Request) -> "LoopVariant": ...
    def candidates(self, request: Request) -> Iterable[Pins]: ...


@dataclass(frozen=True)
class NestWork(Work):
    """For explicit loops, its axes are only their bounding box, and its stores are the statements in turn."""

    planner: NestPlanner = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class LoopVariant(Variant):
    template = "loops/nest.cu.j2"

    body: Body
    tiles: tuple[Tile, ...]  # One for each of `staged`.
    summary: str
    overlapping: tuple[Alias, ...]  # Pairs of tensors whose pointers must not be declared to differ.
    has_regions: bool  # Whether `tiling` says which outputs each block writes, so that a sample can be checked.
    tree: Tree = field(compare=False)
    counters: Sizes = field(default_factory=dict, compare=False)  # The launcher's, for one launch.

    def operations(self, sizes: Sizes) -> float:
        """Roughly, those of a thread in the middle of the grid."""
        middle = max(self.tiling.blocks.evaluate(sizes), 1) // 2
        return 20 + operations(self.body, {**sizes, **self.counters, BLOCK: middle, THREAD: 0})

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        count = self.operations(sizes)
        return Effort(count * self.threads * (2e-8 if self.has_regions else 8e-9), shared=count * 1e-5)

    def at(self, counters: Sizes) -> "LoopVariant":
        values = {name: Poly.of(value) for name, value in counters.items()}

        def fixed(group: Group) -> Group:
            return Group(group.role, tuple(Axis(name, extent.substitute(values)) for name, extent in group.axes))

        sides = tuple(side._replace(group=fixed(side.group)) for side in self.tiling.sides)
        return replace(self, tiling=replace(self.tiling, sides=sides), counters=counters)
