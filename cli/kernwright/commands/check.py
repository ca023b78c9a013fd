from dataclasses import asdict, replace
from pathlib import Path

import click

from kernwright.checking import reports
from kernwright.checking.checker import cpu_jobs, gpu_jobs, run_jobs
from kernwright.checking.supplied import read_supplied
from kernwright.commands import display, options
from kernwright.devices.choosing import choose_gpu
from kernwright.ir.targets import Target
from kernwright.selection import load_selected
from kernwright.terminal import note, say
from kernwright.writer import as_json, write_files


@options.command("check", "configs/*.yaml --junit check.xml", "ops.yaml --kernel linear_gelu --size M=17 --device cpu")
@options.specs
@options.modelled_arch
@options.kernels
@options.sizes
@options.source
@options.device
@options.json_file
@options.result_file("--junit", ending=".xml", purpose="Also write the results as JUnit XML.")
@click.option("--no-times", is_flag=True, help="Report each case's time as 0, so that two runs give the same bytes.")
@click.option("--verbose", "-v", is_flag=True, help="Print a line for every case, and every failure in full.")
def command(
    specs: tuple[Path, ...],
    targets: tuple[Target, ...],
    names: tuple[str, ...],
    sizes: dict[str, int],
    source: Path | None,
    device: str,
    json_file: Path | None,
    junit: Path | None,
    no_times: bool,
    verbose: bool,
) -> None:
    """Build and run each kernel, and compare it with a reference."""
    options.refuse_clashes(specs, json_file, junit)
    gpu = choose_gpu(device, note)
    modules = load_selected(specs, targets if gpu else (), names, sizes)
    supplied = read_supplied(source, modules, sizes)
    jobs = gpu_jobs(modules, gpu, sizes, supplied) if gpu else cpu_jobs(modules, targets, sizes, supplied)
    say(f"Checking on {gpu.description if gpu else 'the CPU executor, with hazard detection'}.")
    results = list(display.tracked("checking", run_jobs(jobs), len(jobs)))
    if no_times:
        results = [replace(result, seconds=0) for result in results]

    for line in reports.case_lines(results) if verbose else reports.remarks(results):
        say(line)
    for line in reports.untaken_branches(results):
        say(line)
    say()
    display.print_table(reports.table_rows(results))
    files = ((json_file, as_json([*map(asdict, results)])), (junit, reports.as_junit(results)))
    write_files({path: contents for path, contents in files if path})
    reports.raise_unless_passed([reports.verdict(own) for own in reports.by_kernel(results).values()])
