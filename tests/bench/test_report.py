import json
from xml.etree import ElementTree

import pytest

from bench.report import page
from bench.report.records import Records
from bench.report.workloads import csv_spec, read_workloads
from kernwright.errors import UsageError
from support import ROOT, kernels

SMALL = kernels('blocks: {inputs: {x: "f16[2, 8, 3, 5, 8]"}, layout: NCHW8c -> NCHW32c}')


def timed(microseconds, part="transposes", kind="transpose", **peers):
    """The records of a workload whose copy takes a microsecond."""
    ours = {"seconds": microseconds * 1e-6, "copy_seconds": 1e-6, "cublas_seconds": None, "flops": 0}
    records = {"kernwright": ours | {"part": part, "kind": kind}} | {k: {"seconds": v * 1e-6} for k, v in peers.items()}
    return {subject: record | {"status": "passed"} for subject, record in records.items()}


def test_the_page_shows_only_what_was_timed():
    results = {"a <b>": timed(2, PyTorch=8, XLA=3) | {"torch.compile": {"status": "failed", "seconds": 1e-9}}}
    assert "| a <b> | 2.0 | - | 50% | 8.0 | - | - | 3.0 | failed | - | 1.50 |" in page.section({"Card": results})
    assert "1.50" in ElementTree.fromstring(page.chart(results)).itertext()


def test_a_peer_is_compared_with_the_timing_of_ours_that_was_taken_beside_it():
    records = timed(2, PyTorch=6, XLA=1)
    records["kernwright"] |= {"spread": 0.031, "driver": "580.1", "sm_megahertz": 1980}
    records["PyTorch"]["ours"] = {"seconds": 3e-6}
    records["XLA"]["is_bound_by_dispatch"] = True
    text = page.section({"Card": {"a": records}})
    assert "| a | 2.0 | 3.1% | 50% | 6.0 | - | - | ≤ 1.0 | - | - | 2.00 |" in text
    assert "Driver 580.1. SM clock from 1980 to 1980 MHz." in text


def test_the_page_sums_up_the_transposes_of_each_part():
    results = {
        "a": timed(1, PyTorch=2, TVM=3),
        "b": timed(2, PyTorch=16, XLA=1.8),
        "c": timed(4),
        "wrong": {"kernwright": {"status": "failed", "part": "transposes", "kind": "transpose"}},
        "map": timed(100, kind="pipeline", PyTorch=1),
        "case_1": timed(1.25, "csv"),
    }
    text = page.section({"Card": results})
    assert "| transposes | 3 of 4 | 25% (c) | 50% | 4.00 (of 2) | 3.00 (of 1) | 0.90 (b) |" in text
    assert "| csv | 1 of 1 | 80% (case_1) | 80% | - | - | - |" in text


def test_the_page_compares_with_cutlass_and_with_sgemm():
    cutlass = {"status": "passed", "seconds": 3e-6, "portable_seconds": 2e-6, "schedule": {"tile": [128, 256, 32]}}
    sgemm = {"status": "passed", "error": 3e-7, "peer_error": 2e-7, "peer": "cuBLAS"}
    text = page.section({"Card": {"a": {"CUTLASS": cutlass, "SGEMM": sgemm}, "b": {"CUTLASS": {"status": "failed"}}}})
    assert "| a | 128x256x32 | 2.0 | 3.0 | 1.50 |" in text
    assert "| a | 3.00e-07 | 2.00e-07 (cuBLAS) | 1.50 |" in text
    assert "| b |" not in text


def test_the_page_shows_whole_models_apart():
    ours = {"status": "passed", "seconds": 6e-3, "copy_seconds": 4.8e-3}
    records = {page.OUR_MODEL: ours, page.EAGER: ours | {"seconds": 2e-2}, page.COMPILED: {"status": "failed"}}
    text = page.section({"Card": {"Llama": records}})
    assert "| Llama | 6000.0 | 80% | 20000.0 | failed |" in text and text.count("Llama") == 1


def test_the_page_says_how_far_the_untuned_plan_is_from_the_best():
    def tuned(untuned, best, **pins):
        record = {"untuned_seconds": untuned * 1e-6, "best_seconds": best * 1e-6, "best": pins, "complete": not pins}
        return {"tune": record | {"status": "passed", "candidates": [{"seconds": 1}, {"seconds": None}]}}

    text = page.section({"Card": {"a": tuned(2, 2), "b": tuned(3, 2, stages=4), "c": {"tune": {"status": "failed"}}}})
    assert "within 5% of the best found on 1 of 2 workloads. The widest gap is 50.0% (b)." in text
    assert "| b | 1 so far | 3.0 | 2.0 | 50.0% | stages: 4 |" in text


@pytest.fixture
def specs(tmp_path):
    (tmp_path / "small.yaml").write_text(SMALL)
    (tmp_path / "cases.csv").write_text("id,shape,perm\n1,6 10,1 0\n")
    return [tmp_path / "small.yaml", csv_spec(tmp_path / "cases.csv")]


def test_each_device_has_its_own_records(specs, tmp_path):
    workloads = read_workloads(specs)
    Records(workloads, "Card A", tmp_path).keep("kernwright:blocks", timed(2)["kernwright"])
    other = Records(workloads, "Card B", tmp_path)
    assert not other.is_settled("kernwright:blocks")
    other.keep("PyTorch:blocks", {"status": "passed", "seconds": 8e-6})
    again = Records(workloads, "Card A", tmp_path)
    assert again.is_settled("kernwright:blocks") and not again.is_settled("PyTorch:blocks")
    assert "| blocks | 2.0 | - | 50% | - |" in (tmp_path / "performance.md").read_text()
    assert (tmp_path / "performance-card-a.svg").exists()


@pytest.mark.parametrize(
    ("subject", "record", "is_settled"),
    [
        ("XLA", {"status": "passed", "seconds": 1e-6}, True),
        ("XLA", {"status": "passed", "seconds": None}, False),
        ("XLA", {"status": "skipped", "may_run_later": True}, False),
        ("XLA", {"status": "skipped", "may_run_later": False}, True),
        ("XLA", {"status": "failed"}, False),
        ("check", {"status": "passed"}, True),
        ("check", {"status": "passed", "lacked_memory": True}, False),
        ("SGEMM", {"status": "passed", "error": 1, "peer_error": 1, "peer": "cuBLAS"}, True),
        ("SGEMM", {"status": "passed", "error": 1, "peer_error": 1, "peer": "a CPU's BLAS"}, False),
        ("tune", {"status": "passed", "complete": False}, False),
    ],
)
def test_what_a_later_run_tries_again(specs, tmp_path, subject, record, is_settled):
    Records(read_workloads(specs), "Card", tmp_path).keep(f"{subject}:blocks", record)
    assert Records(read_workloads(specs), "Card", tmp_path).is_settled(f"{subject}:blocks") == is_settled


def test_a_run_resumes_from_the_docs_and_the_later_record_wins(specs, tmp_path):
    workloads, docs, output = read_workloads(specs), tmp_path / "docs", tmp_path / "output"
    Records(workloads, "Card", output).keep("check:blocks", {"status": "failed"})
    first = Records(workloads, "Card", docs)
    for subject in ("check", "repeat", "smoke"):
        first.keep(f"{subject}:blocks", {"status": "passed"})
    saved = (docs / "performance.json").read_bytes()
    Records(workloads, "Card", output).keep("smoke:blocks", {"status": "failed"})
    Records(workloads, "Card", output, docs)
    found = json.loads((output / "performance.json").read_text())["Card"]["blocks"]
    assert {key: found[key]["status"] for key in found} == {"check": "passed", "repeat": "passed", "smoke": "failed"}
    assert (docs / "performance.json").read_bytes() == saved


def test_damaged_records_are_not_overwritten(specs, tmp_path):
    (tmp_path / "performance.json").write_text('{"Card": {')
    with pytest.raises(UsageError, match="is damaged"):
        Records(read_workloads(specs), "Card", tmp_path)
    assert (tmp_path / "performance.json").read_text() == '{"Card": {'


def test_the_records_of_a_csv_last_until_it_changes(specs, tmp_path):
    record = {"status": "passed", "seconds": 1e-6, "source": "reshape((6, 10))"}
    Records(read_workloads(specs), "Card", tmp_path).keep("XLA:case_1", record)
    Records(read_workloads(specs[:1]), "Card", tmp_path).keep("check:blocks", {"status": "passed"})
    assert Records(read_workloads(specs), "Card", tmp_path).is_settled("XLA:case_1")
    assert "6, 10" not in (tmp_path / "performance.json").read_text()
    (tmp_path / "cases.csv").write_text("id,shape,perm\n1,6 12,1 0\n")
    assert not Records(read_workloads([csv_spec(tmp_path / "cases.csv")]), "Card", tmp_path).is_settled("XLA:case_1")


def test_the_committed_page_matches_the_committed_results():
    saved, text = ROOT / "docs/performance.json", (ROOT / "docs/performance.md").read_text()
    assert page.section(json.loads(saved.read_text()) if saved.exists() else {}) in text
