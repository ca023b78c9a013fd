"""Does tasks on the GPU, in a process that a fault or a hang may cost.

Each line of its input is a request, as JSON. For each it prints a line: a marker, and then the record.
"""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click

from bench.report import checks, cutlass_peer, model_runs, peers, tvm_peer
from bench.report.models import MODELS
from bench.report.named_peers import has_named_peer
from bench.report.page import ATTENTION_PEERS, FUSED_CUDNN, PEERS, QUANTISED_PEERS
from bench.report.supervisor import MARKER, Record
from bench.report.turns import SharedGpu
from bench.report.workloads import NotApplicableError, NotInstalledError, Workload, read_workloads
from kernwright.devices.base import CannotRunError, LaunchError
from kernwright.devices.choosing import open_gpu
from kernwright.devices.gpu import GpuDevice
from kernwright.errors import KernwrightError
from kernwright.measuring.bench import bench, time_kernel
from kernwright.tuning.gpu_timer import GpuTimer
from kernwright.tuning.search import Search, Tuner, target_on

_TUNING_SECONDS = 90  # Leaves a task the time to check the winner.


def kernwright(workload: Workload, gpu: GpuDevice) -> Record:
    return asdict(bench(workload.plan, workload.sizes, gpu, gpu.load(gpu.compile(workload.module))))


def tune(workload: Workload, gpu: GpuDevice) -> Record:
    """How far the planner's choice is from the best that is found. No tuned file is written."""
    timer = GpuTimer(gpu)
    search = Search(workload.module, workload.sizes, target_on(timer.chip, workload.plan.kernel))
    for _ in Tuner(timer).run([search], _TUNING_SECONDS):
        pass
    failures = [f"{pins}: {outcome.detail}" for pins, outcome in search.mishaps if outcome.status == "failed"]
    return search.summary() | ({"status": "failed", "detail": "\n".join(failures)} if failures else {})


SUBJECTS: dict[str, Callable[[Workload, Any], Record]] = {
    **{name: getattr(checks, name) for name in ("small", "smoke", "repeat", "check", "executor", "sanitizer")},
    "kernwright": kernwright,
    "tune": tune,
    "PyTorch": peers.pytorch,
    "cuBLASLt": partial(peers.pytorch, epilogue=True),
    FUSED_CUDNN: partial(peers.pytorch, epilogue=True),
    "torch.compile": partial(peers.pytorch, compiled=True),
    **{name: partial(peers.attention, subject=name) for name in ATTENTION_PEERS},
    **{name: partial(peers.quantised, subject=name) for name in QUANTISED_PEERS},
    "XLA": peers.xla,
    "cuTENSOR": peers.cutensor,
    "TVM": tvm_peer.tvm,
    "CUTLASS": cutlass_peer.cutlass,
    "SGEMM": peers.sgemm_error,
}


@cache
def _workloads(spec: str) -> dict[str, Workload]:
    return read_workloads([Path(spec)])


def _run(request: Record, gpu: GpuDevice) -> Record:
    if "model" in request:
        return model_runs.run(MODELS[request["model"]], request["subject"])
    subject, workload = request["subject"], _workloads(request["spec"])[request["workload"]]
    is_loops = "loops" in workload.kind or not workload.plan.kernel.statements
    if subject in PEERS and is_loops and not (has_named_peer(workload) and subject in ("PyTorch", "torch.compile")):
        raise NotApplicableError("no such peer is written for loops")
    record = SUBJECTS[subject](workload, gpu)
    if request.get("beside") and record.get("seconds"):  # The card's clock drifts within minutes.
        library = gpu.load(gpu.compile(workload.module))
        record["ours"] = time_kernel(workload.plan, workload.sizes, gpu, library)._asdict()
    return record


def _record(request: Record, gpu: GpuDevice) -> Record:
    try:
        record = {"status": "passed"} | _run(request, gpu)
    except NotApplicableError as error:
        return {"status": "skipped", "detail": str(error), "may_run_later": isinstance(error, NotInstalledError)}
    except CannotRunError as error:
        return {"status": "skipped", "detail": error.args[0], "may_run_later": True}
    except LaunchError as error:
        return {"status": "failed", "detail": error.args[0]}
    except Exception:
        return {"status": "failed", "detail": traceback.format_exc(limit=-3)[-2000:]}
    return record | ({"may_run_later": True} if record["status"] == "skipped" else {})


def _serve(gpu: SharedGpu) -> None:
    """The first task's CPU seconds include the start of the process."""
    used = 0.0
    for line in sys.stdin:
        began, gpu.lacked_memory = time.monotonic(), False
        record = _record(json.loads(line), gpu)
        flags = {"is_fatal": not gpu.is_usable, "lacked_memory": gpu.lacked_memory}
        before, used = used, sum(os.times()[:4])
        costs = {"cpu": used - before, "gpu": gpu.held_seconds, "wall": time.monotonic() - began}
        record |= {key: True for key in flags if flags[key]} | {f"{key}_seconds": round(costs[key], 2) for key in costs}
        gpu.held_seconds = 0
        print(f"\n{MARKER}{json.dumps(record)}", flush=True)


@click.command(help=__doc__)
@click.option("--describe", is_flag=True, help="Only print the card and its chip's number.")
@click.option("--lock", type=int, help="A descriptor of the file by which workers take turns.")
@click.option("--launch-seconds", type=float, default=0, help="After which a launch ends this process; or 0.")
@click.option("--exact", is_flag=True, help="Allocate nothing around a tensor, for compute-sanitizer.")
def main(describe: bool, lock: int | None, launch_seconds: float, exact: bool) -> None:
    if lock is None:
        lock = click.get_current_context().with_resource(TemporaryFile()).fileno()  # noqa: SIM115
    try:
        gpu = open_gpu(partial(SharedGpu, lock, launch_seconds))
    except KernwrightError as error:
        sys.exit(str(error))
    assert isinstance(gpu, SharedGpu)
    gpu.has_bands = not exact
    if describe:
        print(json.dumps([gpu.card, gpu.number]))
    else:
        _serve(gpu)


if __name__ == "__main__":
    main()
