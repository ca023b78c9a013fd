"""The expressions of the portable kernel whose lanes compute its operands."""

from functools import cached_property

from kernwright.emit.variant_code import code_for
from kernwright.kernels.gemm.code import GemmCode
from kernwright.kernels.gemm.converting import ConvertingVariant
from kernwright.kernels.gemm.fields_code import ConversionCode, FieldCode
from kernwright.plan.tiling import Side


class ConvertingCode(GemmCode):
    variant: ConvertingVariant

    @cached_property
    def conversions(self) -> list[ConversionCode]:
        found = []
        for number, operand in enumerate(self.variant.operands):
            parts = self.in_each_part(operand) if operand.is_computed else [(self, operand)]
            own = [
                (x, x.variant.conversions[number], x.variant.sources[number] if y.is_computed else [y.access])
                for x, y in parts
            ]
            found.append(ConversionCode(self, operand, own))
        return found

    @property
    def moving_fields(self) -> list[tuple[ConversionCode, FieldCode]]:
        """Those that are held, and loaded afresh for each k-tile."""
        return [(each, field) for each in self.conversions for field in each.held if not field.is_fixed]

    def is_ragged(self, side: Side) -> bool:
        """The variant's guard sees to it that K is whole k-tiles."""
        return side.group != self.variant.ring_side.group and super().is_ragged(side)


code_for.register(ConvertingVariant, ConvertingCode)
