"""The peer of a workload with `argmax`, `argtopk`, `cumsum` or `softmax`: the library's own, statement by statement."""

import ast
from math import inf

from bench.report.workloads import NotApplicableError, Workload
from kernwright.ir.kernel import Kernel
from kernwright.ir.tensor import Tensor
from kernwright.spec.ordered import FORMS

_CALLS = {
    "torch": {
        "argmax": "{0}.argmax({along}, keepdim=True)", "argmin": "{0}.argmin({along}, keepdim=True)",
        "argtopk": "{0}.topk({count}, {along}).indices.transpose({along}, {index})",
        "cumsum": "{0}.cumsum({index}, dtype=torch.{dtype})", "softmax": "{0}.softmax({index})",
        "sum": "{0}.sum({along}, keepdim=True)", "clamp": "{0}.clamp({1}, {2})",
        "cast": "{0}.to(torch.{dtype})", "count": "torch.arange({count}, device=device)",
        "where": "torch.where({0}, {1}, {2})",
    },
    "jax": {
        "argmax": "{0}.argmax({along}, keepdims=True)", "argmin": "{0}.argmin({along}, keepdims=True)",
        "argtopk": "lax.top_k({0}.swapaxes({along}, -1), {count})[1].swapaxes({along}, -1).swapaxes({along}, {index})",
        "cumsum": "{0}.cumsum({index}, dtype=jnp.{dtype})", "softmax": "nn.softmax({0}, {index})",
        "sum": "{0}.sum({along}, keepdims=True)", "clamp": "{0}.clip({1}, {2})",
        "cast": "{0}.astype(jnp.{dtype})", "count": "jnp.arange({count})",
        "where": "jnp.where({0}, {1}, {2})",
    },
}  # fmt: skip


def has_ordered_forms(kernel: Kernel) -> bool:
    return any(isinstance(node, ast.Call) and ast.unparse(node.func) in FORMS for node in ast.walk(_parsed(kernel)))


def _parsed(kernel: Kernel) -> ast.Module:
    return ast.parse("\n".join(kernel.formula))


def _subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


class OrderedSource(ast.NodeTransformer):
    """As a `PeerSource`. Within a statement, every array has an axis for each of its indices, if only of length 1."""

    def __init__(self, workload: Workload, scalars: dict[str, float], library: str) -> None:
        kernel, self._sizes = workload.plan.kernel, workload.sizes
        if kernel.program or not all(tensor.is_dense and tensor.shape for tensor in kernel.tensors):
            raise NotApplicableError("no peer is written for its loops, or for the layout of a tensor")
        self._forms, self._numbers = _CALLS[library], {"inf": inf, **kernel.fixed_sizes, **self._sizes, **scalars}
        self._tensors = {each.name: each for each in (*kernel.tensors, *kernel.temporaries)}
        self.inputs = [tensor for tensor in kernel.tensors if tensor.is_input]
        self.outputs = list(kernel.outputs)
        lines = [f"def peer({', '.join(f'in_{tensor.name}' for tensor in self.inputs)}):"]
        for node in _parsed(kernel).body:
            if not (isinstance(node, ast.Assign) and isinstance(left := node.targets[0], ast.Subscript)):
                raise NotApplicableError(f"no peer is written for `{ast.unparse(node)}`")
            self._target, self._left = self._tensor(left), [*map(ast.unparse, _subscripts(left))]
            self._extents: dict[str, int] = {}
            for each in (each for each in ast.walk(node) if isinstance(each, ast.Subscript)):
                pairs = zip(_subscripts(each), self._tensor(each).shape_at(self._sizes), strict=True)
                self._extents |= {index.id: extent for index, extent in pairs if isinstance(index, ast.Name)}
            text = ast.unparse(self.visit(node.value))
            if self._target.is_output:
                text = self._forms["cast"].format(f"({text})", dtype=self._target.dtype.numpy)
            lines.append(f"    in_{self._target.name} = {text}")
        results = " ".join(f"in_{tensor.name}.reshape(-1)," for tensor in self.outputs)
        self.text = "\n".join([*lines, f"    return {results}", ""])

    def _tensor(self, node: ast.Subscript) -> Tensor:
        return self._tensors[ast.unparse(node.value)]

    def _spread(self, text: str, indices: list[str]) -> ast.expr:
        shape = tuple(extent if index in indices else 1 for index, extent in self._extents.items())
        return ast.parse(f"{text}.reshape({shape})", mode="eval").body

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._extents:
            return self._spread(self._forms["count"].format(count=self._extents[node.id]), [node.id])
        if node.id not in self._numbers:
            raise NotApplicableError(f"no peer is written for its {node.id}")
        return ast.Constant(self._numbers[node.id])

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        tensor, indices = self._tensor(node), [*map(ast.unparse, _subscripts(node))]
        if indices == [index for index in self._extents if index in indices]:
            return self._spread(f"in_{tensor.name}", indices)
        picked = ", ".join(ast.unparse(self.visit(each)) for each in _subscripts(node))
        return ast.parse(f"in_{tensor.name}.reshape({tensor.shape_at(self._sizes)})[{picked}]", mode="eval").body

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, order = ast.unparse(node.func), list(self._extents)
        if name not in self._forms:
            raise NotApplicableError(f"no peer is written for its {name}")
        named = {each.id for each in ast.walk(node.args[0]) if isinstance(each, ast.Name)}
        along = [number for number, index in enumerate(order) if index in named and index not in self._left]
        index, dtype = ast.unparse(node.args[-1]), self._target.dtype
        text = self._forms[name].format(
            *(f"({ast.unparse(self.visit(each))})" for each in node.args),
            along=along[0] if len(along) == 1 else tuple(along),
            index=order.index(index) if index in order else None,
            count=self._extents.get(index),
            dtype="float32" if dtype.is_float and dtype.bytes < 4 else dtype.numpy,
        )
        return ast.parse(text, mode="eval").body
