"""The portable kernel's side of the search: the shapes that its blocks can have."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from itertools import product

from kernwright.ir.targets import PORTABLE_SHARED_BYTES, SM_REGISTERS, Target
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.portable_costs import PortableCosts
from kernwright.plan.costs import Costs
from kernwright.plan.request import Request, nearest_power_of_two, power_of_two_above, shrunk_to_fit
from kernwright.plan.steps import Pins
from kernwright.plan.transfer import LEAST_COPY_BYTES
from kernwright.plan.windows import uncut
from kernwright.tiles import loaders
from kernwright.tiles.costs import Grid
from kernwright.tiles.mmas import WarpMma
from kernwright.tiles.registers import blocks_per_sm
from kernwright.tiles.search import Choice, Design, Search
from kernwright.tiles.shapes import Shape

LEAST_SIDE = 16  # The rows of one mma.sync, and the columns of the two that one ldmatrix feeds.
_MOST_SIDE = 256
_LEAST_K_BYTES = 64
_MOST_HELD = 48
_ACCUMULATOR_REGISTERS = 128
_MARGIN_REGISTERS = 40
_COMPUTING_REGISTERS = 48  # For the vectors that an operand is computed from.
_OTHER_REGISTERS = 40  # Addresses, counters and guards.
_MOST_REGISTERS = 240  # With an allowance below the chip's limit.
_RAGGED_REGISTERS = 8  # For an uneven operand, where K may end inside a k-tile.
_MOST_SCATTERED_THREADS = 256  # With only 128 registers, the addresses of narrow, uneven accesses may spill.
_LARGE_WARP = 64 * 64

# Rows, columns, and the bytes of K that are worth trying.
_TILES = [
    (128, 256, (64,)), (256, 128, (64,)), (128, 128, (64, 128)), (128, 64, (64, 128)), (64, 128, (64, 128)),
    (64, 64, (64, 128)), (128, 32, (128,)), (32, 128, (128,)), (64, 32, (128, 256)), (32, 64, (128, 256)),
    (32, 32, (64, 256)), (16, 128, (64, 128)), (128, 16, (64, 128)), (16, 64, (256,)), (64, 16, (256,)),
    (16, 32, (128, 512)), (32, 16, (128, 512)), (16, 16, (64, 512)),
]  # fmt: skip
_IMAGE_TILES = [(256, 64, (64,)), (64, 256, (64,))]  # A convolution often has a great many pixels and 64 filters.


class PortableSearch(Search):
    _waves_that_matter = 2
    _most_slice_bytes = 32 * 1024

    def __init__(self, request: Request, contraction: Contraction, mma: WarpMma) -> None:
        super().__init__(request, contraction.typical, contraction.partial_bytes, contraction.memory_bytes)
        self._contraction, self._mma, self._layouts = contraction, mma, mma.layouts
        self._warp_layouts, self._blocks_per_sm = cache(self._find_warp_layouts), cache(self._count_blocks_per_sm)
        self._is_cut = any(uncut(each.element) is not each.element for each in self._layouts)
        self._has_scattered_elements = any(x.access_bytes < LEAST_COPY_BYTES and not x.is_even for x in self._layouts)
        self._costs = PortableCosts(contraction, mma, request.target)
        self._warp_registers = cache(lambda *warp: mma.accumulator_registers(*warp) + mma.fragment_registers(*warp))

    def pins(self, choice: Choice) -> Pins:
        _, shape, stages, splits, *_ = choice
        return {"tile": shape.tile, "warps": shape.warps, "stages": stages, "split_k": splits, "unroll": True}

    def costs(self, choice: Choice, target: Target) -> Costs:
        there = type(self)(replace(self._request, target=target), self._contraction, self._mma)
        return there._costs_of(choice.shape, choice.grid, choice.stages)

    def stage_bytes(self, shape: Shape) -> int:
        return loaders.stage_bytes(self._layouts, *shape.tile)

    def can_hold(self, shape: Shape) -> bool:
        """Whether a k-tile of each operand that cp.async cannot move fits in the registers that are free."""
        held, free = loaders.held_registers(self._layouts, shape), self._free_registers(shape)
        return held <= min(free // 2, _MOST_HELD) and self.can_unroll(shape, held)

    def can_unroll(self, shape: Shape, held: int = 0) -> bool:
        """Not where narrow accesses are uneven, as the compiler then works out all their addresses at once."""
        if self._has_scattered_elements:
            return False
        hoisted = loaders.hoisted_registers(self._layouts, shape)
        return not hoisted or hoisted + 2 * held <= self._free_registers(shape)

    def blocks_by_registers(self, shape: Shape) -> int:
        """Those that an SM holds, with a margin. Told nothing, ptxas may spill to fit in more."""
        registers = self._registers(shape) + _MARGIN_REGISTERS + 3 * loaders.held_registers(self._layouts, shape)
        return blocks_per_sm(shape.threads, registers + self._mma.scale_registers(shape), most=4)

    def _registers(self, shape: Shape) -> int:
        addresses = _OTHER_REGISTERS + loaders.row_registers(self._layouts, shape)
        k = self._contraction.k.extent.constant
        if addresses > _OTHER_REGISTERS and (not k or k % shape.k or self._is_cut):
            addresses += _RAGGED_REGISTERS
        computing = _COMPUTING_REGISTERS * bool(self._contraction.computed)
        return self._warp_registers(shape.warp_rows, shape.warp_columns) + addresses + computing

    def _free_registers(self, shape: Shape) -> int:
        """Row pointers are counted exactly, so they may take the allowance below the chip's limit."""
        most = min(
            _MOST_REGISTERS + min(loaders.row_registers(self._layouts, shape), 16), SM_REGISTERS // shape.threads
        )
        return most - self._registers(shape) - self._mma.scale_registers(shape)

    def _has_registers(self, shape: Shape) -> bool:
        """Where pins suit no plan that fuses its operands, they are obeyed though the rows' addresses may spill."""
        if self._request.kernel.fusion.fuses_operands:
            is_cramped = self._has_scattered_elements and shape.threads > _MOST_SCATTERED_THREADS
            return self._free_registers(shape) >= 0 and not is_cramped
        needed = self._warp_registers(shape.warp_rows, shape.warp_columns) + _OTHER_REGISTERS
        return needed + self._mma.scale_registers(shape) <= min(_MOST_REGISTERS, SM_REGISTERS // shape.threads)

    def _likeness(self, shape: Shape) -> Hashable:
        return tuple(shape.tile)

    def _multiplying_cycles(self, shape: Shape) -> float:
        return self._mma.cycles(shape, self._request.target)

    def _shapes(self) -> list[Shape]:
        request, stages = self._request, self._request.pinned("stages", 1)
        by_tile = [self._warp_layouts(*tile) for tile in self._tiles()]
        if warps := request.pinned("warps"):
            counts = sorted({shape.warps for own in by_tile for shape in own})
            if warps not in counts:
                reason = (
                    f"warps of 16x16 outputs or more, whose accumulators fit in registers, tile it only as {counts}"
                )
                raise request.refuse("warps", reason, min(counts, key=lambda count: abs(count - warps)))
            shapes = [shape for own in by_tile for shape in own if shape.warps == warps]
        else:
            shapes = [shape for own in by_tile for shape in self._likely(own)]
        roomy = [shape for shape in shapes if self.stage_bytes(shape) * stages <= PORTABLE_SHARED_BYTES]
        return roomy or [min(shapes, key=self.stage_bytes)]

    def _likely(self, shapes: list[Shape]) -> list[Shape]:
        """Of one tile's. Where there are many tiles, only the two fewest counts of warps are worth ranking.

        A block of the largest warps has one for each of an SM's schedulers, or too few threads would share its copies.
        """
        shapes = [x for x in shapes if x.warp_rows * x.warp_columns < _LARGE_WARP or x.warps // x.slices >= 4] or shapes
        are_few = self._sizes.outputs < 8 * self._request.target.sms * shapes[0].rows * shapes[0].columns
        fewest = sorted({shape.warps for shape in shapes})[:2]
        return [shape for shape in shapes if are_few or shape.warps in fewest]

    def _tiles(self) -> list[list[int]]:
        def fits(*tile: int) -> bool:
            return loaders.stage_bytes(self._layouts, *tile) <= PORTABLE_SHARED_BYTES and any(self._warp_layouts(*tile))

        least_k = max(self._mma.step, 8, *(16 // layout.element.dtype.bytes for layout in self._layouts))
        if pinned := self._request.pinned("tile"):
            lows = LEAST_SIDE, LEAST_SIDE, least_k
            nearest = [nearest_power_of_two(side, low, _MOST_SIDE) for side, low in zip(pinned, lows, strict=True)]
            while not any(self._warp_layouts(*nearest)):
                nearest[nearest[1] > nearest[0]] //= 2
            if (nearest := shrunk_to_fit(nearest, fits)) != pinned:
                reason = f"its sides are powers of two from {list(lows)} to 256, and it fits in registers and in 99 KiB"
                raise self._request.refuse("tile", reason, nearest)
            return [pinned]
        # A side that is twice the extent only wastes work, unless it makes room for pinned warps.
        tallest, widest = (2 * max(n, _MOST_SIDE if "warps" in self._request.pins else 9) for n in self._sizes[1:3])
        # With all of a fixed K in one k-tile, no load would overlap a product, and the ring's other stages hold zeros.
        size = self._mma.instruction.operands[0].bytes
        most_k = min(max(power_of_two_above(self._contraction.most.k) // 2, _LEAST_K_BYTES // size), _MOST_SIDE)
        tiles = [
            [rows, columns, max(min(length // size, most_k), least_k)]
            for rows, columns, k_bytes in _TILES + _IMAGE_TILES * any(each.is_window for each in self._layouts)
            for length in k_bytes
            if rows < tallest and columns < widest
        ]
        return [tile for tile in tiles if fits(*tile)]

    def _is_plausible(self, shape: Shape) -> bool:
        """Whether it is worth counting its registers."""
        return True

    def _find_warp_layouts(self, rows: int, columns: int, k: int) -> list[Shape]:
        mma, found = self._mma, []
        for height, width, slices in product((64, 32, 16), (64, 32, 16), (1, 2, 4)):
            if height <= rows and width <= columns and slices * mma.step <= k:
                shape = Shape(rows, columns, k, rows // height, columns // width, slices)
                is_small = shape.warps <= (16 if slices == 1 else 8)
                is_small = is_small and mma.slice_bytes(shape) <= self._most_slice_bytes
                has_accumulators = mma.accumulator_registers(height, width) <= _ACCUMULATOR_REGISTERS
                is_least = height == width == LEAST_SIDE and shape.warps <= 8  # If it spills, so would any other.
                is_tried = is_small and self._is_plausible(shape)
                if is_tried and (is_least or (has_accumulators and self._has_registers(shape))):
                    found.append(shape)
        return found

    def _count_blocks_per_sm(self, shape: Shape, stages: int) -> int:
        by_shared_memory = self._request.target.sm_shared_bytes // (stages * self.stage_bytes(shape) + 1024)
        return max(min(self.blocks_by_registers(shape), by_shared_memory), 1)

    def _slots(self, shape: Shape) -> int:
        return self._request.target.sms * min(self._blocks_per_sm(shape, 3), 2)

    def _design(self, shape: Shape, grid: Grid) -> Design:
        """As many stages as leave room for the blocks that will share an SM, up to about 64 KiB in flight."""
        sharing, stage_bytes = min(self._blocks_per_sm(shape, 3), grid.waves), self.stage_bytes(shape)
        room = min(self._request.target.sm_shared_bytes // sharing - 1024, PORTABLE_SHARED_BYTES) // stage_bytes
        useful = min(max(2**16 // (sharing * stage_bytes) + 1, 4), 8, max(grid.iterations + 1, 3))
        stages = self._request.pinned("stages", min(room, useful))
        return Design(stages, self._costs_of(shape, grid, stages))

    def _costs_of(self, shape: Shape, grid: Grid, stages: int) -> Costs:
        return self._costs.of(shape, grid, stages, self._blocks_per_sm(shape, stages), self.can_hold(shape))
