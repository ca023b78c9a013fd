"""The expressions that only the GEMMs' templates ask for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

from kernwright.emit.expressions import Arithmetic
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.text import PRODUCT, Text
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.dtypes import BF16, I64, DType
from kernwright.ir.expr import Expr, cast
from kernwright.ir.poly import Poly
from kernwright.ir.ranges import Ranges
from kernwright.kernels.gemm.joint_code import JointCode
from kernwright.kernels.gemm.row_pointers import RowPointers, row_pointers
from kernwright.kernels.gemm.scales_code import ScalesCode
from kernwright.kernels.gemm.variant import Accumulators, GemmVariant, Operand
from kernwright.plan.computed import value_of
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.plan.routing import EXPERT, is_of_expert
from kernwright.plan.tiling import Group, Side
from kernwright.plan.transfer import LEAST_COPY_BYTES, Access
from kernwright.plan.windows import uncut
from kernwright.tiles.loaders import MOST_POINTERS


class Strided(NamedTuple):
    """An address as a step from that of a thread's first element, `NAME_start`, so that steps become immediates."""

    start: str
    element: str


class GemmCode(JointCode):
    def __init__(self, variant: GemmVariant, site: Site, whole: Self | None = None) -> None:
        super().__init__(variant, site, whole)
        self.rows, self.columns = variant.tiling.sides[-2:]
        self.is_grouped = isinstance(variant.tiling, RoutedTiling)
        self.addends = [each.first for each in variant.accumulators if each.first]
        bulk = [access for access, _ in variant.bulk_loads + variant.bulk_stores]
        self.direct_loads = [access for access in variant.epilogue.loads if access not in bulk]
        self.addressed = self.addends + [
            a for a in variant.epilogue.accesses if a not in bulk or a in variant.prefetched
        ]

    @cached_property
    def scales(self) -> ScalesCode:
        return ScalesCode(self, self.variant)

    @property
    def conversions(self) -> Sequence[object]:
        """One for each operand, in a kernel whose lanes compute their own fragments."""
        return ()

    def in_tile(self) -> Integers:
        return self.positions(row="first_row + row", column="first_column + column", k="first_k + k")

    def edge_tests(self, *sides: Side) -> list[str]:
        return [f"{side.group.role} < {side.group.role}s" for side in sides if self.is_ragged(side)]

    def widened(self, access: Access, dtype: DType, text: str) -> str:
        """An element, spelt `text`, as a value of a wider dtype."""
        speller = Arithmetic({access.element: text}, self.positions(), lambda value: value, quick=False)
        return speller.values([cast(dtype, access.element)])[1][0]

    def word(self, operand: Operand) -> str:
        """The register that a `vector` of an operand's elements becomes for the tensor cores."""
        stored, wanted = operand.access.dtype, operand.wanted
        if stored is not wanted and wanted.bytes == 2:
            halves = f"{use('as_halves')}<Byte::{stored.name}>({use('bits_of')}(vector))"
            return f"{use('as_bfloats')}({halves})" if wanted is BF16 else halves
        if wanted.bytes < 4:
            return f"{use('bits_of')}(vector)"
        value = self.widened(operand.access, wanted, "vector.at[0]")
        return f"__float_as_uint({value})" if wanted.bytes == 4 else value

    def computing(self, operand: Operand, sources: Iterable[Access]) -> list[str]:
        """The statements that give `value`, element e of a vector of a computed operand, from one of each source."""
        leaves: dict[Expr, str] = {x.element: f"{x.name}_in.at[{0 if x.is_uniform else 'e'}]" for x in sources}
        outer, along = operand.side.group.role, "k" if operand.is_k_major else operand.side.group.role
        at = self.positions(**{role: f"first_{role} + {role}{' + e' * (role == along)}" for role in (outer, "k")})
        return self.speller(at, leaves).statements([("const auto value", value_of(operand.access.element))])

    def place(self, accumulators: Accumulators) -> tuple[str, str]:
        """The array that holds them, and their first column there unless that is 0."""
        return accumulators.name, ""

    @staticmethod
    def leaf(accumulators: Accumulators, text: str) -> str:
        """One of them, spelt `text`, as the product's value."""
        return f"int64_t({text})" if accumulators.node.dtype is I64 else text

    def epilogue_arithmetic(self) -> list[str]:
        """For element e of a lane's vector j in its row i."""
        leaves: dict[Expr, str] = {}
        for each in self.variant.accumulators:
            array, first = self.place(each)
            own = f"{array}[i][{first}{' + ' * bool(first)}j * kVecSize + e]"
            text = f"{each.name}_vector.at[e]" if self.variant.route.staged else own
            leaves[each.node] = self.leaf(each, text)
        at = self.positions(row="first_row + row", column="first_column + column + e")
        return self.arithmetic(at, Group("none", ()), leaves)

    def strided_output(self, access: Access) -> Strided | None:
        """For a tensor of the epilogue."""
        if not (offsets := _offsets(access, self.rows.group, self.columns.group)):
            return None
        start = self.positions(row="first_row + layout.own_row", column="first_column + layout.own_column")
        steps = self.positions(row="row - layout.own_row", column="column - layout.own_column")
        by_rows, by_columns = offsets
        element = f"&{access.name}_start[{steps.text(by_rows + by_columns)}]"
        if by_rows.names - {self.rows.group.symbol}:
            row = f"{use('kept')}(&{access.name}_start[{steps.text(by_rows)}])"
            element = f"{row} + {steps.integer(by_columns).text.within(PRODUCT)}"
        return Strided(start.address(access), element)

    def strided_operand(self, operand: Operand) -> Strided | None:
        """`NAME_share` places the thread's first access of a k-tile."""
        if operand.is_computed:
            return None
        name, outer, k = operand.access.name, operand.side.group, self.variant.ring_side.group
        accesses = [_within_expert(own.access) for _, own in self.in_each_part(operand)]
        if not all(offsets := [_offsets(each, outer, k) for each in accesses]):
            return self._in_steps_along_k(accesses, outer) if len(accesses) > 1 else None
        own, own_k = (f"{name}_share.row", f"{name}_share.column")[:: 1 if operand.is_k_major else -1]
        start = self.positions(**{outer.role: f"first_{outer.role} + {own}", "k": own_k})
        steps = self.positions(**{outer.role: f"{outer.role} - {own}", "k": f"k - {own_k}"})
        step = self.picked(steps.text(across + along) for across, along in offsets)
        element = f"{use('kept')}(&{name}_start[{self._k_tile(accesses)}]) + ({step})"
        return Strided(self.picked(map(start.address, accesses)), element)

    def row_pointers(self, operand: Operand) -> RowPointers | None:
        """For one that has no even steps, if cp.async moves it and a thread has few rows."""
        variant, access = self.variant, operand.access
        accesses = variant.shape.k // access.width  # Of a row.
        has_few = accesses <= variant.threads and accesses * operand.side.tile <= MOST_POINTERS * variant.threads
        is_copied = operand.is_k_major and access.width * access.dtype.bytes >= LEAST_COPY_BYTES
        is_copied &= variant.unroll or operand.side.group.is_sorted or bool(access.element.data)
        if (
            not (has_few and is_copied)
            or operand.is_computed
            or self.whole is not self
            or self.strided_operand(operand)
        ):
            return None
        extents = {name: n for group in variant.tiling.groups for name, n in group.axes}
        extents |= {EXPERT: variant.tiling.routing.experts} if isinstance(variant.tiling, RoutedTiling) else {}
        return row_pointers(access, operand.side.group, variant.tiling, Ranges(extents, self._kernel.size_bounds))

    def at_k(self, variable: str) -> Integers:
        scope, side = self.positions(), self.variant.ring_side
        scope.define(side.group.symbol, Text(variable), self.reach(side))
        return scope

    def tests(self, margins: Iterable[Poly]) -> list[str]:
        return [f"{self.in_tile().text(margin)} >= 0" for margin in margins]

    def _in_steps_along_k(self, accesses: list[Access], outer: Group) -> Strided:
        """With no start: each of a thread's accesses has its own, so that the main loop need not ask for the part."""
        at = self.positions(**{outer.role: f"first_{outer.role} + {outer.role}", "k": "k"})
        return Strided("", f"{use('kept')}({self.picked(map(at.address, accesses))}) + {self._k_tile(accesses)}")

    def _k_tile(self, accesses: list[Access]) -> str:
        k = self.variant.ring_side.group
        return self.picked(self.positions(k="first_k").text(_offsets(each, k)[0]) for each in accesses)

    @staticmethod
    def all_of(tests: list[str]) -> str:
        """With no branch: on many unrolled ones, nvcc can take many minutes."""
        return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)

    @staticmethod
    def uncut(access: Access) -> Access:
        """For a k-tile that is not the last."""
        return replace(access, is_cut=uncut(access.element) is not access.element)


def _within_expert(access: Access) -> Access:
    """Without the test that a tile's expert exists."""
    return replace(access, mask=tuple(each for each in access.mask if not is_of_expert(each)))


def _offsets(access: Access, *groups: Group) -> list[Poly]:
    """What a position along each group adds; or nothing, unless the access is unmasked and moves evenly along all."""
    if any(each.is_sorted and access.varies_with(each) for each in groups):
        return []
    found = [Poly.of(each.symbol) * step for each in groups if (step := access.offset.stride(each.symbol)) is not None]
    is_plain = not (access.mask or access.offset.data or access.element.tensor.is_packed)
    return found if len(found) == len(groups) and is_plain else []


code_for.register(GemmVariant, GemmCode)
