"""Finds the indices along which a value repeats as its inputs do, so that a long sum costs only one period."""

from kernwright.ir.expr import Expr, Position, Read, free_names, walk
from kernwright.ir.kernel import Kernel


class Periods:
    """Each input repeats with one period in its offset, and so along any index on which the offset is linear."""

    def __init__(self, kernel: Kernel) -> None:
        self._irregular: set[tuple[str, int]] = set()  # Tensors' names, each with an axis.
        for statement in kernel.statements:
            own = (n for n, axis in enumerate(statement.axes) if not self.repeats(statement.value, axis.name))
            own = own if statement.is_whole else (n for n, _ in enumerate(statement.target.shape))
            self._irregular |= {(statement.target.name, number) for number in own}

    def repeats(self, value: Expr, index: str) -> bool:
        for node in (each for each in walk(value) if index in free_names(each)):
            if isinstance(node, Position) or (isinstance(node, Read) and not self._is_regular(node, index)):
                return False
        return True

    def _is_regular(self, node: Read, index: str) -> bool:
        return node.tensor.outside is None and all(
            subscript.stride(index) is not None and (node.tensor.name, number) not in self._irregular
            for number, subscript in enumerate(node.subscripts)
            if index in subscript.names
        )
