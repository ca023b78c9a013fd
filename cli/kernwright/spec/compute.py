"""Reads `compute`: statements in index notation."""

import ast
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from itertools import chain
from typing import NamedTuple

from kernwright.errors import Faults, SpecError
from kernwright.ir.dtypes import BOOL, DTYPES, F32, F64, I64, U64, DType
from kernwright.ir.expr import MOST_DATA_DEPTH, Argument, Axis, Call, Expr, Read, free_names, position, read
from kernwright.ir.functions import FUNCTIONS, OPERATIONS, Typing
from kernwright.ir.kernel import Statement
from kernwright.ir.poly import Poly
from kernwright.ir.reducers import REDUCTIONS
from kernwright.ir.tensor import Scalar, Tensor, temporary
from kernwright.place import Place
from kernwright.spec import slips
from kernwright.spec.arithmetic import Arithmetic, fits
from kernwright.spec.declarations import check_rank
from kernwright.spec.integers import Integers, Span, from_zero
from kernwright.spec.left import Left, for_unequal_extents, for_unwritten, left_name
from kernwright.spec.multiply_adds import consistent_rounding
from kernwright.spec.ordered import FORMS, FormReader
from kernwright.spec.readers import extents_from_readers
from kernwright.spec.scope import Scope, check_name
from kernwright.spec.subscripts import ROUNDINGS, Subscripts, is_arithmetic
from kernwright.spec.syntax import Element, Source, brief, subscripts
from kernwright.spec.temporaries import Temporaries, idle_twins

OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "neg",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Invert: "invert", ast.LShift: "<<", ast.RShift: ">>",
}  # fmt: skip
_CONSTANTS = {"inf": math.inf, "pi": math.pi}
_TRUNCATING = ("int", "long", "short")
_CALLABLE = dict.fromkeys([*FUNCTIONS, *REDUCTIONS, *FORMS, *DTYPES])


def read_statements(
    source: Source, scope: Scope, ranges: Mapping[str, Poly], faults: Faults
) -> tuple[tuple[Statement, ...], tuple[str, ...]]:
    """The statements and their canonical text. Temporaries are added to `scope`."""
    nodes = source.statements
    written: set[str] = set()
    temporaries = Temporaries(nodes, scope)
    statements: list[Statement] = []
    twins = set()
    for node, wanted in zip(nodes, extents_from_readers(nodes, scope, ranges), strict=True):
        left = left_name(node)
        with faults.gather():
            statement, *twin = StatementReader(source, scope, ranges, written, temporaries).read(node, wanted)
            scope.values[left] = statement.target
            statements += [*temporaries.take_hoisted(statement.place), statement, *twin]
            twins |= {len(statements) - 1} if twin else set()
        written.add(left)
        if left not in scope.values:
            scope.broken.add(left)
    check_outputs_are_written(source, scope, written, faults)
    idle = idle_twins([(each.element, each.value) for each in statements], twins)
    statements = [each for number, each in enumerate(statements) if number not in idle]
    consistent = consistent_rounding([(each.element, root) for each in statements for root in each.computed])
    return tuple(each.with_computed(consistent) for each in statements), tuple(map(ast.unparse, nodes))


def check_outputs_are_written(source: Source, scope: Scope, written: set[str], faults: Faults) -> None:
    for name, tensor in scope.values.items():
        role = "output" if isinstance(tensor, Tensor) and tensor.is_output else "temporary"
        if (role == "output" or name in scope.temporaries) and name not in written and not faults:
            fix = f"add a statement that starts `{name}[...] =`, or remove the {role}"
            faults.add(source.place_of(0), f"no statement writes the {role} {name}", fix)


class LoopVariable(NamedTuple):
    """Its value in terms of the loop's own index, which differs where the loop takes steps; and that index's span."""

    value: Poly
    span: Span


class StatementReader:
    """`loops` has the variable of each enclosing loop, outermost first."""

    _math: Arithmetic

    def __init__(
        self, source: Source, scope: Scope, ranges: Mapping[str, Poly], written: set[str], temporaries: Temporaries,
        loops: Mapping[str, LoopVariable] | None = None,
    ) -> None:  # fmt: skip
        self._loops, self._is_among_loops = loops or {}, loops is not None
        self._temporaries = temporaries
        self._source = source
        self._scope = scope
        self._written = written
        self._ranges = ranges
        self._extents = dict(ranges)
        self._left: list[str] = []
        self._rounds_to_integers = False  # As `floor` and its like do in a subscript.
        self._faults = Faults()
        self._elements: list[tuple[Read, Place]] = []

    def read(self, node: ast.stmt, wanted: Mapping[str, Poly] | None = None) -> list[Statement]:
        """The statement, and after it any twin in f64. `wanted` has extents for indices to which it gives none."""
        left = Left(self._source, self._scope, node)
        name, target, right, self._left = left.name, left.target, left.right, [*left.indices]
        self._find_extents(left.element, target, left.computed)
        self._extents |= {index: extent for index, extent in (wanted or {}).items() if index not in self._extents}
        axes = tuple(self._axis(*each) for each in left.indices.items())
        is_literal = target is None and self._is_literal(right)
        self._choose_types(name.id, target, left.computed, is_literal)
        value = self._value(right, inside=False)
        at = [self._subscript(each, inside=False) for each in subscripts(left.element)]
        self._faults.raise_any()
        place = self._place_of_statement(node)
        if target:
            statement = left.statement(read(target, at), axes, value, self._math, place)
            self._elements.append((statement.element, self._source.place(left.element)))
            self._temporaries.heed_declared(statement, self._math)
            return [statement]
        check_rank(name.id, len(axes), self._source.place(name))
        value = self._math.temporary(value)
        self._temporaries.heed(name.id, value, self._math, is_whole=True)
        if dtype := self._temporaries.dtypes.get(name.id):
            value = self._math.convert(dtype, value)
        target = temporary(name.id, value.dtype, tuple(extent for _, extent in axes))
        return self._temporaries.define(Statement(target, axes, value, place), self._math, is_literal)

    def _place_of_statement(self, node: ast.stmt) -> Place:
        """Tells the scope which elements are named there."""
        self._scope.elements[place := self._source.place(node)] = self._elements
        return place

    def _find_extents(self, left: Element, target: Tensor | None, right: ast.expr) -> None:
        """Gives each index the extent of the axes on which it stands alone."""
        uses: list[tuple[Tensor, list[ast.expr]]] = []
        if target:
            self._check_rank(left, target)
            uses.append((target, subscripts(left)))
        accesses = [node for node in ast.walk(right) if isinstance(node, ast.Subscript)]
        inner = {node.value for node in accesses}  # As in `x[i][j]`, which is one fault.
        accesses = [node for node in accesses if node not in inner]
        for node in sorted(accesses, key=lambda node: (node.lineno, node.col_offset)):
            with self._faults.gather():
                uses.append((self._tensor(node), subscripts(node)))
        for call in (node for node in ast.walk(right) if isinstance(node, ast.Call) and self._faults):
            with self._faults.gather():
                self._check_function(call.func)
        self._faults.raise_any()
        origins = dict.fromkeys(self._ranges, "`ranges`")
        for number, (tensor, nodes) in enumerate(uses):
            for index, extent in zip(nodes, tensor.shape, strict=True):
                if not isinstance(index, ast.Name) or self._scope.meaning(index.id) or index.id in self._loops:
                    continue
                origin = origins.setdefault(index.id, tensor.name)
                known = self._extents.setdefault(index.id, extent)
                is_written = number == 0 and target is not None
                if known != extent and (is_written or index.id not in self._ranges):
                    message = f"{index.id} has extent {known} in {origin}, but {extent} in {tensor.name}"
                    fix = for_unequal_extents(index.id, subscripts(left) if target else [])
                    self._faults.add(self._source.place(index), message, fix)
        self._faults.raise_any()

    def _axis(self, index: str, node: ast.expr) -> Axis:
        if index not in self._extents:
            if index in self._scope.broken:
                raise SpecError
            fix = f"if it is an index, give its extent, as `ranges: {{{index}: 3}}`; if a size, declare it"
            raise self._source.error(node, f"{index} stands alone in no subscript, so it has no extent", fix)
        return Axis(index, self._extents[index])

    def _choose_types(self, name: str, target: Tensor | None, right: ast.expr, is_literal: bool = False) -> None:
        values, temporaries = self._scope.values, self._temporaries
        dtypes: list[DType] = [*self._casts(right)]
        if target and name not in temporaries.widened:
            dtypes.append(target.dtype)
        for node in ast.walk(right):
            if isinstance(node, ast.Name) and node.id in values and node.id not in temporaries.widened:
                dtypes.append(values[node.id].dtype)
            elif is_literal and isinstance(node, ast.Constant) and isinstance(node.value, float):
                dtypes.append(F32 if fits(node.value, F32) else F64)
        sizes = {size.name: (size.min, size.max) for size in self._scope.sizes.values()}
        spans = {index: each.span for index, each in self._loops.items()} | from_zero(self._extents)
        self._math = Arithmetic(
            F64 if F64 in dtypes else F32,
            Integers(sizes, spans, temporaries.integers),
            temporaries.literal,
            stores_integer=bool(target and not target.dtype.is_float and target.dtype is not BOOL),
            keeps_integers=name in temporaries.keep_integers,
        )

    def _casts(self, right: ast.expr) -> list[DType]:
        called = (node.func for node in ast.walk(right) if isinstance(node, ast.Call))
        return [dtype for each in called if isinstance(each, ast.Name) and (dtype := self._scope.dtype(each.id))]

    def _is_literal(self, right: ast.expr) -> bool:
        """Whether it is made only of literals, sizes, indices and such temporaries, with no precision of its own."""
        names = {node.id for node in ast.walk(right) if isinstance(node, ast.Name)} & self._scope.values.keys()
        return names <= self._temporaries.literal.keys() and not any(each.is_float for each in self._casts(right))

    def _tensor(self, node: Element) -> Tensor:
        name = node.value if isinstance(node, ast.Subscript) else node
        if not isinstance(name, ast.Name):
            raise self._source.error(node, f"`{brief(name)}` is not a tensor", slips.instead_of(node))
        tensor = self._scope.values.get(name.id)
        if not isinstance(tensor, Tensor):
            if meaning := self._scope.meaning(name.id):
                raise self._source.error(node, f"{name.id} is {meaning}, not a tensor", "remove the subscripts")
            advice = "call a function with round brackets" if name.id in _CALLABLE else "list it under `inputs`"
            raise self._scope.unknown(self._source, name, "tensor", self._scope.values, advice)
        if not tensor.is_input and tensor.name not in self._written:
            raise self._source.error(node, f"{tensor.name} is read before it is written", for_unwritten(tensor))
        self._check_rank(node, tensor)
        return tensor

    def _check_rank(self, node: Element, tensor: Tensor) -> None:
        count = len(subscripts(node))
        if count != len(tensor.shape):
            given = f"{count} subscript{'s' * (count != 1)}"
            message = f"{tensor.name} is {tensor}, of rank {len(tensor.shape)}, but has {given} here"
            example = f"{tensor.name}[{', '.join(f'i{n}' for n in range(len(tensor.shape)))}]".removesuffix("[]")
            raise self._source.error(node, message, f"give it one subscript for each axis, as `{example}`")

    def _index(self, node: ast.Name, inside: bool) -> Poly:
        """A size or an index. Only `inside` a reduction may an index be missing from the left."""
        if node.id in self._loops:
            return self._loops[node.id].value
        if self._scope.meaning(node.id):
            return self._scope.size(self._source, node)
        check_name(node.id, self._source.place(node))
        if not inside:
            self._check_is_bound(node)
        self._axis(node.id, node)
        return Poly.of(node.id)

    def _check_is_bound(self, index: ast.Name) -> None:
        self._axis(index.id, index)
        if index.id not in self._left:
            fix = "put it on the left, or reduce over it with sum, mean, max or min, of just one argument"
            raise self._source.error(index, f"the index {index.id} is not on the left", fix)

    def _element(self, tensor: Tensor, node: Element, inside: bool) -> Read:
        element = read(tensor, [self._subscript(each, inside) for each in subscripts(node)])
        if self._math.real is F64:
            element = read(self._temporaries.literal.get(tensor.name, tensor), element.subscripts)
        self._elements.append((element, self._source.place(node)))
        return element

    def _subscript(self, node: ast.expr, inside: bool) -> Poly:
        forms = Subscripts({*self._extents, *self._loops}, self._math.integers, must_be_affine=self._is_among_loops)
        if is_arithmetic(node, self._scope.values):
            plain = self._source.integer(node, lambda name: self._index(name, inside))
            if self._source.is_shorthand or forms.is_regular(plain):
                return plain
        with self._rounding_to_integers(True):
            value = self._operand(node, inside)
        if value.data_depth >= MOST_DATA_DEPTH:
            message = f"subscripts that read data are nested over the limit of {MOST_DATA_DEPTH} deep"
            raise self._source.error(node, message, "give an inner one a statement of its own")
        if value.dtype.is_float:
            fix = f"round it, as `floor({brief(node)})`; or, to divide integers, use //"
            raise self._source.error(node, f"the subscript `{brief(node)}` is {value.dtype}, not an integer", fix)
        return forms.of(self._math.convert(I64, value))

    @contextmanager
    def _rounding_to_integers(self, does: bool) -> Iterator[None]:
        before, self._rounds_to_integers = self._rounds_to_integers, does
        try:
            yield
        finally:
            self._rounds_to_integers = before

    def _value(self, node: ast.expr, inside: bool) -> Expr:
        """A faulty part counts as zero, so that the faults in the other parts are found too."""
        with self._faults.gather():
            return self._sound_value(node, inside)
        return self._math.number(0)

    def _sound_value(self, node: ast.expr, inside: bool) -> Expr:
        match node:
            case ast.Constant(int(number) | float(number)):
                if not fits(number, self._math.real):
                    message = f"this number does not fit {self._math.real if isinstance(number, float) else I64}"
                    raise self._source.error(node, message, slips.instead_of_number(number))
                return self._math.number(number)
            case ast.Name():
                return self._name(node, inside)
            case ast.Subscript():
                return self._element(self._tensor(node), node, inside)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._value(operand, inside)
            case ast.UnaryOp(operator, operand) if type(operator) in OPERATORS:
                return self._operation(node, OPERATORS[type(operator)], [operand], inside)
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return self._operation(node, OPERATORS[type(operator)], [left, right], inside)
            case ast.BoolOp(operator, operands):
                self._check_truths(OPERATORS[type(operator)], operands)
                return self._chain(OPERATORS[type(operator)], [self._operand(each, inside) for each in operands])
            case ast.Compare(first, operators, rest) if all(type(each) in OPERATORS for each in operators):
                self._check_chain(rest[:-1])
                sides = [self._operand(each, inside) for each in (first, *rest)]
                pairs = zip(operators, sides, sides[1:], strict=False)
                return self._chain("and", [self._math.call(OPERATORS[type(o)], a, b) for o, a, b in pairs])
            case ast.Call(ast.Name() as function, arguments, []):
                return self._call(function, arguments, inside)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), _, keywords) if name in FORMS:
                fix = slips.instead_of_keywords(keywords) or f"write it like `{FORMS[name]}`"
                raise self._source.error(node, f"{name} is no method, and takes no `dim`, `axis` or other keyword", fix)
            case ast.Call(ast.Name() as function):
                self._check_function(function)
        raise self._source.error(node, f"`{brief(node)}` is not part of the compute language", slips.instead_of(node))

    def _operand(self, node: ast.expr, inside: bool) -> Expr:
        value = self._value(node, inside)
        if value.dtype is U64:
            raise self._source.error(node, "u64 is only moved or cast", slips.instead_of_u64(brief(node)))
        return value

    def _sound_operand(self, node: ast.expr, inside: bool) -> Expr:
        """Its faults end the reading of what holds it, where they would only lead to more."""
        before, value = len(self._faults), self._operand(node, inside)
        if len(self._faults) > before:
            raise SpecError
        return value

    def _operation(self, node: ast.expr, name: str, operands: list[ast.expr], inside: bool) -> Expr:
        values = [self._operand(each, inside) for each in operands]
        for operand, value in zip(operands, values, strict=True):
            if OPERATIONS[name].typing is Typing.BITS and value.dtype.is_float:
                message = f"`{OPERATIONS[name].cuda}` takes integers, but `{brief(operand)}` is {value.dtype}"
                raise self._source.error(node, message, slips.FOR_FLOAT_BITS[name])
        return self._math.call(name, *values)

    def _check_truths(self, operator: str, operands: list[ast.expr]) -> None:
        for node in operands:
            match node:
                case ast.Constant(int(number) | float(number)) if number in (0, 1):
                    pass
                case ast.Constant(int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
                    message = f"`{operator}` gives only 0 or 1, so it cannot take the number {brief(node)}"
                    raise self._source.error(node, message, slips.FOR_NUMBER_IN_LOGIC)

    def _check_chain(self, middles: list[ast.expr]) -> None:
        """`a > 0 & b > 0` would be `a > (0 & b) > 0`."""
        for node in middles:
            is_on_bits = isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor)
            if is_on_bits and not self._source.is_bracketed(node):
                message = f"`{brief(node)}` binds more tightly than the comparisons on each side of it"
                fix = "bracket each comparison, as `(a > 0) & (b > 0)`; or, if this is meant, bracket it"
                raise self._source.error(node, message, fix)

    def _chain(self, operator: str, values: list[Expr]) -> Expr:
        return reduce(lambda a, b: self._math.call(operator, a, b), values)

    def _name(self, node: ast.Name, inside: bool) -> Expr:
        found = self._scope.values.get(node.id)
        if isinstance(found, Scalar):
            return Argument(found.dtype, found)
        if found:
            return self._element(self._tensor(node), node, inside)
        if self._scope.meaning(node.id) or node.id in self._extents or node.id in self._loops:
            return position(self._index(node, inside))
        if node.id in _CONSTANTS:
            return self._math.number(_CONSTANTS[node.id])
        known = chain(self._scope.values, self._scope.fixed, self._scope.sizes)
        advice = f"list it under `inputs`, as `{node.id}: f32`" + "; or, if it is an index, under `ranges`" * inside
        raise self._scope.unknown(self._source, node, "name", known, slips.FOR_NAME.get(node.id.lower(), advice))

    def _check_function(self, node: ast.expr) -> None:
        if isinstance(node, ast.Name) and not (node.id in _CALLABLE or self._scope.dtype(node.id)):
            if node.id in self._scope.broken:
                raise SpecError
            if node.id in self._scope.values:
                raise self._source.error(node, f"{node.id} is not a function", f"subscript it, as `{node.id}[i, j]`")
            fix = slips.instead_of_function(node.id, _CALLABLE)
            raise self._source.error(node, f"unknown function '{node.id}'", fix)

    def _call(self, function: ast.Name, arguments: list[ast.expr], inside: bool) -> Expr:
        name = function.id
        if name in REDUCTIONS and len(arguments) == 1:
            return self._reduction(function, arguments[0], inside)
        if name in FORMS and name not in self._scope.dtypes:
            setting = self._left, self._extents, self._math, self._temporaries, self._sound_operand
            return FormReader(self._source, function, *setting).read(arguments, inside)
        self._check_function(function)
        dtype = self._scope.dtype(name)
        arity = FUNCTIONS[name].arity if name in FUNCTIONS else 1
        if len(arguments) != arity:
            message = f"{name} takes {arity} argument{'s' * (arity > 1)}, not {len(arguments)}"
            raise self._source.error(function, message, slips.FOR_ARGUMENTS.get(name, "check the commas and brackets"))
        if name in ROUNDINGS and self._rounds_to_integers:
            with self._rounding_to_integers(False):
                return self._math.convert(I64, self._call(function, arguments, inside))
        if name in FUNCTIONS:
            return self._math.call(name, *[self._operand(argument, inside) for argument in arguments])
        assert dtype
        value = self._value(arguments[0], inside)
        is_whole = isinstance(value, Call) and value.function in ROUNDINGS
        if name in _TRUNCATING and name not in self._scope.dtypes and value.dtype.is_float and not is_whole:
            fix = f"write `{name}(trunc(...))` to drop it, or `{dtype}(...)` to round"
            raise self._source.error(function, f"a cast rounds a fraction, where C's `{name}` drops it", fix)
        return self._math.cast(dtype, value)

    def _reduction(self, function: ast.Name, argument: ast.expr, inside: bool) -> Expr:
        if inside:
            fix = "give the inner one a statement of its own"
            raise self._source.error(function, "a reduction cannot be inside another", fix)
        before = len(self._faults)
        value = self._operand(argument, inside=True)
        names = free_names(value) - set(self._left)
        axes = tuple(Axis(*item) for item in self._extents.items() if item[0] in names)
        if not axes and len(self._faults) == before:
            fix = "rename the index to reduce over, so that it is not on the left"
            raise self._source.error(function, f"{function.id} has no index to reduce over", fix)
        return self._math.reduce(function.id, value, axes)
