"""What both kernels ask about a product's epilogue."""

from collections import Counter
from collections.abc import Iterable, Iterator

from kernwright.ir.dtypes import F32
from kernwright.ir.expr import Call, Cast, Expr, Named, Read, Reduce, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ONE
from kernwright.kernels.gemm.contraction import Contraction
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.plan.work import Work
from kernwright.tiles.mmas import MMA_ROWS
from kernwright.tiles.registers import load_registers
from kernwright.tiles.routes import Route
from kernwright.tiles.tensor_maps import TensorMap, find_map

_LEAST_ROW_BYTES = 32
_WIDEST_BULK_BYTES = 2  # A pair of wider elements from each of four lanes already fills a sector.


def addends(contraction: Contraction, kernel: Kernel) -> dict[Reduce, tuple[Call, Read]]:
    """For each product whose only use is to have an element added to it: that addition, and the element.

    Tensor cores cut each term off at the accumulator's last place, which a large first value would make coarse.
    So this is only for kernels whose outputs are too narrow to show that.
    """
    values = contraction.work.values
    nodes = list(walk(*values, into_reductions=False))
    uses = Counter(values) + Counter(operand for node in nodes for operand in node.operands)

    def unnamed(node: Expr) -> Expr:
        return unnamed(node.value) if isinstance(node, Named) and uses[node] == 1 else node

    found = {}
    for node in nodes if kernel.has_narrow_outputs else ():
        if isinstance(node, Call) and node.function == "+" and node.dtype is F32:
            for total, addend in (node.arguments, node.arguments[::-1]):
                total, addend = unnamed(total), addend.value if isinstance(addend, Cast) else addend
                if isinstance(total, Reduce) and uses[total] == 1 and isinstance(addend, Read) and not addend.data:
                    found[total] = node, addend
    return found


def cramped(transfers: Transfers, work: Work, columns: Group, vec_size: int, least_bytes: int) -> list[Read]:
    """The large tensors, contiguous along the columns, of which a lane with such vectors takes under `least_bytes`."""
    return [
        element
        for element in dict.fromkeys([*(element for element, _ in work.stores), *work.plain_reads])
        if columns.axes and work.spans(element) and element.offset.stride(columns.axes[-1].name) == ONE
        if transfers.width(element, columns, vec_size) * element.dtype.bytes < least_bytes
    ]


def staged_vec_size(transfers: Transfers, work: Work, columns: Group, route: Route) -> int:
    """For staged accumulators: one that keeps neighbouring lanes' accesses together."""
    widths = (transfers.width(element, columns) for element in cramped(transfers, work, columns, 2, least_bytes=8))
    return min(transfers.natural_vec_size(columns), route.columns // 4, *widths)


def prefetched(loads: Iterable[Access], columns: Group) -> tuple[Access, ...]:
    """Those whose rows are whole lines of memory, which L2 can be asked for."""
    plain = (access for access in loads if not (access.mask or access.offset.data or access.element.tensor.is_packed))
    return tuple(access for access in plain if access.offset.stride(columns.symbol) == ONE)


def rows_at_once(epilogue: Epilogue, rows: Group, most: int, registers: int) -> int:
    """For how many of its rows a thread can load the epilogue's operands together."""
    each = load_registers((access for access in epilogue.loads if access.varies_with(rows)), epilogue.vec_size)
    while most > 1 and most * each > registers:
        most //= 2
    return most


def hopper_routes(request: Request, contraction: Contraction, is_split: bool) -> Iterator[Route]:
    """Those with the fewest, largest transfers first."""
    work, widths = contraction.work, (64, 32, 16)
    transfers = Transfers(work, request.kernel, contraction.groups, request.assumptions)
    by_rows, by_columns = (
        [] if is_split else cramped(transfers, work, group, 2, least_bytes=8)
        for group in (contraction.columns, contraction.rows)
    )
    narrow, is_transposed = by_rows or by_columns, not by_rows

    def bulk(element: Read, columns: int, is_stored: bool) -> TensorMap | None:
        size, sides = element.dtype.bytes, [(contraction.columns, columns), (contraction.rows, MMA_ROWS)]
        sides = sides[::-1] if is_transposed else sides
        if element.tensor.is_packed or size > _WIDEST_BULK_BYTES or size * sides[0][1] < _LEAST_ROW_BYTES:
            return None
        return find_map(request, work, contraction.groups, element, dict(sides), is_stored)

    for columns in widths if narrow else ():
        stores = [bulk(element, columns, True) for element, _ in work.stores if element in narrow]
        loads = [bulk(element, columns, False) for element in work.elementwise_reads if element in narrow]
        if all(stores) and all(loads):
            moved = tuple(filter(None, stores)), tuple(filter(None, loads))
            yield from (Route(columns, buffers, *moved, is_transposed=is_transposed) for buffers in (4, 2))
    if by_rows:
        yield from (Route(columns, staged=len(contraction.products)) for columns in widths)
    else:
        yield from (Route(16), Route(8))
