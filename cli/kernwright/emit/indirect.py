"""The data in an access's subscripts, which `accessor` in `tiles/access.j2` gives a function each."""

from collections.abc import Sequence
from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import Text
from kernwright.plan.tiling import Group
from kernwright.plan.transfer import Access


class Index(NamedTuple):
    name: str
    type: str
    statements: list[str]  # Those that come before its value.
    value: str
    is_fixed: bool  # Whether it has one value for all of a thread's vectors, and so is a constant.


def indices_of(access: Access, at: Integers, arguments: str, moving: Sequence[Group]) -> tuple[list[Index], Integers]:
    """Those functions; and a scope for the access's address and mask, which calls them with these arguments.

    They load what they need by `gather`, so the compiler makes one load of all the calls that give one value.
    """
    data = dict.fromkeys(datum for value in (access.offset, *access.mask) for datum in value.data)
    indices, spelt = [], {}
    for number, datum in enumerate(data):
        speller = Arithmetic({}, at, lambda value: value, quick=False)
        (statements, (value,)), bounds = speller.values([datum.value]), speller.bounds(datum.value)
        name = f"{access.name}_index{number if len(data) > 1 else ''}"
        is_fixed = bool(moving) and datum.value.names.isdisjoint(group.symbol for group in moving)
        indices.append(Index(name, "int" if fits_int(bounds) else "int64_t", statements, value, is_fixed))
        spelt[datum] = Text(name if is_fixed else f"{name}({arguments})"), bounds
    return indices, at.with_data(spelt) if spelt else at
