"""A kernel, and the file of them that one spec describes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from kernwright.ir.dtypes import BOOL
from kernwright.ir.expr import Axis, Expr, Named, Read, bare, read, reads, reductions, rewrite
from kernwright.ir.loops import Program, Whole
from kernwright.ir.poly import ONE, ZERO, Bounds, Poly
from kernwright.ir.products import Precision
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Scalar, Scattered, Size, Sizes, Tensor
from kernwright.place import Place

_ENDLESS = Poly.of(2**63)


@dataclass(frozen=True)
class Statement:
    """`target[subscripts] = value` at each point of `axes`, where the value already has the target's dtype."""

    target: Tensor
    axes: tuple[Axis, ...]
    value: Expr
    place: Place
    subscripts: tuple[Poly, ...] | None = None  # None where they are the bare indices, and every element is set.
    is_scatter: bool = False  # Whether they have data. A write outside is then dropped, and two may collide.
    adds: bool = False  # Whether a scatter adds its value, a 64-bit integer, to the element, wrapping round.
    is_implied: bool = False  # Whether the planner took it out of another, so that the spec has no such name.

    @property
    def is_whole(self) -> bool:
        return self.subscripts is None

    @property
    def element(self) -> Read:
        """The element that is written."""
        return read(self.target, bare(self.axes) if self.subscripts is None else self.subscripts)

    @property
    def stored(self) -> Read:
        """That element as a step has it."""
        if not self.is_scatter:
            return self.element
        target, count = self.target, len(self.axes)
        shape, strides = target.shape + (_ENDLESS,) * count, target.strides + (ZERO,) * count
        fields = target.name, target.dtype, shape, strides, target.align, 0, target.is_input, target.is_output
        view = Scattered(*fields, rank=len(target.shape), adds=self.adds, place=self.place)
        return read(view, self.element.subscripts + bare(self.axes))

    @property
    def computed(self) -> tuple[Expr, ...]:
        """The data on the left, and the value."""
        return *self.element.operands, self.value

    @property
    def reads(self) -> list[Read]:
        return reads(*self.computed)

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes + tuple(axis for node in reductions(*self.computed) for axis in node.axes)

    def with_computed(self, change: Callable[[Expr], Expr]) -> "Statement":
        element = self.element.with_operands(tuple(map(change, self.element.operands)))
        assert isinstance(element, Read)
        return replace(self, value=change(self.value), subscripts=self.subscripts and element.subscripts)

    def rewritten(self, change: Callable[[Expr], Expr]) -> "Statement":
        """With each node of what it computes passed through `change`."""
        return self.with_computed(lambda root: rewrite(root, change))

    def among_loops(self, name: str, text: str) -> Whole:
        return Whole(name, ((self.element, self.value),), text, self.place, self.axes)


def needed(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    """Those on which an output may depend."""
    found, wanted = [], set[str]()
    for each in reversed(statements):
        if each.target.is_output or each.target.name in wanted:
            found.append(each)
            wanted |= {node.tensor.name for node in each.reads}
    return tuple(reversed(found))


def is_offset(subscript: Poly, indices: Collection[str]) -> bool:
    """Whether it is a constant, or one index with an offset."""
    own = [name for name in indices if name in subscript.names]
    return not subscript.data and len(own) <= 1 and all(subscript.stride(name) == ONE for name in own)


class Pin(NamedTuple):
    value: Any
    place: Place


@dataclass(frozen=True)
class Schedule:
    """Pins, and the typical sizes and the target for which they hold."""

    pins: Mapping[str, Pin]
    when: Sizes
    target: Target | None = None  # None for all.


class FusionOptions(NamedTuple):
    """No spec sets these. The planner changes them where its first plan fails, or to find one with no workspace."""

    parts_segments: bool = True  # Whether each pass over segments is a launch, at the price of a workspace.
    packed_apart: frozenset[str] = frozenset()  # The four-bit outputs that a launch of their own packs.
    fuses_operands: bool = True  # Whether a GEMM may take an expression or an image's windows, not written out.
    sorts_rows: bool = True  # Whether an operand that data selects makes a grouped GEMM, which needs a workspace.


@dataclass(frozen=True)
class Kernel:
    name: str
    sizes: tuple[Size, ...]
    fixed_sizes: Sizes
    arguments: tuple[Tensor | Scalar, ...]  # Inputs, then the outputs that are not also inputs.
    statements: tuple[Statement, ...]
    formula: tuple[str, ...]  # The statements as text.
    kind: Pin | None
    precision: Precision
    schedules: tuple[Schedule, ...]
    targets: tuple[Target, ...]  # Lowest first.
    place: Place
    program: Program | None = None  # Where there are explicit loops, this stands in place of `statements`.
    fusion: FusionOptions = field(default_factory=FusionOptions)

    def with_fusion(self, **options: Any) -> "Kernel":
        return replace(self, fusion=self.fusion._replace(**options))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Tensor))

    @property
    def parameter_names(self) -> set[str]:
        """Those of its arguments and sizes, which nothing that the planner adds may take."""
        return {each.name for each in (*self.arguments, *self.sizes)}

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.is_output)

    @property
    def temporaries(self) -> tuple[Tensor, ...]:
        written = [each.target for each in self.statements]
        written += [touch.element.tensor for touch in self.program.touches if touch.is_write] if self.program else []
        return tuple(dict.fromkeys(tensor for tensor in written if tensor.is_temporary))

    @property
    def tensor_names(self) -> set[str]:
        """Those that the spec has."""
        implied = {each.target.name for each in self.statements if each.is_implied}
        return {tensor.name for tensor in self.tensors + self.temporaries} - implied

    @property
    def partly_written(self) -> tuple[Tensor, ...]:
        """The tensors of which some statement in index notation sets only a part."""
        return tuple(dict.fromkeys(each.target for each in self.statements if not each.is_whole))

    @property
    def allows_gemms(self) -> bool:
        """Whether its `kind` lets a sum be rearranged for tensor cores."""
        return not self.kind or self.kind.value in ("gemm", "attention")

    @property
    def has_narrow_outputs(self) -> bool:
        """Whether every output is a number narrower than f32, which admits the quick forms of functions."""
        return all(tensor.dtype.bytes < 4 and tensor.dtype is not BOOL for tensor in self.outputs)

    @property
    def has_strided_outputs(self) -> bool:
        """If so, arguments may interleave, and no kernel reads the gaps between an input's strides."""
        return any(not tensor.is_dense for tensor in self.outputs)

    @property
    def size_bounds(self) -> dict[str, Bounds]:
        return {size.name: (size.min, size.max) for size in self.sizes}

    @property
    def size_multiples(self) -> dict[str, int]:
        return {size.name: size.multiple_of for size in self.sizes}

    @property
    def typical_sizes(self) -> list[dict[str, int]]:
        """Every combination of typical values, in ascending order."""
        names = [size.name for size in self.sizes]
        return [dict(zip(names, values, strict=True)) for values in product(*(s.typical for s in self.sizes))]

    def cast_in_spec(self, dtype: str, value: Expr) -> str:
        """What a user would write, for a note."""
        name = value.name if isinstance(value, Named) else value.tensor.name if isinstance(value, Read) else None
        if implied := [each for each in self.statements if each.is_implied and each.target.name == name]:
            return f"`{dtype}({implied[0].value})` in a statement of its own"
        if not (isinstance(value, Named) or {each.tensor.name for each in reads(value)} <= self.tensor_names):
            return f"`{dtype}(...)` around the {value.dtype} factor"
        return f"`{dtype}({f'{name}[...]' if isinstance(value, Named) else value})`"

    def pins_at(self, sizes: Sizes, target: Target) -> dict[str, Pin]:
        """The pins that hold for these typical sizes and this target. A later schedule outranks an earlier one."""
        matching = (s for s in self.schedules if s.when.items() <= sizes.items() and s.target in (None, target))
        return {key: pin for schedule in matching for key, pin in schedule.pins.items()}


@dataclass(frozen=True)
class Spec:
    file_name: str  # With no directory.
    stem: str
    kernels: tuple[Kernel, ...]


@dataclass(frozen=True)
class Requirement:
    """`value <= limit`, unless one of the extents in `unless_empty` is not positive."""

    value: Poly
    limit: Poly
    breach: str
    fix: str
    place: Place
    unless_empty: tuple[Poly, ...] = ()

    def holds(self, sizes: Sizes) -> bool:
        if any(extent.evaluate(sizes) <= 0 for extent in self.unless_empty):
            return True
        return bool(self.value.evaluate(sizes) <= self.limit.evaluate(sizes))
