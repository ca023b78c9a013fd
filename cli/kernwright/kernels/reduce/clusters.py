"""Shares each row among a cluster's blocks, which combine their results through distributed shared memory."""

from collections.abc import Callable

from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import product
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.shapes import Job, Shape
from kernwright.plan.passes import as_passes
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.transfer import LINE_BYTES
from kernwright.plan.work import Work

_SIZES = 2, 4, 8  # Larger clusters are not portable.
_LEAST_BYTES = 64 * 1024  # One block takes a shorter row in about the time of a cluster's barriers.
_LEAST_SLICE_BYTES = 16 * 1024
_SLICE_BYTES = 64 * 1024  # Three blocks of this many share an SM, so that one loads while another computes.
_SHORT_BYTES = 256 * 1024  # One block streams this much in about the time that another launch would take.
_MOST_VECTORS = 16  # A thread's, while there could be more threads.


def may_cluster(work: Work, kernel: Kernel) -> bool:
    """Whether its rows could be long enough at any sizes."""
    if not work.reductions or not (passes := as_passes(work, kernel)):
        return False
    term_bytes = 8 if passes.lies_along_terms(kernel.typical_sizes[-1]) else LINE_BYTES
    return product(axis.extent for axis in passes.terms).bounds(kernel.size_bounds)[1] * term_bytes >= _LEAST_BYTES


def cluster_shape(
    request: Request, operands: Operands, may_hold: Callable[[Shape], bool], has_other_way: bool
) -> Shape | None:
    """None where blocks do as well alone; or, with `has_other_way`, where several launches would be quicker."""
    job = operands.job
    block_bytes, blocks = job.block_bytes(job.least_rows), -(-job.result_vectors // job.least_rows)
    if request.is_portable or request.pins or not request.target.has_wgmma or block_bytes < _LEAST_BYTES:
        return None
    # `check` cannot order a write after several blocks' reads. Fusion allows one only where the terms are stored too.
    if operands.reduction.stores_terms and operands.reduction.may_overwrite_operands:
        return None
    wanted = 4 * job.sms // blocks if has_other_way else job.sms // blocks
    filling = min(power_of_two_above(wanted), power_of_two_above(block_bytes // _LEAST_SLICE_BYTES + 1) // 2)
    filling = min(filling, _SIZES[-1])

    would_reread = operands.streamed_passes > 1
    if job.passes > 1 and (filling > 1 or (would_reread and not job.holding(operands.can_hold_in_shared_memory))):
        shapes = [_holding(job, cluster) for cluster in _SIZES if cluster >= filling]
        room = request.target.block_shared_bytes - job.exchange_bytes(shapes[-1])
        found = [shape for shape in shapes if job.fits_registers(shape, job.streamed_bytes + job.shared_bytes)]
        if operands.can_hold_in_shared_memory:
            found += [shape for shape in shapes if job.stage_bytes(shape) <= _SLICE_BYTES]
            found += shapes[-1:] * (job.stage_bytes(shapes[-1]) <= room)
        if found and job.fits_exchanges(found[0], 1) and may_hold(found[0]):
            return found[0]
    is_slow = block_bytes > filling * _SHORT_BYTES and blocks * filling < 2 * job.sms
    if filling == 1 or (is_slow and has_other_way):
        return None
    shape = _streaming(job, filling, blocks)
    return shape if job.fits_exchanges(shape, 1) else None


def _holding(job: Job, cluster: int) -> Shape:
    def shape(threads: int) -> Shape:
        per_row = threads // job.least_rows
        return Shape(threads, per_row, -(-job.term_vectors // (cluster * per_row)), cluster)

    return shape(256) if shape(256).vectors <= _MOST_VECTORS else shape(512)


def _streaming(job: Job, cluster: int, blocks: int) -> Shape:
    """A block that has an SM to itself needs more in flight."""
    threads = 512 if blocks * cluster <= job.sms else 256
    per_row = threads // job.least_rows
    vectors = min(job.vectors_in_flight * threads // 256, -(-job.term_vectors // (cluster * per_row)))
    shape = Shape(threads, per_row, vectors, cluster)
    while not job.fits_registers(shape, job.streamed_bytes):
        shape = shape._replace(vectors=shape.vectors // 2)
    return shape
