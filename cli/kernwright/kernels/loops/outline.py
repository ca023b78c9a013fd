"""Cuts a tree into launches: which loops are distributed, which run in the launcher, and which are parallel.

Statements that depend on each other in a cycle stay together. Such a group is launched over the loops that carry
none of its dependences; or, if that is quicker, its outermost other loop goes to the launcher and the rest
is cut again.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from kernwright.kernels.loops.dependences import Edge
from kernwright.kernels.loops.nest import Estimates, Nest
from kernwright.kernels.loops.rescheduling import gathered, rescheduled
from kernwright.kernels.loops.tree import Band, Launch, Tree, in_sequence

# For ranking outlines only, in seconds: a launch, and one thread's statement instance.
_LAUNCH, _INSTANCE = 4e-6, 3e-8
_LEAST_INSTANCES = 1024  # For a launch to be worth its cost.
_LONG = 2**15  # Instances on one thread, which take about a millisecond.
_MOST_WIDTH = 2**16  # Threads beyond this many take turns.


@dataclass(frozen=True)
class Freedom:
    """What the pins leave to the planner."""

    may_distribute: bool = True
    may_reorder: bool = True
    tiled: Collection[str] = ()  # Variables whose loops are to be tiled, and so must stay on the device.


class Outliner:
    """`is_tuned` says whether another family takes a launch, given the bands above it and its tree."""

    def __init__(self, nest: Nest, freedom: Freedom, is_tuned: Callable[[Sequence[Band], Tree], bool]) -> None:
        self._nest = nest
        self._freedom = freedom
        self._is_tuned = is_tuned
        self._estimates = Estimates(nest, nest.kernel.typical_sizes[-1])

    def outline(self, tree: Tree, may_reschedule: bool) -> Tree:
        ties = [pair for names in self._nest.sharers.values() for pair in pairwise([*names, names[0]])]
        edges = self._nest.dependences.edges(tree) + [Edge(*pair, None, frozenset()) for pair in ties]
        return self._cut(tree, edges, (), may_reschedule and self._freedom.may_reorder)

    def _cut(self, tree: Tree, edges: list[Edge], above: tuple[Band, ...], may_reschedule: bool = False) -> Tree:
        edges = _among(edges, tree)
        done: list[Tree] = []
        for part in self._parts(tree, edges):
            cut = self._cut_group(part, _among(edges, part), above)
            if may_reschedule and (other := self._rescheduled(part, self._marked(cut, above))):
                cut = other if self._is_better(other, cut) else cut
            if done and (joined := self._joined(tree, done[-1], cut, edges, above)):
                done[-1] = joined
            else:
                done.append(cut)
        return in_sequence(self._marked(each, above) for each in done)

    def _parts(self, tree: Tree, edges: list[Edge]) -> list[Tree]:
        if self._freedom.may_distribute:
            return [tree.only(group) for group in _cycles([*tree], edges)]
        parts: list[Tree] = []
        for branch in tree.branches:
            last = parts[-1] if parts and not _has_launch(parts[-1]) and not _has_launch(branch) else Tree({})
            is_tied = any(own[0] in last.paths and own[-1] not in last.paths for own in self._nest.sharers.values())
            parts.append(in_sequence([parts.pop(), branch]) if is_tied else branch)
        return parts

    def _cut_group(self, group: Tree, edges: list[Edge], above: tuple[Band, ...]) -> Tree:
        shared = group.shared
        if isinstance(group.head, Launch):
            return group
        if _has_launch(group):
            return self._hosted(group, shared[0], edges, above)
        if any(map(self._nest.is_whole, group)):
            return self._hosted(group, shared[0], edges, above) if shared else group.under(Launch(is_tuned=True))

        moved = frozenset().union(*(edge.moved for edge in edges))
        pick = filter if self._freedom.may_reorder else takewhile
        parallel = list(pick(lambda band: band not in moved and not self._is_summed(band, group), shared))
        launch = _launched(group, parallel)
        carrier = next((band for band in shared if band not in parallel), None)
        if not carrier or (parallel and not self._freedom.may_reorder) or self._stays(carrier, group):
            return launch
        hosted = self._hosted(group, carrier, edges, above)
        if not any(each.is_tuned or each.parallel for _, each, _ in hosted.launches()):
            return launch
        is_tuned = self._marked(launch, above) is not launch
        if is_tuned or (parallel and self._seconds(launch.under(*above)) <= self._seconds(hosted.under(*above))):
            return launch
        return hosted

    def _is_summed(self, band: Band, group: Tree) -> bool:
        """Whether a sum that must stay in one register runs over this loop."""
        sums = (name for name in group if self._nest.is_narrow_sum(name))
        return any(not band.values[name].names.isdisjoint(self._nest.summed_indices(name)) for name in sums)

    def _stays(self, band: Band, group: Tree) -> bool:
        """Whether a loop cannot run in the launcher."""
        return self._is_summed(band, group) or band.index(group) in self._freedom.tiled

    def _hosted(self, group: Tree, band: Band, edges: list[Edge], above: tuple[Band, ...]) -> Tree:
        own = replace(band)  # Apart from the same loop around the next group.
        return self._cut(group.without([band]), [e for e in edges if e.carrier is not band], (*above, own)).under(own)

    def _joined(self, tree: Tree, first: Tree, second: Tree, edges: list[Edge], above: tuple[Band, ...]) -> Tree | None:
        """One launch for two, if they have the same parallel loops and neither loses a tuned reduction or its ring."""
        loops = _parallel(first)
        if not self._freedom.may_distribute or loops is None or loops != _parallel(second):
            return None
        both = tree.only({*first, *second})
        if not set(loops) <= set(both.shared) or any(not edge.moved.isdisjoint(loops) for edge in _among(edges, both)):
            return None
        exposed = self._nest.aliases.exposed
        if len(both.bands) > len(loops) and exposed(both) != exposed(first) | exposed(second):
            return None
        joined = _launched(both, loops)
        sums = (each for each in (first, second) if len(each.bands) > len(loops))
        is_loss = any(self._marked(each, above) is not each for each in sums) and self._marked(joined, above) is joined
        return None if is_loss else joined

    def _marked(self, cut: Tree, above: tuple[Band, ...]) -> Tree:
        """A launch as a tuned one, if another family takes it."""
        if (loops := _parallel(cut)) is None:
            return cut
        tuned = cut.below.without(loops).under(*(replace(band, role="blocks") for band in loops))
        return tuned.under(Launch(is_tuned=True)) if self._is_tuned(above, tuned) else cut

    def _is_poor(self, cut: Tree) -> bool:
        """Whether it has loops on one thread, a long recurrence on few, or a loop of launches that are nested or too
        small to be worth one."""
        for above, launch, body in cut.launches():
            launches = self._estimates.iterations(above, body)
            is_small = above and self._estimates.instances(body) < _LEAST_INSTANCES * launches
            width = self._width(above, launch, body)
            is_narrow = width < _MOST_WIDTH / 4 and self._estimates.instances(body) > _LONG * launches * width
            if is_small or is_narrow or len(above) > 1 or (launch.parallel == 0 and body.bands):
                return True
        return False

    def _rescheduled(self, group: Tree, written: Tree) -> Tree | None:
        nest = self._nest
        is_pinned = any(index in self._freedom.tiled for name in group for index in nest.statements[name].indices)
        if (
            is_pinned
            or any(name in nest.works for name in group)
            or any(n[0] in group.paths for n in nest.sharers.values())
        ):
            return None
        trees = [*gathered(nest, group), *(rescheduled(nest, group) if self._is_poor(written) else ())]
        cuts = (self.outline(tree, may_reschedule=False) for tree in trees)
        wide = (cut for cut in cuts if any(launch.parallel != 0 for _, launch, _ in cut.launches()))
        return min(wide, key=self._seconds, default=None)

    def _is_better(self, new: Tree, written: Tree) -> bool:
        """The loops as written are kept unless they are all on one thread, or much slower."""
        is_serial = not any(launch.parallel != 0 for _, launch, _ in written.launches())
        return is_serial or self._seconds(new) < self._seconds(written) / 1.5

    def _seconds(self, cut: Tree) -> float:
        seconds = 0.0
        for above, launch, body in cut.launches():
            launches, instances = self._estimates.iterations(above, body), self._estimates.instances(body)
            seconds += launches * _LAUNCH + instances / self._width(above, launch, body) * _INSTANCE
        return seconds

    def _width(self, above: Sequence[Band], launch: Launch, body: Tree) -> int:
        """The threads that work at once."""
        estimates = self._estimates
        threads = _MOST_WIDTH if launch.is_tuned else estimates.iterations(body.shared[: launch.parallel], body)
        return min(threads, max(estimates.instances(body) // estimates.iterations(above, body), 1), _MOST_WIDTH)


def _launched(group: Tree, parallel: list[Band]) -> Tree:
    return group.without(parallel).under(Launch(parallel=len(parallel)), *parallel)


def _parallel(cut: Tree) -> list[Band] | None:
    """The parallel loops of a single launch that is yet to be mapped."""
    launch = cut.head
    return cut.below.shared[: launch.parallel] if isinstance(launch, Launch) and launch.parallel is not None else None


def _has_launch(tree: Tree) -> bool:
    return any(isinstance(node, Launch) for path in tree.paths.values() for node in path)


def _among(edges: list[Edge], tree: Tree) -> list[Edge]:
    return [edge for edge in edges if edge.source in tree.paths and edge.sink in tree.paths]


def _cycles(statements: list[str], edges: list[Edge]) -> Iterator[set[str]]:
    """The strongly connected components, each after those that it depends on, and otherwise in the order given."""
    needs = {name: {name} for name in statements}
    for edge in edges:
        needs[edge.sink].add(edge.source)
    for through in statements:
        for own in (each for each in needs.values() if through in each):
            own |= needs[through]
    done: set[str] = set()
    while len(done) < len(statements):
        waiting = (needs[name] - done for name in statements if name not in done)
        group = next(each for each in waiting if all(each <= needs[other] for other in each))
        done |= group
        yield group
