"""A sum of two products with different Ks, as in a low-rank update, for which one set of accumulators serves."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kernwright.fusion.marks import products
from kernwright.ir.dtypes import F32, I64
from kernwright.ir.expr import Axis, Call, Expr, Named, Read, Reduce, reads, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.ir.products import factors
from kernwright.ir.scales import scales
from kernwright.ir.substitution import substituted
from kernwright.plan.work import free_axes, is_k_major


class Addition(NamedTuple):
    node: Call
    terms: tuple[Reduce, Reduce]


def addition(values: Iterable[Expr]) -> Addition | None:
    """That of the only two products in these values, if it is their only use and their loops differ."""
    values = tuple(values)
    if len(both := products(*values)) != 2 or both[0].axes == both[1].axes:
        return None
    nodes = list(walk(*values, into_reductions=False))
    uses = Counter(values) + Counter(operand for node in nodes for operand in node.operands)

    def term(node: Expr) -> Expr | None:
        return None if uses[node] > 1 else term(node.value) if isinstance(node, Named) else node

    for node in nodes:
        if isinstance(node, Call) and node.function == "+" and set(map(term, node.arguments)) == set(both):
            return Addition(node, (both[0], both[1]))
    return None


def in_one_sum(values: Iterable[Expr], axes: tuple[Axis, ...], kernel: Kernel) -> dict[Reduce, Reduce]:
    """Both products, with no summed index in common, if their k-tiles can pass through the same stages. Or nothing."""
    if not (found := addition(values)) or found.node.dtype not in (F32, I64) or _is_needed_apart(found, kernel):
        return {}

    def form(node: Reduce) -> set[object]:
        elements = [
            each for each in factors(node) if isinstance(each, Read) and not (each.data or each.tensor.is_packed)
        ]
        sizes = kernel.typical_sizes[-1]
        return {(free_axes(each, axes), each.dtype, is_k_major(each, node, axes, sizes)) for each in elements}

    first, second = found.terms
    if form(first) != form(second) or len(form(first)) != 2 or scales(first) or scales(second):
        return {}
    taken, own = {axis.name for axis in (*axes, *first.axes)}, []
    for name, extent in second.axes:
        while name in taken:
            name += "'"
        taken.add(name)
        own.append(Axis(name, extent))
    names = {old.name: Poly.of(new.name) for old, new in zip(second.axes, own, strict=True)}
    return {first: first, second: second.over((*own,), substituted(second.value, names))}


def _is_needed_apart(found: Addition, kernel: Kernel) -> bool:
    """Whether a statement that sets one of the products serves anything else, which would then compute it again."""
    names = {node.name for node in walk(found.node, into_reductions=False) if isinstance(node, Named)}
    readers = Counter(name for each in kernel.statements for name in {node.tensor.name for node in reads(each.value)})
    return any(readers[name] > 1 for name in names) or any(tensor.name in names for tensor in kernel.outputs)
