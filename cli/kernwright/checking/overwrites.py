"""Which elements to compare of an output that is written in parts, by several launches or through data."""

from collections import defaultdict
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from kernwright.checking.dependencies import Launches
from kernwright.checking.inputs import offsets
from kernwright.checking.parts import Coordinates
from kernwright.checking.sampling import from_all_over, terms_of, written_by
from kernwright.checking.scatters import Points, Scatter
from kernwright.devices.base import Sample
from kernwright.ir.kernel import Kernel
from kernwright.ir.regions import Regions
from kernwright.ir.tensor import Scattered, Sizes, Tensor
from kernwright.place import Place
from kernwright.ptx.memory import Array

_FEW_ELEMENTS = 2**16
_ONE_POINT = {"": np.zeros(1, np.int64)}  # That of a statement with no index.


class Sampled:
    """Some blocks of each launch. If the sample `is_alone`, no others have run."""

    def __init__(self, kernel: Kernel, launches: Launches, sample: Sample, sizes: Sizes, is_alone: bool) -> None:
        self._kernel = kernel
        self._is_alone = is_alone
        self._sizes = sizes
        self._launches = [(*launch, blocks) for launch, blocks in zip(launches, sample, strict=True)]
        found: dict[Place, list[list[Array]]] = defaultdict(list)
        for step, variant, chosen in self._launches:
            for element, _ in step.work.stores:
                if isinstance(view := element.tensor, Scattered):
                    own = written_by(chosen, variant, element, sizes, 0)
                    found[view.place] += ([each.ravel() for each in np.broadcast_arrays(*at)] for at in own)
        names = {each.place: dict(each.axes) for each in kernel.statements if each.is_scatter}
        # For each scatter, the points that these blocks take.
        self._points: dict[Place, Points] = {
            place: dict(zip(names[place], map(np.concatenate, zip(*parts, strict=True)), strict=True)) or _ONE_POINT
            for place, parts in found.items()
            if parts
        }
        self.ran = self._points if is_alone else None

    def regions(
        self, tensor: Tensor, address: int, scatters: Mapping[Place, Scatter]
    ) -> tuple[list[Coordinates], list[Array]]:
        """The elements to compare; and the offsets of all that may have changed."""
        if not tensor.span_at(self._sizes):
            return [], []
        at, is_final = self._written(tensor, address, scatters)
        if not self._is_alone:
            terms = max(terms_of(variant, self._sizes) for _, variant, _ in self._launches)
            return [at] * bool(len(is_final)) + [from_all_over(terms, tensor, self._sizes)], []
        final = [tuple(each[is_final] for each in at)] * bool(is_final.any())
        return final, [offsets(tensor, self._sizes, at)] * bool(len(is_final))

    def _written(self, tensor: Tensor, address: int, scatters: Mapping[Place, Scatter]) -> tuple[Coordinates, Array]:
        """The elements that these blocks write, and whether each has its final value if no other block runs.

        It has not if a later launch would overwrite it, or if what it is added to is not there.
        """
        shape, regions, history = tensor.shape_at(self._sizes), Regions(tensor, self._kernel), []
        for step, variant, chosen in self._launches:
            areas, settled, added = [], list[Array](), list[Array]()
            for element in (element for element, _ in step.work.stores if element.tensor.name == tensor.name):
                if isinstance(view := element.tensor, Scattered):
                    if points := self._points.get(view.place):
                        (added if view.adds else settled).append(scatters[view.place].reached(points))
                else:
                    areas.append(regions.written(element, step.work.axes))
                    settled += (
                        _numbers(at, shape) for at in written_by(chosen, variant, element, self._sizes, address)
                    )
            history.append((areas, _joined(settled), _joined(added)))
        every = _distinct([numbers for _, *both in history for numbers in both])
        at = np.unravel_index(every, shape) if shape else ()
        is_final = np.ones(len(every), bool)
        for areas, numbers, _ in history:
            for area in areas:
                is_inside: Any = True
                for values, (start, stop) in zip(at, area, strict=True):
                    is_inside &= (start.evaluate(self._sizes) <= values) & (values < stop.evaluate(self._sizes))
                is_final &= np.logical_not(is_inside)
            is_final |= np.isin(every, numbers)
        return at, is_final


def is_mostly_unwritten(kernel: Kernel, tensor: Tensor, sizes: Sizes) -> bool:
    """Whether it is large, and a launch writes so little of it that the rest is only looked at for changes."""
    own = (each for each in kernel.statements if each.target == tensor)
    count = sum(prod(axis.extent.evaluate(sizes) for axis in each.axes) for each in own)
    return tensor in kernel.partly_written and tensor.span_at(sizes) > max(2 * count, _FEW_ELEMENTS)


def all_written(kernel: Kernel, tensor: Tensor, sizes: Sizes, scatters: Mapping[Place, Scatter]) -> list[Coordinates]:
    """The elements that a whole launch writes."""
    shape, found = tensor.shape_at(sizes), []
    for statement in (each for each in kernel.statements if each.target == tensor):
        at = np.indices([axis.extent.evaluate(sizes) for axis in statement.axes])
        points = {name: values.ravel() for name, values in zip(dict(statement.axes), at, strict=True)} or _ONE_POINT
        if statement.is_scatter:
            found.append(scatters[statement.place].reached(points))
        else:
            blank = np.zeros_like(next(iter(points.values())))
            own = (blank + each.evaluate({**sizes, **points}) for each in statement.element.subscripts)
            found.append(_numbers((*own,), shape))
    return [np.unravel_index(every, shape)] if len(every := _distinct(found)) else []


def _numbers(at: Coordinates, shape: tuple[int, ...]) -> Array:
    """Those of the elements, in row-major order."""
    return np.ravel_multi_index(at, shape).ravel() if shape else np.zeros(1, np.int64)


def _distinct(parts: list[Array]) -> Array:
    """By sorting, which is many times quicker than the hashing of `numpy.unique`."""
    numbers = np.sort(_joined(parts))
    return numbers[np.diff(numbers, prepend=-1) > 0]


def _joined(parts: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *parts])
