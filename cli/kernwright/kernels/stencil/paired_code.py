"""A thread's step as operations on whole rows, two elements to a word."""

from typing import NamedTuple

from kernwright.emit.expressions import name_of
from kernwright.emit.helpers import use
from kernwright.ir.c_names import unused
from kernwright.ir.expr import Call, Expr, walk
from kernwright.kernels.stencil.halo_code import Steps
from kernwright.kernels.stencil.pairing import rounded_quotient
from kernwright.kernels.stencil.taps import Earlier, Tap

_FUNCTIONS = {"+": "paired_sum", "max": "paired_max", "min": "paired_min"}


class _Row(NamedTuple):
    name: str
    first: int | None  # Where the thread's vector starts in it, unless that is all of it.


class PairedSteps(Steps):
    """Rows are combined before they are shifted wherever they can be, so that a window's columns share that work."""

    is_paired = True

    def carried_type(self, node: Expr) -> str:
        return f"{use('Paired')}<{'__half' if node.dtype.is_float else 'uint16_t'}, kVecSize>"

    def statements(self) -> list[str]:
        stores = [(access, *(rounded_quotient(value) or (value, 1))) for access, value in self._epilogue.stores]
        nodes = list(walk(*(value for _, value, _ in stores)))
        names: dict[str, str] = {}  # Each variable's, by its text.
        rows: dict[Expr, _Row] = {}

        def named(text: str, stem: str) -> str:
            return names.setdefault(text, unused(stem, set(names.values())))

        def vector(node: Expr) -> str:
            name, first = rows[node]
            return name if first is None else f"{use('part_of')}<{first}, kVecSize>({name})"

        for node in nodes:
            if isinstance(node, Tap):
                row, first = self._taps[node]
                rows[node] = _Row(named(f"{use('paired')}({row})", f"{row}_pairs"), first)
            elif isinstance(node, Earlier):
                rows[node] = _Row(self.carried[node], None)
            elif isinstance(node, Call):
                a, b = (rows[each] for each in node.arguments)
                operands = (a.name, b.name) if a.first == b.first else map(vector, node.arguments)
                name = named(f"{use(_FUNCTIONS[node.function])}({', '.join(operands)})", f"{name_of(node)}_pairs")
                rows[node] = _Row(name, a.first if a.first == b.first else None)
            else:
                rows[node] = rows[node.operands[0]]

        lines = [f"const auto {name} = {text};" for text, name in names.items()]
        for access, value, divisor in stores:
            out = f"{access.name}_out"
            unpair = f"{use('unpair_quotients')}<{divisor}>" if divisor > 1 else use("unpair")
            lines += [f"{access.dtype.cuda} {out}[kVecSize];", f"{unpair}({vector(value)}, {out});"]
        return lines + [f"{name} = {vector(node.value)};" for node, name in reversed(self.carried.items())]
