"""The expressions of a launch with several parts, or with a second product. Each of those has a `code` of its own."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Self

from kernwright.emit.helpers import use
from kernwright.emit.scheduler_code import SchedulerCode
from kernwright.emit.variant_code import Site, VariantCode
from kernwright.ir.poly import Bounds
from kernwright.kernels.gemm.variant import GemmVariant, Operand
from kernwright.plan.parts import PartTiling
from kernwright.plan.tiling import Side


class JointCode(VariantCode):
    """The variable `part` says whose tile a block has, and `first_ROLE` counts from that part's start."""

    variant: GemmVariant

    def __init__(self, variant: GemmVariant, site: Site, whole: Self | None = None) -> None:
        super().__init__(variant, site)
        self._site, self.whole = site, whole or self
        tiling = next((each.tiling for each in self.whole.variant.parts), None)
        self._shared_out = tiling.sides[tiling.along].group.role if isinstance(tiling, PartTiling) else ""
        if whole:
            self._scope, self.configuration = whole._scope, whole.configuration

    @cached_property
    def parts(self) -> list[Self]:
        return [type(self)(each, self._site, self) for each in self.variant.parts if isinstance(each, GemmVariant)]

    @cached_property
    def second(self) -> Self | None:
        return type(self)(self.variant.second, self._site, self) if self.variant.second else None

    @cached_property
    def scheduler(self) -> SchedulerCode:
        if self.whole is not self:
            return self.whole.scheduler
        found = super().scheduler
        for side in filter(self.is_shared_out, self.variant.tiling.sides):
            found.numbers += self._part_numbers(side, found.number(side))
        return found

    def _part_numbers(self, side: Side, tile: str) -> Iterator[tuple[str, str]]:
        starts = ["0"]
        for number, own in enumerate(self._own_sides(side)[:-1], 1):
            tiles = f"{use('ceil_div')}({self.text(own.group.extent)}, {self.span_name(side)})"
            yield f"part{number}_start", f"{starts[-1]} + {tiles}".removeprefix("0 + ")
            starts.append(f"part{number}_start")
        yield "part", " + ".join(f"({tile} >= {start})" for start in starts[1:])
        yield "tile_in_part", f"{tile} - {self.picked(starts)}"

    def is_shared_out(self, side: Side) -> bool:
        return side.group.role == self._shared_out

    def _own_sides(self, side: Side) -> list[Side]:
        """Each part's, in place of a side that they share out."""
        sides = (own for each in self.whole.variant.parts for own in each.tiling.sides)
        return list(filter(self.is_shared_out, sides)) if self.is_shared_out(side) else [side]

    def reach(self, side: Side) -> Bounds:
        return max(VariantCode.reach(self, each) for each in self._own_sides(side))

    def is_ragged(self, side: Side) -> bool:
        return any(VariantCode.is_ragged(self, each) for each in self._own_sides(side))

    def extent_of(self, side: Side) -> str:
        return self.picked(self.text(each.group.extent) for each in self._own_sides(side))

    def block_number(self, side: Side) -> str:
        return "tile_in_part" if self.is_shared_out(side) else super().block_number(side)

    @staticmethod
    def picked(texts: Iterable[str]) -> str:
        """Given one for each part, that of the block's."""
        texts = list(texts)
        return texts[0] if len(set(texts)) == 1 else f"{use('pick')}(part, {', '.join(texts)})"

    def in_each_part(self, operand: Operand) -> list[tuple[Self, Operand]]:
        """What takes this operand's place there; or just itself, if all share it."""
        number, parts = self.variant.operands.index(operand), self.parts * self.is_shared_out(operand.side)
        return [(part, part.variant.operands[number]) for part in parts] or [(self, operand)]

    def tile_type(self, operand: Operand) -> str:
        """All that pass through one place in a stage have the type of the first."""
        return f"{self.whole.variant.operands[self.variant.operands.index(operand)].access.name}_tile"

    def operand_tile(self, operand: Operand) -> str:
        return self.whole.stage_offset(self.variant.operands.index(operand), "stage")

    def member(self, name: str, value: int, comment: str = "") -> str:
        """A constant of the epilogue. A part has its own where the launch's would not do."""
        known = self.configuration.constants.get(name)
        if self.whole is not self and not (known and known.value == str(value)):
            name = f"kPart{self.whole.variant.parts.index(self.variant)}{name[1:]}"
        return self.configuration.member(name, value, comment)

    def local_constant(self, name: str, value: int, comment: str = "") -> str:
        own = self.member(name, value, comment)
        return "" if own == f"Config::{name}" else f"[[maybe_unused]] constexpr int {name} = {own};"
