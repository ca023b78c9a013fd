"""Between our polynomials and isl's sets. Importing this imports islpy, so only kernels with loops do."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import islpy as isl

from kernwright.ir.c_names import unused
from kernwright.ir.poly import Atom, Factor, Poly, join_signed, total
from kernwright.ir.tensor import Size

PARAMETER, INPUT, SET, DIVISION = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.set, isl.dim_type.div

_RESERVED = re.compile(
    r"(?i:exists|and|or|implies|not|infty|infinity|nan|min|max|rat|true|false|ceild|floord|mod|ceil|floor)$|S\d"
)
_DEFAULT_MOST = 2**31 - 1


class Names:
    """One kernel's names as isl spells them. Arithmetic on sizes that is not affine becomes one more parameter."""

    def __init__(self, sizes: Sequence[Size]) -> None:
        self._sizes = sizes
        self._spellings: dict[Poly, str] = {}
        self.meanings: dict[str, Poly] = {}
        self._half_spaces: dict[Poly, isl.Set] = {}
        for size in sizes:
            self.spell(size.name)

    def spell(self, name: str | Poly) -> str:
        value = Poly.of(name)
        if value not in self._spellings:
            word = "_".join(re.findall(r"\w+", str(value)))
            word = f"v_{word}" if _RESERVED.match(word) or not word.isidentifier() else word
            self._spellings[value] = word = unused(word, set(self.meanings))
            self.meanings[word] = value
        return self._spellings[value]

    def text(self, value: Poly) -> str:
        def term(monomial: tuple[Factor, ...], size: int) -> str:
            if not monomial:
                return str(size)
            factor = self._factor(monomial[0]) if len(monomial) == 1 else self.spell(Poly(((monomial, 1),)))
            return factor if size == 1 else f"{size} * {factor}"

        return join_signed((c < 0, term(monomial, abs(c))) for monomial, c in value.terms)

    def _factor(self, factor: Factor) -> str:
        if not isinstance(factor, Atom) or not (factor.operator in ("min", "max") or factor.right.constant):
            return self.spell(Poly.of(factor))
        left, right = self.text(factor.left), self.text(factor.right)
        forms = {"//": "floor(({}) / {})", "%": "(({}) mod {})", "min": "min({}, {})", "max": "max({}, {})"}
        return forms[factor.operator].format(left, right)

    @property
    def parameters(self) -> set[str | None]:
        """The spellings of the sizes, and of arithmetic on them."""
        sizes = {size.name for size in self._sizes}
        return {word for word, meaning in self.meanings.items() if meaning.names <= sizes}

    def sizes_at(self, point: isl.Point) -> dict[str, int]:
        space, sizes = point.get_space(), {self.spell(size.name): size.name for size in self._sizes}
        words = {space.get_dim_name(PARAMETER, n) or "": n for n in range(space.dim(PARAMETER))}
        return {sizes[w]: point.get_coordinate_val(PARAMETER, n).to_python() for w, n in words.items() if w in sizes}

    def point(self, name: str, values: Iterable[str | Poly]) -> str:
        return f"{name}[{', '.join(self.text(Poly.of(value)) for value in values)}]"

    def all_of(self, conditions: Iterable[Poly]) -> str:
        return " and ".join(f"{self.text(condition)} >= 0" for condition in conditions)

    def braced(self, body: str, variables: Iterable[str] = ()) -> str:
        """In isl's braces, after every name in `body` that is not a variable, as a parameter."""
        words = set(re.findall(r"\w+", body)) - set(map(self.spell, variables))
        return f"[{', '.join(word for word in self.meanings if word in words)}] -> {{ {body} }}"

    def half_space(self, value: Poly) -> isl.Set:
        """Where the value is not negative. All its names are parameters."""
        if value not in self._half_spaces:
            self._half_spaces[value] = isl.Set(self.braced(f": {self.text(value)} >= 0"))
        return self._half_spaces[value]

    def region(self, conditions: Iterable[Poly]) -> isl.Set:
        return isl.Set(self.braced(f": {self.all_of(conditions)}"))

    @cached_property
    def known(self) -> Facts:
        """What the spec says of its sizes."""
        found = []
        for size in self._sizes:
            value = Poly.of(size.name)
            found.append(value - size.min)
            found += [-value + size.max] * (size.max < _DEFAULT_MOST)
            found += [-(value % size.multiple_of)] * (size.multiple_of > 1)
        return Facts(self, self.region(found))

    def polynomial(self, value: isl.Aff, variables: Sequence[str] = ()) -> Poly:
        """The value, rounded down."""
        denominator = value.get_denominator_val()
        scaled = value.scale_val(denominator)
        parts = [Poly.of(scaled.get_constant_val().to_python())]
        for kind in (PARAMETER, INPUT, DIVISION):
            for number in range(scaled.dim(kind)):
                if not (coefficient := scaled.get_coefficient_val(kind, number).to_python()):
                    continue
                if kind == DIVISION:
                    factor = self.polynomial(scaled.get_div(number), variables)
                elif kind == INPUT:
                    factor = Poly.of(variables[number])
                else:
                    factor = self.meanings[scaled.get_dim_name(kind, number) or ""]
                parts.append(factor * coefficient)
        return total(parts) // denominator.to_python()

    def alternatives(self, region: isl.Set, variables: Sequence[str] = ()) -> list[list[Poly]]:
        """The region as a union of parts, in each of which some values are not negative."""
        parts = []
        for part in region.compute_divs().get_basic_sets():
            conditions = []
            for constraint in part.get_constraints():
                value = self.polynomial(constraint.get_aff(), variables)
                if not constraint.is_div_constraint():
                    conditions += [value, -value] if constraint.is_equality() else [value]
            parts.append(sorted(conditions, key=str))
        return sorted(parts, key=str)

    def without(self, region: isl.Set, names: Iterable[str], exactly: bool = True) -> isl.Set:
        """The region's shadow along some parameters. Unless `exactly`, a rational one that may hold more."""
        region = region if exactly else region.remove_divs()
        for name in sorted(names):
            if (at := region.find_dim_by_name(PARAMETER, self.spell(name))) >= 0:
                region = region.project_out(PARAMETER, at, 1) if exactly else region.remove_dims(PARAMETER, at, 1)
        return region


class Facts:
    """What is known to hold at some point."""

    def __init__(self, names: Names, region: isl.Set) -> None:
        self._names = names
        self.region = region

    def plus(self, conditions: Iterable[Poly]) -> Facts:
        region = self.region
        for condition in conditions:
            region = region.intersect(self._names.half_space(condition))
        return Facts(self._names, region)

    def imply(self, condition: Poly) -> bool:
        """Whether the value cannot be negative."""
        if condition.constant is not None and condition.constant >= 0:
            return True
        return self.plus([-condition - 1]).are_impossible

    @property
    def are_impossible(self) -> bool:
        return self.region.is_empty()

    def missing(self, conditions: Iterable[Poly]) -> list[Poly]:
        """Enough of the conditions to make them all hold."""
        kept = [each for each in dict.fromkeys(conditions) if not self.imply(each)]
        for condition in kept[::-1] if len(kept) > 1 else ():
            if self.plus(other for other in kept if other != condition).imply(condition):
                kept.remove(condition)
        return kept
