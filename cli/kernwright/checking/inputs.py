"""Test data. An input is a table, which mostly repeats with a prime period, so any element is known from its offset."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from math import prod
from typing import Any, Literal, Protocol

import numpy as np

from kernwright.checking.attention_data import SCORES, Attending, Scores, attending, shaped, slots
from kernwright.checking.edge_values import EdgeValues, count_rows, rows_and_terms, summed_axes
from kernwright.checking.index_data import STYLES, IndexData, Style
from kernwright.checking.index_uses import has_large_experts_in_a_chain, index_uses
from kernwright.checking.intervals import Interval
from kernwright.checking.numbers import as_bytes, from_bits, numpy_dtype, stored, to_bits
from kernwright.checking.order_data import ordered_rows, peaked_rows
from kernwright.checking.reference import Coordinates, Reference, Source, grid
from kernwright.checking.scatters import Outcome
from kernwright.checking.supplied import NOTHING, Supplied
from kernwright.checking.thresholds import thresholds
from kernwright.errors import UsageError
from kernwright.ir.dtypes import BOOL, E2M1, E8M0, DType
from kernwright.ir.expr import Call, reads, reductions, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import product
from kernwright.ir.tensor import Scalar, Sizes, Tensor
from kernwright.ptx.memory import Array

PERIOD = 262_139
_LONG_PERIOD = 4_194_301
_ODD = 0x9E3779B97F4A7C15
_MOST_EXACT_TERMS = 2**23
_SPECIALS = np.array([np.nan, -np.inf, np.inf])
_RESULTS_A_SPECIAL = 16  # One NaN spoils a whole sum, and results that are all NaN would hide a leak.
_LAST_ROWS = 64  # Of a chain of large experts. They share two, so that a sample's last block is affordable.
_KINDS = {
    "positions": "position codes",
    "exact": "small integers",
    "random": "random data",
    "edges": "limits, constants and large rows",
    "orders": "rows with ties, masks and NaNs",
    "peaks": "rows with one towering term",
    "constants": "data around the spec's constants",
}


class Results(Protocol):
    def at(self, output: str, coordinates: Coordinates, /) -> Interval: ...


@dataclass(frozen=True)
class Recipe:
    kind: Literal["positions", "exact", "random", "edges", "constants", "orders", "peaks"]
    digit: int = 0  # Which part of its position's code an element holds, if it is too narrow for all.
    is_positive: bool = False
    scale: float = 1
    sign: int = 0  # That of every value, unless 0.
    last: int = 0  # The value of the last element of each tensor that is reduced, unless 0.
    has_specials: bool = False  # Whether a few elements of each float tensor are NaN or infinite.
    has_zero_scalars: bool = False
    turn: int = 0  # Each gives other edges and constants.
    indices: Style = "even"  # For the inputs that feed subscripts and bounds. This one stands for real use.
    tile: int = 0  # For the style `tiles`.
    scores: Scores | None = None  # For attention.
    has_dead_slots: bool = False  # Whether the keys and values that no query wants are NaN.

    def __str__(self) -> str:
        data = SCORES[self.scores] if self.scores else _KINDS[self.kind]
        data += ", and NaN in dead slots" * self.has_dead_slots
        return data + " with NaN and infinities" * self.has_specials + ", and zero scalars" * self.has_zero_scalars


def offsets(tensor: Tensor, sizes: Sizes, at: Coordinates) -> Array:
    steps = (values * stride for values, stride in zip(at, tensor.strides_at(sizes), strict=True))
    return sum(steps, np.zeros(1, np.int64))


def all_offsets(tensor: Tensor, sizes: Sizes) -> Array:
    shape = tensor.shape_at(sizes)
    return offsets(tensor, sizes, grid(shape)).reshape(shape)


def laid_out(tensor: Tensor, sizes: Sizes, array: Array) -> Array:
    """The bits of the tensor in memory."""
    bits = to_bits(tensor.dtype, array)
    if tensor.is_dense:
        return bits.ravel()
    memory, places = np.zeros(tensor.span_at(sizes), bits.dtype), all_offsets(tensor, sizes)
    memory[places] = bits
    if not np.array_equal(memory[places], bits):
        raise UsageError(f"the strides of {tensor.name} put several elements at one address, but their values differ")
    return memory


def poison(name: str) -> Array:
    """The bytes that an output or the workspace holds before the launch."""
    return seeded(name, "poison").integers(0, 256, 8 * 4093, np.uint8)


def seeded(*words: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(words).encode()))


class Inputs:
    def __init__(self, kernel: Kernel, sizes: Sizes, recipe: Recipe, supplied: Supplied = NOTHING) -> None:
        self._kernel = kernel
        self._sizes = sizes
        self.recipe = recipe
        self._depths = {
            node.tensor.name: max(product(axis.extent for axis in each.axes).evaluate(sizes), 1)
            for statement in kernel.statements
            for each in reductions(statement.value)
            for node in reads(each.value, into_reductions=False)
        }
        self._codes = codes(kernel)
        self._uses = index_uses(kernel, sizes)
        self.bits = {tensor.name: self._table(tensor) for tensor in kernel.tensors if tensor.is_input}
        self.scalars: dict[str, Any] = {e.name: self._scalar(e) for e in kernel.arguments if isinstance(e, Scalar)}
        floats = sorted(
            (each for each in float_inputs(kernel) if not self._cuts_rows(each.name)),
            key=lambda tensor: tensor.span_at(sizes),
        )
        for tensor in (each for each in floats if recipe.has_specials and each.span_at(sizes)):
            self._scatter_specials(tensor, is_largest=tensor is floats[-1])
        self._take(given := supplied.arrays(kernel))
        for each in attending(kernel) if recipe.has_dead_slots else ():
            self._spoil_dead_slots(each, given.keys())

    def __str__(self) -> str:
        return str(self.recipe) + f", with {STYLES[self.recipe.indices]}" * bool(self._uses)

    def _cuts_rows(self, name: str) -> bool:
        """If so, a stray value would make a row of everything."""
        return name in self._uses and self._uses[name].axis is not None

    def _index_data(self, name: str, dtype: DType) -> IndexData:
        recipe = self.recipe
        generator = partial(seeded, recipe.kind, recipe.indices, recipe.turn, *self._sizes.values())
        return IndexData(name, dtype, self._uses[name], recipe.indices, generator, recipe.tile)

    def _take(self, arrays: Mapping[str, Array]) -> None:
        for each in (each for each in self._kernel.arguments if each.name in arrays):
            if isinstance(each, Scalar):
                self.scalars[each.name] = stored(each.dtype, arrays[each.name]).item()
            elif each.span_at(self._sizes):
                self.bits[each.name] = laid_out(each, self._sizes, arrays[each.name])

    def _scalar(self, scalar: Scalar) -> Any:
        """A float at its limit would only make every result infinite."""
        recipe, dtype = self.recipe, scalar.dtype
        if recipe.has_zero_scalars:
            value = np.zeros(1)
        elif recipe.kind == "constants" and self._thresholds.get(scalar.name):
            value = EdgeValues(dtype, self._thresholds[scalar.name], seeded(scalar.name)).scalar(recipe.turn)
        elif recipe.kind == "edges" and recipe.turn % 3 and not dtype.is_float:
            value = np.array([dtype.highest if recipe.turn % 3 == 1 else dtype.lowest])
        elif scalar.name in self._uses:
            value = self._index_data(scalar.name, dtype).values(1)
        else:
            value = self._values(scalar.name, dtype, 1)
            value = np.abs(value) if recipe.scores else value  # A scale keeps the scores' order.
        return stored(dtype, value).item()

    @cached_property
    def _thresholds(self) -> dict[str, list[Fraction]]:
        return thresholds(self._kernel, self._sizes)

    def _scatter_specials(self, tensor: Tensor, is_largest: bool) -> None:
        """On each axis, half lie at its ends, where a kernel's padding meets its data."""
        bits, shape = self.bits[tensor.name], tensor.shape_at(self._sizes)
        # A loop may sum along any axis of a matrix.
        depth = max(shape) if self._kernel.program and len(shape) > 1 else self._depths.get(tensor.name, 1)
        results = len(bits) // depth
        count = max(results // _RESULTS_A_SPECIAL, min(max(results // 2, 1), len(_SPECIALS)) * is_largest)
        generator = seeded(tensor.name, "specials")
        at = tuple(
            generator.integers(-(extent // 2), extent + extent // 2, count).clip(0, extent - 1) for extent in shape
        )
        places = np.broadcast_to(offsets(tensor, self._sizes, at) % len(bits), count)
        # Not by `to_bits`, since a store to e5m2 saturates. The first is written last, so that there is a NaN.
        bits[places[::-1]] = np.resize(_SPECIALS, count)[::-1].astype(numpy_dtype(tensor.dtype)).view(bits.dtype)

    def _spoil_dead_slots(self, own: Attending, given: Collection[str]) -> None:
        """The table takes a longer period, so that few dead elements share their entry with a live one."""
        reference = Reference(self._kernel, self._sizes, self.sources(), self.scalars, whole=False)
        for tensor, at, is_dead in slots(own, self._sizes, reference.value_at):
            if tensor.name not in given and tensor in float_inputs(self._kernel):
                bits = np.resize(self.bits[tensor.name], min(tensor.span_at(self._sizes), _LONG_PERIOD))
                places = offsets(tensor, self._sizes, at) % len(bits)
                spoilt = np.setdiff1d(places[is_dead], places[~is_dead])
                bits[spoilt] = np.array(np.nan).astype(numpy_dtype(tensor.dtype)).view(bits.dtype)
                self.bits[tensor.name] = bits

    def pattern(self, tensor: Tensor) -> Array:
        """The bytes that, over and over, make an input. Nibbles take two periods to come back to a byte's start."""
        return as_bytes(tensor, np.tile(self.bits[tensor.name], 1 + tensor.is_packed))

    def reference(self, whole: bool, kernel: Kernel | None = None, outcome: Outcome | None = None) -> Results:
        """For their own kernel, or for another with the same arguments."""
        keeps_bits = self.recipe.kind == "positions"
        spans = {tensor.name: tensor.span_at(self._sizes) for tensor in self._kernel.tensors}
        repeats = all(PERIOD % len(bits) == 0 or spans[name] <= PERIOD for name, bits in self.bits.items())
        period = PERIOD if repeats else None
        return Reference(
            kernel or self._kernel, self._sizes, self.sources(), self.scalars, whole, keeps_bits, period, outcome
        )

    def sources(self) -> dict[str, Source]:
        """Where no statement writes an output, its poison must stay."""
        parted = self._kernel.partly_written
        return {each.name: self._source(each) for each in self._kernel.tensors if each.is_input or each in parted}

    def _source(self, tensor: Tensor) -> Source:
        bits = self.bits[tensor.name] if tensor.is_input else poison(tensor.name).view(f"u{tensor.dtype.bytes}")
        table = bits if self.recipe.kind == "positions" else from_bits(tensor.dtype, bits)
        return lambda at: Interval.exactly(table[offsets(tensor, self._sizes, at) % len(table)])

    def _table(self, tensor: Tensor) -> Array:
        count, dtype = min(max(tensor.span_at(self._sizes), 1), PERIOD), tensor.dtype
        if tensor.name in self._uses:
            return self._index_table(tensor, count)
        if self.recipe.kind in ("edges", "constants"):
            return to_bits(dtype, self._edges(tensor, count))
        is_by_row = self.recipe.kind in ("orders", "peaks")
        if is_by_row and tensor.span_at(self._sizes) and tensor.name in summed_axes(self._kernel):
            return to_bits(dtype, self._orders(tensor, count))
        if self.recipe.kind != "positions":
            values = self._values(tensor.name, dtype, count)
            if self.recipe.scores:
                values = shaped(self.recipe.scores, tensor, values, attending(self._kernel), self._sizes)
            if self.recipe.last and tensor.name in self._depths:
                values[(tensor.span_at(self._sizes) - 1) % count] = self.recipe.last
            return to_bits(dtype, values)
        # An odd factor keeps the codes' low bits distinct, and makes them cover NaNs and the like.
        codes = (np.arange(count, dtype=np.uint64) + zlib.crc32(tensor.name.encode())) * _ODD
        return (codes >> (self.recipe.digit * dtype.bits % 64) & 2**dtype.bits - 1).astype(f"u{dtype.bytes}")

    def _index_table(self, tensor: Tensor, count: int) -> Array:
        """The input may serve as a number too, so half of it keeps its edges and constants."""
        bits = to_bits(tensor.dtype, self._index_data(tensor.name, tensor.dtype).table(tensor, self._sizes, count))
        if self.recipe.kind in ("edges", "constants") and not self._cuts_rows(tensor.name):
            is_index = seeded(tensor.name, self.recipe.turn).random(count) < 0.5
            bits = np.where(is_index, np.resize(bits, count), to_bits(tensor.dtype, self._edges(tensor, count)))
        is_free = self._uses[tensor.name].role == "subscript" and self.recipe.indices != "even"
        if is_free and has_large_experts_in_a_chain(self._kernel, self._sizes):
            last = np.arange(max((span := tensor.span_at(self._sizes)) - _LAST_ROWS, 0), span) % len(bits)
            bits[last] = np.resize(bits[last[:2]], len(last))
        return bits

    def _edges(self, tensor: Tensor, count: int) -> Array:
        recipe, sizes = self.recipe, self._sizes
        generator = seeded(tensor.name, recipe.kind, recipe.turn)
        values = EdgeValues(tensor.dtype, self._thresholds.get(tensor.name, []), generator)
        if not (axes := summed_axes(self._kernel).get(tensor.name)) or not tensor.span_at(sizes):
            return values.elements(count) if recipe.kind == "edges" else values.constants(count)
        each_turn = count_rows(tensor, axes, sizes)
        rows, terms = rows_and_terms(tensor, axes, sizes, count)
        rows = rows + recipe.turn * each_turn
        return (
            values.rows(rows, terms, tensor.span_at(sizes) // each_turn)
            if recipe.kind == "edges"
            else values.constant_rows(rows)
        )

    def _orders(self, tensor: Tensor, count: int) -> Array:
        """Each turn goes on from the kinds of row that the last one's table had room for."""
        recipe, sizes, axes = self.recipe, self._sizes, summed_axes(self._kernel)[tensor.name]
        rows, terms = rows_and_terms(tensor, axes, sizes, count)
        length = prod(tensor.shape_at(sizes)[axis] for axis in axes)
        rows = rows + recipe.turn * (rows.max() + 1)
        if recipe.kind == "peaks":
            return peaked_rows(tensor.dtype, rows, terms, length)
        return ordered_rows(tensor.dtype, rows, terms, length, recipe.sign, seeded(tensor.name, recipe.turn))

    def _values(self, name: str, dtype: DType, count: int) -> Array:
        recipe, depth = self.recipe, self._depths.get(name, 1)
        generator = seeded(name, recipe.kind, *[recipe.turn] * bool(recipe.turn))
        if dtype is BOOL:
            return generator.integers(0, 2, count)
        if name in self._codes:  # Were they mostly alike, one could pass for its neighbour.
            return generator.integers(int(dtype.lowest), int(dtype.highest), count, endpoint=True)
        if recipe.kind in ("exact", "orders", "peaks"):
            # Long sums take only 1 and -1, to stay where even bf16 holds every integer.
            sizes: Array = generator.integers(1, 4 if depth <= 256 or dtype is E8M0 else 2, count)
            if depth > _MOST_EXACT_TERMS:  # Even f32 would round, so most terms are zero.
                sizes = sizes * (generator.random(count) * depth < _MOST_EXACT_TERMS)
        elif dtype is E2M1:  # Any less would leave little but zeros.
            sizes = generator.uniform(0, dtype.highest, count)
        elif dtype.is_float:
            sizes = np.abs(generator.standard_normal(count)) * recipe.scale * depth**-0.25  # Sums come to about 1.
        else:
            sizes = generator.integers(0, int(min(dtype.highest, 1000) * min(recipe.scale, 1)), count, endpoint=True)
        if recipe.is_positive or dtype.lowest >= 0:
            return sizes
        return sizes * (recipe.sign or generator.choice([-1, 1], count))


def codes(kernel: Kernel) -> set[str]:
    """The integers that hold quantised values: those of four bits, and those of up to 32 whose bits are taken apart."""
    nodes = walk(*(statement.value for statement in kernel.statements))
    shifted = reads(*(node.arguments[0] for node in nodes if isinstance(node, Call) and node.function == ">>"))
    tensors = [*(each for each in kernel.tensors if each.is_packed), *(node.tensor for node in shifted)]
    return {each.name for each in tensors if not each.dtype.is_float and each.dtype.bits <= 32}


def float_inputs(kernel: Kernel) -> list[Tensor]:
    """Those that can hold NaN."""
    return [each for each in kernel.tensors if each.is_input and each.dtype.has_nan]
