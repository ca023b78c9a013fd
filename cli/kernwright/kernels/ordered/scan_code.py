"""The expressions that `ordered/scan.cu.j2` asks for."""

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.text import Text
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.expr import Expr
from kernwright.kernels.ordered.rows import RowsCode
from kernwright.kernels.ordered.scan import ScanVariant


class ScanCode(RowsCode):
    variant: ScanVariant

    def __init__(self, variant: ScanVariant, site: Site) -> None:
        super().__init__(variant, site)
        numbered = enumerate((node for node, _ in variant.summed), 1)
        self.names = {node: f"sum{number if len(variant.summed) > 1 else ''}" for number, node in numbered}

    @property
    def reducers(self) -> dict[str, str]:
        return {name: f"{use(node.reducer.cuda)}<{node.dtype.cuda}>" for node, name in self.names.items()}

    @property
    def runs(self) -> str:
        """How a thread's terms lie: the last arguments of a `TileScan`."""
        if not self.variant.row.is_adjacent:
            return "1, kThreadVectors, kVecSize"
        return "1, kThreadVectors * kVecSize, 1" if self.variant.is_blocked else "kThreadVectors, kVecSize, 1"

    def at_share(self) -> Integers:
        """The scope of the totals of share number `term`."""
        assert self.variant.shares
        scope, shares = self.at(), self.variant.shares
        scope.define(shares.symbol, Text("term"), (0, shares.extent.bounds(scope.bounds)[1]))
        return scope

    def terms(self) -> tuple[list[str], dict[str, str]]:
        """The statements that come first, and element e of vector u of each running sum's terms."""
        statements, texts = self.speller(self.at(True), self.operands).values([term for _, term in self.variant.summed])
        return statements, dict(zip(self.names.values(), texts, strict=True))

    def storing(self) -> list[str]:
        sums: dict[Expr, str] = {node: f"{name}.result(u * kVecSize + e)" for node, name in self.names.items()}
        return self.speller(self.at(True), {**self.operands, **sums}).statements(
            self.results(self.variant.epilogue.stores)
        )


code_for.register(ScanVariant, ScanCode)
