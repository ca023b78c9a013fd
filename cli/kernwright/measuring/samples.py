"""Chooses a few blocks that stand for a whole launch. Unlike a check, that wants edges only as often as they occur."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernwright.checking.dependencies import Launches
from kernwright.checking.effort import block_effort
from kernwright.checking.sampling import affordable
from kernwright.devices.base import Blocks
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.statements import THREAD, operations
from kernwright.kernels.loops.variant import LoopVariant
from kernwright.plan.steps import Step, Variant
from kernwright.plan.tiling import BLOCK
from kernwright.ptx.memory import Array

_MOST_WEIGHED, _MOST_NESTS_WEIGHED = 2**16, 2**9  # Of a larger launch's blocks, a random few stand for the rest.
_MOST_ADDED = 32  # Blocks beyond those that are affordable, to bring a sample into proportion.
_EFFORT, _MOST_EFFORT = 1.0, 6.0  # For one persistent block, and for a sample.
_TOLERANCE = 0.02


class Weighed(NamedTuple):
    blocks: Blocks
    share: float  # Of the launch's work.


def affordable_chip(launches: Launches, sizes: Sizes, chip: Target) -> Target:
    """The same, but with more SMs where a persistent block would otherwise take too many tiles to run."""
    for step, variant in launches:
        while (rounds := _rounds(variant, sizes, chip)) > 1 and rounds * block_effort(step, variant, sizes) > _EFFORT:
            chip = replace(chip, sms=2 * chip.sms)
    return chip


def launched(variant: Variant, sizes: Sizes, chip: Target) -> int:
    """Blocks, as the tiling calls a cluster."""
    return variant.launched_blocks(sizes, chip) // variant.cluster


def _rounds(variant: Variant, sizes: Sizes, chip: Target) -> int:
    """The most tiles that a block takes."""
    return -(-int(variant.tiling.tiles.evaluate(sizes)) // launched(variant, sizes, chip))


def representative(step: Step, variant: Variant, sizes: Sizes, chip: Target) -> Weighed:
    """Blocks at even steps from the lightest to the heaviest, and enough that their mean work is the launch's.

    Then a count scales by the share whether it follows the work, as bytes do, or the blocks, as their setup does.
    """
    total, rounds = launched(variant, sizes, chip), _rounds(variant, sizes, chip)
    most_weighed = _MOST_NESTS_WEIGHED if isinstance(variant, LoopVariant) else _MOST_WEIGHED
    blocks = np.random.default_rng(total).choice(total, min(total, most_weighed), replace=False)
    tiles = (blocks + total * np.arange(rounds)[:, None]).ravel()
    exists = tiles < variant.tiling.tiles.evaluate(sizes)
    work = (_work(variant, tiles * exists, sizes) * exists).reshape(rounds, -1).sum(axis=0)
    order, mean = np.lexsort((_borders(variant, blocks, sizes), work)), work.mean()

    least = min(-(-affordable(step, variant, sizes) // rounds), total)
    bearable = int(_MOST_EFFORT / (rounds * block_effort(step, variant, sizes)))
    counts = range(least, min(total, least + _MOST_ADDED, max(least, bearable)) + 1)
    samples = (order[((np.arange(count) + 0.5) * len(order) / count).astype(int)] for count in counts)
    chosen = min(samples, key=lambda each: max(abs(work[each].mean() / mean - 1), _TOLERANCE))
    share = 1 if len(chosen) == total else work[chosen].sum() / (mean * total)
    return Weighed(Blocks(total, sorted(blocks[chosen].tolist())), float(share))


def _borders(variant: Variant, blocks: Array, sizes: Sizes) -> Array:
    """A bit for each side at whose end a block lies. Such blocks may take guarded paths, even with a whole tile."""
    bits = np.zeros_like(blocks)
    for side, start in zip(variant.tiling.sides, variant.tiling.starts(blocks, sizes), strict=True):
        bits = 2 * bits + ((start == 0) | (start + side.span_at(sizes) >= side.group.extent.evaluate(sizes)))
    return bits


def _work(variant: Variant, blocks: Array, sizes: Sizes) -> Array:
    """The elements of each block's tile; or in a nest, whose loops need not be rectangular, its operations."""
    if isinstance(variant, LoopVariant):
        values, threads = {**sizes, **variant.counters}, [variant.threads * part // 6 for part in (1, 3, 5)]
        counts = [
            [operations(variant.body, values | {BLOCK: block, THREAD: each}, takes_branches=True) for each in threads]
            for block in blocks.tolist()
        ]
        return 1 + np.mean(counts, axis=1)
    elements = np.ones(len(blocks))
    for start, stop in zip(variant.tiling.starts(blocks, sizes), variant.tiling.stops(blocks, sizes), strict=True):
        elements *= stop - start
    return elements
