import hashlib
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from kernwright import selection
from kernwright.devices.cpu import CpuDevice
from kernwright.planner.kernels import plan_kernel
from support import CONFIGS, ROOT, banner, kernels, kernwright

SPEC = kernels("""
    scaled:
      sizes: {M: {typical: 64}, K: 24}
      inputs: {x: "bf16[M, K]", alpha: f32}
      outputs: {y: "bf16[K, M]"}
      compute: y[k, m] = alpha * x[m, k]
    count:
      sizes: {N: {typical: 9}}
      outputs: {file: "i32[N]"}
      compute: file[i] = i
""")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.yaml").write_text(SPEC)


def snapshot(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_the_committed_output_is_current():
    assert kernwright("generate", *CONFIGS, "-o", ROOT / "generated", "--check").exit_code == 0


def test_generate_writes_only_what_changed_and_check_writes_nothing(tmp_path):
    assert kernwright("generate", "ops.yaml").output == "wrote generated/ops.cu\nwrote generated/ops.h\n"
    before = snapshot(tmp_path / "generated")
    assert kernwright("generate", tmp_path / "ops.yaml").output == ""
    (tmp_path / "ops.yaml").write_text(SPEC.replace("= i", "= i + 41"))
    stale = kernwright("generate", "ops.yaml", "--check")
    assert stale.exit_code == 1 and "+// file[i] = i + 41" in stale.output
    assert snapshot(tmp_path / "generated") == before


def test_generate_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kernwright", "generate", "ops.yaml"]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.split("\n")
    }
    assert "jinja2" in imported and not {"numpy", "rich"} & imported


@pytest.mark.parametrize("command", ["generate", "build"])
def test_a_bad_spec_gives_its_place_and_touches_no_output(tmp_path, command):
    kernwright("generate", "ops.yaml", "-o", "out")
    before = snapshot(tmp_path / "out")
    (tmp_path / "ops.yaml").write_text(SPEC.replace("= i", "= i + 1"))
    (tmp_path / "bad.yaml").write_text(SPEC.replace("alpha * x", "alpha * z").replace("d:", "d2:").replace("t:", "t2:"))
    result = kernwright(command, "ops.yaml", "bad.yaml", "-o", "out")
    assert (result.exit_code, result.stderr.split("\n")[0]) == (2, "bad.yaml:6:32: error: unknown tensor 'z'")
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("arguments", [["build", "-o", "out"], ["check", "--device", "cpu", "--json", "out/r.json"]])
def test_no_nvcc_gives_the_command_that_installs_it(tmp_path, arguments):
    kernwright("generate", "ops.yaml", "-o", "out")
    before = snapshot(tmp_path / "out")
    program = "import shutil; shutil.which = lambda *a, **k: None; from kernwright.commands import main; main()"
    done = subprocess.run([sys.executable, "-c", program, *arguments, "ops.yaml"], capture_output=True, text=True)
    assert done.returncode == 3 and "-m pip install 'cuda-toolkit[nvcc,cudart,cccl]==13.0.*'" in done.stderr
    assert snapshot(tmp_path / "out") == before


def test_no_file_is_replaced_unless_all_can_be(tmp_path):
    (tmp_path / "generated/ops.h").mkdir(parents=True)
    (tmp_path / "generated/ops.cu").write_text(old := banner("ops.yaml"))
    assert "cannot write generated/ops.h" in kernwright("generate", "ops.yaml").stderr
    assert sorted(os.listdir("generated")) == ["ops.cu", "ops.h"]  # noqa: PTH208
    assert (tmp_path / "generated/ops.cu").read_text() == old


def test_build_writes_libraries_and_a_manifest(tmp_path):
    assert kernwright("build", "ops.yaml").exit_code == 0
    manifest = json.loads((tmp_path / "build/ops.json").read_text())
    files = ["ops.cu", "ops.h", "libops.a", "libops.so"]
    assert manifest["sha256"] == {n: hashlib.sha256((tmp_path / "build" / n).read_bytes()).hexdigest() for n in files}
    scaled = manifest["kernels"][0]
    assert scaled["symbols"] == ["scaled", "scaled_refusal", "scaled_workspace_bytes"]
    targets = scaled["steps"][0]["variants"][0]["targets"]
    assert list(targets) == ["sm_80", "sm_90"] and targets["sm_90"]["registers"] > 0


def test_check_says_where_it_ran_and_writes_reports(tmp_path):
    result = kernwright("check", "ops.yaml", "--device", "cpu", "--json", "r.json", "--junit", "r.xml")
    assert result.exit_code == 0 and "the CPU executor" in result.output
    results = json.loads((tmp_path / "r.json").read_text())
    assert {(r["kernel"], r["arch"], r["status"]) for r in results} == {
        (name, arch, "passed") for name in ("scaled", "count") for arch in ("sm_80", "sm_90")
    }
    assert len(ElementTree.parse("r.xml").findall("testsuite/testcase")) == len(results)


def test_a_failed_check_exits_with_1(monkeypatch):
    source = CpuDevice.source
    monkeypatch.setattr(CpuDevice, "source", lambda *a: source(*a).replace("args.alpha", "(args.alpha + 1)"))
    narrowly = ["--kernel", "scaled", "--size", "M=17", "--arch", "sm_86", "--device", "cpu"]
    result = kernwright("check", "ops.yaml", *narrowly, "--junit", "r.xml")
    assert result.exit_code == 1 and "scaled on sm_86, M=17 (as asked): FAILED" in result.output
    assert len(ElementTree.parse("r.xml").findall("testsuite/testcase/failure")) == 1


def test_run_converts_inputs_as_by_a_store_and_saves_bf16_as_f32():
    x = np.asfortranarray(np.arange(5 * 24).reshape(5, 24) + 1e-3)
    x[0, 0] = 257.0001
    np.savez("in.npz", x=x, alpha=2)
    assert kernwright("run", "ops.yaml", "--kernel", "scaled", "--in", "in.npz", "--out", "out.npz").exit_code == 0
    wanted = np.arange(5 * 24, dtype=np.float32).reshape(5, 24).T * 2
    wanted[0, 0] = 516
    np.testing.assert_array_equal(np.load("out.npz")["y"], wanted, strict=True)


def test_run_takes_a_size_that_no_shape_gives():
    np.savez("in.npz")
    kernwright("run", "ops.yaml", "--kernel", "count", "--in", "in.npz", "--out", "out.npz", "--size", "N=3")
    assert np.load("out.npz")["file"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "arrays", "message"),
    [
        ([], {}, "choose it with --kernel, from: scaled, count"),
        (["--kernel", "scald"], {}, "did you mean 'scaled'?"),
        (["--kernel", "count"], {}, "--size N=VALUE"),
        (["--kernel", "scaled"], {"alpha": 1, "X": 1}, "no array named x (it has 'X')"),
        (["--kernel", "scaled"], {"alpha": 1, "x": np.ones((3, 25))}, "its array has the shape (3, 25)"),
        (["--kernel", "scaled", "--size", "M=4"], {"alpha": 1, "x": np.ones((3, 24))}, "(4, 24) at M=4"),
        (["--kernel", "scaled", "--size", "K=4"], {}, "K is fixed at 24"),
        (["--kernel", "scaled"], {"alpha": [1, 2], "x": np.ones((3, 24))}, "alpha is a scalar"),
        (["--kernel", "scaled"], {"alpha": 1j, "x": np.ones((3, 24))}, "not a real number"),
        (["--kernel", "scaled"], {"alpha": 1, "x": np.array([None])}, "allow_pickle=False"),
        (["--kernel", "scaled", "--out", "in.npz"], {}, "would be lost"),
    ],
)
def test_run_refuses(tmp_path, arguments, arrays, message):
    np.savez("in.npz", **arrays)
    result = kernwright("run", "ops.yaml", "--in", "in.npz", "--out", "out.npz", *arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "out.npz").exists()


def test_profile_counts_every_byte(tmp_path):
    assert kernwright("profile", "ops.yaml", "--kernel", "scaled", "--arch", "sm_90", "--json", "p.json").exit_code == 0
    (launch,) = json.loads((tmp_path / "p.json").read_text())
    assert (launch["kind"], launch["arch"], launch["sampled_blocks"]) == ("transpose", "sm_90", launch["blocks"])
    size = 64 * 24 * 2
    assert launch["global_stores"] == {"accesses": size / 16, "bytes": size, "sectors": size / 32, "lines": size / 128}
    assert launch["global_loads"]["bytes"] == size and launch["roofline"]["least_bytes"] == 2 * size


def test_only_the_named_kernel_is_planned(monkeypatch):
    planned = []
    monkeypatch.setattr(selection, "plan_kernel", lambda kernel: planned.append(kernel.name) or plan_kernel(kernel))
    assert kernwright("explain", "ops.yaml", "--kernel", "count").exit_code == 0
    assert planned == ["count"]
    assert "did you mean scaled" in kernwright("explain", "ops.yaml", "--kernel", "scale").output.lower().replace(
        "'", ""
    )
