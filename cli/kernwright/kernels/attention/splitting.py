"""Blocks share a row's live keys, and store partial results. Further launches merge those in order."""

from dataclasses import replace
from typing import NamedTuple

from kernwright.ir.dtypes import BOOL, F32
from kernwright.ir.expr import Axis, Call, Const, Expr, Reduce, temporary_element
from kernwright.ir.poly import ONE, Poly, apply, ceil_div
from kernwright.ir.reducers import MAX, SUM
from kernwright.kernels.attention.problem import Problem
from kernwright.plan.attention import MASKED, Softmax
from kernwright.plan.request import Request
from kernwright.plan.steps import Step
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.work import Store, Work, free_axes
from kernwright.plan.workspace import Buffer

MOST_SHARES = 64
_REASON = "several blocks share each row's keys"


class Split(NamedTuple):
    work: Work  # The first launch's.
    tiling: Tiling
    after: tuple[Step, ...] = ()
    scratch: tuple[Buffer, ...] = ()


def filling(problem: Problem, rows: int, keys: int, slots: int) -> Poly:
    """The shares with which a launch has up to `slots` blocks, of at least two tiles each if the keys are all live."""
    blocks = problem.batch.extent * ceil_div(problem.rows.extent, rows)
    count = apply("min", Poly.of(slots) // apply("max", blocks, ONE), problem.mean_keys // (2 * keys))
    return apply("min", apply("max", count, ONE), Poly.of(MOST_SHARES))


def split(request: Request, problem: Problem, tiling: Tiling, count: Poly, most_rows: int | None) -> Split:
    """The shares of a launch have at most `most_rows` rows between them, if that is given."""
    work, attention, share = problem.work, problem.attention, Axis(request.fresh_name("share"), count)
    by_row = tuple(axis for axis in work.axes if axis not in attention.columns)
    parts = {
        "row_max": (attention.softmax.row_max, by_row, 1),
        "total": (attention.softmax.total, by_row, 1),
        "weighted": (attention.weighted, work.axes, problem.value_width),
    }
    stores, scratch = list[Store](), list[Buffer]()
    for name, (node, axes, width) in parts.items():
        element = temporary_element(request.fresh_name(f"partial_{name}"), F32, (share, *axes))
        stores.append(Store(element, node))
        scratch.append(Buffer(element.tensor, _REASON, work.place, most_rows and most_rows * width))

    merged = work.replaced(_merged(stores, share, attention.softmax))
    shapes = {free_axes(store.element, work.axes): None for store in merged.stores}
    after = tuple(
        request.plan_step(Work(axes, tuple(x for x in merged.stores if free_axes(x[0], work.axes) == axes), work.place))
        for axes in shapes
    )
    is_fixed = count.constant is not None
    tiling = replace(
        tiling,
        sides=(Side(Group("share", (share,)), 1), *tiling.sides),
        splits=count.constant or MOST_SHARES,
        launch_splits=None if is_fixed else count,
    )
    return Split(Work((share, *work.axes), tuple(stores), work.place), tiling, after, tuple(scratch))


def _merged(partials: list[Store], share: Axis, softmax: Softmax) -> dict[Expr, Expr]:
    """Each share's sums are in units of its own maximum, which is -inf if it had no live key."""
    (maxima, row_max), *sums = partials
    highest = Reduce(F32, maxima, MAX, (share,))
    base = Call(F32, "where", (Call(BOOL, "==", (highest, MASKED)), Const(F32, 0.0), highest))
    power = softmax.power(maxima, base)
    return {row_max: highest} | {node: Reduce(F32, Call(F32, "*", (own, power)), SUM, (share,)) for own, node in sums}
