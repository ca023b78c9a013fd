"""The rates on which the cost model rests.

Those in `CARDS` are fitted by `bench/published.py` to NVIDIA's timings of bf16 GEMMs on an H100 SXM and an A100 SXM, in
aiconfigurator-core 0.12.0 (Apache-2.0). The rest are from datasheets or are guesses. None is from timing our kernels.
"""

from typing import NamedTuple

from kernwright.ir.dtypes import I64
from kernwright.ir.products import Mma
from kernwright.ir.targets import Target
from kernwright.plan.request import Request

MEMORY_CYCLES = 1000  # Of a load from busy device memory.
SHARED_BYTES_PER_CYCLE = 128
SCHEDULERS = 4  # In an SM, each with its own tensor core.
LANES = 128  # The threads' instructions that an SM issues in a cycle,
DEPENDENT_CYCLES = 3  # and the cycles between one thread's, when no other warp fills them.
BUSY_THREADS = 1024  # Enough to keep an SM at work.
REREAD_SHARE = 24  # An operand that many threads share is read at most once for this many bytes of the others.

_BESIDE_F16 = {"f16": 1, "bf16": 1, "int8": 2, "fp8": 2, "tf32": 1 / 2, "tf32x3": 1 / 6}
_UNHIDDEN_WAITS = 0.1
_EMULATED_FP8 = 0.7  # Beside f16, to which it is converted.
_UNFITTED_OVERLAP = 0.85
_SYNC_BESIDE_WGMMA = 0.6  # The share of its tensor cores' rate that mma.sync reaches.


class Rates(NamedTuple):
    """What a datasheet does not say of a card."""

    launch_us: float  # The least that a launch takes.
    latency: float  # The cycles of a main loop's load, which L2 mostly serves.
    start_cycles: float  # From a block's start until its first tile has landed.
    memory_share: float  # Of the datasheet's bandwidth, that a long stream reaches.
    multiply_share: float  # Likewise of its flops.
    l2_bytes: float  # In a cycle, for each SM when all are loading,
    sm_bytes: float  # and for one when others are not.
    overlap: float  # How well an SM's units work beside each other, with warps for loading and for multiplying,
    sync_overlap: float  # and where the same warps do both.
    sum_cycles: float  # For blocks that share a sum to find each other, before any of it moves.


CARDS = {
    "H100": Rates(2.28, 500, 500, 0.898, 1, 40, 64, 0.97, 0.6, 2210),
    "A100": Rates(2.4, 500, 1890, 0.843, 1, 32, 42.4, 0.95, 0.92, 1500),
}


def fitted_card(target: Target) -> str:
    """Any other card borrows the rates of the one whose kernels it runs."""
    return "H100" if target.has_wgmma else "A100"


def of(target: Target) -> Rates:
    return CARDS[fitted_card(target)]


def bytes_in_flight(request: Request) -> int:
    """For each of BUSY_THREADS: twice what an SM needs, on the hungriest target that may run the plan."""
    targets = request.kernel.targets if request.is_portable else [request.target]
    return 2 * 1024 * max(target.kib_in_flight for target in targets) // BUSY_THREADS


def with_waits(working: float, waiting: float) -> float:
    """The cycles of an SM's work, beside those of waits that it mostly hides."""
    return max(working, waiting) + _UNHIDDEN_WAITS * waiting


def memory_bytes_per_us(target: Target) -> float:
    """Of the whole chip."""
    return 1000 * target.gigabytes_per_second * of(target).memory_share


def sync_overlap(mma: Mma, target: Target) -> float:
    """The fit says nothing of f64, or of plain multiply-adds."""
    return of(target).sync_overlap if mma.name in _BESIDE_F16 else _UNFITTED_OVERLAP


def peak_teraflops(mma: Mma, target: Target) -> float:
    """By the datasheet. fp8 is multiplied as f16 where the chip has no instruction for it."""
    if mma.is_fma:
        return target.f32_teraflops / (8 if mma.operands[0] is I64 else 1)
    if mma.name == "f64":
        return target.f64_teraflops
    return target.teraflops * (1 if mma.name == "fp8" and target.number < 89 else _BESIDE_F16[mma.name])


def terms_per_cycle(mma: Mma, target: Target, is_sync: bool) -> float:
    """The multiply-adds that one SM sustains, by mma.sync if `is_sync`, or else by its best instructions."""
    teraflops, is_second_best = peak_teraflops(mma, target), is_sync and target.has_wgmma and mma.name in _BESIDE_F16
    if mma.name == "fp8" and (target.number < 89 or is_second_best):
        teraflops = target.teraflops * _EMULATED_FP8
    share = of(target).multiply_share * (_SYNC_BESIDE_WGMMA if is_second_best else 1)
    return share * teraflops * 1000 / 2 / target.gigahertz / target.sms
