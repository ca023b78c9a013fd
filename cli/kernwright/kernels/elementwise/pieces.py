"""Cuts a map's lines where it changes from one form to another, as a concatenation does."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from kernwright.ir.expr import Call, Const, Expr, Position, rewrite, walk
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Sizes
from kernwright.plan.tiling import Group, flatten

_MOST_PIECES = 4  # Each has code of its own.


class Columns(NamedTuple):
    start: int
    stop: int
    values: tuple[Expr, ...]


def by_columns(values: Sequence[Expr], groups: Sequence[Group], typical: Sizes) -> list[Columns]:
    """With each `where` settled that the column alone decides. A line whose length is not fixed is one piece."""
    elements = groups[-1]
    width, column = int(elements.extent.evaluate(typical)), Poly.of(elements.symbol)
    margins: dict[Expr, Poly] = {}
    for node in walk(*values, into_data=False):
        match node:
            case Call(_, ">=", (Position(_, margin), Const(_, 0))) if not margin.data:
                margins[node] = flatten(margin, groups)
    # Where each test comes to hold, or ceases to.
    starts = {test: (column - margin).constant for test, margin in margins.items()}
    stops = {test: (column + margin + 1).constant for test, margin in margins.items()}
    cuts = sorted({cut for cut in (*starts.values(), *stops.values()) if cut is not None and 0 < cut < width})
    if not elements.extent.constant or not 0 < len(cuts) < _MOST_PIECES:
        return [Columns(0, width, tuple(values))]

    def at(place: int) -> tuple[Expr, ...]:
        known = {test: place >= start for test, start in starts.items() if start is not None}
        known |= {test: place < stop for test, stop in stops.items() if stop is not None}

        def settled(node: Expr) -> Expr:
            match node:
                case Call(_, "and", (a, b)) if a in known or b in known:
                    test, other = (a, b) if a in known else (b, a)
                    return other if known[test] else test
                case Call(_, "where", (test, a, b)) if test in known:
                    return a if known[test] else b
            return node

        return tuple(rewrite(value, settled, into_data=False) for value in values)

    return [Columns(start, stop, at(start)) for start, stop in pairwise([0, *cuts, width])]
