"""A 16-bit operand that lanes compute between the ring and the MMA: what that takes for a tile, and what it costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from kernwright.ir.expr import Expr, Read
from kernwright.ir.poly import Poly
from kernwright.plan.guards import Assumptions
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group
from kernwright.plan.work import Work
from kernwright.tiles.field_finding import split
from kernwright.tiles.fields import FOREVER, STEP_TERMS, Fetch, Field, Lanes, Staging
from kernwright.tiles.pairs import Pairwise, in_pairs
from kernwright.tiles.shapes import Layout

_MOVES = 2  # For each pair of A that is loaded as it is: an MMA wants two rows' pairs in neighbouring registers.
_POINTER_REGISTERS = 6  # For a thread's lines, where they lie unevenly.
_HELD_INSTRUCTIONS = 3  # A load, its zero and its move.


class Source(NamedTuple):
    """A field, in one tile. It is held if it has no staging."""

    field: Field
    staging: Staging | None
    fetch: Fetch

    @property
    def description(self) -> str:
        name = self.field.element.tensor.name
        if not self.staging:
            return f"{name}: each lane loads its own elements into registers"
        return f"{name}: accesses of up to {self.staging.copy_bytes} bytes, through shared memory"

    def loads(self, lanes: Lanes) -> int:
        """A lane's, for a k-tile."""
        return lanes.slots // self.fetch.slots * (lanes.terms // self.fetch.terms) * (self.field.period < FOREVER)

    def instructions(self, lanes: Lanes) -> int:
        words = self.fetch.words
        if not self.staging:
            return self.loads(lanes) * _HELD_INSTRUCTIONS
        return self.loads(lanes) * (2 * words + 1 if self.staging.span else 1 + words * self.fetch.shifts)

    def wavefronts(self, lanes: Lanes) -> int:
        return self.loads(lanes) * self.fetch.words * self.fetch.wavefronts if self.staging else 0

    def conflicts(self, lanes: Lanes) -> int:
        """The wavefronts that it would not need if no lanes met in a bank."""
        return self.wavefronts(lanes) - self.wavefronts(lanes) // self.fetch.wavefronts

    def registers(self, lanes: Lanes) -> int:
        slots = lanes.slots // self.fetch.slots
        if not self.staging:
            return slots + 2 * self.loads(lanes)
        if self.fetch.way == "transposed":  # A word has several slots' codes, so a whole step is computed at once.
            return slots * self.fetch.words + lanes.slots * STEP_TERMS // 2
        pointers = 0 if not self.field.lines or self.field.lines.are_even else _POINTER_REGISTERS
        return slots * max(STEP_TERMS // self.fetch.terms, 1) * self.fetch.words + pointers


@dataclass(frozen=True)
class Conversion:
    lanes: Lanes
    sources: tuple[Source, ...]
    pair: Pairwise
    instructions: float  # A lane's, for a k-tile.

    @cached_property
    def registers(self) -> int:
        return sum(each.registers(self.lanes) for each in self.sources)

    @property
    def wavefronts(self) -> int:
        return sum(each.wavefronts(self.lanes) for each in self.sources)

    @cached_property
    def conflicts(self) -> int:
        return sum(each.conflicts(self.lanes) for each in self.sources)

    @property
    def form(self) -> object:
        """What the parts of one launch must have in common."""
        lines = (each.field.lines and (each.field.lines.line, each.field.lines.bit) for each in self.sources)
        return self.lanes, self.pair, *lines, *((each.field.period == FOREVER, *each[1:]) for each in self.sources)


class _Computation:
    """How an operand follows from its fields. Its plans for all sizes share one, and so the conversions it has made."""

    def __init__(self, value: Expr, fields: tuple[Field, ...], is_computed: bool) -> None:
        self.fields, self.pair = fields, in_pairs(value, {field.leaf: field for field in fields})
        self.moving, self._is_computed = [field for field in fields if field.period == 1], is_computed
        self.conversion, self._pair_cost = cache(self._conversion), cache(self._count_instructions)

    def _conversion(self, outer: int, k: int, lanes: Lanes, stagings: tuple[Staging | None, ...]) -> Conversion | None:
        """None if a field that is not staged cannot be held either."""
        sources = []
        for field, staging in zip(self.fields, stagings, strict=True):
            if not (fetch := field.fetch(staging, outer, k, lanes) if staging else field.held(lanes)):
                return None
            sources.append(Source(field, staging, fetch))
        for_each_pair = self._pair_cost(lanes.run, lanes.terms, lanes.pair_step)
        count = sum(each.instructions(lanes) for each in sources) + lanes.slots * lanes.terms / 2 * for_each_pair
        is_moved = not self._is_computed and lanes.is_a and lanes.pair_step == 1
        count += lanes.slots * lanes.terms / 2 * _MOVES * (is_moved and sources[0].fetch.way != "matrix")
        return Conversion(lanes, tuple(sources), self.pair, count)

    def _count_instructions(self, run: int, terms: int, pair_step: int) -> float:
        """For each pair. Codes that are not in the halves of one word are first permuted."""
        periods = {field.leaf: field.period for field in self.fields}

        def repeats(leaf: Read) -> int:
            return min(max(periods[leaf] // 4, min(periods[leaf], run)), terms)

        permutes = (field.permutes(pair_step, self.pair.takes(field.leaf)) for field in self.moving)
        return self.pair.cost(repeats) + sum(permutes)


_computation = lru_cache(32)(_Computation)


class Converter:
    """For an operand that is computed, or for a plain one that must take K in the same order."""

    def __init__(self, layout: Layout, computation: _Computation, assumptions: Assumptions) -> None:
        self.layout, self.fields, self._assumptions = layout, computation.fields, assumptions
        self.stagings, self.conversion = cache(self._stagings), computation.conversion
        self.pair_steps = [1, *(field.pair_step for field in computation.moving)]  # Those that are worth trying.

    @classmethod
    def of(
        cls, request: Request, work: Work, groups: Sequence[Group], layout: Layout, any_lines: bool = False
    ) -> "Converter | None":
        """With `any_lines`, the kernel can copy lines that lie unevenly."""
        ranges, typical = work.ranges(request.kernel), request.assumptions.typical
        if not (found := split(layout, groups, ranges, typical, any_lines)):
            return None
        value, fields = found
        return cls(layout, _computation(value, tuple(fields), layout.is_computed), request.assumptions)

    @property
    def _extent(self) -> Poly:
        return self.layout.outer.extent

    def _stagings(self, outer: int, k: int) -> tuple[Staging | None, ...]:
        """One for each field, in a tile with these sides."""
        if not self.layout.is_computed:
            lines, length = (outer, k) if self.layout.is_k_major else (k, outer)
            return (Staging(lines, length * self.layout.wanted.bytes, self.layout.access_bytes),)
        return tuple(field.staging(outer, k, self._extent, self._assumptions) for field in self.fields)

    def can_stage(self, outer: int, k: int) -> bool:
        """Whether a tile with these sides has all the fields that change from each term to the next."""
        pairs = zip(self.fields, self.stagings(outer, k), strict=True)
        return all(staging or field.period > 1 for field, staging in pairs)

    def has_plain_rows(self, outer: int, k: int) -> bool:
        """Whether each row or column of those fields is a line, with no gaps."""
        pairs = zip(self.fields, self.stagings(outer, k), strict=True)
        return all(field.has_lines_of_outer and not own.span for field, own in pairs if own and field.period == 1)

    def stage_bytes(self, outer: int, k: int) -> int:
        return sum(each.bytes for each in self.stagings(outer, k) if each)

    def assume(self, conversion: Conversion) -> None:
        for field, staging, _ in conversion.sources if self.layout.is_computed else ():
            if staging:
                field.assume(staging, self._extent, self._assumptions)
