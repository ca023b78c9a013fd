"""Lets a step that stores each term store what is reduced from those terms too, so that they are read once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations
from math import prod

from kernwright.fusion.marks import marked, products
from kernwright.ir.expr import Axis, reads
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.attention import online
from kernwright.plan.passes import as_passes, largest_read
from kernwright.plan.reductions import has_only_windows
from kernwright.plan.work import Work, by_stride, free_axes, normalise

MOST_PERMUTED = 5  # Axes.
_LEAST_TERMS = 16
_LONG_TERMS = 1024  # So many are moved in vectors whatever their pitch.


def with_results_joined(
    works: list[Work], kernel: Kernel, fits: Callable[[Work], bool], joins_maps: bool
) -> list[Work]:
    """The host is a normalisation, say, and the guest its statistics; or a gradient, and its sums."""
    works = [normalise(work, kernel) if marked(*work.values) else work for work in works]
    for guest in [work for work in works if marked(*work.values)]:
        others = [work for work in works if work is not guest and not products(*work.values)]
        hosts = [work for work in others if marked(*work.values)]
        maps = [work for work in others if not work.reductions and joins_maps and not online(*guest.values)]
        for host in hosts + maps if any(work is guest for work in works) else ():
            ways = (
                _beside_map(normalise(host, kernel), guest, kernel) if host in maps else _with_host(host, guest, kernel)
            )
            if joined := next((work for work in ways if not has_only_windows(work) and fits(work)), None):
                works = [joined if work is host else work for work in works if work is not guest]
                break
    return works


def _placed(host: Work, guest: Work, among: tuple[Axis, ...]) -> Iterator[Work]:
    """Both as one, in each way that some of these axes can stand for the guest's."""
    ways = permutations(among, len(guest.axes)) if len(among) <= MOST_PERMUTED else [among]
    for axes in (each for each in ways if [axis.extent for axis in each] == [axis.extent for axis in guest.axes]):
        indices = {own.name: Poly.of(new.name) for own, new in zip(guest.axes, axes, strict=True)}
        yield replace(host, stores=host.stores + guest.reindexed(axes, partial(Poly.substitute, values=indices)).stores)


def _with_host(host: Work, guest: Work, kernel: Kernel) -> list[Work]:
    """Along the results of one of its own reductions. Those that share the most reductions come first."""

    def count(work: Work) -> int:
        passes = None if online(*work.values) else as_passes(work, kernel)
        return len((passes.work if passes else work).reductions)

    spans = dict.fromkeys(free_axes(node, host.axes) for node in host.reductions)
    spans = {span: None for span in spans if span != host.axes and len(span) == len(guest.axes)}
    ways = [work for span in spans for work in _placed(host, guest, span)]
    return sorted(ways, key=count) if len(ways) > 1 else ways


def _beside_map(host: Work, guest: Work, kernel: Kernel) -> Iterator[Work]:
    """Where the map reads the reductions' largest operand, and the reduce kernel moves it as well as a map."""
    sizes, own = kernel.typical_sizes[-1], reads(*host.values)
    whole = [node for node in (*own, *(element for element, _ in host.stores)) if host.spans(node)]
    is_plain = all(by_stride(host.axes, node, sizes) == host.axes for node in whole)
    is_plain &= not (host.scatters or guest.scatters or any(node.data for node in own))
    is_stencil = len({node.tensor for node in own}) < len(own)
    if not is_plain or is_stencil or len(guest.axes) >= len(host.axes) or has_only_windows(guest):
        return
    for work in _placed(host, guest, host.axes):
        if not (passes := as_passes(work, kernel)) or len(passes.results) != len(guest.axes):
            continue
        largest = largest_read(passes.work.reductions, passes.results + passes.terms, sizes)
        is_shared = largest in reads(*(value for _, value in passes.term_stores))
        terms = prod(axis.extent.evaluate(sizes) for axis in passes.terms)
        is_aligned = all(host.axes[-1].extent.evaluate(sizes) * n.dtype.bytes % VECTOR_BYTES == 0 for n in whole)
        if is_shared and passes.stores_beside and terms >= (_LEAST_TERMS if is_aligned else _LONG_TERMS):
            yield work
