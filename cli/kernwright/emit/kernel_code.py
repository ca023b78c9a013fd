"""The pieces of C++ in one kernel's launcher and header."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import singledispatch

from kernwright.emit.dispatch_code import DispatchCode
from kernwright.emit.helpers import library, use
from kernwright.emit.integers import Integers
from kernwright.emit.refusal_code import RefusalCode
from kernwright.emit.skeletons import configuration_name
from kernwright.emit.variant_code import Site, VariantCode, code_for
from kernwright.ir.c_names import respell, symbols
from kernwright.ir.regions import sets_all_of
from kernwright.ir.tensor import Scalar, Size, Tensor
from kernwright.plan.steps import Plan, Variant


def implementation_namespace(plan: Plan) -> str:
    return f"{plan.kernel.name}_impl"


def is_symbol_of(symbol: str, plan: Plan, variant: Variant) -> bool:
    """Whether a mangled name is that of this variant's device function."""
    namespace, configuration = implementation_namespace(plan), configuration_name(variant)
    return f"{len(namespace)}{namespace}" in symbol and f"_{len(configuration)}{configuration}E" in symbol


@singledispatch
def kernel_code_for(plan: Plan) -> "KernelCode":
    """What a launcher's template knows as `code`. A plan with control flow of its own registers a subclass."""
    return KernelCode(plan)


class KernelCode:
    template = "common/launcher.cu.j2"
    has_loops = False  # If not, the launcher takes the steps in turn.

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._kernel = kernel = plan.kernel
        buffers = [buffer for buffer, _ in plan.buffers]
        buffers += [buffer for _, variant in plan.all_launches for buffer in variant.scratch]
        self._held = {buffer.tensor.name: buffer.tensor for buffer in buffers}
        self._counters = plan.counters
        self._counting = replace(kernel, sizes=(*kernel.sizes, *self._counters))
        self._names = respell([*(each.name for each in (*kernel.arguments, *self._counting.sizes)), *self._held])
        self.integers = Integers(self._names, self._counting.size_bounds)
        self.dispatch = DispatchCode(plan, self.integers)
        self.refusal = RefusalCode(plan, self.integers, self._names, self.dispatch)
        self.namespace = implementation_namespace(plan)
        self.symbols = symbols(kernel.name)
        self.has_workspace = bool(self._held)

    def variants(self) -> Iterator[VariantCode]:
        for step in self.plan.all_steps:
            for variant in step.all_variants:
                for part, each in step.launches(variant):
                    site = Site(self._counting, part, self.dispatch.presence(step, variant), self.integers)
                    yield code_for(each, site)

    def description(self) -> list[str]:
        """The formula, then a line for each argument."""
        kernel = self._kernel
        entries = [(self._names[each.name], self._describe(each)) for each in (*kernel.arguments, *kernel.sizes)]
        if not self.plan.can_go_without_workspace:
            entries.append(("workspace", "required, unless its size is 0"))
        width = max(len(name) for name, _ in entries) + 2
        lines = [part for line in kernel.formula for part in textwrap.wrap(line, 95, subsequent_indent="    ")]
        lines.append("")
        for name, text in entries:
            lines += textwrap.wrap(name.ljust(width) + text, 95, subsequent_indent=" " * min(width, 40))
        for name in dict.fromkeys(
            e.target.name for e in kernel.statements if e.is_scatter and not e.adds and e.target.is_temporary
        ):
            lines += textwrap.wrap(
                f"An element of {name} that two writes fall on gets either value, which may vary from run to run.", 95
            )
        return lines

    def _describe(self, argument: Tensor | Scalar | Size) -> str:
        if isinstance(argument, Scalar):
            return f"in      {argument.dtype}, by value"
        if isinstance(argument, Size):
            multiple = f", a multiple of {argument.multiple_of}" if argument.multiple_of > 1 else ""
            typical = " and ".join(map(str, argument.typical))
            return f"size    {argument.min} to {argument.max}{multiple}; planned for {typical}"
        role = "in/out" if argument.is_input and argument.is_output else "in" if argument.is_input else "out"
        notes = [f"{role:8}{argument}", f"{argument.align}-byte aligned"]
        if argument.is_packed:
            notes.insert(1, "two to a byte with the even offset in the low bits")
        if not argument.is_dense:
            notes.insert(1, f"strides [{', '.join(map(str, argument.strides))}]")
        if twins := [self._names[source.name] for source, output in self.plan.may_alias if output == argument]:
            notes.append(f"may be the very same pointer as {' or '.join(twins)}")
        own = [each for each in self._kernel.statements if each.target == argument]
        if argument in self._kernel.partly_written and not sets_all_of(self._kernel, argument):
            notes.append("elements that are not written stay as they were")
        if any(each.is_scatter for each in own):
            notes.append("a write outside it is dropped")
        if any(each.is_scatter and not each.adds for each in own):
            notes.append("an element that two writes fall on gets either value, which may vary from run to run")
        return ", ".join(notes)

    def parameters(self, workspace: str = "workspace", stream: str = "stream") -> list[str]:
        arguments = [self._declaration(argument, "void") for argument in self._kernel.arguments]
        return [*arguments, *self.size_parameters(), f"void *{workspace}", f"struct CUstream_st *{stream}"]

    def size_parameters(self, named: bool = True) -> list[str]:
        return [f"int64_t {self._names[size.name]}" if named else "int64_t" for size in self._kernel.sizes]

    def _declaration(self, argument: Tensor | Scalar, element: str = "") -> str:
        name = self._names[argument.name]
        if isinstance(argument, Scalar):
            return f"{argument.dtype.cuda} {name}"
        is_constant = argument.is_input and not argument.is_output
        if argument.is_packed and not element:
            return f"{use('Packed')}<{'const ' * is_constant}{argument.dtype.cuda}> {name}"
        return f"{'const ' * is_constant}{element or argument.dtype.cuda} *{name}"

    def fields(self) -> list[str]:
        buffers = [f"{self._declaration(tensor)} = nullptr" for tensor in self._held.values()]
        arguments = [*map(self._declaration, self._kernel.arguments), *self.size_parameters()]
        arguments += ["char *workspace"] * self.has_workspace
        return [*arguments, *buffers, *(f"int64_t {self._names[size.name]} = 0" for size in self._counters)]

    def packed(self, module: str, sizes_only: bool = False) -> str:
        """The C function's parameters as an `Args`, from outside the namespace `module`."""
        values = []
        for argument in self._kernel.arguments:
            name = self._names[argument.name]
            if sizes_only or isinstance(argument, Scalar):
                values.append("{}" if sizes_only else name)
            else:
                element = f"{module}::" * (argument.dtype.cuda in library()) + argument.dtype.cuda
                pointer = self._declaration(argument, "uint8_t" if argument.is_packed else element).removesuffix(name)
                values.append(f"{{({pointer}){name}}}" if argument.is_packed else f"({pointer}){name}")
        values += [self._names[size.name] for size in self._kernel.sizes]
        values += ["nullptr" if sizes_only else "(char *)workspace"] * self.has_workspace
        return f"{{{', '.join(values)}}}"
