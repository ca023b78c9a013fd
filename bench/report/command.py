"""Checks and times the workloads on a GPU, the most telling first. Run it again to go on where it stopped.

PARTS are stages, or the names of workload files; by default, all.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import click

from bench.report.agenda import Agenda
from bench.report.models import MODELS
from bench.report.records import DOCS, Records
from bench.report.stages import STAGES
from bench.report.supervisor import Supervisor
from bench.report.workloads import CSV_PART, csv_spec, read_workloads
from kernwright.devices.choosing import has_gpu
from kernwright.errors import KernwrightError
from kernwright.toolchain.parallel import CORES

_MOST_WORKERS = 12  # Each has a context and its buffers on the GPU.
_UNFINISHED = 3
_Seconds = click.FloatRange(0, min_open=True)


def _describe(worker: list[str]) -> tuple[str, int]:
    """The card, and its chip's number. Only workers open the GPU."""
    done = subprocess.run([*worker, "--describe"], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return tuple(json.loads(done.stdout.splitlines()[-1]))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1)
@click.option("--seconds", type=_Seconds, default=480, help="When the whole run stops.")
@click.option("--output", type=Path, default=DOCS, help="Where the results and the page go.")
@click.option("--wheels", type=Path, expose_value=False, help="A folder with wheels of what this Python lacks.")
@click.option("--only", default="", help="Just the tasks with this text in SUBJECT:WORKLOAD, even if done before.")
@click.option("--workloads", "folder", type=Path, default=DOCS.parent / "bench/workloads", help="A folder of specs.")
@click.option("--csv", type=Path, help=f"Transpositions for the part `{CSV_PART}`, in the columns id, shape and perm.")
@click.option("--workers", type=click.IntRange(1), default=min(CORES, _MOST_WORKERS), help="Processes that share it.")
@click.option("--launch-seconds", type=_Seconds, default=5, help="When a launch counts as a hang.")
@click.option("--driver", type=Path, help="To rehearse with no GPU: a script that runs a module on a mock driver.")
@click.pass_obj
def main(
    started: float, parts: tuple[str, ...], seconds: float, output: Path, only: str, folder: Path, csv: Path | None,
    workers: int, launch_seconds: float, driver: Path | None,
) -> None:  # fmt: skip
    if driver and output.resolve() == DOCS:
        raise click.UsageError("a rehearsal's figures are not timings, so give it an --output of its own")
    if not driver and not has_gpu():
        raise click.UsageError("the report needs a GPU")
    try:
        workloads = read_workloads([*sorted(folder.glob("*.yaml")), *([csv_spec(csv)] if csv else [])])
        if not workloads:
            raise click.UsageError(f"there is no workload in {folder}")
        covered = workloads | MODELS
        known = list(dict.fromkeys([*(stage.name for stage in STAGES), *(each.part for each in workloads.values())]))
        if not set(parts) <= set(known):
            raise click.UsageError(f"the parts are: {', '.join(known)}{'' if csv else f'; and with --csv, {CSV_PART}'}")
        worker = [sys.executable, str(driver or "-m"), "bench.report.worker"]
        card, chip = _describe(worker)
        agenda = Agenda(covered, Records(covered, card, output), chip, parts, only)
        if not agenda.tasks:
            raise click.UsageError(f"no task of those parts has {only!r} in its SUBJECT:WORKLOAD")
        agenda.run(Supervisor(worker, started + seconds, launch_seconds), workers, lambda: time.monotonic() - started)
    except KernwrightError as error:
        click.echo(error, err=True)
        sys.exit(error.status)
    failed, left = agenda.failed, agenda.not_reached
    print(f"{len(agenda.tasks) - len(failed) - len(left)} of {len(agenda.tasks)} tasks are done, in {output}.")
    if left:
        print(f"{len(left)} are left for another run{f', once {output} is copied into docs/' * (output != DOCS)}.")
    sys.exit(f"Failed: {', '.join(map(str, failed))}" if failed else _UNFINISHED * bool(left))
