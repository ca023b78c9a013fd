"""The bytes that a launch moves: through device memory, and through one block."""

from collections.abc import Iterator, Mapping
from math import prod

from kernwright.ir.expr import Read, reads
from kernwright.ir.poly import Poly, product, total
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.plan.tiling import Group
from kernwright.plan.work import Work, free_axes


def memory_bytes(work: Work, typical: Sizes) -> Poly:
    """With each element once, in a form that a launcher can work out."""

    def elements(tensor: Tensor, nodes: list[Read]) -> Poly:
        taken = total(product(dict(free_axes(node, work.all_axes)).values()) for node in nodes)
        return min(product(tensor.shape), taken, key=lambda count: count.evaluate(typical))

    return total(elements(tensor, nodes) * tensor.dtype.bytes for tensor, nodes in _by_tensor(work))


def block_bytes(work: Work, lengths: Mapping[Group, int]) -> int:
    """What a block loads and stores that takes so many positions along each group. A tensor's taps count once."""

    def elements(node: Read) -> int:
        return prod(length for group, length in lengths.items() if free_axes(node, group.axes))

    def tensor_elements(nodes: list[Read]) -> int:
        apart = {tuple(bool(free_axes(node, group.axes)) for group in lengths): node for node in nodes}
        return sum(map(elements, apart.values()))

    return sum(tensor_elements(nodes) * tensor.dtype.bytes for tensor, nodes in _by_tensor(work))


def _by_tensor(work: Work) -> Iterator[tuple[Tensor, list[Read]]]:
    """Those that are read, and then those that are written."""
    for nodes in (reads(*work.values), [store.element for store in work.stores]):
        for tensor in dict.fromkeys(node.tensor for node in nodes):
            yield tensor, [node for node in nodes if node.tensor == tensor]
