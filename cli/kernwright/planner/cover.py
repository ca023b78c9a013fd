"""Chooses the few further plans that keep a step near its best at every size.

Each costs its user compile time, so one is kept only where it gains much.
"""

from collections.abc import Callable, Sequence
from math import inf, log

from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Variant

_LEAST_RATIO = 1.12  # What a further plan must gain at some sizes,
_LEAST_GAIN_US = 1.0  # both ways.
_MOST_PLANS = 4
_MOST_TRIED = 7
_NEAR = 1.9  # Sizes within this ratio of some that were planned for would get much the same plan.


def further_plans(
    given: Sequence[Variant], points: Sequence[Sizes], least: Sequence[float], plan: Callable[[Sizes], Variant | None]
) -> list[Variant]:
    """In the order of the points that they were made for. No plan can beat the `least` time at a point."""

    def times(variant: Variant) -> list[float]:
        return [variant.standing.microseconds(at) if variant.guard.admits(at) else inf for at in points]

    first = [min(own) for own in zip(*map(times, given), strict=True)]
    best, untried, tried = first, set(range(len(points))), []
    for _ in range(_MOST_TRIED):
        if not (hopeful := [n for n in sorted(untried) if _gains(best[n], least[n])]):
            break
        number = max(hopeful, key=lambda n: best[n] / least[n])
        untried -= {n for n in untried if _is_near(points[n], points[number])}
        if variant := plan(points[number]):
            tried.append((number, variant, own := times(variant)))
            best = list(map(min, best, own))

    kept: list[tuple[int, Variant, list[float]]] = []
    best = first
    while len(kept) < _MOST_PLANS and (useful := [each for each in tried if any(map(_gains, best, each[2]))]):
        kept.append(min(useful, key=lambda each: _total(list(map(min, best, each[2])))))
        best = list(map(min, best, kept[-1][2]))
    for each in list(kept):  # Later ones may have left it little to do.
        without = [min(own) for own in zip(first, *(other[2] for other in kept if other is not each), strict=True)]
        kept = kept if any(map(_gains, without, each[2])) else [other for other in kept if other is not each]
    return [variant for _, variant, _ in sorted(kept, key=lambda each: each[0])]


def _gains(time: float, better: float) -> bool:
    return time > max(better * _LEAST_RATIO, better + _LEAST_GAIN_US)


def _total(times: list[float]) -> float:
    """Ranks by the geometric mean."""
    return sum(log(min(time, 1e12)) for time in times)


def _is_near(one: Sizes, other: Sizes) -> bool:
    return all(one[name] <= other[name] * _NEAR and other[name] <= one[name] * _NEAR for name in one)
