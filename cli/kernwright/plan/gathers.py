"""Which reads a kernel loads before its arithmetic, when some are gathered.

A gathered row, whose data are the same along a vector, is loaded in vectors as any other operand is, and its accessor
loads its own indices. Any other gather is a part of the arithmetic, an element at a time, and its indices are operands.
"""

from collections.abc import Callable, Iterable

from kernwright.ir.expr import Axis, Expr, Read, Reduce, reads, reductions


def is_row(node: Read, along: tuple[Axis, ...]) -> bool:
    """Whether a gathered read has the same data along the last of these axes, and needs no reduction for them."""
    return bool(along) and not reductions(node) and all(along[-1].name not in each.names for each in node.operands)


def loaded(values: Iterable[Expr], is_loaded: Callable[[Read], bool], into_reductions: bool = False) -> list[Read]:
    """In the order of `reads`. `is_loaded` chooses among the gathered ones."""
    pending = list(values)
    every, reached = reads(*pending, into_reductions=into_reductions), set[Expr]()
    if not any(node.data for node in every):
        return every
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            is_leaf = is_loaded(node) if isinstance(node, Read) else isinstance(node, Reduce) and not into_reductions
            pending += () if is_leaf else node.operands
    return [node for node in every if node in reached and (not node.data or is_loaded(node))]
