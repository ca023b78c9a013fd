"""The peers that call a library's own `argmax`, `topk`, `cumsum` and `softmax`. NumPy stands in for JAX."""

from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from bench.report.stepped_peers import source_for
from bench.report.workloads import read_workloads
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.numbers import numpy_dtype
from kernwright.checking.reference import grid
from support import ROOT

SIZES = {"greedy_token": {"B": 2}, "sample_top_k": {"B": 2}, "route": {"T": 9}, "running_total_i32": {"N": 99}}
SIZES |= {"running_rows": {"M": 1}, "masked_softmax": {"B": 3}, "keep_top_k": {"B": 2}}
JNP = SimpleNamespace(**vars(np), bfloat16=ml_dtypes.bfloat16)


def softmax(x, axis):
    x = x.astype(np.float32)
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def top_k(x, count):
    return None, np.argsort(-x, kind="stable")[..., :count]


@pytest.fixture(scope="module")
def workloads():
    return {each.plan.kernel.name: each for each in read_workloads([ROOT / "bench/workloads/indexing.yaml"]).values()}


@pytest.mark.parametrize("library", ["jax", "torch"])
@pytest.mark.parametrize("name", SIZES)
def test_the_peer_agrees_with_the_reference(workloads, name, library):
    names = {"jnp": JNP, "nn": SimpleNamespace(softmax=softmax), "lax": SimpleNamespace(top_k=top_k), "device": "cpu"}
    torch = names["torch"] = pytest.importorskip("torch") if library == "torch" else None
    plan, sizes = workloads[name].plan, SIZES[name]
    inputs = Inputs(plan.kernel, sizes, Recipe("random", is_positive=True, scale=0.5))
    source = source_for(replace(workloads[name], sizes=sizes), inputs.scalars, library)
    exec(source.text, names)
    if torch and any(tensor.dtype.bytes == 2 for tensor in source.inputs):
        pytest.skip("NumPy's bf16 is not PyTorch's")
    arrays = [np.resize(inputs.bits[t.name], t.span_at(sizes)).view(numpy_dtype(t.dtype)) for t in source.inputs]
    for tensor, got in zip(
        source.outputs, names["peer"](*map(torch.tensor if torch else np.array, arrays)), strict=True
    ):
        shape = tensor.shape_at(sizes)
        assert (
            inputs.reference(whole=True)
            .at(tensor.name, grid(shape))
            .holds(np.asarray(got).astype(float).reshape(shape))
            .all()
        )
