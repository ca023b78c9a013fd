"""Inlines temporaries, and keeps in memory those that cannot be inlined."""

from collections import Counter
from dataclasses import replace

from kernwright.fusion.added_products import in_one_sum
from kernwright.fusion.edges import may_pass_edges, past_edges, suits_past_edges
from kernwright.fusion.grouping import fits_one_launch, grouped, together
from kernwright.fusion.marks import marked, products
from kernwright.fusion.operands import Products
from kernwright.fusion.ordering import Ordering
from kernwright.fusion.packing import with_packing
from kernwright.fusion.phases import Phase, phases
from kernwright.fusion.rankings import with_rankings_joined
from kernwright.fusion.renaming import renamed
from kernwright.fusion.repeats import has_few_terms, why_not_reduced_here
from kernwright.ir.expr import (
    MOST_DATA_DEPTH,
    Axis,
    Const,
    Expr,
    Named,
    Read,
    Reduce,
    read,
    reads,
    reductions,
    rewrite,
    temporary_element,
    walk,
)
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.ordered import as_extremes
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.ranges import Ranges
from kernwright.ir.reducers import ARGTOPK, ONLINE_MAX, ONLINE_SUM
from kernwright.ir.substitution import everywhere, replaced, substituted
from kernwright.ir.tensor import Tensor
from kernwright.place import Place
from kernwright.plan.attention import online
from kernwright.plan.edges import with_edges
from kernwright.plan.reductions import MARK, expert_selector, is_matrix_product
from kernwright.plan.unrolling import without_reductions
from kernwright.plan.work import Store, Work, free_axes, normalise
from kernwright.plan.workspace import Buffer

_MOST_INLINED_NODES = 2000
_MOST_INLINED_REDUCTIONS = 8  # Each pass computes again, for every term, what those before it did.
_MOST_PRODUCTS = 4  # In one step.
_ALL_THAT_FOLLOW = -1  # In place of a statement: what follows a ranking must fit a launch of its own.

Fused = tuple[list[Work], list[Buffer]]


class _MustKeep(Exception):
    """Starts inlining again, with one more statement's result kept in memory."""

    def __init__(self, statement: int, reason: str) -> None:
        self.statement = statement
        self.reason = reason


def fuse(
    kernel: Kernel, joins_products: bool = True, pairs: bool = False, links: frozenset[str] = frozenset()
) -> Fused:
    """The steps in order, and the buffers that they need. With `pairs`, a step may store two parts of one tensor,
    or a map beside a reduction. The temporaries in `links` are not inlined.
    """
    cut, buffers = phases(kernel)
    works: list[Work] = []
    if kernel.partly_written:
        kernel = replace(kernel, statements=tuple(dict.fromkeys(each for phase in cut for each in phase.statements)))
    for phase in cut:
        kept = {n: "it lies between two stencils" for n, s in enumerate(phase.statements) if s.target.name in links}
        while True:
            ordering = Ordering(kernel, phase.results, works, buffers)
            try:
                works += _Fusion(kernel, phase, ordering, kept, _MOST_PRODUCTS if joins_products else 1).run(pairs)
                break
            except _MustKeep as need:
                kept[need.statement] = need.reason
        buffers += ordering.buffers
    return with_packing(works, buffers, kernel)


class _Fusion:
    def __init__(
        self, kernel: Kernel, phase: Phase, ordering: Ordering, kept: dict[int, str], most_products: int
    ) -> None:
        self._phase = phase
        self._most_products = most_products
        self._kernel = kernel
        self._kept = kept
        self.latest: dict[str, tuple[int, Statement]] = {}  # What each name now holds, already inlined.
        self._ordering = ordering
        self._marked: dict[str, Poly] = {}  # The extent of each marked index.
        self._reducing: dict[str, list[int]] = {}  # The inlined statements that reduce into each name.
        self._last_writes = {statement.target.name: n for n, statement in enumerate(phase.statements)}
        self._inlined: set[int] = set()  # The statements whose values have been copied into others.
        self._operations: Counter[str] = Counter()  # In what each name now holds, at most.
        self._products = Products(self, kernel, ordering)
        self._rankings: set[Tensor] = set()  # The places found so far, if what reads them may count on joining them.

    def run(self, pairs: bool) -> list[Work]:
        parts = []
        for number, statement in enumerate(self._phase.statements):
            name, axes, place = statement.target.name, statement.axes, statement.place
            value = self.fitted(statement.stored, self.inline(statement.value, axes, place), axes, place)
            if not statement.is_whole:
                parts.append(self._part(statement, value))
                continue
            own = list(walk(statement.value))
            operations = len(own) + sum(self._operations[each.tensor.name] for each in own if isinstance(each, Read))
            self.latest[name], self._operations[name] = (number, replace(statement, value=value)), operations
            if number in self._kept:
                self._store(name)
            elif reductions(statement.value):
                self._reducing.setdefault(name, []).append(number)

        finals = [self.latest[tensor.name][1] for tensor in self._phase.results] + parts
        works = [Work(s.axes, (Store(s.stored, s.value),), s.place) for s in finals if s.value is not s.stored]
        works = self._ordering.steps(grouped(works, self._kernel, self._most_products, pairs), pairs)
        works = [normalise(work, self._kernel) for work in works]
        works, self._ordering.buffers = with_rankings_joined(works, self._ordering.buffers, self._kernel)
        if self._rankings and not all(fits_one_launch(work, self._kernel) for work in works):
            raise _MustKeep(_ALL_THAT_FOLLOW, "")
        self._check_none_repeats(works)
        return works

    def _part(self, statement: Statement, value: Expr) -> Statement:
        """With the data on its left inlined too. An address has no reduction in it, and neither has a scatter-add."""
        axes, place = statement.axes, statement.place

        def plain(name: str, own: Expr) -> Expr:
            if not reductions(own):
                return own
            free = free_axes(own, axes)
            element = temporary_element("", own.dtype, free)
            return self._ordering.keep(name, free, self.fitted(element, own, free, place), "a scatter needs it", place)

        term = plain("term", value) if statement.adds else value
        data = {own: plain("index", self.inline(own, axes, place)) for own in statement.element.operands}
        found = statement.with_computed(lambda own: data.get(own, own))
        return replace(found, value=term)

    def _store(self, name: str) -> None:
        """Puts what a name now holds in memory: in its output, if that is its last value and nothing else is there."""
        number, statement = self.latest[name]
        target, axes, value, place = statement.target, statement.axes, statement.value, statement.place
        if self._ordering.is_vacant(target) and self._last_writes[name] == number:
            self._ordering.early.append(Work(axes, (Store(statement.element, value),), place))
            value = statement.element
        else:
            value = self._ordering.keep(name, axes, value, self._kept[number], place, like=target)
        self.latest[name], self._operations[name] = (number, replace(statement, value=value)), 0

    def must_keep(self, name: str, reason: str) -> None:
        """Inlining need start again only if it has already copied the value somewhere."""
        number, _ = self.latest[name]
        if number in self._inlined:
            raise _MustKeep(number, reason)
        self._kept[number] = reason
        if others := [each for each in self._reducing.pop(name, []) if each != number]:
            self._reducing[name] = others
        self._store(name)

    def inline(self, value: Expr, axes: tuple[Axis, ...], place: Place) -> Expr:
        """`value` in terms of memory."""

        def inline(node: Expr) -> Expr:
            if (plain := as_extremes(node, self._kernel.size_bounds)) is not node:
                return self.inline(plain, axes, place)
            if isinstance(node, Reduce) and node.reducer in (ONLINE_MAX, ONLINE_SUM):
                return self._products.attention(node, axes, place)
            if isinstance(node, Reduce) and node.reducer is ARGTOPK:
                return self._ranked(node, axes, place)
            if isinstance(node, Reduce) and (selector := expert_selector(node, axes, self._kernel)):
                return self._products.grouped(node, selector, axes, place)
            if isinstance(node, Reduce):
                is_gemm = is_matrix_product(node, axes, self._kernel)
                return (self._products.product if is_gemm else self._inline_terms)(node, axes, place)
            return self._resolve(node, axes) if isinstance(node, Read) else node

        return rewrite(value, inline, into_reductions=False)

    def fitted(self, element: Read, value: Expr, axes: tuple[Axis, ...], place: Place) -> Expr:
        """`value`, with no more reductions left in it than one launch can compute."""
        keep = self._ordering.keep

        def fits(value: Expr) -> bool:
            may_join = self._rankings and any(node.tensor in self._rankings for node in reads(value))
            return bool(may_join) or fits_one_launch(Work(axes, (Store(element, value),), place), self._kernel)

        while not fits(value):
            if products(value):
                reason = "a matrix product needs its values"
            else:
                reason = "one launch could not compute it together with what needs it, or not as fast"
            if inlined := [node for node in self._inlined_reductions(value) if marked(node)]:
                enough = (node for node in inlined if fits(replaced(value, {node: Const(node.dtype, 0)})))
                raise _MustKeep(self._reducing[next(enough, inlined[0]).name][-1], reason)
            # An online reduction is kept whole, with those inside it.
            node = min(online(value)[-1:] or marked(value), key=lambda each: len(free_axes(each, axes)))
            value = everywhere(value, node, keep(node.reducer.name, free_axes(node, axes), node, reason, place))
        if len(nodes := products(value)) < 2:
            return value
        joined = together(nodes, axes, self._most_products)
        if len(joined) == 1 and self._most_products > 1:
            joined = in_one_sum([value], axes, self._kernel) or joined
        reason = "its loop is not that of the step's other product"
        apart = {n: keep("product", free_axes(n, axes), n, reason, place) for n in nodes if n not in joined}
        return replaced(value, {**joined, **apart})

    def _inlined_reductions(self, *values: Expr) -> list[Named]:
        return [node for node in walk(*values) if isinstance(node, Named) and node.name in self._reducing]

    def _check_none_repeats(self, works: list[Work]) -> None:
        """A reduction that two steps need is better computed once. The last goes first, as it may take others in."""
        counts: Counter[str] = Counter()
        for work in works:
            names = [node.name for node in self._inlined_reductions(*work.values) if marked(node)]
            counts.update({*names, *(element.tensor.name for element, value in work.stores if marked(value))})
        for name, numbers in reversed(self._reducing.items()):
            if counts[name] > 1:
                raise _MustKeep(numbers[-1], "several steps need it")

    def _inline_terms(self, node: Reduce, axes: tuple[Axis, ...], place: Place) -> Expr:
        """Marks the reduction's indices, so that they meet no others wherever it is inlined."""
        if any(axis.extent == ZERO for axis in node.axes):
            return node.identity
        indices, own = dict.fromkeys((axis.name for axis in node.axes), ZERO), []
        for name, extent in (axis for axis in node.axes if axis.extent != ONE or node.reducer.is_indexed):
            unique = name + MARK
            while self._marked.setdefault(unique, extent) != extent:
                unique += MARK
            indices[name] = Poly.of(unique)
            own.append(Axis(unique, extent))
        value = self.inline(substituted(node.value, indices), (*axes, *own), place)
        return node.over(tuple(own), value) if own else value

    def _ranked(self, node: Reduce, axes: tuple[Axis, ...], place: Place) -> Expr:
        """A ranking is a step of its own, which those that need it may later join."""
        value = self._inline_terms(node, axes, place)
        own = free_axes(value, axes)
        element = temporary_element("", value.dtype, own)
        value = self.fitted(element, value, own, place)
        places = self._ordering.keep("places", own, value, "a later step needs what argtopk finds", place)
        self._rankings |= set() if _ALL_THAT_FOLLOW in self._kept else {places.tensor}
        return places

    def _resolve(self, node: Read, axes: tuple[Axis, ...]) -> Expr:
        """What a read gives: the inlined value of the last statement to write it, or else memory."""
        ranges = Ranges(dict(axes), self._kernel.size_bounds)
        if node.tensor.name not in self.latest:
            return with_edges(node, ranges)
        name = node.tensor.name
        number, statement = self.latest[name]
        obstacle = why_not_reduced_here(node, statement, axes, self._kernel)
        if number not in self._kept and (reason := self._why_kept(node, ranges, obstacle)):
            self.must_keep(name, reason)
        value = self.latest[name][1].value
        if number in self._kept:
            assert isinstance(value, Read)
            return with_edges(read(value.tensor, node.subscripts), ranges)
        self._inlined.add(number)
        if may_pass_edges(node, ranges):
            value = past_edges(node, statement.axes, without_reductions(value), ranges)
        else:
            value = renamed(without_reductions(value) if obstacle else value, statement.axes, node.subscripts)
        return value if isinstance(value, Read | Const) else Named(value.dtype, value, name)

    def _why_kept(self, node: Read, ranges: Ranges, obstacle: str) -> str:
        """Why this read needs its tensor to be in memory, if it does. `obstacle` is one to inlining its reductions."""
        name = node.tensor.name
        _, statement = self.latest[name]
        is_repeatable = node.tensor.is_temporary and has_few_terms(statement.value) and not self._kernel.program
        if may_pass_edges(node, ranges) and not (is_repeatable and suits_past_edges(node, statement.value)):
            return "it is read past its edges"
        if obstacle and not has_few_terms(statement.value):
            return obstacle
        if statement.value.data_depth > MOST_DATA_DEPTH:
            return f"inlined, its subscripts would be nested over {MOST_DATA_DEPTH} deep"
        if len(marked(statement.value)) > _MOST_INLINED_REDUCTIONS:
            return f"inlined, it would bring over {_MOST_INLINED_REDUCTIONS} reductions"
        if self._operations[name] > _MOST_INLINED_NODES:
            self._operations[name] = sum(1 for _ in walk(statement.value))
        if self._operations[name] > _MOST_INLINED_NODES:
            return f"inlined, it would take over {_MOST_INLINED_NODES:,} operations"
        return ""
