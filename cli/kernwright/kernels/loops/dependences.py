"""Which statement instances must keep their order, and whether a schedule tree lets them.

Two instances depend on each other if they touch one element and either writes it, whatever comes between them.
Those within one reduction may swap, but not run at once. Going by values would let a read of half a sum through.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import islpy as isl

from kernwright.ir.instances import Instances, in_same_iteration, united
from kernwright.ir.loops import Nested
from kernwright.ir.poly import Poly
from kernwright.ir.polyhedra import SET
from kernwright.ir.requirements import describe_sizes
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.kernels.loops.tree import Band, Tree

_KIND = isl.schedule_node_type


class Edge(NamedTuple):
    """Some dependences between two statements, seen from the bands that they share."""

    source: str
    sink: str
    carrier: Band | None  # The outermost band in which the two instances differ.
    moved: frozenset[Band]  # All those in which they may.
    is_sum: bool = False


class Dependences:
    def __init__(self, instances: Instances, statements: Collection[str], typical: Sizes) -> None:
        self._instances = instances
        self._typical = typical
        self._statements = {name: instances.program.statements[name] for name in statements}
        self.strict: dict[tuple[str, str], isl.Map] = {}
        self.sums: dict[tuple[str, str], isl.Map] = {}
        self._times = {name: instances.time(each) for name, each in self._statements.items()}
        self._touched = touched = {name: self._by_tensor(each) for name, each in self._statements.items()}
        for first, second in combinations_with_replacement(self._statements, 2):
            meetings = [
                mine.apply_range(theirs.reverse())
                for (tensor, writes), mine in touched[first].items()
                for is_write in ((True, False) if writes else (True,))
                if (theirs := touched[second].get((tensor, is_write))) is not None
            ]
            if meetings:
                self._add(first, second, reduce(isl.Map.union, meetings))

    def _by_tensor(self, statement: Nested) -> dict[tuple[str, bool], isl.Map]:
        found = defaultdict(list)
        for touch in statement.touches:
            found[touch.element.tensor.name, touch.is_write].append(self._instances.touched(statement, touch))
        return {key: reduce(isl.Map.union, maps).coalesce() for key, maps in found.items()}

    def _add(self, first: str, second: str, meetings: isl.Map) -> None:
        meetings = meetings.intersect_params(self._instances.names.known.region)
        if meetings.is_empty():
            return
        for (source, sink), pairs in {(second, first): meetings.reverse(), (first, second): meetings}.items():
            pairs = pairs.intersect(self._times[source].lex_lt_map(self._times[sink]))
            if source == sink and (summed := self._instances.program.summed.get(source)):
                self.sums[source, sink] = in_same_iteration(pairs, len(self._statements[source].loops) - summed)
                pairs = pairs.subtract(self.sums[source, sink])
            if not pairs.is_empty():
                self.strict[source, sink] = pairs

    def overwriting(self, tensor: Tensor) -> set[str]:
        """The statements that may write an element of it which has been written before."""
        writes = {name: own[tensor.name, True] for name, own in self._touched.items() if (tensor.name, True) in own}
        return {
            sink
            for (source, sink), pairs in (*self.strict.items(), *self.sums.items())
            if source in writes and sink in writes
            if not pairs.intersect(writes[source].apply_range(writes[sink].reverse())).is_empty()
        }

    def edges(self, tree: Tree) -> list[Edge]:
        return [
            edge._replace(is_sum=table is self.sums)
            for table in (self.strict, self.sums)
            for (source, sink), pairs in table.items()
            if source in tree.paths and sink in tree.paths
            for edge in self._edges(source, sink, pairs, tree.only((source, sink)).shared)
        ]

    def _edges(self, source: str, sink: str, pairs: isl.Map, bands: list[Band]) -> Iterator[Edge]:
        distances = pairs.apply_domain(self._counters(source, bands)).apply_range(self._counters(sink, bands)).deltas()
        for level, carrier in enumerate(bands):
            still = distances.fix_val(SET, level, 0)
            carried = distances.subtract(still)
            if not carried.is_empty():
                inner = (n for n in range(level + 1, len(bands)) if not carried.is_subset(carried.fix_val(SET, n, 0)))
                yield Edge(source, sink, carrier, frozenset([carrier, *(bands[n] for n in inner)]))
            distances = still
        if not distances.is_empty():
            yield Edge(source, sink, None, frozenset())

    def _counters(self, name: str, bands: list[Band]) -> isl.Map:
        return self._instances.mapping(self._statements[name], [band.values[name] for band in bands])

    def carried(self, tree: Tree, above: Collection[Band], band: Band) -> str:
        """In words, one dependence that keeps a band's iterations from running at once; or nothing."""
        for (source, sink), pairs in (*self.strict.items(), *self.sums.items()):
            if source in tree.paths and sink in tree.paths:
                outer, own = (
                    self._counters(source, bands).apply_range(self._counters(sink, bands).reverse())
                    for bands in ([*above], [band])
                )
                if not (pairs := pairs.intersect(outer).subtract(own)).is_empty():
                    return self._describe(isl.UnionMap.from_map(pairs))
        return ""

    def violation(self, schedule: isl.Schedule, statements: Collection[str]) -> str:
        """In words, one dependence that the tree breaks; or nothing."""
        strict, sums = (
            united([pairs for key, pairs in table.items() if all(name in statements for name in key)])
            for table in (self.strict, self.sums)
        )
        return self._violation(schedule.get_root().child(0), strict, sums)

    def _violation(self, node: isl.ScheduleNode, strict: isl.UnionMap, sums: isl.UnionMap, mark: str = "") -> str:
        """`strict` and `sums` hold the pairs that the nodes above have not put in order."""
        kind = _KIND(node.get_type())
        if kind == _KIND.leaf or (strict.is_empty() and sums.is_empty()):
            return ""
        if kind == _KIND.filter:
            return self._violation(node.child(0), strict, sums)
        if kind == _KIND.mark:
            return self._violation(node.child(0), strict, sums, node.mark_get_id().get_name() or "")
        if kind == _KIND.band:
            members = node.band_get_partial_schedule()
            level, level_sums = (each.eq_at_multi_union_pw_aff(members) for each in (strict, sums))
            if mark in ("blocks", "threads"):
                broken, outcome = strict.subtract(level).union(sums.subtract(level_sums)), f"on different {mark}"
            else:
                broken, outcome = strict.lex_gt_at_multi_union_pw_aff(members), "the other way round"
            if not broken.is_empty():
                return f"{self._describe(broken)}, but they would run {outcome}"
            return self._violation(node.child(0), level, level_sums)
        for child in (node.child(number) for number in range(node.n_children())):
            own = child.filter_get_filter()
            if not (broken := strict.intersect_range(own).subtract_domain(own)).is_empty():
                return f"{self._describe(broken)}, but they would run the other way round"
            if found := self._violation(child.child(0), strict.intersect_range(own), sums.intersect_range(own)):
                return found
            strict = strict.subtract_domain(own)
        return ""

    def _describe(self, pairs: isl.UnionMap) -> str:
        """The first pair, at the typical sizes if there is one there."""
        names, parts = self._instances.names, list[isl.Map]()
        pairs.foreach_map(parts.append)
        part = min((each for each in parts if not each.is_empty()), key=lambda each: len(str(each)))
        fixed = [Poly.of(name) - value for name, value in self._typical.items()]
        typical = part.intersect_params(names.region([*fixed, *(-each for each in fixed)]))
        point = (part if typical.is_empty() else typical).wrap().lexmin().sample_point()
        values = [point.get_coordinate_val(SET, n).to_python() for n in range(point.get_space().dim(SET))]
        sizes = {**self._typical, **names.sizes_at(point)}
        first, second = (self._statements[side.get_tuple_name() or ""] for side in (part.domain(), part.range()))
        ends = [(first, values[: len(first.loops)]), (second, values[len(first.loops) :])]
        touched = [_touched(statement, indices, sizes) for statement, indices in ends]
        both = sorted(each for each in touched[0].keys() & touched[1].keys() if touched[0][each] or touched[1][each])
        source, sink = (f"{statement.name}{indices}" for statement, indices in ends)
        at = f" at {describe_sizes(sizes)}" * typical.is_empty()
        return f"{source} must run before {sink}{at}" + "".join(f", as both touch {each}" for each in both[:1])


def _touched(statement: Nested, indices: list[int], sizes: Sizes) -> dict[str, bool]:
    """The single elements that an instance touches, each with whether it writes it."""
    values = {**sizes, **dict(zip(statement.indices, indices, strict=True))}
    return {
        f"{touch.element.tensor.name}{[each.evaluate(values) for each in touch.element.subscripts]}": touch.is_write
        for touch in statement.touches
        if not (touch.axes or touch.element.data or touch.element.tensor.name.startswith("@"))
    }
