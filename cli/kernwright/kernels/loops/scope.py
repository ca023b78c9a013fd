"""What a walk of a launch's tree knows at one node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import gcd

from kernwright.ir.expr import Expr, Read, reads, reindex, rewrite
from kernwright.ir.poly import Atom, Bounds, Datum, Factor, Poly, apply
from kernwright.ir.polyhedra import Facts
from kernwright.ir.tensor import Tensor
from kernwright.kernels.loops.counters import Leaf
from kernwright.kernels.loops.staging import Spot
from kernwright.kernels.loops.statements import Assign, Code, Condition, For, If, Let, tidy

Stores = tuple[tuple[Read, Expr], ...]


@dataclass(frozen=True)
class Scope:
    facts: Facts
    known: frozenset[str]  # The sizes, and the counters that have values.
    stores: Mapping[str, Stores]  # What each statement does, in terms of counters.
    masks: Mapping[Read, tuple[Poly, ...]]
    settled: frozenset[Poly] = frozenset()  # Conditions that need no further test.
    indices: Mapping[str, Poly] = field(default_factory=dict)  # Those that have been given their names.
    places: Mapping[Read, Read] = field(default_factory=dict)  # The register that stands for an element.
    wanted: Mapping[Tensor, tuple[Poly, ...]] = field(default_factory=dict)  # Where such a register's value matters.
    spots: Mapping[Read, Spot] = field(default_factory=dict)
    is_edge: bool = False  # Whether this is the code for partial tiles.
    is_in_ring: bool = False

    def assuming(self, conditions: Iterable[Poly]) -> Scope:
        conditions = list(conditions)
        return replace(self, facts=self.facts.plus(conditions), settled=self.settled.union(conditions))

    def within(self, counter: str, box: Bounds) -> Scope:
        scope = self.assuming([Poly.of(counter) - box[0], -Poly.of(counter) + box[1]])
        return replace(scope, known=self.known | {counter})

    def naming(self, leaves: list[Leaf]) -> tuple[list[Code], Scope]:
        """Defines each loop variable that now has one value for all these statements."""
        values: dict[str, set[Poly]] = {}
        for index, value in (item for leaf in leaves for item in leaf.indices.items()):
            values.setdefault(index, set()).add(value)
        counters = {counter for leaf in leaves for counter in leaf.bands}
        new = {
            index: value
            for index, (value, *others) in values.items()
            if not others and value.names <= self.known and index not in self.indices and index not in counters
        }
        return [Let(index, value) for index, value in new.items()], replace(self, indices={**self.indices, **new})

    def spell(self, value: Poly) -> Poly:
        """With loop variables in place of the counters that make them up, wherever that is shorter."""

        def inside(factor: Factor) -> Poly:
            if isinstance(factor, Atom):
                return apply(factor.operator, self.spell(factor.left), self.spell(factor.right))
            return Poly.of(factor.reindexed(self.spell) if isinstance(factor, Datum) else factor)

        for index, meaning in self.indices.items():
            lead, unit = next(((m, c) for m, c in meaning.terms if m), ((), 0))
            times = dict(value.terms).get(lead, 0) // unit if lead else 0
            shorter = value + (Poly.of(index) - meaning) * times
            is_shorter = len(shorter.terms) < len(value.terms) + (len(meaning.terms) == 1)  # Or as short, and plainer.
            if is_shorter and shorter.names.isdisjoint(meaning.names - value.names):
                value = shorter
        return value.map_factors(inside) if value.data or any(value.atoms()) else value

    def test(self, condition: Iterable[Iterable[Poly]]) -> Condition:
        return tuple(tuple(_in_lowest_terms(self.spell(each)) for each in part) for part in condition)

    def assign(self, stores: Stores, comment: str = "") -> Assign:
        def placed(value: Expr) -> Expr:
            return rewrite(value, lambda node: self.places.get(node, node) if isinstance(node, Read) else node)

        def spelt(value: Expr) -> Expr:
            return reindex(value, lambda each: each if each.name else self.spell(each))

        def element(node: Read) -> Read:
            found = spelt(placed(node))
            assert isinstance(found, Read)
            return found

        masked = (
            node for node in reads(*(value for _, value in stores)) if node in self.masks and node not in self.places
        )
        masks = tuple(
            (element(node), self.test([margins])[0])
            for node in masked
            if (margins := self.facts.missing(self.masks[node]))
        )
        return Assign(tuple((element(target), spelt(placed(value))) for target, value in stores), masks, comment)

    def over_registers(
        self, slots: Mapping[str, Bounds], leaves: list[Leaf], test: Condition, stores: Stores
    ) -> list[Code]:
        """An assignment for each value of some register counters at which the test holds."""
        if slots:
            (counter, box), *rest = slots.items()
            body = self.within(counter, box).over_registers(dict(rest), leaves, test, stores)
            return [For(counter, Poly.of(box[0]), Poly.of(box[1] + 1), tidy(body), 0)]
        lets, scope = self.naming(leaves) if leaves else ([], self)
        parts = [scope.facts.missing(part) for part in test]
        code = scope.assign(stores)
        return [*lets, If(scope.test(parts), (code,)) if all(parts) else code]


def _in_lowest_terms(condition: Poly) -> Poly:
    common = gcd(*(coefficient for monomial, coefficient in condition.terms if monomial)) or 1
    return Poly.from_terms((monomial, coefficient // common) for monomial, coefficient in condition.terms)
