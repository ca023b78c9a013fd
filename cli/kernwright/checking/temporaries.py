"""Sees through a kernel's simple temporaries, to the conditions and the inputs behind them."""

from collections import Counter
from functools import lru_cache

from kernwright.ir.expr import Expr, Read, reductions, walk
from kernwright.ir.kernel import Statement
from kernwright.ir.substitution import substituted

_MOST_NODES = 200


@lru_cache(16)
def expanded(statements: tuple[Statement, ...]) -> tuple[Statement, ...]:
    """With the value of each elementwise statement in place of its element, where that is the same throughout."""
    writes, found = Counter(each.target for each in statements), list[Statement]()
    simple: dict[str, Statement] = {}

    def expand(node: Expr) -> Expr:
        if not isinstance(node, Read) or not (source := simple.get(node.tensor.name)) or node.data:
            return node
        return substituted(source.value, {a.name: at for a, at in zip(source.axes, node.subscripts, strict=True)})

    for statement in statements:
        found.append(own := statement.rewritten(expand) if simple else statement)
        writes[own.target] -= 1
        is_final = not any(writes[node.tensor] or node.tensor == own.target for node in own.reads)
        is_plain = own.is_whole and own.target.outside is None and not reductions(own.value)
        if is_final and is_plain and not writes[own.target] and sum(1 for _ in walk(own.value)) <= _MOST_NODES:
            simple[own.target.name] = own
    return tuple(found)
