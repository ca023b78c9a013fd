"""What the parser makes of PTX."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias


class Register(NamedTuple):
    name: str  # Unique in its kernel, whatever scope declared it.
    bits: int  # 1 for a predicate.
    negated: bool = False


class Special(NamedTuple):
    """A register that the hardware fills, such as %tid.x; or `_`, which discards what it is given."""

    name: str


class Immediate(NamedTuple):
    value: int | float  # A float written in hexadecimal is the integer with its bits.


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    space: str  # param (a kernel's), local (which serves a call's parameters too), shared or global.
    size: int  # 0 for dynamic shared memory.
    align: int
    initial: bytes = b""


@dataclass(frozen=True)
class Address:
    base: Register | Variable | None
    offset: int
    coordinates: tuple["Operand", ...] = ()  # In the tensor whose map is at the address.


class Label(NamedTuple):
    name: str


@dataclass(frozen=True)
class Group:
    """`{a, b}`, `(a, b)` or `a|b`."""

    items: tuple["Operand", ...]


Operand: TypeAlias = Register | Special | Immediate | Variable | Address | Label | Group


def register_names(operands: Iterable[Operand | None]) -> list[str]:
    """Those within groups and addresses too."""
    names = []
    for each in operands:
        if isinstance(each, Register):
            names.append(each.name)
        elif isinstance(each, Group | Address):
            names += register_names(each.items if isinstance(each, Group) else (each.base, *each.coordinates))
    return names


@dataclass(frozen=True, eq=False)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | None
    where: str  # The source line, after which come those that it was inlined from.

    def __str__(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass
class Entry:
    """A kernel, with the functions that it calls inlined."""

    name: str
    parameters: list[Variable] = field(default_factory=list)
    code: list[Instruction | Label] = field(default_factory=list)
    most_threads: int = 1024
    cluster: tuple[int, ...] = ()  # The shape that it requires, if any.
