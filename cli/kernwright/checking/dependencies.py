"""Adds to a sample of blocks those of earlier launches that write what it reads."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from kernwright.checking.effort import MOST_BLOCK_EFFORT, block_effort
from kernwright.checking.sorted_tiling import Box, SortedTiling
from kernwright.devices.base import Blocks, CannotRunError, Sample
from kernwright.ir.expr import Read
from kernwright.ir.poly import ZERO
from kernwright.ir.tensor import Scattered, Sizes, Tensor
from kernwright.plan.steps import Step, Variant
from kernwright.ptx.memory import Array

Launches = Sequence[tuple[Step, Variant]]
Spans = tuple[tuple[int, int], ...]  # The least and the most of each subscript, after a pair of zeros.

_MOST_SEARCHED_BLOCKS = 2**22
_GROUPED_PATIENCE = 4  # With a routing that a user gave, a few tokens need dozens of experts.


def with_sources(launches: Launches, sample: Sample, sizes: Sizes) -> Sample:
    """The whole sample if that is affordable; or else only the last block of each launch."""
    efforts = [block_effort(step, variant, sizes) for step, variant in launches]
    own = sum(effort * len(blocks.chosen) for effort, blocks in zip(efforts, sample, strict=True))
    lasts = [Blocks(blocks.total, blocks.chosen[-1:]) for blocks in sample]
    patience = _GROUPED_PATIENCE if any(isinstance(each.tiling, SortedTiling) for _, each in launches) else 1
    for start, most in ((sample, 2 * own), (lasts, patience * MOST_BLOCK_EFFORT)):
        if found := _completed(launches, start, efforts, sizes, most):
            return found
    raise CannotRunError("too large to run whole, and one block of a later launch needs much of an earlier one")


def _completed(launches: Launches, sample: Sample, efforts: list[float], sizes: Sizes, most: float) -> Sample:
    """Empty if it would take more than `most` effort."""
    chosen = [set(blocks.chosen) for blocks in sample]
    needed: list[list[Box]] = [[] for _ in sample]  # Of a grouped product, whose tiles have other rows too.
    for later, launch in reversed([*enumerate(launches)]):
        if sum(effort * len(blocks) for effort, blocks in zip(efforts, chosen, strict=True)) > most:
            return ()
        writers = [(earlier, *part) for earlier, (own, x) in enumerate(launches[:later]) for part in own.parts(x)]
        for (step, variant), (earlier, source, writer) in product(launch[0].parts(launch[1]), writers):
            # The reference follows just those points of a scatter that run, so it needs none of them.
            for element in (each for each, _ in source.work.stores if not isinstance(each.tensor, Scattered)):
                for node in (each for each in step.work.all_reads if _may_be_one(each.tensor, element.tensor)):
                    if sample[earlier].total > _MOST_SEARCHED_BLOCKS:
                        return ()
                    written = _written(source, writer, element, sample[earlier].total, sizes)
                    boxes = (*needed[later], *_computed(step, variant, chosen[later], sizes))
                    for read in {_read(node, box) for box in boxes}:
                        found = _overlapping(written, read)
                        if isinstance(writer.tiling, SortedTiling):
                            needed[earlier].append(box := _writing(source, element, read, sizes))
                            found = writer.tiling.holding(box, found, sizes)
                        chosen[earlier].update(found.tolist())
    return [Blocks(blocks.total, sorted(own)) for blocks, own in zip(sample, chosen, strict=True)]


def _may_be_one(a: Tensor, b: Tensor) -> bool:
    """The scratch of two steps may have one name. A view, `a`, may have further axes of stride 0, which only mask."""
    has_its_rank = len(a.shape) >= len(b.shape) and all(stride == ZERO for stride in a.strides[len(b.shape) :])
    return a.name == b.name and (has_its_rank or not a.is_temporary)


def _computed(step: Step, variant: Variant, blocks: set[int], sizes: Sizes) -> Iterator[Box]:
    """What these blocks must get right. Of a grouped product's rows in the workspace, only those that are read."""
    tiling = variant.tiling
    for block in (each for each in blocks if tiling.has(each, sizes)):
        if not isinstance(tiling, SortedTiling):
            yield _index_bounds(step, variant, block, sizes)
        elif any(not element.tensor.is_temporary for element, _ in step.work.stores):
            whole = _index_bounds(step, variant, block, sizes)
            yield from ({**whole, **row} for row in tiling.each_row(block, sizes))


def _whole(step: Step, sizes: Sizes) -> dict[str, tuple[Any, Any]]:
    found = {name: (value, value) for name, value in sizes.items()}
    return found | {name: (0, extent.evaluate(sizes) - 1) for name, extent in step.work.all_axes}


def _writing(step: Step, element: Read, read: Spans, sizes: Sizes) -> Box:
    """The indices at which a step may store what is read."""
    found = _whole(step, sizes)
    for subscript, (low, high) in zip(element.subscripts, read[1:], strict=True):
        if subscript.name and subscript.name in dict(step.work.axes):
            found[subscript.name] = max(low, 0), min(high, found[subscript.name][1])
    return found


def _index_bounds(step: Step, variant: Variant, block: Any, sizes: Sizes) -> Box:
    """Those of each index and size, in a block or in each of an array of them. Sorted rows may be any."""
    found, starts = _whole(step, sizes), zip(variant.tiling.sides, variant.tiling.starts(block, sizes), strict=True)
    for side, low in (each for each in starts if not each[0].group.is_sorted):
        high = np.minimum(low + side.span_at(sizes) + side.halo, side.group.extent.evaluate(sizes)) - 1
        for name, length in reversed(side.group.axes):
            extent = length.evaluate(sizes)
            wraps = low // extent != high // extent
            found[name] = np.where(wraps, 0, low % extent), np.where(wraps, extent - 1, high % extent)
            low, high = low // extent, high // extent
    return found


def _written(step: Step, variant: Variant, element: Read, total: int, sizes: Sizes) -> list[list[Any]]:
    """For each axis of the tensor, the least and the most subscript in each block. They grow with the indices."""
    blocks = np.arange(total)
    bounds = _index_bounds(step, variant, blocks, sizes)
    ends = [{name: pair[end] for name, pair in bounds.items()} for end in (0, 1)]
    is_foreign = 1 - variant.tiling.has(blocks, sizes)  # Which no read meets.
    return [[is_foreign] * 2] + [[subscript.evaluate(end) for end in ends] for subscript in element.subscripts]


def _read(node: Read, box: Box) -> Spans:
    bounds = {name: (int(low), int(high)) for name, (low, high) in box.items()}
    return (0, 0), *(subscript.bounds(bounds) for subscript in node.subscripts)


def _overlapping(written: list[list[Any]], read: Spans) -> Array:
    meets: Any = True
    for (first, last), (low, high) in zip(written, read[: len(written)], strict=True):
        meets = meets & (first <= high) & (last >= low)
    return np.flatnonzero(meets)
