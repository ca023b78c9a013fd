"""Joins steps that are stencils of one another's results into chains."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from kernwright.ir.expr import Axis, Position, Read, bare, reads, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.ir.tensor import Tensor
from kernwright.kernels.stencil import taps
from kernwright.kernels.stencil.taps import Source
from kernwright.plan.chains import ChainWork
from kernwright.plan.edges import with_edges, without_edges
from kernwright.plan.reductions import MARK, has_only_windows
from kernwright.plan.unrolling import unrolled
from kernwright.plan.work import Work, free_axes
from kernwright.plan.workspace import Buffer

_MOST_REACH = 32  # Of one stencil, along any axis.


class Link(NamedTuple):
    """One stencil of a chain, and those of its reads that come from tiles in shared memory."""

    work: Work
    sources: list[Source]

    @property
    def others(self) -> list[Read]:
        staged = {tap for source in self.sources for tap in source.taps}
        return [node for node in reads(*self.work.values) if node not in staged]

    @property
    def tensors(self) -> set[Tensor]:
        """Those of the tiles that it reads, and those that it stores."""
        return {source.tensor for source in self.sources} | {element.tensor for element, _ in self.work.stores}

    def reach(self, axis: Axis) -> int:
        return max((abs(end) for source in self.sources for end in source.ends(axis)), default=0)


def links_of(works: Sequence[Work], kernel: Kernel) -> list[Link]:
    """These have the last one's indices."""
    return [Link(work, _sources(work, works[-1].axes, kernel)) for work in works]


def _sources(work: Work, axes: tuple[Axis, ...], kernel: Kernel) -> list[Source]:
    ranges, found = work.ranges(kernel), dict[tuple[Tensor, tuple[taps.Slide, ...]], tuple[Read, ...]]()
    for node in (each for each in reads(*work.values) if not (each.data or each.tensor.is_packed)):
        slides, tensor = taps.slides_of(node, axes) or (), node.tensor
        moving = [each for each in slides if each.name]
        is_in_step = moving == [taps.Slide(axis.name, 1, ZERO) for axis in axes]
        fixed = [(each.base, extent) for each, extent in zip(slides, tensor.shape, strict=False) if not each.name]
        if is_in_step and all(ranges.stays_below(*each) for each in fixed):
            alone = Source(tensor, slides, (node,))
            if all(abs(alone.shift(node, axis)) <= _MOST_REACH for axis in axes):
                found[tensor, slides] = (*found.get((tensor, slides), ()), node)
    return [Source(*key, own) for key, own in found.items()]


def tiled_axes(links: Sequence[Link]) -> tuple[Axis, ...]:
    """The contiguous axis, and the others along which a tile has a halo or may pass an edge; or else the next."""
    *outer, element = links[-1].work.axes

    def has_edge(link: Link, source: Source, axis: Axis) -> bool:
        is_shorter = source.tensor.shape[source.dimension(axis)] != dict(link.work.axes)[axis.name]
        return source.ends(axis) != (0, 0) or (source.tensor.outside is not None and is_shorter)

    haloed = [axis for axis in outer if any(has_edge(link, each, axis) for link in links for each in link.sources)]
    return *(haloed or outer[-1:]), element


def chained(works: list[Work], buffers: list[Buffer], kernel: Kernel) -> tuple[list[Work], list[Buffer]]:
    """With each stencil joined by those before it whose results nothing else needs."""
    done, pending, temporaries = list[Work](), list(works), {buffer.tensor for buffer in buffers}
    while pending:
        members = [step := pending.pop()]
        for earlier in reversed(pending if _is_plain(step) else []):
            others = [work for work in (*pending, *done) if work is not earlier]
            tensor = earlier.stores[0].element.tensor
            is_own = len(earlier.stores) == 1 and tensor in temporaries and not _read_by(others, tensor)
            if is_own and _read_by(members, tensor) and (chain := _chain([earlier, *members], works, kernel)):
                members, step, pending = [earlier, *members], chain, [each for each in pending if each is not earlier]
                buffers = [buffer for buffer in buffers if buffer.tensor != tensor]
        done.insert(0, step)
    return done, buffers


def _read_by(works: Sequence[Work], tensor: Tensor) -> bool:
    return any(node.tensor.name == tensor.name for work in works for node in work.all_reads)


def _is_plain(work: Work) -> bool:
    """Whether it has only windows, and stores rows."""
    are_windows = has_only_windows(work) and all(MARK in axis.name for node in work.reductions for axis in node.axes)
    if type(work) is not Work or not (work.axes and are_windows) or work.scatters:
        return False
    elements = [element for element, _ in work.stores]
    return all(each.offset.stride(work.axes[-1].name) == ONE and not each.tensor.is_packed for each in elements)


def _chain(members: list[Work], works: list[Work], kernel: Kernel) -> ChainWork | None:
    """None unless one launch can compute them, in place of the last."""
    axes = members[-1].axes
    if not all(_is_plain(work) and len(work.axes) == len(axes) for work in members):
        return None
    links = links_of([_written_out(work, axes, kernel) for work in members], kernel)
    *earlier, last = links
    tiled = tiled_axes(links)
    written = {each.tensor.name for work in works[works.index(members[0]) :] for each, _ in work.stores}
    written -= {link.work.stores[0].element.tensor.name for link in earlier}
    needs_old = any(node.tensor.name in written for link in earlier for node in reads(*link.work.values))
    stored = {element.tensor.name: element for element, _ in last.work.stores}
    needs_old |= any(stored.get(node.tensor.name, node) != node for node in reads(*last.work.values))
    if needs_old or len(tiled) > 3 or not all(_stays_on_chip(each, links, tiled) for each in earlier):
        return None
    if len(stored) < len(last.work.stores) or not earlier[0].sources:
        return None
    reach = tuple(dict.fromkeys(_reach(links, tiled, kernel)))
    return ChainWork(axes, last.work.stores, last.work.place, tuple(link.work for link in earlier), reach)


def _written_out(work: Work, axes: tuple[Axis, ...], kernel: Kernel) -> Work:
    """With these axes' indices, and with each tap as a plain read."""
    work = work.with_values(partial(without_edges, ranges=work.ranges(kernel)))
    work = unrolled(work, kernel.typical_sizes[-1])
    names = dict(zip(dict(work.axes), bare(axes), strict=True))
    renamed = tuple(Axis(new.name, own.extent) for own, new in zip(work.axes, axes, strict=True))
    return work.reindexed(renamed, partial(Poly.substitute, values=names))


def _stays_on_chip(link: Link, links: list[Link], tiled: tuple[Axis, ...]) -> bool:
    """Whether a block's tile of its result serves every read of that, what lies past the edges included."""
    ((element, _),) = link.work.stores
    tensor, extents = element.tensor, [axis.extent for axis in link.work.axes]
    readers = [(each, source) for each in links for source in each.sources if source.tensor == tensor]
    is_staged = all(node.tensor.name != tensor.name for each in links for node in each.others)
    is_in_order = all(taps.corner(source, link.work.axes) == element for _, source in readers)
    has_halo = any(source.ends(axis) != (0, 0) for _, source in readers for axis in tiled)
    are_alike = all([axis.extent for axis in each.work.axes] == extents for each, _ in readers)
    if not (is_staged and is_in_order and has_halo and (tensor.outside is None or are_alike)):
        return False
    if tensor.outside != "wrap":
        return True
    # What lies past an edge is far off. But the stencil gives the same past the edge, if all that it reads wraps too.
    moving = [*link.others, *(node for node in walk(*link.work.values) if isinstance(node, Position))]
    periods = ([each.tensor.shape[each.dimension(axis)] for axis in link.work.axes] for each in link.sources)
    is_periodic = all(each.tensor.outside == "wrap" for each in link.sources) and all(n == extents for n in periods)
    return is_periodic and not any(free_axes(node, tiled) for node in moving)


def _reach(links: list[Link], tiled: tuple[Axis, ...], kernel: Kernel) -> Iterator[Read]:
    temporaries = {link.work.stores[0].element.tensor for link in links[:-1]}
    ranges = links[-1].work.ranges(kernel)
    for number, link in enumerate(links):
        parts = [(taps.corner(each, link.work.axes), [each]) for each in link.sources if each.tensor not in temporaries]
        for node, own in parts + [(each, []) for each in link.others]:
            far = [sum(each.reach(axis) for each in (Link(link.work, own), *links[number + 1 :])) for axis in tiled]
            for shifts in product(*(dict.fromkeys([0, -n, n]) for n in far)):
                moved = {axis.name: Poly.of(axis.name) + n for axis, n in zip(tiled, shifts, strict=True)}
                yield from reads(with_edges(node.with_polys(partial(Poly.substitute, values=moved)), ranges))
