"""Keeps a check within bounded time, by running and comparing only some blocks of a large launch."""

import random
from collections.abc import Iterator
from math import prod

import numpy as np

from kernwright.checking.dependencies import Launches
from kernwright.checking.effort import block_effort
from kernwright.checking.reference import Coordinates, grid
from kernwright.checking.sorted_tiling import SortedTiling
from kernwright.devices.base import Blocks, Sample
from kernwright.ir.expr import Read, reads
from kernwright.ir.poly import ZERO
from kernwright.ir.tensor import Scattered, Sizes, Tensor
from kernwright.plan.steps import Step, Variant
from kernwright.plan.work import free_axes
from kernwright.ptx.memory import Array

_SAMPLE_EFFORT = 0.75
_MOST_SAMPLED = 64
_MOST_SEARCHED = 2**16
_MOST_SCATTERED = 8192
_MOST_TERMS = 2**25  # That the reference adds up for scattered elements, or for the blocks that finish split sums.
_MOST_READ = 2**27  # Split sums whose operands have no more elements than this are all compared.


def affordable(step: Step, variant: Variant, sizes: Sizes) -> int:
    """How many blocks a sample has."""
    within_effort = min(int(_SAMPLE_EFFORT / block_effort(step, variant, sizes)), _MOST_SAMPLED)
    return min(variant.tiling.tiles.evaluate(sizes), max(2, within_effort))


def choose_sample(launches: Launches, sizes: Sizes) -> Sample:
    sample = []
    for step, variant in launches:
        wanted = affordable(step, variant, sizes)
        if first := _split_by(variant, launches):
            results = prod(variant.lengths(sizes))
            wanted = min(wanted, max(_MOST_TERMS // (results * terms_of(first, sizes)), 2))
        sample.append(_blocks(variant, sizes, wanted))
    return sample


def _split_by(variant: Variant, launches: Launches) -> Variant | None:
    """The launch whose partial sums this one adds up. Its blocks are light, but each result has all of its terms."""
    return next((first for _, first in launches if any(step.variants[0] is variant for step in first.after)), None)


def terms_of(variant: Variant, sizes: Sizes) -> int:
    return max(variant.tiling.reduced.group.extent.evaluate(sizes), 1) if variant.tiling.reduced else 1


def _blocks(variant: Variant, sizes: Sizes, wanted: int) -> Blocks:
    """The last and the first, those next to a change of tile row or column, and seeded random ones."""
    count = variant.tiling.tiles.evaluate(sizes)
    across = variant.tiling.sides[-1].blocks.evaluate(sizes) * variant.tiling.swizzle
    edges = [count - 1, 0, across - 1, count - across, across, count - 2]
    generator = random.Random(count)
    chosen = dict.fromkeys(block for block in edges[: max(wanted - 1, 2)] if 0 <= block < count)
    for part in variant.parts:  # Its last block among those at either end, which between them have every part.
        ends = np.unique(np.r_[: min(count, _MOST_SEARCHED), max(count - _MOST_SEARCHED, 0) : count])
        chosen |= dict.fromkeys(ends[part.tiling.has(ends, sizes)][-1:].tolist())
    chosen |= dict.fromkeys(variant.telling_blocks(sizes))
    while len(chosen) < wanted:
        chosen[generator.randrange(count)] = None
    return Blocks(variant.tiling.blocks.evaluate(sizes), sorted(chosen))


def regions(
    launches: Launches, sample: Sample, tensor: Tensor, sizes: Sizes, address: int, scatters: bool
) -> Iterator[Coordinates]:
    """What the sampled blocks write of an output at this address; and if it `scatters`, elements from all over it."""
    for (step, variant), blocks in zip(launches, sample, strict=True):
        first = _split_by(variant, launches)
        for element in (store.element for store in step.work.stores if store.element.tensor == tensor):
            found = written_by(blocks, variant, element, sizes, address)
            if scatters and first and _operand_elements(first, sizes) <= _MOST_READ:
                found.append(grid(tensor.shape_at(sizes)))
            elif scatters:
                found.append(from_all_over(terms_of(first or variant, sizes), tensor, sizes))
            yield from [_merged(found, tensor.shape_at(sizes))] if first else found


def _operand_elements(variant: Variant, sizes: Sizes) -> int:
    assert variant.work
    return sum(node.tensor.span_at(sizes) for node in reads(*variant.work.values))


def _merged(parts: list[Coordinates], shape: tuple[int, ...]) -> Coordinates:
    if not shape:
        return ()
    return np.unravel_index(np.unique(np.concatenate([np.ravel_multi_index(at, shape).ravel() for at in parts])), shape)


def written_by(blocks: Blocks, variant: Variant, element: Read, sizes: Sizes, address: int) -> list[Coordinates]:
    """For each of these blocks that stores such elements. For a scatter, they are its statement's points."""
    owner = next((each for each in variant.parts if each.work and element in dict(each.work.stores)), variant)
    own = (block for block in blocks.chosen if owner.tiling.has(block, sizes))
    return [_written_by(block, owner, element, sizes, address) for block in own]


def _written_by(block: int, variant: Variant, element: Read, sizes: Sizes, address: int) -> Coordinates:
    """The coordinates of the elements that the plan gives to this block, in an output at this address."""
    sides, region, terms = variant.tiling.sides, variant.written(block, sizes), variant.tiling.reduced
    ends = [
        min(span.stop + side.halo, side.group.extent.evaluate(sizes)) for side, span in zip(sides, region, strict=True)
    ]
    lines = [np.arange(span.start, end) for span, end in zip(region, ends, strict=True)]
    if isinstance(tiling := variant.tiling, SortedTiling):
        lines[tiling.along] = tiling.order[lines[tiling.along]]
    if has_terms := terms and free_axes(element, terms.group.axes):  # An output with an element for each term.
        own = [np.arange(each.start, each.stop) for each in (range(0), *variant.written_terms(block, sizes))]
        sides, lines = (*sides, *filter(None, [terms])), [*lines, np.concatenate(own)]
    positions = np.ix_(*lines)
    values = {**sizes, **{side.group.symbol: each for side, each in zip(sides, positions, strict=True)}}
    indices = {name: index.evaluate(values) for side in sides for name, index in side.group.coordinates().items()}
    subscripts = element.subscripts[element.tensor.rank if isinstance(element.tensor, Scattered) else 0 :]
    blank = np.zeros((1,) * len(sides), np.int64)
    at = tuple(blank + subscript.evaluate({**sizes, **indices}) for subscript in subscripts)
    if has_terms and variant.after:  # Rows that are taken several at a time may run out.
        ends_at = zip(at[::-1], element.tensor.shape_at(sizes)[::-1], strict=False)
        exists = np.logical_and.reduce(np.broadcast_arrays(*(each < extent for each, extent in ends_at)))
        return tuple(np.broadcast_to(each, exists.shape)[exists] for each in at)
    if not any(side.halo for side in sides):
        return at
    ((access, _),) = variant.epilogue.stores
    is_own = _starts_in_tile(variant, access.offset.evaluate(values) + blank, address, region)
    return tuple(np.broadcast_to(each, is_own.shape)[is_own] for each in at)


def _starts_in_tile(variant: Variant, offsets: Array, address: int, region: list[range]) -> Array:
    """With a halo, each 16-byte chunk belongs to the tile in which it starts, or else to the first."""
    ((access, _),), sides = variant.epilogue.stores, variant.tiling.sides
    strides = [(access.offset.stride(side.group.symbol) or ZERO).constant or 0 for side in sides]
    along = next(number for number, side in enumerate(sides) if side.halo)
    within = tuple(number for number, stride in enumerate(strides) if 0 < stride <= strides[along])
    starts = offsets - (address // access.dtype.bytes + offsets) % access.width - offsets.min(within, keepdims=True)
    found: Array = ((starts >= 0) | (region[along].start == 0)) & (starts < sides[along].span * strides[along])
    return found


def from_all_over(terms: int, tensor: Tensor, sizes: Sizes) -> Coordinates:
    """Seeded random elements from all over an output, for a device that has run every block."""
    count = max(min(_MOST_SCATTERED, _MOST_TERMS // terms), 1)
    return tuple(np.random.default_rng(axis).integers(0, n, count) for axis, n in enumerate(tensor.shape_at(sizes)))
