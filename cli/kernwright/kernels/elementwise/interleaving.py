"""Maps over short last axes, such as a pixel's channels. A thread moves a vector of whole records in wide accesses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import gcd
from typing import NamedTuple

from kernwright.emit.expressions import InVector
from kernwright.emit.integers import Integers
from kernwright.emit.text import SUM, Text
from kernwright.emit.variant_code import VariantCode, code_for
from kernwright.ir.expr import Axis, Expr, Read
from kernwright.ir.poly import Poly, product
from kernwright.kernels.elementwise import broadcasts
from kernwright.kernels.elementwise.maps import PlainMap, block_shape, is_streamed
from kernwright.plan.edges import mask
from kernwright.plan.gathers import is_row
from kernwright.plan.records import FIELD, Record, records, stored_records
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group, Side, Tiling, flatten
from kernwright.plan.transfer import Access, Transfers
from kernwright.plan.unrolling import with_axes_written_out
from kernwright.plan.work import Work, free_axes

_MOST_WRITTEN_OUT = 8  # Places along the last axes.
_MOST_STORED_BYTES = 96  # For one vector.
_LEAST_SHIFTED_VECTORS = 32  # In a row. Those at its ends are loaded an element at a time.


class Interleaved(NamedTuple):
    """One tensor's records."""

    access: Access
    group: Group | None  # The step's axes and then the fields; or None where a vector's records lie end to end.
    length: int
    fields: dict[Read, int]
    row: Poly | None = None  # Its elements, if the access is shifted.


@dataclass(frozen=True, kw_only=True)
class InterleavingVariant(PlainMap):
    template = "elementwise/interleave.cu.j2"

    loaded: tuple[Interleaved, ...]
    stored: tuple[Interleaved, ...]


def plan(request: Request) -> InterleavingVariant | None:
    """None unless that widens some accesses, and no operand would be better off in a halo tile."""
    work = request.work
    if work.reductions or not work.axes or request.pinned("stages", 1) > 1 or not request.pinned("unroll", True):
        return None
    given = _View(request, work)
    is_free = "tile" not in request.pins and not work.scatters  # A tile names the last index.
    if is_free and given.narrow and not broadcasts.shares(request, given.narrow):
        for inner in (work.axes[-count:] for count in range(1, len(work.axes))):
            if not 0 < (product(axis.extent for axis in inner).constant or 0) <= _MOST_WRITTEN_OUT:
                break
            if (view := _View(request, with_axes_written_out(work, inner))).stored and not view.narrow:
                return view.plan(inner)
    is_stencil = sum(is_streamed(node, given.group) for node in given.narrow) > 1
    return given.plan(()) if given.stored and not is_stencil else None


class _View:
    """A step's tensors, as records along its last axis where they can be."""

    def __init__(self, request: Request, work: Work) -> None:
        self._request, self._work, self.group = request, work, Group("element", work.axes)
        self._transfers = Transfers(work, request.kernel, [self.group], request.assumptions)
        self.stored = [*filter(self._is_wide, stored_records(work))]
        found = records(work.plain_reads, work.axes[-1])
        inside = [each for each in found if each.is_inside(request.kernel.size_multiples)]
        self._loaded = [each for each in inside if self._is_wide(each) or self._can_shift(each)]
        fields = {field for each in (*self._loaded, *self.stored) for field in each.fields}
        rows = [node for node in work.elementwise_reads if not node.data or is_row(node, work.axes)]
        elements = (*rows, *(element for element, _ in work.stores))
        self._plain = [node for node in elements if node not in fields and not self._is_uniform(node)]
        self.narrow = [node for node in self._plain if self._transfers.width(node, self.group) == 1]

    def _is_uniform(self, node: Read) -> bool:
        """Whether most vectors need only one element of it."""
        axes, widest = self._work.axes, min(element.tensor.widest for element, _ in self._work.stores)
        length = self._request.typical(axes[-1].extent)
        return not free_axes(node, axes[-1:] if length > _MOST_WRITTEN_OUT or length % widest == 0 else axes)

    def _along(self, record: Record) -> tuple[Transfers, Group]:
        own, request = Group("field", (*self._work.axes, record.axis)), self._request
        return Transfers(replace(self._work, axes=own.axes), request.kernel, [own], request.assumptions), own

    def _is_wide(self, record: Record) -> bool:
        transfers, own = self._along(record)
        return transfers.width(record.element, own) == record.element.tensor.widest

    def _row(self, record: Record) -> tuple[Axis, ...]:
        """The last of the step's axes, along which the records lie end to end."""
        _, own = self._along(record)
        return own.runs(record.element.offset, frozenset(dict(own.axes)))[-1][:-1]

    def _can_shift(self, record: Record) -> bool:
        """Whether they lie in long rows that nothing writes, and so can be loaded by the accesses that cover them."""
        request, element = self._request, record.element
        length = request.typical(product(axis.extent for axis in self._row(record))) * record.length
        ranges = replace(self._work, axes=(*self._work.axes, record.axis)).ranges(request.kernel)
        is_plain = not element.tensor.is_output and not mask(element, ranges)
        is_apart = all(own.offset != field.offset for own, _ in self._work.stores for field in record.fields)
        return is_plain and is_apart and length >= _LEAST_SHIFTED_VECTORS * element.tensor.widest

    def _vec_size(self, is_written_out: bool) -> int:
        """The least at which every access is of 16 bytes, if the stores are then few enough."""

        def needed(element: Read, length: int = 1) -> int:
            return element.tensor.widest // gcd(element.tensor.widest, length)

        least = max(needed(each.element, each.length if is_written_out else 1) for each in self.stored)
        size = max([least, *(needed(each.element, each.length) for each in self._loaded), *map(needed, self._plain)])
        record_bytes = sum(element.dtype.bytes for element, _ in self._work.stores)
        while size > least and (size * record_bytes > _MOST_STORED_BYTES or "tile" in self._request.pins):
            size //= 2
        return size

    def _interleaved(self, record: Record, accesses: Iterable[Access], vec_size: int) -> Interleaved:
        """It takes the name of its first field."""
        (transfers, own), assumptions = self._along(record), self._request.assumptions
        name = next(each.name for each in accesses if each.element in record.fields)
        most = gcd(vec_size * record.length, record.element.tensor.widest)
        run = self._row(record)
        extent = product(axis.extent for axis in run)
        if not self._is_wide(record) and most == record.element.tensor.widest:
            access = replace(transfers.unaligned(record.element, most), name=name, is_shifted=True)
            return Interleaved(access, own, record.length, record.fields, extent * record.length)
        access = replace(transfers.access(record.element, own, most), name=name)
        is_adjacent = bool(run) and not access.mask and (run == own.axes[:-1] or assumptions.proves(extent, vec_size))
        if is_adjacent:
            access = replace(access, offset=flatten(record.element.offset, [self.group]))
        return Interleaved(access, None if is_adjacent else own, record.length, record.fields)

    def plan(self, written_out: tuple[Axis, ...]) -> InterleavingVariant:
        request, group, vec_size = self._request, self.group, self._vec_size(bool(written_out))
        epilogue = self._transfers.epilogue(group, vec_size)
        loaded = [each for each in self._loaded if each.fields.keys() <= {access.element for access in epilogue.loads}]
        loads = tuple(self._interleaved(each, epilogue.loads, vec_size) for each in loaded)
        stores = tuple(self._interleaved(each, dict(epilogue.stores), vec_size) for each in self.stored)

        def widened(access: Access, among: tuple[Interleaved, ...]) -> Access:
            return next((replace(access, width=e.access.width) for e in among if access.element in e.fields), access)

        epilogue = replace(
            epilogue,
            loads=tuple(widened(access, loads) for access in epilogue.loads),
            stores=tuple((widened(access, stores), value) for access, value in epilogue.stores),
        )
        streamed = [access for access in epilogue.loads if free_axes(access.element, group.axes[-1:])]
        threads, vectors = block_shape(request, group, epilogue, streamed, 0)
        tile = threads * vectors * vec_size
        epilogue = epilogue.with_tables(tile)
        names = " and ".join(dict.fromkeys(each.access.element.tensor.name for each in stores))
        return InterleavingVariant(
            tiling=Tiling((Side(group, tile),)),
            threads=threads,
            result_bytes=epilogue.table_bytes,
            epilogue=epilogue,
            work=self._work if written_out else None,
            vectors=vectors,
            loaded=loads,
            stored=stores,
            pins={"threads": threads} | ({} if written_out else {"tile": {group.axes[-1].name: tile}}),
            reasons=(
                f"axes {group} are walked as one, in vectors of {vec_size}",
                *[f"axes {Group('', written_out)} are written out as fields, which widens the loads"]
                * bool(written_out),
                f"a thread interleaves the fields of {names} in registers, so that it stores whole vectors",
            ),
        )


class InterleavingCode(VariantCode):
    variant: InterleavingVariant

    def plain(self, accesses: list[Access], among: tuple[Interleaved, ...]) -> list[Access]:
        """Those that are no record's fields."""
        return [access for access in accesses if not any(access.element in each.fields for each in among)]

    def held_as(self, access: Access, value: Expr | None) -> str:
        """A record's fields share one array, and so are all rounded together or all one by one."""
        own = (each.fields for each in self.variant.stored if access is each.access or access.element in each.fields)
        fields = next(own, [access.element])
        stores = [each for each in self.variant.epilogue.stores if each[0].element in fields]
        kinds = {VariantCode.held_as(self, *each) for each in stores}
        return kinds.pop() if len(kinds) == 1 else access.dtype.cuda

    def among_fields(self, records: Interleaved, first: str, field: str = "e") -> Integers:
        """A scope for field `e` of the records from position `first` on."""
        if not records.group:
            scope = self.positions(element=first)
            scope.define(FIELD, Text("e"), (0, records.length * self.variant.epilogue.vec_size - 1))
            return scope
        scope, (side,) = self.positions(), self.variant.tiling.sides
        bounds = 0, (self.reach(side)[1] + 1) * records.length
        start = f"({first})" if self.is_wide(side) or bounds[1] < 2**31 else f"int64_t({first})"
        scope.define(
            records.group.symbol, Text(f"{start} * {records.length} + {field}".removesuffix(" + 0"), SUM), bounds
        )
        return scope

    def in_row(self, records: Interleaved, first: str) -> str:
        """The place of the records in their row, and that row's length."""
        assert records.group and records.row
        scope = self.among_fields(records, first, "0")
        return f"{scope.text(Poly.of(records.group.symbol) % records.row)}, {scope.text(records.row)}"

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
        stores = variant.epilogue.stores
        results = [(places.get(own.element, f"{own.name}_out[e]"), self.unrounded(own, value)) for own, value in stores]
        return self.speller(scope, leaves | self.field_leaves()).statements(results)


code_for.register(InterleavingVariant, InterleavingCode)
