"""The plan of a kernel whose launcher has loops or conditions, or whose steps include a loop nest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from kernwright.errors import UsageError
from kernwright.ir.kernel import Kernel
from kernwright.ir.tensor import Size, Sizes
from kernwright.kernels.loops.statements import Body, Call, calls
from kernwright.kernels.loops.tree import Launch, Tree, in_sequence
from kernwright.kernels.loops.variant import LoopVariant
from kernwright.plan.steps import Plan, Step, Variant

if TYPE_CHECKING:
    from kernwright.kernels.loops.outlines import Outlines

MOST_LISTED_LAUNCHES = 100_000


class TooManyLaunchesError(UsageError):
    """The launcher makes them, but nothing here can go through them one by one."""


@dataclass(frozen=True)
class LoopPlan(Plan):
    control: Body  # It calls the steps.
    kernels: tuple[Kernel, ...]  # As each step sees it: with its own pins, and the launcher's counters as sizes.
    outlines: "Outlines" = field(compare=False)

    @property
    def counters(self) -> list[Size]:
        """Those of the launcher's loops. Loops that follow each other may share one."""
        found: dict[str, Size] = {}
        for size in (size for each in self.kernels for size in each.sizes[len(self.kernel.sizes) :]):
            other = found.get(size.name, size)
            found[size.name] = Size(size.name, other.typical, min(size.min, other.min), max(size.max, other.max), 1)
        return list(found.values())

    def tree_at(self, sizes: Sizes) -> Tree:
        """The whole schedule that runs at these sizes."""
        trees = []
        for step, kernel, site in zip(self.steps, self.kernels, self.outlines.main.sites, strict=True):
            variant = step.variant_at(self.with_counters(sizes))
            pinned = {key for schedule in kernel.schedules for key in schedule.pins} & {"stages", "unroll"}
            tuned = Launch(is_tuned=True, options={key: variant.pins[key] for key in pinned & variant.pins.keys()})
            own = variant.tree if isinstance(variant, LoopVariant) else site.body.under(tuned)
            trees.append(own.under(*site.above))
        return in_sequence(trees)

    @property
    def is_straight(self) -> bool:
        return all(isinstance(each, Call) for each in self.control)

    @property
    def can_be_sampled(self) -> bool:
        """Whether some of its blocks can be checked without the rest."""
        own = (variant for _, variant in self.all_launches if isinstance(variant, LoopVariant))
        return not self.kernel.program and all(variant.has_regions for variant in own)

    def launches(self, sizes: Sizes, pointers_aligned: bool = True) -> list[tuple[Step, Variant]]:
        found = list(islice(self.each_launch(sizes, pointers_aligned), MOST_LISTED_LAUNCHES + 1))
        if len(found) > MOST_LISTED_LAUNCHES:
            message = f"{self.kernel.name} makes over {MOST_LISTED_LAUNCHES:,} launches, too many to follow here"
            raise TooManyLaunchesError(f"{message}\n  fix: use a smaller --size")
        return found

    def calls(self, sizes: Sizes) -> Iterable[tuple[Step, Sizes]]:
        return ((self.steps[number], values) for number, values in calls(self.control, sizes))
