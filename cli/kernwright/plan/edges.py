"""Reads past a tensor's edge, spelt out as its `outside` says."""

from collections.abc import Sequence
from functools import reduce

from kernwright.ir.dtypes import BOOL, F32, F64
from kernwright.ir.expr import Call, Const, Expr, Read, cast, position, read, rewrite
from kernwright.ir.poly import ZERO, Atom, Poly, apply, remembered
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import Tensor, folded


@remembered
def mask(node: Read, ranges: Ranges) -> tuple[Poly, ...]:
    """For a tensor padded with a number, the values that are negative where the read is outside it."""
    if not isinstance(node.tensor.outside, int | float):
        return ()
    pairs = zip(node.subscripts, node.tensor.shape, strict=True)
    margins = (margin for subscript, extent in pairs for margin in (subscript, extent - 1 - subscript))
    return tuple(margin for margin in margins if not ranges.never_negative(margin))


def with_edges(node: Read, ranges: Ranges) -> Expr:
    """Spells out `outside`. What is left of it is that a read outside its `mask` gives zero bits."""
    outside = node.tensor.outside
    if isinstance(outside, str):
        pairs = zip(node.subscripts, node.tensor.shape, strict=True)
        return read(node.tensor, [brought_inside(subscript, extent, outside, ranges) for subscript, extent in pairs])
    margins, number = mask(node, ranges), fill(node.tensor)
    return where_inside(margins, node, number) if number else node


def where_inside(margins: Sequence[Poly], inside: Expr, outside: Expr) -> Expr:
    """`inside` where no margin is negative."""
    if not margins:
        return inside
    is_inside = reduce(lambda a, b: Call(BOOL, "and", (a, b)), map(_is_not_negative, margins))
    return Call(inside.dtype, "where", (is_inside, inside, outside))


def sides(margin: Poly) -> tuple[Poly, Poly]:
    """(a, b) with margin = a - b. A datum may be any i64, so it is compared with the rest, and never taken from it."""
    taken = Poly.from_terms((term, -scale) for term, scale in margin.terms if scale < 0 and Poly(((term, 1),)).data)
    return margin + taken, taken


def _is_not_negative(margin: Poly) -> Expr:
    return Call(BOOL, ">=", tuple(map(position, sides(margin))))


def fill(tensor: Tensor) -> Expr | None:
    """The number that lies past a tensor's edges, unless its bits are zero."""
    dtype, outside = tensor.dtype, tensor.outside
    if not isinstance(outside, int | float) or repr(outside) in ("0", "0.0"):
        return None
    return cast(dtype, Const(dtype if dtype in (F32, F64) or not dtype.is_float else F64, outside))


def without_edges(value: Expr, ranges: Ranges) -> Expr:
    """Undoes `with_edges`, for a kernel that sees to `outside` itself."""

    def plain(node: Expr) -> Expr:
        match node:
            case Read(_, tensor, subscripts) if isinstance(tensor.outside, str) and not node.data:
                pairs = zip(subscripts, tensor.shape, strict=True)
                return read(
                    tensor, (_unmoved(subscript, extent, tensor.outside, ranges) for subscript, extent in pairs)
                )
            case Call(_, "where", (test, Read() as inner, number)) if number is fill(inner.tensor) and not inner.data:
                pairs = zip(inner.subscripts, inner.tensor.shape, strict=True)
                margins = {margin for subscript, extent in pairs for margin in (subscript, extent - 1 - subscript)}
                return inner if _tests_only(test, margins) else node
        return node

    return rewrite(value, plain)


def _tests_only(test: Expr, margins: set[Poly]) -> bool:
    match test:
        case Call(_, "and", operands):
            return all(_tests_only(operand, margins) for operand in operands)
        case Call(_, ">=", (margin, Const(_, 0))):
            return margin in map(position, margins)
    return False


def _unmoved(subscript: Poly, extent: Poly, outside: str, ranges: Ranges) -> Poly:
    if outside in ("reflect", "symmetric"):
        for each in (atom.left for atom in subscript.atoms()):
            whole = folded(each, extent, outside)
            if subscript in (whole, ranges.simplify(whole)):
                return each
        return subscript
    for operator, bound in [("%", extent)] if outside == "wrap" else [("max", ZERO), ("min", extent - 1)]:
        match subscript.terms:
            case (((Atom() as atom,), 1),) if (atom.operator, atom.right) == (operator, bound):
                subscript = atom.left
    return subscript


def brought_inside(subscript: Poly, extent: Poly, outside: str, ranges: Ranges) -> Poly:
    if outside == "clamp":
        return _clamped(subscript, extent, ranges)
    return subscript if ranges.stays_below(subscript, extent) else folded(subscript, extent, outside)


def is_clamped(subscript: Poly, extent: Poly) -> bool:
    """Whether it is brought inside at both ends, whatever its indices and data are."""
    inner = (atom.left for atom in subscript.atoms() if (atom.operator, atom.right) == ("min", extent - 1))
    return any(subscript == apply("max", apply("min", each, extent - 1), ZERO) for each in inner)


def _clamped(subscript: Poly, extent: Poly, ranges: Ranges) -> Poly:
    last = extent - 1
    below = subscript if ranges.never_negative(last - subscript) else apply("min", subscript, last)
    return below if ranges.never_negative(subscript) else apply("max", below, ZERO)
