"""What can be said of an output that several launches store to, when only some blocks of each have run."""

from typing import Any

import numpy as np

from kernwright.checking.dependencies import Launches
from kernwright.checking.parts import Coordinates
from kernwright.checking.sampling import written_by
from kernwright.devices.base import Sample
from kernwright.ir.kernel import Kernel
from kernwright.ir.regions import Regions
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.ptx.memory import Array


def settled(
    kernel: Kernel, launches: Launches, sample: Sample, tensor: Tensor, sizes: Sizes, address: int
) -> tuple[Coordinates, Array]:
    """The elements that the sampled blocks write, and whether each then has its final value.

    It has not if a later launch would overwrite it, in a block that did not run.
    """
    shape, regions, history = tensor.shape_at(sizes), Regions(tensor, kernel), []
    for (step, variant), blocks in zip(launches, sample, strict=True):
        elements = [element for element, _ in step.work.stores if element.tensor.name == tensor.name]
        found = [at for each in elements for at in written_by(blocks, variant, each, sizes, address)]
        history.append(([regions.written(each, step.work.axes) for each in elements], _numbers(found, shape)))
    every = np.unique(np.concatenate([np.zeros(0, np.int64), *(numbers for _, numbers in history)]))
    at = np.unravel_index(every, shape) if shape else ()
    is_final = np.ones(len(every), bool)
    for reached, numbers in history:
        for region in reached:
            is_inside: Any = True
            for values, (start, stop) in zip(at, region, strict=True):
                is_inside = is_inside & (start.evaluate(sizes) <= values) & (values < stop.evaluate(sizes))
            is_final &= np.logical_not(is_inside)
        is_final |= np.isin(every, numbers)
    return at, is_final


def _numbers(parts: list[Coordinates], shape: tuple[int, ...]) -> Array:
    """Those of the elements, counted in row-major order."""
    found = (np.ravel_multi_index(at, shape).ravel() if shape else np.zeros(1, np.int64) for at in parts)
    return np.concatenate([np.zeros(0, np.int64), *found])
