"""The gates of segmented reductions. With no columns, a term is a few scalars, and a gathered one takes a sector."""

from collections.abc import Iterator

from bench.gate import Gate, in_flight
from kernwright.kernels.segmented.variant import PiecesVariant, SegmentsVariant
from kernwright.measuring.profile import Profile
from kernwright.ptx.batch import WARP
from kernwright.ptx.counters import SECTOR_BYTES


def gates(profile: Profile, variant: SegmentsVariant) -> Iterator[Gate]:
    """Each term needs each of its operands once, even if another term has gathered the same element."""
    loop, counters, sizes = variant.loop, profile.counters, profile.sizes
    instructions = WARP * counters.warp_instructions / profile.share
    columns = variant.tiling.sides[-1].group.extent.evaluate(sizes)
    terms = (variant.tiling.sides[0].group.extent * loop.rows.extent * loop.span.extent).evaluate(sizes)
    terms /= max(loop.sharing.evaluate(sizes), 1)
    scalar_bytes, column_bytes = (sum(each.dtype.bytes for each in own) for own in (loop.scalars, loop.vectors))
    needed = terms * (scalar_bytes + columns * column_bytes)
    if isinstance(variant, PiecesVariant):  # With even rows it only searches: a twentieth of the other's allowance.
        yield Gate("instructions/B of the terms", instructions / needed, 5 / 20)
        return
    share = profile.share
    if loop.vectors:
        yield Gate("reads/input", counters.loads.bytes / (share * needed), 1.05)
    else:
        gathered = [each for each in loop.scalars if each.element.data]
        plain = scalar_bytes - sum(each.dtype.bytes for each in gathered)
        least = share * terms * (plain + SECTOR_BYTES * len(gathered))
        yield Gate("sectors/least", counters.loads.sectors * SECTOR_BYTES / least, 1.3)
    wide = counters.wide_bytes / (counters.loads.bytes + counters.stores.bytes)
    yield Gate("16-byte share", wide, 0.9, is_floor=True)
    yield Gate("instructions/B", instructions / (needed + profile.demand.written_bytes), 5)
    layout = loop.layout
    thread_bytes = layout.thread_terms * (layout.vec_size * column_bytes or scalar_bytes)
    yield in_flight(
        thread_bytes * variant.threads * min(profile.blocks_per_sm, profile.sample.total / profile.target.sms)
    )
