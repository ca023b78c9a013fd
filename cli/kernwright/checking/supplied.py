"""A user's own arrays, from the .npz file of `--in`."""

import hashlib
import io
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kernwright.checking.numbers import numpy_dtype
from kernwright.checking.shapes import check_shapes, paired_extents
from kernwright.errors import UsageError, suggest
from kernwright.ir.dtypes import DTYPES
from kernwright.ir.kernel import Kernel
from kernwright.ir.solving import solve
from kernwright.ir.tensor import Scalar, Sizes, Tensor
from kernwright.plan.steps import Module
from kernwright.ptx.memory import Array
from kernwright.selection import sizes_for

Arrays = Mapping[str, Array]

_E5M2_HEADER = b"{'descr': '<f1'"  # NumPy writes this for that type of ml_dtypes, and cannot read it.


@dataclass(frozen=True, eq=False)
class Supplied:
    """Each array stands for the input of its name, in every kernel that has one."""

    path: Path = Path()
    found: Arrays = field(default_factory=dict)
    spare: tuple[str, ...] = ()  # The names of those that were not wanted, and are not read.

    @property
    def digest(self) -> str:
        total = hashlib.sha256()
        for name, array in sorted(self.found.items()):
            total.update(repr((name, array.shape, array.dtype)).encode() + array.tobytes())
        return total.hexdigest()

    def arrays(self, kernel: Kernel) -> dict[str, Array]:
        return {each.name: self._typed(each) for each in inputs_of(kernel) if each.name in self.found}

    def sizes(self, kernel: Kernel, given: Sizes) -> dict[str, int]:
        """The launch-time sizes that are `given`, and those that the arrays' shapes then imply."""
        own = {size.name: given[size.name] for size in kernel.sizes if size.name in given}
        return solve(paired_extents(shapes_of(kernel, self.found)), own)

    def _typed(self, argument: Tensor | Scalar) -> Array:
        """NumPy saves most types of ml_dtypes as plain bytes. Of those only bf16 is known by its width."""
        array, dtype = self.found[argument.name], argument.dtype
        if array.dtype.kind in "biuf":
            return array
        if array.dtype == "V2":
            return array.view(numpy_dtype(DTYPES["bf16"]))
        if array.dtype == "V1" and numpy_dtype(dtype).str == "<V1":
            return array.view(numpy_dtype(dtype))
        what = "which does not say what its bytes mean" if array.dtype == "V1" else "which is not a real number"
        fix = "save it as float32 or as integers; it is converted as by a store"
        raise UsageError(f"{argument.name} in {self.path} has the dtype {array.dtype}, {what}\n  fix: {fix}")


NOTHING = Supplied()


def inputs_of(kernel: Kernel) -> list[Tensor | Scalar]:
    return [each for each in kernel.arguments if isinstance(each, Scalar) or each.is_input]


def shapes_of(kernel: Kernel, arrays: Arrays) -> dict[Tensor, tuple[int, ...]]:
    """Of the input tensors that are among the arrays. Raises unless each scalar among them is one number."""
    own = [each for each in inputs_of(kernel) if each.name in arrays]
    for each in (each for each in own if isinstance(each, Scalar) and arrays[each.name].size != 1):
        raise UsageError(f"{each.name} is a scalar, but its array has the shape {arrays[each.name].shape}")
    return {each: arrays[each.name].shape for each in own if isinstance(each, Tensor)}


def read_archive(path: Path, wanted: Collection[str]) -> Supplied:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            found = {name: _array(archive.read(member)) for name, member in members.items() if name in wanted}
    except Exception as error:  # What zipfile and NumPy raise for a damaged file has no common class.
        fix = "write it with numpy.savez, from arrays of numbers"
        raise UsageError(f"cannot read {path} as an .npz of plain arrays: {error}\n  fix: {fix}") from None
    return Supplied(path, found, tuple(name for name in members if name not in found))


def _array(contents: bytes) -> Array:
    is_e5m2 = contents.find(_E5M2_HEADER, 0, 32) >= 0
    if is_e5m2:
        contents = contents.replace(_E5M2_HEADER, _E5M2_HEADER.replace(b"<f1", b"|u1"), 1)
    array: Array = np.lib.format.read_array(io.BytesIO(contents), allow_pickle=False)
    return array.view(numpy_dtype(DTYPES["e5m2"])) if is_e5m2 else array


def read_supplied(path: Path | None, modules: list[Module], given: Sizes) -> Supplied:
    """Some inputs of these kernels. Raises unless every array is some kernel's, and suits each that takes it."""
    if not path:
        return NOTHING
    plans = [plan for module in modules for plan in module.plans]
    names = dict.fromkeys(each.name for plan in plans for each in inputs_of(plan.kernel))
    supplied = read_archive(path, names)
    for name in supplied.spare:
        raise UsageError(f"{path} has the array {name!r}, but no input is named so\n  fix: {suggest(name, names)}")
    if not supplied.found:
        raise UsageError(f"{path} has no arrays\n  fix: save some as numpy.savez(file, {next(iter(names), 'x')}=...)")
    for plan in plans:
        try:
            shapes = shapes_of(plan.kernel, supplied.arrays(plan.kernel))
            for sizes in sizes_for(plan, supplied.sizes(plan.kernel, given)):
                check_shapes(shapes, sizes)
        except UsageError as error:
            fix = "save it in that shape" + ", or choose the kernels that it suits with --kernel" * (len(plans) > 1)
            message = f"{path} does not suit {plan.kernel.name}: {error.args[0]}"
            raise UsageError(message if "\n  fix:" in message else f"{message}\n  fix: {fix}") from None
    return supplied
