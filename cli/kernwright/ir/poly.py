"""Integer arithmetic on named sizes and indices: extents, strides, subscripts and offsets.

A `Poly` is a polynomial in canonical form, so equal spellings of an extent compare equal and an
index's stride can be read off an offset. What is not polynomial (`//`, `%`, `min`, `max`) is an
`Atom`, a factor like any name.

Whatever else a subscript computes, and above all what it reads, as in `table[ids[t], d]`, is a `Datum`: a factor that
wraps an integer expression. So that offset is `4096 * Datum(ids[t]) + d`, whose stride along `d` and alignment show as
in any other, and whose stride along `t` is None. A datum's `names` are its expression's and `DATA`, so it never passes
for something that the launcher knows. `substitute` reaches into it; `evaluate` needs its value, under the datum as key.
The expression is an operand of the `Read` or `Position` that holds it, so `walk` and `rewrite` reach it too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from math import gcd, prod
from typing import Any, Literal, TypeAlias

Bounds: TypeAlias = tuple[int, int]  # Both ends included.
Operator: TypeAlias = Literal["//", "%", "min", "max", "*"]

DATA = "@data"

# A product of sums that would be larger stays unexpanded, as a "*" atom.
_MOST_TERMS = 64
_MOST_WEIGHT = 200
_MOST_CHARACTERS = 200  # Of a datum's text, which would double with each level of `x[a, a]`.

remembered = lru_cache(4096)  # Planning at many sizes works out the same few things again and again.

# Written without branches, so that they serve Python integers and NumPy arrays alike.
_EVALUATE: dict[Operator, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "min": lambda a, b: a - (a - b) * (a > b),
    "max": lambda a, b: a - (a - b) * (a < b),
    "*": lambda a, b: a * b,
}
lesser = _EVALUATE["min"]


@dataclass(frozen=True)
class Atom:
    operator: Operator
    left: Poly
    right: Poly

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        if self.operator in ("min", "max"):
            return f"{self.operator}({self.left}, {self.right})"
        left = f"({self.left})" if len(self.left.terms) > 1 else str(self.left)
        right = str(self.right)
        return f"{left} {self.operator} {right if right.isalnum() else f'({right})'}"

    def evaluate(self, values: Mapping[Any, Any]) -> Any:
        return _EVALUATE[self.operator](self.left.evaluate(values), self.right.evaluate(values))

    def bounds(self, ranges: Mapping[str, Bounds]) -> Bounds:
        """Divisors count as positive: a kernel's requirements see to that."""
        (low, high), (least, most) = self.left.bounds(ranges), self.right.bounds(ranges)
        if self.operator in ("//", "%"):
            least, most = max(least, 1), max(most, 1)
        if self.operator == "%":
            return 0, min(most - 1, high) if low >= 0 else most - 1
        corners = [_EVALUATE[self.operator](a, b) for a in (low, high) for b in (least, most)]
        return min(corners), max(corners)


@dataclass(frozen=True)
class Datum:
    """An i64 expression, and its least and greatest values in terms of sizes, wherever its indices are in range."""

    value: Any  # An `Expr`, which this module cannot import.
    low: Poly
    high: Poly

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return str(self.value)[:_MOST_CHARACTERS]

    def bounds(self, ranges: Mapping[str, Bounds]) -> Bounds:
        return self.low.bounds(ranges)[0], self.high.bounds(ranges)[1]

    def reindexed(self, change: Callable[[Poly], Poly]) -> Datum:
        return Datum(self.value.reindexed(change), change(self.low), change(self.high))


Factor: TypeAlias = str | Atom | Datum
Monomial: TypeAlias = tuple[Factor, ...]


@dataclass(frozen=True, repr=False)
class Poly:
    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(value: Poly | Factor | int) -> Poly:
        if isinstance(value, Poly):
            return value
        return _ordered((((), value) if isinstance(value, int) else ((value,), 1),))

    @staticmethod
    def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Poly:
        return _ordered(tuple(terms))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    @remembered
    def __add__(self, other: Poly | int) -> Poly:
        return Poly.from_terms(self.terms + Poly.of(other).terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    @remembered
    def __mul__(self, other: Poly | int) -> Poly:
        other = Poly.of(other)
        for scaled, factor in ((self, other.constant), (other, self.constant)):
            if factor and factor > 0:  # The terms stay in order.
                return scaled if factor == 1 else Poly(tuple((m, c * factor) for m, c in scaled.terms))
        counts = len(self.terms), len(other.terms)
        if min(counts) > 1 and (prod(counts) > _MOST_TERMS or max(self.weight, other.weight) > _MOST_WEIGHT):
            return Poly.of(Atom("*", self, other))
        return Poly.from_terms((m + n, a * b) for m, a in self.terms for n, b in other.terms)

    def __floordiv__(self, other: Poly | int) -> Poly:
        return apply("//", self, Poly.of(other))

    def __mod__(self, other: Poly | int) -> Poly:
        return apply("%", self, Poly.of(other))

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        def spell(monomial: Monomial, coefficient: int) -> str:
            alone = len(monomial) == 1 and coefficient == 1
            parts = [f if isinstance(f, str) else str(f) if alone else f"({f})" for f in monomial]
            if abs(coefficient) != 1 or not parts:
                parts.insert(0, str(abs(coefficient)))
            return " * ".join(parts)

        return join_signed((c < 0, spell(m, c)) for m, c in self.terms)

    @cached_property
    def weight(self) -> int:
        """The factors that it has when written out, those inside atoms included."""
        factors = (factor for monomial, _ in self.terms for factor in monomial)
        return sum(1 + each.left.weight + each.right.weight if isinstance(each, Atom) else 1 for each in factors)

    @cached_property
    def constant(self) -> int | None:
        """The value, if it depends on no name."""
        if not self.terms:
            return 0
        monomial, coefficient = self.terms[0]
        return None if monomial else coefficient

    @cached_property
    def name(self) -> str | None:
        """The name, if this is one bare name."""
        match self.terms:
            case (((str(name),), 1),):
                return name
        return None

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(_names(factor) for monomial, _ in self.terms for factor in monomial))

    def atoms(self) -> Iterator[Atom]:
        """Every atom, inner ones first."""
        for monomial, _ in self.terms:
            for factor in monomial:
                if isinstance(factor, Atom):
                    yield from factor.left.atoms()
                    yield from factor.right.atoms()
                    yield factor

    @cached_property
    def data(self) -> tuple[Datum, ...]:
        """Every datum once, those in atoms too, but not those within another."""
        parts = (
            (self, *(side for atom in self.atoms() for side in (atom.left, atom.right))) if DATA in self.names else ()
        )
        factors = (factor for part in parts for monomial, _ in part.terms for factor in monomial)
        return tuple(dict.fromkeys(factor for factor in factors if isinstance(factor, Datum)))

    def map_data(self, value: Callable[[Datum], Poly]) -> Poly:
        """With another value in place of each of `data`."""

        def inside(factor: Factor) -> Poly:
            if isinstance(factor, Atom) and DATA in _names(factor):
                return apply(factor.operator, factor.left.map_data(value), factor.right.map_data(value))
            return value(factor) if isinstance(factor, Datum) else Poly.of(factor)

        return self.map_factors(inside) if self.data else self

    def evaluate(self, values: Mapping[Any, Any]) -> Any:
        """The value at the given integers, or arrays of them."""
        found: Any = 0
        for monomial, term in self.terms:
            for factor in monomial:
                term = term * (factor.evaluate(values) if isinstance(factor, Atom) else values[factor])
            found = found + term
        return found

    def substitute(self, values: Mapping[str, Poly], into_data: bool = True) -> Poly:
        if all(name not in values or values[name].name == name for name in self.names):
            return self
        return self._substituted(frozenset(values.items()), into_data)

    @remembered  # Or data that are nested, each twice, would take exponential time.
    def _substituted(self, items: frozenset[tuple[str, Poly]], into_data: bool) -> Poly:
        values = dict(items)

        def value(factor: Factor) -> Poly:
            if isinstance(factor, str):
                return values.get(factor, Poly.of(factor))
            if _names(factor).isdisjoint(values):
                return Poly.of(factor)
            if isinstance(factor, Datum):
                return Poly.of(factor.reindexed(partial(Poly.substitute, values=values)) if into_data else factor)
            return apply(factor.operator, *(each.substitute(values, into_data) for each in (factor.left, factor.right)))

        return self.map_factors(value)

    def map_factors(self, value: Callable[[Factor], Poly]) -> Poly:
        return total(product(map(value, monomial)) * coefficient for monomial, coefficient in self.terms)

    @remembered
    def stride(self, name: str) -> Poly | None:
        """What one step in `name` adds, or None where that varies with `name`."""
        found = []
        for monomial, coefficient in self.terms:
            if len(monomial) == 1 and name not in _names(monomial[0]):
                continue
            rest = tuple(factor for factor in monomial if factor != name)
            if len(monomial) - len(rest) > 1 or any(name in _names(factor) for factor in rest):
                return None
            if rest != monomial:
                found.append((rest, coefficient))
        return Poly.from_terms(found)

    def bounds(self, ranges: Mapping[str, Bounds]) -> Bounds:
        """An interval that holds every value, given one for each name."""
        low = high = 0
        for monomial, coefficient in self.terms:
            ends = coefficient, coefficient
            for factor in monomial:
                span = ranges[factor] if isinstance(factor, str) else factor.bounds(ranges)
                corners = [a * b for a in ends for b in span]
                ends = min(corners), max(corners)
            low, high = low + ends[0], high + ends[1]
        return low, high

    def divisor(self, multiples: Mapping[str, int]) -> int:
        """A number that divides every value (0 for zero), given such a number for some names."""

        def known(factor: Factor) -> int:
            if isinstance(factor, str):
                return multiples.get(factor, 1)
            if isinstance(factor, Datum):
                return 1
            left, right = factor.left.divisor(multiples), factor.right.constant
            return left // right if factor.operator == "//" and right and left % right == 0 else 1

        return gcd(*(prod(map(known, monomial), start=coefficient) for monomial, coefficient in self.terms))

    @remembered
    def split(self, divisor: Poly | int) -> tuple[Poly, Poly]:
        """(quotient, rest) with self = divisor * quotient + rest, term by term. The divisor has one term."""
        ((factors, number),) = Poly.of(divisor).terms
        quotient, rest = [], []
        for monomial, coefficient in self.terms:
            left = tuple((Counter(monomial) - Counter(factors)).elements()) if factors else monomial
            if coefficient % number == 0 and len(left) + len(factors) == len(monomial):
                quotient.append((left, coefficient // number))
            else:
                rest.append((monomial, coefficient))
        return Poly.from_terms(quotient), Poly.from_terms(rest)

    def exactly_over(self, divisor: Poly) -> Poly | None:
        """The quotient, if the divisor plainly divides this."""
        if len(divisor.terms) != 1:
            return ONE if self == divisor else None
        quotient, rest = self.split(divisor)
        return None if rest.terms else quotient


@remembered
def _ordered(terms: tuple[tuple[Monomial, int], ...]) -> Poly:
    """Sums the terms, and orders them as people write an offset: the largest stride first."""
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        key = tuple(sorted(monomial, key=str))
        total[key] = total.get(key, 0) + coefficient
    kept = [term for term in total.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), term[1] < 0, -abs(term[1]), [*map(str, term[0])]))
    return Poly(tuple(kept))


ZERO, ONE = Poly.of(0), Poly.of(1)


def _names(factor: Factor) -> frozenset[str]:
    if isinstance(factor, Datum):
        return frozenset([DATA, *factor.value.names])
    return frozenset([factor]) if isinstance(factor, str) else factor.left.names | factor.right.names


@remembered
def apply(operator: Operator, left: Poly, right: Poly) -> Poly:
    if operator == "*":
        return left * right
    if operator == "%" and any(left.atoms()):
        left = total(_dividend(term, right) for term in left.terms)
    if operator in ("min", "max"):
        if (lead := (left - right).constant) is not None:
            return left if (lead > 0) == (operator == "max") else right
    elif right.constant and left.constant is not None:
        return Poly.of(_EVALUATE[operator](left.constant, right.constant))
    elif len(right.terms) == 1:
        quotient, rest = left.split(right)
        if rest == ZERO:
            return quotient if operator == "//" else ZERO
        if rest != left:
            return apply(operator, rest, right) + (quotient if operator == "//" else 0)
    return Poly.of(Atom(operator, left, right))


def _dividend(term: tuple[Monomial, int], divisor: Poly) -> Poly:
    """The term without its own `% divisor`, which one more around it makes needless."""
    match term:
        case (Atom("%", left, right),), coefficient if right == divisor:
            return left * coefficient
    return Poly((term,))


def total(parts: Iterable[Poly]) -> Poly:
    return Poly.from_terms(term for part in parts for term in part.terms)


def product(parts: Iterable[Poly]) -> Poly:
    return reduce(Poly.__mul__, parts, ONE)


def ceil_div(count: Poly, size: int) -> Poly:
    quotient, rest = count.split(size)
    return quotient + (rest + (size - 1)) // size


def join_signed(terms: Iterable[tuple[bool, str]]) -> str:
    """Joins (is negative, magnitude) pairs into a sum."""
    text = "".join((" - " if negative else " + ") + magnitude for negative, magnitude in terms)
    return "0" if not text else "-" + text[3:] if text[1] == "-" else text[3:]
