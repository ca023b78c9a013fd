"""What the portable kernel and Hopper's have in common."""

from dataclasses import dataclass, replace
from typing import Any

from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Const
from kernwright.ir.poly import Poly, ceil_div
from kernwright.ir.products import Mma, mma_for
from kernwright.ir.substitution import replaced
from kernwright.ir.tensor import Sizes
from kernwright.kernels.attention.problem import Problem
from kernwright.plan.gathers import loaded
from kernwright.plan.request import Request
from kernwright.plan.steps import Effort, Variant
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.plan.work import Work, free_axes

_SHARED_L2_BYTES = 24 * 2**20  # For the keys and values of the blocks that run together.
_MOST_SWIZZLE = 64


@dataclass(frozen=True)
class AttentionTiling(Tiling):
    """Its last sides are the columns, which a block has all of, the batch and the rows."""

    is_reversed: bool = False  # Whether the first blocks take the last rows.

    def starts(self, block: Any, sizes: Sizes) -> list[Any]:
        *others, first_row = super().starts(block, sizes)
        rows = self.sides[-1]
        return [*others, (rows.blocks.evaluate(sizes) - 1) * rows.span - first_row if self.is_reversed else first_row]


class WholeSide(Side):
    """One that a block has all of, whatever the sizes."""

    @property
    def blocks(self) -> Poly:
        return Poly.of(1)


def tiling_of(request: Request, problem: Problem, rows: int, keys: int) -> AttentionTiling:
    """The longest rows start first, in as much of the batch at a time as L2 holds the keys and values of."""
    swizzle, is_reversed = 1, problem.ends_with_longest and (problem.rows.extent.constant or rows + 1) > rows
    if is_reversed:
        each = problem.head_width * problem.key.dtype.bytes + problem.value_width * problem.value.dtype.bytes
        fitting = _SHARED_L2_BYTES // (each * request.typical(problem.keys.extent))
        swizzle = min(1 << max(fitting.bit_length() - 1, 0), _MOST_SWIZZLE)
    sides = WholeSide(problem.columns, problem.value_width), Side(problem.batch, 1), Side(problem.rows, rows)
    return AttentionTiling(sides, Side(problem.keys, keys), swizzle=swizzle, is_reversed=is_reversed)


@dataclass(frozen=True, kw_only=True)
class AttentionVariant(Variant):
    """`staged` has the queries, the keys and the values. `epilogue` has the outputs with columns."""

    problem: Problem
    score_loads: tuple[Access, ...]  # In pairs along the keys.
    row_epilogue: Epilogue  # The outputs with one element for each row.

    @property
    def columns(self) -> Side:
        return self.tiling.sides[-3]

    @property
    def rows(self) -> Side:
        return self.tiling.sides[-1]

    @property
    def keys(self) -> Side:
        return self.ring_side

    @property
    def tile_label(self) -> str:
        _, *others = super().tile_label.split(", ")
        return ", ".join([f"{self.rows.tile}x{self.keys.tile}", *others])

    @property
    def multiplier(self) -> Mma:
        return mma_for(self.problem.query.dtype, self.problem.key.dtype, F32, "f32")

    @property
    def transfers(self) -> list[str]:
        return [*super().transfers, *map(str, (*self.score_loads, *self.row_epilogue.accesses))]

    @property
    def mean_iterations(self) -> Poly:
        return mean_tiles(self.problem, self.keys.tile * self.cluster, self.tiling)

    @property
    def live_bytes(self) -> Poly:
        return self.problem.live_bytes(self.work or self.problem.work)

    def telling_blocks(self, sizes: Sizes) -> list[int]:
        """One with rows from the middle, where a window has both its edges."""
        count, along = self.tiling.blocks.evaluate(sizes), self.rows.blocks.evaluate(sizes)
        together = min(self.tiling.swizzle, count // max(along, 1))
        return [along // 2 * together] if self.problem.bounded_rows and count else []

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        problem, (*_, rows) = self.problem, self.lengths(sizes)
        keys = min(problem.most_keys(sizes) + 2 * self.keys.tile, problem.keys.extent.evaluate(sizes))
        keys /= self.tiling.launch_splits.evaluate(sizes) if self.tiling.launch_splits else self.tiling.splits
        width, narrowest = problem.head_width + problem.value_width, min(each.width for each in self.staged[1:])
        for_each_key = self.rows.span * (width * 1e-9 + 2e-7) + width / narrowest * 3e-7 + (width + 8 * rows) * 4e-8
        return Effort(
            super().effort(work, sizes).own + keys * for_each_key, keys / self.keys.tile / self.cluster * 0.02
        )


def mean_tiles(problem: Problem, keys: int, tiling: Tiling | None = None) -> Poly:
    """Those that a block visits, if it takes so many keys at a time. Each end that moves with the rows adds a part."""
    slack = keys // 2 * (bool(problem.bounded_rows) + problem.has_start)
    tiles = ceil_div(problem.mean_keys + slack, keys)
    if tiling and tiling.launch_splits:
        return (tiles + tiling.launch_splits - 1) // tiling.launch_splits
    return ceil_div(tiles, tiling.splits) if tiling else tiles


def shared_fields(
    request: Request, problem: Problem, work: Work, tiling: Tiling, names: set[str], vec_size: int = 0
) -> dict[str, Any]:
    """A variant's scores and epilogues. It adds to the accesses' `names`.

    Unless a `vec_size` is given, it is one that `WidenedLayout` has.
    """
    by_columns = tuple(store for store in work.stores if free_axes(store.element, problem.columns.axes))
    by_rows = tuple(store for store in work.stores if store not in by_columns)
    groups = (*tiling.groups, problem.head)

    def transfers(own: Work) -> Transfers:
        return Transfers(own, request.kernel, groups, request.assumptions, names)

    main = transfers(replace(work, stores=by_columns))
    if not vec_size:
        is_narrow = any(each.dtype.bytes < 4 and main.width(each, problem.columns, 4) == 4 for each, _ in by_columns)
        vec_size = 4 if is_narrow else 2
    operands = loaded([replaced(problem.score, {problem.product: Const(F32, 0.0)})], lambda node: False)
    return {
        "problem": problem,
        "tiling": tiling,
        "score_loads": tuple(transfers(work).access(node, problem.keys, 2) for node in operands),
        "epilogue": main.epilogue(problem.columns, vec_size),
        "row_epilogue": transfers(replace(work, stores=by_rows)).epilogue(Group("none", ()), 1),
    }
