"""Runs one kernel, whole, on a user's arrays."""

import io
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from kernwright.checking.inputs import all_offsets, laid_out
from kernwright.checking.numbers import as_bytes, bits_in, numpy_dtype, stored
from kernwright.checking.shapes import check_shapes
from kernwright.checking.supplied import Supplied, inputs_of, read_archive, shapes_of
from kernwright.devices.base import Buffer, Device, Library
from kernwright.errors import UsageError
from kernwright.ir.kernel import Kernel
from kernwright.ir.requirements import first_breach
from kernwright.ir.tensor import Scalar, Sizes, Tensor
from kernwright.ptx.memory import Array

_ZERO = np.zeros(4096, np.uint8)


def read_arrays(path: Path, kernel: Kernel) -> dict[str, Array]:
    """The kernel's inputs, from an .npz file."""
    names = [each.name for each in inputs_of(kernel)]
    supplied = read_archive(path, names)
    for name in (name for name in names if name not in supplied.found):
        hint = f" (it has {', '.join(map(repr, supplied.spare))})" if supplied.spare else ""
        raise UsageError(f"{path} has no array named {name}{hint}\n  fix: save it as numpy.savez(file, {name}=...)")
    return supplied.arrays(kernel)


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    # numpy.savez would take an array named `file` for its own argument.
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return contents.getvalue()


def infer_sizes(kernel: Kernel, arrays: Mapping[str, Array], given: Sizes) -> dict[str, int]:
    """The launch-time sizes that the arrays' shapes and `given` imply. Raises unless they all agree."""
    sizes = Supplied(found=arrays).sizes(kernel, given)
    for size in (size for size in kernel.sizes if size.name not in sizes):
        raise UsageError(f"the inputs' shapes do not give {size.name}\n  fix: add --size {size.name}=VALUE")
    sizes = {size.name: sizes[size.name] for size in kernel.sizes}
    if breach := first_breach(kernel, sizes):
        raise UsageError(f"{kernel.name} cannot run: {breach[1]}")
    check_shapes(shapes_of(kernel, arrays), sizes)
    return sizes


def run_on_arrays(
    kernel: Kernel, sizes: Sizes, arrays: Mapping[str, Array], device: Device, library: Library,
    progress: Callable[[float], None] = lambda share: None,
) -> dict[str, Array]:  # fmt: skip
    """The outputs, in their logical shapes. Those of a dtype that .npz lacks come as f32, or as integers of a byte."""
    with ExitStack() as stack:
        buffers = {}
        for tensor in kernel.tensors:
            contents = as_bytes(tensor, laid_out(tensor, sizes, arrays[tensor.name])) if tensor.is_input else _ZERO
            size = tensor.bytes_at(sizes)
            buffers[tensor.name] = stack.enter_context(device.allocate(tensor.name, size, contents, tensor.is_output))
        scalars = {e.name: stored(e.dtype, arrays[e.name]).item() for e in kernel.arguments if isinstance(e, Scalar)}
        workspace = stack.enter_context(device.allocate("the workspace", library.workspace_bytes(kernel, sizes), _ZERO))
        addresses = {name: buffer.address for name, buffer in buffers.items()}
        library.run(kernel, {**addresses, **scalars, **sizes}, workspace.address, progress=progress)
        return {tensor.name: _fetched(tensor, sizes, buffers[tensor.name]) for tensor in kernel.outputs}


def _fetched(tensor: Tensor, sizes: Sizes, buffer: Buffer) -> Array:
    places = all_offsets(tensor, sizes)
    values = bits_in(tensor, buffer, places.ravel()).view(numpy_dtype(tensor.dtype)).reshape(places.shape)
    if hasattr(np, tensor.dtype.numpy):
        return values
    return values.astype(np.float32 if tensor.dtype.is_float else np.int8 if tensor.dtype.lowest else np.uint8)
