"""The register model: what values take, and how many blocks that leaves room for on an SM.

A kernel adds up what its components report, and states the result as a launch bound. Left to itself, ptxas spills a
few registers to fit one more block.
"""

from collections.abc import Iterable

from kernwright.ir.targets import SM_REGISTERS
from kernwright.plan.transfer import Access, Epilogue

FEW_REGISTERS = 64  # No launch bound asks for fewer.
MOST_REGISTERS = 232  # For a thread that has an SM to share with few others.
SCALAR_ACCESS_REGISTERS = 128  # For unrolled accesses of one element, each with an address and a guard of its own.


def vector_registers(element_bytes: int, elements: int, width: int = 1) -> int:
    """For elements that come `width` at a time. An access takes a whole register, however narrow it is."""
    return elements // width * max(width * element_bytes // 4, 1)


def load_registers(loads: Iterable[Access], vec_size: int) -> int:
    """For one vector of each."""
    return sum(vector_registers(each.dtype.bytes, 1 if each.is_uniform else vec_size, each.width) for each in loads)


def gather_registers(epilogue: Epilogue) -> int:
    """For the addresses of one vector's gathers from global memory."""
    shared = [table.tensor for table in epilogue.tables]
    return 2 * epilogue.vec_size * sum(node.tensor not in shared for node in epilogue.gathered())


def blocks_per_sm(threads: int, registers: int, most: int = 16) -> int:
    return max(min(SM_REGISTERS // (threads * min(max(registers, FEW_REGISTERS), 256)), most), 1)


def blocks_if_heavy(threads: int, registers: int) -> int:
    """0 for a light kernel, which is left to the compiler."""
    return blocks_per_sm(threads, registers) if registers > FEW_REGISTERS else 0
