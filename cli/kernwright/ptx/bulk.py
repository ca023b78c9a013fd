"""Bulk copies, which TMA makes. Their bytes move at once; an observer sees to their timing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernwright.ptx import tensor_map
from kernwright.ptx.barriers import MemoryBarriers, block_and_offset
from kernwright.ptx.batch import WARP, Batch
from kernwright.ptx.decoding import S32, TYPES, U32, U64, Decoder, Operation, Source
from kernwright.ptx.events import CHUNK, Access, Barrier, ProxyAccess, Queue, Signal
from kernwright.ptx.memory import RANK_SHIFT, WINDOW_BITS, WINDOWS, Array, items
from kernwright.ptx.syntax import Instruction
from kernwright.ptx.tensor_map import MAP_ALIGNMENT, MAP_BYTES, MOST_RANK, swizzled

_SHARED = ("shared::cta", "shared::cluster")


class _Box(NamedTuple):
    """The global side of a copy, chunk by chunk."""

    addresses: Array
    inside: Array | None = None  # How many bytes of each are in the tensor; None if all are.
    swizzle_bytes: int = CHUNK
    shared_alignment: int = CHUNK


class _Side(NamedTuple):
    """The operands that name a box, and the box for one lane's values of them."""

    sources: list[Source]
    box: Callable[[Batch, int, list[int]], _Box]
    offsets: int = 0  # How many an im2col load has.

    def with_offsets(self, d: Decoder) -> "_Side":
        """Takes them, if it has any, as the next operand."""
        offsets = [d.source(TYPES["u16"], each) for each in d.group(self.offsets)] if self.offsets else []
        return self._replace(sources=self.sources + offsets)


class _Storing(set[int]):
    """The lanes that have issued a store. The groups of the others are all empty."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()


def _map_at(batch: Batch, instruction: Instruction, lane: int, address: int) -> tensor_map.TensorMap:
    found = None
    is_reachable = address >> WINDOW_BITS == WINDOWS["param"] >> WINDOW_BITS or batch.memory.find(address)
    if is_reachable and address % MAP_ALIGNMENT == 0:
        if (offset := address - WINDOWS["param"]) < len(batch.spaces["param"]):
            data = batch.spaces["param"][offset : offset + MAP_BYTES]
        else:
            addresses = address + np.arange(0, MAP_BYTES, CHUNK)
            data = batch.load("global", Access(instruction, np.full(len(addresses), lane), addresses, CHUNK))
        found = tensor_map.decode(data.tobytes().ljust(MAP_BYTES))
    if not found:
        detail = "names no aligned tensor map in a __grid_constant__ parameter or in global memory"
        raise batch.fault("bad copy", lane, detail, instruction)
    return found


def _tensor_side(d: Decoder, is_store: bool) -> _Side:
    rank, instruction = int(d.need(*(f"{n + 1}d" for n in range(MOST_RANK)))[0]), d.instruction
    is_im2col = d.take("tile", "im2col_no_offs" if is_store else "im2col").startswith("im2col")
    address, coordinates = d.tensor_address(rank)

    def box(batch: Batch, lane: int, values: list[int]) -> _Box:
        found, corner = _map_at(batch, instruction, lane, values[0]), tuple(values[1 : rank + 1])
        if len(found.extents) != rank:
            raise batch.fault("bad copy", lane, f"gives {rank} coordinates for {len(found.extents)} axes", instruction)
        if is_im2col != bool(found.pixels):
            raise batch.fault("bad copy", lane, "has a tensor map that was encoded for another mode", instruction)
        if corner[0] * found.element_bytes % CHUNK:
            raise batch.fault("misaligned access", lane, f"copies a box at {corner}, off 16 bytes", instruction)
        if is_store and min(corner) < 0:
            raise batch.fault("bad copy", lane, f"stores a box at the negative corner {corner}", instruction)
        if not found.pixels:
            return _Box(*found.locate(corner), found.swizzle_bytes, shared_alignment=128)
        offsets = tuple(values[rank + 1 :]) or (0,) * (rank - 2)
        if max(offsets) >= found.pixels.span:
            raise batch.fault("bad copy", lane, f"has the im2col offsets {offsets}, which are too large", instruction)
        if not all(base in bases for base, bases in zip(corner[1:-1], found.bases(), strict=True)):
            raise batch.fault("bad copy", lane, f"starts at {corner}, off the filter's bases", instruction)
        return _Box(*found.locate_pixels(corner, offsets), found.swizzle_bytes, shared_alignment=128)

    offsets = rank - 2 if is_im2col and not is_store else 0
    return _Side([address, *(d.source(S32, each) for each in coordinates)], box, offsets)


def _plain_side(d: Decoder, address: Source) -> _Side:
    def box(batch: Batch, lane: int, values: list[int]) -> _Box:
        start, size = values
        if size % CHUNK or not size:
            raise batch.fault("bad copy", lane, f"copies {size} bytes in bulk", d.instruction)
        return _Box(start + np.arange(0, size, CHUNK))

    return _Side([address, d.source(U32)], box)


def _global_side(d: Decoder, is_store: bool) -> tuple[Source, _Side]:
    """The shared address, and the global side. A plain copy's size follows both addresses."""
    is_tensor = d.take("tensor")
    if is_store and is_tensor:
        side = _tensor_side(d, is_store)
        return d.address()[0], side
    if is_store:
        start, shared = d.address()[0], d.address()[0]
        return shared, _plain_side(d, start)
    return d.address()[0], _tensor_side(d, is_store) if is_tensor else _plain_side(d, d.address()[0])


def _shared_chunks(batch: Batch, instruction: Instruction, lane: int, offset: int, box: _Box) -> Array:
    chunks = swizzled(offset // CHUNK + np.arange(len(box.addresses)), box.swizzle_bytes)
    batch.check_shared(instruction, lane, offset, int(chunks.max() + 1) * CHUNK, box.shared_alignment)
    return chunks


def _read(batch: Batch, instruction: Instruction, lane: int, box: _Box, barrier: Barrier) -> Array:
    """The box's chunks, with zeros for what lies outside the tensor."""
    chosen = slice(None) if box.inside is None else box.inside > 0
    moved = None if box.inside is None or (box.inside[chosen] == CHUNK).all() else box.inside[chosen]
    addresses, values = box.addresses[chosen], np.zeros(len(box.addresses), f"V{CHUNK}")
    access = Access(instruction, np.full(len(addresses), lane), addresses, CHUNK, moved=moved, agent=barrier)
    values[chosen] = batch.load("global", access)
    for observer in batch.observers:
        observer.bulk_copied(False, CHUNK * len(addresses) if moved is None else int(moved.sum()))
    return values


def _load(d: Decoder) -> Operation:
    d.need("mbarrier::complete_tx::bytes")
    (shared, side), (barrier_address, _), instruction = _global_side(d, is_store=False), d.address(), d.instruction
    side = side.with_offsets(d)
    masks = [d.source(TYPES["u16"])] if d.take("multicast::cluster") else []

    def copy(batch: Batch, lane: int, to: int, signalled: int, values: list[int]) -> None:
        barriers, lanes = batch.state(MemoryBarriers), np.array([lane])
        box, (block, offset) = (
            side.box(batch, lane, values[len(masks) :]),
            block_and_offset(batch, instruction, lane, to),
        )
        if masks:
            if not 0 < values[0] < 1 << batch.launch.cluster_blocks:
                raise batch.fault("bad copy", lane, f"multicasts to the blocks {values[0]:#b}", instruction)
            ranks = (rank for rank in range(batch.launch.cluster_blocks) if values[0] >> rank & 1)
            receivers = [
                barriers.at(instruction, lane, (n + 1) << RANK_SHIFT | signalled % 2**RANK_SHIFT) for n in ranks
            ]
        elif (receivers := [barriers.at(instruction, lane, signalled)])[0].block != block:
            raise batch.fault("bad copy", lane, "copies to one block and signals another", instruction)
        chunks = _shared_chunks(batch, instruction, lane, offset, box)
        data = _read(batch, instruction, lane, box, min(receivers, key=lambda each: each.block != block))
        for barrier in receivers:
            places = chunks + barrier.block * batch.shared_stride // CHUNK
            for observer in batch.observers:
                observer.proxy_accessed(ProxyAccess(instruction, lanes, places, barrier))
            items(batch.spaces["shared"], CHUNK)[places] = data
            barriers.signal(Signal(instruction, lanes, barrier, "bytes"), 0, -CHUNK * len(chunks))

    def run(batch: Batch) -> None:
        sources = shared, barrier_address, *masks, *side.sources
        for lane, (to, signalled, *values) in batch.each_lane(*(source(batch) for source in sources)):
            copy(batch, lane, to, signalled, values)

    return run


def _store(d: Decoder) -> Operation:
    d.need("bulk_group")
    (shared, side), instruction = _global_side(d, is_store=True), d.instruction

    def copy(batch: Batch, lane: int, offset: int, box: _Box) -> None:
        # An H100 stores the whole of a chunk that is partly inside the tensor (triton-lang/triton#11583).
        chosen = slice(None) if box.inside is None else box.inside > 0
        places = _shared_chunks(batch, instruction, lane, offset, box)[chosen]
        places += batch.block_of[lane] * batch.shared_stride // CHUNK
        for observer in batch.observers:
            observer.proxy_accessed(ProxyAccess(instruction, np.array([lane]), places, Queue("store's reading", lane)))
            observer.bulk_copied(True, CHUNK * len(places))
        lanes, data = np.full(len(places), lane), items(batch.spaces["shared"], CHUNK)[places]
        batch.store(
            "global", Access(instruction, lanes, box.addresses[chosen], CHUNK, data, agent=Queue("store", lane))
        )

    def run(batch: Batch) -> None:
        # The lanes of a warp may all issue the same store, as CUTLASS's do. The first stands for the rest.
        operands = (source(batch) for source in (shared, *side.sources))
        for lanes, (_, offset, *values) in batch.alike(batch.every_lane // WARP, *operands):
            batch.state(_Storing).add(lane := int(lanes[0]))
            copy(batch, lane, offset, side.box(batch, lane, values))

    return run


def _prefetch(d: Decoder) -> Operation:
    """There is no cache to fill, but the operands must make sense."""
    d.need("L2")
    d.need("global")
    side = _tensor_side(d, is_store=False).with_offsets(d) if d.take("tensor") else _plain_side(d, d.address()[0])

    def run(batch: Batch) -> None:
        for lane, values in batch.each_lane(*(source(batch) for source in side.sources)):
            side.box(batch, lane, values)

    return run


def _group(d: Decoder, commits: bool) -> Operation:
    only_reading, pending = not commits and d.take("read"), 0 if commits else d.immediate()

    def run(batch: Batch) -> None:
        for lane in (lane for lane in batch.state(_Storing) if batch.active is None or batch.active[lane]):
            for queue in [Queue("store's reading", lane), Queue("store", lane)][: 1 if only_reading else 2]:
                for observer in batch.observers:
                    if commits:
                        observer.queue_committed(queue)
                    else:
                        observer.queue_waited(queue, np.array([lane]), pending)

    return run


def decode(d: Decoder) -> Operation:
    """cp.async.bulk, in all its forms."""
    d.symbols.frame.has_agents = True
    if action := d.take("commit_group", "wait_group"):
        return _group(d, commits=action == "commit_group")
    if d.take("prefetch"):
        operation = _prefetch(d)
    elif d.need("global", *_SHARED) == "global":
        d.need("shared::cta")
        operation = _store(d)
    else:
        d.need("global")
        operation = _load(d)
    if d.take("L2::cache_hint"):
        d.source(U64)
    return operation
