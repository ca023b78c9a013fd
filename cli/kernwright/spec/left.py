"""Reads the left side of a statement in index notation: which elements it sets."""

import ast
from functools import cached_property

from kernwright.errors import Diagnostic, SpecError, spec_error
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import I64, U64
from kernwright.ir.expr import Axis, Expr, Read, bare
from kernwright.ir.kernel import Kernel, Statement, is_offset
from kernwright.ir.loops import Assignment
from kernwright.ir.reducers import REDUCTIONS
from kernwright.ir.regions import unwritten_reads
from kernwright.ir.tensor import Tensor
from kernwright.place import Place
from kernwright.spec import slips
from kernwright.spec.arithmetic import Arithmetic
from kernwright.spec.scope import Scope
from kernwright.spec.syntax import Element, Source, brief, subscripts, tensor_name

_REDUCING = dict.fromkeys([*REDUCTIONS, "argmax", "argmin"], 1) | {"argtopk": 2}  # With their numbers of arguments.


def not_a_statement(source: Source, node: ast.stmt) -> SpecError:
    return source.error(node, f"`{brief(node)}` is not a statement", slips.instead_of_statement(node))


def left_name(node: ast.stmt) -> str:
    match node:
        case ast.Assign([ast.Name(name) | ast.Subscript(ast.Name(name))]):
            return name
        case ast.AugAssign(ast.Name(name) | ast.Subscript(ast.Name(name))):
            return name
    return ""


def written_tensor(source: Source, scope: Scope, name: ast.Name) -> Tensor | None:
    """An output or a declared temporary; or None for an undeclared one."""
    found = scope.values.get(name.id)
    if isinstance(found, Tensor) and found.is_temporary:
        return found if name.id in scope.temporaries else None
    if isinstance(found, Tensor):
        if not found.is_output:
            fix = "to update it in place, list it under `outputs` too"
            raise source.error(name, f"{name.id} is an input, and cannot be written", fix)
        return found
    if name.id in scope.broken:
        raise SpecError
    scope.check_new(name.id, source.place(name))
    return None


def for_unwritten(tensor: Tensor) -> str:
    """The fix for a read of what holds no value."""
    if tensor.is_temporary:
        return "set it in an earlier statement"
    return "to update it in place, list it under `inputs` too"


def for_unequal_extents(index: str, on_the_left: list[ast.expr]) -> str:
    """The fix where an index has two extents."""
    fix = "check the shapes and the order of the subscripts; to crop on purpose, use `ranges`"
    if any(isinstance(each, ast.Name) and each.id == index for each in on_the_left):
        return f"{fix}; to set only a first part, write `0 + {index}`, as a bare index covers its axis"
    return fix


class Left:
    """`right` is the statement's other side. For `+=` and `-=` it holds the old value too, except in a scatter."""

    def __init__(self, source: Source, scope: Scope, node: ast.stmt) -> None:
        self._source = source
        self._scope = scope
        self._node = node
        self.element, self.right = self._sides(node)
        self.name = tensor_name(self.element)
        self.target = written_tensor(source, scope, self.name)
        own = subscripts(self.element)
        parts = [part for each in own for part in ast.walk(each)]
        self._is_scatter = any(
            isinstance(part, ast.Subscript) or getattr(part, "id", "") in scope.values for part in parts
        )
        self._adds = self._is_scatter and isinstance(node, ast.AugAssign)
        if isinstance(node, ast.AugAssign) and not self._adds:
            self.right = ast.copy_location(ast.BinOp(self.element, node.op, self.right), node)
        self.indices = self._indices()
        self.computed = ast.Tuple([*own, self.right]) if self._is_scatter else self.right  # All that has values.

    def _sides(self, node: ast.stmt) -> tuple[Element, ast.expr]:
        match node:
            case ast.Assign([ast.Name() | ast.Subscript(ast.Name()) as left], right):
                return left, right
            case ast.AugAssign(ast.Name() | ast.Subscript(ast.Name()) as left, ast.Add() | ast.Sub(), term):
                return left, term
            case ast.AugAssign(ast.Name() | ast.Subscript(ast.Name())):
                fix = "write it out, as `y[i] = y[i] * x[i]`"
                raise self._source.error(node, "outside loops, a statement assigns with `=`, `+=` or `-=`", fix)
        raise not_a_statement(self._source, node)

    def _indices(self) -> dict[str, ast.Name]:
        indices: dict[str, ast.Name] = {}
        for node in subscripts(self.element):
            own = self._indices_in(node)
            if not self.target and not (own and isinstance(node, ast.Name)):
                message = f"{self.name.id} is not declared, so `{brief(node)}` cannot be a subscript on the left"
                fix = f"give each axis a bare index, or declare it under `temporaries`, as `{self.name.id}: f32[M, N]`"
                raise self._source.error(node, message, fix)
            if not self._is_scatter and (len(own) > 1 or own.keys() & indices.keys()):
                raise self._misfit(node)
            indices |= own
        return indices

    def _indices_in(self, node: ast.expr) -> dict[str, ast.Name]:
        others: set[ast.expr] = set()
        for part in ast.walk(node):
            match part:
                case ast.Call(ast.Name(name) as function, own) if len(own) == _REDUCING.get(name):
                    fix = "give it a statement of its own, and put that temporary here"
                    raise self._source.error(function, "a reduction cannot be on the left", fix)
                case ast.Call(head) | ast.Subscript(head):
                    others.add(head)
                case ast.Name("pi" | "inf") if part is not node and part.id not in self._alone:
                    others.add(part)
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name) and each not in others)
        found = [each for each in names if self._scope.meaning(each.id) in (None, "a dtype")]
        for each in found:
            self._scope.check_new(each.id, self._source.place(each))
        return {each.id: each for each in sorted(found, key=lambda each: (each.lineno, each.col_offset))}

    @cached_property
    def _alone(self) -> set[str]:
        """The names that stand alone in some subscript."""
        elements = (each for each in ast.walk(self._node) if isinstance(each, ast.Subscript))
        return {each.id for element in elements for each in subscripts(element) if isinstance(each, ast.Name)}

    def statement(
        self, element: Read, axes: tuple[Axis, ...], value: Expr, math: Arithmetic, place: Place
    ) -> Statement:
        """For a declared target, given both sides as they were read."""
        target = element.tensor
        if self._adds:
            return Statement(target, axes, self._term(target, value, math), place, element.subscripts, True, adds=True)
        for node, subscript in zip(subscripts(self.element), element.subscripts, strict=True):
            is_idle = not subscript.names.issuperset(self._indices_in(node))
            if not self._is_scatter and (is_idle or not is_offset(subscript, self.indices)):
                raise self._misfit(node)
        is_whole = element.subscripts == bare(axes) and target.shape == tuple(extent for _, extent in axes)
        at = None if is_whole else element.subscripts
        return Statement(target, axes, math.stored(target.dtype, value), place, at, self._is_scatter and not is_whole)

    def _term(self, target: Tensor, value: Expr, math: Arithmetic) -> Expr:
        if target.dtype.is_float or target.dtype.bytes < 4:
            if target.dtype.is_float:
                message = f"adding to the {target.dtype} elements of {target.name} through data would round in an order"
                raise self._source.error(self._node, f"{message} that varies from run to run", self._gathering(target))
            message = (
                f"only integers of 32 or 64 bits can be added to through data, but {target.name} is {target.dtype}"
            )
            raise self._source.error(self._node, message, f"make it i32 or u32; or {self._gathering(target)}")
        if value.dtype.is_float:
            message = f"`{brief(self.right)}` is {value.dtype}, but only integers can be added to {target.name}"
            raise self._source.error(self.right, message, f"round each term, as `i64({brief(self.right)})`")
        is_taken = isinstance(self._node, ast.AugAssign) and isinstance(self._node.op, ast.Sub)
        if is_taken and value.dtype is U64:
            raise self._source.error(self.right, "u64 is only moved or cast", slips.instead_of_u64(brief(self.right)))
        return math.call("neg", value) if is_taken else value if value.dtype is U64 else math.convert(I64, value)

    def _gathering(self, target: Tensor) -> str:
        """The same statement as a sum for each element."""
        own, left, tests = subscripts(self.element), list[str](), []
        taken = {each.id for each in ast.walk(self._node) if isinstance(each, ast.Name)} | self._scope.names
        for node in own:
            if isinstance(node, ast.Name) and node.id in self.indices and node.id not in left:
                left.append(node.id)
            else:
                left.append(unused("b", {*taken, *left}))
                tests.append(ast.Compare(node, [ast.Eq()], [ast.Name(left[-1])]))
        term, first = ast.unparse(self.right), ""
        if any(isinstance(each, ast.Call) and ast.unparse(each.func) in REDUCTIONS for each in ast.walk(self.right)):
            names = {each.id for each in ast.walk(self.right) if isinstance(each, ast.Name)}
            indices = ", ".join(index for index in self.indices if index in names)
            stored = unused("term", taken) + f"[{indices}]" * bool(indices)  # Its reduction must not take those too.
            term, first = stored, f"{stored} = {term}; "
        terms = f"where({ast.unparse(ast.BoolOp(ast.And(), [*tests]))}, {term}, 0)"
        total = f"sum({terms})" if self.indices.keys() - {*left} else terms
        sign = "-=" if isinstance(getattr(self._node, "op", None), ast.Sub) else "+="
        return f"have each element gather its terms: `{first}{target.name}[{', '.join(left)}] {sign} {total}`"

    def _misfit(self, node: ast.expr) -> SpecError:
        fix = (
            "give each axis a constant, data, or an index of its own with any offset, as `320 + c`;"
            " or a bare index, and do the arithmetic on the right, as `y[j] = x[j // 2, j % 2]`"
        )
        return self._source.error(node, f"`{brief(node)}` cannot be a subscript on the left", fix)


def check_packed_outputs(kernel: Kernel) -> None:
    """A store to one element would share its byte with another's."""
    parts = [(each.target, each.place) for each in kernel.statements if not each.is_whole]
    for action in (each.action for each in kernel.program.statements.values()) if kernel.program else ():
        parts += [(element.tensor, action.place) for element, _ in action.stores if isinstance(action, Assignment)]
    for tensor, place in (each for each in parts if each[0].is_packed):
        indices = ", ".join(f"i{n}" for n in range(len(tensor.shape))).join("[]") * bool(tensor.shape)
        name = unused(f"{tensor.name}_parts", {each.name for each in (*kernel.arguments, *kernel.temporaries)})
        own, whole = name + indices, tensor.name + indices
        fix = (
            f'declare `temporaries: {{{name}: "{tensor}"}}`, start with `{own} = {whole if tensor.is_input else 0}`,'
            f" write its parts instead, and end with `{whole} = {own}`"
        )
        raise spec_error(place, f"{tensor.name} has four-bit elements, so a statement must set all of it", fix)


def check_reads_follow_writes(kernel: Kernel, scope: Scope) -> None:
    """Of tensors that are written in parts."""
    found = []
    for statement, node in unwritten_reads(kernel):
        named = (place for element, place in scope.elements.get(statement.place, ()) if element is node)
        tensor = node.tensor
        fix = f"first set it all, as `{tensor.name}[{', '.join(f'i{n}' for n in range(len(tensor.shape)))}] = 0`"
        fix += "" if tensor.is_temporary else f"; or, {for_unwritten(tensor)}"
        message = f"{node} may be an element that no earlier statement has set"
        message += ", so there is nothing to add to" * (statement.adds and node is statement.element)
        found.append(Diagnostic(next(named, statement.place), message, fix))
    if found:
        raise SpecError(found)
