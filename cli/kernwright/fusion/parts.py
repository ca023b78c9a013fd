"""Statements that set parts of one tensor: what a later read gives, and which of them one map can store together."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product

from kernwright.fusion.edges import Unpadded
from kernwright.ir.c_names import unused
from kernwright.ir.expr import Axis, Expr, Read, bare, read
from kernwright.ir.kernel import Kernel, Statement
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.ranges import Ranges
from kernwright.ir.regions import Region, Regions
from kernwright.ir.tensor import Tensor, dense_strides
from kernwright.plan.edges import where_inside

_MOST_CHOICES = 8  # A map that chooses among parts computes them all for each element.


@dataclass(eq=False)
class Part:
    """What one statement sets."""

    statement: Statement
    region: Region
    is_light: bool  # Whether it has no reduction, by way of temporaries either.
    held: Tensor | None = None  # A temporary with its values, once something reads them.

    @property
    def shape(self) -> tuple[Poly, ...]:
        return tuple(axis.extent for axis in self.statement.axes)


class Parts:
    """Those of one tensor that have yet to reach memory, the earliest first. `fresh` gives a temporary its name."""

    def __init__(self, tensor: Tensor, kernel: Kernel, fresh: Callable[[str], str]) -> None:
        self._tensor = tensor
        self._kernel = kernel
        self._fresh = fresh
        self._regions = Regions(tensor, kernel)
        self._parts: list[Part] = []

    def part(self, statement: Statement, is_light: bool) -> Part:
        return Part(statement, self._regions.written(statement.element, statement.axes), is_light)

    def admits(self, part: Part) -> bool:
        """Whether it could be stored with these, in no particular order."""
        parts = self._with(part)
        return self._are_disjoint(parts) or self._union(parts) is not None

    def _are_disjoint(self, parts: list[Part]) -> bool:
        """More parts than one map takes were so before the last came."""
        pairs = product(parts[:-1], parts[-1:]) if len(parts) > _MOST_CHOICES + 1 else combinations(parts, 2)
        return all(self._regions.are_disjoint(a.region, b.region) for a, b in pairs)

    def add(self, part: Part) -> None:
        self._parts = self._with(part)

    def _with(self, part: Part) -> list[Part]:
        if part.statement.is_scatter:
            return [*self._parts, part]
        return [*(each for each in self._parts if not self._regions.contains(part.region, each.region)), part]

    def _union(self, parts: list[Part]) -> Region | None:
        if len(parts) > _MOST_CHOICES or not all(each.is_light and not each.statement.is_scatter for each in parts):
            return None
        return self._regions.union([each.region for each in parts])

    def sources(self, node: Read, axes: tuple[Axis, ...], is_term: bool) -> list[Part] | None:
        """The parts that give this read its value: none, if memory does. None if they must reach memory first."""
        regions, wanted = self._regions, self._regions.read(node, axes)
        near = [each for each in self._parts if not regions.are_disjoint(each.region, wanted)]
        lasts = (near[-count:] for count in range(1, min(len(near), _MOST_CHOICES) + 1))
        found = next((own for own in lasts if regions.cover([each.region for each in own], wanted)), None)
        if any(each.statement.is_scatter for each in found or ()):
            return None
        if not found or (len(found) == 1 and found[0].statement.is_whole):
            return found if near else []
        is_inside = self._tensor.outside is None or (not node.data and regions.written(node, axes) == wanted)
        is_cheap = all(each.is_light for each in found) and (self._tensor.is_temporary or not is_term)
        return found if is_inside and (is_cheap or len(found) == 1) else None

    def value(self, parts: list[Part], subscripts: tuple[Poly, ...], axes: tuple[Axis, ...]) -> Expr:
        """That of the last of these parts to hold the element, which one of them does."""
        ranges = Ranges(dict(axes), self._kernel.size_bounds)
        value: Expr = self._element(parts[0], subscripts)
        for part in parts[1:]:
            margins = [
                margin
                for at, (start, stop), extent in zip(subscripts, part.region, self._tensor.shape, strict=True)
                for margin in [at - start] * (start != ZERO) + [stop - 1 - at] * (stop != extent)
            ]
            own = self._element(part, subscripts)
            value = where_inside([each for each in margins if not ranges.never_negative(each)], own, value)
        return value

    def _element(self, part: Part, subscripts: tuple[Poly, ...]) -> Read:
        statement = part.statement
        if not part.held:
            kind, outside = (Tensor, self._tensor.outside) if statement.is_whole else (Unpadded, 0)
            name, dtype = self._fresh(self._tensor.name), self._tensor.dtype
            part.held = kind(name, dtype, part.shape, dense_strides(part.shape), outside=outside)
        own = zip(statement.element.subscripts, subscripts, part.region, strict=True)
        indices = {name: at - span.start for written, at, span in own for name in written.names}
        return read(part.held, (indices[axis.name] for axis in statement.axes))

    def stores(self) -> list[Part | Statement]:
        """What puts them in memory. Disjoint parts of one shape stay apart, since a step can have several stores."""
        parts = self._parts
        are_alike = len({each.shape for each in parts}) <= 1 and self._are_disjoint(parts)
        if are_alike or (union := self._union(parts)) is None:
            return [*parts]
        taken, axes = set(self._kernel.size_bounds), []
        for number, (start, stop) in enumerate(union):
            names = (each.statement.element.subscripts[number].names - taken for each in parts)
            taken.add(name := next((min(own) for own in names if own), unused("index", taken)))
            axes.append(Axis(name, stop - start))
        subscripts = tuple(index + span.start for index, span in zip(bare(axes), union, strict=True))
        value = self.value(parts, subscripts, (*axes,))
        return [Statement(self._tensor, (*axes,), value, parts[-1].statement.place, subscripts)]
