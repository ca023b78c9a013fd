"""The gates of GEMMs whose lanes compute an operand, as from quantised weights. Marlin and CUTLASS set most of them."""

from collections.abc import Iterator
from math import prod

from bench.gate import Gate, in_flight
from kernwright.kernels.gemm.converting import ConvertingVariant
from kernwright.kernels.gemm.hopper import HopperVariant
from kernwright.kernels.gemm.variant import GemmVariant, Operand
from kernwright.measuring.profile import Profile
from kernwright.plan.computed import loaded_bytes
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.tiles.conversions import Conversion
from kernwright.toolchain.compiling import Resources
from kernwright.toolchain.sass import Sass

_FEW_ROWS = 16
_WEIGHTS = 4, 8  # A thread's, at few rows: for each mma.sync, and for each wgmma.
_STREAMED_BYTES = 2**24  # Less does not keep the whole chip busy for long.
_INSTRUCTIONS_A_BYTE = 10  # What an H100's threads can issue while its memory gives one.


def computed(variant: GemmVariant) -> list[tuple[Operand, Conversion]]:
    """The operands that lanes compute."""
    if isinstance(variant, HopperVariant) and variant.converted:
        return list(zip((x for x in variant.operands if x.is_computed), variant.converted.conversions, strict=True))
    own = zip(variant.operands, variant.conversions, strict=True) if isinstance(variant, ConvertingVariant) else ()
    return [(operand, conversion) for operand, conversion in own if operand.is_computed]


def of_main_loop(variant: GemmVariant, sass: Sass, resources: Resources) -> Iterator[Gate]:
    """Marlin's counts are for integers of four bits, which it has repacked. Any format must keep up with memory."""
    counts, shape, own = sass.loop_counts, variant.shape, computed(variant)
    is_int4 = all(map(_is_int4, (conversion for _, conversion in own)))
    yield Gate("I2F", counts["I2F"] + counts["I2FP"], 0)
    yield Gate("shared stores", counts["STS"], 0)
    if isinstance(variant, HopperVariant):
        yield from [Gate("loop/GMMA", counts.total() / sass.products, 34)] * is_int4
        yield Gate("registers", resources.registers, 168, is_floor=True)  # With fewer, setmaxnreg would wait for ever.
    else:
        yield Gate("barriers", counts["BAR"], 1)
        yield from [Gate("loop/MMA", counts.total() / sass.products, 3.7)] * (is_int4 and shape.warp_rows >= 64)
    if _rows(variant) <= _FEW_ROWS:
        each_weight = counts.total() / sass.products / _WEIGHTS[isinstance(variant, HopperVariant)]
        yield from [Gate("loop/weight", each_weight, 2.6)] * is_int4
        yield Gate("loop/B", each_weight / loaded_bytes(own[0][0].access.element), _INSTRUCTIONS_A_BYTE)


def of_launch(profile: Profile, variant: GemmVariant) -> Iterator[Gate]:
    """For a dense product. A grouped one has gates of its own for these."""
    tiling, sizes, target, own = variant.tiling, profile.sizes, profile.target, computed(variant)
    if isinstance(tiling, RoutedTiling):
        return
    if target.has_wgmma:
        tiles, slots = tiling.tiles.evaluate(sizes), target.resident_clusters(variant.cluster)
        yield Gate("launches", len(list(profile.step.launches(variant))), 1)
        yield Gate("waves' fullness", tiles / (tiles + -tiles % slots), 0.85, is_floor=True)
    plain = [each for each in variant.operands if not each.is_computed]
    if profile.demand.read_bytes < _STREAMED_BYTES or any(_elements(x, profile, 1) > _FEW_ROWS for x in plain):
        return
    k, tiles = variant.ring_side.group.extent.evaluate(sizes), prod(x.blocks.evaluate(sizes) for x in tiling.sides[-3:])
    loaded = (profile.counters.loads.bytes + profile.counters.bulk_loads.bytes) / profile.share
    others = tiles * sum(_elements(each, profile, k) * each.access.dtype.bytes for each in plain)
    packed = sum(_elements(each, profile, k) * loaded_bytes(each.access.element) for each, _ in own)
    yield Gate("weight loads/packed", (loaded - others) / packed, 1.02)
    stage = sum(each.side.tile * variant.shape.k * loaded_bytes(each.access.element) for each, _ in own)
    yield in_flight(stage * (variant.stages - 1) * min(profile.blocks_per_sm, profile.blocks / target.sms))


def _elements(operand: Operand, profile: Profile, k: int) -> int:
    return int(operand.side.group.extent.evaluate(profile.sizes)) * k


def _is_int4(conversion: Conversion) -> bool:
    """In lines with no gaps."""
    codes = [(field, staging) for field, staging, _ in conversion.sources if staging and field.period == 1]
    return all(field.bits == 4 and not (field.leaf.dtype.is_float or staging.span) for field, staging in codes)


def _rows(variant: GemmVariant) -> int:
    """Of the tile, along the side that is not computed."""
    return min((each.side.tile for each in variant.operands if not each.is_computed), default=variant.shape.rows)
