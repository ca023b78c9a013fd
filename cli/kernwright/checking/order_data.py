"""Rows that show whether a kernel takes the right term: with ties, both zeros, NaNs and masks, and in rising order."""

from collections.abc import Callable

import numpy as np

from kernwright.checking.thresholds import stores_of
from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Call, Reduce, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.reducers import ARGMIN, MAX
from kernwright.ptx.memory import Array

ORDER_KINDS = 8
PEAK_ROWS = 16  # Between them, their peaks take each place in a vector and each part of a row.
_PEAK = 120  # Its power overflows an f32.


def sought_signs(kernel: Kernel) -> list[int]:
    """1 if it looks for the place of a large term, and -1 if for that of a small one."""
    nodes = (node for node in walk(*(value for _, value in stores_of(kernel))) if isinstance(node, Reduce))
    return sorted({-1 if node.reducer is ARGMIN else 1 for node in nodes if node.reducer.gives_place})


def has_softmax(kernel: Kernel) -> bool:
    nodes = walk(*(value for _, value in stores_of(kernel)))
    return any(isinstance(node, Call) and node.function == "is -inf" for node in nodes)


def has_shifted_powers(kernel: Kernel) -> bool:
    """Whether it may take a `max` only to keep powers finite, so that ordinary data would hide a wrong one."""
    nodes = [*walk(*(value for _, value in stores_of(kernel)))]
    has_powers = any(isinstance(node, Call) and node.function in ("exp", "exp2") for node in nodes)
    return has_powers and any(isinstance(node, Reduce) and node.reducer is MAX for node in nodes)


def peaked_rows(dtype: DType, rows: Array, terms: Array, length: int) -> Array:
    """One term of each is far above the rest."""
    is_peak = terms == rows * (length // PEAK_ROWS | 1) % length
    return np.where(is_peak, min(_PEAK, float(dtype.highest)), terms % 2)


def ordered_rows(
    dtype: DType, rows: Array, terms: Array, length: int, sign: int, generator: np.random.Generator
) -> Array:
    """For each element, given its row and its place. Zero would win most rows, were it let in from past their ends."""
    count = len(rows)
    low = -generator.integers(3, 9, count).astype(float)
    is_rare, either = generator.random(count) * length < 6, generator.choice([1.0, -1.0], count)
    kinds: list[Callable[[], Array | float]] = [
        lambda: np.where(terms == length - 1, -1, np.where(is_rare, -2, low)),
        lambda: np.where(is_rare, -1, low),
        lambda: -np.inf,
        lambda: np.where(is_rare, 0 * either, low),
        lambda: np.where(is_rare, np.copysign(np.nan, either), np.where(low == -3, np.inf, low)),
        lambda: np.where(is_rare, low, -np.inf),
        lambda: terms - length,
        lambda: np.copysign(np.nan, either),
    ]
    values: Array = sign * np.choose(rows % ORDER_KINDS, [each() for each in kinds])
    if dtype.is_float:
        return values
    shifted = np.nan_to_num(values, nan=sign) + (0 if dtype.lowest or sign < 0 else min(dtype.highest, 9))
    return shifted.clip(float(dtype.lowest), float(dtype.highest))
