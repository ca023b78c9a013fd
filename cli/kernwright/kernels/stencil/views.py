"""Other views of a stencil's contiguous axis, in which its accesses are whole aligned vectors."""

from dataclasses import replace
from functools import partial

from kernwright.ir.expr import Axis, Expr, Position, Read, read, reads, rewrite, walk
from kernwright.ir.poly import ONE, ZERO, Poly, product
from kernwright.ir.tensor import VECTOR_BYTES, Tensor
from kernwright.plan.unrolling import MOST_FIELDS
from kernwright.plan.work import Store, Work, free_axes

_MOST_CHANNELS = 16


def with_lead(work: Work) -> tuple[Work, int]:
    """Where stores start past a 16-byte boundary, as in a grid's interior, starts the last axis so much earlier."""
    *outer, (name, extent) = work.axes
    elements = [element for element, _ in work.stores]
    vec_size = VECTOR_BYTES // max(element.dtype.bytes for element in elements)
    starts = {(each.subscripts[-1] - Poly.of(name)).constant if each.subscripts else None for each in elements}
    if work.scatters or len(starts) > 1 or not (lead := (starts.pop() or 0) % vec_size):
        return work, 0
    earlier = partial(Poly.substitute, values={name: Poly.of(name) - lead})
    return work.reindexed((*outer, Axis(name, extent + lead)), earlier), lead


def with_fields_as_taps(work: Work) -> Work:
    """Where an input's few channels are read by number, as in `x[i, 0] + x[i, 1]`, its last two axes as one."""
    views: dict[Expr, Expr] = {}
    nodes = reads(*work.values)
    for tensor in dict.fromkeys(node.tensor for node in nodes if len(node.subscripts) > 1):
        own, count = [node for node in nodes if node.tensor == tensor], tensor.shape[-1]
        is_dense = tensor.strides[-2:] == (count, ONE) and 1 < (count.constant or 0) <= MOST_FIELDS
        is_plain = tensor.outside is None and not tensor.is_output
        if is_dense and is_plain and len(own) > 1 and all(node.subscripts[-1].constant is not None for node in own):
            for node in own:
                *outer, record, field = node.subscripts
                views[node] = read(_merged(tensor), (*outer, record * count + field))
    return work.replaced(views)


def _merged(tensor: Tensor) -> Tensor:
    """With its last two axes, which are dense, as one."""
    return replace(tensor, shape=(*tensor.shape[:-2], product(tensor.shape[-2:])), strides=(*tensor.strides[:-2], ONE))


def with_channels_merged(work: Work) -> Work | None:
    """Where the last axis is a few channels that fill no whole vector, as in an RGB image, the last two as one."""
    if len(work.axes) < 2:
        return None
    *outer, pixel, channel = work.axes
    count, size = channel.extent.constant or 0, work.stores[0].element.dtype.bytes
    if not 1 < count < _MOST_CHANNELS or count * size % VECTOR_BYTES == 0:
        return None
    merged = Poly.of(pixel.name)

    def viewed(node: Read) -> Read | None:
        tensor = node.tensor
        if node.own_names.isdisjoint([pixel.name, channel.name]):
            return node
        if node.data:
            return None
        is_dense = tensor.strides[-2:] == (channel.extent, ONE) and tensor.shape[-1] == channel.extent
        shift = (node.subscripts[-2] - merged).constant if is_dense else None
        others = read(tensor, (*node.subscripts[:-2], ZERO, ZERO)) if is_dense else node
        if shift is not None and node.subscripts[-1].name == channel.name and not free_axes(others, (pixel, channel)):
            is_tap = len(free_axes(node, work.axes)) == len(work.axes)
            if is_tap or tensor.outside is None:
                return read(_merged(tensor), (*node.subscripts[:-2], merged + shift * count))
        indices = {pixel.name: merged // count, channel.name: merged % count}
        return read(tensor, (each.substitute(indices) for each in node.subscripts)) if tensor.outside is None else None

    def changed(node: Expr) -> Expr:
        return views.get(node) or node

    views: dict[Expr, Read | None] = {node: viewed(node) for node in reads(*work.values, *(e for e, _ in work.stores))}
    positions = (node for node in walk(*work.values) if isinstance(node, Position))
    if not all(views.values()) or any(free_axes(node, (pixel, channel)) for node in positions):
        return None
    stores = tuple(Store(views[element] or element, rewrite(value, changed)) for element, value in work.stores)
    return Work((*outer, Axis(pixel.name, pixel.extent * count)), stores, work.place)
