"""The gates of maps, stencils and reductions."""

from collections.abc import Iterator
from pathlib import Path

from bench import segment_gates
from bench.gate import Gate, in_flight, loaded_for_a_tile
from kernwright.kernels.ordered.rows import RowsVariant
from kernwright.kernels.reduce.variant import ReductionVariant
from kernwright.kernels.segmented.variant import SegmentsVariant
from kernwright.kernels.stencil.chain_variant import ChainVariant
from kernwright.kernels.stencil.variant import StencilVariant
from kernwright.measuring.profile import Profile
from kernwright.measuring.profile_tables import bytes_per_access
from kernwright.planner.demand import work_demand

_IMAGES = "images.yaml"  # Its workloads have odd pitches, narrow elements or many taps, and gates of their own.
_MOST_FINISHING = 0.05  # The bytes of a launch that finishes partial results, beside those of the one that made them.


def gates(profile: Profile) -> Iterator[Gate]:
    if isinstance(profile.variant, SegmentsVariant):
        yield from segment_gates.gates(profile, profile.variant)
        return
    counters, least = profile.counters, profile.demand
    if (share := _finishing_share(profile)) is not None:
        yield Gate("bytes/first launch's", share, _MOST_FINISHING)
        return
    needed = least.read_bytes * profile.share
    most_reads = 1.3 if isinstance(profile.variant, StencilVariant | ChainVariant) else 1.05
    yield Gate("reads/input", counters.loads.bytes / needed if needed else 0, most_reads)
    yield Gate(
        "16-byte share", counters.wide_bytes / (counters.loads.bytes + counters.stores.bytes), 0.9, is_floor=True
    )
    is_image = Path(profile.plan.kernel.place.file).name == _IMAGES
    if is_image and not profile.variant.epilogue.gathered():  # A resize's taps are a load each.
        yield Gate("B/load", bytes_per_access(counters.loads), 12, is_floor=True)
        yield Gate("B/store", bytes_per_access(counters.stores), 12, is_floor=True)
    yield Gate("instructions/B", profile.instructions_per_byte, 8 if is_image else 5)
    resident = min(profile.blocks_per_sm, profile.blocks / profile.target.sms)
    if least.read_bytes:  # A launch that only fills has no loads to keep in flight.
        yield in_flight(_bytes_in_flight(profile) * resident)


def _finishing_share(profile: Profile) -> float | None:
    for step in profile.plan.steps:
        variant = step.variant_at(profile.sizes)
        totals = variant.before[1:] if isinstance(variant, RowsVariant) else ()  # The running sums of a scan's shares.
        after = [each for _, launch in step.launches(variant) for each in launch.after]
        if any(profile.variant is each.variants[0] for each in (*after, *totals)):
            return profile.demand.bytes / work_demand(step.work, profile.plan.kernel, profile.sizes).bytes
    return None


def _bytes_in_flight(profile: Profile) -> float:
    """The loads that a block issues before it first uses one."""
    variant = profile.variant
    if variant.staged:
        return variant.stage_bytes * max(variant.stages - 1, 1)
    if isinstance(variant, ReductionVariant):
        first = [access for access in variant.preloaded if variant.is_held or access in variant.passes[0].loads]
        vector_bytes = sum(access.dtype.bytes * (1 if access.is_uniform else variant.vec_size) for access in first)
        return variant.threads * variant.vectors * vector_bytes
    return variant.loaded_bytes if isinstance(variant, RowsVariant) else loaded_for_a_tile(profile)
