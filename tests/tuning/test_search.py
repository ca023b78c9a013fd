"""The search, on a timer whose times are made up; and once on the mock driver."""

import json
import os
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import yaml

from kernwright.commands import tune
from kernwright.errors import KernwrightError
from kernwright.ir.targets import TARGETS
from kernwright.selection import load
from kernwright.toolchain.nvcc import Nvcc
from kernwright.toolchain.parallel import Background
from kernwright.tuning.search import Tuner
from kernwright.tuning.specs import TunedSpecs
from kernwright.tuning.timers import Outcome
from support import ROOT, kernels, kernwright

SPEC = kernels("""
    turn:
      sizes: {M: {typical: [512, 4096]}}
      inputs: {x: "f32[M, 1024]"}
      perm: [1, 0]
    other: {inputs: {x: "f16[512, 768]"}, perm: [1, 0]}
""")


def tile_of(module, chip, sizes=None):
    (plan, *_) = module.plans
    return tuple(plan.on(chip).launches(sizes or plan.kernel.typical_sizes[0])[0][1].pins["tile"])


class FakeTimer:
    """Each schedule of a kernel and size is quicker than the one before, down to the third."""

    is_usable = True

    def __init__(self, arch="sm_80", times=(9, 8, 5)):
        self.chip, self.identity, self.times = TARGETS[arch], arch, times
        self.order, self.measured, self.verified, self.compilers = {}, [], [], set()

    def compile(self, module):
        self.compilers.add(threading.current_thread())

    def measure(self, module, sizes):
        tiles = self.order.setdefault((module.plans[0].kernel.name, *sizes.values()), [])
        tiles.append(tile_of(module, self.chip, sizes))
        self.measured.append(module.plans[0].kernel.name)
        result = self.times[len(tiles) - 1] if len(tiles) <= len(self.times) else 10
        if isinstance(result, BaseException):
            raise result
        return result if isinstance(result, Outcome) else Outcome("passed", seconds=result * 1e-6)

    def verify(self, module):
        self.verified.append(tile_of(module, self.chip))
        return Outcome("passed")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.yaml").write_text(SPEC)


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNWRIGHT_CACHE", str(tmp_path / "cache"))

    def run(timer, *arguments):
        monkeypatch.setattr(tune, "open_timer", lambda supplied: timer)
        return kernwright("tune", "ops.yaml", *arguments)

    return run


def shipped(arch, m):
    return tile_of(load([Path("ops.yaml")], warn=pytest.fail)[0], TARGETS[arch], {"M": m})


def entries(name="turn"):
    return yaml.safe_load(Path("ops.tuned.yaml").read_text())["kernels"][name]["schedule"]


def test_the_quickest_is_what_ships_for_each_size_and_only_on_that_target(tuned):
    before, timer = shipped("sm_80", 512), FakeTimer("sm_90")
    result = tuned(timer, "--json", "t.json")
    assert result.exit_code == 0 and "1.80" in result.stdout and "wrote ops.tuned.yaml" in result.stdout
    assert [shipped("sm_90", m) for m in (512, 4096)] == [timer.order["turn", m][2] for m in (512, 4096)]
    assert shipped("sm_80", 512) == before != shipped("sm_90", 512)
    assert all(len(set(tiles)) == len(tiles) > 3 for tiles in timer.order.values())
    assert len(timer.verified) == 3 and threading.current_thread() not in timer.compilers
    first = json.loads(Path("t.json").read_text())[0]
    assert (first["untuned_seconds"], first["best_seconds"]) == pytest.approx((9e-6, 5e-6))


def test_supplied_arrays_reach_the_timer_and_give_the_sizes(tmp_path, monkeypatch):
    timer, given = FakeTimer(), []
    monkeypatch.setenv("KERNWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tune, "open_timer", lambda supplied: given.append(supplied) or timer)
    np.savez("in.npz", x=np.full((512, 1024), 7))
    assert kernwright("tune", "ops.yaml", "--kernel", "turn", "--in", "in.npz").exit_code == 0
    assert [*timer.order] == [("turn", 512)] and (given[0].found["x"] == 7).all()


def test_other_targets_sizes_and_kernels_keep_their_entries(tuned):
    tuned(FakeTimer("sm_90"))
    earlier = entries(), entries("other")
    tuned(FakeTimer("sm_86", (9, 2)), "--kernel", "turn", "--size", "M=512")
    assert (entries()[1:], entries("other")) == earlier and entries()[0]["when"] == {"arch": "sm_80", "M": 512}


def test_a_changed_kernel_loses_its_old_entries(tuned):
    tuned(FakeTimer("sm_90"))
    Path("ops.yaml").write_text(SPEC.replace("f32", "f64"))
    tuned(FakeTimer("sm_80"))
    assert {each["when"]["arch"] for each in entries()} == {"sm_80"} and len(entries("other")) == 2


def test_a_gain_within_the_noise_leaves_the_planner_its_choice(tuned):
    tuned(FakeTimer(times=(9, 8.95)), "--kernel", "other")
    assert entries("other") == [{"when": {"arch": "sm_80"}}]


def test_pins_are_kept_and_not_searched(tuned):
    Path("ops.yaml").write_text(SPEC.replace("perm: [1, 0]}", "perm: [1, 0], schedule: {tile: [8, 8]}}"))
    tuned(timer := FakeTimer(), "--kernel", "other")
    assert set(timer.order["other",]) == {(8, 8)} and "tile" not in entries("other")[0]


def test_a_wrong_candidate_is_reported_and_never_chosen(tuned):
    timer = FakeTimer(times=(9, Outcome("failed", "3 elements are wrong"), 5, 7))
    timer.verify = lambda module: Outcome(
        "failed" if tile_of(module, timer.chip) == timer.order["turn", 512][2] else "passed"
    )
    result = tuned(timer, "--size", "M=512", "--kernel", "turn")
    assert result.exit_code == 1 and "failed: 3 elements are wrong" in result.stdout and "2 of" in result.stderr
    assert shipped("sm_80", 512) == timer.order["turn", 512][3]


def test_a_candidate_that_does_not_compile_costs_only_itself(tuned):
    timer = FakeTimer()

    def refuse_the_untiled(module):
        if tile_of(module, timer.chip) == (1, 1):
            raise KernwrightError("nvcc failed")

    timer.compile = refuse_the_untiled
    assert "nvcc failed" in tuned(timer, "--kernel", "other").stdout
    assert tuple(entries("other")[0]["tile"]) == timer.order["other",][2]


def test_it_resumes_after_an_interruption_and_times_nothing_twice(tuned):
    result = tuned(FakeTimer(times=(9, 5, KeyboardInterrupt())), "--kernel", "other")
    assert "the same command goes on" in result.stderr and not Path("ops.tuned.yaml").exists()
    assert "1.80" in tuned(rest := FakeTimer(times=()), "--kernel", "other").stdout
    written = Path("ops.tuned.yaml").read_bytes()
    tuned(again := FakeTimer(), "--kernel", "other")
    assert again.measured == again.verified == [] and Path("ops.tuned.yaml").read_bytes() == written
    tuned(fresh := FakeTimer(), "--kernel", "other", "--fresh")
    assert len(fresh.measured) == len(rest.measured) + 2


def test_a_candidate_that_faults_the_gpu_is_not_run_again(tuned):
    class Faulting(FakeTimer):
        is_usable = property(lambda self: len(self.measured) < 2)

    first = Faulting(times=(9, Outcome("failed", "illegal address")))
    assert "run this again" in tuned(first, "--kernel", "other").stderr
    tuned(second := FakeTimer(times=(3,)), "--kernel", "other")
    assert not set(first.order["other",]) & set(second.order["other",])
    assert tuple(entries("other")[0]["tile"]) == second.order["other",][0]


def within(budget, timer):
    """Each timing takes a second of the budget."""
    specs, shares = TunedSpecs([Path("ops.yaml")], (), (), {}), []
    searches = specs.searches(timer.chip)
    for search in Tuner(timer, is_fresh=True, clock=lambda: 100 * len(timer.measured)).run(
        searches, 100 * budget, shares.append
    ):
        specs.save(search)
    assert shares == sorted(shares) and shares[-1] == 1
    return searches


@pytest.mark.usefixtures("tuned")
def test_a_short_budget_is_shared_and_keeps_the_best_so_far():
    searches = within(9, timer := FakeTimer())
    assert timer.measured[:3] == ["turn", "turn", "other"] and len(timer.measured) == 9
    assert not any(search.is_complete for search in searches) and shipped("sm_80", 512) == timer.order["turn", 512][2]


@pytest.mark.long
def test_a_short_budget_never_drops_an_earlier_result(tuned):
    tuned(FakeTimer())
    written, best = Path("ops.tuned.yaml").read_bytes(), shipped("sm_80", 512)
    within(3, FakeTimer())
    assert Path("ops.tuned.yaml").read_bytes() == written
    within(6, timer := FakeTimer())
    assert timer.order["turn", 512][1] == best and Path("ops.tuned.yaml").read_bytes() == written


@pytest.mark.parametrize(
    ("arch", "arguments", "status", "message"),
    [
        ("sm_80", ["--size", "M=17"], 2, "17 is not a typical M of turn"),
        ("sm_80", ["--arch", "sm_90"], 3, "add sm_80 to its `arch`"),
    ],
)
def test_refusals(tuned, arch, arguments, status, message):
    result = tuned(FakeTimer(arch), *arguments)
    assert result.exit_code == status and message in result.stderr


@pytest.mark.parametrize("text", ["format: 2\nkernels: {}\n", "<<<<<<< HEAD\nformat: 1\n"])
def test_a_file_that_cannot_be_read_is_not_overwritten(tuned, text):
    Path("ops.tuned.yaml").write_text(text)
    assert tuned(FakeTimer()).exit_code == 2 and Path("ops.tuned.yaml").read_text() == text


def test_a_compiler_that_hangs_is_killed_with_its_children(tmp_path):
    with Background(1) as compilers:
        future = compilers.submit(
            Nvcc(Path("/bin/sh"), "", "").run, "-c", "sleep 600 & touch started; wait", folder=tmp_path
        )
        while not Path("started").exists():
            time.sleep(0.01)
    assert isinstance(future.exception(), KernwrightError)  # It has ended, so no child holds its output open.


@pytest.mark.skipif(not find_spec("pycuda"), reason="needs PyCUDA: run `make pycuda`")
@pytest.mark.long
def test_on_the_mock_driver_a_candidate_is_checked_before_it_is_timed():
    Path("ops.yaml").write_text(
        kernels('k: {inputs: {x: "f32[8, 8]"}, outputs: {y: "f32[8, 8]"}, compute: "y[j, i] = x[i, j] + 1"}')
    )

    def outcomes(**variables):
        command = [sys.executable, ROOT / "tests/devices/mock_driver.py", "kernwright", "tune", "ops.yaml"]
        command += ["--fresh", "--json", "t.json"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        candidates = json.loads(Path("t.json").read_text())[0]["candidates"]
        return done.returncode, {(each["status"], each["seconds"] and round(each["seconds"], 9)) for each in candidates}

    assert outcomes(MOCK_FAULT="+ 1.0~+ 2.0") == (1, {("failed", None)}) and not Path("ops.tuned.yaml").exists()
    assert outcomes() == (0, {("passed", 4e-6)}) and entries("k") == [{"when": {"arch": "sm_80"}}]
