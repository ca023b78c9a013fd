"""Keeps an iteration's own scalars in registers, where tying their statements to one thread loses no parallelism."""

from dataclasses import replace

from kernwright.ir.expr import Expr, Read, read, rewrite
from kernwright.ir.loops import Loop, Node, Private, Program, Whole
from kernwright.ir.poly import ONE, Poly
from kernwright.ir.tensor import Tensor, temporary


def with_scalars_in_registers(program: Program) -> Program:
    """Each such scalar becomes a running value, as that of a reduction is. Any other goes to the workspace."""
    virtual: dict[Tensor, Read] = {}
    for tensor in {touch.element.tensor for touch in program.touches if isinstance(touch.element.tensor, Private)}:
        own = [each for each in program.statements.values() if any(t.element.tensor == tensor for t in each.touches)]
        loops = own[0].loops
        is_straight = all(each.loops == loops and not isinstance(each.action, Whole) for each in own)
        is_used = any(each.action.stores[0][0].tensor != tensor for each in own)  # A launch must store something.
        if is_used and (is_straight or _is_one_element(Program(loops[-1].body))):
            register = temporary(f"@{tensor.name}@scalar", tensor.dtype, (ONE,) * len(loops))
            virtual[tensor] = read(register, (Poly.of(loop.index) for loop in loops))

    def swapped(node: Expr) -> Expr:
        return virtual.get(node.tensor, node) if isinstance(node, Read) else node

    def changed(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(map(changed, node.body)))
        stores = ((virtual.get(element.tensor, element), rewrite(value, swapped)) for element, value in node.stores)
        return replace(node, stores=tuple(stores))

    return replace(program, body=tuple(map(changed, program.body))) if virtual else program


def _is_one_element(body: Program) -> bool:
    """Whether an iteration's inner loops write only scalars, and it touches just one element of each other output."""
    written: dict[Tensor, Read] = {}
    for statement in body.statements.values():
        ((element, _),) = statement.action.stores
        if isinstance(statement.action, Whole) or (statement.loops and not isinstance(element.tensor, Private)):
            return False
        written[element.tensor] = element
    return all(written.get(touch.element.tensor, touch.element) is touch.element for touch in body.touches)
