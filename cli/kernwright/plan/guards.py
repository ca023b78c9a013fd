"""What a variant assumes about sizes and pointers, and the launcher therefore tests."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import gcd, lcm

from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Sizes, Tensor


@dataclass(frozen=True)
class Guard:
    multiples: Mapping[Poly, int] = field(default_factory=dict)  # Each value is a multiple of its number.
    alignments: Mapping[str, int] = field(default_factory=dict)  # Each tensor's pointer, in bytes.
    limits: Mapping[str, int] = field(default_factory=dict)  # Each size is at most its number.
    values: Mapping[str, int] = field(default_factory=dict)  # Each size is exactly its number.
    caps: Mapping[Poly, int] = field(default_factory=dict)  # Each value is at most its number.

    def __str__(self) -> str:
        parts = [f"{name} <= {limit}" for name, limit in self.limits.items()]
        parts += [f"{value} <= {cap}" if cap >= 0 else f"{-value} >= {-cap}" for value, cap in self.caps.items()]
        parts += [f"{name} is {value}" for name, value in self.values.items()]
        parts += [f"{value} is a multiple of {number}" for value, number in self.multiples.items()]
        parts += [f"{name} is {size}-byte aligned" for name, size in self.alignments.items()]
        return " and ".join(parts)

    @property
    def needs_fallback(self) -> bool:
        return bool(self.multiples or self.alignments or self.values or self.caps)

    def admits(self, sizes: Sizes, pointers_aligned: bool = True) -> bool:
        return (
            (pointers_aligned or not self.alignments)
            and all(sizes[name] <= limit for name, limit in self.limits.items())
            and all(sizes[name] == value for name, value in self.values.items())
            and all(value.evaluate(sizes) <= cap for value, cap in self.caps.items())
            and all(value.evaluate(sizes) % number == 0 for value, number in self.multiples.items())
        )


class Assumptions:
    """Grants alignment that the spec proves. If `hopeful`, also any that holds at the typical sizes."""

    def __init__(self, kernel: Kernel, typical: Sizes, hopeful: bool) -> None:
        self.typical = typical
        self.is_hopeful = hopeful
        self.is_fallback = not hopeful  # Whether the variant is for launches that the aligned ones refuse.
        self._declared = kernel.size_multiples
        self._multiples: dict[Poly, int] = {}
        self._alignments: dict[str, int] = {}
        self._values: dict[str, int] = {}
        self._caps: dict[Poly, int] = {}
        self._bounds = kernel.size_bounds

    def can_cap(self, value: Poly, cap: int) -> bool:
        """Whether `value` may be taken to be at most `cap`."""
        return bool((value.evaluate(self.typical) if self.is_hopeful else value.bounds(self._bounds)[1]) <= cap)

    def cap(self, value: Poly, cap: int) -> None:
        if value.bounds(self._bounds)[1] > cap:
            self._caps[value] = min(cap, self._caps.get(value, cap))

    def fixable(self, names: Iterable[str]) -> dict[str, Poly]:
        """Those of these sizes that may be taken to have their typical values, and those that already are."""
        new = {name: self.typical[name] for name in sorted(names) if self.is_hopeful and self.typical[name]}
        return {name: Poly.of(value) for name, value in (self._values | new).items()}

    def fix(self, names: Iterable[str]) -> dict[str, Poly]:
        values = self.fixable(names)
        self._values = {name: self.typical[name] for name in values}
        return values

    def proves(self, value: Poly, number: int) -> bool:
        """Whether `value` is a multiple of `number`, by the spec and by what is granted so far."""
        core, needed = _without_content(value, number)
        return self._multiples.get(core, 1) % needed == 0 or self._follows(value, number, self._multiples)

    def can_divide(self, value: Poly, number: int) -> bool:
        """Whether `value` may be taken as a multiple of `number`."""
        return bool(value.evaluate(self.typical) % number == 0) if self.is_hopeful else self.proves(value, number)

    def divide(self, value: Poly, number: int) -> None:
        if not self.proves(value, number):
            core, needed = _without_content(value, number)
            self._multiples[core] = lcm(needed, self._multiples.get(core, 1))

    def can_grant(self, tensor: Tensor, width: int, values: Iterable[Poly]) -> bool:
        """Whether the pointer may be taken as aligned to `width` elements, and the values as multiples of it."""
        is_aligned = self.is_hopeful or tensor.align >= tensor.bytes_of(width)
        return is_aligned and all(self.can_divide(value, width) for value in values)

    def widest(self, tensor: Tensor, most: int, values: Collection[Poly]) -> int:
        """The widest access that can be granted, by halving `most` elements."""
        while most > 1 and not self.can_grant(tensor, most, values):
            most //= 2
        return most

    def grant(self, tensor: Tensor, width: int, values: Iterable[Poly]) -> None:
        size = tensor.bytes_of(width)
        if size > max(tensor.align, self._alignments.get(tensor.name, 0)):
            self._alignments[tensor.name] = size
        for value in values:
            self.divide(value, width)

    def adopt(self, guard: Guard) -> None:
        """Starts from the alignment that another variant has assumed."""
        self._multiples, self._alignments = dict(guard.multiples), dict(guard.alignments)

    def guard(self) -> Guard:
        multiples = {
            value: number
            for value, number in self._multiples.items()
            if value.name or not self._follows(value, number, self._multiples)
        }
        return Guard(multiples, dict(self._alignments), values=dict(self._values), caps=dict(self._caps))

    def _follows(self, value: Poly, number: int, multiples: Mapping[Poly, int]) -> bool:
        known = {name: lcm(n, multiples.get(Poly.of(name), 1)) for name, n in self._declared.items()}
        return value.divisor(known) % number == 0


def _without_content(value: Poly, number: int) -> tuple[Poly, int]:
    """The same condition with the common factor taken out: `6 * N` by 8 becomes `N` by 4."""
    content = gcd(*(coefficient for _, coefficient in value.terms)) or 1
    return value.split(content)[0], number // gcd(content, number)
