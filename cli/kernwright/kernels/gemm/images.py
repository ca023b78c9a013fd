"""Convolutions: products with an operand that is windows of an image. Its loaders want aligned channels last.

An image that lies otherwise is copied once. Where K is padded, both operands are masked, since zero times whatever else
lay there might be NaN.
"""

from dataclasses import replace
from math import gcd, inf, prod

from kernwright.ir.expr import Axis, Read, bare, cast, read
from kernwright.ir.poly import ONE, Poly, ceil_div
from kernwright.ir.scales import scales
from kernwright.ir.substitution import substituted
from kernwright.ir.tensor import VECTOR_BYTES, temporary
from kernwright.kernels.gemm import operands
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.operands import Packing, Slowdown
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.windows import Image, Window, as_image, limited
from kernwright.plan.work import Store, by_stride
from kernwright.tiles.shapes import Layout

_MOST_GROWTH = 4  # Of an image, by its halo, before any channels are padded.
_REASON = "an image is quickest to multiply with aligned channels last"


def packed(
    request: Request, contraction: Contraction, slowdown: Slowdown, in_parts: bool = False, k_tile: int = 1
) -> Packing:
    """As `operands.packed`. Given a `k_tile`, a convolution has whole ones for each tap."""

    def prepared(request: Request, contraction: Contraction) -> Packing:
        return _prepared(request, contraction, slowdown, in_parts, k_tile)

    packing = prepared(request, contraction)
    if contraction.second:
        packing = packing.with_second(prepared(packing.after(request), contraction.second))
    return packing.then(operands.packed(packing.after(request), packing.contraction, slowdown, in_parts))


def _prepared(request: Request, contraction: Contraction, slowdown: Slowdown, in_parts: bool, k_tile: int) -> Packing:
    typical = request.assumptions.typical
    elements = [element for element, outer in contraction.operands if contraction.windows(element, outer)]
    is_plain = not (
        contraction.computed or contraction.rows.is_sorted or any(scales(x.node) for x in contraction.products)
    )
    if not (elements and is_plain and request.kernel.fusion.fuses_operands):
        return Packing(contraction)
    contraction = contraction.over(by_stride(contraction.k.axes, elements[0], typical))
    layouts = [each for each in operands.layouts(request, contraction) if each.is_window]
    is_ready = all(map(_has_aligned_channels, layouts)) and not in_parts
    if (
        not is_ready
        and operands.may_pack(request)
        and (copies := _copied(request, contraction, layouts, in_parts, k_tile))
    ):
        before = _multiplying_us(request, contraction, slowdown)
        if before == inf or copies.microseconds + _multiplying_us(request, copies.contraction, slowdown) < before:
            return copies
    *taps, channels = contraction.k.axes
    is_padded = is_ready and taps and request.typical(channels.extent) % k_tile
    return Packing(_padded(contraction, channels, k_tile) if is_padded else contraction)


def _multiplying_us(request: Request, contraction: Contraction, slowdown: Slowdown) -> float:
    slowest = max((slowdown(contraction, x) for x in operands.layouts(request, contraction) if x.is_window), default=0)
    return operands.multiplying_us(request, contraction, request.is_portable) * (1 + slowest)


def _has_aligned_channels(layout: Layout) -> bool:
    is_aligned = layout.is_k_major and layout.is_as_wanted and layout.access_bytes == VECTOR_BYTES
    return is_aligned and not any(layout.element.offset.atoms())


def _copied(request: Request, plain: Contraction, layouts: list[Layout], in_parts: bool, k_tile: int) -> Packing | None:
    """With a copy of each image, and K over taps and then channels."""
    first = layouts[0]
    found = plain.windows(first.element, first.outer)
    taps, vector = [each.tap for each in found], VECTOR_BYTES // first.wanted.bytes
    *others, channels = [axis for axis in plain.k.axes if axis not in taps] or [Axis(request.fresh_name("c"), ONE)]
    may_share = k_tile == 1 and not (others or plain.batch.axes) and found[-1].position == first.outer.axes[-1]
    unit, together = _pixel_pitch(found[-1], channels, vector) if may_share else (vector, 1)
    summed, pitch, last_tap = (*taps, *others, channels), _rounded(channels, unit), _rounded(taps[-1], together)
    longer = _padded(plain.over(summed), channels, max(unit, k_tile))
    longer = _padded(longer, taps[-1], together)

    packing = Packing(longer)
    for layout in layouts:
        if not (image := _image(request, layout, plain.batch.axes, summed, keeps_last_halo=together > 1)):
            return None
        pixels = {axis: at for axis, at in zip(image.axes, image.subscripts, strict=True) if axis != channels}
        axes = [*pixels, pitch]
        if together > 1:  # Each row has room for the taps that are added.
            axes[-2] = axes[-2]._replace(extent=found[-1]._replace(tap=last_tap).pixels)
        name = packing.after(request).fresh_name(f"{layout.element.tensor.name}_channels_last")
        copy = replace(temporary(name, layout.wanted, (*dict(axes).values(),)), outside=0)
        assert isinstance(image.value, Read)
        store = Store(read(copy, bare(axes)), cast(layout.wanted, limited(image.value, channels)))
        element = read(copy, (*pixels.values(), *bare([channels])))
        element = element if last_tap == taps[-1] else limited(element, taps[-1], may_cut=True)
        operand = longer.operands[plain.operands.index((layout.element, layout.outer))]
        work = replace(plain.work, axes=tuple(axes), stores=(store,))
        packing = packing.with_copy(request, operand, element, work, _REASON, in_parts)
    return packing


def _image(
    request: Request, layout: Layout, batch: tuple[Axis, ...], summed: tuple[Axis, ...], keeps_last_halo: bool
) -> Image | None:
    """A halo of zeros is left to the copy's own `outside`."""
    element, typical, outer = layout.element, request.assumptions.typical, layout.outer.axes + batch
    if element.data or not (image := as_image(element, outer, summed, typical)):
        return None
    assert isinstance(image.value, Read)
    axes, subscripts, shifts = list(image.axes), list(image.subscripts), {}
    pixels = [number for number, axis in enumerate(axes) if axis not in outer + summed]
    for number in pixels[:-1] if keeps_last_halo else pixels:
        name = axes[number].name
        for subscript, extent in zip(image.value.subscripts, element.tensor.shape, strict=True):
            if (shift := (subscript - Poly.of(name)).constant) is not None:
                axes[number], shifts[name] = Axis(name, extent), Poly.of(name) - shift
                subscripts[number] = image.subscripts[number] + shift
    if prod(request.typical(extent) for _, extent in axes) > _MOST_GROWTH * prod(element.tensor.shape_at(typical)):
        return None
    return Image(tuple(axes), substituted(image.value, shifts), tuple(subscripts))


def _pixel_pitch(window: Window, channels: Axis, vector: int) -> tuple[int, int]:
    """What few channels are padded to, and the taps that one access takes.

    It takes several only if each step is aligned. Otherwise half a vector halves K, in no more accesses.
    """
    least = min(power_of_two_above(channels.extent.constant or vector), vector)
    aligned = max(least, vector // gcd(window.step, vector)) if window.dilation == 1 else vector
    return (aligned, vector // aligned) if aligned < vector else (max(least, vector // 2), 1)


def _rounded(axis: Axis, unit: int) -> Axis:
    return axis._replace(extent=ceil_div(axis.extent, unit) * unit)


def _padded(contraction: Contraction, axis: Axis, unit: int) -> Contraction:
    """With a multiple of `unit` along one axis of K."""
    if (longer := _rounded(axis, unit)) == axis:
        return contraction
    masked = contraction.reading({pair: limited(pair[0], axis) for pair in contraction.operands})
    return masked.over(tuple(longer if each == axis else each for each in contraction.k.axes))
