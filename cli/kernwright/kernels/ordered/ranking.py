"""The best terms of each row, in order, with whatever is computed from them within that row.

A warp ranks a short row in registers. A block streams a longer one past a threshold, and sorts the few terms that beat
it. Where the rows are too few to fill the chip, blocks share them out, and a second launch ranks the best of each.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import isqrt

from kernwright.ir.dtypes import I32, I64, DType
from kernwright.ir.expr import Axis, Call, Expr, Read, Reduce, position, read, rewrite
from kernwright.ir.ordered import indexed_reduction
from kernwright.ir.poly import ONE, Poly, apply, ceil_div
from kernwright.ir.reducers import ARGTOPK, CUMSUM
from kernwright.ir.targets import WARP, Target
from kernwright.ir.tensor import Sizes, temporary
from kernwright.kernels.ordered.rows import RowsVariant, choose_vec_size, operands, vector_bytes
from kernwright.plan.costs import Costs, Limit
from kernwright.plan.ordered import Ranking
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
    keeps: int  # The most candidates that a block carries from one tile to the next without sorting them.
    candidates: tuple[Read, ...] = ()  # Where it leaves their keys and their places, if a later launch ranks those.

    @property
    def term_and_place(self) -> tuple[Expr, ...]:
        return _term_and_place(self.ranking)

    @property
    def key(self) -> DType:
        return _key(self.ranking)

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        terms = max(self.tiling.terms_at(sizes), 1)
        tiles = -(-terms // self.terms.tile)
        own, _ = self.effort_on(self.row.rows * tiles * self.terms.tile, work, 2e-9)
        sorts = 0 if self.is_by_warp else 1 + tiles.bit_length()
        return Effort(own + sorts * max(self.threads, self.keeps) * 2e-5, sorts * 0.03)


def _term_and_place(ranking: Ranking) -> tuple[Expr, ...]:
    """A share's candidate brings the place that it had in its row."""
    term = ranking.term
    return (
        term.operands
        if isinstance(term, Call) and term.function == "with place"
        else (term, position(Poly.of(ranking.terms.name)))
    )


def _key(ranking: Ranking) -> DType:
    return I32 if _term_and_place(ranking)[0].dtype.bytes == 4 else I64


def plan_ranking(request: Request, ranking: Ranking) -> RankingVariant:
    whole = _whole(request, ranking)
    rows, count, sms = (
        request.typical(whole.results.group.extent),
        request.typical(ranking.terms.extent),
        request.target.sms,
    )
    most = max(_MOST_MERGED // ranking.rank_count, isqrt(count // ranking.rank_count))
    shares = min(-(-_BUSY_BLOCKS * sms // rows), most, count // (4 * ranking.rank_count))
    most_rows = min(4 * rows, _BUSY_BLOCKS * sms)
    may_split = request.may_split and request.assumptions.can_cap(whole.results.group.extent, most_rows)
    if whole.is_by_warp or not may_split or shares < 2 or count <= 2 * whole.terms.tile:
        return whole
    request.assumptions.cap(whole.results.group.extent, most_rows)
    if 2 * -(-count // whole.terms.tile) <= shares + 1 and whole.vectors % 2 == 0:  # Shorter tiles reach more SMs.
        whole = replace(whole, vectors=whole.vectors // 2, terms=whole.terms._replace(tile=whole.terms.tile // 2))
    return _shared_out(request, whole, shares, most_rows)


def _whole(request: Request, ranking: Ranking) -> RankingVariant:
    """One launch, in which a warp or a block has a whole row."""
    work, ranks, extent = request.work, ranking.rank_count, ranking.terms.extent
    results, terms = Group("result", ranking.results), Group("term", (ranking.terms,))
    transfers = Transfers(work, request.kernel, [results, terms], request.assumptions)
    nodes, count = operands([ranking.term], terms), request.typical(extent)
    key_bytes = _key(ranking).bytes
    most = min(_THREAD_TERMS * 4 // key_bytes, power_of_two_above(-(-count // WARP)))
    vec_size = choose_vec_size(request, transfers, nodes, terms, most)
    loads = tuple(transfers.access(node, terms, vec_size) for node in nodes)
    scanned = sum(node.axes[0].extent.constant or 0 for node in work.reductions if node.reducer is CUMSUM) * 8

    vectors = -(-count // (WARP * vec_size))
    tile, keeps = WARP * vectors * vec_size, ranks + ranks // 2 + WARP
    can_hold = extent.bounds(request.kernel.size_bounds)[1] <= tile
    can_hold = can_hold or (request.may_split and request.assumptions.can_cap(extent, tile))
    threads = request.threads(WARP * min(_WARP_ROWS, power_of_two_above(request.typical(results.extent))))
    is_by_warp = can_hold and vectors * vec_size <= 2 * _THREAD_TERMS and vectors * vec_size * ranks <= _MOST_WARP_STEPS
    is_by_warp = is_by_warp and threads // WARP * (4 * ranks + scanned) <= _SHARED_BYTES
    if is_by_warp:
        request.assumptions.cap(extent, tile)
        row, shared = RowThreads(threads, WARP, True), threads // WARP * (4 * ranks + scanned)
    else:
        threads = request.threads(min(max(power_of_two_above(max(count // 8, 2 * ranks)), WARP), _THREADS))
        room = (_SHARED_BYTES - 16 - scanned) // (2 * key_bytes) - keeps
        vectors = min(
            max(_THREAD_TERMS // vec_size, 1), -(-count // (threads * vec_size)), room // (threads * vec_size)
        )
        if not vectors > 0:
            raise request.refuse("threads", "their terms would not fit in shared memory", WARP)
        row, shared = (
            RowThreads(threads, threads, True),
            (keeps + threads * vectors * vec_size) * 2 * key_bytes + scanned,
        )
    sides = Side(results, row.rows), Side(terms, row.per_row * vectors * vec_size)
    how = (
        "a warp picks the best that is left, rank by rank"
        if is_by_warp
        else "a block sorts only the terms that beat a threshold"
    )
    registers = 32 + vectors * (vector_bytes(loads, vec_size) + vec_size * 2 * key_bytes) // 4
    return RankingVariant(
        tiling=Tiling((sides[0], Side(Group("rank", ranking.ranks), ranks)), reduced=sides[1]),
        threads=threads,
        blocks_per_sm=blocks_if_heavy(threads, registers),
        result_bytes=shared,
        costs=partial(
            _costs, row, vectors * vec_size, vectors * vector_bytes(loads, vec_size), ranks, shared, is_by_warp
        ),
        epilogue=Epilogue(vec_size, loads, ()),
        row=row,
        vectors=vectors,
        results=sides[0],
        terms=sides[1],
        ranking=ranking,
        is_by_warp=is_by_warp,
        keeps=keeps,
        pins={"threads": threads},
        reasons=(
            f"the best {ranks} along {ranking.terms.name.rstrip(MARK)} for rows {results},"
            f" in vectors of {vec_size}: {how}",
            f"{threads} threads: {request.why('threads', 'enough loads in flight to cover memory latency')}",
        ),
    )


def _costs(
    row: RowThreads, terms: int, loaded: int, ranks: int, shared: int, is_by_warp: bool, target: Target
) -> Costs:
    """`terms` and `loaded`, in bytes, are a thread's in one tile. The sorts are those that random data take."""
    card, listed = rates.of(target), 2 * ranks
    if is_by_warp:
        once = ranks * (_PICK_INSTRUCTIONS + 4 * terms)
    elif listed <= row.threads:
        once = _SORTS * 4 * listed
    else:
        once = _SORTS * _PICK_INSTRUCTIONS * listed.bit_length() ** 2 * listed // (4 * row.threads)
    once, share = once + terms * _PICK_INSTRUCTIONS, row.threads / rates.LANES
    tile = max(row.threads * loaded / card.sm_bytes, 4 * terms * share)
    slots = target.sms * max(target.resident_blocks(row.threads, shared), 1)
    waits = Limit(slots, card.latency + rates.DEPENDENT_CYCLES * once, max(card.latency, tile))
    return in_microseconds(target, 0, (Limit(target.sms, once * share, tile), waits))


def _shared_out(request: Request, whole: RankingVariant, shares: int, most_rows: int) -> RankingVariant:
    """Blocks take the tiles of a row in turn."""
    work, ranking, ranks = request.work, whole.ranking, whole.ranking.rank_count
    share = Axis(
        request.fresh_name("share"), apply("min", ceil_div(ranking.terms.extent, whole.terms.tile), Poly.of(shares))
    )
    rank = ranking.ranks[0] if ranking.ranks else Axis(request.fresh_name("rank"), ONE)
    merged = Axis(request.fresh_name("candidate") + MARK, share.extent * ranks)
    shape, row = (
        (*(extent for _, extent in ranking.results), merged.extent),
        [Poly.of(name) for name, _ in ranking.results],
    )
    tensors = [
        temporary(request.fresh_name(name), dtype, shape)
        for name, dtype in (("best_keys", whole.key), ("best_places", I32))
    ]

    candidate = Call(I64, "with place", tuple(read(each, (*row, Poly.of(merged.name))) for each in tensors))

    def among_candidates(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and node.reducer is ARGTOPK):
            return node
        return node.over((merged,), Call(I64, "term for", (candidate, node.value.operands[1])))

    last = replace(
        request, work=work.with_values(lambda value: rewrite(value, among_candidates)), pins={}, may_split=False
    )
    finish = _whole(last, replace(ranking, terms=merged, term=candidate))
    elements = tuple(read(each, (*row, Poly.of(share.name) * ranks + Poly.of(rank.name))) for each in tensors)
    found = indexed_reduction(ARGTOPK, ranking.term, ranking.terms, rank.name)
    reason = "the rows are too few to fill the chip, so blocks share out their terms"
    sides = whole.results, Side(Group("share", (share,)), 1), Side(Group("rank", (rank,)), ranks)
    return replace(
        whole,
        tiling=Tiling(sides, reduced=whole.terms, splits=shares),
        work=Work((*ranking.results, share, rank), tuple(Store(each, found) for each in elements), work.place),
        candidates=elements,
        after=(Step("pipeline", last.work, (finish,)),),
        scratch=tuple(Buffer(each, reason, work.place, most_rows * shares * ranks) for each in tensors),
        reasons=(*whole.reasons, f"up to {shares} blocks share each row, and a second launch ranks the best of each"),
    )
