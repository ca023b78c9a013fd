"""The kernels that the report covers, one for each typical size."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.transposition_csv import spec_text
from kernwright.cache import cached
from kernwright.emit.render import render
from kernwright.errors import UsageError
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Module, Plan
from kernwright.selection import load
from kernwright.toolchain.compiling import Compiled, compile_cuda

CSV_PART = "csv"


class NotApplicableError(Exception):
    """A subject cannot take this workload."""


class NotInstalledError(NotApplicableError):
    """This machine lacks a subject, which a later run may have."""


def installed(name: str) -> Any:
    """Imports a peer's module."""
    try:
        return import_module(name)
    except ImportError as error:
        raise NotInstalledError(f"{name} is not installed: {error}") from None


@dataclass(frozen=True)
class Workload:
    name: str
    spec: Path
    module: Module  # With just this kernel, so that all compile in parallel.
    sizes: Sizes

    @property
    def plan(self) -> Plan:
        return self.module.plans[0]

    @property
    def part(self) -> str:
        return self.spec.stem

    @property
    def kind(self) -> str:
        return "+".join(step.kind for step in self.plan.steps)

    def has_exact_twin(self, chip: Target) -> bool:
        """Whether it has a persistent GEMM, which the portable one equals on small integers. A softmax is not exact."""
        launches = self.plan.on(chip).launches(self.sizes)
        return "attention" not in self.kind and any(variant.is_persistent for _, variant in launches)

    def compile_portable(self, chip: int) -> Compiled:
        """The PTX that it ships, as this chip's machine code."""
        flags = [f"-gencode=arch=compute_{self.plan.kernel.targets[0].number},code=sm_{chip}"]
        compiled = compile_cuda(self.module.spec.stem, render(self.module).cuda, flags)
        compiled.shared_library()
        return compiled

    def request(self, subject: str) -> dict[str, Any]:
        """What a worker is told."""
        return {"subject": subject, "spec": str(self.spec), "workload": self.name}

    @cached_property
    def digest(self) -> str:
        """Results hold only for the code that gave them."""
        return hashlib.sha256(render(self.module).cuda.encode()).hexdigest()[:16]


def spec_file(stem: str, text: str) -> Path:
    name = f"{stem}.yaml"
    return cached((name, text), lambda folder: (folder / name).write_text(text)) / name


def csv_spec(csv: Path) -> Path:
    """A spec file with the transpositions of a CSV, for workers to read like any other."""
    return spec_file(CSV_PART, spec_text(csv))


def read_workloads(specs: Iterable[Path]) -> dict[str, Workload]:
    found = {}
    for spec in specs:
        (module,) = load([spec])
        for plan in module.plans:
            kernel = plan.kernel
            for sizes in kernel.typical_sizes:
                name = kernel.name + "".join(f" {s.name}={sizes[s.name]}" for s in kernel.sizes if len(s.typical) > 1)
                if name in found:
                    raise UsageError(f"{found[name].spec.name} and {spec.name} both have a workload named {name}")
                found[name] = Workload(name, spec, replace(module, plans=(plan,)), sizes)
    return found
