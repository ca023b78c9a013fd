"""Scatter-adds of integers: into bins in shared memory where the table is small, or else straight to memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from kernwright.emit.expressions import InVector, Leaves
from kernwright.emit.text import Text
from kernwright.emit.variant_code import VariantCode, code_for
from kernwright.ir.bounds import bounds_of, magnitude
from kernwright.ir.expr import Axis, Read, bare, position, read
from kernwright.ir.kernel import is_offset
from kernwright.ir.poly import ONE, Poly
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES, Scattered, Sizes, dense_strides
from kernwright.kernels.elementwise.maps import MOST_LOAD_REGISTERS
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.steps import Effort, Variant
from kernwright.plan.tiling import Group, Side, Tiling, flatten
from kernwright.plan.transfer import Access, Epilogue, Transfers
from kernwright.plan.work import Work, free_axes
from kernwright.tiles.registers import load_registers

_THREADS = 512
_BLOCKS_PER_SM = 2  # Each block clears and adds up its bins once, so fewer blocks do less of that.
_MOST_VECTORS = 4
_MOST_BIN_BYTES = 48 * 1024  # Static shared memory.
_MOST_COPIED_BYTES = 32 * 1024
_LEAST_TERMS_A_BIN = 2
_MOST_ITERATIONS = 64


class Bins(NamedTuple):
    """A block's own sums, for those axes of the table that do not stay the same throughout the block."""

    group: Group
    capacity: int
    copies: int  # Lanes take them in turn. With one for each lane, no data can cause a bank conflict.
    bytes: int  # Of one sum.
    number: Poly  # That of a term's bin.
    offset: Poly  # In the table, of the bin at a position along `group`.


@dataclass(frozen=True, kw_only=True)
class ScatterAddVariant(Variant):
    template = "elementwise/scatter_add.cu.j2"

    vectors: int
    bins: Bins | None
    merges_runs: bool  # Whether a thread sums successive terms for one element itself.

    @property
    def transfers(self) -> list[str]:
        return [*map(str, self.epilogue.loads), *(f"{each.name}: atomic additions" for each, _ in self.epilogue.stores)]

    @property
    def streamed(self) -> Iterable[Access]:
        return (each for each in (self.epilogue.loads if self.bins else self.epilogue.accesses) if not each.is_uniform)

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        words = self.bins.capacity * self.bins.copies if self.bins else 0
        return self.effort_on(3 * prod(self.lengths(sizes)) + words, work, 3e-8)


def plan(request: Request) -> ScatterAddVariant:
    work = request.work
    if request.pinned("stages", 1) > 1:
        raise request.refuse("stages", "a scatter-add loads straight into registers", 1)
    cut = len(_batch_axes(request))
    batch, group = Group("batch", work.axes[:cut]), Group("element", work.axes[cut:])
    transfers = Transfers(work, request.kernel, [batch, group], request.assumptions)
    ((element, term),) = work.stores
    nodes = [node for node in work.all_reads if not node.data]
    # Where neighbouring terms go to neighbouring elements, neighbouring lanes take them, so that their `red`s meet.
    is_along_rows = bool(group.axes) and element.offset.stride(group.axes[-1].name) == ONE
    streamed = [node for node in nodes if free_axes(node, group.axes[-1:])]
    vec_size = 1 if is_along_rows else max((transfers.width(node, group) for node in streamed), default=1)
    vec_size = min([vec_size, *(2 * VECTOR_BYTES // node.dtype.bytes for node in streamed)])
    loads = tuple(transfers.access(node, group, vec_size, prefer_uncut=True) for node in nodes)

    terms, batches = request.typical(group.extent), request.typical(batch.extent)
    share = min(-(-terms * batches // (_BLOCKS_PER_SM * request.target.sms)), terms)
    threads = request.threads(min(max(power_of_two_above(-(-share // vec_size)), 4 * WARP), _THREADS))
    most = min(
        _MOST_VECTORS * (2 if vec_size == 1 else 1), MOST_LOAD_REGISTERS // max(load_registers(loads, vec_size), 1)
    )
    vectors = max(min(most, -(-share // (threads * vec_size))), 1)
    if pinned := request.pinned("tile"):
        vectors = min(max(prod(pinned.values()) // (threads * vec_size), 1), 8)
        nearest = {axis.name: vectors * threads * vec_size for axis in group.axes[-1:]}
        if pinned != nearest:
            raise request.refuse(
                "tile", "a tile lies along the last index, with up to 8 vectors for each thread", nearest
            )
    tile = threads * vectors * vec_size
    iterations = min(max(share // tile, 1), _MOST_ITERATIONS)
    bins = _bins(request, batch, min(tile * iterations, terms), tile * iterations)
    subscripts = _in_table(element).subscripts
    are_apart = any(each.stride(axis.name) == ONE for each in subscripts for axis in group.axes[-1:])
    merges_runs = not are_apart and not (bins and bins.copies == WARP)
    if bins:
        where = (
            f"each block sums its terms in shared memory, in {bins.copies} x {bins.capacity} bins, and adds those once"
        )
    else:
        where = "each term goes straight to memory: the table is too large for shared memory, or for a block's terms"
    sides = Side(batch, 1), Side(group, tile, iterations if bins else 1)
    return ScatterAddVariant(
        tiling=Tiling(sides if batch.axes else sides[1:]),
        threads=threads,
        stages=1,
        stage_bytes=0,
        result_bytes=bins.capacity * bins.copies * bins.bytes if bins else 0,
        unroll=True,
        staged=(),
        epilogue=Epilogue(vec_size, loads, ((transfers.unaligned(element, 1), term),)),
        vectors=vectors,
        bins=bins,
        merges_runs=merges_runs,
        pins={"threads": threads} | ({"tile": {group.axes[-1].name: tile}} if group.axes else {}),
        reasons=(
            f"terms {group} are walked as one, in vectors of {vec_size}",
            where,
            *["a thread first sums each run of terms for one element, so equal values do not queue"] * merges_runs,
        ),
    )


def _in_table(element: Read) -> Read:
    assert isinstance(element.tensor, Scattered)
    return read(element.tensor.own, element.subscripts[: element.tensor.rank])


def _batch_axes(request: Request) -> tuple[Axis, ...]:
    """The leading indices that each pick a table of their own, if such a table has terms enough to fill a block."""
    work, found = request.work, list[Axis]()
    offsets = [each for each in _in_table(work.stores[0].element).subscripts if is_offset(each, dict(work.axes))]
    for number, axis in enumerate(work.axes):
        terms = request.typical(Group("", work.axes[number + 1 :]).extent)
        if terms < 2 * _THREADS or not any(axis.name in each.names for each in offsets):
            break
        found.append(axis)
    return tuple(found)


def _bins(request: Request, batch: Group, typical_terms: int, most_terms: int) -> Bins | None:
    ((element, term),), assumptions = request.work.stores, request.assumptions
    tensor, subscripts = element.tensor, _in_table(element).subscripts
    others = dict(request.work.axes).keys() - dict(batch.axes)
    moving = [n for n, each in enumerate(subscripts) if not is_offset(each, dict(batch.axes)) or each.names & others]
    group = Group("bin", tuple(Axis(f"@axis{n}", tensor.shape[n]) for n in moving))
    size = 4 if magnitude(bounds_of(term)) * most_terms < 2**31 else tensor.dtype.bytes
    count = (
        request.typical(group.extent) if assumptions.is_hopeful else group.extent.bounds(request.kernel.size_bounds)[1]
    )
    capacity = max(count if group.extent.constant else power_of_two_above(count), 1)
    if capacity * size > _MOST_BIN_BYTES or capacity * _LEAST_TERMS_A_BIN > typical_terms:
        return None
    assumptions.cap(group.extent, capacity)
    copies = WARP
    while copies > 1 and (copies * capacity * size > _MOST_COPIED_BYTES or copies * capacity > typical_terms):
        copies //= 2
    steps = dense_strides(tuple(axis.extent for axis in group.axes))
    number = sum((subscripts[n] * step for n, step in zip(moving, steps, strict=True)), Poly.of(0))
    at = dict(enumerate(subscripts)) | dict(zip(moving, bare(group.axes), strict=True))
    offset = sum((at[n] * tensor.strides[n] for n in at), Poly.of(0))
    return Bins(group, capacity, copies, size, number, flatten(offset, [batch, group]))


class Term(NamedTuple):
    statements: list[str]
    is_inside: str
    place: str  # Its bin, or else its element's address.
    value: str


class ScatterAddCode(VariantCode):
    variant: ScatterAddVariant

    def term(self, vector: str) -> Term:
        """Element e of vector u, which starts at the position `vector`."""
        variant, side = self.variant, self.variant.tiling.sides[-1]
        at = self.positions(element=f"{vector} + e").in_vectors(side.group.symbol, vector, variant.epilogue.vec_size)
        leaves: Leaves = {
            access.element: InVector(f"{access.name}_in[u]", "0" if access.is_uniform else "e")
            for access in variant.epilogue.loads
        }
        speller, ((access, value),) = self.speller(at, leaves), variant.epilogue.stores
        element = access.element
        number = [position(variant.bins.number)] if variant.bins else []
        statements, texts = speller.values([value, *number, *element.operands])
        address, is_inside = speller.place(_in_table(element))
        return Term(statements, is_inside, texts[1] if variant.bins else address, texts[0])

    def bin_address(self) -> str:
        """That of the table's element for the variable `bin`."""
        bins, scope = self.variant.bins, self.positions()
        assert bins
        scope.define(bins.group.symbol, Text("bin"), (0, bins.capacity - 1))
        return scope.pointer(self.variant.epilogue.stores[0][0].element.tensor, bins.offset)


code_for.register(ScatterAddVariant, ScatterAddCode)
