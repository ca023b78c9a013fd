"""The best terms of each row, in order, with whatever is computed from them within that row.

A warp ranks a short row in registers. A block streams a longer one past a threshold, and sorts the few terms that beat
it. Where the rows are too few to fill the chip, blocks share them out, and a second launch ranks the best of each.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from typing import NamedTuple

from kernwright.ir.dtypes import I32, I64, DType
from kernwright.ir.expr import Axis, Call, Expr, Read, Reduce, bare, read, rewrite
from kernwright.ir.ordered import indexed_reduction
from kernwright.ir.poly import ONE, Poly, apply, ceil_div
from kernwright.ir.reducers import ARGTOPK
from kernwright.ir.targets import WARP, Target
from kernwright.ir.tensor import Sizes, Tensor, temporary
from kernwright.kernels.ordered.rows import RowsVariant, choose_vec_size, operands, vector_bytes
from kernwright.plan.costs import Costs, Limit
from kernwright.plan.ordered import Ranking, running_terms
from kernwright.plan.reductions import MARK
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Effort, Step
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Epilogue, Transfers
from kernwright.plan.work import Store, Work
from kernwright.plan.workspace import Buffer
from kernwright.tiles import rates
from kernwright.tiles.costs import in_microseconds
from kernwright.tiles.registers import blocks_if_heavy
from kernwright.tiles.rows import RowThreads

_THREADS = 256
_WARP_ROWS = 4  # In a block, where each has one warp.
_THREAD_TERMS = 16
_MOST_WARP_STEPS = 256  # A lane's terms, times the ranks for which it looks through them.
_SHARED_BYTES = 48 * 1024
_PICK_INSTRUCTIONS = 12  # For each thread: to rank one term, or to exchange two.
_SORTS = 3
_BUSY_BLOCKS = 4  # For each SM.
_MOST_MERGED = _THREADS * _THREAD_TERMS  # So that the second launch has one tile, unless the rows are very long.


@dataclass(frozen=True, kw_only=True)
class RankingVariant(RowsVariant):
    template = "ordered/ranking.cu.j2"

    ranking: Ranking
    is_by_warp: bool
    candidates: tuple[Read, ...] = ()  # Where it leaves their keys and their places, if a later launch ranks those.

    @property
    def keeps(self) -> int:
        return _keeps(self.ranking)

    @property
    def key(self) -> DType:
        return _key(self.ranking)

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        tiles = -(-max(self.tiling.terms_at(sizes), 1) // self.terms.tile)
        own, _ = self.effort_on(self.row.rows * tiles * self.terms.tile, work, 2e-9)
        sorts = 0 if self.is_by_warp else 1 + tiles.bit_length()
        return Effort(own + sorts * max(self.threads, self.keeps) * 2e-5, sorts * 0.03)


def _keeps(ranking: Ranking) -> int:
    """The most candidates that a block carries from one tile to the next without sorting them."""
    return ranking.rank_count * 3 // 2 + WARP


def _key(ranking: Ranking) -> DType:
    return I32 if ranking.term_and_place[0].dtype.bytes == 4 else I64


class _Shape(NamedTuple):
    row: RowThreads
    vectors: int  # A thread's, in a tile.
    is_by_warp: bool


def plan_ranking(request: Request, ranking: Ranking) -> RankingVariant:
    return _Planner(request, ranking).plan()


class _Planner:
    def __init__(self, request: Request, ranking: Ranking) -> None:
        self._request, self._ranking, self._ranks = request, ranking, ranking.rank_count
        self._results, self._terms = Group("result", ranking.results), Group("term", (ranking.terms,))
        self._rows, self._count = request.typical(self._results.extent), request.typical(self._terms.extent)
        self._candidate_bytes = 2 * _key(ranking).bytes
        transfers = Transfers(request.work, request.kernel, [self._results, self._terms], request.assumptions)
        nodes = operands([ranking.term], self._terms)
        most = min(_THREAD_TERMS * 8 // self._candidate_bytes, power_of_two_above(-(-self._count // WARP)))
        self._vec_size = choose_vec_size(request, transfers, nodes, self._terms, most)
        self._loads = tuple(transfers.access(node, self._terms, self._vec_size) for node in nodes)

    def plan(self) -> RankingVariant:
        if shape := self._by_warp():
            return self._variant(shape)
        request, shape, busy = self._request, self._by_block(), _BUSY_BLOCKS * self._request.target.sms
        most = max(_MOST_MERGED // self._ranks, isqrt(self._count // self._ranks))
        shares = min(-(-busy // self._rows), most, self._count // (4 * self._ranks))
        tiles, most_rows = -(-self._count // self._tile(shape)), min(4 * self._rows, busy)
        if shares < 2 or tiles <= 2 or not (request.may_split and self._cap(self._results.extent, most_rows)):
            return self._variant(shape)
        if 2 * tiles <= shares + 1 and shape.vectors % 2 == 0:  # Shorter tiles reach more SMs.
            shape = shape._replace(vectors=shape.vectors // 2)
        return self._shared_out(self._variant(shape), shares, most_rows)

    def _cap(self, value: Poly, most: int) -> bool:
        """Takes the value to be at most so much, if it may."""
        request = self._request
        is_proven = value.bounds(request.kernel.size_bounds)[1] <= most
        if may := is_proven or (request.may_split and request.assumptions.can_cap(value, most)):
            request.assumptions.cap(value, most)
        return may

    def _tile(self, shape: _Shape) -> int:
        return shape.row.per_row * shape.vectors * self._vec_size

    def _shared_bytes(self, shape: _Shape) -> int:
        """The places or the list of candidates, and any running sums."""
        sums = 8 * running_terms(self._request.work)
        if shape.is_by_warp:
            return shape.row.rows * (4 * self._ranks + sums)
        return (_keeps(self._ranking) + self._tile(shape) + 1) * self._candidate_bytes + sums

    def _by_warp(self) -> _Shape | None:
        threads = self._request.threads(WARP * min(_WARP_ROWS, power_of_two_above(self._rows)))
        shape = _Shape(RowThreads(threads, WARP, True), -(-self._count // (WARP * self._vec_size)), is_by_warp=True)
        terms = shape.vectors * self._vec_size
        is_short = terms <= 2 * _THREAD_TERMS and terms * self._ranks <= _MOST_WARP_STEPS
        fits = is_short and self._shared_bytes(shape) <= _SHARED_BYTES
        return shape if fits and self._cap(self._terms.extent, self._tile(shape)) else None

    def _by_block(self) -> _Shape:
        wanted = power_of_two_above(max(self._count // 8, 2 * self._ranks, WARP))
        threads = self._request.threads(min(wanted, _THREADS))
        most = min(_THREAD_TERMS // self._vec_size, -(-self._count // (threads * self._vec_size)))
        rows = (RowThreads(threads >> n, threads >> n, True) for n in range((threads // WARP).bit_length()))
        shapes = (_Shape(row, vectors, is_by_warp=False) for row in rows for vectors in range(most, 0, -1))
        shape = next(each for each in shapes if self._shared_bytes(each) <= _SHARED_BYTES)
        if shape.row.threads < threads and "threads" in self._request.pins:
            raise self._request.refuse("threads", "their terms would not fit in shared memory", shape.row.threads)
        return shape

    def _variant(self, shape: _Shape) -> RankingVariant:
        """One launch, in which a warp or a block has a whole row."""
        row, vectors, is_by_warp = shape
        results, terms = Side(self._results, row.rows), Side(self._terms, self._tile(shape))
        held = vectors * (vector_bytes(self._loads, self._vec_size) + self._vec_size * self._candidate_bytes)
        how = "a warp picks them one by one" if is_by_warp else "a block sorts only the terms that beat a threshold"
        return RankingVariant(
            tiling=Tiling((results, Side(Group("rank", self._ranking.ranks), self._ranks)), reduced=terms),
            threads=row.threads,
            blocks_per_sm=blocks_if_heavy(row.threads, 32 + held // 4),
            result_bytes=self._shared_bytes(shape),
            costs=partial(self._costs, shape),
            epilogue=Epilogue(self._vec_size, self._loads, ()),
            row=row,
            vectors=vectors,
            results=results,
            terms=terms,
            ranking=self._ranking,
            is_by_warp=is_by_warp,
            pins={"threads": row.threads},
            reasons=(
                f"the best {self._ranks} along {self._ranking.terms.name.rstrip(MARK)}, in vectors of"
                f" {self._vec_size}: {how}",
                f"{row.threads} threads: {self._request.why('threads', 'enough loads in flight to cover latency')}",
            ),
        )

    def _costs(self, shape: _Shape, target: Target) -> Costs:
        """With the sorts that random data take."""
        card, threads, listed = rates.of(target), shape.row.threads, 2 * self._ranks
        terms, loaded = shape.vectors * self._vec_size, shape.vectors * vector_bytes(self._loads, self._vec_size)
        if shape.is_by_warp:
            once = self._ranks * (_PICK_INSTRUCTIONS + 4 * terms)
        elif listed <= threads:
            once = _SORTS * 4 * listed
        else:
            once = _SORTS * _PICK_INSTRUCTIONS * listed.bit_length() ** 2 * listed // (4 * threads)
        once, share = once + terms * _PICK_INSTRUCTIONS, threads / rates.LANES
        tile = max(threads * loaded / card.sm_bytes, 4 * terms * share)
        slots = target.sms * max(target.resident_blocks(threads, self._shared_bytes(shape)), 1)
        waits = Limit(slots, card.latency + rates.DEPENDENT_CYCLES * once, max(card.latency, tile))
        return in_microseconds(target, 0, (Limit(target.sms, once * share, tile), waits))

    def _shared_out(self, whole: RankingVariant, shares: int, most_rows: int) -> RankingVariant:
        """Blocks take the tiles of a row in turn."""
        request, ranking, ranks, place = self._request, self._ranking, self._ranks, self._request.work.place
        tiles = ceil_div(self._terms.extent, whole.terms.tile)
        share = Axis(request.fresh_name("share"), apply("min", apply("max", tiles, ONE), Poly.of(shares)))
        rank = ranking.ranks[0] if ranking.ranks else Axis(request.fresh_name("rank"), ONE)
        merged = Axis(request.fresh_name("candidate") + MARK, share.extent * ranks)
        shape = tuple(extent for _, extent in (*ranking.results, merged))
        keys = temporary(request.fresh_name(f"best_keys_{whole.key}"), whole.key, shape)
        tensors = keys, temporary(request.fresh_name("best_places"), I32, shape)
        own = *bare(ranking.results), Poly.of(share.name) * ranks + Poly.of(rank.name)
        elements = tuple(read(each, own) for each in tensors)
        found = indexed_reduction(ARGTOPK, ranking.term, ranking.terms, rank.name)
        reason = "the rows are too few to fill the chip, so blocks share out their terms"
        sides = whole.results, Side(Group("share", (share,)), 1), Side(Group("rank", (rank,)), ranks)
        return replace(
            whole,
            tiling=Tiling(sides, reduced=whole.terms, splits=shares),
            work=Work((*ranking.results, share, rank), tuple(Store(each, found) for each in elements), place),
            candidates=elements,
            after=(self._finish(merged, tensors),),
            scratch=tuple(Buffer(each, reason, place, most_rows * shares * ranks) for each in tensors),
            reasons=(*whole.reasons, f"up to {shares} blocks share each row, and a second launch ranks their best"),
        )

    def _finish(self, merged: Axis, tensors: tuple[Tensor, ...]) -> Step:
        """The whole step, but that it ranks the shares' candidates."""
        candidate = Call(
            I64, "with place", tuple(read(each, bare((*self._ranking.results, merged))) for each in tensors)
        )

        def among_candidates(node: Expr) -> Expr:
            if not (isinstance(node, Reduce) and node.reducer is ARGTOPK):
                return node
            return node.over((merged,), Call(I64, "term for", (candidate, node.value.operands[1])))

        work = self._request.work.with_values(lambda value: rewrite(value, among_candidates))
        request = replace(self._request, work=work, pins={}, may_split=False)
        return Step("pipeline", work, (plan_ranking(request, replace(self._ranking, terms=merged, term=candidate)),))
