"""The extents that an undeclared temporary takes from the statements that read it, where its own gives none."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Tensor
from kernwright.spec.left import left_name
from kernwright.spec.scope import Scope
from kernwright.spec.syntax import subscripts


def extents_from_readers(nodes: Sequence[ast.stmt], scope: Scope, ranges: Mapping[str, Poly]) -> list[dict[str, Poly]]:
    """For each statement, those of the indices on its left. Readers that disagree give none."""
    wanted: defaultdict[str, defaultdict[int, set[Poly]]] = defaultdict(lambda: defaultdict(set))
    found = []
    for node in reversed(nodes):
        left = [*_bare_indices(node.targets[0])] if isinstance(node, ast.Assign) else []
        asked: dict[int, set[Poly]] = wanted.pop(left_name(node), {}) if left else {}
        own = {index: asked[axis].pop() for _, axis, index in left if len(asked.get(axis, ())) == 1}
        found.append(own)
        extents = dict(own)
        for name, axis, index in _bare_indices(node):
            if isinstance(tensor := scope.values.get(name), Tensor) and axis < len(tensor.shape):
                extents[index] = tensor.shape[axis]
        extents |= ranges
        for name, axis, index in _bare_indices(node):
            if name not in scope.values and index in extents and (name, axis, index) not in left:
                wanted[name][axis].add(extents[index])
    return found[::-1]


def _bare_indices(root: ast.AST) -> Iterator[tuple[str, int, str]]:
    """Each as a tensor's name, an axis, and the name that stands alone there."""
    for node in ast.walk(root):
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            own = enumerate(subscripts(node))
            yield from ((node.value.id, axis, each.id) for axis, each in own if isinstance(each, ast.Name))
