"""Reads a `compute` that has explicit loops."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from kernwright.errors import Faults, SpecError
from kernwright.ir.dtypes import F32, F64, DType
from kernwright.ir.effort import bounded, is_intricate
from kernwright.ir.expr import Call, accumulated
from kernwright.ir.instances import program_requirements, with_reductions
from kernwright.ir.kernel import Statement
from kernwright.ir.loops import Action, Assignment, Loop, Node, Program
from kernwright.ir.poly import ZERO, Poly, apply, ceil_div
from kernwright.ir.ranges import is_affine
from kernwright.ir.tensor import Tensor, temporary
from kernwright.spec.compute import OPERATORS, LoopVariable, StatementReader, check_outputs_are_written
from kernwright.spec.left import not_a_statement, written_tensor
from kernwright.spec.multiply_adds import consistent_rounding
from kernwright.spec.scalars import privatised
from kernwright.spec.scope import Scope, check_name
from kernwright.spec.syntax import Element, Source, brief, subscripts, tensor_name
from kernwright.spec.temporaries import Temporaries, idle_twins

_MOST_DEPTH = 12
_MOST_STATEMENTS = 256
_TWIN = "_f64"  # Ends the name of a statement that repeats a literal temporary at that precision.
_UPDATES = (ast.Add, ast.Sub, ast.Mult, ast.Div)


def read_program(
    source: Source, scope: Scope, ranges: Mapping[str, Poly], faults: Faults
) -> tuple[Program | None, tuple[str, ...]]:
    """The program, unless it is faulty, and its canonical text. Temporaries are added to `scope`."""
    nodes, temporaries = source.statements, _temporaries(source, scope, ranges)
    program = _settled(Program(_ProgramReader(source, scope, ranges, faults, temporaries).body(nodes, {})))
    written = {element.tensor.name for each in program.statements.values() for element, _ in each.action.stores}
    check_outputs_are_written(source, scope, written, faults)
    formula = tuple(line for node in nodes for line in ast.unparse(node).split("\n"))
    if faults:
        return None, formula
    sizes = tuple(scope.sizes.values())
    program = privatised(
        program, temporaries.scalars.values(), {each.name: (each.min, each.max) for each in sizes}, scope.names
    )

    def analysed() -> Program:
        program_requirements(found := with_reductions(program, sizes), sizes)
        return found

    return bounded(analysed, source.place_of(0), is_intricate(program)), formula


def _temporaries(source: Source, scope: Scope, ranges: Mapping[str, Poly]) -> Temporaries:
    """Reads the program on trial, until each temporary that it assigns again has a dtype for all its values."""
    dtypes: dict[str, DType] = {}
    while (trial := Temporaries(source.statements, scope, dtypes)).unsettled:
        own = replace(scope, values=dict(scope.values), broken=set(scope.broken), elements={})
        _ProgramReader(source, own, ranges, Faults(), trial).body(source.statements, {})
        if trial.dtypes == dtypes:
            break
        dtypes = trial.dtypes
    return Temporaries(source.statements, scope, dtypes)


def _settled(program: Program) -> Program:
    """Without the idle twins of literal temporaries, and with each product rounded everywhere or nowhere."""
    every = [each.action for each in program.statements.values()]
    twins = {number for number, each in enumerate(every) if each.name.endswith(_TWIN)}
    idle = {every[number].name for number in idle_twins([each.stores[0] for each in every], twins)}
    actions = [each for each in every if each.name not in idle]
    updates = {each.update for each in actions if isinstance(each, Assignment) and each.is_update}
    consistent = consistent_rounding([store for each in actions for store in each.stores], updates)

    def changed(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=kept(node.body))
        name = original if (original := node.name.removesuffix(_TWIN)) in idle else node.name
        return replace(node, name=name, stores=tuple((element, consistent(value)) for element, value in node.stores))

    def kept(body: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(changed(node) for node in body if isinstance(node, Loop) or node.name not in idle)

    return Program(kept(program.body))


class _ProgramReader:
    def __init__(
        self, source: Source, scope: Scope, ranges: Mapping[str, Poly], faults: Faults, temporaries: Temporaries
    ) -> None:
        self._source = source
        self._scope = scope
        self._ranges = ranges
        self._faults = faults
        self._temporaries = temporaries
        self._count = 0
        self._variables: set[str] = set()  # Of every loop so far.

    def body(self, nodes: list[ast.stmt], loops: dict[str, LoopVariable]) -> tuple[Node, ...]:
        found: list[Node] = []
        for node in nodes:
            with self._faults.gather():
                found += [self._loop(node, loops)] if isinstance(node, ast.For) else self._actions(node, loops)
        return tuple(found)

    def _loop(self, node: ast.For, loops: dict[str, LoopVariable]) -> Loop:
        error = self._source.error
        if node.orelse or not isinstance(node.target, ast.Name):
            raise error(node, "a loop has one variable, and no `else`", "write it like `for i in range(N):`")
        if len(loops) == _MOST_DEPTH:
            raise error(node, f"loops nest over the limit of {_MOST_DEPTH} deep", "merge some, with // and %")
        index = node.target.id
        self._scope.check_new(index, self._source.place(node.target))
        if index in loops or index in self._ranges:
            owner = "an enclosing loop's variable" if index in loops else "an index in `ranges`"
            raise error(node.target, f"'{index}' is already {owner}", "rename one of them")
        self._variables.add(index)
        loop, value = self._range(node.iter, index, loops)
        return replace(loop, body=self.body(node.body, loops | {index: LoopVariable(value, (loop.start, loop.stop))}))

    def _range(self, node: ast.expr, index: str, loops: dict[str, LoopVariable]) -> tuple[Loop, Poly]:
        """The loop, still empty, and its variable's value. One with a long step counts its iterations."""
        match node:
            case ast.Call(ast.Name("reversed"), [ast.Call(ast.Name("range")) as inner], []):
                loop, value = self._range(inner, index, loops)
                return replace(loop, is_reversed=not loop.is_reversed), value
            case ast.Call(ast.Name("range"), arguments, []) if 1 <= len(arguments) <= 3:
                values = [self._bound(each, loops) for each in arguments]
            case _:
                raise self._source.error(node, f"cannot loop over `{brief(node)}`", "use `range(start, stop, step)`")
        start, stop = (ZERO, values[0]) if len(values) == 1 else values[:2]
        if not (step := values[2].constant if len(values) == 3 else 1):
            raise self._source.error(arguments[2], "a step is a fixed integer other than 0", "use one such as 2 or -1")
        if abs(step) == 1:
            loop = Loop(index, start, stop, ()) if step == 1 else Loop(index, stop + 1, start + 1, (), True)
            return loop, Poly.of(index)
        count = ceil_div(stop - start if step > 0 else start - stop, abs(step))
        return Loop(index, ZERO, count, ()), start + Poly.of(index) * step

    def _bound(self, node: ast.expr, loops: dict[str, LoopVariable]) -> Poly:
        def call(node: ast.Call) -> Poly | None:
            match node:
                case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as arguments, []):
                    values = (self._bound(each, loops) for each in arguments)
                    return reduce(lambda a, b: apply("min" if name == "min" else "max", a, b), values)
            return None

        def lookup(name: ast.Name) -> Poly:
            return loops[name.id].value if name.id in loops else self._scope.size(self._source, name)

        value = self._source.integer(node, lookup, call)
        if not is_affine(value, loops):
            fix = "multiply and divide loop variables only by integers or fixed sizes"
            raise self._source.error(node, f"the bound `{brief(node)}` is not affine", fix)
        return value

    def _actions(self, node: ast.stmt, loops: dict[str, LoopVariable]) -> list[Action]:
        self._count += 1
        if self._count > _MOST_STATEMENTS:
            message = f"a kernel with loops has over the limit of {_MOST_STATEMENTS} statements"
            raise self._source.error(node, message, "split it") if self._count == _MOST_STATEMENTS + 1 else SpecError()
        match node:
            case ast.Assign([ast.Name() | ast.Subscript(ast.Name()) as left], _):
                pass
            case ast.AugAssign(ast.Name() | ast.Subscript(ast.Name()) as left, operator, _):
                if not isinstance(operator, _UPDATES):
                    fix = "use one of = += -= *= /=, as in `x[i] = x[i] % 2`"
                    raise self._source.error(node, f"`{brief(node)}` is not an assignment that loops have", fix)
            case _:
                raise not_a_statement(self._source, node)
        written = set(self._scope.values)
        setting = self._source, self._scope, self._ranges, written, self._temporaries, loops
        name = f"S{self._count}"
        if isinstance(node, ast.Assign) and self._is_whole(left, loops):
            statements = zip(self._declared(StatementReader(*setting), node, left), (name, name + _TWIN), strict=False)
            parts = [
                (each, f"{name}_{each.target.name}")
                for each in self._temporaries.take_hoisted(self._source.place(node))
            ]
            return [statement.among_loops(own, ast.unparse(node)) for statement, own in (*parts, *statements)]
        assert isinstance(node, ast.Assign | ast.AugAssign)
        if isinstance(node, ast.Assign) and isinstance(left, ast.Name) and left.id not in {*self._scope.names, *loops}:
            if left.id in self._variables or left.id in self._ranges:
                raise self._source.error(left, f"'{left.id}' is already an index", "rename one of them")
            self._scope.broken.add(left.id)
            self._scope.values[left.id] = _AssignmentReader(*setting).scalar(left, node.value)
            self._scope.broken.remove(left.id)
            written.add(left.id)
        return [_AssignmentReader(*setting).assignment(name, node, left)]

    def _is_whole(self, left: Element, loops: dict[str, LoopVariable]) -> bool:
        """Whether it is in index notation: its left indices are all new, or outside loops it makes a scalar."""
        if isinstance(left, ast.Name):
            return not loops and left.id not in self._scope.values
        nodes = subscripts(left)
        return bool(nodes) and all(
            isinstance(each, ast.Name) and each.id not in loops and not self._scope.meaning(each.id) for each in nodes
        )

    def _declared(self, reader: StatementReader, node: ast.stmt, left: Element) -> list[Statement]:
        name = tensor_name(left)
        try:
            statements = reader.read(node)
        except SpecError:
            self._scope.broken |= {name.id} - self._scope.values.keys()
            raise
        target = statements[0].target
        if target.name in self._variables:
            raise self._source.error(name, f"'{target.name}' is already a loop's variable", "rename one of them")
        if (before := self._scope.values.setdefault(target.name, target)) != target:
            fix = "among loops a temporary keeps its shape and dtype: cast the value, or use a new name"
            raise self._source.error(name, f"{target.name} is {before}, but this makes it {target}", fix)
        return statements


class _AssignmentReader(StatementReader):
    def assignment(self, name: str, node: ast.Assign | ast.AugAssign, left: Element) -> Assignment:
        target = self._assigned(tensor_name(left))
        self._check_rank(left, target)
        self._find_extents(left, None, node.value)
        is_literal = target.name in self._temporaries.widened & self._temporaries.scalars.keys() and self._is_literal(
            node.value
        )
        self._choose_types("" if is_literal else target.name, target, node.value)
        element = self._element(target, left, inside=False)
        if element.data:
            fix = "multiply and divide indices only by integers or fixed sizes; or scatter in a kernel without `for`"
            raise self._source.error(left, f"`{brief(left)}` is not affine, as what a loop assigns must be", fix)
        if isinstance(node, ast.Assign):
            value = self._value(node.value, inside=False)
        else:
            old, term = self._operand(left, inside=False), self._operand(node.value, inside=False)
            value = self._math.call(OPERATORS[type(node.op)], old, term)
        self._faults.raise_any()
        self._temporaries.heed(target.name, value, self._math, is_whole=False)
        is_update = isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub)
        if is_update:
            assert isinstance(value, Call)
            value = accumulated(value.function, *value.arguments)
        stores = ((element, self._math.stored(target.dtype, value)),)
        return Assignment(name, stores, ast.unparse(node), self._place_of_statement(node), is_update)

    def scalar(self, name: ast.Name, right: ast.expr) -> Tensor:
        """A new one, of a dtype that holds its first value, or all its values once those are known."""
        temporaries = self._temporaries
        check_name(name.id, self._source.place(name))
        self._find_extents(name, None, right)
        self._choose_types(name.id, None, right)
        value = self._value(right, inside=False)
        self._faults.raise_any()
        dtype = temporaries.dtypes.get(name.id) or self._math.temporary(value).dtype
        if dtype is F32 and name.id not in temporaries.unsettled and self._is_literal(right):
            dtype = F64  # Each statement that reads it rounds it to its own precision.
        if dtype is F64 and self._math.real is F32 and name.id not in temporaries.unsettled:
            temporaries.widened.add(name.id)
        temporaries.scalars[name.id] = temporary(name.id, dtype, ())
        return temporaries.scalars[name.id]

    def _check_is_bound(self, index: ast.Name) -> None:
        if index.id in self._scope.broken:
            raise SpecError
        fix = f"put the statement inside `for {index.id} in range(...):`"
        raise self._source.error(index, f"{index.id} is not the variable of a loop around this statement", fix)

    def _assigned(self, name: ast.Name) -> Tensor:
        found = self._scope.values.get(name.id)
        if isinstance(found, Tensor):
            return written_tensor(self._source, self._scope, name) or found
        if meaning := "a loop's variable" if name.id in self._loops else self._scope.meaning(name.id):
            raise self._source.error(name, f"{name.id} is {meaning}, and cannot be assigned", "assign a tensor")
        advice = f"loops assign declared tensors: list it under `outputs` or `temporaries`, as `{name.id}: f32[N]`"
        raise self._scope.unknown(self._source, name, "tensor", self._scope.values, advice)
