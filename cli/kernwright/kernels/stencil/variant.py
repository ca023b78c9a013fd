"""A planned stencil: its tile, and what each step needs of each source."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kernwright.ir.expr import Expr
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES, Sizes
from kernwright.kernels.stencil.taps import Roles, Source
from kernwright.kernels.stencil.weights import Weights
from kernwright.plan.steps import Variant
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import LINE_BYTES, Access
from kernwright.plan.work import Work


class Shape(NamedTuple):
    """A tile, in vectors across and lines down. Each is one thread's."""

    across: int
    lines: int

    @property
    def threads(self) -> int:
        return -(-self.across * self.lines // WARP) * WARP


class HaloTile(NamedTuple):
    """What one step needs of a source."""

    source: Source
    planes: int
    rows: int
    columns: int
    margin: int  # Columns before the first that a tap needs, so that copies are aligned.
    read_width: int  # Elements in one read of shared memory.
    is_shifted: bool = False  # Whether its rows may start anywhere, and are copied in the chunks that cover them.
    is_exclusive: bool = False  # Whether other blocks may be writing what lies beside it.
    is_realigned: bool = False  # Whether it is shifted into place in a second tile, and not by each reader.

    @property
    def elements(self) -> int:
        return self.planes * self.rows * self.columns

    @property
    def copied_columns(self) -> int:
        slack = (VECTOR_BYTES // self.source.tensor.dtype.bytes - 1) * self.is_shifted
        return (self.columns + 2 * slack) // (slack + 1) * (slack + 1)

    @property
    def is_read_shifted(self) -> bool:
        return self.is_shifted and not self.is_realigned

    def realigned_bytes(self, steps: int) -> int:
        return self._replace(is_shifted=False).shared_bytes(steps) * self.is_realigned

    def shared_bytes(self, steps: int) -> int:
        """The twin of `kBytes` in `tiles/halo.cuh`."""
        lines = steps * self.planes * self.rows
        listed = lines * (VECTOR_BYTES if lines < 4 else 4) * self.is_shifted
        size = lines * self.copied_columns * self.source.tensor.dtype.bytes + listed
        return size + -size % LINE_BYTES


@dataclass(frozen=True, kw_only=True)
class StencilVariant(Variant):
    template = "stencil/stencil.cu.j2"

    roles: Roles
    shape: Shape
    steps: int  # In an iteration.
    warm_up: int  # Steps before the first output.
    strips: int  # Above 1, the tile's lines are stretches of the streamed axis.
    is_paired: bool  # Whether its arithmetic takes two elements at a time.
    lead: int  # Positions at the start of the contiguous axis that have no output.
    channels: int  # Above 1, the contiguous axis is pixels of so many channels.
    halo_tiles: tuple[HaloTile, ...]  # One for each of `staged`.
    weights: tuple[Weights, ...]
    staged_stores: tuple[Access, ...]  # Those that wait in shared memory, to be stored in chunks at any pitch.

    @property
    def ring_side(self) -> Side:
        return self.tiling.sides[1 if self.roles[0] else -1]

    @property
    def realigned(self) -> list[Access]:
        return [each for each, tile in zip(self.staged, self.halo_tiles, strict=True) if tile.is_realigned]

    @property
    def transfers(self) -> list[str]:
        shifted = [each for each, tile in zip(self.staged, self.halo_tiles, strict=True) if tile.is_shifted]
        names = dict.fromkeys(each.element.tensor.name for each in (*shifted, *self.staged_stores))
        chunks = (f"{name}: in the aligned chunks of rows at any pitch" for name in names)
        return [*super().transfers, *chunks, *map(str, self.weights)]

    @property
    def rereads(self) -> float:
        """Those of the largest source: its halo across the lines, and the steps that only warm up."""
        halo = max(self.halo_tiles, key=lambda each: each.elements)
        across = min(halo.columns / self.tiling.sides[-1].tile, 2)
        across *= min(halo.rows / self.shape.lines, 2) if self.roles[0] else 1
        return max(across, 1) * (1 + self.warm_up / (self.steps * self.ring_side.iterations))

    def evaluations(self, work: Work) -> Iterable[tuple[float, Iterable[Expr]]]:
        return [(1, (value for _, value in self.epilogue.stores))]

    def written(self, block: int, sizes: Sizes) -> list[range]:
        *outer, last = super().written(block, sizes)
        return [*outer, range(max(last.start, self.lead), last.stop)]
