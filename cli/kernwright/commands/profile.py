from pathlib import Path

from kernwright.checking.supplied import read_supplied
from kernwright.commands import display, options
from kernwright.ir.targets import Target
from kernwright.measuring.profile import profile_modules
from kernwright.measuring.profile_tables import tables
from kernwright.selection import load_selected
from kernwright.terminal import note, say
from kernwright.toolchain.sass import INSTALL
from kernwright.writer import as_json, write_files


@options.command("profile", "ops.yaml --arch sm_90 --json counts.json")
@options.specs
@options.modelled_arch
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
    """Count memory traffic and instructions on the CPU."""
    options.refuse_clashes(specs, json_file)
    modules = load_selected(specs, (), names, sizes)
    supplied = read_supplied(source, modules, sizes)
    with display.progress("profiling") as update:
        profiles = profile_modules(modules, targets, sizes, update, supplied)
    for title, rows in tables(profiles):
        say(f"\n{title}")
        display.print_table(rows)
    if any(each.sass is None for each in profiles):
        note(f"kernwright: note: to count machine code too, run: {INSTALL}")
    if json_file:
        write_files({json_file: as_json([each.as_json() for each in profiles])})
