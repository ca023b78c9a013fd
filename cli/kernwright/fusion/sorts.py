"""Puts a sort of the rows before each grouped product, unless an earlier step has sorted the same rows."""

from collections.abc import Hashable
from math import prod

from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import I32
from kernwright.ir.expr import Axis, Const, Expr, read, reads
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ZERO, Datum, Poly, product
from kernwright.ir.substitution import substituted
from kernwright.ir.tensor import dense_strides, temporary
from kernwright.plan.routing import EXPERT, RoutedWork, Routing, SortWork, route_of, with_index
from kernwright.plan.work import Store, Work, by_stride, free_axes
from kernwright.plan.workspace import Buffer

_EXPERTS_A_ROW = 8  # With more, one row in 16 or fewer has the expert of an earlier one, and a sort saves little.


def with_sorts(works: list[Work], buffers: list[Buffer], kernel: Kernel) -> tuple[list[Work], list[Buffer]]:
    done, buffers, known = list[Work](), list(buffers), dict[Hashable, Routing]()
    for work in works:
        route = next(filter(None, map(route_of, work.reductions)), None)
        if route and (axes := _rows(work, route, kernel)):
            places = {axis.name: Poly.of(f"@{number}") for number, axis in enumerate(axes)}
            key = substituted(route.value, places), *(axis.extent for axis in axes)
            if key not in known:
                known[key] = _routing(route, axes, kernel, buffers)
                done.append(_sort(known[key], work))
                buffers += [
                    Buffer(known[key].order, "a grouped product takes its rows by expert", work.place),
                    Buffer(known[key].starts, "it says where each expert's rows start", work.place),
                ]
            work = RoutedWork(work.axes, work.stores, work.place, known[key]._replace(route=route, axes=axes))
        done.append(work)
        written = {element.tensor.name for element, _ in work.stores}
        known = {key: own for key, own in known.items() if written.isdisjoint(_sources(own.route.value))}
    return done, buffers


def _sources(value: Expr) -> set[str]:
    return {node.tensor.name for node in reads(value)}


def _rows(work: Work, route: Datum, kernel: Kernel) -> tuple[Axis, ...]:
    """The axes that the selected operand lacks, as they lie in the data; or none, if inlining has given it one."""
    keys = free_axes(route.value, work.axes)
    selected = filter(route_of, work.reductions[0].value.operands)
    spans = (free_axes(with_index(each, route), work.axes) for each in selected)
    if (own := next((each for each in spans if {*keys}.isdisjoint(each)), None)) is None:
        return ()
    for node in reads(route.value)[:1]:
        keys = by_stride(keys, node, kernel.typical_sizes[-1])
    return keys + tuple(axis for axis in work.axes if axis not in own + keys)


def _routing(route: Datum, axes: tuple[Axis, ...], kernel: Kernel, buffers: list[Buffer]) -> Routing:
    taken = kernel.parameter_names | {each.tensor.name for each in buffers}
    order = temporary(unused("sorted_rows", taken), I32, (product(axis.extent for axis in axes),))
    starts = temporary(unused("expert_starts", taken), I32, (route.high + 2,))
    return Routing(route, axes, order, starts, _few_rows(route, axes, kernel))


def _few_rows(route: Datum, axes: tuple[Axis, ...], kernel: Kernel) -> int:
    """So few that they mostly have an expert each. One token's choices do, being the axes of fixed extent."""
    if free_axes(route.value, axes) != axes:
        return 0
    experts, fixed = route.high.bounds(kernel.size_bounds)[0] + 1, [axis.extent.constant for axis in axes]
    choices = prod(filter(None, fixed)) if None in fixed else 1
    return max(experts // _EXPERTS_A_ROW, choices if choices <= experts else 1)


def _sort(routing: Routing, user: Work) -> SortWork:
    """Its stores say only what it reads, and how much it writes."""
    strides = dense_strides(tuple(axis.extent for axis in routing.axes))
    row = sum((Poly.of(axis.name) * stride for axis, stride in zip(routing.axes, strides, strict=True)), ZERO)
    order, starts = read(routing.order, [row]), read(routing.starts, [Poly.of(EXPERT)])
    stores = Store(order, routing.route.value), Store(starts, Const(I32, 0))
    return SortWork(routing.axes, stores, user.place, routing)
