"""wgmma: four warps multiply matrices from shared memory. The sums appear at once, and their use is watched."""

from collections.abc import Callable
from functools import lru_cache
from operator import is_

import numpy as np

from kernwright.ptx.batch import WARPGROUP, Batch
from kernwright.ptx.decoding import F32, PRED, S32, U32, U64, Decode, Decoder, Operation, Source, Type, Wait
from kernwright.ptx.events import CHUNK, ProxyAccess, Queue
from kernwright.ptx.faults import KernelFault, UnsupportedError
from kernwright.ptx.memory import Array, items
from kernwright.ptx.mma import ELEMENT_BYTES, accumulate, element_values, operand_types
from kernwright.ptx.syntax import Group, Instruction, Operand, Register
from kernwright.ptx.tensor_map import swizzled
from kernwright.ptx.warps import whole
from kernwright.ptx.wgmma_registers import Loans

_ROWS = 64
_SWIZZLE_BYTES = (CHUNK, 128, 64, 32)  # By a descriptor's top two bits.
_SM_REGISTERS = 65536

# Gives an operand for one warpgroup: its rows by depth, and the chunks that hold it.
_Reader = Callable[[Batch, int], tuple[Array, Array]]


def _warpgroups(batch: Batch, instruction: Instruction) -> list[int]:
    """Those that execute this instruction, which takes all their lanes."""
    if batch.active is None:
        return list(range(len(batch.live) // WARPGROUP))
    lanes = batch.active.reshape(-1, WARPGROUP)
    takes_part = np.logical_or.reduce(lanes, axis=1)
    if not lanes[takes_part].all():
        group, absent = np.argwhere(takes_part[:, None] & ~lanes)[0]
        lane = group * WARPGROUP + int(np.argmax(lanes[group]))
        detail = f"executes {instruction.opcode} without lane {absent} of its warpgroup"
        raise batch.fault("divergent warp", lane, detail, instruction)
    return np.flatnonzero(takes_part).tolist()


def _lanes(group: int) -> slice:
    return slice(group * WARPGROUP, (group + 1) * WARPGROUP)


def _uniform(batch: Batch, instruction: Instruction, values: Array, group: int) -> int:
    if len(values) > 1 and np.count_nonzero((values := values[_lanes(group)]) != values[0]):
        detail = "gives wgmma an operand that differs from the rest of its warpgroup's"
        raise batch.fault(
            "divergent warp", group * WARPGROUP + int(np.argmax(values != values[0])), detail, instruction
        )
    return int(values[0])


@lru_cache(maxsize=1024)
def _described(descriptor: int, rows: int, is_transposed: bool) -> tuple[Array, int]:
    """A matrix's chunks, by row and then depth or, if it is transposed, the other way; and where they end."""
    start, leading, stride = (descriptor >> shift & 0x3FFF for shift in (0, 16, 32))
    span_bytes = _SWIZZLE_BYTES[descriptor >> 62]
    span = span_bytes // CHUNK
    if descriptor >> 49 & 7:
        raise UnsupportedError("a base offset in a matrix descriptor")
    line, piece = np.ogrid[:16, : rows // 8] if is_transposed else np.ogrid[:rows, :2]
    if span == 1:
        across_lines, across_pieces = (leading, stride) if is_transposed else (stride, leading)
        offsets = line % 8 + line // 8 * across_lines + piece * across_pieces
    else:
        offsets = line % 8 * span + line // 8 * stride + piece % span + piece // span * leading
    chunks = swizzled(start + offsets.ravel(), span_bytes)
    return chunks, int(chunks.max() + 1) * CHUNK


def _shared_reader(d: Decoder, operand: Operand, name: str, rows: int, is_transposed: bool) -> _Reader:
    descriptor, instruction = d.source(U64, operand), d.instruction

    def read(batch: Batch, group: int) -> tuple[Array, Array]:
        chunks, end = _described(_uniform(batch, instruction, descriptor(batch), group), rows, is_transposed)
        batch.check_shared(instruction, group * WARPGROUP, 0, end)
        chunks = chunks + batch.block_of[group * WARPGROUP] * batch.shared_stride // CHUNK
        values = element_values(items(batch.spaces["shared"], CHUNK).take(chunks), name)
        return values.reshape(-1, rows).T if is_transposed else values.reshape(rows, -1), chunks

    return read


def _register_reader(sources: list[Source], name: str) -> _Reader:
    """Each warp holds 16 rows, as it would for mma.sync."""

    def read(batch: Batch, group: int) -> tuple[Array, Array]:
        words = np.stack([whole(batch, source(batch))[_lanes(group)] for source in sources])
        halves = element_values(words, name).reshape(2, 2, 4, 8, -1)
        return halves.transpose(2, 1, 3, 0, 4).reshape(_ROWS, -1), np.zeros(0, np.int64)

    return read


class _Sums:
    """A product's registers as one array, [upper or lower rows, lane, column], of which they are views.

    Lane 32 * w + 4 * g + t has rows 16 * w + g and 8 below it, and of every 8 columns the pair at 2 * t.
    """

    def __init__(self, d: Decoder, registers: list[Register], kind: Type) -> None:
        pairs = np.arange(len(registers)).reshape(-1, 2, 2).transpose(1, 0, 2).ravel()
        self._slots = tuple(d.symbols.slot(registers[number]) for number in pairs)
        self._sources = [d.source(kind, registers[number]) for number in pairs]
        self._rows = np.arange(_ROWS).reshape(4, 2, 8).transpose(1, 0, 2).ravel()
        self._columns = np.arange(2 * len(registers)).reshape(-1, 4, 2).transpose(1, 0, 2).ravel()

    def read(self, batch: Batch) -> Array:
        """A copy, since registers may share their arrays."""
        views, sums = batch.memo.get(self._slots, ((), None))
        if sums is None or not all(map(is_, map(batch.registers.__getitem__, self._slots), views)):
            sums = np.stack([whole(batch, source(batch)) for source in self._sources])
            sums = sums.reshape(2, -1, len(batch.live)).transpose(0, 2, 1)
        return np.array(sums, order="C")

    def product(self, a: Array, b: Array) -> Array:
        return (a.take(self._rows, 0) @ b.take(self._columns, 0).T).reshape(2, WARPGROUP, -1)

    def write(self, batch: Batch, sums: Array) -> None:
        views = [*sums[0].T, *sums[1].T]
        batch.memo[self._slots] = views, sums
        for slot, view in zip(self._slots, views, strict=True):
            batch.registers[slot] = view


def _registers(operands: tuple[Operand, ...]) -> list[Register]:
    return [each for each in operands if isinstance(each, Register)]


def _multiply(d: Decoder) -> Operation:
    a_name, b_name = operand_types(d)
    kind, depth = S32 if a_name in ("s8", "u8") else F32, 32 // ELEMENT_BYTES[a_name]
    results, a_operand, b_operand, instruction = d.group(), d.operand(), d.operand(), d.instruction
    columns, accumulators = 2 * len(results), _registers(results)
    if len(accumulators) != len(results) or columns % 8:
        raise d.unsupported("the sums")
    d.need(f"m{_ROWS}n{columns}k{depth}")
    d.need(kind.name)
    keeps, saturates = d.source(PRED), kind is S32 and bool(d.take("satfinite"))
    sign = 1 if kind is S32 else d.immediate() * d.immediate()
    fragments = a_operand.items if isinstance(a_operand, Group) else ()
    if len(fragments) not in (0, 4):
        raise d.unsupported("the length of an operand")
    a_is_transposed, b_is_transposed = (depth == 16 and may and bool(d.immediate()) for may in (not fragments, True))
    if fragments:
        read_a = _register_reader([d.source(U32, each) for each in fragments], a_name)
    else:
        read_a = _shared_reader(d, a_operand, a_name, _ROWS, a_is_transposed)
    read_b, registers = _shared_reader(d, b_operand, b_name, columns, b_is_transposed), _Sums(d, accumulators, kind)
    written, read = (d.symbols.lent_numbers(each) for each in (accumulators, _registers(fragments)))

    def run(batch: Batch) -> None:
        sums = registers.read(batch)
        for group in _warpgroups(batch, instruction):
            batch.state(Loans).lend(instruction, group, written, read)
            (a, a_chunks), (b, b_chunks) = read_a(batch, group), read_b(batch, group)
            lanes, queue = batch.every_lane[_lanes(group)], Queue("wgmma", group * WARPGROUP)
            for observer in batch.observers:
                observer.proxy_accessed(ProxyAccess(instruction, lanes, np.concatenate([a_chunks, b_chunks]), queue))
            products, own = registers.product(a if sign == 1 else -a, b), sums[:, _lanes(group)]
            own[:] = (
                accumulate(products, own, saturates) if _uniform(batch, instruction, keeps(batch), group) else products
            )
        registers.write(batch, sums)

    return run


def _wgmma(d: Decoder) -> Operation:
    d.need("sync")
    d.need("aligned")
    d.symbols.frame.has_agents = d.symbols.frame.has_warpgroups = True
    action = d.need("mma_async", "fence", "commit_group", "wait_group")
    if action == "mma_async":
        return _multiply(d)
    pending = d.immediate() if action == "wait_group" else 0

    def run(batch: Batch) -> None:
        loans = batch.state(Loans)
        for group in _warpgroups(batch, d.instruction):
            queue = Queue("wgmma", group * WARPGROUP)
            if action == "fence":
                loans.fence(group)
            elif action == "commit_group":
                loans.commit(group)
                for observer in batch.observers:
                    observer.queue_committed(queue)
            else:
                loans.wait(group, pending)
                for observer in batch.observers:
                    observer.queue_waited(queue, batch.every_lane[_lanes(group)], pending)

    return run


class _Allowances:
    """Each warpgroup's registers for a thread. A block starts with at most an even share of its SM's."""

    def __init__(self, batch: Batch) -> None:
        share = min(_SM_REGISTERS // batch.block_lanes // 8 * 8, 256)
        self.registers = np.full((len(batch.blocks), batch.block_lanes // WARPGROUP), share)
        self.pool = int(self.registers[0].sum())


def _set_registers(d: Decoder) -> Wait:
    """setmaxnreg. An increase waits until the block's other warpgroups have given up enough."""
    for modifier in ("sync", "aligned", "u32"):
        d.need(modifier)
    d.need("inc", "dec")
    d.symbols.frame.has_warpgroups = True
    count = d.immediate()

    def holds(batch: Batch) -> Array:
        allowances, held = batch.state(_Allowances), np.zeros_like(batch.live)
        for group in np.unique(batch.lanes() // WARPGROUP):
            block, own = divmod(group, allowances.registers.shape[1])
            registers = allowances.registers[block]
            if registers.sum() - registers[own] + count > allowances.pool:
                held[_lanes(group)] = True
            else:
                registers[own] = count
                batch.stores += 1
        return held

    def stuck(batch: Batch) -> KernelFault:
        detail = f"waits for {count} registers, but its block's warpgroups have {batch.state(_Allowances).pool} in all"
        return batch.fault("deadlock", batch.lanes()[0], detail, d.instruction)

    def check(batch: Batch) -> None:
        _warpgroups(batch, d.instruction)

    return Wait(holds, stuck, before=check)


INSTRUCTIONS: dict[str, Decode] = {"wgmma": _wgmma, "setmaxnreg": _set_registers}
