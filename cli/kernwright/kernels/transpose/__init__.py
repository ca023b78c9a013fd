"""Layout transforms: one tensor read through an index map, with any elementwise epilogue. There are three kernels.

An untiled copy, which is a map, where neighbouring threads' 16-byte accesses already meet on both sides. Patches,
where the two sides' contiguous runs are aligned and lie along different axes. The general permutation, otherwise.
"""

from collections.abc import Callable
from dataclasses import replace

from kernwright.ir.expr import Read, gathers
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import product
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.transpose import code, patches
from kernwright.kernels.transpose.permute import Layout, PermutePlanner
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Pins, Variant
from kernwright.plan.tiling import Group, divisions, flatten
from kernwright.plan.transfer import LINE_BYTES, Transfers
from kernwright.plan.work import Work, free_axes

__all__ = ["candidates", "code", "plan", "source_of"]

UNTILED = [1, 1]
_MOST_CANDIDATES = 8
_CACHED_BYTES = 16 * 1024  # A smaller operand stays in L1, in whatever order it is read.
_LEAST_LINE_USE = 0.7
_MOST_DIVISIONS = 7  # For each access; twice as costly where they may be 64-bit.


def source_of(work: Work, kernel: Kernel) -> Read | None:
    """The read to plan around: a large one that lies across the output, or the one that has every other's axes."""
    if crossing := patches.recognise(work, kernel):
        node = crossing.elements[0]
        elements = product(axis.extent for axis in free_axes(node, work.axes)).evaluate(kernel.typical_sizes[-1])
        if work.spans(node) or elements * node.dtype.bytes > _CACHED_BYTES:
            return node
    if gathers(*work.values):
        return None
    used = {axis for node in work.elementwise_reads for axis in free_axes(node, work.axes)}
    found = [node for node in work.elementwise_reads if set(free_axes(node, work.axes)) == used]
    return found[0] if len(found) == 1 and used else None


def plan(request: Request, plan_map: Callable[[Request], Variant]) -> Variant:
    def untiled(reason: str) -> Variant:
        variant = plan_map(replace(request, pins={key: pin for key, pin in request.pins.items() if key != "tile"}))
        reasons = (f"untiled: {request.why('tile', reason)}", *variant.reasons)
        return replace(variant, pins={**variant.pins, "tile": UNTILED}, reasons=reasons)

    source = source_of(request.work, request.kernel)
    assert source
    tile, threads = request.pinned("tile"), request.pinned("threads", 1)
    needs_permute = threads != power_of_two_above(threads)
    if _lacks_segments(request, source) and tile != UNTILED:
        if not needs_permute and patches.suits(request, at_any_width=True):
            return patches.plan(request)
        rows = "rows that data selects" if source.data or request.work.scatters else "rows of four-bit elements"
        if tile:
            raise request.refuse("tile", f"{rows} need patches, and these do not suit", UNTILED)
        return untiled(f"the {rows} are too short for patches")
    if tile == UNTILED or (not tile and not needs_permute and _streams_well(request, source)):
        return untiled("both sides are already contiguous")
    if not needs_permute and patches.suits(request):
        return patches.plan(request)
    permute = PermutePlanner(request, source)
    could_be_patches = patches.suits(request, at_any_width=True)
    ranked = permute.ranked() if could_be_patches or not tile else []
    if could_be_patches and not ranked:
        return patches.plan(request)
    if tile or ranked:
        return permute.plan(_pinned_layout(request, permute) if tile else permute.best(ranked))
    return untiled("no tile would give wider accesses")


def candidates(request: Request) -> list[Pins]:
    """Schedules that are worth timing, the likeliest first."""
    source = source_of(request.work, request.kernel)
    assert source
    tiles = (
        []
        if _lacks_segments(request, source) or patches.suits(request)
        else [layout.lengths for layout in PermutePlanner(request, source).ranked()]
    )
    if not tiles and patches.suits(request, at_any_width=True):
        tiles = patches.ranked_tiles(request)
    found = [list(tile) for tile in tiles[:_MOST_CANDIDATES]]
    found.insert(0 if not _lacks_segments(request, source) and _streams_well(request, source) else len(found), UNTILED)
    return [{"tile": tile} for tile in found]


def _lacks_segments(request: Request, source: Read) -> bool:
    """Those are found before any load, and are copied as they lie in memory."""
    is_packed = any(node.tensor.is_packed for node in request.work.elementwise_reads)
    return bool(source.data or request.work.scatters or is_packed)


def _pinned_layout(request: Request, permute: PermutePlanner) -> Layout:
    def fits(lengths: list[int]) -> bool:
        return permute.layout((lengths[0], lengths[1])).shared_bytes(1) <= PORTABLE_SHARED_BYTES

    tile = request.pinned("tile")
    nearest = [max(side, 2) for side in tile]
    while max(nearest) > 2 and not fits(nearest):
        nearest[nearest.index(max(nearest))] = max(max(nearest) * 7 // 8, 2)
    if nearest != tile or not fits(tile):
        reason = "both sides are at least 2, or both are 1 for no tile; and a tile fits in 99 KiB"
        raise request.refuse("tile", reason, nearest if fits(nearest) else UNTILED)
    return permute.layout((tile[0], tile[1]))


def _streams_well(request: Request, source: Read) -> bool:
    """Whether an untiled warp makes the widest accesses, and uses most of each cache line that it touches."""
    group = Group("element", request.work.axes)
    transfers = Transfers(request.work, request.kernel, [group], request.assumptions)
    elements = [source, *(element for element, _ in request.work.stores)]
    vec_size = VECTOR_BYTES // max(element.dtype.bytes for element in elements)
    if not free_axes(source, group.axes[-1:]) and request.typical(group.axes[-1].extent) % vec_size == 0:
        elements.remove(source)  # One element serves a whole vector.
    if any(transfers.width(element, group, vec_size) < vec_size for element in elements):
        return False
    count = sum(divisions(element.offset, [group]) for element in elements)
    if count * (2 if group.extent.names else 1) > _MOST_DIVISIONS:
        return False
    positions = range(0, min(32 * vec_size, request.typical(group.extent)), vec_size)
    for element in elements:
        offset = flatten(element.offset, [group])
        places = {offset.evaluate({**request.assumptions.typical, group.symbol: at}) for at in positions}
        lines = {place * element.dtype.bytes // LINE_BYTES for place in places}
        if len(places) * vec_size * element.dtype.bytes < _LEAST_LINE_USE * LINE_BYTES * (len(lines) - 1):
            return False
    return True
