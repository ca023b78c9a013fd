"""The gates of attention. The limits on instructions are for heads of 128, and grow in proportion for narrower ones."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from bench.gate import Gate, in_flight
from kernwright.ir.poly import DATA
from kernwright.ir.tensor import Sizes
from kernwright.kernels.attention.hopper import HopperVariant
from kernwright.kernels.attention.portable import PortableVariant
from kernwright.kernels.attention.problem import Problem
from kernwright.kernels.attention.variant import AttentionVariant
from kernwright.measuring.profile import Profile
from kernwright.plan.tiling import Group
from kernwright.ptx.memory import Array
from kernwright.toolchain.sass import Instruction, Sass

_SIDE = 128  # Of the tiles in which visits are counted.
_FEW_ROWS = 16
_STREAMED_BYTES = 2**24  # Less does not keep the whole chip busy for long.


def gates(profile: Profile) -> Iterator[Gate]:
    variant, sizes = profile.variant, profile.sizes
    assert profile.sass, "the gates need cuobjdump and nvdisasm"
    stored = profile.counters.stores.bytes / profile.share
    yield Gate("stores/outputs", stored / profile.demand.written_bytes, 1.05)  # So no score goes to memory.
    if not isinstance(variant, AttentionVariant):  # It merges partial rows.
        return
    yield Gate("workspace, with twice the tokens", _workspace_growth(profile, variant.problem), 2)
    if variant.problem.rows.extent.evaluate(sizes) <= _FEW_ROWS:
        yield from _decoding(profile, variant)
        return
    if (variant.keys.group.extent.constant or np.inf) > variant.keys.tile:  # Or else it has no loop.
        yield from of_main_loop(variant, profile.sass)
    yield from _visits(profile, variant)
    if isinstance(variant, HopperVariant):  # With fewer, setmaxnreg would wait for ever.
        yield Gate("registers", profile.resources.registers, 2**16 // variant.threads // 8 * 8, is_floor=True)


def _workspace_growth(profile: Profile, problem: Problem) -> float:
    tokens = problem.rows.extent.names | problem.keys.extent.names
    sizes = ({name: size * (n if name in tokens else 1) for name, size in profile.sizes.items()} for n in (1, 2))
    before, after = map(profile.plan.workspace_bytes.evaluate, sizes)
    return after / max(before, 1)


def _decoding(profile: Profile, variant: AttentionVariant) -> Iterator[Gate]:
    loaded = (profile.counters.loads.bytes + profile.counters.bulk_loads.bytes) / profile.share
    yield Gate("loads/live cache", loaded / profile.demand.read_bytes, 1.05)
    if profile.demand.read_bytes >= _STREAMED_BYTES:
        resident = min(profile.blocks_per_sm, profile.blocks / profile.target.sms)
        yield in_flight(variant.stage_bytes * (variant.stages - 1) * resident)


class _Flow:
    """The ways through a kernel's machine code. The compiler may lay a rare branch out anywhere."""

    def __init__(self, sass: Sass) -> None:
        self.code = sass.instructions

    def _successors(self, number: int) -> Iterator[int]:
        opcode, rest, is_predicated, target = self.code[number]
        if opcode not in ("BRA", "EXIT") or is_predicated or "," in rest:
            yield from range(number + 1, len(self.code))[:1]
        if target is not None:
            yield from range(target, len(self.code))[:1]

    def way(self, start: int, end: int) -> list[int]:
        """The shortest, after `start` and with `end`. It is empty if there is none."""
        before, reached = dict[int, int](), [start]
        for number in reached:
            fresh = [each for each in self._successors(number) if each not in before]
            before |= dict.fromkeys(fresh, number)
            reached += fresh
            if end in before:
                way = [end]
                while before[way[-1]] != start:
                    way.append(before[way[-1]])
                return way[::-1]
        return []

    def runs(self, *endings: str) -> list[list[int]]:
        """The instructions whose opcodes end so, for each stretch without a branch that has any."""
        found, targets = [list[int]()], {each.target for each in self.code}
        for number, each in enumerate(self.code):
            found += [[]] * (number in targets or each.opcode == "BRA")
            found[-1] += [number] * each.opcode.endswith(endings)
        return [*filter(None, found)]


class Loop(NamedTuple):
    """The instructions of one turn of the main loop, from its first product."""

    whole: list[Instruction]
    edge: list[Instruction]  # With the masking, if the kernel has any.


def _products(opcodes: Iterable[str]) -> int:
    return sum(each.endswith("MMA") for each in opcodes)


def main_loop(sass: Sass, scores: int) -> Loop:
    """The shortest ways round that start the copies and rescale the sums. A lane has so many `scores`."""
    flow = _Flow(sass)
    turns = filter(None, (flow.way(run[0], run[0]) for run in flow.runs("MMA")))
    inner = min(turns, key=lambda turn: max(turn) - min(turn))
    first = min(number for number in inner if flow.code[number].opcode.endswith("MMA"))

    products = _products(flow.code[number].opcode for number in inner)

    def through(stops: list[int]) -> list[int]:
        order = [first, *sorted(stops, key=lambda stop: len(flow.way(first, stop))), first]
        return [number for start, end in pairwise(order) for number in flow.way(start, end)]

    def passes_once(way: list[int]) -> bool:
        opcodes = [flow.code[number].opcode for number in way]
        return way[-1:] == [first] and "STG" not in opcodes and _products(opcodes) == products

    stops, masks = list[int](), [run[0] for run in flow.runs("SEL") if len(run) >= scores]
    unavoidable = set(inner)
    for stop, *_ in flow.runs("LDGSTS") + flow.runs("FMUL"):
        way = through([*stops, stop])
        stops += [stop] * (passes_once(way) and (set(way) - unavoidable).isdisjoint(masks))
    edges = (through([*stops, stop]) for stop in masks if stop not in unavoidable)
    ways = through(stops), min(filter(passes_once, edges), key=len, default=[])
    return Loop(*([flow.code[number] for number in each[-1:] + each[:-1]] for each in ways))


def of_main_loop(variant: AttentionVariant, sass: Sass) -> Iterator[Gate]:
    """Those that hold at any size, and need no run."""
    problem, is_plain = variant.problem, variant.problem.score == variant.problem.product
    if isinstance(variant, PortableVariant):
        rows, keys = variant.shape.warp_rows // 8, variant.shape.warp_keys
    else:
        rows, keys = 2, variant.keys.tile
    scores = rows * keys // 4  # A lane's.
    whole, edge = main_loop(sass, scores)
    products = _products(each.opcode for each in whole)
    if isinstance(variant, HopperVariant):
        products_at_128 = max(products, scores / 4)
        if not problem.score_loads:
            yield Gate("loop/GMMA", len(whole) / products_at_128, 32 if is_plain else 41)
        if is_plain and problem.live.limits:
            yield Gate("masked loop/GMMA", len(edge) / products_at_128 if edge else np.inf, 42)
        yield from _overlap(whole, products, scores)
    elif is_plain:
        yield Gate("loop/MMA", len(whole) / max(products, 2 * scores), 4)
    if is_plain:
        yield Gate("ex2", _powers(whole), scores + rows)


def _powers(code: list[Instruction]) -> int:
    return sum(each.opcode == "MUFU" and each.rest.startswith(".EX2") for each in code)


def _overlap(loop: list[Instruction], products: int, scores: int) -> Iterator[Gate]:
    """The first wait comes after both products have started, and the next only after the softmax."""
    found = ((number, re.search(r"DEPBAR.* gsb0, 0x(\d+)", each.rest)) for number, each in enumerate(loop))
    waits = [(number, int(pending[1], 16)) for number, pending in found if pending]
    (first, pending), (second, _) = [*waits, (len(loop), 0)][:2]
    yield Gate("GMMAs before a wait", _products(x.opcode for x in loop[:first]), products, is_floor=True)
    yield Gate("groups left pending", pending, 1, is_floor=True)
    yield Gate("ex2 meanwhile", _powers(loop[first:second]), scores, is_floor=True)


def _tiles(problem: Problem, rows: Group, sides: tuple[int, ...], sizes: Sizes) -> tuple[Array, Array]:
    """For each tile of rows, how many tiles of keys have a live score; and how many of those have a dead one too."""
    count = rows.extent.evaluate(sizes)
    at = {**sizes, rows.symbol: np.minimum(np.arange(count + -count % sides[0]), count - 1).reshape(-1, sides[0])}
    indices = {axis.name: 0 for axis in problem.batch.axes + problem.rows.axes}
    indices |= {name: index.evaluate(at) for name, index in rows.coordinates().items()}
    ends = (problem.live.start, problem.live.stop)
    start, stop = (each.evaluate({**sizes, **indices}) + 0 * at[rows.symbol] for each in ends)
    visited = np.maximum(-(-stop.max(1) // sides[1]) - start.min(1) // sides[1], 0)
    return visited, visited - np.maximum(stop.min(1) // sides[1] + start.max(1) // -sides[1], 0)


def _tiles_taken(profile: Profile) -> Array:
    """By the blocks that ran. The twin of `TwoEndedScheduler`."""
    (blocks, chosen), count = profile.sample, profile.variant.tiling.blocks.evaluate(profile.sizes)
    turns = np.arange(-(-count // blocks))[:, None]
    from_end = turns // 2 * blocks + chosen
    return np.where(turns % 2, count - 1 - from_end, from_end)[turns * blocks + chosen < count]


def _visits(profile: Profile, variant: AttentionVariant) -> Iterator[Gate]:
    """For one head, beside tiles of 128 by 128, which give 2,080 and 64 for 8,192 tokens under a causal mask.

    A side that does not divide 128, as heads of other widths have, is held to tiles of its own length.
    """
    problem, sizes, sides = variant.problem, profile.sizes, (variant.rows.tile, variant.keys.tile)
    if DATA in problem.live.names or len(problem.bounded_rows) != 1 or variant.tiling.splits * variant.cluster > 1:
        return
    tokens = Group("row", problem.bounded_rows)
    usual = tuple(side if _SIDE % side else _SIDE for side in sides)
    own, limits = _tiles(problem, problem.rows, sides, sizes), _tiles(problem, tokens, usual, sizes)
    heads = problem.rows.extent.evaluate(sizes) / tokens.extent.evaluate(sizes)
    for name, counts, limit in zip(("tiles visited", "tiles masked"), own, limits, strict=True):
        yield Gate(name, counts.sum() * prod(sides) / prod(usual) / heads, limit.sum())

    # Those are the plan's counts. The blocks that ran show that the kernel visits no more, unless other loads hide it.
    is_bulk = isinstance(variant, HopperVariant)
    if not is_bulk and len(problem.work.all_reads) > len(variant.staged):
        return
    tiles = _tiles_taken(profile)
    visited = own[0][variant.tiling.starts(tiles, sizes)[-1] // sides[0]].sum()
    queries, keys, values = (each.dtype.bytes for each in variant.staged)
    planned = visited * sides[1] * (problem.head_width * keys + problem.value_width * values)
    planned += len(tiles) * sides[0] * problem.head_width * queries
    loaded = profile.counters.bulk_loads if is_bulk else profile.counters.loads
    yield Gate("loads/those of the visits", loaded.bytes / planned, 1)
