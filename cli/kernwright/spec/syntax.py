"""Reads the Python syntax inside a spec's strings, never evaluating it, and the integer arithmetic in it."""

import ast
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from kernwright.errors import SpecError, spec_error
from kernwright.ir.poly import Poly
from kernwright.place import Place
from kernwright.spec.slips import IN_A_FORMULA, find_slip

Element: TypeAlias = ast.Name | ast.Subscript  # Of a tensor.

_MOST_NODES = 2000
_MOST_DEPTH = 200
_MOST_TOKENS = 10 * _MOST_NODES  # Python's parser would take gigabytes for a statement that fills a file.
_MOST_DEGREE = 64
_MARKERS = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)
_TOKEN = re.compile(r"#.*|\\\n|\w+|[^ \t]")


@dataclass(frozen=True)
class Source:
    """Some text, and where in the file each of its characters stands."""

    text: str
    place_of: Callable[[int], Place]
    is_shorthand: bool = False  # If so, its subscripts may multiply and divide by launch-time sizes.

    @cached_property
    def _lines(self) -> list[tuple[int, str]]:
        return [(line.start(), line[0]) for line in re.finditer(r"(?m)^.*", self.text)]

    def place(self, node: ast.expr | ast.stmt) -> Place:
        start, line = self._lines[node.lineno - 1]
        column = node.col_offset if line.isascii() else len(line.encode()[: node.col_offset].decode(errors="ignore"))
        return self.place_of(start + column)

    def is_bracketed(self, node: ast.expr) -> bool:
        start, line = self._lines[node.lineno - 1]
        before = self.text[:start] + line.encode()[: node.col_offset].decode(errors="ignore")
        return before.rstrip().endswith("(")

    def error(self, node: ast.expr | ast.stmt, message: str, fix: str) -> SpecError:
        return spec_error(self.place(node), message, fix)

    @cached_property
    def statements(self) -> list[ast.stmt]:
        try:
            return self._parse()
        except SyntaxError as error:
            raise self._syntax_error(error) from None

    @property
    def has_loops(self) -> bool:
        return any(isinstance(statement, ast.For) for statement in self.statements)

    def expression(self, example: str) -> ast.expr:
        with suppress(SyntaxError):
            match self._parse():
                case [ast.Expr(value)]:
                    return value
        fix = f"write it like `{example}`, with integers and names from `sizes`"
        raise spec_error(self.place_of(0), f"cannot read {self.text[:60]!r}", fix)

    def _parse(self) -> list[ast.stmt]:
        if len(self.text) > _MOST_TOKENS:
            self._check_length()
        try:
            with warnings.catch_warnings(action="ignore"):
                statements = ast.parse(self.text).body
        except ValueError as error:
            raise SyntaxError(str(error)) from None
        except (RecursionError, MemoryError):  # The parser raises the second when its own stack is full.
            raise self._too_large(self.place_of(0)) from None
        for statement in statements:
            self._check_size(statement)
        return statements

    def _syntax_error(self, error: SyntaxError) -> SpecError:
        start, line = self._lines[min(error.lineno or 1, len(self._lines)) - 1]
        place = self.place_of(start + max(min(error.offset or 1, len(line)) - 1, 0))
        if "too many nested" in error.msg:
            return self._too_large(place)
        if isinstance(error, IndentationError):
            fix = "start each statement at the margin, and put brackets around one that runs over several lines"
            if re.search(r"(?m)^[ \t]*for\b", self.text):
                fix = "write `compute: |`, and indent the body of each loop evenly, as in Python"
        elif slip := find_slip(line, IN_A_FORMULA):
            return spec_error(self.place_of(start + slip.column), slip.message, slip.fix)
        else:
            fix = "use Python's syntax; for several statements, write `compute: |` and one to a line"
        return spec_error(place, error.msg.split(";")[0].split(" (detected")[0], fix)

    def _check_length(self) -> None:
        start = tokens = brackets = 0
        for token in _TOKEN.finditer(self.text):
            tokens, brackets = tokens + 1, brackets + (token[0] in "([{") - (token[0] in ")]}")
            if brackets <= 0 and token[0] in "\n;":
                start, tokens = token.end(), 0
            elif tokens > _MOST_TOKENS:
                raise self._too_large(self.place_of(start))

    def _check_size(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.For):  # Its head and each statement in it count apart.
            for inner in (*statement.body, *statement.orelse):
                self._check_size(inner)
            statement = ast.copy_location(ast.Assign([statement.target], statement.iter), statement)
        level: list[ast.AST] = [statement]
        nodes = depth = 0
        while level := [c for n in level for c in ast.iter_child_nodes(n) if not isinstance(c, _MARKERS)]:
            nodes, depth = nodes + len(level), depth + 1
            if nodes > _MOST_NODES or depth > _MOST_DEPTH:
                raise self._too_large(self.place(statement))
            for node in level:  # Python would refuse to print it.
                if isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value.bit_length() > 1024:
                    raise self.error(node, "this number is too large", "keep integers within 2^62")

    @staticmethod
    def _too_large(place: Place) -> SpecError:
        message = f"this expression is over the limit of {_MOST_NODES:,} nodes or {_MOST_DEPTH} deep"
        return spec_error(place, message, "split it into several statements")

    def integer(
        self,
        node: ast.expr,
        lookup: Callable[[ast.Name], Poly],
        call: Callable[[ast.Call], Poly | None] = lambda node: None,
    ) -> Poly:
        """Integer arithmetic on the names that `lookup` knows, and the calls that `call` knows."""
        match node:
            case ast.Constant(int(number)) if not isinstance(number, bool):
                value = Poly.of(number)
            case ast.Name():
                value = lookup(node)
            case ast.Call() if (result := call(node)) is not None:
                value = result
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                value = self.integer(operand, lookup, call) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, operator, right) if type(operator) in _INTEGER_OPERATORS:
                a, b = self.integer(left, lookup, call), self.integer(right, lookup, call)
                if isinstance(operator, ast.FloorDiv | ast.Mod) and b.constant is not None and b.constant < 1:
                    raise self.error(right, f"division by {b}", "divide by a positive integer")
                value = _INTEGER_OPERATORS[type(operator)](a, b)
            case ast.BinOp(left, ast.LShift() | ast.RShift() | ast.BitAnd() | ast.Pow() as operator, right) if (
                found := _by_number(operator, self.integer(left, lookup, call), self.integer(right, lookup, call))
            ) is not None:
                value = found
            case _:
                fix = _INSTEAD.get(type(getattr(node, "op", node)), "use integers and names with + - * // %")
                raise self.error(node, f"`{brief(node)}` is not integer arithmetic", fix)
        if any(abs(c) > 2**62 or len(monomial) > _MOST_DEGREE for monomial, c in value.terms):
            raise self.error(node, f"`{brief(node)}` is too large", "keep integers within 2^62")
        if value.weight > _MOST_NODES:
            raise self._too_large(self.place(node))
        return value


_INTEGER_OPERATORS: dict[type, Callable[[Poly, Poly], Poly]] = {
    ast.Add: Poly.__add__,
    ast.Sub: Poly.__sub__,
    ast.Mult: Poly.__mul__,
    ast.FloorDiv: Poly.__floordiv__,
    ast.Mod: Poly.__mod__,
}
_INSTEAD: dict[type, str] = {
    ast.Div: "use // to divide integers",
    ast.Pow: "write the number out, or multiply with *",
    **dict.fromkeys([ast.LShift, ast.RShift], "shift by a fixed count, from 0 up"),
    ast.BitAnd: "put a mask of low bits on the right, as `i & 7`; for others, use // and %",
    ast.Slice: "name an index for this axis; there are no slices, so bound it with `ranges`, an offset or `where`",
    ast.Subscript: "this cannot depend on a tensor's values",
}


def _by_number(operator: ast.operator, a: Poly, b: Poly) -> Poly | None:
    """A fixed shift, a mask of low bits, or a power of a number."""
    number = b.constant
    if number is None or number < 0:
        return None
    if isinstance(operator, ast.BitAnd):
        return a % (number + 1) if (number + 1).bit_count() == 1 else None
    if number > _MOST_DEGREE:
        return None
    if isinstance(operator, ast.Pow):
        return None if a.constant is None else Poly.of(a.constant**number)
    return a * 2**number if isinstance(operator, ast.LShift) else a // 2**number


def brief(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0]
    return text if len(text) <= 60 else text[:57] + "..."


def tensor_name(node: Element) -> ast.Name:
    name = node.value if isinstance(node, ast.Subscript) else node
    assert isinstance(name, ast.Name)
    return name


def subscripts(node: Element) -> list[ast.expr]:
    if isinstance(node, ast.Name):
        return []
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
