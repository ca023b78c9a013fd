"""Generates, compiles, checks and profiles seeded random specs of every kind, and ranks what is worst.

Results are saved as they come, and a spec whose generated code has not changed is not run again.
"""

import hashlib
import json
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import click
import yaml

from bench import random_convolutions, random_nests, random_pipelines, random_products, random_transposes
from bench.gate import Gate
from bench.gates import gates
from kernwright.checking.checker import cpu_jobs, run_jobs
from kernwright.checking.reports import remarks, verdict
from kernwright.devices.base import CannotRunError
from kernwright.devices.cpu import CpuDevice
from kernwright.emit.kernel_code import is_symbol_of
from kernwright.emit.render import render
from kernwright.errors import KernwrightError
from kernwright.measuring.profile import profile
from kernwright.plan.steps import Module, Plan
from kernwright.selection import load
from kernwright.toolchain.compiling import Compiled

Record = dict[str, Any]

_SHARES = {random_transposes: 6, random_products: 6, random_convolutions: 3, random_pipelines: 12, random_nests: 3}
_TARGETS = ("sm_80", "sm_90")
_WORST = 10
_FAR = 2
_UNPROFILED = "too long to profile"


def specs(count: int, seed: int) -> dict[str, Record]:
    """Each kernel by its name, with the kinds taking turns. Within each kind, so do the default targets."""
    placed = []
    for source, share in _SHARES.items():
        own = yaml.safe_load(source.spec_text(-(-count * share // sum(_SHARES.values())), seed))["kernels"]
        placed += [
            (number / share, name, body | {"arch": _TARGETS[number % 2]})
            for number, (name, body) in enumerate(own.items())
        ]
    chosen = sorted(placed, key=lambda each: each[0])[:count]
    return {name: body for _, name, body in chosen}


@contextmanager
def _timed(records: Collection[Record], key: str) -> Iterator[None]:
    """CPU seconds, those of nvcc included, in equal shares."""
    started = sum(os.times()[:4])
    yield
    for record in records:
        record["seconds"][key] = round((sum(os.times()[:4]) - started) / len(records), 2)


def _examine(module: Module, records: Mapping[str, Record], checks: bool) -> None:
    """The module has one target, and a record for each kernel."""
    (chip,) = module.targets
    with _timed(records.values(), "compile"):
        compiled = CpuDevice(chip).compile(module)
    with _timed(records.values(), "check"):
        results = list(run_jobs(cpu_jobs([module], (), {}), workers=1)) if checks else []
    for plan in module.plans:
        record = records[plan.kernel.name]
        own = [each for each in results if each.kernel == plan.kernel.name]
        record["failure"] = "\n".join(remarks(own)) if own and verdict(own) != "passed" else ""
        record["skipped"] = sum(result.status == "skipped" for result in own)
        spills = [gate for gate in _spills(plan, compiled) if not gate.holds]
        record["unclean"] = [*compiled.warnings, *map(str, spills)]
        try:
            with _timed([record], "profile"):
                profiles = list(profile(plan, plan.kernel.typical_sizes[-1], chip, compiled))
        except CannotRunError:
            profiles, record["kind"] = [], _UNPROFILED
        found = [
            (f"{each.variant.label} {each.variant.tile_label}: ", gate) for each in profiles for gate in gates(each)
        ]
        found += [("", gate) for gate in spills]
        missed = sorted(((gate.strain, f"{where}{gate}") for where, gate in found if not gate.holds), reverse=True)
        record["misses"], record["strain"] = [text for _, text in missed], min(max(missed, default=(0,))[0], 1e9)


def _spills(plan: Plan, compiled: Compiled) -> Iterator[Gate]:
    """For every device function, whatever sizes it serves."""
    for _, variant in plan.all_launches:
        for own in (each for each in compiled.resources if is_symbol_of(each.symbol, plan, variant)):
            yield Gate(f"{variant.namespace} {variant.tile_label}: spilt bytes", own.spill_bytes, 0)


def _survey(paths: list[Path], checks: bool) -> list[Record]:
    """Specs with one target, which share a run of nvcc."""
    records, modules = dict[str, Record](), dict[str, Module]()
    for path in paths:
        record: Record = {"name": path.stem, "seconds": {}, "failure": "", "unclean": [], "misses": [], "strain": 0}
        records[path.stem], saved = record, path.with_suffix(".json")
        try:
            with _timed([record], "generate"):
                (module,) = load([path])
                digest = hashlib.sha256(render(module).cuda.encode()).hexdigest()
        except KernwrightError as error:
            record["failure"] = str(error)
            continue
        record |= {"kind": module.plans[0].steps[-1].kind, "hash": digest, "is_checked": checks}
        earlier = json.loads(saved.read_text()) if saved.exists() else {}
        if earlier.get("hash") == digest and earlier.get("is_checked", False) >= checks:
            records[path.stem] = earlier
        else:
            modules[path.stem] = module
    if modules:
        plans = tuple(plan for module in modules.values() for plan in module.plans)
        try:
            _examine(replace(next(iter(modules.values())), plans=plans), {x: records[x] for x in modules}, checks)
        except KernwrightError as error:
            if len(paths) > 1:  # Finds out whose fault it is.
                return [record for path in paths for record in _survey([path], checks)]
            records[paths[0].stem]["failure"] = str(error)
    for path in paths:
        path.with_suffix(".json").write_text(json.dumps(records[path.stem], indent=1))
    return list(records.values())


def _summary(records: list[Record]) -> Iterator[str]:
    for key in ("generate", "compile", "check", "profile"):
        times = sorted(((each["seconds"].get(key, 0), each["name"]) for each in records), reverse=True)
        slowest = ", ".join(f"{name} {seconds}" for seconds, name in times[:5])
        every = [seconds for seconds, _ in times]
        yield f"CPU s to {key}: {sum(every):.0f}, median {median(every):.2f}; slowest {slowest}"
    yield "Furthest from the gates:"
    for each in sorted(records, key=lambda each: -each["strain"])[:_WORST]:
        yield from [f"  {each['name']}: {'; '.join(each['misses'][:3])}"] * bool(each["misses"])
    for kind, count in Counter(each.get("kind") for each in records).items():
        held = sum(each.get("kind") == kind and not (each["misses"] or each["failure"]) for each in records)
        yield f"{kind}: {count}" + f", of which {held} meet every gate" * (kind != _UNPROFILED)
    yield f"{sum(not each['unclean'] for each in records)} of {len(records)} compile with no warning or spill"
    checked = [each for each in records if each.get("is_checked", True)]
    yield f"{sum(not each['failure'] for each in checked)} of {len(checked)} pass their check"
    held = sum(not (each["misses"] or each["failure"] or each.get("kind") == _UNPROFILED) for each in records)
    far = sum(each["strain"] > _FAR for each in records)
    yield f"{held} of {len(records)} meet every gate, and {far} are over {_FAR} times past one"


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--count", default=300)
@click.option("--seed", default=0)
@click.option(
    "--part", type=(int, int), default=(0, 1), help="I N: only every Nth spec, from the Ith, for one of N processes."
)
@click.option("--output", type=Path, default=Path("build/survey"), help="Where each spec and its result are kept.")
@click.option("--together", default=10, help="Specs that share a run of nvcc. With 1, each has its own times.")
@click.option("--check/--no-check", "checks", default=True, help="Without it, only the gates are judged.")
def main(
    names: tuple[str, ...], count: int, seed: int, part: tuple[int, int], output: Path, together: int, checks: bool
) -> None:
    folder, records, by_target = output / str(seed), list[Record](), dict[str, list[Path]]()
    folder.mkdir(parents=True, exist_ok=True)
    for name, body in list(specs(count, seed).items())[part[0] :: part[1]]:
        if not names or name.startswith(names):
            (path := folder / f"{name}.yaml").write_text(yaml.safe_dump({"kernels": {name: body}}, sort_keys=False))
            by_target.setdefault(body["arch"], []).append(path)
    for target, paths in by_target.items():
        for first in range(0, len(paths), together):
            for record in _survey(paths[first : first + together], checks):
                records.append(record)
                faults = dict.fromkeys(filter(None, [record["failure"], *record["unclean"], *record["misses"]]))
                print(f"{record['name']} on {target}: {'; '.join(faults) or 'holds'}", flush=True)
    print(*_summary(records), sep="\n")
    sys.exit(any(record["failure"] or record["unclean"] for record in records))


if __name__ == "__main__":
    main()
