import re
from collections.abc import Iterator
from pathlib import Path

import click

from kernwright.commands import options
from kernwright.emit.render import device_functions
from kernwright.errors import UsageError
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Plan
from kernwright.planner.chart import Span, chart, points
from kernwright.planner.explanation import explain
from kernwright.planner.overview import overview
from kernwright.planner.records import record
from kernwright.selection import load_selected, sizes_for
from kernwright.terminal import say
from kernwright.writer import as_json, write_files

_SPAN = re.compile(r"\s*(\w+)\s*=\s*([0-9]{1,18})\s*\.\.\s*([0-9]{1,18})\s*")


def _sizes_and_span(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> tuple[dict[str, int], Span | None]:
    spans = [Span(found[1], int(found[2]), int(found[3])) for found in map(_SPAN.fullmatch, texts) if found]
    if len(spans) > 1:
        raise click.BadParameter("only one size can be a range")
    if spans and spans[0].first >= spans[0].last:
        raise click.BadParameter("a range goes upwards, as in M=1..8192")
    sizes = options.parse_sizes(context, parameter, tuple(text for text in texts if not _SPAN.fullmatch(text)))
    return sizes, spans[0] if spans else None


@options.command(
    "explain", "ops.yaml --kernel linear_gelu --arch sm_90", "ops.yaml --size M=17 --all", "ops.yaml --size M=1..8192"
)
@options.specs
@options.target_arch
@options.kernels
@click.option(
    "--size",
    "given",
    metavar="M=17",
    multiple=True,
    callback=_sizes_and_span,
    help="A launch-time size, or a range such as M=1..8192 to chart. Repeatable.",
)
@click.option(
    "--all",
    "is_whole",
    is_flag=True,
    help="Add the variants that do not run, schedule trees, and what tune would time.",
)
@options.json_file
def command(
    specs: tuple[Path, ...],
    targets: tuple[Target, ...],
    names: tuple[str, ...],
    given: tuple[dict[str, int], Span | None],
    is_whole: bool,
    json_file: Path | None,
) -> None:
    """Show what each kernel launches at these sizes, and why."""
    options.refuse_clashes(specs, json_file)
    sizes, span = given
    modules = load_selected(specs, targets, names, {**sizes, **({span.name: span.last} if span else {})})
    plans = [plan for module in modules for plan in module.plans]
    say("\n\n".join("\n".join(lines) for plan in plans for lines in _pages(plan, sizes, _own(span, plan), is_whole)))
    if json_file:
        found = []
        for plan in plans:
            symbols, wanted = device_functions(plan), _wanted(plan, sizes, _own(span, plan))
            found += [record(plan, at, target, symbols) for at in wanted for target in plan.kernel.targets]
        write_files({json_file: as_json(found)})


def _own(span: Span | None, plan: Plan) -> Span | None:
    return span if span and any(size.name == span.name for size in plan.kernel.sizes) else None


def _pages(plan: Plan, sizes: Sizes, span: Span | None, is_whole: bool) -> Iterator[list[str]]:
    at = _wanted(plan, sizes, span)[-1]
    if is_whole or not span:
        yield list((explain if is_whole else overview)(plan, at))
    yield from (list(chart(plan, at, span, target)) for target in plan.kernel.targets if span)


def _wanted(plan: Plan, sizes: Sizes, span: Span | None) -> list[Sizes]:
    """The last typical sizes with those that are given in their place; or such sizes all along a range."""
    if not span:
        return [sizes_for(plan, sizes)[-1]]
    typical = plan.kernel.typical_sizes[-1]
    if not (found := points(plan, {name: sizes.get(name, value) for name, value in typical.items()}, span)):
        what = f"{plan.kernel.name} cannot run with {span.name} from {span.first} to {span.last}"
        raise UsageError(f"{what}\n  fix: see why with --size {span.name}={span.last}")
    return found
