"""Runs a sample of a kernel with grouped products, where the data decide which block has which rows.

So each sort runs first, after all that it needs. Its sampled blocks are held to NumPy's stable sort, which then stands
in for its other blocks, and says where the tiles lie.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from kernwright.checking.dependencies import Launches, with_sources
from kernwright.checking.effort import block_effort
from kernwright.checking.inputs import Inputs, offsets
from kernwright.checking.intervals import Interval
from kernwright.checking.judging import values_in
from kernwright.checking.numbers import from_bits
from kernwright.checking.reference import Coordinates, Reference, grid
from kernwright.checking.sampling import choose_sample
from kernwright.checking.sorted_tiling import SortedTiling
from kernwright.devices.base import Arguments, Blocks, Buffer, LaunchError, Sample
from kernwright.ir.expr import Named, reads, rewrite
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.plan.routing import Routing, SortWork
from kernwright.plan.steps import Plan, Variant
from kernwright.ptx.memory import Array

_MOST_SORT_EFFORT = 2.0  # For a block, which reads every row. Past a million or so, NumPy's sort stands in for all.


def is_grouped(launches: Launches) -> bool:
    return any(isinstance(variant.tiling, RoutedTiling) for _, variant in launches)


class SortedRun:
    """`buffers` and `arguments` are as `placed` gives them. `run` runs some blocks of each launch."""

    def __init__(
        self, plan: Plan, launches: Launches, sizes: Sizes, inputs: Inputs, buffers: Mapping[str, Buffer],
        arguments: Arguments, run: Callable[[Sample], None],
    ) -> None:  # fmt: skip
        self._sizes, self._inputs, self._workspace, self._run = sizes, inputs, buffers["the workspace"], run
        at = {buffer.address: buffer for buffer in buffers.values()}
        self._buffers = {each.name: at[int(arguments[each.name])] for each in plan.kernel.tensors}
        self._offsets = {buffer.tensor.name: offset.evaluate(sizes) for buffer, offset in plan.buffers}
        self.launches = [(step, self._unsorted(variant)) for step, variant in launches]
        self._ran: Sample = [Blocks(variant.tiling.blocks.evaluate(sizes), []) for _, variant in launches]
        for number, (step, _) in enumerate(launches):
            if isinstance(step.work, SortWork):
                self._sort(number, step.work.routing)

    def finish(self) -> Sample:
        """Runs a sample of every other launch, with the last of any idle blocks. Gives all the blocks that have run."""
        chosen = zip(choose_sample(self.launches, self._sizes), self.launches, strict=True)
        rest = [own._replace(chosen=[]) if isinstance(step.work, SortWork) else own for own, (step, _) in chosen]
        sample = with_sources(self.launches, rest, self._sizes)
        idle = [
            [] if x.tiling.has(n - 1, self._sizes) else [n - 1]
            for (n, _), (_, x) in zip(sample, self.launches, strict=True)
        ]
        self._run_once([Blocks(total, [*own, *more]) for (total, own), more in zip(sample, idle, strict=True)])
        return self._ran

    def _run_once(self, sample: Sample) -> None:
        """Those of these blocks that have not yet run."""
        pairs = [(total, {*new}, {*old}) for (total, new), (_, old) in zip(sample, self._ran, strict=True)]
        self._run([Blocks(total, sorted(new - old)) for total, new, old in pairs])
        self._ran = [Blocks(total, sorted(new | old)) for total, new, old in pairs]

    def _unsorted(self, variant: Variant) -> Variant:
        """With few rows, each is a tile."""
        if not isinstance(tiling := variant.tiling, RoutedTiling):
            return variant
        rows = tiling.routing.rows.evaluate(self._sizes)
        return _given(variant, np.arange(rows), np.arange(rows + 1)) if rows <= tiling.routing.few else variant

    def _sort(self, number: int, routing: Routing) -> None:
        (own,) = choose_sample(self.launches[number : number + 1], self._sizes)
        alone = [own if n == number else Blocks(each.total, []) for n, each in enumerate(self._ran)]
        sample = [*with_sources(self.launches, alone, self._sizes)]
        if block_effort(*self.launches[number], self._sizes) > _MOST_SORT_EFFORT:
            sample[number] = own._replace(chosen=[])
        self._run_once(sample)

        experts, count = self._experts(routing), routing.experts.evaluate(self._sizes)
        order = np.argsort(experts.astype(np.min_scalar_type(count)), kind="stable")  # Up to 16 bits, a radix sort.
        starts = np.searchsorted(experts[order], np.arange(count + 1))
        for expert in sample[number].chosen:
            self._compare(routing.starts, starts, np.arange(expert, expert + 1 + (expert + 2 == len(starts))))
            self._compare(routing.order, order, np.arange(starts[expert], starts[expert + 1]))
        for tensor, values in ((routing.order, order), (routing.starts, starts)):
            self._workspace.write(self._offsets[tensor.name], values.astype(np.int32))
        for later, (step, variant) in enumerate(self.launches):
            if isinstance(variant.tiling, RoutedTiling) and variant.tiling.routing.order == routing.order:
                self.launches[later] = step, _given(variant, order, starts)

    def _experts(self, routing: Routing) -> Array:
        """Each row's, from what is on the device."""
        value = rewrite(routing.route.value, lambda node: node.value if isinstance(node, Named) else node)
        shape = tuple(extent.evaluate(self._sizes) for _, extent in routing.axes)
        sources = {node.tensor.name: partial(self._held, node.tensor) for node in reads(value)}
        reference = self._inputs.reference(whole=False)
        assert isinstance(reference, Reference)
        found = reference.evaluate(value, sources, dict(zip(dict(routing.axes), grid(shape), strict=True)))
        return np.broadcast_to(found.low, shape).ravel()

    def _held(self, tensor: Tensor, at: Coordinates) -> Interval:
        if tensor.name not in self._offsets:
            return Interval.exactly(values_in(tensor, self._buffers[tensor.name], self._sizes, at))
        size = tensor.dtype.bytes
        elements = self._offsets[tensor.name] // size + offsets(tensor, self._sizes, at)
        return Interval.exactly(from_bits(tensor.dtype, self._workspace.gather(elements, size)))

    def _compare(self, tensor: Tensor, wanted: Array, places: Array) -> None:
        if len(wrong := places[self._held(tensor, (places,)).low != wanted[places]] if len(places) else places):
            got = self._held(tensor, (wrong[:1],)).low[0]
            raise LaunchError(f"the sort left {got} in {tensor.name}[{wrong[0]}], not {wanted[wrong[0]]}")


def _given(variant: Variant, order: Array, starts: Array) -> Variant:
    old = variant.tiling
    assert isinstance(old, RoutedTiling)
    fields = old.sides, old.reduced, old.splits, old.swizzle
    return replace(variant, tiling=SortedTiling(*fields, routing=old.routing, order=order, expert_starts=starts))
