"""The subjects that ask whether a kernel is right."""

import json
import shutil
import subprocess
import sys

import numpy as np

from bench.report.supervisor import MARKER, Record
from bench.report.workloads import NotInstalledError, Workload
from kernwright.checking import reports
from kernwright.checking.cases import Case
from kernwright.checking.checker import Job, gpu_jobs, run_jobs, smallest_job
from kernwright.checking.inputs import Inputs, Recipe, offsets
from kernwright.checking.numbers import bits_in, from_bits
from kernwright.checking.reference import grid, is_plain_move
from kernwright.checking.trial import placed
from kernwright.devices.base import Device
from kernwright.devices.cpu import CpuDevice
from kernwright.devices.gpu import GpuDevice
from kernwright.devices.images import compile_for
from kernwright.ir.targets import TARGETS
from kernwright.measuring.bench import reset
from kernwright.measuring.comparing import comparer
from kernwright.measuring.timer import captured
from kernwright.ptx.memory import Array

_REPEATS = 50
_MOST_DIFFERENCE = 0.02  # Of the largest output: a few units in the last place of bf16.
# Without padding after each allocation, an overrun may land in the next.
_SANITIZERS = {"memcheck": ["--padding=4096"], "racecheck": []}


def small(workload: Workload, gpu: GpuDevice) -> Record:
    (result,) = run_jobs([smallest_job(workload.module, gpu)])
    return {"status": result.status, "detail": result.detail}


def smoke(workload: Workload, gpu: GpuDevice) -> Record:
    """A small case; then the library as it ships, whose very first call is made under graph capture."""
    if (record := small(workload, gpu))["status"] != "passed":
        return record
    plan, kernel, sizes = workload.plan, workload.plan.kernel, workload.sizes
    shipped = gpu.load(compile_for(gpu.number, workload.module, one_image=False))
    library, compare = gpu.load(gpu.compile(workload.module)), comparer(gpu)
    place = plan, Case(sizes, "smoke"), Inputs(kernel, sizes, Recipe("exact")), gpu, library
    with gpu.guarded(), placed(*place) as first, placed(*place) as plain:
        gpu.synchronize()
        with captured(gpu, lambda: shipped.enqueue(kernel, first.arguments, first.workspace)) as replay:
            replay()
            gpu.synchronize()
        library.run(kernel, plain.arguments, plain.workspace)
        compare.require_same(kernel, sizes, first, plain, "a captured first call and a plain launch")
    return record


def repeat(workload: Workload, gpu: GpuDevice) -> Record:
    """A check samples a large output, and so would seldom see a race that spoils a little of it now and then.

    On small integers a product is exact, so that Hopper's kernel must also give just what the portable one does.
    """
    plan, kernel, sizes = workload.plan, workload.plan.kernel, workload.sizes
    library, compare = gpu.load(gpu.compile(workload.module)), comparer(gpu)
    runs = {f"launch {number}": library for number in range(2, _REPEATS + 1)}
    if has_twin := workload.has_exact_twin(gpu.target):
        runs["the portable kernel"] = gpu.load(workload.compile_portable(gpu.number))
    inputs = Inputs(kernel, sizes, Recipe("exact" if has_twin else "random"))
    place = plan, Case(sizes, "repeated"), inputs, gpu, library
    with gpu.guarded(), placed(*place) as first, placed(*place) as again:
        library.run(kernel, first.arguments, first.workspace)
        for name, each in runs.items():
            reset(again)
            each.run(kernel, again.arguments, again.workspace)
            compare.require_same(kernel, sizes, first, again, f"the first launch and {name}")
        for buffer in again.buffers.values():
            buffer.check_surroundings()
    return {"detail": f"{_REPEATS} launches{' and the portable kernel' * has_twin} agree"}


def check(workload: Workload, gpu: GpuDevice) -> Record:
    results = list(run_jobs(gpu_jobs([workload.module], gpu, {})))
    return {"status": reports.verdict(results), "detail": "\n".join(reports.remarks(results))}


def _outputs(job: Job, device: Device) -> Array:
    """All outputs on random data, end to end."""
    kernel, sizes, library = job.plan.kernel, job.case.sizes, device.load(device.compile(job.module))
    with placed(job.plan, job.case, Inputs(kernel, sizes, Recipe("random")), device, library) as ready:
        library.run(kernel, ready.arguments, ready.workspace)
        places = {tensor: offsets(tensor, sizes, grid(tensor.shape_at(sizes))).ravel() for tensor in kernel.outputs}
        parts = [from_bits(t.dtype, bits_in(t, ready.buffers[t.name], at)) for t, at in places.items()]
    return np.concatenate(parts)


def executor(workload: Workload, gpu: GpuDevice) -> Record:
    """Moves must agree exactly. Sums and approximate functions may differ in their last places."""
    job = smallest_job(workload.module, gpu)
    real, modelled = (_outputs(job, device) for device in (gpu, CpuDevice(TARGETS.get(gpu.name, TARGETS["sm_80"]))))
    allowed = 0 if is_plain_move(job.plan.kernel) else _MOST_DIFFERENCE * np.abs(real[np.isfinite(real)]).max()
    np.testing.assert_allclose(modelled, real, rtol=0, atol=allowed)
    return {"detail": f"{np.count_nonzero(real != modelled)} of {real.size} outputs differ"}


def sanitizer(workload: Workload, gpu: GpuDevice) -> Record:
    if not shutil.which("compute-sanitizer"):
        raise NotInstalledError("compute-sanitizer is not installed")
    worker = sys.orig_argv[: sys.orig_argv.index("bench.report.worker") + 1]
    for tool, options in _SANITIZERS.items():
        # Without --error-exitcode it exits with 0 on findings. Loading a module lazily counts as an API error.
        command = ["compute-sanitizer", f"--tool={tool}", *options, "--error-exitcode=9", "--report-api-errors=no"]
        request = json.dumps(workload.request("small"))
        done = subprocess.run([*command, *worker, "--exact"], input=request, capture_output=True, text=True)
        if "not supported" in done.stdout:
            raise NotInstalledError("compute-sanitizer does not support this device")
        if done.returncode or '"status": "passed"' not in done.stdout:
            return {"status": "failed", "detail": f"{tool}: {(done.stdout + done.stderr).replace(MARKER, '')[:2000]}"}
    return {}
