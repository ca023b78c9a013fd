"""Derives the online softmax from a kernel's statements, however they spell it.

For any `m` that a row shares, `exp(score - m)` is `exp(score - row_max) * exp(row_max - m)`. So a sum along the keys
of such terms is one of `plan/attention.py`'s online sums, times what the term's other factors come to at the row's
maximum. Statements that hold scores are then read by nothing, and go.
"""

from dataclasses import replace

from kernwright.fusion.scores import masked
from kernwright.fusion.weights import NearMiss, Term, Unlike, at_row_max, moves, times
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import BF16, BOOL, F16, F32
from kernwright.ir.expr import (
    Axis,
    Call,
    Cast,
    Const,
    Expr,
    Read,
    Reduce,
    reads,
    reductions,
    rewrite,
    temporary_element,
    walk,
)
from kernwright.ir.kernel import Kernel, Statement, needed
from kernwright.ir.poly import ONE, Poly, product
from kernwright.ir.products import factors, is_product
from kernwright.ir.reducers import MAX, SUM
from kernwright.ir.scales import group_length, scale_of
from kernwright.ir.substitution import substituted
from kernwright.place import Place
from kernwright.plan.attention import MASKED, OF_A_BYTE, Softmax, online, softmax_of, value_of
from kernwright.plan.reductions import MARK
from kernwright.plan.work import free_axes

_WIDEST_HEAD = 1024


def with_online_softmax(kernel: Kernel) -> Kernel:
    """The same kernel, if it has no attention."""
    first = _Derivation(kernel, None)
    if not first.products:
        return kernel
    statements = needed(_Derivation(kernel, first.products).statements)
    for statement in reversed(statements):
        if statement.target.name in first.scores:
            how = "is an output" if statement.target.is_output else "is needed for more than the softmax"
            raise NearMiss(f"{statement.target.name} {how}")
    return replace(kernel, statements=statements)


def _tensors(node: Reduce) -> frozenset[str]:
    """What tells one product of queries and keys from another, whatever their indices are called."""
    return frozenset(each.tensor.name for each in reads(node))


class _Derivation:
    """Rewrites the statements in order. Only softmaxes of the `wanted` products change; with None, it finds those."""

    def __init__(self, kernel: Kernel, wanted: set[frozenset[str]] | None) -> None:
        self._kernel, self._wanted, self._sizes = kernel, wanted, kernel.size_bounds
        self._marked: dict[tuple[str, Poly], Axis] = {}
        self._known: dict[str, Statement] = {}  # Those on the way from a product to its weights, written out in full.
        self.products: set[frozenset[str]] = set()  # Those whose softmax weighs values.
        self.scores: set[str] = set()  # The tensors that hold their scores or weights.
        self.statements: list[Statement] = []
        self._names = kernel.parameter_names | {each.target.name for each in kernel.statements}
        for statement in kernel.statements:
            self._add(statement)

    def _add(self, statement: Statement) -> None:
        name, self._axes = statement.target.name, statement.axes
        value = rewrite(statement.value, self._online_if_so, into_reductions=False)
        last = value if _is_one_attention(value) else self._apart(value, statement.place)
        self.statements.append(replace(statement, value=last))
        try:
            whole = self._expanded(value) if statement.is_whole and statement.target.outside is None else None
        except Unlike:
            whole = None
        self._known[name] = replace(statement, value=whole or value)
        is_mask = whole and MASKED in walk(whole, into_reductions=False)
        if not whole or not (any(map(_may_score, reductions(whole))) or is_mask) or any(map(value_of, online(whole))):
            del self._known[name]
        self._known = {k: own for k, own in self._known.items() if all(x.tensor.name != name for x in own.reads)}

    def _apart(self, node: Expr, place: Place) -> Expr:
        """With each attention in a statement of its own, as a launch has room for no other reduction."""
        if _is_one_attention(node):
            axes, name = free_axes(node, self._axes), unused("attention", self._names)
            element = temporary_element(name, node.dtype, axes)
            self._names.add(name)
            self.statements.append(Statement(element.tensor, axes, node, place, is_implied=True))
            return element
        if isinstance(node, Read | Reduce) or not any(map(value_of, online(node))):
            return node
        return node.with_operands(tuple(self._apart(each, place) for each in node.operands))

    def _online_if_so(self, node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.reducer not in (MAX, SUM) or node.dtype is not F32:
            return node
        keys, term = self._along("keys", node)
        try:
            return self._softmax(keys, self._expanded(term)).row_max if node.reducer is MAX else self._sum(keys, term)
        except Unlike:
            return node

    def _along(self, role: str, node: Reduce) -> tuple[Axis, Expr]:
        """A reduction's term along one index, which all that have this role and extent share."""
        extent = product(axis.extent for axis in node.axes)
        if (role, extent) not in self._marked:
            name = node.axes[0].name.removesuffix("_term")
            while name + MARK in dict(self._marked.values()):
                name += MARK
            self._marked[role, extent] = Axis(name + MARK, extent)
        own, values, inner = self._marked[role, extent], {}, ONE
        for axis in reversed(node.axes):
            place = Poly.of(own.name) // inner
            values[axis.name], inner = place if axis is node.axes[0] else place % axis.extent, inner * axis.extent
        return own, substituted(node.value, values)

    def _expanded(self, value: Expr) -> Expr:
        """With what its temporaries hold, as far back as a product."""

        def change(node: Expr) -> Expr:
            match node:
                case Call(dtype, "rounded *", operands):
                    return Call(dtype, "*", operands)
                case Read(_, tensor, subscripts) if (known := self._known.get(tensor.name)) and not node.data:
                    values = dict(zip(dict(known.axes), subscripts, strict=True))
                    return node if _would_capture(known.value, values) else substituted(known.value, values)
                case Reduce() if MARK not in node.axes[0].name:
                    if not is_product(node) or node.dtype is not F32 or reductions(node.value):
                        raise Unlike
                    head, term = self._along("head", node)
                    return node.over((head,), term)
            return node

        return rewrite(value, change, into_reductions=False, into_data=False)

    def _softmax(self, keys: Axis, score: Expr) -> Softmax:
        found = [node for node in reductions(score) if keys.name in node.names]
        if not found or online(score) or (self._wanted is not None and _tensors(found[0]) not in self._wanted):
            raise Unlike
        mask, live = masked(score)
        return Softmax.of(keys, mask.condition, live)

    def _sum(self, keys: Axis, term: Expr) -> Expr:
        found = self._taken_apart(keys, term, is_expanded=False)
        if not found:
            raise Unlike
        scores = next(node for node in _bare_products(found.power) if keys.name in node.names)
        query, key = (each.names for each in sorted(factors(scores), key=lambda each: keys.name in each.names))
        values = frozenset().union(*(each.names for each in found.values)) - self._sizes.keys()
        # Values have columns of their own, and are shared by the queries that share keys.
        weighs = bool(values - found.power.names) and values.isdisjoint(query - key)
        if not weighs:
            for axis in free_axes(found.power, self._axes) if found.values and values.isdisjoint(query - key) else ():
                if group_length([found.power], (axis,)) > 1 == group_length(found.values, (axis,)):
                    raise NearMiss(f"{axis.name} runs over heads and their columns; give the result an axis for each")
            return self._total(keys, found, _tensors(scores))
        softmax, factor = at_row_max(keys, found)
        self._check_operands(softmax, found)
        self.products.add(_tensors(scores))
        for name, known in self._known.items():
            self.scores |= {name} if _tensors(scores) in map(_tensors, _bare_products(known.value)) else set()
        return times(softmax.weighted(found.dtype, found.values[0]), factor)

    def _total(self, keys: Axis, term: Term, tensors: frozenset[str]) -> Expr:
        """Until it is known that these weights weigh values, nothing about them is an obstacle."""
        if term.values or (self._wanted is not None and tensors not in self._wanted):
            raise Unlike
        try:
            softmax, factor = at_row_max(keys, term)
        except NearMiss:
            raise Unlike from None
        if (term.is_miscast or term.dtype is not F32) and self._wanted:
            raise NearMiss("the weights are rounded before they are added up; round them only in the product")
        return times(softmax.total, factor)

    def _taken_apart(self, keys: Axis, node: Expr, is_expanded: bool) -> Term | None:
        """None unless it is proportional to one `exp` of scores. Values stay as they are written."""

        def inner(each: Expr) -> Term | None:
            return self._taken_apart(keys, each, is_expanded)

        def shared(each: Expr) -> Expr:
            return self._expanded(each) if any(x.tensor.name in self._known for x in reads(each)) else each

        match node:
            case Read() if not is_expanded:
                return self._taken_apart(keys, self._expanded(node), True)
            case Call(_, "exp" | "exp2"):
                power = self._expanded(node)
                assert isinstance(power, Call)
                return Term(power) if any(keys.name in each.names for each in _bare_products(power)) else None
            case Cast(dtype, value) if found := inner(value):
                if dtype is not F32 and (found.values or found.dtype not in (F32, dtype)):
                    return found._replace(is_miscast=True)
                return found if dtype is F32 else found._replace(dtype=dtype)
            case Call(_, "where", (test, value, Const(_, 0))) if found := inner(value):
                return found._replace(guards=(*found.guards, self._expanded(test)))
            case Call(_, "where", (test, Const(_, 0), value)) if found := inner(value):
                return found._replace(guards=(*found.guards, Call(BOOL, "not", (self._expanded(test),))))
            case Call(_, "/", (value, divisor)) if not moves(divisor, keys) and (found := inner(value)):
                return found._replace(factor=Call(F32, "/", (found.factor, shared(divisor))))
            case Call(_, "*" | "rounded *", (a, b)):
                for value, other in (a, b), (b, a):
                    if found := inner(value):
                        if not moves(other, keys):
                            return found._replace(factor=times(found.factor, shared(other)))
                        return found._replace(values=(*found.values, other.value if isinstance(other, Cast) else other))
        return None

    def _check_operands(self, softmax: Softmax, term: Term) -> None:
        if len(products := reductions(softmax.row_max.value)) > 1:
            raise NearMiss(f"its scores hold {len(products)} products; join their operands into one query and one key")
        if sum(softmax.keys.name in each.names for each in factors(softmax.product)) > 1:
            raise NearMiss("both factors of its scores change from key to key")
        if len(term.values) > 1 or term.is_miscast:
            fix = "cast the weights alone, and the values with their scales"
            raise NearMiss(f"its weights and values are not the only factors that change from key to key; {fix}")
        (value,), query, key = term.values, softmax.query, softmax.key
        columns = [extent for name, extent in self._axes if name in value.names - softmax.row_max.names]
        widths = softmax.product.axes[0].extent, product(columns)
        if any(width.bounds(self._sizes)[1] > _WIDEST_HEAD for width in widths):
            raise NearMiss(f"a head may be wider than {_WIDEST_HEAD:,}; fix its size, or give that a `max`")
        narrow = next((x for x in (query.dtype, key.dtype, term.dtype, value.dtype) if x in (F16, BF16)), BF16)
        for each in (each for each in softmax.product.value.operands if scale_of(each)):  # No MMA here applies one.
            query, key = (query, each) if softmax.keys.name in each.names else (each, key)
        wide = [query, *(each for each in (key, value) if each.dtype not in OF_A_BYTE)]
        casts = [self._kernel.cast_in_spec(narrow.name, each) for each in wide if each.dtype is not narrow]
        if term.dtype is not narrow:
            casts.insert(query.dtype is not narrow, f"`{narrow}(...)` round the weights")
        if fix := " and ".join(casts).replace(MARK, ""):
            raise NearMiss(f"its products do not use tensor cores, which would lower their precision; {fix} would")


def _may_score(node: Reduce) -> bool:
    """Not a norm, whose factors have the same indices: the scores read that from memory."""
    return not is_product(node) or len({each.names for each in factors(node)}) > 1


def _is_one_attention(value: Expr) -> bool:
    """Whether it has a weighted sum, and no reductions but those of that one's softmax."""
    sums = [node for node in online(value) if value_of(node)]
    return len(sums) == 1 and set(reductions(value)) <= {*reductions(sums[0]), softmax_of(sums[0]).total}


def _bare_products(value: Expr) -> list[Reduce]:
    """Those outside its online reductions."""
    return [node for node in walk(value, into_reductions=False) if isinstance(node, Reduce) and is_product(node)]


def _would_capture(value: Expr, subscripts: dict[str, Poly]) -> bool:
    """Whether one of its reductions would take an arriving index for its own."""
    pairs = ((node, name) for node in reductions(value) for name in node.names & subscripts.keys())
    return any(node.axes[0].name in subscripts[name].names for node, name in pairs)
