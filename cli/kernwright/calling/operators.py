"""Kernels as PyTorch custom operators, which torch.compile keeps in its graphs."""

import hashlib
from types import SimpleNamespace
from typing import Any

import torch

from kernwright.calling.function import Function
from kernwright.calling.layouts import sizes_of
from kernwright.calling.libraries import PyTorch
from kernwright.calling.loading import Kernels
from kernwright.emit.render import render
from kernwright.ir.regions import sets_all_of
from kernwright.ir.tensor import Scalar, Tensor

_REGISTERED: dict[str, Any] = {}


def torch_ops(kernels: Kernels) -> SimpleNamespace:
    """An operator for each kernel, under its name. It returns the outputs that are not updated in place."""
    functions = [kernels[name] for name in kernels]
    backends = functions[0].backends
    # PyTorch's compile caches know an operator by its name alone, so the name changes with the code.
    digest = hashlib.sha256((backends.choice + render(backends.module).cuda).encode()).hexdigest()[:10]
    names = {function: f"{function.kernel.name}_{digest}" for function in functions}
    for function, name in names.items():
        if name not in _REGISTERED:
            _REGISTERED[name] = _register(function, name)
    return SimpleNamespace(**{f.kernel.name: getattr(torch.ops.kernwright, name).default for f, name in names.items()})


def _declaration(argument: Tensor | Scalar, number: int) -> str:
    if isinstance(argument, Scalar):
        return f"{'float' if argument.dtype.is_float else 'SymInt'} {argument.name}"
    return f"Tensor{f'(a{number}!)' * argument.is_output} {argument.name}"


def _register(function: Function, name: str) -> Any:
    kernel, library = function.kernel, PyTorch()
    new = [tensor for tensor in kernel.outputs if not tensor.is_input]
    inputs = [each for each in kernel.arguments if each not in new]
    whole = [tensor for tensor in new if sets_all_of(kernel, tensor)]
    needs_device = not any(tensor.is_input for tensor in kernel.tensors)
    parameters = [_declaration(each, number) for number, each in enumerate(inputs)]
    keywords = [f"SymInt? {size.name}=None" for size in kernel.sizes] + ["Device device"] * needs_device
    schema = f"({', '.join(parameters + ['*'] * bool(keywords) + keywords)}) -> ({', '.join(['Tensor'] * len(new))})"

    def given_sizes(named: dict[str, Any]) -> dict[str, Any]:
        return {size.name: named[size.name] for size in kernel.sizes if named.get(size.name) is not None}

    def new_outputs(*values: Any, **named: Any) -> list[Any]:
        arrays = {each: value for each, value in zip(inputs, values, strict=True) if isinstance(each, Tensor)}
        sizes = sizes_of(
            kernel, {tensor: library.layout(array) for tensor, array in arrays.items()}, given_sizes(named)
        )
        like = torch.empty(0, device=named["device"]) if needs_device else next(iter(arrays.values()))
        return [library.maker(tensor, sizes, like)() for tensor in new]

    def returned(outputs: Any) -> Any:
        return None if not outputs else outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(*values: Any, **named: Any) -> Any:
        made = zip(new, new_outputs(*values, **named), strict=True) if needs_device else ()
        given = {tensor.name: array if tensor in whole else array.zero_() for tensor, array in made}
        outputs = function(*values, **given_sizes(named), **given)
        return returned((outputs if isinstance(outputs, tuple) else [outputs])[len(kernel.outputs) - len(new) :])

    mutated = [tensor.name for tensor in kernel.outputs if tensor.is_input]
    operator = torch.library.custom_op(f"kernwright::{name}", run, mutates_args=mutated, schema=schema)
    operator.register_fake(lambda *values, **named: returned(new_outputs(*values, **named)))
    return operator
