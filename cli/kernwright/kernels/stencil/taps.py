"""Finds the reads of a step that lie near each other, and says when each value can be computed as a tile streams."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from math import lcm
from typing import NamedTuple

from kernwright.ir.expr import Axis, Expr, Indexed, MultiplyAdd, Named, Read, read, reads, rewrite, walk
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.plan.edges import with_edges
from kernwright.plan.request import Request
from kernwright.plan.work import Work

_MOST_STRIDE = 4
_MOST_SPREAD = 16  # Between the taps of one source; eight times as much along the contiguous axis.
_MOST_TURNS = 256

Roles = tuple[Axis | None, Axis | None, Axis]  # The axes streamed along, down the tile, and across it.


class Slide(NamedTuple):
    """A subscript that is `stride * index + base`, and then some constant."""

    name: str | None  # Of the index.
    stride: int
    base: Poly


@dataclass(frozen=True)
class Source:
    """Reads of one tensor that differ only by small constants."""

    tensor: Tensor
    slides: tuple[Slide, ...]
    taps: tuple[Read, ...]

    def dimension(self, axis: Axis) -> int:
        return [slide.name for slide in self.slides].index(axis.name)

    def stride(self, axis: Axis | None) -> int:
        return self.slides[self.dimension(axis)].stride if axis else 1

    def shift(self, tap: Read, axis: Axis | None) -> int:
        return _constant(tap.subscripts[self.dimension(axis)]) if axis else 0

    def ends(self, axis: Axis | None) -> tuple[int, int]:
        shifts = [self.shift(tap, axis) for tap in self.taps]
        return min(shifts), max(shifts)

    def spread(self, axis: Axis | None) -> int:
        low, high = self.ends(axis)
        return high - low

    def warm_up(self, streamed: Axis | None) -> int:
        return self.spread(streamed) // self.stride(streamed)

    def lag(self, tap: Read, streamed: Axis | None) -> int:
        """How many steps pass between a tap's arrival, and that of the last that its output needs."""
        return (self.ends(streamed)[1] - self.shift(tap, streamed)) // self.stride(streamed)


def _constant(subscript: Poly) -> int:
    return dict(subscript.terms).get((), 0)


def slides_of(node: Read, axes: tuple[Axis, ...]) -> tuple[Slide, ...] | None:
    """None unless each index moves one subscript forward, the last index along contiguous memory."""
    slides = []
    for subscript in node.subscripts:
        moving = [axis.name for axis in axes if axis.name in subscript.names]
        stride = subscript.stride(moving[0]) if len(moving) == 1 else None
        if not moving:
            slides.append(Slide(None, 0, subscript))
        elif stride and 0 < (stride.constant or 0) <= _MOST_STRIDE:
            base = subscript.substitute({moving[0]: ZERO}) - _constant(subscript)
            slides.append(Slide(moving[0], stride.constant or 0, base))
        else:
            return None
    indices = [slide.name for slide in slides]
    if sorted(filter(None, indices)) != sorted(axis.name for axis in axes):
        return None
    return tuple(slides) if node.tensor.strides[indices.index(axes[-1].name)] == ONE else None


def find_sources(work: Work, sizes: Sizes) -> list[Source]:
    most = {axis: min(_MOST_SPREAD, max(axis.extent.evaluate(sizes) - 1, 4)) for axis in work.axes}
    most[work.axes[-1]] = min(8 * _MOST_SPREAD, max(work.axes[-1].extent.evaluate(sizes) // 2, 4))
    sources: list[Source] = []
    for node in reads(*work.values):
        if node.data or not (slides := slides_of(node, work.axes)):
            continue
        for number, source in enumerate(sources):
            joined = replace(source, taps=(*source.taps, node))
            is_alike = source.tensor == node.tensor and source.slides == slides
            if is_alike and all(joined.spread(axis) <= most[axis] for axis in work.axes):
                sources[number] = joined
                break
        else:
            sources.append(Source(node.tensor, slides, (node,)))
    return sources


def cut_at_centre(source: Source, in_plane: Iterable[Axis]) -> list[Source]:
    """A star as two sources, so that the taps in its middle plane need not wait for its last plane."""
    axes = list(in_plane)
    middle = [sum(source.ends(axis)) // 2 for axis in axes]
    centre = tuple(tap for tap in source.taps if [source.shift(tap, axis) for axis in axes] == middle)
    rest = tuple(tap for tap in source.taps if tap not in centre)
    return [replace(source, taps=taps) for taps in (centre, rest) if taps]


@dataclass(frozen=True, eq=False)
class Earlier(Named):
    """What a value was one step ago."""


@dataclass(frozen=True, eq=False)
class Tap(Expr):
    """An element of the planes that a source brings at each step."""

    source: int
    plane: int
    row: int  # This and the column are counted from the source's least.
    column: int


def retimed(work: Work, sources: list[Source], roles: Roles) -> list[Expr]:
    """The stored values, with each operation done at the first step that has its operands, and then carried.

    So a window's sum is carried as one number for each plane. No operation is changed or reordered.
    """
    streamed, line, element = roles
    owners = {tap: number for number, source in enumerate(sources) for tap in source.taps}
    # Each with the steps by which it is early, unless it never changes.
    timed: dict[Expr, tuple[Expr, int | None]] = {}

    def at_lag(node: Expr, lag: int | None) -> Expr:
        value, own = timed[node]
        for _ in range(0 if own is None or lag is None else own - lag):
            value = Earlier(value.dtype, value, "earlier")
        return value

    for node in walk(*work.values):
        if isinstance(node, Read) and node in owners:
            source = sources[owners[node]]
            plane = (source.shift(node, streamed) - source.ends(streamed)[1] - 1) % source.stride(streamed)
            row, column = (source.shift(node, axis) - source.ends(axis)[0] for axis in (line, element))
            timed[node] = Tap(node.dtype, owners[node], plane, row, column), source.lag(node, streamed)
        else:
            lags = [own for _, own in map(timed.__getitem__, node.operands) if own is not None]
            is_moving = isinstance(node, Indexed) and streamed and streamed.name in node.own_names
            lag = 0 if is_moving else min(lags, default=None)
            operands = [at_lag(each, lag) for each in node.operands]
            if isinstance(node, MultiplyAdd):  # Its factors are carried, as a carried product would be rounded.
                operands[node.side] = node.product.with_operands(tuple(at_lag(x, lag) for x in node.product.operands))
            timed[node] = node.with_operands(tuple(operands)), lag
    return [at_lag(value, 0) for value in work.values]


def with_other_edges(values: Iterable[Expr], ranges: Ranges) -> list[Expr]:
    """With `outside` spelt out again for the reads that no tile serves."""

    def spelt_out(node: Expr) -> Expr:
        return with_edges(node, ranges) if isinstance(node, Read) and not node.data else node

    return [rewrite(value, spelt_out) for value in values]


def corner(source: Source, roles: Iterable[Axis]) -> Read:
    """The read in which these indices stand for the tensor's own coordinates."""
    own = {source.dimension(axis): Poly.of(axis.name) for axis in roles}
    return read(source.tensor, (own.get(number, each) for number, each in enumerate(source.taps[0].subscripts)))


def _is_never_zero(value: Poly) -> bool:
    """Whether it is another constant; or takes turns among such, as `(t + 1) % 2 - t % 2` does."""
    atoms = list(value.atoms())
    are_turns = all(each.operator == "%" and each.right.constant for each in atoms)
    has_others = any(isinstance(factor, str) for monomial, _ in value.terms for factor in monomial)
    period = lcm(*(each.right.constant or 1 for each in atoms))
    if value.data or has_others or not are_turns or period ** len(value.names) > _MOST_TURNS:
        return False
    is_periodic = all(not any(each.left.atoms()) for each in atoms)
    turns = product(range(period), repeat=len(value.names))
    return is_periodic and all(value.evaluate(dict(zip(value.names, each, strict=True))) for each in turns)


def can_stage(source: Source, request: Request) -> bool:
    """A halo tile takes more than the taps need, so it must lie inside its tensor, apart from what is written."""
    ranges, tensor = request.work.ranges(request.kernel), source.tensor
    fixed = [number for number, slide in enumerate(source.slides) if not slide.name]
    for element in (element for element, _ in request.work.stores if element.tensor == tensor):
        is_apart = any(_is_never_zero(element.subscripts[n] - source.slides[n].base) for n in fixed)
        if not is_apart and (source.taps != (element,) or any(slide.stride > 1 for slide in source.slides)):
            return False
    return tensor.outside is None or all(ranges.stays_below(source.slides[n].base, tensor.shape[n]) for n in fixed)
