"""Sees a step's products as batches of matrix products."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from kernwright.fusion.added_products import addition
from kernwright.ir.dtypes import F32, I64
from kernwright.ir.expr import Axis, Call, Read, Reduce, cast, free_names, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.ir.products import Mma, factors, mma_of, with_factors
from kernwright.ir.scales import scales
from kernwright.ir.tensor import Sizes
from kernwright.kernels.gemm.routed import RoutedExtents
from kernwright.plan.computed import is_computed, loaded_bytes, stand_in, value_of
from kernwright.plan.costs import as_read, call_instructions
from kernwright.plan.request import Request
from kernwright.plan.routing import RoutedWork
from kernwright.plan.tiling import Group
from kernwright.plan.windows import Window, overlap, windows
from kernwright.plan.work import Work, by_stride, free_axes
from kernwright.tiles.shapes import Extents

_INT_MAX = 2**31 - 1


class Product(NamedTuple):
    node: Reduce
    a: Read  # Has the rows. Either may be of a `Computed` tensor.
    b: Read  # Has the columns.


@dataclass(frozen=True)
class Contraction:
    """One or more products over the same indices. The first output is contiguous along the columns, if it can be."""

    work: Work
    products: tuple[Product, ...]
    mma: Mma
    batch: Group
    rows: Group
    columns: Group
    k: Group
    typical: Extents
    sizes: Sizes = field(compare=False)  # Those at which it has these extents.
    is_part: bool = False  # Whether others share its launch.
    second: "Contraction | None" = None  # A product with a shorter K, which is summed into the same accumulators.

    @property
    def groups(self) -> list[Group]:
        return [self.batch, self.rows, self.columns, self.k]

    @cached_property
    def operands(self) -> list[tuple[Read, Group]]:
        """Each once, the As first, with the group that it has besides batch and K."""
        pairs = [(each.a, self.rows) for each in self.products] + [(each.b, self.columns) for each in self.products]
        return list(dict.fromkeys(pairs))

    @property
    def computed(self) -> list[Read]:
        return [element for element, _ in self.operands if is_computed(element)]

    @property
    def terms(self) -> Poly:
        """All that go into one accumulator."""
        return self.k.extent + self.second.terms if self.second else self.k.extent

    @property
    def longest_in_32_bits(self) -> int:
        """For integers, how many terms cannot overflow a 32-bit sum."""
        a, b = (max(-int(dtype.lowest), int(dtype.highest)) for dtype in self.mma.operands)
        return _INT_MAX // (a * b)

    def fits_32_bits(self, request: Request) -> bool:
        """Whether these are integers for tensor cores, of which K may be assumed to be short enough."""
        is_whole = self.mma.name == "int8" and not self.products[0].node.dtype.is_float
        return is_whole and request.assumptions.can_cap(self.terms, self.longest_in_32_bits)

    @property
    def partial_bytes(self) -> int:
        return sum(each.node.dtype.bytes for each in self.products)

    def sizes_at(self, sizes: Sizes) -> Extents:
        found = Extents(*(max(int(group.extent.evaluate(sizes)), 1) for group in self.groups))
        if isinstance(self.work, RoutedWork):
            return RoutedExtents.of(found, self.work.routing, sizes)
        return found._replace(k=found.k + self.second.sizes_at(sizes).k) if self.second else found

    @cached_property
    def most(self) -> Extents:
        """The extents that are fixed, and as good as no end for the others."""
        return Extents(*(group.extent.constant or _INT_MAX for group in self.groups))

    @cached_property
    def memory_bytes(self) -> int:
        """At the typical sizes, with each element once, and counted `as_read`."""
        batch, rows, columns, k = self.typical
        operands = sum(
            loaded_bytes(a) * (rows if outer is self.rows else columns) / overlap(self.windows(a, outer), self.sizes)
            for a, outer in self.operands
        )
        read = sum(node.dtype.bytes for node in filter(self.work.spans, self.work.elementwise_reads))
        written = sum(element.dtype.bytes for element, _ in self.work.stores)
        return batch * (round(k * operands) + as_read(rows * columns * read, rows * columns * written))

    @cached_property
    def vector_bytes(self) -> int:
        """For each column, of the epilogue's operands that rows share, such as a bias."""
        shared = (node for node in self.work.elementwise_reads if not self.work.spans(node))
        return sum(max(node.dtype.bytes, 2) for node in shared if free_axes(node, self.columns.axes))

    @cached_property
    def epilogue_instructions(self) -> int:
        """Roughly, for each output."""
        nodes = walk(*self.work.values, into_reductions=False)
        return 2 * len(self.work.stores) + call_instructions(nodes, for_function=8)

    def reading(self, operands: Mapping[tuple[Read, Group], Read]) -> "Contraction":
        """The same, with other tensors in place of some operands."""
        products = []
        for node, a, b in self.products:
            order = 1 if value_of(a) in (first := factors(node)[0], cast(a.dtype, first)) else -1
            a, b = operands.get((a, self.rows), a), operands.get((b, self.columns), b)
            products.append(Product(with_factors(node, *(value_of(a), value_of(b))[::order]), a, b))
        nodes = {old.node: new.node for old, new in zip(self.products, products, strict=True)}
        return replace(self, work=self.work.replaced(nodes), products=tuple(products))

    def windows(self, element: Read, outer: Group) -> list[Window]:
        """An operand's, if it is a convolution's image."""
        return windows(element, outer.axes, self.k.axes, self.sizes)

    def over(self, axes: tuple[Axis, ...]) -> "Contraction":
        """The same, with these axes as K."""
        k, nodes = Group("k", axes), {each.node: each.node.over(axes) for each in self.products}
        products = tuple(each._replace(node=nodes[each.node]) for each in self.products)
        typical = self.typical.with_k(self.typical.k + (k.extent - self.k.extent).evaluate(self.sizes))
        return replace(self, work=self.work.replaced(nodes), products=products, k=k, typical=typical)

    def transposed(self) -> "Contraction":
        """The same, with B as A."""
        return replace(
            self,
            products=tuple(Product(node, b, a) for node, a, b in self.products),
            mma=self.mma._replace(operands=self.mma.operands[::-1]),
            rows=replace(self.columns, role="row"),
            columns=replace(self.rows, role="column"),
            typical=self.typical.transposed(),
            second=self.second and self.second.transposed(),
        )

    def with_second(self, work: Work) -> Work:
        """All that a launch does, given work in which the first product stands for the sum of both."""
        if not self.second:
            return work
        first, second = (each.products[0].node for each in (self, self.second))
        return work.replaced({first: Call(first.dtype, "+", (first, second))})

    def description(self) -> list[str]:
        _, a, b = self.products[0]
        unit = "plain multiply-adds" if self.mma.is_fma else f"tensor cores, as {self.mma.name}"
        count = f"{len(self.products)} products" if len(self.products) > 1 else "a product"
        added = self.second.products if self.second else ()
        return [
            f"rows {self.rows}, columns {self.columns}, K over {self.k}, batch {self.batch}",
            f"{count} of {a.dtype} and {b.dtype} on {unit}",
            *(f"{each} is computed in the main loop: {value_of(each)}" for each in self.computed),
            *(f"{a} * {b} goes into the same accumulators" for _, a, b in added),
        ]

    def notes(self, kernel: Kernel) -> tuple[str, ...]:
        """Says so where the dtypes keep a product off the tensor cores, unless it is a plain one in f32."""
        a, b = factors(node := self.products[0].node)
        if not self.mma.is_fma or a.dtype is b.dtype is F32:
            return ()
        narrow = min(a.dtype, b.dtype, key=lambda dtype: (not dtype.is_float, dtype.bytes))
        wanted = "i8" if node.dtype is I64 else narrow.name if narrow.is_float and narrow.bytes == 2 else "bf16"
        wide = [each for each in (a, b) if each.dtype.name != wanted and each.dtype.bytes > 1]
        casts = [kernel.cast_in_spec(wanted, each) for each in wide]
        cause = f"the product of {a.dtype} and {b.dtype} does not use tensor cores, which would lower its precision"
        return (f"{cause}; {' and '.join(casts)} would reach them",)


def recognise(request: Request) -> Contraction:
    if not (found := addition(request.work.values)):
        return _recognised(request, request.work)
    both = (_recognised(request, request.work.replaced({found.node: term})) for term in found.terms)
    second, first = sorted(both, key=lambda each: each.typical.k)
    second = replace(second, rows=first.rows)  # In the same order, however its own operand lies.
    return replace(first, typical=first.typical.with_k(first.typical.k + second.typical.k), second=second)


def _operands(request: Request, work: Work, node: Reduce) -> tuple[Read, Read]:
    """One that is computed is of the dtype that the MMA takes."""
    pairs = zip(factors(node), mma_of(node, request.kernel.precision).operands, strict=True)
    a, b = (stand_in(each, node, work.axes, request.kernel.typical_sizes[-1], wanted) for each, wanted in pairs)
    return a, b


def _recognised(request: Request, work: Work) -> Contraction:
    typical = request.assumptions.typical
    names = {axis.name for axis in work.axes}
    routing = work.routing if isinstance(work, RoutedWork) else None
    products: list[Product] = []
    for node in work.reductions:
        a, b = _operands(request, work, node)
        if products:
            is_swapped = (names & free_names(a), a.dtype) != (names & free_names(products[0].a), products[0].a.dtype)
        elif routing:
            is_swapped = not {*routing.axes}.isdisjoint(free_axes(b, work.axes))
        else:
            own = [axis.name for axis in work.axes if axis.name in free_names(a) ^ free_names(b)]
            is_swapped = bool(own) and own[-1] in free_names(a)
        products.append(Product(node, b, a) if is_swapped else Product(node, a, b))

    node, a, b = products[0]
    mma = mma_of(node, request.kernel.precision)
    if (a, b) != _operands(request, work, node):
        mma = mma._replace(operands=mma.operands[::-1])
    in_a, in_b = free_names(a), free_names(b)
    rows = routing.axes if routing else tuple(x for x in work.axes if x.name not in in_b)
    rows = rows if routing or windows(a, rows, node.axes, typical) else by_stride(rows, a, typical)
    groups = (
        Group("batch", tuple(axis for axis in work.axes if axis.name in in_a & in_b)),
        Group("row", rows, is_sorted=bool(routing)),
        Group("column", tuple(axis for axis in work.axes if axis.name in in_b - in_a)),
        Group("k", node.axes if scales(node) else by_stride(node.axes, a, typical)),
    )
    sizes = Extents(*(request.typical(group.extent) for group in groups))
    sizes = RoutedExtents.of(sizes, routing, typical) if routing else sizes
    return Contraction(work, tuple(products), mma, *groups, sizes, typical)
