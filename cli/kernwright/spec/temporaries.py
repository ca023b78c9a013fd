"""What a kernel's statements need to know of each other's temporaries, in order to choose their types."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernwright.ir.bounds import limits
from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import BOOL, F32, F64, I64, DType
from kernwright.ir.expr import Axis, Expr, Read, bare, read, reads
from kernwright.ir.kernel import Statement
from kernwright.ir.tensor import Tensor, temporary
from kernwright.place import Place
from kernwright.spec.arithmetic import Arithmetic
from kernwright.spec.integers import Known
from kernwright.spec.scope import Scope


def _is_wide_integer(dtype: DType) -> bool:
    """Whether it has integers that f32 lacks."""
    return not dtype.is_float and dtype.bytes >= 4


class _Flow(NamedTuple):
    target: str
    sources: set[str]


class Temporaries:
    """`scope` has no temporary yet. `dtypes` is what an earlier reading found, for those that loops assign again."""

    def __init__(self, nodes: Sequence[ast.stmt], scope: Scope, dtypes: Mapping[str, DType] | None = None) -> None:
        flows, arguments = list(_flows(nodes)), scope.values
        self.names = {name for flow in flows for name in (flow.target, *flow.sources)} | {*arguments, *scope.sizes}

        # The outputs of 32-bit and 64-bit integers, and the temporaries on the way to them.
        self.keep_integers = {name for name, each in arguments.items() if _is_wide_integer(each.dtype)}
        self.keep_integers &= {flow.target for flow in flows}
        sources: dict[str, set[str]] = {}
        for flow in flows:
            sources.setdefault(flow.target, set()).update(flow.sources)
        pending = list(self.keep_integers)
        while pending:
            found = sources.get(pending.pop(), set()) - self.keep_integers - arguments.keys()
            self.keep_integers |= found
            pending += found

        # Among loops, a read may get the value of a later statement.
        counts = Counter(flow.target for flow in flows) if any(isinstance(each, ast.For) for each in nodes) else {}
        self._is_among_loops = bool(counts)
        self.unsettled = {name for name, count in counts.items() if count > 1} - arguments.keys()
        self.scalars: dict[str, Tensor] = {}  # Those that are first assigned inside a loop.
        self.dtypes = dict(dtypes or {})
        self._first: dict[str, tuple[DType, bool]] = {}

        self.integers: dict[str, Known] = {}
        self.widened: set[str] = set()  # Those in f64 that do not make the statements that read them f64.
        # For each one that is made only of literals, sizes, indices and others of these: what f64 statements read.
        self.literal: dict[str, Tensor] = {}
        self._hoisted: list[tuple[Tensor, tuple[Axis, ...], Expr]] = []

    def hoist(self, name: str, axes: tuple[Axis, ...], value: Expr, math: Arithmetic) -> Read:
        """Gives a part of the statement that is being read a statement and a temporary of its own."""
        self.names.add(name := unused(name, self.names))
        if not value.dtype.is_float:
            self.integers[name] = _known(value, math)
        self._hoisted.append((target := temporary(name, value.dtype, tuple(n for _, n in axes)), axes, value))
        return read(target, bare(axes))

    def take_hoisted(self, place: Place) -> list[Statement]:
        """Those that must come before the statement that has just been read, which stands at `place`."""
        found, self._hoisted = self._hoisted, []
        return [Statement(*each, place) for each in found]

    def heed(self, name: str, value: Expr, math: Arithmetic, is_whole: bool) -> None:
        """Among loops a temporary has one dtype. A truth value, an integer power or a widened float gives way."""
        if name not in self.unsettled:
            return
        is_widened = value.dtype is F64 and math.real is F32
        gives_way = name in self.scalars or is_widened or value.dtype is BOOL or math.is_power(value)
        first, first_gives_way = self._first.setdefault(name, (value.dtype, gives_way))
        if value.dtype is not first and (first_gives_way or (is_widened and first is F32)):
            wanted = [first, value.dtype, I64]
        else:
            wanted = [first] if value.dtype is not first and gives_way and is_whole else []
        if wanted:
            self.dtypes[name] = max(self.dtypes.get(name, first), *wanted, key=lambda each: (each.is_float, each.bytes))

    def heed_declared(self, statement: Statement, math: Arithmetic) -> None:
        """The ends of its integers can show that a later subscript stays inside. They change no type."""
        target = statement.target
        if statement.is_whole and not (target.dtype.is_float or target.outside is not None or self._is_among_loops):
            self.integers[target.name] = Known(limits(target.dtype), False, math.integers.ends(statement.value))
        else:
            self.integers.pop(target.name, None)

    def define(self, statement: Statement, math: Arithmetic, is_literal: bool) -> list[Statement]:
        """The statement that sets a temporary; and then, for a literal one that has f32 in it, its twin in f64."""
        target, value = statement.target, statement.value
        name, is_settled = target.name, target.name not in self.unsettled
        finer = math.literal_in_f64(value) if is_literal and is_settled else None
        known = None if value.dtype.is_float else _known(value, math)
        self.integers.pop(name, None)
        self.literal.pop(name, None)
        self.widened.discard(name)
        if value.dtype is F64 and (math.real is F32 or is_literal):
            self.widened.add(name)
        if known and is_settled and finer in (None, value):
            self.integers[name] = known
        if finer is None or finer is value:
            self.literal |= {name: target} if finer else {}
            return [statement]
        self.literal[name] = twin = replace(target, name=unused(f"{name}_f64", self.names), dtype=finer.dtype)
        return [statement, replace(statement, target=twin, value=finer)]


def _known(value: Expr, math: Arithmetic) -> Known:
    return Known(math.integers.bounds(value), math.is_power(value), math.integers.ends(value))


def _flows(nodes: Iterable[ast.stmt]) -> Iterator[_Flow]:
    for node in nodes:
        match node:
            case ast.For(body=body):
                yield from _flows(body)
            case ast.Assign([left], right) | ast.AugAssign(left, _, right):
                if isinstance(name := left.value if isinstance(left, ast.Subscript) else left, ast.Name):
                    yield _Flow(name.id, {each.id for each in ast.walk(right) if isinstance(each, ast.Name)})


def idle_twins(stores: Sequence[tuple[Read, Expr]], twins: Collection[int]) -> set[int]:
    """`twins` are the numbers of the stores that repeat in f64 the literal temporary before them.

    Of each such pair, one that nothing reads is idle; but the first stays unless the second is read.
    """
    idle, wanted = set[int](), set[str]()
    for number, (element, value) in reversed(list(enumerate(stores))):
        if number in twins or (number + 1 in twins and number + 1 not in idle):
            if element.tensor.name not in wanted:
                idle.add(number)
                continue
            wanted.remove(element.tensor.name)
        wanted |= {node.tensor.name for node in reads(*element.operands, value)}
    return idle
