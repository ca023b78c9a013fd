"""Makes `Costs` from what components report, which is cycles and bytes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernwright.ir.expr import Expr, walk
from kernwright.ir.targets import Target
from kernwright.plan.costs import UNHIDDEN, Costs, Limit, call_instructions
from kernwright.tiles import rates

_FETCHING = 0.12
_SPLIT_MARGIN = 1.1  # What split-K must gain to be worth a workspace,
_LARGE_PARTIALS = 0.04  # and as much again where its partial sums are over this share of the step's bytes.


class Grid(NamedTuple):
    """A launch at the sizes that it is planned for."""

    tiles: int  # A cluster takes one at a time. Each share of a split K counts.
    splits: int
    iterations: int  # Of one tile's main loop.
    waves: int  # The tiles of the busiest SM.


def in_microseconds(
    target: Target, startup: float, limits: Sequence[Limit], waste: float = 1, ending: float = 0
) -> Costs:
    """From cycles. `startup` and `ending` come once, the latter when device memory is idle. `waste` scales its time."""
    card, cycle = rates.of(target), 1e-3 / target.gigahertz
    scaled = tuple(Limit(slots, tile * cycle, iteration * cycle) for slots, tile, iteration in limits)
    return Costs(card.launch_us + ending * cycle, startup * cycle, waste / rates.memory_bytes_per_us(target), scaled)


def through_l2(target: Target, tile_bytes: float, iteration_bytes: float) -> Limit:
    """All SMs share it."""
    rate = rates.of(target).l2_bytes * target.sms
    return Limit(1, tile_bytes / rate, iteration_bytes / rate)


def fetching(target: Target, iteration_bytes: float) -> float:
    """The cycles that traffic takes from multiplying, by the power that it draws. So larger tiles win a near tie."""
    return _FETCHING * iteration_bytes / rates.of(target).l2_bytes


def together(cycles: Sequence[float], overlap: float) -> float:
    """Of units that work beside each other, though not perfectly."""
    return overlap * max(cycles) + (1 - overlap) * sum(cycles)


def copy_microseconds(moved_bytes: float, target: Target) -> float:
    """Of a launch that only streams memory."""
    card = rates.of(target)
    return (
        card.launch_us
        + UNHIDDEN * rates.MEMORY_CYCLES * 1e-3 / target.gigahertz
        + moved_bytes / rates.memory_bytes_per_us(target)
    )


def with_reduction(first: float, partial_bytes: int, memory_bytes: int, target: Target) -> float:
    """Split-K's `first` launch and its second."""
    margin = _SPLIT_MARGIN ** (1 + (partial_bytes > _LARGE_PARTIALS * memory_bytes))
    return margin * (first + copy_microseconds(2 * partial_bytes, target))


def arithmetic_instructions(values: Iterable[Expr]) -> int:
    """Roughly, for one element."""
    return call_instructions(walk(*values), for_function=6)
