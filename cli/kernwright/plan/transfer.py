"""Plans each tensor's side of a transfer: where its elements lie, and how many move in one access."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from kernwright.ir.c_names import unused
from kernwright.ir.dtypes import DType
from kernwright.ir.expr import Expr, Read, reads
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import DATA, ONE, ZERO, Monomial, Poly, product
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.edges import mask
from kernwright.plan.gathers import Table, is_row, loaded, tables
from kernwright.plan.guards import Assumptions
from kernwright.plan.tiling import Group, flatten
from kernwright.plan.work import Work

LINE_BYTES = 128
LEAST_COPY_BYTES = 4  # Of a cp.async.


@dataclass(frozen=True)
class Access:
    """One subscripted tensor, moved in vectors along one group."""

    element: Read
    name: str  # Unique in its step; the generated code's variables start with it.
    offset: Poly  # In terms of positions along the groups, as is `mask`.
    mask: tuple[Poly, ...]  # Where any of these is negative, a read gives zero bits.
    width: int  # Elements that are contiguous and aligned.
    is_cut: bool  # Whether the group may end inside such an access.
    is_uniform: bool  # Whether a whole vector is one element, repeated.
    is_shifted: bool = False  # Whether a vector may start anywhere, and is made from the accesses that cover it.

    @property
    def dtype(self) -> DType:
        return self.element.dtype

    @property
    def is_paired(self) -> bool:
        """For a dense tensor: whether an access with an element at an even offset has the next one too."""
        return self.width > 1 or self.element.tensor.span == ONE

    def varies_with(self, group: Group) -> bool:
        return any(group.symbol in value.names for value in (self.offset, *self.mask))

    def __str__(self) -> str:
        how = (
            "one element for each vector"
            if self.is_uniform
            else f"accesses of up to {self.element.tensor.bytes_of(self.width)} bytes"
        )
        return f"{self.element.tensor.name}: {how}{', in rows that data choose' * bool(self.element.data)}"


@dataclass(frozen=True)
class Epilogue:
    """Elementwise work on vectors of neighbouring elements: load operands, compute, store."""

    vec_size: int
    loads: tuple[Access, ...]
    stores: tuple[tuple[Access, Expr], ...]
    tables: tuple[Table, ...] = ()

    def with_tables(self, block_elements: int) -> "Epilogue":
        """For a kernel that has `tables` of `tiles/epilogue.j2`."""
        return replace(self, tables=tables(self.gathered(), block_elements))

    def gathered(self, others: Iterable[Access] = ()) -> list[Read]:
        """The reads that are gathered by element, and so are not among `loads` or the kernel's `others`."""
        rows = reads(*(each.element for each in (*self.loads, *others)))
        nodes = reads(*(value for _, value in self.stores), into_reductions=False)
        return [node for node in nodes if node.data and node not in rows]

    def gathering(self, others: Iterable[Access]) -> list[str]:
        """How those are read, in words."""
        tensors, shared = dict.fromkeys(node.tensor for node in self.gathered(others)), [t.tensor for t in self.tables]
        places = {each.name: ", from a copy in shared memory" * (each in shared) for each in tensors}
        return [f"{name}: gathered an element at a time{place}" for name, place in places.items()]

    @property
    def table_bytes(self) -> int:
        return sum(table.bytes for table in self.tables)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.loads + tuple(access for access, _ in self.stores)


def stage_bytes(staged: Iterable[Access], elements: int) -> int:
    """A stage with a tile of each access. Every tile starts a new line of shared memory."""
    return sum(-(-elements * access.dtype.bytes // LINE_BYTES) * LINE_BYTES for access in staged)


class Transfers:
    """Plans the accesses of one variant, asking `assumptions` for the alignment that they rely on."""

    def __init__(
        self, work: Work, kernel: Kernel, groups: Iterable[Group], assumptions: Assumptions,
        names: set[str] | None = None,
    ) -> None:  # fmt: skip
        self._work = work
        self._ranges = work.ranges(kernel)
        self._groups = tuple(groups)
        self._indices = frozenset([DATA, *(axis.name for axis in work.all_axes)])
        self._assumptions = assumptions
        self._names = set() if names is None else names  # Those of the launch's accesses so far.

    def width(self, element: Read, along: Group, most: int = VECTOR_BYTES) -> int:
        """The most elements at once that `access` would give, assuming nothing yet."""
        stride, multiples = self._innermost(element, along)
        width = min(most, element.tensor.widest) if stride == ONE else 1
        return self._assumptions.widest(element.tensor, width, multiples)

    def access(self, element: Read, along: Group, vec_size: int, prefer_uncut: bool = False) -> Access:
        """The access to `element` in vectors of `vec_size` positions, each starting at a multiple of that.

        With `prefer_uncut`, the group's extent too is assumed to be a multiple of the width, if it may be.
        """
        width = self.width(element, along, vec_size)
        stride, multiples = self._innermost(element, along)
        if prefer_uncut and self._assumptions.can_grant(element.tensor, width, [along.extent]):
            multiples.append(along.extent)
        self._assumptions.grant(element.tensor, width, multiples)
        is_uniform = stride == ZERO and all(self._assumptions.proves(value, vec_size) for value in multiples)
        return self.unaligned(
            element,
            width,
            is_cut=not self._assumptions.proves(along.extent, width),
            is_uniform=is_uniform and vec_size > 1,
        )

    def unaligned(self, element: Read, width: int, is_cut: bool = False, is_uniform: bool = False) -> Access:
        """An access of this width that asks for no alignment."""
        stem = element.tensor.name.lstrip("_")
        name = unused(stem if stem.isidentifier() else f"tensor{stem}", self._names)
        self._names.add(name)
        offset = flatten(element.offset, self._groups)
        margins = tuple(flatten(margin, self._groups) for margin in mask(element, self._ranges))
        return Access(element, name, offset, margins, width, is_cut, is_uniform)

    def cut(self, access: Access, element: Read) -> Access:
        """The same, for a view of its tensor with a mask that may end inside an access."""
        margins = tuple(flatten(margin, self._groups) for margin in mask(element, self._ranges))
        return replace(access, element=element, mask=margins, is_cut=True)

    def natural_vec_size(self, along: Group) -> int:
        """The vector that makes neighbouring threads' stores meet: one access of the widest output."""
        elements = [store.element for store in self._work.stores]
        most = min(element.tensor.widest for element in elements)
        return max(self.width(element, along, most) for element in elements)

    def epilogue(self, along: Group, vec_size: int, elsewhere: Iterable[Read] = ()) -> Epilogue:
        """The step's elementwise part. Reads in `elsewhere` are the family's own business."""
        skipped = set(elsewhere)
        stores = tuple((self.access(element, along, vec_size), value) for element, value in self._work.stores)
        nodes = loaded(self._work.values, lambda node: node in skipped or is_row(node, along.axes))
        loads = [self.access(node, along, vec_size) for node in nodes if node not in skipped]
        return Epilogue(vec_size, tuple(loads), stores)

    def _innermost(self, element: Read, along: Group) -> tuple[Poly | None, list[Poly]]:
        """The stride of the group's innermost run of axes, and what must be a multiple of an access's width."""
        offset = element.offset
        if not along.axes or along.is_sorted:
            return None, []
        margins, run = mask(element, self._ranges), list(along.runs(offset, self._indices)[-1])
        while len(run) > 1 and any(axis.name in margin.names for axis in run for margin in margins):
            run.pop(0)
        # A mask may change along the innermost axis, if only from one access to the next.
        steps = {margin: margin.stride(run[-1].name) for margin in margins if run[-1].name in margin.names}
        if any(step not in (ONE, -ONE) for step in steps.values()):
            return None, []
        stride = offset.stride(run[-1].name)
        multiples = [product(axis.extent for axis in run)] if len(run) < len(along.axes) else []
        for margin, step in steps.items():
            multiples += coefficients(margin.substitute({run[-1].name: ZERO}) + int(step != ONE), self._indices)
        if stride == ONE:
            multiples += coefficients(offset.substitute({axis.name: ZERO for axis in run}), self._indices)
        return stride, multiples


def coefficients(offset: Poly, indices: Collection[str]) -> list[Poly]:
    """What multiplies each function of the indices in `offset`, and the part that has no index."""
    found: dict[Monomial, Poly] = defaultdict(lambda: ZERO)
    for monomial, coefficient in offset.terms:
        moving = tuple(f for f in monomial if not Poly.of(f).names.isdisjoint(indices))
        found[moving] += Poly.from_terms([(tuple(f for f in monomial if f not in moving), coefficient)])
    return list(found.values())
