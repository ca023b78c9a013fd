"""The pieces of C++ with which a launcher chooses among its variants, and launches them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.emit.skeletons import Skeleton
from kernwright.emit.text import PRODUCT
from kernwright.ir.dtypes import DType
from kernwright.ir.poly import ZERO, Poly
from kernwright.plan.guards import Guard
from kernwright.plan.steps import Plan, Step, Variant, tiers
from kernwright.plan.workspace import Buffer, lay_out

Address = tuple[str, DType, str]  # A member of `args`, and its offset in the workspace unless that is 0.


class Offer(NamedTuple):
    """A variant, as a launcher weighs it."""

    guard: str  # Beyond its tier's.
    function: str
    buckets: list[str]
    estimates: list[str]


class Tier(NamedTuple):
    guard: str
    offers: list[Offer]
    memory_bytes: str  # Those that several of them move, if any do. Their estimates call it `bytes`.


class DispatchCode:
    def __init__(self, plan: Plan, integers: Integers) -> None:
        self._plan = plan
        self._integers = integers
        self._launches: dict[str, str] = {}

    def add(self, skeleton: Skeleton) -> None:
        """Learns what launches each of its variants."""
        for each in skeleton.configurations:
            self._launches[each.variant.namespace] = f"launch_{skeleton.name}<{each.name}>"

    def _function(self, variant: Variant) -> str:
        return f"run_{variant.namespace}" if variant.before or variant.after else self._launches[variant.namespace]

    def planned_for(self) -> str:
        """`ir.targets.planned_for`, for this plan's targets."""
        targets = reversed(self._plan.own_targets)
        return "".join(f"image {'==' if t.is_exclusive else '>='} {t.number} ? {t.number} : " for t in targets) + "0"

    def presence(self, step: Step, variant: Variant) -> str:
        """A test for the images that can launch this variant, and so must hold it; empty if all can."""
        users = {target.number: _is_in(variant, own) for target, own in step.by_target.items()}
        if not _is_in(variant, step.variants):
            return " || ".join(f"planned_for({use('kImage')}) == {number}" for number, uses in users.items() if uses)
        others = [f"planned_for({use('kImage')}) != {number}" for number, uses in users.items() if not uses]
        return " && ".join(["kImage >= 80", *others]) if others else ""

    def addresses(self, placed: Iterable[tuple[Buffer, Poly]]) -> Iterator[Address]:
        for buffer, offset in placed:
            text = "" if offset == ZERO else self._integers.text(offset)
            yield self._integers.member(buffer.tensor.name), buffer.tensor.dtype, text

    def sequences(self) -> Iterator[tuple[str, list[Address], list[str]]]:
        """For each variant of several launches: its function, its scratch's addresses, and its launches."""
        for step in self._plan.all_steps:
            for variant in (each for each in step.all_variants if each.before or each.after):
                placed = lay_out(step.scratch(variant), self._plan.kernel, self._plan.scratch_offset)
                calls = [self._launches[each.namespace] for _, each in step.launches(variant)]
                yield self._function(variant), list(self.addresses(placed)), calls

    def steps(self, lean: bool = False) -> list[str]:
        """The function that launches each."""
        steps, word = (self._plan.lean_steps, "lean_step") if lean else (self._plan.steps, "step")
        return [
            f"{word}{number}" if len(step.all_variants) > 1 else self._function(step.variants[0])
            for number, step in enumerate(steps, 1)
        ]

    def tiers(self, step: Step, variants: Iterable[Variant]) -> Iterator[Tier]:
        for alternatives in tiers(variants):
            tests = [self._tests(step, each) for each in alternatives]
            common = [test for test in tests[0] if all(test in own for own in tests)]
            moved = Counter(own.memory_bytes for each in alternatives for own in each.standing.estimates)
            usual = next((value for value, count in moved.most_common(1) if count > 1), None)
            offers = [
                Offer(
                    " && ".join(t for t in own if t not in common), self._function(each), *self._standing(each, usual)
                )
                for each, own in zip(alternatives, tests, strict=True)
            ]
            yield Tier(" && ".join(common), offers, self._integers.text(usual) if usual else "")

    def _tests(self, step: Step, variant: Variant) -> list[str]:
        has_test = self._plan.can_go_without_workspace and not self._plan.lean_steps and bool(step.scratch(variant))
        return ["args.workspace"] * has_test + self._conditions(variant.guard)

    def _standing(self, variant: Variant, usual_bytes: Poly | None) -> tuple[list[str], list[str]]:
        member, text = self._integers.member, self._integers.text
        buckets = [
            " && ".join(f"{low} <= {member(name)} && {member(name)} <= {high}" for name, (low, high) in bucket.items())
            for bucket in variant.standing.buckets
        ]
        estimates = []
        for (launch, startup, byte, limits), tiles, iterations, moved in variant.standing.estimates:
            own = ", ".join(f"{{/*slots=*/{n}, /*tile=*/{tile:g}, /*iteration=*/{step:g}}}" for n, tile, step in limits)
            size = "bytes" if moved == usual_bytes else f"/*bytes=*/{text(moved)}"
            estimates.append(
                f"{use('estimate')}(/*tiles=*/{text(tiles)}, /*iterations=*/{text(iterations)}, {size},"
                f" /*launch=*/{launch:g}, /*startup=*/{startup:g}, /*byte=*/{byte:g},\n    {{{own}}})"
            )
        return buckets, estimates

    def guard(self, guard: Guard) -> str:
        return " && ".join(self._conditions(guard))

    def _conditions(self, guard: Guard) -> list[str]:
        member = self._integers.member
        conditions = [f"{member(name)} <= {limit}" for name, limit in guard.limits.items()]
        conditions += [f"{self._integers.text(value)} <= {cap}" for value, cap in guard.caps.items()]
        conditions += [f"{member(name)} == {value}" for name, value in guard.values.items()]
        conditions += [
            f"{self._integers.integer(value).text.within(PRODUCT)} % {number} == 0"
            for value, number in guard.multiples.items()
        ]
        starts = {each.name: self._integers.first_byte(each) for each in self._plan.kernel.tensors}
        for name, size in guard.alignments.items():
            conditions.append(f"{use('is_aligned')}({starts.get(name) or member(name)}, {size})")
        return conditions


def _is_in(variant: Variant, variants: Iterable[Variant]) -> bool:
    return any(each.namespace == variant.namespace for each in variants)
