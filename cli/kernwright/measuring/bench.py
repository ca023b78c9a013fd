"""Checks a kernel on the GPU, then times it against the ceilings."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from kernwright.checking.cases import Case
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.real_lengths import real_share
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.checking.trial import Placed, Status, check_before_timing, placed
from kernwright.devices.base import CannotRunError, LaunchError, Library
from kernwright.devices.gpu import GpuBuffer, GpuDevice
from kernwright.ir.requirements import describe_sizes
from kernwright.ir.tensor import Sizes
from kernwright.measuring.ceilings import copy_seconds, cublas_seconds
from kernwright.measuring.comparing import comparer
from kernwright.measuring.nvml import driver_version
from kernwright.measuring.timer import Times, graph_of, sets_for, time_graph
from kernwright.plan.steps import Plan
from kernwright.planner.demand import kernel_demand


@dataclass(frozen=True)
class Timing:
    kernel: str
    sizes: Sizes
    device: str
    status: Status  # The check's. Only a kernel that has passed is timed.
    detail: str
    bytes: int  # The least that the job must read and write.
    flops: int  # Of its matrix products.
    driver: str | None
    seconds: float | None = None
    spread: float | None = None
    sm_megahertz: int | None = None
    copy_seconds: float | None = None  # For a copy of the same bytes.
    cublas_seconds: float | None = None  # For the same flops at cuBLAS's best rate on the same dtypes.

    @property
    def ceiling(self) -> tuple[str, float]:
        """The limit that binds, and the time that it allows."""
        limits = [("copy", self.copy_seconds or 0.0), ("cuBLAS", self.cublas_seconds or 0.0)]
        return max(limits, key=lambda limit: limit[1])

    def row(self) -> dict[str, Any]:
        row = {"kernel": self.kernel, "sizes": describe_sizes(self.sizes), "check": self.status}
        if not self.seconds or self.spread is None:
            return row | dict.fromkeys(["median us", "spread", "GB/s", "TFLOPS", "of ceiling"], "-")
        name, allowed = self.ceiling
        return row | {
            "median us": round(self.seconds * 1e6, 2),
            "spread": f"{self.spread:.1%}",
            "GB/s": round(self.bytes / self.seconds / 1e9),
            "TFLOPS": round(self.flops / self.seconds / 1e12, 1) if self.flops else "-",
            "of ceiling": "no cuBLAS"
            if self.flops and not self.cublas_seconds
            else f"{allowed / self.seconds:.0%} of {name}",
        }


def reset(ready: Placed) -> None:
    """Puts back what all that a launch may write held at first."""
    for buffer in ready.buffers.values():
        if isinstance(buffer, GpuBuffer) and buffer.is_writable:
            buffer.fill()


def time_kernel(plan: Plan, sizes: Sizes, gpu: GpuDevice, library: Library, supplied: Supplied = NOTHING) -> Times:
    """Raises LaunchError unless the replays write, on every set of buffers, just what plain launches do."""
    kernel, case, inputs = plan.kernel, Case(sizes, "timed"), Inputs(plan.kernel, sizes, Recipe("random"), supplied)
    sets, compare = sets_for(gpu, plan, sizes), comparer(gpu)
    is_in_place = any(tensor.is_input for tensor in kernel.outputs)
    with gpu.guarded(), ExitStack() as stack:
        plain, *timed = (stack.enter_context(placed(plan, case, inputs, gpu, library)) for _ in range(1 + sets))
        with graph_of(gpu, lambda n: library.enqueue(kernel, timed[n].arguments, timed[n].workspace), sets) as graph:
            reset(timed[0])
            times = time_graph(gpu, graph)
            if is_in_place:  # Its values have run away by now, so one replay from the start is judged.
                for each in timed:
                    reset(each)
                graph.replay()
        for _ in range(graph.launches // sets if is_in_place else 1):
            library.run(kernel, plain.arguments, plain.workspace)
        for each in timed:
            compare.require_same(kernel, sizes, each, plain, "a timed replay and a plain launch")
    return times


def bench(plan: Plan, sizes: Sizes, gpu: GpuDevice, library: Library, supplied: Supplied = NOTHING) -> Timing:
    result = check_before_timing(plan, sizes, gpu, library, supplied)
    needs = kernel_demand(plan, sizes, real_share(plan.kernel, supplied))
    timing = Timing(
        plan.kernel.name, sizes, gpu.card, result.status, result.detail, needs.bytes, needs.flops, driver_version(gpu)
    )
    if result.status != "passed" or not plan.launches(sizes):
        return timing
    try:
        times = time_kernel(plan, sizes, gpu, library, supplied)
        timing = replace(timing, **times._asdict(), copy_seconds=copy_seconds(gpu, needs.bytes))
        return replace(timing, cublas_seconds=cublas_seconds(gpu, needs) or None)
    except LaunchError as error:
        return replace(timing, status="failed", detail=error.args[0], seconds=None)
    except CannotRunError as error:  # Without cuBLAS's rate, the timing itself stands.
        return replace(timing, status="passed" if timing.seconds else "skipped", detail=error.args[0])
