"""A spec's kernels, built and ready to call."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from kernwright import selection
from kernwright.calling.backends import Backends
from kernwright.calling.function import Function
from kernwright.calling.mappings import saved
from kernwright.errors import UsageError, suggest
from kernwright.ir.targets import TARGETS


class Kernels:
    """Each kernel is an attribute, and an item under its name. Iterating gives the names."""

    def __init__(self, functions: Iterable[Function]) -> None:
        vars(self).update({function.kernel.name: function for function in functions})

    def __getattr__(self, name: str) -> Function:
        raise AttributeError(f"there is no kernel named {name!r}: {suggest(name, vars(self))}")

    def __getitem__(self, name: str) -> Function:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __repr__(self) -> str:
        return f"<kernels {', '.join(self)}>"


def load(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    device: Literal["auto", "gpu", "cpu"] = "auto",
    arch: str | Iterable[str] = (),
) -> Kernels:
    """Builds a spec's kernels, or finds them in the cache. `spec` is its path, or a mapping with its contents.

    `device` runs the arrays that are in host memory: `auto` is the GPU if there is one, and else the CPU executor.
    `arch`, such as "sm_90", replaces the spec's targets.
    """
    names = [arch] if isinstance(arch, str) else list(arch)
    for value, choices in [(device, ["auto", "gpu", "cpu"]), *((name, list(TARGETS)) for name in names)]:
        if value not in choices:
            raise UsageError(f"cannot load for {value!r}\n  fix: use one of: {', '.join(choices)}")
    targets = tuple(sorted({TARGETS[name] for name in names}))
    path = saved(spec) if isinstance(spec, Mapping) else Path(spec)
    (module,) = selection.select(selection.load([path], targets, warnings.warn), (), {})
    backends = Backends(module, device)
    backends.build()
    return Kernels(Function(plan.kernel, backends) for plan in module.plans)
