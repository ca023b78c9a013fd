"""The arithmetic that the reduce kernel's templates ask for."""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic, InVector, Leaves, name_of
from kernwright.emit.helpers import use
from kernwright.emit.integers import fits_int
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import BF16, F16, F32, I64
from kernwright.ir.expr import (
    Call,
    Cast,
    Const,
    Expr,
    Named,
    Position,
    Read,
    Reduce,
    gathers,
    reads,
    reductions,
    rewrite,
    walk,
)
from kernwright.ir.poly import Poly
from kernwright.ir.products import is_product
from kernwright.ir.substitution import replaced
from kernwright.kernels.reduce.positions import PositionsCode
from kernwright.kernels.reduce.variant import Pass, ReductionVariant
from kernwright.plan.transfer import Access


class Terms(NamedTuple):
    """What element e of a vector gives to some partial results."""

    statements: list[str]  # The named values that come first.
    parts: dict[str, list[str]]  # By the partial result's name.


def _parts(node: Reduce) -> tuple[Expr, ...]:
    """A term, or its factors if the sum takes their product unrounded."""
    return node.value.operands if node.dtype.is_float and is_product(node) else (node.value,)


def _unnamed(value: Expr) -> Expr:
    return _unnamed(value.value) if isinstance(value, Named) else value


def _bare(value: Expr) -> Expr:
    return rewrite(value, _unnamed, into_data=False)


class ReductionCode(PositionsCode):
    """Each value is computed as seldom as it can be: for a result, for a group's vector, or for a term."""

    def __init__(self, variant: ReductionVariant, site: Site) -> None:
        super().__init__(variant, site)
        self.known: dict[Pass, list[Expr]] = {}  # The values that are computed, once for each result, before a pass.
        known: list[Expr] = []
        for each in variant.passes:
            self.known[each] = [node for node in self._needed(each) if node not in known]
            known += self.known[each]

        self._by_group = self._same_in_groups()  # And those that are computed once for each vector of a group.

        taken: set[str] = set()
        self.names: dict[Expr, str] = {}
        for node in (*self._reduction.work.reductions, *known, *self._by_group):
            taken.add(name := unused(node.reducer.name if isinstance(node, Reduce) else name_of(node), taken))
            self.names[node] = f"{name}_so_far" if isinstance(node, Reduce) else f"{name}_of"
        self.kept = {node: f"{name_of(node)}_kept{number or ''}" for number, node in enumerate(self._repeated())}

    def reducer(self, node: Reduce) -> str:
        """Its struct. Integers take 32 bits where that is enough for one block."""
        side, state = self.term_side, node.dtype.cuda
        if node.dtype is I64:
            fewest, most = side.group.extent.bounds(self.at().bounds)
            if node.axes == self._reduction.in_group:
                fewest = most = self._reduction.group_size
            elif not self.variant.tiling.launch_splits:
                most = min(most, most // self.variant.tiling.splits + side.tile)
            if fits_int(node.reducer.bounds(self._speller().bounds(node.value), (min(fewest, most), most))):
                state = "int"
        return f"{use(node.reducer.cuda)}<{state}>"

    def _needed(self, current: Pass) -> list[Expr]:
        """The values that a pass needs from earlier ones, and that are the same for every term."""
        found: dict[Expr, None] = {}
        pending, stores = self._roots(current), current.stores + current.group_stores
        for node in reversed(list(walk(*pending, into_reductions=False))):
            if node in pending and not isinstance(node, Reduce) and (reductions(node) or self._gathers(node)):
                if self._reduction.varies_by_term(node):
                    pending += node.inputs if node not in self.choices else ()
                elif not any(self.unrounded(*each) is not node for each in stores if each[1] is node):
                    found[node] = None
        return list(reversed(found))

    def _gathers(self, value: Expr) -> bool:
        """Whether it needs a load that no vector of terms brings."""
        return any(not self._reduction.varies_by_term(node) for node in gathers(value))

    def knowing(self, current: Pass) -> list[str]:
        earlier = [node for node in self._known_by(current) if node not in self.known[current]]
        values = [(f"{self.names[node]}[e]", node) for node in self.known[current]]
        return self._speller(earlier, by_result=True).statements(values)

    def _known_by(self, current: Pass) -> list[Expr]:
        passes = self.variant.passes
        return [node for each in passes[: passes.index(current) + 1] for node in self.known[each]]

    def paired(self, node: Reduce) -> Access | None:
        """The vector of 16-bit floats that is just its terms, if they can be combined two at a time."""
        variant, value = self.variant, _unnamed(self.filled(node.value))
        value = _unnamed(value.operands[0]) if self.is_magnitude(node) else value
        if not (node.reducer.cuda_pairs and variant.along_terms) or variant.ends_inside_vectors or variant.vec_size < 4:
            return None
        source = value.value if isinstance(value, Cast) and value.value.dtype in (F16, BF16) else None
        return next((each for each in variant.term_accesses if each.element is source and not each.is_uniform), None)

    def is_magnitude(self, node: Reduce) -> bool:
        value = _unnamed(self.filled(node.value))
        return isinstance(value, Call) and value.function == "abs"

    def terms_of(self, current: Pass) -> Terms:
        """Those of the reductions that do not take a whole vector at once."""
        return self.terms(current, [n for n in current.reductions if not (self.paired(n) or self.is_placed(n))])

    def is_placed(self, node: Reduce) -> bool:
        """Whether it is an `argmax` of floats, of which each vector has neighbours."""
        variant, (axis, *others) = self.variant, self.term_side.group.axes
        is_cut = variant.ends_inside_vectors or variant.skewed
        match node.value:
            case Call(_, "with place", (term, Position(_, place))) if term.dtype is F32 and place.name == axis.name:
                return variant.along_terms and variant.vec_size >= 4 and not (others or is_cut)
        return False

    def placed(self, current: Pass, node: Reduce) -> list[str]:
        term = f"{self.names[node]}_terms[e]", node.value.operands[0]
        return self._speller(self._known_by(current)).statements([term])

    @property
    def first_place(self) -> str:
        return self.at().text(Poly.of(self.term_side.group.symbol))

    def _same_in_groups(self) -> list[Expr]:
        """The largest values that follow from a group's reductions, and are the same for all its terms."""
        reduction, names = self._reduction, {axis.name for axis in self._reduction.in_group}
        grouped = list(chain(*reduction.group_levels))

        def is_same(value: Expr) -> bool:
            leaves = (node for node in walk(value, into_reductions=False) if isinstance(node, Read | Position))
            return all(names.isdisjoint(node.own_names) for node in leaves)

        values = [part for node in grouped for part in _parts(node)] + [value for _, value in reduction.term_stores]
        users = [node for node in walk(*values, into_reductions=False) if not is_same(node)] if grouped else []
        used = dict.fromkeys(_unnamed(each) for node in users for each in node.inputs if is_same(each))
        found = (node for node in used if node.dtype.is_float and not isinstance(node, Reduce))
        return [node for node in found if not set(grouped).isdisjoint(reductions(node))]

    def following(self, level: list[Reduce]) -> list[Expr]:
        """Those of a group's values that this level's reductions complete."""
        levels = self._reduction.group_levels
        later = set(chain(*levels[levels.index(level) + 1 :]))
        return [n for n in self._by_group if later.isdisjoint(reductions(n)) and set(level) & set(reductions(n))]

    def knowing_group(self, current: Pass, level: list[Reduce]) -> list[str]:
        values = [(self.names[node], node) for node in self.following(level)]
        return self._speller(self._known_by(current), computed=self.following(level)).statements(values)

    def terms(self, current: Pass, nodes: list[Reduce]) -> Terms:
        parts = {self.names[node]: _parts(node) for node in nodes}
        statements, texts = self._speller(self._known_by(current)).values([*chain(*parts.values())])
        remaining = iter(texts)
        return Terms(statements, {name: [next(remaining) for _ in own] for name, own in parts.items()})

    def group_levels(self, current: Pass) -> list[list[Reduce]]:
        return self._reduction.group_levels if current == self.variant.passes[-1] else []

    def rescaled_terms_of(self, current: Pass) -> Terms:
        """Those of a sum that is relative to the largest term so far."""
        (total,) = current.rescaled
        # Each power's error is at most (2 + 1.3 |x|) ulps, and its weight exp(x): less than the sum's own roundings.
        powers = [node for node in walk(total.value, into_reductions=False) if node in self._powers()][-1:]
        others: Leaves = {current.largest: f"base[{self.own}]"}
        statements, texts = self._speller(self._known_by(current), others=others, powers=powers).values([total.value])
        return Terms(statements, {self.names[total]: texts})

    def storing(self, current: Pass, stores: Iterable[tuple[Access, Expr]]) -> list[str]:
        return self._speller(self._known_by(current)).statements(self.results(stores))

    def finishing(self) -> list[str]:
        speller = self._speller(self._known_by(self.variant.passes[-1]), by_result=True)
        return speller.statements(self.results(self.variant.epilogue.stores))

    def _divides_quickly(self, value: Expr) -> bool:
        """Whether a quotient goes straight to a narrow float, and its divisor is the same for every term."""
        match value:
            case Cast(dtype, Call(real, "/", (_, divisor)) as quotient) if dtype.is_float and real is F32:
                users = [node for node in walk(*self._reduction.work.values) if quotient in node.operands]
                return users == [value] and bool(reductions(divisor)) and not self._reduction.varies_by_term(divisor)
        return False

    def _hastened(self) -> list[Expr]:
        """The calls that a kernel with narrow outputs makes in a quicker form, as it would be bound by them."""
        quotients = (value.operands[0] for _, value in self.variant.passes[-1].stores if self._divides_quickly(value))
        return [*self._powers(), *quotients] if self._kernel.has_narrow_outputs else []

    def _repeated(self) -> list[Expr]:
        """Of terms in registers, what several passes need and nvcc would compute for each.

        Those are the terms of a first pass that reads shared memory, and the quick powers.
        """
        variant, first = self.variant, self.variant.passes[0]
        if not variant.is_held or not all(self.is_preloaded(each) or each in variant.resident for each in first.loads):
            return []
        resident = {each.element for each in variant.resident}
        terms = (_unnamed(node.value) for node in first.reductions if not is_product(node))
        found = [
            node for node in terms if node.dtype is F32 and resident & {*reads(node)} and not isinstance(node, Read)
        ]
        found += [node for node in self._powers() if node in self._hastened() and self._reduction.varies_by_term(node)]
        return [n for n in dict.fromkeys(found) if sum(self._computes(each, n) for each in variant.passes) > 1]

    def loaded_as_it_goes(self, current: Pass) -> list[Access]:
        """The operands that are not in registers, nor only in values that are."""
        earlier = {node: Const(F32, 0.0) for node in self.kept if node not in self.newly_kept(current)}
        needed = reads(*(replaced(each, earlier) for each in self._roots(current)), into_reductions=False)
        late = (each for each in current.loads if not self.is_preloaded(each))
        return [each for each in late if each not in self.variant.resident or not earlier or each.element in needed]

    def _roots(self, current: Pass) -> list[Expr]:
        """What a pass computes for each term."""
        nodes = [*current.reductions, *chain(*self.group_levels(current))]
        stored = [value for _, value in current.stores + current.group_stores]
        return [part for node in nodes for part in _parts(node)] + stored

    def _computes(self, current: Pass, value: Expr) -> bool:
        return value in walk(*self._roots(current), into_reductions=False)

    def newly_kept(self, current: Pass) -> list[Expr]:
        """What a pass is the first to compute, of the values that stay in registers."""
        passes = self.variant.passes
        return [node for node in self.kept if next(each for each in passes if self._computes(each, node)) == current]

    def keeping(self, current: Pass) -> list[str]:
        new = [(f"{self.kept[node]}[u][e]", node) for node in self.newly_kept(current)]
        return self._speller(self._known_by(current), computed=self.newly_kept(current)).statements(new)

    def _powers(self) -> list[Expr]:
        calls = (node for node in walk(*self._reduction.work.values) if isinstance(node, Call) and node.dtype is F32)
        return [node for node in calls if node.function == "exp" and reductions(node)]

    def _is_held_widened(self, access: Access) -> bool:
        """Whether it is vectors of bf16 that stay in registers for several passes."""
        variant = self.variant
        is_reused = variant.is_held and sum(access in each.loads for each in variant.passes) > 1
        is_wanted = is_reused and access.dtype is BF16 and variant.vec_size > 1 and not access.is_uniform
        return is_wanted and Cast(F32, access.element) in walk(*self._reduction.work.values)

    def _speller(
        self,
        known: Iterable[Expr] = (),
        by_result: bool = False,
        others: Leaves | None = None,
        powers: Iterable[Expr] = (),
        computed: Collection[Expr] = (),
    ) -> Arithmetic:
        variant, own = self.variant, "e" if by_result else self.own
        leaves: dict[Expr, str | InVector] = {node: f"{self.names[node]}[{own}]" for node in known}
        leaves |= {node: f"{name}[u][e]" for node, name in self.kept.items() if node not in computed}
        leaves |= {node: self.names[node] for node in self._by_group if node not in computed}
        for node in self._reduction.work.reductions:
            text = f"{self.names[node]}.at[{own}]"
            leaves[node] = f"int64_t({text})" if node.dtype is I64 else text
        for access in variant.epilogue.loads:
            leaves[access.element] = f"{access.name}_in.at[{'0' if access.is_uniform else own}]"
        for access in (access for each in variant.passes for access in each.loads):
            leaves[access.element] = InVector(self.vector(access), "0" if access.is_uniform else "e")
        for access in filter(self._is_held_widened, variant.preloaded):
            leaves[Cast(F32, access.element)] = f"{use('to_held_float')}({self.vector(access)}, e)"
        for choice, live in self.choices.items():
            leaves[choice] = self.speller(self.at(), leaves).values([_bare(live)])[1][0]
        return self.speller(self.at(of_element=True), {**leaves, **(others or {})}, [*self._hastened(), *powers])


code_for.register(ReductionVariant, ReductionCode)
