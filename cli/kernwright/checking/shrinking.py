"""Shrinks a kernel's fixed extents, keeping their remainders, until its schedule can be run whole."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf

from kernwright.checking.cases import Case
from kernwright.checking.effort import UNSAMPLED_EFFORT, launches_effort, loops_effort, runs_whole_only
from kernwright.checking.loop_reference import reference_effort
from kernwright.errors import SpecError
from kernwright.ir.expr import Axis, Expr, Read, Reduce, read, rewrite
from kernwright.ir.kernel import Kernel, Pin, Schedule, Statement
from kernwright.ir.loops import Loop, Node, Whole
from kernwright.ir.poly import Atom, Factor, Poly, apply
from kernwright.ir.regions import sets_all_of, unwritten_reads
from kernwright.ir.requirements import first_breach
from kernwright.ir.targets import Target, planned_for
from kernwright.ir.tensor import Sizes, Tensor, dense_strides
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.kernels.loops.variant import LoopVariant
from kernwright.plan.steps import Plan
from kernwright.planner.kernels import plan_kernel

_ENOUGH_BLOCKS = 32  # With more than this, a kernel that is already small enough shrinks further,
_SLIGHT_EFFORT = 0.25  # until it costs no more than this.
_NEAR = 8  # In loops, a number this close to a multiple of an extent shrinks with it.

Change = Callable[[Poly], Poly]


def shrunk(plan: Plan, sizes: Sizes, chip: Target) -> tuple[Plan, Case] | None:
    """The same schedule for this chip on a smaller kernel, if one can be found. `sizes` are the launch-time ones."""
    kernel = replace(plan.kernel, targets=(planned_for(chip, plan.own_targets) or plan.kernel.targets[0],))
    shrink = _shrunk_loops if runs_whole_only(plan) else _shrunk_steps
    if not (found := shrink(plan.on(chip), kernel, sizes, chip)):
        return None
    twin, sizes = found
    shapes = ", ".join(f"{tensor.name}: {tensor}" for tensor in twin.kernel.outputs)
    return twin, Case(sizes, f"reduced to {shapes}", thorough=True, is_reduced=True)


def _shrunk_steps(plan: Plan, kernel: Kernel, sizes: Sizes, chip: Target) -> tuple[Plan, Sizes] | None:
    if len(plan.steps) == 1:  # Pins apply to all of a kernel's steps, so only such a one can be held to its plan.
        pins = {key: Pin(value, kernel.place) for key, value in plan.steps[0].variant_at(sizes).pins.items()}
        kernel = replace(kernel, schedules=(Schedule(pins, {}),))
    found = None
    for unit in (512, 256, 128, 64, 32, 16, 8, 4, 2):
        extents = {axis.extent.constant or 0 for statement in kernel.statements for axis in statement.all_axes}
        for extent in sorted((each for each in extents if each >= 2 * unit), reverse=True):
            smaller = _Resizing(partial(_if_equal, extent, _shorter(extent, unit)), lambda same: same).kernel(kernel)
            if not first_breach(smaller, sizes) and _has_same_parts(smaller, kernel):
                kernel = smaller
        with suppress(SpecError):  # A pin may not suit the smaller shape.
            twin = plan_kernel(kernel)
            blocks = sum(variant.tiling.blocks.evaluate(sizes) for _, variant in twin.on(chip).launches(sizes))
            if found and blocks < _ENOUGH_BLOCKS:
                break
            if (effort := launches_effort(twin.on(chip), sizes)) <= UNSAMPLED_EFFORT:
                found = twin, sizes
            if effort <= _SLIGHT_EFFORT:
                break
    return found


def _has_same_parts(smaller: Kernel, kernel: Kernel) -> bool:
    """Whether parts of a tensor still meet, although their offsets do not shrink."""
    pairs = zip(smaller.partly_written, kernel.partly_written, strict=True)
    are_alike = all(sets_all_of(smaller, new) == sets_all_of(kernel, old) for new, old in pairs)
    return are_alike and not any(unwritten_reads(smaller))


def _if_equal(old: int, new: int, extent: Poly) -> Poly:
    return Poly.of(new) if extent.constant == old else extent


def _shrunk_loops(plan: Plan, kernel: Kernel, sizes: Sizes, chip: Target) -> tuple[Plan, Sizes] | None:
    """Launch-time sizes shrink too."""
    assert isinstance(plan, LoopPlan)
    with_tree = _with_tree(plan, kernel, sizes)
    for unit in (256, 128, 64, 32, 16, 8, 4):
        sizes = {size.name: size.nearest(_shorter(sizes[size.name], unit)) for size in kernel.sizes}
        change = _Numbers(kernel, unit).in_poly
        smaller = _Resizing(change, change).kernel(kernel)
        if (
            first_breach(smaller, sizes)
            or not _has_same_parts(smaller, kernel)
            or (smaller.program and reference_effort(smaller, sizes, UNSAMPLED_EFFORT) == inf)
        ):
            continue
        for schedules in (with_tree, kernel.schedules):
            with suppress(SpecError):  # A pin may not suit the smaller shape.
                if loops_effort((twin := plan_kernel(replace(smaller, schedules=schedules))).on(chip), sizes) < inf:
                    return twin, sizes
                break
    return None


def _with_tree(plan: LoopPlan, kernel: Kernel, sizes: Sizes) -> tuple[Schedule, ...]:
    """The kernel's pins, with the plan's own tree in place of those that shape one."""
    if not any(isinstance(variant, LoopVariant) for _, variant in plan.all_launches):
        return kernel.schedules
    pins = kernel.pins_at(kernel.typical_sizes[-1], kernel.targets[0])
    kept = {key: pin for key, pin in pins.items() if key != "order" and not isinstance(pin.value, dict)}
    return (Schedule(kept | {"tree": Pin(plan.tree_at(sizes), kernel.place)}, {}),)


def _shorter(extent: int, unit: int) -> int:
    return unit + extent % unit if extent >= 2 * unit else extent


class _Numbers:
    """Fixed sizes are folded into numbers, so each number follows the extent that it is nearest to a multiple of."""

    def __init__(self, kernel: Kernel, unit: int) -> None:
        self._unit = unit
        extents = [extent for tensor in kernel.tensors for extent in tensor.shape]
        statements = kernel.program.statements.values() if kernel.program else ()
        stops = [loop.stop for each in statements for loop in each.loops]
        self._extents: list[int] = []
        for value in sorted({each.constant or 0 for each in (*stops, *extents)}):
            if value >= 2 * unit and self._number(value) == value:
                self._extents.append(value)

    def _number(self, value: int) -> int:
        for extent in reversed(self._extents):
            times = round(value / extent)
            if 0 < abs(times) <= 2 and abs(value - times * extent) <= _NEAR:
                return value - times * (extent - _shorter(extent, self._unit))
        return value

    def in_poly(self, value: Poly) -> Poly:
        def inside(factor: Factor) -> Poly:
            if isinstance(factor, Atom):
                return apply(factor.operator, self.in_poly(factor.left), self.in_poly(factor.right))
            return Poly.of(factor)

        return Poly.from_terms((m, c if m else self._number(c)) for m, c in value.terms).map_factors(inside)


class _Resizing:
    """Passes each extent and loop bound of a kernel through one change, and each subscript through another."""

    def __init__(self, extent: Change, subscript: Change) -> None:
        self._extent = extent
        self._subscript = subscript

    def kernel(self, kernel: Kernel) -> Kernel:
        return replace(
            kernel,
            arguments=tuple(self._tensor(each) if isinstance(each, Tensor) else each for each in kernel.arguments),
            statements=tuple(map(self._statement, kernel.statements)),
            program=kernel.program and replace(kernel.program, body=tuple(self._nodes(kernel.program.body))),
        )

    def _tensor(self, tensor: Tensor) -> Tensor:
        shape = tuple(map(self._extent, tensor.shape))
        return replace(tensor, shape=shape, strides=dense_strides(shape) if tensor.is_dense else tensor.strides)

    def _axes(self, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(Axis(name, self._extent(extent)) for name, extent in axes)

    def _element(self, element: Read) -> Read:
        return read(self._tensor(element.tensor), map(self._subscript, element.subscripts))

    def _value(self, value: Expr) -> Expr:
        def change(node: Expr) -> Expr:
            if isinstance(node, Reduce):
                return node.over(self._axes(node.axes))
            return self._element(node) if isinstance(node, Read) else node

        return rewrite(value, change)

    def _statement(self, old: Statement) -> Statement:
        return replace(old.with_computed(self._value), target=self._tensor(old.target), axes=self._axes(old.axes))

    def _nodes(self, body: tuple[Node, ...]) -> Iterator[Node]:
        for node in body:
            if isinstance(node, Loop):
                start, stop = self._extent(node.start), self._extent(node.stop)
                yield replace(node, start=start, stop=stop, body=tuple(self._nodes(node.body)))
            else:
                node = replace(node, stores=tuple((self._element(e), self._value(value)) for e, value in node.stores))
                yield replace(node, axes=self._axes(node.axes)) if isinstance(node, Whole) else node
