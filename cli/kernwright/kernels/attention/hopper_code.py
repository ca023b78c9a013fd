"""The expressions that only the template of Hopper's attention asks for."""

from typing import NamedTuple

from kernwright.emit.indirect import Index, spelt_index
from kernwright.emit.integers import fits_int
from kernwright.emit.text import Text
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.poly import Poly, apply
from kernwright.kernels.attention.code import AttentionCode
from kernwright.kernels.attention.hopper import HopperVariant
from kernwright.kernels.attention.hopper_operands import Boxes
from kernwright.plan.tiling import Side, flatten
from kernwright.plan.transfer import Access
from kernwright.tiles.tensor_map_code import coordinates, map_arguments

_BEFORE = Poly.of(-256)  # No box is longer, so one that starts here lies outside its tensor.


class Operand(NamedTuple):
    name: str
    boxes: Boxes
    lines: str  # A box's, as the configuration has them.
    panel_width: str
    is_paged: bool  # Whether a tile has several boxes in each panel.


class HopperCode(AttentionCode):
    variant: HopperVariant

    def __init__(self, variant: HopperVariant, site: Site) -> None:
        super().__init__(variant, site)
        self.key_type = "int"  # The guard sees to that.
        sides = variant.rows, variant.keys, variant.keys
        self.operands = list(map(self._operand, variant.staged, variant.boxes, sides))

    def _operand(self, access: Access, boxes: Boxes, side: Side) -> Operand:
        lines = "Config::kBlockRows" if side is self.variant.rows else "Config::kTileKeys"
        if is_paged := boxes.lines < side.tile:
            lines = self.configuration.member_of(access.name, "BoxKeys", boxes.lines, "Those that lie together.")
        panel_width = self.configuration.member_of(access.name, "PanelWidth", boxes.panel_width)
        return Operand(access.name, boxes, lines, panel_width, is_paged)

    def tile_variables(self) -> list[str]:
        """Those that hold the place of a block's rows."""
        return list(dict.fromkeys(["block", *(name for name, _ in self.scheduler.numbers), "first_row", "rows"]))

    def corner(self, operand: Operand) -> tuple[list[Index], str]:
        """The coordinates of the box at `first_row` or `key`, and at `element`; after the data that they need."""
        problem, dimensions = self._problem, operand.boxes.map.dimensions
        scope = self.positions(row="first_row", column="element")
        scope.define(problem.head.symbol, Text("element"), (0, problem.head_width))
        scope.define(problem.keys.symbol, Text("key"), (0, self.variant.most_keys))
        values = [flatten(each.coordinate, problem.groups) for each in dimensions]
        data = dict.fromkeys(datum for value in values for datum in value.data)
        spelt = {x: spelt_index(x, f"{operand.name}_index{n or ''}", scope) for n, x in enumerate(data)}
        scope = scope.with_data({datum: (Text(index.name), bounds) for datum, (index, bounds) in spelt.items()})
        values = [scope.named(each) for each in values]
        for number, (value, dimension) in enumerate(zip(values, dimensions, strict=True)):
            if operand.boxes.is_by_axes and not fits_int(value.bounds(scope.bounds)):
                values[number] = apply("min", apply("max", value, _BEFORE), dimension.extent)
        return [index for index, _ in spelt.values()], coordinates(scope, values)

    def map_arguments(self, operand: Operand) -> str:
        sides = {"row": operand.lines, "key": operand.lines, "k": operand.panel_width, "column": operand.panel_width}
        return map_arguments(self.positions(), operand.boxes.map, sides)


code_for.register(HopperVariant, HopperCode)
