"""Loads compiled code against a stand-in for the CUDA runtime, which records what the host code launches."""

import ctypes
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernwright.cache import cached
from kernwright.ir.targets import Target
from kernwright.ptx.batch import Launch
from kernwright.ptx.faults import UnsupportedError
from kernwright.ptx.memory import GlobalMemory
from kernwright.ptx.parser import Module
from kernwright.ptx.program import Program
from kernwright.ptx.tensor_map import MAP_ALIGNMENT, MAP_BYTES, MOST_RANK, PixelBox, TensorMap
from kernwright.toolchain.compiling import Compiled
from kernwright.toolchain.nvcc import find_nvcc

_RECORDER = Path(__file__).with_name("recorder.cpp")


class _Kernel(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("allowance", c_int), ("most_threads", c_int), ("allows_large_clusters", c_int))


class _Request(ctypes.Structure):
    _fields_ = (
        ("kernel", _Kernel), ("grid", c_uint * 3), ("block", c_uint * 3), ("cluster", c_uint * 3),
        ("shared_bytes", c_size_t), ("stream", c_size_t), ("is_dependent", c_int),
    )  # fmt: skip


_OnLaunch = CFUNCTYPE(c_int, POINTER(_Request), POINTER(c_void_p))
_OnOccupancy = CFUNCTYPE(c_int, POINTER(_Request), POINTER(c_int))
_OnEncode = CFUNCTYPE(
    c_int, c_size_t, c_int, c_uint, c_size_t, *[POINTER(c_uint64)] * 2, *[POINTER(c_uint)] * 2, *[c_int] * 4,
    *[POINTER(c_int)] * 2,
)  # fmt: skip
_PORTABLE_CLUSTER_BLOCKS, _MOST_CLUSTER_BLOCKS = 8, 16
_L2_PROMOTIONS = 4
_INVALID_VALUE = 1
_SHARED_BYTES_WITHOUT_ASKING = 48 * 1024


def link_recorder(compiled: Compiled) -> Path:
    nvcc = find_nvcc()

    def compile_recorder(folder: Path) -> None:
        shutil.copy(_RECORDER, folder)
        nvcc.run("-c", _RECORDER.name, "-Xcompiler=-fPIC", folder=folder)

    recorder = cached((nvcc.identity, _RECORDER.read_bytes()), compile_recorder) / "recorder.o"
    # Symbols bind within the library, or a real runtime that is already loaded would win.
    return compiled.shared_library("-cudart=none", "-cudadevrt=none", "-Xlinker=-Bsymbolic,-z,defs", objects=[recorder])


class Recording:
    """A loaded library, and the programs of its kernels."""

    def __init__(self, compiled: Compiled, target: Target, memory: GlobalMemory) -> None:
        self.library = ctypes.CDLL(str(link_recorder(compiled)))
        self.refusal = ""  # Why the last launch or tensor map was refused, if it was.
        self._target = target
        self._memory = memory
        self._module = Module(compiled.ptx)
        self._programs: dict[str, Program] = {}
        self._callbacks: list[object] = []  # The library holds only their addresses.
        for name in self._module.entry_names:
            self.library.kernwright_describe(name.encode(), self._module.most_threads(name))
        self._set("sms", target.sms)
        self._set("architecture", self._module.architecture)

    def _set(self, name: str, value: int) -> None:
        c_int.in_dll(self.library, f"kernwright_{name}").value = value

    def program(self, name: str) -> Program:
        if name not in self._programs:
            self._programs[name] = Program(self._module.entry(name), self._memory)
        return self._programs[name]

    @contextmanager
    def capture(self, sms: int | None = None) -> Iterator[list[Launch]]:
        """Collects the launches that the library makes meanwhile, on a chip with the target's SMs or this many."""
        launches: list[Launch] = []
        failures: list[UnsupportedError] = []

        def on_launch(request: Any, values: Any) -> str:
            launch, refusal = self._configure(request.contents)
            sizes = (each.size for each in self.program(launch.kernel).entry.parameters)
            parameters = tuple(ctypes.string_at(values[n], size) for n, size in enumerate(sizes))
            launches.append(replace(launch, parameters=parameters))
            return refusal

        def on_occupancy(request: Any, clusters: Any) -> str:
            launch, refusal = self._configure(request.contents)
            if not refusal:
                clusters[0] = (sms or self._target.sms) * self._resident_blocks(launch) // launch.cluster_blocks
            return refusal

        def hook(name: str, signature: Any, function: Callable[..., str]) -> object:
            def call(*arguments: Any) -> int:
                try:
                    self.refusal = function(*arguments)
                except UnsupportedError as error:  # An exception cannot pass through C.
                    failures.append(error)
                    return 0
                return _INVALID_VALUE if self.refusal else 0

            callback = signature(call)
            c_void_p.in_dll(self.library, f"kernwright_on_{name}").value = ctypes.cast(callback, c_void_p).value
            return callback

        self._callbacks = [
            hook("launch", _OnLaunch, on_launch),
            hook("occupancy", _OnOccupancy, on_occupancy),
            hook("encode", _OnEncode, _encode),
        ]
        self.refusal = ""
        self._set("most_shared_bytes", self._target.block_shared_bytes)
        self._set("sms", sms or self._target.sms)
        yield launches
        if failures:
            raise failures[0]

    def _configure(self, request: _Request) -> tuple[Launch, str]:
        """The launch without its parameters, and why it would be refused."""
        name, asked = request.kernel.name.decode(), tuple(request.cluster)
        program = self.program(name)
        required = program.entry.cluster
        cluster: Any = asked if any(asked) else required or (1, 1, 1)
        grid, block, is_dependent = tuple(request.grid), tuple(request.block), bool(request.is_dependent)
        launch = Launch(name, grid, block, request.shared_bytes, (), request.stream, cluster, is_dependent)
        if required and cluster != required:
            return launch, f"a cluster cannot be {cluster}: the kernel requires {required}"
        return launch, _refusal(launch, program, request.kernel, self._target)

    def _resident_blocks(self, launch: Launch) -> int:
        static = self.program(launch.kernel).frame.static_shared_bytes
        return self._target.resident_blocks(launch.threads, launch.shared_bytes + static)


def _encode(
    destination: int, data_type: int, rank: int, address: int, extents: Any, strides: Any, box: Any, steps: Any,
    interleave: int, swizzle: int, promotion: int, fill: int, lower: Any, upper: Any,
) -> str:  # fmt: skip
    """cuTensorMapEncodeTiled; or, with corners, cuTensorMapEncodeIm2col. Gives why the driver would refuse."""
    if destination % MAP_ALIGNMENT:
        return f"a tensor map must lie at a multiple of {MAP_ALIGNMENT} bytes"
    if not (2 if lower else 0) < rank <= MOST_RANK or not 0 <= promotion < _L2_PROMOTIONS:
        return f"a tensor map cannot have rank {rank} and L2 promotion {promotion}"
    if not all(0 < step <= 8 for step in steps[:rank]):
        return f"a tensor map's element strides cannot be {steps[:rank]}"
    if interleave or fill or any(step != 1 for step in steps[rank - 1 if lower else 1 : rank]):
        raise UnsupportedError("a tensor map that interleaves, fills with NaN or skips elements")
    shape = tuple(extents[:rank]), tuple(strides[: rank - 1]), tuple(box[: 2 if lower else rank])
    made = TensorMap.of(data_type, address, *shape, swizzle)
    if lower:
        made = replace(made, pixels=PixelBox((*lower[: rank - 2],), (*upper[: rank - 2],), (*steps[1 : rank - 1],)))
    if not (refusal := made.refusal()):
        ctypes.memmove(destination, made.encode(), MAP_BYTES)
    return refusal


def _refusal(launch: Launch, program: Program, kernel: _Kernel, target: Target) -> str:
    """Why the real runtime would refuse this launch; or an empty string."""
    static = program.frame.static_shared_bytes
    most_shared = _SHARED_BYTES_WITHOUT_ASKING - static if kernel.allowance < 0 else kernel.allowance
    most_blocks = _MOST_CLUSTER_BLOCKS if kernel.allows_large_clusters else _PORTABLE_CLUSTER_BLOCKS
    if not all(0 < size <= most for size, most in zip(launch.grid, (2**31 - 1, 65535, 65535), strict=True)):
        return f"a grid cannot be {launch.grid}"
    if not 0 < launch.threads <= program.entry.most_threads or launch.block[2] > 64:
        return f"a block cannot be {launch.block}: the kernel allows {program.entry.most_threads} threads"
    if not 0 < launch.cluster_blocks <= (most_blocks if target.number >= 90 else 1):
        return f"a cluster cannot be {launch.cluster}"
    if any(size % side for size, side in zip(launch.grid, launch.cluster, strict=True)):
        return f"a grid of {launch.grid} is no multiple of its cluster, {launch.cluster}"
    if launch.shared_bytes > min(most_shared, target.block_shared_bytes - static):
        return f"{launch.shared_bytes} bytes of shared memory exceed the kernel's allowance of {most_shared}"
    return ""
