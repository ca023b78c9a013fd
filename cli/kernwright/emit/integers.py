"""Index arithmetic as C++: 32-bit where the sizes prove that safe, and 64-bit elsewhere."""

from collections.abc import Mapping, Set
from copy import copy
from typing import NamedTuple

from kernwright.emit.helpers import use
from kernwright.emit.text import ATOM, PRODUCT, SUM, Text
from kernwright.ir.c_names import unused
from kernwright.ir.poly import ZERO, Atom, Bounds, Datum, Factor, Monomial, Poly, join_signed
from kernwright.ir.tensor import Tensor
from kernwright.plan.edges import sides
from kernwright.plan.transfer import Access

INT_MAX = 2**31 - 1
_INT64_MAX = 2**63 - 1


class Integer(NamedTuple):
    text: Text
    is_wide: bool  # Whether its C++ type is int64_t, and not int.


def fits_int(bounds: Bounds) -> bool:
    return bounds[0] >= -INT_MAX and bounds[1] <= INT_MAX


class Integers:
    """Spells polynomials in a scope where each name has a spelling and bounds.

    Dividing a position by a launch-time size adds an entry to `divisors`, for the launcher to prepare.
    """

    def __init__(self, members: Mapping[str, str], sizes: Mapping[str, Bounds]) -> None:
        self._members = members
        self._sizes = frozenset(sizes)  # What the launcher knows too.
        self._constants = frozenset[str]()
        self._symbols = {name: Integer(Text(f"args.{members[name]}"), True) for name in sizes}
        self.bounds = dict(sizes)
        self.divisors: dict[Poly, str] = {}
        self._vectors: dict[str | None, int] = {}
        self._data: dict[Datum, str] = {}
        self._pointers: Mapping[str, str] = {}

    def define(self, name: str, text: Text, bounds: Bounds) -> None:
        self._symbols[name] = Integer(text, not fits_int(bounds))
        self.bounds[name] = bounds

    def define_size(self, name: str, text: str, bounds: Bounds) -> None:
        """An int64_t that the launcher can spell in the same way."""
        self._symbols[name], self.bounds[name] = Integer(Text(text), True), bounds
        self._sizes |= {name}

    def define_constant(self, name: str, text: str, value: int) -> None:
        self.define(name, Text(text), (value, value))
        self._sizes |= {name}
        self._constants |= {name}

    def with_data(self, data: Mapping[Datum, tuple[Text, Bounds]]) -> "Integers":
        """A scope in which `named` values can be spelt. The bounds must hold for lanes past a tile's edge too."""
        inner = self.nested()
        inner._vectors, inner._data = self._vectors, dict(self._data)
        for datum, spelt in data.items():
            inner.define(inner._data.setdefault(datum, f"@datum{len(inner._data)}"), *spelt)
        return inner

    def has(self, datum: Datum) -> bool:
        return datum in self._data

    def with_pointers(self, pointers: Mapping[str, str]) -> "Integers":
        """A scope in which these tensors are variables, and not members of `args`."""
        inner = copy(self)
        inner._pointers = pointers
        return inner

    def named(self, value: Poly) -> Poly:
        """With a name in place of each datum."""
        return value.map_data(lambda datum: Poly.of(self._data[datum]))

    def in_vectors(self, name: str, start: str, vec_size: int) -> "Integers":
        """A scope in which `name` is element `e` of a vector, whose `start` is a multiple of its length.

        A division that gives the same for the whole vector is then made once, and not for each element.
        """
        inner = self.nested()
        inner.define(f"{name}_start", Text(start, SUM), self.bounds[name])
        inner.define("@e", Text("e"), (0, vec_size - 1))
        inner._vectors = {name: vec_size}
        return inner

    def nested(self) -> "Integers":
        """A scope with these names and room for more, sharing `divisors`."""
        inner = copy(self)
        inner._symbols, inner.bounds, inner._vectors = dict(self._symbols), dict(self.bounds), {}
        return inner

    def are_sizes(self, names: Set[str]) -> bool:
        return names <= self._sizes

    def member(self, name: str) -> str:
        return f"args.{self._members[name]}"

    def text(self, value: Poly) -> str:
        return self.integer(value).text.code

    def address(self, access: Access) -> str:
        return self.pointer(access.element.tensor, self.named(access.offset))

    def pointer(self, tensor: Tensor, offset: Poly) -> str:
        if tensor.is_packed:
            return f"{self._start(tensor)} + ({self.offset(offset)})"
        return f"&{self._start(tensor)}[{self.offset(offset)}]"

    def element(self, tensor: Tensor, offset: Poly) -> str:
        pointer = self.pointer(tensor, offset)
        return f"({pointer}).read()" if tensor.is_packed else pointer.removeprefix("&")

    def first_byte(self, tensor: Tensor) -> str:
        """A plain pointer."""
        return self._start(tensor) + ".start" * tensor.is_packed

    def _start(self, tensor: Tensor) -> str:
        return self._pointers.get(tensor.name) or self.member(tensor.name)

    def offset(self, offset: Poly) -> str:
        scope = self
        if self._data and self.reach(offset) > _INT64_MAX:  # Where it is outside, and so unused, it may wrap round.
            scope = self.nested()
            for name in (term[0] for term, _ in offset.terms if term and term[0] in self._data.values()):
                scope._symbols[str(name)] = Integer(Text(f"uint64_t({self._symbols[str(name)].text.code})"), True)
        return scope.text(offset)

    def mask(self, access: Access) -> str:
        if not self._data:
            return " && ".join(f"{self.text(margin)} >= 0" for margin in access.mask)
        tests, margins = [], list(access.mask)  # With no branch, so that each datum is loaded once.
        while margins:
            margin = margins.pop(0)
            value, limit = map(self.named, sides(margin))
            if margins and margin.data and limit == ZERO and self.are_sizes((last := margin + margins[0]).names):
                tests.append(f"{use('is_below')}({self.text(value)}, {self.text(last + 1)})")
                del margins[0]
            else:
                tests.append(f"({self.text(value)} >= {self.text(limit)})")
        return " & ".join(tests)

    def reach(self, value: Poly) -> int:
        """How large any partial sum of the value's terms can be."""
        return sum(max(map(abs, Poly((term,)).bounds(self.bounds))) for term in value.terms)

    def integer(self, value: Poly) -> Integer:
        terms = [self._term(monomial, abs(coefficient)) for monomial, coefficient in value.terms]
        if self.reach(value) > INT_MAX and not any(term.is_wide for term in terms[:2]):
            terms[0] = Integer(Text(f"int64_t({terms[0].text.code})"), True)
        signs = [coefficient < 0 for _, coefficient in value.terms]
        if signs == [False]:
            return terms[0]
        # A leading minus binds more tightly than a division, which takes no negative dividend.
        code = join_signed(
            (negative, term.text.within(SUM if not negative else PRODUCT if number else ATOM))
            for number, (negative, term) in enumerate(zip(signs, terms, strict=True))
        )
        return Integer(Text(code, SUM if terms else ATOM), any(term.is_wide for term in terms))

    def _term(self, monomial: Monomial, magnitude: int) -> Integer:
        factors = [self._factor(factor) for factor in monomial]
        # Positions before sizes, as in `row * args.N`.
        factors.sort(key=lambda factor: factor.text.code.startswith("args."))
        if magnitude != 1 or not factors:
            factors.append(Integer(Text(str(magnitude)), magnitude > INT_MAX))
        if len(factors) == 1:
            return factors[0]
        could_overflow = not fits_int(Poly(((monomial, magnitude),)).bounds(self.bounds))
        if could_overflow and not any(factor.is_wide for factor in factors[:2]):
            factors[0] = Integer(Text(f"int64_t({factors[0].text.code})"), True)
        parts = [factor.text.within(PRODUCT + (number > 0)) for number, factor in enumerate(factors)]
        return Integer(Text(" * ".join(parts), PRODUCT), any(factor.is_wide for factor in factors))

    def _factor(self, factor: Factor) -> Integer:
        assert not isinstance(factor, Datum), "see `named`"
        return self._symbols[factor] if isinstance(factor, str) else self._atom(factor)

    def _atom(self, atom: Atom) -> Integer:
        vec_size = self._vectors.get(atom.left.name, 1)
        if vec_size > 1 and atom.operator in ("//", "%") and atom.right.divisor({}) % vec_size == 0:
            at_start = Poly.of(Atom(atom.operator, Poly.of(f"{atom.left}_start"), atom.right))
            return self.integer(at_start + Poly.of("@e") * (atom.operator == "%"))
        if atom.operator == "%" and 0 < (atom.right.constant or 0) < vec_size and vec_size % atom.right.divisor({}):
            # The elements then share so many remainders, where each would have a division of its own.
            start, e = (Poly.of(Atom("%", Poly.of(each), atom.right)) for each in (f"{atom.left}_start", "@e"))
            atom = Atom("%", start + e, atom.right)
        left, right = self.integer(atom.left), self.integer(atom.right)
        is_wide = left.is_wide or right.is_wide
        if atom.operator == "*":
            return Integer(Text(f"int64_t({left.text.code}) * {right.text.within(ATOM)}", PRODUCT), True)
        if atom.operator in ("min", "max") or atom.left.bounds(self.bounds)[0] < 0:
            function = {"min": "lesser", "max": "greater", "//": "floor_divide", "%": "floor_remainder"}
            return Integer(Text(f"{use(function[atom.operator])}({left.text.code}, {right.text.code})"), is_wide)
        is_prepared = self._is_launch_time(atom.right) and not atom.left.names <= self._sizes
        divisor = self.divisor(atom.right) if is_prepared else right.text.within(ATOM)
        text = Text(f"{left.text.within(PRODUCT)} {atom.operator[0]} {divisor}", PRODUCT)
        return Integer(text, left.is_wide if is_prepared else is_wide)

    def divisor(self, value: Poly) -> str:
        """For dividing positions by."""
        if not self._is_launch_time(value):
            return self.text(value)
        name = "by_" + "_".join(sorted(each.lstrip("@") for each in value.names - self._constants))
        return self.divisors.setdefault(value, unused(name, set(self.divisors.values())))

    def _is_launch_time(self, value: Poly) -> bool:
        return value.names <= self._sizes and not value.names <= self._constants
