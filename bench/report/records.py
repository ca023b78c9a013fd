"""The report's records: what is kept from earlier runs, and what is still to do."""

import json
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.report import page
from bench.report.models import Model
from bench.report.workloads import CSV_PART, Workload
from kernwright.errors import UsageError
from kernwright.writer import as_json, write_files

DOCS = Path(__file__).resolve().parents[2] / "docs"
_RUNNING_OURS = ("smoke", "kernwright", "repeat", "check", "executor")


def _merged(folders: tuple[Path, ...]) -> dict[str, page.Results]:
    """Each task's latest record, by device."""
    found: dict[str, page.Results] = {}
    for path in (each for folder in folders if (each := folder / "performance.json").exists()):
        try:
            saved = json.loads(path.read_bytes())
        except ValueError as error:
            raise UsageError(f"{path} is damaged: {error}\n  fix: restore it, or delete it") from None
        for device, results in saved.items():
            for name, records in results.items():
                own = found.setdefault(device, {}).setdefault(name, {})
                own |= {s: each for s, each in records.items() if each.get("at", "") >= own.get(s, {}).get("at", "")}
    return found


class Records:
    """A run adds only to its own device's records. Tasks are named SUBJECT:WORKLOAD."""

    def __init__(self, workloads: Mapping[str, Workload | Model], device: str, output: Path, docs: Path = DOCS) -> None:
        """Those in `docs` count too, since a host may start each run with an empty `output`."""
        self._workloads = workloads
        self._output = output
        self._lock = threading.Lock()
        old = _merged((docs, output))
        self._by_device = {each: self._current(old.get(each, {})) for each in dict.fromkeys([*old, device])}
        self._results = self._by_device[device]
        self._save()

    def _current(self, old: page.Results) -> page.Results:
        """Drops the records of code that has changed. Those of a CSV stay until one is given again."""
        results = {
            name: {subject: each for subject, each in old.get(name, {}).items() if each["code"] == workload.digest}
            for name, workload in self._workloads.items()
        }
        if all(workload.part != CSV_PART for workload in self._workloads.values()):
            results |= {name: own for name, own in old.items() if any(r["part"] == CSV_PART for r in own.values())}
        return results

    def get(self, task: str) -> dict[str, Any]:
        subject, name = task.split(":")
        return self._results[name].get(subject, {})

    def is_done(self, task: str) -> bool:
        record = self.get(task)
        return record.get("status") in ("passed", "skipped") and record.get("complete", True)

    def is_settled(self, task: str) -> bool:
        """Whether another run has nothing to add: it may have a peer that this one lacked, or lacked for the GPU."""
        record = self.get(task)
        is_untimed = record.get("status") == "passed" and task.split(":")[0] in page.TIMED and not record.get("seconds")
        is_untimed |= record.get("peer", "cuBLAS") != "cuBLAS"
        return (
            self.is_done(task) and not is_untimed and not (record.get("may_run_later") or record.get("lacked_memory"))
        )

    def has_stopped_the_gpu(self, task: str) -> bool:
        """Whether our own kernel hung or faulted in it."""
        return task.split(":")[0] in _RUNNING_OURS and bool(self.get(task).get("is_fatal"))

    def is_held_back(self, task: str) -> bool:
        """A kernel that has hung or faulted gets only that task again, until it passes."""
        name = task.split(":")[1]
        stopped = [each for subject in _RUNNING_OURS if self.has_stopped_the_gpu(each := f"{subject}:{name}")]
        return bool(stopped) and task not in stopped

    def keep(self, task: str, record: dict[str, Any]) -> None:
        subject, name = task.split(":")
        workload = self._workloads[name]
        if workload.part == CSV_PART:  # A peer's source would give away a table that may not be ours to publish.
            record = {key: value for key, value in record.items() if key != "source"}
        seconds = f", {record['seconds'] * 1e6:.1f} us" if record.get("seconds") else ""
        detail = {"failed": "\n{}", "skipped": ": {}"}.get(record["status"], "").format(record.get("detail"))
        with self._lock:
            print(f"{name}: {subject}: {record['status']}{seconds}{detail}", flush=True)
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            labels = {"code": workload.digest, "part": workload.part, "kind": workload.kind, "at": now}
            self._results[name][subject] = record | labels
            self._save()

    def _save(self) -> None:
        by_device = {device: results for device, results in self._by_device.items() if any(results.values())}
        files = {page.chart_name(device): page.chart(results).encode() for device, results in by_device.items()}
        files["performance.json"] = as_json(by_device)
        files["performance.md"] = page.with_section((DOCS / "performance.md").read_text("utf-8"), by_device).encode()
        write_files({self._output / file_name: contents for file_name, contents in files.items()})
