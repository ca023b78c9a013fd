"""Elementwise expressions as C++ statements."""

import math
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import ATOM, PRODUCT, Text
from kernwright.ir.bounds import bounds_of, limits, magnitude, overflows, reach
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import BF16, BOOL, E8M0, F16, F32, F64, I4, I8, I16, I64, U4, U8, U16, U64, DType
from kernwright.ir.expr import (
    Argument,
    Call,
    Cast,
    Const,
    Expr,
    Indexed,
    MultiplyAdd,
    Named,
    Position,
    Read,
    position,
    walk,
)
from kernwright.ir.functions import OPERATIONS, Typing
from kernwright.ir.poly import Bounds, Poly
from kernwright.ir.tensor import Tensor
from kernwright.plan.edges import is_clamped

_LONGEST_INLINE = 72
_UNARY, _LOOSEST = ATOM - 1, 1
_WIDEN = {F16: "__half2float", BF16: "__bfloat162float"}
_NARROW = {
    (F32, F16): "__float2half_rn",
    (F64, F16): "__double2half",
    (F32, BF16): "__float2bfloat16_rn",
    (F64, BF16): "__double2bfloat16",
    (I64, BF16): "__ll2bfloat16_rn",
    (U64, BF16): "__ull2bfloat16_rn",
}
_HASTENED = {"/": "quick_divide", "exp": "quick_exp"}  # For chosen calls, in passes over a row.
_KINDS = {I64: "integer", F32: "real"}  # Names to which a number can be added.
_UNFUSED = {"*": "mul", "+": "add", "-": "sub"}
_EXACT_IN_FLOAT = 2**24
_MOST_ADDEND = 2**22  # Beside 2^23, it is still exact in a float.


class InVector(NamedTuple):
    """An element of a `Vector`."""

    vector: str
    at: str = "e"

    def __str__(self) -> str:
        return f"{self.vector}.at[{self.at}]"


class _InWord(NamedTuple):
    dtype: DType
    leaf: InVector
    sign: str
    addend: Expr | None


Leaves = Mapping[Expr, str | InVector]


class Arithmetic:
    """Spells the values of one element. `leaves` has the text of every reduction, and of any other value.

    A read that is not among them is gathered on the spot. Its own tests keep it inside its tensor, in any lane.
    """

    def __init__(
        self,
        leaves: Leaves,
        integers: Integers,
        locate: Callable[[Poly], Poly],
        quick: bool,
        hastened: Collection[Expr] = (),
        tables: Mapping[Tensor, str] | None = None,
        lane: str = "",
    ) -> None:
        self._lane = lane  # An `inside` and its arguments, if the kernel can tell whether the element exists.
        self._hastened = hastened
        self._tables = tables or {}  # The copies in shared memory.
        self._leaves = leaves
        self._integers = integers
        self._locate = locate  # From indices to the positions that `integers` can spell.
        self._quick = quick
        self._bounds: dict[Expr, Bounds] = {}
        self._texts: dict[Expr, Text] = {}
        self._integer = "int"

    def statements(self, results: Sequence[tuple[str, Expr]]) -> list[str]:
        """Assigns each value to its destination. What is shared, named or long gets a variable."""
        lines, texts = self.values([value for _, value in results])
        return lines + [f"{destination} = {text};" for (destination, _), text in zip(results, texts, strict=True)]

    def values(self, roots: Sequence[Expr]) -> tuple[list[str], list[str]]:
        """The statements that must come first, and then the text of each value."""
        nodes = self._measured(roots)
        uses = Counter(roots) + Counter(each for node in nodes for each in self._inputs(node))
        is_narrow = all(fits_int(self._bounds[node]) for node in nodes if node.dtype is I64)
        self._integer = "int" if is_narrow else "int64_t"

        data = {each for node in nodes if isinstance(node, Indexed) for each in node.operands}
        lines: list[str] = []
        names: set[str] = set()
        for node in nodes:
            text = self._texts[node] = self._spell(node)
            is_long = len(text.code) > _LONGEST_INLINE and node not in roots
            is_shared = isinstance(node, Read) or ((uses[node] > 1 or node in data) and isinstance(node, Call | Cast))
            if node not in self._leaves and (isinstance(node, Named) or is_shared or is_long):
                names.add(name := unused(name_of(node), names))
                lines.append(f"const {self._type(node.dtype)} {name}_value = {text.code};")
                self._texts[node] = Text(f"{name}_value")
        return lines, [self._texts[value].code for value in roots]

    def place(self, element: Read) -> tuple[str, str]:
        """Its address, and a test that it is inside its tensor. `values` has had its operands."""
        scope = self._scope(element)
        tests = [
            f"{use('is_below')}({at}, {extent})" if at else f"({extent} > 0)" for at, extent in self._limits(element)
        ]
        return self._address(element, scope), " & ".join(tests) or "true"

    def _address(self, element: Read, scope: Integers) -> str:
        return scope.pointer(element.tensor, self._locate(scope.named(element.offset)))

    def _limits(self, element: Read) -> Iterator[tuple[str, str]]:
        """Each subscript that may be outside its extent. One that is clamped is "", as it is so only if that is 0."""
        scope = self._scope(element)
        for subscript, extent in zip(element.subscripts, element.tensor.shape, strict=True):
            at = self._locate(scope.named(subscript))
            (low, high), (least, _) = at.bounds(scope.bounds), extent.bounds(scope.bounds)
            # A lane may be before a tile's start too, where the bounds of its positions do not hold.
            whole = position(subscript)
            parts = walk(whole, *whole.operands, into_reductions=False, into_data=False)
            has_positions = any(isinstance(each, Position) and self._moves(each) for each in parts)
            if is_clamped(subscript, extent):
                yield from [("", scope.text(extent))] if least < 1 else ()
            elif has_positions or low < 0 or high >= least:
                yield scope.text(at), scope.text(extent)

    def _gathered(self, node: Read) -> str:
        scope, table = self._scope(node), self._tables.get(node.tensor)
        is_brought_inside = isinstance(node.tensor.outside, str) and not node.tensor.is_packed
        if self._lane and not table and is_brought_inside and self._is_inside_if_real(node) and any(self._limits(node)):
            return f"{use('gather_for_lane')}({self._address(node, scope)}, {self._lane})"
        address, test = self.place(node)
        at = self._locate(scope.named(node.offset))
        if table:
            offset = scope.offset(at)
            return f"{table}({offset})" if test == "true" else f"{table}({offset}, {test})"
        return scope.element(node.tensor, at) if test == "true" else f"{use('gather')}({address}, {test})"

    def _is_inside_if_real(self, node: Read) -> bool:
        """Whether its data are clamped, to a tensor that is not empty."""
        pairs = zip(node.subscripts, node.tensor.shape, strict=True)
        return all(is_clamped(at, n) and n.bounds(self._integers.bounds)[0] > 0 for at, n in pairs if at.data)

    def _moves(self, node: Position) -> bool:
        return not self._integers.are_sizes(node.own_names)

    def _scope(self, node: Indexed) -> Integers:
        """One that has the node's data: their bounds, and their texts once those are known."""
        data = {}
        for datum in node.data:
            bounds, code = self._wrapped(datum.value), self._texts.get(datum.value, Text("")).within(ATOM)
            data[datum] = Text(f"int({code})" if fits_int(bounds) and self._integer != "int" else code), bounds
        return self._integers.with_data(data) if data else self._integers

    def bounds(self, value: Expr) -> Bounds:
        """Those of an integer."""
        self._measured([value])
        return self._wrapped(value)

    def _measured(self, roots: Sequence[Expr]) -> list[Expr]:
        """Every node down to the leaves, operands first. Finds the bounds of the integers among them."""
        nodes: dict[Expr, None] = {}
        stack = list(reversed(roots))
        while stack:
            node = stack[-1]
            if waiting := [each for each in self._inputs(node) if each not in nodes]:
                stack += reversed(waiting)
                continue
            nodes[stack.pop()] = None
            if not node.dtype.is_float:
                self._bounds[node] = self._reach(node)
        return list(nodes)

    def _inputs(self, node: Expr) -> Sequence[Expr]:
        """What its text is made of."""
        if node in self._leaves:
            return ()
        return [*filter(None, [own.addend])] if (own := self._in_word(node)) else node.inputs

    def _in_word(self, node: Expr) -> _InWord | None:
        """For a conversion to f32: whether its integer is a small element of a vector, plus what all those share."""
        if not (isinstance(node, Cast) and node.dtype is F32 and not node.value.dtype.is_float):
            return None
        element, addend, sign = self._bare(node.value), None, "+"
        if isinstance(element, Call) and element.function in ("+", "-") and element not in self._leaves:
            (first, addend), sign = element.arguments, element.function
            element = self._bare(first)
        leaf = self._leaves.get(element)
        if not isinstance(leaf, InVector) or leaf.at == "0" or element.dtype not in (U4, I4, U8, I8, U16, I16):
            return None
        is_shared = not addend or (magnitude(bounds_of(addend)) <= _MOST_ADDEND and self._is_shared(addend))
        return _InWord(element.dtype, leaf, sign, addend) if is_shared else None

    def _bare(self, node: Expr) -> Expr:
        """Without the names and the widening that leave an integer as it is."""
        while node not in self._leaves and (isinstance(node, Named) or (isinstance(node, Cast) and node.dtype is I64)):
            if node.value.dtype.is_float:
                break
            node = node.value
        return node

    def _is_shared(self, value: Expr) -> bool:
        """Whether it is the same for each element of a vector."""
        leaves = [self._leaves.get(node) for node in walk(value) if isinstance(node, Indexed) or node in self._leaves]
        return all(isinstance(leaf, InVector) and leaf.at == "0" for leaf in leaves)

    def _type(self, dtype: DType) -> str:
        return self._integer if dtype is I64 else "bool" if dtype is BOOL else dtype.cuda

    def _reach(self, node: Expr) -> Bounds:
        """Bounds of an integer's true value, which may be past those of its type."""
        if isinstance(node, Named) and node in self._leaves:
            return self._bounds.get(node) or self.bounds(node.value)
        if node in self._leaves or any(operand.dtype.is_float for operand in node.operands):
            return limits(node.dtype)
        if isinstance(node, Position):
            scope = self._scope(node)
            return self._locate(scope.named(node.value)).bounds(scope.bounds)
        return reach(node, [self._wrapped(operand) for operand in node.operands])

    def _wrapped(self, node: Expr) -> Bounds:
        return limits(I64) if self._overflows(node) else self._bounds[node]

    def _overflows(self, node: Expr) -> bool:
        return node.dtype is I64 and overflows(self._bounds[node])

    def _spell(self, node: Expr) -> Text:
        if node in self._leaves:
            is_held = isinstance(node, Named) and node.dtype is I64  # In a variable that may be of the other width.
            return Text(f"{self._integer}({self._leaves[node]})" if is_held else str(self._leaves[node]))
        match node:
            case Const(dtype, value):
                return self._constant(dtype, value)
            case Argument(_, scalar):
                return Text(self._integers.member(scalar.name))
            case Position(_, value):
                scope = self._scope(node)
                return Text(f"{self._integer}({scope.text(self._locate(scope.named(value)))})")
            case Read():
                return Text(self._gathered(node))
            case Named(_, value):
                return self._texts[value]
            case Cast() if own := self._in_word(node):
                lowest = f"</*kLowest=*/{own.dtype.lowest}>" * (own.dtype.lowest < 0)
                addend = f", {'-' * (own.sign == '-')}{self._texts[own.addend].within(ATOM)}" if own.addend else ""
                return Text(f"{use('plus_as_float')}{lowest}({own.leaf.vector}, {own.leaf.at}{addend})")
            case Cast(dtype, value):
                return Text(self._cast(dtype, value))
        assert isinstance(node, Call)
        return self._call(node)

    def _constant(self, dtype: DType, value: int | float) -> Text:
        if not dtype.is_float:
            digits = "INT64_MIN" if value == I64.lowest else f"{value}{'ull' * (dtype is U64)}"
            code = digits if self._type(dtype) == "int" else f"{self._type(dtype)}({digits})"
        elif not math.isfinite(value):
            code = f"{'-' * (value < 0)}{dtype.cuda}({'NAN' if math.isnan(value) else 'INFINITY'})"
        else:
            code = repr(float(value)) if dtype is F64 else f"{_shortest_float(value)!r}f"
        return Text(code, ATOM - 1 if code.startswith("-") else ATOM)

    def _call(self, node: Call) -> Text:
        function = OPERATIONS[node.function]
        operands = [self._texts[operand] for operand in node.inputs]
        level = function.precedence
        if isinstance(node, MultiplyAdd):
            a, b, addend = operands
            return Text(f"fma({'-' + a.within(ATOM) if node.function == '-' else a.code}, {b.code}, {addend.code})")
        if node.dtype.is_float and node.function in _UNFUSED and self._could_be_fused(node):
            return Text(f"{use(_UNFUSED[node.function])}({operands[0].code}, {operands[1].code})")
        if function.typing is Typing.BITS and function.arity == 2:
            if function.integer and not self._shifts_plainly(node):
                return Text(f"{use(function.integer)}({operands[0].code}, {operands[1].code})")
            # Few readers know how tightly these bind.
            return Text(f"{operands[0].within(_UNARY)} {function.cuda} {operands[1].within(_UNARY)}", _LOOSEST)
        if node.function in ("//", "%") and node.dtype is I64:
            dividend, divisor = map(self._wrapped, node.arguments)
            if dividend[0] >= 0 and divisor[0] > 0:
                return Text(f"{operands[0].within(PRODUCT)} {node.function[0]} {operands[1].within(_UNARY)}", PRODUCT)
        if self._overflows(node) and not function.integer:
            return self._wrapping(node, [operand.within(ATOM) for operand in operands])
        if node in self._hastened:
            return Text(f"{use(_HASTENED[node.function])}({', '.join(operand.code for operand in operands)})")
        if not level:
            name = function.quick if function.quick and self._quick and node.dtype is F32 else function.cuda
            name = function.integer if function.integer and not node.dtype.is_float else name
            return Text(f"{use(name)}({', '.join(operand.code for operand in operands)})")
        if function.arity == 1:
            return Text(function.cuda + operands[0].within(ATOM), level)
        return Text(f"{operands[0].within(level)} {function.cuda} {operands[1].within(level + 1)}", level)

    def _shifts_plainly(self, node: Call) -> bool:
        """Whether C++ defines this shift."""
        (low, _), (least, most) = map(self._wrapped, node.arguments)
        is_defined = node.function == ">>" or (low >= 0 and not self._overflows(node))
        return is_defined and least >= 0 and most < (32 if self._integer == "int" else 64)

    @staticmethod
    def _could_be_fused(node: Call) -> bool:
        """Whether the compiler could make a multiply-add of it, were it written with its operator."""
        return node.function == "*" or any(map(_may_end_in_product, node.arguments))

    @staticmethod
    def _wrapping(node: Call, operands: list[str]) -> Text:
        """Signed overflow is undefined in C++, so what may overflow is done unsigned."""
        unsigned = [f"uint64_t({operand})" for operand in operands]
        if node.function == "abs":
            return Text(f"int64_t({operands[0]} < 0 ? 0 - {unsigned[0]} : {unsigned[0]})")
        parts = ["0", *unsigned] if node.function == "neg" else unsigned
        return Text(f"int64_t({f' {OPERATIONS[node.function].cuda} '.join(parts)})")

    def _cast(self, dtype: DType, value: Expr) -> str:
        code, source = self._texts[value].code, value.dtype
        if source is BF16 and isinstance(leaf := self._leaves.get(value), InVector):
            code, source = f"{use('to_float')}({leaf.vector}, {leaf.at})", F32
        if source.is_float and source.bytes < 4:
            code, source = f"{_WIDEN.get(source, 'float')}({code})", F32
        if dtype is BOOL:
            return f"bool({code})"
        if dtype in (I4, U4):
            return f"{use(dtype.cuda)}({code})"
        if not dtype.is_float:
            if source.is_float:
                return f"{use('round_to')}<{dtype.cuda}>({code})"
            low, high = self._wrapped(value)
            fits = dtype.lowest <= low and high <= dtype.highest
            return f"{self._type(dtype)}({code})" if fits else f"{use('saturate')}<{dtype.cuda}>({code})"
        if source is dtype:
            return code
        if dtype.bytes >= 4:
            return f"{dtype.cuda}({code})"
        if dtype is E8M0 and not source.is_float:  # Rounded up twice, which gives the same as once.
            return f"{use(dtype.cuda)}({'__ull2float_ru' if source is U64 else '__ll2float_ru'}({code}))"
        # Going through float rounds twice, unless the first rounding is exact or the value overflows anyway.
        if not source.is_float and (dtype is not BF16 or magnitude(self._wrapped(value)) <= _EXACT_IN_FLOAT):
            code, source = f"float({code})", F32
        source = source if source.is_float or source is U64 else I64
        return f"{_NARROW.get((source, dtype), use(dtype.cuda))}({code})"


def _may_end_in_product(value: Expr) -> bool:
    """In one that `mul` did not make: CUDA's `exp` does, and so may a division, or whatever the kernel has stored."""
    pending, seen = [value], set[Expr]()
    while pending:
        seen.add(node := pending.pop())
        match node:
            case Call(_, "*" | "rounded *" | "+" | "-"):
                pass
            case Call(_, "/", (_, Const(_, divisor))) if math.frexp(abs(divisor))[0] != 0.5:  # No exact reciprocal.
                pass
            case Call(_, "neg" | "abs" | "where") | Named():
                pending += (each for each in node.operands if each.dtype is value.dtype and each not in seen)
            case Call(_, function) if function not in ("min", "max", "relu", "clamp") or value.dtype is F64:
                return True
            case Read(_, tensor) if tensor.is_output or not tensor.is_input:
                return True
    return False


def name_of(node: Expr) -> str:
    if isinstance(node, Named):
        return node.name.lstrip("_0123456789") or "temporary"
    if isinstance(node, Read):
        return node.tensor.name.lstrip("_0123456789") or "element"
    if isinstance(node, Cast):
        tensor = getattr(node.value, "tensor", None)
        return (tensor.name.lstrip("_0123456789") if tensor else "") or _KINDS.get(node.dtype, node.dtype.name)
    if node.dtype is BOOL:
        return "test"
    words = {"+": "sum", "-": "difference", "*": "product", "rounded *": "product", "/": "quotient"}
    function = getattr(node, "function", "index")
    return words.get(function, function if function.isidentifier() else "partial")


def _shortest_float(value: float) -> float:
    """The number with the fewest digits that rounds to the same f32."""
    bits = struct.pack("f", value)
    (rounded,) = struct.unpack("f", bits)
    candidates = (float(f"{rounded:.{digits}g}") for digits in range(1, 10))
    return next(c for c in candidates if abs(c) < 2.0**128 - 2.0**103 and struct.pack("f", c) == bits)
