"""From sm_90, a launch may start before the previous kernel has ended."""

import re

import numpy as np
import pytest

from kernwright.checking.reports import verdict
from kernwright.devices.cpu import CpuDevice
from kernwright.devices.recording import Recording
from kernwright.errors import MissingToolError
from kernwright.ir.targets import HOPPER
from kernwright.toolchain.sass import read_sass
from support import Built, Saboteur, kernels, on_device, watchful_cpu

TENSORS = 'arch: [sm_80, sm_90], inputs: {x: {type: "f16[128, 128]", outside: 0}}, outputs: {y: "f16[128, 128]"}'
NEST = r"for i in range(128):\n  for j in range(i + 1):\n    y[i, j] = x[j, i] + 1"
FAMILIES = {
    "map": "y[i, j] = sin(x[i, j])",  # Which reads a table of CUDA's own.
    "reduction": "y[i, j] = x[i, j] / sum(x[i, k] * x[i, k])",
    "stencil": "y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j + 1]",
    "move": "y[i, j] = x[j, i]",
    "product": "y[i, j] = sum(x[i, k] * x[j, k])",
    "single": "y[i, j] = sum(f32(x[i, k]) * f32(x[j, k]))",
    "nest": NEST,
}
INDEX = "floor(x[i, 0])"
MORE_FAMILIES = {
    "gather": f"y[i, j] = x[{INDEX}, j]",
    "scatter": f"y[{INDEX} + i, j] = x[i, j]",
    "segments": "n[i] = i32(x[i, 0]); y[i, j] = sum(where(n[i] <= k < n[i] + 9, x[k, j], 0))",
    "scan": "y[i, j] = cumsum(x[i, j], j)",
    "ranking": "y[i, j] = argtopk(x[i, k], j)",
    "attention": "p[i, u] = softmax(sum(x[i, e] * x[u, e]), u); y[i, j] = sum(f16(p[i, u]) * x[u, j])",
    "experts": f"y[i, j] = sum(x[i, k] * x[{INDEX} + j, k])",
}
WAIT = r"wait_for_previous_kernel\(\);"
# Each is a kernel, a pattern in its text, what replaces that, and the report.
FAULTS = {
    "no_wait": (FAMILIES["move"], WAIT, "", "before griddepcontrol.wait"),
    "one_warp_waits": (FAMILIES["move"], WAIT, r"if (threadIdx.x < 32) \g<0>", "before griddepcontrol.wait"),
    "early_exit": (
        FAMILIES["move"],
        WAIT,
        r"if (blockIdx.x == 0) return; \g<0>",
        "exit before the previous kernel ends",
    ),
    "constant_loads": (NEST, "after_wait", "", "by ld.global.nc"),
}
_GLOBAL_ACCESS = re.compile(r"LDG|STG|LD|ST|LDGSTS|ATOMG?|REDG?|UTMA(LDG|STG|PF|REDG)|UBLK\w+")


def spec(statements):
    return kernels("".join(f'{name}: {{{TENSORS}, compute: "{text}"}}\n' for name, text in statements.items()))


def with_faults(source):
    for name, (_, pattern, new, _) in FAULTS.items():
        own = re.search(rf"(?s)namespace {name}_impl.*namespace {name}_impl", source)[0]
        assert re.search(pattern, own)
        source = source.replace(own, re.sub(pattern, new, own))
    return source


BUILT = Built(spec(FAMILIES), watchful_cpu("sm_90"))
MORE = Built(spec(MORE_FAMILIES), watchful_cpu("sm_90"))
FAULTY = Built(spec({name: each[0] for name, each in FAULTS.items()}), Saboteur("sm_90", with_faults))


def dependent(compiled, name):
    """Whether each launch is, on an H100."""
    device = CpuDevice(HOPPER)
    recording, arrays = Recording(compiled, HOPPER, device.memory), [np.zeros((128, 128), np.float16) for _ in "xy"]
    with recording.capture() as launches, on_device(device.memory, [*arrays, np.zeros(2**20, np.uint8), 0]) as values:
        assert recording.library[name](*map(np.ctypeslib.c_intp, values)) == 0
    return {launch.is_dependent for launch in launches}


@pytest.mark.parametrize("name", [*FAMILIES, *(pytest.param(name, marks=pytest.mark.long) for name in MORE_FAMILIES)])
def test_every_family_starts_early_and_waits(name):
    built = BUILT if name in FAMILIES else MORE
    assert dependent(built.compiled, name) == {True}
    assert built.run(name, x=np.full((128, 128), 60000)).shape == (128, 128)  # A hazard would raise an error.


def test_an_older_image_has_no_wait_so_it_never_starts_early_even_on_hopper():
    compiled = Built(spec({"move": FAMILIES["move"]})).compiled
    assert "griddepcontrol" not in compiled.ptx
    assert dependent(compiled, "move") == {False}


def test_ptxas_moves_no_global_access_above_the_wait():
    try:
        listings = [sass.opcodes for sass in read_sass(BUILT.compiled).values() if "ACQBULK" in sass.opcodes]
    except MissingToolError as error:
        pytest.skip(str(error))
    assert len(listings) == sum(len(plan.on(HOPPER).all_launches) for plan in BUILT.module.plans)
    for opcodes in listings:
        accesses = [number for number, opcode in enumerate(opcodes) if _GLOBAL_ACCESS.fullmatch(opcode)]
        assert opcodes.index("ACQBULK") < min(accesses)
        assert opcodes.index("ACQBULK") < opcodes.index("PREEXIT")


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name):
    results = FAULTY.check(name)
    assert verdict(results) == "failed"
    assert any(FAULTS[name][3] in result.detail for result in results), {result.detail for result in results}
