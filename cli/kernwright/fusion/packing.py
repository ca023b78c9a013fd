"""Gives a four-bit output a launch of its own, where the step that computes it could leave a byte to two threads."""

from collections.abc import Iterator

from kernwright.ir.c_names import unused
from kernwright.ir.expr import Axis, bare, read
from kernwright.ir.kernel import Kernel
from kernwright.ir.tensor import Tensor, temporary
from kernwright.place import Place
from kernwright.plan.work import Store, Work, normalise
from kernwright.plan.workspace import Buffer

_REASON = "the threads that compute {} do not each hold both halves of a byte"


def with_packing(works: list[Work], buffers: list[Buffer], kernel: Kernel) -> tuple[list[Work], list[Buffer]]:
    """Each of `kernel.fusion.packed_apart` is stored an element to a byte, and then packed by a map."""
    taken = kernel.parameter_names | {each.tensor.name for each in buffers}
    buffers = [*buffers]

    def steps(work: Work) -> Iterator[Work]:
        stores, maps = [], []
        for element, value in work.stores:
            if (output := element.tensor).name in kernel.fusion.packed_apart:
                taken.add(name := unused(f"unpacked_{output.name}", taken))
                unpacked = temporary(name, output.dtype, output.shape)
                buffers.append(Buffer(unpacked, _REASON.format(output.name), work.place))
                indices = [each.name or "i" for each in element.subscripts]
                maps.append(_copy(output, unpacked, indices, work.place, kernel))
                element = read(unpacked, element.subscripts)
            stores.append(Store(element, value))
        yield from (Work(work.axes, tuple(stores), work.place), *maps) if maps else (work,)

    return [each for work in works for each in steps(work)], buffers


def _copy(output: Tensor, source: Tensor, indices: list[str], place: Place, kernel: Kernel) -> Work:
    """It keeps the statement's indices where it can, since pins name them."""
    axes: tuple[Axis, ...] = ()
    for index, extent in zip(indices, output.shape, strict=True):
        axes += (Axis(unused(index, {*dict(axes), *kernel.size_bounds}), extent),)
    return normalise(Work(axes, (Store(read(output, bare(axes)), read(source, bare(axes))),), place), kernel)
