"""Finds the elements that a step names field by field, as it does `rgb[h, w, 0]`, `rgb[h, w, 1]` and `rgb[h, w, 2]`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kernwright.ir.expr import Axis, Read, read
from kernwright.ir.poly import ONE, ZERO, Poly
from kernwright.plan.work import Work

FIELD = "@field"
_MOST_FIELDS = 16


class Record(NamedTuple):
    """A few neighbours in memory, which the next record follows along some axis."""

    element: Read  # Any of its fields, by the index of `axis`. Its last subscript may run on into the next rows.
    length: int
    fields: dict[Read, int]  # Those that the step names, each with its number.

    @property
    def axis(self) -> Axis:
        return Axis(FIELD, Poly.of(self.length))

    def is_inside(self, size_multiples: Mapping[str, int]) -> bool:
        """Whether the fields that the step does not name are sure to exist too, and to stay as they are."""
        tensor, start = self.element.tensor, self.element.offset.substitute({FIELD: ZERO})
        is_cut_evenly = all(each.divisor(size_multiples) % self.length == 0 for each in (start, tensor.span))
        is_last_axis = self.element.subscripts[-1] == Poly.of(FIELD) and tensor.shape[-1].constant == self.length
        has_all = is_last_axis or (tensor.is_dense and is_cut_evenly)
        return len(self.fields) == self.length or (has_all and not tensor.is_output)


def records(elements: Iterable[Read], along: Axis) -> list[Record]:
    found: dict[object, Record] = {}
    for each in elements:
        if place := _place(each, along):
            (*others, last), (number, length) = each.subscripts, place
            record = Record(read(each.tensor, (*others, last - number + Poly.of(FIELD))), length, {})
            key = (each.tensor, record.element.offset, length) if each.tensor.outside is None else record.element
            found.setdefault(key, record).fields[each] = number
    return [*found.values()]


def _place(element: Read, along: Axis) -> tuple[int, int] | None:
    """Its number in a record, and the length of that: a short step along the axis, or else a short last axis."""
    tensor, step = element.tensor, element.offset.stride(along.name)
    if element.data or tensor.is_packed or tensor.strides[-1:] != (ONE,) or step == ZERO:
        return None
    if step and tensor.outside is None and 1 < (length := step.constant or 0) <= _MOST_FIELDS:
        return dict(element.offset.terms).get((), 0) % length, length
    length, number = tensor.shape[-1].constant or 0, element.subscripts[-1].constant
    return (number, length) if number is not None and 0 <= number < length and 1 < length <= _MOST_FIELDS else None


def stored_records(work: Work) -> list[Record]:
    """Those of which it sets every field."""
    found = records((element for element, _ in work.stores), work.axes[-1]) if work.axes else []
    return [each for each in found if len(each.fields) == each.length]
