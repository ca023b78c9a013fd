"""The stencils' peers against the reference, on the workloads with small extents."""

import re

import numpy as np
import pytest
import yaml

from bench.report import stencil_peers
from bench.report.stepped_peers import source_for
from bench.report.workloads import read_workloads
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.loop_inputs import LoopInputs
from kernwright.checking.reference import grid
from support import ROOT

torch = pytest.importorskip("torch")

SMALL = {"56": "6", "112": "12", "224": "24", "4096": "20", "4097": "21", "128": "2", "100": "3", "16": "2"}


@pytest.mark.parametrize("name", stencil_peers.EAGER)
def test_the_peer_agrees_with_the_reference(tmp_path, name):
    specs = (yaml.safe_load(path.read_text())["kernels"] for path in (ROOT / "bench/workloads").glob("*.yaml"))
    text = yaml.safe_dump({"kernels": {name: next(spec[name] for spec in specs if name in spec)}}, sort_keys=False)
    small = re.sub(r"(?<![\w.])\d\d+\b(?<!15)(?<!31)", lambda number: SMALL.get(number[0], "18"), text)
    (tmp_path / "spec.yaml").write_text(small)
    (workload,) = read_workloads([tmp_path / "spec.yaml"]).values()
    inputs = (LoopInputs if workload.plan.kernel.program else Inputs)(
        workload.plan.kernel, workload.sizes, Recipe("random")
    )
    source = source_for(workload, inputs.scalars, "torch")
    exec(source.text, names := {"torch": torch, "F": torch.nn.functional})

    def given(tensor):
        bits = np.resize(inputs.bits[tensor.name], tensor.span_at(workload.sizes))
        return torch.from_numpy(bits.view(np.uint8)).view(getattr(torch, tensor.dtype.numpy))

    for tensor, got in zip(source.outputs, names["peer"](*map(given, source.inputs)), strict=True):
        wanted = inputs.reference(whole=True).at(tensor.name, grid(tensor.shape_at(workload.sizes))).low.ravel()
        np.testing.assert_allclose(got.double().numpy(), wanted, rtol=0.03, atol=0.03 * np.abs(wanted).mean())
