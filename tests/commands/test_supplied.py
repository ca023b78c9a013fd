"""`--in`, and specs that are mappings."""

import json
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest

from kernwright import KernwrightError, load
from kernwright.checking.checker import plan_jobs, run_jobs
from kernwright.checking.supplied import read_supplied
from support import Saboteur, kernels, kernwright, plan_text

SPEC = kernels("""
    mix:
      sizes: {N: {typical: 64}}
      inputs: {a: "bf16[N]", b: "e4m3[N]", c: "e5m2[N]", s: f32}
      outputs: {y: "f32[N]"}
      compute: y[i] = a[i] + b[i] + c[i] + s
""")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.yaml").write_text(SPEC)


def test_run_reads_what_was_saved_from_ml_dtypes():
    types = {"a": ml_dtypes.bfloat16, "b": ml_dtypes.float8_e4m3fn, "c": ml_dtypes.float8_e5m2}
    np.savez_compressed("in.npz", s=1, **{name: np.array([0.5, -3, 6], each) for name, each in types.items()})
    assert kernwright("run", "ops.yaml", "--in", "in.npz", "--out", "out.npz", "--device", "cpu").exit_code == 0
    assert np.load("out.npz")["y"].tolist() == [2.5, -8, 19]


@pytest.mark.parametrize("command", ["check", "profile"])
def test_shapes_give_the_sizes(command, tmp_path):
    np.savez("in.npz", a=np.ones(21))
    assert kernwright(command, "ops.yaml", "--in", "in.npz", "--arch", "sm_80", "--json", "out.json").exit_code == 0
    (found,) = json.loads((tmp_path / "out.json").read_text())
    assert found.get("case") == "N=21 (as asked)" or found["sizes"] == {"N": 21}


def test_check_finds_a_fault_that_only_the_supplied_data_shows(tmp_path):
    module, device = plan_text(SPEC), Saboteur("sm_80", ("args.s", "(args.s == 1234 ? 0 : args.s)"))
    for s, status in ((1233, "passed"), (1234, "failed")):
        np.savez("in.npz", s=s)
        jobs = plan_jobs(module, device, module.plans, {}, read_supplied(tmp_path / "in.npz", [module], {}))
        assert [result.status for result in run_jobs(jobs, workers=1)] == [status]


@pytest.mark.parametrize("command", ["check", "profile", "bench", "tune"])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"aa": np.ones(3)}, "has the array 'aa', but no input is named so"),
        ({"a": np.ones(3), "b": np.ones(4)}, "b is e4m3[N], which is (3,) at N=3; but its array has the shape (4,)"),
        ({"a": np.ones((3, 1))}, "a is bf16[N], but its array has the shape (3, 1)"),
        ({"s": np.ones(2)}, "s is a scalar"),
        ({"a": np.ones(3, ml_dtypes.float8_e4m3fn)}, "does not say what its bytes mean"),
        ({"a": np.array(["text"])}, "not a real number"),
        ({}, "has no arrays"),
    ],
)
def test_arrays_that_do_not_suit_are_refused(command, arrays, message):
    np.savez("in.npz", **arrays)
    result = kernwright(command, "ops.yaml", "--in", "in.npz")
    assert result.exit_code == 2
    assert message in result.output and "fix: " in result.output


def test_load_takes_a_mapping():
    kernel = {
        "sizes": {"N": np.int64(3)},
        "inputs": MappingProxyType({"x": "f32[N]"}),
        "outputs": {"y": "f32[N]"},
        "compute": "t[i] = x[i] + 1\ny[i] = t[i] * 2",
    }
    assert load({"kernels": {"k": kernel}}, device="cpu").k(np.arange(3)).tolist() == [2, 4, 6]
    with pytest.raises(KernwrightError, match=r"mapping.yaml:11:14: error"):
        load({"kernels": {"k": kernel | {"compute": "t[i] = x[i]\ny[i] = u[i]"}}})
    with pytest.raises(KernwrightError, match="a spec cannot hold <class 'float'>"):
        load({"kernels": {"k": kernel | {"inputs": {"x": float}}}})
