"""Test data for explicit loops, chosen so that errors do not drown in the rounding of a long recurrence."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernwright.checking.inputs import Inputs, Recipe, Results, offsets
from kernwright.checking.loop_reference import LoopReference
from kernwright.checking.numbers import from_bits, to_bits
from kernwright.checking.scatters import Outcome
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.ir.kernel import Kernel
from kernwright.ir.tensor import Sizes, Tensor

_TELLING_WIDTH = 0.05  # Of an element's own magnitude, or the typical one in its tensor.
_ENOUGH = 0.9


class LoopInputs(Inputs):
    """With `has_diagonals`, each square matrix's diagonal outweighs its rows, so that eliminations are stable."""

    def __init__(
        self, kernel: Kernel, sizes: Sizes, recipe: Recipe, supplied: Supplied = NOTHING, has_diagonals: bool = False
    ) -> None:
        super().__init__(kernel, sizes, recipe, supplied)
        for tensor in (each for each in _matrices(kernel) if has_diagonals and each.name not in supplied.found):
            bits, count = self.bits[tensor.name], min(tensor.shape_at(sizes))
            places = offsets(tensor, sizes, (np.arange(count),) * 2) % len(bits)
            values = np.abs(from_bits(tensor.dtype, bits))
            bits[places] = to_bits(tensor.dtype, values[places] + 2 ** np.ceil(np.log2(1 + 2 * count * values.mean())))
        self.results = LoopReference(kernel, sizes, self.sources(), self.scalars)

    def reference(self, whole: bool, kernel: Kernel | None = None, outcome: Outcome | None = None) -> Results:
        return LoopReference(kernel, self._sizes, self.sources(), self.scalars) if kernel else self.results

    def telling_share(self) -> float:
        """Of the written elements, those whose interval is narrow and not NaN, in the output with fewest."""
        shares = []
        for tensor in (each for each in self._kernel.outputs if self.results.written[each.name].any()):
            written = np.nonzero(self.results.written[tensor.name])
            low, high = (end.astype(float) for end in self.results.at(tensor.name, written))
            with np.errstate(all="ignore"):
                sizes = np.minimum(np.abs(low), np.abs(high))
                typical = np.median(sizes[np.isfinite(sizes)]) if np.isfinite(sizes).any() else 0
                shares.append(np.mean(high - low <= _TELLING_WIDTH * np.maximum(sizes, typical)))
        return float(min(shares, default=1))


def _matrices(kernel: Kernel) -> list[Tensor]:
    return [each for each in kernel.tensors if each.is_input and len(each.shape) == 2 and each.dtype.is_float]


def choose_inputs(
    kernel: Kernel, sizes: Sizes, thorough: bool, supplied: Supplied = NOTHING
) -> Iterator[tuple[LoopInputs, float]]:
    """The passes of one case, each with the share of its results that can show an error."""
    options = [(False, False), *[(False, True)] * bool(_matrices(kernel)), (True, False)]  # Positive, and diagonals.
    for start in [Recipe("exact", indices="varied"), Recipe("random", indices="wild")][: 1 + thorough]:
        recipes = [(replace(start, is_positive=is_positive), has_diagonals) for is_positive, has_diagonals in options]
        tried = []
        for recipe, has_diagonals in [*recipes, (Recipe("random", is_positive=True, scale=1 / 64), False)]:
            inputs = LoopInputs(kernel, sizes, recipe, supplied, has_diagonals)
            tried.append((inputs, inputs.telling_share()))
            if tried[-1][1] >= _ENOUGH:
                options = options[len(tried) - 1 :] or options  # What failed with integers fails with fractions.
                break
        yield max(tried, key=lambda each: each[1])
