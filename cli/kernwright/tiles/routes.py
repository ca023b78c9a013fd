"""How an epilogue's tensors move between global memory and a warp's accumulators (`tiles/accumulators.cuh`)."""

from typing import NamedTuple

from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.transfer import LINE_BYTES
from kernwright.tiles.mmas import MMA_ROWS
from kernwright.tiles.shapes import Shape
from kernwright.tiles.tensor_maps import TensorMap

SUMMED_VEC_SIZE = VECTOR_BYTES // 4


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
        """Where a block gets the partial sums that it adds up."""
        return self.summed * shape.threads * summed_vectors(shape) * shape.cluster_splits * VECTOR_BYTES

    def staged_rows(self, vec_size: int) -> int:
        """A lane's, of those that are staged at once."""
        return min(self.columns // vec_size, 32) // 2


def summed_vectors(shape: Shape) -> int:
    """The most that a lane adds up, where a cluster shares K."""
    return -(-shape.warp_rows * shape.columns // (WARP * SUMMED_VEC_SIZE * shape.cluster_splits))
