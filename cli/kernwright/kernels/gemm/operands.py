"""How each operand lies in memory, and the copies into a better layout that pay for themselves."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import NamedTuple

from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Call, Read, bare, cast, read
from kernwright.ir.poly import Poly, ceil_div
from kernwright.ir.targets import SECTOR_BYTES
from kernwright.ir.tensor import VECTOR_BYTES, Tensor, dense_strides
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.plan.computed import is_computed, loaded_bytes, value_of
from kernwright.plan.edges import mask
from kernwright.plan.request import Request
from kernwright.plan.routing import EXPERT, is_of_expert
from kernwright.plan.steps import Step
from kernwright.plan.tiling import Group, flatten
from kernwright.plan.transfer import Transfers
from kernwright.plan.windows import limited, uncut
from kernwright.plan.work import Store, Work, by_stride, free_axes
from kernwright.plan.workspace import Buffer
from kernwright.tiles import rates
from kernwright.tiles.costs import copy_microseconds
from kernwright.tiles.shapes import Layout

_COMPUTED_REASON = "an operand is quicker to compute once and write out"


def layouts(request: Request, contraction: Contraction) -> list[Layout]:
    """Those of `contraction.operands`. This assumes nothing yet."""
    transfers = Transfers(contraction.work, request.kernel, contraction.groups, request.assumptions)
    k, ranges, found = contraction.k, contraction.work.ranges(request.kernel), []
    for element, outer in contraction.operands:
        along_k, along_outer = (transfers.width(uncut(element), group) for group in (k, outer))
        fastest = by_stride(outer.axes + k.axes, element, request.assumptions.typical)[-1:]
        is_k_major = along_k > along_outer or (along_k == along_outer and set(fastest) <= set(k.axes))
        wanted = contraction.mma.operands[outer is contraction.columns]
        if is_computed(element):
            is_k_major = set(fastest) <= set(k.axes)
            found.append(Layout(element, outer, wanted, is_k_major, VECTOR_BYTES // wanted.bytes))
            continue
        offset = flatten(element.offset, contraction.groups)
        is_plain = not (offset.data or outer.is_sorted) and all(map(is_of_expert, mask(element, ranges)))
        steps, width = [offset.stride(group.symbol) for group in (k, outer)], max(along_k, along_outer)
        is_even, is_window = is_plain and None not in steps, bool(contraction.windows(element, outer))
        is_fixed = is_even and not any(step.names for step in steps if step)
        found.append(Layout(element, outer, wanted, is_k_major, width, is_even, is_window, is_fixed))
    return found


class Packing(NamedTuple):
    """A contraction that reads copies of some operands, and the work that makes them."""

    contraction: Contraction
    works: tuple[Work, ...] = ()
    scratch: tuple[Buffer, ...] = ()
    microseconds: float = 0
    lows: tuple[tuple[Read, Read], ...] = ()  # Where a copy holds only the nearest tf32: it, and what holds the rest.

    def steps(self, request: Request) -> tuple[Step, ...]:
        return tuple(map(request.plan_step, self.works))

    def after(self, request: Request) -> Request:
        """For further copies, which need other names."""
        return replace(request, reserved=request.reserved | {buffer.tensor.name for buffer in self.scratch})

    def then(self, more: "Packing") -> "Packing":
        works, scratch, lows = self.works + more.works, self.scratch + more.scratch, self.lows + more.lows
        return Packing(more.contraction, works, scratch, self.microseconds + more.microseconds, lows)

    def with_second(self, second: "Packing") -> "Packing":
        return self.then(second._replace(contraction=replace(self.contraction, second=second.contraction)))

    def with_copy(
        self, request: Request, operand: tuple[Read, Group], copy: Read, work: Work, reason: str, in_parts: bool
    ) -> "Packing":
        """With `copy`, whose tensor `work` makes, in place of an operand."""
        lows: tuple[tuple[Read, Read], ...] = ()
        if in_parts:
            reason, work = "it is a part of an operand", _in_parts(work, request.fresh_name(f"{copy.tensor.name}_low"))
            lows = ((copy, read(work.stores[1].element.tensor, copy.subscripts)),)
        each = loaded_bytes(operand[0]) + copy.dtype.bytes * len(work.stores)
        time = copy_microseconds(work.stores[0].element.tensor.span_at(self.contraction.sizes) * each, request.target)
        scratch = tuple(Buffer(element.tensor, reason, work.place) for element, _ in work.stores)
        return self.then(Packing(self.contraction.reading({operand: copy}), (work,), scratch, time, lows))


Slowdown = Callable[[Contraction, Layout], float]


def packed(request: Request, contraction: Contraction, slowdown: Slowdown, in_parts: bool = False) -> Packing:
    """A second product's operands pass through the first's tiles, so one that lies otherwise is packed if it can be."""
    first = _packed(request, contraction, slowdown, in_parts)
    if not contraction.second:
        return first
    forms = {layout.form for layout in layouts(request, first.contraction)}

    def beside_first(own: Contraction, layout: Layout) -> float:
        return slowdown(own, layout) if layout.form in forms else inf

    return first.with_second(_packed(first.after(request), contraction.second, beside_first, in_parts))


def may_pack(request: Request) -> bool:
    """Only a layout that is slow at the typical sizes is packed, or every caller would need the workspace."""
    return request.assumptions.is_hopeful and request.has_workspace


def multiplying_us(request: Request, contraction: Contraction, is_sync: bool) -> float:
    """With every SM at work."""
    sizes, target = contraction.typical, request.target
    terms = sizes.outputs * sizes.k * len(contraction.products)
    return terms / rates.terms_per_cycle(contraction.mma, target, is_sync) / target.sms / target.gigahertz / 1000


def _packed(request: Request, contraction: Contraction, slowdown: Slowdown, in_parts: bool) -> Packing:
    """Packs each operand whose copy takes less time than its `slowdown`, a share of the products' time, would.

    Windows of an image are left to `images`, as their copy would be the patches.
    """
    multiplying = multiplying_us(request, contraction, request.is_portable)
    packing = Packing(contraction)
    for layout in layouts(request, contraction) if may_pack(request) else ():
        if EXPERT in value_of(layout.element).names:  # A copy of an expert's operand would read the idle ones.
            continue
        is_in_place = layout.is_window and request.kernel.fusion.fuses_operands
        if is_in_place or not (loss := slowdown(contraction, layout) * multiplying):
            continue
        name = packing.after(request).fresh_name(f"{layout.element.tensor.name}_as_{layout.wanted}")
        reason = _COMPUTED_REASON if layout.is_computed else "aligned rows along K are quicker to multiply"
        copy, work = _copy(request, contraction, layout, name)
        more = packing.with_copy(request, (layout.element, layout.outer), copy, work, reason, in_parts)
        packing = more if more.microseconds - packing.microseconds < loss else packing
    return packing


def _in_parts(work: Work, name: str) -> Work:
    ((copy, value),) = work.stores
    high = Call(F32, "high part", (value,))
    low = Store(read(replace(copy.tensor, name=name), copy.subscripts), Call(F32, "-", (value, high)))
    return replace(work, stores=(Store(copy, high), low))


def _copy(request: Request, contraction: Contraction, layout: Layout, name: str) -> tuple[Read, Work]:
    outer = free_axes(layout.element, contraction.batch.axes + layout.outer.axes)
    k = _unpadded(request, contraction, layout)
    unit = SECTOR_BYTES // layout.wanted.bytes
    pitch = ceil_div(k.extent, unit) * unit
    outer_shape, inner_shape = (tuple(axis.extent for axis in axes) for axes in (outer, k.axes))
    strides = dense_strides((*outer_shape, pitch))[:-1] + dense_strides(inner_shape)
    copy = read(Tensor(name, layout.wanted, outer_shape + inner_shape, strides), bare(outer + k.axes))
    store = Store(copy, cast(layout.wanted, value_of(layout.element)))
    copy = copy if k == contraction.k else limited(copy, k.axes[-1])
    return copy, replace(contraction.work, axes=outer + k.axes, stores=(store,))


def _unpadded(request: Request, contraction: Contraction, layout: Layout) -> Group:
    """K, less the whole vectors of zeros that end each tap's channels. A loader's mask gives those again."""
    *taps, channels = contraction.k.axes
    vector, index = VECTOR_BYTES // layout.wanted.bytes, Poly.of(channels.name)
    margins = mask(layout.element, contraction.work.ranges(request.kernel)) if taps else ()
    ends = [end + -end % vector for margin in margins if (end := (margin + index + 1).constant or 0) > 0]
    if not ends or min(ends) >= (channels.extent.constant or 0):
        return contraction.k
    return replace(contraction.k, axes=(*taps, channels._replace(extent=Poly.of(min(ends)))))
