"""Integer atomics. Lanes that name one address take their turns in order."""

from collections.abc import Callable

import numpy as np

from kernwright.ptx.batch import Batch
from kernwright.ptx.decoding import Decode, Decoder, Operation
from kernwright.ptx.events import Access
from kernwright.ptx.memory import Array
from kernwright.ptx.syntax import Special

_SPACES = {"global": "global", "shared": "shared", "shared::cta": "shared", "": "generic"}
_BITS, _NUMBERS = ("b32", "b64"), ("u32", "s32", "u64", "s64")
# From the old value and the operands to the new one; and the types.
_UPDATES: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "add": (np.add, _NUMBERS),
    "min": (np.minimum, _NUMBERS),
    "max": (np.maximum, _NUMBERS),
    "and": (np.bitwise_and, _BITS),
    "or": (np.bitwise_or, _BITS),
    "xor": (np.bitwise_xor, _BITS),
    "exch": (lambda old, new: new, _BITS),
    "cas": (lambda old, expected, new: old ^ (old ^ new) * (old == expected), _BITS),
    "inc": (lambda old, most: np.where(old >= most, 0, old + 1), ("u32",)),
    "dec": (lambda old, most: np.where((old == 0) | (old > most), most, old - 1), ("u32",)),
}
_NOT_ASSOCIATIVE = ("cas", "inc", "dec")


def _apply(name: str, memory: Array, places: Array, operands: list[Array]) -> Array:
    """Updates these elements, and gives what each lane found."""
    update, order = _UPDATES[name][0], np.argsort(places, kind="stable")
    places, operands, numbers = places[order], [each[order] for each in operands], np.arange(len(order))
    is_first = np.diff(places, prepend=-1) != 0
    turns = numbers - np.maximum.accumulate(numbers * is_first)
    found = memory[places]
    if name in _NOT_ASSOCIATIVE:
        for chosen in np.split(np.argsort(turns, kind="stable"), np.cumsum(np.bincount(turns))[:-1]):
            found[chosen] = memory[places[chosen]]
            memory[places[chosen]] = update(found[chosen], *(each[chosen] for each in operands))
    else:
        (combined,) = operands  # A scan within each address, by doubling.
        for step in (1 << bit for bit in range(int(turns.max()).bit_length())):
            combined[step:] = np.where(turns[step:] >= step, update(combined[:-step], combined[step:]), combined[step:])
        left, is_last = update(found, combined), np.roll(is_first, -1)
        memory[places[is_last]] = left[is_last]
        found = np.where(is_first, found, np.roll(left, 1))
    in_lane_order = np.empty_like(found)
    in_lane_order[order] = found
    return in_lane_order


def _atomic(d: Decoder) -> Operation:
    """atom and red. Whatever their memory order, they order no other access here, which can only add to the races."""
    d.take("relaxed", "acquire", "release", "acq_rel")
    scope, space, name = d.take("cta", "gpu", "sys") or "gpu", _SPACES[d.take(*_SPACES)], d.need(*_UPDATES)
    kind, gives_old = d.type(*_UPDATES[name][1]), d.opcode == "atom"
    write, (address, own_space) = d.target(kind, d.operand() if gives_old else Special("_")), d.address()
    sources = [d.source(kind) for _ in range(2 if name == "cas" else 1)]
    instruction, size = d.instruction, kind.dtype.itemsize

    def run(batch: Batch) -> None:
        lanes, operands = batch.lanes(), [batch.of_active(source(batch)) for source in sources]
        access = Access(instruction, lanes, batch.of_active(address(batch)), size, operands[-1], scope=scope)
        found = np.empty(len(lanes), kind.dtype)
        for chosen, data, placed in batch.resolve(own_space or space, access):
            if placed.is_remote is not None:
                raise d.unsupported("another block's address")
            memory, places = data.view(kind.dtype), placed.places // size
            found[chosen] = _apply(name, memory, places, [each[chosen] for each in operands])
            batch.stores += bool((memory[places] != found[chosen]).any())  # A lock that stays taken ends no wait.
        write(batch, batch.spread(found, lanes))

    return run


INSTRUCTIONS: dict[str, Decode] = {"atom": _atomic, "red": _atomic}
