"""The share of a reduction's terms that are live, by the lengths that a user has supplied."""

from math import prod

import numpy as np

from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.reference import Reference, grid
from kernwright.checking.supplied import Supplied
from kernwright.ir.expr import Argument, Axis, Read, position, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Span
from kernwright.ir.tensor import Sizes
from kernwright.planner.needs import Share


def real_share(kernel: Kernel, supplied: Supplied) -> Share:
    """Bounds that read anything else count as full."""

    def share(span: Span, results: tuple[Axis, ...], sizes: Sizes) -> float:
        ends, rows = (position(span.start), position(span.stop)), [each for each in results if each.name in span.names]
        names = {node.tensor.name for node in walk(*ends) if isinstance(node, Read)}
        names |= {node.scalar.name for node in walk(*ends) if isinstance(node, Argument)}
        shape, extent = tuple(each.extent.evaluate(sizes) for each in rows), span.extent.evaluate(sizes)
        if not (names and names <= supplied.found.keys() and extent * prod(shape)):
            return span.live_share(results, sizes)
        inputs, at = Inputs(kernel, sizes, Recipe("exact"), supplied), dict(zip(dict(rows), grid(shape), strict=True))
        reference = Reference(kernel, sizes, inputs.sources(), inputs.scalars, whole=False)
        start, stop = (reference.evaluate(end, inputs.sources(), at).low for end in ends)
        return float(np.maximum(stop - start, 0).mean() / extent)

    return share
