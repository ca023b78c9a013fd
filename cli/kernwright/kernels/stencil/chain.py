"""Chains of stencils: a block computes a tile of each in turn, and keeps all but the last in shared memory."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from kernwright.errors import spec_error
from kernwright.ir.expr import Read, reads, walk
from kernwright.ir.targets import PORTABLE_SHARED_BYTES, WARP
from kernwright.ir.tensor import VECTOR_BYTES, Tensor
from kernwright.kernels.stencil import chain_code, taps  # noqa: F401  The first registers the template's code.
from kernwright.kernels.stencil.alignment import Alignment
from kernwright.kernels.stencil.chain_variant import ChainVariant, Corner, LinkSource, PlacedTile, PlannedLink
from kernwright.kernels.stencil.chaining import Link, links_of, tiled_axes
from kernwright.kernels.stencil.taps import Earlier, Slide, Source, Tap
from kernwright.kernels.stencil.variant import HaloTile
from kernwright.kernels.stencil.weights import in_runs, steady_reads
from kernwright.plan.chains import ChainWork
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.tiles.costs import arithmetic_instructions
from kernwright.tiles.registers import MOST_REGISTERS, blocks_per_sm, vector_registers

_THREADS = 256
_MOST_VEC_SIZE = 8
_MOST_STEPS = 12  # In a strip.
_MOST_UNROLLED = 6000  # Instructions in one.
_BASE_REGISTERS = 32
_FEW_REGISTERS, _MANY_REGISTERS = 128, 170  # With the first, an SM has two blocks.
_ROOMY_BYTES = 44 * 1024  # With no ring, it is an SM's other blocks that hide the latency of a block's copies.
_STRIP_INSTRUCTIONS, _READ_INSTRUCTIONS, _BYTE_INSTRUCTIONS = 30, 8, 4  # The last for each that is copied.
# The sides of a tile that are tried, for each number of them.
_LENGTHS: dict[int, tuple[list[int], ...]] = {
    1: ([], [], [1024, 2048, 4096, 8192]),
    2: ([], [8, 16, 24, 32, 48, 64, 96], [32, 64, 128, 256, 512]),
    3: ([4, 6, 8, 12, 16], [4, 8, 12, 16, 24], [16, 32, 48, 64, 128]),
}

_Key = tuple[Tensor, tuple[Slide, ...]]


class _Region(NamedTuple):
    origin: Corner  # From the block's first output.
    size: Corner
    steps: int = 1


class _Layout(NamedTuple):
    regions: list[_Region]  # What each link computes.
    tiles: dict[_Key, tuple[HaloTile, Corner]]
    shared_bytes: int
    instructions: float  # Of a block, with its idle threads.


def plan(request: Request) -> ChainVariant:
    return _Planner(request).plan()


def _corner(values: Iterator[int]) -> Corner:
    planes, lines, elements = values
    return planes, lines, elements


class _Planner:
    def __init__(self, request: Request) -> None:
        work = request.work
        assert isinstance(work, ChainWork)
        self._request, self._work, self._alignment = request, work, Alignment(request)
        self._links = links_of([*work.links, work], request.kernel)
        self._tiled = tiled_axes(self._links)
        plane, line, _ = self._axes = (None, None, *self._tiled)[-3:]
        self._along = 0 if plane else 1  # The side that strips lie along.
        self._roles = (self._axes[self._along], line if plane else None, self._tiled[-1])
        roles = zip(("plane", "line", "element"), self._axes, strict=True)
        self._groups = [Group(role, (axis,) if axis else ()) for role, axis in roles]
        self._batch = Group("batch", tuple(axis for axis in work.axes if axis not in self._tiled))
        self._transfers = Transfers(work, request.kernel, [self._batch, *self._groups], request.assumptions)
        self._sources: dict[_Key, Source] = {}  # Each with the taps of every link.
        for source in (each for link in self._links for each in link.sources):
            known = self._sources.get(key := (source.tensor, source.slides))
            self._sources[key] = replace(source, taps=known.taps + source.taps) if known else source
        self._kept = [link.stores[0].element.tensor for link in work.links]
        self._values = [
            taps.with_other_edges(taps.retimed(*link, self._roles), link.work.ranges(request.kernel))
            for link in self._links
        ]
        steady = (
            steady_reads(reads(*values), self._tiled, link.work.ranges(request.kernel))
            for link, values in zip(self._links, self._values, strict=True)
        )
        self._weights = list(in_runs((node for nodes in steady for node in nodes), self._transfers))
        self._nodes = [list(walk(*values)) for values in self._values]
        self._instructions = [arithmetic_instructions(values) for values in self._values]
        self._vec_sizes = [self._choose_vec_size(number) for number in range(len(self._links))]
        self._staged_stores = self._alignment.staged_stores(self._transfers, self._groups[2], self._vec_sizes[-1])

    def _registers(self, number: int, vec_size: int) -> int:
        """Of one link. A strip is unrolled whole, so it carries only what its own outputs need."""
        nodes, warm_up = self._nodes[number], self._warm_up(self._links[number]) or 1
        carried = sum(vector_registers(node.dtype.bytes, vec_size) for node in nodes if isinstance(node, Earlier))
        rows: dict[tuple[int, int], list[int]] = {}
        for tap in (node for node in nodes if isinstance(node, Tap)):
            rows.setdefault((tap.source, tap.row), []).append(tap.column)
        arriving = sum(max(own) - min(own) + vec_size for own in rows.values())
        fixed = sum(vector_registers(node.dtype.bytes, 1) for node in nodes if isinstance(node, Read))
        return _BASE_REGISTERS + carried * min(_MOST_STEPS, warm_up) // warm_up + arriving + fixed

    def _choose_vec_size(self, number: int) -> int:
        """One store's; or one read's, where a stencil along the row alone shares the unpacking of narrow elements."""
        link = self._links[number]
        vec_size = min(*(element.tensor.widest for element, _ in link.work.stores), _MOST_VEC_SIZE)
        if link.work is not self._work and link.sources and not self._warm_up(link):
            vec_size = max(vec_size, min(source.tensor.widest for source in link.sources))
        while vec_size > 2 and self._registers(number, vec_size) > (
            _FEW_REGISTERS if vec_size > 4 else _MANY_REGISTERS
        ):
            vec_size //= 2
        return vec_size

    def _warm_up(self, link: Link) -> int:
        return max((source.warm_up(self._roles[0]) for source in link.sources), default=0)

    def _sizes(self) -> Iterator[Corner]:
        """Of a block's outputs. The last is a whole number of any tensor's vectors."""

        def even(group: Group, most: int, unit: int) -> int:
            extent = self._request.typical(group.extent)
            length = -(-extent // -(-extent // most))
            return length + -length % unit

        sides = zip(self._groups, _LENGTHS[len(self._tiled)], (2, 4, VECTOR_BYTES), strict=True)
        found = (sorted({even(group, most, unit) for most in own}) or [1] for group, own, unit in sides)
        return (_corner(iter(each)) for each in product(*found))

    def _strips(self, number: int, origin: Corner, size: Corner) -> tuple[float, _Region]:
        """The instructions of a link's tile, and that tile in the whole strips that take the fewest."""
        link, vec_size, along = self._links[number], self._vec_sizes[number], self._along
        warm_up = self._warm_up(link)
        rows = len({(node.source, node.row) for node in self._nodes[number] if isinstance(node, Tap)})
        vectors, arithmetic = -(-size[2] // vec_size), self._instructions[number] * vec_size

        def in_strips(steps: int) -> tuple[float, _Region]:
            length = size[along] + -size[along] % steps
            own = (length, size[1]) if along == 0 else (1, length)
            strips = prod(own) // steps * vectors
            busy = (-(-strips // _THREADS) * _THREADS + -(-strips // WARP) * WARP) / 2  # Others wait at the barrier.
            each = _STRIP_INSTRUCTIONS + steps * arithmetic + (steps + warm_up) * rows * (_READ_INSTRUCTIONS + vec_size)
            return busy * each, _Region(origin, (*own, vectors * vec_size), steps)

        most = min(max(_MOST_UNROLLED // max(arithmetic, 1), 1), _MOST_STEPS, size[along])
        return min(in_strips(n) for n in range(1, most + 1) if link.work is not self._work or size[along] % n == 0)

    def _layout(self, size: Corner) -> _Layout:
        """Each link computes what those after it read, from the last back."""
        needs: dict[_Key, list[tuple[Corner, Corner]]] = {}
        regions, tiles, instructions = list[_Region](), dict[_Key, tuple[HaloTile, Corner]](), 0.0

        def needed(key: _Key) -> tuple[Corner, Corner]:
            lows, ends = zip(*needs[key], strict=True)
            low, end = _corner(map(min, zip(*lows, strict=True))), map(max, zip(*ends, strict=True))
            return low, _corner(b - a for a, b in zip(low, end, strict=True))

        for number, link in reversed([*enumerate(self._links)]):
            key = next((key for key in needs if key[0] == link.work.stores[0].element.tensor), None)
            cost, region = self._strips(number, *(needed(key) if key else ((0, 0, 0), size)))
            regions, instructions = [region, *regions], instructions + cost
            if key:
                tiles[key] = HaloTile(self._sources[key], *region.size, 0, self._read_width(key[0])), region.origin
            for source in link.sources:
                ends = [self._ends(source, side) for side in range(3)]
                low = _corner(at + first for at, (first, _) in zip(region.origin, ends, strict=True))
                end = _corner(at + n + last for at, n, (_, last) in zip(*region[:2], ends, strict=True))
                needs.setdefault((source.tensor, source.slides), []).append((low, end))
        copied = {key: self._copied(self._sources[key], *needed(key)) for key in self._sources if key not in tiles}
        instructions += _BYTE_INSTRUCTIONS * sum(tile.shared_bytes(1) for tile, _ in copied.values())
        tiles = copied | dict(reversed(tiles.items()))
        results = sum(prod(size) * each.dtype.bytes for each in self._staged_stores)
        results += sum(run.shared_bytes for run in self._weights)
        return _Layout(regions, tiles, sum(tile.shared_bytes(1) for tile, _ in tiles.values()) + results, instructions)

    def _ends(self, source: Source, side: int) -> tuple[int, int]:
        """A read that a temporary's `outside` moves back inside may land as far off on the other side."""
        low, high = source.ends(self._axes[side])
        is_moved = source.tensor in self._kept and source.tensor.outside in ("clamp", "reflect", "symmetric")
        return (min(low, -high), max(high, -low)) if is_moved else (low, high)

    def _read_width(self, tensor: Tensor) -> int:
        """Each link that reads or writes a tile takes whole reads of it."""
        links = zip(self._links, self._vec_sizes, strict=True)
        return min(tensor.widest, *(n for link, n in links if tensor in link.tensors))

    def _copied(self, source: Source, origin: Corner, size: Corner) -> tuple[HaloTile, Corner]:
        alignment, read_width = self._alignment, self._read_width(source.tensor)
        if alignment.is_shifted(source):
            is_exclusive = origin == (0, 0, 0) and alignment.is_exclusive(source)
            return HaloTile(source, *size, 0, read_width, is_shifted=True, is_exclusive=is_exclusive), origin
        margin, unit = origin[2] % alignment.width(source), max(alignment.width(source), read_width)
        columns = margin + size[2] + -(margin + size[2]) % unit
        return HaloTile(source, *size[:2], columns, margin, read_width), (*origin[:2], origin[2] - margin)

    def _cost(self, size: Corner, layout: _Layout) -> float:
        """Good only for ranking."""
        request = self._request
        blocks = prod(-(-request.typical(group.extent) // n) for group, n in zip(self._groups, size, strict=True))
        blocks = max(blocks * request.typical(self._batch.extent), 2 * request.target.sms)
        return blocks * layout.instructions * max(layout.shared_bytes / _ROOMY_BYTES, 1) ** 0.4

    def plan(self) -> ChainVariant:
        layouts = {size: self._layout(size) for size in self._sizes()}
        fitting = [size for size, layout in layouts.items() if layout.shared_bytes <= PORTABLE_SHARED_BYTES]
        registers = max(self._registers(*each) for each in enumerate(self._vec_sizes))
        if not fitting or registers > MOST_REGISTERS:
            raise spec_error(self._work.place, "these stencils do not fit on chip together", "compute them apart")
        size = min(fitting, key=lambda each: self._cost(each, layouts[each]))
        layout, transfers, axes = layouts[size], self._transfers, list(self._tiled)

        def access(source: Source) -> Access:
            if source.tensor in self._kept:
                return replace(transfers.unaligned(taps.corner(source, axes), self._read_width(source.tensor)), mask=())
            return self._alignment.copy(source, transfers, axes)

        tiles = {key: PlacedTile(access(tile.source), tile, origin) for key, (tile, origin) in layout.tiles.items()}
        copied = [each for each in tiles.values() if each.tile.source.tensor not in self._kept]
        links = tuple(self._planned(number, region, tiles) for number, region in enumerate(layout.regions))
        stage_bytes = sum(each.tile.shared_bytes(1) for each in copied)
        room = self._request.target.resident_blocks(_THREADS, layout.shared_bytes)
        names = ", ".join(tensor.name for tensor in self._kept)
        return ChainVariant(
            tiling=Tiling((Side(self._batch, 1), *map(Side, self._groups, size))),
            threads=_THREADS,
            blocks_per_sm=blocks_per_sm(_THREADS, registers, max(room, 1)),
            stages=1,
            stage_bytes=stage_bytes,
            result_bytes=layout.shared_bytes - stage_bytes,
            unroll=True,
            staged=tuple(each.access for each in copied),
            epilogue=links[-1].epilogue,
            tiles=tuple(tiles.values()),
            links=links,
            staged_stores=tuple(each for each, _ in links[-1].epilogue.stores if each.element in self._staged_stores),
            pins={},
            reasons=(
                f"a chain of {len(links)} stencils, with {names} in shared memory: the estimate is the least that way",
                f"a tile of {' by '.join(f'{n} of {g}' for g, n in zip(self._groups, size, strict=True) if g.axes)}:"
                " the least halo that leaves room for other blocks",
            ),
        )

    def _planned(self, number: int, region: _Region, tiles: dict[_Key, PlacedTile]) -> PlannedLink:
        link, values, vec_size = self._links[number], self._values[number], self._vec_sizes[number]
        transfers, elements = self._transfers, self._groups[2]

        def source_of(source: Source) -> LinkSource:
            access, _, origin = tiles[source.tensor, source.slides]
            ends = (source.ends(axis)[side == self._along] for side, axis in enumerate(self._axes))
            arrival = _corner(own + end - first for own, end, first in zip(region.origin, ends, origin, strict=True))
            return LinkSource(access, arrival, source.warm_up(self._roles[0]))

        def store(element: Read) -> Access:
            if element.tensor in self._kept:
                return next(each.access for (tensor, _), each in tiles.items() if tensor == element.tensor)
            if element in self._staged_stores:
                return transfers.unaligned(element, element.tensor.widest)
            return transfers.access(element, elements, vec_size)

        weights = tuple(run for run in self._weights if not set(run.elements).isdisjoint(reads(*values)))
        stores = tuple((store(element), value) for (element, _), value in zip(link.work.stores, values, strict=True))
        epilogue = Epilogue(vec_size, (), stores)
        return PlannedLink(
            region.origin, region.size, region.steps, tuple(map(source_of, link.sources)), weights, epilogue
        )
