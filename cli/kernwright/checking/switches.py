"""Where a launcher that chooses by cost takes each of a step's plans, and where it changes from one to another."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from kernwright.ir.kernel import Kernel
from kernwright.ir.requirements import first_breach
from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Step, Variant
from kernwright.planner.sweeps import between, sweeps
from kernwright.planner.traffic import memory_bytes


class Switches:
    def __init__(self, kernel: Kernel, step: Step) -> None:
        self._kernel, self._step = kernel, step
        self._moved = memory_bytes(step.work, kernel.typical_sizes[-1])

    @cached_property
    def _sweeps(self) -> list[list[Sizes]]:
        """The planner's own, so each plan is taken somewhere along them."""
        kernel, step = self._kernel, self._step
        if not any(variant.standing.estimates for variant in step.variants):
            return []
        ends = kernel.typical_sizes[-1], *kernel.typical_sizes[:-1][:1]
        return [line for at in ends for line in sweeps(kernel, at, step.variant_at(at).guard, self._moved)]

    @cached_property
    def furthest(self) -> Variant | None:
        """The one that is taken where the most bytes move."""
        ends = [line[-1] for line in self._sweeps if line]
        return self._step.variant_at(max(ends, key=self._moved.evaluate)) if ends else None

    def seats(self, variant: Variant) -> list[Sizes]:
        """Sizes at which it is taken, those that move the fewest bytes first."""
        points = [*(at for line in self._sweeps for at in line), *self._kernel.typical_sizes * bool(self._sweeps)]
        return sorted((at for at in points if self._step.variant_at(at) is variant), key=self._moved.evaluate)

    def sides(self) -> Iterator[tuple[Sizes, str]]:
        """Neighbouring sizes that take different plans, once for each pair of plans, and what each side shows."""
        kernel, step, seen = self._kernel, self._step, set[frozenset[str]]()
        pairs = (pair for line in self._sweeps for pair in pairwise(line))
        for below, above in sorted(pairs, key=lambda pair: self._moved.evaluate(pair[1])):
            if (lower := step.variant_at(below)) is step.variant_at(above):
                continue
            while (middle := between(kernel, below, above, lower.guard)) and not first_breach(kernel, middle):
                below, above = (middle, above) if step.variant_at(middle) is lower else (below, middle)
            upper = step.variant_at(above)
            if (pair := frozenset([lower.name, upper.name])) not in seen:
                seen.add(pair)
                yield below, f"{lower.name} variant, next to {upper.name}"
                yield above, f"{upper.name} variant, next to {lower.name}"
