"""The kernel for every chip, and for decoding: cp.async fills a ring, from which warps feed mma.sync."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import log
from typing import Any, NamedTuple

from kernwright.errors import spec_error
from kernwright.ir.dtypes import F32
from kernwright.ir.poly import ONE, Poly
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.kernels.attention import splitting
from kernwright.kernels.attention.operands import Operand, layouts
from kernwright.kernels.attention.problem import Problem
from kernwright.kernels.attention.shapes import Model, Shape
from kernwright.kernels.attention.variant import AttentionVariant, mean_tiles, shared_fields, tiling_of
from kernwright.plan.costs import Costs
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins
from kernwright.tiles.costs import copy_microseconds

_FEW_ROWS, _FEW_KEYS = 32, 256
_STREAMING_BYTES = 32 * 1024  # On each SM.
_LEAST_BUSY = 0.4  # With a lesser share of the SMs at work, no ring is deep enough.
_STAGES = (2, 3, 4, 6, 9)
_MOST_STAGES = 16
_CLUSTERS = (2, 4, 8)
_MERGED_VEC_SIZE = 4
_MOST_CANDIDATES = 8
_SPLIT_MARGIN = 1.05  # What a split must gain to be worth a workspace,
_MARGIN_OVER_CLUSTERS = 1.25  # and where a cluster could do without one.


@dataclass(frozen=True, kw_only=True)
class PortableVariant(AttentionVariant):
    template = "attention/portable.cu.j2"

    shape: Shape
    query: Operand
    key: Operand
    value: Operand
    holds_queries: bool  # In registers.

    @property
    def label(self) -> str:
        return "decode" if self.merges else "flash"

    @property
    def interleaves(self) -> bool:
        """Whether ldmatrix can transpose values of one byte, 32 columns at a time."""
        layout = self.value.layout
        return layout.is_converted and layout.is_along_head and layout.head_width % (32 * self.shape.across) == 0

    @property
    def merges(self) -> bool:
        """Whether several warps have parts of one row."""
        return self.shape.slices * self.cluster > 1


class Choice(NamedTuple):
    shape: Shape
    stages: int
    cluster: int = 1
    splits: Poly = ONE  # Among blocks, through the workspace.
    slots: int = 0  # The blocks that those fill, unless they are pinned.


class PortablePlanner:
    def __init__(self, request: Request, problem: Problem) -> None:
        self._request, self._problem = request, problem
        self._layouts = layouts(request, problem)
        self._model = Model(problem, self._layouts)
        self._has_clusters = request.target.has_wgmma and not request.is_portable
        self._room = request.target.block_shared_bytes if self._has_clusters else PORTABLE_SHARED_BYTES
        self._batch, self._rows = request.typical(problem.batch.extent), request.typical(problem.rows.extent)
        self._keys = min(2 * request.typical(problem.mean_keys), request.typical(problem.keys.extent))  # The most.
        self._memory_bytes = request.typical(problem.live_bytes(problem.work))

    @cached_property
    def _ranked(self) -> list[tuple[float, Choice]]:
        ways = defaultdict(list)
        for choice in self._choices():
            ways[choice.cluster, bool(choice.slots)].append(choice)
        timed = [(self._microseconds(each), each) for own in ways.values() for each in self._streaming(own)]
        return sorted(timed, key=lambda pair: pair[0])

    def _streaming(self, choices: list[Choice]) -> list[Choice]:
        """Those that keep enough in flight, or else the most, where few rows walk many keys.

        A block counts on no other in its SM, whose rows may be short; and it makes up for SMs that have none.
        """
        if self._rows > _FEW_ROWS or self._keys <= _FEW_KEYS:
            return choices

        def in_flight(choice: Choice) -> float:
            busy = min(self._blocks(choice) * choice.cluster / self._request.target.sms, 1)
            return (choice.stages - 1) * self._model.stage_bytes(choice.shape) * max(busy, _LEAST_BUSY)

        enough = min(_STREAMING_BYTES, max(map(in_flight, choices)))
        return [each for each in choices if in_flight(each) >= enough]

    def _blocks(self, choice: Choice) -> int:
        return self._batch * -(-self._rows // choice.shape.rows) * self._request.typical(choice.splits)

    @property
    def microseconds(self) -> float:
        return self._ranked[0][0]

    def candidates(self) -> list[Pins]:
        """The quickest of each shape and way of splitting. Those that keep little in flight come last."""
        every = [*(each for _, each in self._ranked), *sorted(self._choices(), key=self._microseconds)]
        best = {(x.shape, x.cluster, x.splits): x for x in reversed(every)}.values()
        found = (self._pins(each) for each in every if each in best)
        return list({repr(pins): pins for pins in found}.values())[:_MOST_CANDIDATES]

    def _pins(self, choice: Choice) -> Pins:
        shape, splits = choice.shape, self._request.typical(choice.splits)
        pins = {"tile": [shape.rows, shape.keys], "warps": shape.warps, "stages": choice.stages, "split_k": splits}
        return pins | ({"cluster": choice.cluster} if self._has_clusters else {})

    def _fits(self, shape: Shape, stages: int, cluster: int = 1) -> bool:
        return self._model.shared_bytes(shape, stages, shape.slices * cluster > 1) <= self._room

    def _shapes(self) -> list[Shape]:
        request, problem = self._request, self._problem
        found = [shape for shape in self._model.shapes() if self._fits(shape, 2)]
        if not found:
            message = f"attention has no room for heads of {problem.head_width} and values of {problem.value_width}"
            raise spec_error(problem.work.place, message, "give each a fixed size, or a `max`, of at most 1024")
        found = self._pinned("tile", found, lambda x: [x.rows, x.keys], "this kernel has no such [rows, keys]")
        found = self._pinned("warps", found, lambda x: x.warps, "they cannot share the tile out")
        if "tile" in request.pins or "warps" in request.pins:
            return found
        # A tile need not be twice what there is, and only a small problem may leave it short of warps.
        short = [x for x in found if x.rows < 2 * max(self._rows, 16) and x.keys < 2 * max(self._keys, 16)]
        useful = [x for x in short if x.warps >= 4 or max(self._rows, self._keys) <= _FEW_KEYS]
        return [x for x in useful if x.slices == 1 or (x.rows <= _FEW_ROWS and x.warps >= 4)] or found

    def _pinned(self, key: str, shapes: list[Shape], value: Callable[[Shape], Any], reason: str) -> list[Shape]:
        if (wanted := self._request.pinned(key)) is None or (kept := [x for x in shapes if value(x) == wanted]):
            return shapes if wanted is None else kept

        def distance(other: Any) -> float:
            pairs = zip(wanted, other, strict=True) if isinstance(other, list) else [(wanted, other)]
            return sum(abs(log(a / b)) for a, b in pairs)

        raise self._request.refuse(key, reason, min(map(value, shapes), key=distance))

    def _choices(self) -> Iterator[Choice]:
        request, shapes = self._request, self._shapes()
        cluster, splits, stages = (request.pinned(key) for key in ("cluster", "split_k", "stages"))
        if cluster not in (None, 1) and not (self._has_clusters and cluster in _CLUSTERS):
            reason = "only under `when: {arch: sm_90}` do 2, 4 or 8 blocks share a row's keys as a cluster"
            raise request.refuse("cluster", reason, 1)
        if (cluster or 1) > 1 and (splits or 1) > 1:
            raise request.refuse("split_k", "a cluster shares the keys out already", 1)
        if (cluster or 1) > 1 and not (shapes := [each for each in shapes if self._fits(each, 2, cluster)]):
            raise request.refuse("cluster", "this tile's partial rows do not fit in shared memory", 1)
        if stages:
            most = max(n for n in range(1, _MOST_STAGES + 1) if any(self._fits(each, n) for each in shapes))
            if stages > most:
                raise request.refuse("stages", f"there is room for only {most}", most)
        for shape in shapes:
            depths = [stages] if stages else _STAGES if shape.slices > 1 else _STAGES[:2]
            for depth in (each for each in depths if self._fits(shape, each)):
                yield from self._with_splits(Choice(shape, depth, cluster or 1, Poly.of(splits or 1)), cluster, splits)

    def _with_splits(self, choice: Choice, cluster: int | None, splits: int | None) -> Iterator[Choice]:
        yield choice
        request, shape = self._request, choice.shape
        resident = min(self._resident(choice), 2)
        slots, blocks = request.target.sms * resident, self._blocks(choice)
        if choice.cluster > 1 or choice.splits != ONE or 2 * blocks > slots or self._keys < 4 * shape.keys:
            return
        if self._has_clusters and not cluster:
            yield from (choice._replace(cluster=n) for n in _CLUSTERS if self._fits(shape, choice.stages, n))
        if request.may_split and request.has_workspace and request.assumptions.is_hopeful and not splits:
            yield choice._replace(splits=splitting.filling(self._problem, shape.rows, shape.keys, slots), slots=slots)

    def _shared_bytes(self, choice: Choice) -> int:
        return self._model.shared_bytes(choice.shape, choice.stages, choice.shape.slices * choice.cluster > 1)

    def _resident(self, choice: Choice) -> int:
        with_room = self._request.target.resident_blocks(choice.shape.threads, self._shared_bytes(choice))
        return min(self._model.blocks_by_registers(choice.shape), with_room)

    def _costs(self, choice: Choice) -> partial[Costs]:
        return partial(
            self._model.costs, choice.shape, choice.stages, choice.cluster, self._rows > 2 * choice.shape.rows
        )

    def _microseconds(self, choice: Choice) -> float:
        request, problem, shape = self._request, self._problem, choice.shape
        splits, results = request.typical(choice.splits), self._batch * self._rows
        iterations = -(-request.typical(mean_tiles(problem, shape.keys * choice.cluster)) // splits)
        partials = results * problem.value_width * F32.bytes * splits * (splits > 1)
        costs = self._costs(choice)(request.target)
        time = costs.microseconds(self._blocks(choice), iterations, self._memory_bytes + partials)
        margin = _MARGIN_OVER_CLUSTERS if self._has_clusters else _SPLIT_MARGIN
        return margin * (time + copy_microseconds(partials, request.target)) if choice.slots else time

    def plan(self) -> PortableVariant:
        request, problem, model, choice = self._request, self._problem, self._model, self._ranked[0][1]
        shape, stages, cluster, splits, slots = choice
        split = splitting.Split(problem.work, tiling_of(request, problem, shape.rows, shape.keys))
        if splits != ONE:
            most_rows = slots * min(shape.rows, problem.rows.extent.constant or shape.rows) or None
            if most_rows:
                request.assumptions.cap(problem.batch.extent * problem.rows.extent, most_rows)
            split = splitting.split(request, problem, split.tiling, splits, most_rows)
        names = set[str]()
        query, key, value = (each.operand(request, problem, names) for each in self._layouts)
        vec_size = _MERGED_VEC_SIZE * (shape.slices * cluster > 1)
        copies = shape.keys * max(x.panel_width // x.width for x in self._layouts[1:]) // shape.threads  # Of a panel.
        unroll, stage_bytes = request.unroll(copies), model.stage_bytes(shape)
        with_room = max(x.resident_blocks(shape.threads, self._shared_bytes(choice)) for x in request.kernel.targets)
        return PortableVariant(
            **shared_fields(request, problem, split.work, split.tiling, names, vec_size),
            threads=shape.threads,
            blocks_per_sm=min(model.blocks_by_registers(shape), with_room),
            cluster=cluster,
            stages=stages,
            stage_bytes=stage_bytes,
            result_bytes=self._shared_bytes(choice) - stages * stage_bytes,
            unroll=unroll,
            staged=(query.access, key.access, value.access),
            work=split.work if split.after else None,
            after=split.after,
            scratch=split.scratch,
            costs=self._costs(choice),
            shape=shape,
            query=query,
            key=key,
            value=value,
            holds_queries=model.holds_queries(shape),
            pins={**self._pins(choice), "unroll": unroll},
            reasons=(*problem.description(), *self._reasons(choice)),
        )

    def _reasons(self, choice: Choice) -> Iterator[str]:
        request, shape = self._request, choice.shape
        why = request.why("tile", f"the quickest by the cost model, on {request.target.sms} SMs")
        sharing = f", {shape.slices} of which share each tile's keys" * (shape.slices > 1)
        yield f"tile of {shape.rows} rows and {shape.keys} keys on {shape.warps} warps{sharing}: {why}"
        yield request.explain_stages(choice.stages, "tiles of keys and of values take turns in them")
        few = "the rows are too few to fill the SMs"
        if choice.cluster > 1:
            why = request.why("cluster", few)
            yield f"a cluster of {choice.cluster} shares the live keys, and merges in shared memory: {why}"
        if choice.splits != ONE:
            count, why = request.typical(choice.splits), request.why("split_k", few)
            yield f"{count} blocks share the live keys, and the next launch merges their rows: {why}"
