"""What tells a tuned file that its kernel has changed.

Fingerprints are stored, so what goes into one is part of the tuned file's format. It is taken from the spec's own
terms, never from the ir's: the arguments, and the math without its spacing or comments.
"""

import ast
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernwright.errors import Diagnostic
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Scalar, Tensor
from kernwright.spec.node import Node


class Definition(NamedTuple):
    """A kernel, with what the spec says of it."""

    kernel: Kernel
    node: Node
    bindings: Mapping[str, Any]  # Its values of `each`.
    warnings: list[Diagnostic]


def fingerprint(definition: Definition) -> str:
    kernel, said = definition.kernel, definition.node.plain(definition.bindings)
    math = {
        "compute": _tree(ast.parse((said.get("compute") or "").strip().replace("\r", " ")).body),
        "layout": re.findall(r"\w+|\S", said.get("layout") or ""),
        "perm": [*map(str, said.get("perm") or ())],
        "ranges": {
            index: _tree(ast.parse(str(text).strip()).body) for index, text in (said.get("ranges") or {}).items()
        },
    }
    # Extents and strides are known by their values at some odd sizes, however they are spelled.
    probe = {name: 1_000_003 + 7919 * number for number, name in enumerate(sorted(s.name for s in kernel.sizes))}
    words = set(re.findall(r"\w+", json.dumps([*math.values()])))
    meaning = math | {
        "arguments": [_argument(each, probe) for each in kernel.arguments],
        "fixed": {name: value for name, value in kernel.fixed_sizes.items() if name in words},
        "precision": said.get("precision") or "f32",
    }
    if declared := [each for each in kernel.temporaries if each.name in (said.get("temporaries") or ())]:
        meaning["temporaries"] = [_argument(each, probe) for each in declared]
    return f"sha256:{hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:24]}"


def _tree(node: Any) -> Any:
    """Like ast.dump, which differs among versions of Python."""
    if isinstance(node, list):
        return [*map(_tree, node)]
    if not isinstance(node, ast.AST):
        return node
    parts = (part for name, part in ast.iter_fields(node) if name != "ctx" and part not in (None, []))
    return [f"{type(node).__name__}_", *map(_tree, parts)]


def _argument(argument: Tensor | Scalar, probe: Mapping[str, int]) -> list[Any]:
    def value(formula: Poly) -> int | None:
        try:
            return int(formula.evaluate(probe))
        except ZeroDivisionError:
            return None

    if isinstance(argument, Scalar):
        return [argument.name, argument.dtype.name]
    layout = [[*map(value, argument.shape)], [*map(value, argument.strides)], argument.align, argument.outside]
    return [argument.name, argument.dtype.name, *layout, argument.is_input, argument.is_output]
