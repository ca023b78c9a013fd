"""Operands of products that are overlapping windows of an image, as in `x[b, 2 * i + r - 1, c]`.

Their patches are many times the image, so it is the image that is computed or copied, and never they.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from math import gcd, prod
from typing import NamedTuple

from kernwright.ir.c_names import unused
from kernwright.ir.expr import Axis, Expr, Indexed, Read, free_names, read, walk
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.substitution import substituted
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.plan.work import free_axes

Axes = tuple[Axis, ...]


class Window(NamedTuple):
    """Some subscript has `step * position + dilation * tap`."""

    position: Axis
    tap: Axis
    step: int
    dilation: int

    @property
    def pixel(self) -> Poly:
        """Which of those that it reaches, from 0."""
        unit, start = gcd(self.step, self.dilation), max(-self.dilation, 0)
        moved = Poly.of(self.position.name) * self.step + Poly.of(self.tap.name) * self.dilation
        return (moved + (self.tap.extent - 1) * start) // unit

    @property
    def pixels(self) -> Poly:
        reach = (self.position.extent - 1) * self.step + (self.tap.extent - 1) * abs(self.dilation)
        return reach // gcd(self.step, self.dilation) + 1

    def overlaps(self, sizes: Sizes) -> bool:
        """Whether two positions reach one pixel. A plan serves other sizes too, so it is enough that they could."""
        unit, positions = gcd(self.step, self.dilation), self.position.extent.constant
        taps = self.tap.extent.constant or max(self.tap.extent.evaluate(sizes), 2)
        return taps > self.step // unit and (positions is None or positions > abs(self.dilation) // unit)

    def indices_at(self, pixel: Poly) -> dict[str, Poly]:
        """A position and a tap that give this pixel, though they need not be in range."""
        unit = gcd(self.step, self.dilation)
        step, dilation = self.step // unit, self.dilation // unit
        taps = pow(dilation, -1, step)
        moved = pixel + (self.tap.extent - 1) * min(dilation, 0)
        return {self.position.name: moved * ((1 - taps * dilation) // step), self.tap.name: moved * taps}


class Image(NamedTuple):
    """An operand is `value`, over `axes`, at `subscripts`."""

    axes: Axes
    value: Expr
    subscripts: tuple[Poly, ...]


def windows(operand: Expr, outer: Axes, summed: Axes, sizes: Sizes) -> list[Window]:
    """Those that overlap, in the order of `outer`."""
    found = {}
    for subscript in _subscripts(operand):
        positions, taps = (
            [(axis, step) for axis in axes if (stride := subscript.stride(axis.name)) and (step := stride.constant)]
            for axes in (outer, summed)
        )
        if len(positions) == len(taps) == 1 and positions[0][1] > 0:
            window = Window(positions[0][0], taps[0][0], positions[0][1], taps[0][1])
            if window.overlaps(sizes):
                found[window.position] = window
    return [found[axis] for axis in outer if axis in found]


def overlap(found: list[Window], sizes: Sizes) -> float:
    """How many times its image an operand's patches are."""
    taken = prod(int((each.position.extent * each.tap.extent).evaluate(sizes)) for each in found)
    return max(taken / prod(max(int(each.pixels.evaluate(sizes)), 1) for each in found), 1)


def as_image(operand: Expr, outer: Axes, summed: Axes, sizes: Sizes) -> Image | None:
    """With pixels in place of positions, and then the channels; unless it needs a position or a tap on its own."""
    found = {each.position: each for each in windows(operand, outer, summed, sizes)}
    taps, taken = {each.tap for each in found.values()}, {*free_names(operand), *dict(outer + summed), *sizes}
    axes, subscripts, indices = [], [], dict[str, Poly]()
    for axis in free_axes(operand, tuple(axis for axis in outer + summed if axis not in taps)):
        window = found.get(axis)
        axes.append(Axis(unused(f"{axis.name}_pixel", taken), window.pixels) if window else axis)
        subscripts.append(window.pixel if window else Poly.of(axis.name))
        indices |= window.indices_at(Poly.of(axes[-1].name)) if window else {}
    value = substituted(operand, indices)
    is_same = substituted(value, dict(zip(dict(axes), subscripts, strict=True))) is operand
    return Image(tuple(axes), value, tuple(subscripts)) if found and is_same else None


def _subscripts(value: Expr) -> Iterator[Poly]:
    """With those that `outside` brings back inside."""
    for whole in (each for node in walk(value) if isinstance(node, Indexed) for each in node.polys):
        yield from (whole, *(atom.left for atom in whole.atoms()))


@dataclass(frozen=True, kw_only=True)
class _Cut(Tensor):
    """A view whose last axis, of stride 0, only masks `whole`, and may end inside an access."""

    whole: Tensor


def limited(element: Read, axis: Axis, may_cut: bool = False) -> Read:
    """A read that gives zero bits where the index runs past its extent."""
    tensor, index = replace(element.tensor, outside=0), Poly.of(axis.name)
    if (index, axis.extent) in zip(element.subscripts, tensor.shape, strict=True):
        return read(tensor, element.subscripts)
    view = replace(tensor, shape=(*tensor.shape, axis.extent), strides=(*tensor.strides, ZERO))
    if may_cut:
        view = _Cut(**{field.name: getattr(view, field.name) for field in fields(Tensor)}, whole=tensor)
    return read(view, (*element.subscripts, index))


def uncut(element: Read) -> Read:
    """Without any mask that may end inside an access."""
    return read(element.tensor.whole, element.subscripts[:-1]) if isinstance(element.tensor, _Cut) else element
