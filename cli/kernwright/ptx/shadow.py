"""Records about memory, kept no finer than its smallest access needs."""

from typing import Any, NamedTuple

import numpy as np

from kernwright.ptx.memory import Array


class Visit(NamedTuple):
    """A kind of access that many may make at once: a shadow's fields for when one was last made, and by whom."""

    time: str
    party: str


READ, UPDATE = Visit("read", "reader"), Visit("updated", "updater")  # An update is an atomic.


class Shadow:
    """Arrays with an entry, initially zero, for each granule of some memory."""

    def __init__(self, **fields: Any) -> None:
        """Each field is given as a NumPy dtype."""
        self.granule = 16
        self._fields = {name: np.zeros(0, dtype) for name, dtype in fields.items()}
        self._count = 0

    def __getitem__(self, name: str) -> Array:
        return self._fields[name]

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def extend(self, **fields: Any) -> None:
        """Adds those of these fields that it lacks."""
        self._fields |= {name: np.zeros(self._count, dtype) for name, dtype in fields.items() if name not in self}

    def cover(self, memory_bytes: int, access_bytes: int) -> None:
        """Makes room for a memory of this size, and granules that an access of this size does not split."""
        if access_bytes < self.granule:
            factor, self.granule = self.granule // access_bytes, access_bytes
            self._fields = {name: field.repeat(factor, axis=0) for name, field in self._fields.items()}
            self._count *= factor
        if (count := memory_bytes // self.granule) > self._count:
            for name, field in self._fields.items():
                self._fields[name] = np.zeros((count, *field.shape[1:]), field.dtype)
                self._fields[name][: self._count] = field
            self._count = count

    def granules(self, places: Array, size: int) -> tuple[Array, int]:
        """The granules of accesses that start at `places`, access by access, and how many each has."""
        first, each = places // self.granule, size // self.granule
        return first if each == 1 else (first[:, None] + np.arange(each)).ravel(), each
