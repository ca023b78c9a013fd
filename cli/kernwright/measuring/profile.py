"""Runs a sample of each launch's blocks on the CPU, and counts what they do."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from statistics import median_low
from typing import Any

from kernwright.checking.cases import Case
from kernwright.checking.effort import MOST_BLOCK_EFFORT, block_effort
from kernwright.checking.inputs import Inputs, Recipe
from kernwright.checking.real_lengths import real_share
from kernwright.checking.sorts import SortedRun, is_grouped
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.checking.trial import placed
from kernwright.devices.base import Blocks, CannotRunError
from kernwright.devices.cpu import CpuDevice
from kernwright.emit.kernel_code import is_symbol_of
from kernwright.errors import MissingToolError
from kernwright.ir.targets import SM_REGISTERS, Target
from kernwright.ir.tensor import Sizes
from kernwright.measuring.samples import Weighed, affordable_chip, launched, representative
from kernwright.plan.steps import Module, Plan, Step, Variant
from kernwright.planner.demand import Demand, launch_demand
from kernwright.ptx.batch import WARP, Launch, Observer
from kernwright.ptx.counters import Counters
from kernwright.selection import by_chip, sizes_for
from kernwright.tiles.rates import terms_per_cycle
from kernwright.toolchain.compiling import Compiled, Resources
from kernwright.toolchain.parallel import in_parallel
from kernwright.toolchain.sass import Sass, read_sass

_REGISTER_UNIT = 8  # A thread's registers are allotted in multiples of this.


@dataclass(frozen=True)
class Profile:
    """One launch. Counts are totals over the sampled blocks."""

    plan: Plan
    step: Step
    variant: Variant
    sizes: Sizes
    target: Target
    sample: Blocks
    share: float  # Of the launch's work, so that a count over it is a total.
    counters: Counters
    resources: Resources
    warnings: int  # The compiler's, for the whole module.
    sass: Sass | None  # None where the tools that read it are missing.
    supplied: Supplied = NOTHING

    @cached_property
    def demand(self) -> Demand:
        kernel = self.plan.kernel
        return launch_demand(self.step, self.variant, kernel, self.sizes, real_share(kernel, self.supplied))

    @property
    def blocks(self) -> int:
        """On the target."""
        return self.variant.launched_blocks(self.sizes, self.target)

    @property
    def instructions_per_byte(self) -> float:
        """Thread instructions, as PTX has them, for each byte that the job must read or write."""
        return WARP * self.counters.warp_instructions / (self.share * max(self.demand.bytes, 1))

    @property
    def epilogue_per_output(self) -> float | None:
        if not self.sass or not self.sass.main_loop or not self.variant.outputs_per_thread:
            return None
        return len(self.sass.epilogue) / self.variant.outputs_per_thread / max(len(self.variant.parts), 1)

    @property
    def blocks_per_sm(self) -> int:
        """On one SM."""
        registers = self.resources.registers + -self.resources.registers % _REGISTER_UNIT
        by_registers = SM_REGISTERS // (registers * self.variant.threads)
        return min(self.target.resident_blocks(self.variant.threads, self.variant.shared_bytes), by_registers)

    @property
    def least_seconds(self) -> dict[str, float]:
        """What each limit of the target's datasheet allows. These are bounds, not timings."""
        demand, target = self.demand, self.target
        seconds = {"memory": demand.bytes / (target.gigabytes_per_second * 1e9)}
        for mma, flops in demand.products.items():
            rate = 2 * terms_per_cycle(mma, target, is_sync=False) * target.sms * target.gigahertz * 1e9
            unit = "CUDA cores" if mma.is_fma else "tensor cores"
            seconds[unit] = seconds.get(unit, 0) + flops / rate
        return seconds

    def as_json(self) -> dict[str, Any]:
        counters = self.counters
        sass = self.sass and {
            "instructions": len(self.sass.opcodes),
            "main_loop": dict(self.sass.loop_counts.most_common()),
            "tail_instructions": len(self.sass.epilogue),
        }
        return {
            "kernel": self.plan.kernel.name,
            "arch": self.target.name,
            "kind": self.step.kind,
            "sizes": dict(self.sizes),
            "registers": self.resources.registers,
            "shared_bytes": self.variant.shared_bytes,
            "local_bytes": self.resources.local_bytes,
            "threads": self.variant.threads,
            "blocks": self.blocks,
            "sampled_blocks": len(self.sample.chosen) * self.variant.cluster,
            "share": self.share,
            "ptx_warp_instructions": counters.warp_instructions,
            "shared": {"wavefronts": counters.wavefronts, "ideal_wavefronts": counters.ideal_wavefronts},
            "global_loads": asdict(counters.loads),
            "global_stores": asdict(counters.stores),
            "global_atomics": asdict(counters.atomics),
            "shared_atomics": counters.shared_atomics,
            "bulk_loads": asdict(counters.bulk_loads),
            "bulk_stores": asdict(counters.bulk_stores),
            "sass": sass,
            "roofline": {"least_bytes": self.demand.bytes, "flops": self.demand.flops},
        }


def profile_modules(
    modules: list[Module],
    chips: tuple[Target, ...],
    given: Sizes,
    progress: Callable[[float], None],
    supplied: Supplied = NOTHING,
) -> list[Profile]:
    """Each launch of each kernel, on each chip, at each of its typical sizes."""
    builds = list(by_chip(modules, chips))
    objects = in_parallel(lambda build: CpuDevice(build[1]).compile(build[0]), builds)
    runs = [
        (plan, sizes, chip, compiled, supplied)
        for (_, chip, plans), compiled in zip(builds, objects, strict=True)
        for plan in plans
        for sizes in sizes_for(plan, supplied.sizes(plan.kernel, given))
    ]
    profiles: list[Profile] = []
    for number, run in enumerate(runs, 1):
        profiles += profile(*run)
        progress(number / len(runs))
    return profiles


def profile(
    plan: Plan, sizes: Sizes, target: Target, compiled: Compiled, supplied: Supplied = NOTHING
) -> Iterator[Profile]:
    counted: list[Counters] = []

    def watch(launch: Launch) -> list[Observer]:
        counted.append(Counters())
        return [counted[-1]]

    plan = plan.on(target)
    device, launches = CpuDevice(target, watch), plan.launches(sizes)
    repeats: dict[str, list[int]] = {}
    for number, (_, variant) in enumerate(launches):
        repeats.setdefault(variant.namespace, []).append(number)
    shown = set(map(median_low, repeats.values()))  # Of the launches that a loop repeats, the middle one.
    chip = affordable_chip(launches, sizes, target)
    library, inputs = device.load(compiled), Inputs(plan.kernel, sizes, Recipe("random", is_positive=True), supplied)
    # A sampled block may take as an index what no sampled block has written.
    with placed(plan, Case(sizes, "profile"), inputs, device, library, clears_workspace=True) as ready:
        buffers, arguments, workspace = ready
        run = partial(library.run, plan.kernel, arguments, workspace)
        if is_grouped(launches):
            launches = SortedRun(plan, launches, sizes, inputs, buffers, arguments, run).launches
            counted.clear()
        device.sampled_sms = chip.sms
        samples = [_sample(plan, *launch, sizes, chip, number in shown) for number, launch in enumerate(launches)]
        run([each.blocks for each in samples])
    try:
        listings = read_sass(compiled)
    except MissingToolError:
        listings = {}
    for (step, variant), (blocks, share), counters in zip(launches, samples, counted, strict=True):
        if not blocks.chosen:
            continue
        resources = next(each for each in compiled.resources if is_symbol_of(each.symbol, plan, variant))
        sass = listings.get(resources.symbol)
        yield Profile(
            plan,
            step,
            variant,
            sizes,
            target,
            blocks,
            share,
            counters,
            resources,
            len(compiled.warnings),
            sass,
            supplied,
        )


def _sample(plan: Plan, step: Step, variant: Variant, sizes: Sizes, chip: Target, is_shown: bool) -> Weighed:
    if not is_shown:
        return Weighed(Blocks(launched(variant, sizes, chip), []), 0)
    if block_effort(step, variant, sizes) > MOST_BLOCK_EFFORT / 4:
        raise CannotRunError(f"even one block of {plan.kernel.name} is too much work\n  fix: use a smaller --size")
    return representative(step, variant, sizes, chip)
