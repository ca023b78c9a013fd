"""Where a thread's vectors are, whether they exist, and where their operands wait: for the templates."""

from kernwright.emit.integers import Integers
from kernwright.emit.text import ATOM, SUM, Text
from kernwright.emit.variant_code import Site, VariantCode
from kernwright.ir.expr import reads
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.targets import WARP
from kernwright.kernels.reduce.variant import Pass, ReductionVariant
from kernwright.plan.tiling import Side
from kernwright.plan.transfer import LEAST_COPY_BYTES, Access


class PositionsCode(VariantCode):
    """A vector starts at result number `row` of the block, and at `term` of the iteration."""

    variant: ReductionVariant

    def __init__(self, variant: ReductionVariant, site: Site) -> None:
        super().__init__(variant, site)
        self._reduction = variant.reduction
        assert variant.tiling.reduced
        self.result_side, self.term_side = variant.tiling.sides[-1], variant.tiling.reduced
        self.own = "0" if variant.along_terms else "e"  # Which of a thread's results element e belongs to.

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
        for symbol, _ in self.variant.bounds:
            scope.define(symbol, Text(f"{symbol[1:]}_of(row)"), (0, side.group.extent.bounds(scope.bounds)[1]))
        return scope

    @property
    def term_count(self) -> str:
        return self.text(self.term_side.group.extent)

    @property
    def place_in_row(self) -> str:
        return self.at().text(Poly.of(self.term_side.group.symbol))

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
        tests = [f"results == {self.span_name(self.result_side)}"] * bool(self.has_result)
        tests += ["first_term > 0"] * bool(self.variant.skewed)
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

    def may_overwrite_loads(self, current: Pass) -> bool:
        """Whether a group's result may be stored in the place of an operand of its terms."""
        return any(load.offset == store.offset for load in current.loads for store, _ in current.group_stores)
