"""Runs one kernel at one case's sizes on a device, and judges what it leaves in memory."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from kernwright.checking import sampling
from kernwright.checking.branches import Branches
from kernwright.checking.cases import Case
from kernwright.checking.dependencies import with_sources
from kernwright.checking.effort import (
    MOST_BLOCK_EFFORT,
    UNSAMPLED_EFFORT,
    WHOLE_EFFORT,
    block_effort,
    launches_effort,
    loops_effort,
    runs_whole_only,
)
from kernwright.checking.inputs import Inputs, Recipe, poison
from kernwright.checking.judging import Expected, compare, refuse_strays, values_in
from kernwright.checking.loop_inputs import LoopInputs, choose_inputs
from kernwright.checking.overwrites import Sampled, all_written, is_mostly_unwritten
from kernwright.checking.recipes import choose_recipes, edge_recipes, routing_recipes, search_recipes, special_recipes
from kernwright.checking.reference import Coordinates, Reference, grid
from kernwright.checking.scatters import Outcome
from kernwright.checking.shrinking import shrunk
from kernwright.checking.sorts import SortedRun, is_grouped
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.devices.base import Buffer, CannotRunError, Device, LaunchError, Library, Sample
from kernwright.ir.kernel import Spec
from kernwright.ir.tensor import MOST_TENSOR_BYTES, VECTOR_BYTES, Sizes, Tensor
from kernwright.plan.routing import SortWork
from kernwright.plan.steps import Module, Plan
from kernwright.ptx.memory import Array

Status = Literal["passed", "failed", "skipped"]

_GPU_EFFORT = 8  # With no executor to wait for, this many times more is compared in full.
_SLIGHT_EFFORT = 0.25


@dataclass(frozen=True)
class Result:
    kernel: str
    arch: str
    case: str
    status: Status
    detail: str = ""
    blocks: int = 0
    sampled_blocks: int | None = None  # None if the whole launch was compared.
    elements: int = 0  # Compared, over all passes.
    seconds: float = 0
    asked: bool = False  # Whether the user gave its sizes.
    branches: dict[str, bool] = field(default_factory=dict)  # Whether each that this case followed was taken.


class Placed(NamedTuple):
    buffers: dict[str, Buffer]
    arguments: dict[str, int | float]
    workspace: int


@contextmanager
def placed(
    plan: Plan,
    case: Case,
    inputs: Inputs,
    device: Device,
    library: Library,
    clears_workspace: bool = False,
    is_checked: bool = False,
) -> Iterator[Placed]:
    """A launch's arguments in device memory: the inputs' data, and poison in all else.

    A check's workspace is as little aligned as is allowed, and any other's as well as cudaMalloc's."""
    kernel, buffers = plan.kernel, {}
    twins: dict[str, str] = {}
    for source, output in plan.may_alias if case.aliased else ():
        is_free = not output.is_input and source.name not in twins.values()
        if is_free and source.span_at(case.sizes) == output.span_at(case.sizes):
            twins.setdefault(output.name, source.name)
    with ExitStack() as stack:

        def allocate(name: str, size: int, pattern: Array, writable: bool, skew: int) -> Buffer:
            return stack.enter_context(device.allocate(name, size, pattern, writable, skew))

        for tensor in (each for each in kernel.tensors if each.name not in twins):
            pattern = inputs.pattern(tensor) if tensor.is_input else poison(tensor.name)
            size = tensor.bytes_at(case.sizes)
            skew = tensor.align if not case.pointers_aligned and tensor.align < VECTOR_BYTES else 0
            buffers[tensor.name] = allocate(
                tensor.name, size, pattern, tensor.is_output or tensor.name in twins.values(), skew
            )
        arguments = {name: buffers[twins.get(name, name)].address for name in (*buffers, *twins)}
        buffers |= {output: buffers.pop(source) for output, source in twins.items()}
        size = library.workspace_bytes(kernel, case.sizes) * case.has_workspace
        if size:
            pattern = poison("workspace") * np.uint8(not clears_workspace)
            buffers["the workspace"] = allocate("the workspace", size, pattern, True, VECTOR_BYTES * is_checked)
        workspace = buffers["the workspace"].address if size else 0
        scattered = {each.target.name for each in kernel.statements if each.is_scatter and not each.adds}
        for name in scattered & buffers.keys():
            buffers[name].allow_collisions(range(MOST_TENSOR_BYTES))
        for buffer, offset in (pair for pair in plan.buffers if size and pair[0].tensor.name in scattered):
            start, tensor = offset.evaluate(case.sizes), buffer.tensor
            buffers["the workspace"].allow_collisions(range(start, start + tensor.bytes_at(case.sizes)))
        yield Placed(buffers, {**arguments, **inputs.scalars, **case.sizes}, workspace)


class Trial:
    def __init__(self, plan: Plan, case: Case, device: Device, library: Library) -> None:
        self._plan = plan = case.view(plan.on(device.target))
        self._case = case
        self._device = device
        self._library = library
        self._is_whole = is_whole(plan, case, device)
        self._is_too_long = runs_whole_only(plan) and not self._is_whole
        self._launches = [] if self._is_too_long else plan.launches(case.sizes, case.pointers_aligned)
        self._sorts = device.samples and is_grouped(self._launches)  # Then each pass has a sample of its own.
        self._elements = 0
        self._branches: dict[str, bool] = {}

    def run(self) -> Result:
        started, sizes = time.perf_counter(), self._case.sizes
        sample: Sample = ()
        status: Status = "passed"
        detail = ""
        try:
            if not self._case.is_reachable:
                raise CannotRunError("no sizes were found that select it; give some with --size")
            if self._is_too_long:
                raise CannotRunError("too long for the reference, and a part of a loop nest cannot be checked alone")
            sample = self._sample()
            if not self._passes(sample):
                raise CannotRunError(
                    "every input that was tried gives only NaN or bounds too wide, which proves nothing"
                )
        except LaunchError as error:
            status, detail = "failed", error.args[0]
        except CannotRunError as error:
            status, detail = "skipped", error.args[0]
        blocks = sum(variant.tiling.blocks.evaluate(sizes) for _, variant in self._launches)
        sampled = None if self._is_whole or self._is_too_long else sum(len(each.chosen) for each in sample)
        seconds = round(time.perf_counter() - started, 3)
        return Result(
            self._plan.kernel.name, self._device.name, str(self._case), status, detail, blocks, sampled,
            self._elements, seconds, self._case.is_asked, self._branches,
        )  # fmt: skip

    def _passes(self, sample: Sample) -> bool:
        """Whether any of them could have shown an error."""
        kernel, case, sizes = self._plan.kernel, self._case, self._case.sizes
        passes: list[tuple[Inputs, bool]]
        if kernel.program:
            passes = [
                (inputs, share > 0) for inputs, share in choose_inputs(kernel, sizes, case.thorough, case.supplied)
            ]
        else:
            recipes = choose_recipes(kernel, sizes, case.thorough, case.supplied)
            recipes = chain(recipes, routing_recipes(self._launches) if case.thorough else ())
            passes = [(self._inputs(recipe), is_telling) for recipe, is_telling in recipes]
        first, *_ = (self._pass(inputs, sample) for inputs, _ in passes)
        specials = [
            self._pass(self._inputs(each), sample) for each in special_recipes(kernel, sizes) if case.has_specials
        ]
        edges = [self._pass(self._inputs(each), sample) for each in edge_recipes(kernel, sizes) if case.has_edges]
        self._take_branches([first, *edges, *specials] if case.has_specials else [first], sample)
        return any(is_telling for _, is_telling in passes)

    def _inputs(self, recipe: Recipe) -> Inputs:
        kernel, case = self._plan.kernel, self._case
        return (LoopInputs if kernel.program else Inputs)(kernel, case.sizes, recipe, case.supplied)

    def _take_branches(self, passes: list[tuple[Inputs, list[Expected]]], sample: Sample) -> None:
        """The case with special values searches for data that takes the rest. Others may reach further indices."""
        case, whole = self._case, self._is_whole and bool(self._launches)
        effort = effort_of(self._plan, case) if self._is_whole else WHOLE_EFFORT
        if not (case.thorough or effort < _SLIGHT_EFFORT):
            return
        branches = Branches(self._plan.kernel, effort, by_index=not case.has_specials)
        for inputs, expected in passes:
            branches.follow(inputs, expected, whole)
        for recipe in search_recipes() if case.has_specials else ():
            if not branches.are_open:
                break
            reference = (inputs := self._inputs(recipe)).reference(whole)
            expected = [Expected(tensor, at, reference.at(tensor.name, at)) for tensor, at, _ in passes[0][1]]
            if branches.follow(inputs, expected, whole):
                self._pass(inputs, sample)
        self._branches = branches.taken

    def _sample(self) -> Sample:
        if self._is_whole:
            return ()
        sizes = self._case.sizes
        needed = (launch for launch in self._launches if not isinstance(launch[0].work, SortWork))
        if any(block_effort(*launch, sizes) > MOST_BLOCK_EFFORT for launch in needed):
            raise CannotRunError("even one block is too much work at these sizes")
        sample = sampling.choose_sample(self._launches, sizes)
        return with_sources(self._launches, sample, sizes) if self._device.samples and not self._sorts else sample

    def _regions(self, tensor: Tensor, address: int, inputs: Inputs, sample: Sample) -> Iterator[Coordinates]:
        sizes = self._case.sizes
        if isinstance(inputs, LoopInputs):  # The rest must stay as it was.
            written = inputs.results.written[tensor.name]
            yield from [np.nonzero(written)[: len(tensor.shape)]] * bool(written.any())
        elif not self._is_whole:
            yield from sampling.regions(self._launches, sample, tensor, sizes, address, not self._device.samples)
        elif tensor.span_at(sizes):
            yield grid(tensor.shape_at(sizes))

    def _pass(self, inputs: Inputs, sample: Sample) -> tuple[Inputs, list[Expected]]:
        """Raises unless all is well. Gives what was compared."""
        kernel, sizes, found = self._plan.kernel, self._case.sizes, []
        ready = placed(self._plan, self._case, inputs, self._device, self._library, is_checked=True)
        with ready as (buffers, arguments, workspace):
            run = partial(self._library.run, kernel, arguments, workspace)
            if sample and self._sorts:
                sorted_run = SortedRun(self._plan, self._launches, sizes, inputs, buffers, arguments, run)
                self._launches, sample = sorted_run.launches, sorted_run.finish()
            else:
                run(sample)
            sampled = (
                Sampled(kernel, self._launches, sample, sizes, self._device.samples)
                if sample and kernel.partly_written
                else None
            )
            left = {each.name: partial(values_in, each, buffers[each.name], sizes) for each in kernel.outputs}
            reference = inputs.reference(
                self._is_whole and bool(self._launches), outcome=Outcome(left, sampled.ran if sampled else None)
            )
            for buffer in buffers.values():
                buffer.check_surroundings()
            for tensor, buffer in ((each, buffers[each.name]) for each in kernel.tensors if each.name in buffers):
                unfinished: list[Array] = []
                if sampled and tensor.is_output:
                    assert isinstance(reference, Reference)
                    regions, unfinished = sampled.regions(tensor, buffer.address, reference.scatters)
                elif is_mostly_unwritten(kernel, tensor, sizes):
                    assert isinstance(reference, Reference)
                    regions = all_written(kernel, tensor, sizes, reference.scatters)
                else:
                    regions = [*self._regions(tensor, buffer.address, inputs, sample)] if tensor.is_output else []
                expected = [Expected(tensor, at, reference.at(tensor.name, at)) for at in regions]
                self._judge(tensor, buffer, expected, inputs, unfinished)
                found += expected
        return inputs, found

    def _judge(
        self, tensor: Tensor, buffer: Buffer, expected: list[Expected], inputs: Inputs, unfinished: list[Array]
    ) -> None:
        """`unfinished` are offsets at which anything may have been left."""
        compared = [compare(each, buffer, self._case.sizes, inputs) for each in expected]
        self._elements += (count := sum(map(len, compared)))
        if self._is_whole and count == tensor.span_at(self._case.sizes):
            return
        knows_all_writes = self._is_whole or self._device.samples or not tensor.is_output
        if knows_all_writes and (changed := buffer.changed(tensor.dtype.bytes)) is not None:
            refuse_strays(tensor, changed, [each // (1 + tensor.is_packed) for each in compared + unfinished])


def effort_of(plan: Plan, case: Case) -> float:
    """That of one pass, were it run whole."""
    if runs_whole_only(plan):
        return loops_effort(plan, case.sizes)
    return launches_effort(case.view(plan), case.sizes, case.pointers_aligned)


def is_whole(plan: Plan, case: Case, device: Device) -> bool:
    if runs_whole_only(plan):
        most = UNSAMPLED_EFFORT * (1 if device.samples else _GPU_EFFORT / 4)
        return case.is_reduced or loops_effort(plan, case.sizes, most, on_cpu=device.samples) <= most
    most = WHOLE_EFFORT * (1 if device.samples else _GPU_EFFORT)
    return case.is_reduced or launches_effort(case.view(plan), case.sizes, case.pointers_aligned) <= most


def check_before_timing(
    plan: Plan, sizes: Sizes, device: Device, library: Library, supplied: Supplied = NOTHING
) -> Result:
    """Loops that are too long for the reference are judged by a smaller case, and named so."""
    case, own = Case(sizes, "timed", thorough=True, supplied=supplied), plan.on(device.target)
    if runs_whole_only(own) and not is_whole(own, case, device) and (found := shrunk(plan, sizes, device.target)):
        plan, case = found
        library = device.load(device.compile(Module(Spec("reduced.yaml", "reduced", (plan.kernel,)), (plan,))))
    return Trial(plan, case, device, library).run()
