"""What the portable kernel and Hopper's have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, TypeVar

from kernwright.ir.dtypes import I32, DType
from kernwright.ir.expr import Reduce
from kernwright.ir.products import Mma
from kernwright.ir.tensor import Sizes
from kernwright.kernels.gemm import scales, splitting
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.kernels.gemm.operands import Packing
from kernwright.plan.computed import is_computed
from kernwright.plan.request import Request
from kernwright.plan.steps import Effort, Pins, Variant
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Transfers
from kernwright.plan.work import Work
from kernwright.tiles.routes import Route
from kernwright.tiles.scales import Scaling
from kernwright.tiles.search import Choice, Search
from kernwright.tiles.shapes import Layout, Shape
from kernwright.tiles.tensor_maps import TensorMap

_SWIZZLE_ROWS = 8


class Operand(NamedTuple):
    access: Access
    side: Side  # Rows or columns.
    is_k_major: bool
    wanted: DType
    is_gathered: bool  # Whether ldmatrix cannot load it.

    @property
    def is_computed(self) -> bool:
        return is_computed(self.access.element)

    @property
    def is_a(self) -> bool:
        return self.side.group.role == "row"


class Accumulators(NamedTuple):
    """One product's."""

    node: Reduce
    name: str
    a: Operand
    b: Operand
    first: Access | None = None  # The addend that they start as.


class StoreLimit(NamedTuple):
    """What one part of a launch imposes on the others' epilogues."""

    vec_size: int
    is_staged: bool


@dataclass(frozen=True, kw_only=True)
class GemmVariant(Variant):
    shape: Shape
    mma: Mma
    operands: tuple[Operand, ...]
    accumulators: tuple[Accumulators, ...]
    accumulator_dtype: DType
    period: int  # If not 0, the K after which the instruction's accumulators are promoted to wider or more exact ones.
    route: Route
    chunk_rows: int  # For how many of its rows a lane loads the epilogue's operands at once.
    prefetched: tuple[Access, ...]  # Operands of the epilogue that L2 is asked for ahead of their use,
    early: tuple[Access, ...] = ()  # and those that are loaded into registers before the main loop.
    bulk_loads: tuple[tuple[Access, TensorMap], ...] = ()
    bulk_stores: tuple[tuple[Access, TensorMap], ...] = ()
    scaling: Scaling | None = None
    second: "GemmVariant | None" = None  # The same, but with the K and the operands of a product that is added.

    @property
    def main_loop(self) -> Hashable:
        """What parts of one launch must have in common, beyond their schedule."""
        loads = ((a.dtype, a.width, a.is_cut, side.group.role, *how) for a, side, *how in self.operands)
        pairs = ((self.operands.index(each.a), self.operands.index(each.b)) for each in self.accumulators)
        scaled = self.scaling and self.scaling.form(self.shape.warp_rows, self.shape.warp_columns)
        return self.mma, self.accumulator_dtype, self.period, scaled, *loads, *pairs

    @property
    def further_terms(self) -> tuple[Side, ...]:
        return (self.second.ring_side,) if self.second else ()

    @property
    def transfers(self) -> list[str]:
        every = (*(self.parts or [self]), self.second)
        return [*dict.fromkeys(x for each in every if isinstance(each, GemmVariant) for x in each.own_transfers)]

    @property
    def own_transfers(self) -> list[str]:
        return super().transfers

    @property
    def multiplier(self) -> Mma:
        return self.mma

    @property
    def cluster_shares(self) -> dict[Group, int]:
        counts = self.shape.cluster_rows, self.shape.cluster_columns, self.shape.cluster_splits
        return dict(zip(self.tiling.groups[-3:], counts, strict=True))

    @property
    def outputs_per_thread(self) -> float:
        """For a thread that has an epilogue."""
        return self.shape.warp_rows * self.shape.warp_columns / 32

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        rows, columns = (side.span for side in self.tiling.sides[-2:])
        copies = (rows + columns) / min(access.width for access in self.staged)
        for_each_k = rows * columns * 1e-9 + copies * 3e-7 + sum(self.lengths(sizes)) * 4e-8
        terms = sum(each.tiling.terms_at(sizes) for each in (self, self.second) if each)
        return Effort(super().effort(work, sizes).own + terms * for_each_k)


_Gemm = TypeVar("_Gemm", bound=GemmVariant)


class Planner(ABC):
    """Ranks one kernel's schedules, and makes the best into a variant."""

    most_candidates: ClassVar[int]

    def __init__(self, request: Request, packing: Packing, search: Search) -> None:
        self._request, self._packing, self._contraction, self._pins = request, packing, packing.contraction, search.pins
        self._ranked, self.like, self._costs = search.ranked, search.like, search.costs
        self.search, self.packs = search, bool(packing.works)
        self._names: set[str] = set()  # Those of the launch's accesses.
        self._limit: StoreLimit | None = None

    @cached_property
    def choices(self) -> list[Choice]:
        return self._ranked()

    @abstractmethod
    def plan(self) -> GemmVariant: ...

    @abstractmethod
    def for_part(self, contraction: Contraction) -> "Planner":
        """One for the same kernel, with the operands the same way round."""

    def plan_part(self, choice: Choice, names: set[str], limit: StoreLimit | None) -> GemmVariant:
        """It adds to the `names` that earlier parts have taken."""
        self._request = replace(self._request, reserved=frozenset(names))
        self.choices, self._names, self._limit = [choice], names, limit
        return self.plan()

    def _transfers(self, work: Work, tiling: Tiling) -> Transfers:
        return Transfers(work, self._request.kernel, tiling.groups, self._request.assumptions, self._names)

    @property
    def microseconds(self) -> float:
        return self.choices[0].microseconds + self._packing.microseconds

    def candidates(self) -> list[Pins]:
        return list(map(self._pins, self.choices[: self.most_candidates]))

    def _commit(self) -> tuple[DType, splitting.Split, Tiling]:
        """Assumes what the best choice needs. Gives its accumulators' dtype, its split of K and its tiling."""
        request, contraction, (_, shape, _, splits, *_) = self._request, self._contraction, self.choices[0]
        if in_32_bits := contraction.fits_32_bits(request):
            request.assumptions.cap(contraction.terms, contraction.longest_in_32_bits)
        split = splitting.split(request, contraction, splits)
        rows = Side(contraction.rows, shape.rows, shape.cluster_rows)
        columns = Side(contraction.columns, shape.columns, shape.cluster_columns)
        is_swizzled = contraction.typical.rows > _SWIZZLE_ROWS * rows.span or rows.group.extent.constant is None
        sides = (*split.sides, Side(contraction.batch, 1), rows, columns)
        k = Side(contraction.k, shape.k * shape.cluster_splits)  # An iteration of a cluster.
        tiling = Tiling(sides, k, splits, _SWIZZLE_ROWS if is_swizzled else 1)
        return I32 if in_32_bits else contraction.products[0].node.dtype, split, tiling

    def _tile_reason(self, how: str) -> str:
        why = self._request.why("tile", f"the quickest by the cost model, on {self._request.target.sms} SMs")
        return f"tile {'x'.join(map(str, self._pins(self.choices[0])['tile']))} {how}: {why}"

    def _common_fields(
        self, split: splitting.Split, tiling: Tiling, accesses: Mapping[Layout, Access], firsts: Mapping[Reduce, Access]
    ) -> dict[str, Any]:
        """A variant's operands and accumulators, and the launches around it."""
        contraction, packing = self._contraction, self._packing
        return _product_fields(contraction, tiling, accesses, firsts) | {
            "shape": self.choices[0].shape,
            "costs": partial(self._costs, self.choices[0]),
            "work": contraction.with_second(split.work),
            "before": packing.steps(self._request),
            "after": split.after,
            "scratch": packing.scratch + split.scratch,
            "mma": contraction.mma,
            "scaling": scales.scaling(contraction),
        }

    def _with_second(
        self, variant: _Gemm, layouts: Sequence[Layout], access: Callable[[Transfers, Layout], Access], **own: Any
    ) -> _Gemm:
        """`layouts` are those of the second product, and `own` the other fields in which it differs."""
        if not (second := self._contraction.second):
            return variant
        tiling = replace(variant.tiling, reduced=variant.ring_side._replace(group=second.k))
        transfers = self._transfers(second.work, tiling)
        fields = _product_fields(second, tiling, {each: access(transfers, each) for each in layouts}, {})
        return replace(variant, second=replace(variant, **fields, **own))


def _product_fields(
    contraction: Contraction, tiling: Tiling, accesses: Mapping[Layout, Access], firsts: Mapping[Reduce, Access]
) -> dict[str, Any]:
    rows, columns, count = contraction.rows, contraction.columns, len(contraction.products)
    operands = {
        (each.element, each.outer): Operand(
            access, tiling.sides[each.own(-2, -1)], each.is_k_major, each.wanted,
            is_gathered=not each.is_as_wanted or each.wanted.bytes == 8,
        )
        for each, access in accesses.items()
    }  # fmt: skip
    return {
        "tiling": tiling,
        "staged": tuple(accesses.values()),
        "operands": tuple(operands.values()),
        "accumulators": tuple(
            Accumulators(
                node, f"acc{n if count > 1 else ''}", operands[a, rows], operands[b, columns], firsts.get(node)
            )
            for n, (node, a, b) in enumerate(contraction.products, 1)
        ),
    }
