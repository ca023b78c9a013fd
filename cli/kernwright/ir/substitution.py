"""Puts other values in an expression, in place of some of its nodes or indices."""

from collections.abc import Mapping
from typing import Any

from kernwright.ir.expr import Expr, Indexed, Read, Reduce, rewrite
from kernwright.ir.poly import Poly


def replaced(value: Expr, nodes: Mapping[Any, Expr]) -> Expr:
    """With other values in place of some nodes outside reductions, or of whole reductions."""
    return rewrite(value, lambda node: nodes.get(node, node), into_reductions=False) if nodes else value


def everywhere(value: Expr, old: Expr, new: Expr) -> Expr:
    """With `new` in place of `old`, inside reductions too."""
    return rewrite(value, lambda node: new if node is old else node)


def substituted_element(element: Read, values: Mapping[str, Poly]) -> Read:
    return element.with_polys(lambda subscript: subscript.substitute(values))


def substituted(value: Expr, values: Mapping[str, Poly]) -> Expr:
    """With these values in place of some free indices. A reduction's own indices hide those of the same names."""

    def change(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            free = {name: each for name, each in values.items() if name not in dict(node.axes)}
            return node.with_operands((substituted(node.value, free),))
        if isinstance(node, Indexed):  # Its data are operands, and so already done.
            return node.with_polys(lambda each: each.substitute(values, into_data=False))
        return node

    return rewrite(value, change, into_reductions=False)
