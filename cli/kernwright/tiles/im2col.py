"""TMA's im2col mode: a box is the channels of one tap, for a run of output pixels that may cross rows and images."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from kernwright.ir.expr import Axis, Read
from kernwright.ir.poly import ONE, ZERO, Poly, total
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.computed import is_computed
from kernwright.plan.edges import mask
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import coefficients
from kernwright.plan.work import Work
from kernwright.tiles.tensor_maps import Dimension, PixelAxis, TensorMap

_MOST_AXES = 3  # Of an image.
_MOST_STEP = 8
_CORNER_BITS = 16  # Which the axes share, for each corner and for a tap's offsets.
_LAP = "@lap"


class _TensorAxis(NamedTuple):
    subscript: Poly
    extent: Poly
    stride: Poly


def find_im2col(
    request: Request, work: Work, element: Read, batch: Group, pixels: Group, k: Group, line: int, count: int
) -> TensorMap | None:
    """The map for boxes of `count` pixels with a `line` of channels, if TMA can move them. It assumes nothing yet."""
    if element.data or is_computed(element) or pixels.is_sorted or not (k.axes and pixels.axes):
        return None
    typical, ranges = request.assumptions.typical, work.ranges(request.kernel)
    *taps, channel = k.axes
    moving = {*dict(pixels.axes), *dict(taps)}
    every = map(_TensorAxis, element.subscripts, element.tensor.shape, element.tensor.strides)
    axes = sorted((x for x in every if x.subscript.names & moving), key=lambda x: x.stride.evaluate(typical))
    positions = [[axis for axis in pixels.axes if axis.name in each.subscript.names] for each in axes]
    if [x for own in positions for x in own] != [*pixels.axes[::-1]] or max(map(len, positions)) > 1:
        return None

    # The channels of all groups are one dimension, of which only the end may be masked.
    along = element.offset - total(each.subscript * each.stride for each in axes)
    origin, last = ranges.ends(along)
    along -= origin
    ends = {x + along + 1 for x in mask(element, ranges) if not x.names & moving} or {last - origin + 1}
    is_alone, end = along.name == channel.name and not taps, ends.pop()
    is_moved = any(channel.name in each.subscript.names for each in axes)
    if along.stride(channel.name) != ONE or is_moved or ends or not end.names <= typical.keys():
        return None

    # A tile past the end of K starts past the last channel, and one past the last pixel in a further image.
    at_k, at_pixel = k.coordinates() if is_alone else _in_laps(k), _in_laps(pixels)
    at_k |= batch.coordinates()
    dimensions = [Dimension(end, ONE, line, along.substitute(at_k) + at_k.get(_LAP, ZERO) * end, k.role, 1)]
    images = Dimension(ONE, axes[-1].extent * axes[-1].stride, count, at_pixel[_LAP], pixels.role, 1)
    if len(axes) > 1 and axes[-1].subscript.name == pixels.axes[0].name:
        _, extent, stride = axes.pop()
        images = Dimension(extent, stride, count, pixels.coordinates()[positions.pop()[0].name], pixels.role, 1)
    walks = []
    for (subscript, extent, stride), own in zip(axes, positions, strict=True):
        position = own[0] if own else Axis("@none", ONE)
        step = (subscript.stride(position.name) or ZERO).constant if own else 1
        tap = subscript.substitute({position.name: ZERO})
        low, high = (each.constant for each in ranges.ends(tap))
        if not step or not 0 < step <= _MOST_STEP or low is None or high is None:
            return None
        upper = (position.extent - 1) * step + low + 1 - extent
        walks.append(PixelAxis(low, upper, step, (tap - low).substitute(at_k), high - low))
        dimensions.append(Dimension(extent, stride, 1, at_pixel.get(position.name, ZERO) * step + low, "", 1))
    dimensions.append(images)

    span = 1 << _CORNER_BITS // len(walks)
    fits = len(walks) <= _MOST_AXES and all(-span <= 2 * x.lower < span and x.reach < span - 1 for x in walks)
    if not fits or any((b.stride - a.extent * a.stride).evaluate(typical) < 0 for a, b in pairwise(dimensions)):
        return None
    caps = (*_caps(request, pixels, dimensions, walks, span),)
    # A box starts at a multiple of 16 bytes: in any group, and past the end of K too.
    starts = end, *coefficients(along - Poly.of(channel.name), dict(work.all_axes))
    aligned = ((each, VECTOR_BYTES // element.dtype.bytes) for each in starts)
    multiples = () if is_alone else ((channel.extent, line), *aligned)
    found = TensorMap(element, origin, tuple(dimensions), multiples, tuple(walks), caps)
    return found if found.can_assume(request) else None


def _in_laps(group: Group) -> dict[str, Poly]:
    """Its coordinates, all in range; and how many times a position has passed its end."""
    return Group(group.role, (Axis(_LAP, ONE), *group.axes)).coordinates()


def _caps(
    request: Request, pixels: Group, dimensions: list[Dimension], walks: list[PixelAxis], span: int
) -> Iterator[tuple[Poly, int]]:
    """Upper corners are in range, and the tensor is not empty unless the output is."""
    over_sizes = Ranges({name: Poly.of(most + 1) for name, (_, most) in request.kernel.size_bounds.items()}, {})
    for each in walks:
        for value, most in ((each.upper, span // 2 - 1), (-each.upper, span // 2)):
            if not over_sizes.never_negative(Poly.of(most) - value):
                yield value, most
    for extent, *_ in dimensions[1:]:
        if not extent.name or pixels.extent.substitute({extent.name: ZERO}) != ZERO:
            yield ONE - extent, 0
