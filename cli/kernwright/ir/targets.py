"""The table of chips. Figures are those of each target's best-known card."""

from collections.abc import Iterable
from dataclasses import dataclass

PORTABLE_SHARED_BYTES = 99 * 1024  # What one block may use on every target.
WARP = 32
MOST_THREADS = 1024  # In a block.
SM_REGISTERS = 65536
SECTOR_BYTES = 32  # The least that device memory moves.
_SYSTEM_SHARED_BYTES = 1024  # Kept for each resident block.


@dataclass(frozen=True, order=True)
class Target:
    number: int
    card: str
    sms: int
    block_shared_bytes: int
    threads_per_sm: int
    blocks_per_sm: int
    gigabytes_per_second: float
    gigahertz: float
    teraflops: float  # Dense f16 products, summed in f32.
    f32_teraflops: float  # Without tensor cores.
    f64_teraflops: float
    kib_in_flight: int  # On each SM, to cover memory's latency. CUB's figures; lesser cards take the A100's.
    has_wgmma: bool = False  # With TMA, clusters and setmaxnreg.
    is_exclusive: bool = (
        False  # Whether its own plan uses instructions that are on no other chip, not even a later one.
    )
    gpcs: tuple[int, ...] = ()  # The SMs of each that clusters of over two blocks can use, where that is known.

    @property
    def name(self) -> str:
        return f"sm_{self.number}"

    @property
    def image(self) -> str:
        """As nvcc numbers it. Instructions of one chip alone need an image such as sm_90a."""
        return f"{self.number}{'a' * self.is_exclusive}"

    @property
    def sm_shared_bytes(self) -> int:
        return self.block_shared_bytes + _SYSTEM_SHARED_BYTES

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """On one SM, whatever registers they need."""
        by_shared_memory = self.sm_shared_bytes // (shared_bytes + _SYSTEM_SHARED_BYTES)
        return min(self.blocks_per_sm, self.threads_per_sm // threads, by_shared_memory)

    def resident_clusters(self, blocks: int) -> int:
        """On the card, with one block on each SM. A cluster lives in one GPC, and any TPC holds a pair."""
        return sum(sms // blocks for sms in self.gpcs) if self.gpcs and blocks > 2 else self.sms // blocks


# They differ from card to card. These give what cudaOccupancyMaxActiveClusters is reported to on a chip with 132 SMs:
# 39, 30, 17 and 15 clusters of 3, 4, 6 and 8. cuBLAS too launches 15 of 8 (NVIDIA/cutlass#1921).
_H100_GPCS = (18, 18, 16, 16, 16, 16, 16, 8)

TARGETS = {
    target.name: target
    for target in (
        Target(80, "A100", 108, 163 * 1024, 2048, 32, 2039, 1.41, 312, 19.5, 19.5, 16),
        Target(86, "A10", 72, 99 * 1024, 1536, 16, 600, 1.7, 125, 31.2, 0.5, 16),
        Target(89, "L40S", 142, 99 * 1024, 1536, 24, 864, 2.52, 362, 91.6, 1.4, 16),
        Target(90, "H100", 132, 227 * 1024, 2048, 32, 3350, 1.83, 989, 67, 67, 32, has_wgmma=True, is_exclusive=True,
               gpcs=_H100_GPCS),
        Target(100, "B200", 148, 227 * 1024, 2048, 32, 8000, 1.86, 2250, 75, 37, 64),
        Target(120, "RTX 5090", 170, 99 * 1024, 1536, 24, 1792, 2.41, 209, 105, 1.6, 16),
    )
}  # fmt: skip
HOPPER = TARGETS["sm_90"]
DEFAULT_TARGETS = (TARGETS["sm_80"], HOPPER)


def latest_target(number: int) -> Target:
    """The latest that a chip of this number is at least."""
    return max(target for target in TARGETS.values() if target.number <= number)


def planned_for(chip: Target, targets: Iterable[Target]) -> Target | None:
    """Of some targets with a plan each, the one whose plan runs on this chip."""
    return max((each for each in targets if each == chip or (each < chip and not each.is_exclusive)), default=None)


def architecture_flags(targets: Iterable[Target]) -> list[str]:
    """nvcc's flags for machine code on each target, and PTX that any later chip can compile."""
    ordered = sorted(targets)
    flags = [f"-gencode=arch=compute_{target.image},code=sm_{target.image}" for target in ordered]
    return [*flags, f"-gencode=arch=compute_{ordered[0].number},code=compute_{ordered[0].number}"]
