"""The threads of a row, which combine their partial results by shuffles and then through shared memory."""

from dataclasses import dataclass

from kernwright.ir.targets import WARP

_MBARRIER_BYTES = 8


@dataclass(frozen=True)
class RowThreads:
    """The twin of the struct in `tiles/rows.cuh`."""

    threads: int  # In the block.
    per_row: int
    is_adjacent: bool  # Whether a row's threads are neighbours. If not, neighbours have neighbouring rows.

    @property
    def rows(self) -> int:
        return self.threads // self.per_row

    @property
    def warps(self) -> int:
        """Those over which one row is spread."""
        return max(self.per_row // WARP, 1) if self.is_adjacent else min(self.per_row, self.threads // WARP)

    def exchange_bytes(self, partial_bytes: int) -> int:
        """The shared memory in which each warp of each row posts a partial result of this size."""
        return self.rows * self.warps * partial_bytes if self.warps > 1 else 0

    def cluster_exchange_bytes(self, partial_bytes: int, reductions: int, cluster: int) -> int:
        """That in which each block of a cluster does, with an mbarrier for each reduction."""
        return self.rows * cluster * partial_bytes + reductions * _MBARRIER_BYTES if cluster > 1 else 0
