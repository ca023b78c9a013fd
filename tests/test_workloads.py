"""What must hold of every example and workload. Planning them is slow, so each file is planned once."""

import os
import subprocess
import sys
from collections import defaultdict
from contextlib import nullcontext, suppress
from itertools import product

import pytest

from bench.report.peer_source import PeerSource
from bench.report.workloads import NotApplicableError, read_workloads
from helper_use import assert_holds_just_what_it_uses
from support import ROOT

WORKLOADS = sorted(ROOT.glob("bench/workloads/*.yaml"))


@pytest.fixture(scope="module", params=[*sorted(ROOT.glob("configs/**/*.yaml")), *WORKLOADS], ids=lambda p: p.stem)
def workloads(request):
    return list(read_workloads([request.param]).values())


def test_each_holds_just_the_helpers_that_it_uses(workloads):
    for workload in {each.plan.kernel.name: each for each in workloads}.values():
        assert_holds_just_what_it_uses(workload.module)


def test_every_transposition_and_product_has_a_peer_and_the_rest_may_say_why_not(workloads):
    for workload, library in product(workloads, ["torch", "jax"]):
        is_needed = workload.spec in WORKLOADS and workload.part in ("transposes", "gemms")
        with nullcontext() if is_needed else suppress(NotApplicableError):
            assert PeerSource(workload, defaultdict(float), library).text.startswith("def peer(")


@pytest.mark.parametrize(
    "specs",
    [
        [ROOT / "bench/workloads" / f"{name}.yaml" for name in ("indexing", "loops")],
        pytest.param(WORKLOADS, marks=pytest.mark.long),
    ],
    ids=["some", "all"],
)
def test_the_bytes_do_not_depend_on_the_process(specs, tmp_path):
    for seed in "12":
        command = [sys.executable, "-m", "kernwright", "generate", *specs, "-o", tmp_path / seed]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True, capture_output=True)
    assert subprocess.run(["diff", "-r", tmp_path / "1", tmp_path / "2"]).returncode == 0
