"""Instructions that a warp executes as one: shuffles, elections, ldmatrix and stmatrix."""

import numpy as np

from kernwright.ptx.batch import WARP, Batch
from kernwright.ptx.decoding import PRED, S32, U32, Decode, Decoder, Operation
from kernwright.ptx.events import Access
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import Array, items
from kernwright.ptx.syntax import Instruction

_WHOLE_WARP = np.array([0xFFFFFFFF], np.uint32)
LIVE_LANES = _WHOLE_WARP.copy()  # As members: those of the warp that have not exited.


def ballot(votes: Array) -> Array:
    """For each lane, a bit for each of its warp's."""
    return np.packbits(votes, bitorder="little").view(np.uint32).repeat(WARP)


def require_members(batch: Batch, instruction: Instruction, members: Array = _WHOLE_WARP) -> None:
    """Every lane that an executing lane names must execute this too, unless it has exited."""
    if batch.active is None:
        return
    absent = batch.live & ~batch.active if members is not _WHOLE_WARP else ~batch.active
    absent_bits = ballot(absent)
    if (is_waiting := batch.active & (absent_bits & members != 0)).any():
        lane = int(np.argmax(is_waiting))
        missing = (int(absent_bits[lane] & members[lane % len(members)])).bit_length() - 1
        detail = f"{batch.thread_name(lane)} executes {instruction.opcode} without lane {missing} of its warp"
        raise KernelFault("divergent warp", detail, instruction.where)


def whole(batch: Batch, values: Array) -> Array:
    return values if len(values) > 1 else np.broadcast_to(values, batch.every_lane.shape)


def synchronise(d: Decoder) -> Operation:
    """bar.warp.sync."""
    d.need("sync")
    members, instruction = d.source(U32), d.instruction

    def run(batch: Batch) -> None:
        named = members(batch)
        require_members(batch, instruction, named)
        if (batch.of_active(named) != _WHOLE_WARP).any():
            raise d.unsupported("part of a warp in")
        for observer in batch.observers:
            observer.warps_met(batch.lanes())

    return run


def _shuffle(d: Decoder) -> Operation:
    d.need("sync")
    mode, kind, results = d.need("up", "down", "bfly", "idx"), d.type("b32"), d.group()
    targets = [d.target(each, result) for each, result in zip((kind, PRED), results, strict=False)]
    value, step, limits, members = d.source(kind), d.source(S32), d.source(S32), d.source(U32)
    instruction = d.instruction

    def run(batch: Batch) -> None:
        require_members(batch, instruction, members(batch))
        lane, amount, segment = batch.every_lane % WARP, step(batch) & 31, limits(batch) >> 8 & 31
        edge = (lane & segment) | (limits(batch) & 31 & ~segment)
        partner = {
            "up": lane - amount,
            "down": lane + amount,
            "bfly": lane ^ amount,
            "idx": (lane & segment) | (amount & ~segment),
        }[mode]
        exists = partner >= edge if mode == "up" else partner <= edge
        if (members(batch) != _WHOLE_WARP).any():
            is_named = members(batch) >> lane & members(batch) >> np.where(exists, partner, lane) & 1
            if len(strays := batch.lanes()[batch.of_active(is_named) == 0]):
                detail = f"{batch.thread_name(int(strays[0]))} shuffles with a mask that lacks it or the lane it reads"
                raise KernelFault("divergent warp", detail, instruction.where)
        got = whole(batch, value(batch))[batch.every_lane + (partner - lane) * exists]
        for target, result in zip(targets, (got, exists), strict=False):
            target(batch, result)

    return run


def _elect(d: Decoder) -> Operation:
    """Picks the lowest of the members."""
    d.need("sync")
    (leader, is_leader), instruction = d.group(2), d.instruction
    write_leader, write_choice, members = d.target(U32, leader), d.target(PRED, is_leader), d.source(U32)

    def run(batch: Batch) -> None:
        named = members(batch)
        require_members(batch, instruction, named)
        present = named & ballot(batch.live)
        lowest = np.bitwise_count(~present & present - 1).astype(np.uint32)
        write_leader(batch, lowest)
        write_choice(batch, lowest == batch.special("%laneid"))

    return run


def _matrix_form(d: Decoder) -> tuple[int, bool, str]:
    """How many matrices, whether they are transposed, and the space of their addresses."""
    for modifier in ("sync", "aligned", "m8n8", "b16"):
        d.need(modifier)
    space = "shared" if d.take("shared", "shared::cta") else "generic"
    return int(d.need("x1", "x2", "x4")[1]), bool(d.take("trans")), space


def _row_givers(batch: Batch, addresses: Array, count: int) -> list[Array]:
    """The lanes that each name a row, and their addresses."""
    return [each.reshape(-1, WARP)[:, : 8 * count].ravel() for each in (batch.lanes(), batch.of_active(addresses))]


def _store_matrices(d: Decoder) -> Operation:
    (count, is_transposed, space), (address, _), instruction = _matrix_form(d), d.address(), d.instruction
    sources = [d.source(U32, operand) for operand in d.group(count)]

    def run(batch: Batch) -> None:
        require_members(batch, instruction)
        matrices = np.stack([batch.of_active(source(batch)) for source in sources]).view(np.uint16)
        rows = matrices.reshape(count, -1, 8, 8).transpose((1, 0, 3, 2) if is_transposed else (1, 0, 2, 3))
        givers, addresses = _row_givers(batch, address(batch), count)
        batch.store(space, Access(instruction, givers, addresses, 16, items(rows.ravel().view(np.uint8), 16)))

    return run


def _load_matrices(d: Decoder) -> Operation:
    count, is_transposed, space = _matrix_form(d)
    targets = [d.target(U32, operand) for operand in d.group(count)]
    (address, _), instruction = d.address(), d.instruction

    def run(batch: Batch) -> None:
        require_members(batch, instruction)
        lanes, (givers, addresses) = batch.lanes(), _row_givers(batch, address(batch), count)
        rows = batch.load(space, Access(instruction, givers, addresses, 16))
        # Lane 4 * r + c gets elements 2 * c and 2 * c + 1 of row r: the matrix's words, in order.
        if is_transposed:
            words: Array = rows.view(np.uint16).reshape(-1, count, 8, 8).transpose(1, 0, 3, 2).copy().view(np.uint32)
        else:
            words = rows.view(np.uint32).reshape(-1, count, WARP).transpose(1, 0, 2).copy()
        for target, matrix in zip(targets, words.reshape(count, -1), strict=True):
            target(batch, batch.spread(matrix, lanes))

    return run


INSTRUCTIONS: dict[str, Decode] = {
    "shfl": _shuffle,
    "elect": _elect,
    "ldmatrix": _load_matrices,
    "stmatrix": _store_matrices,
}
