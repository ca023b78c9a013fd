"""Gives each band of a tree a counter, and restates each statement in terms of those."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import islpy as isl

from kernwright.ir.c_names import unused
from kernwright.ir.loops import Nested
from kernwright.ir.poly import Bounds, Poly, apply
from kernwright.ir.polyhedra import Facts, Names
from kernwright.kernels.loops.nest import Nest
from kernwright.kernels.loops.refusal import RefusalError
from kernwright.kernels.loops.tree import Band, Tree

_Inverse = tuple[dict[str, Poly], list[Poly]]  # Each index from the counters, and where that has an answer.

_SUFFIXES = {"blocks": "block", "threads": "thread", "registers": "own", "ring": "iteration", "": "step"}


@dataclass(frozen=True, eq=False)
class Leaf:
    statement: Nested
    bands: Mapping[str, Band]  # By counter, the outermost first.
    indices: Mapping[str, Poly]
    conditions: tuple[Poly, ...]  # It runs for just those counters at which none of these is negative.
    names: Names

    @cached_property
    def region(self) -> isl.Set:
        return self.names.region(self.conditions)

    @cached_property
    def boxes(self) -> dict[Band, Bounds | None]:
        """The fixed bounds that its conditions give each band's counter."""
        return {band: self._box(counter) for counter, band in self.bands.items()}

    def _box(self, counter: str) -> Bounds | None:
        own = [each for each in self.conditions if each.names == {counter} and each.stride(counter) is not None]
        start, stop = (_end(counter, own, is_low) for is_low in (True, False))
        return None if start is None or stop is None else (start.constant or 0, (stop.constant or 0) - 1)


class Counters:
    """The first bands of every path take the names in `given`."""

    def __init__(self, nest: Nest, tree: Tree, given: Sequence[str] = ()) -> None:
        self._nest = nest
        self._inverses: dict[object, _Inverse] = {}
        self.of: dict[Band, str] = dict(zip(tree.shared, given, strict=False))
        self._name(tree, set(given), is_on_host=not given and any(True for _ in tree.launches()))
        self.leaves = {
            name: self._leaf(name, [n for n in path if isinstance(n, Band)]) for name, path in tree.paths.items()
        }

    def _name(self, tree: Tree, taken: set[str], is_on_host: bool) -> None:
        """In the launcher a counter is one more member of the arguments. Elsewhere ours start with an @."""
        for branch in (each for each in tree.branches if each.head):
            band = branch.head
            if not isinstance(band, Band):
                self._name(branch.below, taken, is_on_host=False)
                continue
            if band not in self.of:
                self.of[band] = self._counter(band, branch, taken, is_on_host)
            self._name(branch.below, taken | {self.of[band]}, is_on_host)

    def _counter(self, band: Band, branch: Tree, taken: set[str], is_on_host: bool) -> str:
        statements, kernel = [self._nest.statements[name] for name in branch], self._nest.kernel
        deepest = max(statements, key=lambda each: len(each.loops))
        value = band.values[deepest.name]
        is_plain = all(band.values[each.name] == value or value.name not in each.indices for each in statements)
        if value.name in deepest.indices and is_plain and value.name not in taken:
            return value.name or ""
        stem = "_".join(index.strip("_'") for index in deepest.indices if index in value.names) or "order"
        if not is_on_host:
            return unused(f"@{stem}_{_SUFFIXES[band.role]}", taken)
        others = kernel.parameter_names
        others |= {name for each in self._nest.statements.values() for name in each.indices}
        others |= {name for t in self._nest.program.touches for name in (t.element.tensor.name, *dict(t.axes))}
        return unused(f"step_{stem}", taken | others)

    def _leaf(self, name: str, bands: list[Band]) -> Leaf:
        statement, names = self._nest.statements[name], self._nest.names
        counters, values = [self.of[band] for band in bands], [band.values[name] for band in bands]
        plain = {v.name or (-v).name: Poly.of(c) * (1 if v.name else -1) for c, v in zip(counters, values, strict=True)}
        indices = {index: plain[index] for index in statement.indices if index in plain}
        indices |= {counter: Poly.of(counter) for counter in counters if counter in statement.indices}
        image: list[Poly] = []
        if not len(indices) == len(values) == len(statement.indices):
            if (key := (statement.indices, *counters, *values)) not in self._inverses:
                self._inverses[key] = self._inverse(statement, counters, values)
            found, image = self._inverses[key]
            indices, image = found | indices, [*image]
        for counter, band in zip(counters, bands, strict=True):  # Among other conditions, isl may leave these implied.
            if band.role in ("threads", "registers") and sum(each.names == {counter} for each in image) < 2:
                alone = self._nest.instances.mapping(statement, [band.values[name]]).range().polyhedral_hull().to_set()
                image += [each for part in names.alternatives(alone, [counter])[:1] for each in part]
        conditions = [*image, *(each.substitute(indices) for each in statement.conditions)]
        return Leaf(
            statement, dict(zip(counters, bands, strict=True)), indices, tuple(dict.fromkeys(conditions)), names
        )

    def _inverse(self, statement: Nested, counters: list[str], values: list[Poly]) -> _Inverse:
        names, pieces = self._nest.names, list[tuple[isl.Set, isl.MultiAff]]()
        back = isl.PwMultiAff.from_map(self._nest.instances.mapping(statement, values).reverse())
        back.coalesce().foreach_piece(lambda region, inverse: pieces.append((region, inverse)))
        parts = [part for region, _ in pieces for part in names.alternatives(region, counters)]
        if len(parts) != 1:
            reason = f"no one formula gives an instance of {statement.name} from its bands"
            raise RefusalError(reason, "use simpler bands")
        formulas = (names.polynomial(pieces[0][1].get_at(n), counters) for n in range(len(statement.indices)))
        return dict(zip(statement.indices, formulas, strict=True)), parts[0]

    def under(self, tree: Tree) -> list[Leaf]:
        return [self.leaves[name] for name in tree]

    def box(self, band: Band) -> Bounds | None:
        """The fixed bounds that hold a band's counter for all of its statements, if there are such."""
        boxes = [leaf.boxes[band] for leaf in self.leaves.values() if band in leaf.boxes]
        found = [box for box in boxes if box]
        return (min(low for low, _ in found), max(high for _, high in found)) if len(found) == len(boxes) else None

    def fixed_box(self, band: Band) -> Bounds:
        if not (box := self.box(band)):
            raise RefusalError(f"a band of {band.role} needs fixed bounds", "write it like `(i) mod 32`")
        return box

    def span(self, band: Band, tree: Tree, facts: Facts, known: Collection[str]) -> tuple[Poly, Poly, list[Poly]]:
        """A start and a stop, in the `known` counters, that cover the tree's statements; and what holds between."""
        counter, names, box = self.of[band], self._nest.names, self.box(band)
        fixed = [Poly.of(counter) - box[0], -Poly.of(counter) + box[1]] if box else []
        parts: dict[tuple[Poly, ...], None] = {}
        for leaf in {leaf.conditions: leaf for leaf in self.under(tree)}.values():
            shadow = names.without(leaf.region, leaf.bands.keys() - {*known, counter}, exactly=False)
            for part in names.alternatives(shadow):
                if not facts.plus(part).are_impossible:
                    parts[tuple(each for each in (*fixed, *part) if each.stride(counter) not in (None, Poly.of(0)))] = (
                        None
                    )
        if not parts:
            return Poly.of(0), Poly.of(0), []
        (start, lower), (stop, upper) = (_widest(counter, [*parts], facts, is_low) for is_low in (True, False))
        return start, stop, [*lower, *upper, *fixed]


def _widest(counter: str, parts: list[tuple[Poly, ...]], facts: Facts, is_low: bool) -> tuple[Poly, list[Poly]]:
    """One end of the loop that covers all the parts, and the conditions that all of them meet there."""
    own = ([each for each in part if (_slope(each, counter) > 0) == is_low] for part in parts)
    sides = list({tuple(facts.missing(side)): None for side in own})
    for side in sides[::-1]:
        if any(other != side and all(map(facts.plus(side).imply, other)) for other in sides):
            sides.remove(side)
    ends = [end for side in sides if (end := _end(counter, side, is_low)) is not None]
    if len(ends) < len(sides):
        raise RefusalError("one of its loops has no bounds", "use simpler bands")
    return reduce(lambda a, b: apply("min" if is_low else "max", a, b), ends), [*sides[0]] * (len(sides) == 1)


def _slope(condition: Poly, counter: str) -> int:
    stride = condition.stride(counter)
    return stride.constant or 0 if stride is not None else 0


def _end(counter: str, conditions: Iterable[Poly], is_low: bool) -> Poly | None:
    """The start or the stop that some conditions give a counter."""
    ends = []
    for condition in conditions:
        slope = _slope(condition, counter)
        rest = condition - Poly.of(counter) * slope
        if slope and (slope > 0) == is_low:
            ends.append((-rest + slope - 1) // slope if is_low else (rest - slope) // -slope)
    return reduce(lambda a, b: apply("max" if is_low else "min", a, b), ends) if ends else None
