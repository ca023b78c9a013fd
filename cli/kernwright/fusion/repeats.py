"""Whether inlining a read would repeat work, or put a reduction where no kernel could compute it."""

from kernwright.fusion.marks import products
from kernwright.ir.expr import Axis, Expr, Read, reductions
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.ordered import indexed
from kernwright.ir.poly import Atom, Poly, product
from kernwright.plan.reductions import MARK, is_window
from kernwright.plan.work import free_axes

# So few terms are as cheap to repeat as other arithmetic. Unlike `MOST_FIELDS`, this holds however they lie in memory.
_FEW_TERMS = 4


def is_read_once(node: Read, axes: tuple[Axis, ...], kernel: Kernel) -> bool:
    """Whether inlining this read computes no element twice, as with two halves of a gated layer."""
    if node.data:
        return False
    if sorted(map(str, node.subscripts)) == sorted(axis.name for axis in axes):
        return True
    sizes, count = kernel.typical_sizes[-1], 0
    for statement in kernel.statements:
        for other in (each for each in statement.reads if each.tensor == node.tensor):
            count += product(axis.extent for axis in free_axes(other, statement.all_axes)).evaluate(sizes)
    return node.tensor.is_temporary and free_axes(node, axes) == axes and count <= node.tensor.span_at(sizes)


def why_not_reduced_here(node: Read, statement: Statement, axes: tuple[Axis, ...], kernel: Kernel) -> str:
    """For a read of what a statement wrote. Empty if its reductions can be inlined as they are."""
    value = statement.value
    if not (nodes := reductions(value)):
        return ""
    is_in_terms = any(MARK in axis.name for axis in axes)
    is_per_element = products(value) or all(is_window(each, statement.axes) for each in nodes)
    varying = {axis for each in nodes for axis in free_axes(each, statement.axes)}
    results = [each for axis, each in zip(statement.axes, node.subscripts, strict=True) if axis in varying]
    if is_in_terms and (is_per_element or any(MARK in name for each in results for name in each.names)):
        return "it holds a reduction, and is a term of another"
    if not is_read_once(node, axes, kernel) and (is_per_element or not all(map(_is_index, results))):
        return f"it holds a {'product' if products(value) else 'reduction'} whose elements are not each read once"
    return ""


def has_few_terms(value: Expr) -> bool:
    """Whether its reductions cost no more to repeat than any other arithmetic, as a distance in space does not."""
    counts = (product(axis.extent for axis in node.axes).constant or 0 for node in reductions(value))
    return not (products(value) or indexed(value)) and all(0 < count <= _FEW_TERMS for count in counts)


def _is_index(subscript: Poly) -> bool:
    """Whether it is an index, or the number of a group of its values."""
    match subscript.terms:
        case (((Atom("//", left, _),), 1),):
            return bool(left.name)
    return bool(subscript.name) or subscript.constant is not None
