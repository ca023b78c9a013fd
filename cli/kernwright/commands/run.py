from pathlib import Path

import click

from kernwright.checking.running import as_npz, infer_sizes, read_arrays, run_on_arrays
from kernwright.commands import display, options
from kernwright.devices.choosing import choose_gpu
from kernwright.devices.cpu import CpuDevice
from kernwright.errors import UsageError
from kernwright.ir.targets import Target
from kernwright.selection import load_selected
from kernwright.terminal import note, say
from kernwright.writer import write_files


@options.command("run", "ops.yaml --kernel linear_gelu --in inputs.npz --out outputs.npz")
@click.argument("spec", type=options.FILE)
@click.option("--in", "source", metavar="IN.npz", type=options.FILE, required=True, help="The inputs, by name.")
@options.result_file(
    "--out", "result", ending=".npz", purpose="Where the outputs go.", metavar="OUT.npz", required=True
)
@options.modelled_arch
@options.kernels
@options.sizes
@options.device
def command(
    spec: Path,
    source: Path,
    result: Path,
    targets: tuple[Target, ...],
    names: tuple[str, ...],
    sizes: dict[str, int],
    device: str,
) -> None:
    """Run one kernel on your own arrays."""
    options.refuse_clashes([spec], result)
    gpu = choose_gpu(device, note)
    (module,) = load_selected([spec], targets if gpu else (), names, sizes)
    kernel, *others = (plan.kernel for plan in module.plans)
    if others:
        choices = ", ".join(each.name for each in (kernel, *others))
        raise UsageError(f"only one kernel can run\n  fix: choose it with --kernel, from: {choices}")
    if result.exists() and source.exists() and result.samefile(source):
        raise UsageError("--out is the same file as --in, whose arrays would be lost\n  fix: name another file")
    arrays = read_arrays(source, kernel)
    sizes = infer_sizes(kernel, arrays, sizes)
    chosen = gpu or CpuDevice((targets or kernel.targets)[0])
    with display.progress("running") as update:
        outputs = run_on_arrays(kernel, sizes, arrays, chosen, chosen.load(chosen.compile(module)), update)
    write_files({result: as_npz(outputs)})
    say(f"Ran {kernel.name} on {chosen.description}; wrote {', '.join(outputs)} to {result}.")
