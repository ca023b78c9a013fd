"""One launch for products that share an operand. Each part is planned on its own, and all take one schedule."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain, islice

from kernwright.errors import SpecError, spec_error
from kernwright.ir.tensor import Sizes
from kernwright.kernels.gemm.contraction import Contraction, recognise
from kernwright.kernels.gemm.portable import PortableVariant
from kernwright.kernels.gemm.variant import GemmVariant, Planner, StoreLimit
from kernwright.plan.parts import end_to_end
from kernwright.plan.request import Request
from kernwright.plan.work import JointWork
from kernwright.tiles.search import Choice
from kernwright.tiles.shapes import Extents, JointExtents

_MOST_TRIED = 8  # Schedules.


def contractions(request: Request) -> list[Contraction]:
    """One for each part of the step. Each has the sizes of all together, which are what a schedule must suit."""
    if not isinstance(request.work, JointWork):
        return [recognise(request)]
    found = [recognise(replace(request, work=part)) for part in request.work.parts]
    return [replace(each, typical=sizes_at(found, request.assumptions.typical), is_part=True) for each in found]


def sizes_at(parts: Sequence[Contraction], sizes: Sizes) -> Extents:
    first, *others = (each.sizes_at(sizes) for each in parts)
    return (
        JointExtents.of([first, *others], by_rows={*parts[0].rows.axes} != {*parts[1].rows.axes}) if others else first
    )


def leading(parts: Sequence[Contraction]) -> Contraction:
    """The part whose epilogue asks most of a schedule."""
    return max(parts, key=lambda part: part.epilogue_instructions + part.vector_bytes)


def plan(request: Request, planner: Planner, parts: Sequence[Contraction]) -> GemmVariant:
    """`planner` has ranked the schedules of the leading part."""
    if len(parts) == 1:
        return planner.plan()
    planners = [planner.for_part(part) for part in parts]
    alike = ([each.like(choice) for each in planners] for choice in planner.choices)
    for choices in islice((list(filter(None, own)) for own in alike if all(own)), _MOST_TRIED):
        if variants := _with_one_main_loop(planners, choices):
            return _joined(request, variants, variants[parts.index(leading(parts))])
    raise _refusal(request)


def _with_one_main_loop(planners: list[Planner], choices: list[Choice]) -> list[GemmVariant]:
    """Empty if the parts cannot agree on one, as where their operands' conversions take K in other orders."""
    stages, limit = min(choice.stages for choice in choices), None
    while True:
        names, pairs = set[str](), zip(planners, choices, strict=True)
        variants = [each.plan_part(choice._replace(stages=stages), names, limit) for each, choice in pairs]
        if len({each.main_loop for each in variants}) == 1:
            return variants
        if (tighter := _common_limit(variants)) == limit:
            return []
        limit = tighter


def _common_limit(variants: list[GemmVariant]) -> StoreLimit:
    """The narrowest way in which any part stores, which the others can follow."""
    staged = [each for each in variants if each.route.staged]
    return StoreLimit(min(each.epilogue.vec_size for each in staged or variants), bool(staged))


def _joined(request: Request, variants: list[GemmVariant], costliest: GemmVariant) -> GemmVariant:
    first = variants[0]
    along = -2 if {*first.tiling.groups[-3].axes} != {*variants[1].tiling.groups[-3].axes} else -1
    shared = {_shared(each, along) for each in variants}
    packs = {step.work.stores: step for each in variants for step in each.before}
    packed = [store.element.tensor.name for stores in packs for store in stores]
    if None in shared or len(shared) > 1 or len(set(packed)) < len(packed):
        raise _refusal(request)
    tilings = end_to_end([each.tiling for each in variants], along)
    source = next(each.access.element for each in first.operands if each.side != first.tiling.sides[along])
    groups = ", ".join(str(each.tiling.sides[along].group) for each in variants)
    return replace(
        max(variants, key=lambda each: each.result_bytes),
        parts=tuple(replace(each, tiling=tiling) for each, tiling in zip(variants, tilings, strict=True)),
        tiling=tilings[0].whole,
        work=JointWork.of([each.work for each in variants if each.work]),
        bulk_stores=tuple(chain(*(each.bulk_stores for each in variants))),
        before=(*packs.values(),),
        after=tuple(chain(*(each.after for each in variants))),
        scratch=(*{buffer.tensor: buffer for each in variants for buffer in each.scratch}.values(),),
        costs=costliest.costs,
        reasons=(
            f"{len(variants)} parts share {source.tensor.name} and a main loop, with tiles along {groups}",
            *first.reasons,
        ),
    )


def _shared(variant: GemmVariant, along: int) -> Hashable:
    """What every part must have. None where cp.async could not take its own operands in even steps along K."""
    side, k = variant.tiling.sides[along], variant.ring_side.group
    own = [each.access for each in variant.operands if each.side == side]
    is_uneven = any(each.mask or each.offset.data or each.offset.stride(k.symbol) is None for each in own)
    if is_uneven and isinstance(variant, PortableVariant):
        return None
    groups = (group for group in variant.tiling.groups if group is not side.group)
    return *groups, *(each.access.element for each in variant.operands if each.side != side)


def _refusal(request: Request) -> SpecError:
    """The planner then gives each part a launch."""
    return spec_error(request.work.place, "these products cannot share a main loop", "give each a kernel of its own")
