"""Where a thread's vectors are, whether they exist, and where their operands wait: for the templates."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import ATOM, SUM, Text
from kernwright.emit.variant_code import Site, VariantCode
from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Const, Expr, cast, reads, rewrite
from kernwright.ir.poly import ZERO, Bounds, Poly
from kernwright.ir.targets import WARP
from kernwright.kernels.reduce.variant import Fill, Pass, ReductionVariant
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import LEAST_COPY_BYTES, Access


class RowValue(NamedTuple):
    """An integer that data gives for a whole row."""

    name: str
    value: Expr
    bounds: Bounds
    is_tabled: bool

    @property
    def text(self) -> Text:
        return Text(self.name if self.is_tabled else f"{self.name}_of(row)")

    @property
    def type(self) -> str:
        return "int" if fits_int(self.bounds) else "int64_t"


class PositionsCode(VariantCode):
    """A vector starts at result number `row` of the block, and at `term` of the iteration."""

    variant: ReductionVariant

    def __init__(self, variant: ReductionVariant, site: Site) -> None:
        super().__init__(variant, site)
        self._reduction = variant.reduction
        assert variant.tiling.reduced
        self.result_side, self.term_side = variant.tiling.sides[-1], variant.tiling.reduced
        self.own = "0" if variant.along_terms else "e"  # Which of a thread's results element e belongs to.
        self.choices = dict(each for fill in variant.fills for each in fill.choices)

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
            spare = (
                self.variant.end_slots * self.variant.threads * self.variant.cluster
            )  # Empty slots lie past the end.
            scope.define(side.group.symbol, Text(term, SUM if " " in term else ATOM), (0, side.tile + spare))
        for each in self._bounds:
            scope.define(f"@{each.name}", each.text, each.bounds)
        return scope

    @property
    def accessing(self) -> Integers:
        """That of a vector's addresses and masks."""
        values = zip(self.variant.row_indices, self.row_values, strict=False)
        data = {datum: (each.text, each.bounds) for datum, each in values}
        return self.at().with_data(data) if data else self.at()

    @cached_property
    def row_values(self) -> list[RowValue]:
        """The subscripts, and then the bounds."""
        bounds_of, values = self.speller(self.at(), {}).bounds, (datum.value for datum in self.variant.row_indices)
        return [self._row_value(f"subscript{n}", each, bounds_of(each)) for n, each in enumerate(values)] + self._bounds

    @cached_property
    def _bounds(self) -> list[RowValue]:
        most = self.term_side.group.extent.bounds(self._kernel.size_bounds)[1]
        return [self._row_value(symbol[1:], value, (0, most)) for symbol, value in self.variant.bounds]

    def _row_value(self, name: str, value: Expr, bounds: Bounds) -> RowValue:
        return RowValue(name, value, bounds, self.variant.has_row_table and bool(reads(value)))

    @property
    def fills_table_late(self) -> bool:
        """Whether only the stores of a block's one tile need it, so that the terms can be loaded first."""
        variant = self.variant
        has_gathers = any(access.element.data for each in variant.passes for access in each.loads + variant.skewed)
        is_single = variant.is_held and self.result_side.iterations == 1 and not variant.staged
        return variant.has_row_table and is_single and not (has_gathers or variant.bounds)

    @property
    def term_count(self) -> str:
        return self.text(self.term_side.group.extent)

    @property
    def place_in_row(self) -> str:
        return self.at().text(Poly.of(self.term_side.group.symbol))

    @property
    def row_offset(self) -> str:
        """That of a peeled row's first term in this iteration."""
        symbol, scope = self.term_side.group.symbol, self.accessing
        start = scope.offset(scope.named(self.variant.skewed[0].offset.substitute({symbol: ZERO})))
        return start if self.variant.is_held else f"uint64_t({start}) + first_term"

    @property
    def column_offset(self) -> str:
        """That of a matrix's first column, in the first row that a thread takes."""
        offset = self.variant.covered[0].offset.substitute({self.result_side.group.symbol: ZERO})
        return self.positions(term="Row::rank()").text(offset)

    @property
    def is_clear_of_end(self) -> str:
        """Whether no vector that covers a block's columns can reach past the end of its tensor."""
        access, (results, terms) = self.variant.covered[0], self.variant.tiling.groups[-2:]
        last = access.offset.substitute({results.symbol: results.extent - 1, terms.symbol: terms.extent - 1})
        spans = (self.text(each.element.tensor.span) for each in self.variant.covered)
        return " && ".join(f"{self.at().text(last)} + kVecSize <= {span}" for span in dict.fromkeys(spans))

    def end_of(self, access: Access) -> str:
        return self.at().pointer(access.element.tensor, access.element.tensor.span)

    def is_ragged(self, side: Side) -> bool:
        if side is not self.term_side:
            return super().is_ragged(side) or bool(self.variant.covered)
        if self.variant.is_held:
            return side.group.extent.constant != side.tile or bool(self.variant.skewed)
        return super().is_ragged(side) or bool(self.variant.skewed or self.variant.margin)

    def _has_term(self, term: str) -> str:
        return f"{term} < terms" * self.is_ragged(self.term_side)

    @property
    def has_result(self) -> str:
        return "row < results" * self.is_ragged(self.result_side)

    @property
    def has_columns(self) -> str:
        """The test of a thread that has any columns to stream. The others wait for it."""
        variant = self.variant
        if variant.along_terms or variant.is_held or variant.staged:
            return ""
        return "row - skew < results" if variant.covered else self.has_result

    @property
    def is_inside(self) -> str:
        has_row = f"{self.at().text(self.variant.margin)} >= 0" if self.variant.margin else ""
        return " && ".join(
            filter(None, ["" if self.variant.covered else self.has_result, self._has_term("term"), has_row])
        )

    @property
    def is_whole(self) -> str:
        if self.variant.covered:
            tests = ["is_clear_of_end"]
        elif self.has_columns:
            tests = ["row + kVecSize <= results"]
        else:
            tests = [f"results == {self.span_name(self.result_side)}"] * bool(self.has_result)
        if self.variant.margin:  # Only the last term along the innermost axis can be incomplete.
            is_flat = len(self.term_side.group.axes) == 1
            tests.append(f"first_term + kTileTerms < {self.term_count}" if is_flat else "false")
        return " && ".join(tests + ["terms == kTileTerms"] * self.is_ragged(self.term_side))

    def exists(self, current: Pass, element: str = "e") -> list[str]:
        """The test of an element, unless every term exists."""
        term = "term + e" if self.variant.ends_inside_vectors else "term"
        row = "row + e" if self.variant.margin else "row"
        test = self._has_term(term) if self.variant.is_held else f"inside({', '.join(self.place(row, term))})"
        tests = [test] * (self.is_ragged(self.term_side) and not self.skips_vectors(current))
        tests += [f"Peeled::has_element(u, {element})"] * (bool(self.variant.skewed) and element != "0")
        return [" && ".join(tests)] * bool(tests)

    def skips_vectors(self, current: Pass) -> bool:
        """Whether a pass branches round a thread's last vector, where that is past the end of the row.

        The shuffles of a group, or of a shifted store, need the whole warp to go one way.
        """
        variant, terms = self.variant, self.term_side.group.extent.constant
        if variant.skewed:
            return not any(access.is_shifted for access, _ in current.stores)
        if not variant.is_held:
            is_cut = variant.ends_inside_vectors or variant.margin
            return self.is_ragged(self.term_side) and not (is_cut or self._reduction.in_group)
        if not (terms and variant.along_terms and self.is_ragged(self.term_side)):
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

    def addressed(self, accesses: Iterable[Access]) -> list[Access]:
        """Those that a tile's passes access in global memory."""
        variant = self.variant
        elsewhere = variant.hoisted + variant.resident + (() if variant.skewed else variant.staged)
        return [each for each in dict.fromkeys(accesses) if each not in elsewhere]

    def fill_of(self, access: Access) -> Fill | None:
        """Unless the zeros that a skipped load gives are all that it needs."""
        found = (each for each in self.variant.fills if each.element is access.element)
        return next((each for each in found if self.variant.along_terms or repr(each.number) != "0.0"), None)

    def filling(self, fill: Fill) -> str:
        """The number, and the bounds as a vector counts them."""
        term, dtype = Poly.of(self.term_side.group.symbol), fill.element.dtype
        (number,) = self.speller(self.at(), {}).values([cast(dtype, Const(F32, fill.number))])[1]
        start = "0" if fill.start == ZERO else self.at().text(fill.start - term)
        stop = "kTermVecSize" if fill.stop == self.term_side.group.extent else self.at().text(fill.stop - term)
        return ", ".join([number, start, stop, *filter(None, [self._has_term("term") * self.variant.is_held])])

    def in_stage(self, access: Access, stage: str) -> str:
        return self.stage_offset(self.variant.staged.index(access), stage)

    @staticmethod
    def copies_whole(access: Access) -> bool:
        """Whether cp.async can take every access of it."""
        return not access.is_cut and access.width * access.dtype.bytes >= LEAST_COPY_BYTES

    @property
    def early_loads(self) -> list[Access]:
        """Those of the epilogue that every thread needs for its passes."""
        needed = reads(*map(self.filled, self._reduction.term_values))
        return [access for access in self.variant.epilogue.loads if access.element in needed]

    @property
    def late_loads(self) -> list[Access]:
        """Those that only the results need."""
        needed, early = reads(*map(self.filled, self._reduction.work.values)), self.early_loads
        return [access for access in self.variant.epilogue.loads if access.element in needed and access not in early]

    def filled(self, value: Expr) -> Expr:
        """Without the conditions that its operands' vectors have met already."""
        return rewrite(value, lambda node: self.choices.get(node, node)) if self.choices else value

    def may_overwrite_loads(self, current: Pass) -> bool:
        """Whether a group's result may be stored in the place of an operand of its terms."""
        return any(load.offset == store.offset for load in current.loads for store, _ in current.group_stores)
