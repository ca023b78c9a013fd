"""Stencils and small windows: a halo tile streams along one axis, a few planes to each stage of the ring."""

from collections.abc import Iterator
from dataclasses import replace
from math import lcm, prod

from kernwright.ir.dtypes import E4M3, E5M2, F64
from kernwright.ir.expr import Cast, Expr, Read, reads, walk
from kernwright.ir.targets import PORTABLE_SHARED_BYTES, SM_REGISTERS
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.stencil import taps
from kernwright.kernels.stencil.alignment import Alignment
from kernwright.kernels.stencil.streaming import LEAST_ROW_TILE, LEAST_STREAM, Stream, streams
from kernwright.kernels.stencil.taps import Earlier, Source, Tap
from kernwright.kernels.stencil.variant import HaloTile, Shape, StencilVariant
from kernwright.kernels.stencil.weights import in_runs, steady_reads
from kernwright.plan.gathers import is_row, loaded
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.plan.work import free_axes
from kernwright.tiles.costs import arithmetic_instructions
from kernwright.tiles.pins import for_choosing_vectors, own_tile
from kernwright.tiles.rates import bytes_in_flight
from kernwright.tiles.registers import FEW_REGISTERS, MOST_REGISTERS, blocks_per_sm, vector_registers

_BASE_REGISTERS = 36  # For addresses, the ring and the arithmetic at hand.
_SPARE_REGISTERS = 16
_WIDE_REGISTERS = 4  # For each axis whose positions take 64 bits.
_FP8_REGISTERS = 4  # More for each such weight, whose conversion in software is begun ahead of the loop.
_MOST_STAGE_BYTES = 24 * 1024
_STAGE_BYTES = 80  # For each thread, as are the bytes in flight.
_LEAST_BLOCKS = 2  # For each SM. With fewer, shorter blocks are worth their halos.
_MOST_STEPS = 8  # In an iteration.
_MOST_UNPACKED_STEPS = 2  # Where each takes 48 bytes or more apart. More would spill.
_MOST_UNROLLED_NODES = 4000
_LEAST_REALIGNED_ROWS = 3
_LEAST_SHARED_WEIGHTS = 16
_HEAVY_INSTRUCTIONS = 40  # For each element.
_WAVES = 3  # Of blocks, over the whole launch.


def plan(request: Request) -> StencilVariant | None:
    """None unless the step is a stencil whose values fit in registers."""
    planner = _first_that_fits(request)
    return planner.plan() if planner else None


def candidates(request: Request) -> Iterator[Pins]:
    if planner := _first_that_fits(request):
        best = planner.plan()
        for shape in planner.shapes()[:4] if best.channels == 1 else ():
            for span in (best.ring_side.span, 2 * best.ring_side.span):
                yield {"tile": planner.tile(shape, span)}
        yield from ({"threads": threads} for threads in (128, 256) if best.channels > 1)
        room = PORTABLE_SHARED_BYTES - best.result_bytes
        yield from ({"stages": n} for n in (2, 3, 4, 6) if n * best.stage_bytes <= room)


def _first_that_fits(request: Request) -> "_Planner | None":
    return next((planner for planner in map(_Planner, streams(request)) if planner.fit_registers()), None)


def _unconverted(value: Expr) -> Expr:
    return _unconverted(value.value) if isinstance(value, Cast) else value


class _Planner:
    def __init__(self, stream: Stream) -> None:
        request, sources, roles, self._contiguous, self._lead = stream
        self._request, self._work, self._sources, self._roles = request, request.work, sources, roles
        self._alignment = Alignment(request)
        streamed, line, element = roles
        rest = tuple(axis for axis in self._work.axes if axis not in roles)
        self._batch = Group("batch", rest if line else ())
        self._planes = Group("plane", (streamed,) if streamed else ())
        self._lines = Group("line", (line,) if line else rest)
        self._elements = Group("element", (element,))
        groups = [self._batch, self._planes, self._lines, self._elements]
        self._transfers = Transfers(self._work, request.kernel, groups, request.assumptions)
        self._vec_size = for_choosing_vectors(request, self._work, groups).natural_vec_size(self._elements)
        self._vec_size = max(self._vec_size, 1 if self._lead else self._alignment.chunk_elements)
        self._values = taps.retimed(self._work, sources, roles)
        ranges, moving = self._work.ranges(request.kernel), tuple(filter(None, (streamed, element)))
        steady = steady_reads(reads(*taps.with_other_edges(self._values, ranges)), moving, ranges)
        self._weights = tuple(in_runs(steady, self._transfers, _LEAST_SHARED_WEIGHTS))
        while self._gains_by_longer_vectors():
            self._vec_size *= 2

    def _gains_by_longer_vectors(self) -> bool:
        """Where arithmetic is the limit, a thread shares its taps among more outputs than one access can store."""
        length, longer = self._request.typical(self._elements.extent), 2 * self._vec_size
        is_heavy = arithmetic_instructions(self._values) >= _HEAVY_INSTRUCTIONS and not self._request.pins
        fits = all(longer <= element.tensor.widest and not element.tensor.is_packed for element, _ in self._work.stores)
        return is_heavy and fits and not (self._lead or self._work.scatters) and -length % longer <= length / 7

    def fit_registers(self) -> bool:
        """Gives up reading each element once, and then wide stores, until what a thread carries fits."""
        if self._registers() > MOST_REGISTERS:
            whole = self._sources, self._values, self._registers()
            in_plane = [axis for axis in self._roles[1:] if axis]
            self._sources = [part for source in self._sources for part in taps.cut_at_centre(source, in_plane)]
            self._values = taps.retimed(self._work, self._sources, self._roles)
            if self._registers() >= whole[2]:
                self._sources, self._values, _ = whole
        while self._registers() > MOST_REGISTERS and self._vec_size > 1:
            self._vec_size //= 2
        return self._registers() <= MOST_REGISTERS

    def _registers(self) -> int:
        """An estimate."""
        nodes, element = list(walk(*self._values)), self._roles[2]

        doubled = {_unconverted(node) for node in nodes if node.dtype is F64}  # An operand is converted once.

        def words(node: Expr, elements: int = 1) -> int:
            return vector_registers(F64.bytes if node in doubled else node.dtype.bytes, elements)

        carried = sum(words(node, self._vec_size) for node in nodes if isinstance(node, Earlier))
        loads = (node for node in nodes if isinstance(node, Read))
        fixed = sum(words(node, self._vec_size if free_axes(node, (element,)) else 1) for node in loads)
        strides = [source.stride(element) for source in self._sources]
        arriving = {
            (node.source, node.plane, node.row, node.column + e * strides[node.source]): words(node)
            for node in nodes
            if isinstance(node, Tap)
            for e in range(self._vec_size)
        }
        return _BASE_REGISTERS + carried + fixed + min(sum(arriving.values()), 48)

    def _blocks_per_sm(self, threads: int, most: int = 16) -> int:
        """The estimate is high for a light kernel, and leaves too little room for a heavy one's scheduling."""
        registers, bounds = self._registers(), self._request.kernel.size_bounds
        wraps = any(each.tensor.outside in ("wrap", "reflect", "symmetric") for each in self._sources)
        is_shifted = any(map(self._alignment.is_shifted, self._sources))
        is_awkward = wraps or is_shifted or self._lead or len(self._contiguous) > 1 or self._vec_size == VECTOR_BYTES
        # Where a vector's elements lie apart, each has a register and a place, while all that is carried is live.
        apart = max(each.tensor.widest for each in self._sources) if wraps or is_shifted else 0
        wide = sum(_WIDE_REGISTERS for axis in filter(None, self._roles) if axis.extent.bounds(bounds)[1] >= 2**30)
        registers += _FP8_REGISTERS * sum(node.dtype in (E4M3, E5M2) for node in reads(*self._values))
        is_light = registers + wide <= FEW_REGISTERS + _SPARE_REGISTERS and not is_awkward
        return blocks_per_sm(threads, FEW_REGISTERS if is_light else registers + _SPARE_REGISTERS + apart + wide, most)

    def _is_row(self, node: Read) -> bool:
        is_streamed = any(isinstance(each, Tap | Earlier) for each in walk(node))
        return not (is_streamed or self._lead) and is_row(node, self._elements.axes)

    def _rows_read(self, source: Source) -> float:
        """How many threads read each row of its tile."""
        line = self._roles[1]
        return len({source.shift(tap, line) for tap in source.taps}) / source.stride(line)

    def _halo_tiles(self, shape: Shape) -> Iterator[HaloTile]:
        streamed, line, element = self._roles
        for source in self._sources:
            width, reach = self._alignment.width(source), source.stride(element) * self._vec_size
            read_width = min(reach & -reach, VECTOR_BYTES // source.tensor.dtype.bytes)
            is_realigned = self._alignment.is_shifted(source) and self._rows_read(source) >= _LEAST_REALIGNED_ROWS
            width = VECTOR_BYTES // source.tensor.dtype.bytes if is_realigned else width
            margin, unit = source.ends(element)[0] % (read_width if is_realigned else width), max(width, read_width)
            columns = margin + source.stride(element) * (shape.across * self._vec_size - 1) + source.spread(element) + 1
            rows = source.stride(line) * (shape.lines - 1) + source.spread(line) + 1
            tile = HaloTile(source, source.stride(streamed), rows, columns + -columns % unit, margin, read_width)
            if is_realigned:
                tile = tile._replace(is_shifted=True, is_realigned=True)
            elif self._alignment.is_shifted(source):
                tile = tile._replace(
                    columns=columns, is_shifted=True, is_exclusive=self._alignment.is_exclusive(source)
                )
            yield tile

    def _stage_bytes(self, shape: Shape, steps: int) -> int:
        return sum(tile.shared_bytes(steps) for tile in self._halo_tiles(shape))

    @property
    def _staged_stores(self) -> list[Read]:
        return [] if self._lead else self._alignment.staged_stores(self._transfers, self._elements, self._vec_size)

    def _result_bytes(self, shape: Shape, steps: int) -> int:
        """What follows the ring: realigned tiles, `StagedRows` and `WindowWeights`."""
        rows, length = shape.lines, shape.across * self._vec_size
        rows, length = (rows * steps, length) if self._roles[0] else (rows, length * steps)
        sizes = (length * each.dtype.bytes for each in self._staged_stores)
        staged = sum(rows * (size + -size % VECTOR_BYTES) for size in sizes)
        weights = (
            run.shared_bytes * (shape.lines if run.access.varies_with(self._lines) else 1) for run in self._weights
        )
        return staged + sum(weights) + sum(tile.realigned_bytes(steps) for tile in self._halo_tiles(shape))

    def _has_room(self, shape: Shape, stages: int, steps: int = 1) -> bool:
        return stages * self._stage_bytes(shape, steps) + self._result_bytes(shape, steps) <= PORTABLE_SHARED_BYTES

    @property
    def _unit(self) -> int:
        """Tiles are a multiple of this many vectors across, so that each starts at a whole copy."""
        return lcm(self._vec_size, *map(self._alignment.width, self._sources)) // self._vec_size

    def _fits(self, shape: Shape, stages: int = 1, threads: int = 0) -> bool:
        threads = threads or shape.threads
        has_threads = shape.threads <= threads <= min(1024, SM_REGISTERS // self._registers())
        return has_threads and self._has_room(shape, stages)

    def shapes(self) -> list[Shape]:
        """Those that the pins allow, the best first."""
        request, unit, element = self._request, self._unit, self._roles[2]
        vectors = -(-request.typical(self._elements.extent) // self._vec_size)
        lines = request.typical(self._lines.extent)
        tile, threads = self._pinned_tile(), request.threads_in_warps() or 0

        def even(extent: int, most: int) -> int:
            return -(-extent // -(-extent // max(most, 1)))

        widths = {each + -each % unit for shift in range(10) for each in (1 << shift, even(vectors, 1 << shift))}
        if not self._roles[0]:  # It streams along the rows, which must last for some steps.
            widest = max(vectors // LEAST_STREAM, LEAST_ROW_TILE // self._vec_size, unit)
            widths = {each for each in widths if each <= widest}
        if element.name in tile:
            widths = {-(-tile[element.name] // (self._vec_size * unit)) * unit}
        shapes = {
            Shape(across, tile.get(self._lines.axes[-1].name, down) if self._lines.axes else 1)
            for across in widths
            for size in ([threads] if threads else [32, 128, 256, 512])
            for down in (even(lines, size // across), even(lines, size // across // 2))
        }
        fitting = [shape for shape in shapes if self._fits(shape, 1, threads)]
        if not fitting or tile.get(element.name, 0) % (self._vec_size * unit):
            unpinned = replace(request, pins={})
            nearest = _Planner(Stream(unpinned, self._sources, self._roles, self._contiguous, self._lead))
            nearest.fit_registers()
            best = min(fitting, key=self._cost) if fitting else nearest.shapes()[0]
            reason = f"each thread takes a vector of {self._vec_size} from a tile that fits on chip with its halo"
            if not tile:
                raise request.refuse("threads", reason, best.threads)
            raise request.refuse("tile", reason, tile | self.tile(best, 0))
        fitting = [shape for shape in fitting if self._fits(shape, request.pinned("stages", 3), threads)] or [
            min(fitting, key=lambda shape: (self._stage_bytes(shape, 1), shape))
        ]
        return sorted(fitting, key=lambda shape: (self._cost(shape), shape))

    def _cost(self, shape: Shape) -> float:
        """Good only for ranking: the bytes copied for each that is needed, with idle threads and short copies."""
        request, (_, line, element) = self._request, self._roles
        extents = request.typical(self._elements.extent), request.typical(self._lines.extent)
        across, down = -(-extents[0] // (shape.across * self._vec_size)), -(-extents[1] // shape.lines)
        copied = needed = 0.0
        for tile in self._halo_tiles(shape):
            source, size = tile.source, tile.planes * tile.source.tensor.dtype.bytes
            columns, rows = source.stride(element) * extents[0], source.stride(line) * extents[1]
            needed += size * columns * rows
            columns += (across - 1) * (tile.copied_columns - source.stride(element) * shape.across * self._vec_size)
            copied += size * columns * (rows + (down - 1) * (tile.rows - source.stride(line) * shape.lines))
        busy = prod(extents) / (across * down * shape.threads * self._vec_size)
        stretch = min(shape.across * self._vec_size, extents[0]) * max(s.tensor.dtype.bytes for s in self._sources)
        blocks = across * down * request.typical(self._batch.extent * self._planes.extent) / LEAST_STREAM
        is_alone = self._blocks_per_sm(shape.threads) == 1  # Idle at each barrier.
        size_cost = 0.1 * is_alone + 0.03 * abs(shape.threads - 192) / 192 + 0.2 * (shape.threads < 96)
        idle_sm_cost = 0.1 * min(request.target.sms / blocks, 4)
        return copied / needed + 0.4 * (1 / busy - 1) + 16 / stretch + size_cost + idle_sm_cost

    def _pinned_tile(self) -> dict[str, int]:
        indices = [group.axes[-1].name for group in (self._planes, self._lines, self._elements) if group.axes]
        return own_tile(self._request, self._work, indices)

    def tile(self, shape: Shape, span: int) -> dict[str, int]:
        sizes = {self._planes: span, self._lines: shape.lines, self._elements: shape.across * self._vec_size}
        return {group.axes[-1].name: size for group, size in sizes.items() if group.axes and size}

    def _steps_and_iterations(self, shape: Shape, warm_up: int) -> tuple[int, int]:
        """The steps in an iteration, and the iterations' worth of outputs in a block."""
        request, streamed = self._request, self._roles[0]
        room = min(_STAGE_BYTES * shape.threads, _MOST_STAGE_BYTES)
        steps = _MOST_STEPS * (2 if self._vec_size * self._work.stores[0].element.dtype.bytes <= 4 else 1)
        if self._vec_size == VECTOR_BYTES and any(each.stride(self._roles[2]) > 2 for each in self._sources):
            steps = _MOST_UNPACKED_STEPS
        nodes = self._vec_size * sum(1 for _ in walk(*self._values))
        while steps > 1 and (self._stage_bytes(shape, steps) > room or steps * nodes > _MOST_UNROLLED_NODES):
            steps //= 2
        while steps > 1 and not self._has_room(shape, request.pinned("stages", 3), steps):
            steps //= 2
        is_alone = self._blocks_per_sm(shape.threads) == 1 and not request.pins
        if steps == 1 and is_alone and 2 * nodes <= _MOST_UNROLLED_NODES and self._has_room(shape, 2, 2):
            steps = 2  # Two stages of these have as much in flight as three of one step, and half the barriers.
        if streamed and (span := self._pinned_tile().get(streamed.name)):
            steps = min(steps, span & -span)
            return steps, span // steps

        vectors = -(-request.typical(self._elements.extent) // self._vec_size)
        tiles = -(-vectors // shape.across)
        length, tiles = (request.typical(streamed.extent), tiles) if streamed else (tiles, 1)
        tiles *= request.typical(self._batch.extent) * -(-request.typical(self._lines.extent) // shape.lines)
        sm_threads = min(self._blocks_per_sm(shape.threads) * shape.threads, 1024)
        parts = -(-request.target.sms * sm_threads * _WAVES // (tiles * shape.threads))
        span = max(min(-(-length // parts), 32 * max(warm_up, 1)), 12 * warm_up, 1)
        span = -(-length // max(length // span, 1))
        while steps > 1 and (2 * steps > span + warm_up or (span == length and -(span + warm_up) % steps > span / 8)):
            steps //= 2
        return steps, max(-(-span // steps), request.pinned("stages", 0))

    def _store(self, element: Read) -> Access:
        if element in self._staged_stores:
            return self._transfers.unaligned(element, VECTOR_BYTES // element.dtype.bytes)
        return self._transfers.access(element, self._elements, self._vec_size)

    def plan(self) -> StencilVariant:
        request, transfers, (streamed, _, _) = self._request, self._transfers, self._roles
        shape = self.shapes()[0]
        threads, halo_tiles = request.pinned("threads", shape.threads), tuple(self._halo_tiles(shape))
        warm_up = max(source.warm_up(streamed) for source in self._sources)
        steps, iterations = self._steps_and_iterations(shape, warm_up)
        size = self._stage_bytes(shape, steps)
        in_flight = threads * bytes_in_flight(request) * 3 // 2  # An SM holds fewer threads than a map's.
        results = self._result_bytes(shape, steps)
        stages = request.stages(max(3, min(1 + -(-in_flight // size), 6)), size, results)
        resident = max(each.resident_blocks(threads, stages * size + results) for each in request.kernel.targets)
        unroll = bool(request.pinned("unroll", True))

        staged = [self._alignment.copy(each, transfers, [*filter(None, self._roles)]) for each in self._sources]
        values = taps.with_other_edges(self._values, self._work.ranges(request.kernel))
        stores = [self._store(element) for element, _ in self._work.stores]
        shared = {node for run in self._weights for node in run.elements}
        nodes = (node for node in loaded(values, self._is_row) if node not in shared)
        loads = [transfers.access(node, self._elements, self._vec_size) for node in nodes]
        if self._lead:
            stores, loads = ([replace(each, is_cut=True) for each in accesses] for accesses in (stores, loads))
        is_merged = len(self._contiguous) > 1
        elements = Group("element", self._contiguous) if is_merged else self._elements
        tile_elements = shape.across * self._vec_size
        sides = (
            Side(self._batch, 1),
            Side(self._planes, steps, iterations) if streamed else Side(self._planes, 1),
            Side(self._lines, shape.lines),
            Side(elements, tile_elements, 1 if streamed else steps * iterations),
        )
        tiling = Tiling(sides)
        if not request.pins:
            tiling = tiling.filling(sides[1 if streamed else 3], _LEAST_BLOCKS * request.target.sms)
        return StencilVariant(
            tiling=tiling,
            threads=threads,
            stages=stages,
            stage_bytes=size,
            unroll=unroll,
            staged=tuple(staged),
            epilogue=Epilogue(self._vec_size, tuple(loads), tuple(zip(stores, values, strict=True))),
            roles=self._roles,
            shape=shape,
            steps=steps,
            warm_up=warm_up,
            lead=self._lead,
            channels=(self._contiguous[-1].extent.constant or 1) if is_merged else 1,
            work=self._work if self._lead else None,
            blocks_per_sm=self._blocks_per_sm(threads, min(resident, 16)),
            halo_tiles=halo_tiles,
            staged_stores=tuple(each for each in stores if each.element in self._staged_stores),
            result_bytes=results,
            weights=self._weights,
            pins={"threads": threads, "stages": stages, "unroll": unroll}
            | ({} if is_merged else {"tile": self.tile(shape, steps * iterations)}),
            reasons=(
                f"a tile of {shape.lines} lines ({self._lines}) by {tile_elements} elements ({elements}):"
                f" {request.why('tile', 'the least halo and the fewest idle threads')}",
                f"a block streams up to {steps * iterations} steps"
                f" along {streamed.name if streamed else self._elements},"
                f" {steps} to a stage, and carries what later steps need in registers",
                request.explain_stages(stages, "enough bytes in flight"),
            ),
        )
