"""How far a subscript reaches as its indices run over their extents."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial, reduce
from math import lcm

from kernwright.ir.poly import (
    DATA,
    ZERO,
    Atom,
    Bounds,
    Datum,
    Factor,
    Poly,
    apply,
    ceil_div,
    product,
    remembered,
    total,
)

_DIVIDING = ("//", "%")
_MOST_REMAINDERS = 256
_MOST_LAUNCH_TIME_REMAINDERS = 4  # Each adds a term to the launcher's test.


class Ranges:
    """Index extents, which may depend on sizes, and the bounds of those sizes."""

    def __init__(self, extents: Mapping[str, Poly], sizes: Mapping[str, Bounds]) -> None:
        self._extents = extents
        self._sizes = sizes
        self._moving = {*extents, DATA}
        self._simpler: dict[Datum, Datum] = {}

    @remembered
    def ends(self, subscript: Poly) -> tuple[Poly, Poly]:
        """A lowest and a highest value in terms of sizes, exact for affine subscripts."""
        low, high = self._ends(subscript)
        if any(atom.operator == "%" for atom in subscript.atoms()):
            # Term by term, `i - i % 4` seems to fall below zero; as `4 * (i // 4)` it does not.
            other_low, other_high = self._ends(subscript.map_factors(_without_remainder))
            low, high = self.extreme("max", low, other_low), self.extreme("min", high, other_high)
        if (exact := self._ends_by_remainder(subscript)) and exact != (low, high):
            low, high = self.extreme("max", low, exact[0]), self.extreme("min", high, exact[1])
        return low, high

    def _ends_by_remainder(self, subscript: Poly) -> tuple[Poly, Poly] | None:
        """For an index that is in several terms, as in `i + 1 - 2 * (i % 2)`: over each of its remainders apart."""
        atoms = [each for each in subscript.atoms() if each.operator in _DIVIDING]
        if len(subscript.terms) < 2 or not atoms or subscript.data:
            return None
        uses = Counter(name for term in subscript.terms for name in sorted(Poly((term,)).names & self._extents.keys()))
        if not (name := next((name for name, count in uses.items() if count > 1), None)):
            return None
        extent, period = self._extents[name], lcm(*(a.right.constant or 1 for a in atoms if name in a.left.names))
        if not 1 < period <= (_MOST_REMAINDERS if extent.constant else _MOST_LAUNCH_TIME_REMAINDERS):
            return None
        found = []
        for rest in range(min(period, max(extent.constant or period, 1))):
            own = Ranges({**self._extents, name: ceil_div(extent - rest, period)}, self._sizes)
            found.append(own._ends(subscript.substitute({name: Poly.of(name) * period + rest})))
        lows, highs = zip(*found, strict=True)
        return reduce(partial(self.extreme, "min"), lows), reduce(partial(self.extreme, "max"), highs)

    def never_negative(self, value: Poly) -> bool:
        return self.ends(value)[0].bounds(self._sizes)[0] >= 0

    def stays_below(self, value: Poly, limit: Poly) -> bool:
        """Whether 0 <= value < limit for certain."""
        return self.never_negative(value) and self.never_negative(limit - 1 - value)

    def simplify(self, value: Poly) -> Poly:
        """Drops each `//` and `%` whose left side is known to be less than its right."""

        def simpler(factor: Factor) -> Poly:
            if isinstance(factor, str):
                return Poly.of(factor)
            if isinstance(factor, Datum):
                if factor not in self._simpler:
                    self._simpler[factor] = factor.reindexed(self.simplify)
                return Poly.of(self._simpler[factor])
            left, right = self.simplify(factor.left), self.simplify(factor.right)
            if factor.operator in _DIVIDING and self.stays_below(left, right):
                return left if factor.operator == "%" else ZERO
            return apply(factor.operator, left, right)

        return value.map_factors(simpler) if value.data or any(value.atoms()) else value

    def extreme(self, which: str, a: Poly, b: Poly) -> Poly:
        low, high = (a - b).bounds(self._sizes)
        if low >= 0 or high <= 0:
            return a if (low >= 0) == (which == "max") else b
        return apply("max" if which == "max" else "min", a, b)

    def _ends(self, value: Poly) -> tuple[Poly, Poly]:
        terms = []
        for monomial, coefficient in value.terms:
            # A subscript's term has at most one factor that moves; the rest are sizes, never negative.
            spans = [self._factor_ends(factor) for factor in monomial]
            low, high = (product(span[end] for span in spans) * coefficient for end in (0, 1))
            terms.append((low, high) if coefficient > 0 else (high, low))
        return total(low for low, _ in terms), total(high for _, high in terms)

    def _factor_ends(self, factor: Factor) -> tuple[Poly, Poly]:
        whole = Poly.of(factor)
        if whole.names.isdisjoint(self._moving):
            return whole, whole
        if isinstance(factor, Datum):
            return factor.low, factor.high
        if isinstance(factor, str):
            return ZERO, self._extents[factor] - 1
        low, high = self._ends(factor.left)
        if factor.operator in ("min", "max"):
            least, most = self._ends(factor.right)
            return self.extreme(factor.operator, low, least), self.extreme(factor.operator, high, most)
        if factor.operator != "%":
            return apply(factor.operator, low, factor.right), apply(factor.operator, high, factor.right)
        last = factor.right - 1
        return ZERO, self.extreme("min", high, last) if low.bounds(self._sizes)[0] >= 0 else last


def data_ends(subscript: Poly) -> tuple[Poly, Poly]:
    """Its least and greatest as its data vary, each of which is a term. Its indices are left in both."""
    scales = {monomial[0]: scale for monomial, scale in subscript.terms if monomial}
    low = subscript.map_data(lambda datum: datum.low if scales[datum] > 0 else datum.high)
    return low, subscript.map_data(lambda datum: datum.high if scales[datum] > 0 else datum.low)


def _without_remainder(factor: Factor) -> Poly:
    if isinstance(factor, Atom) and factor.operator == "%" and factor.right.constant:
        return factor.left - factor.left // factor.right * factor.right
    return Poly.of(factor)


def is_affine(value: Poly, indices: Collection[str]) -> bool:
    if value.data:
        return False
    for monomial, _ in value.terms:
        if all(Poly.of(factor).names.isdisjoint(indices) for factor in monomial):
            continue
        factor = monomial[0]
        if len(monomial) > 1:
            return False
        if isinstance(factor, Atom):
            is_sound = is_affine(factor.right, indices) if factor.operator in ("min", "max") else factor.right.constant
            if not (is_sound and is_affine(factor.left, indices)):
                return False
    return True
