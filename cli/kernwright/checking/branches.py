"""Follows which of a kernel's branches the test data has taken.

A branch counts as taken once the reference gives another output without it. So one that an outer `where` discards, or
whose effect drowns in an error bound, has not been.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernwright.checking.inputs import Inputs
from kernwright.checking.intervals import Interval
from kernwright.checking.judging import Expected
from kernwright.checking.live_terms import with_lengths
from kernwright.checking.thresholds import stores_of
from kernwright.ir.dtypes import BOOL, I64
from kernwright.ir.expr import Call, Const, Expr, Position, as_text, reads, rewrite, walk
from kernwright.ir.functions import OPERATIONS, Typing
from kernwright.ir.kernel import Kernel
from kernwright.ir.loops import Loop, Node

_FREE_LOOKS, _MOST_FREE_LOOKS = 3, 300  # For each branch, and for all: evaluations that are made whatever they cost.
_SEARCH_EFFORT = 10.0
_LEAST_EFFORT = 0.05


class Branch(NamedTuple):
    name: str
    node: Call
    without: Expr  # What the node would be, had it no such branch.


class Branches:
    """`effort` is that of a pass. With `by_index`, only the conditions on indices and sizes are followed."""

    def __init__(self, kernel: Kernel, effort: float, by_index: bool) -> None:
        self._kernel = kernel
        calls = [node for node in _calls(kernel) if not by_index or _tests_an_index(node)]
        if any(length.shared_by for length in with_lengths(kernel)[1].values()):
            # Offsets are made so as to matter. Without one, a row would have every entry of all the others.
            calls = [node for node in calls if not _tests_an_index_on_data(node)]
        self._all = [branch for node in calls for branch in _branches_of(node)]
        self._untaken = list(self._all)
        self._looks = min(_FREE_LOOKS * len(self._all), _MOST_FREE_LOOKS) + _SEARCH_EFFORT / max(effort, _LEAST_EFFORT)

    @property
    def are_open(self) -> bool:
        """Whether some are untaken, and there is effort left to look for them."""
        return bool(self._untaken) and self._looks > 0

    @property
    def taken(self) -> dict[str, bool]:
        return {branch.name: True for branch in self._all} | {branch.name: False for branch in self._untaken}

    def follow(self, inputs: Inputs, expected: Sequence[Expected], whole: bool) -> bool:
        """Whether these inputs take any that no others have."""
        before = len(self._untaken)
        for branch in list(self._untaken):
            if self.are_open:
                self._looks -= 1
                other = inputs.reference(whole, _without(self._kernel, branch))
                if any(_differ(each.value, other.at(each.tensor.name, each.at)) for each in expected):
                    self._untaken.remove(branch)
        return len(self._untaken) < before


def largest_tested_index(kernel: Kernel) -> int:
    """The largest constant that an index or a size is compared with, or 0."""
    operands = (each for node in _calls(kernel) if _tests_an_index(node) for each in node.arguments)
    return max(
        (int(abs(each.value)) for each in operands if isinstance(each, Const) and abs(each.value) < 2**31), default=0
    )


def _calls(kernel: Kernel) -> list[Call]:
    return [node for node in walk(*(value for _, value in stores_of(kernel))) if isinstance(node, Call)]


def _tests_an_index(node: Call) -> bool:
    return any(_branches_of(node)) and any(isinstance(each, Position) for each in walk(node)) and not reads(node)


def _tests_an_index_on_data(node: Call) -> bool:
    is_comparison = OPERATIONS[node.function].typing is Typing.COMPARISON and node.arguments[0].dtype is I64
    return is_comparison and any(isinstance(each, Position) for each in walk(node)) and bool(reads(node))


def _branches_of(node: Call) -> Iterator[Branch]:
    def call(function: str, *arguments: Expr) -> Call:
        return Call(BOOL if function == "<=" else node.dtype, function, arguments)

    def giving(value: Expr, without: Expr) -> Branch:
        return Branch(f"{as_text(node)} gives {as_text(value)}", node, without)

    match node.function, node.arguments:
        case function, _ if OPERATIONS[function].typing is Typing.COMPARISON:
            yield Branch(f"{as_text(node)} is true", node, Const(BOOL, 0))
            yield Branch(f"{as_text(node)} is false", node, Const(BOOL, 1))
        case "min" | "max", (a, b):
            yield from (giving(a, b), giving(b, a))
        case "relu", (x,):
            yield from (giving(x, Const(node.dtype, 0)), giving(Const(node.dtype, 0), x))
        case "clamp", (x, low, high):
            yield from (giving(low, call("min", x, high)), giving(high, call("max", x, low)))
            yield giving(x, call("where", call("<=", x, low), low, high))


def _without(kernel: Kernel, branch: Branch) -> Kernel:
    def changed(value: Expr) -> Expr:
        return rewrite(value, lambda node: branch.without if node is branch.node else node)

    def in_loops(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(map(in_loops, node.body)))
        return replace(node, stores=tuple((element, changed(value)) for element, value in node.stores))

    return replace(
        kernel,
        statements=tuple(replace(each, value=changed(each.value)) for each in kernel.statements),
        program=kernel.program and replace(kernel.program, body=tuple(map(in_loops, kernel.program.body))),
    )


def _differ(a: Interval, b: Interval) -> bool:
    """Whether, somewhere, no value lies in both."""
    is_one_nan = ((a.low != a.low) != (b.low != b.low)) & ~a.is_unknown & ~b.is_unknown
    return bool(((a.high < b.low) | (b.high < a.low) | is_one_nan).any())
