"""Parses PTX. A kernel's body is read only when that kernel is asked for."""

import re
from collections import ChainMap
from itertools import count
from math import prod
from pathlib import PurePath
from typing import NamedTuple

from kernwright.ptx.faults import UnsupportedError
from kernwright.ptx.syntax import (
    Address,
    Entry,
    Group,
    Immediate,
    Instruction,
    Label,
    Operand,
    Register,
    Special,
    Variable,
)  # fmt: skip

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)(?:\*/|\Z)|(?m:^[ \t]*\.pragma\s.*)")
_FILE = re.compile(r'(?m)^[ \t]*\.file\s+(\d+)\s+"([^"\n]*)"')
_FUNCTION = re.compile(rf"\.(entry|func)\s*(?:\(([^)]*)\))?\s*({_NAME})\s*(?:\(([^)]*)\))?([^{{;]*)\{{")
_MODULE_VARIABLE = re.compile(r"(?m)^(?:\.(?:extern|visible|weak)\s+)*(\.(?:shared|global|const)\s[^;]*);")
_VARIABLE = re.compile(rf"\.(\w+)((?:\s*\.\w+(?:\s+\d+)?)+)\s+({_NAME})((?:\[\d{{0,20}}\])*)\s*(?:=([^;]*))?$")
_ALIGN = re.compile(r"\.align\s+(\d{1,20})")
_STATEMENT = re.compile(rf"\s*+(?:([{{}}])|({_NAME}):(?!:)|(\.loc\s.*)|([^;]*);)")
_INSTRUCTION = re.compile(rf"(?s)(?:@(!?{_NAME})\s+)?([a-z][\w.:]*)\s*(.*)")
_OPERAND = re.compile(r"\s*(\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,]+),?")
_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]+|[1-9]\d{0,19}|0)U?")
_MOST_CALL_DEPTH = 16


class _Function(NamedTuple):
    results: str
    parameters: str
    directives: str
    body: str

    def directive(self, names: str) -> list[int]:
        found = re.search(rf"\.(?:{names})\s+([\d,\s]+)", self.directives)
        return [int(number) for number in re.findall(r"\d{1,20}", found[1])] if found else []

    @property
    def most_threads(self) -> int:
        return prod(self.directive("maxntid|reqntid") or [1024])


class _Registers(NamedTuple):
    """What `.reg` declared: one register, or a numbered range of them."""

    bits: int
    scope: int


_Scope = ChainMap[str, _Registers | Variable | Label]


class Module:
    def __init__(self, text: str) -> None:
        self._files = {number: PurePath(path).name for number, path in _FILE.findall(text)}
        text = _COMMENT.sub("", text)
        self._functions: dict[str, _Function] = {}
        self.entry_names: list[str] = []
        outside, at = [], 0
        while found := _FUNCTION.search(text, at):
            outside.append(text[at : found.start()])
            at = _closing_brace(text, found.end())
            self._functions[found[3]] = _Function(found[2] or "", found[4] or "", found[5], text[found.end() : at])
            if found[1] == "entry":
                self.entry_names.append(found[3])
        self._declarations = _MODULE_VARIABLE.findall("\n".join([*outside, text[at:]]))
        self._entries: dict[str, Entry] = {}
        target = re.search(r"\.target\s+sm_(\d{1,4})", text)
        self.architecture = int(target[1]) if target else 0

    def most_threads(self, name: str) -> int:
        return self._functions[name].most_threads

    def entry(self, name: str) -> Entry:
        if name not in self._entries:
            variables = [_variable(text) for text in self._declarations]
            reader = _EntryReader(self._functions, self._files, {each.name: each for each in variables})
            self._entries[name] = reader.read(name)
        return self._entries[name]


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise UnsupportedError("a function's body never ends")


def _bits(type_name: str) -> int:
    if type_name == "pred":
        return 1
    if not (found := re.fullmatch(r"(?:[bsuf]|bf)(8|16|32|64)(x2)?", type_name)):
        raise UnsupportedError(f"the type .{type_name}")
    return int(found[1]) * (2 if found[2] else 1)


def _variable(text: str, space: str = "") -> Variable:
    if not (found := _VARIABLE.match(text.strip())):
        raise UnsupportedError(f"the declaration `{text.strip()[:60]}`")
    attributes = found[2].split(".ptr")[0]
    element = _bits(_ALIGN.sub("", attributes).rpartition(".")[2].strip()) // 8
    align = int(given[1]) if (given := _ALIGN.search(attributes)) else element
    size = element * prod(int(extent or 0) for extent in re.findall(r"\[(\d*)\]", found[4]))
    values = [_number(item) for item in re.findall(r"[^\s{},]+", found[5] or "")]
    if not all(value and isinstance(value.value, int) for value in values):
        raise UnsupportedError(f"the initial value of {found[3]}")
    initial = b"".join((int(v.value) % 256**element).to_bytes(element, "little") for v in values if v)
    return Variable(found[3], space or found[1].replace("const", "global"), size, max(align, 1), initial)


def _number(text: str) -> Immediate | None:
    if _INTEGER.fullmatch(text):
        return Immediate(int(text.removesuffix("U"), 0))
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        return Immediate(int(text[2:], 16))
    return Immediate(float(text)) if re.fullmatch(r"-?\d+\.\d*(e[-+]?\d+)?", text) else None


class _EntryReader:
    def __init__(self, functions: dict[str, _Function], files: dict[str, str], variables: dict[str, Variable]) -> None:
        self._functions = functions
        self._files = files
        self._module_scope: _Scope = ChainMap(dict(variables))
        self._scope_numbers = count()
        self._code: list[Instruction | Label] = []
        self._where = ""
        self._inlined_from: dict[tuple[str, ...], str] = {}

    def read(self, name: str) -> Entry:
        function = self._functions[name]
        parameters = [_variable(text) for text in function.parameters.split(",") if text.strip()]
        self._read_body(function.body, {each.name: each for each in parameters}, None, 0)
        cluster = function.directive("reqnctapercluster")
        return Entry(name, parameters, self._code, function.most_threads, (*cluster, 1, 1)[:3] if cluster else ())

    def _read_body(self, body: str, parameters: dict[str, Variable], after: Label | None, depth: int) -> None:
        """Appends a body's code. For a called function, `after` is where its `ret` goes."""
        statements, at = [], 0
        while found := _STATEMENT.match(body, at):
            statements.append(found.groups())
            at = found.end()
        if body[at:].strip():
            raise UnsupportedError(f"the text `{body[at:].strip()[:60]}`")
        labels = _labels_by_scope(statements)
        scope, numbers = self._module_scope.new_child(dict(parameters)), []
        for position, (brace, label, location, text) in enumerate([("{", None, None, None), *statements], -1):
            if brace == "{":
                numbers.append(next(self._scope_numbers))
                scope = scope.new_child({name: Label(f"{name}#{numbers[-1]}") for name in labels[position]})
            elif brace:
                scope = scope.parents
                numbers.pop()
            elif label:
                self._code.append(Label(f"{label}#{numbers[-1]}"))
            elif location:
                self._locate(location)
            elif text and text.startswith("."):
                self._declare(text, scope, numbers[-1])
            elif text:
                self._instruction(text, scope, after, depth)

    def _locate(self, directive: str) -> None:
        here, *caller = re.findall(r"(?:loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)", directive) or [("", "", "")]
        chain = [self._inlined_from.get(place, self._line(place)) for place in caller]
        self._where = self._inlined_from[here] = " > ".join([*chain, self._line(here)])

    def _line(self, place: tuple[str, ...]) -> str:
        return f"{self._files.get(place[0], '?')}:{place[1]}"

    @staticmethod
    def _declare(text: str, scope: _Scope, number: int) -> None:
        if found := re.fullmatch(r"(?s)\.reg\s*\.(\w+)\s+(.*)", text):
            for name in found[2].split(","):
                scope[re.sub(r"<\d+>", "<>", name.strip())] = _Registers(_bits(found[1]), number)
        else:
            variable = _variable(text, "local" if text.startswith(".param") else "")
            scope[variable.name] = variable

    def _instruction(self, text: str, scope: _Scope, after: Label | None, depth: int) -> None:
        if not (found := _INSTRUCTION.fullmatch(text.strip())):
            raise UnsupportedError(f"the statement `{text.strip()[:60]}`")
        guard = self._operand(found[1], scope) if found[1] else None
        if guard is not None and not isinstance(guard, Register):
            raise UnsupportedError(f"the guard {found[1]}")
        opcode, *modifiers = found[2].split(".")
        operands = self._operands(found[3], scope)
        if opcode == "call" and not guard:
            self._inline(operands, depth)
        elif opcode == "ret" and after:
            self._code.append(Instruction("bra", (), (after,), guard, self._where))
        else:
            self._code.append(Instruction(opcode, tuple(modifiers), operands, guard, self._where))

    def _inline(self, operands: tuple[Operand, ...], depth: int) -> None:
        names = [operand.name for operand in operands if isinstance(operand, Label)]
        if len(names) != 1 or names[0] not in self._functions or depth >= _MOST_CALL_DEPTH:
            raise UnsupportedError(f"the call of {names[0] if names else 'a pointer'}")
        function = self._functions[names[0]]
        formal = [_variable(t).name for t in f"{function.results},{function.parameters}".split(",") if t.strip()]
        actual = [i for group in operands if isinstance(group, Group) for i in group.items if isinstance(i, Variable)]
        if len(formal) != len(actual):
            raise UnsupportedError(f"the arguments of {names[0]}")
        after = Label(f"return#{next(self._scope_numbers)}")
        self._read_body(function.body, dict(zip(formal, actual, strict=True)), after, depth + 1)
        self._code.append(after)

    def _operands(self, text: str, scope: _Scope) -> tuple[Operand, ...]:
        return tuple(self._operand(part.strip(), scope) for part in _OPERAND.findall(text) if part.strip())

    def _operand(self, text: str, scope: _Scope) -> Operand:
        if text[0] in "{(" and text[-1] in "})":
            return Group(self._operands(text[1:-1], scope))
        if found := re.fullmatch(rf"\[\s*({_NAME})?\s*\+?\s*(-?\w+)?\s*(?:,\s*\{{([^}}]*)\}}\s*)?\]", text):
            base, offset = self._operand(found[1], scope) if found[1] else None, _number(found[2] or "0")
            if isinstance(base, Register | Variable | None) and offset:
                return Address(base, int(offset.value), self._operands(found[3] or "", scope))
        elif re.fullmatch(rf"{_NAME}\|{_NAME}", text):
            return Group(tuple(self._operand(part, scope) for part in text.split("|")))
        elif number := _number(text):
            return number
        elif re.fullmatch(rf"!?{_NAME}(\.[xyz])?", text):
            return self._named(text, scope)
        raise UnsupportedError(f"the operand `{text[:60]}`")

    @staticmethod
    def _named(text: str, scope: _Scope) -> Operand:
        name = text.removeprefix("!")
        for declared in scope.maps:
            found = declared.get(name) or declared.get(name.rstrip("0123456789") + "<>")
            if isinstance(found, _Registers):
                return Register(f"{name}#{found.scope}", found.bits, name != text)
            if found:
                return found
        return Special(text) if text == "_" or text.startswith(("%", "!")) else Label(name)


def _labels_by_scope(statements: list[tuple[str | None, ...]]) -> dict[int, list[str]]:
    """The labels directly in each scope, by the position of its opening brace; -1 for the body's own."""
    labels: dict[int, list[str]] = {-1: []}
    opened = [-1]
    for position, (brace, label, _, _) in enumerate(statements):
        if brace == "{":
            labels[position] = []
            opened.append(position)
        elif brace and len(opened) == 1:
            raise UnsupportedError("a scope that never opened")
        elif brace:
            opened.pop()
        elif label:
            labels[opened[-1]].append(label)
    return labels
