"""How long a kernel should take on a target's card, by its datasheet. No estimate has been held to a timing."""

from kernwright.ir.kernel import Kernel
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.planner.demand import launch_demand
from kernwright.tiles.costs import copy_microseconds


def estimated_us(plan: Plan, sizes: Sizes, target: Target) -> float | None:
    """None for loop nests, whose arithmetic the model does not count."""
    if isinstance(plan, LoopPlan):
        return None
    launches = plan.on(target).launches(sizes)
    return sum(_microseconds(step, variant, plan.kernel, sizes, target) for step, variant in launches)


def _microseconds(step: Step, variant: Variant, kernel: Kernel, sizes: Sizes, target: Target) -> float:
    moved, tiling = launch_demand(step, variant, kernel, sizes).bytes, variant.tiling
    if not (variant.costs and tiling.reduced):
        return copy_microseconds(moved, target)
    iterations = -(-tiling.terms_at(sizes) // tiling.reduced.tile)
    return variant.costs.microseconds(tiling.blocks.evaluate(sizes), iterations, moved)
