"""Finds which pin Hopper's kernel cannot obey, and the nearest value that it can."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from kernwright.errors import SpecError
from kernwright.ir.kernel import Pin
from kernwright.plan.request import Request

_RULES = {
    "cluster": "one or two blocks share their loads, along m or along n",
    "stages": "its pipeline has at least 2, and fits in 227 KiB beside the epilogue's buffers",
    "warps": "8 cooperate on 128 or 256 rows, or 4 ping-pong on 64 or 128 if the accumulators fit in registers",
    "tile": "of m and n, one is a multiple of 64 and the other of 16, k is 128 bytes, and the accumulators fit",
}
_MOST_TRIED = 40


def refusal(request: Request, k: int, can_obey: Callable[[Request], bool]) -> SpecError | None:
    """None if changing no one pin would do. `k` is that of every tile."""
    for key in (key for key in _RULES if key in request.pins):
        others = {name: pin for name, pin in request.pins.items() if name != key}
        if can_obey(replace(request, pins=others)):
            for value in _nearest(key, request.pinned(key), k):
                if can_obey(replace(request, pins=others | {key: Pin(value, request.pins[key].place)})):
                    return request.refuse(key, f"in Hopper's kernel, {_RULES[key]}", value)
    return None


def _nearest(key: str, pinned: Any, k: int) -> Iterator[Any]:
    if key == "cluster":
        pairs = [[2, 1], [1, 2]][:: 1 if pinned[0] >= pinned[-1] else -1] if isinstance(pinned, list) else []
        yield from [*pairs, 2, 1]
        return
    if key != "tile":
        values = {"warps": (4, 8), "stages": range(2, 24)}[key]
        yield from sorted(values, key=lambda value: abs(value - pinned))
        return
    sides = product((8, *range(16, 257, 16)), range(16, 257, 16))
    ranked = sorted(sides, key=lambda pair: sum(abs(side / wish - 1) for side, wish in zip(pair, pinned, strict=False)))
    yield from ([rows, columns, k] for rows, columns in ranked[:_MOST_TRIED])
