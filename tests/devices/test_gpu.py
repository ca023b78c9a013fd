import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from kernwright.devices import choosing
from support import CONFIGS, kernels, kernwright

SPEC = kernels("""
    affine:
      sizes: {N: {typical: 1001}}
      inputs: {x: "f32[N]", alpha: f64}
      outputs: {y: {type: "f32[N]", strides: [2]}}
      compute: y[i] = alpha * x[i] + 1
    turn:
      inputs: {x: "f16[600, 601]"}
      perm: [1, 0]
""")
needs_pycuda = pytest.mark.skipif(not find_spec("pycuda"), reason="needs PyCUDA: run `make pycuda`")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.yaml").write_text(SPEC)


def on_mock(*arguments, fault="~"):
    command = [sys.executable, Path(__file__).with_name("mock_driver.py"), "kernwright", *arguments]
    return subprocess.run(command, env=os.environ | {"MOCK_FAULT": fault}, capture_output=True, text=True)


@needs_pycuda
def test_check_finds_the_gpu_and_skips_what_does_not_fit():
    done = on_mock("check", "ops.yaml")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Checking on Mock GPU (sm_80), through PyCUDA." in done.stdout
    assert "(offsets past 2^31): skipped: the GPU has too little free memory" in done.stdout


@needs_pycuda
def test_run():
    np.savez("in.npz", x=[1.0, 2, 3], alpha=2)
    done = on_mock("run", "ops.yaml", "--kernel", "affine", "--in", "in.npz", "--out", "out.npz", "--device", "gpu")
    assert "on Mock GPU" in done.stdout
    assert np.load("out.npz")["y"].tolist() == [3, 5, 7]


@needs_pycuda
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("e < elements;~e <= elements;", "the bytes just after y were overwritten"),
        (", 1.0)~, 1.001)", "elements are wrong"),
        (
            "store_vector<Access<float~if (vector == 0) *(float *)args.x = 9; store_vector<Access<float",
            "x was changed at offset 0",
        ),
        ("&args.y[~&args.y[99999999 + ", "mock error 700"),
    ],
)
def test_a_fault_is_caught(fault, message):
    done = on_mock("check", "ops.yaml", "--kernel", "affine", "--size", "N=1001", fault=fault)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert message in done.stdout


@needs_pycuda
@pytest.mark.long
@pytest.mark.parametrize(("arch", "status"), [("sm_80", 0), ("sm_90", 1)])
def test_only_hopper_starts_a_kernel_early_and_there_it_must_wait(arch, status, monkeypatch):
    monkeypatch.setenv("MOCK_ARCH", arch)
    done = on_mock(
        "check", "ops.yaml", "--kernel", "affine", "--size", "N=1001", fault="  wait_for_previous_kernel();~"
    )
    assert (done.returncode, "mock error 700" in done.stdout) == (status, bool(status))


@needs_pycuda
def test_after_a_fault_the_rest_is_skipped():
    on_mock("check", "ops.yaml", "--json", "r.json", fault="&args.y[~&args.y[99999999 + ")
    first, *rest = json.loads(Path("r.json").read_text())
    assert first["status"] == "failed" and {result["status"] for result in rest} == {"skipped"}


@needs_pycuda
def test_bench_replays_a_graph_and_divides_by_its_launches():
    done = on_mock("bench", "ops.yaml", "--kernel", "affine", "--json", "t.json")
    assert done.returncode == 0 and "75% of copy" in done.stdout
    (timing,) = json.loads(Path("t.json").read_text())
    assert (timing["bytes"], timing["seconds"]) == (8008, pytest.approx(4e-6))
    assert (timing["spread"], timing["sm_megahertz"], timing["driver"]) == (pytest.approx(0), 1755, "999.1")


@needs_pycuda
def test_bench_takes_its_sizes_from_supplied_arrays():
    np.savez("in.npz", x=np.arange(77))
    done = on_mock("bench", "ops.yaml", "--kernel", "affine", "--in", "in.npz", "--json", "t.json")
    (timing,) = json.loads(Path("t.json").read_text())
    assert (done.returncode, timing["sizes"], timing["status"]) == (0, {"N": 77}, "passed")


@needs_pycuda
def test_bench_fails_a_kernel_whose_timed_replays_are_wrong(monkeypatch):
    monkeypatch.setenv("MOCK_PLANT", "replay:affine")
    done = on_mock("bench", "ops.yaml", "--kernel", "affine", "--json", "t.json")
    assert done.returncode == 1 and "a timed replay and a plain launch differ" in done.stdout
    assert json.loads(Path("t.json").read_text())[0]["seconds"] is None


@needs_pycuda
def test_bench_does_not_time_a_wrong_kernel():
    done = on_mock("bench", "ops.yaml", "--kernel", "affine", "--json", "t.json", fault=", 1.0)~, 2.0)")
    assert done.returncode == 1 and json.loads(Path("t.json").read_text())[0]["seconds"] is None


@needs_pycuda
def test_an_old_driver_is_not_blamed_on_the_kernel(monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_VERSION", "11080")
    done = on_mock("check", "ops.yaml", "--device", "gpu")
    assert done.returncode == 3 and "the NVIDIA driver runs CUDA 11" in done.stderr


@pytest.mark.parametrize("arguments", [["bench"], ["check", "--device", "gpu"]])
def test_no_gpu_exits_with_3(monkeypatch, arguments):
    monkeypatch.setattr(choosing, "has_gpu", lambda: False)
    result = kernwright(*arguments, "ops.yaml")
    assert result.exit_code == 3 and "no NVIDIA driver" in result.stderr


def test_a_gpu_without_pycuda_falls_back_and_names_the_command(monkeypatch):
    monkeypatch.setattr(choosing, "has_gpu", lambda: True)
    monkeypatch.setattr(choosing, "find_spec", lambda name: None)
    result = kernwright("check", "ops.yaml", "--kernel", "affine", "--size", "N=5", "--arch", "sm_80")
    assert result.exit_code == 0 and "-m pip install pycuda" in result.stderr and "CPU executor" in result.stdout


@pytest.mark.gpu
@needs_pycuda
@pytest.mark.parametrize("command", [["check", "--device", "gpu"], ["bench"]])
def test_the_examples_on_a_real_gpu(command):
    assert subprocess.run([sys.executable, "-m", "kernwright", *command, *CONFIGS]).returncode == 0
