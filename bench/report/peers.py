"""Runs, verifies and times the peers. With no GPU, PyTorch and JAX are only verified, on the CPU."""

import ctypes
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any

import numpy as np

from bench.report.attention_peers import BACKENDS, FLEX, AttentionSource
from bench.report.peer_source import PeerSource, in_turn
from bench.report.quantised_peers import QuantisedSource
from bench.report.stepped_peers import source_for
from bench.report.supervisor import Record
from bench.report.turns import SharedGpu
from bench.report.views import view_of
from bench.report.workloads import NotApplicableError, NotInstalledError, Workload, installed
from kernwright.checking.cases import Case
from kernwright.checking.inputs import Inputs, Recipe, offsets
from kernwright.checking.numbers import from_bits, nibbles_at, numpy_dtype
from kernwright.checking.scatters import Outcome
from kernwright.checking.trial import placed
from kernwright.ir.expr import Read, Reduce
from kernwright.ir.products import mma_of
from kernwright.ir.tensor import Tensor
from kernwright.measuring import timer
from kernwright.measuring.cublas import find_library
from kernwright.measuring.nvml import sm_megahertz
from kernwright.ptx.memory import Array

_PROBES = 256
_ERROR_STEP = 7  # Errors are measured at one output in this many.
_TOLERANCE = 0.03  # Peers round to 16 bits between operations.
_COMPILING_SECONDS = 200  # A compiler times its candidates, so it has the GPU meanwhile.
_MOST_DISPATCH = 0.8  # Of a call's time. Beyond it, the GPU may have waited for the host.

Fetch = Callable[[int, Array], Array]  # Gives the elements at some offsets of the nth output.


def _prepare(workload: Workload, gpu: SharedGpu) -> tuple[Inputs, int]:
    plan, sizes = workload.plan, workload.sizes
    return Inputs(plan.kernel, sizes, Recipe("random")), timer.sets_for(gpu, plan, sizes)


def _probes(workload: Workload, tensor: Tensor) -> tuple[Array, ...]:
    shape, generator = tensor.shape_at(workload.sizes), np.random.default_rng(0)
    return tuple(np.unique([generator.integers(0, extent, _PROBES) for extent in shape], axis=1)) if shape else ()


def _sampled(workload: Workload, outputs: Sequence[Tensor], fetch: Fetch) -> dict[Tensor, Array]:
    return {t: fetch(number, offsets(t, workload.sizes, _probes(workload, t))) for number, t in enumerate(outputs)}


def _verify(workload: Workload, inputs: Inputs, samples: dict[Tensor, Array]) -> None:
    """The timing of a peer that computes something else is not kept. This needs no turn on the GPU."""
    reference = inputs.reference(whole=False, outcome=Outcome({}, None))
    for tensor, got in samples.items():
        bounds = reference.at(tensor.name, _probes(workload, tensor))
        _compare(tensor, got, np.where(got > bounds.high, bounds.high, np.where(got > bounds.low, got, bounds.low)))


def _verify_by_ours(workload: Workload, gpu: SharedGpu, inputs: Inputs, samples: dict[Tensor, Array]) -> None:
    """The reference would take many minutes over explicit loops of these sizes. The stage `check` vouches for ours."""
    plan, library = workload.plan, gpu.load(gpu.compile(workload.module))
    with placed(plan, Case(workload.sizes, ""), inputs, gpu, library) as ready:
        library.run(plan.kernel, ready.arguments, ready.workspace)
        for tensor, got in samples.items():
            places = offsets(tensor, workload.sizes, _probes(workload, tensor))
            _compare(
                tensor, got, from_bits(tensor.dtype, ready.buffers[tensor.name].gather(places, tensor.dtype.bytes))
            )


def _compare(tensor: Tensor, got: Array, wanted: Array) -> None:
    tolerance = max(_TOLERANCE, 2.0 ** (1 - tensor.dtype.precision)) if tensor.dtype.is_float else 0
    scale = np.abs(wanted[np.isfinite(wanted)]).mean()
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)


def _define(source: Any, **names: Any) -> Callable[..., Any]:
    exec(source.text, names)  # The text is ours, made from the ir.
    return names["peer"]


def _torch_array(torch: Any, tensor: Tensor, inputs: Inputs, workload: Workload, device: str) -> Any:
    """A four-bit tensor is its bytes."""
    pattern, size = inputs.pattern(tensor), tensor.bytes_at(workload.sizes)
    repeated = torch.from_numpy(pattern).to(device).repeat(-(-size // len(pattern)))[:size]
    return repeated if tensor.is_packed else repeated.view(getattr(torch, tensor.dtype.numpy))


def _torch() -> tuple[Any, str]:
    torch = installed("torch")
    return torch, "cuda" if torch.cuda.is_available() else "cpu"


def pytorch(workload: Workload, gpu: SharedGpu, epilogue: bool = False, compiled: bool = False) -> Record:
    torch, device = _torch()
    inputs, sets = _prepare(workload, gpu)
    source = source_for(workload, inputs.scalars, "torch", epilogue)
    if device == "cpu" and "out_dtype" in source.text and "_scaled_mm" not in source.text:
        raise NotInstalledError("only PyTorch for CUDA gives the f32 sums of 16-bit operands")
    if device == "cpu" and "cudnn_" in source.text:
        raise NotInstalledError("only PyTorch for CUDA has cuDNN")
    torch.set_float32_matmul_precision("high" if workload.plan.kernel.precision == "tf32" else "highest")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, workload.plan.kernel.precision == "tf32"
    peer = _define(source, torch=torch, F=torch.nn.functional, device=device)
    if compiled:
        torch.compiler.reset()
        is_product = workload.plan.steps[0].kind == "gemm" and device == "cuda"
        peer = torch.compile(peer, dynamic=False, mode="max-autotune-no-cudagraphs" if is_product else None)
    return _measure(workload, gpu, source, peer, inputs, sets, compiled)


def attention(workload: Workload, gpu: SharedGpu, subject: str) -> Record:
    torch, device = _torch()
    inputs, sets = _prepare(workload, gpu)
    source = AttentionSource(workload, inputs.scalars, subject)
    if device == "cpu" and subject in BACKENDS:
        raise NotInstalledError("only PyTorch for CUDA has that backend")
    torch.compiler.reset()
    peer = _define(source, torch=torch, F=torch.nn.functional, device=device)
    return _measure(workload, gpu, source, peer, inputs, sets, subject == FLEX)


def quantised(workload: Workload, gpu: SharedGpu, subject: str) -> Record:
    (torch, device), source = _torch(), QuantisedSource(workload, subject)
    peer = _define(source, torch=torch, F=torch.nn.functional, device=device)
    return _measure(workload, gpu, source, peer, *_prepare(workload, gpu), compiled=False)


def _measure(
    workload: Workload, gpu: SharedGpu, source: Any, peer: Callable[..., Any], inputs: Inputs, sets: int, compiled: bool
) -> Record:
    torch, device = _torch()

    def run() -> tuple[dict[Tensor, Array], Record]:
        def fetch(number: int, places: Array) -> Array:
            dtype, is_packed = source.outputs[number].dtype, source.outputs[number].is_packed
            at = torch.from_numpy(places // (1 + is_packed)).to(device)
            rows = results[number].view(torch.uint8).reshape(-1, dtype.bytes)[at]
            bits = rows.cpu().numpy().view(f"u{dtype.bytes}").ravel()
            return from_bits(dtype, nibbles_at(bits, places) if is_packed else bits)

        arrays = [[_torch_array(torch, each, inputs, workload, device) for each in source.inputs] for _ in range(sets)]
        arrays = [peer.prepare(*each) for each in arrays] if hasattr(peer, "prepare") else arrays
        results = peer(*arrays[0])
        samples = _sampled(workload, source.outputs, fetch)
        return samples, _time_pytorch(torch, gpu, peer, arrays)._asdict() if device == "cuda" else {"seconds": None}

    with gpu.turn(_COMPILING_SECONDS) if compiled else gpu.turn():
        samples, times = run()
        torch.cuda.empty_cache()  # The next turn may need all the memory.
    if workload.plan.kernel.program:
        _verify_by_ours(workload, gpu, inputs, samples)
    else:
        _verify(workload, inputs, samples)
    return times | {"source": source.text, "version": torch.__version__}


def sgemm_error(workload: Workload, gpu: SharedGpu) -> Record:
    """The errors of a tf32x3 product and of PyTorch's in f32, which is cuBLAS's SGEMM, against PyTorch's in f64."""
    plan, ((target, value), *others) = workload.plan, workload.plan.steps[0].work.stores
    if others or not isinstance(value, Reduce) or mma_of(value, plan.kernel.precision).name != "tf32x3":
        raise NotApplicableError("it is not a plain product in tf32x3")
    (torch, device), (inputs, _) = _torch(), _prepare(workload, gpu)
    torch.set_float32_matmul_precision("highest")
    source = PeerSource(workload, inputs.scalars, "torch")
    peer = _define(source, torch=torch, device=device)
    with gpu.turn():
        arrays = [_torch_array(torch, each, inputs, workload, device) for each in source.inputs]
        theirs, exact = (
            peer(*(each.to(dtype) for each in arrays))[0].cpu().numpy() for dtype in (torch.float32, torch.float64)
        )
    library, places = gpu.load(gpu.compile(workload.module)), np.arange(0, len(exact), _ERROR_STEP)
    with placed(plan, Case(workload.sizes, ""), inputs, gpu, library) as ready:
        library.run(plan.kernel, ready.arguments, ready.workspace)
        ours = from_bits(target.dtype, ready.buffers[target.tensor.name].gather(places, target.dtype.bytes))
    errors = (
        float(np.linalg.norm(got - exact[places]) / np.linalg.norm(exact[places])) for got in (ours, theirs[places])
    )
    return dict(zip(("error", "peer_error"), errors, strict=True)) | {
        "peer": "cuBLAS" if device == "cuda" else "a CPU's BLAS"
    }


def _time_pytorch(torch: Any, gpu: SharedGpu, peer: Callable[..., Any], arguments: list[list[Any]]) -> timer.Times:
    """In a graph, outputs cost no allocation. The last ones are kept, so that their addresses rotate too."""
    stream = torch.cuda.ExternalStream(gpu.stream.handle)  # That of the timer's events.
    gpu.synchronize()
    with torch.cuda.stream(stream):
        peer(*arguments[0])  # The first call on a stream sets up cuBLAS's workspace.
        launches = timer.launches_per_replay(len(arguments), timer.seconds_once(gpu, lambda: peer(*arguments[0])))
        graph, kept = torch.cuda.CUDAGraph(), deque(maxlen=len(arguments))
        with torch.cuda.graph(graph, stream=stream):
            for number in range(launches):
                kept.append(peer(*arguments[number % len(arguments)]))
        return timer.time_graph(gpu, timer.Graph(graph.replay, launches))


def xla(workload: Workload, gpu: SharedGpu) -> Record:
    """JAX has no events, so this takes the wall time of many queued calls, each on all sets of buffers."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = installed("jax")
    jax.config.update("jax_enable_x64", any(tensor.dtype.bytes == 8 for tensor in workload.plan.kernel.tensors))
    inputs, sets = _prepare(workload, gpu)
    source = source_for(workload, inputs.scalars, "jax")
    peer = _define(source, jnp=jax.numpy, nn=jax.nn, lax=jax.lax)
    on_all = jax.jit(lambda sets: in_turn(peer, sets, jax.lax.optimization_barrier))

    def array(tensor: Tensor) -> Any:
        table = jax.numpy.asarray(inputs.bits[tensor.name].view(numpy_dtype(tensor.dtype)))
        return jax.numpy.resize(table, tensor.span_at(workload.sizes)).copy()

    def elapsed(calls: int) -> tuple[float, float]:
        """Until the last call has returned, and until it has finished."""
        started = time.perf_counter()
        for _ in range(calls):
            last = on_all(arguments)
        dispatched = time.perf_counter()
        jax.block_until_ready(last)
        return dispatched - started, time.perf_counter() - started

    record: Record = {"seconds": None, "source": source.text, "version": jax.__version__}
    with gpu.turn(_COMPILING_SECONDS):
        arguments = [[array(tensor) for tensor in source.inputs] for _ in range(sets)]
        results = jax.block_until_ready(on_all(arguments))[0]
        samples = _sampled(workload, source.outputs, lambda n, at: np.asarray(results[n][at]).astype(np.float64))
        if jax.default_backend() == "gpu":
            dispatch, once = (median(each) for each in zip(*(elapsed(1) for _ in range(timer.REPLAYS)), strict=True))
            calls = timer.launches_per_replay(1, once)
            replays = [elapsed(calls)[1] for _ in range(timer.WARM_UPS + timer.REPLAYS)]
            times = timer.Times.of(replays, calls * sets, sm_megahertz(gpu))
            record |= times._asdict() | {"is_bound_by_dispatch": dispatch > _MOST_DISPATCH * times.seconds * sets}
    _verify(workload, inputs, samples)
    return record


# From cuTENSOR 2's headers: each dtype's code, and its compute descriptor.
_CUTENSOR_TYPES = {"f32": (0, "32F"), "f64": (1, "64F"), "f16": (2, "32F"), "bf16": (14, "32F")}
_IDENTITY, _DEFAULT_ALGORITHM, _NO_JIT = 1, -1, 0


def cutensor(workload: Workload, gpu: SharedGpu) -> Record:
    (inputs, sets), work, sizes = _prepare(workload, gpu), workload.plan.steps[0].work, workload.sizes
    target, origin = work.stores[0]
    if len(work.stores) > 1 or not isinstance(origin, Read) or origin.dtype.name not in _CUTENSOR_TYPES:
        raise NotApplicableError("it is not a plain permutation of floats")
    if len(workload.plan.steps) > 1 or view_of(origin, work, sizes).is_padded:
        raise NotApplicableError("it is more than a permutation")
    if not (library := find_library("cutensor", (2,))):
        raise NotInstalledError("cuTENSOR is not installed")
    code, compute = _CUTENSOR_TYPES[origin.dtype.name]

    def call(name: str, *arguments: object) -> None:
        if status := library[f"cutensor{name}"](*arguments):
            raise RuntimeError(f"cutensor{name} returned {status}")

    def create(name: str, *arguments: object) -> ctypes.c_void_p:
        call(f"Create{name}", handle, ctypes.byref(made := ctypes.c_void_p()), *arguments)
        return made

    def described(node: Read) -> tuple[object, object]:
        axes = view_of(node, work, sizes).order[::-1]  # With no strides given, the first mode is the contiguous one.
        extents = (ctypes.c_int64 * len(axes))(*(axis.extent.evaluate(sizes) for axis in axes))
        modes = (ctypes.c_int32 * len(axes))(*map(work.axes.index, axes))
        return create("TensorDescriptor", len(axes), extents, None, code, 256), modes

    ours, stream = gpu.load(gpu.compile(workload.module)), ctypes.c_void_p(gpu.stream.handle)
    one = (ctypes.c_double if compute == "64F" else ctypes.c_float)(1)
    precision = ctypes.c_void_p.in_dll(library, f"CUTENSOR_COMPUTE_DESC_{compute}")
    with gpu.turn(), ExitStack() as stack:
        call("Create", ctypes.byref(handle := ctypes.c_void_p()))
        operation = create("Permutation", *described(origin), _IDENTITY, *described(target), precision)
        plan = create("Plan", operation, create("PlanPreference", _DEFAULT_ALGORITHM, _NO_JIT), ctypes.c_uint64(0))
        ready = [stack.enter_context(placed(workload.plan, Case(sizes, ""), inputs, gpu, ours)) for _ in range(sets)]

        def enqueue(number: int) -> None:
            a, b = (ctypes.c_void_p(ready[number].arguments[node.tensor.name]) for node in (origin, target))
            call("Permute", handle, plan, ctypes.byref(one), a, b, stream)

        times, result, dtype = (
            timer.time_launches(gpu, enqueue, sets),
            ready[0].buffers[target.tensor.name],
            origin.dtype,
        )
        samples = _sampled(workload, [target.tensor], lambda _, at: from_bits(dtype, result.gather(at, dtype.bytes)))
    _verify(workload, inputs, samples)
    return times._asdict()
