"""New loops, where those as written have too little parallelism: from a scatter's target, or from isl's scheduler."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce

import islpy as isl

from kernwright.ir.effort import counted, timed
from kernwright.ir.instances import united
from kernwright.ir.loops import Assignment
from kernwright.ir.poly import ONE, ZERO
from kernwright.ir.polyhedra import INPUT, SET
from kernwright.kernels.loops.nest import Nest
from kernwright.kernels.loops.refusal import RefusalError
from kernwright.kernels.loops.tree import Band, Tree
from kernwright.kernels.loops.tree_text import from_isl

# Past any of these, the loops stay as they are written. One of the scheduler's operations can take long, as its
# tableau has a column for each loop of each statement, and rows for each convex piece of the dependences.
_MOST_OPERATIONS = 1_000_000
_MOST_SCHEDULER_OPERATIONS = 100_000
_MOST_UNKNOWNS = 40
_MOST_PIECES = 150

_MOST_COEFFICIENT = 8

_Pairs = Mapping[tuple[str, str], isl.Map]


def gathered(nest: Nest, group: Tree) -> Iterator[Tree]:
    """For a lone scatter such as `y[i + j] += ...`: loops over its target, around those that add to one element."""
    (name, path), *others = group.paths.items()
    statement = nest.statements[name]
    if others or not isinstance(statement.action, Assignment):
        return
    at_start = dict.fromkeys(statement.indices, ZERO)
    moves = [each - each.substitute(at_start) for each in statement.action.stores[0][0].subscripts]
    indices = {move: [index for index in statement.indices if index in move.names] for move in moves if move != ZERO}
    used = [index for own in indices.values() for index in own]
    # A subscript takes the place of its innermost index, which leaves the writes to one element in their order.
    is_solvable = all(not any(move.atoms()) and move.stride(own[-1]) in (ONE, -ONE) for move, own in indices.items())
    if is_solvable and len(set(used)) == len(used) > len(indices):
        solved = {own[-1] for own in indices.values()}
        kept = (band for band in path if isinstance(band, Band) and band.index(group) not in solved)
        tree = Tree({name: (*(Band({name: move}) for move in indices), *kept)})
        with suppress(RefusalError):
            nest.verify(tree, "")
            yield tree


def rescheduled(nest: Nest, group: Tree) -> Iterator[Tree]:
    """First with each reduction as one instance, so that its loops stay innermost. Then with its terms apart,
    in their order and against it: a back substitution has its last term ready first."""
    strict, sums = (
        {key: each for key, each in table.items() if {*key} <= group.paths.keys()}
        for table in (nest.dependences.strict, nest.dependences.sums)
    )
    pieces = sum(each.n_basic_map() for each in (*strict.values(), *sums.values()))
    if pieces > _MOST_PIECES or sum(map(len, group.paths.values())) > _MOST_UNKNOWNS:
        return
    whole = {name: nest.program.summed.get(name, 0) * _is_alone(nest, group, name) for name in group}
    apart = dict.fromkeys(group, 0)
    attempts = [(whole, {key: each for key, each in sums.items() if not whole[key[0]]})]
    attempts += [(apart, sums)] * (whole != apart)
    attempts += [(apart, {key: each.reverse() for key, each in sums.items()})] * bool(sums)
    for summed, terms in attempts:
        keeps_sums = all(summed[name] for name in group if nest.is_narrow_sum(name))
        if keeps_sums and (tree := _rescheduled(nest, summed, (strict, terms))):
            yield tree
            yield from _right_looking(nest, tree) if sums and summed == apart else ()


def _right_looking(nest: Nest, tree: Tree) -> Iterator[Tree]:
    """With the innermost shared loop first, each term goes to all its sums at once.

    The scheduler is content with one parallel loop, such as the one over a triangular solve's right-hand sides."""
    if len(tree.shared) > 2:
        turned = tree.without(tree.shared[-1:]).under(tree.shared[-1])
        with suppress(RefusalError):
            nest.verify(turned, "")
            yield turned


def _rescheduled(nest: Nest, summed: dict[str, int], tables: Iterable[_Pairs]) -> Tree | None:
    """`summed` has each statement, with how many of its innermost loops the scheduler does not see."""

    def contracted(pairs: isl.Map, kind: isl.dim_type, name: str) -> isl.Map:
        return pairs.project_out(kind, pairs.dim(kind) - summed[name], summed[name]).set_tuple_name(kind, name)

    try:
        with counted(_MOST_OPERATIONS):
            pairs = united([
                contracted(contracted(each, INPUT, source), SET, sink)
                for table in tables
                for (source, sink), each in table.items()
            ])  # fmt: skip
            domains = (
                contracted(isl.Map.from_range(nest.instances.domains[name]), SET, name).range() for name in summed
            )
            domain = reduce(isl.UnionSet.union, map(isl.UnionSet.from_set, domains))
            pairs = pairs.gist_params(nest.names.known.region).coalesce()
            tree = from_isl(isl.Schedule(timed(lambda: str(_solved(domain, pairs)))), nest.instances)
            nest.verify(tree, "")
            return tree
    except (RefusalError, isl.Error):  # Past a bound, or with no schedule to be had, there is no tree to read.
        return None


def _is_alone(nest: Nest, group: Tree, name: str) -> bool:
    """Whether the loops that a reduction runs over hold no other statement of the group."""
    path = group.paths[name]
    return all(len(group.within(band).paths) == 1 for band in path[len(path) - nest.program.summed.get(name, 0) :])


def _solved(domain: isl.UnionSet, pairs: isl.UnionMap) -> isl.Schedule:
    context = domain.get_ctx()
    context.set_schedule_outer_coincidence(1)  # With no parallel loop to be had, it makes a wavefront.
    context.set_schedule_maximize_band_depth(1)
    context.set_schedule_max_coefficient(_MOST_COEFFICIENT)
    constraints = isl.ScheduleConstraints.on_domain(domain).set_validity(pairs)
    with counted(_MOST_SCHEDULER_OPERATIONS):
        return constraints.set_coincidence(pairs).set_proximity(pairs).compute_schedule()
