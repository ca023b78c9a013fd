"""The expressions that `gemm/scales.j2` asks for."""

from collections.abc import Iterator

from kernwright.emit.expressions import Arithmetic
from kernwright.emit.helpers import use
from kernwright.emit.variant_code import VariantCode
from kernwright.ir.expr import Cast, Expr, Read, walk
from kernwright.kernels.gemm.variant import Accumulators, GemmVariant
from kernwright.plan.work import free_axes
from kernwright.tiles.scales import Scale


class ScaleCode:
    """A lane has an array for each read that it holds: those that move along K, and those that it loads only once."""

    def __init__(self, code: VariantCode, scale: Scale, name: str, span: str, run: str) -> None:
        self._code, self._value, self._k = code, scale.value, code.variant.ring_side
        self.name, self.span, self.run, self.is_of_rows = name, span, run, scale.is_of_rows
        self.role = "row" if scale.is_of_rows else "column"
        self.held = {node: f"{name}_read{n if scale.held[1:] else ''}" for n, node in enumerate(scale.held, 1)}
        # Such a one is finite past the end of K, where it is loaded as zero bits.
        self.is_plain = all(isinstance(node, Cast | Read) for node in walk(scale.value, into_data=False))

    def _moves(self, node: Expr) -> bool:
        return bool(free_axes(node, self._k.group.axes))

    def _speller(self, leaves: list[Read]) -> Arithmetic:
        at = self._code.positions(**{role: f"first_{role} + {role}" for role in (self.role, "k")})
        return self._code.speller(at, {node: f"{self.held[node]}[n]" for node in leaves})

    def statements(self, kind: str) -> list[str]:
        """Those for the lane's nth: the `fixed` loads, the `moving` ones, or the `arithmetic`."""
        return self._arithmetic() if kind == "arithmetic" else self._loads(kind == "moving")

    def _loads(self, moving: bool) -> list[str]:
        fixed = [node for node in self.held if not self._moves(node)]
        own = [node for node in self.held if self._moves(node) == moving]
        return self._speller(fixed * moving).statements([(f"{self.held[node]}[n]", node) for node in own])

    def _arithmetic(self) -> list[str]:
        lines, (text,) = self._speller([*self.held]).values([self._value])
        text = text if self.is_plain else f"first_k + k < {self._code.extent_of(self._k)} ? {text} : 0.0f"
        return [*lines, f"{self.name}.hold(n, {text});"]


class ScalesCode:
    """All of a variant's, each once."""

    def __init__(self, code: VariantCode, variant: GemmVariant) -> None:
        assert variant.scaling
        self._of = dict(zip(variant.accumulators, variant.scaling.scales, strict=True))
        self._codes: dict[Scale, ScaleCode] = {}
        shape, every = variant.shape, variant.scaling.distinct
        is_permuted = not (variant.route.staged or variant.route.summed)
        for scale in every:
            alike = [each for each in every if each.is_of_rows == scale.is_of_rows]
            name = f"{'row' if scale.is_of_rows else 'column'}_scale{alike.index(scale) + 1 if alike[1:] else ''}"
            side = shape.warp_rows if scale.is_of_rows else shape.warp_columns
            span = scale.span(side, variant.epilogue.vec_size if is_permuted else 2)
            member = code.configuration.member_of(name, "Span", span, "Neighbours that share a scale.")
            run = "1" if scale.is_of_rows else "kVecSize" if is_permuted else "2"
            self._codes[scale] = ScaleCode(code, scale, name, member, run)

    def like(self, other: ScaleCode) -> ScaleCode:
        """That which takes the place of another part's."""
        return next(each for each in self if each.name == other.name)

    def __iter__(self) -> Iterator[ScaleCode]:
        return iter(self._codes.values())

    def of(self, accumulators: Accumulators) -> str:
        """That of the lane's row i and column j."""
        texts = [f"{self._codes[x].name}_own.at[{'i' if x.is_of_rows else 'j'}]" for x in self._of[accumulators]]
        return f"{use('mul')}({', '.join(texts)})" if texts[1:] else texts[0]
