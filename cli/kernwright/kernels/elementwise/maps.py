"""Elementwise maps: all axes walked as one, in vectors, straight into registers or through the ring."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from kernwright.ir.expr import Read
from kernwright.ir.poly import ZERO
from kernwright.ir.targets import PORTABLE_SHARED_BYTES
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.request import Request, nearest_power_of_two, power_of_two_above
from kernwright.plan.steps import Pins, Variant
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import LEAST_COPY_BYTES, Access, Epilogue, Transfers, stage_bytes
from kernwright.plan.work import Work
from kernwright.tiles.rates import bytes_in_flight
from kernwright.tiles.registers import blocks_if_heavy, gather_registers, load_registers

MOST_LOAD_REGISTERS = 32  # For the vectors that a thread has in flight.
_THREADS = 256
_MOST_VECTORS = 8
_MOST_STORES = 4  # For one vector.
_LEAST_ITERATIONS = 8
_MOST_DOUBLED_REGISTERS = 24


@dataclass(frozen=True, kw_only=True)
class PlainMap(Variant):
    """Unless it says otherwise, its threads load their vectors straight into registers."""

    vectors: int  # A thread's in each iteration.
    stages: int = 1
    stage_bytes: int = 0
    unroll: bool = True
    staged: tuple[Access, ...] = ()


@dataclass(frozen=True, kw_only=True)
class MapVariant(PlainMap):
    template = "elementwise/map.cu.j2"

    doubled: tuple[Access, ...]  # What is double buffered in registers, and not in shared memory.

    @property
    def shares_stages(self) -> bool:
        """Whether a thread reads what another copied, as it does unless each copy is one whole vector."""
        return any(access.width != self.epilogue.vec_size for access in self.staged)

    @property
    def paired_stores(self) -> list[Access]:
        return [access for access, _ in self.epilogue.stores if access.is_paired]


def plan(request: Request, most: int = 2 * VECTOR_BYTES) -> MapVariant:
    """With at most so many elements in a vector."""
    work = request.work
    group = Group("element", work.axes)
    transfers = Transfers(work, request.kernel, [group], request.assumptions)
    most = VECTOR_BYTES if request.pinned("stages", 1) > 1 else most  # In a stage, a nibble takes a byte.
    epilogue = transfers.epilogue(group, min(vec_size_along(transfers, work, group), most))
    streamed = [access for access in epilogue.loads if is_streamed(access.element, group)]

    staged: list[Access] = []
    if request.pinned("stages", 1) > 1:
        staged = streamed or [access for access in epilogue.loads if not access.is_uniform]
        if not staged:
            raise request.refuse("stages", "the step reads no tensor that could be buffered", 1)
    vector_bytes = epilogue.vec_size * sum(access.dtype.bytes for access in staged)
    threads, vectors = block_shape(request, group, epilogue, streamed, vector_bytes)
    tile = threads * vectors * epilogue.vec_size
    stages = request.stages(1, stage_bytes(staged, tile))
    unroll = request.unroll(vectors * max((epilogue.vec_size // access.width for access in staged), default=1))

    iterations = max(_LEAST_ITERATIONS, power_of_two_above(2 * stages)) if staged else 1
    if not staged and not unroll:
        vectors, iterations = 1, vectors
    epilogue = replace(epilogue, loads=tuple(access for access in epilogue.loads if access not in staged))
    doubled = staged if stages == 2 and _suits_registers(staged, vectors * epilogue.vec_size) else []
    epilogue = epilogue if staged else epilogue.with_tables(threads * vectors * epilogue.vec_size * iterations)
    staged = [] if doubled else staged
    loaded = vectors * sum(held_registers(access, epilogue.vec_size) for access in epilogue.loads)
    plain = "plain loads keep enough bytes in flight, and no thread needs another's"
    return MapVariant(
        tiling=Tiling((Side(group, threads * vectors * epilogue.vec_size, iterations),)),
        threads=threads,
        stages=stages,
        stage_bytes=stage_bytes(staged, tile),
        result_bytes=epilogue.table_bytes,
        unroll=unroll,
        staged=tuple(staged),
        epilogue=epilogue,
        vectors=vectors,
        blocks_per_sm=blocks_if_heavy(threads, with_loads(loaded + gather_registers(epilogue))),
        doubled=tuple(doubled),
        pins={"threads": threads, "stages": stages, "unroll": unroll}
        | ({"tile": {group.axes[-1].name: tile}} if group.axes else {}),
        reasons=(
            f"axes {group} are walked as one, in vectors of {epilogue.vec_size}: as many as one access takes",
            f"{tile} elements a tile: {request.why('tile', 'enough loads in flight to cover memory latency')}",
            request.explain_stages(stages, plain),
            *(f"{access}, double buffered in registers" for access in doubled),
        ),
    )


def candidates(request: Request) -> Iterator[Pins]:
    best = plan(request)
    if axes := request.work.axes:
        shapes = ((threads, vectors) for threads in (256, 128, 512) for vectors in (1, 2, 4))
        yield from (
            {"threads": n, "tile": {axes[-1].name: n * vectors * best.epilogue.vec_size}} for n, vectors in shapes
        )
    if any(not access.is_uniform for access in best.epilogue.loads):
        yield from ({"stages": stages} for stages in (2, 3, 4))


def vec_size_along(transfers: Transfers, work: Work, group: Group) -> int:
    """That of one store; or of a few, where a load of four-bit elements would be of only a word or so."""
    most = _MOST_STORES * (natural := transfers.natural_vec_size(group))
    is_full = any(natural == element.tensor.widest for element, _ in work.stores)
    packed = (node for node in work.plain_reads if node.tensor.is_packed and is_full)
    return max([natural, *(transfers.width(node, group, most) for node in packed)])


def held_registers(access: Access, vec_size: int) -> int:
    """For one vector. Where each element has divisions of its own, their addresses share no base, and count too; as
    does a quotient for each divisor that is known only at launch."""
    divisors = {atom.right for atom in access.offset.atoms() if atom.operator in ("//", "%")}
    are_apart = access.width == 1 and not access.is_uniform and any(each.divisor({}) % vec_size for each in divisors)
    return load_registers([access], vec_size) + vec_size * are_apart * (1 + sum(bool(each.names) for each in divisors))


def with_loads(registers: int) -> int:
    """All of a thread's registers. Each that is loaded may need another, for an address or a wider value."""
    return 24 + 2 * registers


def _suits_registers(staged: list[Access], elements: int) -> bool:
    """Whether some accesses are too narrow for cp.async, and a thread has room for two tiles of all."""
    is_narrow = any(access.width * access.dtype.bytes < LEAST_COPY_BYTES for access in staged)
    is_plain = not any(access.is_uniform for access in staged)
    return is_narrow and is_plain and load_registers(staged, elements) <= _MOST_DOUBLED_REGISTERS


def is_streamed(element: Read, group: Group) -> bool:
    """Whether the read moves with every index, and so is not a broadcast that the cache serves."""
    return bool(group.axes) and all(element.offset.stride(axis.name) != ZERO for axis in group.axes)


def block_shape(
    request: Request, group: Group, epilogue: Epilogue, streamed: list[Access], staged_vector_bytes: int
) -> tuple[int, int]:
    """The threads of a block, and the vectors that each takes in an iteration."""
    stages = request.pinned("stages", 1)
    most_vectors = PORTABLE_SHARED_BYTES // max(staged_vector_bytes * stages, 1)  # In a whole tile.
    if "tile" in request.pins:
        tile = _pinned_tile(request, group, epilogue.vec_size, staged_vector_bytes)
        threads = request.threads(min(_THREADS, tile // epilogue.vec_size))
        return threads, tile // (threads * epilogue.vec_size)

    threads = _THREADS
    while threads > max(most_vectors, 32):
        threads //= 2
    threads = request.threads(threads)
    if threads * staged_vector_bytes > PORTABLE_SHARED_BYTES:
        key = "threads" if threads > 32 else "stages"
        raise request.refuse(key, "one stage would not fit in shared memory", 32 if threads > 32 else 1)
    sizes = {access: access.element.tensor.bytes_of(epilogue.vec_size) for access in streamed}
    in_parts = [size for access, size in sizes.items() if access.mask]  # As in a join, a vector may need only one.
    loaded = (sum(sizes.values()) - sum(in_parts) + max(in_parts, default=0)) * max(stages - 1, 1)
    vectors = min(power_of_two_above(-(-bytes_in_flight(request) // max(loaded, 16 // _MOST_VECTORS))), _MOST_VECTORS)
    # Small inputs get small tiles, so that every SM has a share.
    fair_share = request.typical(group.extent) // (2 * request.target.sms * epilogue.vec_size)
    most_vectors = min(
        most_vectors,
        fair_share,
        threads * MOST_LOAD_REGISTERS // max(load_registers(epilogue.loads, epilogue.vec_size), 1),
    )
    while vectors > 1 and threads * vectors > most_vectors:
        vectors //= 2
    return threads, vectors


def _pinned_tile(request: Request, group: Group, vec_size: int, staged_vector_bytes: int) -> int:
    pinned: dict[str, int] = request.pinned("tile")
    if not group.axes:
        raise request.refuse("tile", "the step has only one element", "{}")
    index, tile = group.axes[-1].name, prod(pinned.values())
    threads = request.threads(32)
    most = vec_size * min(
        1024 * _MOST_VECTORS, (threads if "threads" in request.pins else _THREADS) * 4 * _MOST_VECTORS
    )
    while most // vec_size * staged_vector_bytes > PORTABLE_SHARED_BYTES:
        most //= 2
    nearest = nearest_power_of_two(tile, least := threads * vec_size, most)
    if list(pinned) != [index] or tile != nearest:
        reason = f"a tile lies along the output's contiguous index, and is a power of two from {least} to {most}"
        raise request.refuse("tile", reason, f"{{{index}: {nearest}}}")
    return tile
