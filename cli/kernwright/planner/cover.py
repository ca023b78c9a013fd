"""Chooses the few further plans that keep a step near its best at every size.

Each costs its user compile time, so one is kept only where it gains much.
"""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import NamedTuple

from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Variant

_LEAST_RATIO = 1.06  # What a further plan must gain at some sizes,
_LEAST_GAIN_US = 0.8  # both ways.
_SPARE_PROBES = 2
_NEAR = 1.45  # Sizes within this ratio of some that were probed would get much the same plans,
_FEW = 8  # as would any that are under this.
_POWER = 8  # Of a point's time over its best. So the worst points count most.
_WORST = 1e3


class Offer(NamedTuple):
    point: int  # The one that it is for.
    times: list[float]  # At every point.
    plan: Callable[[], Variant | None]


def times_of(variant: Variant, points: Sequence[Sizes]) -> list[float]:
    return [variant.standing.microseconds(at) if variant.guard.admits(at) else inf for at in points]


def further_plans(
    given: Sequence[Variant],
    points: Sequence[Sizes],
    least: Sequence[float],
    probe: Callable[[int], Iterable[Offer]],
    most: int,
) -> list[Variant]:
    """In the order of the points that they were made for. No plan can beat the `least` time at a point."""
    first = _quickest(times_of(each, points) for each in given)
    best, unprobed, offers = first, list(range(len(points))), list[Offer]()
    for _ in range(most + _SPARE_PROBES):
        if not (hopeful := [n for n in unprobed if _gains(best[n], least[n])]):
            break
        number = max(hopeful, key=lambda n: best[n] / least[n])
        unprobed = [n for n in unprobed if not _is_near(points[n], points[number])]
        offers += (found := list(probe(number)))
        best = _quickest([best, *(each.times for each in found)])
    kept = sorted(_chosen(first, offers, best, most), key=lambda each: each.point)
    return [variant for each in kept if (variant := each.plan())]


def _chosen(first: list[float], offers: list[Offer], best: list[float], most: int) -> list[Offer]:
    """Greedily; then each gives way if another suits the rest better, or if they have left it little to do."""

    def regrets(times: list[float]) -> list[float]:
        return [
            min(time / least, _WORST) ** _POWER if least < inf else 1 for time, least in zip(times, best, strict=True)
        ]

    weighed = [(each, regrets(each.times)) for each in offers if any(map(_gains, first, each.times))]

    def best_beside(others: list[Offer]) -> list[Offer]:
        times = _quickest([first, *(each.times for each in others)])
        now = regrets(times)
        ranked = sorted(weighed, key=lambda pair: sum([a if a < b else b for a, b in zip(now, pair[1], strict=True)]))
        return next(([offer] for offer, _ in ranked if any(map(_gains, times, offer.times))), [])

    kept: list[Offer] = []
    while len(kept) < most and (found := best_beside(kept)):
        kept += found
    for _ in range(len(kept) if len(kept) > 1 else 0):
        kept = kept[1:] + best_beside(kept[1:])
    return kept


def _quickest(lists: Iterable[list[float]]) -> list[float]:
    return list(map(min, zip(*lists, strict=True)))


def _gains(time: float, better: float) -> bool:
    return time > better * _LEAST_RATIO and time > better + _LEAST_GAIN_US


def _is_near(one: Sizes, other: Sizes) -> bool:
    return all(max(one[name], other[name]) <= max(min(one[name], other[name]) * _NEAR, _FEW) for name in one)
