"""Which plan runs along a range of one size, and how near the cost model puts it to the card's limit."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from kernwright.ir.requirements import describe_sizes, first_breach
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Plan
from kernwright.planner.demand import kernel_demand
from kernwright.planner.estimates import estimated_us
from kernwright.tiles import rates

_MOST_ROWS = 21
_LEAST_ROWS = 8
_BAR = 25
_DIP = 0.87  # A size between two rows gets one of its own if its share is under this much of both of theirs.


class Span(NamedTuple):
    name: str
    first: int
    last: int


class _Row(NamedTuple):
    sizes: Sizes
    microseconds: float
    share: float


def points(plan: Plan, sizes: Sizes, span: Span) -> list[Sizes]:
    """The ends, and round values between them at which the kernel can run."""
    name, first, last = span
    powers = [2**power for power in range(last.bit_length()) if first < 2**power < last]
    even = (first + (last - first) * step // _LEAST_ROWS for step in range(_LEAST_ROWS))
    values = powers[:: -(-len(powers) // (_MOST_ROWS - 2))] if len(powers) >= _LEAST_ROWS // 2 else even
    return _runnable(plan, sizes, name, [first, *values, last])


def _runnable(plan: Plan, sizes: Sizes, name: str, values: list[int]) -> list[Sizes]:
    (size,) = (each for each in plan.kernel.sizes if each.name == name)
    found = ({**sizes, name: value} for value in sorted({size.nearest(value) for value in values}))
    return [at for at in found if not first_breach(plan.kernel, at)]


def chart(plan: Plan, sizes: Sizes, span: Span, target: Target) -> Iterator[str]:
    plan, name = plan.on(target), span.name

    def rows_at(found: list[Sizes]) -> list[_Row]:
        timed = ((at, estimated_us(plan, at, target)) for at in found)
        return [_Row(at, time, _limit_us(plan, at, target) / time) for at, time in timed if time]

    rows, dips = rows_at(points(plan, sizes, span)), []
    for below, above in pairwise(rows):  # The size after a round one often starts another wave.
        low, high = below.sizes[name], above.sizes[name]
        inner = rows_at(_runnable(plan, sizes, name, [low + 1, (low + high) // 2 + 1]))
        worst = min((row for row in inner if row.sizes[name] < high), key=lambda row: row.share, default=below)
        dips += [worst] * (worst.share < _DIP * min(below.share, above.share))
    rows += sorted(dips, key=lambda row: row.share)[: _MOST_ROWS - len(rows)]

    others = describe_sizes({key: value for key, value in sizes.items() if key != name})
    yield f"{plan.kernel.name} on {target.name}{f' at {others}' * bool(others)}: estimated for {target.card}, not timed"
    cells = [(name, "tiles", "us", "share of the card's limit")]
    for at, time, share in sorted(rows, key=lambda row: row.sizes[name]):
        cells.append((str(at[name]), _tiles(plan, at), f"{time:,.1f}", f"{share:4.0%} {'#' * round(share * _BAR)}"))
    first, second, third, _ = (max(map(len, column)) for column in zip(*cells, strict=True))
    yield from (f"  {a:>{first}}  {b:<{second}}  {c:>{third}}  {d}".rstrip() for a, b, c, d in cells)


def _limit_us(plan: Plan, sizes: Sizes, target: Target) -> float:
    """The longer of moving the least bytes and of multiplying, at the datasheet's rates."""
    demand = kernel_demand(plan, sizes)
    multiplying = sum(flops / rates.peak_teraflops(mma, target) / 1e6 for mma, flops in demand.products.items())
    return max(demand.bytes / target.gigabytes_per_second / 1e3, multiplying)


def _tiles(plan: Plan, sizes: Sizes) -> str:
    """Those of each different launch."""
    return " + ".join(dict.fromkeys(variant.tile_label for _, variant in plan.launches(sizes)))
