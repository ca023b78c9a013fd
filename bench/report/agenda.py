"""Decides which task comes next, and compiles what each needs ahead of it."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial

from bench.report.models import Model
from bench.report.page import PEERS
from bench.report.records import Records
from bench.report.stages import STAGES, Stage, Task, kinds, tasks_of
from bench.report.supervisor import Record, Supervisor
from bench.report.workloads import Workload
from kernwright.devices.images import compile_for
from kernwright.ir.targets import latest_target
from kernwright.measuring.helpers import helper_module
from kernwright.toolchain.parallel import CORES, Background


class Agenda:
    def __init__(
        self,
        workloads: Mapping[str, Workload | Model],
        records: Records,
        chip: int,
        parts: Sequence[str] = (),
        only: str = "",
    ) -> None:
        """`chip` is 90 for sm_90."""
        self._records = records
        self._chip = chip
        self._target = latest_target(chip)
        self._is_forced = bool(only)
        self._tried: set[str] = set()  # In this run.
        self._suspects: set[tuple[str, str]] = set()  # The kinds of the kernels that have hung or faulted.
        self._builds: dict[tuple[str, str], Future[object]] = {}
        self._lock = threading.Lock()
        names = {stage.name for stage in STAGES}.intersection(parts)
        kernels = [each for each in workloads.values() if isinstance(each, Workload)]
        named = [each for each in kernels if each.part in parts]
        models = [each for each in workloads.values() if isinstance(each, Model) and (each.part in parts or not named)]
        self._stages = [
            (stage, [task for task in tasks_of(stage, named or kernels, models, self._target) if only in str(task)])
            for stage in STAGES
            if stage.name in names or not names
        ]
        self.tasks = [task for _, tasks in self._stages for task in tasks]

    @property
    def failed(self) -> list[Task]:
        return [task for task in self.tasks if self._records.get(str(task)).get("status") == "failed"]

    @property
    def not_reached(self) -> list[Task]:
        def is_left(task: Task) -> bool:
            return self._is_due(task) if self._is_forced else not self._records.is_done(str(task))

        failed = set(map(str, self.failed))
        return [task for task in self.tasks if is_left(task) and str(task) not in failed]

    def run(self, supervisor: Supervisor, workers: int, clock: Callable[[], float]) -> None:
        """Tasks that no run has tried come first, so that failures cannot use up their time."""
        with Background(CORES) as compilers:
            for is_retrying in (False, True):
                due = [
                    (stage, [t for t in tasks if self._is_due(t) and (is_retrying or self._is_new(t))])
                    for stage, tasks in self._stages
                ]
                for task in (task for _, tasks in due for task in tasks):
                    for key, build in self._needs(task).items():
                        self._builds[key] = self._builds.get(key) or compilers.submit(build)
                for stage, tasks in due:
                    self._run_stage(stage, tasks, supervisor, 1 if stage.is_alone else workers, clock)

    def _is_new(self, task: Task) -> bool:
        return self._is_forced or not self._records.get(str(task))

    def _is_due(self, task: Task) -> bool:
        return str(task) not in self._tried and (self._is_forced or not self._records.is_settled(str(task)))

    def _needs(self, task: Task) -> dict[tuple[str, str], Callable[[], object]]:
        workload, chip = task.workload, self._chip
        if isinstance(workload, Model):
            return {}
        name = workload.plan.kernel.name
        needs: dict[tuple[str, str], Callable[[], object]] = {
            ("helpers", ""): partial(compile_for, chip, helper_module(self._target), one_image=True),
            ("one image", name): partial(compile_for, chip, workload.module, one_image=True),
        }
        if task.subject == "smoke":
            needs["as it ships", name] = partial(compile_for, chip, workload.module, one_image=False)
        if task.subject == "repeat" and workload.has_exact_twin(self._target):
            needs["portable", name] = partial(workload.compile_portable, chip)
        return needs

    def _run_stage(
        self, stage: Stage, tasks: list[Task], supervisor: Supervisor, workers: int, clock: Callable[[], float]
    ) -> None:
        began, records = clock(), dict[str, Record]()

        def keep(task: Task, record: Record) -> None:
            records[str(task)] = record
            self._tried.add(str(task))
            self._records.keep(str(task), record)
            if self._records.has_stopped_the_gpu(str(task)):
                self._suspects |= kinds(task.workload, self._target)

        supervisor.run(partial(self._take, list(tasks), supervisor.deadline), keep, workers, stage.task_seconds)
        # What other workers left no room for gets the GPU to itself.
        crowded = [task for task in tasks if workers > 1 and records.get(str(task), {}).get("lacked_memory")]
        supervisor.run(partial(self._take, crowded, supervisor.deadline), keep, 1, stage.task_seconds)
        if records:
            failures = sum(record["status"] == "failed" for record in records.values())
            cpu, gpu = (sum(each.get(key, 0) for each in records.values()) for key in ("cpu_seconds", "gpu_seconds"))
            print(
                f"== {stage.name}, from {began:.0f} s to {clock():.0f} s: {len(records)} of {len(tasks)} tasks ran and"
                f" {failures} failed; workers took {cpu:.0f} CPU s, and held the GPU for {gpu:.0f} s",
                flush=True,
            )

    def _take(self, pending: list[Task], deadline: float) -> tuple[Task, Record] | None:
        """The next task and its request, once its code is compiled. Kernels like one that has hung go last."""
        with self._lock:
            pending[:] = [task for task in pending if self._is_forced or not self._records.is_held_back(str(task))]
            if not pending:
                return None
            suspects = set(self._suspects)
            trusted = (
                n for n, task in enumerate(pending) if not (suspects and kinds(task.workload, self._target) <= suspects)
            )
            task = pending.pop(next(trusted, 0))
        # A compiler's error is left for the worker to meet again, and to record.
        wait([self._builds[key] for key in self._needs(task)], max(deadline - time.monotonic(), 0))
        is_beside = task.subject in PEERS and bool(self._records.get(f"kernwright:{task.workload.name}").get("seconds"))
        return task, task.workload.request(task.subject) | {"beside": is_beside}
