"""Data that ordinary numbers miss: a dtype's limits, either side of the spec's constants, and large constant rows."""

from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from math import prod

import numpy as np

from kernwright.checking.numbers import stored, unit_in_last_place, wide_dtype
from kernwright.checking.thresholds import stores_of
from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Read, reads
from kernwright.ir.kernel import Kernel
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.ptx.memory import Array

ROW_KINDS = 9

Draw = Callable[[int], Array]  # Gives so many values.


def summed_axes(kernel: Kernel) -> dict[str, set[int]]:
    """For each tensor, the axes along which many elements go into one result, by way of temporaries too."""
    found: dict[str, set[int]] = {}

    def indices(element: Read, is_summed: bool) -> set[str]:
        summed = found.get(element.tensor.name, ())
        return {name for n, each in enumerate(element.subscripts) if (n in summed) == is_summed for name in each.names}

    for element, value in reversed(stores_of(kernel)):
        kept = indices(element, is_summed=False) | kernel.size_bounds.keys()
        for node in reads(value):
            found.setdefault(node.tensor.name, set()).update(
                number for number, each in enumerate(node.subscripts) if each.names - kept
            )
    return {name: axes for name, axes in found.items() if axes}


def count_rows(tensor: Tensor, axes: Collection[int], sizes: Sizes) -> int:
    return prod(extent for number, extent in enumerate(tensor.shape_at(sizes)) if number not in axes)


def rows_and_terms(tensor: Tensor, axes: Collection[int], sizes: Sizes, count: int) -> list[Array]:
    """For each of the first offsets, its row and its place in that. A row's elements differ only along `axes`."""
    shape, strides = tensor.shape_at(sizes), tensor.strides_at(sizes)
    rest, found = np.arange(count), [np.zeros(count, np.int64)] * 2
    for axis in sorted((n for n, extent in enumerate(shape) if extent > 1 and strides[n]), key=lambda n: -strides[n]):
        coordinates, rest = np.divmod(rest, strides[axis])
        found[axis in axes] = found[axis in axes] * shape[axis] + coordinates
    return found


class EdgeValues:
    """Those of one tensor or scalar, all finite."""

    def __init__(self, dtype: DType, thresholds: Sequence[Fraction], generator: np.random.Generator) -> None:
        self._dtype = dtype
        self._generator = generator
        self._thresholds = self._array(thresholds or [0])

    def elements(self, count: int) -> Array:
        return self._mixed(count, self._limits, self._any_size, self._near_thresholds, self._small)

    def constants(self, count: int) -> Array:
        return self._mixed(count, self._at_thresholds, self._near_thresholds, self._small)

    def scalar(self, turn: int) -> Array:
        """Over enough turns, every threshold and both of its neighbours."""
        values = np.unique([self._stepped(self._thresholds, np.array([step])) for step in (-1, 0, 1)])
        return self._generator.permutation(values)[[turn % len(values)]]

    def rows(self, rows: Array, terms: Array, length: int) -> Array:
        """A sum of many values from all over the range would overflow, so most rows hold one value throughout.

        In one kind the first and last terms stand out, as a long softmax would otherwise hide the loss of either.
        """
        dtype, first, count = self._dtype, rows.min(), len(rows)
        own, lowest = rows - first, self._array([dtype.lowest])
        kinds: list[Callable[[], Array]] = [
            lambda: self._of_size(own, -1e30),
            lambda: self.constants(count),
            lambda: np.where(terms % max(length - 1, 1), self._small(count), self._held(32.0 + (terms > 0))),
            lambda: self._array([dtype.highest]),
            lambda: self._of_size(own, 1e9),
            lambda: np.where(self._generator.random(count) * length < 2, self._limits(count), self._small(count)),
            lambda: self._of_size(own, max(1e-15, 2.0 ** (dtype.min_exponent + 1))) if dtype.is_float else lowest,
            lambda: self._near_thresholds(own.max() + 1)[own],
            lambda: self._sized(own.max() + 1, -12, 20)[own] if dtype.is_float else self._any_size(count),
        ]
        return self._normal(np.choose(rows % ROW_KINDS, [each() for each in kinds]))

    def constant_rows(self, rows: Array) -> Array:
        """Every other row is at one threshold throughout."""
        same = self._near_thresholds(np.ptp(rows) + 1)[rows - rows.min()]
        return self._normal(np.where(rows % 2, same, self.constants(len(rows))))

    def _normal(self, values: Array) -> Array:
        """PTX leaves open what tensor cores make of subnormal numbers."""
        return values * (np.abs(values) >= 2.0**self._dtype.min_exponent) if self._dtype.is_float else values

    def _array(self, numbers: Sequence[Fraction | float]) -> Array:
        """The nearest that the dtype holds. Large integers do not pass through a float."""
        dtype = self._dtype
        clipped = (min(max(each, dtype.lowest), dtype.highest) for each in numbers)
        return stored(dtype, np.array([*map(float if dtype.is_float else round, clipped)], wide_dtype(dtype)))

    def _held(self, values: Array) -> Array:
        return stored(self._dtype, values.clip(float(self._dtype.lowest), float(self._dtype.highest)))

    def _mixed(self, count: int, *draws: Draw) -> Array:
        mixed: Array = np.choose(self._generator.integers(0, len(draws), count), [draw(count) for draw in draws])
        return mixed

    def _small(self, count: int) -> Array:
        """With zeros, and with halves, which are ties for a store to an integer."""
        return self._held(self._generator.integers(-8 * (self._dtype.lowest < 0), 9, count) / 2)

    def _limits(self, count: int) -> Array:
        dtype = self._dtype
        least = 2.0**dtype.min_exponent
        inner = [least, least * 2.0 ** (1 - dtype.precision)] if dtype.is_float else [dtype.highest - 1, 1]
        ends = [dtype.lowest, *(sign * each for each in (dtype.highest, *inner) for sign in (1, -1))]
        return self._generator.choice(self._array(ends), count)

    def _sized(self, count: int, least: float, most: float) -> Array:
        """With magnitudes spread evenly between two powers of two."""
        signs = self._generator.choice([1, -1 if self._dtype.lowest < 0 else 1], count)
        return self._held(signs * 2 ** self._generator.uniform(least, most, count))

    def _any_size(self, count: int) -> Array:
        dtype = self._dtype
        if not dtype.is_float:
            bits = self._generator.integers(int(dtype.lowest), int(dtype.highest), count, wide_dtype(dtype), True)
            shifts = self._generator.integers(-dtype.bits // 2, dtype.bits, count).clip(0)
            return bits >> shifts.astype(bits.dtype)
        least, most = dtype.min_exponent - dtype.precision, np.log2(dtype.highest) - 1e-9
        return self._mixed(count, lambda n: self._sized(n, least, most), lambda n: self._sized(n, -8, min(most, 34)))

    def _of_size(self, rows: Array, size: float) -> Array:
        """One value for each row, with every bit of its fraction in use, so that a product with it must round."""
        (end,) = self._array([size if self._dtype.lowest < 0 else abs(size)])
        return self._held(float(end) * self._generator.uniform(0.5, 1, rows.max() + 1))[rows]

    def _at_thresholds(self, count: int) -> Array:
        return self._generator.choice(self._thresholds, count)

    def _near_thresholds(self, count: int) -> Array:
        centres = self._at_thresholds(count)
        return self._mixed(
            count,
            lambda n: self._stepped(centres, self._generator.integers(-1, 2, n)),
            lambda n: self._stepped(centres, self._generator.integers(-1, 2, n)),
            lambda n: self._held(centres * 2 ** self._generator.uniform(-1, 1, n)),
        )

    def _stepped(self, values: Array, steps: Array) -> Array:
        """The dtype's next value below or above, where it has one."""
        dtype = self._dtype
        if dtype.is_float:
            return self._held(values + steps * unit_in_last_place(dtype, values))
        return values + ((steps > 0) & (values < dtype.highest)) - ((steps < 0) & (values > dtype.lowest))
