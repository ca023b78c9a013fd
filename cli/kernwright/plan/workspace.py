"""Lays buffers out in the workspace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ZERO, Atom, Bounds, Factor, Poly, apply, ceil_div, product, total
from kernwright.ir.tensor import VECTOR_BYTES, Tensor
from kernwright.place import Place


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


def lay_out(buffers: Iterable[Buffer], kernel: Kernel, start: Poly) -> tuple[tuple[tuple[Buffer, Poly], ...], Poly]:
    """Each buffer with its offset, and where the last ends, which never falls as a size grows."""
    placed, end = [], start
    for buffer in buffers:
        placed.append((buffer, end))
        elements = product(_growing(extent, kernel.size_bounds) for extent in buffer.extents)
        if buffer.most_elements is not None:
            elements = apply("min", elements, Poly.of(buffer.most_elements))
        end += ceil_div(elements * buffer.tensor.dtype.bytes, VECTOR_BYTES) * VECTOR_BYTES
    return tuple(placed), end


def largest(lists: Iterable[list[Buffer]], kernel: Kernel) -> Poly:
    """The bytes that hold any one of these lists of buffers."""
    sizes = dict.fromkeys(lay_out(buffers, kernel, ZERO)[1] for buffers in lists if buffers)
    return reduce(lambda a, b: apply("max", a, b), sizes) if sizes else ZERO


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
