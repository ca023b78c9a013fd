"""Shapes for other sizes than the typical ones, from searches that share their work."""

from collections.abc import Iterator, Sequence
from functools import cache

from kernwright.kernels.gemm import hopper, hopper_converting, parts, routed
from kernwright.kernels.gemm.converting import portable_planner
from kernwright.kernels.gemm.hopper import HopperPlanner
from kernwright.kernels.gemm.hopper_shapes import swaps
from kernwright.kernels.gemm.variant import Planner
from kernwright.plan.request import Request
from kernwright.plan.sketches import Point, Sketch, Sketcher
from kernwright.tiles.search import Choice, Search

_NEAR = 1.2  # A shape that is this much slower than the best at one point may still serve its neighbours better.
_SHORTLIST = 4  # From one search.
_BRIEF_US = 8  # In a shorter launch than this, the portable kernel's quick start may beat Hopper's.
_PINS = "tile", "warps", "cluster", "split_k"

_Way = bool | None  # Whether Hopper's kernel swaps the operands; None for the portable kernel.


def sketcher(request: Request, points: Sequence[Point]) -> Sketcher | None:
    """None where operands are packed, since whether that pays depends on the sizes."""
    request = routed.by_expert(request)
    contractions = parts.contractions(request)
    leading = parts.leading(contractions)
    has_wgmma = hopper.is_wanted(request, leading)
    plain = [(parts.sizes_at(contractions, at), moved) for at, moved in points]
    swapped = [(sizes.transposed(), moved) for sizes, moved in plain]
    seen = set[object]()

    converting = hopper_converting.planner(request, leading) if has_wgmma else None
    converting = converting if converting and converting.choices else None

    @cache
    def planner(way: _Way) -> Planner:
        return portable_planner(request, leading) if way is None else converting or HopperPlanner(request, leading, way)

    def ranked(way: _Way, number: int) -> list[tuple[Choice, Search, _Way]]:
        search = planner(way).search.at(*(swapped if way else plain)[number])
        return [] if planner(way).packs else [(choice, search, way) for choice in search.ranked(_SHORTLIST)]

    def sketches(number: int) -> Iterator[Sketch]:
        sizes, found = plain[number][0], list[tuple[Choice, Search, _Way]]()
        for is_swapped in [converting.is_swapped] if converting else swaps(request, sizes) if has_wgmma else ():
            found += [] if found and hopper.is_decoding(sizes) else ranked(is_swapped, number)
        may_win = found and (found[0][0].microseconds < _BRIEF_US or (converting and hopper.is_decoding(sizes)))
        if not has_wgmma or (may_win and not request.pins):
            found += ranked(None, number)
        least = min((choice.microseconds for choice, _, _ in found), default=0)
        for choice, search, way in found:
            if choice.microseconds <= _NEAR * least and (way, *choice[1:4]) not in seen:
                seen.add((way, *choice[1:4]))
                pins = {key: value for key, value in search.pins(choice).items() if key in _PINS}
                pins |= {"unroll": True} if has_wgmma and way is None else {}  # That asks for the portable kernel.
                yield Sketch(pins, search.times(choice, swapped if way else plain))

    return None if planner(False if has_wgmma else None).packs else sketches
