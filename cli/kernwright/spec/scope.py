"""The names of one kernel: sizes, dtype aliases, scalars and tensors, all in one namespace."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from kernwright.errors import SpecError, spec_error, suggest
from kernwright.ir.dtypes import DType, find_dtype
from kernwright.ir.expr import Read
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Scalar, Size, Tensor
from kernwright.place import Place
from kernwright.spec.characters import described
from kernwright.spec.node import Node
from kernwright.spec.syntax import Source


@dataclass
class Scope:
    fixed: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, Size] = field(default_factory=dict)
    dtypes: dict[str, DType] = field(default_factory=dict)
    values: dict[str, Tensor | Scalar] = field(default_factory=dict)
    temporaries: set[str] = field(default_factory=set)  # The names of those among `values` that are declared.
    broken: set[str] = field(default_factory=set)  # Names whose declarations were reported as faulty.
    declarations: dict[str, Node] = field(default_factory=dict)  # Of the tensors that give their own layout.
    elements: dict[Place, list[tuple[Read, Place]]] = field(default_factory=dict)  # Those that each statement names.

    @property
    def names(self) -> set[str]:
        return {*self.fixed, *self.sizes, *self.dtypes, *self.values, *self.broken}

    def meaning(self, name: str) -> str | None:
        if name in self.fixed or name in self.sizes:
            return "a size"
        if name in self.values:
            return "a scalar" if isinstance(self.values[name], Scalar) else "a tensor"
        return "a dtype" if name in self.dtypes else None

    def check_new(self, name: str, place: Place) -> None:
        check_name(name, place)
        if meaning := self.meaning(name):
            raise spec_error(place, f"'{name}' is already {meaning}", "rename one of them")

    def dtype(self, name: str) -> DType | None:
        return self.dtypes.get(name) or find_dtype(name)

    def size(self, source: Source, node: ast.Name) -> Poly:
        if node.id in self.fixed:
            return Poly.of(self.fixed[node.id])
        if node.id in self.sizes:
            return Poly.of(node.id)
        if meaning := self.meaning(node.id):
            raise source.error(node, f"'{node.id}' is {meaning}, not a size", "use a name from `sizes`")
        advice = f"declare it under `sizes`, as `{node.id}: 1024` or `{node.id}: {{typical: 1024}}`"
        raise self.unknown(source, node, "size", chain(self.fixed, self.sizes), advice)

    def extent(self, source: Source, node: ast.expr | None = None) -> Poly:
        """Arithmetic on sizes: `node`, or else the whole of `source`."""
        return source.integer(node or source.expression("2 * N"), lambda name: self.size(source, name))

    def unknown(self, source: Source, node: ast.Name, what: str, known: Iterable[str], advice: str) -> SpecError:
        if node.id in self.broken:
            return SpecError()
        check_name(node.id, source.place(node))
        return source.error(node, f"unknown {what} '{node.id}'", suggest(node.id, known, advice))


def check_name(name: str, place: Place) -> None:
    if not (name.isascii() and name.isidentifier()):
        fix = "use ASCII letters, digits and underscores, and start with a letter"
        foreign = "".join(f": it has {described(each)}" for each in re.findall(r"[^\0-\x7f]", name)[:1])
        raise spec_error(place, f"{name[:60]!r} cannot be a name{foreign}", fix)
