"""The shapes and the costs of Hopper's kernel where consumers compute A in registers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from kernwright.ir.targets import Target
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.hopper_costs import DRAIN_CYCLES, PING_PONG_WARPS, HopperCosts
from kernwright.kernels.gemm.hopper_search import HopperSearch, k_tile
from kernwright.kernels.gemm.hopper_shapes import unsplit
from kernwright.plan.computed import loaded_bytes
from kernwright.plan.request import Request
from kernwright.tiles import field_boxes, loaders, rates
from kernwright.tiles.conversions import Conversion, Converter
from kernwright.tiles.costs import Grid, fetching, together
from kernwright.tiles.fields import STEP_TERMS, Lanes, Staging
from kernwright.tiles.mmas import MMA_ROWS, WGMMA_ROWS, WarpgroupMma, parts
from kernwright.tiles.search import Design
from kernwright.tiles.shapes import Layout, Shape
from kernwright.tiles.tensor_maps import TensorMap

_DEPTHS = (256, 128, 64)
_WGMMA_K = 16
_LOAD_K = 4 * STEP_TERMS
_BATCH_WGMMAS = 4  # Twice that where the accumulators are few.
_LEAST_STAGES = 3  # A deeper k-tile than one line must leave room for so many.
_ROOMY_ELEMENTS = 192 * 128  # Of B's tile.
_MOST_UNROLLED = 1500  # Instructions. With more, the main loop crowds the instruction cache.
_MOST_REORDERED_COLUMNS = 64  # With more, wgmma is the bottleneck, and needs shared memory to itself.
_REORDERING_INSTRUCTIONS = 13  # A warp's, for eight lines,
_REORDERING_WAVEFRONTS = 16  # and likewise.
_LOOP_INSTRUCTIONS = 35
_ISSUE_RATES = {1: 0.5, 2: 0.8}  # A scheduler's, by its warps. Most of a conversion runs at half rate.
_UNHIDDEN = 0.3  # Of those cycles, as a warp does not compute while it waits for its wgmmas.
_LEAST_WGMMA_COLUMNS = 16  # A narrower one is no quicker.


class Arrangement(NamedTuple):
    """How the lanes of a shape take each A. The conversions are for one part."""

    instructions: float  # A warp's, for a k-tile,
    wavefronts: float  # and likewise. Both count its share of any reordering.
    conversions: tuple[Conversion, ...]
    maps: tuple[tuple[TensorMap | None, ...], ...]  # One for each source that is staged.
    batch_k: int

    @property
    def reorders(self) -> bool:
        """Whether B's terms are put in the order that suits A's fields."""
        return self.conversions[0].lanes.run > 2


class _Room(NamedTuple):
    """What decides how A's fields are staged."""

    rows: int
    k: int
    is_scarce: bool  # Whether B leaves so little shared memory that lanes had better hold their scales.


def _room(shape: Shape) -> _Room:
    return _Room(shape.rows, shape.k, shape.columns * shape.k > _ROOMY_ELEMENTS)


class ConvertingHopperSearch(HopperSearch):
    def __init__(self, request: Request, contraction: Contraction, mma: WarpgroupMma, is_swapped: bool) -> None:
        super().__init__(request, contraction, mma, is_swapped)
        self.plain = [each for each in mma.layouts if each.outer is not contraction.rows]
        computed = (each for each in mma.layouts if each not in self.plain)
        found = [
            each.is_computed and Converter.of(request, contraction.work, contraction.groups, each, any_lines=True)
            for each in computed
        ]
        self.converters = [each for each in found if each] if all(found) else []
        self._boxes, self._arrangements = cache(self._find_boxes), cache(self._find_arrangement)
        self._conversion = cache(self._find_conversion)
        self._costs = _Costs(contraction, mma, request.target, is_swapped, self)

    def arrangement(self, shape: Shape) -> Arrangement:
        found = self._arrangements(*shape[:4])
        assert found
        return found

    def stage_bytes(self, shape: Shape) -> int:
        boxes = (each for number in range(len(self.converters)) for each in self._boxes(number, _room(shape)))
        fields = sum(field_boxes.room(staging) for staging, _ in boxes if staging)
        return fields + loaders.stage_bytes(self.plain, *shape.tile)

    def maps(self, shape: Shape) -> list[TensorMap | None]:
        """An A has that of its first field."""
        firsts = [next(filter(None, own)) for own in self.arrangement(shape).maps]
        return [*firsts, *(self._map(each, shape.columns, each.sharers(shape)) for each in self.plain)]

    def _unsplit(self) -> Iterator[Shape]:
        request = self._request
        for k in (
            k for k in _DEPTHS if self.converters and request.assumptions.can_divide(self._contraction.k.extent, k)
        ):
            for shape in unsplit(request, self._sizes, k, self._is_swapped, is_forced=True):
                if shape.cluster_columns == 1:
                    yield shape

    def _splits(self, shape: Shape, tiles: int, iterations: int) -> list[int]:
        """Only a cluster shares K."""
        return [1] * (self._request.pinned("split_k", shape.cluster_splits) == shape.cluster_splits)

    def _design(self, shape: Shape, grid: Grid) -> Design | None:
        found = super()._design(shape, grid)
        is_free = shape.k > _DEPTHS[-1] and "tile" not in self._request.pins
        return None if is_free and found and found.stages < _LEAST_STAGES else found

    def _can_scatter(self, shape: Shape) -> bool:
        return True

    def _has_map(self, layout: Layout, shape: Shape) -> bool:
        return layout not in self.plain or super()._has_map(layout, shape)

    def _fits(self, shape: Shape) -> bool:
        """With group scales, one part's sums are all that there are registers for."""
        if not super()._fits(shape) or (self._mma.scaling and (parts(shape) > 1 or self._mma.period(shape) < _LOAD_K)):
            return False
        if not (found := self._arrangements(*shape[:4])):
            return False
        batches = 2 * found.batch_k // 4 * len(found.conversions)
        own = parts(shape) * (batches + sum(each.registers for each in found.conversions))
        has_room = (
            self._mma.accumulator_registers(shape) + self._mma.scale_registers(shape) + own <= self._free_registers + 8
        )
        return has_room and (
            found.instructions <= _MOST_UNROLLED or shape.k == _DEPTHS[-1] or "tile" in self._request.pins
        )

    def _find_boxes(self, number: int, room: _Room) -> list[tuple[Staging | None, TensorMap | None]]:
        """For each field of an A, unless TMA cannot move it."""
        converter, contraction, found = self.converters[number], self._contraction, []
        for field, staging in zip(converter.fields, converter.stagings(room.rows, room.k), strict=True):
            staging = None if room.is_scarce and field.period > 1 and field.held(Lanes(MMA_ROWS, room.k)) else staging
            own = staging and field_boxes.field_map(self._request, contraction.groups, contraction.rows, field, staging)
            found.append((staging if own else None, own))
        return found

    def _find_conversion(self, number: int, room: _Room, lanes: Lanes) -> Conversion | None:
        stagings = tuple(staging for staging, _ in self._boxes(number, room))
        if not (any(stagings) and (found := self.converters[number].conversion(room.rows, room.k, lanes, stagings))):
            return None
        sources = tuple(field_boxes.fitted(each, lanes) for each in found.sources)
        saved = sum(
            old.instructions(lanes) - new.instructions(lanes) for old, new in zip(found.sources, sources, strict=True)
        )
        return replace(found, sources=sources, instructions=found.instructions - saved)

    def _orders(self, shape: Shape) -> Iterator[Lanes]:
        """wgmma's own, and any that warps beside the producer could give B. Each of those takes whole lines of it."""
        yield Lanes(MMA_ROWS, shape.k)
        is_light = shape.columns * len(self.plain) <= _MOST_REORDERED_COLUMNS and shape.k > _DEPTHS[-1]
        if is_light and all(each.is_k_major for each in self.plain) and not self.copied:
            steps = dict.fromkeys(step for each in self.converters for step in each.pair_steps)
            runs = (run for run in (STEP_TERMS, 2 * STEP_TERMS) if 4 * run <= (self._mma.period(shape) or shape.k))
            yield from (Lanes(MMA_ROWS, shape.k, 2, run, step) for run in runs for step in steps)

    def _find_arrangement(self, rows: int, columns: int, k: int, warps: int) -> Arrangement | None:
        shape, numbers, found = Shape(rows, columns, k, warps), range(len(self.converters)), []
        count, steps = parts(shape), k // _WGMMA_K
        wgmmas = _BATCH_WGMMAS * (1 + (columns * count * len(numbers) <= _MOST_REORDERED_COLUMNS))
        batch_k = max(min(k // 2, self._mma.period(shape) or k, wgmmas // (count * len(numbers)) * _WGMMA_K), _LOAD_K)
        batch_k = 1 << (batch_k.bit_length() - 1)
        # Each wgmma, each of B's descriptors, and a fence and a wait for each batch.
        others = steps * (count * self._mma.products + len(self.plain)) + 2 * k // batch_k + _LOOP_INSTRUCTIONS
        maps = tuple(tuple(own for _, own in self._boxes(number, _room(shape))) for number in numbers)
        for lanes in self._orders(shape):
            conversions = tuple(filter(None, (self._conversion(number, _room(shape), lanes) for number in numbers)))
            if len(conversions) == len(numbers):
                reordered = (lanes.run > 2) * len(self.plain) * columns * k / (8 * _DEPTHS[-1]) / warps
                computing = (
                    count * sum(each.instructions for each in conversions) + _REORDERING_INSTRUCTIONS * reordered
                )
                wavefronts = count * sum(each.wavefronts for each in conversions) + _REORDERING_WAVEFRONTS * reordered
                found.append(Arrangement(others + computing, wavefronts, conversions, maps, batch_k))
        return min(found, key=lambda each: each.instructions + each.wavefronts / 2, default=None)


class _Costs(HopperCosts):
    def __init__(
        self,
        contraction: Contraction,
        mma: WarpgroupMma,
        target: Target,
        is_swapped: bool,
        search: ConvertingHopperSearch,
    ) -> None:
        super().__init__(contraction, mma, target, is_swapped)
        self._search = search

    def _l2_bytes(self, shape: Shape) -> float:
        search, lines = self._search, shape.k // k_tile(self._contraction)
        fields = shape.rows * shape.k * sum(loaded_bytes(each.layout.element) for each in search.converters)
        return fields + lines * loaders.by_tma(search.plain, shape, self._contraction.most).l2_bytes

    def _iteration(self, shape: Shape, waiting: float) -> float:
        mma, target, card, own = self._mma, self._target, rates.of(self._target), self._search.arrangement(shape)
        multiplying = mma.cycles(shape._replace(columns=max(shape.columns, _LEAST_WGMMA_COLUMNS)), target)
        sharers = shape.warps // PING_PONG_WARPS
        issuing = sharers * (own.instructions + mma.scaling_instructions(shape)) / _ISSUE_RATES[sharers]
        lines_of_b = shape.rows // WGMMA_ROWS * mma.products * shape.columns * shape.k // k_tile(self._contraction)
        units = (
            multiplying + fetching(target, self._l2_bytes(shape)),
            lines_of_b + shape.warps * own.wavefronts,
            self._search.stage_bytes(shape) / card.sm_bytes,
        )
        others = max(together(units, card.overlap), waiting)
        draining = DRAIN_CYCLES * shape.k / mma.period(shape) / sharers if mma.scaling else 0
        return max(others, issuing) + _UNHIDDEN * min(others, issuing) + draining
