"""Operands whose addresses and masks are a part for the row plus a part for K: windows of images, and gathered rows.

The portable kernel works out the first part once for a tile (`tiles/row_pointers.cuh`).
"""

from dataclasses import replace
from typing import NamedTuple

from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.ranges import Ranges
from kernwright.plan.edges import mask
from kernwright.plan.tiling import Group, Tiling, flatten
from kernwright.plan.transfer import Access

_WORD_BITS = 64


class RowPointers(NamedTuple):
    """All is in terms of positions along the groups."""

    start: Access  # A row's part of the offset, with the margins that K does not move.
    step: Poly  # K's part.
    limits: tuple[Poly, ...]  # The margins that only K moves.
    own: tuple[Poly, ...]  # Each other margin is a row's part,
    steps: tuple[Poly, ...]  # and K's,
    reach: int  # which is from 0 to this.


def separated(value: Poly, outer: Group, k: Group) -> tuple[Poly, Poly] | None:
    """The terms that K does not move, and those that only K does; unless there are others."""
    across, along = ({axis.name for axis in group.axes} for group in (outer, k))
    step = Poly(tuple(term for term in value.terms if Poly((term,)).names & along))
    return None if step.names & across or step.data else (value - step, step)


def row_pointers(access: Access, outer: Group, tiling: Tiling, ranges: Ranges) -> RowPointers | None:
    assert tiling.reduced
    k, across = tiling.reduced.group, {axis.name for axis in outer.axes}
    if not (offset := separated(access.element.offset, outer, k)):
        return None
    fixed, limits, own, steps, reach = [], [], [], [], 0
    for margin in mask(access.element, ranges):
        if not (parts := separated(margin, outer, k)):
            return None
        if parts[1] == ZERO:
            fixed.append(margin)
        elif not (margin.data or margin.names & across):
            limits.append(margin)
        else:
            low, high = (each.constant for each in ranges.ends(parts[1]))
            if margin.data or low is None or high is None:
                return None
            own.append(parts[0] + low)
            steps.append(parts[1] - low)
            reach = max(reach, high - low)
    if len(own) * (reach.bit_length() + 1) >= _WORD_BITS or reach.bit_length() >= _WORD_BITS // 2 - 1:
        return None

    def flat(values: list[Poly]) -> tuple[Poly, ...]:
        return tuple(flatten(value, tiling.groups) for value in values)

    origin = Poly(tuple(term for term in offset[0].terms if not term[0]))  # ptxas would add it to each row every time.
    start, step = flat([offset[0] - origin, offset[1] + origin])
    row = replace(access, offset=start, mask=flat(fixed))
    return RowPointers(row, step, flat(limits), flat(own or [ZERO]), flat(steps or [ZERO]), reach)
