"""The expressions that the reduce kernel's templates ask for."""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic, InVector, Leaves, name_of
from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import ATOM, SUM, Text
from kernwright.emit.variant_code import Site, VariantCode, code_for
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import BF16, F16, F32, I64
from kernwright.ir.expr import Call, Cast, Expr, Named, Position, Read, Reduce, gathers, reads, reductions, walk
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.products import is_product
from kernwright.ir.targets import WARP
from kernwright.kernels.reduce.variant import Pass, ReductionVariant
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import LEAST_COPY_BYTES, Access


class Terms(NamedTuple):
    """What element e of a vector gives to some partial results."""

    statements: list[str]  # The named values that come first.
    parts: dict[str, list[str]]  # By the partial result's name.


def _parts(node: Reduce) -> tuple[Expr, ...]:
    """A term, or its factors if the sum takes their product unrounded."""
    return node.value.operands if node.dtype.is_float and is_product(node) else (node.value,)


def _unnamed(value: Expr) -> Expr:
    return _unnamed(value.value) if isinstance(value, Named) else value


class ReductionCode(VariantCode):
    """A vector starts at result number `row` of the block, and at `term` of the iteration."""

    variant: ReductionVariant

    def __init__(self, variant: ReductionVariant, site: Site) -> None:
        super().__init__(variant, site)
        self._reduction = variant.reduction
        assert variant.tiling.reduced
        self.result_side, self.term_side = variant.tiling.sides[-1], variant.tiling.reduced
        self.own = "0" if variant.along_terms else "e"  # Which of a thread's results element e belongs to.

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

    # Positions and guards.

    def place(self, row: str, term: str) -> tuple[str, str]:
        """In the order of an access's `across` and `along`."""
        return (row, term) if self.variant.along_terms else (term, row)

    def at(self, of_element: bool = False) -> Integers:
        """The scope of a vector, or of its element e."""
        along_terms, element = self.variant.along_terms, " + e" * of_element
        texts = {"result": "first_result + row" + element * (not along_terms)} if self.result_side.span > 1 else {}
        term, side = "term" + element * along_terms, self.term_side
        scope = self.positions(**texts, term=f"first_term + {term}")
        if self.variant.is_held:
            scope.define(side.group.symbol, Text(term, SUM if " " in term else ATOM), (0, side.tile))
        return scope

    @property
    def term_count(self) -> str:
        return self.text(self.term_side.group.extent)

    @property
    def row_offset(self) -> str:
        return self.at().text(self.variant.skewed[0].offset.substitute({self.term_side.group.symbol: ZERO}))

    def is_ragged(self, side: Side) -> bool:
        if side is not self.term_side:
            return super().is_ragged(side)
        if self.variant.is_held:
            return side.group.extent.constant != side.tile
        return super().is_ragged(side) or bool(self.variant.skewed or self.variant.margin)

    def _has_term(self, term: str) -> str:
        if not self.variant.skewed:
            return f"{term} < terms" * self.is_ragged(self.term_side)
        return f"{'' if self.variant.is_held else 'first_term + '}{term} >= 0 && {term} < terms"

    @property
    def has_result(self) -> str:
        return "row < results" * self.is_ragged(self.result_side)

    @property
    def is_inside(self) -> str:
        has_row = f"{self.at().text(self.variant.margin)} >= 0" if self.variant.margin else ""
        return " && ".join(filter(None, [self.has_result, self._has_term("term"), has_row]))

    @property
    def is_whole(self) -> str:
        tests = [f"results == {self.span_name(self.result_side)}"] * bool(self.has_result) + ["first_term > 0"] * bool(
            self.variant.skewed
        )
        if self.variant.margin:  # Only the last term along the innermost axis can be incomplete.
            is_flat = len(self.term_side.group.axes) == 1
            tests.append(f"first_term + kTileTerms < {self.term_count}" if is_flat else "false")
        return " && ".join(tests + ["terms == kTileTerms"] * self.is_ragged(self.term_side))

    @property
    def exists(self) -> list[str]:
        """The test of element e, unless every term exists."""
        term = "term + e" if self.variant.ends_inside_vectors else "term"
        row = "row + e" if self.variant.margin else "row"
        test = self._has_term(term) if self.variant.is_held else f"inside({', '.join(self.place(row, term))})"
        return [test] * (self.is_ragged(self.term_side) and not self.skips_vectors)

    @property
    def skips_vectors(self) -> bool:
        """Whether a pass branches round a thread's last vector, where that is past the end of the row.

        A group's shuffles need the whole warp to go one way.
        """
        variant, terms = self.variant, self.term_side.group.extent.constant
        if not (terms and variant.is_held and variant.along_terms and self.is_ragged(self.term_side)):
            return False
        is_by_warp = variant.row.per_row >= WARP and terms % (WARP * variant.vec_size) == 0
        return not variant.ends_inside_vectors and (is_by_warp or not self._reduction.in_group)

    @property
    def shares(self) -> str:
        """How many blocks take a row's tiles in turn."""
        return "shares" if self.variant.tiling.launch_splits else "kShares"

    def parameters(self) -> list[str]:
        return super().parameters() + ["const int shares"] * bool(self.variant.tiling.launch_splits)

    def arguments(self) -> list[str]:
        count = self.variant.tiling.launch_splits
        return super().arguments() + ([f"int({self.text(count)})"] if count else [])

    # Operands.

    def is_preloaded(self, access: Access) -> bool:
        return access in self.variant.hoisted + self.variant.preloaded

    def vector(self, access: Access) -> str:
        return f"{access.name}_in{'[u]' * self.is_preloaded(access)}"

    def in_stage(self, access: Access, stage: str) -> str:
        return self.stage_offset(self.variant.staged.index(access), stage)

    @staticmethod
    def copies_whole(access: Access) -> bool:
        """Whether cp.async can take every access of it."""
        return not access.is_cut and access.width * access.dtype.bytes >= LEAST_COPY_BYTES

    @property
    def early_loads(self) -> list[Access]:
        """Those of the epilogue that every thread needs for its passes."""
        needed = reads(*self._reduction.term_values)
        return [access for access in self.variant.epilogue.loads if access.element in needed]

    @property
    def may_overwrite_early_loads(self) -> bool:
        return self._reduction.may_overwrite_operands

    def may_overwrite_loads(self, current: Pass) -> bool:
        """Whether a group's result may be stored in the place of an operand of its terms."""
        return any(load.offset == store.offset for load in current.loads for store, _ in current.group_stores)

    # Values.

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
        pending = self._roots(current)
        for node in reversed(list(walk(*pending, into_reductions=False))):
            if node in pending and not isinstance(node, Reduce) and (reductions(node) or self._gathers(node)):
                if self._reduction.varies_by_term(node):
                    pending += node.inputs
                elif not self.rounds_in_pairs(node):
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
        variant, value = self.variant, node.value
        if not (node.reducer.cuda_pairs and variant.along_terms) or variant.ends_inside_vectors or variant.vec_size < 4:
            return None
        source = value.value if isinstance(value, Cast) and value.value.dtype in (F16, BF16) else None
        return next((each for each in variant.term_accesses if each.element is source and not each.is_uniform), None)

    def terms_of(self, current: Pass) -> Terms:
        """Those of the reductions that do not take a whole vector at once."""
        return self.terms(current, [n for n in current.reductions if not (self.paired(n) or self.is_placed(n))])

    def is_placed(self, node: Reduce) -> bool:
        """Whether it is an `argmax` of floats, of which each vector has neighbours."""
        variant, (axis, *others) = self.variant, self.term_side.group.axes
        match node.value:
            case Call(_, "with place", (term, Position(_, place))) if term.dtype is F32 and place.name == axis.name:
                return variant.along_terms and variant.vec_size >= 4 and not (others or variant.ends_inside_vectors)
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
        """The quick powers of terms in registers that several passes need. nvcc would compute each again."""
        variant = self.variant
        if not variant.is_held or not all(self.is_preloaded(each) for each in variant.passes[0].loads):
            return []
        found = [node for node in self._powers() if node in self._hastened() and self._reduction.varies_by_term(node)]
        return [node for node in found if sum(self._computes(each, node) for each in variant.passes) > 1]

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
        return self.speller(self.at(of_element=True), {**leaves, **(others or {})}, [*self._hastened(), *powers])


code_for.register(ReductionVariant, ReductionCode)
