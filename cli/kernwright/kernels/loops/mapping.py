"""Tiles one launch's tree: its parallel loops over blocks, threads and registers, and its others through the ring."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from kernwright.ir.expr import Read
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.ir.tensor import VECTOR_BYTES, Sizes
from kernwright.kernels.loops.expansion import is_virtual
from kernwright.kernels.loops.nest import Estimates, Nest
from kernwright.kernels.loops.refusal import RefusalError
from kernwright.kernels.loops.sides import Side, fitted, reusing_sides, streaming_sides
from kernwright.kernels.loops.tree import Band, Node, Role, Tree
from kernwright.plan.request import as_yaml, power_of_two_above

_LEAST_RINGED_TRIPS = 16
_MOST_INNER_TRIPS = 64  # Of the fixed loops inside a ring's.
_MOST_STATE = 64  # Elements of a tensor that one thread keeps from one iteration to the next.
_STAGE_BYTES = 16 * 1024


@dataclass
class Mapped:
    tree: Tree = field(default_factory=lambda: Tree({}))
    tile: dict[str, int] = field(default_factory=dict)
    register_tile: dict[str, int] = field(default_factory=dict)
    shares: str = ""  # Those of a block and of a thread, in words.
    is_reusing: bool = False

    @property
    def why(self) -> str:
        if self.is_reusing:
            return "each value that a thread loads serves a row or a column of its outputs"
        return "no loaded value serves both ways, so threads just lie along memory"


class Mapper:
    def __init__(self, nest: Nest, body: Tree, parallel: int, pins: Mapping[str, Any], sizes: Sizes, sms: int) -> None:
        self._nest = nest
        self._pins = pins
        self._tile: Mapping[str, int] = pins.get("tile", {})
        self._registers: Mapping[str, int] = pins.get("register_tile", {})
        self._estimates = Estimates(nest, sizes)
        self._sms = sms
        self._outer = body.shared[:parallel]
        self._inner = body.without(self._outer)
        self._written = {t.element.tensor for name in body for t in nest.statements[name].touches if t.is_write}
        self._written |= nest.aliases.exposed(body)
        self._result = Mapped()
        self._plain: dict[Band, Band] = {}
        self._state: list[Band] = []

    def run(self) -> Mapped:
        inner = self._inner
        if not ("order" in self._pins or "tree" in self._pins):
            self._outer.sort(key=self._contiguity)
        ringed = dict(self._ringed(inner)) if self._outer else {}
        self._state = state = [band for band in inner.bands if band not in ringed and self._walks_state(band)]
        sides = self._sides()
        self._note(sides)
        depths = {band: self._depth(band, trips, sides) for band, trips in ringed.items()}
        depths |= {band: size for band in inner.bands if (size := self._pinned_depth(band))}
        staged = [read for band in depths for read in self._staged(band)]

        blocks, threads, registers = [], [], []
        for band, (tile, count) in sides.items():
            vec_size = _vec_size(count, [each for each in staged if _is_along(each, band.index(inner))])
            band = _upwards(band)
            blocks += _digit(band, tile, None, "blocks")
            threads += _digit(band, vec_size, tile // count, "threads")
            registers += _digit(band, tile // count * vec_size, count // vec_size, "registers")
            registers += _digit(band, 1, vec_size, "registers")
        cuts = {band: self._cut(band, depth, bool(threads)) for band, depth in depths.items()}
        cuts |= {band: ([], [Band(band.values, "registers")], []) for band in state}
        paths = {
            name: (*self._tiled(path, cuts), *(Band(b.values, b.role) for b in registers))
            for name, path in inner.paths.items()
        }
        self._result.tree = Tree(paths).under(*blocks, *threads)
        return self._result

    def _reads(self, name: str) -> list[Read]:
        return [touch.element for touch in self._nest.statements[name].touches if not is_virtual(touch.element.tensor)]

    def _contiguity(self, band: Band) -> int:
        """How many accesses neighbouring iterations make to neighbouring elements. The ring's matter less."""
        return sum(
            self._estimates.instances([name]) // (1 if each.tensor in self._written else 2)
            for name in self._inner
            for each in self._reads(name)
            if _is_along(each, band.index([name]))
        )

    def _staged(self, band: Band) -> list[Read]:
        """The reads that a ring on this loop can serve."""
        statements = self._inner.within(band)
        index = band.index(statements)
        return [
            each
            for name in statements
            for each in self._reads(name)
            if each.tensor not in self._written and not (each.data or isinstance(each.tensor.outside, str))
            if not any(atom.left.names & {*self._nest.statements[name].indices} for atom in each.offset.atoms())
            if any(index in subscript.names for subscript in each.subscripts)
        ]

    def _fixed_trips(self, band: Band, name: str) -> float:
        loops = (loop for loop in self._nest.statements[name].loops if loop.index == band.index([name]))
        return next(
            ((loop.stop - loop.start).constant for loop in loops if loop.start.constant is not None), None
        ) or float("inf")

    def _ringed(self, tree: Tree) -> Iterator[tuple[Band, int]]:
        """The outermost loops that have reads to stage and only short loops inside, with how long those are."""
        for branch in tree.branches:
            if not isinstance(band := branch.head, Band) or all(map(self._pinned_depth, branch.bands[:1])):
                continue
            inside = self._inner.within(band).paths.items()  # Other branches may have this loop too.
            trips = max(
                prod(self._fixed_trips(each, name) for each in path if isinstance(each, Band)) for name, path in inside
            )
            is_long = self._shared_trips(band, branch) * trips >= _LEAST_RINGED_TRIPS or self._pins.get("stages", 1) > 1
            is_free = not any(map(self._pinned_depth, branch.bands))
            if trips <= _MOST_INNER_TRIPS and is_long and is_free and self._staged(band):
                yield band, int(trips)
            else:
                yield from self._ringed(branch.below)

    def _shared_trips(self, band: Band, branch: Tree) -> int:
        """How long a loop is for neighbouring threads together. Under a parallel loop over `i + j`, one over i is no
        longer than j's; and under one over `8 * i + j`, its trips are too far apart to share a tile."""
        index, trips = band.index(branch) or "", self._estimates.trips(band, branch)
        for outer in self._outer:
            strides = {outer.values[name].stride(index) for name in branch}
            if strides != {ZERO}:
                rest = outer.derived(lambda value: value.substitute({index: ZERO}))
                trips = min(trips, self._estimates.trips(rest, branch)) if strides <= {ZERO, ONE, -ONE} else 1
        return trips

    def _walks_state(self, band: Band) -> bool:
        """Whether it is a short innermost loop over elements that an outer one updates again and again.

        Unrolled, it lets them stay in registers. Where those are pinned, they may have no room.
        """
        statements = self._inner.within(band)
        if statements.bands or self._pinned_depth(band) or any(count > 1 for count in self._registers.values()):
            return False
        return all(self._fixed_trips(band, name) <= _MOST_STATE for name in statements) and any(
            _moves(element, band, name) and not _moves(element, outer, name)
            for name in statements
            for element, _ in self._nest.statements[name].action.stores
            for outer in self._inner.only([name]).bands[:-1]
        )

    def _pinned_depth(self, band: Band) -> int:
        index = band.index(self._inner.within(band)) or ""
        return self._tile.get(index) or self._registers.get(index, 0) * 4

    def _sides(self) -> dict[Band, Side]:
        inner, outer = self._inner, self._outer
        extents = [self._estimates.trips(band, inner) for band in outer]
        looped = [(name, each) for name in inner for each in self._reads(name) if self._is_looped(name, each)]
        lacking = [{each for name, each in looped if not _moves(each, band, name)} for band in outer]
        pairs = ((a, b) for b in reversed(range(len(outer))) for a in reversed(range(b)))
        pair = next(((a, b) for a, b in pairs if lacking[a] - lacking[b] and lacking[b] - lacking[a]), None)
        if pair:
            stores = [each for name in inner if inner.paths[name] for each in self._nest.statements[name].action.stores]
            is_wide = any(node.dtype.bytes == 8 for _, value in stores for node in (value, *value.operands))
            words = max(len({element for element, _ in stores}), 1) * (1 + is_wide)
            words *= max((self._estimates.trips(band, inner.within(band)) for band in self._state), default=1)
            self._result.is_reusing = True
            sides = reusing_sides(extents, pair, words, self._sms)
        else:
            sides = streaming_sides(extents, not inner.bands, self._sms)
        indices = [band.index(inner) or "" for band in outer]
        return dict(zip(outer, fitted(sides, indices, self._tile, self._registers), strict=True))

    def _is_looped(self, name: str, element: Read) -> bool:
        return any(_moves(element, band, name) for band in self._inner.only([name]).bands if band not in self._state)

    def _note(self, sides: dict[Band, Side]) -> None:
        result, words = self._result, []
        for band, (tile, count) in sides.items():
            words.append(f"{tile} of {band.index(self._inner) or next(band.values[name] for name in self._inner)}")
            if index := band.index(self._inner):
                result.tile[index], result.register_tile[index] = tile, count
        if sides:
            counts = "x".join(str(side.registers) for side in sides.values())
            result.shares = f"a block takes {' and '.join(words)}, and a thread {counts}"

    def _depth(self, band: Band, inside: int, sides: dict[Band, Side]) -> int:
        """As much of the loop as fills a stage, up to a cache line of its narrowest read."""
        statements, staged = self._inner.within(band), set(self._staged(band))
        lengths = {each.index(self._inner) or "": side.tile for each, side in sides.items()}
        lengths |= {
            b.index([n]) or "": int(self._fixed_trips(b, n)) for n in statements for b in statements.only([n]).bands
        }
        depth = max(128 // min(each.dtype.bytes for each in staged) // power_of_two_above(inside), 1)
        depth = min(depth, power_of_two_above(self._estimates.trips(band, statements)), 64)
        while depth > 1 and _bytes(staged, lengths | {band.index(statements) or "": depth}) > min(
            _STAGE_BYTES, PORTABLE_SHARED_BYTES // self._pins.get("stages", 1)
        ):
            depth //= 2
        return depth

    def _cut(self, band: Band, depth: int, has_threads: bool) -> tuple[list[Band], list[Band], list[Band]]:
        """A sequential loop as a loop over tiles, one within a tile, and one over registers."""
        statements, staged = self._inner.within(band), self._staged(band)
        index = band.index(statements) or ""
        is_alone = len(statements.paths) == 1 and not statements.bands
        is_rising = all(band.values[name].name for name in statements)
        along = [each for each in staged if is_alone and is_rising and has_threads and _is_along(each, index)]
        vec_size = self._registers.get(index, _vec_size(depth, along))
        if depth % vec_size:
            nearest = as_yaml({**self._tile, index: max(round(depth / vec_size), 1) * vec_size})
            raise RefusalError(
                f"the {vec_size} values of {index} in registers do not divide {depth}", f"use `tile: {nearest}`", "tile"
            )
        self._result.tile[index] = depth
        if self._tile.get(index) == 1:
            return [], [band], []
        band = band if is_rising else band.derived(lambda value: value if value.name else value - 1)
        tiles = _digit(band, depth, None, "ring" if staged and has_threads else "")
        return tiles, _digit(band, vec_size, depth // vec_size, ""), _digit(band, 1, vec_size, "registers")

    def _tiled(self, path: tuple[Node, ...], cuts: dict[Band, tuple[list[Band], list[Band], list[Band]]]) -> list[Node]:
        """All the loops over tiles come before the first loop within one. Only the innermost may be the ring."""
        parts = [cuts.get(node, ([], [node], [])) if isinstance(node, Band) else ([], [], []) for node in path]
        first = next((number for number, part in enumerate(parts) if part[0]), 0)
        tiles, points, registers = ([band for part in parts[first:] for band in part[n]] for n in range(3))
        for band in [each for each in tiles if each.role == "ring"][:-1]:
            tiles[tiles.index(band)] = self._plain.setdefault(band, Band(band.values))
        return [*path[:first], *tiles, *points, *(Band(band.values, band.role) for band in registers)]


def _moves(element: Read, band: Band, name: str) -> bool:
    return any(not subscript.names.isdisjoint(band.values[name].names) for subscript in element.subscripts)


def _is_along(element: Read, index: str | None) -> bool:
    return index is not None and element.offset.stride(index) in (ONE, -ONE)


def _vec_size(count: int, along: list[Read]) -> int:
    """How many of `count` neighbours one read of shared memory takes."""
    return min(count & -count, *(VECTOR_BYTES // each.dtype.bytes for each in along)) if along else 1


def _upwards(band: Band) -> Band:
    is_falling = all((-value).name for value in band.values.values())
    return band.derived(Poly.__neg__) if is_falling else band


def _digit(band: Band, unit: int, count: int | None, role: Role) -> list[Band]:
    """The loop over a counter's multiples of `unit`, `count` of them or else all; none if that is just one."""
    if count == 1:
        return []
    return [band.derived(lambda value: (value if count is None else value % (unit * count)) // unit, role)]


def _bytes(reads: set[Read], lengths: Mapping[str, int]) -> int:
    """Roughly, what the reads reach over so many values of each index."""

    def reach(subscript: Poly) -> int:
        return 1 + sum(abs((subscript.stride(index) or ZERO).constant or 0) * (n - 1) for index, n in lengths.items())

    return sum(each.dtype.bytes * prod(power_of_two_above(reach(s)) for s in each.subscripts) for each in reads)
