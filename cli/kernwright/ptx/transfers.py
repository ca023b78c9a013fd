"""Loads, stores and asynchronous copies. A copy's bytes move at once; an observer sees to its timing."""

import numpy as np

from kernwright.ptx import bulk, signalling
from kernwright.ptx.barriers import MemoryBarriers, block_and_offset
from kernwright.ptx.batch import Batch
from kernwright.ptx.conversion import packed
from kernwright.ptx.decoding import PRED, U32, Decode, Decoder, Operation, Source, Type
from kernwright.ptx.events import Access, Signal
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import RANK_SHIFT, WINDOWS, items
from kernwright.ptx.syntax import Register
from kernwright.ptx.warps import whole

_SPACES = {"global": "global", "const": "global", "shared": "shared", "shared::cta": "shared", "local": "local"}
_SPACES |= {"shared::cluster": "cluster", "param": "param", "": "generic"}
_HINTS = (
    "ca", "cg", "cs", "cv", "lu", "wb", "wt", "nc", "weak", "volatile", "L2::64B", "L2::128B", "L2::256B",
    "L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::no_allocate",
)  # fmt: skip


def _shape(d: Decoder) -> tuple[str, Type, int]:
    """The space, the type and the count of a load's or a store's values."""
    while d.take(*_HINTS):
        pass
    space, kind, count = _SPACES[d.take(*_SPACES)], d.type(), int(d.take("v2", "v4")[1:] or 1)
    d.symbols.frame.has_agents |= space == "cluster"
    if kind is PRED or kind.bits * count > 128:
        raise d.unsupported("this width")
    return space, kind, count


def _address(d: Decoder, space: str) -> tuple[Source, str]:
    address, own_space = d.address()
    return address, own_space or space


def _load(d: Decoder) -> Operation:
    space, kind, count = _shape(d)
    targets = [d.target(kind, operand) for operand in d.group(count)]
    address, space = _address(d, space)
    instruction, size = d.instruction, kind.dtype.itemsize * count

    def run(batch: Batch) -> None:
        addresses = address(batch)
        if space == "param" and len(addresses) == 1:
            rows = batch.load(space, Access(instruction, batch.every_lane[:1], addresses, size))
        else:
            lanes = batch.lanes()
            rows = batch.spread(batch.load(space, Access(instruction, lanes, batch.of_active(addresses), size)), lanes)
        for target, column in zip(targets, rows.view(kind.dtype).reshape(-1, count).T.copy(), strict=True):
            target(batch, column)

    return run


def _store(d: Decoder) -> Operation:
    space, kind, count = _shape(d)
    if d.take("async"):
        return _store_asynchronously(d, space, kind, count)
    address, space = _address(d, space)
    values, instruction, size = _stored(d, kind, count), d.instruction, kind.dtype.itemsize * count

    def run(batch: Batch) -> None:
        addresses = batch.of_active(address(batch))
        batch.store(space, Access(instruction, batch.lanes(), addresses, size, batch.of_active(values(batch))))

    return run


def _stored(d: Decoder, kind: Type, count: int) -> Source:
    """The next operand, as one item for each lane."""
    sources, size = [d.source(kind, operand) for operand in d.group(count)], kind.dtype.itemsize * count
    return lambda batch: items(packed([source(batch) for source in sources]).view(np.uint8).ravel(), size)


def _store_asynchronously(d: Decoder, space: str, kind: Type, count: int) -> Operation:
    """st.async, whose bytes count at an mbarrier of the block that gets them."""
    d.need("mbarrier::complete_tx::bytes")
    if space not in ("cluster", "generic") or kind.bits < 32:
        raise d.unsupported("this form")
    (address, _), values, (barrier_address, _) = d.address(), _stored(d, kind, count), d.address()
    instruction, size = d.instruction, kind.dtype.itemsize * count
    window = WINDOWS["shared"] if space == "generic" else 0
    d.symbols.frame.has_agents = True

    def run(batch: Batch) -> None:
        if batch.launch.cluster_blocks == 1:
            raise batch.fault("bad copy", batch.lanes()[0], "uses st.async with no cluster", instruction)
        barriers, addresses, stored = batch.state(MemoryBarriers), whole(batch, address(batch) - window), values(batch)
        for lanes, (signalled, _) in batch.alike(barrier_address(batch) - window, addresses >> RANK_SHIFT):
            barrier = barriers.at(instruction, lanes[0], signalled)
            if block_and_offset(batch, instruction, lanes[0], int(addresses[lanes[0]]))[0] != barrier.block:
                raise batch.fault("bad copy", lanes[0], "stores to one block and signals another", instruction)
            own = whole(batch, stored)[lanes]
            batch.store("cluster", Access(instruction, lanes, addresses[lanes], size, own, agent=barrier))
            barriers.signal(Signal(instruction, lanes, barrier, "bytes"), 0, -size * len(lanes))

    return run


def _asynchronous(d: Decoder) -> Operation:
    d.need("async")
    if form := d.take("bulk", "mbarrier"):
        return bulk.decode(d) if form == "bulk" else signalling.arrive_after_copies(d)
    action = d.take("commit_group", "wait_group", "wait_all")
    if not action:
        return _copy(d)
    pending = d.immediate() if action == "wait_group" else 0

    def run(batch: Batch) -> None:
        for observer in batch.observers:
            if action != "wait_group":
                observer.committed(batch.lanes())
            if action != "commit_group":
                observer.waited(batch.lanes(), pending)

    return run


def _copy(d: Decoder) -> Operation:
    bypasses_l1 = d.need("ca", "cg") == "cg"
    d.need("shared", "shared::cta")
    d.need("global")
    d.take("L2::64B", "L2::128B", "L2::256B")
    (to, _), (source, _), size = d.address(), d.address(), d.immediate()
    if size not in ((16,) if bypasses_l1 else (4, 8, 16)):
        raise d.unsupported("this size")
    is_skip = d.has_operand and isinstance(last := d.peek(), Register) and last.bits == 1
    limit = d.source(PRED if is_skip else U32) if d.has_operand else None
    instruction = d.instruction

    def run(batch: Batch) -> None:
        lanes, addresses = batch.lanes(), batch.of_active(source(batch))
        moved = np.array([size]) if limit is None else ~limit(batch) * size if is_skip else limit(batch)
        moved = batch.of_active(moved.astype(np.int64))
        if (moved > size).any():
            who = batch.thread_name(lanes[np.argmax(moved)])
            raise KernelFault("bad copy", f"{who} reads {moved.max()} bytes in a copy of {size}", instruction.where)
        values = batch.load(
            "global", Access(instruction, lanes, addresses, size, None, moved if moved.min() < size else None)
        )
        batch.store("shared", Access(instruction, lanes, batch.of_active(to(batch)), size, values))

    return run


def _prefetch(d: Decoder) -> Operation:
    """There are no caches to fill, and no address makes it fault."""
    d.take("global", "param", "const")
    d.need("tensormap", "L1", "L2", "L2::evict_last", "L2::evict_normal")
    d.address()
    return lambda batch: None


INSTRUCTIONS: dict[str, Decode] = {"ld": _load, "st": _store, "cp": _asynchronous, "prefetch": _prefetch}
