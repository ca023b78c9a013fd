"""Four-bit tensors in the arrays of PyTorch, CuPy and PyCUDA, which hold their bytes and not their elements."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernwright.checking.inputs import all_offsets
from kernwright.checking.numbers import nibbles_at, numpy_dtype
from kernwright.ir.dtypes import E2M1, find_dtype
from kernwright.ir.poly import Poly, product
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.ptx.memory import Array

Shape = tuple[int, ...]


def item_bytes(tensor: Tensor, dtype_name: str) -> int:
    """Of an array's dtype; or 0 if that cannot stand for the tensor's bytes."""
    if tensor.dtype is E2M1 and dtype_name == "float4_e2m1fn_x2":
        return 1
    dtype = find_dtype(dtype_name)
    return dtype.bits // 8 if dtype and not dtype.is_float and dtype_name != "bool" else 0


def byte_shape(tensor: Tensor, sizes: Sizes) -> Shape:
    """That of a new output's bytes: with the last axis halved, or flat if that is odd."""
    *others, last = tensor.shape_at(sizes) or (1,)
    return (*others, last // 2) if last % 2 == 0 else ((prod(others) * last + 1) // 2,)


def shared_extents(tensor: Tensor, shape: Shape) -> list[tuple[Poly, int]]:
    """The tensor's and the array's, along the axes that are the last of neither."""
    return [*zip(tensor.shape[:-1], shape[:-1], strict=False)] * tensor.is_dense


def implied_extents(tensor: Tensor, shape: Shape, item: int) -> list[tuple[Poly, int]]:
    """Those, and the elements along the other axes, supposing that they fill their last byte."""
    shared = shared_extents(tensor, shape)
    rest = product(tensor.shape[len(shared) :]), 2 * item * prod(shape[len(shared) :])
    return [*shared, rest] * tensor.is_dense


def misfit(tensor: Tensor, shape: Shape, strides: tuple[float, ...], item: int, sizes: Sizes) -> str:
    """Why an array is not the tensor's memory, if it is not."""
    size, axes = tensor.bytes_at(sizes), [*zip(shape, strides, strict=True)]
    if not tensor.is_dense:
        reach = item * (1 + sum((extent - 1) * stride for extent, stride in axes)) * all(shape)
        if reach >= size and all(stride >= 0 for extent, stride in axes if extent > 1):
            return ""
        return f"its array does not reach over {size} bytes\n  fix: pass the buffer from the byte of its first element"
    if item * prod(shape) != size or any(own.evaluate(sizes) != found for own, found in shared_extents(tensor, shape)):
        fix = f"pass its {size} bytes, two elements to each, as uint8 of the shape {byte_shape(tensor, sizes)}"
        return f"its array has the shape {shape}, with {8 * item} bits an item\n  fix: {fix}"
    if size and any(extent > 1 and stride != prod(shape[n + 1 :]) for n, (extent, stride) in enumerate(axes)):
        return f"its array has the strides {strides}\n  fix: make it contiguous"
    return ""


def memory(tensor: Tensor, view: Array, sizes: Sizes) -> Array:
    """The tensor's bytes, given an array on the host that has no `misfit`."""
    first = np.atleast_1d(view)[(slice(1),) * max(view.ndim, 1)].reshape(-1).view(np.uint8)
    return as_strided(first, (tensor.bytes_at(sizes),), (1,))


def unpacked(tensor: Tensor, own_bytes: Array, sizes: Sizes) -> Array:
    offsets = all_offsets(tensor, sizes)
    return nibbles_at(own_bytes[offsets // 2], offsets).view(numpy_dtype(tensor.dtype))
