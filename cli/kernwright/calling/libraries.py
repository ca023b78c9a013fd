"""What differs among the array libraries. None is imported unless the caller has imported it."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from kernwright.calling.layouts import CallError, Layout
from kernwright.calling.packed import byte_shape
from kernwright.checking.numbers import numpy_dtype
from kernwright.ir.dtypes import DTYPES, DType, find_dtype
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.ptx.memory import Array

Shape = tuple[int, ...]


class ArrayLibrary(ABC):
    """Its methods that make functions run once for each layout. Those functions, and `key`, run on every call."""

    name: str
    holds_memory = True  # See `Layout`.

    @abstractmethod
    def key(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """All that `layout` would say of them. Another library's array gives another key, or an error."""

    def layout(self, array: Any) -> Layout:
        size = array.dtype.itemsize or 1
        strides = tuple(each / size if each % size else each // size for each in array.strides)
        return Layout(array.dtype.name, array.shape, strides, self.device(array), self.holds_memory)

    def device(self, array: Any) -> int | None:
        return None

    @abstractmethod
    def allocator(self, dtype: DType, shape: Shape, strides: Shape, like: Any) -> Callable[[], Any]:
        """Makes new arrays where `like` is."""

    def maker(self, tensor: Tensor, sizes: Sizes, like: Any) -> Callable[[], Any]:
        """Makes new arrays for an output."""
        if not (tensor.is_packed and self.holds_memory):
            return self.allocator(tensor.dtype, tensor.shape_at(sizes), tensor.strides_at(sizes), like)
        shape = byte_shape(tensor, sizes)
        return self.allocator(DTYPES["u8"], shape, tuple(prod(shape[n + 1 :]) for n in range(len(shape))), like)

    def as_numpy(self, array: Any) -> Array:
        """A view of an array on the host."""
        return np.asarray(array)


class GpuLibrary(ArrayLibrary):
    address: Callable[[Any], int]
    current_device: Callable[[], int]
    on_device: Callable[[int], AbstractContextManager[Any]]

    @abstractmethod
    def current_stream(self, device: int) -> Callable[[], int]: ...

    @abstractmethod
    def clear(self, array: Any, size: int) -> None:
        """Zeroes a new array of `size` bytes, ahead of the launch."""

    def workspace(self, size: int, like: Any) -> Callable[[int], Any]:
        """Gives an array for a stream. It is dropped at once, so its memory must not be reused out of stream order."""
        allocate = self.allocator(DTYPES["u8"], (size,), (1,), like)
        return lambda stream: allocate()


class NumPy(ArrayLibrary):
    name = "NumPy"
    holds_memory = False

    def key(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([(type(each), each.shape, each.strides, each.dtype) for each in arrays])

    def allocator(self, dtype: DType, shape: Shape, strides: Shape, like: Any) -> Callable[[], Any]:
        return partial(np.zeros, shape, numpy_dtype(dtype))


class PyTorch(GpuLibrary):
    name = "PyTorch"

    def __init__(self) -> None:
        self._torch = torch = sys.modules["torch"]
        self.address = torch.Tensor.data_ptr
        self.on_device = torch.cuda.device

    @property
    def current_device(self) -> Callable[[], int]:  # type: ignore[override]
        return self._torch._C._cuda_getDevice

    def current_stream(self, device: int) -> Callable[[], int]:
        # As in Inductor's own launchers. torch.cuda.current_stream makes a Python object on each call.
        return partial(self._torch._C._cuda_getCurrentRawStream, device)

    def key(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([(each.shape, each.stride(), each.dtype, each.device) for each in arrays])

    def layout(self, array: Any) -> Layout:
        return Layout(str(array.dtype).removeprefix("torch."), tuple(array.shape), array.stride(), self.device(array))

    def device(self, array: Any) -> int | None:
        if array.device.type not in ("cpu", "cuda"):
            raise CallError(f"a tensor is on the device {array.device}\n  fix: move it to cuda or cpu")
        return array.device.index if array.is_cuda else None

    def allocator(self, dtype: DType, shape: Shape, strides: Shape, like: Any) -> Callable[[], Any]:
        pattern = self._torch.empty(0, dtype=getattr(self._torch, dtype.numpy), device=like.device)
        return partial(pattern.new_empty_strided, shape, strides)  # Keywords would cost a microsecond a call.

    def clear(self, array: Any, size: int) -> None:
        array.zero_()

    def as_numpy(self, array: Any) -> Array:
        dtype = find_dtype(str(array.dtype).removeprefix("torch.")) or DTYPES["u8"]  # Or else it is pairs of e2m1.
        bits = array.detach().view(getattr(self._torch, f"int{8 * dtype.bytes}"))  # NumPy lacks some dtypes.
        return bits.numpy().view(numpy_dtype(dtype))


def _in_bytes(dtype: DType, shape: Shape, strides: Shape) -> tuple[int, Shape]:
    """The size and the strides of an array."""
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    return (last + 1) * dtype.bytes * all(shape), tuple(stride * dtype.bytes for stride in strides)


class CuPy(GpuLibrary):
    name = "CuPy"

    def __init__(self) -> None:
        self._cupy = cupy = sys.modules["cupy"]
        self.address = attrgetter("data.ptr")
        self.current_device = cupy.cuda.runtime.getDevice
        self.on_device = cupy.cuda.Device

    def current_stream(self, device: int) -> Callable[[], int]:
        stream = self._cupy.cuda.get_current_stream
        return lambda: stream(device).ptr

    def key(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([(each.shape, each.strides, each.dtype, each.data.device_id) for each in arrays])

    def device(self, array: Any) -> int:
        return int(array.data.device_id)

    def allocator(self, dtype: DType, shape: Shape, strides: Shape, like: Any) -> Callable[[], Any]:
        (size, steps), element = _in_bytes(dtype, shape, strides), numpy_dtype(dtype)
        array, allocate = self._cupy.ndarray, self._cupy.cuda.alloc
        return lambda: array(shape, element, allocate(size), steps)

    def clear(self, array: Any, size: int) -> None:
        array.data.memset_async(0, size)


class PyCuda(GpuLibrary):
    """It has no current stream, and its arrays do not name a device: the current context must be theirs."""

    name = "PyCUDA"

    def __init__(self) -> None:
        self._driver, self._array = sys.modules["pycuda.driver"], sys.modules["pycuda.gpuarray"].GPUArray
        self._workspaces = threading.local()
        self.address = lambda array: int(array.gpudata or 0)
        self.current_device = int
        self.on_device = nullcontext

    def key(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([(each.shape, each.strides, each.dtype, each.allocator) for each in arrays])

    def current_stream(self, device: int) -> Callable[[], int]:
        return int

    def device(self, array: Any) -> int:
        return 0

    def allocator(self, dtype: DType, shape: Shape, strides: Shape, like: Any) -> Callable[[], Any]:
        (size, steps), element = _in_bytes(dtype, shape, strides), numpy_dtype(dtype)
        array, allocate = self._array, like.allocator
        return lambda: array(shape, element, allocate, gpudata=allocate(size) if size else None, strides=steps)

    def clear(self, array: Any, size: int) -> None:
        self._driver.memset_d8(self.address(array), 0, size)
        self._driver.Context.synchronize()  # The launch's stream need not wait for the default one.

    def workspace(self, size: int, like: Any) -> Callable[[int], Any]:
        """Its allocators know nothing of streams, so each thread keeps a workspace for each context and stream."""

        def for_stream(stream: int) -> Any:
            kept, owner = vars(self._workspaces), f"{self._driver.Context.get_current().handle} {stream}"
            if owner not in kept or kept[owner].size < size:
                self._driver.Context.synchronize()  # A kernel may still be using the one that is too small.
                kept[owner] = self._array(size, np.uint8)
            return kept[owner]

        return for_stream


_ARRAYS: list[tuple[str, str, Callable[[], ArrayLibrary]]] = [
    ("numpy", "ndarray", NumPy),
    ("numpy", "generic", NumPy),
    ("torch", "Tensor", PyTorch),
    ("cupy", "ndarray", CuPy),
    ("pycuda.gpuarray", "GPUArray", PyCuda),
]


def _find(kind: type) -> ArrayLibrary | None:
    for module, name, library in _ARRAYS:
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return library()
    return None


library_of: Callable[[type], ArrayLibrary | None] = cache(_find)
