"""The gates that convolutions have, beside or in place of those of other GEMMs."""

from collections.abc import Iterator

from bench.gate import Gate
from kernwright.ir.tensor import VECTOR_BYTES, Sizes
from kernwright.kernels.gemm.portable import MmaVariant
from kernwright.kernels.gemm.variant import GemmVariant, Operand
from kernwright.measuring.profile import Profile
from kernwright.plan.windows import windows
from kernwright.toolchain.sass import Sass

_MOST_COPIES = 1.5  # Of the inputs, in the workspace: one, with a halo and with 3 channels padded to 4.


def images(variant: GemmVariant, sizes: Sizes) -> list[Operand]:
    k = variant.ring_side.group.axes
    return [each for each in variant.operands if windows(each.access.element, each.side.group.axes, k, sizes)]


def main_loop(variant: MmaVariant, sass: Sass, sizes: Sizes) -> Gate:
    """A stem has at most one vector of channels."""
    channels = variant.ring_side.group.axes[-1].extent.evaluate(sizes)
    is_stem = channels * variant.mma.operands[0].bytes <= VECTOR_BYTES
    return Gate("loop/MMA", len(sass.main_loop) / sass.products, 6 if is_stem else 2.6)


def memory(profile: Profile) -> Iterator[Gate]:
    counters, sizes, variant = profile.counters, profile.sizes, profile.variant
    bulk = counters.bulk_loads.bytes + counters.bulk_stores.bytes
    wide = (counters.wide_bytes + bulk) / (counters.loads.bytes + counters.stores.bytes + bulk)
    yield Gate("wide bytes", wide, 0.9, is_floor=True)
    copied = [store.element.tensor for step in variant.before for store in step.work.stores]
    sources = {node.tensor.name for step in variant.before for node in step.work.all_reads}
    given = sum(each.span_at(sizes) for each in profile.plan.kernel.tensors if each.name in sources)
    if given:
        yield Gate("copies", sum(each.span_at(sizes) for each in copied) / given, _MOST_COPIES)
