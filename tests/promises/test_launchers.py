"""What a launcher promises, as a C99 program sees it through the generated header."""

import re
import subprocess
from collections import namedtuple
from itertools import product
from pathlib import Path

import pytest

from kernwright.emit.render import render
from kernwright.ir.targets import TARGETS
from kernwright.selection import load
from kernwright.toolchain.compiling import compile_cuda
from kernwright.toolchain.nvcc import find_nvcc

HERE = Path(__file__).parent
WRAPPED = re.findall(r"cudaError_t __wrap_(\w+)", (HERE / "runtime.c").read_text())
DEVICES = "sm_80", "sm_90"
FAMILIES = ["move", "product", "split_product", "map", "reduction", "stencil", "nest"]
INVALID_VALUE, BIG = 1, 2**31 - 1

# Arguments up to the workspace, and the refusal. With none, the call must launch.
OF_EVERY_FAMILY = {
    "X, R, Y, 64, W": None,
    "X, X, Y, 64, W": None,
    "X, Y, Y, 64, W": None,
    "X, R, X + 8192, 64, W": None,
    "FAR(1), FAR(2), FAR(3), 500000, FAR(4)": None,
    "X, R, Y, -8, W": "N must be from 0 to 1000000",
    "X, R, Y, 1000008, W": "N must be from 0 to 1000000",
    "X, R, Y, INT64_MIN, W": "N must be from 0 to 1000000",
    "X, R, Y, (1L << 32) + 64, W": "N must be from 0 to 1000000",
    "X, R, Y, 60, W": "N must be a multiple of 8",
    "FAR(1), FAR(2), FAR(3), 1000000, FAR(4)": "x is over 2^40 bytes",
    "NULL, R, Y, 64, W": "x is null or not 16-byte aligned",
    "X, R + 2, Y, 64, W": "r is null or not 16-byte aligned",
    "X, R, NULL, 64, W": "y is null or not 16-byte aligned",
    "X, R, Y + 8, 64, W": "y is null or not 16-byte aligned",
    "X, R, X, 64, W": "y overlaps x",
    "X, R, X + 8176, 64, W": "y overlaps x",
    "X, R, X - 8176, 64, W": "y overlaps x",
    "X, R, R + 16, 64, W": "y overlaps r without being the same pointer",
}
CALLS = {f"{name}, {arguments}": reason for name in FAMILIES for arguments, reason in OF_EVERY_FAMILY.items()} | {
    "product, X, R, Y, 64, NULL": None,
    "split_product, X, R, Y, 64, NULL": "the workspace is null or not 16-byte aligned",
    "split_product, X, R, Y, 64, W + 8": "the workspace is null or not 16-byte aligned",
    "split_product, X, R, Y, 64, X - 16": "the workspace overlaps x",
    "split_product, X, R, Y, 64, R": "the workspace overlaps r",
    "split_product, X, R, Y, 64, Y + 8176": "the workspace overlaps y",
    "crop, X, Y, 64, 8, 1, NULL": None,
    "crop, X, Y, 64, 9, 1, NULL": "x[i + start] reads outside x",
    "crop, X, Y, 7, 0, 1, NULL": "an extent of y, (N - 8) // parts, is negative",
    "crop, X, Y, 64, 0, 0, NULL": "the divisor in (N - 8) // parts is not positive",
    "scan, Y, 9, 8, NULL": None,
    "scan, Y, 9, 9, NULL": "y[t + 1, j] writes outside y",
    "fill_then_add, Y, 64, 64, NULL": None,
    "fill_then_add, Y, 64, 63, NULL": "y[i] is read before it is written",
    "by_way_of_a_buffer, X, Y, 8, 8, 3, 1, W": None,
    "by_way_of_a_buffer, NULL, Y, 8, 0, 2, 1, W": None,
    "by_way_of_a_buffer, X, Y, 8, 0, 3, 1, W": "x[i + j + k] reads outside x",
    "by_way_of_a_buffer, X, Y, 8, 8, 1, 1, W": "a range, K - 2, is negative",
    "by_way_of_a_buffer, X, Y, 8, 8, 3, 0, W": "a stride of x, pitch - 1, is negative",
    "by_way_of_a_buffer, X, FAR(1), 1 << 20, 8, 3, 1, FAR(2)": "t is over 2^40 bytes",
    "strided, Y + 1, 2, 2, 2, 9, NULL": None,
    "strided, Y, 2, 2, 2, 7, NULL": "elements of y share addresses",
    f"strided, Y, 4095, 1, 1, {BIG}, NULL": "y is over 2^40 bytes",
    f"strided, Y, {BIG}, {BIG}, {BIG}, 8, NULL": "A * B * C % 4096 is too large",
    "many, FAR(1), FAR(2), FAR(3), 1 << 29, NULL": "a launch would have over 2^31 - 1 blocks",
    "turn, Y, 64, 0, W": None,
    f"turn, Y, {BIG}, {BIG - 3}, W": "the workspace would be too large",
    "gram, FAR(1), FAR(2), 1 << 17, 8, FAR(3)": None,
    "row_sums, NULL, Y, 4, 0, W": None,
    "row_sums, X, Y, 4, 64, NULL": None,
    "row_sums, X, Y, 4, 64, W + 8": "the workspace is not 16-byte aligned",
    f"crowded, Y, {'R, ' * 15}Y, NULL": None,
    f"crowded, Y + 16, {'R, ' * 15}Y, NULL": "y overlaps another argument",
    f"crowded, X, Y, {'R, ' * 14}Y, NULL": "y overlaps another argument",
    f"crowded, X, {'R, ' * 14}Y - 16, Y, NULL": "y overlaps another argument",
    "both, NULL, Y, 0, 64, NULL": None,
    "both, Y, Y, 64, 64, NULL": "y overlaps r",
}
EMPTY = [f"{name}, {pointers}, 0, NULL" for name in FAMILIES for pointers in ("NULL, NULL, NULL", "X + 1, X, X")]
EMPTY += ["crop, X, NULL, 8, 99, 1, NULL", "turn, NULL, 9, 9, NULL", "row_sums, NULL, NULL, 0, 64, NULL"]
EMPTY += ["both, NULL, NULL, 0, 0, NULL", "scan, NULL, 0, 0, NULL"]

LADDER = ["INT64_MIN", -1, 0, 1, 5, 64, 2**20, 2**29, 2**30, 2**30 + 2**29, BIG, 2**32, "INT64_MAX"]
SIZES = [f"split_product, {n}" for n in LADDER]
SIZES += [f"{name}, {a}, {b}" for name in ("turn", "gram", "row_sums") for a, b in product(LADDER, LADDER)]

Outcome = namedtuple("Outcome", "status launches is_on_the_stream is_untouched refusal")


@pytest.fixture(scope="module")
def module():
    return load([HERE / "launchers.yaml"])[0]


@pytest.fixture(scope="module")
def compiled(module):
    """No kernel runs here, so PTX will do. An integer that overflows ends the program."""
    flags = ["-gencode=arch=compute_80,code=compute_80", "-Xcompiler=-fsanitize=undefined,-fno-sanitize-recover"]
    return compile_cuda("launchers", render(module).cuda, flags)


@pytest.fixture(scope="module")
def run(module, compiled, tmp_path_factory):
    folder, nvcc = tmp_path_factory.mktemp("c"), find_nvcc()
    (folder / "launchers.h").write_text(render(module).header)
    lines = [f"CALL({each})" for each in (*CALLS, *EMPTY)] + [f"SIZE({each})" for each in SIZES]
    (folder / "calls.inc").write_text("\n".join(lines) + "\n")
    nvcc.run("-c", str(HERE / "runtime.c"), folder=folder)

    def run(name):
        strictly = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        subprocess.run([*strictly, "-I.", "-c", HERE / f"{name}.c"], cwd=folder, check=True)
        linking = ["--no-device-link", "-Xcompiler=-fsanitize=undefined", *(f"-Xlinker=--wrap={f}" for f in WRAPPED)]
        nvcc.run(f"{name}.o", "runtime.o", str(compiled.object), *linking, "-o", name, folder=folder)
        return subprocess.check_output(folder / name, text=True).splitlines()

    return run


@pytest.fixture(scope="module")
def printed(run):
    """The line for each device and call."""
    return dict(zip(product(DEVICES, [*CALLS, *EMPTY, *SIZES]), run("calls"), strict=True))


def outcomes(printed, call):
    for device in DEVICES:
        *numbers, refusal = printed[device, call].split("|")
        yield Outcome(*map(int, numbers), refusal or None)


@pytest.mark.parametrize("call", [call for call, reason in CALLS.items() if reason])
def test_a_refusal_launches_nothing_and_touches_nothing(printed, call):
    assert set(outcomes(printed, call)) == {Outcome(INVALID_VALUE, 0, True, True, CALLS[call])}


@pytest.mark.parametrize("call", [call for call, reason in CALLS.items() if not reason])
def test_sound_arguments_are_launched_on_the_stream(printed, call):
    for outcome in outcomes(printed, call):
        assert outcome.launches > 0 and outcome._replace(launches=1) == Outcome(0, 1, True, True, None)


@pytest.mark.parametrize("call", EMPTY)
def test_with_every_output_empty_it_succeeds_and_does_nothing(printed, call):
    assert set(outcomes(printed, call)) == {Outcome(0, 0, True, True, None)}


def test_every_kind_of_refusal_is_tried(module):
    def kinds(reasons):
        """Each one's words, less the spec's names."""
        words = (re.findall(r"\b(?!start|parts|pitch|steps)[a-z]{2,}\b", reason) for reason in reasons if reason)
        return set(map(" ".join, words))

    assert kinds(re.findall(r'return "(.*)";', render(module).cuda)) == kinds(CALLS.values())


def test_the_families_are_what_their_names_say(module):
    plans = {plan.kernel.name: plan.on(TARGETS["sm_90"]) for plan in module.plans}
    templates = [plans[name].launches({"N": 64})[0][1].template.split(".")[0] for name in FAMILIES]
    assert " ".join(templates) == (
        "transpose/patches gemm/wgmma gemm/wgmma elementwise/map reduce/reduce stencil/stencil loops/nest"
    )


def test_the_workspace_is_the_same_on_each_device_and_never_falls_at_any_size(printed):
    on_a100, on_h100 = ({call: int(printed[device, call]) for call in SIZES} for device in DEVICES)
    assert on_a100 == on_h100
    rows = [[f"split_product, {n}" for n in LADDER]]
    for name, fixed in product(("turn", "gram", "row_sums"), LADDER):
        rows += [[f"{name}, {fixed}, {n}" for n in LADDER], [f"{name}, {n}, {fixed}" for n in LADDER]]
    for row in ([on_a100[call] for call in row] for row in rows):
        assert row == sorted(row)
    assert (on_a100["turn, 5, 0"], on_a100[f"turn, {BIG}, 0"]) == (112, 2**63 - 1)


def test_threads_that_change_devices_each_get_their_devices_kernel(module, run):
    (plan,) = (plan for plan in module.plans if plan.kernel.name == "product")
    variants = [plan.on(TARGETS[device]).launches({"N": 4096})[0][1] for device in DEVICES]
    assert 48 * 1024 < variants[0].shared_bytes < variants[1].shared_bytes
    # Only the second device's launch is dependent.
    expected = {f"{n} 0 1 {n} {each.threads} {each.shared_bytes} 1" for n, each in enumerate(variants)}
    assert set(run("threads")) == expected


def symbols(compiled, types):
    lines = subprocess.check_output(["nm", "--demangle", "--format=sysv", compiled.object], text=True).splitlines()
    rows = [[field.strip() for field in line.rsplit("|", 6)] for line in lines if "|" in line]
    return {row[0]: row[3] for row in rows if row[2] in types}


def test_a_launcher_calls_nothing_that_allocates_synchronises_prints_or_exits(compiled):
    of_the_compilers = r"__(cuda[A-Z]|cxa_guard|ubsan|stack_chk|tls|gxx)|_Unwind|_GLOBAL|atexit|cudaLaunchKernel$"
    called = {name for name in symbols(compiled, "U") if not re.match(of_the_compilers, name)}
    assert "cudaLaunchKernelExC" in called and called <= {*WRAPPED, "memset", "memcpy"}


def test_threads_share_no_variable_but_a_constant_that_is_made_once(compiled):
    own = {name: kind for name, kind in symbols(compiled, "bBdDuV").items() if "kernwright::" in name}
    shared = {name.rsplit("::", 1)[1] for name, kind in own.items() if kind != "TLS" and "__device_stub" not in name}
    assert shared == {"encode"}
