"""A planned chain of stencils: its tiles in shared memory, and how each stencil reads them."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from kernwright.ir.expr import Expr
from kernwright.ir.tensor import Sizes
from kernwright.kernels.stencil.variant import HaloTile
from kernwright.kernels.stencil.weights import Weights
from kernwright.plan.chains import ChainWork
from kernwright.plan.steps import Effort, Variant
from kernwright.plan.transfer import Access, Epilogue
from kernwright.plan.work import Work

Corner = tuple[int, int, int]  # Along the planes, the lines and the elements.


class PlacedTile(NamedTuple):
    access: Access
    tile: HaloTile
    origin: Corner  # From the block's first output.


class LinkSource(NamedTuple):
    access: Access  # That of its tile.
    arrival: Corner  # Where the first step finds its least tap of the plane or row that comes last.
    warm_up: int


class PlannedLink(NamedTuple):
    origin: Corner
    size: Corner
    steps: int  # In a strip.
    sources: tuple[LinkSource, ...]
    weights: tuple[Weights, ...]
    epilogue: Epilogue  # What is neither a tap nor a weight is gathered.

    @property
    def warm_up(self) -> int:
        return max((source.warm_up for source in self.sources), default=0)


@dataclass(frozen=True, kw_only=True)
class ChainVariant(Variant):
    template = "stencil/chain.cu.j2"

    tiles: tuple[PlacedTile, ...]  # Those of `staged`, and then of the temporaries.
    links: tuple[PlannedLink, ...]
    staged_stores: tuple[Access, ...]  # Those that wait in shared memory, to be stored in chunks at any pitch.

    @property
    def kept(self) -> list[Access]:
        return [each.access for each in self.tiles[len(self.staged) :]]

    @property
    def weights(self) -> list[Weights]:
        return list(dict.fromkeys(run for link in self.links for run in link.weights))

    @property
    def transfers(self) -> list[str]:
        return [*super().transfers, *map(str, self.weights)]

    @property
    def rereads(self) -> float:
        return max(each.tile.elements for each in self.tiles[: len(self.staged)]) / prod(self.links[-1].size)

    def evaluations(self, work: Work) -> Iterable[tuple[float, Iterable[Expr]]]:
        outputs = prod(self.links[-1].size)
        return [(prod(link.size) / outputs, (value for _, value in link.epilogue.stores)) for link in self.links]

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        """Each strip is computed, however few of the block's outputs exist."""
        assert isinstance(work, ChainWork)
        links = zip(self.links, (*work.links, work), strict=True)
        return Effort(sum(self.effort_on(prod(link.size), own, 3e-8).own for link, own in links))
