"""The names, types and expressions in the statements that a schedule tree gives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic
from kernwright.emit.helpers import library, use
from kernwright.emit.integers import INT_MAX, Integers, fits_int
from kernwright.emit.kernel_code import KernelCode, kernel_code_for
from kernwright.emit.text import Text
from kernwright.emit.variant_code import VariantCode, code_for
from kernwright.ir.c_names import respell, unused
from kernwright.ir.expr import Expr, Read, reads
from kernwright.ir.poly import ZERO, Bounds, Poly
from kernwright.ir.tensor import Tensor
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.kernels.loops.statements import (
    COLUMN,
    ROW,
    THREAD,
    Assign,
    Body,
    Condition,
    Copy,
    Fetch,
    For,
    Let,
    Local,
    Ring,
    Tile,
    every,
)
from kernwright.kernels.loops.variant import LoopVariant
from kernwright.plan.tiling import BLOCK
from kernwright.plan.transfer import Access

_LONGEST_BARE_NAME = 2  # No name in a template is so short, but for those of its own loops.


class Variable(NamedTuple):
    type: str
    name: str
    value: str


class LoopScope:
    """The variables of one pair of braces."""

    def __init__(self, integers: Integers, variables: dict[str, str], is_quick: bool = False) -> None:
        self.integers = integers
        self._variables = variables  # One spelling for each name in a whole kernel.
        self._is_quick = is_quick

    def nested(self) -> LoopScope:
        return LoopScope(self.integers.nested(), self._variables, self._is_quick)

    def variable(self, name: str) -> str:
        if name not in self._variables:
            is_bare = len(name) <= _LONGEST_BARE_NAME and name.isalnum() and respell([name])[name] == name
            word = name[1:] if name[0] == "@" else name if is_bare else f"{name}_index"
            word = "_".join(filter(None, word.split("_")))
            taken = {*self._variables.values(), *library()}
            self._variables[name] = unused(word if word[0].isalpha() else f"v{word}", taken)
        return self._variables[name]

    def register(self, local: Local) -> str:
        return self.variable(f"@{local.name}")

    def pointer(self, tensor: Tensor) -> str:
        return self.variable(f"@{tensor.name}_data")

    def text(self, value: Poly) -> str:
        return self.integers.text(value)

    def _defined(self, name: str, value: Poly, bounds: Bounds) -> Variable:
        variable = Variable("int" if fits_int(bounds) else "int64_t", self.variable(name), self.text(value))
        self.integers.define(name, Text(variable.name), bounds)
        return variable

    def let(self, statement: Let) -> Variable:
        name, value = statement.name, statement.value
        return self._defined(name, value, statement.bounds or value.bounds(self.integers.bounds))

    def counter(self, loop: For) -> Variable:
        """Defines it, in the scope of the loop's body."""
        (low, late), (_, end) = (each.bounds(self.integers.bounds) for each in (loop.start, loop.stop))
        is_narrow = fits_int((low, max(late, end)))
        return self._defined(loop.counter, loop.start, (low, max(end - 1, low) if is_narrow else max(late, end)))

    def test(self, condition: Condition) -> str:
        parts = [self.all_of(part) for part in condition]
        return " || ".join(f"({part})" if len(parts) > 1 and "&&" in part else part for part in parts) or "false"

    def all_of(self, values: tuple[Poly, ...]) -> str:
        """That none of them is negative."""
        tests = []
        for number, value in enumerate(values):
            if -value in values[:number]:
                continue
            constant = dict(value.terms).get((), 0)
            more, less = (
                Poly.from_terms((m, sign * c) for m, c in value.terms if m and sign * c > 0) for sign in (1, -1)
            )
            if -value in values:
                left, relation, right = (more, "==", less - constant) if more != ZERO else (less, "==", more + constant)
            elif less == ZERO:
                left, relation, right = more, ">=", Poly.of(-constant)
            elif more == ZERO:
                left, relation, right = less, "<", Poly.of(constant + 1)
            else:
                left, relation, right = (less, "<", more) if constant == -1 else (less - constant, "<=", more)
            tests.append(f"{self.text(left)} {relation} {self.text(right)}")
        return " && ".join(tests) or "true"

    def element(self, node: Read) -> str:
        tensor = node.tensor
        if not isinstance(tensor, Local):
            return self.integers.with_pointers({tensor.name: self.pointer(tensor)}).element(tensor, node.offset)
        parts = (f"{'.at' * (n >= len(tensor.shape))}[{self.text(each)}]" for n, each in enumerate(node.subscripts))
        return self.register(tensor) + "".join(parts)

    def assignment(self, statement: Assign) -> tuple[list[Variable], list[str]]:
        """The loads that come first, as all do where there are several stores; and the arithmetic."""
        loads, leaves, masks = [], dict[Expr, str](), dict(statement.masks)
        nodes = reads(*(value for _, value in statement.stores))
        for number, node in enumerate((node for node in nodes if not node.data), 1):
            leaves[node] = self.element(node)
            if node in masks:
                leaves[node] = f"{self.all_of(masks[node])} ? {leaves[node]} : {node.dtype.cuda}()"
            if node in masks or (len(statement.stores) > 1 and not isinstance(node.tensor, Local)):
                name = self.variable(f"@{node.tensor.name}_read{number}")
                loads.append(Variable(node.dtype.cuda, name, leaves[node]))
                leaves[node] = name
        integers = self.integers.with_pointers(
            {each.tensor.name: self.pointer(each.tensor) for each in nodes if each.data}
        )
        speller = Arithmetic(leaves, integers, lambda value: value, self._is_quick)
        return loads, speller.statements([(self.element(target), value) for target, value in statement.stores])

    def offset(self, fetch: Fetch) -> str:
        """In its tile."""
        tile, places = f"{fetch.tile.name}_tile", [each for each in (fetch.own, fetch.step) if each != (ZERO, ZERO)]
        parts = [f"{tile}::offset({self.text(row)}, {self.text(column)})" for row, column in places or [fetch.own]]
        return parts[0] if len(parts) == 1 else f"{tile}::moved({', '.join(parts)})"

    def ring_counter(self, ring: Ring, body: Body) -> list[Let]:
        """Defines it for the ring's `fill` or its `body`: as `iteration`, or by the statement that this gives."""
        low, high = ring.start.bounds(self.integers.bounds)[0], ring.stop.bounds(self.integers.bounds)[1] - 1
        self.integers.define("@iteration", Text("iteration"), (0, min(max(high - low, 0), INT_MAX)))
        if ring.start == ZERO:
            self.integers.define(ring.counter, Text("iteration"), self.integers.bounds["@iteration"])
        is_needed = ring.start != ZERO and any(ring.counter in each.names for each in body)
        return [Let(ring.counter, ring.start + Poly.of("@iteration"), (low, max(high, low)))] * is_needed

    def in_tile(self, tile: Tile) -> LoopScope:
        scope = self.nested()
        scope.integers.define(ROW, Text("row"), (0, tile.rows - 1))
        scope.integers.define(COLUMN, Text("column"), (0, tile.columns - 1))
        return scope


class LoopCode(VariantCode):
    """Its tensors are parameters of their own, since only there does the compiler heed `__restrict__`."""

    variant: LoopVariant

    def scope(self) -> LoopScope:
        blocks = self.variant.tiling.blocks.bounds(self._scope.bounds)[1]
        self._scope.define(BLOCK, Text("block"), (0, max(min(blocks, INT_MAX) - 1, 0)))
        self._scope.define(THREAD, Text("thread"), (0, self.variant.threads - 1))
        self._top = LoopScope(self._scope, {}, self._kernel.has_narrow_outputs)
        return self._top

    def blocks(self) -> str:
        """The walk has its own arithmetic for a block's position."""
        return self.text(self.variant.tiling.blocks)

    def uses(self, symbol: str) -> bool:
        return any(f"@{symbol}" in each.names for each in self.variant.body)

    def address(self, tile: Tile, stage: str) -> str:
        start = tile.start and self.configuration.member_of(tile.name, "Start", tile.start, "In a stage, in bytes.")
        return f"{stage} + {start}" if start else stage

    def access(self, tile: Tile) -> Access:
        return self.variant.staged[self.variant.tiles.index(tile)]

    @staticmethod
    def tiles_of(ring: Ring) -> list[Tile]:
        return list(dict.fromkeys(each.tile for each in every(ring.fill) if isinstance(each, Copy)))

    def _assignments(self) -> list[Assign]:
        return [each for each in every(self.variant.body) if isinstance(each, Assign)]

    def _pointers(self) -> Iterator[tuple[Tensor, str]]:
        """Each tensor that is not read through the ring alone, and its pointer's type."""
        stores = [store for each in self._assignments() for store in each.stores]
        for tensor in dict.fromkeys(node.tensor for node in reads(*(side for store in stores for side in store))):
            if not isinstance(tensor, Local):
                element = "const " * (tensor.is_input and not tensor.is_output) + tensor.dtype.cuda
                yield tensor, f"{use('Packed')}<{element}> " if tensor.is_packed else f"{element} *"

    def pointer_names(self) -> list[str]:
        return [self._top.pointer(tensor) for tensor, _ in self._pointers() if not tensor.is_packed]

    def parameters(self) -> list[str]:
        kinds = dict(self._pointers())
        shared = {each for pair in self.variant.overlapping if kinds.keys() >= {*pair} for each in pair}
        if any(len(each.stores) > 1 for each in self._assignments()):  # One may be over an input that another needs.
            shared = {*kinds}
        shared |= {each for each in kinds if each.is_packed}  # Theirs are no plain pointers.
        own = (
            f"{kind}{'__restrict__ ' * (each not in shared)}{self._top.pointer(each)}" for each, kind in kinds.items()
        )
        return [*super().parameters(), *own]

    def arguments(self) -> list[str]:
        return [*super().arguments(), *(self._scope.member(tensor.name) for tensor, _ in self._pointers())]


class LoopLauncherCode(KernelCode):
    template = "loops/launcher.cu.j2"

    def __init__(self, plan: LoopPlan) -> None:
        super().__init__(plan)
        self.has_loops = not plan.is_straight
        self.scope = LoopScope(self.integers, {})


code_for.register(LoopVariant, LoopCode)
kernel_code_for.register(LoopPlan, LoopLauncherCode)
