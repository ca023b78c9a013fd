"""Cuts a kernel that writes tensors in parts into phases, each of which is fused by itself.

Within a phase, no statement needs what another has stored of such a tensor, and no two store the same element of it.
A read takes its value from the statements that set it if it can. If not, they go to memory, and a new phase starts.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from kernwright.fusion.parts import Part, Parts
from kernwright.ir.c_names import unused
from kernwright.ir.expr import Expr, Read, bare, read, reads, reductions
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.tensor import Tensor
from kernwright.plan.workspace import Buffer


class Phase(NamedTuple):
    statements: tuple[Statement, ...]  # One with `subscripts` is a store that no other of them sees.
    results: tuple[Tensor, ...]  # Those that the others leave in memory.


def phases(kernel: Kernel) -> tuple[list[Phase], list[Buffer]]:
    """With the buffers that carry temporaries from one phase to the next."""
    if not kernel.partly_written:
        return [Phase(kernel.statements, kernel.outputs)], []
    found, buffers, wanted = list[Phase](), dict[Tensor, Buffer](), set[Tensor]()
    for statements in reversed(_where_needed(_Cutter(kernel).cut())):
        own = [each for each in statements if each.is_whole or each.target.is_output or each.target in wanted]
        stored = [each for each in own if each.target.is_output or each.target in wanted]
        for each in (each for each in stored if each.target.is_temporary):
            reason = "it outlives a write to part of a tensor" if each.is_whole else "it is written in parts"
            buffers[each.target] = Buffer(each.target, reason, each.place)
        found.insert(0, Phase((*own,), (*dict.fromkeys(each.target for each in stored if each.is_whole),)))
        made = {each.target for each in own if each.is_whole and each.target.is_temporary}
        wanted = wanted - made | _read_by(own) - made
    return found, [*reversed(buffers.values())]


def _read_by(statements: Iterable[Statement]) -> set[Tensor]:
    return {node.tensor for statement in statements for node in statement.reads}


class _Cutter:
    """Leaves each temporary that is not written in parts with one statement."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._parted = kernel.partly_written
        self._names = kernel.parameter_names | {each.name for each in kernel.temporaries}
        self._renamed: dict[str, Tensor] = {}
        self._heavy: set[str] = set()  # The names whose values would bring a reduction with them.
        self._phases: list[list[Statement]] = []
        self._start()

    def _start(self) -> None:
        self._items: list[Statement | Part] = []
        self._parts = {tensor: Parts(tensor, self._kernel, self._fresh) for tensor in self._parted}

    def _fresh(self, name: str) -> str:
        self._names.add(name := unused(name, self._names))
        return name

    def cut(self) -> list[list[Statement]]:
        for statement in self._kernel.statements:
            if not self._add(statement):
                self._finish()
                self._add(statement)
        self._finish()
        return self._phases

    def _add(self, statement: Statement) -> bool:
        """False if it must wait for the next phase."""
        axes, nodes = statement.all_axes, statement.reads
        terms = set(reads(*reductions(*statement.computed)))
        if any(
            self._parts[node.tensor].sources(node, axes, node in terms) is None
            for node in nodes
            if node.tensor in self._parts
        ):
            return False

        def resolved(node: Expr) -> Expr:
            if isinstance(node, Read) and (parts := self._parts.get(node.tensor)):
                sources = parts.sources(node, axes, is_term=False)
                return parts.value(sources, node.subscripts, axes) if sources else node
            if isinstance(node, Read) and node.tensor.name in self._renamed:
                return read(self._renamed[node.tensor.name], node.subscripts)
            return node

        names = {self._renamed.get(node.tensor.name, node.tensor).name for node in nodes}
        is_light = not reductions(*statement.computed) and names.isdisjoint(self._heavy)
        statement, target = statement.rewritten(resolved), statement.target
        if parts := self._parts.get(target):
            if not parts.admits(part := parts.part(statement, is_light)):
                return False
            parts.add(part)
            self._items.append(part)
        else:
            if target.is_temporary:
                name = self._fresh(target.name) if target.name in self._renamed else target.name
                self._renamed[target.name] = target = replace(target, name=name)
            self._items.append(replace(statement, target=target))
        self._heavy |= set() if is_light else {target.name}
        return True

    def _finish(self) -> None:
        stores = [store for parts in self._parts.values() for store in parts.stores()]
        statements = []
        for item in self._items:
            if isinstance(item, Statement):
                statements.append(item)
                continue
            own = replace(item.statement, subscripts=item.statement.element.subscripts)
            if item.held:
                statements.append(Statement(item.held, own.axes, own.value, own.place))
                own = replace(own, value=read(item.held, bare(own.axes)))
            statements += [own] * (item in stores)
        self._phases.append(statements + [each for each in stores if isinstance(each, Statement)])
        self._heavy -= {tensor.name for tensor in (*self._parts, *self._kernel.outputs)}
        self._start()


def _where_needed(phases: list[list[Statement]]) -> list[list[Statement]]:
    """Moves each temporary that depends only on what nothing writes to the phases that read it.

    Each of those computes it again, unless it holds a reduction.
    """
    free: dict[Tensor, Statement] = {}
    for each in (each for statements in phases for each in statements if each.is_whole and each.target.is_temporary):
        if all(tensor in free or (tensor.is_input and not tensor.is_output) for tensor in _read_by([each])):
            free[each.target] = each
    moved, stored = [], set[Tensor]()
    for statements in phases:
        own = [each for each in statements if each.target not in free]
        wanted = _read_by(own)
        for each in (each for tensor, each in reversed(free.items()) if tensor in wanted and tensor not in stored):
            own.insert(0, each)
            wanted |= _read_by([each])
            stored |= {each.target} if reductions(each.value) else set()
        moved.append(own)
    return moved
