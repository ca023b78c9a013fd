"""Deals the elements of a tile out to threads, and pads shared memory, so that few meet in one bank."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from math import prod

from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import LINE_BYTES
from kernwright.tiles.segments import Segments, pitches

_BANKS = 32
_WORD_BYTES = 4
_CHUNKS_IN_LINE = LINE_BYTES // VECTOR_BYTES
_THREAD_BYTES = 64  # Twice that of single bytes, which can least afford the instructions that start a thread.
_LOADED_BYTES = 32  # The least for each thread.
_MOST_THREADS = 384
_ENOUGH_WARPS = 4
_MOST_TRIED = 200
_SAMPLED_THREADS = 96
# Costs are in wavefronts: passes over shared memory, of which an access with no conflict takes one for 128 bytes.
_WARP_COST = 25
_INSTRUCTION_COST = 0.5
_GUARD_COST = 4
_CONFLICT_COST = 8
_DIVISION_COST = 3
_PAD_COST = 0.01  # For each byte.

Spread = tuple[int, int, bool]  # Threads abreast, the stride between them, and whether each has a shift of its own.


@dataclass(frozen=True)
class Lanes:
    """Each thread takes a vector at a time. A side has `threads` abreast, and they step along it together."""

    vec_size: int
    along: Side  # The side on which a vector lies.
    threads: tuple[tuple[Side, int], ...]  # Neighbouring threads differ on the first side.
    spacing: int = 1  # Vectors from one thread to the next on the first side. A thread steps through those between.

    @property
    def workers(self) -> int:
        return prod(count for _, count in self.threads)

    @property
    def warps(self) -> int:
        return -(-self.workers // WARP)

    def unit(self, side: Side) -> int:
        return self.vec_size if side == self.along else 1

    def spacing_on(self, side: Side) -> int:
        return self.spacing if side == self.threads[0][0] else 1

    def gap(self, side: Side) -> int:
        """The positions from one thread to the next."""
        return self.unit(side) * self.spacing_on(side)

    def sweep(self, side: Side) -> int:
        """The positions that all threads abreast cover."""
        return self.gap(side) * dict(self.threads)[side]

    @cached_property
    def steps(self) -> dict[Side, int]:
        return {side: -(-side.reach // self.sweep(side)) * self.spacing_on(side) for side, _ in self.threads}

    @property
    def total_steps(self) -> int:
        return prod(self.steps.values())

    def overshoots(self, side: Side) -> bool:
        """Whether some threads' last step along the side is outside the tile."""
        return side.reach % self.sweep(side) != 0

    def width(self, tile: Segments) -> int:
        """How many elements of a vector one access to this tile takes."""
        others = (stride for side, stride in tile.strides.items() if side != self.along)
        is_plain = not (tile.has_shifts or tile.is_clamped or tile.inner_mask)
        is_aligned = tile.strides.get(self.along) == 1 and all(s > 0 and s % self.vec_size == 0 for s in others)
        return min(self.vec_size, tile.access.width) if is_plain and is_aligned else 1

    def accesses(self, tile: Segments) -> int:
        """How many a thread makes to this tile, when it repeats none."""
        steps = prod(self.steps[side] for side in tile.strides)
        return steps * (self.vec_size // self.width(tile) if self.along in tile.strides else 1)


def choose_lanes(tiles: Sequence[Segments], sides: Sequence[Side], threads: int | None) -> tuple[Lanes, list[Segments]]:
    """The lanes, and the tiles padded for them. `sides` are in the order in which the input lies, the fastest first."""
    best: tuple[float, Lanes, list[Segments]] | None = None
    options = {lanes: _least_cost(lanes, tiles) for lanes in dict.fromkeys(_options(tiles, sides, threads))}
    for lanes in sorted(options, key=options.__getitem__)[:_MOST_TRIED]:
        if best and options[lanes] >= best[0]:
            break
        cost, padded = options[lanes], []
        for tile in tiles:
            extra, tile = _padded(lanes, tile)
            cost += extra
            padded.append(tile)
            if best and cost >= best[0]:
                break
        else:
            best = cost, lanes, padded
    assert best
    return best[1:]


def _options(tiles: Sequence[Segments], sides: Sequence[Side], threads: int | None) -> Iterator[Lanes]:
    results = [tile for tile in tiles if not tile.is_read]
    output_order = list(results[0].strides)
    along, widest = output_order[0], max(tile.element_bytes for tile in results)
    longest = VECTOR_BYTES // widest if all(tile.strides.get(along) == 1 for tile in results) else 1
    fair = prod(side.reach for side in sides) * widest // (_THREAD_BYTES if widest > 1 else 2 * _THREAD_BYTES)
    limits = {max(min(fair * eighths // 8, _MOST_THREADS), 2 * WARP) for eighths in (5, 7, 10)}
    # Where results are mostly padding, an SM full of threads would have too few loads in flight.
    loading = sum(tile.count * tile.length * tile.element_bytes for tile in tiles if tile.is_read) // _LOADED_BYTES
    limits = {threads or min(each, max(loading // WARP, 1) * WARP) for each in limits}
    for most, vec_size in product(sorted(limits), (16, 8, 4, 2, 1)):
        if vec_size > longest or along.reach % vec_size:
            continue
        counts = {side: side.reach // vec_size if side == along else side.reach for side in sides}
        for first, order in product(sides, (sides, output_order)):
            for abreast in sorted({min(counts[first], most, count) for count in (2, 4, 8, 16, 32, 64, most)}):
                dealt = {first: abreast}
                for side in (side for side in (*order, *sides) if side not in dealt):
                    steps = -(-counts[side] // (most // prod(dealt.values())))
                    dealt[side] = -(-counts[side] // steps)
                if 2 * prod(dealt.values()) >= min(most, prod(counts.values())):
                    abreast_first = sorted(dealt.items(), key=lambda item: (item[1] == 1) * (1 + sides.index(item[0])))
                    # Vectors narrower than a bank may need spacing out to reach every bank.
                    for spacing in (each for each in (1, 2, 4) if each == 1 or each * vec_size * widest <= _WORD_BYTES):
                        yield Lanes(vec_size, along, tuple(abreast_first), spacing)


def conflict_ratio(lanes: Lanes, tiles: Sequence[Segments]) -> float:
    """An estimate of the wavefronts that these padded tiles take, for each that they would with no conflict."""
    least = extra = 0.0
    for tile in tiles:
        size, accesses = lanes.width(tile) * tile.element_bytes, lanes.warps * lanes.accesses(tile)
        least += accesses * _phases(size) + _copies(tile) * _phases(VECTOR_BYTES)
        extra += _conflicts_of(lanes, tile)(tile.pads or (0,) * len(tile.outer))
    return 1 + extra / least


def _phases(size: int) -> int:
    return max(size // _WORD_BYTES, 1)


def _least_cost(lanes: Lanes, tiles: Sequence[Segments]) -> float:
    cost = _WARP_COST + lanes.total_steps / 8
    guarded = [side for side in lanes.steps if lanes.overshoots(side)]
    cost += _GUARD_COST * sum(
        lanes.spacing_on(side) * prod(lanes.steps[other] for other in guarded[:number])
        for number, side in enumerate(guarded)
    )
    for tile in tiles:
        cost += lanes.accesses(tile) * (
            _phases(lanes.width(tile) * tile.element_bytes) + _INSTRUCTION_COST * (1 if tile.is_read else 2)
        )
        cost += tile.has_shifts * 2 * prod(lanes.steps[side] * lanes.unit(side) for side in tile.outer)
    # Too few warps leave the SM idle while they wait.
    return cost * lanes.warps * max(_ENOUGH_WARPS / lanes.warps, 1) ** 0.7


def _padded(lanes: Lanes, tile: Segments) -> tuple[float, Segments]:
    """The tile cut and padded to avoid conflicts, with the cost of that and of those that remain."""
    best = float("inf"), tile
    for cut in tile.cuts():
        # Finding a chunk's segment takes a division for each outer side but one.
        fixed = max(len(cut.outer) - max(len(tile.outer), 1), 0) * cut.count * cut.chunks / WARP * _DIVISION_COST
        if fixed < best[0]:
            cost, padded = _best_pads(lanes, cut)
            best = min(best, (cost + fixed, padded), key=lambda each: each[0])
        if not best[0]:
            break
    return best


def _copies(tile: Segments) -> float:
    """The warps' accesses that copy its chunks in or out."""
    return tile.count * tile.chunks / WARP * (2 if tile.is_shifted and not tile.is_read else 1)


def _conflicts_of(lanes: Lanes, tile: Segments) -> Callable[[tuple[int, ...]], float]:
    """From pads, to the extra wavefronts of all the accesses to this tile."""
    size, width, accesses = tile.element_bytes, lanes.width(tile), lanes.warps * lanes.accesses(tile)
    counts, chunks, copies = [side.reach for side in tile.outer], tile.chunks, _copies(tile)
    varying = [
        (count, lanes.gap(side), tile.outer.index(side) if side in tile.outer else None, tile.strides.get(side, 0))
        for side, count in lanes.threads
        if count > 1
    ]
    is_skewed = not tile.is_read and bool(tile.halo_side)

    def conflicts(pads: tuple[int, ...]) -> float:
        steps = pitches(chunks, counts, pads)
        by_vectors = [
            (count, unit * stride * size, False)
            if n is None
            else (count, unit * steps[n] * VECTOR_BYTES, tile.has_shifts)
            for count, unit, n, stride in varying
        ]
        by_chunks = [(chunks - is_skewed, VECTOR_BYTES, False)]
        by_chunks += [(count, step * VECTOR_BYTES, False) for count, step in zip(counts, steps, strict=True)]
        of_vectors = _conflicts(_reduced(by_vectors), width * size) * accesses
        return of_vectors + _conflicts(_reduced(by_chunks), VECTOR_BYTES) * copies

    return conflicts


def _best_pads(lanes: Lanes, tile: Segments) -> tuple[float, Segments]:
    """Tries each outer side's pad together with the next side's, for as long as conflicts remain."""
    counts, conflicts = [side.reach for side in tile.outer], _conflicts_of(lanes, tile)
    plain_bytes = tile.count * tile.chunks * VECTOR_BYTES

    def cost(pads: tuple[int, ...]) -> float:
        steps = pitches(tile.chunks, counts, pads)
        growth = sum(step * (count - 1) for step, count in zip(steps, counts, strict=True)) + tile.chunks
        growth = growth * VECTOR_BYTES - plain_bytes
        if 2 * growth > plain_bytes + 2 * LINE_BYTES:
            return float("inf")
        return _CONFLICT_COST * conflicts(pads) + growth * _PAD_COST

    pads: tuple[int, ...] = (0,) * len(counts)
    least = cost(pads)
    moving = [tile.outer.index(side) for side, count in lanes.threads if count > 1 and side in tile.outer]
    for number in range(max(moving, default=0) + 1 if counts and least else 0):
        choices = [range(_CHUNKS_IN_LINE) if n in (number, number + 1) else pads[n : n + 1] for n in range(len(pads))]
        choices = [each if n == 0 or n in moving else each[:1] for n, each in enumerate(choices)]
        least, pads = min((cost(option), option) for option in product(*choices))
    return least, replace(tile, pads=pads) if any(pads) else tile


def _reduced(spreads: list[Spread]) -> tuple[Spread, ...]:
    """With far strides at the same place in a line made equal, and only the sampled threads, so that cases repeat."""
    found, threads = [], 1
    for number, (count, stride, shifts) in enumerate(spreads):
        if threads < _SAMPLED_THREADS:
            stride = 2 ** (20 + 8 * number) + stride % LINE_BYTES if abs(stride) > 2 * LINE_BYTES else stride
            found.append((min(count, -(-_SAMPLED_THREADS // threads)), stride, shifts))
            threads *= count
    return tuple(found)


@cache
def _conflicts(spreads: tuple[Spread, ...], size: int) -> float:
    """The mean extra wavefronts of a warp's access, from a few warps."""
    together, totals = WARP // _phases(size), []
    # Where it starts within a word matters to a narrow access, as does how the shifts change from segment to segment.
    skews = (0, _WORD_BYTES - size) if size < _WORD_BYTES else (0,)
    drifts = (3 * size, -max(size, _WORD_BYTES)) if any(shifts for _, _, shifts in spreads) else (0,)
    for skew, drift in product(skews, drifts):
        addresses = [skew]
        for count, stride, shifts in spreads:
            steps = [number * stride + shifts * number * drift % VECTOR_BYTES for number in range(count)]
            addresses = [at + step for step in steps for at in addresses]
        addresses, extra = addresses[:_SAMPLED_THREADS], 0
        for first in range(0, len(addresses), together):
            banks = [word % _BANKS for word in {at // _WORD_BYTES for at in addresses[first : first + together]}]
            if len(distinct := set(banks)) < len(banks):
                extra += max(map(banks.count, distinct)) - 1
        totals.append(extra / -(-len(addresses) // WARP))
    return sum(totals) / len(totals)
