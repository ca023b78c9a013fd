"""A pretrained model's weights, quantised by one of our kernels and multiplied by another, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

from support import Built, kernels, watchful_cpu

pytestmark = pytest.mark.long

MODEL, WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct", "model.layers.0.mlp.down_proj.weight"
SPEC = kernels("""
    to_int4:
      inputs: {w: "bf16[576, 1536]"}
      outputs: {q: "i4[576, 1536]", s: "bf16[576, 12]"}
      ranges: {j: 128}
      compute: s[n, g] = max(abs(w[n, 128 * g + j])) / 7; q[n, k] = w[n, k] / s[n, k // 128]
    by_int4:
      inputs: {x: "bf16[8, 1536]", q: "i4[576, 1536]", s: "bf16[576, 12]"}
      outputs: {y: "f32[8, 576]"}
      compute: y[m, n] = sum(x[m, k] * bf16(q[n, k] * s[n, k // 128]))
    to_mxfp4:
      inputs: {w: "bf16[576, 1536]"}
      outputs: {q: "e2m1[576, 1536]", s: "e8m0[576, 48]"}
      ranges: {j: 32}
      compute: s[n, g] = max(abs(w[n, 32 * g + j])) / 6; q[n, k] = w[n, k] / s[n, k // 32]
    by_mxfp4:
      inputs: {x: "bf16[8, 1536]", q: "e2m1[576, 1536]", s: "e8m0[576, 48]"}
      outputs: {y: "f32[8, 576]"}
      compute: y[m, n] = sum(x[m, k] * bf16(q[n, k] * s[n, k // 32]))
""")


def bf16(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)


def int4(w):
    groups = w.reshape(len(w), -1, 128)
    s = bf16(np.abs(groups).max(-1, keepdims=True) / 7)
    return np.rint(groups / s).clip(-8, 7), s


def mxfp4(w):
    groups = w.reshape(len(w), -1, 32)
    s = np.exp2(np.ceil(np.log2(np.abs(groups).max(-1, keepdims=True).astype(np.float64) / 6))).astype(np.float32)
    return (groups / s).astype(ml_dtypes.float4_e2m1fn).astype(np.float32), s


@pytest.fixture(scope="module")
def w():
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as file:
        return file.get_tensor(WEIGHTS).astype(np.float32)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("quantised", [int4, mxfp4])
def test_a_quantised_layer(w, quantised, arch):
    built, (q, s) = Built(SPEC, watchful_cpu(arch)), quantised(w)
    got = built.run(f"to_{quantised.__name__}", w=w)
    np.testing.assert_array_equal(got["s"], s[..., 0])
    np.testing.assert_array_equal(got["q"], q.reshape(w.shape))

    x = bf16(np.random.default_rng(0).normal(size=(8, w.shape[1]))).astype(np.float64)
    y, weights = built.run(f"by_{quantised.__name__}", x=x, **got), bf16(q * s).reshape(w.shape)
    assert not built.plan(f"by_{quantised.__name__}").buffers
    assert (np.abs(y - x @ weights.T) <= 2.0**-19 * np.abs(x) @ np.abs(weights.T)).all()  # Its sums are in f32.
    assert np.linalg.norm(y - x @ w.T) < 0.15 * np.linalg.norm(x @ w.T)  # Four bits cost about an eighth.
