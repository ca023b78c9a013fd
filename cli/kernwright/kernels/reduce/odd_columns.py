"""Vectors down the columns of a batch of matrices whose pitch is odd, in one launch.

A thread takes every eighth row, say, and those all start equally far past a 16-byte boundary. So it loads aligned
vectors and reduces them as they lie, and only its partial results are shifted into place. A tile has one vector more
than its results fill. What that has of neighbouring rows belongs to no result, and is dropped.
"""

from dataclasses import replace
from itertools import chain

from kernwright.ir.expr import Position, Read, walk
from kernwright.ir.poly import ONE
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.shapes import Shape
from kernwright.plan.edges import mask
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group

_THREADS = 256
_TILE_VECTORS = 32, 16, 8  # They lie in one warp.
_LEAST_VECTORS = 4  # Of results in a matrix,
_LEAST_TERMS = 32  # and its rows.
_SPARE_COST = 4  # Of a tile's spare vector, which is loaded twice, beside that of an idle thread.


class OddColumns(Operands):
    """Its `results` are the columns of one matrix, and its `batch` is the matrices."""

    def __init__(self, request: Request, plain: Operands, vec_size: int, batch: Group, columns: Group) -> None:
        super().__init__(request, plain.reduction)
        self.batch, self.results, self._along = batch, columns, columns
        self.covered, self.vec_size, self.result_vec_size = self.large, vec_size, vec_size
        vectors = -(-request.typical(columns.extent) // vec_size)
        widths = (each for each in _TILE_VECTORS if _THREADS // each >= vec_size)
        rows = min(widths, key=lambda each: -(-vectors // (each - 1)) * (each + _SPARE_COST))
        self.job = job = replace(
            self.job,
            vec_size=vec_size,
            result_vectors=request.typical(batch.extent) * -(-vectors // (rows - 1)) * rows,
            streamed_bytes=self.vector_bytes(self.streamed),
            shared_bytes=self.vector_bytes(self.shared),
            partial_bytes=sum(vec_size * max(node.dtype.bytes, 4) for node in self.reduction.row_reductions),
        )
        per_row = _THREADS // rows
        shape = Shape(_THREADS, per_row, min(job.vectors_in_flight, -(-job.term_vectors // per_row)))
        self.shape = job.deepened(shape, 1)

    def tile_results(self, shape: Shape) -> int:
        return (shape.rows - 1) * self.vec_size


def odd_columns(request: Request, operands: Operands) -> OddColumns | None:
    """None unless that makes the accesses much wider, and all that varies along the columns lies alike."""
    reduction, large = operands.reduction, operands.large
    if operands.along_terms or request.pins or not large or reduction.count > 1 or reduction.stores_terms:
        return None
    offset, sizes = large[0].offset, [node.dtype.bytes for node in large]
    vec_size = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes))
    indices = frozenset(dict(reduction.results + reduction.terms))
    *outer, inner = operands.results.runs(offset, indices)
    batch, columns = Group("batch", tuple(chain(*outer))), Group("result", inner)
    if vec_size <= 2 * operands.vec_size or len(reduction.terms) != 1 or offset.stride(inner[-1].name) != ONE:
        return None
    pitch, ranges = offset.stride(reduction.terms[0].name), reduction.work.ranges(request.kernel)
    leaves = (node for node in walk(*reduction.term_values) if isinstance(node, Read | Position))
    are_alike = all(node in large or node.names.isdisjoint(dict(inner)) for node in leaves) and all(
        node.offset == offset
        and node.tensor.is_dense
        and node.tensor.is_input
        and not (node.tensor.is_output or node.tensor.is_packed or node.data or mask(node, ranges))
        and request.assumptions.can_grant(node.tensor, min(vec_size, node.tensor.widest), [])
        for node in large
    )
    is_large = request.typical(columns.extent) >= _LEAST_VECTORS * vec_size
    is_large &= request.typical(operands.terms.extent) >= _LEAST_TERMS
    is_rising = pitch and pitch.names.isdisjoint(indices) and pitch.bounds(request.kernel.size_bounds)[0] >= 0
    if not (are_alike and is_large and is_rising):
        return None
    found = OddColumns(request, operands, vec_size, batch, columns)
    is_full = found.job.result_vectors >= found.job.sms * found.shape.rows
    return found if is_full and found.job.fits(found.shape, 0) else None
