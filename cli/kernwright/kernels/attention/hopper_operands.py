"""How TMA brings the queries, the keys and the values to Hopper's kernel (`TmaHeadTile` in `attention/hopper.cuh`)."""

from math import gcd, lcm
from typing import NamedTuple

from kernwright.ir.expr import Indexed, Read, walk
from kernwright.ir.poly import ONE, ZERO, Poly, ceil_div
from kernwright.ir.ranges import Ranges
from kernwright.kernels.attention.problem import Problem
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group
from kernwright.tiles.tensor_maps import MOST_RANK, Dimension, TensorMap, find_map

_WIDE_PANEL, _NARROW_PANEL = 64, 32  # In elements.
_SWIZZLE_LINES = 8  # A box starts where the swizzle does,
_VECTOR = 8  # and at a multiple of 16 bytes in its tensor.
_PAGE, _BOX, _LINE = "@page", "@box", "@line"


def padded(width: int) -> int:
    """What a query, a key or a value takes of shared memory, in elements."""
    return width + -width % _NARROW_PANEL


class Boxes(NamedTuple):
    """Those of one operand. Each is a panel wide, and has a whole tile's lines, or a page's."""

    map: TensorMap
    lines: int
    panel_width: int
    is_by_axes: bool = False  # Whether the map ends where its tensor does, and not where the keys do.
    sizes: tuple[Poly, ...] = ()  # Extents that must not be 0: an empty tensor has no map, but would still be read.

    def can_assume(self, request: Request) -> bool:
        return self.map.can_assume(request) and all(request.assumptions.can_cap(-each, -1) for each in self.sizes)

    def assume(self, request: Request) -> None:
        self.map.assume(request)
        for each in self.sizes:
            request.assumptions.cap(-each, -1)


def query_boxes(request: Request, problem: Problem, rows: int) -> Boxes | None:
    box = {problem.head: _panel_width(problem.head_width), problem.rows: rows}
    found = find_map(request, problem.work, problem.groups, problem.query, box)
    return found and Boxes(found, rows, box[problem.head])


def key_boxes(request: Request, problem: Problem, keys: int) -> Boxes | None:
    return _along_keys(request, problem, problem.key, problem.head, _panel_width(problem.head_width), keys)


def value_boxes(request: Request, problem: Problem, keys: int) -> Boxes | None:
    return _along_keys(request, problem, problem.value, problem.columns, _panel_width(problem.value_width), keys)


def _panel_width(width: int) -> int:
    return gcd(padded(width), _WIDE_PANEL)


def _along_keys(request: Request, problem: Problem, element: Read, head: Group, width: int, keys: int) -> Boxes | None:
    if found := find_map(request, problem.work, problem.groups, element, {head: width, problem.keys: keys}):
        return Boxes(found, keys, width)
    key = problem.keys.axes[0].name
    atoms = (atom for node in walk(element) if isinstance(node, Indexed) for x in node.polys for atom in x.atoms())
    pages = {x.right.constant or 1 for x in atoms if x.operator in ("//", "%") and x.left.stride(key) == ONE}
    if (lines := gcd(keys, *pages)) % _SWIZZLE_LINES or len(head.axes) > 1:
        return None

    page = lcm(lines, *pages)
    parts = {_PAGE: ceil_div(problem.keys.extent, page), _BOX: Poly.of(page // lines), _LINE: Poly.of(lines)}
    in_page = Ranges(dict(problem.work.all_axes) | parts, request.kernel.size_bounds)
    position = Poly.of(_PAGE) * page + Poly.of(_BOX) * lines + Poly.of(_LINE)
    steps = [in_page.simplify(each.substitute({key: position})).stride(_LINE) for each in element.subscripts]
    found = _by_axes(request, element, steps, lines, head, width)
    walked = {axis.extent for axis in problem.batch.axes + problem.keys.axes}
    sizes = tuple(each for each in element.tensor.shape if each not in walked)
    boxes = found and Boxes(found, lines, width, True, sizes)
    return boxes if boxes and boxes.can_assume(request) else None


def _by_axes(
    request: Request, element: Read, steps: list[Poly | None], lines: int, head: Group, width: int
) -> TensorMap | None:
    """A map with the tensor's own axes, so that whatever a subscript puts outside one reads as zeros.

    `steps` says how far each subscript moves from one line of a box to the next.
    """
    ((index, extent),), tensor, sizes = head.axes, element.tensor, request.kernel.size_bounds
    along, across, rest = list[Dimension](), list[Dimension](), list[Dimension]()
    for subscript, step, length, stride in zip(element.subscripts, steps, tensor.shape, tensor.strides, strict=True):
        if step not in (ZERO, ONE) or stride.bounds(sizes)[0] < 0 or not stride.evaluate(request.assumptions.typical):
            return None
        if index in subscript.names:
            first = (subscript - Poly.of(index)).constant
            if first is None or first < 0 or first % _VECTOR or (length - extent - first).bounds(sizes)[0] < 0:
                return None
            along.append(Dimension(extent + first, stride, width, Poly.of(head.symbol) + first, head.role, 1))
        elif step == ONE:
            across.append(Dimension(length, stride, lines, subscript, "key", 1))
        else:
            rest.append(Dimension(length, stride, 1, subscript, "", 1))
    is_valid = len(along) == len(across) == 1 and along[0].stride == ONE and len(steps) <= MOST_RANK
    return TensorMap(element, ZERO, (*along, *across, *rest), ()) if is_valid else None
