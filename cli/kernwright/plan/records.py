"""Finds the elements that a step names field by field, as it does `rgb[h, w, 0]`, `rgb[h, w, 1]` and `rgb[h, w, 2]`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kernwright.ir.expr import Axis, Read, read
from kernwright.ir.poly import ONE, Poly
from kernwright.plan.work import Work

_MOST_FIELDS = 8


class Record(NamedTuple):
    """A short, contiguous last axis."""

    element: Read  # Any of its fields, by the index of `axis`.
    axis: Axis
    fields: dict[Read, int]  # Those that the step names, each with its number.


def records(elements: Iterable[Read]) -> list[Record]:
    found: dict[tuple[Read, Axis], dict[Read, int]] = defaultdict(dict)
    for each in (each for each in elements if each.subscripts and not each.data):
        tensor, (*others, last) = each.tensor, each.subscripts
        count, number = tensor.shape[-1].constant or 0, last.constant
        if number is not None and 0 <= number < count <= _MOST_FIELDS and tensor.strides[-1] == ONE:
            found[read(tensor, (*others, Poly.of("@field"))), Axis("@field", Poly.of(count))][each] = number
    return [Record(*key, fields) for key, fields in found.items() if len(fields) > 1]


def stored_records(work: Work) -> list[Record]:
    """Those of which it sets every field."""
    found = records(element for element, _ in work.stores)
    return [each for each in found if len(each.fields) == each.axis.extent.constant]
