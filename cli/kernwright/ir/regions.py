"""Which elements of a tensor a statement touches, as a span along each axis, and how such regions lie to each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from kernwright.ir.expr import Axis, Read
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import Scattered, Tensor


class Span(NamedTuple):
    start: Poly
    stop: Poly  # Not included.


Region: TypeAlias = tuple[Span, ...]


class Regions:
    """Those of one tensor. What it affirms holds at every size that the launcher accepts."""

    def __init__(self, tensor: Tensor, kernel: Kernel) -> None:
        self._tensor = tensor = tensor.own if isinstance(tensor, Scattered) else tensor
        self._bounds = kernel.size_bounds
        self._typical = {size.name: size.typical[-1] for size in kernel.sizes}
        self.whole: Region = tuple(Span(ZERO, extent) for extent in tensor.shape)

    def written(self, element: Read, axes: Sequence[Axis]) -> Region:
        """Exactly the elements that a statement sets; or for a scatter, those that it may."""
        ranges = Ranges(dict(axes), self._bounds)
        known = {*self._bounds, *dict(axes)}
        ends = (ranges.ends(each) if each.names <= known else None for each in element.subscripts[: len(self.whole)])
        return tuple(Span(own[0], own[1] + 1) if own else span for own, span in zip(ends, self.whole, strict=True))

    def read(self, element: Read, axes: Sequence[Axis]) -> Region:
        """It holds every element that may be read, after `outside` has had its say."""
        found = self.written(element, axes)
        if self._tensor.outside is None:
            return found
        return tuple(own if self._is_within(own, span) else span for own, span in zip(found, self.whole, strict=True))

    def are_disjoint(self, a: Region, b: Region) -> bool:
        pairs = zip(a, b, strict=True)
        return any(self._is_at_most(x.stop, y.start) or self._is_at_most(y.stop, x.start) for x, y in pairs)

    def contains(self, outer: Region, inner: Region) -> bool:
        """No access passes the tensor's own edges."""
        return all(
            (x.start == ZERO or self._is_at_most(x.start, y.start))
            and (x.stop == whole.stop or self._is_at_most(y.stop, x.stop))
            for x, y, whole in zip(outer, inner, self.whole, strict=True)
        )

    def cover(self, parts: Sequence[Region], region: Region) -> bool:
        """Cuts the region at the parts' edges, until one part contains each piece."""
        pieces = [(region, parts)]
        while pieces:
            piece, near = pieces.pop()
            near = [part for part in near if not self.are_disjoint(part, piece)]
            if any(self.contains(part, piece) for part in near) or any(self._is_at_most(b, a) for a, b in piece):
                continue
            if not (cut := next(self._cuts(near, piece), None)):
                return False
            axis, at = cut
            halves = Span(piece[axis].start, at), Span(at, piece[axis].stop)
            pieces += [((*piece[:axis], half, *piece[axis + 1 :]), near) for half in halves]
        return True

    def union(self, parts: Sequence[Region]) -> Region | None:
        """The one region that the parts make up together, if they do."""
        if self.cover(parts, self.whole):
            return self.whole
        hull = tuple(
            Span(min((each.start for each in spans), key=self._at), max((each.stop for each in spans), key=self._at))
            for spans in zip(*parts, strict=True)
        )
        is_exact = all(all(map(self._is_within, part, hull)) for part in parts) and self.cover(parts, hull)
        return hull if is_exact else None

    def _cuts(self, parts: Sequence[Region], piece: Region) -> Iterator[tuple[int, Poly]]:
        """Any cut is sound. Those that fall inside the piece at the typical sizes make progress."""
        for axis, (start, stop) in enumerate(piece):
            edges = (edge for part in parts for edge in part[axis])
            yield from ((axis, edge) for edge in edges if self._at(start) < self._at(edge) < self._at(stop))

    def _at(self, value: Poly) -> tuple[int, int]:
        """At the typical sizes; and a little above them, to tell apart edges that meet just there."""
        above = {name: 2 * each + 1 for name, each in self._typical.items()}
        return value.bounds(_fixed(self._typical))[0], value.bounds(_fixed(above))[0]

    def _is_within(self, inner: Span, outer: Span) -> bool:
        return self._is_at_most(outer.start, inner.start) and self._is_at_most(inner.stop, outer.stop)

    def _is_at_most(self, a: Poly, b: Poly) -> bool:
        return (b - a).bounds(self._bounds)[0] >= 0


def _fixed(sizes: dict[str, int]) -> dict[str, tuple[int, int]]:
    return {name: (value, value) for name, value in sizes.items()}


def unwritten_reads(kernel: Kernel) -> Iterator[tuple[Statement, Read]]:
    """The reads that may be of elements that no earlier statement has set, and no input holds."""
    written: dict[Tensor, list[Region]] = defaultdict(list)
    parted = kernel.partly_written
    for statement in kernel.statements if parted else ():
        needed = statement.reads + [statement.element] * statement.adds
        for node in (each for each in needed if each.tensor in parted and not each.tensor.is_input):
            regions = Regions(node.tensor, kernel)
            if not regions.cover(written[node.tensor], regions.read(node, statement.all_axes)):
                yield statement, node
        if not statement.is_scatter:
            written[statement.target].append(
                Regions(statement.target, kernel).written(statement.element, statement.axes)
            )


def sets_all_of(kernel: Kernel, tensor: Tensor) -> bool:
    """Whether every element is written for certain. Explicit loops are not looked into."""
    regions, own = Regions(tensor, kernel), (e for e in kernel.statements if e.target == tensor and not e.is_scatter)
    return regions.cover([regions.written(each.element, each.axes) for each in own], regions.whole)


def is_final(kernel: Kernel, statement: Statement) -> bool:
    """Whether no later statement can write an element that this one does."""
    regions, later = Regions(statement.target, kernel), kernel.statements[kernel.statements.index(statement) + 1 :]
    own = regions.written(statement.element, statement.axes)
    others = (regions.written(each.element, each.axes) for each in later if each.target == statement.target)
    return all(regions.are_disjoint(own, other) for other in others)
