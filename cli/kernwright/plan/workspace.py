"""Lays buffers out in the workspace."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ZERO, Atom, Bounds, Factor, Poly, apply, ceil_div, product, total
from kernwright.ir.tensor import VECTOR_BYTES, Tensor
from kernwright.place import Place
from kernwright.plan.transfer import LINE_BYTES


@dataclass(frozen=True)
class Buffer:
    """A tensor in the workspace."""

    tensor: Tensor
    reason: str
    place: Place
    most_elements: int | None = None  # What a variant's guard holds it to.

    @property
    def contents(self) -> str:
        """Its type; or its bound, where a launch works out its shape."""
        if self.most_elements is None or not any(any(extent.atoms()) for extent in self.tensor.shape):
            return str(self.tensor)
        return f"up to {self.most_elements:,} of {self.tensor.dtype}"

    @property
    def extents(self) -> tuple[Poly, ...]:
        """Its shape, or a shorter one that takes in the gaps between its rows."""
        return self.tensor.shape if self.tensor.is_dense else (self.tensor.shape[0], self.tensor.strides[0])


Placed = tuple[tuple[Buffer, Poly], ...]


def lay_out(buffers: Iterable[Buffer], kernel: Kernel, start: Poly) -> Placed:
    """Each buffer with its offset, in whole cache lines."""
    placed = []
    for buffer in buffers:
        placed.append((buffer, start))
        start += _bytes(buffer, kernel, LINE_BYTES)
    return tuple(placed)


def in_workspace(
    buffers: Sequence[Buffer], scratch: Iterable[list[Buffer]], kernel: Kernel
) -> tuple[Placed, Poly, Poly]:
    """The buffers, where scratch starts, and the bytes that hold any one list of it too. None falls as a size grows."""
    start = total(_bytes(each, kernel, LINE_BYTES) for each in buffers)
    sizes = dict.fromkeys(_end(own, kernel) for own in scratch if own)
    end = start + reduce(lambda a, b: apply("max", a, b), sizes) if sizes else _end(buffers, kernel)
    return lay_out(buffers, kernel, ZERO), start, end


def _end(buffers: Sequence[Buffer], kernel: Kernel) -> Poly:
    return total(_bytes(each, kernel, VECTOR_BYTES if each is buffers[-1] else LINE_BYTES) for each in buffers)


def _bytes(buffer: Buffer, kernel: Kernel, unit: int) -> Poly:
    elements = product(_growing(extent, kernel.size_bounds) for extent in buffer.extents)
    if buffer.most_elements is not None:
        elements = apply("min", elements, Poly.of(buffer.most_elements))
    return ceil_div(elements * buffer.tensor.dtype.bytes, unit) * unit


def _growing(value: Poly, sizes: Mapping[str, Bounds]) -> Poly:
    """An upper bound that does not fall as a size grows."""

    def bound(term: Poly) -> Poly:
        match term.terms[0]:
            case (Atom("//", left, right),), coefficient if coefficient > 0:
                return _growing(left, sizes) // (right.constant or 1) * coefficient
        return _magnitude(term)

    terms = (Poly((term,)) for term in value.terms)
    return total(bound(term) for term in terms if term.bounds(sizes)[1] > 0)


def _magnitude(value: Poly) -> Poly:
    """Like `_growing`, for the absolute value."""

    def bound(factor: Factor) -> Poly:
        if not isinstance(factor, Atom):
            return Poly.of(factor)
        if factor.operator == "//":
            return ceil_div(_magnitude(factor.left), factor.right.constant or 1)
        return _magnitude(factor.right) * (_magnitude(factor.left) if factor.operator == "*" else 1)

    return Poly.from_terms((monomial, abs(coefficient)) for monomial, coefficient in value.terms).map_factors(bound)
