"""Stencils and small windows: a halo tile streams along one axis, a few planes to each stage of the ring."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from math import lcm

from kernwright.ir.dtypes import E4M3, E5M2, F64
from kernwright.ir.expr import Cast, Expr, Read, reads, walk
from kernwright.ir.targets import MOST_THREADS, PORTABLE_SHARED_BYTES, SM_REGISTERS
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.stencil import taps
from kernwright.kernels.stencil.alignment import Alignment
from kernwright.kernels.stencil.pacing import Pacing
from kernwright.kernels.stencil.pairing import can_pair
from kernwright.kernels.stencil.streaming import LEAST_ROW_TILE, LEAST_STREAM, Stream, streams
from kernwright.kernels.stencil.taps import Earlier, Tap
from kernwright.kernels.stencil.variant import Shape, StencilVariant
from kernwright.kernels.stencil.weights import in_runs, steady_reads
from kernwright.plan.gathers import is_row, loaded
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.plan.work import free_axes
from kernwright.tiles.costs import arithmetic_instructions
from kernwright.tiles.pins import for_choosing_vectors, own_tile
from kernwright.tiles.registers import FEW_REGISTERS, MOST_REGISTERS, blocks_per_sm, vector_registers

_BASE_REGISTERS = 36  # For addresses, the ring and the arithmetic at hand.
_SPARE_REGISTERS = 16
_EDGE_REGISTERS = 8  # For what a thread keeps, from step to step, of copies that wrap or are mirrored.
_BOUNDS = (64, 72, 80, 96, 128, 168, 255)  # Each quarter of an SM's registers holds a whole number of warps.
_WIDE_REGISTERS = 4  # For each axis whose positions take 64 bits.
_FP8_REGISTERS = 4  # More for each such weight, whose conversion in software is begun ahead of the loop.
_LEAST_BLOCKS = 2  # For each SM. With fewer, shorter blocks are worth their halos.
_WIDTHS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)  # Of a tile, in vectors.
_LEAST_SHARED_WEIGHTS = 16
_HEAVY_INSTRUCTIONS = 40  # For each element.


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

    @property
    def _is_paired(self) -> bool:
        are_neighbours = all(source.stride(self._roles[2]) == 1 for source in self._sources)
        return are_neighbours and can_pair(self._values, self._vec_size)

    @cached_property
    def _pacing(self) -> Pacing:
        """For use once the registers fit."""
        streamed = self._roles[0]
        return Pacing(
            request=self._request,
            sources=self._sources,
            roles=self._roles,
            groups=(self._batch, self._planes, self._lines, self._elements),
            vec_size=self._vec_size,
            values=self._values,
            is_paired=self._is_paired,
            staged_stores=self._staged_stores,
            weights=self._weights,
            blocks_per_sm=partial(blocks_per_sm, registers=self._bound_registers),
            span=self._pinned_tile().get(streamed.name, 0) if streamed else 0,
        )

    def _registers(self) -> int:
        """An estimate."""
        nodes, element = list(walk(*self._values)), self._roles[2]

        doubled = {_unconverted(node) for node in nodes if node.dtype is F64}  # An operand is converted once.

        def words(node: Expr, elements: int = 1) -> int:
            return vector_registers(F64.bytes if node in doubled else node.dtype.bytes, elements)

        carried = sum(words(node, self._vec_size) for node in nodes if isinstance(node, Earlier))
        if self._is_paired:
            carried = self._vec_size // 2 * sum(isinstance(node, Earlier) for node in nodes)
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

    @cached_property
    def _bound_registers(self) -> int:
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
        registers += _SPARE_REGISTERS + _EDGE_REGISTERS * wraps + apart + wide
        return FEW_REGISTERS if is_light else next((each for each in _BOUNDS if each >= registers), _BOUNDS[-1])

    def _is_row(self, node: Read) -> bool:
        is_streamed = any(isinstance(each, Tap | Earlier) for each in walk(node))
        return not (is_streamed or self._lead) and is_row(node, self._elements.axes)

    @property
    def _staged_stores(self) -> list[Read]:
        return [] if self._lead else self._alignment.staged_stores(self._transfers, self._elements, self._vec_size)

    @property
    def _unit(self) -> int:
        """Tiles are a multiple of this many vectors across, so that each starts at a whole copy."""
        return lcm(self._vec_size, *map(self._alignment.width, self._sources)) // self._vec_size

    def shapes(self) -> list[Shape]:
        """Those that the pins allow, the best first."""
        request, unit, element = self._request, self._unit, self._roles[2]
        vectors = -(-request.typical(self._elements.extent) // self._vec_size)
        lines = request.typical(self._lines.extent)
        tile, threads = self._pinned_tile(), request.threads_in_warps() or 0

        def even(extent: int, most: int) -> int:
            return -(-extent // -(-extent // max(most, 1)))

        widths = {each + -each % unit for most in _WIDTHS for each in (most, even(vectors, most))}
        if not self._roles[0]:  # It streams along the rows, which must last for some steps.
            widest = max(vectors // LEAST_STREAM, LEAST_ROW_TILE // self._vec_size, unit)
            widths = {each for each in widths if each <= widest}
        if element.name in tile:
            widths = {-(-tile[element.name] // (self._vec_size * unit)) * unit}

        def depths(across: int, size: int) -> list[int]:
            if self._lines.axes:
                return [tile.get(self._lines.axes[-1].name, even(lines, size // across // n)) for n in (1, 2)]
            strips = max(size // across, 1) if self._pacing.may_have_strips else 1
            span = self._pacing.span
            return [1] if span and (span % strips or not threads) else [strips] if threads else [1, strips]

        sizes = [threads] if threads else [32, 128, 192, 256, 384, 512]
        shapes = {Shape(across, down) for across in widths for size in sizes for down in depths(across, size)}
        most_threads = min(MOST_THREADS, SM_REGISTERS // self._registers())
        shapes = {shape for shape in shapes if shape.threads <= (threads or shape.threads) <= most_threads}
        fitting = [shape for shape in shapes if self._pacing.has_room(shape, 1)]
        if not fitting or tile.get(element.name, 0) % (self._vec_size * unit):
            unpinned = replace(request, pins={})
            nearest = _Planner(Stream(unpinned, self._sources, self._roles, self._contiguous, self._lead))
            nearest.fit_registers()
            best = min(fitting, key=self._cost) if fitting else nearest.shapes()[0]
            reason = f"each thread takes a vector of {self._vec_size} from a tile that fits on chip with its halo"
            if not tile:
                raise request.refuse("threads", reason, best.threads)
            raise request.refuse("tile", reason, tile | self.tile(best, 0))
        fitting = [shape for shape in fitting if self._pacing.has_room(shape, request.pinned("stages", 3))] or [
            min(fitting, key=lambda shape: (self._pacing.stage_bytes(shape, 1), shape))
        ]
        return sorted(fitting, key=lambda shape: (self._cost(shape), shape))

    def _cost(self, shape: Shape) -> float:
        return self._pacing.pace(shape).cost

    def _pinned_tile(self) -> dict[str, int]:
        indices = [group.axes[-1].name for group in (self._planes, self._lines, self._elements) if group.axes]
        return own_tile(self._request, self._work, indices)

    def tile(self, shape: Shape, span: int) -> dict[str, int]:
        sizes = {self._planes: span, self._lines: shape.lines, self._elements: shape.across * self._vec_size}
        return {group.axes[-1].name: size for group, size in sizes.items() if group.axes and size}

    def _store(self, element: Read) -> Access:
        if element in self._staged_stores:
            return self._transfers.unaligned(element, VECTOR_BYTES // element.dtype.bytes)
        return self._transfers.access(element, self._elements, self._vec_size)

    def plan(self) -> StencilVariant:
        request, transfers, (streamed, _, _) = self._request, self._transfers, self._roles
        shape = self.shapes()[0]
        threads, halo_tiles = request.pinned("threads", shape.threads), tuple(self._pacing.halo_tiles(shape))
        (steps, iterations, stages, blocks, _), strips = self._pacing.pace(shape), self._pacing.strips(shape)
        size, results = self._pacing.stage_bytes(shape, steps), self._pacing.result_bytes(shape, steps)
        stages = request.stages(stages, size, results)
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
            Side(self._planes, steps * strips, iterations) if streamed else Side(self._planes, 1),
            Side(self._lines, shape.lines // strips),
            Side(elements, tile_elements, 1 if streamed else steps * iterations),
        )
        down = f"{strips} strips ({self._planes})" if strips > 1 else f"{shape.lines} lines ({self._lines})"
        tiling = Tiling(sides)
        if not request.pins:
            sms = request.target.sms  # The typical size keeps its span, which was chosen for its halo.
            tiling = tiling.filling(sides[1 if streamed else 3], min(_LEAST_BLOCKS * sms, max(blocks, sms) * 3 // 4))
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
            warm_up=self._pacing.warm_up,
            strips=strips,
            is_paired=self._is_paired,
            lead=self._lead,
            channels=(self._contiguous[-1].extent.constant or 1) if is_merged else 1,
            work=self._work if self._lead else None,
            blocks_per_sm=blocks_per_sm(threads, self._bound_registers, min(resident, 16)),
            halo_tiles=halo_tiles,
            staged_stores=tuple(each for each in stores if each.element in self._staged_stores),
            result_bytes=results,
            weights=self._weights,
            pins={"threads": threads, "stages": stages, "unroll": unroll}
            | ({} if is_merged else {"tile": self.tile(shape, steps * strips * iterations)}),
            reasons=(
                f"a tile of {down} by {tile_elements} elements ({elements}):"
                f" {request.why('tile', 'the least halo and the fewest instructions')}",
                f"a block streams up to {steps * iterations} steps"
                f" along {streamed.name if streamed else self._elements},"
                f" {steps} to a stage, and carries what later steps need in registers",
                *["its arithmetic takes two elements at a time, which gives the same bits"] * self._is_paired,
                request.explain_stages(stages, "enough bytes in flight"),
            ),
        )
