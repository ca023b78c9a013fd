"""The gates of GEMMs."""

from collections.abc import Iterator
from math import prod

from bench import convolution_gates, grouped_gates, quantised_gates
from bench.gate import Gate, in_flight
from kernwright.kernels.gemm.hopper import HopperVariant
from kernwright.kernels.gemm.portable import MmaVariant
from kernwright.kernels.gemm.variant import GemmVariant
from kernwright.measuring.profile import Profile
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.tiles.mmas import parts
from kernwright.toolchain.compiling import Resources
from kernwright.toolchain.sass import Sass

_LARGE_TILE = 128 * 128
_LARGE_WARP = 64 * 64
_FEW_ROWS = 16
_STREAMED_BYTES = 2**24  # Less does not keep the whole chip busy for long.
_LARGE_OUTPUT = 2048 * 2048


def gates(profile: Profile) -> Iterator[Gate]:
    variant, sass, tiling = profile.variant, profile.sass, profile.variant.tiling
    assert isinstance(variant, GemmVariant)
    if variant.mma.is_fma and not variant.accumulator_dtype.is_float:  # Its products look like any other integers'.
        yield Gate("wavefronts", profile.counters.wavefront_ratio, 1)
        return
    assert sass and profile.epilogue_per_output is not None, "the gates need cuobjdump and nvdisasm"
    is_hopper = isinstance(variant, HopperVariant)
    is_large = prod(side.group.extent.evaluate(profile.sizes) for side in tiling.sides) >= _LARGE_OUTPUT
    own = {gate.name: gate for gate in of_main_loop(variant, sass, profile.resources)}
    if is_convolution := bool(convolution_gates.images(variant, profile.sizes)):
        if isinstance(variant, MmaVariant) and (is_large or "loop/MMA" in own):
            own["loop/MMA"] = convolution_gates.main_loop(variant, sass, profile.sizes)
        yield from convolution_gates.memory(profile)
    yield from own.values()
    if isinstance(tiling, RoutedTiling):
        yield from grouped_gates.of_product(profile)
    if is_computed := bool(quantised_gates.computed(variant)):
        yield from quantised_gates.of_launch(profile, variant)
    tiles, slots = tiling.tiles.evaluate(profile.sizes), profile.target.resident_clusters(variant.cluster)
    if is_large and (is_hopper or is_convolution) and (isinstance(tiling, RoutedTiling) or not is_computed):
        yield Gate("waves' fullness", tiles / (tiles + -tiles % slots), 0.85, is_floor=True)
    yield Gate("wavefronts", profile.counters.wavefront_ratio, 1)

    rows, columns = (side.group for side in tiling.sides[-2:])
    accesses = [*variant.epilogue.accesses, *(each.first for each in variant.accumulators if each.first)]
    moved = sum(each.dtype.bytes for each in accesses if each.varies_with(rows) and each.varies_with(columns))
    limit = 0.75 * max(tiling.terms_at(profile.sizes) / 16, 10 * moved)
    if profile.plan.kernel.name == "bias_relu":
        limit = 4 if is_hopper else 6
    yield Gate("epilogue/output", profile.epilogue_per_output, limit)

    fewest = min(group.extent.evaluate(profile.sizes) for group in (rows, columns))
    if fewest <= _FEW_ROWS and profile.demand.read_bytes >= _STREAMED_BYTES and not is_computed:
        yield in_flight(_streamed_in_flight(profile, variant))


def of_main_loop(variant: GemmVariant, sass: Sass, resources: Resources) -> Iterator[Gate]:
    """Those that hold at any size, and need no run."""
    if quantised_gates.computed(variant):
        return quantised_gates.of_main_loop(variant, sass, resources)
    return _wgmma(variant, sass, resources) if isinstance(variant, HopperVariant) else _portable(variant, sass)


def _portable(variant: GemmVariant, sass: Sass) -> Iterator[Gate]:
    counts, count = sass.loop_counts, len(variant.accumulators)
    tile = count * prod(side.tile for side in variant.tiling.sides)
    is_large = tile >= _LARGE_TILE or count * 32 * variant.outputs_per_thread >= _LARGE_WARP
    if isinstance(variant, MmaVariant) and is_large:
        yield Gate("loop/MMA", counts.total() / sass.products, 2.4)
        yield Gate("LDSM/MMA", counts["LDSM"] / sass.products, 0.25)
    yield Gate("barriers", counts["BAR"], 1)
    yield Gate("products after barrier", sass.products_after_barrier, 1, is_floor=True)


def _wgmma(variant: HopperVariant, sass: Sass, resources: Resources) -> Iterator[Gate]:
    yield Gate("loop/GMMA", len(sass.main_loop) / sass.products, 34 if variant.scaling else 12)
    sums = parts(variant.shape) * variant.shape.k // variant.period if variant.scaling else variant.mma.name == "fp8"
    yield Gate("waits for zero", sass.full_waits, sums)
    yield Gate("registers", resources.registers, 168, is_floor=True)  # With fewer, setmaxnreg would wait for ever.
    if (variant.shape.rows, variant.shape.columns * len(variant.accumulators)) == (128, 256):
        yield Gate("stages", variant.stages, 4, is_floor=True)


def _streamed_in_flight(profile: Profile, variant: GemmVariant) -> float:
    """For each SM of the chip: the bytes of the large operands that the stages ahead hold."""
    k = variant.shape.k
    large = (each for each in variant.operands if each.side.group.extent.evaluate(profile.sizes) > _FEW_ROWS)
    stage = sum(each.side.tile * k * each.access.dtype.bytes for each in large)
    resident = min(profile.blocks_per_sm, profile.blocks / profile.target.sms)
    return stage * (variant.stages - 1) * resident
