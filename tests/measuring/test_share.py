"""A count over `share` must be near that of the whole launch, whose blocks are far from alike."""

from pathlib import Path

import pytest
import yaml

from kernwright.checking import sampling
from kernwright.checking.cases import Case
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.trial import placed
from kernwright.devices.cpu import CpuDevice
from kernwright.ir.targets import TARGETS
from kernwright.measuring import samples
from kernwright.measuring.profile import profile
from kernwright.ptx.counters import Counters
from support import Built

KERNELS = yaml.safe_load(Path(__file__).with_name("ragged.yaml").read_text())["kernels"]
FEW = ["pitched", "one_row_over"]


def totals(counters, share=1):
    loads, stores = counters.loads.bytes + counters.bulk_loads.bytes, counters.stores.bytes + counters.bulk_stores.bytes
    return {"instructions": counters.warp_instructions / share, "loads": loads / share, "stores": stores / share}


def whole_launches(built, plan):
    """On as many SMs as the chip has."""
    counted, target = [], built.device.target
    device = CpuDevice(target, lambda launch: counted.append(Counters()) or counted[-1:])
    device.sms, library = target.sms, device.load(built.compiled)
    inputs = Inputs(plan.kernel, {}, Recipe("random", is_positive=True))
    with placed(plan.on(target), Case({}, "whole"), inputs, device, library) as (_, arguments, workspace):
        library.run(plan.kernel, arguments, workspace)
    return counted


def at_most_two(step, variant, sizes):
    return min(variant.tiling.blocks.evaluate(sizes), 2)


@pytest.mark.parametrize(
    ("arch", "names"),
    [("sm_90", FEW), *(pytest.param(arch, KERNELS, marks=pytest.mark.long) for arch in ("sm_80", "sm_90"))],
)
def test_a_sample_stands_for_its_launch(arch, names, monkeypatch):
    spec = yaml.dump({"kernels": {name: KERNELS[name] for name in names}}, sort_keys=False)
    built = Built(spec, CpuDevice(TARGETS[arch]))
    for plan in built.module.plans:
        wholes = whole_launches(built, plan)
        # Where blocks are costly, only two may be affordable.
        for affordable, tolerance in [(sampling.affordable, 0.06), (at_most_two, 0.12)]:
            monkeypatch.setattr(samples, "affordable", affordable)
            for each, whole in zip(profile(plan, {}, TARGETS[arch], built.compiled), wholes, strict=True):
                estimate = totals(each.counters, each.as_json()["share"])
                assert estimate == pytest.approx(totals(whole), rel=tolerance), plan.kernel.name
                assert each.share < 0.5 or plan.kernel.name not in FEW
