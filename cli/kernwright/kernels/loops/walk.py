"""Walks one launch's tree, and gives the statements of its kernel.

Every loop covers all the statements in it, and every condition of a statement is tested at the first node at which
it can be, unless what is known there implies it. So a loop that is too long costs time, but is never wrong.
"""

from collections.abc import Sequence
from dataclasses import replace

from kernwright.ir.c_names import unused
from kernwright.ir.expr import Expr, Read, reads
from kernwright.ir.poly import Bounds, Poly
from kernwright.ir.polyhedra import Facts
from kernwright.ir.ranges import Ranges
from kernwright.ir.substitution import substituted, substituted_element
from kernwright.kernels.loops import statements
from kernwright.kernels.loops.counters import Counters, Leaf
from kernwright.kernels.loops.expansion import is_virtual, spelt_out
from kernwright.kernels.loops.grid import Grid
from kernwright.kernels.loops.holding import Holder
from kernwright.kernels.loops.nest import Nest
from kernwright.kernels.loops.refusal import RefusalError
from kernwright.kernels.loops.scope import Scope, Stores
from kernwright.kernels.loops.staging import Spot, fetched, spots, vector_counter
from kernwright.kernels.loops.statements import (
    COLUMN,
    ROW,
    Body,
    Code,
    Copy,
    For,
    If,
    Local,
    Ring,
    Tile,
    apart,
    tidy,
)
from kernwright.kernels.loops.tree import Band, Tree
from kernwright.plan.edges import mask

_KEEP_SUMS = "keep the loops of a reduction inside those that move its target"


class _Known(Ranges):
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def never_negative(self, value: Poly) -> bool:
        return not value.data and self._facts.imply(value)


class Walk:
    """`tree` starts with the launcher's bands, whose counters are `given`. `facts` hold at every launch."""

    def __init__(self, nest: Nest, tree: Tree, given: Sequence[str], facts: Facts, separate: bool) -> None:
        self._nest = nest
        self._separate = separate
        self._counters = Counters(nest, tree, given)
        self._spots: dict[Band, dict[Read, Spot]] = {}
        self._tile_names: set[str] = set()
        launched = tree.without(tree.shared[: len(given)])
        self.grid = Grid(nest, self._counters, launched)
        body, self._threads = self.grid.body, self.grid.thread_boxes
        scope = self._scope(self._counters.under(body), facts, given)
        self._written = {element.tensor for stores in scope.stores.values() for element, _ in stores}
        self._written |= nest.aliases.exposed(body)
        busy, lets, scope = self.grid.enter(scope, given)
        inner = tidy([*lets, *self._separated(body, scope)])
        self.body: Body = (If((tuple(busy),), inner, comment="Only these blocks have any work."),) if busy else inner

    @property
    def tiles(self) -> list[Tile]:
        used = {each.tile for each in statements.every(self.body) if isinstance(each, Copy)}
        return sorted(used, key=lambda tile: tile.name)

    def _scope(self, leaves: list[Leaf], facts: Facts, given: Sequence[str]) -> Scope:
        stores: dict[str, Stores] = {}
        masks: dict[Read, tuple[Poly, ...]] = {}
        for leaf in leaves:
            name, ranges = leaf.statement.name, _Known(facts.plus(leaf.conditions))
            edges = None if name in self._nest.works else ranges  # Fusion has seen to the edges of its own.
            stores[name] = tuple(_located(store, leaf, edges) for store in leaf.statement.action.stores)
            for node in reads(*(value for _, value in stores[name])):
                if not node.data and (margins := mask(node, ranges)):
                    masks[node] = tuple(dict.fromkeys([*masks.get(node, ()), *margins]))
        return Scope(facts, frozenset([*self._nest.kernel.size_bounds, *given]), stores, masks)

    def _boxes(self, leaf: Leaf, known: frozenset[str]) -> dict[str, Bounds | None]:
        """For the threads' counters and those that are not yet known."""
        return {c: self._counters.box(band) for c, band in leaf.bands.items() if c not in known} | self._threads

    def _full(self, tree: Tree, scope: Scope, ring: str = "") -> list[Poly]:
        """Conditions under which a block's tile, or else one iteration of a ring, needs no guards."""
        found = []
        for leaf in self._counters.under(tree) if self._separate and not scope.is_edge else ():
            boxes = {c: box for c, box in self._boxes(leaf, scope.known).items() if box}
            boxes = {c: box for c, box in boxes.items() if ring or leaf.bands[c].role in ("threads", "registers")}
            for condition in (each for each in leaf.conditions if ring in each.names or not ring):
                for counter in condition.names & boxes.keys():
                    if (stride := condition.stride(counter)) is not None:
                        condition = condition.substitute({counter: Poly.of(boxes[counter][(stride.constant or 0) < 0])})
                if (
                    condition.names <= scope.known - self._threads.keys()
                    and not scope.facts.plus([condition]).are_impossible
                ):
                    found.append(condition)
        found = scope.facts.missing(found)
        return [] if scope.facts.plus(found).are_impossible else found

    def _separated(self, tree: Tree, scope: Scope) -> list[Code]:
        if not (self._threads or any(band.role for band in tree.bands)) or not (full := self._full(tree, scope)):
            return self._node(tree, scope)
        whole, edge = self._node(tree, scope.assuming(full)), self._node(tree, replace(scope, is_edge=True))
        return [If(scope.test([full]), tidy(whole), tidy(edge), "A full tile, which needs no guards.")]

    def _node(self, tree: Tree, scope: Scope) -> list[Code]:
        leaves = self._counters.under(tree)
        lets, scope = scope.naming(leaves)
        ready = self._ready(tree, leaves, scope)
        guard = scope.facts.missing(
            each for each in ready if not all(self._is_moot(each, leaf, scope) for leaf in leaves)
        )
        inner = replace(scope.assuming(guard), settled=scope.settled.union(ready))
        if guard and inner.facts.are_impossible:
            return []
        if hold := Holder(self._nest, self._counters, leaves, inner).find():
            body = [hold.register, *apart(hold.load), *self._node(tree, hold.scope), *apart(hold.store)]
        elif len(branches := tree.branches) > 1:
            body = [each for branch in branches for each in apart(self._node(branch, inner))]
        else:
            fetches, inner = self._fetches(tree, inner)
            body = [*fetches, *(self._loop(tree, inner) if tree.head else [self._assignment(leaves[0], inner)])]
        return [*lets, *([If(scope.test([guard]), tidy(body))] if guard and body else body)]

    def _ready(self, tree: Tree, leaves: list[Leaf], scope: Scope) -> list[Poly]:
        """The conditions that can be tested here. Above a ring's barriers, those are only the whole block's."""
        known = scope.known - self._threads.keys() if _has_ring(tree) else scope.known
        common = (each for each in leaves[0].conditions if all(each in leaf.conditions for leaf in leaves[1:]))
        return [each for each in common if each.names <= known and each not in scope.settled]

    def _is_moot(self, condition: Poly, leaf: Leaf, scope: Scope) -> bool:
        """Whether, without the test, the statement only goes from shared memory to registers that are never stored."""
        stores = scope.stores[leaf.statement.name]
        sources = [scope.places.get(node, node) for node in reads(*(value for _, value in stores))]
        targets = [scope.places.get(element, element).tensor for element, _ in stores]
        if not all(isinstance(node.tensor, Local) or node in scope.spots for node in sources):
            return False
        return all(each in scope.wanted and scope.facts.plus(scope.wanted[each]).imply(condition) for each in targets)

    def _assignment(self, leaf: Leaf, scope: Scope) -> Code:
        name = leaf.statement.name
        found = scope.assign(
            scope.stores[name], f"{name}: {leaf.statement.action.text}" * bool(leaf.statement.action.text)
        )
        is_lost = any(is_virtual(n.tensor) for s in found.stores for n in reads(*s))
        if is_lost or (self._nest.is_narrow_sum(name) and not isinstance(scope.stores[name][0][0].tensor, Local)):
            raise RefusalError(f"the running value of {name.split('_')[0]} could not stay in a register", _KEEP_SUMS)
        return found

    def _fetches(self, tree: Tree, scope: Scope) -> tuple[list[Code], Scope]:
        """Reads shared memory as late as still lets a value serve several statements, or a vector several values."""
        found: list[Code] = []
        bands = [node for path in tree.paths.values() for node in path if isinstance(node, Band)]
        if len(tree.paths) > 1 or any(band.role != "registers" for band in bands):
            return found, scope
        registers = {self._counters.of[band]: self._counters.fixed_box(band) for band in bands}
        first = next(iter(registers), None)
        for node in reads(*(value for name in tree for _, value in scope.stores[name])):
            if (spot := scope.spots.get(node)) and node not in scope.places:
                if first and first in spot.row.names | spot.column.names and first != vector_counter(spot, registers):
                    continue
                name = unused(f"{spot.tile.name}_vector", {each.tensor.name for each in scope.places.values()})
                statements, place = fetched(spot, name, registers, set(self._threads))
                found, scope = [*found, *statements], replace(scope, places={**scope.places, node: place})
        return found, scope

    def _loop(self, tree: Tree, scope: Scope) -> list[Code]:
        band = tree.head
        assert isinstance(band, Band)
        counter = self._counters.of[band]
        if band.role == "registers":
            low, high = self._counters.fixed_box(band)
            body = tidy(self._node(tree.below, scope.within(counter, (low, high))))
            return [For(counter, Poly.of(low), Poly.of(high + 1), body, 0)] * bool(body)
        known = scope.known - self._threads.keys() if _has_ring(tree) else scope.known
        start, stop, conditions = self._counters.span(band, tree, scope.facts, known)
        if start == stop:
            return []
        inner = replace(scope.assuming(conditions), known=scope.known | {counter})
        start, stop = scope.spell(start), scope.spell(stop)
        if band.role == "ring" and (staged := self._staged(band, tree, inner)):
            return [self._ring(counter, start, stop, tree.below, replace(inner, spots=staged, is_in_ring=True))]
        body = tidy(self._node(tree.below, inner))
        return [statements.unrolling(counter, start, stop, body, scope.is_in_ring)] * bool(body)

    def _staged(self, band: Band, tree: Tree, scope: Scope) -> dict[Read, Spot]:
        if band not in self._spots:
            candidates: dict[Read, dict[str, Bounds | None]] = {}
            for leaf in self._counters.under(tree):
                for node in reads(*(value for _, value in scope.stores[leaf.statement.name])):
                    is_moving = any(self._counters.of[band] in each.names for each in node.subscripts)
                    if is_moving and not (node.data or node.tensor in self._written or isinstance(node.tensor, Local)):
                        own, other = self._boxes(leaf, scope.known), candidates.get(node, {})
                        candidates[node] = other | {
                            c: box if other.get(c, box) == box else None for c, box in own.items()
                        }
            self._spots[band] = spots(candidates, [*self._threads][-1], self._tile_names)
        return self._spots[band]

    def _ring(self, counter: str, start: Poly, stop: Poly, tree: Tree, scope: Scope) -> Ring:
        def copies(known: Scope) -> Body:
            return tuple(_copy(tile, known) for tile in dict.fromkeys(spot.tile for spot in scope.spots.values()))

        fill, body = copies(scope), tidy(self._node(tree, scope))
        if full := self._full(tree, scope, counter):
            whole, test = scope.assuming(full), scope.test([full])
            fill = (If(test, copies(whole), fill),) if copies(whole) != fill else fill
            body = (If(test, tidy(self._node(tree, whole)), body, "A full iteration."),)
        return Ring(counter, start, stop, fill, body)


def _located(store: tuple[Read, Expr], leaf: Leaf, edges: Ranges | None) -> tuple[Read, Expr]:
    """In terms of counters; and, given `edges`, with each tensor's `outside` spelt out."""
    element, value = substituted_element(store[0], leaf.indices), substituted(store[1], leaf.indices)
    return element, spelt_out(value, edges) if edges else value


def _copy(tile: Tile, scope: Scope) -> Copy:
    facts = scope.within(ROW, (0, tile.rows - 1)).within(COLUMN, (0, tile.columns - 1)).facts
    return Copy(tile, tile.element.offset, tuple(facts.missing(tile.limits)))


def _has_ring(tree: Tree) -> bool:
    return any(band.role == "ring" for band in tree.bands)
