"""Holds the arrays of a call to the tensors of its kernel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kernwright.calling import packed
from kernwright.checking.shapes import paired_extents
from kernwright.errors import UsageError
from kernwright.ir.dtypes import E8M0
from kernwright.ir.kernel import Kernel
from kernwright.ir.solving import solve
from kernwright.ir.tensor import Sizes, Tensor


class CallError(UsageError, ValueError, TypeError):
    """A kernel was called with arguments that it cannot take. Nothing was launched."""

    def __str__(self) -> str:
        return str(self.args[0])


class Layout(NamedTuple):
    dtype: str  # As NumPy names it.
    shape: tuple[int, ...]
    strides: tuple[float, ...]  # In elements.
    device: int | None  # The GPU's number, or None for the host.
    is_memory: bool = True  # Whether it is the tensor's bytes, and not, as in NumPy, a value for each element.

    def packs(self, tensor: Tensor) -> bool:
        return self.is_memory and tensor.is_packed


def sizes_of(kernel: Kernel, layouts: Mapping[Tensor, Layout], given: Mapping[str, Any]) -> dict[str, Any]:
    """The launch-time sizes: those given, then those that shapes imply, then strides, and last packed bytes."""
    packs = {tensor: layout for tensor, layout in layouts.items() if layout.packs(tensor)}
    layouts = {tensor: layout for tensor, layout in layouts.items() if tensor not in packs}
    extents, strides = paired_extents({tensor: layout.shape for tensor, layout in layouts.items()}, CallError), []
    sizes = solve(extents, given)
    for tensor, layout in layouts.items() if len(sizes) < len(kernel.sizes) else ():
        axes = list(zip(tensor.strides, layout.strides, layout.shape, strict=True))
        if all(stride.constant in (None, found) or extent <= 1 for stride, found, extent in axes):
            strides += [(extent <= 1, stride, found // 1) for stride, found, extent in axes]
    strides.sort(key=lambda each: bool(each[0]))  # The stride of an axis of one element says little.
    sizes = solve([*extents, *(each[1:] for each in strides)], sizes)
    for tensor, layout in packs.items():
        check_dtype(tensor, layout)
        sizes = solve(packed.implied_extents(tensor, layout.shape, packed.item_bytes(tensor, layout.dtype)), sizes)
    for name in (size.name for size in kernel.sizes if size.name not in sizes):
        raise CallError(f"the arrays do not give {name}\n  fix: pass it by keyword, as {kernel.name}(..., {name}=...)")
    return {size.name: sizes[size.name] for size in kernel.sizes}


def check_dtype(tensor: Tensor, layout: Layout) -> None:
    if layout.packs(tensor):
        suits, fix = packed.item_bytes(tensor, layout.dtype) > 0, "pass its packed bytes, as integers of any width"
    else:
        is_code = layout.is_memory and tensor.dtype is E8M0 and layout.dtype == "uint8"  # As checkpoints have them.
        suits, fix = layout.dtype == tensor.dtype.numpy or is_code, f"convert it to {tensor.dtype.numpy}"
    if not suits:
        raise CallError(f"{tensor.name} is {tensor}, but its array has the dtype {layout.dtype}\n  fix: {fix}")


def check_bytes(tensor: Tensor, layout: Layout, sizes: Sizes) -> None:
    """For an array that packs its tensor."""
    if why := packed.misfit(tensor, layout.shape, layout.strides, packed.item_bytes(tensor, layout.dtype), sizes):
        raise CallError(f"{tensor.name} is {tensor}, but {why}")


def check_strides(tensor: Tensor, layout: Layout, sizes: Sizes) -> None:
    wanted = tensor.strides_at(sizes)
    axes = zip(layout.shape, layout.strides, wanted, strict=True)
    if all(layout.shape) and any(extent > 1 and found != stride for extent, found, stride in axes):
        fix = "make it contiguous" if tensor.is_dense else "lay it out so"
        raise CallError(
            f"{tensor.name} needs the strides {wanted}, in elements, but its array has {layout.strides}\n"
            f"  fix: {fix}, or declare its `strides` in the spec"
        )
