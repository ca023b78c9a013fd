"""Which reads a kernel loads before its arithmetic, when some are gathered.

A gathered row, whose data are the same along a vector, is loaded in vectors as any other operand is, and its accessor
loads its own indices. Any other gather is a part of the arithmetic, an element at a time, and its indices are operands.
"""

from collections.abc import Callable, Iterable
from math import gcd
from typing import NamedTuple

from kernwright.ir.expr import Axis, Expr, Read, Reduce, reads, reductions
from kernwright.ir.tensor import VECTOR_BYTES, Tensor

_MOST_TABLE_BYTES = 8192
_LEAST_USES = 4  # Of each entry of a table, on average.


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


class Table(NamedTuple):
    """A small tensor that each block copies to shared memory, to look its elements up there."""

    tensor: Tensor
    entries: int

    @property
    def name(self) -> str:
        return f"{self.tensor.name.lstrip('_0123456789')}_lookup"

    @property
    def bytes(self) -> int:
        size = self.entries * self.tensor.dtype.bytes
        return size + -size % VECTOR_BYTES

    @property
    def copy_bytes(self) -> int:
        return gcd(self.entries * self.tensor.dtype.bytes, self.tensor.align, VECTOR_BYTES)


def tables(nodes: Iterable[Read], lookups: int) -> tuple[Table, ...]:
    """Those worth their copying, for a block that makes each of these gathers so many times."""
    found: dict[str, Table] = {}
    for tensor in dict.fromkeys(node.tensor for node in nodes if node.tensor.is_dense and not node.tensor.is_packed):
        table = Table(tensor, tensor.span.constant or 0)
        has_room = sum(each.bytes for each in (*found.values(), table)) <= _MOST_TABLE_BYTES
        if has_room and 0 < table.entries * _LEAST_USES <= lookups:
            found.setdefault(table.name, table)
    return tuple(found.values())
