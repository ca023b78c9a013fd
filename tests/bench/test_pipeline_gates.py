"""The pipeline workloads that come nearest to a gate. These are counts, not timings."""

from bench.gates import gates
from kernwright.ir.targets import TARGETS
from kernwright.measuring.profile import profile_modules
from kernwright.selection import load
from support import ROOT

NAMES = ("bias_gelu", "blur_5x5", "heat_3d", "largest_magnitude", "softmax_32768")


def test_each_launch_meets_every_gate():
    modules = load([ROOT / "bench/workloads/pipelines.yaml"], names=NAMES)
    found = profile_modules(modules, (TARGETS["sm_90"],), {}, lambda share: None)
    assert len(found) == len(NAMES) + 1
    assert [(each.plan.kernel.name, str(gate)) for each in found for gate in gates(each) if not gate.holds] == []
