"""Describes a tensor to Hopper's tensor memory accelerator, TMA, which moves whole boxes of it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kernwright.ir.expr import Read
from kernwright.ir.poly import ONE, ZERO, Poly, ceil_div, product
from kernwright.ir.tensor import MOST_TENSOR_BYTES, VECTOR_BYTES
from kernwright.plan.computed import is_computed
from kernwright.plan.edges import mask
from kernwright.plan.request import Request
from kernwright.plan.routing import EXPERT, is_of_expert
from kernwright.plan.tiling import Group
from kernwright.plan.work import Work

MOST_RANK = 5
_MOST_EXTENT = 2**31 - 1  # Coordinates are signed.


class Dimension(NamedTuple):
    extent: Poly
    stride: Poly  # In elements.
    box: int
    coordinate: Poly  # Of a box's corner, in terms of positions along the groups.
    role: str  # That of the group whose side of the box ends in this dimension, if any does,
    inner: int  # and how much of that side each step along it covers.


class PixelAxis(NamedTuple):
    """In im2col mode, a filter's base goes in steps from pixel `lower` to `upper` past the last."""

    lower: int
    upper: Poly
    step: int
    tap: Poly  # From the base, in terms of a position along K,
    reach: int  # and at most this.


class TensorMap(NamedTuple):
    element: Read
    origin: Poly
    dimensions: tuple[Dimension, ...]  # The contiguous one first.
    multiples: tuple[tuple[Poly, int], ...]  # What must hold for no box to straddle the end of an inner dimension.
    pixel_axes: tuple[PixelAxis, ...] = ()  # In im2col mode, one for each dimension but the first and the last.
    caps: tuple[tuple[Poly, int], ...] = ()  # Values that must be at most their numbers.

    def __str__(self) -> str:
        sides = [each.box for each in self.dimensions[::-1]]
        if self.pixel_axes:
            return f"by TMA's im2col mode, in boxes of {sides[0]} pixels with {sides[-1]} channels"
        return f"by TMA, in boxes of {'x'.join(map(str, sides))}"

    @property
    def _width(self) -> int:
        return VECTOR_BYTES // self.element.dtype.bytes

    @property
    def _steps(self) -> list[Poly]:
        return [self.origin, *(each.stride for each in self.dimensions[1:])]

    @property
    def _all_caps(self) -> list[tuple[Poly, int]]:
        """With the extents that the limit on a tensor's size does not keep within a coordinate's range."""
        sizes = (((each.stride.constant or 1) * self.element.dtype.bytes, each.extent) for each in self.dimensions)
        return [*self.caps, *((n, _MOST_EXTENT) for step, n in sizes if MOST_TENSOR_BYTES // step > _MOST_EXTENT)]

    def can_assume(self, request: Request) -> bool:
        assumptions = request.assumptions
        return (
            assumptions.can_grant(self.element.tensor, self._width, self._steps)
            and all(assumptions.can_divide(value, number) for value, number in self.multiples)
            and all(assumptions.can_cap(value, most) for value, most in self._all_caps)
        )

    def assume(self, request: Request) -> None:
        request.assumptions.grant(self.element.tensor, self._width, self._steps)
        for value, number in self.multiples:
            request.assumptions.divide(value, number)
        for value, most in self._all_caps:
            request.assumptions.cap(value, most)


def find_map(
    request: Request, work: Work, groups: Iterable[Group], element: Read, box: Mapping[Group, int],
    is_stored: bool = False,
) -> TensorMap | None:  # fmt: skip
    """The map for boxes with these sides, the contiguous one first, if TMA can move them. It assumes nothing yet."""
    offset, indices = element.offset, frozenset(axis.name for axis in work.all_axes)
    if is_computed(element) or any(group.is_sorted for group in box):
        return None
    if element.data or not all(group.axes for group in box):
        return None
    margins = {*mask(element, work.ranges(request.kernel))}
    dimensions, multiples = list[Dimension](), []
    for group in dict.fromkeys([*box, *groups]):
        role = group.role if group in box else ""
        if not (found := along(request, group, offset, indices, box.get(group, 1), role, not dimensions, margins)):
            return None
        dimensions += found[0]
        multiples += found[1]
    caps = []
    if EXPERT in offset.names:  # Rows that are outside have the expert past the last, where TMA gives zeros.
        expert, stride = Poly.of(EXPERT), offset.stride(EXPERT) or ZERO
        ends = [each + expert + 1 for each in margins if is_of_expert(each)]
        margins = {each for each in margins if not is_of_expert(each)}
        extent = ends[0] if ends else dict(work.all_axes)[EXPERT]
        dimensions.append(Dimension(extent, stride, 1, expert, "", 1))
        caps = [(ONE - extent, 0), (-stride, 0)]
    if is_stored:  # A store is clipped only at a multiple of 16 bytes.
        multiples.append((dimensions[0].extent, VECTOR_BYTES // element.dtype.bytes))
    origin = offset.substitute(dict.fromkeys(indices, ZERO))
    whole = TensorMap(element, origin, tuple(dimensions), tuple(multiples), caps=tuple(caps))
    is_valid = not margins and len(dimensions) <= MOST_RANK and dimensions[0].stride == ONE
    return whole if is_valid and whole.can_assume(request) else None


def along(
    request: Request, group: Group, offset: Poly, indices: frozenset[str], whole: int, role: str, is_first: bool,
    margins: set[Poly],
) -> tuple[list[Dimension], list[tuple[Poly, int]]] | None:  # fmt: skip
    """The dimensions and multiples for a box's `whole` side along a group. It removes the margins that they meet."""
    dimensions, multiples = list[Dimension](), []
    runs, length = group.runs(offset, indices), whole
    coordinates = group.coordinates(runs)
    for run in reversed(runs):
        stride, extent = offset.stride(run[-1].name), product(axis.extent for axis in run)
        if stride is None or not stride.names.isdisjoint(indices):
            return None
        if stride == ZERO and length == 1:
            continue
        if stride.bounds(request.kernel.size_bounds)[0] < 0 or not stride.evaluate(request.assumptions.typical):
            return None
        if run is not runs[0] and (dimensions or not is_first) and extent.constant and length % extent.constant == 0:
            side, ending = extent.constant, ""  # The box takes all of this dimension, and some of the next.
        else:
            side, ending, role = length, role, ""
            multiples += [(extent, length)] * (run is not runs[0] and length > 1)
        inner = whole // length
        if len(run) == 1:  # An index may run past the tensor's end, where TMA gives zeros.
            extent = _within(extent, Poly.of(run[0].name), margins, indices, side)
        dimensions.append(Dimension(extent, stride, side, coordinates[run[-1].name], ending, inner))
        length //= side
    return dimensions, multiples


def _within(extent: Poly, index: Poly, margins: set[Poly], indices: frozenset[str], side: int) -> Poly:
    """Where one of the margins ends an index, if any always does. That one is removed."""
    for margin in margins:
        end = margin + index + 1
        is_sooner = (end.constant or 0) > 0 and ((extent - end).constant or 0) > 0
        if end.names.isdisjoint(indices) and (is_sooner or extent == ceil_div(end, side) * side):
            margins.remove(margin)
            return end
    return extent
