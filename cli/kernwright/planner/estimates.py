"""How long each launch should take on a target's card, by the cost model."""

from collections.abc import Mapping, Sequence
from itertools import islice
from math import prod

from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE, apply, ceil_div, product
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.variant import LoopVariant
from kernwright.plan.costs import Costs, Estimate, Limit, as_read
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.plan.tiling import Group, Side
from kernwright.plan.work import Work
from kernwright.planner.demand import launch_demand
from kernwright.planner.needs import product_terms
from kernwright.planner.traffic import block_bytes, memory_bytes
from kernwright.tiles import rates
from kernwright.tiles.costs import arithmetic_instructions, copy_microseconds, in_microseconds

_MOST_FOLLOWED = 1000
_RESIDENT_THREADS = 1536  # Where no launch bound says, registers leave an SM room for about so many.
_ACCESS_INSTRUCTIONS = 5  # With its address, its guard and any unpacking.


def estimate(work: Work, variant: Variant, target: Target, typical: Sizes, handicap: float = 1) -> Estimate:
    """For one launch. `typical` sizes settle which of two counts of its bytes is the lesser."""
    tiling, reduced, iterations = variant.tiling, variant.tiling.reduced, ONE
    if variant.mean_iterations is not None:
        iterations = variant.mean_iterations
    elif reduced and tiling.launch_splits:
        iterations = ceil_div(reduced.group.extent, reduced.tile) // apply("max", tiling.launch_splits, ONE)
    elif reduced:
        iterations = ceil_div(reduced.group.extent, reduced.tile * tiling.splits)
    tiles = product(ceil_div(s.group.extent, s.tile) if s.least_blocks else s.blocks for s in tiling.sides)
    tiles = tiling.tiles if any(side.group.is_sorted for side in tiling.sides) else tiles
    costs = variant.costs(target) if variant.costs else _streaming_costs(work, variant, target)
    for side in variant.further_terms:
        iterations += ceil_div(side.group.extent, side.tile * tiling.splits)
    return Estimate(costs.rounded(handicap), tiles, iterations, variant.live_bytes or memory_bytes(work, typical))


def launch_us(step: Step, variant: Variant, kernel: Kernel, sizes: Sizes, target: Target) -> float:
    moved = as_read(*launch_demand(step, variant, kernel, sizes)[:2])
    if isinstance(variant, LoopVariant):
        return _loop_costs(variant, sizes, target).microseconds(variant.tiling.blocks.evaluate(sizes), 0, moved)
    costs, tiles, iterations, live_bytes = estimate(step.work, variant, target, sizes)
    moved = live_bytes.evaluate(sizes) if variant.live_bytes else moved
    return costs.microseconds(tiles.evaluate(sizes), iterations.evaluate(sizes), moved)


def estimated_us(plan: Plan, sizes: Sizes, target: Target) -> float | None:
    """None where a launcher's loops make too many launches to follow."""
    plan = plan.on(target)
    if len(first := list(islice(plan.each_launch(sizes), _MOST_FOLLOWED + 1))) > _MOST_FOLLOWED:
        return None
    return sum(launch_us(step, variant, plan.kernel, plan.with_counters(sizes), target) for step, variant in first)


def least_us(work: Work, kernel: Kernel, points: Sequence[Sizes], target: Target) -> list[float]:
    """What no plan of a step beats, at each of some sizes: one launch that keeps memory or the multipliers busy."""
    moved = memory_bytes(work, kernel.typical_sizes[-1])
    per_us = 1000 * target.gigahertz * target.sms
    products = [
        (terms, rates.terms_per_cycle(mma, target, is_sync=False) * per_us)
        for mma, terms in product_terms(work, kernel)
    ]
    start = copy_microseconds(0, target)
    return [
        max(copy_microseconds(moved.evaluate(at), target), start + sum(n.evaluate(at) / rate for n, rate in products))
        for at in points
    ]


def _streaming_costs(work: Work, variant: Variant, target: Target) -> Costs:
    """Of a kernel whose blocks load tiles, do a little with each element, and store."""
    tiling, card, cluster = variant.tiling, rates.of(target), variant.cluster
    lengths = {side.group: _most(side, side.span) for side in tiling.sides}
    steps = prod(side.iterations for side in tiling.sides)  # Through a block's own tiles.
    once = 0.0
    if reduced := tiling.reduced:
        once = block_bytes(work, variant, {**lengths, reduced.group: 0})
        lengths[reduced.group] = _most(reduced, reduced.tile)
    moved = block_bytes(work, variant, lengths) - once
    instructions = _elements(variant, lengths) * _instructions(work, variant) / cluster
    resident = variant.blocks_per_sm or -(-_RESIDENT_THREADS // variant.threads)
    resident = max(min(resident, target.resident_blocks(variant.threads, variant.shared_bytes)), 1)

    working = max(moved / card.sm_bytes, instructions / rates.LANES)
    waiting = (
        steps * rates.MEMORY_CYCLES / max(variant.stages - 1, 1)
        + instructions / variant.threads * rates.DEPENDENT_CYCLES
    )
    ends = rates.MEMORY_CYCLES * (bool(reduced) / 2 + (variant.stages > 1))
    # Where the launcher says how many tiles a block takes, it is those that are counted, and only one start shows.
    tiles, clusters = (
        prod(side.iterations for side in tiling.sides if side.least_blocks),
        target.resident_clusters(cluster),
    )
    limits = (
        Limit(clusters, once / card.sm_bytes / tiles, working / tiles),
        Limit(clusters * resident, ends / tiles, max(waiting, working) / tiles),
    )
    return in_microseconds(target, ends * (1 - 1 / tiles), limits)


def _loop_costs(variant: LoopVariant, sizes: Sizes, target: Target) -> Costs:
    operations = variant.operations(sizes)
    resident = max(target.resident_blocks(variant.threads, variant.shared_bytes), 1)
    alone = Limit(target.sms * resident, rates.MEMORY_CYCLES + operations * rates.DEPENDENT_CYCLES, 0)
    return in_microseconds(target, 0, (alone, Limit(target.sms, operations * variant.threads / rates.LANES, 0)))


def _most(side: Side, length: int) -> int:
    return min(length, side.group.extent.constant or length)


def _elements(variant: Variant, lengths: Mapping[Group, int]) -> int:
    """Those that a block's threads are there for in one iteration, whether or not they exist."""
    return max(prod(lengths.values()), variant.threads * variant.cluster)


def _instructions(work: Work, variant: Variant) -> float:
    """For each element."""
    calls = sum(times * arithmetic_instructions(values) for times, values in variant.evaluations(work))
    return calls + sum(_ACCESS_INSTRUCTIONS / access.width for access in variant.streamed)
