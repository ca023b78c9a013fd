"""The sizes at which a plan is checked: its edges, its ring's wrap-around and each of its variants."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from kernwright.checking.branches import largest_tested_index
from kernwright.checking.effort import with_light_blocks
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.checking.switches import Switches
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.ir.requirements import describe_sizes, first_breach
from kernwright.ir.tensor import VECTOR_BYTES, Sizes
from kernwright.plan.steps import Plan, Step, Variant

_MOST_SEATS = 4
_MOST_SHARES = 64  # With more, a split sum in which each has a tile is too long to run whole.


@dataclass(frozen=True)
class Case:
    sizes: Sizes
    purpose: str = field(compare=False)
    thorough: bool = field(default=False, compare=False)  # Whether random data follows the exact data.
    has_specials: bool = field(default=False, compare=False)  # Whether NaN, infinities and zero scalars do too.
    has_edges: bool = field(default=False, compare=False)  # Whether limits, constants and large rows do.
    pointers_aligned: bool = True  # If not, each pointer is aligned only as the spec demands.
    has_workspace: bool = True  # If not, it is null.
    aliased: bool = False  # Whether outputs share pointers with inputs wherever they may.
    is_asked: bool = False  # Whether the user gave the sizes, so that no other case can stand for it.
    is_reduced: bool = False  # Whether the kernel was shrunk so as to be run whole.
    is_reachable: bool = True  # If not, this stands for a variant that no case runs, and is reported as skipped.
    supplied: Supplied = field(default=NOTHING, compare=False)  # The user's own arrays, for some inputs.

    def __str__(self) -> str:
        return f"{describe_sizes(self.sizes)} ({self.purpose})" if self.sizes else self.purpose

    def view(self, plan: Plan) -> Plan:
        """With only the variants that this case leaves the launcher."""
        return plan if self.has_workspace else plan.without_workspace()

    def launches(self, plan: Plan) -> list[tuple[Step, Variant]]:
        return self.view(plan).launches(self.sizes, self.pointers_aligned)


def typical_cases(kernel: Kernel) -> list[Case]:
    return [Case(sizes, "typical" if sizes else "as declared", thorough=True) for sizes in kernel.typical_sizes]


def placements(plan: Plan, sizes: Sizes) -> Iterator[Case]:
    """The other places that the spec allows the arguments."""
    if any(tensor.align < VECTOR_BYTES for tensor in plan.kernel.tensors):
        yield Case(sizes, "least aligned pointers", thorough=True, pointers_aligned=False)
    if any(not output.is_input for _, output in plan.may_alias):
        yield Case(sizes, "output over input", aliased=True)


def past_tested_index(kernel: Kernel, small: Sizes) -> Iterator[Case]:
    """Where a condition such as `i < 5000` holds throughout the typical sizes."""
    bound = largest_tested_index(kernel)
    for size in (size for size in kernel.sizes if bound and max(size.typical) <= bound + 1):
        if not first_breach(kernel, sizes := {**small, size.name: size.nearest(bound + 2)}):
            yield Case(sizes, f"{size.name}: past {bound}", thorough=True)


def cases(plan: Plan) -> list[Case]:
    kernel, found = plan.kernel, typical_cases(plan.kernel)
    small, far = found[0].sizes, set[tuple[str, int]]()
    for step in reversed(plan.steps):
        switches = Switches(kernel, step)
        for variant in reversed(step.variants):
            own = list(_Edges(plan, step, variant, switches.seats(variant)).cases())
            small = own[0].sizes if own else small
            is_far = variant.standing.serves_largest or variant is switches.furthest
            found += [*own, *(_past_int32(plan, small, far) if is_far else ())]
        found += [Case(sizes, purpose) for sizes, purpose in switches.sides()]
    found += [Case({**small, size.name: size.min}, "least") for size in kernel.sizes]
    found += [*placements(plan, small), *past_tested_index(kernel, small)]
    found += _without_workspace(plan, found)
    distinct: list[Case] = []
    for case in found:
        if case not in distinct and not first_breach(kernel, case.sizes):
            distinct.append(case)
    reached = _reached(plan, distinct)
    return distinct + [
        Case(found[0].sizes, f"{variant.name} variant", is_reachable=False)
        for step in plan.steps
        for variant in step.variants
        if reached and id(variant) not in reached
    ]


def _reached(plan: Plan, found: list[Case]) -> set[int]:
    runnable = (case for case in found if not first_breach(plan.kernel, case.sizes))
    return {id(variant) for case in runnable for _, variant in case.launches(plan)}


def _without_workspace(plan: Plan, found: list[Case]) -> list[Case]:
    """Where it only buys speed: the cases of each variant that runs for want of one, and a size that would use it."""
    wanting = [case for case in found if case.thorough]
    wanting = [case for case in wanting if plan.buffers or any(each.scratch for _, each in case.launches(plan))]
    if not (wanting and plan.can_go_without_workspace):
        return []
    lean, reached, own = plan.without_workspace(), _reached(plan, found), [] if plan.lean_steps else wanting[-1:]
    for step in lean.steps:
        for variant in (each for each in step.variants if id(each) not in reached):
            own += _Edges(lean, step, variant, Switches(plan.kernel, step).seats(variant)).cases()
    return [replace(case, purpose=f"{case.purpose}, no workspace", has_workspace=False) for case in own]


def _least(extent: Poly, name: str, sizes: Sizes, target: int) -> int:
    """The least value of one size at which `extent` reaches `target`."""
    return 1 + bisect_left(range(1, 2**41), target, key=lambda value: extent.evaluate({**sizes, name: value}))


def _past_int32(plan: Plan, small: Sizes, seen: set[tuple[str, int]]) -> Iterator[Case]:
    """Sizes like `small` at which offsets overflow an int: in the first output, and in tensors that it cannot grow.

    `seen` has each variant with the sizes that have been grown for it. Cases that would add nothing are left out.
    """
    grown: set[str] = set()
    for tensor in (plan.kernel.outputs[0], *plan.kernel.tensors):
        last = tensor.span - 1
        for size in (size for size in plan.kernel.sizes if size.name in last.names and grown.isdisjoint(last.names)):
            unit, value = VECTOR_BYTES * size.multiple_of, _least(last, size.name, small, 2**31 + 2**16)
            value = min(value + unit, size.max)
            sizes = {**small, size.name: value - (value - small[size.name]) % unit}  # Selects the same variant.
            if last.evaluate(sizes) * tensor.dtype.bytes >= 2**31 and not first_breach(plan.kernel, sizes):
                grown.add(size.name)
                case = Case(with_light_blocks(plan, sizes), "offsets past 2^31")
                if own := {(size.name, id(variant)) for _, variant in case.launches(plan)} - seen:
                    seen |= own
                    yield case


class _Edges:
    """Finds sizes that select one variant and put its groups' extents near chosen values.

    One that is chosen by cost may lose at all small sizes. Then it is run near one of its `seats`.
    """

    def __init__(self, plan: Plan, step: Step, variant: Variant, seats: list[Sizes]) -> None:
        self._seats = [dict(each) for each in seats[:_MOST_SEATS]]
        self._kernel = plan.kernel
        self._step = step
        self._variant = variant
        sides = (side for part in variant.parts or [variant] for side in (*part.tiling.sides, part.tiling.reduced))
        self._sides = [side for side in dict.fromkeys((*sides, *variant.further_terms)) if side]
        moving = frozenset().union(*(side.group.extent.names for side in self._sides))
        self._moving = [size for size in plan.kernel.sizes if size.name in moving]
        tested = frozenset().union(*(value.names for each in step.variants for value in each.guard.multiples))
        self._adjustable = [
            size for size in plan.kernel.sizes if size.name in moving | tested.difference(variant.guard.values)
        ]

    @cached_property
    def _base(self) -> dict[str, int]:
        """Small sizes at which every group has a whole tile and a part of one."""
        sizes = self._kernel.typical_sizes[-1] | {size.name: max(size.min, 3) for size in self._moving}
        sizes |= self._variant.guard.values
        for side in self._sides:
            least = side.span * (3 if side.group.is_sorted else 1) + 1  # Three experts, of about a tile each.
            for name in sorted(side.group.extent.names)[-1:]:
                sizes[name] = max(sizes[name] * (side.span > 1), _least(side.group.extent, name, sizes, least))
        return sizes

    def cases(self) -> Iterator[Case]:
        label = f"{self._variant.name} variant" if len(self._step.variants) > 1 else "ragged"
        starts = (self._base, self._within_limits(self._base), *self._past_caps(self._base), *self._ragged_seats())
        yield from self._settled(starts, label, thorough=True)
        for side in self._sides:
            targets = {1: "one", side.tile - 1: "tile - 1", side.tile: "one tile", side.tile + 1: "tile + 1"}
            is_long = side.iterations > 1 and not side.least_blocks
            if side == self._variant.ring_side and (is_long or side == self._variant.tiling.reduced):
                targets |= {
                    iterations * side.tile: f"{iterations} iterations"
                    for iterations in range(2, self._variant.stages + 2)
                }
            if not self._variant.tiling.reduced and side.span > 1:  # One has two neighbours, and one is almost full.
                targets[3 * side.span - 1] = "three blocks - 1"
            if side == self._variant.tiling.reduced and self._variant.after:
                shares = self._variant.tiling.sides[0].blocks.evaluate(self._kernel.typical_sizes[-1])
                targets |= {shares * side.tile + 1: "a tile for each share + 1"} if shares <= _MOST_SHARES else {}
            if side.group.is_sorted:  # It is the data that fill its tiles.
                targets = {}
            if side.halo:
                targets[side.span + side.halo - 2] = "within the halo"
            # All of a tier swizzle alike.
            is_swizzled = self._variant.tiling.swizzle > 1 and self._variant.standing.serves_largest
            if is_swizzled and side == self._variant.tiling.sides[-2]:
                targets[(self._variant.tiling.swizzle + 1) * side.span + 1] = "two swizzle groups"
            if side.least_blocks:  # Only a launch that fills the chip has blocks of several tiles.
                beside = max(side.beside.evaluate(self._base), 1)
                for count in {2, min(self._variant.stages + 1, side.iterations)}:
                    targets[-(-count * side.least_blocks // beside) * side.tile + 1] = f"{count} tiles a block"
            for target, purpose in targets.items():
                for name in sorted(side.group.extent.names):
                    sizes = self._base | {name: _least(side.group.extent, name, self._base, target)}
                    seated = (at | {name: _least(side.group.extent, name, at, target)} for at in self._seats[:1])
                    starts = (sizes, self._within_limits(sizes), *seated)
                    yield from self._settled(starts, f"{side.group}: {purpose}", down=name * purpose.endswith("- 1"))

    def _ragged_seats(self) -> Iterator[dict[str, int]]:
        """Each with all of its other sizes small, if that can be; and then as it is."""
        typical = self._kernel.typical_sizes[-1]
        for seat in self._seats:
            yield self._base | {name: value for name, value in seat.items() if value != typical[name]}
        yield from self._seats

    def _settled(
        self, starts: Iterable[dict[str, int]], purpose: str, thorough: bool = False, down: str = ""
    ) -> Iterator[Case]:
        """The nearest sizes to one of `starts` that select the variant, if any do. The size `down` is rounded down."""
        for start in starts:
            for unit, extra in ((1, 0), (2, 0), (4, 0), (8, 0), (16, 0), (2, 1), (2, -1)):
                moved = dict(start)
                for size in self._adjustable:
                    value, step = start[size.name], unit * size.multiple_of
                    value += -(value % step) if size.name == down and value > step else -value % step
                    moved[size.name] = min(max(value + extra * size.multiple_of, size.min), size.max)
                if self._step.variant_at(moved) is self._variant and not first_breach(self._kernel, moved):
                    yield Case(moved, purpose, thorough)
                    return

    def _past_caps(self, sizes: dict[str, int]) -> Iterator[dict[str, int]]:
        """Sizes too large for each variant that has a cap."""
        sizes = self._within_limits(sizes)
        for value, cap in (each for variant in self._step.variants for each in variant.guard.caps.items()):
            yield from (sizes | {name: _least(value, name, sizes, cap + 1)} for name in sorted(value.names))

    def _within_limits(self, sizes: dict[str, int]) -> dict[str, int]:
        """Where several typical values have a plan each, moves sizes into the range that this one serves."""
        moved = dict(sizes)
        for size in self._kernel.sizes:
            top = self._variant.guard.limits.get(size.name, size.max)
            limits = (each.guard.limits.get(size.name, top) for each in self._step.variants)
            floor = max((limit for limit in limits if limit < top), default=-1)
            lift = floor + -floor % 256 if sizes[size.name] <= floor else 0  # Keeps the remainder in any tile.
            moved[size.name] = min(sizes[size.name] + lift, top)
        return moved
