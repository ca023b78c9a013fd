"""How a block spreads the load of an operand that its rows share, such as a gain, over many rows.

The threads of a long row keep their own vectors of it in registers. Several rows, or rows that start anywhere, read one
copy in shared memory.
"""

from typing import NamedTuple

from kernwright.ir.expr import Read
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.shapes import MOST_THREADS, Shape
from kernwright.plan.request import Request
from kernwright.tiles.rates import REREAD_SHARE

_FAIR_SHARE = 21  # A block that has this for REREAD_SHARE is left as it is.
_WAVE_THREADS = 512  # On an SM, in a launch of one wave.
_WAVE_FULLNESS = 0.9  # A block takes a whole number of tiles, which makes the blocks a few more than were asked for.


class Sharing(NamedTuple):
    shape: Shape
    least_blocks: int  # A block takes more tiles only while a launch has so many.
    tiles: int = 1  # Those over which a block would like to spread its loads.
    hoisted: tuple[Read, ...] = ()  # In registers.
    resident: tuple[Read, ...] = ()  # In shared memory,
    resident_bytes: int = 0  # of which they take this much.


def sharing(request: Request, operands: Operands, shape: Shape) -> Sharing:
    """For a shape that holds its terms. Where the rows are too few for it, wider blocks and a single wave are tried."""
    job = operands.job
    first = _sharing(request, operands, shape)
    if not (first.hoisted or first.resident) or request.pins or shape.cluster > 1 or not job.along_terms:
        return first
    wider = (shape._replace(threads=shape.threads << n) for n in range(3) if shape.threads << n <= MOST_THREADS)
    in_registers = job.fits_registers(shape, job.streamed_bytes)
    alike = (each for each in wider if job.fits_registers(each, job.streamed_bytes) == in_registers)
    others = [_sharing(request, operands, each, wants_one_copy=True) for each in alike]
    waves = (int(_WAVE_FULLNESS * job.sms * _WAVE_THREADS / max(each.shape.threads, 128)) for each in others)
    in_one_wave = [each._replace(least_blocks=blocks) for each, blocks in zip(others, waves, strict=True)]
    choices = [first, others[0], *(each for pair in zip(others, in_one_wave, strict=True) for each in pair)]
    return next(
        (each for each in choices if _is_fair(operands, each) and (each is first or _streams(operands, each))), first
    )


def _sharing(request: Request, operands: Operands, shape: Shape, wants_one_copy: bool = False) -> Sharing:
    job, nodes = operands.job, tuple(operands.shared)
    plain = Sharing(shape, job.least_blocks(shape))
    if not (nodes and request.pinned("unroll", True)):
        return plain
    rows = -(-REREAD_SHARE * job.shared_bytes // job.streamed_bytes)
    can_hoist = job.fits_registers(shape, job.shared_bytes + job.streamed_bytes * (not operands.can_stage))
    can_hoist &= not operands.skewed
    is_roomy = job.passes == 1 or job.fits_registers(shape, job.shared_bytes + job.streamed_bytes)
    is_reused = job.result_vectors >= 2 * plain.least_blocks or shape.rows > 1 or wants_one_copy
    is_wanted = not (can_hoist and is_roomy) or (wants_one_copy and shape.rows > 1)

    size = operands.resident_bytes(shape)
    stages = max(request.pinned("stages", 0), 2 if can_hoist else not job.fits_registers(shape, job.streamed_bytes))
    fits = size + job.exchange_bytes(shape) + stages * job.stage_bytes(shape) <= PORTABLE_SHARED_BYTES
    if size and fits and shape.cluster == 1 and is_wanted and (is_reused or operands.skewed):
        return plain._replace(tiles=-(-rows // shape.rows), resident=nodes, resident_bytes=size)
    return plain._replace(tiles=rows, hoisted=nodes) if can_hoist else plain


def _tiles(operands: Operands, choice: Sharing) -> int:
    """A block's, at the typical sizes."""
    return max(min(choice.tiles, operands.job.result_vectors // (choice.shape.rows * choice.least_blocks)), 1)


def _is_fair(operands: Operands, choice: Sharing) -> bool:
    job, rows = operands.job, _tiles(operands, choice) * (choice.shape.rows if choice.resident else 1)
    return rows * job.streamed_bytes >= _FAIR_SHARE * job.shared_bytes


def _streams(operands: Operands, choice: Sharing) -> bool:
    """Whether its blocks fill the chip, and have room for rings that keep enough in flight."""
    job, shape = operands.job, choice.shape
    tiles, stage = _tiles(operands, choice), job.stage_bytes(shape)
    blocks = job.result_vectors / (shape.rows * tiles)
    stages = min((PORTABLE_SHARED_BYTES - choice.resident_bytes - job.exchange_bytes(shape)) // stage, tiles)
    ahead = stages - 1 if operands.can_stage and tiles > 1 else 1
    return blocks >= choice.least_blocks and ahead * stage * blocks >= job.sms * job.least_in_flight
