"""Computes an operand two 16-bit elements at a time (`tiles/pairs.cuh`), wherever that gives the very same bits.

A spec computes in f32 and then rounds. For a sum or a difference of two 16-bit floats that is the same as rounding
once, since f32 has over twice their digits. Their product is exact in f32, unless it is so large or small that both
ways give infinity or zero. So one such operation on exact values may be packed, and nothing else is.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from kernwright.emit.helpers import use
from kernwright.ir.bounds import bounds_of, magnitude
from kernwright.ir.dtypes import BF16, E2M1, E4M3, E5M2, F32, I8, I64, U8, DType
from kernwright.ir.expr import Call, Cast, Const, Expr, MultiplyAdd, Position, Read, cast, reads, rewrite, walk
from kernwright.tiles.fields import Field

_SMALL = 2**22  # See `small_to_float`.
_GATHER_INSTRUCTIONS = 12
_FUNCTION_INSTRUCTIONS = 8


class Scalar(NamedTuple):
    """An f32 that is computed for each element on its own."""

    value: Expr


class Pairwise(NamedTuple):
    """C++ that gives a pair, with a hole for each of `operands`. `P` is the pair's type, and a leaf gives its codes."""

    text: str
    operands: tuple["Part", ...] = ()
    instructions: float = 0
    helper: str = ""

    def spelt(self, codes: Callable[[Read], str], scalar: Callable[[Expr], str], is_whole: bool = True) -> str:
        def own(part: Part) -> str:
            if isinstance(part, Pairwise):
                return part.spelt(codes, scalar, is_whole=False)
            return scalar(part.value) if isinstance(part, Scalar) else codes(part)

        use(self.helper)
        text = self.text.format(*map(own, self.operands))
        return text[1:-1] if is_whole and self.text.startswith("(") else text

    def parts(self) -> Iterator["Part"]:
        yield self
        for each in self.operands:
            yield from each.parts() if isinstance(each, Pairwise) else [each]

    def takes(self, leaf: Read) -> int:
        """How many bits apart it wants a leaf's two codes; or 0, if it takes each on its own."""
        helpers = [x.helper for x in self.parts() if isinstance(x, Pairwise) and leaf in x.operands]
        return 0 if not helpers else 8 if "from_bytes" in helpers else 16

    @property
    def scalars(self) -> list[Expr]:
        return list(dict.fromkeys(each.value for each in self.parts() if isinstance(each, Scalar)))

    def cost(self, repeats: Callable[[Read], int]) -> float:
        """Instructions for each pair, given for how many terms in a row a lane has the same code of each leaf."""

        def pairs_served(*parts: Part | Expr) -> float:
            nodes = walk(*(x.value if isinstance(x, Scalar) else x for x in parts if not isinstance(x, Pairwise)))
            moving = (x for x in nodes if isinstance(x, Read | Position))
            return min((repeats(x) if isinstance(x, Read) and not x.data else 1 for x in moving), default=2**20) / 2

        packed = (x.instructions / max(pairs_served(*x.parts()), 1) for x in self.parts() if isinstance(x, Pairwise))
        return sum(packed) + sum(_instructions(node) / pairs_served(node) for node in walk(*self.scalars))


Part: TypeAlias = Pairwise | Scalar | Read


def _instructions(node: Expr) -> int:
    match node:
        case Call(_, function):
            return _FUNCTION_INSTRUCTIONS if function.isalpha() else 1 + (function == "small to float")
        case Read():
            return _GATHER_INSTRUCTIONS if node.data else 2 * (node.dtype.bits < 16)
    return int(isinstance(node, Cast) and node.dtype.is_float)


def in_pairs(value: Expr, fields: Mapping[Read, Field]) -> Pairwise:
    """`value` is an f16 or a bf16, in terms of the fields' leaves."""
    return _Packer(value.dtype, fields).rounded(value)


class _Packer:
    def __init__(self, dtype: DType, fields: Mapping[Read, Field]) -> None:
        self._dtype, self._fields = dtype, fields
        self._most = 2**dtype.precision  # It holds every integer up to this.

    def rounded(self, node: Expr) -> Pairwise:
        if exact := self._exact(node):
            return exact
        if node.dtype is F32 and (packed := self._packed(node)):
            return packed
        return self._by_element(node if node.dtype is F32 else cast(self._dtype, node))

    def _packed(self, node: Expr) -> Pairwise | None:
        """One operation on exact values, rounded."""
        if not isinstance(node, Call) or isinstance(node, MultiplyAdd):
            return None
        symbol = node.function.removeprefix("rounded ")
        a, b = map(self._exact, node.arguments) if symbol in ("*", "+", "-") else (None, None)
        return Pairwise(f"({{}} {symbol} {{}})", (a, b), 1) if a and b else None

    def _by_element(self, node: Expr) -> Pairwise:
        def hastened(part: Expr) -> Expr:
            is_integer = isinstance(part, Cast) and part.dtype is F32 and not part.value.dtype.is_float
            if is_integer and magnitude(bounds_of(whole := part.operands[0])) < _SMALL:
                return Call(F32, "small to float", (cast(I64, whole),))
            return part

        return Pairwise("P::rounded({})", (Scalar(rewrite(cast(F32, node), hastened)),), 1)

    def _exact(self, node: Expr) -> Pairwise | None:
        """A pair with the node's own value, if it is certain to have one."""
        dtype, node = self._dtype, _unwidened(node)
        if (number := _integer(node)) is not None:
            return Pairwise(f"P::of({number}, {number})") if abs(number) <= self._most else None
        if isinstance(node, Cast) and node.dtype is dtype:
            return self.rounded(node.value)
        if found := self._biased(node):
            return Pairwise("{}.exact()", (found[0],), 1)
        if isinstance(node, Read) and node in self._fields and (pair := self._converted(node)):
            return pair
        if isinstance(node, Call) and node.function == "-" and (pair := self._less_zero_point(*node.arguments)):
            return pair
        if node.dtype.is_float:
            return self._by_element(node) if _holds(dtype, node.dtype) else None
        if magnitude(bounds_of(node)) > self._most:
            return None
        is_sum = isinstance(node, Call) and node.function in ("+", "-")  # As a float, a product could be -0.
        return (self._packed(node) if is_sum else None) or self._by_element(node)

    def _converted(self, leaf: Read) -> Pairwise | None:
        is_bfloat = self._dtype is BF16
        if leaf.dtype is self._dtype:
            return Pairwise("as_they_are<P>({})", (leaf,), 0, "as_they_are")
        if leaf.dtype is E2M1:
            return Pairwise("from_e2m1<P>({})", (leaf,), 5.25 - is_bfloat, "from_e2m1")
        if leaf.dtype in (I8, U8):  # As f16, they are `_biased`.
            helper = "from_integer_bytes"
            return Pairwise(f"{helper}<{str(leaf.dtype is I8).lower()}>({{}})", (leaf,), 3.5, helper)
        if leaf.dtype in (E4M3, E5M2):
            return Pairwise(f"from_bytes<P, Byte::{leaf.dtype}>({{}})", (leaf,), 2.5 + 3 * is_bfloat, "from_bytes")
        return None

    def _biased(self, node: Expr) -> tuple[Pairwise, int] | None:
        """For a narrow integer field plus a constant: its `Biased`, and a bound on what that adds to its base."""
        match _unwidened(node):
            case Read() as leaf if leaf in self._fields and not leaf.dtype.is_float and leaf.dtype.highest > 1:
                bits, is_signed = self._fields[leaf].bits, str(leaf.dtype.lowest < 0).lower()
                if bits < self._dtype.precision:
                    shifts = 0.25 if 2 * bits < self._dtype.precision else 0.75
                    return Pairwise(f"biased<P, {bits}, {is_signed}>({{}})", (leaf,), 1 + shifts, "biased"), 2**bits
            case Call(dtype, "+" | "-" as symbol, (a, b)) if dtype in (I64, F32):
                number, inner = _integer(b), self._biased(a)
                if number is not None and inner and (reached := inner[1] + abs(number)) <= self._most // 2:
                    sign = "+" if (symbol == "+") == (number >= 0) else "-"
                    return Pairwise(f"({{}} {sign} {abs(number)})", inner[:1]), reached
        return None

    def _less_zero_point(self, code: Expr, zero: Expr) -> Pairwise | None:
        a, b = self._biased(code), self._biased(zero)
        if not (a and b and a[1] + b[1] <= self._most // 2):
            return None
        return Pairwise("({} - {})", (a[0], Pairwise("{}", b[:1], 2)), 1)


def _unwidened(node: Expr) -> Expr:
    """Without conversions that change no value. Constants that are taken from a difference are added to its right."""
    match node:
        case Cast(dtype, inner) if dtype is F32 and inner.dtype.is_float and inner.dtype.bits < F32.bits:
            return _unwidened(inner)
        case Cast(dtype, inner) if dtype in (F32, I64) and not inner.dtype.is_float and inner.dtype.highest > 1:
            return _unwidened(inner) if magnitude(bounds_of(inner)) < _SMALL else node
        case Call(dtype, "+" | "-" as symbol, (Call(_, "-", (a, b)), Const() as number)) if dtype is I64:
            return Call(I64, "-", (a, Call(I64, "-" if symbol == "+" else "+", (b, number)))) if reads(b) else node
    return node


def _integer(node: Expr) -> int | None:
    """The value of a constant that is one. -0.0 is not."""
    is_whole = isinstance(node, Const) and float(node.value).is_integer() and repr(node.value) != "-0.0"
    return int(node.value) if isinstance(node, Const) and is_whole else None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether one float has every value of another."""
    least = (each.min_exponent - each.precision for each in (wide, narrow))
    return wide.precision >= narrow.precision and wide.highest >= narrow.highest and next(least) <= next(least)
