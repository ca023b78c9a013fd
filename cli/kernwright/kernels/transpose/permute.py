"""Any layout transform with long enough contiguous runs, however short its axes or odd its strides.

Memory is touched only through aligned 16-byte chunks, and the elements change places in shared memory.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import gcd, prod

from kernwright.ir.expr import Read
from kernwright.ir.targets import PORTABLE_SHARED_BYTES, SECTOR_BYTES, WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.transpose.lanes import Lanes, choose_lanes, conflict_ratio
from kernwright.kernels.transpose.tile_shapes import TileShape, TileShapes
from kernwright.plan.request import Request
from kernwright.plan.steps import Variant
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Epilogue, Transfers
from kernwright.plan.work import with_sizes
from kernwright.tiles.registers import vector_registers
from kernwright.tiles.segments import Segments, end_to_end, find_segments

Lengths = tuple[int, int]  # Of a tile's runs in the output and in the input.

_SHARED_BYTES = 40 * 1024  # Before padding. Four such blocks fit on an A100's SM.
_SHARED_BYTES_OF_BYTES = 44 * 1024  # Three. Bytes are bound by instructions, of which a larger tile takes fewer.
_MOST_HALO_BYTES = 48
_SHORT_BYTES = 64
_LEAST_TILE_BYTES = 8192  # Read and written. A block with less to do is not worth its start.
_LEAST_SEGMENT_BYTES = 24  # Below this, chunks gain nothing on single elements.
_MOST_UNROLLED_ELEMENTS = 256
_RESULT_REGISTERS = 24
_SM_THREADS = 1152
_MOST_DEALT, _NEARLY_AS_GOOD = 6, 1.1  # The tiles that are tried for their bank conflicts, and their costs.
_MOST_CONFLICTS = 1.18
# The cost model's overheads, as bytes of traffic.
_BLOCK_COST = 2048
_SEGMENT_COST = 24


@dataclass(frozen=True, kw_only=True)
class PermuteVariant(Variant):
    template = "transpose/permute.cu.j2"

    sources: tuple[Segments, ...]
    results: tuple[Segments, ...]
    lanes: Lanes
    step_order: tuple[Side, ...]  # The sides along which a thread steps, the fastest first.
    batch_steps: int  # The steps whose results a thread holds in registers at once.

    def reads_along(self, side: Side) -> bool:
        return any(side in tile.strides for tile in self.sources)


@dataclass(frozen=True)
class Layout:
    """Where a tile's elements lie in each tensor."""

    lengths: Lengths
    sides: tuple[Side, ...]
    sources: tuple[Segments, ...]
    results: tuple[Segments, ...]

    @property
    def tiles(self) -> tuple[Segments, ...]:
        return self.sources + self.results

    def shared_bytes(self, stages: int) -> int:
        return sum(tile.shared_bytes * (stages if tile.is_read else 1) for tile in self.tiles)


class PermutePlanner:
    def __init__(self, request: Request, source: Read) -> None:
        self._sizes = request.work.stores[0].element.dtype.bytes, source.dtype.bytes
        # A run can take several axes only if their extents are known, so short ones are taken to be typical.
        short = _SHORT_BYTES // self._sizes[0], _SHORT_BYTES // self._sizes[1]
        self._fixed = values = request.assumptions.fixable(TileShapes(request, source).short_sizes(short))
        self._source = with_sizes(source, values)
        self._request = replace(request, work=request.work.with_sizes(values))
        self._shapes = TileShapes(self._request, self._source)
        self._elements = request.typical(Group("", request.work.axes).extent)
        self._enough_blocks = min(2 * request.target.sms, self._elements * sum(self._sizes) // _LEAST_TILE_BYTES + 1)
        self._stages: int = request.pinned("stages", 1)
        self._dealt: dict[Layout, tuple[Lanes, list[Segments]]] = {}
        self._shared_bytes = _SHARED_BYTES_OF_BYTES if self._sizes == (1, 1) else _SHARED_BYTES

    def ranked(self) -> list[Layout]:
        """The tiles that are worth a try, the likeliest first."""
        area = self._shared_bytes // sum(self._sizes)
        powers = [[2**n // size for n in range(5, 15)] for size in self._sizes]
        shapes = {(first, second): self._shapes.shape((first, second)) for first, second in product(*powers)}
        areas = {lengths: prod(side.tile for side in shape.sides) for lengths, shape in shapes.items()}
        # Small tiles serve only to keep every SM busy, or to make room for several stages or tensors.
        share = area // max(self._stages, len(self._request.work.stores), len(self._request.work.elementwise_reads) - 2)
        least = min(share // 3, self._elements // (4 * self._enough_blocks), max(areas.values()))
        found: dict[tuple[Side, ...], Layout] = {}
        for lengths, shape in shapes.items():
            if least <= areas[lengths] <= 2 * area:
                lengths = self._balanced(shape, 0, lengths[0]), self._balanced(shape, 1, lengths[1])
                sides = self._shapes.shape(lengths).sides
                if sides not in found and prod(side.tile for side in sides) <= area:
                    found[sides] = self.layout(lengths)
        budget = min(self._shared_bytes * self._stages, PORTABLE_SHARED_BYTES)
        fitting = [each for each in found.values() if each.shared_bytes(self._stages) <= budget]
        return sorted(filter(self._is_worthwhile, fitting), key=self._cost)

    def _balanced(self, shape: TileShape, run: int, length: int) -> int:
        """A run's length, shortened so that the last tile is as full as the others and segments stay aligned."""
        if not (end := shape.ends[run]) or end[1].is_whole or end[1].tile != -(-length // end[0]):
            return length
        before, side = end
        extent, size = self._request.typical(side.group.extent), before * self._sizes[run]
        boundary = VECTOR_BYTES if extent * size % VECTOR_BYTES else SECTOR_BYTES  # Odd rows keep to no sector anyway.
        unit = WARP if run == 1 and before == 1 and side.tile >= 2 * WARP else boundary // gcd(boundary, size)
        tile = side.tile if side.group.extent.names else -(-extent // -(-extent // side.tile))
        return before * (tile + -tile % unit if unit <= side.tile + 1 else tile)

    def layout(self, lengths: Lengths) -> Layout:
        sides = self._shapes.shape(lengths).sides
        found = self._layout(lengths, sides)
        result, *others = found.results
        if others or not result.is_shifted or not result.inner or any(tile.is_exclusive for tile in found.sources):
            return found
        side, stride = result.inner[-1]
        halo = -(-result.access.width // stride)
        if side.is_whole or halo * stride * result.element_bytes > _MOST_HALO_BYTES or 4 * halo > side.tile:
            return found
        return self._layout(lengths, tuple(each._replace(halo=halo) if each == side else each for each in sides))

    def _layout(self, lengths: Lengths, sides: tuple[Side, ...]) -> Layout:
        work, assumptions = self._request.work, self._request.assumptions
        transfers = Transfers(work, self._request.kernel, [side.group for side in sides], assumptions)
        written = {(element.offset, element.dtype.bytes) for element, _ in work.stores}

        def segments(element: Read, is_read: bool) -> Segments:
            access = transfers.unaligned(element, VECTOR_BYTES // element.dtype.bytes)
            may_be_written = (element.offset, element.dtype.bytes) in written
            may_be_written |= self._request.kernel.has_strided_outputs and not element.tensor.is_dense
            return find_segments(access, sides, assumptions, is_read, may_be_written)

        results = tuple(segments(element, False) for element, _ in work.stores)
        return Layout(lengths, sides, tuple(segments(node, True) for node in work.plain_reads), results)

    def _is_worthwhile(self, layout: Layout) -> bool:
        copied = [tile for tile in layout.tiles if tile.access.element is self._source or not tile.is_read]
        return all(tile.length * tile.element_bytes >= _LEAST_SEGMENT_BYTES for tile in copied)

    def _cost(self, layout: Layout) -> float:
        """An estimate, good only for ranking tiles, of the traffic that the whole launch is worth."""
        cost: float = _BLOCK_COST
        for tile in layout.tiles:
            ends = _SEGMENT_COST + SECTOR_BYTES * tile.is_shifted
            peeled = SECTOR_BYTES * tile.access.width.bit_length() * (tile.is_shifted and not tile.is_read)
            sharing = prod(self._request.typical(side.blocks) for side in layout.sides if side.halo)
            cost += tile.count * (tile.length * tile.element_bytes + ends + peeled / sharing)
        blocks = self._request.typical(Tiling(layout.sides).blocks)
        return float(cost * blocks / min(blocks / self._enough_blocks, 1) ** 0.6)

    def _order(self, layout: Layout) -> list[Side]:
        """The sides as the input lies, the fastest first."""
        source = next(tile for tile in layout.sources if tile.access.element is self._source)
        return list(dict.fromkeys([*source.strides, *layout.results[0].strides]))

    def _lanes(self, layout: Layout) -> tuple[Lanes, list[Segments]]:
        if layout not in self._dealt:
            self._dealt[layout] = choose_lanes(layout.tiles, self._order(layout), self._request.threads_in_warps())
        return self._dealt[layout]

    def best(self, ranked: list[Layout]) -> Layout:
        """The first, unless no padding frees it of bank conflicts and one that is nearly as good has fewer."""
        most = _NEARLY_AS_GOOD * self._cost(ranked[0])
        ratios: dict[Layout, float] = {}
        for layout in (each for each in ranked[:_MOST_DEALT] if self._cost(each) <= most):
            ratios[layout] = conflict_ratio(*self._lanes(layout))
            if ratios[layout] <= _MOST_CONFLICTS:
                break
        return min(ratios, key=ratios.__getitem__)

    def plan(self, layout: Layout) -> PermuteVariant:
        request = self._request
        request.assumptions.fix(self._fixed)
        if request.stages(1, layout.shared_bytes(1) - layout.shared_bytes(0), layout.shared_bytes(0)) > 1:
            *others, last = layout.sides
            layout = self._layout(layout.lengths, (*others, last._replace(iterations=2 * self._stages)))
        for tile in (tile for tile in layout.tiles if not tile.is_shifted):
            request.assumptions.grant(tile.access.element.tensor, tile.access.width, tile.multiples(layout.sides))
        order, pinned_threads = self._order(layout), request.threads_in_warps()
        lanes, tiles = self._lanes(layout)
        count = len(layout.sources)
        padded = replace(layout, sources=tuple(tiles[:count]), results=tuple(tiles[count:]))
        if padded.shared_bytes(self._stages) > PORTABLE_SHARED_BYTES:
            padded = layout
        threads = pinned_threads or WARP * lanes.warps
        unroll = bool(request.pinned("unroll", prod(side.reach for side in order) <= _MOST_UNROLLED_ELEMENTS * threads))
        registers = sum(vector_registers(tile.element_bytes, lanes.vec_size, lanes.vec_size) for tile in layout.results)
        batches = -(-lanes.total_steps // max(_RESULT_REGISTERS // registers, 1))
        stores = zip((tile.access for tile in layout.results), request.work.values, strict=True)
        shape = " x ".join(f"{side.tile} of {side.group}" for side in reversed(order))
        why = request.why("tile", "the least traffic by the cost model")
        pins = {"tile": list(layout.lengths), "stages": self._stages, "unroll": unroll}
        return PermuteVariant(
            tiling=Tiling(layout.sides),
            threads=threads,
            stages=self._stages,
            stage_bytes=sum(tile.shared_bytes for tile in padded.sources),
            result_bytes=sum(tile.shared_bytes for tile in padded.results),
            unroll=unroll,
            blocks_per_sm=max(min(_SM_THREADS // threads, 4), 1),  # Aiming at more than fit, ptxas may spill.
            staged=tuple(tile.access for tile in layout.sources),
            epilogue=Epilogue(lanes.vec_size, (), tuple(stores)),
            sources=end_to_end(padded.sources),
            results=end_to_end(padded.results),
            lanes=lanes,
            step_order=tuple(sorted(order, key=lanes.overshoots)),
            batch_steps=-(-lanes.total_steps // batches),
            pins=pins | ({"threads": threads} if pinned_threads else {}),
            reasons=(
                f"tile {list(layout.lengths)}, as {shape}: {why}",
                *map(_describe, layout.tiles),
                f"threads rearrange it in shared memory, in vectors of {lanes.vec_size}: the fewest bank conflicts",
                request.explain_stages(self._stages, "an SM's other blocks hide the latency"),
            ),
        )


def _describe(tile: Segments) -> str:
    how = "aligned"
    if tile.is_shifted:
        how = "read with their neighbours" if tile.is_read else "taken to a boundary" if tile.halo_side else "peeled"
        how = f"their ends {how}"
    segments = f"{tile.count} segment{'s' * (tile.count > 1)} of {tile.length * tile.element_bytes} bytes"
    return f"{tile.access.element.tensor.name}: {segments}, {how}"
