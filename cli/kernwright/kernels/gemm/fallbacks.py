"""The variants for sizes and pointers that are aligned in the typical launch but not in this one.

They stand between the aligned variants and the general one, which loads single elements.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kernwright.errors import SpecError
from kernwright.ir.expr import reads
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Tensor
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.parts import contractions
from kernwright.kernels.gemm.routed import by_expert
from kernwright.plan.computed import value_of
from kernwright.plan.guards import Assumptions, Guard
from kernwright.plan.request import Replan, Request
from kernwright.plan.steps import Variant

_LEAST_OPERAND_ELEMENTS = 2**20  # With fewer, a launch is too short to repay a further variant's compiling.


class _Wary(Assumptions):
    """Hopes for alignment only in these products' operands: in their pointers, and the sizes of their rows."""

    def __init__(self, request: Request, products: Sequence[Contraction] = ()) -> None:
        super().__init__(request.kernel, request.assumptions.typical, hopeful=True)
        self.is_fallback = True
        operands = reads(*(value_of(element) for each in products for element, _ in each.operands))
        self._tensors = {each.tensor for each in operands}
        self._sizes = frozenset().union(*(x.offset.names for x in operands), *(x.k.extent.names for x in products))

    def can_divide(self, value: Poly, number: int) -> bool:
        return self.proves(value, number) or (value.names <= self._sizes and super().can_divide(value, number))

    def can_grant(self, tensor: Tensor, width: int, values: Iterable[Poly]) -> bool:
        is_aligned = tensor in self._tensors or tensor.align >= width * tensor.dtype.bytes
        return is_aligned and super().can_grant(tensor, width, values)

    def fixable(self, names: Iterable[str]) -> dict[str, Poly]:
        return {}


def fallbacks(request: Request, aligned: Guard, plan: Replan) -> Iterator[Variant]:
    """In order, and only those that some launch can reach. `aligned` is the guard of the variant before them."""
    parts = contractions(by_expert(request))
    batch, rows, columns, k = parts[0].typical
    if not any(_alignment(aligned)) or batch * (rows + columns) * k < _LEAST_OPERAND_ELEMENTS:
        return
    products = [each for part in parts for each in (part, part.second) if each]
    with suppress(SpecError):  # Products that share a main loop may be unable to pack their operands alike.
        variant = plan(lambda: _Wary(request, products))
        if any(_alignment(variant.guard)):
            if _alignment(variant.guard) != _alignment(aligned):
                yield replace(variant, name="any_output")
            variant = plan(lambda: _Wary(request))
        if variant.before:  # With nothing packed, it would be the general one.
            yield replace(variant, name="packing")


def _alignment(guard: Guard) -> tuple[object, object]:
    return guard.multiples, guard.alignments
