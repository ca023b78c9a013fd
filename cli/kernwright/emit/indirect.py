"""The data in an access's subscripts, which `accessor` in `tiles/access.j2` gives a function each."""

from typing import NamedTuple

from kernwright.emit.expressions import Arithmetic
from kernwright.emit.integers import Integers, fits_int
from kernwright.emit.text import Text
from kernwright.ir.poly import Bounds, Datum, Poly
from kernwright.plan.transfer import Access


class Index(NamedTuple):
    name: str
    type: str
    positions: list[str]  # Those on which it depends. It is loaded again only when they change.
    statements: list[str]  # Those that come before its value.
    value: str


def indices_of(access: Access, at: Integers, arguments: str) -> tuple[list[Index], Integers]:
    """Those functions; and a scope for the access's address and mask, which calls them with these arguments."""
    data = dict.fromkeys(datum for value in (access.offset, *access.mask) for datum in value.data)
    indices, spelt = [], {}
    for number, datum in enumerate(each for each in data if not at.has(each)):
        index, bounds = spelt_index(datum, f"{access.name}_index{number if len(data) > 1 else ''}", at)
        indices.append(index)
        spelt[datum] = Text(f"{index.name}({arguments})"), bounds
    return indices, at.with_data(spelt) if spelt else at


def spelt_index(datum: Datum, name: str, at: Integers) -> tuple[Index, Bounds]:
    speller = Arithmetic({}, at, lambda value: value, quick=False)
    (statements, (value,)), bounds = speller.values([datum.value]), speller.bounds(datum.value)
    positions = [at.text(Poly.of(each)) for each in sorted(datum.value.names) if not at.are_sizes({each})]
    return Index(name, "int" if fits_int(bounds) else "int64_t", positions or ["0"], statements, value), bounds
