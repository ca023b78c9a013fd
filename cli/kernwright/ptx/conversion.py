"""Moves, comparisons and conversions, which take values of any type."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from kernwright.ptx.batch import Batch
from kernwright.ptx.decoding import F32, F64, PRED, S32, TYPES, U32, Decode, Decoder, Operation, Type
from kernwright.ptx.floating import flushed, saturated
from kernwright.ptx.memory import WINDOWS, Array
from kernwright.ptx.rounding import MODES, directed, narrowed, to_odd, two_sum, with_canonical_nan
from kernwright.ptx.syntax import Group

FORMATS: dict[str, Any] = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
    "f32": np.float32, "f64": np.float64,
}  # fmt: skip
TF32_BITS = np.uint32(0xFFFFE000)  # Those of an f32 that tensor cores read.
_LARGEST = {"f16": 65504.0, "bf16": 255 * 2.0**120, "e4m3": 448.0, "e5m2": 57344.0}
_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_ORDERED: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal, "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal,
    "num": lambda a, b: (a == a) & (b == b),
}  # fmt: skip
_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}
_LOGIC = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _move(d: Decoder) -> Operation:
    kind = d.type()
    if not any(isinstance(side, Group) for side in d.instruction.operands):
        return d.map(lambda value: value, kind, kind)
    results, parts = d.group(), d.group()
    if (name := f"u{kind.bits // max(len(results), len(parts), 1)}") not in TYPES or min(len(results), len(parts)) != 1:
        raise d.unsupported("this form")
    piece, whole = TYPES[name], kind.unsigned
    if len(results) == 1:
        write, sources = d.target(whole, results[0]), [d.source(piece, part) for part in parts]
        return lambda batch: write(batch, packed([source(batch) for source in sources]).view(whole.dtype).ravel())
    read, targets = d.source(whole, parts[0]), [d.target(piece, result) for result in results]

    def unpack(batch: Batch) -> None:
        value = read(batch)
        for number, target in enumerate(targets):
            target(batch, (value >> (number * piece.bits)).astype(piece.dtype))

    return unpack


def packed(parts: list[Array]) -> Array:
    """The parts side by side: a row for each lane."""
    rows = np.empty((max(map(len, parts)), len(parts)), parts[0].dtype)
    for number, part in enumerate(parts):
        rows[:, number] = part
    return rows


def _selected(a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


def _select(d: Decoder) -> Operation:
    kind = d.type()
    return d.map(_selected, kind, kind, kind, PRED)


def _compare(d: Decoder) -> Operation:
    name, logic, flushes = d.need(*_ORDERED, *_OPPOSITES), d.take(*_LOGIC), d.take("ftz")
    kind = d.type(*(name for name, each in TYPES.items() if each.is_integer or each.dtype.kind == "f"))
    compare, is_opposite = _ORDERED[_OPPOSITES.get(name, name)], name in _OPPOSITES
    targets = [d.target(PRED, result) for result in d.group()]
    a, b, other = d.source(kind), d.source(kind), d.source(PRED) if logic else None

    def run(batch: Batch) -> None:
        holds = compare(flushed(a(batch)), flushed(b(batch))) if flushes else compare(a(batch), b(batch))
        results = [~holds if is_opposite != bool(number) else holds for number in range(len(targets))]
        if other:
            results = [_LOGIC[logic](result, other(batch)) for result in results]
        for target, result in zip(targets, results, strict=True):
            target(batch, result)

    return run


def _set(d: Decoder) -> Operation:
    """Where a comparison holds, the result is 1.0; or else all ones, in each half if it is of pairs."""
    name, to, kind = d.need(*_ORDERED, *_OPPOSITES), d.type("u32", "f32"), d.type("f32", "f16x2", "bf16x2")
    if (to is F32) != (kind is F32):
        raise d.unsupported("this form")
    compare, form = _ORDERED[_OPPOSITES.get(name, name)], FORMATS[kind.name.removesuffix("x2")]

    def compute(*operands: Array) -> Array:
        rows = (np.ascontiguousarray(each).view(form).reshape(len(each), -1).astype(np.float32) for each in operands)
        holds = compare(*rows) != (name in _OPPOSITES)
        result: Array = holds * (np.float32(1) if to is F32 else np.uint16(0xFFFF))
        return result.view(to.dtype).ravel()

    return d.map(compute, to, kind, kind)


def _convert_address(d: Decoder) -> Operation:
    sign, space, kind = -1 if d.take("to") else 1, d.need("global", "const", *WINDOWS), d.type("u64")
    shift = np.uint64(sign * WINDOWS.get(space, 0) % 2**64)
    return d.map(lambda address: address + shift, kind, kind)


def _convert(d: Decoder) -> Operation:
    if d.take("pack"):
        return _pack(d)
    if d.take("tf32"):
        return _to_tf32(d)
    to, source = d.type(), d.type()
    if to.is_integer and source.is_integer:
        if not d.take("sat"):
            return d.map(lambda value: value.astype(to.dtype), to, source)
        ends = np.iinfo(to.dtype), np.iinfo(source.dtype)
        low, high = max(end.min for end in ends), min(end.max for end in ends)
        return d.map(lambda value: value.clip(low, high).astype(to.dtype), to, source)

    decode, encode = (_decoder(d, source), _to_integer(d, to, source) if to.is_integer else _to_float(d, to, source))
    if not to.name.endswith("x2") and not source.name.endswith("x2"):
        return d.map(lambda value: encode(decode(value)), to, source)

    def pair(high: Array, low: Array) -> Array:
        halves = [encode(decode(value)).view(f"u{to.bits // 16}") for value in (low, high)]
        return packed(halves).view(to.dtype).ravel()

    if source is F32:
        return d.map(pair, to, source, source)
    if not (to.name.endswith("x2") and source.name.endswith("x2")):
        raise d.unsupported("this form")
    half = f"u{source.bits // 16}"
    return d.map(lambda value: pair((value >> source.bits // 2).astype(half), value.astype(half)), to, source)


def _pack(d: Decoder) -> Operation:
    """Clamps two integers to bytes or to nibbles, and shifts them into a word from below."""
    form = d.need("s8", "u8", "s4", "u4")
    bits = int(form[1])
    lowest = -(2 ** (bits - 1)) if form[0] == "s" else 0
    for modifier in ("sat", "s32", "b32"):
        d.need(modifier)

    def pack(a: Array, b: Array, rest: Array) -> Array:
        high, low = (each.clip(lowest, lowest + 2**bits - 1).view(np.uint32) & 2**bits - 1 for each in (a, b))
        return rest << 2 * bits | high << bits | low

    return d.map(pack, U32, S32, S32, U32)


def _to_tf32(d: Decoder) -> Operation:
    mode, source, is_finite = d.need("rna", "rn", "rz"), d.type("f32"), d.take("satfinite")

    def convert(value: Array) -> Array:
        bits = value.view(np.uint32)
        nudge = 0 if mode == "rz" else 0x1000 if mode == "rna" else 0xFFF + (bits >> 13 & 1)
        result = (bits + nudge) & TF32_BITS
        if is_finite:
            result = np.where(np.isinf(result.view(np.float32)), result - 0x2000, result)
        return np.where(np.isnan(value), np.uint32(0x7FFFE000), result)

    return d.map(convert, U32, source)


def _decoder(d: Decoder, source: Type) -> Callable[[Array], Array]:
    """From a source's bits to a NumPy integer or float of the same value."""
    if source.is_integer:
        return lambda value: value
    if source in (F32, F64):
        return flushed if d.take("ftz") and source is F32 else lambda value: value
    form = FORMATS[source.name.removesuffix("x2")]
    return lambda value: value.view(form).astype(np.float32)


def _to_integer(d: Decoder, to: Type, source: Type) -> Callable[[Array], Array]:
    to_whole, limits = _TO_WHOLE[d.need(*_TO_WHOLE)], np.iinfo(to.dtype)
    d.take("sat")  # It always saturates.
    for_nan = 1 << (to.bits - 1) if source is F64 or to.bits == 64 else 0

    def encode(value: Array) -> Array:
        whole = to_whole(value.astype(np.float64))
        result: Array = np.maximum(whole, limits.min).astype(to.dtype)
        result[whole >= limits.max] = limits.max
        result.view(to.unsigned.dtype)[np.isnan(whole)] = for_nan
        return result

    return encode


def _to_float(d: Decoder, to: Type, source: Type) -> Callable[[Array], Array]:
    form = FORMATS[to.name.removesuffix("x2")]
    mode, whole = d.take(*(MODES if to.name in ("f16", "f32", "f64") else ["rn"])) or "rn", d.take(*_TO_WHOLE)
    saturates, largest = d.take("sat"), _LARGEST[to.name.removesuffix("x2")] if d.take("satfinite") else None
    rectifies = d.take("relu")
    storage = to.dtype if to.dtype.kind == "f" else np.dtype(f"u{np.dtype(form).itemsize}")

    is_shift = source.name == "bf16" and to is F32  # It keeps a NaN's bits.

    def encode(value: Array) -> Array:
        if is_shift and not (saturates or rectifies or whole):
            return value
        if source.is_integer:
            low = value & 0xFFFFFFFF if source.bits == 64 else value * 0
            exact = two_sum((value - low).astype(np.float64), low.astype(np.float64))
            value = directed(*exact, mode) if to is F64 else to_odd(*exact)
        if whole:
            value = _TO_WHOLE[whole](value)
        if saturates:
            value = saturated(value)
        if largest:
            value = value.clip(-largest, largest)
        if rectifies:
            value = rectified(value)
        result = rounded(value, form) if mode == "rn" else narrowed(value.astype(np.float64), mode, form)
        return result.view(storage)

    return encode


def rectified(value: Array) -> Array:
    """What .relu does: NaN stays NaN."""
    return np.where(value <= 0, 0, value)


def rounded(value: Array, form: Any) -> Array:
    """To nearest. ml_dtypes would round a double twice, so for its formats the first rounding is to odd."""
    if value.dtype == np.float64 and not issubclass(form, np.floating):
        truncated = narrowed(value, "rz")
        value = (truncated.view(np.uint32) | (truncated != value)).view(np.float32)
    return with_canonical_nan(value.astype(form))


INSTRUCTIONS: dict[str, Decode] = {
    "mov": _move,
    "selp": _select,
    "set": _set,
    "setp": _compare,
    "cvt": _convert,
    "cvta": _convert_address,
}
