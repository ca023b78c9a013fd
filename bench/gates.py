"""Holds each workload's profile to the speed gates that need no GPU. Passing is necessary, not sufficient."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from bench import attention_gates, gemm_gates, grouped_gates, pipeline_gates, random_products, random_transposes
from bench.gate import Gate, in_flight, loaded_for_a_tile
from bench.report.workloads import csv_spec, spec_file
from kernwright.commands import display
from kernwright.ir.targets import TARGETS
from kernwright.measuring.profile import Profile, profile_modules
from kernwright.measuring.profile_tables import bytes_per_access, name_columns
from kernwright.plan.routing import SortWork
from kernwright.selection import load

WORKLOADS = sorted(Path(__file__).with_name("workloads").glob("*.yaml"))
_KERNELS_A_FILE = 8  # So that they compile in parallel.
_WORST = 10


def gates(profile: Profile, is_awkward: bool = False) -> list[Gate]:
    """A move is awkward, with odd extents or a short inner axis, if its name or the caller says so."""
    is_awkward |= profile.plan.kernel.name.startswith("awkward") or _packs_odd_rows(profile)
    own = {
        "transpose": lambda each: _transpose(each, is_awkward),
        "pipeline": pipeline_gates.gates,
        "gemm": gemm_gates.gates,
        "attention": attention_gates.gates,
        "loops": _loops,
    }[profile.step.kind]
    own = grouped_gates.of_sort if isinstance(profile.step.work, SortWork) else own
    return [Gate("local bytes", profile.resources.local_bytes, 0), Gate("warnings", profile.warnings, 0), *own(profile)]


def _packs_odd_rows(profile: Profile) -> bool:
    """Whether the launch copies a GEMM's operand from or to rows that are short, or are not whole sectors."""
    tensors = [each.element.tensor for each in (*profile.variant.staged, *profile.variant.epilogue.accesses)]
    lengths = (tensor.shape_at(profile.sizes)[-1] * tensor.dtype.bytes for tensor in tensors if tensor.shape)
    return "prepare" in profile.variant.namespace and any(length % 32 or length < 128 for length in lengths)


def _transpose(profile: Profile, is_awkward: bool) -> Iterator[Gate]:
    width, sectors, wavefronts, instructions = (12, 1.3, 1.25, 4) if is_awkward else (16, 1.02, 1, 1.5)
    yield Gate("B/load", bytes_per_access(profile.counters.loads), width, is_floor=True)
    yield Gate("B/store", bytes_per_access(profile.counters.stores), width, is_floor=True)
    yield Gate("sector B/B", profile.counters.sector_ratio, sectors)
    yield Gate("wavefronts", profile.counters.wavefront_ratio, wavefronts)
    yield Gate("instructions/B", profile.instructions_per_byte, instructions)
    yield in_flight(loaded_for_a_tile(profile) * max(profile.variant.stages - 1, 1) * profile.blocks_per_sm)


def _loops(profile: Profile) -> Iterator[Gate]:
    yield Gate("wavefronts", profile.counters.wavefront_ratio, 1)


def _describe(profile: Profile) -> str:
    found = gates(profile)
    verdict = "holds" if all(gate.holds for gate in found) else "MISSES"
    kernel = profile.plan.kernel
    heading = f"{' on '.join(map(str, name_columns(profile).values()))}: {verdict}"
    if profile.step.kind == "transpose" and verdict != "holds":
        heading += f"  {kernel.tensors[0]}, {kernel.formula[-1].split(' = ')[0]}"
    return f"{heading}\n  " + "; ".join(f"{'' if gate.holds else 'MISS '}{gate}" for gate in found)


@click.command(help=__doc__)
@click.argument("specs", nargs=-1, type=Path)
@click.option("--csv", type=Path, help="A table of f32 transpositions, in place of the workloads.")
@click.option("--random", "count", default=0, help="This many random transpositions, in place of the workloads.")
@click.option("--products", default=0, help="This many random GEMMs, in place of the workloads.")
@click.option("--seed", default=0, help="Of the random ones.")
@click.option("--arch", "chips", multiple=True, type=click.Choice(list(TARGETS)))
def main(
    specs: tuple[Path, ...], csv: Path | None, count: int, products: int, seed: int, chips: tuple[str, ...]
) -> None:
    made = [csv_spec(csv)] if csv else []
    made += [spec_file("random", random_transposes.spec_text(count, seed))] if count else []
    made += [spec_file("products", random_products.spec_text(products, seed))] if products else []
    modules = [
        replace(module, plans=module.plans[first : first + _KERNELS_A_FILE])
        for module in load([*specs, *made] or WORKLOADS)
        for first in range(0, len(module.plans), _KERNELS_A_FILE)
    ]
    with display.progress("profiling") as update:
        profiles = profile_modules(modules, tuple(TARGETS[chip] for chip in chips), {}, update)
    print(*map(_describe, profiles), sep="\n")
    missed = [profile for profile in profiles if not all(gate.holds for gate in gates(profile))]
    if len(missed) > 1:
        missed.sort(key=lambda profile: max(gate.strain for gate in gates(profile)), reverse=True)
        print("\nThe worst:", *map(_describe, missed[:_WORST]), sep="\n")
    print(f"{len(profiles) - len(missed)} of {len(profiles)} launches meet every gate.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
