"""Checks modules: decides the cases, compiles what they need, and runs them on all cores."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from functools import cache

from kernwright.checking.cases import Case, cases
from kernwright.checking.effort import launches_effort, loops_effort, runs_whole_only
from kernwright.checking.loop_cases import loop_cases
from kernwright.checking.shrinking import shrunk
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.checking.trial import Result, Trial, effort_of, is_whole
from kernwright.devices.base import CannotRunError, Device, Library
from kernwright.devices.cpu import CpuDevice
from kernwright.ir.targets import TARGETS, Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Module, Plan
from kernwright.ptx.hazards import Hazards
from kernwright.selection import by_chip, sizes_for
from kernwright.toolchain.compiling import Compiled
from kernwright.toolchain.parallel import CORES, in_parallel


@dataclass(frozen=True)
class Job:
    device: Device
    module: Module
    plan: Plan
    case: Case

    @property
    def key(self) -> tuple[int, int]:
        return id(self.device), id(self.module)


def gpu_jobs(modules: list[Module], gpu: Device, given: Sizes, supplied: Supplied = NOTHING) -> list[Job]:
    return [job for module in modules for job in plan_jobs(module, gpu, module.plans, given, supplied)]


def cpu_jobs(modules: list[Module], chips: tuple[Target, ...], given: Sizes, supplied: Supplied = NOTHING) -> list[Job]:
    devices = {chip: CpuDevice(chip, lambda launch: [Hazards()]) for chip in TARGETS.values()}
    return [
        job
        for module, chip, plans in by_chip(modules, chips)
        for job in plan_jobs(module, devices[chip], plans, given, supplied)
    ]


def plan_jobs(
    module: Module, device: Device, plans: Sequence[Plan], given: Sizes, supplied: Supplied = NOTHING
) -> list[Job]:
    """The cases of some plans of a module: those of `given` sizes or `supplied` arrays, or else each plan's own."""
    jobs: list[Job] = []
    smaller: list[tuple[Plan, Case]] = []
    for whole in plans:
        plan = whole.on(device.target)
        if (asked := supplied.sizes(plan.kernel, given)) or supplied.arrays(plan.kernel):
            each_size = sizes_for(plan, asked)
            chosen = [Case(sizes, "as asked", thorough=True, is_asked=True, supplied=supplied) for sizes in each_size]
        else:
            chosen = _cases(whole, device.target)
        small, twin = _cheapest(plan, chosen), None
        if not any(case.thorough and is_whole(plan, case, device) for case in chosen):
            twin = shrunk(whole, small.sizes, device.target)
        if twin:
            smaller.append((twin[0], replace(twin[1], has_specials=True, has_edges=True)))
        edged = _one_for_each_variant(plan, chosen, device)
        for case in chosen:
            has_specials = case is small and not twin
            own = replace(case, has_specials=has_specials, has_edges=has_specials or case in edged)
            jobs.append(Job(device, module, plan, own))
    twins = replace(module, plans=tuple(plan for plan, _ in smaller))
    return jobs + [Job(device, twins, plan.on(device.target), case) for plan, case in smaller]


def smallest_job(module: Module, device: Device) -> Job:
    """For a module of one kernel: a thorough case, small enough for the CPU executor to run whole if any is."""
    (whole,) = module.plans
    plan = whole.on(device.target)
    case = _cheapest(plan, _cases(whole, device.target))
    if not is_whole(plan, case, CpuDevice(device.target)):
        whole, case = shrunk(whole, case.sizes, device.target) or (whole, case)
    return Job(device, replace(module, plans=(whole,)), whole.on(device.target), case)


def _cases(whole: Plan, chip: Target) -> list[Case]:
    def is_refused(sizes: Sizes) -> bool:
        return any(serves.admits(sizes) and blocks.evaluate(sizes) >= 2**31 for serves, blocks in whole.grids())

    plan = whole.on(chip)
    return loop_cases(plan) if runs_whole_only(plan) else [case for case in cases(plan) if not is_refused(case.sizes)]


def _cheapest(plan: Plan, chosen: list[Case]) -> Case:
    """Among the thorough cases; and of those, one that runs the same variants as the typical sizes."""
    thorough = [case for case in chosen if case.thorough]
    if runs_whole_only(plan):
        return min(thorough, key=lambda case: loops_effort(plan, case.sizes))
    typical = [plan.launches(sizes) for sizes in plan.kernel.typical_sizes]
    alike = [case for case in thorough if case.launches(plan) in typical]
    return min(alike or thorough, key=lambda case: (launches_effort(plan, case.sizes), *case.sizes.values()))


def _one_for_each_variant(plan: Plan, chosen: list[Case], device: Device) -> list[Case]:
    """The cheapest thorough cases that between them run every device function that any does."""
    usable = [case for case in chosen if case.thorough and (not runs_whole_only(plan) or is_whole(plan, case, device))]
    found, seen = [], set[str]()
    for case in sorted(usable, key=lambda case: (effort_of(plan, case), *case.sizes.values())):
        if own := {variant.namespace for _, variant in case.launches(plan)} - seen:
            found.append(case)
            seen |= own
    return found


def compile_all(jobs: Sequence[Job]) -> dict[tuple[int, int], Compiled]:
    distinct = {job.key: job for job in jobs}
    return dict(zip(distinct, in_parallel(lambda job: job.device.compile(job.module), distinct.values()), strict=True))


_run_job: Callable[[int], Result]  # Forked workers inherit it, so that no plan need be pickled.


def run_jobs(jobs: Sequence[Job], workers: int = CORES) -> Iterator[Result]:
    """The result of each job, in order."""
    global _run_job
    compiled = compile_all(jobs)

    @cache
    def library(device: Device, key: tuple[int, int]) -> Library:
        return device.load(compiled[key])

    def run_job(number: int) -> Result:
        job = jobs[number]
        return Trial(job.plan, job.case, job.device, library(job.device, job.key)).run()

    if min(workers, len(jobs)) < 2 or not all(job.device.samples for job in jobs):  # A GPU's context cannot fork.
        yield from map(run_job, range(len(jobs)))
        return
    _run_job = run_job
    pool = ProcessPoolExecutor(min(workers, len(jobs)), multiprocessing.get_context("fork"), _end_with_parent)
    try:
        yield from pool.map(_in_worker, range(len(jobs)))
    except BrokenProcessPool:
        raise CannotRunError("a worker was killed, perhaps for want of memory\n  fix: use a smaller --size") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """If that is killed, a worker would otherwise wait for ever for its next job."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_worker(number: int) -> Result:
    return _run_job(number)
