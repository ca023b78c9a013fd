"""Sees a contraction's group scales as those of its rows and of its columns."""

from kernwright.errors import spec_error
from kernwright.ir.expr import Expr, Reduce, reads, walk
from kernwright.ir.products import INSTRUCTION_BYTES
from kernwright.ir.scales import group_length, scale_of, scales
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.plan.work import free_axes
from kernwright.tiles.scales import Scale, Scaling


def scaling(contraction: Contraction) -> Scaling | None:
    nodes, mma = [each.node for each in contraction.products], contraction.mma
    if not (every := [scale for node in nodes for scale in scales(node)]):
        return None
    length = group_length(every, contraction.k.axes)
    if length * mma.operands[0].bytes % INSTRUCTION_BYTES:  # Each product then gets a launch.
        raise spec_error(contraction.work.place, "these products' groups differ", "give each a kernel of its own")
    return Scaling(length, tuple(_by_side(node, contraction) for node in nodes), mma.name == "int8")


def _by_side(node: Reduce, contraction: Contraction) -> tuple[Scale, ...]:
    pairs = ((scale_of(each), not free_axes(each, contraction.columns.axes)) for each in node.value.operands)
    found = (_scale(value, is_of_rows, contraction) for value, is_of_rows in pairs if value)
    return tuple(sorted(found, key=lambda each: not each.is_of_rows))


def _scale(value: Expr, is_of_rows: bool, contraction: Contraction) -> Scale:
    side, outermost = contraction.rows if is_of_rows else contraction.columns, set(walk(value, into_data=False))
    held = (node for node in reads(value) if node in outermost or not free_axes(node, contraction.k.axes))
    length = group_length([value], side.axes)
    return Scale(value, is_of_rows, min(length, 1) if side.is_sorted else length, tuple(held))


def reasons(found: Scaling | None, period: int) -> list[str]:
    values = " and ".join(str(each.value) for each in found.distinct) if found else ""
    return [f"group scales multiply the sum of every {period} terms: {values}"] if found else []
