"""The whole report, on the mock driver."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
import yaml

from bench.report import convolution_peers, loop_peers
from support import ROOT, kernels

needs_pycuda = pytest.mark.skipif(not find_spec("pycuda"), reason="needs PyCUDA: run `make pycuda`")
SMALL = kernels("""
    blocks: {inputs: {x: "f16[2, 8, 3, 5, 8]"}, layout: NCHW8c -> NCHW32c}
    quantise:
      inputs: {x: "bf16[40, 24]", scale: "f32[]"}
      outputs: {y: "e4m3[24, 40]"}
      compute: y[j, i] = x[i, j] * scale
    linear:
      sizes: {M: {typical: [1, 24]}}
      inputs: {x: "f16[M, 32]", w: "f16[16, 32]", bias: "f16[16]", skip: "f16[M, 16]"}
      outputs: {y: "f16[M, 16]"}
      compute: y[m, n] = relu(sum(x[m, k] * w[n, k]) + bias[n]) + skip[m, n]
    scores:
      inputs: {q: "bf16[2, 16, 3, 8]", key: "bf16[2, 16, 3, 8]", alpha: f32}
      outputs: {s: "bf16[2, 3, 16, 16]"}
      compute: s[b, h, i, j] = where(j <= i, alpha * sum(q[b, i, h, d] * key[b, j, h, d]), -inf)
""")


PLANTED = kernels("""
    twice:
      each: {NAME: [1, 2, 3, 4, 5]}
      inputs: {x: "f32[3000]"}
      outputs: {y: "f32[3000]"}
      compute: y[i] = x[i] * NAME
    grow: {inputs: {x: "f32[3000]"}, outputs: {x: "f32[3000]"}, compute: "x[i] = x[i] + 1"}
""")
HOPPER = kernels("""
    linear:
      inputs: {x: "f16[256, 128]", w: "f16[128, 128]", bias: "f16[128]"}
      outputs: {y: "f16[256, 128]"}
      compute: y[m, n] = gelu(sum(x[m, k] * w[n, k]) + bias[n])
      schedule: [{when: {arch: sm_90}, tile: [128, 128, 64], cluster: 1}]
""")


@pytest.fixture
def report(tmp_path):
    """Runs it on a spec, and gives its exit status, what it printed and its records by task."""

    def run(spec, *arguments, **variables):
        (tmp_path / "small.yaml").write_text(spec)
        command = [sys.executable, "-m", "bench.report", "--workloads", tmp_path, "--output", tmp_path]
        command += ["--driver", ROOT / "tests/devices/mock_driver.py", "--workers=2", *arguments]
        done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        results = json.loads((tmp_path / "performance.json").read_text()).get("Mock GPU", {})
        records = {f"{subject}:{name}": each for name, own in results.items() for subject, each in own.items()}
        return done.returncode, done.stdout + done.stderr, records

    return run


def test_a_bare_python_is_told_what_it_lacks():
    command = [sys.executable, "-S", "-m", "bench.report"]
    done = subprocess.run(command, cwd=ROOT, env={}, capture_output=True, text=True)
    assert done.returncode == 1 and "lacks click, islpy" in done.stderr and "--wheels FOLDER" in done.stderr


def test_make_leaves_a_variable_in_the_flags_to_the_shell():
    command = ["make", "--silent", "gpu-report", "PYTHON=echo", "FLAGS=--output $RESULTS", "PART=ours"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"RESULTS": "/kept"}, text=True)
    assert printed == "-m bench.report --output /kept ours\n"


@needs_pycuda
@pytest.mark.long
def test_each_planted_fault_is_found_and_costs_only_its_own_workload(report):
    plants = "hang:twice_1,fault:twice_2,race:twice_3,replay:twice_4"
    status, text, records = report(PLANTED, "ours", "--launch-seconds=2", MOCK_PLANT=plants.replace("race", "none"))
    assert status == 1 and "Failed: kernwright:twice_1, kernwright:twice_2, kernwright:twice_4\n" in text
    assert "a hang" in records["kernwright:twice_1"]["detail"]
    assert "mock error 700" in records["kernwright:twice_2"]["detail"]
    assert "a timed replay and a plain launch differ" in records["kernwright:twice_4"]["detail"]
    assert [task for task in sorted(records) if records[task].get("seconds")] == [
        "kernwright:grow", "kernwright:twice_3", "kernwright:twice_5"
    ]  # fmt: skip

    _, text, records = report(PLANTED, "ours", "repeat", "--launch-seconds=2", MOCK_PLANT=plants)
    assert text.index("== repeat") < text.index("twice_1: kernwright")
    assert "the first launch and launch 20 differ" in records["repeat:twice_3"]["detail"]
    repeated = {task: each["status"] for task, each in records.items() if task.startswith("repeat")}
    assert repeated == {f"repeat:{name}": "passed" for name in ("twice_4", "twice_5", "grow")} | {
        "repeat:twice_3": "failed"
    }

    status, text, records = report(PLANTED, "ours", "repeat")
    assert status == 0 and "12 of 12 tasks are done" in text and "twice_5" not in text


@needs_pycuda
@pytest.mark.long
def test_hoppers_kernel_must_agree_with_the_portable_one(report):
    status, _, records = report(HOPPER, "smoke", "repeat", MOCK_ARCH="sm_90")
    assert (status, records["repeat:linear"]["detail"]) == (0, "50 launches and the portable kernel agree")
    # The same on every launch. The mock edits only what it compiles itself, and so not the portable kernel.
    *_, records = report(HOPPER, "--only=repeat", MOCK_ARCH="sm_90", MOCK_FAULT="(quick_gelu(~(1 + quick_gelu(")
    assert "the first launch and the portable kernel differ" in records["repeat:linear"]["detail"]


@needs_pycuda
@pytest.mark.long
def test_the_sanitizer_gets_exact_allocations(report, tmp_path):
    """In its place, the mock itself faults on any access outside an allocation."""
    (tool := tmp_path / "compute-sanitizer").write_text(
        '#!/bin/sh\nwhile [ -z "${1##--*}" ]; do shift; done\nexec "$@"'
    )
    tool.chmod(0o755)
    spec = kernels(
        'spread: {inputs: {x: "f32[1001]"}, outputs: {y: {type: "f32[1001]", strides: [2]}}, compute: "y[i] = x[i]"}'
    )
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    assert report(spec, "sanitizer", PATH=path)[2]["sanitizer:spread"]["status"] == "passed"
    *_, records = report(spec, "--only=sanitizer", PATH=path, MOCK_FAULT="e < elements;~e <= elements;")
    assert "memcheck" in records["sanitizer:spread"]["detail"] and "error 700" in records["sanitizer:spread"]["detail"]


@needs_pycuda
@pytest.mark.long
def test_a_worker_takes_a_whole_model(report):
    status, text, records = report(PLANTED, "models", "--only=eager model:Llama")
    assert status == 0 and records["eager model:Llama 3 8B in bf16"]["status"] == "passed", text


@needs_pycuda
@pytest.mark.long
def test_one_deadline_ends_all_stages(report):
    status, text, records = report(PLANTED, "--seconds=0.01")
    assert (status, records) == (3, {}) and "are left for another run" in text


@needs_pycuda
@pytest.mark.long
def test_every_stage_and_a_second_run(report, tmp_path):
    """PyTorch and JAX take part, on the CPU, if they are installed."""
    (tmp_path / "cases.csv").write_text("id,shape,perm\n1,6 10,1 0\n")
    stages = "smoke", "ours", "vendors", "check", "compilers", "--csv", tmp_path / "cases.csv"
    status, text, records = report(SMALL, *stages)
    assert status == 0, text
    assert {records[f"{subject}:linear M=24"]["status"] for subject in ("executor", "check", "kernwright")} == {
        "passed"
    }
    assert records["cuBLASLt:linear M=24"]["status"] == ("passed" if find_spec("torch") else "skipped")
    page = (tmp_path / "performance.md").read_text()
    assert "| linear M=24 | 4.0 | 0.0% |" in page and "| csv | 1 of 1 | 75% (case_1) |" in page
    _, again, _ = report(SMALL, "csv", *stages)
    assert "case_1: PyTorch" in again and ": kernwright" not in again and ": smoke" not in again
    report(SMALL, "tune", "--only", "case_1", *stages[-2:])
    assert "within 5% of the best found on 1 of 1 workloads" in (tmp_path / "performance.md").read_text()
    report(SMALL, "csv", "--only", "kernwright", *stages[-2:], MOCK_CARD="Other GPU")
    assert list(json.loads((tmp_path / "performance.json").read_text())) == ["Mock GPU", "Other GPU"]


@needs_pycuda
@pytest.mark.long
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_the_peers_of_convolutions_and_loop_nests_give_the_same_values(report):
    """On smaller tensors."""
    found = {}
    for name, peers in (("images", convolution_peers.EAGER), ("loops", loop_peers.EAGER)):
        own = yaml.safe_load((ROOT / f"bench/workloads/{name}.yaml").read_text())["kernels"]
        found |= {each: own[each] | {"arch": "sm_80"} for each in peers}
    text = re.sub(r"typical: \d+", "typical: 5", yaml.safe_dump({"kernels": found}))
    text = re.sub(r"\b(2000|4096|8192)\b", "120", re.sub(r"\b(128|512)\b", "16", text))
    _, _, records = report(text, "vendors", "--only=PyTorch:")
    outcomes = {name: records[f"PyTorch:{name}"] for name in found}
    assert {name: each.get("detail") for name, each in outcomes.items() if each["status"] != "passed"} == {}
