"""How the queries, the keys and the values lie in memory, and in the portable kernel's tiles."""

from dataclasses import replace
from typing import NamedTuple

from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Axis, Read
from kernwright.ir.poly import Datum, Poly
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

    def operand(self, request: Request, problem: Problem, names: set[str]) -> "Operand":
        """This assumes the alignment that it needs, and adds to the accesses' `names`."""
        along = self.head if self.is_along_head else self.positions
        view = _View.of(request, problem, self.element, along)
        own = view.transfers.access(view.element, view.along, MMA_K, prefer_uncut=self.is_along_head)
        transfers = Transfers(problem.work, request.kernel, problem.groups, request.assumptions, names)
        return Operand(
            self, transfers.unaligned(self.element, own.width, not request.assumptions.proves(along.extent, own.width))
        )


class Operand(NamedTuple):
    layout: Layout
    access: Access

    @property
    def roles(self) -> tuple[str, str]:
        """The names of a position across its vectors, and along them."""
        own = self.layout.positions.role, self.layout.head.role
        return own if self.layout.is_along_head else own[::-1]


class _View(NamedTuple):
    """An operand along one group. If that lies in blocks, as `u // 16` and `u % 16` say, it has an axis for each."""

    transfers: Transfers
    element: Read
    along: Group

    @classmethod
    def of(cls, request: Request, problem: Problem, element: Read, along: Group) -> "_View":
        work, kernel, last = problem.work, request.kernel, along.axes[-1:]
        remainders = (x for x in element.offset.atoms() if x.operator == "%" and x.left.name in dict(last))
        if not (block := next((atom.right for atom in remainders), None)):
            return cls(Transfers(work, kernel, problem.groups, request.assumptions), element, along)
        ((name, extent),) = last
        outer, inner = Axis("@outer", extent), Axis("@inner", block)
        work, values = (
            replace(work, axes=(*work.axes, outer, inner)),
            {name: Poly.of("@outer") * block + Poly.of("@inner")},
        )
        element = element.with_polys(lambda subscript: work.ranges(kernel).simplify(subscript.substitute(values)))
        along = replace(along, axes=(*along.axes[:-1], outer, inner))
        return cls(Transfers(work, kernel, [along], request.assumptions), element, along)

    @property
    def width(self) -> int:
        return self.transfers.width(self.element, self.along)


def layouts(request: Request, problem: Problem) -> tuple[Layout, Layout, Layout]:
    """Those of the queries, the keys and the values. This assumes nothing yet."""

    def layout(element: Read, positions: Group, head: Group, head_width: int, wanted: DType) -> Layout:
        along_head, across = (_View.of(request, problem, element, each).width for each in (head, positions))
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
