"""A device function is a C++ template, its skeleton, over a struct of constants, its configuration.

Variants that differ only in their constants, as tile sizes mostly do, share one skeleton.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kernwright.emit.helpers import library
from kernwright.ir.c_names import unused
from kernwright.plan.steps import Variant


class Constant(NamedTuple):
    type: str
    value: str
    comment: str


class Configuration:
    """Gathers a variant's constants while its template is expanded."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.name = configuration_name(variant)
        self.constants: dict[str, Constant] = {}
        self.in_scope: dict[str, list[str]] = {}  # By type, those that the skeleton spells without `Config::`.
        self._owned: dict[tuple[str, str], str] = {}

    def member(self, name: str, value: int | bool | str, comment: str = "") -> str:
        """Adds a constant, and gives its spelling. A string is a condition."""
        is_number = not isinstance(value, bool | str)
        constant = Constant(
            "int" if is_number else "bool", value if isinstance(value, str) else str(value).lower(), comment
        )
        known = self.constants.setdefault(name, constant)
        assert known.value == constant.value, f"{name} is both {known.value} and {value}"
        self.constants[name] = known._replace(comment=known.comment or comment)
        return f"Config::{name}"

    def member_of(self, owner: str, noun: str, value: int, comment: str = "") -> str:
        """Like `member`, for a constant of something that the user named: `x` and `Rows` give `kXRows`."""
        name = unused(f"k{owner.title().replace('_', '')}{noun}", set(self.constants))
        return self.member(self._owned.setdefault((owner, noun), name), value, comment)

    def constant(self, name: str, value: int | bool, comment: str = "") -> str:
        """For a template: adds a constant that the kernel's body can spell by its bare name."""
        self.member(name, value, comment)
        self.in_scope.setdefault(self.constants[name].type, []).append(name)
        return ""


class Parts(NamedTuple):
    """What a variant's template gives."""

    summary: str
    signature: str  # What stands before the function's name,
    parameters: str  # and in the brackets after it.
    body: str
    launch: str


@dataclass
class Skeleton:
    name: str  # The device function's.
    parts: Parts
    configurations: list[Configuration] = field(default_factory=list)


def shared(expanded: Iterable[tuple[Configuration, Parts]], kernel_name: str) -> list[Skeleton]:
    found: dict[Parts, Skeleton] = {}
    for configuration, parts in expanded:
        if parts not in found:
            variant, taken = configuration.variant, {each.name for each in found.values()}
            words = (word for word in variant.namespace.split("_") if not re.fullmatch(r"(tuned|plan)\d*", word))
            found[parts] = Skeleton(
                unused("_".join([kernel_name, *words, variant.label]), taken | library().keys()), parts
            )
        found[parts].configurations.append(configuration)
    return list(found.values())


def configuration_name(variant: Variant) -> str:
    """A profiler shows it, as in `linear_gelu_sm90_wgmma<Sm90Tuned_128x256>`."""
    tile = "x".join(str(side.tile) for side in variant.tiling.sides if side.tile > 1)
    return variant.namespace.title().replace("_", "") + f"_{tile}" * bool(tile)
