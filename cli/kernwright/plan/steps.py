"""A finished plan. The launcher, the checker and `explain` read only this."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import prod
from typing import Any, ClassVar, NamedTuple

from kernwright.ir.expr import Expr, walk
from kernwright.ir.kernel import Kernel, Spec
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.products import Mma
from kernwright.ir.targets import Target, planned_for
from kernwright.ir.tensor import Size, Sizes, Tensor
from kernwright.plan.costs import Costs
from kernwright.plan.guards import Guard
from kernwright.plan.standing import Standing
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Epilogue
from kernwright.plan.work import Work
from kernwright.plan.workspace import Buffer

Pins = Mapping[str, Any]


class Effort(NamedTuple):
    """What checking one block takes, in rough seconds of the CPU executor and the reference together."""

    own: float
    shared: float = 0  # Spent once for all the blocks that the executor runs in a batch.


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One device function and its launch. A family adds what its template needs."""

    template: ClassVar[str]
    is_persistent: ClassVar[bool] = False  # Whether a launch has a block for each SM, and each takes many tiles.

    tiling: Tiling
    threads: int
    blocks_per_sm: int = 0  # That ptxas must leave registers for; 0 leaves that to it.
    cluster: int = 1  # Above 1, what the tiling calls a block is a cluster of this many.
    stages: int
    stage_bytes: int
    unroll: bool
    result_bytes: int = 0  # Shared memory after the ring, in which results wait to be stored.
    staged: tuple[Access, ...]  # What passes through the ring.
    epilogue: Epilogue
    work: Work | None = field(default=None, compare=False)  # What this launch does, if only a part of its step.
    parts: tuple["Variant", ...] = ()  # Where its blocks are shared out among several, each with `work` of its own.
    before: tuple["Step", ...] = ()  # Launches that do the other parts, of one variant each.
    after: tuple["Step", ...] = ()
    scratch: tuple[Buffer, ...] = ()  # What those launches hand each other.
    costs: Callable[[Target], Costs] | None = field(default=None, compare=False)  # If not a streaming kernel's.
    pins: Pins = field(compare=False)  # The schedule that gives this variant.
    reasons: tuple[str, ...] = field(compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)  # What its user should hear on every build.
    name: str = field(default="", compare=False)
    namespace: str = field(default="", compare=False)  # Unique in its kernel.
    guard: Guard = field(default_factory=Guard, compare=False)
    standing: Standing = field(default=Standing(), compare=False)

    @property
    def label(self) -> str:
        """Ends the name of its device function."""
        return self.template.partition("/")[2].partition(".")[0]

    @property
    def tile_label(self) -> str:
        tile = "x".join(str(side.tile) for side in self.tiling.sides if side.tile > 1) or "1"
        counts = {"split": self.tiling.splits, "cluster": self.cluster}
        return ", ".join([tile, *(f"{name} {count}" for name, count in counts.items() if count > 1)])

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_bytes + self.result_bytes

    @property
    def has_dynamic_shared(self) -> bool:
        """Whether its launch asks for `shared_bytes`."""
        return bool(self.staged)

    @property
    def dynamic_shared_bytes(self) -> int:
        """What its launch asks for, which leaves out any arrays that the kernel declares."""
        return self.shared_bytes if self.has_dynamic_shared else 0

    @property
    def transfers(self) -> list[str]:
        """How each tensor moves, in words."""
        staged = (f"{access}, through shared memory" for access in self.staged)
        return [*staged, *map(str, self.epilogue.accesses), *self.epilogue.gathering(self.staged)]

    @property
    def multiplier(self) -> Mma | None:
        """What it multiplies matrices with. Packed operands may have other dtypes than the spec's."""
        return None

    @property
    def streamed(self) -> Iterable[Access]:
        """What it accesses for every element."""
        return (each for each in (*self.staged, *self.epilogue.accesses) if not each.is_uniform)

    @property
    def paired_stores(self) -> Iterable[Access]:
        """Those that could be of four-bit elements, as no two threads would share a byte."""
        return ()

    @property
    def rereads(self) -> float:
        """How many times a block loads what it needs, as passes over a long row or a halo make it do."""
        return 1

    def evaluations(self, work: Work) -> Iterable[tuple[float, Iterable[Expr]]]:
        """The values that it computes, each lot with how many times for each element."""
        return [(1, work.values)]

    @property
    def cluster_shares(self) -> Mapping[Group, int]:
        """Among how many of a cluster's blocks each group is shared out."""
        return {self.tiling.reduced.group: self.cluster} if self.tiling.reduced else {}

    def at(self, counters: Sizes) -> "Variant":
        """As it is launched when the launcher's loops have these values."""
        return self

    def launched_blocks(self, sizes: Sizes, target: Target) -> int:
        clusters = int(self.tiling.blocks.evaluate(sizes))
        return self.cluster * (min(clusters, target.sms // self.cluster) if self.is_persistent else clusters)

    @property
    def ring_side(self) -> Side:
        """The side along which the ring's iterations move."""
        return self.tiling.reduced or self.tiling.sides[-1]

    @property
    def further_terms(self) -> tuple[Side, ...]:
        """Groups that a block walks through the same ring as its tiling's reduced one."""
        return ()

    @property
    def mean_iterations(self) -> Poly | None:
        """Those of a block's main loop, if a mask has it skip some."""
        return None

    @property
    def live_bytes(self) -> Poly | None:
        """Likewise what its launch moves through device memory, counted `as_read`."""
        return None

    @property
    def outputs_per_thread(self) -> float:
        """Those of a tile, in a kernel whose epilogue follows a main loop; or else 0."""
        return 0

    def written(self, block: int, sizes: Sizes) -> list[range]:
        """The positions along each side at which a block stores."""
        return self.tiling.region(block, sizes)

    def written_terms(self, block: int, sizes: Sizes) -> list[range]:
        """Likewise along the reduced group, for an output with an element for each term."""
        return [range(self.tiling.reduced.group.extent.evaluate(sizes))] if self.tiling.reduced else []

    def telling_blocks(self, sizes: Sizes) -> Iterable[int]:
        """Those that a check's sample must have, beside the ones at the edges."""
        return ()

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        return self.effort_on(prod(self.lengths(sizes)), work, 3e-8)

    def lengths(self, sizes: Sizes) -> list[int]:
        """Those of the first block along each side."""
        return [min(side.span_at(sizes), side.group.extent.evaluate(sizes)) for side in self.tiling.sides]

    def effort_on(self, elements: int, work: Work, for_each_node: float) -> Effort:
        """That of starting the threads, and of computing `work` for so many elements."""
        nodes = sum(1 for _ in walk(*work.values))
        return Effort(elements * (3 + nodes) * for_each_node + self.threads * 2e-6)


def tiers(variants: Iterable[Variant]) -> Iterator[list[Variant]]:
    return (list(tier) for _, tier in groupby(variants, lambda variant: variant.standing.tier))


def best_at(alternatives: list[Variant], sizes: Sizes) -> Variant:
    in_bucket = [variant for variant in alternatives if variant.standing.has_bucket_for(sizes)]
    return in_bucket[0] if in_bucket else min(alternatives, key=lambda variant: variant.standing.microseconds(sizes))


@dataclass(frozen=True)
class Step:
    """Some outputs, made by one of the variants: see `Standing`. The last has no guard."""

    kind: str
    work: Work
    variants: tuple[Variant, ...]  # The portable ones.
    by_target: Mapping[Target, tuple[Variant, ...]] = field(default_factory=dict)  # What takes their place.

    @property
    def all_variants(self) -> list[Variant]:
        lists = self.variants, *self.by_target.values()
        return list({variant.namespace: variant for variants in lists for variant in variants}.values())

    def variant_at(self, sizes: Sizes, pointers_aligned: bool = True) -> Variant:
        admitted = (variant for variant in self.variants if variant.guard.admits(sizes, pointers_aligned))
        return best_at(next(tiers(admitted)), sizes)

    def launches(self, variant: Variant) -> Iterator[tuple["Step", Variant]]:
        """Those of one variant, in order, each with a step that says what it does."""
        yield from (launch for step in variant.before for launch in step.launches(step.variants[0]))
        yield replace(self, work=variant.work) if variant.work else self, variant
        yield from (launch for step in variant.after for launch in step.launches(step.variants[0]))

    def parts(self, variant: Variant) -> list[tuple["Step", Variant]]:
        """Those of one launch, likewise."""
        return [(replace(self, work=each.work or self.work), each) for each in variant.parts] or [(self, variant)]

    def scratch(self, variant: Variant) -> list[Buffer]:
        return [buffer for _, each in self.launches(variant) for buffer in each.scratch]

    def without_scratch(self) -> "Step":
        def kept(variants: tuple[Variant, ...]) -> tuple[Variant, ...]:
            return tuple(each for each in variants if not self.scratch(each))

        by_target = {target: kept(own) for target, own in self.by_target.items()}
        return replace(self, variants=kept(self.variants), by_target=by_target)


@dataclass(frozen=True)
class Plan:
    kernel: Kernel
    steps: tuple[Step, ...]
    buffers: tuple[tuple[Buffer, Poly], ...]  # Each with its offset in the workspace.
    scratch_offset: Poly  # Where the running variant's scratch follows them.
    workspace_bytes: Poly
    may_alias: tuple[tuple[Tensor, Tensor], ...]  # (input, output) pairs that may be the very same pointer.
    lean: "Plan | None" = field(default=None, kw_only=True)  # For a null workspace, if the buffers only buy speed.
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # Of speed that the kernel as a whole has lost.

    @property
    def lean_steps(self) -> tuple[Step, ...]:
        return self.lean.steps if self.lean else ()

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return self.steps + self.lean_steps

    @property
    def counters(self) -> list[Size]:
        """Those of the launcher's loops, if it has any."""
        return []

    @property
    def own_targets(self) -> list[Target]:
        """Those that do not just run the portable variants."""
        return sorted({target for step in self.all_steps for target in step.by_target})

    @property
    def all_launches(self) -> list[tuple[Step, Variant]]:
        """One for each device function."""
        return [each for step in self.all_steps for variant in step.all_variants for each in step.launches(variant)]

    @property
    def can_go_without_workspace(self) -> bool:
        """Whether one only buys speed, if there is any."""
        lists = ((step, own) for step in self.steps for own in (step.variants, *step.by_target.values()))
        return bool(self.lean_steps) or not (self.buffers or any(step.scratch(own[-1]) for step, own in lists))

    def gains_by_workspace(self, sizes: Sizes) -> bool:
        """Whether one is required, or would be used at these sizes on some chip and with some pointers."""
        if not self.can_go_without_workspace or self.buffers or self.counters:
            return True
        steps = [
            replace(step, variants=own) for step in self.steps for own in (step.variants, *step.by_target.values())
        ]
        return any(step.scratch(step.variant_at(sizes, aligned)) for step in steps for aligned in (True, False))

    def without_workspace(self) -> "Plan":
        """With only the variants that a null workspace leaves."""
        return self.lean or replace(self, steps=(*map(Step.without_scratch, self.steps),), workspace_bytes=ZERO)

    def grids(self) -> Iterator[tuple[Guard, Poly]]:
        """The blocks of each launch on any target, and the sizes at which it has a say in how many are too many.

        A variant for small sizes may have many blocks for each element, and has none at sizes beyond those.
        """
        for step in self.all_steps:
            for variant in (each for each in step.all_variants if each.standing.serves_largest):
                serves = Guard(limits=variant.guard.limits, caps=variant.guard.caps)
                yield from ((serves, each.tiling.blocks) for _, each in step.launches(variant))

    def on(self, chip: Target) -> "Plan":
        """With only the variants that run on this chip."""
        target = planned_for(chip, self.own_targets)

        def narrowed(step: Step) -> Step:
            return Step(step.kind, step.work, step.by_target.get(target, step.variants) if target else step.variants)

        lean = self.lean and replace(self.lean, steps=(*map(narrowed, self.lean_steps),))
        return replace(self, steps=(*map(narrowed, self.steps),), lean=lean)

    def with_counters(self, sizes: Sizes) -> dict[str, int]:
        """The sizes, and an early value for each counter."""
        return {size.name: size.typical[0] for size in self.counters} | dict(sizes)

    def calls(self, sizes: Sizes) -> Iterable[tuple[Step, Sizes]]:
        """Each step as often as the launcher runs it, with the sizes and any counters' values."""
        return ((step, sizes) for step in self.steps)

    def each_launch(self, sizes: Sizes, pointers_aligned: bool = True) -> Iterator[tuple[Step, Variant]]:
        """What the launcher launches at these sizes, in order."""
        if not any(tensor.span_at(sizes) for tensor in self.kernel.outputs):
            return
        for step, values in self.calls(sizes):
            counters = {name: values[name] for name in values.keys() - sizes.keys()}
            for part, variant in step.launches(step.variant_at(values, pointers_aligned)):
                launched = variant.at(counters) if counters else variant
                if launched.tiling.blocks.evaluate(sizes):
                    yield part, launched

    def launches(self, sizes: Sizes, pointers_aligned: bool = True) -> list[tuple[Step, Variant]]:
        return list(self.each_launch(sizes, pointers_aligned))


@dataclass(frozen=True)
class Module:
    """One spec file's plans, which become one `.cu` and one `.h`."""

    spec: Spec
    plans: tuple[Plan, ...]

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(sorted({target for plan in self.plans for target in plan.kernel.targets}))
