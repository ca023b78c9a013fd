"""A sum and the squares of its terms' distances from a centre, as for a variance, from one read of the terms.

A block holds a share of each column, and stores its sum and its squares about the share's own mean. A second launch
moves each share's squares to the centre. Nothing cancels, as it would in a difference from the plain sum of squares.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Axis, Call, Const, Expr, Named, Reduce, cast, position, reads, rewrite
from kernwright.ir.poly import ONE, Poly, apply, product
from kernwright.ir.reducers import SUM
from kernwright.ir.substitution import replaced, substituted
from kernwright.kernels.reduce.folding import Folded
from kernwright.plan.edges import where_inside
from kernwright.plan.passes import Passes
from kernwright.plan.request import Request
from kernwright.plan.steps import Step, Variant
from kernwright.plan.work import Work, normalise
from kernwright.tiles.partials import in_partials

_SHARE_TERMS = 256  # A block holds so many of each column in registers.
_LEAST_SHARE_TERMS = 64  # So that the partial results are few beside the input.
_CACHED_BYTES = 16 * 2**20  # Well within the L2 cache of a chip that has clusters.


class Moments(NamedTuple):
    total: Reduce
    squares: Reduce
    centre: Expr
    channels: tuple[Axis, ...]  # The last of the terms' axes, along which each place has a column of its own.
    length: int  # A share's, along the first of the terms' axes.


def moments_of(request: Request, reduction: Passes, fold: Folded | None) -> Moments | None:
    """If those are its first two passes, it is folded by channel, and a later pass stores the terms."""
    levels = reduction.levels[:2]
    if not (fold and reduction.stores_terms and [*map(len, levels)] == [1, 1]):
        return None
    (total,), (squares,) = levels
    (first, *inner), channels = reduction.terms[: -len(fold.phases)] or reduction.terms, fold.phases
    length = 1 if inner else _SHARE_TERMS
    is_long = length * request.typical(product(axis.extent for axis in inner)) >= _LEAST_SHARE_TERMS
    has_shares = is_long and (length == 1 or request.assumptions.can_cap(-first.extent, -length))
    are_sums = all(node.reducer is SUM and node.dtype is F32 for node in (total, squares))
    if not (are_sums and has_shares and channels == reduction.terms[-len(channels) :]):
        return None
    match _unnamed(squares.value):
        case Call(_, "*" | "rounded *", (Call(_, "-", (term, centre)) as a, b)) if a is b:
            is_about_centre = term is _unnamed(total.value) and not reduction.varies_by_term(centre)
            return Moments(total, squares, centre, channels, length) if is_about_centre else None
    return None


def stays_in_cache(request: Request, moments: Moments) -> bool:
    """Whether the terms are so few that reading them again costs less than narrow accesses do."""
    spans = (node.tensor.bytes_of(request.typical(node.tensor.span)) for node in reads(moments.total))
    return sum(spans) <= _CACHED_BYTES


def in_two_launches(request: Request, moments: Moments, plan: Callable[[Request], Variant]) -> Step:
    """For work that stores the two. Each term past the last whole share counts as a share of its own."""
    total, squares, centre, channels, length = moments
    (name, extent), *inner = total.axes[: -len(channels)]
    if length > 1:
        request.assumptions.cap(-extent, -length)
    share, zero = Axis(request.fresh_name("share"), extent // length), Const(F32, 0.0)
    number, terms = Poly.of(share.name), (Axis(name, Poly.of(length)),) if length > 1 else tuple(inner)
    count = cast(F32, position(apply("max", product(axis.extent for axis in terms), ONE)))
    term = substituted(total.value, {name: number * length + Poly.of(name) * int(length > 1)})
    own_total = total.over(terms, term)
    own_squares = total.over(terms, _squared(term, Call(F32, "/", (own_total, count))))

    def combined(partial: dict[Reduce, Reduce]) -> dict[Reduce, Reduce]:
        shares, values = share, [count, partial[own_total].value, partial[own_squares].value]
        if not request.assumptions.proves(extent, length):
            shares, last = Axis(share.name, share.extent + extent % length), share.extent - 1
            single = Const(F32, 1.0), substituted(total.value, {name: share.extent * (length - 1) + number}), zero
            whole = (substituted(value, {share.name: apply("min", number, last)}) for value in values)
            values = [where_inside([last - number], *pair) for pair in zip(whole, single, strict=True)]
        weight, own_sum, about_mean = values
        found = total.over((shares, *channels), own_sum)
        moved = _squared(Call(F32, "/", (own_sum, weight)), replaced(centre, {total: found}))
        about_centre = Call(F32, "+", (about_mean, Call(F32, "rounded *", (weight, moved))))
        return {total: found, squares: found.over(found.axes, about_centre)}

    def step(work: Work) -> Step:
        work = normalise(work, request.kernel)
        return Step("pipeline", work, (plan(replace(request, work=work, may_split=False, has_workspace=False)),))

    reason = "blocks hold shares of the terms, so that a mean and a variance take one read"
    axes, nodes = (share, *request.work.axes, *channels), [own_total, own_squares]
    first = in_partials(replace(request, plan_step=step), request.work, nodes, axes, reason, None, combined)
    launch = step(first.work)
    return replace(launch, variants=(replace(launch.variants[0], after=first.after, scratch=first.scratch),))


def _unnamed(value: Expr) -> Expr:
    return rewrite(value, lambda node: node.value if isinstance(node, Named) else node, into_reductions=False)


def _squared(a: Expr, b: Expr) -> Expr:
    distance = Call(F32, "-", (a, b))
    return Call(F32, "*", (distance, distance))
