"""How the queries, the keys and the values lie in memory, and in the portable kernel's tiles."""

from typing import NamedTuple

from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Read
from kernwright.ir.poly import Datum
from kernwright.kernels.attention.problem import MMA_K, Problem
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import LINE_BYTES, Access, Transfers
from kernwright.plan.work import by_stride


class Layout(NamedTuple):
    element: Read
    positions: Group  # The rows, or the keys.
    head: Group  # The other side: K, or the columns.
    head_width: int
    wanted: DType  # By the tensor cores.
    is_along_head: bool
    width: int  # Of an access.

    @property
    def is_converted(self) -> bool:
        return self.element.dtype is not self.wanted

    @property
    def panel_width(self) -> int:
        """A line of shared memory; or half of one, if that pads less."""
        half = LINE_BYTES // 2 // self.element.dtype.bytes
        return min(half if -(-self.head_width // half) % 2 else 2 * half, power_of_two_above(self.head_width))

    @property
    def position_bytes(self) -> int:
        return -(-self.head_width // self.panel_width) * self.panel_width * self.element.dtype.bytes

    def operand(self, transfers: Transfers) -> "Operand":
        along = self.head if self.is_along_head else self.positions
        return Operand(self, transfers.access(self.element, along, MMA_K, prefer_uncut=self.is_along_head))


class Operand(NamedTuple):
    layout: Layout
    access: Access

    @property
    def roles(self) -> tuple[str, str]:
        """The names of a position across its vectors, and along them."""
        own = self.layout.positions.role, self.layout.head.role
        return own if self.layout.is_along_head else own[::-1]


def layouts(request: Request, problem: Problem) -> tuple[Layout, Layout, Layout]:
    """Those of the queries, the keys and the values. This assumes nothing yet."""
    transfers = Transfers(problem.work, request.kernel, problem.groups, request.assumptions)

    def layout(element: Read, positions: Group, head: Group, head_width: int, wanted: DType) -> Layout:
        along_head, across = transfers.width(element, head), transfers.width(element, positions)
        fastest = by_stride(positions.axes + head.axes, element, request.assumptions.typical)[-1]
        is_along_head = along_head > across or (along_head == across and fastest in head.axes)
        return Layout(element, positions, head, head_width, wanted, is_along_head, max(along_head, across))

    return (
        layout(problem.query, problem.rows, problem.head, problem.head_width, problem.query.dtype),
        layout(problem.key, problem.keys, problem.head, problem.head_width, problem.query.dtype),
        layout(problem.value, problem.keys, problem.columns, problem.value_width, problem.weight_dtype),
    )


def fetched_ahead(problem: Problem, *operands: Read | Access) -> list[Datum]:
    """The data in the subscripts of the keys and the values that all the elements of a key share."""
    within = {problem.head.symbol, problem.columns.symbol, *dict(problem.head.axes + problem.columns.axes)}
    polys = [poly for each in operands for poly in (each.offset, *getattr(each, "mask", ()))]
    return list(dict.fromkeys(datum for poly in polys for datum in poly.data if within.isdisjoint(datum.value.names)))
