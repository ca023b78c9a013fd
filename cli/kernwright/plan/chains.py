"""Stencils in a row, as one step."""

from dataclasses import dataclass

from kernwright.ir.expr import Read
from kernwright.plan.work import Work


@dataclass(frozen=True)
class ChainWork(Work):
    """Its own stores are the last stencil's. Each of the `links` before it stores a temporary, which stays on chip.

    All have the same indices, each with extents of its own, and none has a reduction left in it.
    """

    links: tuple[Work, ...]
    reach: tuple[Read, ...]  # What an output needs of memory, through every link: the corners and the middle of it.

    @property
    def all_reads(self) -> list[Read]:
        return list(self.reach)

    @property
    def elementwise_reads(self) -> list[Read]:
        return list(self.reach)
