"""The bytes that a launch moves: through device memory, through one block, and through the busiest SM."""

from collections.abc import Mapping
from functools import cache
from heapq import heapreplace
from math import prod
from typing import NamedTuple

from kernwright.ir.expr import Read
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly, apply, product, total
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.kernels.loops.variant import LoopVariant
from kernwright.plan.costs import as_read
from kernwright.plan.routing import route_of, selected_elements
from kernwright.plan.steps import Step, Variant
from kernwright.plan.tiling import Group
from kernwright.plan.work import Work, free_axes
from kernwright.planner.demand import launch_demand

_MOST_FOLLOWED = 2048  # With more blocks, all are taken to be like the first.


class Load(NamedTuple):
    bytes: int
    flops: int  # On tensor cores.


def memory_bytes(work: Work, typical: Sizes) -> Poly:
    """With each element once and counted `as_read`, in a form that a launcher can work out."""

    def elements(tensor: Tensor, nodes: list[Read]) -> Poly:
        taken = total(product(dict(free_axes(node, work.all_axes)).values()) for node in nodes)
        if all(map(route_of, nodes)):
            return apply("min", product(tensor.shape), total(selected_elements(node, work.all_axes) for node in nodes))
        return min(product(tensor.shape), taken, key=lambda count: count.evaluate(typical))

    read, written = (total(elements(t, own) * t.bits // 8 for t, own in each.items()) for each in _by_tensor(work))
    return as_read(read, written)


def block_bytes(work: Work, variant: Variant, lengths: Mapping[Group, float]) -> float:
    """What one block loads and stores, where its cluster takes so many positions along each group."""
    shares, reduced = variant.cluster_shares, variant.tiling.reduced
    own = {group: length / shares.get(group, 1) for group, length in lengths.items()}
    sharers = shares.get(reduced.group, 1) if reduced else 1  # They share out the results too.

    def elements(nodes: list[Read]) -> float:
        """A tensor's taps count once."""
        forms = {tuple(group for group in own if free_axes(node, group.axes)) for node in nodes}
        return sum(prod(own[g] for g in form) / (1 if reduced and reduced.group in form else sharers) for form in forms)

    loaded, stored = (sum(elements(nodes) * t.bits / 8 for t, nodes in each.items()) for each in _by_tensor(work))
    return loaded * variant.rereads + stored


def busiest_sm(step: Step, variant: Variant, kernel: Kernel, sizes: Sizes, target: Target) -> Load:
    """Blocks go in order to the least loaded SM. Each multiplies a whole tile, but moves only what exists."""
    tiling, demand = variant.tiling, launch_demand(step, variant, kernel, sizes)
    count, slots = tiling.tiles.evaluate(sizes), target.resident_clusters(variant.cluster)
    whole = isinstance(variant, LoopVariant) and not variant.has_regions  # Its tiling says nothing of who reads what.
    flops = 0.0 if not variant.multiplier or variant.multiplier.is_fma else _tile_flops(variant, demand.flops, sizes)

    parts = step.parts(variant)
    further = {side.group: side.group.extent.evaluate(sizes) / tiling.splits for side in variant.further_terms}

    @cache
    def moved(lengths: tuple[int, ...], number: int = 0) -> float:
        (own, part), terms = parts[number], [tiling.terms_at(sizes)] if tiling.reduced else []
        return block_bytes(own.work, part, dict(zip(part.tiling.groups, [*lengths, *terms], strict=True)) | further)

    if whole or count > _MOST_FOLLOWED:
        each, waves = demand.bytes / count if whole else moved(tuple(variant.lengths(sizes))), -(-count // slots)
        return Load(round(waves * each), round(waves * flops))
    loads = [(0.0, 0.0)] * min(slots, count)  # A heap, in which flops outrank bytes.
    for block in range(count):
        number = next(n for n, (_, part) in enumerate(parts) if part.tiling.has(block, sizes))
        own = moved(tuple(map(len, parts[number][1].tiling.region(block, sizes))), number)
        heapreplace(loads, (loads[0][0] + flops, loads[0][1] + own))
    return Load(*map(round, max(loads)[::-1]))


def _tile_flops(variant: Variant, flops: int, sizes: Sizes) -> float:
    """A block's share of a launch's, with the padding of its tile and of its last k-tile."""
    tiling = variant.tiling
    assert tiling.reduced
    padded = prod(side.span for side in tiling.sides) * -(-tiling.terms_at(sizes) // tiling.reduced.tile)
    groups = [part.tiling.groups for part in variant.parts or [variant]]
    terms = sum(prod(int(group.extent.evaluate(sizes)) for group in own) for own in groups) / tiling.splits
    return flops / max(terms, 1) * padded * tiling.reduced.tile / variant.cluster


def _by_tensor(work: Work) -> list[dict[Tensor, list[Read]]]:
    """Those that are read, and those that are written."""
    sides = work.all_reads, [store.element for store in work.stores]
    return [{node.tensor: [each for each in nodes if each.tensor == node.tensor] for node in nodes} for nodes in sides]
