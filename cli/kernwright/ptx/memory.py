"""Device memory. Addresses are made up, and each leads to one allocation, so every access is checked."""

from math import gcd
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Generic addresses: a window each for shared, local and parameter memory, then one for each allocation.
WINDOW_BITS = 42
WINDOWS = {"shared": 1 << WINDOW_BITS, "local": 2 << WINDOW_BITS, "param": 3 << WINDOW_BITS}
RANK_SHIFT = 24  # Above this bit, a shared::cluster address has its block's rank plus one; or 0 for the own block.
_FIRST_ALLOCATION = 4
_MARGIN = 1 << (WINDOW_BITS - 2)  # Before each allocation, so that a read below it still names it.

_PAGE = 512
_MOST_HELD_WHOLE = 32 * 2**20
_WIDEST = 16  # Of an access.
_ITEMS = {size: np.dtype(f"V{size}" if size > 8 else f"u{size}") for size in (1, 2, 4, 8, _WIDEST)}


class Allocation:
    """`size` bytes that start out as `pattern`, repeated.

    `data` holds them so that aligned addresses are aligned there too. This class holds every one.
    """

    def __init__(self, name: str, address: int, size: int, pattern: Array, writable: bool) -> None:
        self.name = name
        self.address = address
        self.size = size
        self.writable = writable
        self.colliding: list[range] = []  # The bytes that unordered stores may share, leaving either's value.
        self._skew = address % _PAGE
        self._pattern = pattern
        self.data: Array = self._initial_data()

    def _initial_data(self) -> Array:
        data = np.zeros(-(-(self._skew + self.size) // _WIDEST) * _WIDEST, np.uint8)
        if self.size:
            whole, rest = divmod(self.size, len(self._pattern))
            own = data[self._skew : self._skew + self.size]
            own[: self.size - rest].reshape(whole, len(self._pattern))[:] = self._pattern
            own[self.size - rest :] = self._pattern[:rest]
        return data

    def locate(self, offsets: Array) -> Array:
        """Where in `data` the bytes at these offsets are. This may replace `data`."""
        return offsets + self._skew

    def changed(self, element_bytes: int) -> Array:
        """For one that is writable, the numbers of the elements that no longer hold the pattern."""
        return changed_elements(self.data[self._skew : self._skew + self.size], self._pattern, element_bytes)


class _Periodic(Allocation):
    """What is never written needs only as many periods as make whole accesses."""

    def _initial_data(self) -> Array:
        return np.tile(np.roll(self._pattern, self._skew), _WIDEST // gcd(len(self._pattern), _WIDEST))

    def locate(self, offsets: Array) -> Array:
        return (offsets + self._skew) % len(self.data)


class _Paged(Allocation):
    """Holds only the pages that have been touched, in the order in which they were."""

    def _initial_data(self) -> Array:
        self._pages = np.array([np.iinfo(np.int64).max])  # Sorted, and ending in one that is never wanted.
        self._slots = np.zeros(1, np.int64)
        # A page's worth of the pattern, from each of its bytes on.
        self._windows = sliding_window_view(np.resize(self._pattern, len(self._pattern) + _PAGE), _PAGE)
        return np.zeros(0, np.uint8)

    def locate(self, offsets: Array) -> Array:
        pages, within = np.divmod(offsets + self._skew, _PAGE)
        found = np.searchsorted(self._pages, pages)
        if (missing := self._pages[found] != pages).any():
            self._add_pages(distinct(pages[missing]))
            found = np.searchsorted(self._pages, pages)
        return self._slots[found] * _PAGE + within

    def _add_pages(self, pages: Array) -> None:
        used, end = len(self._pages) - 1, (len(self._pages) - 1 + len(pages)) * _PAGE
        if end > len(self.data):
            self.data = np.concatenate([self.data, np.zeros(end, np.uint8)])
        self.data[used * _PAGE : end] = self._initial(pages).ravel()
        places = np.searchsorted(self._pages, pages)
        self._pages = np.insert(self._pages, places, pages)
        self._slots = np.insert(self._slots, places, np.arange(used, used + len(pages)))

    def _initial(self, pages: Array) -> Array:
        return self._windows[(pages * _PAGE - self._skew) % len(self._pattern)]

    def changed(self, element_bytes: int) -> Array:
        pages, held = self._pages[:-1], self.data.reshape(-1, _PAGE)[self._slots[:-1]]
        now, before = (items(each.ravel(), element_bytes) for each in (held, self._initial(pages)))
        rows, columns = np.divmod(np.flatnonzero(now != before), _PAGE // element_bytes)
        return (pages[rows] * _PAGE - self._skew) // element_bytes + columns


def changed_elements(data: Array, pattern: Array, element_bytes: int) -> Array:
    """The numbers of the elements at which `data` differs from `pattern`, repeated."""
    return np.flatnonzero(items(data, element_bytes) != items(np.resize(pattern, len(data)), element_bytes))


class GlobalMemory:
    def __init__(self) -> None:
        self._allocations: dict[int, Allocation] = {}

    def allocate(self, name: str, size: int, pattern: Array, writable: bool = True, skew: int = 0) -> Allocation:
        """`skew` bytes past an address that is as aligned as can be."""
        window = next(n for n in range(_FIRST_ALLOCATION, 2**20) if n not in self._allocations)
        kind = Allocation if size <= max(_MOST_HELD_WHOLE, len(pattern)) else _Paged if writable else _Periodic
        allocation = kind(name, (window << WINDOW_BITS) + _MARGIN + skew, size, pattern, writable)
        self._allocations[window] = allocation
        return allocation

    def free(self, allocation: Allocation) -> None:
        del self._allocations[allocation.address >> WINDOW_BITS]

    def find(self, address: int) -> Allocation | None:
        """The allocation in whose window this address lies."""
        return self._allocations.get(address >> WINDOW_BITS)


def distinct(values: Array) -> Array:
    """In ascending order. From NumPy 2.3, `unique` hashes integers, which on addresses is many times slower."""
    ordered = np.sort(values, axis=None)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]


def items(data: Array, size: int) -> Array:
    """Bytes, viewed as aligned items of `size` bytes."""
    return data.view(_ITEMS[size])
