"""A reduction's shape in terms of the pins `tile` and `threads`."""

from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.shapes import Shape, all_shapes
from kernwright.plan.request import Request
from kernwright.tiles.pins import own_tile


def _indices(operands: Operands) -> tuple[str | None, str]:
    """The user's names for the innermost index of the results, and of the terms."""
    return operands.results.axes[-1].name if operands.results.axes else None, operands.terms.axes[-1].name


def tile_pin(operands: Operands, shape: Shape, results: int) -> dict[str, int]:
    result, term = _indices(operands)
    return ({result: results} if result else {}) | {term: operands.tile_terms(shape)}


def obeying_pins(request: Request, operands: Operands, ideal: Shape) -> tuple[Shape, int]:
    """The shape nearest to the ideal one that the pins allow; and the results in a block, or 0 if not pinned."""
    job, (result, term), stages = operands.job, _indices(operands), request.pinned("stages", 1)
    tile = own_tile(request, operands.reduction.work, [*filter(None, (result, term))])
    results, terms = tile.get(result or "", 0), tile.get(term, 0)
    threads = request.threads(0) if "threads" in request.pins else 0

    def fits(shape: Shape, stages: int) -> bool:
        return job.fits(shape, stages) or (stages == 1 and job.fits(shape, 0))

    def misfit(shape: Shape) -> tuple[int, int]:
        return abs(terms - operands.tile_terms(shape)) if terms else 0, -results % operands.tile_results(shape)

    if not request.pins and fits(ideal, 1):
        return ideal, 0
    shapes = [shape for shape in all_shapes() if threads in (0, shape.threads) and fits(shape, 1)]
    if not shapes:
        raise request.refuse("threads", "their operands would not fit on chip", 32)
    nearest = min(shapes, key=lambda shape: (misfit(shape), shape.distance(ideal)))
    if any(misfit(nearest)):
        sizes = tile_pin(operands, nearest, results + misfit(nearest)[1])
        reason = "a thread takes up to 16 whole vectors at a time, and a power of two of threads share a row"
        raise request.refuse("tile", reason, {name: sizes.get(name, size) for name, size in tile.items()})
    shapes = [shape for shape in shapes if not any(misfit(shape))]
    shapes = [shape for shape in shapes if fits(shape, stages)] or [min(shapes, key=job.stage_bytes)]
    is_held = operands.held_terms(ideal) >= request.typical(operands.terms.extent)

    def cost(shape: Shape) -> float:
        rereads = is_held and job.passes > 1 and shape.row_vectors < job.term_vectors
        return shape.distance(ideal) + 100 * rereads + 2 * (shape.row_vectors >= 2 * job.term_vectors)

    return (ideal if ideal in shapes else min(shapes, key=cost)), results
