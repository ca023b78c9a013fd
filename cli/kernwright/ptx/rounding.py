"""Results rounded once, in any of IEEE 754's directions, though NumPy rounds only to nearest.

An exact result is carried as a double and the error of that double.
"""

import numpy as np

from kernwright.ptx.memory import Array

MODES = ("rn", "rz", "rm", "rp")


def with_canonical_nan(value: Array) -> Array:
    """Below f64, arithmetic and conversions give one NaN, with every bit set but the sign."""
    if value.itemsize == 8 or not np.count_nonzero(is_nan := value != value):
        return value
    bits = value.view(f"u{value.itemsize}")
    return np.where(is_nan, bits.dtype.type(2 ** (8 * value.itemsize - 1) - 1), bits).view(value.dtype)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Dekker's product, on the significands so that splitting them cannot overflow."""
    (x, x_exponent), (y, y_exponent) = np.frexp(a), np.frexp(b)
    (x_high, x_low), (y_high, y_low) = _split(x), _split(y)
    error = ((x_high * y_high - x * y) + x_high * y_low + x_low * y_high) + x_low * y_low
    return a * b, np.ldexp(error, x_exponent + y_exponent)


def _split(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def to_odd(value: Array, error: Array) -> Array:
    """The neighbour whose last bit is set, unless the value is exact. Rounding that again is safe."""
    is_even = value.view(np.uint64) & 1 == 0
    moves = is_even & np.isfinite(value) & (np.abs(error) > 0)
    return np.where(moves, np.nextafter(value, np.copysign(np.inf, error)), value) if moves.any() else value


def directed(nearest: Array, error: Array, mode: str) -> Array:
    """Corrects a result rounded to nearest, given the sign of what that rounding dropped."""
    if mode == "rn":
        return nearest
    goes_up = (error > 0) & ((nearest < 0) if mode == "rz" else mode == "rp")
    goes_down = (error < 0) & ((nearest > 0) if mode == "rz" else mode == "rm")
    toward = np.where(goes_up, np.inf, -np.inf).astype(nearest.dtype)
    return np.where(goes_up | goes_down, np.nextafter(nearest, toward), nearest)


def narrowed(value: Array, mode: str, dtype: type = np.float32) -> Array:
    """A double as a narrower float."""
    nearest: Array = value.astype(dtype)
    return directed(nearest, value - nearest, mode)


def fused_multiply_add(a: Array, b: Array, c: Array, mode: str) -> Array:
    if a.dtype == np.float32:
        product = a.astype(np.float64) * b
        total = product + c
        # Rounding twice to nearest goes wrong only from a double that lies halfway between two floats.
        if mode == "rn" and not np.count_nonzero(is_halfway := total.view(np.uint64) & (2**29 - 1) == 2**28):
            return total.astype(np.float32)
        if mode == "rn" and not np.count_nonzero(is_halfway & ((total - product != c) | (total - c != product))):
            return total.astype(np.float32)  # Each such double is the exact sum, as with short numbers it mostly is.
        return narrowed(to_odd(*two_sum(product, c.astype(np.float64))), mode)
    if (overflows := np.isinf(a * b) & np.isfinite(a) & np.isfinite(b)).any():  # The addend may bring it back.
        scale = np.where(overflows, 0.25, 1)
        return np.where(overflows & np.isinf(c), c, _fused_doubles(a * scale, b, c * scale, mode) / scale)
    return _fused_doubles(a, b, c, mode)


def _fused_doubles(a: Array, b: Array, c: Array, mode: str) -> Array:
    product, low = two_product(a, b)
    high, middle = two_sum(product, c)
    total, error = two_sum(high, to_odd(*two_sum(middle, low)))
    is_plain = ~np.isfinite(total) | ((total == 0) & (high == 0))  # Keeps infinities, and the sign of zero.
    return np.where(is_plain, high, directed(total, error, mode))
