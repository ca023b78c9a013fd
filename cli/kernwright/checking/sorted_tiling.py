"""A grouped GEMM's tiles, once its routing is known."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Sizes
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.ptx.memory import Array

Box = Mapping[str, tuple[Any, Any]]  # The least and the most of some indices.


@dataclass(frozen=True, kw_only=True)
class SortedTiling(RoutedTiling):
    order: Array = field(compare=False)
    expert_starts: Array = field(compare=False)

    @cached_property
    def _heights(self) -> Array:
        """Each expert's tiles along the rows."""
        return -(-np.diff(self.expert_starts) // self.sorted_side.span)

    @cached_property
    def _places(self) -> Array:
        """Each row's in the order."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(self.order))
        return places

    @property
    def tiles(self) -> Poly:
        return self.across.blocks * int(self._heights.sum())

    def located(self, block: Any, sizes: Sizes) -> tuple[Any, Any, Any]:
        across, ends = self.across.blocks.evaluate(sizes), np.cumsum(self._heights)
        block = np.minimum(block, ends[-1] * across - 1)
        expert = np.searchsorted(ends, block // across, side="right")
        height = self._heights[expert]
        group, in_group = np.divmod(block - (ends[expert] - height) * across, self.swizzle * across)
        column, down = np.divmod(in_group, np.minimum(height - group * self.swizzle, self.swizzle))
        start = self.expert_starts[expert] + (group * self.swizzle + down) * self.sorted_side.span
        return start, np.minimum(start + self.sorted_side.span, self.expert_starts[expert + 1]), column

    def each_row(self, block: int, sizes: Sizes) -> Iterator[Box]:
        start, stop, _ = self.located(block, sizes)
        names, shape = zip(*((name, extent.evaluate(sizes)) for name, extent in self.routing.axes), strict=True)
        for indices in np.transpose(np.unravel_index(self.order[start:stop], shape)).tolist():
            yield {name: (index, index) for name, index in zip(names, indices, strict=True)}

    def holding(self, box: Box, blocks: Array, sizes: Sizes) -> Array:
        """Those of the blocks that have a row in the box."""
        lines = np.ix_(*(np.arange(box[name][0], box[name][1] + 1) for name, _ in self.routing.axes))
        rows = np.ravel_multi_index(lines, [extent.evaluate(sizes) for _, extent in self.routing.axes])
        places, (start, stop, _) = np.sort(self._places[rows], axis=None), self.located(blocks, sizes)
        found: Array = blocks[np.searchsorted(places, start) < np.searchsorted(places, stop)]
        return found
