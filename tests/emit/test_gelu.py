"""The f32 form of `gelu`, which is not CUDA's own."""

import math

import numpy as np

from kernwright.ir.functions import FUNCTIONS
from support import Built, kernels

BUILT = Built(
    kernels("""
    k:
      arch: [sm_80]
      inputs: {x: "f32[524288]"}
      outputs: {y: "f32[524288]"}
      compute: y[i] = gelu(x[i])
    """)
)
APPROXIMATIONS = (
    5 * 2.0**-23
)  # The executor rounds them to nearest; ex2 may be 2 units out, and rcp 1, which counts twice.


def test_a_dense_sweep_is_within_its_bound():
    sizes = np.concatenate([np.linspace(0, 14, 2**18 - 2**15), np.geomspace(1e-37, 3e38, 2**15)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    a = np.abs(x).astype(float)
    tail = a * np.array([math.erfc(each) for each in a / math.sqrt(2)]) / 2
    wanted, function = np.maximum(x, 0) - tail, FUNCTIONS["gelu"]
    error = np.abs(BUILT.run("k", x=x) - wanted) + APPROXIMATIONS * tail
    assert (error <= function.ulps * np.spacing(np.abs(wanted).astype(np.float32)) + function.absolute * 2.0**-23).all()
    # Small results keep their digits too, but for what the rounding of the exponent takes.
    assert (error <= (10 + a * a) * 2.0**-23 * np.abs(wanted))[a < 13].all()


def test_infinities_zeros_and_nan():
    x = np.resize(np.array([np.inf, -np.inf, 0.0, -0.0, np.nan], np.float32), 524288)
    assert [*map(str, BUILT.run("k", x=x)[:5])] == ["inf", "0.0", "0.0", "-0.0", "nan"]
