"""Maps that set every field of a short last axis. A thread moves a vector of whole records in wide accesses."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from kernwright.emit.expressions import InVector
from kernwright.emit.integers import Integers
from kernwright.emit.text import SUM, Text
from kernwright.emit.variant_code import VariantCode, code_for
from kernwright.ir.expr import Expr, Read
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.elementwise.maps import block_shape, is_streamed
from kernwright.plan.records import Record, records, stored_records
from kernwright.plan.request import Request
from kernwright.plan.steps import Variant
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Access, Transfers


class Interleaved(NamedTuple):
    """One tensor's records."""

    access: Access  # Along `group`, which is the step's axes and then the fields.
    group: Group
    length: int
    fields: dict[Read, int]


@dataclass(frozen=True, kw_only=True)
class InterleavingVariant(Variant):
    template = "elementwise/interleave.cu.j2"

    vectors: int
    loaded: tuple[Interleaved, ...]
    stored: tuple[Interleaved, ...]


def plan(request: Request) -> InterleavingVariant | None:
    """None unless that widens some stores, and no operand would be better off in a halo tile."""
    work, group = request.work, Group("element", request.work.axes)
    if work.reductions or not work.axes or request.pinned("stages", 1) > 1 or not request.pinned("unroll", True):
        return None

    def along(record: Record) -> tuple[Transfers, Group]:
        own = Group("field", (*work.axes, record.axis))
        return Transfers(replace(work, axes=own.axes), request.kernel, [own], request.assumptions), own

    def is_wide(record: Record) -> bool:
        transfers, own = along(record)
        return transfers.width(record.element, own) * record.element.dtype.bytes == VECTOR_BYTES

    if not (stored := [*filter(is_wide, stored_records(work))]):
        return None
    loaded = [*filter(is_wide, records(work.plain_reads))]
    vec_size = VECTOR_BYTES // min(each.element.dtype.bytes for each in stored)
    transfers = Transfers(work, request.kernel, [group], request.assumptions)
    fields = {field for each in (*loaded, *stored) for field in each.fields}
    others = [node for node in work.plain_reads if node not in fields and is_streamed(node, group)]
    if sum(transfers.width(node, group) == 1 for node in others) > 1:
        return None
    epilogue = transfers.epilogue(group, vec_size)

    def interleaved(record: Record, accesses: list[Access]) -> Interleaved:
        """It takes the name of its first field."""
        transfers, own = along(record)
        name = next(each.name for each in accesses if each.element in record.fields)
        access = replace(transfers.access(record.element, own, vec_size), name=name)
        return Interleaved(access, own, record.axis.extent.constant or 0, record.fields)

    loaded = [each for each in loaded if each.fields.keys() <= {access.element for access in epilogue.loads}]
    loads = tuple(interleaved(each, [*epilogue.loads]) for each in loaded)
    stores = tuple(interleaved(each, [access for access, _ in epilogue.stores]) for each in stored)

    def widened(access: Access, among: tuple[Interleaved, ...]) -> Access:
        return next(
            (replace(access, width=each.access.width) for each in among if access.element in each.fields), access
        )

    epilogue = replace(
        epilogue,
        loads=tuple(widened(access, loads) for access in epilogue.loads),
        stores=tuple((widened(access, stores), value) for access, value in epilogue.stores),
    )
    streamed = [access for access in epilogue.loads if is_streamed(access.element, group)]
    threads, vectors = block_shape(request, group, epilogue, streamed, 0)
    tile = threads * vectors * vec_size
    epilogue = epilogue.with_tables(tile)
    names = " and ".join(each.access.element.tensor.name for each in stores)
    return InterleavingVariant(
        tiling=Tiling((Side(group, tile),)),
        threads=threads,
        stages=1,
        stage_bytes=0,
        result_bytes=epilogue.table_bytes,
        unroll=True,
        staged=(),
        epilogue=epilogue,
        vectors=vectors,
        loaded=loads,
        stored=stores,
        pins={"threads": threads, "tile": {group.axes[-1].name: tile}},
        reasons=(
            f"axes {group} are walked as one, in vectors of {vec_size}",
            f"a thread interleaves the fields of {names} in registers, so that it stores whole vectors",
        ),
    )


class InterleavingCode(VariantCode):
    variant: InterleavingVariant

    def plain(self, accesses: list[Access], among: tuple[Interleaved, ...]) -> list[Access]:
        """Those that are no record's fields."""
        return [access for access in accesses if not any(access.element in each.fields for each in among)]

    def among_fields(self, records: Interleaved, first: str) -> Integers:
        """A scope for field `e` of the records from position `first` on."""
        scope, (side,) = self.positions(), self.variant.tiling.sides
        bounds = 0, (self.reach(side)[1] + 1) * records.length
        start = f"({first})" if self.is_wide(side) or bounds[1] < 2**31 else f"int64_t({first})"
        scope.define(records.group.symbol, Text(f"{start} * {records.length} + e", SUM), bounds)
        return scope

    def field_leaves(self) -> dict[Expr, InVector]:
        return {
            field: InVector(f"{each.access.name}_in[u]", f"{each.length} * e + {number}".removesuffix(" + 0"))
            for each in self.variant.loaded
            for field, number in each.fields.items()
        }

    def lines(self, scope: Integers) -> list[str]:
        """The statements for record e of vector u."""
        variant = self.variant
        leaves: dict[Expr, InVector] = {
            each.element: InVector(f"{each.name}_in[u]", "0" if each.is_uniform else "e")
            for each in variant.epilogue.loads
        }
        places = {
            field: f"{each.access.name}_out[{each.length} * e{f' + {number}' * bool(number)}]"
            for each in variant.stored
            for field, number in each.fields.items()
        }
        results = [(places.get(each.element, f"{each.name}_out[e]"), value) for each, value in variant.epilogue.stores]
        return self.speller(scope, leaves | self.field_leaves()).statements(results)


code_for.register(InterleavingVariant, InterleavingCode)
