"""Holds a kernel to its requirements at its typical sizes, and finds the part of the spec that breaks each."""

from collections.abc import Iterable
from dataclasses import replace

from kernwright.errors import Diagnostic, SpecError
from kernwright.ir.kernel import Kernel
from kernwright.ir.requirements import first_breach
from kernwright.spec.scope import Scope


def check_typical_sizes(kernel: Kernel, scope: Scope) -> None:
    """A faulty kernel is tried again in parts, so that each tensor and each statement reports its own fault."""
    if not (whole := _breaches([kernel])):
        return
    bare, found = replace(kernel, arguments=(), statements=(), program=None), []
    for name, node in scope.declarations.items():
        for fault in _breaches([replace(bare, arguments=(scope.values[name],))]):
            found.append(replace(fault, place=node["strides" if " stride" in fault.message else "type"].place))
    if not found:
        faults = _breaches(replace(bare, statements=(each,)) for each in kernel.statements) or whole
        # A softmax is several statements, of which the last has its indices as they were written.
        for fault in {each.place: each for each in faults}.values():
            elements = scope.elements.get(fault.place, ())
            named = (place for element, place in elements if fault.message.startswith(str(element)))
            found.append(replace(fault, place=next(named, fault.place)))
    raise SpecError(found)


def _breaches(kernels: Iterable[Kernel]) -> list[Diagnostic]:
    """The first of each kernel that has one."""
    found = []
    for kernel in kernels:
        if breach := next(filter(None, (first_breach(kernel, sizes) for sizes in kernel.typical_sizes)), None):
            found.append(Diagnostic(*breach))
    return found
