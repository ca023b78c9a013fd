"""What the loaders of operands cost: cp.async (`tiles/loader.cuh`) and TMA (`tiles/tma.cuh`)."""

from collections.abc import Sequence
from typing import NamedTuple

from kernwright.plan import computed
from kernwright.plan.transfer import LEAST_COPY_BYTES, LINE_BYTES
from kernwright.tiles.shapes import Extents, Layout, Shape

MOST_POINTERS = 16  # For a thread; see `tiles/row_pointers.cuh`.
_BATCH = 8  # Of `copy_through_registers`.
_ROW_REGISTERS = 3  # An address, and a word of margins.
_ROW_INSTRUCTIONS, _TAP_INSTRUCTIONS = 3, 16  # What each copy of an uneven operand adds, and each k-tile of it.


class Loads(NamedTuple):
    l2_bytes: float  # For one block's k-tile.
    instructions: float = 0  # Of warps, for the same.
    waste: float = 1  # Of device memory's time, as short stretches stream badly.


def stage_bytes(layouts: Sequence[Layout], rows: int, columns: int, k: int) -> int:
    return k * sum([each.own(rows, columns) * each.element.dtype.bytes for each in layouts])


def _accesses(layout: Layout, shape: Shape) -> int:
    """A thread's, for a k-tile."""
    return -(-layout.own(shape.rows, shape.columns) * shape.k // (layout.width * shape.threads))


def held_registers(layouts: Sequence[Layout], shape: Shape) -> int:
    """A thread's, for a k-tile of each operand that cp.async cannot move."""
    return sum(_accesses(each, shape) for each in layouts if each.access_bytes < LEAST_COPY_BYTES)


def hoisted_registers(layouts: Sequence[Layout], shape: Shape) -> int:
    """If those accesses are unrolled: the compiler keeps the address of each, unless it is a constant step away."""
    narrow = (each for each in layouts if each.access_bytes < LEAST_COPY_BYTES and not each.has_fixed_steps)
    return sum(2 * _accesses(each, shape) for each in narrow)


def row_registers(layouts: Sequence[Layout], shape: Shape) -> int:
    """A thread's, for where its rows of each uneven operand lie; or, if they are narrow, for one batch of accesses."""
    return sum(
        _ROW_REGISTERS * min(_accesses(each, shape), MOST_POINTERS)
        if each.access_bytes >= LEAST_COPY_BYTES
        else (_ROW_REGISTERS + 1) * _BATCH
        for each in layouts
        if not each.is_even
    )


def computed_batches(layouts: Sequence[Layout], shape: Shape) -> int:
    """How often a thread waits for loads in `compute_operand`, for a k-tile."""
    vectors = (each.own(shape.rows, shape.columns) * shape.k // each.width for each in layouts if each.is_computed)
    return sum(-(-count // (2 * shape.threads)) for count in vectors)


def by_cp_async(layouts: Sequence[Layout], shape: Shape, most: Extents) -> Loads:
    l2 = instructions = waste = 0.0
    for each in layouts:
        side, size = each.own(shape.rows, shape.columns), computed.loaded_bytes(each.element) or 1
        moved = shape.k * min(side, each.own(most.rows, most.columns)) * size
        l2, waste = l2 + moved, waste + moved * 16 / (size * (shape.k if each.is_k_major else side))
        copies = shape.k * side / each.width / 32
        instructions += copies * (3 if each.access_bytes >= LEAST_COPY_BYTES else 6)
        instructions += 0 if each.is_even else copies * _ROW_INSTRUCTIONS + shape.warps * _TAP_INSTRUCTIONS
        instructions += shape.k * side / 32 * computed.instructions(each.element)
    return Loads(l2, instructions, 1 + waste / l2)


def by_tma(layouts: Sequence[Layout], shape: Shape, most: Extents) -> Loads:
    """It spends time on the zeros past an edge, too."""
    l2 = 0.0
    for each in layouts:
        side, extent = each.own(shape.rows, shape.columns), each.own(most.rows, most.columns)
        l2 += LINE_BYTES * (side + min(side, extent)) / 2 / each.sharers(shape)
    return Loads(l2)
