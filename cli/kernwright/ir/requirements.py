"""What launch-time sizes must satisfy. Specs are held to it at their typical sizes, launches at all."""

from collections.abc import Iterator, Sequence

from kernwright.ir.expr import Axis, Expr, Reduce, reads, reductions
from kernwright.ir.kernel import Kernel, Requirement, Statement, is_offset
from kernwright.ir.ordered import MOST_PLACES, index_of
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.ranges import Ranges
from kernwright.ir.reducers import ARGTOPK, CUMSUM
from kernwright.ir.substitution import substituted
from kernwright.ir.tensor import MOST_TENSOR_BYTES, Sizes, for_gathering, for_reading_outside
from kernwright.place import Place


def requirements(kernel: Kernel) -> list[Requirement]:
    """Those that the sizes' own ranges do not prove, ordered so that each is safe to evaluate in turn."""
    bounds = kernel.size_bounds
    found = [*_sound_extents(kernel)]
    for statement in kernel.statements:
        found += _writes_inside(kernel, statement)
        for root in statement.computed:
            found += _reads_inside(kernel, statement, statement.axes, root)
        for reduction in reductions(*statement.computed):
            around = (each for each in reductions(*statement.computed) if reduction in reductions(each.value))
            axes = dict.fromkeys((*statement.axes, *(x for each in around for x in each.axes), *reduction.axes))
            found += _reads_inside(kernel, statement, tuple(axes), _as_written(reduction))
            if reduction.reducer is ARGTOPK:
                breach, fix = "argtopk has too many terms", "rank them in rows of up to 2^31"
                found.append(Requirement(reduction.axes[0].extent, Poly.of(MOST_PLACES), breach, fix, statement.place))
    if kernel.program:
        from kernwright.ir.instances import program_requirements  # It imports islpy.

        found += program_requirements(kernel.program, kernel.sizes)
    unproven: dict[tuple[Poly, frozenset[Poly]], Requirement] = {}
    for each in found:
        if (each.limit - each.value).bounds(bounds)[0] < 0:
            unproven.setdefault((each.limit - each.value, frozenset(each.unless_empty)), each)
    return list(unproven.values())


def _as_written(node: Reduce) -> Expr:
    """Its operand. A running sum's terms go back to the index on the left, which has the same extent."""
    is_scan = node.reducer is CUMSUM and index_of(node).name
    return substituted(node.value, {node.axes[0].name: index_of(node)}) if is_scan else node.value


def _sound_extents(kernel: Kernel) -> Iterator[Requirement]:
    counts = [(f"an extent of {t.name}", extent) for t in kernel.tensors for extent in t.shape]
    in_parts = (t for t in kernel.temporaries if kernel.program or t in kernel.partly_written)
    counts += [(f"an extent of {t.name}", extent) for t in in_parts for extent in t.shape]
    counts += [(f"a stride of {t.name}", stride) for t in kernel.tensors if not t.is_dense for stride in t.strides]
    counts += [("a range", axis.extent) for statement in kernel.statements for axis in statement.all_axes]
    touches = kernel.program.touches if kernel.program else []
    counts += [("a range", axis.extent) for touch in touches for axis in touch.axes]
    values: list[tuple[Poly, tuple[Poly, ...]]] = [(count, ()) for _, count in counts]
    values += [(subscript, ()) for touch in touches for subscript in touch.element.subscripts]
    for nested in kernel.program.statements.values() if kernel.program else ():
        values += [(condition, ()) for condition in nested.conditions]
    for statement in kernel.statements:
        extents = _possibly_empty(kernel, statement.axes)
        values += [
            (subscript, extents) for node in reads(statement.value, statement.element) for subscript in node.subscripts
        ]
    for value, extents in values:
        for atom in value.atoms():
            if atom.operator in ("//", "%"):
                breach = f"the divisor in {atom} is not positive"
                yield Requirement(Poly.of(1), atom.right, breach, "make it at least 1", kernel.place, extents)
    for what, count in counts:
        yield Requirement(Poly.of(0), count, f"{what}, {count}, is negative", "make it at least 0", kernel.place)


def _possibly_empty(kernel: Kernel, axes: tuple[Axis, ...]) -> tuple[Poly, ...]:
    return tuple(dict.fromkeys(extent for _, extent in axes if extent.bounds(kernel.size_bounds)[0] <= 0))


def _writes_inside(kernel: Kernel, statement: Statement) -> Iterator[Requirement]:
    ranges, extents = Ranges(dict(statement.axes), kernel.size_bounds), _possibly_empty(kernel, statement.axes)
    breach = f"{statement.element} writes outside {statement.target.name}"
    fix = "narrow the indices with `ranges`, or change the offset"
    for subscript, extent in zip(statement.subscripts or (), statement.target.shape, strict=False):
        if is_offset(subscript, dict(statement.axes)):
            low, high = ranges.ends(subscript)
            yield Requirement(Poly.of(0), low, breach, _from_end(subscript, extent) or fix, statement.place, extents)
            yield Requirement(high, extent - 1, breach, fix, statement.place, extents)


def _from_end(subscript: Poly, extent: Poly) -> str:
    """The fix for a negative number, which `outside` would not give NumPy's meaning."""
    return f"a subscript does not count from the end: write `{extent + subscript}`" * ((subscript.constant or 0) < 0)


def _reads_inside(kernel: Kernel, statement: Statement, axes: tuple[Axis, ...], root: Expr) -> Iterator[Requirement]:
    ranges = Ranges(dict(axes), kernel.size_bounds)
    extents = _possibly_empty(kernel, axes)
    for node in reads(root, into_reductions=False):
        tensor = node.tensor
        breach = f"{node} reads outside {tensor.name}"
        for subscript, extent in zip(node.subscripts, tensor.shape, strict=True):
            if tensor.outside is None:
                low, high = ranges.ends(subscript)
                fix = f"narrow the indices with `ranges`, or {for_reading_outside(tensor)}"
                fix = _from_end(subscript, extent) or fix
                if subscript.data:
                    breach, fix = f"{node} may read outside {tensor.name}", for_gathering(tensor, subscript, extent)
                yield Requirement(Poly.of(0), low, breach, fix, statement.place, extents)
                yield Requirement(high, extent - 1, breach, fix, statement.place, extents)
            elif isinstance(tensor.outside, str):
                fix = f"an empty tensor has nothing for `{tensor.outside}` to give: make `outside` a number"
                yield Requirement(Poly.of(1), extent, breach, fix, statement.place, extents)


def overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether some axis fails to step over all the axes with smaller strides."""
    reach = 0
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and stride <= reach:
            return all(shape)
        reach += max(extent - 1, 0) * stride
    return False


def first_breach(kernel: Kernel, sizes: Sizes) -> tuple[Place, str, str] | None:
    """Why the kernel cannot run at these sizes, as a place, a message and a fix."""
    for size in kernel.sizes:
        value = sizes[size.name]
        if not size.min <= value <= size.max:
            return (kernel.place, f"{size.name} is {value}, outside {size.min} to {size.max}", "keep it in range")
        if value % size.multiple_of:
            message = f"{size.name} is {value}, not a multiple of {size.multiple_of}"
            return kernel.place, message, f"use {value - value % size.multiple_of + size.multiple_of}"
    at = " at " + describe_sizes(sizes) if sizes else ""
    for each in requirements(kernel):
        if not each.holds(sizes):
            value, limit = each.value.evaluate(sizes), each.limit.evaluate(sizes)
            numbers = f"it reaches {limit}" if each.value.constant == 0 else f"{value} exceeds {limit}"
            has_numbers = not kernel.program or (each.value, each.limit) != (ONE, ZERO)  # In loops, 1 <= 0 is "never".
            return each.place, f"{each.breach}{at}{f': {numbers}' if has_numbers else ''}", each.fix
    for tensor in kernel.tensors:
        if (size_in_bytes := tensor.bytes_at(sizes)) > MOST_TENSOR_BYTES:
            message = f"{tensor.name} takes {size_in_bytes} bytes{at}, over the limit of 2^40"
            return kernel.place, message, "make it smaller"
        if tensor.is_output and overlaps_itself(tensor.shape_at(sizes), tensor.strides_at(sizes)):
            message = f"elements of {tensor.name} share addresses{at}: its strides are {list(tensor.strides_at(sizes))}"
            return kernel.place, message, "make each stride exceed the reach of the smaller ones"
    return None


def describe_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())
