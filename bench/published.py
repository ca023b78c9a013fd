"""Holds the cost model and the plans to published GEMM timings, and fits the model's rates to them.

The table is a CSV, gzipped or not, with the columns dtype, m, n, k and median_us, of x[m, k] by w[n, k].
"""

import csv
import gzip
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from math import exp, log
from pathlib import Path
from statistics import fmean, median

import click

from bench.gate import Gate
from bench.gemm_gates import of_main_loop
from bench.report.workloads import spec_file
from kernwright import kernels
from kernwright.emit.kernel_code import is_symbol_of
from kernwright.errors import Faults
from kernwright.fusion.inlining import fuse
from kernwright.ir.kernel import Kernel, Spec
from kernwright.ir.targets import TARGETS, Target
from kernwright.kernels.gemm.variant import GemmVariant
from kernwright.plan.steps import Module, Plan
from kernwright.planner.demand import launch_demand
from kernwright.planner.estimates import estimate, estimated_us
from kernwright.planner.kernels import plan_kernel
from kernwright.planner.traffic import busiest_sm
from kernwright.planner.variant_planner import VariantPlanner
from kernwright.spec.files import read_definitions
from kernwright.tiles import rates
from kernwright.toolchain.artifacts import compile_module
from kernwright.toolchain.sass import read_sass

Weight = tuple[int, int]  # N and K.
Table = dict[Weight, dict[int, float]]  # Microseconds, by M.
Shape = tuple[Weight, int]

_MOST_ROWS = 16384
_TOLERANCE = 0.15
_ROUNDS = 2  # Each plans again with the rates that the one before has fitted.
# What the hardware allows. Outside these, a fit would explain the peer's choices and not the card.
_RANGES = {
    "launch_us": (1, 5), "latency": (500, 1500), "start_cycles": (500, 3000), "memory_share": (0.7, 0.95),
    "multiply_share": (0.7, 1), "sm_bytes": (32, 64), "overlap": (0.8, 0.97), "sync_overlap": (0.6, 0.92),
    "sum_cycles": (500, 4000),
}  # fmt: skip
_L2_RANGES = {"A100": (20, 32), "H100": (20, 40)}
# An H100's SM at its highest clock, in flops and bytes, and its device memory: all in a microsecond.
_SM_FLOPS, _SM_BYTES, _MEMORY_BYTES = 6.06e6, 110e3, 3.0e6


def _read(path: Path) -> Table:
    table: Table = defaultdict(dict)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        for row in (row for row in csv.DictReader(file) if row["dtype"] == "bfloat16" and int(row["m"]) <= _MOST_ROWS):
            table[int(row["n"]), int(row["k"])][int(row["m"])] = float(row["median_us"])
    return table


def _halves(table: Table) -> tuple[list[Weight], list[Weight]]:
    """The weights of the fit, and those that are left out of it."""
    weights = sorted(table)
    random.Random(0).shuffle(weights)
    return weights[::2], weights[1::2]


def _shapes(table: Table, weights: list[Weight], count: int, seed: int) -> list[Shape]:
    return random.Random(seed).sample([(weight, m) for weight in weights for m in table[weight]], count)


def _kernel(weight: Weight, target: Target) -> Kernel:
    text = f"""kernels:
  product:
    sizes: {{M: {{typical: 4096}}, N: {weight[0]}, K: {weight[1]}}}
    inputs: {{x: "bf16[M, K]", w: "bf16[N, K]"}}
    outputs: {{y: "bf16[M, N]"}}
    compute: y[m, n] = sum(x[m, k] * w[n, k])
"""
    return read_definitions(spec_file("published", text), Faults(), (target,))[0].kernel


def _best_plan(shape: Shape, target: Target) -> Callable[[], float]:
    """Gives its estimate, by whatever rates hold when that is asked for."""
    kernel, sizes = _kernel(shape[0], target), {"M": shape[1]}
    ((work,), _) = fuse(kernel)
    planner = VariantPlanner(work, kernel, kernels.choose(work, kernel), target)
    variant = planner.plan(planner.request(sizes, {}))
    launches = list(planner.as_step(variant).launches(variant))
    counts = [[n.evaluate(sizes) for n in estimate(step.work, each, target, sizes)[1:]] for step, each in launches]

    def microseconds() -> float:
        costs = (
            each.costs(target) if each.costs else estimate(s.work, each, target, sizes).costs for s, each in launches
        )
        return sum(own.microseconds(*numbers) for own, numbers in zip(costs, counts, strict=True))

    return microseconds


def _ratios(table: Table, plans: dict[Shape, Callable[[], float]]) -> list[float]:
    return [microseconds() / table[weight][m] for (weight, m), microseconds in plans.items()]


def _loss(table: Table, plans: dict[Shape, Callable[[], float]]) -> float:
    """Squares, but no more for a shape that is far off: there the peer's choice is likelier at fault than a rate."""
    return fmean(min(abs(log(ratio)), 1.3 * _TOLERANCE) ** 2 for ratio in _ratios(table, plans))


def _summary(ratios: list[float]) -> str:
    near = fmean(abs(ratio - 1) <= _TOLERANCE for ratio in ratios)
    return f"{near:.1%} of {len(ratios)} within {_TOLERANCE:.0%}; the median is {median(ratios):.2f} of the published"


def _descend(target: Target, loss: Callable[[], float]) -> None:
    """Moves one rate at a time, in ever smaller steps."""
    card = rates.fitted_card(target)
    least = loss()
    for step in (1.2, 1.08, 1.03, 1.01):
        for _ in range(4):
            start = least
            for name, (low, high) in (_RANGES | {"l2_bytes": _L2_RANGES[card]}).items():
                for factor in (step, 1 / step):
                    best = rates.CARDS[card]
                    rates.CARDS[card] = best._replace(**{name: min(max(getattr(best, name) * factor, low), high)})
                    if (found := loss()) < least:
                        least = found
                        break
                    rates.CARDS[card] = best
            if least == start:
                break


@click.group(help=__doc__)
def main() -> None:
    pass


_table = click.argument("table", type=Path, callback=lambda context, parameter, path: _read(path))
_arch = click.option("--arch", "target", default="sm_90", callback=lambda context, parameter, name: TARGETS[name])
_seed = click.option("--seed", default=0)


@main.command()
@_table
@_arch
@click.option("--shapes", "count", default=600)
def fit(table: Table, target: Target, count: int) -> None:
    """Prints the rates for tiles/rates.py, from half of the weights."""
    shapes = _shapes(table, _halves(table)[0], count, 0)
    for _ in range(_ROUNDS):
        plans = {shape: _best_plan(shape, target) for shape in shapes}
        _descend(target, partial(_loss, table, plans))
        print(", ".join(f"{value:.3g}" for value in rates.of(target)), _summary(_ratios(table, plans)), sep=": ")


@main.command()
@_table
@_arch
@_seed
@click.option("--shapes", "count", default=1000)
@click.option("--list", "lists", is_flag=True, help="Each shape that is further off.")
def estimates(table: Table, target: Target, seed: int, count: int, lists: bool) -> None:
    """The estimate of the model's best plan, on weights that were left out of the fit."""
    plans = {shape: _best_plan(shape, target) for shape in sorted(_shapes(table, _halves(table)[1], count, seed))}
    ratios = _ratios(table, plans)
    for ((n, k), m), ratio in zip(plans, ratios, strict=True) if lists else ():
        if abs(ratio - 1) > _TOLERANCE:
            print(f"{m} x {n} x {k}: {ratio:.2f} of {table[n, k][m]} us")
    print(_summary(ratios))


def _lower_bound(plan: Plan, m: int, target: Target) -> float:
    sizes, total = {"M": m}, 0.0
    for step, variant in plan.on(target).launches(sizes):
        moved, flops = busiest_sm(step, variant, plan.kernel, sizes, target)
        whole = launch_demand(step, variant, plan.kernel, sizes).bytes
        total += max(flops / _SM_FLOPS, moved / _SM_BYTES, whole / _MEMORY_BYTES)
    return total


def _missed_gates(plan: Plan, target: Target) -> list[str]:
    """Of the main loops of all its plans."""
    compiled = compile_module(Module(Spec("published.yaml", "published", (plan.kernel,)), (plan,)), target)
    listings, missed = read_sass(compiled), list(compiled.warnings)
    for _, variant in plan.on(target).all_launches:
        if isinstance(variant, GemmVariant):
            own = next(each for each in compiled.resources if is_symbol_of(each.symbol, plan, variant))
            gates = [Gate("local bytes", own.local_bytes, 0), *of_main_loop(variant, listings[own.symbol], own)]
            missed += [f"{variant.tile_label}: {gate}" for gate in gates if not gate.holds]
    return missed


def _worst(ratios: Iterable[tuple[int, float]]) -> str:
    m, ratio = max(ratios, key=lambda each: each[1])
    return f"{ratio:.2f} (M={m})"


@main.command()
@_table
@_seed
@click.option("--weights", "count", default=10)
@click.option("--least", default=1024, help="The least N and K.")
@click.option("--gates", is_flag=True, help="Compile each, and name the gates that its main loops miss.")
def plans(table: Table, seed: int, count: int, least: int, gates: bool) -> None:
    """One spec for each of some weights, planned for 4,096 rows on an H100, beside the published time at every M."""
    target = TARGETS["sm_90"]
    for weight in random.Random(seed).sample([each for each in _halves(table)[1] if min(each) >= least], count):
        plan, times = plan_kernel(_kernel(weight, target)), table[weight]
        bounds = [(m, _lower_bound(plan, m, target) / time) for m, time in times.items()]
        estimated = [(m, (estimated_us(plan, {"M": m}, target) or 0) / time) for m, time in times.items()]
        mean = exp(fmean(log(ratio) for _, ratio in estimated))
        print(
            f"N={weight[0]}, K={weight[1]}: {len(plan.on(target).steps[0].variants)} plans; "
            f"lower bound at most {_worst(bounds)}; estimate at most {_worst(estimated)}, and {mean:.2f} on average"
        )
        for line in _missed_gates(plan, target) if gates else ():
            print(f"  misses {line}")


if __name__ == "__main__":
    main()
