"""Arithmetic on pairs of 16-bit floats gives the bits that f32 does."""

import ml_dtypes
import numpy as np
import pytest
import yaml

from kernwright.emit.render import render
from support import Built, plan_text, watchful_cpu

VALUES = [
    "x[i] * z[i]",
    "relu(x[i] - z[i])",
    "clamp(x[i] + z[i], -0.1, limit)",
    "-abs(min(x[i] * 3, z[i]))",
    "x[i] * -8 + z[i]",
    "where((x[i] > 0) & (x[i] != z[i]), -z[i], x[i])",
    "where((x[i] <= z[i]) or not x[i] >= 1, {dtype}(x[i] + z[i]) * x[i], z[i])",
]
FORMATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def spec(dtype, values, **more):
    tensor = f"{dtype}[65536]"
    return {
        "inputs": {"x": tensor, "z": tensor, "limit": "f32"},
        "outputs": {f"y{number}": tensor for number in range(len(values))},
        "compute": "\n".join(f"y{number}[i] = {value.format(dtype=dtype)}" for number, value in enumerate(values)),
        **more,
    }


def built(arch):
    """A map that passes through the ring takes one element at a time."""
    own = {dtype + "_paired": spec(dtype, VALUES, arch=arch) for dtype in FORMATS}
    own |= {dtype + "_single": spec(dtype, VALUES, arch=arch, schedule={"stages": 3}) for dtype in FORMATS}
    return Built(yaml.safe_dump({"kernels": own}), watchful_cpu(arch))


@pytest.mark.parametrize("arch", ["sm_90", pytest.param("sm_80", marks=pytest.mark.long)])
def test_every_number_gives_the_same_bits(arch):
    both, every = built(arch), np.arange(65536, dtype=np.uint16)
    assert both.device.source(both.module).count("set_pair(y0_out") == len(FORMATS)
    others = [np.random.default_rng(0).permutation(every), every ^ 0x8000, every + 0x0401, every & 0x8000]
    for dtype, form in FORMATS.items():
        for other in others:
            arrays = {"x": every.view(form), "z": other.view(form), "limit": np.float32(2.7)}
            paired, single = (both.run(f"{dtype}_{how}", **arrays) for how in ("paired", "single"))
            for name, each in paired.items():
                np.testing.assert_array_equal(each.view(np.uint8), single[name].view(np.uint8), f"{dtype} {name}")


@pytest.mark.parametrize(
    "value",
    ["x[i] + z[i] + 1", "x[i] * 0.1", "x[i] * z[i] + 1", "x[i] * 0.5 + z[i]", "x[i] * limit", "x[i] + 2049",
     "where(x[i] + z[i] > 1, x[i], 0)", "where(x[i] > 0.1, x[i], 0)", "x[i] / z[i]"],
)  # fmt: skip
def test_what_would_round_differently_stays_in_f32(value):
    assert "set_pair" not in render(plan_text(yaml.safe_dump({"kernels": {"k": spec("f16", [value])}}))).cuda
