"""Shapes for other sizes than the typical ones, from searches that share their work."""

from collections.abc import Iterator, Sequence

from kernwright.kernels.gemm import hopper, parts
from kernwright.kernels.gemm.hopper import HopperPlanner
from kernwright.kernels.gemm.hopper_shapes import swaps
from kernwright.kernels.gemm.portable import PortablePlanner
from kernwright.kernels.gemm.variant import Planner
from kernwright.plan.request import Request
from kernwright.plan.sketches import Point, Sketch, Sketcher

_NEAR = 1.2  # A shape that is this much slower than the best at one point may still serve its neighbours better.
_SHORTLIST = 4  # From one search.
_PINS = "tile", "warps", "cluster", "split_k"


def sketcher(request: Request, points: Sequence[Point]) -> Sketcher | None:
    """None where operands are packed, since whether that pays depends on the sizes."""
    contractions = parts.contractions(request)
    leading, planners = parts.leading(contractions), dict[bool, Planner]()
    if has_wgmma := hopper.is_wanted(request, leading):
        planners = {is_swapped: HopperPlanner(request, leading, is_swapped) for is_swapped in (False, True)}
    else:
        planners = {False: PortablePlanner(request, leading)}
    if any(planner.packs for planner in planners.values()):
        return None
    plain = [(parts.sizes_at(contractions, at), moved) for at, moved in points]
    extents = {False: plain, True: [(sizes.transposed(), moved) for sizes, moved in plain]}
    seen = set[object]()

    def sketches(number: int) -> Iterator[Sketch]:
        ways = swaps(request, plain[number][0]) if has_wgmma else [False]
        searches = {way: planners[way].search.at(*extents[way][number]) for way in ways}
        ranked = [(choice, way) for way, search in searches.items() for choice in search.ranked(_SHORTLIST)]
        least = min((choice.microseconds for choice, _ in ranked), default=0)
        for choice, way in ranked:
            if choice.microseconds <= _NEAR * least and (way, *choice[1:4]) not in seen:
                seen.add((way, *choice[1:4]))
                pins = {key: value for key, value in searches[way].pins(choice).items() if key in _PINS}
                yield Sketch(pins, searches[way].times(choice, extents[way]))

    return sketches
