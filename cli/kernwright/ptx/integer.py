"""Integer and bit instructions."""

from collections.abc import Callable

import numpy as np

from kernwright.ptx.batch import Batch
from kernwright.ptx.decoding import TYPES, U32, Decode, Decoder, Operation, Type
from kernwright.ptx.memory import Array

_INTEGERS = tuple(name for name, kind in TYPES.items() if kind.is_integer and kind.bits > 8)


def _doubled(kind: Type) -> Type:
    return TYPES[f"{kind.name[0]}{2 * kind.bits}"]


def _high_product(a: Array, b: Array, kind: Type) -> Array:
    if kind.bits < 64:
        return ((a.astype(_doubled(kind).dtype) * b) >> kind.bits).astype(kind.dtype)
    x, y, half = a.view(np.uint64), b.view(np.uint64), 0xFFFFFFFF
    middle = (x >> 32) * (y & half) + ((x & half) * (y & half) >> 32)
    high: Array = (x >> 32) * (y >> 32) + (middle >> 32) + (((x & half) * (y >> 32) + (middle & half)) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(kind.dtype)


def _product(d: Decoder, kind: Type) -> tuple[Callable[[Array, Array], Array], Type]:
    part = d.need("lo", "hi", "wide") if kind.bits < 64 else d.need("lo", "hi")
    if part == "wide":
        return lambda a, b: a.astype(_doubled(kind).dtype) * b, _doubled(kind)
    return np.multiply if part == "lo" else lambda a, b: _high_product(a, b, kind), kind


def _multiply(d: Decoder) -> Operation:
    kind = d.type(*_INTEGERS)
    multiply, result = _product(d, kind)
    return d.map(multiply, result, kind, kind)


def _add(d: Decoder) -> Operation:
    """add, sub and mad, and their forms that take or give a carry."""
    kind, takes_carry, gives_carry = d.type(*_INTEGERS), d.opcode.endswith("c"), d.take("cc")
    multiply, result = _product(d, kind) if d.opcode.startswith("mad") else (None, kind)
    subtracts = d.opcode.startswith("sub")
    combine = np.subtract if subtracts else np.add
    if not takes_carry and not gives_carry:
        if multiply:
            return d.map(lambda a, b, c: multiply(a, b) + c, result, kind, kind, result)
        return d.map(combine, kind, kind, kind)
    unsigned = result.unsigned
    write, factors = d.target(unsigned), [d.source(kind) for _ in range(2 if multiply else 1)]
    second = d.source(unsigned)

    def run(batch: Batch) -> None:
        values = [factor(batch) for factor in factors]
        a, b = (multiply(*values) if multiply else values[0]).view(unsigned.dtype), second(batch)
        partial = combine(a, b)
        total = combine(partial, batch.carry) if takes_carry else partial
        write(batch, total)
        if gives_carry:
            carry = (partial > a) | (total > partial) if subtracts else (partial < a) | (total < partial)
            batch.carry = carry if batch.merge is None else np.where(batch.merge, carry, batch.carry)

    return run


def _quotient(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def _dividing(function: Callable[[Array, Array], Array]) -> Decode:
    """PTX leaves open what a divisor of zero gives. Here it is all ones, since 0 would hide a missing guard."""
    return _plain(lambda a, b: np.where(b == 0, ~b, function(a, b)), 2)


def _plain(function: Callable[..., Array], arity: int, *more_types: str) -> Decode:
    def decode(d: Decoder) -> Operation:
        kind = d.type(*_INTEGERS, *more_types)
        return d.map(function, kind, *[kind] * arity)

    return decode


def _shift(d: Decoder) -> Operation:
    # Like PTX, NumPy fills with zeros or the sign when the amount is the width or more.
    kind, shift = d.type(*_INTEGERS), np.left_shift if d.opcode == "shl" else np.right_shift
    return d.map(lambda a, n: shift(a, np.minimum(n, kind.bits).astype(kind.dtype)), kind, kind, U32)


def _funnel_shift(d: Decoder) -> Operation:
    is_left, wraps, kind = d.need("l", "r") == "l", d.need("wrap", "clamp") == "wrap", d.type("b32")

    def shift(low: Array, high: Array, amount: Array) -> Array:
        both, n = high.astype(np.uint64) << 32 | low, amount & 31 if wraps else np.minimum(amount, 32)
        return (both << n >> 32 if is_left else both >> n).astype(np.uint32)

    return d.map(shift, kind, kind, kind, U32)


def _field_mask(length: Array, kind: Type) -> Array:
    one = np.ones(1, kind.unsigned.dtype)
    return (one << (length & 255).astype(one.dtype)) - one


def _extract(d: Decoder) -> Operation:
    kind = d.type("u32", "u64", "s32", "s64")

    def extract(a: Array, start: Array, length: Array) -> Array:
        mask = _field_mask(length, kind).view(kind.dtype)
        shifted = a >> (start & 255).astype(kind.dtype)
        if kind.name[0] == "u":
            return shifted & mask
        sign = (shifted >> ((length & 255) - 1).clip(0, 255).astype(kind.dtype)) & ((length & 255) != 0)
        return (shifted & mask) | (-sign & ~mask)

    return d.map(extract, kind, kind, U32, U32)


def _insert(d: Decoder) -> Operation:
    kind = d.type("b32", "b64")

    def insert(field: Array, base: Array, start: Array, length: Array) -> Array:
        at = (start & 255).astype(kind.dtype)
        mask = _field_mask(length, kind) << at
        return (base & ~mask) | ((field << at) & mask)

    return d.map(insert, kind, kind, kind, U32, U32)


def _permute(a: Array, b: Array, selector: Array) -> Array:
    both, result = b.astype(np.uint64) << 32 | a, np.zeros(1, np.uint32)
    for place in range(4):
        nibble = selector >> (4 * place)
        byte = (both >> ((nibble & 7) * 8)).astype(np.uint32) & 255
        if (nibble & 8).any():
            byte = np.where(nibble & 8, (byte >> 7) * 255, byte)
        result = result | byte << (8 * place)
    return result


def _bit_length(a: Array) -> Array:
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.bitwise_count(a).astype(np.uint32)


def _count(d: Decoder) -> Operation:
    kind = d.type("b32", "b64")
    if d.opcode == "popc":
        return d.map(lambda a: np.bitwise_count(a).astype(np.uint32), U32, kind)
    return d.map(lambda a: kind.bits - _bit_length(a), U32, kind)


def _find_bit(d: Decoder) -> Operation:
    """The highest that differs from the sign; or all ones."""
    gives_shift, kind = d.take("shiftamt"), d.type("u32", "s32", "u64", "s64")

    def find(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(length > 0, kind.bits - length, length - 1) if gives_shift else length - 1

    return d.map(find, U32, kind)


def _reverse_bits(a: Array) -> Array:
    return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(a.dtype)


def _bit_mask(d: Decoder) -> Operation:
    wraps, kind = d.need("wrap", "clamp") == "wrap", d.type("b32")

    def mask(*operands: Array) -> Array:
        start, length = (each & 31 if wraps else np.minimum(each, 32) for each in operands)
        return _field_mask(length, kind) << start

    return d.map(mask, kind, kind, kind)


def _lookup(d: Decoder) -> Operation:
    def lookup(a: Array, b: Array, c: Array, table: Array) -> Array:
        result = np.zeros(1, np.uint32)
        for row in (row for row in range(8) if table[0] >> row & 1):
            result = result | ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c))
        return result

    return d.map(lookup, d.type("b32"), U32, U32, U32, U32)


def _dot(d: Decoder) -> Operation:
    """dp4a and dp2a: adds the products of four bytes with four, or of two halves with two of the bytes."""
    count, first = (4, 0) if d.opcode == "dp4a" else (2, 2 * (d.need("lo", "hi") == "hi"))
    a_sign, b_sign = ("i" if d.type("u32", "s32").name == "s32" else "u" for _ in range(2))

    def dot(a: Array, b: Array, c: Array) -> Array:
        left = np.ascontiguousarray(a).view(f"{a_sign}{4 // count}").reshape(-1, count).astype(np.int64)
        right = np.ascontiguousarray(b).view(f"{b_sign}1").reshape(-1, 4)[:, first : first + count]
        return (left * right).sum(axis=1).astype(np.uint32) + c

    return d.map(dot, U32, U32, U32, U32)


INSTRUCTIONS: dict[str, Decode] = {
    **dict.fromkeys(["add", "addc", "sub", "subc", "mad", "madc"], _add),
    "mul": _multiply,
    "div": _dividing(_quotient),
    "rem": _dividing(np.fmod),
    "abs": _plain(np.abs, 1),
    "neg": _plain(np.negative, 1),
    "min": _plain(np.minimum, 2),
    "max": _plain(np.maximum, 2),
    "and": _plain(np.bitwise_and, 2, "pred"),
    "or": _plain(np.bitwise_or, 2, "pred"),
    "xor": _plain(np.bitwise_xor, 2, "pred"),
    "not": _plain(np.invert, 1, "pred"),
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "bfe": _extract,
    "bfi": _insert,
    "prmt": lambda d: d.map(_permute, d.type("b32"), U32, U32, U32),
    "popc": _count,
    "clz": _count,
    "bfind": _find_bit,
    "brev": _plain(_reverse_bits, 1),
    "bmsk": _bit_mask,
    "lop3": _lookup,
    "dp2a": _dot,
    "dp4a": _dot,
}
