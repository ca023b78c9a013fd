import json
from pathlib import Path

import click

from kernwright.checking.reports import raise_unless_passed
from kernwright.checking.supplied import Supplied
from kernwright.commands import display, options
from kernwright.devices.choosing import open_gpu
from kernwright.ir.requirements import describe_sizes
from kernwright.ir.targets import Target
from kernwright.plan.steps import Pins
from kernwright.terminal import note, say, say_written
from kernwright.tuning.search import Search, Tuner
from kernwright.tuning.specs import TunedSpecs
from kernwright.tuning.timers import Timer
from kernwright.writer import as_json, write_files


def open_timer(supplied: Supplied) -> Timer:
    gpu = open_gpu()
    from kernwright.tuning.gpu_timer import GpuTimer  # It imports PyCUDA, which open_gpu has found.

    say(f"Tuning on {gpu.description}.")
    return GpuTimer(gpu, supplied)


@options.command("tune", "configs/*.yaml", "ops.yaml --kernel linear_gelu --size M=16 --budget 60")
@options.specs
@options.target_arch
@options.kernels
@options.sizes
@options.source
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.IntRange(1, 10**6),
    default=600,
    show_default=True,
    help="Start no timing after this long. A later run goes on from there.",
)
@click.option("--fresh", is_flag=True, help="Time everything again, whatever earlier runs found.")
@options.json_file
def command(
    specs: tuple[Path, ...],
    targets: tuple[Target, ...],
    names: tuple[str, ...],
    sizes: dict[str, int],
    source: Path | None,
    budget: int,
    fresh: bool,
    json_file: Path | None,
) -> None:
    """Time schedules on the GPU, and write the best to NAME.tuned.yaml."""
    options.refuse_clashes(specs, json_file)
    chosen = TunedSpecs(specs, targets, names, sizes, source)
    timer = open_timer(chosen.supplied)
    searches, written = chosen.searches(timer.chip), list[Path]()
    try:
        with display.progress("tuning") as update:
            for search in Tuner(timer, fresh).run(searches, budget, update):
                written += chosen.save(search)
    except KeyboardInterrupt:
        note("kernwright: note: the timings so far are kept, and the same command goes on from them")
        raise
    for search in searches:
        for pins, outcome in search.mishaps:
            say(f"{search.kernel.name} with {_words(pins)}: {outcome.status}: {outcome.detail}")
    display.print_table(map(_row, searches))
    say_written(dict.fromkeys(written))
    if left := sum(len(search.offers) - search.done for search in searches):
        note(f"kernwright: note: the budget ran out with {left} candidates left; run this again to go on")
    if json_file:
        write_files({json_file: as_json([search.summary() for search in searches])})
    raise_unless_passed([outcome.status for search in searches for _, outcome in search.outcomes])


def _words(pins: Pins) -> str:
    return json.dumps(pins).replace('"', "") if pins else "the planner's schedule"


def _row(search: Search) -> dict[str, object]:
    untuned, (pins, seconds) = search.untuned_seconds, search.best or ({}, None)
    return {
        "kernel": search.kernel.name,
        "arch": search.target.name,
        "sizes": describe_sizes(search.sizes),
        "timed": sum(bool(outcome.seconds) for _, outcome in search.outcomes),
        "untuned us": round(untuned * 1e6, 2) if untuned else "-",
        "best us": round(seconds * 1e6, 2) if seconds else "-",
        "speedup": f"{untuned / seconds:.2f}" if untuned and seconds else "-",
        "best": _words(pins) if seconds else "-",
    }
