"""The shapes and the costs of the portable kernel whose lanes compute its operands from what the ring holds."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from kernwright.ir.targets import PORTABLE_SHARED_BYTES, SM_REGISTERS, WARP, Target
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.portable_costs import Feeding, PortableCosts
from kernwright.kernels.gemm.portable_search import LEAST_SIDE, PortableSearch
from kernwright.plan.request import Request, power_of_two_above
from kernwright.tiles import loaders
from kernwright.tiles.conversions import Conversion, Converter
from kernwright.tiles.fields import STEP_TERMS, Lanes
from kernwright.tiles.mmas import WarpMma
from kernwright.tiles.shapes import Shape

STEP = 4 * STEP_TERMS
WIDE_VEC_SIZE = 8  # With so many columns, a lane's nibbles of a row fill half a word.

_SIDES = (16, 32, 64, 128, 256)
_DEPTHS = (1024, 512, 256, 128, 64, 32)
_MOST_OUTPUTS = 128 * 256
_MOST_UNROLLED_PAIRS = 320  # A lane's, in a k-tile. With more, the main loop overflows the instruction cache.
_MOST_REGISTERS = 248
_OTHER_REGISTERS = 32  # Addresses, counters and constants.
_CONFLICT_INSTRUCTIONS = 2  # What one more wavefront is worth.
_COPY_INSTRUCTIONS = 1.5
_MMA_TERMS = 16 * 8 * 16


class Arrangement(NamedTuple):
    """How the lanes of a shape take its operands."""

    cost: float
    conversions: tuple[Conversion, ...]


class ConvertingSearch(PortableSearch):
    def __init__(self, request: Request, contraction: Contraction, mma: WarpMma) -> None:
        super().__init__(request, contraction, mma)
        found = [Converter.of(request, contraction.work, contraction.groups, each) for each in mma.layouts]
        can_copy = all(each.is_as_wanted and each.access_bytes >= 4 for each in mma.layouts)
        self.converters = list(filter(None, found)) if all(found) and can_copy else []
        self.arrangement, self.vec_size = cache(self._arrangement), cache(self._vec_size)
        self._costs = _Costs(contraction, mma, request.target, self)

    def stage_bytes(self, shape: Shape) -> int:
        return self._stage_bytes(*shape.tile)

    def _stage_bytes(self, rows: int, columns: int, k: int) -> int:
        return sum(each.stage_bytes(each.layout.own(rows, columns), k) for each in self.converters)

    def conversions(self, shape: Shape) -> tuple[Conversion, ...]:
        found = self.arrangement(shape, self.vec_size(shape) or 2)
        return found.conversions if found else ()

    def _vec_size(self, shape: Shape) -> int:
        """The neighbouring columns that a lane is best off with, or 0 if it is all the same."""
        sizes = (2, min(WIDE_VEC_SIZE, shape.warp_columns // 4))
        narrow, wide = (each and each.cost for each in (self.arrangement(shape, size) for size in sizes))
        return 0 if narrow == wide or not (narrow and wide) else sizes[wide < narrow]

    def _arrangement(self, shape: Shape, vec_size: int) -> Arrangement | None:
        """The cheapest that has room in registers, or else the smallest."""
        room = self._most_registers(shape) - self._fixed_registers(shape)

        def rank(each: Arrangement) -> tuple[int, float, int]:
            registers = sum(own.registers for own in each.conversions)
            return max(registers - room, 0), each.cost, registers

        return min(self._arrangements(shape, vec_size), key=rank, default=None)

    def _arrangements(self, shape: Shape, vec_size: int) -> Iterator[Arrangement]:
        """A period's sum, to which group scales apply, must have just its own terms."""
        k = shape.k // shape.slices
        longest = (self._mma.scaling.period(k) if self._mma.scaling else k) // 4
        steps = dict.fromkeys(step for each in self.converters for step in each.pair_steps)
        for run, pair_step in product((run for run in (32, 16, STEP_TERMS) if run <= longest), steps):
            found = []
            for each in self.converters:
                own = each.layout.own
                outer = own(shape.rows, shape.columns)
                lanes = Lanes(own(shape.warp_rows, shape.warp_columns), k, own(2, vec_size), run, pair_step)
                found.append(each.conversion(outer, shape.k, lanes, each.stagings(outer, shape.k)))
            if all(found):
                conversions = tuple(filter(None, found))
                conflicts = (x.loads(c.lanes) * (x.fetch.wavefronts - 1) for c in conversions for x in c.sources)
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
        request, pinned = self._request, self._request.pinned("tile")
        shapes = (shape for tile in self._tiles() for shape in self._warp_layouts(*tile))
        return [
            shape
            for shape in shapes
            if request.pinned("warps", shape.warps) == shape.warps and self.conversions(shape)
            if pinned or (self._pairs(shape) <= _MOST_UNROLLED_PAIRS and self._is_likely(shape))
        ]

    def _pairs(self, shape: Shape) -> int:
        sides = (each.own(shape.warp_rows, shape.warp_columns) for each in self._layouts if each.is_computed)
        return sum(sides) * shape.k // shape.slices // (2 * WARP)

    def _is_likely(self, shape: Shape) -> bool:
        """Warps that share an operand's elements each compute them, so as few do as can."""
        return "warps" in self._request.pins or all(
            each.own(shape.warp_columns, shape.warp_rows) >= min(each.own(shape.columns, shape.rows), 32)
            for each in self._layouts
            if each.is_computed
        )

    def _tiles(self) -> list[list[int]]:
        request, extent = self._request, self._contraction.k.extent

        def fits(stages: int, rows: int, columns: int, k: int) -> bool:
            is_whole = k in _DEPTHS and request.assumptions.can_divide(extent, k)
            return is_whole and 0 < stages * self._stage_bytes(rows, columns, k) <= PORTABLE_SHARED_BYTES

        if not self.converters:
            return []
        if pinned := request.pinned("tile"):
            return [pinned] * (set(pinned[:2]) <= set(_SIDES) and fits(request.pinned("stages", 1), *pinned))
        tallest, widest = (max(power_of_two_above(n), LEAST_SIDE) for n in self._sizes[1:3])
        found = []
        for rows, columns in product(_SIDES, _SIDES):
            is_near = min(tallest, 64) // 2 <= rows <= tallest and min(widest, 64) // 2 <= columns <= widest
            if is_near and rows * columns <= _MOST_OUTPUTS:
                depths = [k for k in _DEPTHS if fits(request.pinned("stages", 3), rows, columns, k)]
                found += [[rows, columns, k] for k in depths[:2]]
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
    busy_warps = 6  # A warp waits for its own loads and conversions, unless another shares its scheduler.

    def __init__(self, contraction: Contraction, mma: WarpMma, target: Target, search: ConvertingSearch) -> None:
        super().__init__(contraction, mma, target)
        self._search = search

    def _feeding(self, shape: Shape) -> Feeding:
        conversions, plain = self._search.conversions(shape), [x for x in self._mma.layouts if not x.is_computed]
        moved = loaders.by_cp_async(self._mma.layouts, shape, self._contraction.most)
        stagings = [x.staging for each in conversions for x in each.sources if x.staging]
        copies = sum(each.lines * each.line_bytes / each.copy_bytes for each in stagings) / WARP
        uneven = (
            loaders.by_cp_async(plain, shape, self._contraction.most).instructions
            if any(not x.is_even for x in plain)
            else 0
        )
        multiplies = self._mma.products * shape.rows * shape.columns * shape.k / _MMA_TERMS
        computing = shape.warps * sum(each.instructions for each in conversions)
        shared_bytes = self._search.stage_bytes(shape) + 128 * shape.warps * sum(x.wavefronts for x in conversions)
        instructions = copies * _COPY_INSTRUCTIONS + uneven + multiplies + computing
        return Feeding(moved._replace(instructions=instructions), shared_bytes, waits=False)
