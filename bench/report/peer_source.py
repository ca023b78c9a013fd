"""Writes a workload as a PyTorch or JAX user would: views, matmuls, reductions and elementwise operations.

Operands keep their stored dtypes, and products are summed in f32, as both libraries do by default.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from bench.report.matmuls import Axes, Matmul, as_matmul, jax_call, scaled_call, torch_call
from bench.report.ordered_peers import has_ordered_forms
from bench.report.segment_peers import segment_call
from bench.report.views import view_of
from bench.report.workloads import NotApplicableError, Workload
from kernwright.ir.dtypes import BF16, F32, I64
from kernwright.ir.expr import (
    Argument,
    Axis,
    Call,
    Cast,
    Const,
    Expr,
    Named,
    Position,
    Read,
    Reduce,
    free_names,
    reads,
    walk,
)
from kernwright.ir.functions import OPERATORS
from kernwright.ir.poly import Datum, Factor, Poly
from kernwright.ir.products import mma_of
from kernwright.plan.work import free_axes

_FUNCTIONS = {
    "torch": {
        "relu": "torch.relu({})", "gelu": "F.gelu({})", "gelu_tanh": "F.gelu({}, approximate='tanh')",
        "silu": "F.silu({})", "sigmoid": "torch.sigmoid({})", "tanh": "torch.tanh({})", "exp": "torch.exp({})",
        "where": "torch.where({}, {}, {})", "permute": "{}.permute({})", "cast": "{}.to(torch.{})",
        "count": "torch.arange({}, device=device)", "clip": "{}.clamp({}, {})", "dense": "{}.contiguous()",
        "pad": "F.pad({array}, {last_first})", "clamp": "torch.clamp({}, {}, {})", "round": "torch.round({})",
        "abs": "torch.abs({})", "log": "torch.log({})", "sqrt": "torch.sqrt({})", "rsqrt": "torch.rsqrt({})",
        "neg": "(-{})", "sum of": "{}.sum({}, keepdim=True, dtype=torch.{})", "max of": "{}.amax({}, keepdim=True)",
        "min of": "{}.amin({}, keepdim=True)", "max": "torch.maximum(torch.as_tensor({}), torch.as_tensor({}))",
    },
    "jax": {
        "relu": "nn.relu({})", "gelu": "nn.gelu({}, approximate=False)", "gelu_tanh": "nn.gelu({})",
        "silu": "nn.silu({})", "sigmoid": "nn.sigmoid({})", "tanh": "jnp.tanh({})", "exp": "jnp.exp({})",
        "where": "jnp.where({}, {}, {})", "permute": "{}.transpose({})", "cast": "{}.astype(jnp.{})",
        "count": "jnp.arange({})", "clip": "{}.clip({}, {})", "dense": "{}",
        "pad": "jnp.pad({array}, {pairs})", "clamp": "jnp.clip({}, {}, {})", "round": "jnp.round({})",
        "abs": "jnp.abs({})", "log": "jnp.log({})", "sqrt": "jnp.sqrt({})", "rsqrt": "(1 / jnp.sqrt({}))",
        "neg": "(-{})", "sum of": "{}.sum({}, keepdims=True, dtype=jnp.{})", "max of": "{}.max({}, keepdims=True)",
        "min of": "{}.min({}, keepdims=True)", "max": "jnp.maximum({}, {})",
    },
}  # fmt: skip


class PeerSource:
    """`text` defines `peer`, from flat input arrays to flat outputs. With `epilogue`, cuBLASLt fuses what it can."""

    def __init__(self, workload: Workload, scalars: dict[str, float], library: str, epilogue: bool = False) -> None:
        if len(workload.plan.steps) != 1:
            raise NotApplicableError("it has several steps")
        if any(tensor.is_packed for tensor in workload.plan.kernel.tensors):
            raise NotApplicableError("the library has no four-bit dtypes")
        if has_ordered_forms(workload.plan.kernel):
            raise NotApplicableError("the library has a function of its own for it")
        self._step, self._sizes = workload.plan.steps[0], workload.sizes
        self._library, self._precision = library, workload.plan.kernel.precision
        self._forms, self._scalars = _FUNCTIONS[library], scalars
        work = self._step.work
        self._matmuls = {node: found for node in work.reductions if (found := as_matmul(node, work, self._sizes))}
        reduced = (axis for node in work.reductions if node not in self._matmuls for axis in node.axes)
        self._axes = tuple(dict.fromkeys((*work.axes, *reduced)))  # Every array has these, if only with length 1.
        self.inputs = [tensor for tensor in workload.plan.kernel.tensors if tensor.is_input]
        self.outputs = [element.tensor for element, _ in self._step.work.stores]
        lines = [f"def peer({', '.join(f'in_{tensor.name}' for tensor in self.inputs)}):"]
        if not epilogue and (call := segment_call(workload, library)):
            self.text = f"{lines[0]}\n    return {call}.reshape(-1),\n"
            return
        self._texts: dict[Expr, str] = {}
        fused = self._fuse_epilogue() if epilogue else {}

        for node in self._needed(fused):
            text = fused.get(node) or self._spell(node)
            if isinstance(node, Call | Reduce) and not self._is_constant(node):
                lines.append(f"    v{len(lines)} = {text}")
                text = f"v{len(lines) - 1}"
            self._texts[node] = text
        results = []
        for element, value in self._step.work.stores:
            if self._memory_order(element) != self._long(free_axes(element, self._step.work.axes)):
                raise NotApplicableError("its outputs differ in layout")
            results.append(self._forms["dense"].format(self._texts[value]) + ".reshape(-1),")
        self.text = "\n".join([*lines, f"    return {' '.join(results)}", ""])

    def _needed(self, fused: dict[Expr, str]) -> list[Expr]:
        nodes = list(walk(*self._step.work.values))
        needed = set(self._step.work.values)
        for node in reversed(nodes):
            if node in needed and node not in fused and node not in self._matmuls:
                needed.update(node.operands)
        return [node for node in nodes if node in needed]

    def _is_constant(self, node: Expr) -> bool:
        return all(isinstance(each, Const | Argument | Call | Cast | Named) for each in walk(node))

    def _extent(self, axis: Axis) -> int:
        return axis.extent.evaluate(self._sizes)

    def _long(self, axes: tuple[Axis, ...]) -> list[Axis]:
        return [axis for axis in axes if self._extent(axis) > 1]

    def _memory_order(self, node: Read) -> list[Axis]:
        return view_of(node, self._step.work, self._sizes).order

    def _view(self, text: str, order: list[Axis], wanted: tuple[Axis, ...]) -> str:
        """An array with the axes `order`, seen with the axes `wanted`; those that it lacks have length 1."""
        added = [axis for axis in wanted if axis not in order]
        text = f"{text}.reshape({(*map(self._extent, order), *[1] * len(added))})"
        permutation = tuple(map((order + added).index, wanted))
        return text if permutation == tuple(range(len(wanted))) else self._forms["permute"].format(text, permutation)

    def _read(self, node: Read, wanted: tuple[Axis, ...]) -> str:
        text, view = f"in_{node.tensor.name}", view_of(node, self._step.work, self._sizes, may_slice=True)
        if view.stretch:
            text = f"{text}[{view.stretch.start}:{view.stretch.stop}]"
        if view.is_padded:
            text = self._forms["pad"].format(
                array=f"{text}.reshape({node.tensor.shape_at(self._sizes)})",
                pairs=view.padding,
                last_first=[end for ends in reversed(view.padding) for end in ends],
            )
        return self._view(text, view.order, wanted)

    def _gathered(self, node: Read) -> str:
        """Whole rows where the last subscripts are bare. The data that are timed lie inside, so nothing is masked."""
        if not node.tensor.is_dense:
            raise NotApplicableError(f"{node} is not from a dense array")
        shape, picked, whole = node.tensor.shape_at(self._sizes), list(node.subscripts), list[Axis]()
        while axis := next((each for each in self._axes if each.name == picked[-1].name), None):
            if self._extent(axis) != shape[len(picked) - 1] or any(axis.name in each.names for each in picked[:-1]):
                break
            whole.insert(0, axis)
            picked.pop()
        moving = [axis for axis in self._axes if any(axis.name in each.names for each in picked)]
        text = f"in_{node.tensor.name}.reshape({shape})[{', '.join(map(self._integers, picked))}]"
        return self._view(text, moving + whole, self._axes)

    def _integers(self, value: Poly) -> str:
        def spelt(factor: Factor) -> str:
            if isinstance(factor, Datum):
                return self._texts[factor.value]
            if isinstance(factor, str):
                axis = next(each for each in self._axes if each.name == factor)
                return self._view(self._forms["count"].format(self._extent(axis)), [axis], self._axes)
            left, right = self._integers(factor.left), self._integers(factor.right)
            limits = {"min": (None, right), "max": (right, None)}.get(factor.operator)
            return self._forms["clip"].format(left, *limits) if limits else f"({left} {factor.operator} {right})"

        value = value.substitute({name: Poly.of(size) for name, size in self._sizes.items()}, into_data=False)
        terms = (
            " * ".join([*map(spelt, monomial), *[f"({scale})"] * (scale != 1 or not monomial)])
            for monomial, scale in value.terms
        )
        return f"({' + '.join(terms) or 0})"

    def _spell(self, node: Expr) -> str:
        axes, operands = self._axes, [self._texts.get(operand, "") for operand in node.operands]
        match node:
            case Const(_, value):
                return f"float('{value}')" if abs(value) == float("inf") else f"({value})"
            case Argument(_, scalar):
                return f"({self._scalars[scalar.name]})"
            case Read():
                return self._gathered(node) if node.data else self._read(node, axes)
            case Position(_, value):
                return self._integers(value)
            case Reduce() if matmul := self._matmuls.get(node):
                mma, (a, b) = mma_of(node, self._precision), self._matrices(matmul)
                keeps_f32 = any(tensor.dtype.bytes > 2 for tensor in self.outputs)
                if self._library == "jax":
                    return self._from_matrix(matmul, jax_call(mma, a, b, keeps_f32))
                return self._from_matrix(matmul, torch_call(matmul, mma, a, b, keeps_f32))
            case Reduce(dtype, value, reducer, over) if {axis.name for axis in self._long(over)} <= free_names(value):
                return self._forms[f"{reducer.name} of"].format(operands[0], tuple(map(axes.index, over)), dtype.numpy)
            case Named():
                return operands[0]
            case Cast(dtype, value) if dtype is I64 and not (value.dtype.is_float or self._is_constant(value)):
                return self._forms["cast"].format(operands[0], dtype.numpy)
            case Cast(dtype) if dtype is F32 and node not in self._step.work.values:
                return operands[0]
            case Cast(dtype, value) if dtype.is_float or (value.dtype.is_float and dtype.bytes < 4):
                text = operands[0] if dtype.is_float else self._forms["round"].format(operands[0])
                text = self._forms["clip"].format(text, dtype.lowest, dtype.highest) if dtype.saturates else text
                return self._forms["cast"].format(text, dtype.numpy)
            case Call(_, "where", (condition, *_)) if self._is_constant(condition):
                return "({1} if {0} else {2})".format(*operands)
            case Call(_, function) if function in OPERATORS and not function.isalpha():
                return f"({f' {function.split()[-1]} '.join(operands)})"  # A `rounded *` is a `*`.
            case Call(_, function) if function in self._forms:
                return self._forms[function].format(*operands)
        raise NotApplicableError(f"no peer is written for its {getattr(node, 'function', type(node).__name__)}")

    def _matrices(self, matmul: Matmul) -> tuple[str, str]:
        def matrix(node: Read, down: Axes, across: Axes) -> str:
            shape = (*map(self._extent, matmul.batch), prod(map(self._extent, down)), prod(map(self._extent, across)))
            return f"{self._read(node, matmul.batch + down + across)}.reshape({shape})"

        return matrix(matmul.a, matmul.rows, matmul.depth), matrix(matmul.b, matmul.depth, matmul.columns)

    def _from_matrix(self, matmul: Matmul, text: str) -> str:
        return self._view(text, [*matmul.batch, *matmul.rows, *matmul.columns], self._axes)

    def _number(self, node: Expr) -> float:
        for each in walk(node):
            self._texts[each] = self._spell(each)
        return eval(self._texts[node])  # Arithmetic on literals, in text of our own.

    def _scaled(self, node: Expr) -> tuple[float, Expr]:
        """As a number times the rest."""
        match node := _plain(node):
            case Call(_, "*", operands) if any(map(self._is_constant, operands)):
                rest, factor = sorted(operands, key=self._is_constant)
                return self._number(factor), _plain(rest)
            case Call(_, "where", (condition, a, b)) if self._is_constant(condition):
                return self._scaled(a if self._number(condition) else b)
        return 1, node

    def _fuse_epilogue(self) -> dict[Expr, str]:
        calls = [each for each in walk(*self._step.work.values, into_reductions=False) if isinstance(each, Call)]
        fused: dict[Expr, str] = {}
        for node in calls:
            if node.function in ("+", "*"):
                fused |= self._fuse_addend(node, calls) if node.function == "+" else self._fuse_scales(node)
        if not fused:
            raise NotApplicableError("cuBLASLt has no epilogue for it")
        return fused

    def _fuse_addend(self, node: Call, calls: list[Call]) -> dict[Expr, str]:
        """Alpha, a bias along the columns or beta * C, and then ReLU or the tanh form of GELU."""
        terms = sorted(map(self._scaled, node.arguments), key=lambda term: isinstance(term[1], Reduce))
        (beta, addend), (alpha, product) = terms
        matmul = self._matmuls.get(product)
        if not matmul or matmul.batch or not isinstance(addend, Read) or not addend.dtype.is_float:
            return {}
        if {each.dtype for each in (matmul.a, matmul.b, *self.outputs)} != {addend.dtype} or addend.dtype.bytes < 2:
            return {}
        (a, b), rows, columns = self._matrices(matmul), matmul.rows, matmul.columns
        varying = self._varying(addend)
        is_bias = varying == set(self._long(columns))
        if not is_bias and varying != set(self._long(rows + columns)):
            return {}
        width = prod(map(self._extent, columns))
        axes, shape = (columns, (width,)) if is_bias else (rows + columns, (-1, width))
        c, rest = f"{self._read(addend, axes)}.reshape({shape})", f"{a}, {b}, alpha={alpha}, beta={beta}"
        # cuBLASLt reads C and writes D with no copy, but torch.addmm would first copy a matrix C to D.
        # Accumulating into C moves the same bytes as cuBLASLt does, and serves if nothing else reads C.
        call = f"torch.addmm({c}, {rest})" if is_bias else f"{c}.addmm_({rest})"
        fused: dict[Expr, str] = {node: self._from_matrix(matmul, call)}
        others = [*reads(*self._matmuls), *(each for each in self._needed(fused) if isinstance(each, Read))]
        if not is_bias and any(each.tensor == addend.tensor for each in others):
            return {}
        for user in (each for each in calls if each.function in ("relu", "gelu_tanh")):
            if is_bias and _plain(user.arguments[0]) is node:
                call = f"torch._addmm_activation({c}, {rest}, use_gelu={user.function != 'relu'})"
                fused[user] = self._from_matrix(matmul, call)
        return fused

    def _fuse_scales(self, node: Call) -> dict[Expr, str]:
        """An FP8 product, times an f32 scale for each row and one for each column, as bf16."""
        found = _factors(node)
        matmul = next((self._matmuls[each] for each in found if each in self._matmuls), None)
        scales = {
            frozenset(self._varying(each)): each for each in found if isinstance(each, Read) and each.dtype is F32
        }
        if not matmul or matmul.batch or len(found) != 3 or {tensor.dtype for tensor in self.outputs} != {BF16}:
            return {}
        down, across = (scales.get(frozenset(self._long(axes))) for axes in (matmul.rows, matmul.columns))
        if not down or not across or not all(each.dtype.is_float and each.dtype.bytes == 1 for each in matmul[:2]):
            return {}
        both = f"{self._read(down, matmul.rows)}.reshape(-1, 1)", f"{self._read(across, matmul.columns)}.reshape(1, -1)"
        return {node: self._from_matrix(matmul, scaled_call(*self._matrices(matmul), *both, BF16.numpy))}

    def _varying(self, node: Read) -> set[Axis]:
        return {axis for axis in self._long(self._axes) if axis.name in free_names(node)}


def in_turn(peer: Callable[..., Any], sets: Sequence[Any], barrier: Callable[[Any], Any]) -> list[Any]:
    """Calls `peer` on each set of inputs, for XLA to compile as one program.

    Each call's inputs pass a barrier with the outputs of the call before, so no two calls are fused or reordered.
    """
    results = [peer(*sets[0])]
    for inputs in sets[1:]:
        results[-1], inputs = barrier((results[-1], inputs))
        results.append(peer(*inputs))
    return results


def _factors(node: Expr) -> list[Expr]:
    if isinstance(node := _plain(node), Call) and node.function == "*":
        return [factor for argument in node.arguments for factor in _factors(argument)]
    return [node]


def _plain(node: Expr) -> Expr:
    while isinstance(node, Named) or (isinstance(node, Cast) and node.dtype is F32):
        node = node.value
    return node
