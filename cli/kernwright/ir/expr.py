"""Typed expressions. Every conversion is an explicit `Cast`, so nothing downstream infers types.

Equal nodes are one object. That makes an expression a graph in which common subexpressions are
shared, and lets nodes be compared and hashed in constant time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from kernwright.ir.dtypes import I64, DType
from kernwright.ir.functions import OPERATORS
from kernwright.ir.poly import DATA, Datum, Poly, remembered
from kernwright.ir.reducers import Reducer
from kernwright.ir.tensor import Scalar, Tensor, temporary


class Axis(NamedTuple):
    """An index and the extent that it runs over."""

    name: str
    extent: Poly


MOST_DATA_DEPTH = 8  # Each level takes a recursion to rename.

_NODES: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        # Floats are keyed by their text, to keep 0.0 apart from -0.0.
        key = (cls, *(repr(each) if isinstance(each, float) else each for each in fields))
        node = _NODES.get(key)
        if node is None:
            node = super().__call__(*fields)
            _summarise(node)
            _NODES[key] = node
        return node


def _summarise(node: Expr) -> None:
    """Works out once what planners ask again and again, which by walking would take them quadratic time."""
    own = node.polys if isinstance(node, Indexed) else ()
    names = frozenset().union(*(poly.names for poly in own), *map(free_names, node.operands)) - {DATA}
    if isinstance(node, Reduce) and node.reducer.is_indexed:  # Such a one is often in a subscript.
        term, index = node.value.operands
        names = term.names - {node.axes[0].name} | index.names
    depth = max((each.data_depth + isinstance(node, Indexed) for each in node.operands), default=0)
    vars(node).update(names=names, data_depth=depth, _inner_reductions=reductions(*node.operands))


@dataclass(frozen=True, eq=False)
class Expr(metaclass=_Interned):
    dtype: DType
    names: frozenset[str] = field(init=False, repr=False)
    data_depth: int = field(init=False, repr=False)  # How deeply its subscripts hold one another's data.
    _inner_reductions: list[Reduce] = field(init=False, repr=False)

    def __str__(self) -> str:
        return as_text(self)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    @property
    def inputs(self) -> tuple[Expr, ...]:
        """The values that it is computed from: its operands, unless it takes one of them apart."""
        return self.operands

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self

    def reindexed(self, change: Callable[[Poly], Poly]) -> Expr:
        return reindex(self, change)

    def with_dtype(self, dtype: DType) -> Expr:
        rest: tuple[str, ...] = self.__match_args__[1:]
        return type(self)(dtype, *(getattr(self, name) for name in rest))


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: int | float


@dataclass(frozen=True, eq=False)
class Argument(Expr):
    scalar: Scalar


@dataclass(frozen=True, eq=False)
class Indexed(Expr):
    """A node that holds polynomials. Its operands are the values of their data."""

    @property
    def polys(self) -> tuple[Poly, ...]:
        raise NotImplementedError

    def with_polys(self, change: Callable[[Poly], Poly]) -> Expr:
        raise NotImplementedError

    @cached_property
    def data(self) -> tuple[Datum, ...]:
        return tuple(dict.fromkeys(datum for poly in self.polys for datum in poly.data))

    @cached_property
    def own_names(self) -> frozenset[str]:
        """Those outside its data."""
        return frozenset().union(*(poly.map_data(lambda datum: Poly.of(DATA)).names for poly in self.polys)) - {DATA}

    @cached_property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(datum.value for datum in self.data)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        new = {old: Poly.of(replace(old, value=value)) for old, value in zip(self.data, operands, strict=True)}
        return self.with_polys(lambda poly: poly.map_data(new.__getitem__)) if new else self


@dataclass(frozen=True, eq=False)
class Position(Indexed):
    """Indices and sizes used as a number."""

    value: Poly

    @property
    def polys(self) -> tuple[Poly, ...]:
        return (self.value,)

    def with_polys(self, change: Callable[[Poly], Poly]) -> Expr:
        return position(change(self.value))


@dataclass(frozen=True, eq=False)
class Read(Indexed):
    """An element of a tensor, on either side of a statement. It is gathered, or scattered to, if it has `data`."""

    tensor: Tensor
    subscripts: tuple[Poly, ...]

    def __str__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(str, self.subscripts))}]"

    @property
    def polys(self) -> tuple[Poly, ...]:
        return self.subscripts

    def with_polys(self, change: Callable[[Poly], Poly]) -> Read:
        return read(self.tensor, map(change, self.subscripts))

    @cached_property
    def offset(self) -> Poly:
        return self.tensor.offset(self.subscripts)


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """An operator or function of the table in `functions`."""

    function: str
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Call(self.dtype, self.function, operands)


@dataclass(frozen=True, eq=False)
class MultiplyAdd(Call):
    """A `+` or `-` that takes the product on one `side` unrounded. Every other product of floats is rounded."""

    side: int

    @property
    def product(self) -> Expr:
        return self.arguments[self.side]

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return *self.product.operands, self.arguments[1 - self.side]

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        if is_float_product(operands[self.side]):
            return MultiplyAdd(self.dtype, self.function, operands, self.side)
        return Call(self.dtype, self.function, operands)


@dataclass(frozen=True, eq=False)
class _Unary(Expr):
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        rest: tuple[str, ...] = self.__match_args__[2:]
        return type(self)(self.dtype, *operands, *(getattr(self, name) for name in rest))


@dataclass(frozen=True, eq=False)
class Cast(_Unary):
    """Converts as a store does: to nearest even, saturating where the dtype does."""


@dataclass(frozen=True, eq=False)
class Named(_Unary):
    """A fused temporary, which keeps its name for the generated code."""

    name: str


@dataclass(frozen=True, eq=False)
class Reduce(_Unary):
    reducer: Reducer
    axes: tuple[Axis, ...]

    @property
    def identity(self) -> Const:
        return Const(self.dtype, self.reducer.identity(self.dtype))

    def over(self, axes: tuple[Axis, ...], term: Expr | None = None) -> Reduce:
        """The same reducer along other axes, and of another term if one is given."""
        return Reduce(self.dtype, term or self.value, self.reducer, axes)


def read(tensor: Tensor, subscripts: Iterable[Poly]) -> Read:
    return Read(tensor.dtype, tensor, tuple(subscripts))


def position(value: Poly) -> Expr:
    if value.data and value == Poly.of(value.data[0]):
        whole: Expr = value.data[0].value
        return whole
    return Position(I64, value) if value.constant is None else Const(I64, value.constant)


def cast(dtype: DType, value: Expr) -> Expr:
    return value if value.dtype is dtype else Cast(dtype, value)


def is_float_product(value: Expr) -> bool:
    return isinstance(value, Call) and value.function == "*" and value.dtype.is_float


def rounded(value: Expr) -> Expr:
    """`value`, such that no sum takes it unrounded."""
    return Call(value.dtype, "rounded *", value.operands) if is_float_product(value) else value


def accumulated(function: str, total: Expr, term: Expr) -> Call:
    """One step of a reduction or of an update, in which a sum takes a product unrounded."""
    if function in ("+", "-") and is_float_product(term):
        return MultiplyAdd(total.dtype, function, (total, term), 1)
    return Call(total.dtype, function, (total, term))


def bare(axes: Iterable[Axis]) -> tuple[Poly, ...]:
    """The subscripts that are just these indices."""
    return tuple(Poly.of(axis.name) for axis in axes)


def temporary_element(name: str, dtype: DType, axes: Sequence[Axis]) -> Read:
    """That of a new temporary, which has an element at each point of these axes."""
    return read(temporary(name, dtype, tuple(axis.extent for axis in axes)), bare(axes))


def _is_entered(node: Expr, into_reductions: bool, into_data: bool) -> bool:
    return (into_reductions or not isinstance(node, Reduce)) and (into_data or not isinstance(node, Indexed))


def walk(*roots: Expr, into_reductions: bool = True, into_data: bool = True) -> Iterator[Expr]:
    """Every node once, operands before their users."""
    return iter(_walked(roots, into_reductions, into_data))


@remembered
def _walked(roots: tuple[Expr, ...], into_reductions: bool, into_data: bool) -> list[Expr]:
    found, seen = [], set[Expr]()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, ready = stack.pop()
        if ready:
            found.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if _is_entered(node, into_reductions, into_data):
                stack.extend((operand, False) for operand in reversed(node.operands))
    return found


def reads(*roots: Expr, into_reductions: bool = True) -> list[Read]:
    return [node for node in walk(*roots, into_reductions=into_reductions) if isinstance(node, Read)]


def gathers(*roots: Expr) -> list[Read]:
    """The reads whose subscripts hold data."""
    return [node for node in reads(*roots) if node.data]


def reductions(*roots: Expr) -> list[Reduce]:
    """In the order of `walk`."""
    found = (node for root in roots for node in (*root._inner_reductions, root))
    return [node for node in dict.fromkeys(found) if isinstance(node, Reduce)]


def rewrite(root: Expr, change: Callable[[Expr], Expr], into_reductions: bool = True, into_data: bool = True) -> Expr:
    """Rebuilds `root` from its leaves up, passing each node through `change`."""
    rebuilt: dict[Expr, Expr] = {}
    for node in walk(root, into_reductions=into_reductions, into_data=into_data):
        if _is_entered(node, into_reductions, into_data):
            operands = tuple(map(rebuilt.__getitem__, node.operands))
            rebuilt[node] = change(node if operands == node.operands else node.with_operands(operands))
        else:
            rebuilt[node] = change(node)
    return rebuilt[root]


def reindex(root: Expr, change: Callable[[Poly], Poly]) -> Expr:
    """Passes every subscript, and every index used as a number, through `change`, which sees to the data in them."""
    return rewrite(root, lambda node: node.with_polys(change) if isinstance(node, Indexed) else node, into_data=False)


def free_names(root: Expr) -> frozenset[str]:
    """The indices and launch-time sizes in the subscripts and numbers of `root`."""
    return root.names


def unbound_names(value: Expr) -> frozenset[str]:
    """Its `free_names`, without the indices that only its reductions have."""
    found: set[str] = set()
    for node in walk(value, into_reductions=False):
        if isinstance(node, Reduce):
            found |= unbound_names(node.value) - dict(node.axes).keys()
        if isinstance(node, Indexed):
            found |= node.own_names
    return frozenset(found)


def as_text(node: Expr, levels: int = 4, is_operand: bool = False) -> str:
    """Much as a spec would write it, to so many levels."""
    match node:
        case Const(_, value):
            return str(value).removesuffix(".0")
        case Argument(_, scalar):
            return scalar.name
        case Position(_, poly):
            return str(poly) if poly.name or not is_operand else f"({poly})"
        case Read():
            return str(node)
        case Cast(_, value) | Named(_, value):
            return as_text(value, levels, is_operand)
    if not levels or not isinstance(node, Call | Reduce):
        return "..."
    name = node.function if isinstance(node, Call) else node.reducer.name
    is_operator = name in OPERATORS
    parts = [as_text(each, levels - 1, is_operator) for each in node.operands]
    if not is_operator:
        return f"{name}({', '.join(parts)})"
    symbol = name.removeprefix("rounded ")
    text = f" {symbol} ".join(parts) if len(parts) > 1 else f"{'-' if symbol == 'neg' else symbol + ' '}{parts[0]}"
    return f"({text})" if is_operand else text
