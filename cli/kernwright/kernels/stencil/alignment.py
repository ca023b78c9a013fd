"""How a stencil's tensors move at their pitches: in aligned vectors, or in the chunks that cover each row."""

from dataclasses import replace

from kernwright.ir.expr import Axis, Read
from kernwright.ir.poly import ONE, Poly
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.stencil import taps
from kernwright.kernels.stencil.taps import Source
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import Access, Transfers

_LEAST_SHIFTED_BYTES = 96  # In a shorter row with an odd pitch, the two ends would be most of the work.
_LEAST_SHIFTED_MAP_BYTES = 2**20  # A smaller map is bound by latency, which a ring only adds to.


class Alignment:
    """For a step whose rows lie along its last axis."""

    def __init__(self, request: Request) -> None:
        self._request, self._work, self._element = request, request.work, request.work.axes[-1]

    @property
    def chunk_elements(self) -> int:
        """Those of the widest output, if the outputs can be stored in chunks wherever their rows start; or 1."""
        work, (name, extent) = self._work, self._element
        elements = [element for element, _ in work.stores]
        size = max(element.dtype.bytes for element in elements)
        are_rows = all(each.offset.stride(name) == ONE and not each.tensor.is_packed for each in elements)
        is_long = self._request.typical(extent) * size >= _LEAST_SHIFTED_BYTES
        tile = self._request.pinned("tile", {})
        is_cut = isinstance(tile, dict) and tile.get(name, 0) * size % VECTOR_BYTES  # A pinned tile ends in a chunk.
        return VECTOR_BYTES // size if are_rows and is_long and not (work.scatters or is_cut) else 1

    @property
    def has_odd_outputs(self) -> bool:
        """Whether they are stored in chunks for their pitch."""
        tensors, can_grant = (each.tensor for each, _ in self._work.stores), self._request.assumptions.can_grant
        return not all(can_grant(each, self.chunk_elements, set(each.strides) - {ONE}) for each in tensors)

    @property
    def is_misaligned_map(self) -> bool:
        """Whether a map would take narrow accesses for its rows' pitch, however its axes were cut into rows."""
        request, work, vec_size = self._request, self._work, self.chunk_elements
        size = request.typical(Group("element", work.axes).extent) * work.stores[0].element.dtype.bytes
        if vec_size == 1 or size < _LEAST_SHIFTED_MAP_BYTES or request.pins or request.assumptions.is_fallback:
            return False
        nodes = [each for each in work.plain_reads if each.offset.stride(self._element.name) == ONE]
        nodes = [each for each in nodes if each.tensor.outside is None] + [element for element, _ in work.stores]

        def is_narrow(along: Group) -> bool:
            width = Transfers(work, request.kernel, [along], request.assumptions).width
            return any(width(node, along, vec_size) < min(vec_size, node.tensor.widest) for node in nodes)

        return all(is_narrow(Group("element", work.axes[cut:])) for cut in range(len(work.axes)))

    def staged_stores(self, transfers: Transfers, along: Group, vec_size: int) -> list[Read]:
        """Those that would take narrower accesses from registers, for their pitch or for a short vector."""
        elements, widest = (element for element, _ in self._work.stores), self.chunk_elements
        return [each for each in elements if transfers.width(each, along, vec_size) < widest]

    def width(self, source: Source) -> int:
        """The elements to which its rows are aligned, or 1 if they are copied whatever their alignment."""
        most = source.tensor.widest
        width = self._request.assumptions.widest(source.tensor, most, self._multiples(source))
        return 1 if width < most and self._has_long_rows(source) else width

    def is_shifted(self, source: Source) -> bool:
        return self.width(source) == 1 and self._has_long_rows(source)

    def is_exclusive(self, source: Source) -> bool:
        """Whether it is an output, or may be given an output's pointer."""
        tap, *others = source.taps
        elements = (element for element, _ in self._work.stores if element.dtype.bytes == tap.dtype.bytes)
        return not others and any(element.offset == tap.offset for element in elements)

    def copy(self, source: Source, transfers: Transfers, axes: list[Axis]) -> Access:
        """That of a tile along these axes. It asks for the alignment that it relies on."""
        self._request.assumptions.grant(source.tensor, self.width(source), self._multiples(source))
        width = source.tensor.widest if self.is_shifted(source) else self.width(source)
        return replace(transfers.unaligned(taps.corner(source, axes), width), mask=())

    def _multiples(self, source: Source) -> list[Poly]:
        number = source.dimension(self._element)
        return [source.slides[number].base, *(s for n, s in enumerate(source.tensor.strides) if n != number)]

    def _has_long_rows(self, source: Source) -> bool:
        length = source.stride(self._element) * self._request.typical(self._element.extent)
        return length * source.tensor.dtype.bytes >= _LEAST_SHIFTED_BYTES
