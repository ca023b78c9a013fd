"""Checks many faulty kernels for the price of one run of nvcc, most of which goes on CUDA's own headers."""

import re
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from kernwright.checking.checker import plan_jobs, run_jobs
from support import Saboteur, kernels, plan_text


class Sabotaged(NamedTuple):
    spec: str  # Of one kernel, named k.
    changes: tuple = ()
    sizes: dict | None = None
    arch: str = "sm_80"


class _Neighbour(Saboteur):
    """It compiles the whole file that holds a module's source."""

    def __init__(self, arch, *changes):
        super().__init__(arch, *changes)
        self.files = {}

    def source(self, module):
        return self.files.get(id(module)) or super().source(module)


class Together:
    """The kernels of each target share a file. So do the smaller twins that a check makes of large ones."""

    def __init__(self, cases):
        self._cases = cases

    @cached_property
    def _jobs(self):
        found, by_arch = {}, {}
        for number, (name, case) in enumerate(self._cases.items()):
            module = plan_text(kernels(re.sub(r"\bk:", f"k{number}:", case.spec, count=1)))
            device = _Neighbour(case.arch, *case.changes)
            found[name] = plan_jobs(module, device, module.plans, case.sizes or {})
            modules = {id(job.module): job.module for job in found[name]}
            by_arch.setdefault(case.arch, []).append([(device, each) for each in modules.values()])
        for column in (column for rows in by_arch.values() for column in zip_longest(*rows)):
            neighbours = [*filter(None, column)]
            text = "\n".join(device.source(module) for device, module in neighbours)
            for device, module in neighbours:
                device.files[id(module)] = text
        return found

    def results(self, name):
        return run_jobs(self._jobs[name], workers=1)
