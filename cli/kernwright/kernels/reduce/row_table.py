"""Has a block load each row's length, id or slot once, into shared memory, and not once for each thread."""

from dataclasses import replace

from kernwright.ir.expr import reads
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.variant import ReductionVariant

_MOST_BYTES = 8192
_ENTRY_BYTES = 8


def with_row_table(variant: ReductionVariant) -> ReductionVariant:
    values = [*(value for _, value in variant.bounds), *(datum.value for datum in variant.row_indices)]
    size = sum(bool(reads(value)) for value in values) * variant.table_rows * _ENTRY_BYTES
    size += -size % VECTOR_BYTES
    if variant.row.per_row == 1 or not 0 < size <= min(_MOST_BYTES, PORTABLE_SHARED_BYTES - variant.shared_bytes):
        return variant
    names = dict.fromkeys(node.tensor.name for node in reads(*values))
    reason = f"a block loads each row's {' and '.join(names)} once, for all its threads"
    return replace(
        variant, has_row_table=True, result_bytes=variant.result_bytes + size, reasons=(*variant.reasons, reason)
    )
