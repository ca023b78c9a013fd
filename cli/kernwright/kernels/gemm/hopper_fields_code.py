"""The expressions that `gemm/wgmma_fields.j2` asks for."""

from collections.abc import Iterator

from kernwright.ir.poly import ZERO
from kernwright.kernels.gemm.code import GemmCode
from kernwright.kernels.gemm.fields_code import ConversionCode, FieldCode
from kernwright.kernels.gemm.hopper import Converted, HopperVariant
from kernwright.kernels.gemm.variant import Operand
from kernwright.plan.transfer import LINE_BYTES, Access
from kernwright.tiles import field_boxes
from kernwright.tiles.tensor_map_code import encoding
from kernwright.tiles.tensor_maps import TensorMap


class ConvertedCode:
    """For a launch's computed operands, or for one part's. They are its first."""

    def __init__(self, code: GemmCode) -> None:
        self._code, self._own = code, _converted(code)
        self.lanes, self.reorders = self._own.conversions[0].lanes, self._own.reorders
        self.line_k = LINE_BYTES // code.variant.mma.operands[0].bytes
        self._conversions = []
        for number, operand in enumerate(code.variant.operands[: len(self._own.conversions)]):
            parts = [(part, _converted(part)) for part, _ in code.in_each_part(operand)]
            sources = [(part, own.conversions[number], own.accesses[number]) for part, own in parts]
            self._conversions.append(ConversionCode(code, operand, sources))

    def __iter__(self) -> Iterator[ConversionCode]:
        return iter(self._conversions)

    @property
    def moving_fields(self) -> list[tuple[ConversionCode, FieldCode]]:
        """Those that are held, and loaded afresh for each k-tile."""
        return [(each, field) for each in self for field in each.held if not field.is_fixed]

    def landed_bytes(self) -> str:
        """A stage's, without the padding between its tiles."""
        plain = (f"{each.access.name}_tile::kBytes" for each in self._code.variant.operands if not each.is_computed)
        return " + ".join([*(f"{field.name}_tile::kLandedBytes" for each in self for field in each.staged), *plain])

    def boxes(self, operand: Operand) -> Iterator[tuple[str, FieldCode, Access, TensorMap]]:
        """For each staged field of an operand: its place in `stage`, the launch's name for it, and this part's own."""
        number = self._code.variant.operands.index(operand)
        whole = self if self._code.whole is self._code else ConvertedCode(self._code.whole)
        each = whole._conversions[number]
        for field, access, found in zip(each.fields, self._own.accesses[number], self._own.maps[number], strict=True):
            if found:
                yield each.tile_of(field), field, access, found

    def encoding(self, access: Access) -> str | None:
        """The call that fills in a field's map, if it is a field."""
        boxes = (box for each in self for box in self.boxes(each.operand))
        for _, field, own, found in boxes:
            if own == access and field.staging:
                roles = {each.role for each in found.dimensions}
                sides = {x: field.constant(x, n) for x, n in field_boxes.sides(field.staging).items() if x in roles}
                scope = self._code.positions()
                start = f"(const uint8_t *){scope.first_byte(access.element.tensor)}"
                start += f" + {scope.text(found.origin)}" * (found.origin != ZERO)
                return encoding(scope, f"{access.name}_tma", found, sides, start)
        return None


def _converted(code: GemmCode) -> Converted:
    assert isinstance(code.variant, HopperVariant) and code.variant.converted
    return code.variant.converted
