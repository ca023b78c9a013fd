"""What Kernwright itself costs on this machine: generating, compiling, calling, executing and checking."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median

import click
import yaml

import kernwright
from kernwright.checking.cases import Case
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.trial import placed
from kernwright.devices.cpu import CpuDevice
from kernwright.ir.targets import TARGETS
from kernwright.ptx.hazards import Hazards
from kernwright.selection import load
from kernwright.toolchain.nvcc import find_nvcc

_REPEATS = 7
_KERNWRIGHT = [sys.executable, "-m", "kernwright"]
_EMPTY = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n__global__ void empty() {}\n"
_WORKLOADS = Path(__file__).parent / "workloads"
_FEATURES = {  # A workload of each, with the sizes that grow.
    "embed": "T", "keys_to_pages": "T", "masked_softmax": "B", "running_rows": "M", "sample_top_k": "B", "gptq": "M",
    "fp8_blocks": "M", "experts": "T", "causal_attention": "TU", "conv_channels_last": "B", "blur_then_sobel": "H",
}  # fmt: skip


def _gemm(m: object, n: int, k: int, more: str = "") -> str:
    return f"""kernels:
  k:
    sizes: {{M: {m}}}
    inputs: {{x: "bf16[M, {k}]", w: "bf16[{n}, {k}]", bias: "bf16[{n}]"}}
    outputs: {{y: "bf16[M, {n}]"}}
    compute: y[m, n] = gelu(sum(x[m, k] * w[n, k]) + bias[n])
    {more}
"""


_ATTENTION = """kernels:
  k:
    sizes: {T: {typical: 8192}}
    inputs: {q: "bf16[T, 32, 128]", k: "bf16[T, 8, 128]", v: "bf16[T, 8, 128]", scale: f32}
    outputs: {o: "bf16[T, 32, 128]"}
    compute: |
      p[h, t, u] = softmax(where(u <= t, sum(q[t, h, e] * k[u, h // 4, e]) * scale, -inf), u)
      o[t, h, e] = sum(bf16(p[h, t, u]) * v[u, h // 4, e])
"""


def _transpose(side: int) -> str:
    return f'kernels:\n  k: {{inputs: {{x: "f32[{side}, {side}]"}}, perm: [1, 0]}}\n'


def _many(count: int) -> str:
    """GEMMs, transpositions and maps in turn, no two alike."""
    forms = [
        'inputs: {{x: "f16[M, 256]", w: "f16[{n}, 256]"}}, outputs: {{y: "f16[M, {n}]"}}, '
        'compute: "y[m, n] = relu(sum(x[m, k] * w[n, k]))"',
        'inputs: {{x: "f16[M, {n}]"}}, perm: [1, 0]',
        'inputs: {{x: "f16[M, {n}]"}}, outputs: {{y: "f16[M, {n}]"}}, compute: "y[m, n] = gelu(x[m, n])"',
    ]
    bodies = (forms[number % len(forms)].format(n=1024 + 8 * number) for number in range(count))
    lines = (f"  k{n}: {{sizes: {{M: {{typical: 4096}}}}, {body}}}\n" for n, body in enumerate(bodies))
    return "kernels:\n" + "".join(lines)


def _run(*command: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the GB of the largest process."""
    started = time.perf_counter()
    child = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def _compare(label: str, ours: list[object], baseline_name: str, baseline: list[object], turns: int = _REPEATS) -> None:
    """The two commands take turns, so that both see the same machine."""
    pairs = [(_run(*ours)[1], _run(*baseline)[1]) for _ in range(turns)]
    own, base = (median(column) for column in zip(*pairs, strict=True))
    print(f"{label}: {own:.2f} CPU s, {own / base:.2f} times {baseline_name} ({base:.2f} CPU s)")


def _execute(label: str, text: str) -> None:
    Path("executed.yaml").write_text(text)
    (module,), device = load([Path("executed.yaml")]), CpuDevice(TARGETS["sm_80"], lambda launch: [Hazards()])
    (plan,), library, seconds = module.plans, device.load(device.compile(module)), []
    for _ in range(_REPEATS):
        with placed(plan, Case({}, ""), Inputs(plan.kernel, {}, Recipe("random")), device, library) as ready:
            started = time.process_time()
            library.run(plan.kernel, ready.arguments, ready.workspace)
            seconds.append(time.process_time() - started)
    print(f"executing {label}, hazards on: {median(seconds):.2f} CPU s")


def generating() -> None:
    generate = [*_KERNWRIGHT, "generate"]
    _compare("generating one GEMM", [*generate, "gemm.yaml"], "importing NumPy", [sys.executable, "-c", "import numpy"])
    for count in (100, 1000):
        Path(f"many{count}.yaml").write_text(_many(count))
    _compare("generating 1,000 kernels", [*generate, "many1000.yaml"], "100", [*generate, "many100.yaml"], turns=3)


def compiling() -> None:
    Path("empty.cu").write_text(_EMPTY)
    Path("attention.yaml").write_text(_ATTENTION)
    _run(*_KERNWRIGHT, "generate", "gemm.yaml", "attention.yaml")
    for (stem, name), image in product((("attention", "causal attention"), ("gemm", "the GEMM")), ("80", "90a")):
        nvcc = [find_nvcc().path, f"-gencode=arch=compute_{image},code=sm_{image}", "-c"]
        label = f"compiling {name} for sm_{image}"
        _compare(label, [*nvcc, f"generated/{stem}.cu"], "an empty kernel", [*nvcc, "empty.cu"])
    first, *again = (_run(*_KERNWRIGHT, "build", "gemm.yaml")[1] for _ in range(1 + _REPEATS))
    print(f"building it for both default targets: {first:.2f} CPU s, and {median(again):.2f} from the cache")


def calling() -> None:
    if not find_spec("torch"):
        print("calling from Python: not measured, as PyTorch is not installed")
        return
    from bench.call_costs import microseconds_per_call

    for label, microseconds in microseconds_per_call(Path("gemm.yaml")).items():
        print(f"calling the GEMM from Python, {label}: {microseconds:.1f} CPU us")


def executing() -> None:
    _execute("one 128x128x4096 tile", _gemm(128, 128, 4096, "schedule: {tile: [128, 128, 32], warps: 4}"))
    _execute("a 1024x1024 f32 transposition", _transpose(1024))


def checking() -> None:
    for label, text in (
        ("a 65536x65536 transposition", _transpose(65536)),
        ("an 8192^3 GEMM", _gemm(8192, 8192, 8192)),
    ):
        Path("large.yaml").write_text(text)
        seconds, _, gigabytes = _run(*_KERNWRIGHT, "check", "large.yaml", "--device", "cpu")
        print(f"checking {label} for both default targets, compiling included: {seconds:.1f} s, {gigabytes:.2f} GB")


def features() -> None:
    """Each with its sizes fixed, for sm_90: at a 64th of the last typical ones, and at ten times those."""
    workloads = {}
    for path in _WORKLOADS.glob("*.yaml"):
        workloads |= yaml.safe_load(path.read_text())["kernels"]
    for (name, grown), scale in product(_FEATURES.items(), (1 / 64, 10)):
        sizes = {
            key: each["typical"] if isinstance(each, dict) else each for key, each in workloads[name]["sizes"].items()
        }
        sizes = {key: each[-1] if isinstance(each, list) else each for key, each in sizes.items()}
        sizes |= {key: round(sizes[key] * scale) for key in grown}
        kernel = workloads[name] | {"sizes": sizes, "arch": "sm_90"}
        Path("feature.yaml").write_text(yaml.safe_dump({"kernels": {name: kernel}}, sort_keys=False))
        commands = ["generate"], ["build"], ["check", "--device", "cpu"]
        times = (f"{each[0]} {_run(*_KERNWRIGHT, *each, 'feature.yaml')[1]:.1f}" for each in commands)
        print(f"{name} at {grown[0]}={sizes[grown[0]]}: {', '.join(times)} CPU s", flush=True)


_PARTS = {part.__name__: part for part in (generating, compiling, calling, executing, checking, features)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
def main(parts: tuple[str, ...]) -> None:
    compileall.compile_dir(Path(kernwright.__file__).parent, quiet=1)  # As pip does for a wheel, and did for NumPy.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["KERNWRIGHT_CACHE"] = folder
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads would add to NumPy's CPU time.
        Path("gemm.yaml").write_text(_gemm("{typical: 4096}", 3072, 768))
        for part in parts or _PARTS:
            _PARTS[part]()


if __name__ == "__main__":
    main()
