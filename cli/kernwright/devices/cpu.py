"""The CPU as a device: it records what the real launcher launches, and executes nvcc's PTX for that."""

import re
from collections.abc import Callable

import numpy as np

from kernwright.devices.base import Arguments, Buffer, CannotRunError, Device, LaunchError, Library, Sample
from kernwright.devices.recording import Recording, link_recorder
from kernwright.emit.render import render
from kernwright.ir.kernel import Kernel
from kernwright.ir.targets import Target, architecture_flags
from kernwright.plan.steps import Module
from kernwright.ptx.batch import Launch, Observer
from kernwright.ptx.faults import KernelFault, UnsupportedError
from kernwright.ptx.hazards import Hazards
from kernwright.ptx.memory import Allocation, Array, GlobalMemory, items
from kernwright.ptx.scheduler import run_launch
from kernwright.toolchain.compiling import Compiled, compile_cuda

Watch = Callable[[Launch], list[Observer]]  # Gives the observers of each launch.

# What launchers are told. With few, a persistent kernel takes several waves; with many, it has a block for each tile.
_FEW_SMS, _MANY_SMS = 3, 2**31 - 1


def executor_flags(target: Target) -> list[str]:
    """For one target's PTX, with its source lines."""
    return [architecture_flags([target])[0], "-lineinfo"]


class CpuDevice(Device):
    samples = True

    def __init__(self, target: Target, watch: Watch = lambda launch: []) -> None:
        self.name = target.name
        self.description = f"the CPU executor, modelling {target.name}"
        self.target = target
        self.sms, self.sampled_sms = _FEW_SMS, _MANY_SMS  # In a whole run, and in one of a sample.
        self.watch = watch
        self.memory = GlobalMemory()

    def source(self, module: Module) -> str:
        return render(module).cuda

    def compile(self, module: Module) -> Compiled:
        compiled = compile_cuda(module.spec.stem, self.source(module), executor_flags(self.target))
        link_recorder(compiled)
        return compiled

    def load(self, compiled: Compiled) -> Library:
        return _CpuLibrary(compiled, self)

    def allocate(self, name: str, size: int, pattern: Array, writable: bool = True, skew: int = 0) -> Buffer:
        return _CpuBuffer(self.memory.allocate(name, size, pattern, writable, skew), self.memory)


class _CpuBuffer(Buffer):
    def __init__(self, allocation: Allocation, memory: GlobalMemory) -> None:
        self.address = allocation.address
        self._allocation = allocation
        self._memory = memory

    def gather(self, elements: Array, element_bytes: int) -> Array:
        places = self._allocation.locate(elements * element_bytes)
        return items(self._allocation.data, element_bytes)[places // element_bytes]

    def write(self, offset: int, values: Array) -> None:
        places = self._allocation.locate(offset + np.arange(len(values)) * values.itemsize)
        self._allocation.data.view(values.dtype)[places // values.itemsize] = values

    def changed(self, element_bytes: int) -> Array | None:
        # A write to what is not writable has already faulted.
        return self._allocation.changed(element_bytes) if self._allocation.writable else None

    def allow_collisions(self, offsets: range) -> None:
        self._allocation.colliding.append(offsets)

    def free(self) -> None:
        self._memory.free(self._allocation)


class _CpuLibrary(Library):
    def __init__(self, compiled: Compiled, device: CpuDevice) -> None:
        self._recording = Recording(compiled, device.target, device.memory)
        self._compiled = compiled
        self._free_of_hazards: set[tuple[Launch, tuple[int, ...] | None]] = set()
        self._device = device
        super().__init__(self._recording.library, stream=0)

    def _explain(self, status: int) -> str:
        if self._recording.refusal:
            return f"made a call that the CUDA runtime would refuse: {self._recording.refusal}"
        return super()._explain(status)

    def run(
        self, kernel: Kernel, arguments: Arguments, workspace: int, sample: Sample = (),
        progress: Callable[[float], None] = lambda share: None,
    ) -> None:  # fmt: skip
        try:
            with self._recording.capture(self._device.sampled_sms if sample else self._device.sms) as launches:
                self.enqueue(kernel, arguments, workspace)
            made = [launch.blocks // launch.cluster_blocks for launch in launches]
            planned = [blocks.total for blocks in sample]
            if sample and made != planned:
                raise LaunchError(f"{kernel.name} launched {made} blocks, but its plan has {planned}")
            for number, launch in enumerate(launches):
                chosen = [each * launch.cluster_blocks for each in sample[number].chosen] if sample else None
                self._run_launch(launch, chosen, progress)
        except KernelFault as fault:
            raise LaunchError(self._report(fault)) from None
        except UnsupportedError as error:
            raise CannotRunError(f"the CPU executor does not model {error}") from None

    def _run_launch(self, launch: Launch, chosen: list[int] | None, progress: Callable[[float], None]) -> None:
        """A check repeats a launch on other data, where its hazards can differ only if the data steers it."""
        program, observers = self._recording.program(launch.kernel), self._device.watch(launch)
        key = launch, None if chosen is None else tuple(chosen)
        if key in self._free_of_hazards and not program.is_steered_by_data:
            observers = [each for each in observers if not isinstance(each, Hazards)]
        run_launch(program, launch, self._device.memory, observers, chosen, progress)
        if any(isinstance(each, Hazards) for each in observers):
            self._free_of_hazards.add(key)

    def _report(self, fault: KernelFault) -> str:
        """The fault, then each source line that it names."""
        source = self._compiled.source
        lines = source.read_text(encoding="utf-8").split("\n")
        numbers = dict.fromkeys(map(int, re.findall(rf"\b{re.escape(source.name)}:(\d+)", str(fault))))
        quoted = [f"{number:6} | {lines[number - 1].strip()}" for number in numbers if number]
        return "\n".join([str(fault), *quoted, f"  in {source}"])
