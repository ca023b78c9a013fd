"""Has one thread make both of two outputs that need the same two elements, as those of a rotary embedding do.

Each element is then read once. So a product can be fused into the step, and a tensor can be updated in place.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kernwright.fusion.grouping import in_one_loop
from kernwright.fusion.marks import products
from kernwright.fusion.renaming import renamed
from kernwright.ir.dtypes import BOOL, I64
from kernwright.ir.expr import Axis, Call, Const, Expr, Named, Position, Read, read, rewrite
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly, product
from kernwright.ir.ranges import Ranges
from kernwright.ir.tensor import VECTOR_BYTES, Tensor
from kernwright.plan.work import Store, Work, normalise


def paired(works: list[Work], kernel: Kernel, buffers: set[Tensor]) -> list[Work]:
    """The same steps in the same order. One that fills a buffer has no reader left once its product is fused."""
    return [next(_pairings(work, works, kernel, buffers), work) for work in works]


def _pairings(work: Work, works: list[Work], kernel: Kernel, buffers: set[Tensor]) -> Iterator[Work]:
    if work.reductions or work.adds or not _read_twice(work):
        return
    plain = normalise(work, kernel)
    for tensor, nodes in _read_twice(plain).items():
        source = _product_behind(tensor, work, works) if tensor in buffers else None
        is_in_place = any(element.tensor == tensor for element, _ in plain.stores)
        for axis in plain.axes:
            half, is_odd = divmod(axis.extent.constant or 1, 2)
            index, is_last = Poly.of(axis.name if half > 1 else 0), axis == plain.axes[-1]
            ways = [(index, index + half), (index * 2, index * 2 + 1)]
            if not (source or is_in_place):  # Nothing is gained that would pay for narrower accesses.
                ways = [] if is_last and half * tensor.dtype.bytes % VECTOR_BYTES else ways[:1]
            for both in () if is_odd else ways:
                if halved := _halved(plain, nodes, Axis(axis.name, Poly.of(half)), both, kernel):
                    yield from _with_product(halved, source) if source else [halved]


def _read_twice(work: Work) -> dict[Tensor, list[Read]]:
    found = defaultdict(list)
    for node in work.elementwise_reads:
        found[node.tensor].append(node)
    return {tensor: nodes for tensor, nodes in found.items() if len(nodes) == 2 and tensor.outside is None}


def _product_behind(tensor: Tensor, reader: Work, works: list[Work]) -> Work | None:
    """The step that fills this buffer from one product, if no other step reads it."""
    source = next((work for work in works if work.stores[0].element.tensor == tensor), None)
    if not (source and len(products(*source.values)) == 1):
        return None
    others = [node for work in works for node in (work.address_reads if work is reader else work.all_reads)]
    return source if all(node.tensor.name != tensor.name for node in others) else None


def _halved(work: Work, nodes: list[Read], axis: Axis, both: tuple[Poly, Poly], kernel: Kernel) -> Work | None:
    """With each store made at `both` values of an index, if those need the same two elements, and no others do."""
    axes = tuple(axis if each.name == axis.name else each for each in work.axes)
    ranges = replace(work, axes=axes).ranges(kernel)

    def at(value: Poly, subscript: Poly) -> Poly:
        return ranges.simplify(subscript.substitute({axis.name: value}))

    needed = {read(node.tensor, map(partial(at, value), node.subscripts)) for node in nodes for value in both}
    count = product(each.extent for each in work.axes)
    if len(needed) != 2 or count != product(nodes[0].tensor.shape):
        return None
    stores = (store for value in both for store in work.reindexed(axes, partial(at, value)).stores)
    decided = tuple(Store(element, rewrite(value, partial(_decided, ranges))) for element, value in stores)
    return Work(axes, decided, work.place)


def _decided(ranges: Ranges, node: Expr) -> Expr:
    """A choice between the halves of an axis is no longer one."""
    match node:
        case Call(_, "where", (Const(_, holds), first, second)):
            return first if holds else second
        case Call(_, "<" | "<=" | ">" | ">=" as test, (a, b)) if (lead := _difference(a, b)) is not None:
            margin = (lead if ">" in test else -lead) - ("=" not in test)
            if (holds := ranges.never_negative(margin)) or ranges.never_negative(-margin - 1):
                return Const(BOOL, int(holds))
    return node


def _difference(a: Expr, b: Expr) -> Poly | None:
    """None unless both are made of indices and integers."""
    if not (isinstance(a, Position | Const) and isinstance(b, Position | Const) and a.dtype is I64):
        return None
    left, right = (Poly.of(each.value if isinstance(each, Position) else int(each.value)) for each in (a, b))
    return left - right


def _with_product(work: Work, source: Work) -> Iterator[Work]:
    ((element, value),) = source.stores
    inlined = {
        node: Named(value.dtype, renamed(value, source.axes, node.subscripts), element.tensor.name)
        for node in work.elementwise_reads
        if node.tensor == element.tensor
    }
    if joined := in_one_loop(work.replaced(inlined), most_products=2):
        yield joined
