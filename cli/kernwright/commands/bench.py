from dataclasses import asdict
from pathlib import Path

from kernwright.checking.reports import raise_unless_passed
from kernwright.checking.supplied import read_supplied
from kernwright.commands import display, options
from kernwright.devices.choosing import open_gpu
from kernwright.ir.targets import Target
from kernwright.selection import load_selected, sizes_for
from kernwright.terminal import say
from kernwright.toolchain.parallel import in_parallel
from kernwright.writer import as_json, write_files


@options.command("bench", "ops.yaml --kernel linear_gelu --size M=512")
@options.specs
@options.target_arch
@options.kernels
@options.sizes
@options.source
@options.json_file
def command(
    specs: tuple[Path, ...],
    targets: tuple[Target, ...],
    names: tuple[str, ...],
    sizes: dict[str, int],
    source: Path | None,
    json_file: Path | None,
) -> None:
    """Check each kernel on the GPU, then time it."""
    options.refuse_clashes(specs, json_file)
    modules = load_selected(specs, targets, names, sizes)
    supplied, gpu = read_supplied(source, modules, sizes), open_gpu()
    from kernwright.measuring.bench import bench  # It imports PyCUDA, which open_gpu has found.

    libraries = map(gpu.load, in_parallel(gpu.compile, modules))
    runs = [
        (plan, own, gpu, library, supplied)
        for module, library in zip(modules, libraries, strict=True)
        for plan in module.plans
        for own in sizes_for(plan, supplied.sizes(plan.kernel, sizes))
    ]
    say(f"Timing on {gpu.description}.")
    timings = list(display.tracked("timing", (bench(*run) for run in runs), len(runs)))
    for timing in (each for each in timings if each.detail):
        say(f"{timing.kernel}: {timing.status}: {timing.detail}")
    display.print_table(timing.row() for timing in timings)
    if json_file:
        write_files({json_file: as_json([asdict(timing) for timing in timings])})
    raise_unless_passed([timing.status for timing in timings])
