"""Which task runs when, and what a crash or a hang costs."""

import itertools
import sys
import time
from importlib.util import find_spec

import pytest

from bench.report import agenda
from bench.report.agenda import Agenda
from bench.report.models import MODELS, Model
from bench.report.records import Records
from bench.report.stages import kinds, one_of_each_kind
from bench.report.supervisor import MARKER, Supervisor
from bench.report.workloads import read_workloads
from kernwright.ir.targets import HOPPER
from support import ROOT, kernels

WORKER = f"""
import json, os, sys, time
for line in sys.stdin:
    task = json.loads(line)
    if task == "crash": os._exit(7)
    if task == "stall": time.sleep(600)
    print('noise\\n{MARKER}{{"status": "passed"}}', flush=True)
"""
TAKING_TURNS = f"""
import json, sys, time, types
from bench.report.turns import SharedGpu

launch_seconds, lock = (each.split("=")[1] for each in sys.argv[1:])
gpu = SharedGpu(int(lock), float(launch_seconds))
for line in sys.stdin:
    with gpu.guarded():
        began = time.monotonic()
        time.sleep(0.05)
        gpu.wait(types.SimpleNamespace(synchronize=lambda: time.sleep(600 * (json.loads(line) == "hang"))))
        print("{MARKER}" + json.dumps({{"status": "passed", "turn": [began, time.monotonic()]}}), flush=True)
"""
SPEC = kernels("""
    add: {each: {N: [4096, 8192]}, inputs: {x: "f32[N]"}, outputs: {y: "f32[N]"}, compute: "y[i] = x[i] + 1"}
    turn: {each: {N: [256, 512]}, inputs: {x: "f32[N, N]"}, perm: [1, 0]}
""")
ADD, LONG_ADD, TURN, LONG_TURN = "add_4096", "add_8192", "turn_256", "turn_512"
HANG = {"status": "failed", "is_fatal": True}


def supervised(command, tasks, task_seconds=600, seconds=600, workers=1):
    records, requests = {}, iter([(task, task) for task in tasks])
    supervisor = Supervisor([sys.executable, *command], time.monotonic() + seconds, launch_seconds=1)
    supervisor.run(lambda: next(requests, None), records.__setitem__, workers, task_seconds)
    return records


def test_a_crash_or_a_stall_costs_only_its_own_task():
    records = supervised(["-c", WORKER], ["a", "crash", "b", "stall", "c"], task_seconds=3)
    assert {task: record.get("detail", record["status"]) for task, record in records.items()} == {
        "a": "passed",
        "crash": "the worker ended with status 7",
        "b": "passed",
        "stall": "no result within 3 s",
        "c": "passed",
    }


def test_tasks_past_the_deadline_get_no_record():
    assert supervised(["-c", WORKER], ["stall", "a"], seconds=0.2) == {}


@pytest.mark.skipif(not find_spec("pycuda"), reason="needs PyCUDA: run `make pycuda`")
def test_workers_take_turns_and_a_hang_gives_its_turn_up(tmp_path, monkeypatch):
    (tmp_path / "taking_turns.py").write_text(TAKING_TURNS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    records = supervised([ROOT / "tests/devices/mock_driver.py", "taking_turns"], [*"abcdef", "hang", "g"], workers=2)
    assert records.pop("hang") == HANG | {"detail": "a hang: the GPU did not finish in time"}
    turns = sorted(record["turn"] for record in records.values())
    assert len(turns) == 7 and all(one[1] <= following[0] for one, following in itertools.pairwise(turns))


class Scripted:
    """A supervisor whose tasks pass, unless it is given other records for them."""

    def __init__(self, outcomes):
        self.deadline, self.outcomes, self.ran = time.monotonic() + 600, outcomes, []

    def run(self, take, keep, workers, task_seconds):
        for task, request in iter(take, None):
            self.ran.append(str(task) + " alone" * (workers == 1) + " beside ours" * request["beside"])
            timing = {"seconds": 1e-6, "copy_seconds": 1e-6, "cublas_seconds": None, "flops": 0}
            keep(task, self.outcomes.pop(str(task), timing | {"status": "passed"}))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(agenda, "compile_for", lambda *arguments, **options: None)
    (tmp_path / "ops.yaml").write_text(SPEC)
    monkeypatch.setattr(Model, "digest", "")
    workloads = read_workloads([tmp_path / "ops.yaml"]) | MODELS

    def run(*parts, only="", outcomes=()):
        supervisor = Scripted(dict(outcomes))
        Agenda(workloads, Records(workloads, "Card", tmp_path), 90, parts, only).run(supervisor, 4, time.monotonic)
        return supervisor.ran

    return run


def test_the_order_is_by_subject(run):
    ran = run()
    assert ran[:4] == [f"smoke:{ADD}", f"smoke:{TURN}", f"kernwright:{ADD}", f"kernwright:{LONG_ADD}"]
    assert [subject for subject, _ in itertools.groupby(task.split(":")[0] for task in ran)] == [
        "smoke", "kernwright", "repeat", "PyTorch", "cuBLASLt", "cuTENSOR", "check", "executor", "sanitizer",
        "our model", "eager model", "compiled model", "XLA", "torch.compile", "TVM", "tune",
    ]  # fmt: skip
    assert f"PyTorch:{ADD} beside ours" in ran and f"XLA:{ADD} alone beside ours" in ran
    assert run() == []


def test_a_file_of_workloads_leaves_the_models_out(run):
    assert not any("model" in task for task in run("ops"))
    ran = run("models")
    assert ran[:4] == [f"our model:{name} alone" for name in MODELS] and len(ran) == 10


def test_a_hang_holds_its_workload_back_and_puts_its_like_last(run):
    ran = run("smoke", "ours", outcomes={f"smoke:{ADD}": HANG})
    assert ran[2:] == [f"kernwright:{name}" for name in (TURN, LONG_TURN, LONG_ADD)]
    untried = [f"repeat:{name}" for name in (LONG_ADD, TURN, LONG_TURN)]
    assert run("smoke", "ours", "repeat", outcomes={f"smoke:{ADD}": HANG}) == [*untried, f"smoke:{ADD}"]
    assert run("smoke", "ours", "repeat") == [f"smoke:{ADD}", f"kernwright:{ADD}", f"repeat:{ADD}"]


def test_a_task_that_lacked_memory_runs_again_alone(run):
    crowded = {"status": "skipped", "lacked_memory": True}
    assert run("ours", outcomes={f"kernwright:{ADD}": crowded})[-1] == f"kernwright:{ADD} alone"
    assert run("ours") == []
    assert run(only=f"kernwright:{TURN}") == [f"kernwright:{TURN}"]


@pytest.mark.long
def test_the_smoke_test_has_every_kernel_and_both_of_hoppers_schedules():
    workloads = read_workloads(sorted((ROOT / "bench/workloads").glob("*.yaml"))).values()
    chosen = one_of_each_kind(workloads, HOPPER)
    found = set().union(*(kinds(each, HOPPER) for each in chosen))
    assert found == set().union(*(kinds(each, HOPPER) for each in workloads))
    assert len(chosen) <= len({template for template, _ in found}) + 8  # Few templates need a second workload.
    assert {"4 warps", "8 warps", "cluster of 1", "cluster of 2", "split", "fp8"} <= {choice for _, choice in found}
