"""Maps with broadcast operands or pitched rows, as a matrix in which each thread moves the way that those do not."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from math import prod

from kernwright.ir.expr import Read
from kernwright.kernels.elementwise.maps import (
    MOST_LOAD_REGISTERS,
    PlainMap,
    held_registers,
    vec_size_along,
    with_loads,
)
from kernwright.plan.gathers import is_row, tables
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import LINE_BYTES, Access, Transfers
from kernwright.plan.work import Work, free_axes
from kernwright.tiles.rates import BUSY_THREADS, REREAD_SHARE, bytes_in_flight
from kernwright.tiles.registers import (
    SCALAR_ACCESS_REGISTERS,
    blocks_if_heavy,
    gather_registers,
    vector_registers,
)

_THREADS = 128
_MOST_IDLE = 0.2
_NARROWER = 32, 16, 8


@dataclass(frozen=True, kw_only=True)
class BroadcastVariant(PlainMap):
    template = "elementwise/broadcast.cu.j2"

    moves_down: bool  # Or else across.
    across: int  # Threads side by side.

    @property
    def ring_side(self) -> Side:
        return self.tiling.sides[-2 if self.moves_down else -1]

    @property
    def paired_stores(self) -> list[Access]:
        return [access for access, _ in self.epilogue.stores if access.is_paired]


def plan(request: Request) -> BroadcastVariant | None:
    """None unless that saves loads or widens them, as where rows are pitched, and leaves enough threads at work."""
    return cut.plan() if (cut := best(request)) else None


def shares(request: Request, nodes: Iterable[Read]) -> bool:
    """Whether its plan would load each of these once for many vectors."""
    return not request.pins and (cut := best(request)) is not None and all(node in cut.fixed for node in nodes)


def batches(work: Work, cut: int) -> list[int]:
    """How many first axes could be a batch, within which an operand such as an image's statistics is fixed."""
    axes = work.axes
    spans = (free_axes(node, axes[:cut]) for node in work.plain_reads if free_axes(node, axes[cut:]))
    return sorted({axes.index(span[-1]) + 1 for span in spans if span} - {cut})


def best(request: Request) -> "_Cut | None":
    axes, found = request.work.axes, []
    for cut in range(1, len(axes)):
        found += [_Cut(request, 0, cut, down) for down in (True, False)]
        found += [_Cut(request, start, cut, moves_down=True) for start in batches(request.work, cut)]
    if not any(each.suits for each in found):  # Fewer threads side by side leave fewer idle at the end of a line.
        found = [_Cut(request, 0, cut, False, most) for cut in range(1, len(axes)) for most in _NARROWER]
    return min((each for each in found if each.suits), key=lambda each: each.loaded_bytes, default=None)


class _Cut:
    """The axes before `start` are the batch, and those from `cut` on are the elements."""

    def __init__(self, request: Request, start: int, cut: int, moves_down: bool, most_across: int = _THREADS) -> None:
        work = request.work
        self._batch = [Group("batch", work.axes[:start])] * bool(start)
        lines, elements = Group("line", work.axes[start:cut]), Group("element", work.axes[cut:])
        self._request, self._lines, self._elements, self._moves_down = request, lines, elements, moves_down
        self._transfers = Transfers(work, request.kernel, [*self._batch, lines, elements], request.assumptions)
        self._vec_size = vec_size = vec_size_along(self._transfers, work, elements)
        output, width_of = work.stores[0].element, self._transfers.width

        def size(node: Read) -> int:
            """Of a vector, which is one element if it lies within the last axes that the node lacks."""
            lacked = [*takewhile(lambda axis: not free_axes(node, (axis,)), reversed(elements.axes))]
            is_one = len(lacked) == len(elements.axes) or request.typical(Group("", (*lacked,)).extent) % vec_size == 0
            return node.tensor.bytes_of(1 if is_one else vec_size)

        every = dict.fromkeys(work.elementwise_reads + work.address_reads)
        nodes = [node for node in every if not node.data or is_row(node, elements.axes)]
        moving = [node for node in nodes if free_axes(node, (lines if moves_down else elements).axes)]
        self.fixed = fixed = [node for node in nodes if node not in moving and free_axes(node, work.axes)]
        self._fixed_bytes, self._moving_bytes = sum(map(size, fixed)), sum(map(size, moving))
        self._vectors = min(power_of_two_above(-(-bytes_in_flight(request) // max(self._moving_bytes, 8))), 8)
        gathered = [node for node in moving if size(node) > node.dtype.bytes and width_of(node, elements) == 1]
        gathered += [node for node in work.elementwise_reads if node not in nodes and not tables([node], 2**31)]
        registers = sum(vector_registers(node.dtype.bytes, vec_size) for node in gathered)
        while self._vectors > 1 and self._vectors * registers > MOST_LOAD_REGISTERS:
            self._vectors //= 2

        down, width = request.typical(lines.extent), -(-request.typical(elements.extent) // vec_size)
        wanted = -(-REREAD_SHARE * self._fixed_bytes // max(self._moving_bytes, size(output)))
        least = max(LINE_BYTES // size(output), 1)
        choices = [1 << shift for shift in range(most_across.bit_length())]
        if moves_down:
            self._across = min(choices, key=lambda n: (n < min(least, width), round(-width % n / width, 1), -n))
        else:
            self._across = max([n for n in choices if n * wanted <= width] + [min(least, _THREADS)])
        length = -(-down // (_THREADS // self._across)) if moves_down else -(-width // self._across)
        batch = prod(request.typical(group.extent) for group in self._batch)
        affordable = batch * down * width // (request.target.sms * BUSY_THREADS)
        share = min(max(wanted, self._vectors), length, affordable)
        even_share = -(-length // max(length // max(share, 1), 1) // self._vectors)  # No less than `share`.
        self._iterations = max(-(-share // self._vectors) if length > 8 * share else even_share, 1)

        covered = -(-length // (self._iterations * self._vectors)) * self._iterations * self._vectors
        others = -(-width // self._across) if moves_down else -(-down // (_THREADS // self._across))
        is_busy = down * width >= (1 - _MOST_IDLE) * covered * others * _THREADS
        flat = Group("element", work.axes)
        is_as_wide = all(width_of(node, elements) >= width_of(node, flat) for node in (*moving, output))
        is_wider = any(width_of(node, elements, vec_size) > width_of(node, flat) for node in (*moving, output))
        is_sharing = bool(fixed) and share >= self._vectors
        self.suits = (is_sharing or (is_wider and moves_down)) and is_busy and is_as_wide
        self.loaded_bytes = self._moving_bytes + self._fixed_bytes / (self._iterations * self._vectors)

    def is_wide(self, node: Read) -> bool:
        """Whether its accesses are as wide as a vector of the outputs allows."""
        most = min(element.tensor.widest for element in (node, *dict(self._request.work.stores)))
        return self._transfers.width(node, self._elements, self._vec_size) >= most

    def plan(self) -> BroadcastVariant:
        down, across = _THREADS // self._across, self._across * self._vec_size
        if self._moves_down:
            sides = Side(self._lines, down * self._vectors, self._iterations), Side(self._elements, across)
        else:
            sides = Side(self._lines, down), Side(self._elements, across * self._vectors, self._iterations)
        moved = self._lines if self._moves_down else self._elements
        epilogue = self._transfers.epilogue(self._elements, self._vec_size).with_tables(sides[0].span * sides[1].span)
        loaded = sum(
            held_registers(a, self._vec_size) * (self._vectors if a.varies_with(moved) else 1) for a in epilogue.loads
        )
        loaded += gather_registers(epilogue)
        has_scalars = any(access.width == 1 and not access.is_uniform for access in epilogue.accesses)
        least_blocks = self._request.target.sms * BUSY_THREADS // (2 * _THREADS)
        tiling = Tiling((*(Side(group, 1) for group in self._batch), *sides))
        return BroadcastVariant(
            tiling=tiling.filling(sides[0 if self._moves_down else 1], least_blocks),
            threads=_THREADS,
            result_bytes=epilogue.table_bytes,
            epilogue=epilogue,
            blocks_per_sm=blocks_if_heavy(_THREADS, max(with_loads(loaded), SCALAR_ACCESS_REGISTERS * has_scalars)),
            moves_down=self._moves_down,
            across=self._across,
            vectors=self._vectors,
            pins={},
            reasons=(
                f"lines {self._lines}, elements {self._elements}, in vectors of {self._vec_size}: one access each",
                f"a thread takes up to {self._iterations * self._vectors} vectors along {moved}: they share operands",
                "1 stage: plain loads keep enough bytes in flight, and no thread needs another's",
            ),
        )
