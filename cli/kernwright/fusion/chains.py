"""Finds the temporaries that lie between two stencils."""

from collections import Counter

from kernwright.ir.expr import reads, reductions
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.poly import Poly
from kernwright.plan.reductions import is_window


def between_stencils(kernel: Kernel) -> frozenset[str]:
    """Those that a stencil makes, with any elementwise work after it, and that another reads."""
    slid_over = {name for statement in kernel.statements for name in _slid_over(statement)}
    found, made_by_stencils = set[str](), set[str]()
    for statement in (each for each in kernel.statements if each.is_whole and each.target.is_temporary):
        if _slid_over(statement) or any(node.tensor.name in made_by_stencils for node in statement.reads):
            (found if statement.target.name in slid_over else made_by_stencils).add(statement.target.name)
    return frozenset(found)


def _slid_over(statement: Statement) -> set[str]:
    """The tensors that it reads in a window, or at places that differ by constants."""
    windows = (node for node in reductions(statement.value) if is_window(node, statement.axes))
    forms = Counter((node.tensor.name, tuple(map(_without_shift, node.subscripts))) for node in statement.reads)
    return {node.tensor.name for node in reads(*windows)} | {name for (name, _), count in forms.items() if count > 1}


def _without_shift(subscript: Poly) -> Poly:
    return subscript - dict(subscript.terms).get((), 0) if subscript.names else subscript
