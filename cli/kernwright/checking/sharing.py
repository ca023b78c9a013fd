"""Keeps a product's operands small in the reference where one index, by `//` and `%`, has both rows and columns.

That is so in a transposed convolution, and wherever a pixel shuffle follows a product.
"""

from collections.abc import Iterable, Mapping
from itertools import permutations

import numpy as np

from kernwright.checking.parts import Coordinates
from kernwright.ir.expr import Reduce, reads
from kernwright.ir.poly import Poly
from kernwright.ptx.memory import Array


def shared_indices(products: Iterable[Reduce]) -> dict[str, int]:
    """Those of which one factor takes the quotient and the other the remainder, with their divisors."""
    found = {}
    for node in products:
        sides = [[each for element in reads(factor) for each in element.subscripts] for factor in node.value.operands]
        for a, b in permutations(sides, 2):
            for atom in (atom for each in a for atom in each.atoms() if atom.operator == "%"):
                name, divisor = atom.left.name, atom.right.constant
                if name and divisor and Poly.of(name) // divisor in b:
                    found[name] = divisor
    return found


def split_grid(extents: Mapping[str, int], divisors: Mapping[str, int]) -> Coordinates:
    """Every element's coordinates in order, with a further axis for each remainder."""
    lengths = [
        (extent // divisor, divisor) if (divisor := divisors.get(name)) and extent % divisor == 0 else (extent,)
        for name, extent in extents.items()
    ]
    parts = iter(np.indices([length for own in lengths for length in own], sparse=True))
    return tuple(next(parts) * own[-1] + next(parts) if len(own) > 1 else next(parts) for own in lengths)


def without_constant_axes(values: Array) -> Array:
    """With a length of 1 along each axis on which they do not change, so that they broadcast to what they were."""
    for axis in (axis for axis, length in enumerate(values.shape) if length > 1):
        first = values.take([0], axis)
        values = first if np.array_equal(first, values.take([-1], axis)) and (first == values).all() else values
    return values
