"""The expressions that only the template of Hopper's GEMM asks for."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.dtypes import F32, I32
from kernwright.ir.expr import Expr
from kernwright.ir.poly import ZERO
from kernwright.kernels.gemm.code import GemmCode
from kernwright.kernels.gemm.hopper import HopperVariant
from kernwright.kernels.gemm.hopper_fields_code import ConvertedCode
from kernwright.kernels.gemm.hopper_gathering import LENT_REGISTERS
from kernwright.kernels.gemm.variant import Accumulators, Operand
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import Access
from kernwright.tiles.mmas import MMA_ROWS
from kernwright.tiles.tensor_map_code import corner, encoding
from kernwright.tiles.tensor_maps import TensorMap


class Term(NamedTuple):
    """One wgmma's operands, and the array that it adds to."""

    array: str
    a: Operand
    b: Operand
    is_first: bool  # For that array.


class HopperCode(GemmCode):
    variant: HopperVariant
    lent_registers = LENT_REGISTERS

    def __init__(self, variant: HopperVariant, site: Site, whole: Self | None = None) -> None:
        super().__init__(variant, site, whole)
        self.arrays = ["acc"] if variant.joins_products else [each.name for each in variant.accumulators]
        self.multiply = "_".join(["wgmma_mma_async", *dict.fromkeys(each.name for each in variant.mma.operands)])
        self.copied = [operand for operand, own in zip(variant.operands, variant.maps, strict=True) if not own]
        self.wgmma_dtype = I32 if variant.mma.name == "int8" else F32
        self.joined = len(variant.accumulators) // len(self.arrays)  # The products of one wgmma.
        self.may_be_empty = variant.ring_side.blocks.bounds(self.positions().bounds)[0] <= 0
        self.sum_roles = ("row", "column")[:: -1 if variant.route.is_transposed else 1]  # A vector runs along the last.

    @cached_property
    def converted(self) -> ConvertedCode | None:
        return ConvertedCode(self) if self.variant.converted else None

    def is_read_once(self, operand: Operand) -> str:
        """Whether one cluster's tile covers the other side, and no other tap needs the same pixels."""
        other = self.columns if operand.is_a else self.rows
        if isinstance(tiling := self.variant.tiling, RoutedTiling):  # So most experts' rows are one tile.
            return f"2 * {self.extent_of(other)} <= ({self.text(tiling.routing.experts)}) * {self.span_name(other)}"
        own = self.variant.maps[self.variant.operands.index(operand)]
        has_taps = own and any(each.reach for each in own.pixel_axes)
        return (
            "false" if has_taps or self.is_shared_out(other) else f"{self.extent_of(other)} <= {self.span_name(other)}"
        )

    def tensor_maps(self) -> Iterator[tuple[Self, Access, TensorMap]]:
        """All that the launch needs, each with the code of the part or the product that uses it."""
        for code in filter(None, (self, self.second)):
            for number, operand in enumerate(code.variant.operands):
                for part, own in code.in_each_part(operand):
                    if part.converted and own.is_computed:
                        yield from ((part, access, found) for _, _, access, found in part.converted.boxes(own))
                    elif plain := part.variant.maps[number]:
                        yield part, own.access, plain
        for code in self.parts or [self]:
            yield from ((code, *each) for each in code.variant.bulk_loads + code.variant.bulk_stores)

    def may_lack(self, access: Access) -> bool:
        """Whether a launch can have tiles though this tensor is empty, and so has no map."""
        sides = [side for side in self.variant.tiling.sides if self.is_shared_out(side)]
        sides += [self.variant.ring_side] * (access not in self.variant.epilogue.accesses)
        return any(side.blocks.bounds(self.positions().bounds)[0] <= 0 for side in sides)

    def sum_arithmetic(self) -> list[str]:
        """For element e of a vector that a cluster has added up."""
        across, along = self.sum_roles
        at = self.positions(**{across: f"first_{across} + {across}", along: f"first_{along} + {along} + e"})
        leaves: dict[Expr, str] = {
            each.node: self.leaf(each, f"{each.name}_vector.at[e]") for each in self.variant.accumulators
        }
        return self.arithmetic(at, Group("none", ()), leaves)

    def tile_variables(self) -> list[str]:
        """Those in which the tile scheduler leaves a tile's place."""
        names = ["block", *["part"] * bool(self.parts), *["expert"] * self.is_grouped]
        for side in self.variant.tiling.sides:
            role = side.group.role
            if side.span == 1:
                names += [role] * (role in dict(self.scheduler.numbers))
            elif side.blocks != ZERO:
                names += [f"first_{role}", *[f"{role}s"] * self.is_ragged(side)]
        return names

    def place(self, accumulators: Accumulators) -> tuple[str, str]:
        if not self.variant.joins_products:
            return super().place(accumulators)
        number = self.variant.operands.index(accumulators.b) - 1
        return "acc", f"{number} * Mma::Layout::kColumns" * bool(number)

    def terms(self) -> Iterator[Term]:
        """With two parts to each operand, the small products come first."""
        variant, half = self.variant, len(self.variant.operands) // 2
        lows = (
            dict(zip(variant.operands, variant.operands[half:], strict=False)) if variant.mma.name == "tf32x3" else {}
        )
        if variant.joins_products:
            yield Term("acc", variant.operands[0], variant.operands[1], True)
        for _, name, a, b, _ in () if variant.joins_products else variant.accumulators:
            pairs = [(lows[a], b), (a, lows[b]), (a, b)] if lows else [(a, b)]
            yield from (Term(name, *pair, not number) for number, pair in enumerate(pairs))

    def corner(self, tensor_map: TensorMap, **positions: str) -> str:
        return corner(self.positions(**positions), tensor_map)

    def encoding(self, access: Access, tensor_map: TensorMap) -> str:
        if self.converted and (own := self.converted.encoding(access)):
            return own
        return encoding(self.positions(), f"{access.name}_tma", tensor_map, self._box(access))

    def _box(self, access: Access) -> dict[str, str]:
        """Its side along each group, as `TmaTile` and `TmaBuffers` have them."""
        operand = next((each for each in self.variant.operands if each.access == access), None)
        if not operand:
            return {"row": str(MMA_ROWS), "column": self.member("kChunkColumns", self.variant.route.columns)}
        role, other = operand.side.group.role, "Columns" if operand.is_a else "Rows"
        shared = f" / Config::kCluster{other}"
        line = "Config::kLineK" if self.converted else "Config::kTileK"
        if operand.is_k_major:
            return {"k": line, role: f"Config::kTile{role.title()}s{shared}"}
        return {role: line, "k": line + shared}


code_for.register(HopperVariant, HopperCode)
