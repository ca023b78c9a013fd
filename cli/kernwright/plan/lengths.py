"""What a step's bounded reductions mean for its plan: whether they are segments."""

from typing import NamedTuple

from kernwright.ir.expr import Axis
from kernwright.ir.kernel import Kernel
from kernwright.ir.lengths import Length, index_bounds, length_of, placed_length
from kernwright.ir.poly import DATA, ONE, Poly, apply, product
from kernwright.plan.passes import Passes

_MOST_BAND_TERMS = 256  # A band that is wider is better loaded in vectors,
_LEAST_DEAD_TERMS = 8  # and so is one that leaves out fewer terms than this for each that it has.


class Segments(NamedTuple):
    """Reductions in one pass, in which each row takes a short stretch of one long axis."""

    lengths: tuple[Length, ...]  # One for each reduction. They all have the same bounds.
    rows: tuple[Axis, ...]
    sharing: Poly  # The rows that it takes to cover the axis, where they are even.

    @property
    def terms(self) -> Poly:
        """A row's."""
        return self.lengths[0].extent // apply("max", self.sharing, ONE)


def _lengths_in(passes: Passes, kernel: Kernel) -> list[Length | None]:
    bounds = index_bounds(passes.results + passes.terms, kernel.size_bounds)
    return [
        length_of(node, bounds, in_any_order=True) or placed_length(node, bounds) for node in passes.work.reductions
    ]


def segments_of(passes: Passes, kernel: Kernel) -> Segments | None:
    found = _lengths_in(passes, kernel)
    lengths = tuple(filter(None, found))
    is_one_loop = len(lengths) == len(found) and len({(each.axes, each.start, each.stop) for each in lengths}) == 1
    if passes.count > 1 or passes.stores_terms or not is_one_loop:
        return None
    length, sizes = lengths[0], kernel.typical_sizes[-1]
    if rows := _sharing(length, passes):
        return Segments(lengths, rows, product(axis.extent for axis in rows))
    rows = tuple(axis for axis in passes.results if axis.name in length.names)
    terms = round(length.live_share(passes.results, sizes) * (extent := length.extent.evaluate(sizes)))
    is_band = rows and DATA not in length.names and terms <= min(_MOST_BAND_TERMS, extent // _LEAST_DEAD_TERMS)
    return Segments(lengths, rows, length.extent // max(terms, 1)) if is_band else None


def mixes_segments(passes: Passes, kernel: Kernel) -> bool:
    """Whether rows share out an axis in some reduction, but one pass cannot make the step's others with it."""
    lengths = filter(None, _lengths_in(passes, kernel))
    return any(_sharing(length, passes) for length in lengths) and not segments_of(passes, kernel)


def _sharing(length: Length, passes: Passes) -> tuple[Axis, ...]:
    return tuple(axis for axis in passes.results if axis.name in length.shared_by)
