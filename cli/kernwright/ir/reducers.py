"""The table of reducers, and of the reductions that a spec can call.

A reducer keeps a state, which starts as its identity, and into which it combines terms or other states in any order.
A reduction names the state that it needs, and finishes it. So a `mean` and a `sum` of the same terms share one state.
`ir/ordered.py` says how those that heed the order of their terms stand in an expression.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

from kernwright.ir.dtypes import I64, DType
from kernwright.ir.functions import ON_PAIRS
from kernwright.ir.poly import Bounds


@dataclass(frozen=True, eq=False, repr=False)
class Reducer:
    name: str
    identity: Callable[[DType], int | float]  # The state of no terms.
    combine: str  # An operation of the table in `functions`.
    numpy: Callable[[Any], Any]  # From the module to a ufunc.
    cuda: str  # A struct in `tiles/reducers.cuh`.
    cuda_pairs: str = ""  # Combines two pairs of 16-bit floats, where that rounds nothing.
    selects: bool = False  # Whether the state is one of the terms.
    gives_place: bool = False  # Whether it is the place of a term, or -1.
    is_indexed: bool = False  # Whether there is a result for each value of a further index: a place, or a rank.

    def __repr__(self) -> str:
        return self.name

    def bounds(self, term: Bounds, count: Bounds) -> Bounds:
        """Those of a state of integers, before it wraps round."""
        fewest, most = (max(end, 0) for end in count)
        if self.gives_place:
            return 0 if fewest and not self.is_indexed else -1, most - 1
        if self.selects:
            ends = [*term] if fewest else [*term, int(self.identity(I64))]
        else:
            ends = [end * times for end in term for times in (min(fewest, 1) if self.is_indexed else fewest, most)]
        return min(ends), max(ends)


SUM = Reducer("sum", lambda dtype: 0.0 if dtype.is_float else 0, "+", lambda np: np.add, "Sum")
MAX = Reducer(
    "max", lambda dtype: -inf if dtype.is_float else dtype.lowest, "max", lambda np: np.maximum, "Max",
    ON_PAIRS["max"], selects=True,
)  # fmt: skip
MIN = Reducer(
    "min", lambda dtype: inf if dtype.is_float else dtype.highest, "min", lambda np: np.minimum, "Min",
    ON_PAIRS["min"], selects=True,
)  # fmt: skip
CUMSUM = replace(SUM, name="cumsum", is_indexed=True)
# Those of attention, in `plan/attention.py`. To the sum, a score of -inf gives a term of 0 in any row.
ONLINE_MAX, ONLINE_SUM = replace(MAX), replace(SUM)
ARGMAX = Reducer("argmax", lambda dtype: -1, MAX.combine, MAX.numpy, MAX.cuda, gives_place=True)
ARGMIN = Reducer("argmin", lambda dtype: -1, MIN.combine, MIN.numpy, MIN.cuda, gives_place=True)
ARGTOPK = replace(ARGMAX, name="argtopk", is_indexed=True)

BY_COMBINE = {reducer.combine: reducer for reducer in (SUM, MAX, MIN)}


class Reduction(NamedTuple):
    """`finish` takes a function that applies an operation, the state, and the number of terms."""

    state: Reducer
    finish: Callable[[Callable[..., Any], Any, Any], Any] = lambda call, state, count: state


REDUCTIONS = {
    "sum": Reduction(SUM),
    "mean": Reduction(SUM, lambda call, total, count: call("/", total, count)),
    "max": Reduction(MAX),
    "min": Reduction(MIN),
}
