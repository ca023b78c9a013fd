"""Arguments and options that several commands share."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from kernwright.commands.ownership import refuse_other_kind
from kernwright.errors import Faults, KernwrightError, UsageError
from kernwright.ir.targets import TARGETS, Target
from kernwright.writer import real_path

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)


def command(name: str, *examples: str) -> Callable[[Callable[..., Any]], click.Command]:
    """A command whose help ends with these examples of its arguments."""
    lines = [f"  kernwright {name} {example}".rstrip() for example in examples]
    return click.command(name, epilog="\n".join(["\b", "Examples:", *lines]))


def _kernel_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """Completes a name from the specs that are already on the command line."""
    from kernwright.spec.files import read_definitions

    # An option that still lacks its value stops click's parser, which then leaves the specs in `args`.
    paths = [Path(each) for each in (*(context.params.get("specs") or ()), *context.args) if Path(each).is_file()]
    names = []
    with suppress(KernwrightError):
        names += [each.kernel.name for path in paths for each in read_definitions(path, Faults(), ())]
    return [name for name in names if name.startswith(start)]


def _targets(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> tuple[Target, ...]:
    return tuple(sorted({TARGETS[name] for name in names}))


def parse_sizes(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    sizes = {}
    for text in texts:
        if not (found := re.fullmatch(r"\s*(\w+)\s*=\s*(-?[0-9]{1,18})\s*", text)):
            raise click.BadParameter(f"{text!r} is not like M=17")
        sizes[found[1]] = int(found[2])
    return sizes


specs = click.argument("specs", metavar="SPEC...", nargs=-1, required=True, type=FILE)
kernels = click.option(
    "--kernel",
    "names",
    metavar="NAME",
    multiple=True,
    shell_complete=_kernel_names,
    help="Only this kernel. Repeatable.",
)
sizes = click.option(
    "--size", "sizes", metavar="M=17", multiple=True, callback=parse_sizes, help="A launch-time size. Repeatable."
)
source = click.option(
    "--in", "source", metavar="IN.npz", type=FILE, help="Real arrays for some inputs, by name. Their shapes give sizes."
)
device = click.option(
    "--device",
    type=click.Choice(["auto", "gpu", "cpu"]),
    default="auto",
    help="auto uses the GPU if there is one, and otherwise the CPU executor.",
)


def result_file(*names: str, ending: str, purpose: str, **more: Any) -> Callable[[Command], Command]:
    """An option that names where results go, in the format that has this ending."""

    def guarded(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
        if path:
            refuse_other_kind(path, ending)
        return path

    return click.option(*names, type=FILE, callback=guarded, help=purpose, **{"metavar": "FILE", **more})


json_file = result_file("--json", "json_file", ending=".json", purpose="Also write the results as JSON.")


def arch(purpose: str) -> Callable[[Command], Command]:
    choice = click.Choice(list(TARGETS))
    return click.option(
        "--arch", "targets", type=choice, multiple=True, callback=_targets, help=f"{purpose} Repeatable."
    )


target_arch = arch("A target, in place of those in the spec.")
modelled_arch = arch("The chip that the CPU models, or a target to build for on a GPU.")


def output(default: str) -> Callable[[Command], Command]:
    folder = click.Path(file_okay=False, path_type=Path)
    return click.option("-o", "--output", "folder", metavar="DIR", type=folder, default=default, show_default=True)


def refuse_clashes(taken: Iterable[Path], *results: Path | None) -> None:
    """A forgotten value, as in `--json *.yaml`, must not cost the user a spec."""
    seen = set(map(real_path, taken))
    for path in filter(None, results):
        if real_path(path) in seen or path.suffix.lower() in (".yaml", ".yml"):
            raise UsageError(f"will not write {path}: it is a spec, or another output\n  fix: name another file")
        seen.add(real_path(path))
