"""The expressions that only the portable kernel's loader asks for."""

from dataclasses import replace

from kernwright.emit.helpers import use
from kernwright.emit.indirect import Index, spelt_index
from kernwright.emit.integers import Integers
from kernwright.emit.text import Text
from kernwright.emit.variant_code import Site, code_for
from kernwright.ir.dtypes import BF16
from kernwright.ir.poly import Bounds, Datum
from kernwright.kernels.attention.code import AttentionCode
from kernwright.kernels.attention.operands import Operand, fetched_ahead
from kernwright.kernels.attention.portable import PortableVariant
from kernwright.plan.transfer import Access


class PortableCode(AttentionCode):
    variant: PortableVariant

    def __init__(self, variant: PortableVariant, site: Site) -> None:
        super().__init__(variant, site)
        data = fetched_ahead(variant.problem, variant.key.access, variant.value.access)
        names = [f"page{number if len(data) > 1 else ''}" for number in range(len(data))]
        self._fetched = {x: spelt_index(x, name, self.in_tile()) for x, name in zip(data, names, strict=True)}
        self.fetched = [index for index, _ in self._fetched.values()]

    def fetched_for(self, operand: Operand) -> list[Index]:
        return [index for index, _ in self._fetched_for(operand).values()]

    def for_copies(self, operand: Operand) -> Integers:
        """A scope in which what is fetched ahead is at hand."""
        own = self._fetched_for(operand).items()
        return self.in_tile().with_data({x: (Text(f"{index.name}_of(key)"), bounds) for x, (index, bounds) in own})

    def _fetched_for(self, operand: Operand) -> dict[Datum, tuple[Index, Bounds]]:
        own = [] if operand is self.variant.query else fetched_ahead(self.variant.problem, operand.access)
        return {datum: self._fetched[datum] for datum in own}

    def strides(self, operand: Operand) -> list[str]:
        """Across its vectors and along them, if it moves evenly both ways."""
        found = [operand.access.offset.stride(f"@{role}") for role in operand.roles]
        even = [self.text(each) for each in found if each is not None and self._scope.are_sizes(each.names)]
        return even if len(even) == len(found) else []

    @staticmethod
    def uncut(access: Access) -> Access:
        return replace(access, is_cut=False)

    def at_edge(self, access: Access) -> Access:
        """One along the keys. cp.async can leave out a vector's last elements, but not its first."""
        is_narrow = self.variant.problem.has_start or access.width * access.dtype.bytes < 4
        return replace(access, width=1, is_cut=False) if is_narrow else replace(access, is_cut=True)

    @staticmethod
    def converter(operand: Operand) -> str:
        """The last argument of its fragments' `load`, if they take one."""
        if not operand.layout.is_converted:
            return ""
        halves = f"{use('as_halves')}<Byte::{operand.access.dtype.name}>(pair)"
        word = f"{use('as_bfloats')}({halves})" if operand.layout.wanted is BF16 else halves
        return f", [](uint32_t pair) {{ return {word}; }}"


code_for.register(PortableVariant, PortableCode)
