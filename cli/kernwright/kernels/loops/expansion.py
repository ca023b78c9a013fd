"""Makes a kernel into the program that is scheduled: loops, assignments, and steps that other families take whole.

Statements in index notation are fused as usual. A step that falls to this family becomes loops, as does a `sum`
inside an assignment. The running value of each such reduction is a tensor that never leaves registers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, groupby

from kernwright.fusion.inlining import fuse
from kernwright.ir.c_names import unused
from kernwright.ir.expr import Axis, Expr, Read, Reduce, accumulated, read, rewrite, unbound_names, walk
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.loops import Assignment, Loop, Node, Program, Whole
from kernwright.ir.ordered import as_extremes
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.ranges import Ranges
from kernwright.ir.substitution import replaced, substituted
from kernwright.ir.tensor import Size, Tensor, temporary
from kernwright.kernels.loops.scalars import with_scalars_in_registers
from kernwright.plan.edges import with_edges
from kernwright.plan.reductions import MARK
from kernwright.plan.work import Store, Work, free_axes
from kernwright.plan.workspace import Buffer


def is_virtual(tensor: Tensor) -> bool:
    return tensor.name.startswith("@")


def spelt_out(value: Expr, ranges: Ranges) -> Expr:
    """With each tensor's `outside` in the expression, as fusion leaves it."""
    return rewrite(value, lambda node: with_edges(node, ranges) if isinstance(node, Read) else node)


def with_counter(kernel: Kernel, name: str, start: Poly, stop: Poly) -> Kernel:
    """With the counter of a loop in the launcher, which to each launch is one more size."""
    low, high = start.bounds(kernel.size_bounds)[0], stop.bounds(kernel.size_bounds)[1] - 1
    odd = start.evaluate(kernel.typical_sizes[-1]) | 1  # So that no alignment is hoped of it.
    return replace(kernel, sizes=(*kernel.sizes, Size(name, (odd,), min(low, odd), max(high, odd), 1)))


class Expansion:
    """`takes` says whether a fused step is this family's."""

    def __init__(self, kernel: Kernel, takes: Callable[[Work], bool]) -> None:
        wholes = (each.among_loops(f"S{n}", _text_of(each, kernel)) for n, each in enumerate(kernel.statements, 1))
        self._source = with_scalars_in_registers(kernel.program) if kernel.program else Program(tuple(wholes))
        self._takes = takes
        self._summed: dict[str, int] = {}
        self._names: set[str] = set()
        self.buffers: list[Buffer] = []
        self.works: dict[str, Work] = {}  # The fused step that each statement is, or is a part of.
        self.program = Program(tuple(self._body(self._source.body, kernel, [])), self._summed)
        placed = {buffer.tensor for buffer in self.buffers}
        for action in (each.action for each in self._source.statements.values()):
            if isinstance(action, Assignment) and (tensor := action.stores[0][0].tensor).is_temporary:
                self.buffers += [Buffer(tensor, "loops assign its elements", action.place)] * (
                    tensor not in placed and not is_virtual(tensor)
                )
                placed.add(tensor)

    def _name(self, wanted: str) -> str:
        name = next(each for n in count(1) if (each := wanted + f"_{n}" * (n > 1)) not in self._names)
        self._names.add(name)
        return name

    def _body(self, nodes: Iterable[Node], kernel: Kernel, indices: list[str]) -> Iterator[Node]:
        """`indices` are the enclosing loops' variables, which `kernel` has among its sizes."""
        for _, run in groupby(nodes, key=lambda node: isinstance(node, Whole) or node):
            match [*run]:
                case [Loop() as loop]:
                    inner = with_counter(kernel, loop.index, loop.start, loop.stop)
                    yield replace(loop, body=tuple(self._body(loop.body, inner, [*indices, loop.index])))
                case [Assignment() as assignment]:
                    plain = partial(as_extremes, sizes=kernel.size_bounds)
                    stores = tuple((element, rewrite(value, plain)) for element, value in assignment.stores)
                    yield from self._lowered(replace(assignment, stores=stores), (), indices)
                case wholes:
                    yield from self._fused([each for each in wholes if isinstance(each, Whole)], kernel, indices)

    def _fused(self, wholes: list[Whole], kernel: Kernel, indices: list[str]) -> Iterator[Node]:
        works, buffers = self._fused_among_loops(wholes, kernel) if kernel.program else fuse(kernel)
        self.buffers += buffers
        for work in works:
            origin = next((each for each in wholes if each.place == work.place), wholes[-1])
            if self._takes(work):
                nodes = (
                    *self._lowered(Assignment(origin.name, work.stores, origin.text, work.place), work.axes, indices),
                )
            else:
                nodes = (Whole(self._name(origin.name), work.stores, origin.text, work.place, work.axes),)
            self.works |= dict.fromkeys(Program(nodes).statements, work)
            yield from nodes

    def _fused_among_loops(self, wholes: list[Whole], kernel: Kernel) -> tuple[list[Work], list[Buffer]]:
        """To fusion, whatever other statements touch is an argument, as is what these read before they write it."""
        statements = self._source.statements
        shared = {t.element.tensor for each in statements.values() if each.action not in wholes for t in each.touches}
        written: set[Tensor] = set()
        read_first: set[Tensor] = set()
        for touch in (touch for whole in wholes for touch in statements[whole.name].touches):
            if touch.is_write or touch.element.tensor not in written:
                (written if touch.is_write else read_first).add(touch.element.tensor)
        placed = {buffer.tensor for buffer in self.buffers}
        seen = {
            each: replace(each, is_input=each in read_first or each not in written, is_output=each in written)
            for each in sorted({*kernel.tensors, *shared, *read_first, *placed}, key=lambda tensor: tensor.name)
        }
        own = tuple(
            Statement(_swapped(element, seen).tensor, whole.axes, _with_tensors(value, seen), whole.place)
            for whole in wholes
            for element, value in whole.stores
        )
        scalars = (each for each in kernel.arguments if not isinstance(each, Tensor))
        works, buffers = fuse(replace(kernel, arguments=(*seen.values(), *scalars), statements=own))
        real = {new: old for old, new in seen.items()}
        kept = (each for each in seen if each.is_temporary and each in written - placed)
        return [
            replace(work, stores=tuple(Store(_swapped(e, real), _with_tensors(v, real)) for e, v in work.stores))
            for work in works
        ], [*(Buffer(tensor, "it outlives a loop", wholes[0].place) for tensor in kept), *buffers]

    def _lowered(self, assignment: Assignment, axes: tuple[Axis, ...], indices: list[str]) -> Iterator[Node]:
        """The assignment for every point of `axes`, after its reductions, which run no oftener than they must."""
        nodes = _outermost_reductions(*(value for _, value in assignment.stores))
        needed = frozenset().union(*map(unbound_names, nodes))
        outer = tuple(axis for axis in axes if axis.name in needed or not nodes)
        totals: dict[Expr, Expr] = {}
        taken = {*indices, *dict(axes)}
        body = [*self._reductions(nodes, assignment, [*indices, *dict(outer)], taken, totals)]
        swept = [axis for axis in axes if axis not in outer]
        # A normalisation stores each term, and may store what it knows of the whole row too.
        each_term = [store for store in assignment.stores if free_axes(store[0], (*swept,))]
        for stores, inner in ((each_term, swept), ([each for each in assignment.stores if each not in each_term], [])):
            if stores:
                name = self._name(assignment.name + "_finish" * bool(nodes))
                if assignment.name in self._source.summed:
                    self._summed[name] = self._source.summed[assignment.name]
                done = tuple((element, replaced(value, totals)) for element, value in stores)
                body += _in_loops(
                    inner, [replace(assignment, name=name, stores=done, text="" if nodes else assignment.text)]
                )
        yield from _in_loops(outer, body)

    def _reductions(
        self, nodes: list[Reduce], origin: Assignment, indices: list[str], taken: set[str], totals: dict[Expr, Expr]
    ) -> Iterator[Node]:
        """Loops that leave each value in the element that `totals` then gives for it."""
        for node in (node for node in nodes if node not in totals):
            inner = _outermost_reductions(node.value)
            before = [each for each in inner if unbound_names(each).isdisjoint(dict(node.axes))]
            yield from self._reductions(before, origin, indices, taken, totals)
            names: dict[str, str] = {}
            for axis in node.axes:
                names[axis.name] = unused(axis.name.rstrip("'" + MARK), taken | set(names.values()))
            term = replaced(node.value, {each: totals[each] for each in before})
            term = substituted(term, {old: Poly.of(new) for old, new in names.items()})
            name, own = self._name(origin.name), dict[Expr, Expr]()
            within = [*indices, *names.values()]
            body = [*self._reductions(_outermost_reductions(term), origin, within, {*taken, *within}, own)]

            tensor = temporary(f"@{node.reducer.name}@{name}", node.dtype, (ONE,) * len(indices))
            totals[node] = total = read(tensor, map(Poly.of, indices))
            step = accumulated(node.reducer.combine, total, replaced(term, own))
            self._summed[name] = len(names)
            yield Assignment(self._name(f"{name}_start"), ((total, node.identity),), "", origin.place)
            update = Assignment(name, ((total, step),), origin.text, origin.place, is_update=True)
            yield from _in_loops([Axis(names[index], extent) for index, extent in node.axes], [*body, update])


def _text_of(statement: Statement, kernel: Kernel) -> str:
    """That of the spec's statement, which may have become several."""
    return kernel.formula[len({each.place for each in kernel.statements if each.place < statement.place})]


def _in_loops(axes: Sequence[Axis], body: Iterable[Node]) -> tuple[Node, ...]:
    nodes = tuple(body)
    for name, extent in reversed(axes):
        nodes = (Loop(name, ZERO, extent, nodes),)
    return nodes


def _outermost_reductions(*values: Expr) -> list[Reduce]:
    return [node for node in walk(*values, into_reductions=False) if isinstance(node, Reduce)]


def _swapped(element: Read, tensors: Mapping[Tensor, Tensor]) -> Read:
    return read(tensors.get(element.tensor, element.tensor), element.subscripts)


def _with_tensors(value: Expr, tensors: Mapping[Tensor, Tensor]) -> Expr:
    return rewrite(value, lambda node: _swapped(node, tensors) if isinstance(node, Read) else node)
