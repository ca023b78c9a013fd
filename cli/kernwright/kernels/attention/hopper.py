"""Hopper's kernel: warps feed pipelines by TMA, and warpgroups run wgmma on one tile during the softmax of the next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from kernwright.ir.poly import DATA, ZERO, product
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.attention.hopper_operands import Boxes, key_boxes, padded, query_boxes, value_boxes
from kernwright.kernels.attention.hopper_shapes import GROUP_THREADS, Model, Shape
from kernwright.kernels.attention.problem import Problem
from kernwright.kernels.attention.variant import AttentionVariant, mean_tiles, shared_fields, tiling_of
from kernwright.plan.costs import Costs
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.plan.transfer import Transfers

_STAGES, _MOST_STAGES = 2, 6
_MOST_MASKED_KEYS = 128
_PING_PONG_WIDTH = 128  # With wider heads the softmax is brief, and ping-pong only adds waits.
_MOST_CANDIDATES = 6


@dataclass(frozen=True, kw_only=True)
class HopperVariant(AttentionVariant):
    template = "attention/wgmma.cu.j2"
    is_persistent = True
    most_keys = 2**31 - 2**10  # So that a position in a tile past the last is an int.

    shape: Shape
    boxes: tuple[Boxes, Boxes, Boxes]  # One for each that is staged.
    query_stages: int
    is_ping_pong: bool
    zeroes_values: bool  # Whether a tile may hold a key that is dead for every query.

    @property
    def widths(self) -> tuple[int, int]:
        """Those of a key and of a value in shared memory."""
        return padded(self.problem.head_width), padded(self.problem.value_width)

    @property
    def transfers(self) -> list[str]:
        sides = ("x".join(str(each.box) for each in own.map.dimensions[::-1]) for own in self.boxes)
        lines = (
            f"{x.element.tensor.name}: by TMA, in boxes of {box}" for x, box in zip(self.staged, sides, strict=True)
        )
        return [*lines, *super().transfers[len(self.staged) :]]


@dataclass(frozen=True, kw_only=True)
class OneTileVariant(HopperVariant):
    """A block takes one tile of rows, and the hardware evens the SMs out."""

    is_persistent = False


class Choice(NamedTuple):
    microseconds: float
    shape: Shape
    stages: int
    is_persistent: bool


class HopperPlanner:
    """It has no `choices` where there is an `obstacle`."""

    def __init__(self, request: Request, problem: Problem) -> None:
        self._request, self._packed, self._model = request, problem, Model(problem)
        self._is_ragged = DATA in problem.live.names
        tokens = request.typical(product(axis.extent for axis in problem.bounded_rows))
        is_sloping = problem.bounded_rows and len(problem.live.limits) == 1
        self._is_triangular = bool(is_sloping) and tokens >= request.typical(problem.mean_keys)

    @cached_property
    def obstacle(self) -> str:
        request, problem = self._request, self._packed
        if "unroll" in request.pins or request.pinned("split_k", 1) > 1 or request.pinned("cluster", 1) > 1:
            return "the schedule asks for it"
        if problem.key.dtype is not problem.query.dtype or problem.value.dtype is not problem.weight_dtype:
            return "TMA cannot convert the keys and the values"
        if not (problem.head.extent.constant and problem.columns.extent.constant):
            return "the width of a head is given at launch"
        if not request.assumptions.can_cap(problem.keys.extent, HopperVariant.most_keys):
            return "TMA cannot address so many keys"
        if not self._roomy:
            return "that kernel has no such tile" if request.pins else "that kernel has no room for such heads"
        return (
            ""
            if any(map(self._boxes, self._roomy))
            else "TMA cannot address the queries, the keys or the values in boxes"
        )

    @cached_property
    def _roomy(self) -> list[Shape]:
        stages = self._request.pinned("stages", _STAGES)
        wanted = (each for each in self._model.shapes() if self._is_wanted(each))
        return [each for each in wanted if _STAGES <= stages <= _MOST_STAGES and self._fits(each, stages, 1)]

    @cached_property
    def choices(self) -> list[Choice]:
        """Only the hardware can even out lengths that data give. It may do better with a few of any other kind too."""
        stages = self._request.pinned("stages", _STAGES)
        ways = [False] if self._is_ragged else [True, False] if self._is_triangular else [True]
        shapes = [] if self.obstacle else filter(self._boxes, self._roomy)
        return sorted(Choice(self._microseconds(each, way), each, stages, way) for each in shapes for way in ways)

    def _is_wanted(self, shape: Shape) -> bool:
        """A mask that moves with the rows wastes least of tiles that are short, and that end where those of rows do."""
        problem, is_even = self._packed, _MOST_MASKED_KEYS % shape.keys == 0
        is_widest = not problem.has_start and shape.keys < _MOST_MASKED_KEYS and problem.head_width > _PING_PONG_WIDTH
        is_usual = is_even or is_widest or not problem.bounded_rows
        tile, warps = self._request.pinned("tile"), self._request.pinned("warps", shape.warps)
        return warps == shape.warps and (tile == list(shape) if tile else is_usual)

    def _fits(self, shape: Shape, stages: int, query_stages: int) -> bool:
        shared_bytes = stages * self._model.stage_bytes(shape) + self._model.other_bytes(shape, query_stages)
        return shared_bytes <= self._request.target.block_shared_bytes

    @cached_property
    def _by_rows(self) -> dict[int, tuple[Problem, Boxes]]:
        """A tile has the heads of a group for a few tokens, if those make a box; or else one head."""
        heights, problems = {each.rows for each in self._model.shapes()}, (self._packed.unpacked(), self._packed)
        found = ((rows, each, query_boxes(self._request, each, rows)) for rows in heights for each in problems)
        return {rows: (problem, boxes) for rows, problem, boxes in found if boxes}

    def _boxes(self, shape: Shape) -> tuple[Boxes, Boxes, Boxes] | None:
        if shape.rows not in self._by_rows:
            return None
        problem, queries = self._by_rows[shape.rows]
        keys, values = (find(self._request, problem, shape.keys) for find in (key_boxes, value_boxes))
        return (queries, keys, values) if keys and values else None

    def _costs(self, shape: Shape, is_persistent: bool) -> partial[Costs]:
        return partial(self._model.costs, shape, is_persistent, 2 if is_persistent and self._is_triangular else 1)

    def _microseconds(self, shape: Shape, is_persistent: bool) -> float:
        request, (problem, _) = self._request, self._by_rows[shape.rows]
        tiles = request.typical(problem.batch.extent) * -(-request.typical(problem.rows.extent) // shape.rows)
        costs = self._costs(shape, is_persistent)(request.target)
        iterations = request.typical(mean_tiles(problem, shape.keys))
        return costs.microseconds(tiles, iterations, request.typical(problem.live_bytes(problem.work)))

    @property
    def microseconds(self) -> float:
        return self.choices[0].microseconds

    def candidates(self) -> list[Pins]:
        """The quickest shapes, and the first with one more stage."""
        deeper = [x._replace(stages=x.stages + 1) for x in self.choices[:1] if self._fits(x.shape, x.stages + 1, 1)]
        first = list({each.shape: each for each in self.choices}.values())[: _MOST_CANDIDATES - len(deeper)]
        return [*map(_pins, first + deeper)]

    def plan(self) -> HopperVariant:
        request, model, choice = self._request, self._model, self.choices[0]
        _, shape, stages, is_persistent = choice
        (problem, _), boxes = self._by_rows[shape.rows], self._boxes(shape)
        assert boxes
        request.assumptions.cap(problem.keys.extent, HopperVariant.most_keys)
        for each in boxes:
            each.assume(request)
        names, tiling = set[str](), tiling_of(request, problem, *shape)
        if is_persistent:  # Then each tile has its mirror image: see `TwoEndedScheduler`.
            tiling = replace(tiling, swizzle=1)
        transfers = Transfers(problem.work, request.kernel, problem.groups, request.assumptions, names)
        staged = tuple(transfers.unaligned(x.map.element, VECTOR_BYTES // x.map.element.dtype.bytes) for x in boxes)
        query_stages = 2 if is_persistent and self._fits(shape, stages, 2) else 1
        is_ping_pong = max(problem.head_width, problem.value_width) <= _PING_PONG_WIDTH
        zeroes_values = not _has_only_live_keys(request, self._packed) or boxes[2].is_by_axes
        return (HopperVariant if is_persistent else OneTileVariant)(
            **shared_fields(request, problem, problem.work, tiling, names),
            threads=(shape.consumers + 1) * GROUP_THREADS,
            blocks_per_sm=1,
            stages=stages,
            stage_bytes=model.stage_bytes(shape),
            result_bytes=model.other_bytes(shape, query_stages),
            unroll=True,
            staged=staged,
            costs=self._costs(shape, is_persistent),
            shape=shape,
            boxes=boxes,
            query_stages=query_stages,
            is_ping_pong=is_ping_pong,
            zeroes_values=zeroes_values,
            pins=_pins(choice),
            reasons=(*problem.description(), *self._reasons(choice, is_ping_pong, zeroes_values)),
        )

    def _reasons(self, choice: Choice, is_ping_pong: bool, zeroes_values: bool) -> Iterator[str]:
        request, (_, shape, stages, is_persistent) = self._request, choice
        why = request.why("tile", f"the quickest by the cost model, on {request.target.sms} SMs")
        yield f"tile of {shape.rows} rows and {shape.keys} keys, by TMA and wgmma: {why}"
        turns = ", in ping-pong on the tensor cores" * is_ping_pong
        yield f"each of {shape.consumers} warpgroups takes a tile's softmax while it weighs the values before{turns}"
        if is_persistent:
            yield "blocks are persistent, so that the next rows' loads overlap the epilogue"
        else:
            yield "a block has one tile of rows, so that the hardware evens out their lengths"
        yield request.explain_stages(stages, "keys and values have a pipeline each")
        if zeroes_values:
            yield "TMA loads whole tiles, so the values of dead keys in edge tiles are then zeroed"


def _pins(choice: Choice) -> dict[str, Any]:
    return {"tile": list(choice.shape), "warps": choice.shape.warps, "stages": choice.stages}


def _has_only_live_keys(request: Request, problem: Problem) -> bool:
    """Whether each is live for some query that shares it, as under a causal mask."""
    if DATA in problem.live.names or problem.may_have_gaps or len(problem.bounded_rows) > 1:
        return False
    ranges = problem.work.ranges(request.kernel)
    first, last = (
        {name: end(extent) for name, extent in problem.bounded_rows} for end in (lambda _: ZERO, lambda n: n - 1)
    )
    margins = (
        -x.bound.poly.substitute(first) if x.is_start else x.bound.poly.substitute(last) - problem.keys.extent
        for x in problem.live.limits
    )
    return not any(x.bound.rest for x in problem.live.limits) and all(map(ranges.never_negative, margins))
