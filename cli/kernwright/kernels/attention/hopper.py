"""Hopper's kernel: warps feed pipelines by TMA, and warpgroups run wgmma on one tile during the softmax of the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from kernwright.ir.poly import DATA, ZERO
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.attention.hopper_operands import Boxes, key_boxes, padded, query_boxes, value_boxes
from kernwright.kernels.attention.hopper_shapes import GROUP_THREADS, Model, Shape
from kernwright.kernels.attention.problem import Problem
from kernwright.kernels.attention.variant import AttentionVariant, mean_tiles, shared_fields, tiling_of
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.plan.transfer import Transfers

_STAGES, _MOST_STAGES = 2, 6
_MOST_MASKED_KEYS = 128
_MOST_TURN_WIDTH = 128  # With wider heads the softmax is brief beside the products, and turns only add waits.
_MOST_CANDIDATES = 6


@dataclass(frozen=True, kw_only=True)
class HopperVariant(AttentionVariant):
    template = "attention/wgmma.cu.j2"
    is_persistent = True
    most_keys = 2**31 - 2**10  # So that a position in a tile past the last is an int.

    shape: Shape
    boxes: tuple[Boxes, Boxes, Boxes]  # One for each that is staged.
    query_stages: int
    takes_turns: bool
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
class RaggedVariant(HopperVariant):
    """Data say how many keys a block visits. So each takes one tile of rows, and the hardware evens the SMs out."""

    is_persistent = False


class Choice(NamedTuple):
    microseconds: float
    shape: Shape
    stages: int


class HopperPlanner:
    """It has no `choices` where TMA cannot address an operand, or where the pins ask for the portable kernel."""

    def __init__(self, request: Request, problem: Problem) -> None:
        self._request, self._packed, self._model = request, problem, Model(problem)
        self._kind = RaggedVariant if DATA in problem.live.names else HopperVariant

    @cached_property
    def choices(self) -> list[Choice]:
        request, problem = self._request, self._packed
        is_narrow = problem.key.dtype is problem.query.dtype and problem.value.dtype is problem.weight_dtype
        is_split = request.pinned("split_k", 1) > 1 or request.pinned("cluster", 1) > 1
        is_fixed = problem.head.extent.constant and problem.columns.extent.constant
        if not (is_narrow and is_fixed and request.assumptions.can_cap(problem.keys.extent, HopperVariant.most_keys)):
            return []
        if not request.target.has_wgmma or request.is_portable or is_split or "unroll" in request.pins:
            return []
        stages = request.pinned("stages", _STAGES)
        shapes = (each for each in self._model.shapes() if self._is_wanted(each) and self._fits(each, stages, 1))
        addressed = (each for each in shapes if _STAGES <= stages <= _MOST_STAGES and self._boxes(each))
        return sorted(Choice(self._microseconds(each), each, stages) for each in addressed)

    def _is_wanted(self, shape: Shape) -> bool:
        """A mask that moves with the rows wastes least of tiles that are short, and that end where those of rows do."""
        problem, is_even = self._packed, _MOST_MASKED_KEYS % shape.keys == 0
        is_widest = not problem.has_start and shape.keys < _MOST_MASKED_KEYS and problem.head_width > _MOST_TURN_WIDTH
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

    def _microseconds(self, shape: Shape) -> float:
        request, (problem, _) = self._request, self._by_rows[shape.rows]
        tiles = request.typical(problem.batch.extent) * -(-request.typical(problem.rows.extent) // shape.rows)
        costs = self._model.costs(shape, self._kind.is_persistent, request.target)
        iterations = request.typical(mean_tiles(problem, shape.keys))
        return costs.microseconds(tiles, iterations, request.typical(problem.live_bytes(problem.work)))

    @property
    def microseconds(self) -> float:
        return self.choices[0].microseconds

    def candidates(self) -> list[Pins]:
        """The quickest shapes, and the first with one more stage."""
        deeper = [x._replace(stages=x.stages + 1) for x in self.choices[:1] if self._fits(x.shape, x.stages + 1, 1)]
        return [*map(_pins, self.choices[: _MOST_CANDIDATES - len(deeper)] + deeper)]

    def plan(self) -> HopperVariant:
        request, model, choice = self._request, self._model, self.choices[0]
        (_, shape, stages), (problem, _), boxes = choice, self._by_rows[choice.shape.rows], self._boxes(choice.shape)
        assert boxes
        request.assumptions.cap(problem.keys.extent, HopperVariant.most_keys)
        for each in boxes:
            each.assume(request)
        names, tiling = set[str](), tiling_of(request, problem, *shape)
        transfers = Transfers(problem.work, request.kernel, problem.groups, request.assumptions, names)
        staged = tuple(transfers.unaligned(x.map.element, VECTOR_BYTES // x.map.element.dtype.bytes) for x in boxes)
        query_stages = 2 if self._kind.is_persistent and self._fits(shape, stages, 2) else 1
        takes_turns = max(problem.head_width, problem.value_width) <= _MOST_TURN_WIDTH
        zeroes_values = not _has_only_live_keys(request, self._packed) or boxes[2].is_by_axes
        return self._kind(
            **shared_fields(request, problem, problem.work, tiling, names),
            threads=(shape.consumers + 1) * GROUP_THREADS,
            blocks_per_sm=1,
            stages=stages,
            stage_bytes=model.stage_bytes(shape),
            result_bytes=model.other_bytes(shape, query_stages),
            unroll=True,
            staged=staged,
            costs=partial(model.costs, shape, self._kind.is_persistent),
            shape=shape,
            boxes=boxes,
            query_stages=query_stages,
            takes_turns=takes_turns,
            zeroes_values=zeroes_values,
            pins=_pins(choice),
            reasons=(*problem.description(), *self._reasons(choice, takes_turns, zeroes_values)),
        )

    def _reasons(self, choice: Choice, takes_turns: bool, zeroes_values: bool) -> Iterator[str]:
        request, (_, shape, stages) = self._request, choice
        why = request.why("tile", f"the quickest by the cost model, on {request.target.sms} SMs")
        yield f"tile of {shape.rows} rows and {shape.keys} keys, by TMA and wgmma: {why}"
        turns = ", and they take turns on the tensor cores" * takes_turns
        yield f"each of {shape.consumers} warpgroups takes a tile's softmax while it weighs the values before{turns}"
        if self._kind.is_persistent:
            yield "blocks are persistent, so that the next rows' loads overlap the epilogue"
        else:
            yield "a block has one tile of rows, since data say how long each takes"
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
