"""Compiles a Triton kernel with no GPU, and launches it in the executor as Triton's own driver would."""

from typing import NamedTuple

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from kernwright.ptx.batch import Launch
from kernwright.ptx.hazards import Hazards
from kernwright.ptx.memory import GlobalMemory
from kernwright.ptx.parser import Module
from kernwright.ptx.program import Program
from kernwright.ptx.scheduler import run_launch
from kernwright.ptx.tensor_map import TensorMap
from support import on_device

TYPES = {
    "float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64", "uint8": "u8", "int8": "i8",
    "int32": "i32", "int64": "i64", "uint32": "u32", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5",
}  # fmt: skip
UNSIGNED_MAP_TYPES = {1: 0, 2: 1, 4: 2}  # CUtensorMapDataType, by size.


class Described(NamedTuple):
    """An array that is passed as a tensor descriptor."""

    array: np.ndarray
    block: tuple[int, ...]


def kind(argument):
    if isinstance(argument, Described):
        return f"tensordesc<{TYPES[argument.array.dtype.name]}{list(argument.block)}>"
    return f"*{TYPES[argument.dtype.name]}" if isinstance(argument, np.ndarray) else "i32"


def expanded(array, address, form):
    """A descriptor's parameters: its map, then its extents and strides."""
    box, data_type = tuple(form["block_size"][::-1]), UNSIGNED_MAP_TYPES[array.itemsize]
    made = TensorMap.of(data_type, address, array.shape[::-1], array.strides[-2::-1], box, form["swizzle"])
    assert made.refusal() == ""
    return [int.from_bytes(made.encode(), "little"), *array.shape, *(each // array.itemsize for each in array.strides)]


def run(function, grid, arguments, alignment=16, arch=80, warps=4, cluster=1, is_dependent=False, **constants):
    """Gives the PTX that ran, with a comment for the swizzle of each tensor map."""
    signature = dict(zip(function.arg_names, [*map(kind, arguments), *["constexpr"] * len(constants)], strict=True))
    plain = [number for number, each in enumerate(arguments) if not isinstance(each, Described)]
    source = (GluonASTSource if function.is_gluon() else ASTSource)(
        function, signature, constants, {(n,): [["tt.divisibility", alignment]] for n in plain}
    )
    options = {"num_warps": warps, "num_ctas": cluster, "num_stages": 3, "ptx_version": 88}
    compiled = triton.compile(source, GPUTarget("cuda", arch, 32), options)
    module, memory = Module(compiled.asm["ptx"]), GlobalMemory()
    program, forms = Program(module.entry(compiled.name), memory), compiled.metadata.tensordesc_meta or []
    with on_device(memory, [each.array if isinstance(each, Described) else each for each in arguments]) as addresses:
        values, form = [], iter(forms)
        for each, address in zip(arguments, addresses, strict=True):
            values += expanded(each.array, address, next(form)) if isinstance(each, Described) else [address]
        parameters = zip([*values, 0, 0], program.entry.parameters, strict=True)  # Two scratch pointers follow.
        packed = tuple(value.to_bytes(parameter.size, "little") for value, parameter in parameters)
        grid, block = (grid[0] * cluster, *grid[1:]), (32 * warps, 1, 1)
        launch = Launch(compiled.name, grid, block, compiled.metadata.shared, packed, 0, (cluster, 1, 1), is_dependent)
        run_launch(program, launch, memory, [Hazards()])
    return f"{compiled.asm['ptx']}// swizzles {[16 << form['swizzle'] for form in forms]}"
