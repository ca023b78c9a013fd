"""The peers of the attention workloads compute what the specs say. PyTorch runs them eagerly, on the CPU."""

import re
from dataclasses import replace

import numpy as np
import pytest

from bench.report.attention_peers import BACKENDS, FLEX, AttentionSource
from bench.report.workloads import NotApplicableError, read_workloads
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.reference import grid
from kernwright.ir.targets import TARGETS
from support import ROOT

SIZES = {"B": 1, "T": 40, "U": 40, "L": 3, "P": 5}


@pytest.fixture(scope="module")
def workloads():
    found = read_workloads([ROOT / "bench/workloads/attention.yaml"]).values()
    return {x.plan.kernel.name: replace(x, sizes={name: SIZES[name] for name in x.sizes}) for x in found}


def sources(workload, scalars):
    for subject in (FLEX, *BACKENDS):
        try:
            yield AttentionSource(workload, scalars, subject)
        except NotApplicableError:
            assert subject != FLEX


@pytest.mark.long
def test_each_peer_agrees_with_the_reference(workloads):
    torch = pytest.importorskip("torch")
    for workload in workloads.values():
        sizes = workload.sizes
        inputs = Inputs(workload.plan.kernel, sizes, Recipe("random"))
        for source in sources(workload, inputs.scalars):
            names = {"torch": torch, "F": torch.nn.functional, "device": "cpu"}
            text = re.sub(r"mode='[^']*'", "backend='eager'", source.text).replace("CUDNN_ATTENTION", "MATH")
            exec(text, names)
            bits = (np.resize(inputs.bits[each.name], each.span_at(sizes)).view(np.uint8) for each in source.inputs)
            arrays = (
                torch.tensor(x).view(getattr(torch, t.dtype.numpy)) for x, t in zip(bits, source.inputs, strict=True)
            )
            for tensor, got in zip(source.outputs, names["peer"](*arrays), strict=True):
                wanted = inputs.reference(whole=True).at(tensor.name, grid(tensor.shape_at(sizes))).low.ravel()
                np.testing.assert_allclose(got.double(), wanted, rtol=0.03, atol=0.05 * np.abs(wanted).mean())


def test_the_report_does_not_hold_hoppers_kernel_to_the_bytes_of_the_portable_one(workloads):
    workload = replace(workloads["causal_attention"], sizes={"T": 8192, "U": 8192})
    ((_, variant),) = workload.plan.on(TARGETS["sm_90"]).launches(workload.sizes)
    assert variant.is_persistent and not workload.has_exact_twin(TARGETS["sm_90"])


def test_every_workload_has_a_peer_that_is_python(workloads):
    for workload in workloads.values():
        for source in sources(workload, {"scale": 0.5}):
            assert "peer" in compile(source.text, "peer", "exec").co_names
