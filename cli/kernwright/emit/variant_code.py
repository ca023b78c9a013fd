"""The pieces of C++ that a family's template asks for while it lays out one variant."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, singledispatch
from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic, InVector, Leaves
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.packed import could_be_in_pairs, in_pairs
from kernwright.emit.routing_code import RoutedSchedulerCode
from kernwright.emit.scheduler_code import SchedulerCode, span_name
from kernwright.emit.skeletons import Configuration
from kernwright.emit.text import SUM, Text
from kernwright.ir.bounds import bounds_of
from kernwright.ir.dtypes import BF16, E4M3, E5M2, F16, F32, I8, I64, U8
from kernwright.ir.expr import Cast, Expr
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Bounds, Poly
from kernwright.ir.tensor import Tensor
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.plan.routing import MOST_ROWS, Routing
from kernwright.plan.steps import Step, Variant
from kernwright.plan.tiling import Group, Side, flatten
from kernwright.plan.transfer import Access


class Site(NamedTuple):
    """Where a variant stands in its kernel."""

    kernel: Kernel
    step: Step
    presence: str  # A test for the images that hold the variant, unless all do.
    host: Integers  # The launcher's scope.


@singledispatch
def code_for(variant: Variant, site: Site) -> "VariantCode":
    """What a variant's template knows as `code`. A kernel whose template needs more registers a subclass."""
    return VariantCode(variant, site)


class VariantCode:
    """Its variables are `batch`, and for each tiled group `first_ROLE` and, where it is ragged, `ROLEs`."""

    def __init__(self, variant: Variant, site: Site) -> None:
        self.variant = variant
        self._kernel, self._step, self.presence, host = site
        self._scope = host.nested()
        self._scope.divisors = {}
        self.configuration = Configuration(variant)

    @cached_property
    def scheduler(self) -> SchedulerCode:
        if isinstance(self.variant.tiling, RoutedTiling):
            return RoutedSchedulerCode(self.variant.tiling, self._scope, self.configuration)
        return SchedulerCode(self.variant.tiling, self._scope, self.configuration)

    def reach(self, side: Side) -> Bounds:
        """Bounds of a position along the side, those past the edge that a last tile covers included."""
        if side.group.is_sorted:
            return 0, MOST_ROWS
        overshoot = side.span * (self.variant.stages + 1) if side.span > 1 else 0
        return 0, max(side.group.extent.bounds(self._kernel.size_bounds)[1] - 1, 0) + overshoot

    def is_ragged(self, side: Side) -> bool:
        return (
            bool(side.halo or side.least_blocks or side.group.is_sorted)
            or side.group.extent.divisor(self._kernel.size_multiples) % side.span != 0
        )

    def on_ragged(self, **conditions: str) -> str:
        """The conjunction of the conditions given for those groups that are ragged."""
        sides = [side for side in self.variant.tiling.sides if self.is_ragged(side)]
        return " && ".join(conditions[side.group.role] for side in sides)

    def is_wide(self, side: Side) -> bool:
        return not fits_int(self.reach(side))

    def extent_of(self, side: Side) -> str:
        return self.text(side.group.extent)

    def block_number(self, side: Side) -> str:
        return self.scheduler.number(side)

    span_name = staticmethod(span_name)

    def text(self, value: Poly) -> str:
        return self._scope.text(value)

    def as_int(self, value: Poly) -> str:
        """For one that the launcher has found to fit."""
        text, is_wide = self._scope.integer(value)
        return f"int({text.code})" if is_wide else text.code

    def pointer(self, tensor: Tensor) -> str:
        return self._scope.member(tensor.name)

    def positions(self, **texts: str) -> Integers:
        """A scope in which a position along each named group is the given sum."""
        scope = self.scheduler.scope.nested()
        for side in (*self.variant.tiling.sides, self.variant.tiling.reduced):
            if side and side.group.role in texts:
                place = texts[side.group.role]
                text = Text(f"routing.row({place})") if side.group.is_sorted else Text(place, SUM)
                scope.define(side.group.symbol, text, self.reach(side))
        return scope

    def expert_of(self, routing: Routing) -> tuple[list[str], list[str]]:
        """The statements, and then the value, that give the expert of `row`."""
        rows, scope = Group("row", routing.axes), self._scope.nested()
        scope.define(rows.symbol, Text("row"), (0, MOST_ROWS))
        return Arithmetic({}, scope, lambda value: flatten(value, [rows]), quick=False).values([routing.route.value])

    def stage_offset(self, count: int, stage: str = "") -> str:
        """Where, in a stage, the tiles of the first `count` staged tensors end."""
        sizes = [f"{access.name}_tile::kBytes" for access in self.variant.staged[:count]]
        return " + ".join([stage, *sizes] if stage else sizes)

    def staged_leaves(self, pattern: str, accesses: Iterable[Access] = ()) -> dict[Expr, str]:
        return {access.element: pattern.format(access.name) for access in accesses or self.variant.staged}

    def varying_loads(self, group: Group) -> list[Access]:
        return [access for access in self.variant.epilogue.loads if access.varies_with(group)]

    def arithmetic(self, scope: Integers, group: Group, own_leaves: dict[Expr, str], lane: str = "") -> list[str]:
        """The statements that compute element e of vector u of each output."""
        leaves: dict[Expr, str | InVector] = dict(own_leaves)
        for access in self.variant.epilogue.loads:
            vector = f"{access.name}_in[u]" if access.varies_with(group) else f"{access.name}_in"
            element = InVector(vector, "0" if access.is_uniform else "e")
            # Given the vector itself, a pipeline widens bf16 from whole words, which spares registers.
            leaves[access.element] = element if self._step.kind == "pipeline" else str(element)
        return self.statements_for(self.variant.epilogue.stores, scope, leaves, lane)

    def statements_for(
        self, stores: Sequence[tuple[Access, Expr]], scope: Integers, leaves: Leaves, lane: str = ""
    ) -> list[str]:
        """Those that set element e of each output's vector; and the next too, where that gives the same bits."""
        speller = self.speller(scope, leaves, lane=lane)
        arrays = [(f"{access.name}_out", value) for access, value in stores]
        may_pair = self.variant.epilogue.vec_size % 2 == 0 and not any(self._rounds_in_pairs(*x) for x in stores)
        paired = in_pairs(arrays, leaves, lambda node: speller.values([node])[1][0]) if may_pair else None
        return paired or speller.statements(self.results(stores))

    def speller(self, scope: Integers, leaves: Leaves, hastened: Collection[Expr] = (), lane: str = "") -> Arithmetic:
        groups, is_quick = self.variant.tiling.groups, self._kernel.has_narrow_outputs
        tables = {table.tensor: table.name for table in self.variant.epilogue.tables}
        return Arithmetic(leaves, scope, lambda value: flatten(value, groups), is_quick, hastened, tables, lane)

    def results(self, stores: Iterable[tuple[Access, Expr]]) -> list[tuple[str, Expr]]:
        """Element e of each output's vector, and its value."""
        return [(f"{access.name}_out[e]", self.unrounded(access, value)) for access, value in stores]

    def unrounded(self, access: Access, value: Expr) -> Expr:
        return value.operands[0] if self.held_as(access, value) != access.dtype.cuda else value

    def held_as(self, access: Access, value: Expr) -> str:
        """The type of a stored value's vector. If that is not its own, the store rounds the whole vector, in pairs."""
        dtype, source = access.dtype, value.value if isinstance(value, Cast) else value
        is_small = self._step.kind == "pipeline" and (dtype in (I8, U8) or access.element.tensor.is_packed)
        if source.dtype is F32 and (is_small or dtype in (E4M3, E5M2)):
            return "float"
        if self._rounds_in_pairs(access, value):
            return "float"
        if source.dtype is I64 and is_small and not dtype.is_float and fits_int(bounds_of(source)):
            return "int"
        return dtype.cuda

    def _rounds_in_pairs(self, access: Access, value: Expr) -> bool:
        is_narrowed = access.dtype in (F16, BF16) and isinstance(value, Cast) and value.value.dtype is F32
        is_wide = self._step.kind == "pipeline" and access.width > 1
        return is_narrowed and is_wide and not could_be_in_pairs(value)

    def blocks(self) -> str:
        return self.scheduler.blocks

    def parameters(self) -> list[str]:
        """The kernel's. Call this after laying out its body, which may ask for divisors."""
        return ["const Args args", *(f"const {use('Divisor')} {name}" for name in self._scope.divisors.values())]

    def arguments(self) -> list[str]:
        return ["args", *(f"{use('Divisor')}({self.text(value)})" for value in self._scope.divisors)]
