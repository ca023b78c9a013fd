"""Reads and plans the specs of a command line, and narrows them to the kernels and sizes that it names."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernwright.errors import Faults, SpecError, UsageError, suggest
from kernwright.ir.kernel import Kernel
from kernwright.ir.requirements import first_breach
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Module, Plan
from kernwright.planner.kernels import plan_kernel
from kernwright.spec.files import Owners, as_spec, read_definitions
from kernwright.spec.tuned import Entry, TunedFile, Warn, is_tuned_file, warning_of
from kernwright.terminal import note
from kernwright.writer import real_path


def spec_paths(paths: Iterable[Path]) -> list[Path]:
    """Each spec once, without the tuned files that a pattern such as `*.yaml` brings along."""
    return [path for path in {real_path(path): path for path in paths}.values() if not is_tuned_file(path)]


def load(
    paths: Iterable[Path], targets: tuple[Target, ...] = (), warn: Warn = note, linked: Iterable[Path] = (),
    names: Sequence[str] = (),
) -> list[Module]:  # fmt: skip
    """Raises the faults of all the specs at once. `targets`, if any, replace their own. With `names`, only those
    kernels are planned.

    No two kernels may share a symbol. Of the `linked` specs only the symbols count, and not the faults.
    """
    faults, owners, own = Faults(), Owners(), {real_path(path): path for path in spec_paths(paths)}
    for path in (path for path in spec_paths(linked) if real_path(path) not in own):
        with suppress(SpecError):
            read_definitions(path, Faults(), (), owners)
    modules = [_load(path, targets, faults, owners, warn, names) for path in own.values()]
    faults.raise_any()
    return modules


def _load(
    path: Path, targets: tuple[Target, ...], faults: Faults, owners: Owners, warn: Warn, names: Sequence[str]
) -> Module:
    definitions, tuned, plans = read_definitions(path, faults, targets, owners), None, []
    if not targets:  # Otherwise the command line has left out the targets that these speak of.
        for warning in dict.fromkeys(warning for each in definitions for warning in each.warnings):
            warn(warning.as_text("warning"))
    with warning_of("this file is ignored", warn):
        tuned = TunedFile(path)
    if tuned and not faults:
        tuned.warn_of_strays({each.kernel.name for each in definitions}, warn)
    for definition in (each for each in definitions if not names or each.kernel.name in names):
        with faults.gather():
            plans.append(_plan_tuned(definition.kernel, tuned.entries(definition, warn) if tuned else [], warn))
    return Module(as_spec(path, definitions), tuple(plans))


def _plan_tuned(kernel: Kernel, entries: list[Entry], warn: Warn) -> Plan:
    """The spec's pins outrank tuned ones, and a tuned entry that the planner refuses is left out."""

    def plan_with(chosen: list[Entry]) -> Plan:
        return plan_kernel(replace(kernel, schedules=(*(entry.schedule for entry in chosen), *kernel.schedules)))

    if entries:
        with suppress(SpecError):
            return plan_with(entries)
    plan, kept = plan_kernel(kernel), list[Entry]()
    for entry in entries:
        with warning_of(f"a tuned schedule of {kernel.name} is ignored", warn, entry.place):
            plan = plan_with([*kept, entry])
            kept.append(entry)
    return plan


def load_for_output(paths: Sequence[Path], targets: tuple[Target, ...], linked: Sequence[Path] = ()) -> list[Module]:
    stems = set[str]()
    for path in spec_paths(paths):
        if path.stem in stems:
            raise UsageError(f"two specs would both write {path.stem}.cu\n  fix: rename one of them")
        stems.add(path.stem)
    return load(paths, targets, linked=linked)


def load_selected(
    paths: Iterable[Path], targets: tuple[Target, ...], names: Sequence[str], sizes: Sizes
) -> list[Module]:
    return select(load(paths, targets, names=names), names, sizes)


def select(modules: list[Module], names: Sequence[str], sizes: Sizes) -> list[Module]:
    """Keeps the named kernels, or all if none is named; and makes sure that they can take `sizes`."""
    if not modules:
        raise UsageError("only tuned files were given\n  fix: name the specs that they stand beside")
    known = [kernel.name for module in modules for kernel in module.spec.kernels]
    for name in (name for name in names if name not in known):
        raise UsageError(f"there is no kernel named {name!r}\n  fix: {suggest(name, known)}")
    narrowed = [replace(m, plans=tuple(p for p in m.plans if not names or p.kernel.name in names)) for m in modules]
    kernels = [plan.kernel for module in narrowed for plan in module.plans]
    free = dict.fromkeys(size.name for kernel in kernels for size in kernel.sizes)
    for name, value in ((name, value) for name, value in sizes.items() if name not in free):
        fixed = {kernel.fixed_sizes[name] for kernel in kernels if name in kernel.fixed_sizes}
        if not fixed:
            raise UsageError(f"there is no launch-time size named {name!r}\n  fix: {suggest(name, free)}")
        if other := fixed - {value}:
            fix = f"to give it at launch, declare it as `{name}: {{typical: {min(other)}}}`"
            raise UsageError(f"{name} is fixed at {min(other)}\n  fix: {fix}")
    return [module for module in narrowed if module.plans]


def sizes_for(plan: Plan, given: Sizes) -> list[dict[str, int]]:
    """Each combination of typical sizes, with the given values in their place."""
    found: list[dict[str, int]] = []
    for typical in plan.kernel.typical_sizes:
        sizes = {name: given.get(name, value) for name, value in typical.items()}
        if breach := first_breach(plan.kernel, sizes):
            raise UsageError(f"{plan.kernel.name} cannot run: {breach[1]}")
        found += [sizes] if sizes not in found else []
    return found


def by_chip(modules: list[Module], chips: tuple[Target, ...]) -> Iterator[tuple[Module, Target, list[Plan]]]:
    """The plans to model on each chip: all on each of `chips`, or if there are none, each on its own targets."""
    for module in modules:
        for chip in chips or module.targets:
            yield module, chip, [plan for plan in module.plans if chips or chip in plan.kernel.targets]
