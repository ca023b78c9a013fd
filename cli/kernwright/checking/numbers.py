"""Values of each dtype in NumPy: what a store makes of a number, and the bits that it leaves."""

from typing import Any

import ml_dtypes
import numpy as np

from kernwright.devices.base import Buffer
from kernwright.ir.dtypes import BOOL, E2M1, E8M0, F64, U64, DType
from kernwright.ir.tensor import Tensor
from kernwright.ptx.memory import Array

_EXPONENT_BITS = np.uint64(0x7FF << 52)


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, dtype.numpy, dtype.numpy))


def wide_dtype(dtype: DType) -> np.dtype[Any]:
    """The NumPy type in which the reference holds values of this dtype."""
    return np.dtype(np.float64 if dtype.is_float else np.uint64 if dtype is U64 else np.int64)


def unit_in_last_place(dtype: DType, values: Array) -> Array:
    """For an infinity or NaN, it is some finite number."""
    binades = (values.astype(np.float64, copy=False).view(np.uint64) & _EXPONENT_BITS).view(np.float64)
    return binades.clip(2.0**dtype.min_exponent, 2.0**1023) * 2.0 ** (1 - dtype.precision)


def stored(dtype: DType, values: Array, rounding: Any = np.rint) -> Array:
    """What a store leaves, in the dtype's `wide_dtype`: rounded once, and saturated if the dtype does that."""
    values = np.atleast_1d(values)
    if dtype is F64 and values.dtype == np.float64:
        return values
    if dtype is BOOL:
        return (values != 0).astype(np.int64)
    with np.errstate(all="ignore"):
        if dtype is E8M0:
            return np.where(values >= 0, _as_float(dtype, values, np.ceil).clip(dtype.lowest), np.nan)
        if dtype is E2M1:
            values = np.where(values == values, values, 0)
        return _as_float(dtype, values, rounding) if dtype.is_float else _as_integer(dtype, values)


def _as_float(dtype: DType, values: Array, rounding: Any) -> Array:
    # An x86 or Arm long double holds any 64-bit integer exactly.
    is_long = (
        values.dtype.kind in "iu" and values.itemsize == 8 and np.abs(values.astype(float)).max(initial=0) >= 2**53
    )
    exact = values.astype(np.longdouble if is_long else np.float64, copy=False)
    unit = unit_in_last_place(dtype, exact)
    if is_long:  # As a double, it may have been rounded up into the next binade.
        unit = np.where((np.abs(exact) < unit * 2.0 ** (dtype.precision - 1)) & (exact != 0), unit / 2, unit)
    rounded: Array = (rounding(exact / unit) * unit).astype(np.float64, copy=False)
    if (is_beyond := np.abs(rounded) > dtype.highest).any():
        rounded[is_beyond] = np.copysign(dtype.highest if dtype.saturates else np.inf, rounded[is_beyond])
    return rounded


def _as_integer(dtype: DType, values: Array) -> Array:
    if values.dtype.kind in "biu":
        values = values.astype(np.uint64 if values.dtype == np.uint64 else np.int64)
        limits = np.iinfo(values.dtype)
        return values.clip(max(dtype.lowest, limits.min), min(dtype.highest, limits.max)).astype(wide_dtype(dtype))
    whole = np.nan_to_num(np.rint(values.astype(np.float64)), nan=0.0)
    result: Array = np.maximum(whole, dtype.lowest).astype(wide_dtype(dtype))
    result[whole >= dtype.highest] = dtype.highest
    return result


def to_bits(dtype: DType, values: Array) -> Array:
    """What a store of these values writes, as unsigned integers. Values of the dtype itself keep their bits."""
    if values.dtype != numpy_dtype(dtype):
        values = stored(dtype, values).astype(numpy_dtype(dtype)).reshape(values.shape)
    bits = values.view(f"u{dtype.bytes}")
    return bits & 15 if dtype.bits < 8 else bits


def as_bytes(tensor: Tensor, bits: Array) -> Array:
    """A row of its elements' bits, as memory holds them. If it ends inside a byte, that is filled with zero."""
    if not tensor.is_packed:
        return bits.view(np.uint8)
    nibbles = np.pad(bits, (0, len(bits) % 2))
    return nibbles[::2] | nibbles[1::2] << 4


def bits_in(tensor: Tensor, buffer: Buffer, offsets: Array) -> Array:
    """Those of the elements at these offsets."""
    if not tensor.is_packed:
        return buffer.gather(offsets, tensor.dtype.bytes)
    return nibbles_at(buffer.gather(offsets // 2, 1), offsets)


def nibbles_at(own_bytes: Array, offsets: Array) -> Array:
    """Given the byte that holds each."""
    return np.asarray(own_bytes >> offsets % 2 * 4 & 15, np.uint8)


def from_bits(dtype: DType, bits: Array) -> Array:
    if dtype is BOOL:
        return stored(dtype, bits).reshape(bits.shape)
    with np.errstate(invalid="ignore"):
        return bits.view(numpy_dtype(dtype)).astype(wide_dtype(dtype))
