"""Group scales: factors of a product that are constant over a group of K, and may be applied to that group's sum."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import gcd

from kernwright.ir.expr import Axis, Call, Expr, Indexed, Reduce, cast, free_names, walk
from kernwright.ir.poly import Atom, Datum, Factor, Poly, product


@dataclass(frozen=True, eq=False)
class Scaled(Call):
    """An operand times its scale. To anything but a GEMM it is a plain `*`."""

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Scaled(self.dtype, self.function, operands)


def scaled(operand: Expr, scale: Expr | None) -> Expr:
    return Scaled(scale.dtype, "*", (cast(scale.dtype, operand), scale)) if scale else operand


def unscaled(factor: Expr) -> Expr:
    return factor.arguments[0] if isinstance(factor, Scaled) else factor


def scale_of(factor: Expr) -> Expr | None:
    return factor.arguments[1] if isinstance(factor, Scaled) else None


def with_scales(node: Reduce, change: Callable[[Expr], Expr]) -> Reduce:
    """With each of its `scales` passed through `change`."""
    operands = (scaled(unscaled(x), change(scale)) if (scale := scale_of(x)) else x for x in node.value.operands)
    return node.over(node.axes, node.value.with_operands(tuple(operands)))


def scales(node: Reduce) -> list[Expr]:
    """Those of a product's two factors."""
    return [scale for each in node.value.operands if (scale := scale_of(each))]


def group_length(values: Iterable[Expr], axes: tuple[Axis, ...]) -> int:
    """With these axes walked as one, the values change only at multiples of this. It is 0 if they never do."""
    values = tuple(values)
    names = frozenset().union(*map(free_names, values))
    if not (own := [number for number, axis in enumerate(axes) if axis.name in names]):
        return 0
    *outer, last = axes[: own[-1] + 1]
    length = gcd(_length(values, last.name), last.extent.divisor({}) if outer else 0)
    return length * product(axis.extent for axis in axes[own[-1] + 1 :]).divisor({})


def _length(values: Iterable[Expr], name: str) -> int:
    nodes = walk(*values, into_data=False)
    return gcd(*(unchanging(poly, name) for node in nodes if isinstance(node, Indexed) for poly in node.polys))


def unchanging(value: Poly, name: str) -> int:
    """It changes with `name` only at multiples of this, or never if that is 0."""

    def own(factor: Factor) -> int:
        if name not in Poly.of(factor).names:
            return 0
        if isinstance(factor, Datum):
            return _length([factor.value], name)
        if not isinstance(factor, Atom):
            return 1
        if factor.operator == "//" and factor.left.stride(name) == Poly.of(1) and factor.right.constant:
            return gcd(factor.right.constant, (factor.left - Poly.of(name)).divisor({}))
        match factor:
            case Atom("//", Poly((((Atom("%", inner, whole),), 1),)), part) if inner.name == name and part.constant:
                return gcd(part.constant, whole.divisor({}))
        return gcd(unchanging(factor.left, name), unchanging(factor.right, name))

    return gcd(*(own(factor) for monomial, _ in value.terms for factor in monomial))
