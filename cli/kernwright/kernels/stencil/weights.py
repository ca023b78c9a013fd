"""A window's weights, which a block loads once for all the threads that share them."""

from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from typing import NamedTuple

from kernwright.ir.dtypes import F16
from kernwright.ir.expr import Axis, Read
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.edges import mask
from kernwright.plan.transfer import Access, Transfers
from kernwright.plan.work import free_axes


class Weights(NamedTuple):
    """Neighbouring elements that are the same at each of a thread's steps."""

    access: Access  # That of the first.
    elements: tuple[Read, ...]

    @property
    def is_widened(self) -> bool:
        return self.access.dtype is F16

    @property
    def shared_bytes(self) -> int:
        """For one line."""
        return -(-len(self.elements) * self.access.dtype.bytes // VECTOR_BYTES) * VECTOR_BYTES

    def __str__(self) -> str:
        return f"{self.access.element.tensor.name}: once for each block, through shared memory"


def steady_reads(nodes: Iterable[Read], moving: tuple[Axis, ...], ranges: Ranges) -> list[Read]:
    """Those that are inside their tensors, and do not change along these axes."""
    plain = (node for node in nodes if not (node.data or node.tensor.is_packed or mask(node, ranges)))
    return [node for node in plain if not free_axes(node, moving)]


def in_runs(nodes: Iterable[Read], transfers: Transfers, least: int = 1) -> Iterator[Weights]:
    """The runs of so many neighbours or more."""
    at = {(node.tensor, node.offset): node for node in nodes}
    for (tensor, offset), first in at.items():
        if (tensor, offset - 1) not in at:
            run = [at[key] for key in takewhile(at.__contains__, ((tensor, offset + n) for n in count()))]
            if len(run) >= least:
                yield Weights(transfers.unaligned(first, 1), tuple(run))
