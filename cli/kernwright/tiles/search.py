"""The search for a tiled kernel's schedule: each shape that the pins allow, with each split of K, ranked by cost."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from copy import copy
from math import inf
from typing import ClassVar, NamedTuple, Self

from kernwright.ir.targets import Target
from kernwright.plan.costs import Costs
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.tiles import rates
from kernwright.tiles.costs import Grid, with_reduction
from kernwright.tiles.routes import Route
from kernwright.tiles.shapes import Extents, Shape

SPLIT_HEADROOM = 4  # A split in two launches that the planner chose serves up to this many times the typical outputs.
_MOST_SPLITS = 512
_LEAST_ITERATIONS = 4  # For a share of K.


class Design(NamedTuple):
    stages: int
    costs: Costs
    route: Route | None = None  # Where that bears on the stages or the costs.


class Choice(NamedTuple):
    microseconds: float
    shape: Shape
    stages: int
    splits: int
    route: Route | None
    grid: Grid


class Search(ABC):
    """`partial_bytes` are those of one output's partial sums, and `memory_bytes` all that the step must move."""

    _waves_that_matter: ClassVar[int] = 1  # A design is the same for any more.

    def __init__(self, request: Request, sizes: Extents, partial_bytes: int, memory_bytes: int) -> None:
        self._request, self._sizes = request, sizes
        self._partial_bytes, self._memory_bytes = partial_bytes, memory_bytes
        self._iteration_cycles: dict[tuple[int, ...], float] = {}
        self._designs: dict[Hashable, Design | None] = {}

    @abstractmethod
    def pins(self, choice: Choice) -> Pins:
        """The schedule that gives it."""

    @abstractmethod
    def stage_bytes(self, shape: Shape) -> int: ...

    @abstractmethod
    def _multiplying_cycles(self, shape: Shape) -> float:
        """For a k-tile."""

    @abstractmethod
    def _shapes(self) -> Iterable[Shape]:
        """Those that fit the chip and obey the pins."""

    @abstractmethod
    def _slots(self, shape: Shape) -> int:
        """The tiles that fill the chip."""

    @abstractmethod
    def _design(self, shape: Shape, grid: Grid) -> Design | None:
        """The rest of the kernel, if there is room for it."""

    @abstractmethod
    def costs(self, choice: Choice, target: Target) -> Costs:
        """On any chip that can run it."""

    def _likeness(self, shape: Shape) -> Hashable:
        """Of shapes for which this is equal, only the best is kept."""
        return shape

    def _fits(self, shape: Shape) -> bool:
        """Whether a shape that suits one part of a launch suits this one."""
        return True

    def like(self, choice: Choice) -> Choice | None:
        """The one with the shape and the split that another part's search has chosen, if there is room for it."""
        found = self._choices(choice.shape, self._grids(choice.shape)) if self._fits(choice.shape) else ()
        return next((each for each in found if each.splits == choice.splits), None)

    def ranked(self, most: int = 0) -> list[Choice]:
        """With `most`, only the shapes whose main loops could be among so many quickest are designed."""
        found = [(shape, grid) for shape in dict.fromkeys(self._shapes()) for grid in self._grids(shape)]
        if most and found:
            bounds = [self._least_cycles(shape, grid) for shape, grid in found]
            longest = sorted(set(bounds))[:most][-1]
            found = [each for each, bound in zip(found, bounds, strict=True) if bound <= longest]
        best: dict[Hashable, Choice] = {}
        for choice in sorted(choice for shape, grid in found for choice in self._choices(shape, [grid])):
            best.setdefault(self._likeness(choice.shape), choice)
        return list(best.values())

    def at(self, sizes: Extents, memory_bytes: int) -> Self:
        """For other sizes. It remembers the designs that this one has made, and adds to them."""
        other = copy(self)
        other._sizes, other._memory_bytes = sizes, memory_bytes
        return other

    def times(self, choice: Choice, points: Iterable[tuple[Extents, int]]) -> list[float]:
        """Those of one of its choices, at other sizes and their bytes. A split in two launches serves only so far."""
        shape, splits, design = choice.shape, choice.splits, self._remembered(choice.shape, choice.grid)
        assert design
        k, microseconds = shape.k * shape.cluster_splits * splits, design.costs.microseconds
        found = [(microseconds(shape.tiles(at) * splits, -(-at.k // k), moved), at, moved) for at, moved in points]
        most = SPLIT_HEADROOM * self._sizes.outputs if splits > 1 else inf
        return [self._in_all(time, splits, at, moved) if at.outputs <= most else inf for time, at, moved in found]

    def _remembered(self, shape: Shape, grid: Grid) -> Design | None:
        key = shape, grid.splits, grid.iterations, min(grid.waves, self._waves_that_matter)
        if key not in self._designs:
            self._designs[key] = self._design(shape, grid)
        return self._designs[key]

    def _in_all(self, first: float, splits: int, sizes: Extents, memory_bytes: int) -> float:
        partial_bytes = splits * sizes.outputs * self._partial_bytes
        return with_reduction(first, partial_bytes, memory_bytes, self._request.target) if splits > 1 else first

    def _least_cycles(self, shape: Shape, grid: Grid) -> float:
        """Roughly: the main loops of the busiest SM, and what adding up any shares of K takes."""
        tile, card = shape[:3], rates.of(self._request.target)
        if tile not in self._iteration_cycles:
            self._iteration_cycles[tile] = max(self._multiplying_cycles(shape), self.stage_bytes(shape) / card.sm_bytes)
        sums = (grid.splits > 1) * 2 + (shape.cluster_splits > 1) * grid.waves
        return grid.waves * grid.iterations * self._iteration_cycles[tile] + sums * card.sum_cycles

    def _grids(self, shape: Shape) -> list[Grid]:
        tiles, iterations = shape.tiles(self._sizes), -(-self._sizes.k // (shape.k * shape.cluster_splits))
        slots, counts = self._request.target.resident_clusters(shape.cluster), self._splits(shape, tiles, iterations)
        return [Grid(tiles * count, count, -(-iterations // count), -(-tiles * count // slots)) for count in counts]

    def _choices(self, shape: Shape, grids: Iterable[Grid]) -> Iterator[Choice]:
        for grid in grids:
            if design := self._remembered(shape, grid):
                time = design.costs.microseconds(grid.tiles, grid.iterations, self._memory_bytes)
                in_all = self._in_all(time, grid.splits, self._sizes, self._memory_bytes)
                yield Choice(in_all, shape, design.stages, grid.splits, design.route, grid)

    def _splits(self, shape: Shape, tiles: int, iterations: int) -> list[int]:
        """For two launches: the counts that come nearest to filling the slots a half, one or two times."""
        if (pinned := self._request.pinned("split_k")) is not None:
            if pinned > _MOST_SPLITS:
                raise self._request.refuse("split_k", f"at most {_MOST_SPLITS} blocks share a sum", _MOST_SPLITS)
            return [pinned]
        if not self._request.may_split or tiles >= (slots := self._slots(shape)):
            return [1]
        most = max(min(iterations // _LEAST_ITERATIONS, _MOST_SPLITS), 1)
        return sorted({min(max(halves * slots // (2 * tiles), 1), most) for halves in (0, 1, 2, 4)})
