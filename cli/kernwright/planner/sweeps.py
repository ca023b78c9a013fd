"""Sizes that stand for each launch-time size's whole range. The planner and the checker both visit them."""

from collections.abc import Collection, Iterable, Iterator
from math import lcm

from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.ir.requirements import requirements
from kernwright.ir.tensor import Size, Sizes
from kernwright.plan.guards import Guard

_LEAST_TOP = 16384  # A sweep goes this far, or to so many times the typical value,
_MOST_GROWTH = 1024
_MOST_BYTES = 2**28  # unless the step then moves more than this, and more than at its typical sizes.


def sweeps(kernel: Kernel, typical: Sizes, guard: Guard, memory_bytes: Poly) -> list[list[Sizes]]:
    """One along each size, with the rest typical; and one along all at once. All have the alignment of `guard`."""
    needs = requirements(kernel)
    sizes = [size for size in kernel.sizes if size.name in memory_bytes.names and size.name not in guard.values]
    most_bytes = max(_MOST_BYTES, memory_bytes.evaluate(typical))

    def sweep(moving: Collection[Size]) -> Iterator[Sizes]:
        longest = max(typical[size.name] for size in moving)
        for value in _values(max(_LEAST_TOP, _MOST_GROWTH * longest), is_fine=len(sizes) == 1):
            own = {s.name: _near(s, value * typical[s.name] // max(longest, 1), typical[s.name], guard) for s in moving}
            at = {**typical, **own}
            if all(size.min <= at[size.name] <= size.max for size in moving) and all(n.holds(at) for n in needs):
                yield at
            if memory_bytes.evaluate(at) > most_bytes:
                return

    lines: list[Collection[Size]] = [[size] for size in sizes]
    return [_distinct(sweep(moving)) for moving in lines + [sizes] * (len(sizes) > 1)]


def between(kernel: Kernel, below: Sizes, above: Sizes, guard: Guard) -> Sizes | None:
    """Sizes half way, with the same alignment; or None if those two are neighbours."""
    middle = {}
    for size in kernel.sizes:
        low, high, unit = below[size.name], above[size.name], _unit(size, guard)
        middle[size.name] = low + (high - low) // unit // 2 * unit
    return None if middle == below else middle


def _distinct(points: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(each.values()): each for each in points}.values())


def _values(top: int, is_fine: bool) -> Iterator[int]:
    """Odd ones, so that a plan made for one assumes no multiple. They just fill tiles, or just fail to."""
    yield 1
    for power in range(2, top.bit_length() + 1):
        steps = 0 if not is_fine or not 3 <= power < 12 else 2 if power < 9 else 4
        yield 2**power - 1
        yield from (2**power + 2**power * step // steps + 1 for step in range(steps))


def _near(size: Size, value: int, typical: int, guard: Guard) -> int:
    """The next value up that has the typical one's remainders."""
    value = max(value, 1)
    return value + (typical - value) % _unit(size, guard)


def _unit(size: Size, guard: Guard) -> int:
    return lcm(size.multiple_of, *(number for poly, number in guard.multiples.items() if size.name in poly.names))
