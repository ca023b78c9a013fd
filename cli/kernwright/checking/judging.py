"""Holds what a launch left in a buffer to what the reference demands."""

from typing import NamedTuple

import numpy as np

from kernwright.checking.inputs import Inputs, offsets
from kernwright.checking.intervals import Interval
from kernwright.checking.numbers import bits_in, from_bits
from kernwright.checking.reference import Coordinates
from kernwright.devices.base import Buffer, LaunchError
from kernwright.ir.tensor import Sizes, Tensor
from kernwright.ptx.memory import Array


class Expected(NamedTuple):
    """What the reference demands of some elements of an output."""

    tensor: Tensor
    at: Coordinates
    value: Interval


def values_in(tensor: Tensor, buffer: Buffer, sizes: Sizes, at: Coordinates) -> Array:
    return from_bits(tensor.dtype, bits_in(tensor, buffer, offsets(tensor, sizes, at)))


def compare(expected: Expected, buffer: Buffer, sizes: Sizes, inputs: Inputs) -> Array:
    """Raises unless these elements are right, and gives their offsets."""
    tensor, at, wanted = expected
    places = offsets(tensor, sizes, at)
    bits = bits_in(tensor, buffer, places)
    got = bits if inputs.recipe.kind == "positions" else from_bits(tensor.dtype, bits)
    is_right = wanted.holds(got)
    if not is_right.all():
        first = np.unravel_index(np.argmin(is_right), is_right.shape)
        value, low, high, *where = (np.broadcast_to(x, is_right.shape)[first] for x in (got, *wanted, *at))
        spell = "{:#x}".format if inputs.recipe.kind == "positions" else str
        allowed = spell(low) if low == high or low != low else f"{low} to {high}"
        raise LaunchError(
            f"{tensor.name}[{', '.join(map(str, where))}] is {spell(value)}, not {allowed}, on {inputs};"
            f" {is_right.size - is_right.sum()} of {is_right.size} elements are wrong"
        )
    return places.ravel()


def refuse_strays(tensor: Tensor, changed: Array, compared: list[Array]) -> None:
    """Each is an array of offsets."""
    allowed = np.sort(np.concatenate([*compared, [np.iinfo(np.int64).max]]))
    if len(strays := changed[allowed[np.searchsorted(allowed, changed)] != changed]):
        raise LaunchError(f"{tensor.name} was changed at offset {strays[0]}, where nothing should be written")
