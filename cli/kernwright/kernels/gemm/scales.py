"""Sees a contraction's group scales as those of its rows and of its columns."""

from kernwright.errors import spec_error
from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Call, Expr, Reduce
from kernwright.ir.products import INSTRUCTION_BYTES
from kernwright.ir.scales import group_length, scales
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
    sides: dict[bool, Expr] = {}
    for value in scales(node):
        is_of_rows = not free_axes(value, contraction.columns.axes)
        sides[is_of_rows] = Call(F32, "*", (sides[is_of_rows], value)) if is_of_rows in sides else value
    groups = {True: contraction.rows, False: contraction.columns}
    return tuple(Scale(value, side, group_length([value], groups[side].axes)) for side, value in sides.items())


def reasons(found: Scaling | None, period: int) -> list[str]:
    values = " and ".join(str(each.value) for each in found.distinct) if found else ""
    return [f"group scales multiply the sum of every {period} terms: {values}"] if found else []
