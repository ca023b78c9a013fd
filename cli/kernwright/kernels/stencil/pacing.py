"""For each shape of a stencil's tile: the shared memory that it takes, how it streams, and what that costs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

from kernwright.ir.expr import Call, Cast, Expr, Read, walk
from kernwright.ir.targets import PORTABLE_SHARED_BYTES, WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.stencil.alignment import Alignment
from kernwright.kernels.stencil.taps import Earlier, Roles, Source, Tap
from kernwright.kernels.stencil.variant import HaloTile, Shape
from kernwright.kernels.stencil.weights import Weights
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group
from kernwright.tiles.rates import bytes_in_flight

_MOST_STAGE_BYTES = 24 * 1024
_STAGE_BYTES = 80  # For each thread, as are the bytes in flight.
_MOST_STEPS = 8  # In an iteration.
_MOST_UNPACKED_STEPS = 2  # Where each takes 48 bytes or more apart. More would spill.
_MOST_UNROLLED_NODES = 4000
_MOST_STAGES = 8
_LEAST_REALIGNED_ROWS = 3
_LEAST_SPAN, _MOST_SPAN = 12, 32  # The steps of a block, for each that only warms up.
_WAVES = 3  # Of blocks, over the whole launch.
# Past these, the cache, the issue of instructions or latency starts to limit a stencil.
_MOST_REREADS = 1.27
_MOST_INSTRUCTIONS = 4.5  # For each byte.
_LEAST_IN_FLIGHT = 36 * 1024  # Bytes, on an SM.
# A thread's instructions, as `profile` counts them, to
_ITERATE, _LOCATE = 30, 40  # go round the ring; find a line in its tensor;
_COPY, _COPY_CHUNK, _SHIFT = 5, 12, 24  # copy an aligned vector; copy a line's chunk; shift a vector;
_FINISH_LINE = 160  # and copy or store what is cut at one end of a line.


class Pace(NamedTuple):
    """How a tile streams."""

    steps: int  # In an iteration.
    iterations: int  # Their worth of outputs, in a block.
    stages: int
    blocks: int
    cost: float  # Good only for ranking.


@dataclass
class Pacing:
    request: Request
    sources: list[Source]
    roles: Roles
    groups: tuple[Group, Group, Group, Group]  # The batch, planes, lines and elements.
    vec_size: int
    values: list[Expr]
    is_paired: bool
    staged_stores: list[Read]
    weights: tuple[Weights, ...]
    blocks_per_sm: Callable[[int], int]  # For so many threads.
    span: int  # The steps of a block, if they are pinned.
    _tiles: dict[Shape, list[HaloTile]] = field(default_factory=dict)

    @cached_property
    def warm_up(self) -> int:
        return max(source.warm_up(self.roles[0]) for source in self.sources)

    @property
    def may_have_strips(self) -> bool:
        """Whether a tile's lines can only come from cutting the streamed axis."""
        return bool(self.roles[0]) and not self.groups[2].axes

    def strips(self, shape: Shape) -> int:
        return shape.lines if self.may_have_strips else 1

    # Shared memory.

    @cached_property
    def _least_tiles(self) -> list[tuple[HaloTile, int]]:
        """Those of one thread, each with the multiple to which its columns are rounded up."""
        return list(self._tiles_of_one_thread(Alignment(self.request)))

    def _tiles_of_one_thread(self, alignment: Alignment) -> Iterator[tuple[HaloTile, int]]:
        streamed, line, element = self.roles
        for source in self.sources:
            chunk, reach = VECTOR_BYTES // source.tensor.dtype.bytes, source.stride(element) * self.vec_size
            is_shifted, read_width = alignment.is_shifted(source), min(reach & -reach, chunk)
            readers = len({source.shift(tap, line) for tap in source.taps}) / source.stride(line)  # Of each row.
            is_realigned = is_shifted and readers >= _LEAST_REALIGNED_ROWS
            width = chunk if is_realigned else alignment.width(source)
            margin = source.ends(element)[0] % (read_width if is_realigned else width)
            columns = margin + source.stride(element) * (self.vec_size - 1) + source.spread(element) + 1
            size = source.stride(streamed), source.spread(line) + 1, columns
            is_exclusive = is_shifted and not is_realigned and alignment.is_exclusive(source)
            tile = HaloTile(source, *size, margin, read_width, is_shifted, is_exclusive, is_realigned)
            yield tile, 1 if tile.is_read_shifted else max(width, read_width)

    def halo_tiles(self, shape: Shape) -> list[HaloTile]:
        def grown(tile: HaloTile, unit: int) -> HaloTile:
            columns = tile.columns + tile.source.stride(self.roles[2]) * (shape.across - 1) * self.vec_size
            rows = tile.rows + tile.source.stride(self.roles[1]) * (shape.lines - 1)
            return tile._replace(rows=rows, columns=columns + -columns % unit)

        if shape not in self._tiles:
            self._tiles[shape] = [grown(*each) for each in self._least_tiles]
        return self._tiles[shape]

    def stage_bytes(self, shape: Shape, steps: int) -> int:
        return sum(tile.shared_bytes(steps) for tile in self.halo_tiles(shape))

    def result_bytes(self, shape: Shape, steps: int) -> int:
        """What follows the ring: realigned tiles, `StagedRows` and `WindowWeights`."""
        rows, length = shape.lines, shape.across * self.vec_size
        rows, length = (rows * steps, length) if self.roles[0] else (rows, length * steps)
        sizes = (length * each.dtype.bytes for each in self.staged_stores)
        staged = sum(rows * (size + -size % VECTOR_BYTES) for size in sizes)
        weights = (
            run.shared_bytes * (shape.lines if run.access.varies_with(self.groups[2]) else 1) for run in self.weights
        )
        return staged + sum(weights) + sum(tile.realigned_bytes(steps) for tile in self.halo_tiles(shape))

    def has_room(self, shape: Shape, stages: int, steps: int = 1) -> bool:
        return stages * self.stage_bytes(shape, steps) + self.result_bytes(shape, steps) <= PORTABLE_SHARED_BYTES

    # Streaming.

    @cached_property
    def _extents(self) -> list[int]:
        return [self.request.typical(group.extent) for group in self.groups]

    @cached_property
    def _nodes(self) -> list[Expr]:
        return list(walk(*self.values))

    def _counts(self, shape: Shape) -> tuple[int, int]:
        """The tiles across the rows, and down the lines."""
        *_, lines, elements = self._extents
        return -(-elements // (shape.across * self.vec_size)), -(-lines // shape.lines)

    def _most_steps(self, shape: Shape) -> int:
        request, nodes = self.request, self.vec_size * len(self._nodes)
        room = min(_STAGE_BYTES * shape.threads, _MOST_STAGE_BYTES)
        steps = _MOST_STEPS * (2 if self.vec_size * request.work.stores[0].element.dtype.bytes <= 4 else 1)
        if self.vec_size == VECTOR_BYTES and any(each.stride(self.roles[2]) > 2 for each in self.sources):
            steps = _MOST_UNPACKED_STEPS
        while steps > 1 and (self.stage_bytes(shape, steps) > room or steps * nodes > _MOST_UNROLLED_NODES):
            steps //= 2
        while steps > 1 and not self.has_room(shape, request.pinned("stages", 3), steps):
            steps //= 2
        is_alone = self.blocks_per_sm(shape.threads) == 1 and not request.pins
        if steps == 1 and is_alone and 2 * nodes <= _MOST_UNROLLED_NODES and self.has_room(shape, 2, 2):
            steps = 2  # Two stages of these have as much in flight as three of one step, and half the barriers.
        return steps

    def pace(self, shape: Shape) -> Pace:
        """Rows at an odd pitch cost much in each iteration, however few its steps, and so may be worth longer ones."""
        steps, stages = self._most_steps(shape), self.request.pinned("stages", 2)
        is_odd = self.staged_stores or any(tile.is_shifted for tile in self.halo_tiles(shape))
        is_small = 2 * steps <= _MOST_STEPS and 2 * steps * self.vec_size * len(self._nodes) <= _MOST_UNROLLED_NODES
        longer = [2 * steps] if is_odd and is_small and self.has_room(shape, stages, 2 * steps) else []
        return min((self._pace(shape, each) for each in (steps, *longer)), key=lambda each: each.cost)

    def _pace(self, shape: Shape, steps: int) -> Pace:
        request, warm_up, sms = self.request, self.warm_up, self.request.target.sms
        (batch, planes, *_), (across, down) = self._extents, self._counts(shape)
        threads, strips = request.pinned("threads", shape.threads), self.strips(shape)
        length, tiles = (-(-planes // strips), batch * down * across) if self.roles[0] else (across, batch * down)
        if span := self.span // strips:
            steps = min(steps, span & -span)
            iterations = span // steps
        else:
            sm_threads = min(self.blocks_per_sm(shape.threads) * shape.threads, 1024)
            parts = -(-sms * sm_threads * _WAVES // (tiles * shape.threads))
            # The steps that warm up are read twice, so a tile with much halo goes further, while each SM has a block.
            spare = max(_MOST_REREADS / self._halo_ratio(shape) - 1, 1 / _MOST_SPAN)
            least = max(_LEAST_SPAN * warm_up, min(int(warm_up / spare), length * tiles // sms), 1)
            span = max(min(-(-length // parts), _MOST_SPAN * max(warm_up, 1)), least)
            span = -(-length // max(length // span, 1))
            while steps > 1 and (
                2 * steps > span + warm_up or (span == length and -(span + warm_up) % steps > span / 8)
            ):
                steps //= 2
            iterations = max(-(-span // steps), request.pinned("stages", 0))

        blocks = tiles * -(-length // (steps * iterations))
        size, results = self.stage_bytes(shape, steps), self.result_bytes(shape, steps)
        most, by_registers = (PORTABLE_SHARED_BYTES - results) // size, self.blocks_per_sm(threads)

        def in_flight(stages: int) -> float:
            resident = min(each.resident_blocks(threads, stages * size + results) for each in request.kernel.targets)
            return (stages - 1) * size * min(by_registers, resident, blocks / sms)

        wanted = threads * bytes_in_flight(request) * 3 // 2  # An SM holds fewer threads than a map's.
        stages = min(max(3, min(1 + -(-wanted // size), 6)), most)
        deeper = range(stages, min(_MOST_STAGES, iterations, most) + 1)
        stages = max(deeper, key=lambda each: min(in_flight(each), _LEAST_IN_FLIGHT), default=stages)
        return Pace(steps, iterations, stages, blocks, self._cost(shape, steps, iterations, blocks, in_flight(stages)))

    # Costs.

    def _halo_ratio(self, shape: Shape) -> float:
        """The bytes that a step copies for each that is needed."""
        (*_, lines, elements), (across, down), (_, line, element) = self._extents, self._counts(shape), self.roles
        copied = needed = 0.0
        for tile in self.halo_tiles(shape):
            source, size = tile.source, tile.planes * tile.source.tensor.dtype.bytes
            apart, below = source.stride(element), source.stride(line)
            fewer = not isinstance(source.tensor.outside, str)  # Padding is not read.
            columns = apart * elements + (across - fewer) * (tile.copied_columns - apart * shape.across * self.vec_size)
            copied += size * columns * (below * lines + (down - fewer) * (tile.rows - below * shape.lines))
            needed += size * apart * elements * below * lines
        return copied / needed

    @cached_property
    def _step_instructions(self) -> float:
        """A thread's, for its arithmetic."""
        if self.is_paired:
            return self.vec_size * sum(isinstance(node, Call | Tap) for node in self._nodes) * 0.6
        return self.vec_size * sum(
            isinstance(node, Call | Cast) + isinstance(node, Earlier) / 2 for node in self._nodes
        )

    def _iteration_instructions(self, shape: Shape, steps: int) -> float:
        """Those of a whole block, idle lanes included."""
        threads, at_edge = shape.threads, min(2 / self._counts(shape)[0], 1)

        def ends(lines: int) -> int:
            return -(-2 * lines // WARP) * WARP * _FINISH_LINE

        count = threads * (_ITERATE + steps * self._step_instructions)
        for tile in self.halo_tiles(shape):
            lines, size = steps * tile.planes * tile.rows, tile.source.tensor.dtype.bytes
            chunks = lines * tile.copied_columns * size / VECTOR_BYTES
            if tile.is_shifted:
                count += threads * _LOCATE + chunks * (_COPY_CHUNK + _SHIFT)
                count += ends(lines) * (1 if tile.is_exclusive else at_edge)
            else:
                count += chunks * (_COPY + _LOCATE / 2 / steps)
                count += ends(lines) * at_edge / 2 * isinstance(tile.source.tensor.outside, str) * bool(tile.margin)
        stored = threads * (_LOCATE + steps * _SHIFT) + ends(steps * shape.lines) / 2
        return count + stored * len(self.staged_stores)

    def _cost(self, shape: Shape, steps: int, iterations: int, blocks: int, in_flight: float) -> float:
        """The bytes copied for each that is needed; with more for instructions, latency, idle SMs and short copies."""
        sizes = [each.tensor.dtype.bytes for each in self.sources]
        moved = prod(self._extents) * (sum(sizes) + sum(each.dtype.bytes for each, _ in self.request.work.stores))
        rounds = blocks * (iterations + -(-self.warm_up // steps))
        instructions = rounds * self._iteration_instructions(shape, steps) / moved
        rereads = self._halo_ratio(shape) * (1 + self.warm_up / (steps * iterations))
        stretch = min(shape.across * self.vec_size, self._extents[-1]) * max(sizes)
        is_alone = self.blocks_per_sm(shape.threads) == 1  # Idle at each barrier.
        return (
            rereads + 2 * max(rereads - _MOST_REREADS, 0)
            + 0.05 * instructions + 0.2 * max(instructions - _MOST_INSTRUCTIONS, 0)
            + max(1 - in_flight / _LEAST_IN_FLIGHT, 0) + 0.5 * max(1 - blocks / self.request.target.sms, 0)
            + 16 / stretch + 0.05 * is_alone + 0.03 * abs(shape.threads - 192) / 192 + 0.2 * (shape.threads < 96)
        )  # fmt: skip
