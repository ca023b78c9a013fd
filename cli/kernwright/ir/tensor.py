"""A kernel's arguments: sizes, scalars and tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, TypeAlias

from kernwright.ir.dtypes import DType
from kernwright.ir.poly import ONE, Poly, apply, total
from kernwright.place import Place

MOST_TENSOR_BYTES = 2**40
VECTOR_BYTES = 16  # The widest access, and the default alignment of a pointer.

EdgeMode: TypeAlias = Literal["clamp", "wrap", "reflect", "symmetric"]  # Each brings a subscript back inside.
Outside: TypeAlias = int | float | EdgeMode | None
Sizes: TypeAlias = Mapping[str, int]  # A value for each launch-time size.


@dataclass(frozen=True)
class Size:
    """A size given at launch."""

    name: str
    typical: tuple[int, ...]
    min: int
    max: int
    multiple_of: int

    def nearest(self, value: int) -> int:
        """The value brought into range, then rounded up to a multiple."""
        value = min(max(value, self.min), self.max)
        return value + -value % self.multiple_of


@dataclass(frozen=True)
class Scalar:
    """An input passed by value."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: DType
    shape: tuple[Poly, ...]
    strides: tuple[Poly, ...]
    align: int = VECTOR_BYTES
    outside: Outside = None
    is_input: bool = False
    is_output: bool = False
    is_packed: bool = False  # Two elements to a byte, as in a four-bit argument. In the workspace each has its own.

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def is_temporary(self) -> bool:
        return not (self.is_input or self.is_output)

    @property
    def bits(self) -> int:
        """Of an element in memory."""
        return self.dtype.bits if self.is_packed else 8 * self.dtype.bytes

    @property
    def widest(self) -> int:
        """The elements in the widest access."""
        return VECTOR_BYTES * 8 // self.bits

    def bytes_of(self, elements: int) -> int:
        """The memory that so many neighbours take, from the start of a byte."""
        return -(-elements * self.bits // 8)

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @cached_property
    def span(self) -> Poly:
        """The elements from the first to the last, gaps included, unless the tensor is strided and empty."""
        return self.offset(tuple(extent - 1 for extent in self.shape)) + 1

    def offset(self, subscripts: tuple[Poly, ...]) -> Poly:
        """In elements."""
        return total(subscript * stride for subscript, stride in zip(subscripts, self.strides, strict=True))

    def shape_at(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(extent.evaluate(sizes) for extent in self.shape)

    def strides_at(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(stride.evaluate(sizes) for stride in self.strides)

    def span_at(self, sizes: Sizes) -> int:
        return int(self.span.evaluate(sizes)) if all(self.shape_at(sizes)) else 0

    def bytes_at(self, sizes: Sizes) -> int:
        return self.bytes_of(self.span_at(sizes))


def folded(subscript: Poly, extent: Poly, outside: str) -> Poly:
    """Where `wrap` takes it; or `reflect` or `symmetric`, whose period runs along the axis and back."""
    if outside == "wrap":
        return subscript % extent
    period = extent * 2 if outside == "symmetric" else apply("max", extent * 2 - 2, ONE)
    phase = subscript % period
    return apply("min", phase, period - phase - int(outside == "symmetric"))


@dataclass(frozen=True, kw_only=True)
class Scattered(Tensor):
    """A tensor as a step sees it while it scatters: padded, so that a write outside is masked as a read would be.

    After its own `rank` axes it has one of stride 0 for each index of the statement. Those subscripts cost nothing, and
    say which of the statement's points a store is, however fusion has renamed and split its indices.
    """

    rank: int
    adds: bool
    place: Place  # The statement's.

    @property
    def own(self) -> Tensor:
        """With just its own axes."""
        return Tensor(self.name, self.dtype, self.shape[: self.rank], self.strides[: self.rank], self.align)


def dense_strides(shape: tuple[Poly, ...]) -> tuple[Poly, ...]:
    return tuple(accumulate(reversed(shape), Poly.__mul__, initial=ONE))[-2::-1]


def temporary(name: str, dtype: DType, shape: tuple[Poly, ...]) -> Tensor:
    return Tensor(name, dtype, shape, dense_strides(shape))


def for_reading_outside(tensor: Tensor) -> str:
    """The fix that gives a tensor an `outside`."""
    if tensor.is_temporary:
        return f'declare `temporaries: {{{tensor.name}: {{type: "{tensor}", outside: 0}}}}`'
    return f"give {tensor.name} an `outside`"


def for_gathering(tensor: Tensor, subscript: Poly, extent: Poly) -> str:
    """The fixes for a subscript whose data may take it outside."""
    clamp = f"write the subscript as `clamp({subscript}, 0, {extent - 1})`"
    if tensor.is_temporary:
        return f"{for_reading_outside(tensor)}; or {clamp}"
    return f'say what a read outside gives, as `{tensor.name}: {{type: "{tensor}", outside: 0}}`; or {clamp}'
