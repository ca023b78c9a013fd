"""Times work on a GPU by replaying a CUDA graph, which leaves out the host's cost of each launch."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
import pycuda.driver as cuda

from kernwright.checking.numbers import to_bits
from kernwright.devices.base import Buffer, LaunchError
from kernwright.devices.gpu import GpuDevice
from kernwright.ir.dtypes import DType
from kernwright.ir.tensor import Sizes
from kernwright.measuring.nvml import sm_megahertz
from kernwright.plan.steps import Plan
from kernwright.planner.demand import kernel_demand
from kernwright.ptx.memory import Array

Enqueue = Callable[[int], object]  # Queues one launch on the device's stream, on the set of buffers with this number.

WARM_UPS, REPLAYS = 2, 9
_MOST_SETS = 512
_MOST_ROTATED_BYTES = 2**32
_LEAST_LAUNCHES = 100
_LONG_REPLAY_SECONDS = 0.02  # Work this long hides a replay's own cost with fewer launches.


class Times(NamedTuple):
    seconds: float  # For one launch, in the median replay.
    spread: float  # From the quickest replay to the slowest, as a share of the median.
    sm_megahertz: int | None  # While they ran.

    @staticmethod
    def of(replays: Sequence[float], launches: int, megahertz: int | None) -> "Times":
        """From the seconds of each replay, the warm-ups included."""
        kept = replays[WARM_UPS:]
        return Times(median(kept) / launches, (max(kept) - min(kept)) / median(kept), megahertz)


class Graph(NamedTuple):
    replay: Callable[[], object]
    launches: int


@cache
def _random_bytes(dtype: DType) -> Array:
    values = np.random.default_rng(0).standard_normal(65521)
    return to_bits(dtype, values if dtype.is_float else 32 * values).view(np.uint8)


def random_buffer(gpu: GpuDevice, dtype: DType, size: int) -> Buffer:
    """For timing, since a GPU draws less power, and so runs faster, on zeros."""
    return gpu.allocate("a ceiling's buffer", size, _random_bytes(dtype))


def buffer_sets(gpu: GpuDevice, set_bytes: int) -> int:
    """How many sets of buffers to rotate through, for them to exceed twice the L2 cache."""
    return min(2 * gpu.l2_bytes // max(set_bytes, 1) + 1, _MOST_SETS)


def sets_for(gpu: GpuDevice, plan: Plan, sizes: Sizes) -> int:
    """A kernel that touches little of a large tensor gets fewer, or they would fill the memory."""
    allocated = sum(tensor.bytes_at(sizes) for tensor in plan.kernel.tensors)
    return min(buffer_sets(gpu, kernel_demand(plan, sizes).bytes), _MOST_ROTATED_BYTES // max(allocated, 1) + 1)


def launches_per_replay(sets: int, seconds_each: float) -> int:
    wanted = min(_LEAST_LAUNCHES, int(_LONG_REPLAY_SECONDS / max(seconds_each, 1e-9)) + 1)
    return wanted + -wanted % sets


def _driver(name: str, *arguments: object) -> None:
    """PyCUDA has no graphs, so those calls go straight to the driver."""
    if status := ctypes.CDLL("libcuda.so.1")[name](*arguments):
        raise LaunchError(f"{name} returned the CUDA error {status}")


@contextmanager
def captured(gpu: GpuDevice, enqueue: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """Captures what `enqueue` puts on the device's stream, and gives a function that queues it all again."""
    stream, graph, executable = ctypes.c_void_p(gpu.stream.handle), ctypes.c_void_p(), ctypes.c_void_p()
    _driver("cuStreamBeginCapture_v2", stream, 0)  # The global mode, which is the strictest.
    try:
        enqueue()
    finally:
        _driver("cuStreamEndCapture", stream, ctypes.byref(graph))
    _driver("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_ulonglong(0))
    _driver("cuGraphDestroy", graph)
    try:
        yield lambda: _driver("cuGraphLaunch", executable, stream)
    finally:
        _driver("cuGraphExecDestroy", executable)


def _elapsed(gpu: GpuDevice, enqueue: Callable[[], object], count: int) -> tuple[list[float], int | None]:
    """The seconds of each of `count` calls, and the clock. All are queued first, so the host causes no gap."""
    events = [cuda.Event() for _ in range(count + 1)]
    events[0].record(gpu.stream)
    for event in events[1:]:
        enqueue()
        event.record(gpu.stream)
    for event in events[:-1]:
        gpu.wait(event)
    megahertz = sm_megahertz(gpu)
    gpu.wait(events[-1])
    return [float(end.time_since(start)) / 1000 for start, end in pairwise(events)], megahertz


def seconds_once(gpu: GpuDevice, enqueue: Callable[[], object]) -> float:
    """Roughly, since it includes the host's part."""
    return _elapsed(gpu, enqueue, 1)[0][0]


@contextmanager
def graph_of(gpu: GpuDevice, enqueue: Enqueue, sets: int) -> Iterator[Graph]:
    """Enough launches to time, as many on each set of buffers."""
    with gpu.guarded():
        gpu.synchronize()
        enqueue(0)  # The first call loads the code.
        launches = launches_per_replay(sets, seconds_once(gpu, lambda: enqueue(0)))
        with captured(gpu, lambda: [enqueue(number % sets) for number in range(launches)]) as replay:
            yield Graph(replay, launches)


def time_graph(gpu: GpuDevice, graph: Graph) -> Times:
    gpu.synchronize()
    replays, megahertz = _elapsed(gpu, graph.replay, WARM_UPS + REPLAYS)
    return Times.of(replays, graph.launches, megahertz)


def time_launches(gpu: GpuDevice, enqueue: Enqueue, sets: int) -> Times:
    with graph_of(gpu, enqueue, sets) as graph:
        return time_graph(gpu, graph)
