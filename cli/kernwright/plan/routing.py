"""Products with an operand that data selects, as a token selects an expert's weights: grouped GEMMs.

A launch sorts the rows by expert, and each tile then has rows of one expert. So to the GEMM the expert is one more
index, `EXPERT`, and the operand an ordinary read. Everywhere else that index is a datum, whose value is a `Route`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernwright.ir.dtypes import I64
from kernwright.ir.expr import Axis, Expr, Indexed, Named, Read, Reduce, position, read, rewrite, walk
from kernwright.ir.poly import ONE, Datum, Poly, apply, product
from kernwright.ir.products import is_product
from kernwright.ir.ranges import Ranges
from kernwright.ir.substitution import substituted
from kernwright.ir.tensor import Tensor
from kernwright.plan.edges import brought_inside, where_inside
from kernwright.plan.work import Store, Work, free_axes

EXPERT = "@expert"
MOST_ROWS = 2**30  # Their numbers are ints, with room for a tile past the last.


@dataclass(frozen=True, eq=False)
class Route(Named):
    """A row's expert. All rows whose subscript is outside have one more, past the last."""

    has_outside: bool


class Selector(NamedTuple):
    """A subscript that reads data, and the axis that it selects along."""

    subscript: Poly
    extent: Poly
    mode: str  # What brings it back inside, if anything does.

    def route(self, ranges: Ranges) -> Datum:
        subscript, extent, mode = self
        key = brought_inside(subscript, extent, mode, ranges) if mode else subscript
        margins = [each for each in (key, extent - 1 - key) if not (mode or ranges.never_negative(each))]
        value = where_inside(margins, position(key), position(extent))
        return Datum(Route(I64, value, "expert", bool(margins)), Poly.of(0), extent - int(not margins))

    def is_behind(self, route: Datum, ranges: Ranges) -> bool:
        """Whether it gives that route. By now, `with_edges` has seen to its mode."""
        return self._replace(mode="").route(ranges) == route

    def as_index(self, value: Expr) -> Expr:
        """With `EXPERT` in its place in every read."""

        def change(node: Expr) -> Expr:
            if not isinstance(node, Read) or not node.data:
                return node
            return read(node.tensor, (Poly.of(EXPERT) if x == self else x.subscript for x in _selectors(node)))

        return rewrite(value, change, into_data=False)


def _selectors(node: Read) -> Iterator[Selector]:
    """One for each subscript, whether or not it reads data."""
    mode = node.tensor.outside if isinstance(node.tensor.outside, str) else ""
    return (Selector(*pair, mode) for pair in zip(node.subscripts, node.tensor.shape, strict=True))


def selectors(*values: Expr) -> list[Selector]:
    nodes = (node for node in walk(*values, into_data=False) if isinstance(node, Read))
    return [*dict.fromkeys(each for node in nodes for each in _selectors(node) if each.subscript.data)]


class Selection(NamedTuple):
    selector: Selector
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]


def selection(node: Reduce, axes: tuple[Axis, ...]) -> Selection | None:
    """For a product as it is written, in which one factor moves with the other's rows only through one subscript."""
    axes = tuple(axis for axis in axes if axis.extent != ONE)
    pair = node.value.operands if is_product(node) else ()
    for own, other in zip(pair, pair[::-1], strict=True):
        for selector in selectors(own):
            keys, others = {*free_axes(position(selector.subscript), axes + node.axes)}, {*free_axes(other, axes)}
            kept = {*free_axes(selector.as_index(own), axes)}
            if keys & others and keys.isdisjoint({*kept, *node.axes}) and kept - others:
                rows, columns = (keys | others) - kept, kept - others
                return Selection(selector, *(tuple(filter(x.__contains__, axes)) for x in (rows, columns)))
    return None


def route_of(node: Expr) -> Datum | None:
    """That of a product, or of one of its factors, once it is inlined."""
    data = (datum for each in walk(node, into_data=False) if isinstance(each, Indexed) for datum in each.data)
    return next((datum for datum in data if isinstance(datum.value, Route)), None)


def selected_elements(node: Read, axes: tuple[Axis, ...]) -> Poly:
    """How many a read of experts takes, with even routing: a few rows read a few experts, and many read all."""
    counts = (product(dict(free_axes(position(each), axes)).values()) for each in node.subscripts)
    return product(apply("min", *pair) for pair in zip(counts, node.tensor.shape, strict=True))


def with_index(value: Expr, route: Datum) -> Expr:
    """With `EXPERT` in place of that datum."""
    return value.reindexed(lambda poly: poly.map_data(lambda each: Poly.of(EXPERT if each == route else each)))


def is_of_expert(margin: Poly) -> bool:
    """Whether it is negative just for the rows that are outside."""
    return EXPERT in margin.names


class Routing(NamedTuple):
    """Rows, numbered along `axes`; and where a sort leaves them."""

    route: Datum
    axes: tuple[Axis, ...]
    order: Tensor  # Their numbers, by expert and then in their own order.
    starts: Tensor  # Where each expert's start in that, and where the last one's end.
    few: int  # With no more rows than this there is no sort, and each is a tile.

    @property
    def experts(self) -> Poly:
        return self.route.high + 1

    @property
    def rows(self) -> Poly:
        return product(axis.extent for axis in self.axes)

    @property
    def active_experts(self) -> Poly:
        """With even routing, in which no row is outside."""
        return apply("min", self.rows, apply("max", self.experts - int(self.route.value.has_outside), ONE))

    def most_tiles(self, length: Poly | int) -> Poly:
        """Along the rows, whatever the routing."""
        return apply("min", self.rows, (self.rows + self.experts * (length - 1)) // length)

    def even_tiles(self, length: int) -> Poly:
        """Likewise, if all experts are as likely. Their counts still differ, so a last tile is half full on average."""
        active = self.active_experts
        return apply("min", self.rows, apply("max", active, self.rows // length + active // 2))


@dataclass(frozen=True)
class RoutedWork(Work):
    """A step whose products share one routing."""

    routing: Routing

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return *super().all_axes, Axis(EXPERT, self.routing.experts)


@dataclass(frozen=True)
class SortWork(RoutedWork):
    """The step that makes that routing's `order` and `starts`."""


def with_route(work: Work, route: Datum) -> Work:
    """Plain work, with that datum in place of `EXPERT`."""
    stores = (Store(element, substituted(value, {EXPERT: Poly.of(route)})) for element, value in work.stores)
    return Work(work.axes, tuple(stores), work.place)
