"""usage: python mock_driver.py MODULE ARGUMENTS...

Runs a module with the real PyCUDA on a mock of the CUDA driver.

Each driver function is a C stub that calls a method here. Device memory is the executor's, and a stream's
work waits until something synchronises. The launcher's runtime is the recording one, since the real one
talks to the driver through private tables.

MOCK_ARCH=sm_90       is the chip, and MOCK_CARD the card's name.
MOCK_FAULT=OLD~NEW    edits the generated source.
MOCK_PLANT=WHAT:NAME  with commas between, plants something in the kernels whose symbols match NAME: a `hang`, a
                      `fault`, a `race` that loses a block of every 20th launch, or a `replay` that does nothing.
MOCK_IDLE=1           runs no kernel and keeps no data, so that sizes can be real.
"""

import atexit
import ctypes
import os
import re
import runpy
import signal
import subprocess
import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from kernwright.cache import cached
from kernwright.devices.cpu import CpuDevice
from kernwright.devices.recording import Recording
from kernwright.ir.targets import TARGETS
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.scheduler import run_launch

OUT_OF_MEMORY, NO_CONTEXT, ILLEGAL_ADDRESS, NOT_SUPPORTED, CAPTURE_UNSUPPORTED = 2, 201, 700, 801, 900
L2_CACHE_SIZE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 38, 75, 76
MEMORY_BYTES = 2**28
KERNEL_MS, COPY_MS = 0.004, float(os.environ.get("MOCK_COPY_MS", 0.003))  # What the mock's clock charges.
STREAM, CONTEXT = 0x51, 0xC1
GRAPH_CALLS = {"cuStreamBeginCapture_v2", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"}
GRAPH_CALLS |= {"cuGraphLaunch", "cuGraphDestroy", "cuGraphExecDestroy"}
NVML_CALLS = ["nvmlInit_v2", "nvmlDeviceGetHandleByPciBusId_v2", "nvmlDeviceGetClockInfo", "nvmlSystemGetDriverVersion"]
# Made-up rates, by cudaDataType and cublasComputeType_t: f16, bf16, e4m3, i8, tf32, f32 and f64.
CUBLAS_TERAFLOPS = {(2, 68): 700, (14, 68): 800, (28, 68): 1400, (3, 72): 1500, (0, 77): 360, (0, 68): 50, (1, 70): 60}
TARGET = TARGETS[os.environ.get("MOCK_ARCH", "sm_80")]
PLANTS = [each.split(":") for each in os.environ.get("MOCK_PLANT", "").split(",") if each]


def cost(launch):
    """Kernels with MOCK_QUICK in their names take half the time."""
    return KERNEL_MS / 2 if os.environ.get("MOCK_QUICK", " ") in launch.kernel else KERNEL_MS


def put(address, value, kind=ctypes.c_int):
    kind.from_address(address).value = value


def put_text(address, text):
    ctypes.memmove(address, text.encode() + b"\0", len(text) + 1)


def host(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Driver:
    l2_bytes = 2**14

    def __init__(self):
        self.cpu = CpuDevice(TARGET)
        self.launches, self.uploads, self.replayed = Counter(), 0, {}
        self.contexts, self.queue, self.graphs, self.events = [], [], [], []
        self.capture = None
        self.clock = self.sticky = 0

    def call(self, name, *arguments):
        name = name.decode().removesuffix("_v2")
        if name.startswith("cuMem") and not self.contexts:
            return NO_CONTEXT
        if self.capture is not None and re.match(r"cuMem(?!.*Async)|.*Synchronize", name):
            return CAPTURE_UNSUPPORTED
        try:
            return getattr(self, name, lambda *_: NOT_SUPPORTED)(*arguments) or 0
        except Exception as error:
            print(f"mock driver: {name}: {error!r}", file=sys.stderr)
            os._exit(99)

    def device(self, address, size):
        allocation = self.cpu.memory.find(address)
        start = address - allocation.address
        assert start >= 0 and start + size <= allocation.size
        return allocation.data[start : start + size]

    def submit(self, stream, work, milliseconds):
        assert stream == STREAM
        (self.queue if self.capture is None else self.capture).append((work, milliseconds))

    def launch(self, program, launch):
        planted = {what for what, name in PLANTS if re.search(name, launch.kernel)}
        is_lost = "replay" in planted and self.capture is not None

        def work():
            self.launches[launch.kernel] += 1
            if "hang" in planted:
                time.sleep(10**6)
            if launch.is_dependent and not any("griddepcontrol.wait" in str(each) for each in program.entry.code):
                raise KernelFault("a race", "the kernel starts early, and never waits")
            if "fault" in planted:
                raise KernelFault("a fault", "it was planted")
            has_race = "race" in planted and self.launches[launch.kernel] % 20 == 0
            self.execute(program, launch, range(1, launch.blocks) if has_race else None)

        self.submit(launch.stream, self.succeed if is_lost else work, cost(launch))

    def execute(self, program, launch, blocks):
        """The executor's slowness does not count towards a hang."""
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            run_launch(program, launch, self.cpu.memory, [], blocks)
        finally:
            signal.setitimer(signal.ITIMER_REAL, left)

    def finish(self, *_):
        queue, self.queue = self.queue, []
        for work, milliseconds in queue:
            self.clock += milliseconds
            try:
                work()
            except KernelFault:
                self.sticky = ILLEGAL_ADDRESS
        return self.sticky

    def succeed(self, *_):
        return 0

    cuInit = cuStreamDestroy = cuEventDestroy = cuGraphDestroy = cuGraphExecDestroy = succeed
    cuDevicePrimaryCtxRelease = succeed
    cuCtxSynchronize = cuStreamSynchronize = cuEventSynchronize = finish

    def cuGetErrorString(self, error, text, *_):
        self.message = ctypes.create_string_buffer(b"mock error %d" % (error & 0xFFFF))
        put(text, ctypes.addressof(self.message), ctypes.c_size_t)

    def cuDriverGetVersion(self, version, *_):
        put(version, int(os.environ.get("MOCK_CUDA_VERSION", "99000")))

    def cuDeviceGetCount(self, count, *_):
        put(count, 1)

    def cuDeviceGet(self, device, *_):
        put(device, 0)

    def cuDeviceGetName(self, name, *_):
        put_text(name, os.environ.get("MOCK_CARD", "Mock GPU"))

    def cuDeviceComputeCapability(self, major, minor, *_):
        put(major, TARGET.number // 10)
        put(minor, TARGET.number % 10)

    def cuDeviceGetPCIBusId(self, text, *_):
        put_text(text, "0000:01:00.0")

    def cuDeviceGetAttribute(self, value, attribute, *_):
        major, minor = divmod(TARGET.number, 10)
        put(value, {L2_CACHE_SIZE: self.l2_bytes, CAPABILITY_MAJOR: major, CAPABILITY_MINOR: minor}[attribute & 0xFFFF])

    def cuDevicePrimaryCtxRetain(self, context, *_):
        put(context, CONTEXT, ctypes.c_size_t)

    def cuCtxPushCurrent(self, context, *_):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, context, *_):
        put(context, self.contexts.pop(), ctypes.c_size_t)

    def cuStreamCreate(self, stream, *_):
        put(stream, STREAM, ctypes.c_size_t)

    def cuMemAlloc(self, address, size, *_):
        if size > MEMORY_BYTES:
            return OUT_OF_MEMORY
        return put(
            address, self.cpu.memory.allocate("mock", size, np.full(size, 0xEE, np.uint8)).address, ctypes.c_size_t
        )

    def cuMemFree(self, address, *_):
        self.cpu.memory.free(self.cpu.memory.find(address))

    def cuMemsetD8(self, address, value, size, *_):
        self.device(address, size)[:] = value & 0xFF

    def cuMemcpyHtoD(self, to, source, size, *_):
        self.uploads += 1
        self.device(to, size)[:] = host(source, size)

    def cuMemcpyDtoH(self, to, source, size, *_):
        host(to, size)[:] = self.device(source, size)

    def cuMemcpyDtoD(self, to, source, size, *_):
        self.device(to, size)[:] = self.device(source, size)

    def cuMemcpyDtoDAsync(self, to, source, size, stream, *_):
        self.submit(stream, lambda: self.cuMemcpyDtoD(to, source, size), COPY_MS)

    def cuEventCreate(self, event, *_):
        self.events.append(None)
        put(event, len(self.events), ctypes.c_size_t)

    def cuEventRecord(self, event, stream, *_):
        self.submit(stream, lambda: self.events.__setitem__(event - 1, self.clock), 0)

    def cuEventElapsedTime(self, milliseconds, start, end, *_):
        put(milliseconds, self.events[end - 1] - self.events[start - 1], ctypes.c_float)

    def cuStreamBeginCapture(self, *_):
        self.capture = []

    def cuStreamEndCapture(self, stream, graph, *_):
        self.graphs.append(self.capture)
        self.capture = None
        put(graph, len(self.graphs), ctypes.c_size_t)

    def cuGraphInstantiateWithFlags(self, executable, graph, *_):
        put(executable, graph, ctypes.c_size_t)

    def cuGraphLaunch(self, graph, stream, *_):
        """A replay does the work again only if the host has written something since the last."""
        is_due, self.replayed[graph] = self.replayed.get(graph) != self.uploads, self.uploads
        for work, milliseconds in self.graphs[graph - 1]:
            self.submit(stream, work if is_due else self.succeed, milliseconds)

    nvmlInit = nvmlDeviceGetHandleByPciBusId = succeed

    def nvmlDeviceGetClockInfo(self, card, kind, megahertz, *_):
        put(megahertz, {1: 1755}[kind & 0xFFFF])

    def nvmlSystemGetDriverVersion(self, text, *_):
        put_text(text, "999.1")

    # A handle of cuBLASLt is just what it was made from: the compute type, or the dtype and the side.
    cublasLtCreate = cublasLtMatmulPreferenceCreate = cublasLtMatmulPreferenceSetAttribute = succeed
    cublasLtDestroy = cublasLtMatmulPreferenceDestroy = cublasLtMatmulDescDestroy = succeed
    cublasLtMatrixLayoutDestroy = cublasLtMatmulDescSetAttribute = succeed

    def cublasLtMatmulDescCreate(self, product, compute, *_):
        put(product, compute & 0xFF, ctypes.c_size_t)

    def cublasLtMatrixLayoutCreate(self, layout, dtype, side, *_):
        put(layout, side << 8 | dtype & 0xFF, ctypes.c_size_t)

    def cublasLtMatmulAlgoGetHeuristic(self, handle, product, operand, *rest):
        put(rest[6], (operand & 0xFF, product) in CUBLAS_TERAFLOPS)

    def cublasLtMatmul(self, handle, product, alpha, a, operand, *rest):
        self.submit(rest[10], self.succeed, 2 * (operand >> 8) ** 3 / CUBLAS_TERAFLOPS[operand & 0xFF, product] / 1e9)


class IdleDriver(Driver):
    l2_bytes = 50 * 2**20

    def __init__(self):
        super().__init__()
        self.sizes, self.end = {}, 2**40

    def cuMemAlloc(self, address, size, *_):
        if sum(self.sizes.values()) + size > 78 * 2**30:
            return OUT_OF_MEMORY
        start, self.end = self.end, self.end + size + -size % 512
        self.sizes[start] = size
        return put(address, start, ctypes.c_size_t)

    def cuMemFree(self, address, *_):
        del self.sizes[address]

    def cuMemcpyDtoH(self, to, source, size, *_):
        ctypes.memset(to, 0xC3, size)  # What the bands around a buffer hold.

    cuMemsetD8 = cuMemcpyHtoD = cuMemcpyDtoD = execute = Driver.succeed


def load_stubs(file, names, count, call):
    """Loads a library whose functions pass their names and `count` arguments to `call`."""
    parameters, arguments = (", ".join(f"{kind}a{n}" for n in range(count)) for kind in ("long ", ""))
    source = f"int (*hook)(const char *, {parameters});\n" + "".join(
        f'int {name}({parameters}) {{ return hook ? hook("{name}", {arguments}) : 4; }}\n' for name in sorted(names)
    )
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{file}", "-x", "c", "-", "-o", file]
    folder = cached(source, lambda folder: subprocess.run(command, input=source, text=True, cwd=folder, check=True))
    hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_size_t] * count)(call)
    slot = ctypes.c_void_p.in_dll(ctypes.CDLL(str(folder / file)), "hook")
    slot.value = ctypes.cast(hook, ctypes.c_void_p).value
    atexit.register(lambda kept: setattr(slot, "value", None), hook)


def install():
    driver = IdleDriver() if os.environ.get("MOCK_IDLE") else Driver()
    (extension,) = Path(find_spec("pycuda").origin).parent.glob("_driver*.so")
    imported = re.findall(r"U (cu[A-Z]\w+)", subprocess.check_output(["nm", "-D", extension], text=True))
    load_stubs("libcuda.so.1", {*imported, *GRAPH_CALLS}, 5, driver.call)
    load_stubs("libnvidia-ml.so.1", NVML_CALLS, 3, driver.call)
    load_stubs("libmockcublasLt.so.13", [name for name in dir(driver) if name.startswith("cublas")], 16, driver.call)
    from kernwright.devices import gpu, images
    from kernwright.measuring import cublas

    # Under its own name, the mock would take the place of the library that PyTorch links with.
    find_library = cublas.find_library
    cublas.find_library = lambda name, versions: find_library(name.replace("cublas", "mockcublas"), versions)

    class Library(gpu._GpuLibrary):
        def __init__(self, device, compiled):
            self.recording = Recording(compiled, driver.cpu.target, driver.cpu.memory)
            super().__init__(self.recording.library, device)

        def enqueue(self, *arguments):
            with self.recording.capture() as launches:
                super().enqueue(*arguments)
            for launch in launches:
                driver.launch(self.recording.program(launch.kernel), launch)

    def compile_one_image(self, module):
        """The executor takes the lowest target's PTX, which must be this chip's."""
        return driver.cpu.compile(module) if change[0] else images.compile_for(self.number, module, one_image=True)

    source, change = driver.cpu.source, os.environ.get("MOCK_FAULT", "~").split("~")
    driver.cpu.source = lambda module: source(module).replace(*change)
    gpu.GpuDevice.compile = compile_one_image
    gpu.GpuDevice.load = lambda self, compiled: Library(self, compiled)
    return driver


if __name__ == "__main__":
    driver = install()
    sys.path.insert(0, "")
    sys.argv.pop(0)
    runpy.run_module(sys.argv[0], run_name="__main__")
