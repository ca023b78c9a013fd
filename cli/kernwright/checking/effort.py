"""Estimates how long a check takes, in rough seconds of the CPU executor and the reference together."""

from math import inf

from kernwright.checking.loop_reference import reference_effort
from kernwright.ir.requirements import first_breach
from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.ptx.scheduler import BATCH_LANES

# What one pass may take,
WHOLE_EFFORT = 1.5  # where it could be sampled instead;
UNSAMPLED_EFFORT = 2 * WHOLE_EFFORT  # and where it could not.
MOST_BLOCK_EFFORT = 20.0
_LIGHT_EFFORT = 0.25
_LEAST_SAMPLED = 2
_LAUNCH_EFFORT = 6e-3


def runs_whole_only(plan: Plan) -> bool:
    return isinstance(plan, LoopPlan) and not plan.can_be_sampled


def block_effort(step: Step, variant: Variant, sizes: Sizes, together: int = _LEAST_SAMPLED) -> float:
    """Of one block, among so many that run `together`."""
    own, shared = variant.effort(step.work, sizes)
    batch = min(variant.tiling.blocks.evaluate(sizes), together, BATCH_LANES // variant.threads)
    return float(own + shared / max(batch, 1))


def with_light_blocks(plan: Plan, sizes: Sizes) -> Sizes:
    """Where rows share an axis out and a block is too much work: the sizes with more rows, which are then shorter."""

    def heaviest(at: Sizes) -> float:
        return max((block_effort(*launch, at) for launch in plan.launches(at)), default=0)

    if heaviest(sizes) <= MOST_BLOCK_EFFORT:
        return sizes
    rows = [size for size in plan.kernel.sizes if size.name in plan.kernel.outputs[0].span.names]
    grown = ({**sizes, size.name: size.nearest(sizes[size.name] << n)} for n in range(2, 32, 2) for size in rows)
    return next((at for at in grown if not first_breach(plan.kernel, at) and heaviest(at) <= _LIGHT_EFFORT), sizes)


def _launch_effort(step: Step, variant: Variant, sizes: Sizes) -> float:
    blocks = variant.tiling.blocks.evaluate(sizes)
    return float(blocks * block_effort(step, variant, sizes, max(blocks, 1)))


def launches_effort(plan: Plan, sizes: Sizes, pointers_aligned: bool = True) -> float:
    launches = plan.launches(sizes, pointers_aligned)
    return sum(_launch_effort(step, variant, sizes) for step, variant in launches)


def loops_effort(plan: Plan, sizes: Sizes, most: float = UNSAMPLED_EFFORT, on_cpu: bool = True) -> float:
    """Infinity as soon as it is over `most`, since loops may make any number of launches."""
    if not isinstance(plan, LoopPlan):
        return found if (found := launches_effort(plan, sizes)) <= most else inf
    total = reference_effort(plan.kernel, sizes, most) if plan.kernel.program else 0.0
    for step, variant in plan.each_launch(sizes) if total <= most and (on_cpu or not plan.kernel.program) else ():
        total += _LAUNCH_EFFORT + _launch_effort(step, variant, sizes)
        if total > most:
            break
    return total if total <= most else inf
