"""Shares a reduction's terms among blocks. Each stores a partial result, and a second launch combines those."""

from dataclasses import replace
from typing import NamedTuple

from kernwright.ir.dtypes import BOOL
from kernwright.ir.expr import Axis, Call, Const, Reduce
from kernwright.ir.poly import ONE, Poly, apply, ceil_div
from kernwright.kernels.reduce.operands import Operands
from kernwright.kernels.reduce.shapes import Job, Shape
from kernwright.kernels.reduce.variant import Pass
from kernwright.plan.request import Request
from kernwright.plan.steps import Step
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.work import Work
from kernwright.plan.workspace import Buffer
from kernwright.tiles.partials import in_partials

_LEAST_BLOCKS = 4  # For each SM, with no split,
_SPLIT_BLOCKS = 16  # and with one.
LEAST_TERMS = 1024
FOLD_ROOM = 4  # A fold's workspace serves this many times its typical results.
_LEAST_SHARE_BYTES = 64 * 1024
_LEAST_SHARE_TERMS = 128  # So that the partial results are few beside the input.
_LEAST_FOLDED_SHARE = 12 * 1024, 48  # In bytes and terms. A fold takes a second launch anyway.


class Split(NamedTuple):
    work: Work  # The first launch's.
    tiling: Tiling
    after: tuple[Step, ...] = ()
    scratch: tuple[Buffer, ...] = ()


def most_split_results(job: Job, block_results: int) -> int:
    """More fill the chip with no split. This bounds the workspace."""
    return (_LEAST_BLOCKS * job.sms - 1) * block_results


def is_worth_splitting(operands: Operands, shape: Shape, terms: int) -> bool:
    return operands.streamed_passes == 1 and terms >= LEAST_TERMS and most_splits(operands.job, shape, terms) > 2


def most_splits(job: Job, shape: Shape, terms: int, is_folded: bool = False) -> int:
    vectors = -(-terms // job.vec_size) if job.along_terms else terms
    block_bytes = vectors * min(shape.rows, job.result_vectors) * max(job.streamed_bytes, job.vec_size)
    least_bytes, least_terms = _LEAST_FOLDED_SHARE if is_folded else (_LEAST_SHARE_BYTES, _LEAST_SHARE_TERMS)
    # Under LEAST_TERMS, the partial results are not split again.
    return min(block_bytes // least_bytes, terms // least_terms, LEAST_TERMS - 1)


def split(request: Request, operands: Operands, shape: Shape, tiling: Tiling, folded: tuple[Axis, ...] = ()) -> Split:
    """A launch has as many shares as fill the chip, or one for each tile of terms if those are fewer.

    The second launch also reduces over the results' `folded` axes.
    """
    job, (side,), bounds = operands.job, tiling.sides, request.kernel.size_bounds
    most_results = most_split_results(job, side.span)
    most_results = max(most_results, FOLD_ROOM * request.typical(side.group.extent) * bool(folded))
    request.assumptions.cap(side.group.extent, most_results)
    filling = Poly.of(_SPLIT_BLOCKS * job.sms - 1) // apply("max", side.blocks, ONE) + 1
    splits = most_splits(job, shape, operands.terms.extent.bounds(bounds)[1], bool(folded))
    splits = max(min(splits, filling.bounds(bounds)[1]), 1)
    count = ceil_div(operands.terms.extent, operands.tile_terms(shape))
    count = apply("min", count if filling.constant else apply("min", count, filling), Poly.of(splits))
    share = Axis(request.fresh_name("share"), count)
    most = min(splits * most_results, _SPLIT_BLOCKS * job.sms * side.span + most_results)
    reason = "the results are too few to fill the chip, so blocks share out their terms"
    reason = "for wide accesses, each result is reduced in several columns" if folded else reason
    reduction, axes, (only,) = operands.reduction, (share, *side.group.axes), operands.reducing_passes(is_held=False)
    results = tuple(axis for axis in reduction.results if axis not in folded)
    work = replace(reduction.work, axes=results, stores=tuple(reduction.result_stores))

    def adjusted(totals: dict[Reduce, Reduce]) -> dict[Reduce, Reduce]:
        return _rescaled(only, {node: total.over((share, *folded)) for node, total in totals.items()})

    first, after, scratch = in_partials(request, work, work.reductions, axes, reason, most, adjusted)
    if beside := reduction.term_stores:
        first = replace(first, axes=(*axes, *reduction.terms), stores=(*first.stores, *beside))
    sides = Side(Group("share", (share,)), 1), side
    launch_splits = None if filling.constant or splits == 1 else count
    return Split(first, replace(tiling, sides=sides, splits=splits, launch_splits=launch_splits), after, scratch)


def _rescaled(first: Pass, totals: dict[Reduce, Reduce]) -> dict[Reduce, Reduce]:
    """A share's sum of powers is relative to its own largest term, and means nothing if that is -inf."""
    for node in first.rescaled:
        top, total, real = totals[first.largest], totals[node], node.dtype
        is_void = Call(BOOL, "==", (top.value, top.identity))
        power = Call(real, "exp", (Call(real, "-", (top.value, top)),))
        term = Call(real, "*", (Call(real, "where", (is_void, Const(real, 0.0), total.value)), power))
        totals = totals | {node: total.over(total.axes, term)}
    return totals
