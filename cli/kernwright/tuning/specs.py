"""The searches that a command line asks for, and the tuned files that their results go to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kernwright.checking.supplied import read_supplied
from kernwright.errors import Faults, UsageError
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.planner.kernels import plan_spec
from kernwright.selection import select, sizes_for, spec_paths
from kernwright.spec.files import Owners, as_spec, read_definitions
from kernwright.spec.fingerprint import Definition
from kernwright.spec.tuned import TunedFile
from kernwright.tuning.search import Search, target_on
from kernwright.writer import write_files


class TunedSpecs:
    def __init__(
        self,
        paths: Iterable[Path],
        targets: tuple[Target, ...],
        names: Sequence[str],
        given: Sizes,
        source: Path | None = None,
    ) -> None:
        faults, owners, modules = Faults(), Owners(), []
        self._homes: dict[int, tuple[Path, Definition]] = {}  # By each kernel's id.
        self._files: dict[Path, TunedFile] = {}
        for path in spec_paths(paths):
            definitions = read_definitions(path, faults, targets, owners)
            modules.append(plan_spec(as_spec(path, definitions), faults))
            self._homes |= {id(each.kernel): (path, each) for each in definitions}
            with faults.gather():  # What cannot be read must not be overwritten.
                self._files[path] = TunedFile(path)
        faults.raise_any()
        modules = select(modules, names, given)
        self.supplied = read_supplied(source, modules, given)
        self._wanted = [
            (replace(module, plans=(plan,)), sizes)
            for module in modules
            for plan in module.plans
            for sizes in sizes_for(plan, self.supplied.sizes(plan.kernel, given))
        ]
        for single, sizes in self._wanted:
            for size in (size for size in single.plans[0].kernel.sizes if sizes[size.name] not in size.typical):
                what = f"{sizes[size.name]} is not a typical {size.name} of {single.plans[0].kernel.name}"
                raise UsageError(f"{what}\n  fix: use one of {list(size.typical)}, or add it to `typical`")

    def searches(self, chip: Target) -> list[Search]:
        found = []
        for single, sizes in self._wanted:
            kernel = single.plans[0].kernel
            (path, definition), target = self._homes[id(kernel)], target_on(chip, kernel)
            entries = self._files[path].entries(definition, lambda warning: None)
            incumbent = replace(kernel, schedules=tuple(entry.schedule for entry in entries)).pins_at(sizes, target)
            found.append(Search(single, sizes, target, {key: pin.value for key, pin in incumbent.items()}))
        return found

    def save(self, search: Search) -> list[Path]:
        """Gives the file, if it changed. It is read again first, since a run on another GPU may have written it."""
        if not search.best:
            return []
        path, definition = self._homes[id(search.kernel)]
        file = TunedFile(path)
        return write_files({file.path: file.with_entry(definition, search.target, search.sizes, search.best[0])})
