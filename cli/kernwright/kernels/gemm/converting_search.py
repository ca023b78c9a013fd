"""The shapes and the costs of the portable kernel whose lanes compute its operands from what the ring holds."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from kernwright.ir.targets import PORTABLE_SHARED_BYTES, SM_REGISTERS, WARP, Target
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.portable_costs import Feeding, PortableCosts
from kernwright.kernels.gemm.portable_search import LEAST_SIDE, PortableSearch
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.transfer import LINE_BYTES
from kernwright.tiles import loaders, rates
from kernwright.tiles.conversions import Conversion, Converter
from kernwright.tiles.fields import STEP_TERMS, Lanes, Staging
from kernwright.tiles.mmas import WarpMma
from kernwright.tiles.shapes import Shape

STEP = 4 * STEP_TERMS
WIDE_VEC_SIZE = 8  # With so many columns, a lane's nibbles of a row fill half a word.

_SIDES = (16, 32, 64, 128, 256)
_DEPTHS = (1024, 512, 256, 128, 64, 32)
_RUNS = (64, 32, 16, STEP_TERMS)
_LONGEST_GROUP = 128  # Of those in common use. A K that is given at launch is likely to be a multiple of no more.
_MOST_OUTPUTS = 128 * 256
_MOST_UNROLLED_PAIRS = 320  # A lane's, in a k-tile. With more, the main loop overflows the instruction cache.
_MOST_REGISTERS = 248
_OTHER_REGISTERS = 32  # Addresses, counters and constants.
_CONFLICT_INSTRUCTIONS = 2  # What one more wavefront is worth.
_MMA_TERMS = 16 * 8 * 16


class Columns(NamedTuple):
    """How lanes take a warp's columns."""

    vec_size: int
    is_swapped: bool = False


class Arrangement(NamedTuple):
    """How the lanes of a shape take its operands."""

    cost: float
    conversions: tuple[Conversion, ...]


class ConvertingSearch(PortableSearch):
    _most_slice_bytes = 64 * 1024  # Warps that share K need not compute the same elements, as warps side by side do.

    def __init__(self, request: Request, contraction: Contraction, mma: WarpMma) -> None:
        super().__init__(request, contraction, mma)
        work, groups = contraction.work, contraction.groups
        found = [Converter.of(request, work, groups, each, any_lines=True) for each in mma.layouts]
        can_copy = all(each.is_as_wanted and each.access_bytes >= 4 for each in mma.layouts)
        self.converters = list(filter(None, found)) if all(found) and can_copy else []
        self.arrangement, self.columns = cache(self._arrangement), cache(self._columns)
        self._costs = _Costs(contraction, mma, request.target, self)

    def stage_bytes(self, shape: Shape) -> int:
        return self._stage_bytes(*shape.tile)

    def _stage_bytes(self, rows: int, columns: int, k: int) -> int:
        return sum(each.stage_bytes(each.layout.own(rows, columns), k) for each in self.converters)

    def conversions(self, shape: Shape) -> tuple[Conversion, ...]:
        found = self.arrangement(shape, self.columns(shape))
        return found.conversions if found else ()

    def _columns(self, shape: Shape) -> Columns:
        """The cheapest way for lanes to take them."""
        can_swap = shape.warp_columns >= 32 and not self._mma.scaling
        own = (each for each in self.converters if each.layout.outer is self._contraction.columns)
        are_plain = all(each.has_plain_rows(shape.columns, shape.k) for each in own)  # If so, no way is much better.
        ways = [Columns(min(WIDE_VEC_SIZE, shape.warp_columns // 4))] * (not (are_plain and can_swap))
        ways += [Columns(min(WIDE_VEC_SIZE, shape.warp_columns // 8), is_swapped=True)] * can_swap
        ways += [Columns(2)] * (not are_plain)
        ranks = {way: self._rank(shape, found) for way in ways if (found := self.arrangement(shape, way))}
        return min(ranks, key=ranks.__getitem__, default=ways[0])

    def _arrangement(self, shape: Shape, columns: Columns) -> Arrangement | None:
        """In the order of memory, or with the longest runs that leave room in registers."""
        k, found = shape.k // shape.slices, list[Arrangement]()
        longest = (self._mma.scaling.period(k) if self._mma.scaling else k) // 4  # A scaled sum keeps its own terms.
        for run in (each for each in _RUNS if each <= longest):
            found = list(self._arrangements(shape, columns, run))
            if not any(self._rank(shape, each)[0] for each in found):
                break
        return min([*self._arrangements(shape, columns, 2), *found], key=partial(self._rank, shape), default=None)

    def _rank(self, shape: Shape, arrangement: Arrangement) -> tuple[bool, float]:
        """Whether it would spill, and its cost."""
        registers = self._fixed_registers(shape) + sum(each.registers for each in arrangement.conversions)
        return registers > self._most_registers(shape), arrangement.cost

    def _arrangements(self, shape: Shape, columns: Columns, run: int) -> Iterator[Arrangement]:
        for pair_step in dict.fromkeys(step for each in self.converters for step in each.pair_steps if step < run):
            found = []
            for each in self.converters:
                own, k = each.layout.own, shape.k // shape.slices
                outer = own(shape.rows, shape.columns)
                is_swapped, is_a = bool(own(False, columns.is_swapped)), own(True, False) != columns.is_swapped
                side, vec_size = own(shape.warp_rows, shape.warp_columns), own(2, columns.vec_size)
                lanes = Lanes(side, k, vec_size, run, pair_step, is_a, is_swapped)
                found.append(each.conversion(outer, shape.k, lanes, each.stagings(outer, shape.k)))
            if len(conversions := tuple(filter(None, found))) == len(found):
                conflicts = (each.conflicts for each in conversions)
                cost = sum(each.instructions for each in conversions) + _CONFLICT_INSTRUCTIONS * sum(conflicts)
                yield Arrangement(cost, conversions)

    def _fixed_registers(self, shape: Shape) -> int:
        """All but the fields'. One MMA's fragments of each computed operand are live at once."""
        sides = shape.warp_rows, shape.warp_columns
        fragments = sum(each.own(*sides) // 4 for each in self._layouts if each.is_computed)
        addresses = _OTHER_REGISTERS + loaders.row_registers(self._layouts, shape)
        return self._mma.accumulator_registers(*sides) + fragments + addresses

    def _most_registers(self, shape: Shape) -> int:
        return min(_MOST_REGISTERS, SM_REGISTERS // shape.threads) - self._mma.scale_registers(shape)

    def _registers(self, shape: Shape) -> int:
        return self._fixed_registers(shape) + sum(each.registers for each in self.conversions(shape))

    def _free_registers(self, shape: Shape) -> int:
        return self._most_registers(shape) - self._registers(shape)

    def _shapes(self) -> list[Shape]:
        """None that disobeys a pin: the plain kernel refuses those."""
        return [shape for tile in self._tiles() for shape in self._warp_layouts(*tile) if self.conversions(shape)]

    def _is_plausible(self, shape: Shape) -> bool:
        """Warps that share an operand's elements each compute them, so as few do as can."""
        if warps := self._request.pinned("warps"):
            return bool(shape.warps == warps)
        computed, pairs = [each.own for each in self._layouts if each.is_computed], 0
        for own in computed:
            if own(shape.warp_columns, shape.warp_rows) < min(own(shape.columns, shape.rows), 32):
                return False
            pairs += own(shape.warp_rows, shape.warp_columns) * shape.k // shape.slices // (2 * WARP)
        return pairs <= _MOST_UNROLLED_PAIRS or "tile" in self._request.pins

    def _tiles(self) -> list[list[int]]:
        request, extent = self._request, self._contraction.k.extent

        def fits(stages: int, rows: int, columns: int, k: int) -> bool:
            is_likely = k <= _LONGEST_GROUP or "tile" in request.pins or request.assumptions.proves(extent, k)
            is_whole = k in _DEPTHS and is_likely and request.assumptions.can_divide(extent, k)
            can_stage = is_whole and all(x.can_stage(x.layout.own(rows, columns), k) for x in self.converters)
            return can_stage and 0 < stages * self._stage_bytes(rows, columns, k) <= PORTABLE_SHARED_BYTES

        if not self.converters:
            return []
        if pinned := request.pinned("tile"):
            return [pinned] * (set(pinned[:2]) <= set(_SIDES) and fits(request.pinned("stages", 1), *pinned))
        tallest, widest = (max(power_of_two_above(n), LEAST_SIDE) for n in self._sizes[1:3])
        periods = (field.period for each in self.converters for field in each.fields)
        found, group = [], max((period for period in periods if period <= _LONGEST_GROUP), default=1)
        for rows, columns in product(_SIDES, _SIDES):
            is_near = min(tallest, 64) // 2 <= rows <= tallest and min(widest, 64) // 2 <= columns <= widest
            if is_near and rows * columns <= _MOST_OUTPUTS:
                stages = request.pinned("stages", 2 if min(rows, columns) >= 64 else 3)  # A long k-tile hides the next.
                depths = [k for k in _DEPTHS if fits(stages, rows, columns, k)]
                whole_groups = [k for k in depths if k >= group]  # A shorter k-tile loads its scales again.
                found += [[rows, columns, k] for k in (whole_groups or depths)[:2]]
        return found

    def _splits(self, shape: Shape, tiles: int, iterations: int) -> list[int]:
        """Hopper's own plans have one launch. Elsewhere, any count may be the one that fills the last wave."""
        target, counts = self._request.target, super()._splits(shape, tiles, iterations)
        if "split_k" in self._request.pins or not self._request.may_split:
            return counts
        if target.has_wgmma and not self._request.is_portable:
            return [1]
        few = range(1, min(iterations // 2, 8) + 1) if tiles < 4 * target.sms else ()
        fullest = sorted(few, key=lambda count: -(-tiles * count // target.sms) * -(-iterations // count))
        return sorted({*counts, *fullest[:2]})


class _Costs(PortableCosts):
    issuing_warps = 6  # A warp waits for its own loads and conversions, unless another shares its scheduler.

    def __init__(self, contraction: Contraction, mma: WarpMma, target: Target, search: ConvertingSearch) -> None:
        super().__init__(contraction, mma, target)
        self._search = search

    def _feeding(self, shape: Shape) -> Feeding:
        conversions, layouts, most = self._search.conversions(shape), self._mma.layouts, self._contraction.most
        stagings = [source.staging for each in conversions for source in each.sources if source.staging]
        copies = sum(each.lines * each.line_bytes / each.copy_bytes * _copy_instructions(each) for each in stagings)
        uneven = sum(loaders.by_cp_async([each], shape, most).instructions for each in layouts if not each.is_even)
        multiplies = self._mma.products * shape.rows * shape.columns * shape.k / _MMA_TERMS
        instructions = copies / WARP + uneven + multiplies + shape.warps * sum(x.instructions for x in conversions)
        # Short stretches stream badly, unless the blocks beside this one are taking the rest of each.
        apart = (x.staging for each in conversions for x in each.sources if x.staging and x.field.has_lines_of_outer)
        waste = 1 + sum(min(x.line_bytes, 16) * x.lines for x in apart) / sum(each.bytes for each in stagings)
        loads = loaders.Loads(loaders.by_cp_async(layouts, shape, most).l2_bytes, instructions, waste)
        read_bytes = LINE_BYTES * shape.warps * sum(each.wavefronts for each in conversions)
        return Feeding(loads, self._search.stage_bytes(shape) + read_bytes, rates.MEMORY_CYCLES)


def _copy_instructions(staging: Staging) -> float:
    """For each of a thread's copies: itself, and its share of the address of its line."""
    return 1 + 2 / (1 if staging.span else max(staging.line_bytes // LINE_BYTES, 1))
