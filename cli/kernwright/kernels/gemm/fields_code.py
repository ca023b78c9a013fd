"""The expressions of `gemm/fields.j2`: where an operand's fields lie, and the pairs that lanes make of them."""

from collections.abc import Sequence
from typing import NamedTuple

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.text import Text
from kernwright.ir.dtypes import BF16
from kernwright.ir.expr import Expr, Read, walk
from kernwright.ir.poly import ZERO, Poly
from kernwright.kernels.gemm.code import GemmCode
from kernwright.kernels.gemm.variant import Operand
from kernwright.plan.transfer import Access
from kernwright.tiles.conversions import Conversion, Source
from kernwright.tiles.fields import FOREVER, OUTER, STEP_TERMS, K

_LONGEST_SIDE = 1024


class Own(NamedTuple):
    """A field in one part of a launch."""

    code: GemmCode
    source: Source
    access: Access


class FieldCode:
    """`parts` has the field that takes this one's place in each part of the launch, or just itself."""

    def __init__(self, code: GemmCode, operand: Operand, parts: Sequence[Own]) -> None:
        self._code, self._parts, self._role = code, parts, operand.side.group.role
        self._symbol, self.name = operand.side.group.symbol, parts[0].access.name
        self.field, self.staging, self.fetch = parts[0].source
        self.is_fixed = self.field.period == FOREVER
        self.element = self.field.element

    def constant(self, noun: str, value: int, comment: str = "") -> str:
        return self._code.configuration.member_of(self.name, noun, value, comment)

    def serves(self, terms: bool = True) -> str:
        """The constants that say for how many slots, and terms, one load serves."""
        counts = {"LoadSlots": self.fetch.slots, "LoadTerms": self.fetch.terms}
        return ", ".join(self.constant(*each) for each in list(counts.items())[: 1 + terms])

    def within_tile(self, place: Poly) -> str:
        """In terms of `outer` and `k`."""
        scope = Integers({}, {})
        for name in (OUTER, K):
            scope.define(name, Text(name[1:]), (0, _LONGEST_SIDE))
        return scope.text(place)

    @property
    def moves_with_outer(self) -> bool:
        return OUTER in self.field.offset.names | self.field.shift.names

    def _at(self, own: Own, outer: Poly, k: Poly) -> Poly:
        return own.source.field.offset.substitute({OUTER: outer, K: k})

    def _bytes(self, elements: Poly, scope: Integers) -> str:
        bits = self.element.tensor.bits
        whole = (elements * bits).exactly_over(Poly.of(8))
        return scope.text(elements * bits // 8 if whole is None else whole)

    @property
    def is_even(self) -> bool:
        return all(own.source.field.lines and own.source.field.lines.are_even for own in self._parts)

    def start(self, line: str = "") -> str:
        """Where the block's first line starts, at K's start; or another, if each row or column is one."""
        place = {self._role: f"first_{self._role}{line and ' + '}{line}"}
        scopes = [own.code.positions(**place) for own in self._parts]
        places = (self._at(own, Poly.of(self._symbol), ZERO) for own in self._parts)
        pointers = (
            x.pointer(own.access.element.tensor, at) for x, own, at in zip(scopes, self._parts, places, strict=True)
        )
        return self._code.picked(f"({each}).byte()" if self.element.tensor.is_packed else each for each in pointers)

    def tensor(self) -> str:
        starts = (own.code.positions().first_byte(own.access.element.tensor) for own in self._parts)
        return f"(const uint8_t *){self._code.picked(starts)}"

    def pitch(self) -> str:
        pitches = (own.source.field.lines.pitch for own in self._parts if own.source.field.lines)
        return self._code.picked(self._bytes(each, self._code.positions()) for each in pitches)

    def ahead(self) -> str:
        """The bytes from `start` to the k-tile at `first_k`."""
        scope = self._code.positions(k="first_k")
        steps = (self._at(own, ZERO, Poly.of(K)) - self._at(own, ZERO, ZERO) for own in self._parts)
        steps = (Poly(tuple(term for term in each.terms if not _is_within_a_step(Poly((term,))))) for each in steps)
        return self._code.picked(self._bytes(each, scope) for each in steps)

    def tests(self) -> list[str]:
        """That it is inside its tensor, which is so for a whole tile or for none of it."""
        texts = [own.code.all_of(own.code.tests(own.access.mask) or ["true"]) for own in self._parts]
        return [self._code.picked(texts)] if set(texts) != {"true"} else []

    def address(self) -> str:
        """That of the element at (`outer`, `k`) in the k-tile at `first_k`."""
        place = {self._role: f"first_{self._role} + outer", "k": "k" if self.is_fixed else "first_k + k"}
        return self._code.picked(own.code.positions(**place).address(own.access) for own in self._parts)


def _is_within_a_step(term: Poly) -> bool:
    return term.substitute({K: Poly.of(K) * 4 * STEP_TERMS}) == ZERO


class ConversionCode:
    """For one operand. Its lambda `NAME_pair` takes a lane's slot and the number of a pair."""

    def __init__(
        self, code: GemmCode, operand: Operand, parts: Sequence[tuple[GemmCode, Conversion, Sequence[Access]]]
    ) -> None:
        self._code, self.operand, self.name = code, operand, operand.access.name
        self.role = operand.side.group.role
        self._conversion, self.lanes = parts[0][1], parts[0][1].lanes
        by_part = [[Own(own, *each) for each in zip(x.sources, accesses, strict=True)] for own, x, accesses in parts]
        self.fields = [FieldCode(code, operand, each) for each in zip(*by_part, strict=True)]
        self.staged = [each for each in self.fields if each.staging]
        self.held = [each for each in self.fields if not each.staging]
        self._by_leaf = {each.field.leaf: each for each in self.fields}
        self.pair_type = f"{use('Pair')}<{str(operand.wanted is BF16).lower()}>"

    def tile_of(self, field: FieldCode) -> str:
        """Where it lies in `stage`."""
        earlier = (f"{each.name}_tile::kBytes" for each in self.staged[: self.staged.index(field)])
        return " + ".join([self._code.operand_tile(self.operand), *earlier])

    def scalars(self, outer: str, k: str) -> list[tuple[str, list[str]]]:
        """Each one's name and statements, for a `slot` and a `term`. The warp's part starts at (outer, k)."""
        order = f"{self.name}_order"
        at = self._code.positions(**{
            self.role: f"first_{self.role} + {outer} + {order}::own_outer(lane) + {order}::outer(slot)",
            "k": f"first_k + {k} + {order}::own_k(lane) + {order}::k(term)",
        })  # fmt: skip
        leaves: dict[Expr, str] = {
            leaf: f"{use('element_of')}<{use(leaf.dtype.cuda)}, {x.field.bits}>({x.name}_field.code(slot, term))"
            for leaf, x in self._by_leaf.items()
            if leaf in walk(*self._conversion.pair.scalars)
        }
        found = []
        for value in self._conversion.pair.scalars:
            lines, (text,) = self._code.speller(at, leaves).values([value])
            found.append((self._scalar_name(value), [*lines, f"return {text};"]))
        return found

    def _scalar_name(self, value: Expr) -> str:
        return f"{self.name}_float{self._conversion.pair.scalars.index(value) or ''}"

    def pair(self) -> str:
        def codes(leaf: Read) -> str:
            return f"{self.name}_order::codes({self._by_leaf[leaf].name}_field, slot, pair)"

        def scalar(value: Expr) -> str:
            return ", ".join(f"{self._scalar_name(value)}(slot, {self.name}_order::{x}(pair))" for x in ("low", "high"))

        return self._conversion.pair.spelt(codes, scalar)
