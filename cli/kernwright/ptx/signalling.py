"""Instructions that order threads: mbarriers, named and cluster barriers, fences, and the wait for a kernel."""

from collections.abc import Callable, Iterator

import numpy as np

from kernwright.ptx import warps
from kernwright.ptx.barriers import MemoryBarriers, ThreadBarriers, let_pass
from kernwright.ptx.batch import Batch
from kernwright.ptx.decoding import PRED, U32, U64, Decode, Decoder, Operation, Source, Wait
from kernwright.ptx.events import Barrier, Signal
from kernwright.ptx.faults import KernelFault
from kernwright.ptx.memory import RANK_SHIFT, WINDOWS, Array
from kernwright.ptx.syntax import Special

_NONE, _ONE = np.zeros(1, np.uint32), np.ones(1, np.uint32)


def _shared_address(d: Decoder, *more_spaces: str) -> Source:
    is_generic = not d.take("shared", "shared::cta", *more_spaces)
    d.need("b64")
    address, _ = d.address()
    return (lambda batch: address(batch) - WINDOWS["shared"]) if is_generic else address


def _initialise(d: Decoder) -> Operation:
    address, count = _shared_address(d), d.source(U32)

    def run(batch: Batch) -> None:
        for lanes, (at, expected) in batch.alike(address(batch), count(batch)):
            batch.state(MemoryBarriers).initialise(d.instruction, lanes, at, expected)

    return run


def _invalidate(d: Decoder) -> Operation:
    address = _shared_address(d)

    def run(batch: Batch) -> None:
        for lanes, (at,) in batch.alike(address(batch)):
            batch.state(MemoryBarriers).invalidate(d.instruction, lanes, at)

    return run


def _arrive(d: Decoder) -> Operation:
    """arrive, expect_tx, or both. The state that an arrival gives is the number of its phase."""
    arrives, expects = d.take("arrive"), d.take("expect_tx")
    is_relaxed = d.take("release", "relaxed") == "relaxed" or not arrives
    d.take("cta", "cluster")
    result = d.operand() if arrives else Special("_")
    write, address = d.target(U64, result), _shared_address(d, "shared::cluster")
    number = d.source(U32) if expects or d.has_operand else lambda batch: _ONE

    def run(batch: Batch) -> None:
        barriers, states = batch.state(MemoryBarriers), np.zeros(len(batch.live), np.uint64)
        for lanes, (at, each) in batch.alike(address(batch), number(batch)):
            barrier = barriers.at(d.instruction, lanes[0], at)
            states[lanes] = barrier.phase
            arrivals, more_bytes = (bool(arrives), each) if expects else (each, 0)
            signal = Signal(d.instruction, lanes, barrier, "relaxed" if is_relaxed else "arrival")
            barriers.signal(signal, arrivals * len(lanes), more_bytes * len(lanes))
        write(batch, states)

    return run


def arrive_after_copies(d: Decoder) -> Operation:
    """cp.async.mbarrier.arrive. Without .noinc, it first adds one to the arrivals that are due."""
    d.need("arrive")
    counts, address = bool(d.take("noinc")), _shared_address(d)
    d.symbols.frame.has_agents = True

    def run(batch: Batch) -> None:
        barriers = batch.state(MemoryBarriers)
        for lanes, (at,) in batch.alike(address(batch)):
            signal = Signal(d.instruction, lanes, barriers.at(d.instruction, lanes[0], at), "copies")
            barriers.signal(signal, counts * len(lanes), 0)

    return run


def _wait(d: Decoder) -> Wait:
    by_parity, instruction = d.take("parity"), d.instruction
    d.take("acquire")
    d.take("cta", "cluster")
    write, address, phase = d.target(PRED), _shared_address(d), d.source(U32 if by_parity else U64)
    if d.has_operand:
        d.source(U32)  # How long to try.

    def waits(batch: Batch) -> Iterator[tuple[Array, Barrier, bool]]:
        for lanes, (at, number) in batch.alike(address(batch), phase(batch)):
            barrier = batch.state(MemoryBarriers).at(instruction, lanes[0], at)
            if by_parity and number > 1:
                raise batch.fault("wrong parity", lanes[0], f"waits for parity {number}", instruction)
            yield lanes, barrier, (barrier.phase - number) % 2 == 1

    def holds(batch: Batch) -> Array:
        held = np.zeros_like(batch.live)
        for lanes, _, is_over in waits(batch):
            held[lanes] = not is_over
        return held

    def run(batch: Batch) -> None:
        passes = np.zeros_like(batch.live)
        for lanes, barrier, is_over in waits(batch):
            if is_over:
                passes[lanes] = True
                let_pass(batch, Signal(instruction, lanes, barrier))
        write(batch, passes)

    def stuck(batch: Batch) -> KernelFault:
        lanes, barrier, _ = min(waits(batch), key=lambda each: each[1].arrivals_due)
        detail = (
            f"waits for parity {barrier.phase % 2} of {barrier.name}, which is in phase {barrier.phase} with "
            f"{barrier.arrivals_due} of {barrier.expected} arrivals and {barrier.bytes_due} bytes due"
        )
        return batch.fault("deadlock" if barrier.arrivals_due else "wrong byte count", lanes[0], detail, instruction)

    return Wait(holds, stuck, after=run, gives_up=True)


def _memory_barrier(d: Decoder) -> Operation | Wait:
    d.symbols.frame.has_agents = True
    actions: dict[str, Callable[[Decoder], Operation | Wait]] = {
        "init": _initialise, "inval": _invalidate, "try_wait": _wait, "test_wait": _wait,
    }  # fmt: skip
    if action := d.take(*actions):
        return actions[action](d)
    if {"arrive", "expect_tx"}.isdisjoint(d.instruction.modifiers):
        raise d.unsupported()
    return _arrive(d)


def _first_active(batch: Batch) -> int:
    return int(batch.lanes()[0])


def _named_barrier(d: Decoder) -> Operation | Wait:
    d.take("cta")
    action, instruction = d.need("sync", "arrive", "red"), d.instruction
    waits, reduction = action != "arrive", d.need("popc", "and", "or") if action == "red" else ""
    write = d.target(d.type("u32" if reduction == "popc" else "pred")) if reduction else None
    has_count = len(instruction.operands) > (3 if reduction else 1) or not waits
    number, count = d.source(U32), d.source(U32) if has_count else lambda batch: _NONE
    vote = d.source(PRED) if reduction else None

    def tell(batch: Batch) -> None:
        assert write
        tallies = batch.state(ThreadBarriers).tallies  # For `and`, of those against.
        write(batch, tallies.copy() if reduction == "popc" else (tallies > 0) ^ (reduction == "and"))

    def arrive(batch: Batch) -> None:
        warps.require_members(batch, instruction, warps.LIVE_LANES)
        if vote:
            batch.state(ThreadBarriers).votes[batch.lanes()] = batch.of_active(vote(batch)) ^ (reduction == "and")
        for lanes, (barrier, threads) in batch.alike(number(batch), count(batch)):
            batch.state(ThreadBarriers).arrive(instruction, lanes, barrier, threads, waits)

    if not waits:
        return arrive
    return Wait(
        lambda batch: batch.state(ThreadBarriers).held,
        lambda batch: batch.state(ThreadBarriers).stuck(instruction, _first_active(batch)),
        before=arrive,
        after=tell if reduction else None,
    )


def _cluster_barrier(d: Decoder) -> Operation | Wait:
    instruction = d.instruction
    if d.need("arrive", "wait") == "arrive":
        is_relaxed = d.take("release", "relaxed") == "relaxed"

        def arrive(batch: Batch) -> None:
            if "aligned" in instruction.modifiers:
                warps.require_members(batch, instruction, warps.LIVE_LANES)
            for lanes, _ in batch.alike():
                batch.state(ThreadBarriers).arrive_in_cluster(instruction, lanes, is_relaxed)

        return arrive
    d.take("acquire")

    def holds(batch: Batch) -> Array:
        barriers = batch.state(ThreadBarriers)
        return barriers.in_cluster_phase | ~barriers.owes_cluster_wait

    def run(batch: Batch) -> None:
        barriers = batch.state(ThreadBarriers)
        for lanes, _ in batch.alike():
            barriers.owes_cluster_wait[lanes] = False
            let_pass(batch, Signal(instruction, lanes, barriers.cluster_barrier(lanes[0])))

    detail = "waits at the cluster's barrier, where not every thread arrives"
    return Wait(holds, lambda batch: batch.fault("deadlock", _first_active(batch), detail, instruction), after=run)


def _barrier(d: Decoder) -> Operation | Wait:
    if d.take("warp"):
        return warps.synchronise(d)
    d.take("aligned")
    d.symbols.frame.has_agents = True
    return _cluster_barrier(d) if d.take("cluster") else _named_barrier(d)


def _fence(d: Decoder) -> Operation:
    if d.opcode == "membar" or d.take("sc", "acq_rel"):  # It orders only by way of atomics, which here order nothing.
        d.need("cta", "cluster", "gpu", "gl", "sys")
        return lambda batch: None
    if d.take("mbarrier_init"):
        d.need("release")
        d.need("cluster")
        event = "fenced_initialisation"
    else:
        d.need("proxy")
        d.need("async")
        d.take("shared::cta", "shared::cluster")
        event = "fenced_proxy"
    d.symbols.frame.has_agents = True

    def run(batch: Batch) -> None:
        for lanes, _ in batch.alike():
            for observer in batch.observers:
                getattr(observer, event)(lanes)

    return run


def _grid_dependency(d: Decoder) -> Operation:
    """Launches run one after another here, so only observers have anything to do."""
    waits = d.need("wait", "launch_dependents") == "wait"

    def run(batch: Batch) -> None:
        for observer in batch.observers if waits else ():
            observer.waited_for_grid(batch.lanes())

    return run


def _map_address(d: Decoder) -> Operation:
    window = 0 if d.take("shared::cluster") else WINDOWS["shared"]
    kind = d.type("u64") if window else d.type("u32", "u64")
    d.symbols.frame.has_agents = True

    def mapped(address: Array, rank: Array) -> Array:
        return address % (1 << RANK_SHIFT) | (rank.astype(kind.dtype) + 1) << RANK_SHIFT | window

    return d.map(mapped, kind, kind, U32)


INSTRUCTIONS: dict[str, Decode] = {
    "mbarrier": _memory_barrier,
    "fence": _fence,
    "membar": _fence,
    "mapa": _map_address,
    "griddepcontrol": _grid_dependency,
}
BARRIERS: dict[str, Decode] = {"bar": _barrier, "barrier": _barrier}
