"""What multiplying a k-tile costs: by warps (`tiles/mma.cuh`), and by warpgroups (`tiles/wgmma.cuh`)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kernwright.ir.products import Mma
from kernwright.ir.targets import Target
from kernwright.tiles import rates
from kernwright.tiles.scales import Scaling
from kernwright.tiles.shapes import Layout, Shape

MMA_ROWS = 16  # A warp's, in one instruction.
WGMMA_ROWS = 64
MOST_WGMMA_COLUMNS = 256
_MOST_UNROLLED = 1024  # More multiply-adds than this overflow the instruction cache.


@dataclass(frozen=True)
class _Multiplier:
    instruction: Mma
    layouts: Sequence[Layout]
    products: int
    promotes: bool  # Whether partial sums are added into a second set of accumulators as they go.
    scaling: Scaling | None = field(default=None, kw_only=True)

    def _terms(self, shape: Shape) -> int:
        return self.products * shape.rows * shape.columns * shape.k

    def scaling_instructions(self, shape: Shape) -> int:
        """A warp's, for a k-tile."""
        sides = shape.warp_rows, shape.warp_columns, shape.k // shape.slices
        return self.scaling.instructions(*sides) if self.scaling else 0

    def scale_registers(self, shape: Shape) -> int:
        sides = shape.warp_rows, shape.warp_columns, shape.k // shape.slices
        return self.scaling.registers(*sides) if self.scaling else 0


@dataclass(frozen=True)
class WarpMma(_Multiplier):
    """Each warp loads fragments from shared memory, for mma.sync or plain multiply-adds."""

    accumulator_bytes: int

    @cached_property
    def step(self) -> int:
        """The K of one set of fragments."""
        size = self.instruction.operands[0].bytes
        return 16 // size if self.instruction.is_fma else max(32 // size, 8)

    def accumulator_registers(self, height: int, width: int) -> int:
        """A thread's, in a warp with this many rows and columns."""
        return self.products * (self.accumulator_bytes // 4 + self.promotes) * height * width // 32

    def fragment_registers(self, height: int, width: int) -> int:
        sharers = (4, 8) if self.instruction.is_fma else (1, 1)  # The lanes that hold the same element of A, and of B.
        held = sum(_copies(each) * each.own(height * sharers[0], width * sharers[1]) for each in self.layouts)
        return held * self.step * self.instruction.operands[0].bytes // 4 // 32

    def slice_bytes(self, shape: Shape) -> int:
        """What the warps along K hand each other at the end."""
        return (shape.slices - 1) * shape.rows * shape.columns * self.accumulator_bytes * self.products

    def cycles(self, shape: Shape, target: Target) -> float:
        is_long = self.instruction.is_fma and self._terms(shape) > _MOST_UNROLLED * shape.threads
        return self._terms(shape) / rates.terms_per_cycle(self.instruction, target, is_sync=True) * (1 + 0.1 * is_long)

    def shared_reads(self, shape: Shape) -> int:
        """In bytes, counting those that a narrow load wastes."""
        total = 0
        for each in self.layouts:
            size = each.element.dtype.bytes
            waste = 4 if self.instruction.is_fma else 1 if each.is_as_wanted else max(4 // size, 2)
            readers = each.own(shape.warps_across, shape.warps_down)
            total += shape.k * each.own(shape.rows, shape.columns) * size * waste * readers
        return total


def _copies(layout: Layout) -> int:
    """How many sets of an operand's fragments a thread needs room for: two, and the parts that it makes one of."""
    if layout.element.dtype is not layout.wanted:
        return 3 if layout.is_k_major else 4
    return 6 if layout.wanted.bytes == 1 and not layout.is_k_major else 2


def parts(shape: Shape) -> int:
    """The wgmmas that cover a warpgroup's rows."""
    return shape.warp_rows // MMA_ROWS


@dataclass(frozen=True)
class WarpgroupMma(_Multiplier):
    """wgmma reads its operands from shared memory itself."""

    def joins_products(self, shape: Shape) -> bool:
        """Whether one wgmma takes the Bs of all products side by side, and so reads their A once."""
        a, *others = self.layouts
        is_alike = len({each.is_k_major for each in others}) == 1 and all(each.outer != a.outer for each in others)
        return is_alike and len(others) == self.products > 1 and self.products * shape.columns <= MOST_WGMMA_COLUMNS

    def period(self, shape: Shape) -> int:
        return self.scaling.period(shape.k) if self.scaling else shape.k * self.promotes

    def accumulator_registers(self, shape: Shape) -> int:
        """With group scales, the parts take turns with one set for the tensor cores."""
        sets = parts(shape) + 1 if self.scaling else parts(shape) * (1 + self.promotes)
        return self.products * sets * shape.columns // 2

    def cycles(self, shape: Shape, target: Target) -> float:
        return self._terms(shape) / rates.terms_per_cycle(self.instruction, target, is_sync=False)

    def reading_cycles(self, shape: Shape) -> int:
        """Each wgmma reads a line for each of its rows of A and columns of B. tf32x3 takes three for a product."""
        lines = WGMMA_ROWS * (1 if self.joins_products(shape) else self.products) + self.products * shape.columns
        return (3 if self.instruction.name == "tf32x3" else 1) * shape.rows // WGMMA_ROWS * lines
