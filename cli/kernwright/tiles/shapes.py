"""The shapes of a tiled matrix product: of the whole, of a block's part, and of each operand in memory."""

from collections.abc import Sequence
from typing import NamedTuple

from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Read
from kernwright.ir.targets import WARP
from kernwright.plan.computed import is_computed
from kernwright.plan.tiling import Group


class Extents(NamedTuple):
    batch: int
    rows: int
    columns: int
    k: int

    @property
    def outputs(self) -> int:
        return self.batch * self.rows * self.columns

    def tiles(self, down: int, across: int) -> int:
        return self.batch * -(-self.rows // down) * -(-self.columns // across)

    def transposed(self) -> "Extents":
        return Extents(self.batch, self.columns, self.rows, self.k)

    def with_k(self, k: int) -> "Extents":
        return self._replace(k=k)


class JointExtents(Extents):
    """Those of several parts, end to end. Each starts a new tile."""

    parts: Sequence[Extents]
    by_rows: bool

    @classmethod
    def of(cls, parts: Sequence[Extents], by_rows: bool) -> "JointExtents":
        side = "rows" if by_rows else "columns"
        joint = cls(*parts[0]._replace(**{side: sum(getattr(each, side) for each in parts)}))
        joint.parts, joint.by_rows = parts, by_rows
        return joint

    def tiles(self, down: int, across: int) -> int:
        return sum(each.tiles(down, across) for each in self.parts)

    def transposed(self) -> Extents:
        return self.of([each.transposed() for each in self.parts], not self.by_rows)

    def with_k(self, k: int) -> Extents:
        return self.of([each.with_k(k) for each in self.parts], self.by_rows)


class Shape(NamedTuple):
    """A block's tile, and the warps that multiply it: down it, across it and along K."""

    rows: int
    columns: int
    k: int
    warps_down: int
    warps_across: int = 1
    slices: int = 1
    cluster_rows: int = 1  # A cluster's blocks with neighbouring rows, which share their loads of B;
    cluster_columns: int = 1  # those with neighbouring columns, which share A;
    cluster_splits: int = 1  # and those that share K.

    @property
    def sharers(self) -> int:
        return self.cluster_rows * self.cluster_columns

    @property
    def cluster(self) -> int:
        return self.sharers * self.cluster_splits

    def tiles(self, sizes: Extents) -> int:
        """Those that clusters take."""
        return sizes.tiles(self.rows * self.cluster_rows, self.columns * self.cluster_columns)

    @property
    def tile(self) -> list[int]:
        return [self.rows, self.columns, self.k]

    @property
    def warps(self) -> int:
        return self.warps_down * self.warps_across * self.slices

    @property
    def threads(self) -> int:
        return WARP * self.warps

    @property
    def warp_rows(self) -> int:
        return self.rows // self.warps_down

    @property
    def warp_columns(self) -> int:
        return self.columns // self.warps_across


class Layout(NamedTuple):
    element: Read
    outer: Group  # Rows or columns.
    wanted: DType  # What the MMA instruction takes.
    is_k_major: bool  # Whether it is contiguous along K.
    width: int  # The most elements that one access can take.
    is_even: bool = True  # Whether it has no mask, and each step along its groups is the same.
    is_window: bool = False  # Whether its rows are overlapping windows of an image.
    has_fixed_steps: bool = True  # Whether it is even, and no step depends on a launch-time size.

    @property
    def access_bytes(self) -> int:
        return self.width * self.element.dtype.bytes

    @property
    def is_computed(self) -> bool:
        return is_computed(self.element)

    @property
    def is_as_wanted(self) -> bool:
        """Whether tensor cores take it as it lies. They can transpose only 16-bit elements."""
        return self.element.dtype is self.wanted and (self.is_k_major or self.wanted.bytes == 2)

    @property
    def form(self) -> tuple[str, DType, bool]:
        """What decides how its tile lies in shared memory."""
        return self.outer.role, self.element.dtype, self.is_k_major

    def own(self, of_a: int, of_b: int) -> int:
        return of_a if self.outer.role == "row" else of_b

    def sharers(self, shape: Shape) -> int:
        """The blocks of a cluster that take the same tile of it."""
        return self.own(shape.cluster_columns, shape.cluster_rows)
