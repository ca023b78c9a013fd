"""Times candidates on a GPU."""

from kernwright.checking import reports
from kernwright.checking.checker import gpu_jobs, run_jobs
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.checking.trial import check_before_timing
from kernwright.devices.base import CannotRunError, LaunchError
from kernwright.devices.gpu import GpuDevice
from kernwright.ir.tensor import Sizes
from kernwright.measuring.bench import time_kernel
from kernwright.plan.steps import Module
from kernwright.toolchain.nvcc import find_nvcc
from kernwright.tuning.timers import Outcome


class GpuTimer:
    def __init__(self, gpu: GpuDevice, supplied: Supplied = NOTHING) -> None:
        self.chip = gpu.target
        self.identity = repr((gpu.card, find_nvcc().identity, supplied.digest))
        self._supplied = supplied
        self._gpu = gpu
        gpu.builds_one_image = True

    @property
    def is_usable(self) -> bool:
        return self._gpu.is_usable

    def compile(self, module: Module) -> object:
        return self._gpu.compile(module)

    def measure(self, module: Module, sizes: Sizes) -> Outcome:
        (plan,), library = module.plans, self._gpu.load(self._gpu.compile(module))
        result = check_before_timing(plan, sizes, self._gpu, library, self._supplied)
        if result.status != "passed":
            return Outcome(result.status, result.detail)
        try:
            return Outcome("passed", seconds=time_kernel(plan, sizes, self._gpu, library, self._supplied).seconds)
        except (LaunchError, CannotRunError) as error:
            return Outcome("failed" if isinstance(error, LaunchError) else "skipped", error.args[0])

    def verify(self, module: Module) -> Outcome:
        results = list(run_jobs(gpu_jobs([module], self._gpu, {})))
        return Outcome(reports.verdict(results), "\n".join(reports.remarks([r for r in results if r.detail])))
