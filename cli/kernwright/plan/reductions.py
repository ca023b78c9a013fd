"""Tells the matrix products and the windows among reductions. Any other is computed in passes."""

from math import inf

from kernwright.ir.expr import (
    Axis,
    Call,
    Expr,
    Position,
    Read,
    Reduce,
    free_names,
    gathers,
    position,
    reads,
    reductions,
    walk,
)
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE, ZERO, Poly, product
from kernwright.ir.products import all_factors, factors, is_product
from kernwright.ir.reducers import SUM
from kernwright.plan.routing import Selector, route_of, selection
from kernwright.plan.work import Work, free_axes, is_k_major

_MOST_TAPS = 128
_MOST_WINDOW_STEP = 4
_MOST_UNROLLED_TERMS = 512
_MOST_EXPERTS = 4096  # The sort reads every row's expert once for each.

MARK = "~"  # Ends each index of a reduction that is not left to the gemm family. No other name can have it.


def is_matrix_product(node: Reduce, axes: tuple[Axis, ...], kernel: Kernel) -> bool:
    """Whether the gemm family takes it: each factor has an index that the other lacks, or the spec says so."""
    if not is_product(node):
        return False
    if route_of(node) or expert_selector(node, axes, kernel) or _has_two_sides(node, axes):
        return True
    own = [(each, statement.axes) for statement in kernel.statements for each in reductions(statement.value)]
    return _asks_for_gemm(kernel) and not any(shares_operands(*each) for each in own)


def goes_to_gemm(node: Reduce, axes: tuple[Axis, ...], kernel: Kernel) -> bool:
    """For a reduction whose operands have been inlined, or put in memory."""
    is_free = not any(MARK in axis.name for axis in node.axes)
    return is_free and is_matrix_product(node, axes, kernel) and not reductions(node.value)


def can_be_computed(operand: Expr, summed: tuple[Axis, ...], kernel: Kernel) -> bool:
    """Whether a GEMM can take it as an expression. Data may choose its elements along K, but not its rows.

    An outer product is better summed pair by pair: as it is written, it may take thousands of times the work.
    """
    parts = all_factors(operand)
    if len(summed) > 1 and not any(free_names(each) == free_names(operand) for each in parts):
        return False
    is_loops = kernel.program or (kernel.kind and kernel.kind.value == "loops")
    data = (each for node in gathers(operand) for each in node.operands) if summed else ()
    is_allowed = kernel.fusion.fuses_operands and not (is_loops or reductions(operand))
    return is_allowed and all(free_axes(each, summed) for each in data)


def has_gathered_rows(operand: Expr, node: Reduce, axes: tuple[Axis, ...], kernel: Kernel) -> bool:
    """Whether data choose whole lines along K, which a GEMM can load where they lie."""
    if not isinstance(operand, Read) or operand.dtype.is_coded or reductions(operand):
        return False
    is_whole = not any(free_axes(each, node.axes) for each in operand.operands)
    return is_whole and is_k_major(operand, node, axes, kernel.typical_sizes[-1])


def expert_selector(node: Reduce, axes: tuple[Axis, ...], kernel: Kernel) -> Selector | None:
    """For a product as it is written: the subscript that makes it a grouped GEMM, if one does."""
    may_sort = kernel.fusion.sorts_rows and not kernel.program and kernel.allows_gemms
    found = _selector(node, axes) if may_sort else None
    return found if found and found.extent.evaluate(kernel.typical_sizes[-1]) <= _MOST_EXPERTS else None


def _selector(node: Reduce, axes: tuple[Axis, ...]) -> Selector | None:
    if not (found := selection(node, axes)):
        return None
    extents = (product(axis.extent for axis in own) for own in (found.rows, found.columns, node.axes))
    return None if _is_tiny(*extents) else found.selector


def shares_operands(node: Reduce, axes: tuple[Axis, ...]) -> bool:
    return is_product(node) and (_has_two_sides(node, axes) or bool(_selector(node, axes)))


def _has_two_sides(node: Reduce, axes: tuple[Axis, ...]) -> bool:
    a, b = ({axis for axis in free_axes(factor, axes) if axis.extent != ONE} for factor in factors(node))
    return bool(a - b and b - a) and not _is_tiny(
        *(product(x.extent for x in own) for own in (a - b, b - a, node.axes))
    )


def _is_tiny(rows: Poly, columns: Poly, k_extent: Poly) -> bool:
    """Whether the least tile of a GEMM would be nearly all padding, as for a batch of 3x3 matrices."""
    m, n, k = (inf if side.constant is None else side.constant for side in (rows, columns, k_extent))
    return (k <= 8 and max(m, n) <= 8) or (k <= 4 and min(m, n) <= 4)


def _asks_for_gemm(kernel: Kernel) -> bool:
    pins = [(key, pin.value) for schedule in kernel.schedules for key, pin in schedule.pins.items()]
    return bool(kernel.kind and kernel.kind.value == "gemm") or any(
        key in ("warps", "split_k", "cluster") or (key == "tile" and isinstance(value, list) and len(value) == 3)
        for key, value in pins
    )


def missed_product(node: Reduce, axes: tuple[Axis, ...]) -> str:
    """Advice for a sum that would be a matrix product, were it not for a third factor inside it, or stacked experts."""
    for each in gathers(node.value) if is_product(node) else ():
        if any(_is_stacked(subscript, axes) for subscript in each.subscripts):
            cause = f"this sum misses the tensor cores, as the experts of {each.tensor.name} have no axis of their own"
            return f"{cause}: declare one, as in `w[expert[t], f, d]`"

    def parts(value: Expr) -> list[Expr]:
        if isinstance(value, Call) and value.function in ("*", "/"):
            return parts(value.arguments[0]) + (parts if value.function == "*" else lambda x: [x])(value.arguments[1])
        return [value]

    found = parts(node.value) if node.reducer is SUM else []
    spans = [set(free_axes(part, axes)) for part in found if free_axes(part, node.axes)]
    if len(found) < 3 or not any(
        a - b and b - a and all(each <= a or each <= b for each in spans) for a in spans for b in spans
    ):
        return ""
    return (
        "this sum misses the tensor cores, which take two factors: move the others out of the sum,"
        " or bracket each with the factor whose indices it shares, as in `sum((a[m, k] * s[k]) * b[n, k])`"
    )


def _is_stacked(subscript: Poly, axes: tuple[Axis, ...]) -> bool:
    """As `expert[t] * F + f` is."""
    rest = subscript.map_data(lambda _: ZERO)
    step = subscript.map_data(lambda _: ONE) - rest
    return len(subscript.data) == 1 and any((Poly.of(name), extent) == (rest, step) for name, extent in axes)


def is_window(node: Reduce, axes: tuple[Axis, ...]) -> bool:
    """Whether it has a few terms, which slide along a tensor with some index."""
    count, own = product(axis.extent for axis in node.axes).constant, {axis.name for axis in node.axes}
    if count is None or count > _MOST_TAPS or reductions(node.value):
        return False
    subscripts = [subscript for each in reads(node) for subscript in each.subscripts]
    if any(_is_placed_by_data(subscript, own) for subscript in subscripts):
        return True
    subscripts += [atom.left for subscript in subscripts for atom in subscript.atoms()]
    steps = (each.stride(axis.name) for each in subscripts if each.names & own for axis in axes)
    return any(step is not None and 0 < abs(step.constant or 0) <= _MOST_WINDOW_STEP for step in steps)


def _is_placed_by_data(subscript: Poly, indices: set[str]) -> bool:
    """Whether one of these indices is an offset from data, as an interpolation's taps are."""
    whole = position(subscript)
    parts = walk(whole, *whole.operands, into_data=False) if subscript.data else ()
    return any(isinstance(each, Position) and each.own_names & indices for each in parts)


def term_count(work: Work) -> int:
    """In all the reductions of fixed extents."""
    return sum(product(axis.extent for axis in node.axes).constant or 0 for node in work.reductions)


def has_only_windows(work: Work) -> bool:
    return all(is_window(node, work.axes) for node in work.reductions) and term_count(work) <= _MOST_UNROLLED_TERMS
