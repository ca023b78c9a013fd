"""Lets a temporary be inlined where it is read past its edges."""

from dataclasses import replace

from kernwright.fusion.renaming import renamed
from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Axis, Const, Expr, Indexed, Position, Read, cast, read, reads, rewrite, walk
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import Tensor
from kernwright.plan.edges import fill, mask, where_inside, with_edges


class Unpadded(Tensor):
    """A temporary whose readers discard whatever they get past its edges."""


def may_pass_edges(node: Read, ranges: Ranges) -> bool:
    return with_edges(node, ranges) is not node or bool(mask(node, ranges))


def suits_past_edges(node: Read, value: Expr) -> bool:
    """Whether `value` can take the place of this read safely, and be no slower for it.

    The bounds of its data hold at any indices only if those come from arguments. And a halo tile knows one way for each
    tensor to move a subscript back inside, so two in turn would leave each tap to be loaded by itself.
    """
    data = walk(*(each for own in walk(value) if isinstance(own, Indexed) for each in own.operands))
    if any(isinstance(each, Position) or (isinstance(each, Read) and not each.tensor.is_input) for each in data):
        return False
    mode = node.tensor.outside
    return bool(node.data) or not isinstance(mode, str) or all(e.tensor.outside in (None, mode) for e in reads(value))


def past_edges(node: Read, axes: tuple[Axis, ...], value: Expr, ranges: Ranges) -> Expr:
    """What the read gives, where its tensor is `value` along `axes`. That has no reduction.

    Where the tensor's `outside` moves a subscript back inside, what it is made of takes that `outside` too, so that a
    stencil knows the moved subscripts for what they are. Otherwise that is padded, so as to be safe anywhere.
    """
    tensor, moved = node.tensor, with_edges(node, ranges)
    is_moved = isinstance(tensor.outside, str)

    def changed(own: Expr) -> Expr:
        if not isinstance(own, Read) or isinstance(own.tensor.outside, int | float):
            return own
        return read(
            replace(own.tensor, outside=(own.tensor.outside or tensor.outside) if is_moved else 0), own.subscripts
        )

    value = renamed(rewrite(value, changed), axes, moved.subscripts if isinstance(moved, Read) else node.subscripts)
    margins, number = mask(node, ranges), fill(tensor)
    if isinstance(tensor, Unpadded) or (isinstance(value, Read) and not number and mask(value, ranges) == margins):
        return value
    zero = cast(node.dtype, Const(F32, 0.0)) if node.dtype.is_float else Const(node.dtype, 0)
    return where_inside(margins, value, number or zero)
