"""Prepares a call for arrays of one layout, so that each later call has little left to do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from operator import call, itemgetter
from typing import Any, NamedTuple

import numpy as np

from kernwright.calling import packed
from kernwright.calling.backends import Backends
from kernwright.calling.layouts import CallError, check_bytes, check_dtype, check_strides, sizes_of
from kernwright.calling.libraries import ArrayLibrary, GpuLibrary, NumPy, PyCuda, library_of
from kernwright.checking.numbers import as_bytes, numpy_dtype, to_bits
from kernwright.checking.running import run_on_arrays
from kernwright.checking.shapes import check_shapes
from kernwright.devices.base import LaunchError
from kernwright.devices.launcher import Launcher
from kernwright.ir.dtypes import DTYPES, find_dtype
from kernwright.ir.kernel import Kernel
from kernwright.ir.regions import sets_all_of
from kernwright.ir.requirements import describe_sizes, first_breach, overlaps_itself
from kernwright.ir.tensor import Scalar, Sizes, Tensor
from kernwright.ptx.memory import Array

Call = Callable[[Sequence[Any], Sequence[float], int | None], Any]  # Takes the arrays, the scalars and a stream.
Makers = dict[Tensor, Callable[[], Any]]  # For the outputs that the caller did not give.


class _Given(NamedTuple):
    kernel: Kernel
    arrays: dict[Tensor, Any]
    library: ArrayLibrary
    sizes: Sizes

    def makers(self) -> Makers:
        like = next(iter(self.arrays.values()), None)
        return {tensor: self._maker(tensor, like) for tensor in self.kernel.outputs if tensor not in self.arrays}

    def _maker(self, tensor: Tensor, like: Any) -> Callable[[], Any]:
        library, size = self.library, tensor.bytes_at(self.sizes)
        allocate = library.maker(tensor, self.sizes, like)
        if _sets_every_element(self.kernel) or not size or not isinstance(library, GpuLibrary):
            return allocate

        def zeroed() -> Any:
            library.clear(array := allocate(), size)
            return array

        return zeroed

    def results(self, makers: Makers) -> Callable[[Sequence[Any]], Any]:
        """Picks the only output, or a tuple of them all, from the given arrays and then the new ones."""
        return itemgetter(*map([*self.arrays, *makers].index, self.kernel.outputs))


def prepare(kernel: Kernel, arrays: dict[Tensor, Any], sizes: Sizes, has_stream: bool, backends: Backends) -> Call:
    library = _common_library(arrays)
    layouts = {tensor: library.layout(array) for tensor, array in arrays.items()}
    device = next((layout.device for layout in layouts.values()), None)
    if any(layout.device != device for layout in layouts.values()):
        places = (f"{t.name} is on {'the host' if e.device is None else f'GPU {e.device}'}" for t, e in layouts.items())
        raise CallError(f"the arrays must be on one device, but {', '.join(places)}")
    if has_stream and not isinstance(library, PyCuda):
        raise CallError("`stream` is for PyCUDA arrays\n  fix: with PyTorch or CuPy, make the stream current instead")
    if device is None:
        with backends.host() as (_, loaded):
            launcher = loaded.launcher(kernel)
    else:
        launcher = Launcher(backends.native, kernel)

    sizes = {name: int(value) for name, value in sizes_of(kernel, layouts, sizes).items()}
    if breach := first_breach(kernel, sizes):
        # A launcher looks at sizes before pointers.
        reason = launcher.refusal([*[0] * len(kernel.arguments), *launcher.ordered(sizes), 0, 0])
        raise CallError(f"{reason} (at {describe_sizes(sizes)})" if reason else f"{kernel.name}: {breach[1]}")
    for tensor in [tensor for tensor, layout in layouts.items() if layout.packs(tensor)]:
        check_bytes(tensor, layouts.pop(tensor), sizes)
    check_shapes({tensor: layout.shape for tensor, layout in layouts.items()}, sizes, CallError)
    for tensor, layout in layouts.items():
        is_real = find_dtype(layout.dtype) or layout.dtype == "bool"
        if not (isinstance(library, NumPy) and is_real and not tensor.is_output):
            check_dtype(tensor, layout)
        if device is not None:
            check_strides(tensor, layout, sizes)
    given = _Given(kernel, arrays, library, sizes)
    if device is None:
        return _host_call(given, backends)
    plan = next(each for each in backends.module.plans if each.kernel is kernel)
    return _gpu_call(given, launcher, device, launcher.workspace_bytes(sizes) * plan.gains_by_workspace(sizes))


def _common_library(arrays: dict[Tensor, Any]) -> ArrayLibrary:
    libraries = {}
    for tensor, array in arrays.items():
        if not (library := library_of(type(array))):
            kinds = "a NumPy, PyTorch, CuPy or PyCUDA array"
            raise CallError(f"{tensor.name} must be {kinds}, not {type(array).__name__}")
        libraries[tensor.name] = library
    if len({library.name for library in libraries.values()}) > 1:
        whose = ", ".join(f"{name} is {library.name}'s" for name, library in libraries.items())
        raise CallError(f"the arrays must come from one library, but {whose}")
    return next(iter(libraries.values()), NumPy())


def _sets_every_element(kernel: Kernel) -> bool:
    """Explicit loops may not, nor statements that set parts."""
    return all(sets_all_of(kernel, tensor) for tensor in kernel.outputs)


def _scalars(kernel: Kernel) -> list[Scalar]:
    return [each for each in kernel.arguments if isinstance(each, Scalar)]


def _gpu_call(given: _Given, launcher: Launcher, device: int, workspace_bytes: int) -> Call:
    """What it returns must not keep the arrays alive."""
    kernel, library, makers = given.kernel, given.library, given.makers()
    assert isinstance(library, GpuLibrary)
    like = next(iter(given.arrays.values()))
    workspace = library.workspace(workspace_bytes, like) if workspace_bytes else None
    at_hand = [*given.arrays, *makers, *_scalars(kernel), *kernel.sizes, "workspace", "stream"]
    in_order = itemgetter(*map(at_hand.index, (*kernel.arguments, *kernel.sizes)), -2, -1)
    results, new, sizes = given.results(makers), list(makers.values()), launcher.ordered(given.sizes)
    launch, address = launcher.launch, library.address
    current_device, current_stream = library.current_device, library.current_stream(device)

    def run(arrays: Sequence[Any], scalars: Sequence[float], stream: int | None) -> Any:
        if current_device() != device:
            with library.on_device(device):
                return run(arrays, scalars, stream)
        if new:
            arrays = (*arrays, *map(call, new))
        if stream is None:
            stream = current_stream()
        scratch = workspace and workspace(stream)
        values = in_order((*map(address, arrays), *scalars, *sizes, address(scratch) if workspace else 0, stream))
        if status := launch(*values):
            reason = launcher.refusal(values)
            raise CallError(reason) if reason else LaunchError(f"{kernel.name} returned the CUDA error {status}")
        return results(arrays)

    return run


def _refuse_shared_outputs(kernel: Kernel, views: dict[Tensor, Array]) -> None:
    """The launcher cannot, as it sees copies. Inputs are copied before anything is written, so they may be anywhere."""
    refusal = f"{kernel.name} refused its arguments"
    for tensor in kernel.outputs:
        if overlaps_itself(views[tensor].shape, [abs(stride) for stride in views[tensor].strides]):
            raise CallError(f"{refusal}: elements of {tensor.name} share addresses")
    for first, second in combinations(kernel.outputs, 2):
        if np.shares_memory(views[first], views[second]):
            raise CallError(f"{refusal}: {second.name} overlaps {first.name}")


def _host_call(given: _Given, backends: Backends) -> Call:
    kernel, library, sizes, makers = given.kernel, given.library, given.sizes, given.makers()
    tensors, results = [*given.arrays, *makers], given.results(makers)
    sent = [tensor for tensor in tensors if tensor.is_input or not _sets_every_element(kernel)]
    # Tensors travel as their bits, which keeps those of a NaN.
    bits = {t: replace(t, dtype=DTYPES[f"u{t.dtype.bits}"], is_input=t in sent) for t in tensors}
    of_bits = replace(kernel, arguments=tuple(bits[e] if isinstance(e, Tensor) else e for e in kernel.arguments))

    packs = {tensor for tensor in tensors if tensor.is_packed and library.holds_memory}

    def view(tensor: Tensor, array: Any) -> Array:
        own = library.as_numpy(array)
        if tensor in packs:
            return packed.memory(tensor, own, sizes)
        return own.view(numpy_dtype(tensor.dtype)) if library.holds_memory else own

    def run(arrays: Sequence[Any], scalars: Sequence[float], stream: int | None) -> Any:
        arrays = (*arrays, *map(call, makers.values()))
        views = dict(zip(tensors, map(view, tensors, arrays), strict=True))
        for tensor in kernel.outputs:
            if not views[tensor].flags.writeable or isinstance(arrays[tensors.index(tensor)], np.generic):
                raise CallError(f"{tensor.name} is an output, but its array is read-only")
        _refuse_shared_outputs(kernel, views)
        values = views | {tensor: packed.unpacked(tensor, views[tensor], sizes) for tensor in packs}
        inputs = {tensor.name: to_bits(tensor.dtype, values[tensor]) for tensor in sent}
        inputs |= {each.name: np.array(value) for each, value in zip(_scalars(kernel), scalars, strict=True)}
        with backends.host() as (device, loaded):
            outputs = run_on_arrays(of_bits, sizes, inputs, device, loaded)
        for tensor in kernel.outputs:
            own = outputs[tensor.name]
            views[tensor][...] = (
                as_bytes(tensor, own.ravel()) if tensor in packs else own.view(numpy_dtype(tensor.dtype))
            )
        return results(arrays)

    return run
