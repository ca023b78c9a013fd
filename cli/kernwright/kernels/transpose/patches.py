"""For an input and an output with aligned contiguous runs along different axes: threads transpose patches in registers.

A tile's rows follow the output's contiguous axes, and its columns the input's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product as combinations
from math import prod

from kernwright.ir.expr import Axis, Read
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE, ZERO
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.ir.tensor import VECTOR_BYTES, Sizes
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Variant
from kernwright.plan.tiling import Group, Side, Tiling, divisions
from kernwright.plan.transfer import LINE_BYTES, Transfers, stage_bytes
from kernwright.plan.work import Work, by_stride
from kernwright.tiles.segments import CLAMPS, unfolded

_TILE_BYTES = 16 * 1024
_LONG_ENOUGH = 1024  # A group this long wastes little in its last tile, so it takes no further axis.
_MOST_STAGED = 4
_LEAST_RUN_BYTES = 64
_MOST_DIVISIONS = 4  # Patches repeat them for each access, where segments tabulate them.
_LEAST_USEFUL = 0.7  # The share of a tile, on average, that is inside the tensors.
_MOST_PATCH_COLUMNS = 8


@dataclass(frozen=True, kw_only=True)
class PatchVariant(Variant):
    template = "transpose/patches.cu.j2"

    patch_columns: int  # A thread transposes `epilogue.vec_size` rows by this many columns in registers.


@dataclass(frozen=True)
class Crossing:
    """The reads that are contiguous across the output's runs, and the groups that they suggest."""

    elements: tuple[Read, ...]
    batch: Group
    rows: Group
    columns: Group


def recognise(work: Work, kernel: Kernel) -> Crossing | None:
    typical, output = kernel.typical_sizes[-1], work.stores[0].element
    found: dict[Axis, list[Read]] = {}
    for node in work.elementwise_reads:
        offset = unfolded(node.offset, (*CLAMPS, "%"))
        contiguous = [axis for axis in work.axes if offset.stride(axis.name) in (ONE, -ONE)]
        if contiguous and work.axes[-1] not in contiguous and node.offset.stride(work.axes[-1].name) != ZERO:
            found.setdefault(contiguous[-1], []).append(node)
    if not found:
        return None
    inner, elements = max(found.items(), key=lambda item: sum(work.spans(node) for node in item[1]))
    source_order = (*(a for a in by_stride(work.axes, elements[0], typical) if a != inner), inner)
    rows, columns = _grow_groups(work.axes, output, source_order, elements[0], typical)
    batch = tuple(axis for axis in work.axes if axis not in rows + columns)

    elements.sort(key=work.spans, reverse=True)
    return Crossing(tuple(elements[:_MOST_STAGED]), Group("batch", batch), Group("row", rows), Group("column", columns))


def suits(request: Request, at_any_width: bool = False) -> bool:
    """Whether patches take this transform, and its pins; by default, with the widest accesses on both sides."""
    if not (crossing := recognise(request.work, request.kernel)):
        return False
    sides = [(crossing.elements[0], crossing.columns), *((node, crossing.rows) for node, _ in request.work.stores)]
    if any(request.typical(group.extent) * node.dtype.bytes < _LEAST_RUN_BYTES for node, group in sides):
        return False
    if not (tiles := ranked_tiles(request)) or not (at_any_width or _is_efficient(request, crossing, sides, tiles[0])):
        return False
    rows, columns = tile = request.pinned("tile", tiles[0])
    size = rows * columns * request.pinned("stages", 1) * sum(node.dtype.bytes for node in crossing.elements)
    return size <= PORTABLE_SHARED_BYTES and all(1 < side == power_of_two_above(side) for side in tile)


def _is_efficient(request: Request, crossing: Crossing, sides: list[tuple[Read, Group]], tile: Sequence[int]) -> bool:
    groups = crossing.batch, crossing.rows, crossing.columns
    transfers = Transfers(request.work, request.kernel, groups, request.assumptions)
    is_small = prod(request.typical(group.extent) for group in groups) <= 8 * request.target.sms * prod(tile)
    tile_bytes = prod(tile) * sum(node.dtype.bytes for node in crossing.elements) * request.pinned("stages", 1)
    return (
        all(transfers.width(node, group) * node.dtype.bytes == VECTOR_BYTES for node, group in sides)
        and sum(divisions(node.offset, groups[1:]) for node, _ in sides[:2]) <= _MOST_DIVISIONS
        and _useful(request, crossing, tile) >= _LEAST_USEFUL
        and (is_small or 4 * tile_bytes >= _TILE_BYTES)
    )


def _useful(request: Request, crossing: Crossing, tile: Sequence[int]) -> float:
    extents = [request.typical(group.extent) for group in (crossing.rows, crossing.columns)]
    return prod(extent / (extent + -extent % side) for extent, side in zip(extents, tile, strict=True))


def _grow_groups(
    output_order: tuple[Axis, ...], output: Read, source_order: tuple[Axis, ...], source: Read, typical: Sizes
) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """Lengthens each side's contiguous run by its next axis, the shorter side first, while one is free."""
    orders, groups = (output_order, source_order), [output_order[-1:], source_order[-1:]]

    def offer(side: int) -> tuple[bool, int, int] | None:
        """How keen a side is on its next axis; the least is the keenest."""
        free = orders[side][: -len(groups[side])]
        if not free or free[-1] in groups[1 - side]:
            return None
        longer = Group("", (free[-1], *groups[side][:1]))
        indices = frozenset(axis.name for axis in output_order)
        merges = [len(longer.runs(element.offset, indices)) == 1 for element in (output, source)]
        length = int(Group("", groups[side]).extent.evaluate(typical))
        is_wanted = all(merges) or (merges[side] and length < _LONG_ENOUGH)
        return (not all(merges), length, side) if is_wanted else None

    while offers := [found for side in (0, 1) if (found := offer(side))]:
        side = min(offers)[2]
        groups[side] = orders[side][-len(groups[side]) - 1 :]
    return groups[0], groups[1]


def plan(request: Request) -> PatchVariant:
    crossing = recognise(request.work, request.kernel)
    assert crossing
    batch, rows, columns = crossing.batch, crossing.rows, crossing.columns
    transfers = Transfers(request.work, request.kernel, [batch, rows, columns], request.assumptions)
    sizes = [element.dtype.bytes for element in crossing.elements]
    tile_rows, tile_columns = request.pinned("tile") or ranked_tiles(request)[0]

    staged = tuple(transfers.access(element, columns, min(tile_columns, VECTOR_BYTES)) for element in crossing.elements)
    epilogue = transfers.epilogue(rows, min(transfers.natural_vec_size(rows), tile_rows), crossing.elements)
    patch_columns = min(VECTOR_BYTES // max(sizes), _MOST_PATCH_COLUMNS, tile_columns)
    elements = tile_rows * tile_columns
    threads = request.threads(max(32, min(elements // (epilogue.vec_size * patch_columns), 256)))
    stages = request.stages(1, stage_bytes(staged, elements))
    unroll = request.unroll(max(elements // (access.width * threads) for access in staged))
    iterations = 1 if stages == 1 else power_of_two_above(2 * stages)
    why_tile = request.why("tile", "whole cache lines on both sides, with the least waste at the edges")
    return PatchVariant(
        tiling=Tiling((Side(batch, 1), Side(rows, tile_rows), Side(columns, tile_columns, iterations))),
        threads=threads,
        stages=stages,
        stage_bytes=stage_bytes(staged, elements),
        unroll=unroll,
        staged=staged,
        epilogue=epilogue,
        patch_columns=patch_columns,
        pins={"tile": [tile_rows, tile_columns], "threads": threads, "stages": stages, "unroll": unroll},
        reasons=(
            f"rows {rows} are contiguous in the output, and columns {columns} in the input; batch {batch}",
            f"tile {tile_rows}x{tile_columns}: {why_tile}",
            f"each thread transposes {epilogue.vec_size}x{patch_columns} elements in registers",
            request.explain_stages(stages, "an SM's other blocks hide the latency"),
        ),
    )


def ranked_tiles(request: Request) -> list[tuple[int, int]]:
    """The best first."""
    crossing = recognise(request.work, request.kernel)
    assert crossing
    bytes_per_element = sum(element.dtype.bytes for element in crossing.elements)
    batch, rows, columns = (request.typical(g.extent) for g in (crossing.batch, crossing.rows, crossing.columns))
    row_bytes, column_bytes = request.work.stores[0].element.dtype.bytes, crossing.elements[0].dtype.bytes
    budget = min(_TILE_BYTES, PORTABLE_SHARED_BYTES // min(request.pinned("stages", 1), 64))

    def merit(tile: tuple[int, int]) -> float:
        """The product of shares from 0 to 1, each for one way to lose bandwidth."""
        blocks = batch * -(-rows // tile[0]) * -(-columns // tile[1])
        elements = tile[0] * tile[1]
        useful = _useful(request, crossing, tile)
        runs = [min(tile[0], rows) * row_bytes, min(tile[1], columns) * column_bytes]
        lines = [min(run / LINE_BYTES, 1) ** 0.5 * min(run / LINE_BYTES, 2) ** 0.02 for run in runs]
        busy = min(blocks / (2 * request.target.sms), 1) ** 0.4
        size = elements * bytes_per_element / _TILE_BYTES
        return float(useful**0.5 * lines[0] * lines[1] * busy * min(size * 4, 1) ** 0.25 * size**0.01)

    sides = [[2**n for n in range(1, 13) if 2 ** (n - 1) < max(extent, 2)] for extent in (rows, columns)]
    # Sixteen threads read patches of bytes at once, and the swizzle keeps only eight apart in a column.
    most_rows = 8 * VECTOR_BYTES // row_bytes if column_bytes == 1 else max(sides[0])
    fitting = [(r, c) for r, c in combinations(*sides) if r * c * bytes_per_element <= budget and r <= most_rows]
    return sorted(fitting, key=merit, reverse=True)
