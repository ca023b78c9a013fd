"""A product's operand that is an expression, and so lies in no memory."""

from dataclasses import dataclass
from math import inf, prod

from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Axis, Cast, Expr, Read, Reduce, bare, cast, read, reads, walk
from kernwright.ir.poly import ZERO
from kernwright.ir.tensor import Sizes, Tensor, dense_strides
from kernwright.plan.costs import call_instructions
from kernwright.plan.work import free_axes

_FUNCTION_INSTRUCTIONS = 8
_READ_INSTRUCTIONS = 2


@dataclass(frozen=True, kw_only=True)
class Computed(Tensor):
    """What stands in for such an operand while a product is planned. It has no pointer, and is read at bare indices."""

    value: Expr  # Of the tensor's dtype, in terms of those indices.
    loaded_bytes: float  # For each element, which has only its share of a group's scale.


def is_computed(element: Read) -> bool:
    return isinstance(element.tensor, Computed)


def value_of(element: Read) -> Expr:
    """An operand in terms of memory."""
    return element.tensor.value if isinstance(element.tensor, Computed) else element


def loaded_bytes(element: Read) -> float:
    """What memory holds for each element of an operand."""
    return element.tensor.loaded_bytes if isinstance(element.tensor, Computed) else element.tensor.bits / 8


def instructions(element: Read) -> int:
    """Roughly, to compute one element of an operand on its own."""
    nodes = list(walk(value_of(element))) if is_computed(element) else []
    calls = call_instructions(nodes, _FUNCTION_INSTRUCTIONS)
    return calls + sum(_READ_INSTRUCTIONS * isinstance(node, Read) + isinstance(node, Cast) for node in nodes)


def leading_read(value: Expr, sizes: Sizes) -> Read | None:
    """The one that brings the most elements, as the codes of quantised weights do."""
    return max(reads(value), key=lambda node: (len(node.names), node.tensor.span_at(sizes)), default=None)


def stand_in(value: Expr, node: Reduce, axes: tuple[Axis, ...], sizes: Sizes, dtype: DType | None = None) -> Read:
    """For a factor of `node`, as `dtype`: one that lies the way that its leading read does. Or else the factor itself,
    if loaders can copy that as it is.
    """
    is_looked_up = any(free_axes(each, node.axes) for each in value.operands)
    if isinstance(value, Read) and not (value.dtype.is_coded or is_looked_up):
        return value
    value, axes = cast(dtype or value.dtype, value), axes + node.axes
    leader, own = leading_read(value, sizes), free_axes(value, axes)
    if leader:
        own = tuple(sorted(own, key=lambda axis: _first_step(leader, axis, sizes) or inf, reverse=True))

    def count(part: Expr) -> int:
        return max(prod(int(axis.extent.evaluate(sizes)) for axis in free_axes(part, axes)), 1)

    loaded = sum(min(count(each), prod(each.tensor.shape_at(sizes))) * each.tensor.bits / 8 for each in reads(value))
    name, shape = f"{leader.tensor.name}_computed" if leader else "computed", tuple(axis.extent for axis in own)
    tensor = Computed(name, value.dtype, shape, dense_strides(shape), value=value, loaded_bytes=loaded / count(value))
    return read(tensor, bare(own))


def _first_step(element: Read, axis: Axis, sizes: Sizes) -> int:
    """How far the read moves from an index's first value to its second. A packed layout's later steps differ."""
    offset = element.offset.map_data(lambda _: ZERO)
    origin = {**dict.fromkeys(offset.names, 0), **sizes}
    return abs(int(offset.evaluate(origin | {axis.name: 1}) - offset.evaluate(origin)))
