"""Takes an operand's expression apart into its fields, and finds the lines in which each lies."""

from collections.abc import Sequence
from dataclasses import replace

from kernwright.ir.dtypes import BOOL, I64, U4, U8, DType
from kernwright.ir.expr import Call, Cast, Const, Expr, Named, Position, Read, cast, read, reads, rewrite
from kernwright.ir.poly import ZERO, Atom, Factor, Poly, total
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import Sizes, temporary
from kernwright.plan.computed import value_of
from kernwright.plan.edges import mask
from kernwright.plan.tiling import Group, flatten
from kernwright.tiles.fields import FOREVER, OUTER, WORD_BITS, Field, K, Lines
from kernwright.tiles.shapes import Layout


def split(
    layout: Layout, groups: Sequence[Group], ranges: Ranges, sizes: Sizes, any_lines: bool
) -> tuple[Expr, list[Field]] | None:
    """An operand in terms of leaves, and their fields. A read that data subscript is left in it, to be gathered.

    An operand that is not computed is one field, even if data choose its rows.
    With `any_lines`, the loader can take lines that lie unevenly.
    """
    outer, found = layout.outer, dict[tuple[Read, int, Poly], Field]()

    def located(place: Poly) -> Poly:
        return flatten(place, groups).substitute({outer.symbol: Poly.of(OUTER)})

    def lines_of(offset: Poly, shift: Poly, bits: int) -> Lines | None:
        even = None if outer.is_sorted and OUTER in offset.names else _lines(offset, shift, bits, sizes)
        is_compact = even and not (OUTER in even.line.names and _stride(even.bit, OUTER) > _stride(even.bit, K) > 0)
        return even if is_compact or not any_lines else _uneven_lines(offset, shift, bits, sizes) or even

    def leaf(element: Read, dtype: DType, bits: int, shift: Poly) -> Read:
        offset, shift = located(element.offset), located(shift)
        is_masked = any(located(margin).names & {OUTER, K} for margin in mask(element, ranges))
        name = read(temporary(f"field{len(found)}", dtype, ()), ())
        lines = lines_of(offset, shift, element.tensor.bits)
        return found.setdefault(
            (element, bits, shift), Field(name, element, bits, offset, shift, is_masked, lines)
        ).leaf

    def with_bits(node: Expr) -> Expr:
        match node:
            case Named(_, inner):
                return inner
            case Call(_, "&", (Call(_, ">>", (Cast(_, Read() as whole), count)), Const(_, 1 | 3 | 15 | 255 as ones))):
                bits, shift = int(ones).bit_length(), _as_poly(count)
                if not shift or is_leaf(whole) or not _is_field(shift, bits, whole, ranges):
                    return node
                is_staged = lines_of(located(whole.offset), located(shift), whole.tensor.bits)
                return cast(I64, leaf(whole, U8 if bits == 8 else U4, bits, shift)) if is_staged else node
        return node

    def is_leaf(node: Read) -> bool:
        return any(node is each.leaf for each in found.values())

    def with_reads(node: Expr) -> Expr:
        is_field = isinstance(node, Read) and not (node.data or is_leaf(node))
        return leaf(node, node.dtype, node.dtype.bits, ZERO) if isinstance(node, Read) and is_field else node

    if not layout.is_computed:
        whole = leaf(layout.element, layout.element.dtype, layout.element.dtype.bits, ZERO)
        return whole, [_as_copied(each, layout.is_k_major) for each in found.values()]
    value = rewrite(rewrite(value_of(layout.element), with_bits), with_reads)
    fields = [each for each in found.values() if each.leaf in reads(value)]
    return (value, fields) if all(each.bits <= WORD_BITS for each in fields) else None


def _as_copied(field: Field, is_k_major: bool) -> Field:
    """One that the plain loader stages, with a line for each row or column, or else for each term."""
    across, along = (OUTER, K) if is_k_major else (K, OUTER)
    return replace(field, lines=Lines(ZERO, Poly.of(across), ZERO, Poly.of(along) * field.bits))


def _as_poly(node: Expr) -> Poly | None:
    match node:
        case Const(_, int(number)):
            return Poly.of(number)
        case Position(_, value) if not value.data:
            return value
        case Call(_, "+" | "-" | "*" as name, (a, b)) if (x := _as_poly(a)) and (y := _as_poly(b)):
            return x * y if name == "*" else x + y if name == "+" else x - y
        case Call(_, "//" | "%" as name, (a, Const(_, int(divisor)))) if divisor > 0 and (x := _as_poly(a)):
            return x // divisor if name == "//" else x % divisor
    return None


def _is_field(shift: Poly, bits: int, whole: Read, ranges: Ranges) -> bool:
    """Whether so many bits, so far up, are an aligned part of an integer in memory."""
    is_plain = not (whole.data or whole.dtype.is_float or whole.dtype is BOOL or whole.dtype.is_coded)
    return is_plain and shift.divisor({}) % bits == 0 and ranges.stays_below(shift, Poly.of(whole.tensor.bits))


def _lines(offset: Poly, shift: Poly, element_bits: int, sizes: Sizes) -> Lines | None:
    """The term with the longest stride counts the lines. Every other must have a fixed one."""
    moving = Poly(tuple(term for term in offset.terms if Poly((term,)).names & {OUTER, K}))
    terms = [_parted(Poly((term,)), sizes) for term in moving.terms]
    shifts = [_parted(Poly((term,)), sizes) for term in shift.terms]
    if not (all(terms) and all(each and each[1].constant for each in shifts)):
        return None
    ordered = sorted(filter(None, terms), key=lambda term: term[1].evaluate(sizes))
    line, pitch = ordered.pop() if len(ordered) > 1 or (ordered and not ordered[0][1].constant) else (ZERO, ZERO)
    is_counted = not any(atom.operator == "%" for atom in line.atoms()) and pitch.evaluate(sizes) >= 0
    bit = total(place * stride for place, stride in ordered) * element_bits + shift
    if not is_counted or bit.names - {OUTER, K} or any(scale < 0 for _, scale in bit.terms):
        return None
    return Lines(offset - moving, line, pitch, bit)


def _stride(bit: Poly, name: str) -> int:
    """The longest that a position has."""
    return max((term[1] for term in bit.terms if name in Poly((term,)).names), default=0)


def _uneven_lines(offset: Poly, shift: Poly, element_bits: int, sizes: Sizes) -> Lines | None:
    """With a line along K for each row or column, wherever that starts."""
    starts = Poly(tuple(term for term in offset.terms if OUTER in Poly((term,)).names))
    if K in starts.names or OUTER in shift.names or starts == ZERO:
        return None
    along_k = _lines(offset - starts + Poly.of(OUTER) * FOREVER, shift, element_bits, sizes)
    return along_k and Lines(along_k.origin + starts, Poly.of(OUTER), ZERO, along_k.bit)


def _parted(term: Poly, sizes: Sizes) -> tuple[Poly, Poly] | None:
    """A term as some bits of one position, and their stride."""
    ((factors, scale),) = term.terms
    moving = [each for each in factors if not Poly.of(each).names <= sizes.keys()]
    stride = Poly(((tuple(each for each in factors if each not in moving), scale),))
    return (Poly.of(moving[0]), stride) if len(moving) == 1 and _is_bits(moving[0]) else None


def _is_bits(factor: Factor) -> bool:
    match factor:
        case Atom("//" | "%", Poly((((inner,), 1),)), right):
            return (right.constant or 0).bit_count() == 1 and _is_bits(inner)
    return factor in (OUTER, K)
