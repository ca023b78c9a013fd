"""The statements that a walk of the tree gives, for the device and for the launcher. They hold nothing of isl's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

from kernwright.ir.expr import Expr, Read, free_names, walk
from kernwright.ir.poly import Bounds, Poly
from kernwright.ir.tensor import Sizes, Tensor

Condition: TypeAlias = tuple[tuple[Poly, ...], ...]  # It holds if all the values of some part are not negative.
Body: TypeAlias = tuple["Code", ...]

ROW, COLUMN, THREAD = "@row", "@column", "@thread"


@dataclass(frozen=True)
class Local(Tensor):
    """An array in registers. With `vec_size`, its last axis is that of one read from shared memory."""

    vec_size: int = 0


@dataclass(frozen=True)
class Tile:
    """A part of a tensor in each stage of the ring."""

    name: str
    element: Read  # At ROW and COLUMN.
    rows: int
    columns: int
    row_step: int  # Between neighbouring threads' rows.
    start: int  # In bytes.
    limits: tuple[Poly, ...]  # What is not negative for the elements that are copied.


@dataclass(frozen=True)
class Code:
    kind: ClassVar[str]

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*map(_names, vars(self).values()))


@dataclass(frozen=True)
class Let(Code):
    kind = "let"
    name: str
    value: Poly
    bounds: Bounds | None = None


@dataclass(frozen=True)
class For(Code):
    kind = "for"
    counter: str
    start: Poly
    stop: Poly
    body: Body
    unroll: int = 1  # 0 for wholly.


@dataclass(frozen=True)
class If(Code):
    kind = "if"
    condition: Condition
    body: Body
    otherwise: Body = ()
    comment: str = ""


@dataclass(frozen=True)
class Block(Code):
    kind = "block"
    body: Body


@dataclass(frozen=True)
class Declare(Code):
    kind = "declare"
    local: Local
    comment: str = ""


@dataclass(frozen=True)
class Assign(Code):
    kind = "assign"
    stores: tuple[tuple[Read, Expr], ...]
    masks: tuple[tuple[Read, tuple[Poly, ...]], ...] = ()  # A read gives zero bits where one of these is negative.
    comment: str = ""


@dataclass(frozen=True)
class Fetch(Code):
    """Reads a vector of a tile, at the sum of a thread's own (row, column) and a step that is the same for all."""

    kind = "fetch"
    vector: Read
    tile: Tile
    own: tuple[Poly, Poly]
    step: tuple[Poly, Poly]


@dataclass(frozen=True)
class Copy(Code):
    kind = "copy"
    tile: Tile
    offset: Poly
    inside: tuple[Poly, ...]


@dataclass(frozen=True)
class Ring(Code):
    kind = "ring"
    counter: str
    start: Poly
    stop: Poly
    fill: Body
    body: Body


@dataclass(frozen=True)
class Call(Code):
    kind = "call"
    step: int


def _names(value: Any) -> frozenset[str]:
    if isinstance(value, Poly | Code):
        return value.names
    if isinstance(value, Expr):
        return free_names(value)
    return frozenset().union(*map(_names, value)) if isinstance(value, tuple) else frozenset()


def tidy(statements: Iterable[Code]) -> Body:
    """Without the definitions that nothing after them uses."""
    kept: list[Code] = []
    used: frozenset[str] | None = None
    for each in reversed([*statements]):
        if isinstance(each, Let):
            used = _names(tuple(kept)) if used is None else used
            if each.name not in used:
                continue
        kept.append(each)
        used = None if used is None else used | each.names
    return tuple(kept[::-1])


def apart(statements: Iterable[Code]) -> list[Code]:
    """In braces, if they declare a name that a neighbour may declare too."""
    body = tidy(statements)
    declares = any(each.kind in ("let", "declare", "fetch", "ring") for each in body)
    return [Block(body)] if declares else [*body]


def every(body: Body) -> Iterator[Code]:
    for each in body:
        yield each
        for field in ("fill", "body", "otherwise"):
            yield from every(getattr(each, field, ()))


def holds(condition: Condition, values: Sizes) -> bool:
    return any(all(value.evaluate(values) >= 0 for value in part) for part in condition)


def calls(body: Body, values: Sizes) -> Iterator[tuple[int, Sizes]]:
    """Runs the launcher's statements: each step that they call, with the sizes and the counters."""
    for each in body:
        if isinstance(each, Call):
            yield each.step, values
        elif isinstance(each, If) and holds(each.condition, values):
            yield from calls(each.body, values)
        elif isinstance(each, For):
            for value in range(each.start.evaluate(values), each.stop.evaluate(values)):
                yield from calls(each.body, {**values, each.counter: value})


def operations(body: Body, values: Mapping[str, int], takes_branches: bool = False) -> float:
    """Roughly how many one thread does, with each loop's counter at its middle. By default every condition holds."""
    total, values = 0.0, dict(values)
    for each in body:
        match each:
            case Let(name, value):
                values[name] = value.evaluate(values)
            case For(counter, start, stop) | Ring(counter, start, stop):
                first, end = start.evaluate(values), stop.evaluate(values)
                inner = (*getattr(each, "fill", ()), *each.body)
                own = 0 if getattr(each, "unroll", 1) == 0 else 3
                middle = {**values, counter: (first + end) // 2}
                total += max(end - first, 0) * (own + operations(inner, middle, takes_branches))
            case If(condition) if takes_branches and not holds(condition, values):
                total += operations(each.otherwise, values, takes_branches)
            case If() | Block():
                total += operations(each.body, values, takes_branches)
            case Assign(stores):
                nodes = walk(*(side for store in stores for side in store))
                total += sum(
                    4 * (not isinstance(n.tensor, Local)) if isinstance(n, Read) else bool(n.operands) for n in nodes
                )
            case Fetch() | Copy():
                total += 2 if isinstance(each, Fetch) else 20
    return total


def unrolling(counter: str, start: Poly, stop: Poly, body: Body, is_in_ring: bool) -> For:
    """A loop, unrolled as far as its body is small. In a ring's stage, that turns addresses into constants."""
    trips, size = (stop - start).constant, _size(body)
    if trips is not None and trips * size <= (2048 if is_in_ring else 32):
        return For(counter, start, stop, body, 0)
    loop = For(counter, start, stop, body)
    return loop if is_in_ring or size > 4 else replace(loop, unroll=16 if size <= 1 else 4)


def _size(body: Body) -> float:
    """In assignments of a few operations, once unrolled. What holds a loop of its own is never small."""
    total = 0.0
    for each in body:
        if isinstance(each, Ring) or (isinstance(each, For) and each.unroll):
            return float("inf")
        trips = (each.stop - each.start).constant or 0 if isinstance(each, For) else 1
        total += trips * (_size(getattr(each, "body", ())) + _size(getattr(each, "otherwise", ())))
        total += max(operations((each,), {}) / 16, 1) if isinstance(each, Assign) else 0
    return total
