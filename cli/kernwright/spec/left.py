"""Reads the left side of a statement in index notation: which elements it sets."""

import ast
from collections.abc import Callable

from kernwright.errors import Diagnostic, SpecError
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE, Poly
from kernwright.ir.regions import unwritten_reads
from kernwright.ir.tensor import Tensor
from kernwright.spec import slips
from kernwright.spec.scope import Scope
from kernwright.spec.syntax import Element, Source, brief, subscripts, tensor_name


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
    """`right` is the statement's other side, which for `+=` and `-=` holds the old value too."""

    def __init__(self, source: Source, scope: Scope, node: ast.stmt) -> None:
        self._source = source
        self._scope = scope
        self.element, self.right = self._sides(node)
        self.name = tensor_name(self.element)
        self.target = written_tensor(source, scope, self.name)
        self.indices = self._indices()

    def _sides(self, node: ast.stmt) -> tuple[Element, ast.expr]:
        match node:
            case ast.Assign([ast.Name() | ast.Subscript(ast.Name()) as left], right):
                return left, right
            case ast.AugAssign(ast.Name() | ast.Subscript(ast.Name()) as left, ast.Add() | ast.Sub() as sign, term):
                return left, ast.copy_location(ast.BinOp(left, sign, term), node)
            case ast.AugAssign(ast.Name() | ast.Subscript(ast.Name())):
                fix = "write it out, as `y[i] = y[i] * x[i]`"
                raise self._source.error(node, "outside loops, a statement assigns with `=`, `+=` or `-=`", fix)
        raise not_a_statement(self._source, node)

    def _indices(self) -> dict[str, ast.Name]:
        indices: dict[str, ast.Name] = {}
        for node in subscripts(self.element):
            own = self._indices_in(node)
            if len(own) > 1 or set(own) & set(indices):
                raise self._misfit(node)
            if not self.target and not (own and isinstance(node, ast.Name)):
                message = f"{self.name.id} is not declared, so `{brief(node)}` cannot be a subscript on the left"
                fix = (
                    f"put a bare index on each axis, or declare it under `temporaries`, as `{self.name.id}: f32[M, N]`"
                )
                raise self._source.error(node, message, fix)
            indices |= own
        return indices

    def _indices_in(self, node: ast.expr) -> dict[str, ast.Name]:
        called = {each.func for each in ast.walk(node) if isinstance(each, ast.Call)}
        names = [each for each in ast.walk(node) if isinstance(each, ast.Name) and each not in called]
        if any(each.id in self._scope.values for each in names):
            raise self._misfit(node)
        found = [each for each in names if self._scope.meaning(each.id) != "a size"]
        for each in found:
            self._scope.check_new(each.id, self._source.place(each))
        return {each.id: each for each in sorted(found, key=lambda each: (each.lineno, each.col_offset))}

    def subscripts(self, subscript: Callable[[ast.expr], Poly]) -> tuple[Poly, ...]:
        """`subscript` reads one, as on the right."""
        found = []
        for node in subscripts(self.element):
            found.append(value := subscript(node))
            if any(value.stride(index) != ONE for index in self._indices_in(node)):
                raise self._misfit(node)
        return tuple(found)

    def _misfit(self, node: ast.expr) -> SpecError:
        fix = (
            "give each axis a constant, data, or an index of its own with any offset, as `320 + c`;"
            " or a bare index, and do the arithmetic on the right"
        )
        return self._source.error(node, f"`{brief(node)}` cannot be a subscript on the left", fix)


def check_reads_follow_writes(kernel: Kernel, scope: Scope) -> None:
    """Of tensors that are written in parts."""
    found = []
    for statement, node in unwritten_reads(kernel):
        named = (place for element, place in scope.elements.get(statement.place, ()) if element is node)
        tensor = node.tensor
        fix = f"first set it all, as `{tensor.name}[{', '.join(f'i{n}' for n in range(len(tensor.shape)))}] = 0`"
        fix += "" if tensor.is_temporary else f"; or, {for_unwritten(tensor)}"
        message = f"{node} may be an element that no earlier statement has set"
        found.append(Diagnostic(next(named, statement.place), message, fix))
    if found:
        raise SpecError(found)
