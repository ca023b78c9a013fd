"""How an epilogue's tensors move between global memory and a warp's accumulators (`tiles/accumulators.cuh`)."""

from typing import NamedTuple

from kernwright.plan.transfer import LINE_BYTES
from kernwright.tiles.mmas import MMA_ROWS
from kernwright.tiles.shapes import Shape
from kernwright.tiles.tensor_maps import TensorMap


class Route(NamedTuple):
    """A warp takes `columns` at a time. Tensors in neither `stores` nor `loads` are accessed directly."""

    columns: int
    buffers: int = 0  # Each warp's, for each tensor that TMA moves.
    stores: tuple[TensorMap, ...] = ()
    loads: tuple[TensorMap, ...] = ()
    staged: int = 0  # This many products are staged through shared memory, for lanes to take them along rows.
    summed: int = 0  # This many are added up by a cluster (`tiles/cluster_sums.cuh`), and none is staged by a warp.
    is_transposed: bool = False  # Whether what TMA moves, or what a cluster adds up, runs down the tile's columns.

    def shared_bytes(self, warps: int) -> int:
        row_bytes = self.buffers * self.columns * sum(each.element.dtype.bytes for each in self.stores + self.loads)
        return warps * MMA_ROWS * (row_bytes + self.staged * max(4 * self.columns, LINE_BYTES))

    def summed_bytes(self, shape: Shape) -> int:
        """A block's partial sums, with their padding. They take the place of the stages."""
        sums = shape.columns * (shape.rows | 4) if self.is_transposed else shape.rows * (shape.columns | 8)
        return self.summed * 4 * sums

    def staged_rows(self, vec_size: int) -> int:
        """A lane's, of those that are staged at once."""
        return min(self.columns // vec_size, 32) // 2
