"""How a reduction's operands move: the length of a vector, and each pass's accesses."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from kernwright.ir.expr import Expr, Read
from kernwright.ir.poly import ONE
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.kernels.reduce.shapes import Job, Shape
from kernwright.kernels.reduce.variant import Pass, joined_by_rescaling
from kernwright.plan.edges import mask
from kernwright.plan.gathers import is_row, loaded
from kernwright.plan.passes import Passes, largest_read
from kernwright.plan.request import Request, power_of_two_above
from kernwright.plan.tiling import Group, Tiling, flatten
from kernwright.plan.transfer import LEAST_COPY_BYTES, Access, Epilogue, Transfers
from kernwright.plan.work import Work, by_stride, free_axes
from kernwright.tiles.pins import for_choosing_vectors
from kernwright.tiles.rates import bytes_in_flight

_LEAST_PEELED_VECTORS = 4  # In a shorter row, the two ends would be most of the work;
_LEAST_SHIFTED_VECTORS = 16  # and likewise where they are loaded a vector at a time.
_LEAST_SHIFTED_GAIN = 4  # Two accesses and a shift are worth while in place of so many.


class Operands:
    """Of those that vary by term, the `streamed` ones differ from result to result, and the `shared` ones do not."""

    def __init__(self, request: Request, reduction: Passes) -> None:
        self._request, self.reduction = request, reduction
        work, typical = reduction.work, request.assumptions.typical
        self.along_terms = reduction.lies_along_terms(typical)
        largest = largest_read(work.reductions, work.all_axes, typical)
        results = by_stride(reduction.results, largest, typical) if largest else reduction.results
        self.results, self.terms = Group("result", results), Group("term", reduction.terms)
        self.batch = Group("batch", ())  # Results of which a block has only one value.
        self.covered: list[Read] = []  # Columns that are loaded by the aligned vectors that cover a tile.
        self._along = self.terms if self.along_terms else self.results
        self._transfers = Transfers(work, request.kernel, [self.results, self.terms], request.assumptions)

        nodes = [node for node in self._loaded(work.values, into_reductions=True) if reduction.varies_by_term(node)]
        self.streamed = [node for node in nodes if free_axes(node, reduction.results)] or nodes
        self.shared = [node for node in nodes if node not in self.streamed]
        stored = [element for element, _ in reduction.term_stores]
        self.large = large = [node for node in self.streamed + stored if not self.is_uniform(node)]
        self.vec_size = self._choose_vec_size(large)
        self.skewed: list[Read] = []  # Rows that start anywhere, and all alike.
        self._shuffled: list[Read] = []  # Outputs whose rows start otherwise than those.
        self._peel([node for node in self.streamed if node in large], [node for node in stored if node in large])
        self.term_vec_size, self.result_vec_size = (self.vec_size, 1) if self.along_terms else (1, self.vec_size)
        self.job = Job(
            along_terms=self.along_terms,
            end_terms=self._end_terms(),
            vec_size=self.vec_size,
            group_threads=max(reduction.group_size // self.vec_size, 1),
            result_vectors=-(-request.typical(self.results.extent) // self.result_vec_size),
            term_vectors=-(-(request.typical(self.terms.extent) - self._spare_terms) // self.term_vec_size),
            streamed_bytes=self.vector_bytes(self.streamed),
            shared_bytes=self.vector_bytes(self.shared),
            reductions=len(reduction.row_reductions),
            partial_bytes=sum(max(self.result_vec_size * node.dtype.bytes, 8) for node in reduction.row_reductions),
            carried_bytes=self.vec_size * reduction.carried_bytes,
            passes=reduction.count,
            sms=request.target.sms,
            bytes_in_flight=bytes_in_flight(request),
        )

    def _choose_vec_size(self, large: list[Read]) -> int:
        """The widest access of any large tensor, unless that is many accesses of another."""
        most = 4 * min((node.tensor.widest for node in large), default=4)
        most = min(most, power_of_two_above(self._request.typical(self._along.extent)))
        transfers = for_choosing_vectors(self._request, self.reduction.work, [self.results, self.terms])
        widest = max((transfers.width(node, self._along, most) for node in large), default=1)
        group = self.reduction.group_size  # A vector lies in one, and one lies in a warp.
        return min(max(widest, group // WARP), group) if group > 1 else widest

    def _peel(self, loaded: list[Read], stored: list[Read]) -> None:
        """Walks rows that start anywhere from a boundary of one operand, if that makes the vectors longer."""
        request, large = self._request, loaded + stored
        if not (self.along_terms and large and len(self.terms.axes) == 1 and self.results.axes):
            return
        in_place = (node for node in loaded if any(node.offset == each.offset for each in stored))
        leader, sizes = next(in_place, large[0]), [node.dtype.bytes for node in large]
        vec_size = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes))
        if vec_size <= self.vec_size or request.typical(self.terms.extent) < _LEAST_PEELED_VECTORS * vec_size:
            return
        alike = [node for node in large if node.offset == leader.offset]
        shuffled = [node for node in stored if all(node.offset != each.offset for each in (leader, *loaded))]
        are_granted = all(request.assumptions.can_grant(n.tensor, min(vec_size, n.tensor.widest), []) for n in alike)
        are_wide = all(vec_size * node.dtype.bytes >= LEAST_COPY_BYTES for node in shuffled)
        are_others_shifted = all(self._can_shift(node) for node in large if node not in alike + shuffled)
        if are_granted and are_wide and are_others_shifted and all(map(self._is_run, alike + shuffled)):
            self.vec_size, self.skewed, self._shuffled = vec_size, alike, shuffled

    def _end_terms(self) -> int:
        """A row's two ends make up what whole vectors leave over, and perhaps one vector."""
        length = self.terms.extent.constant
        left = self._spare_terms if length is None else length % self.vec_size
        return min(left + self.vec_size, 2 * self._spare_terms)

    def _is_run(self, node: Read) -> bool:
        """Whether a row's terms are neighbours in memory, and exist all or none."""
        index, margins = self.terms.axes[0].name, mask(node, self.reduction.work.ranges(self._request.kernel))
        is_even = all(index not in each.names for each in (*margins, *(datum.value for datum in node.data)))
        return is_even and node.offset.stride(index) == ONE and not node.tensor.is_packed

    def _can_shift(self, node: Read) -> bool:
        """Whether a long row can be loaded by the aligned accesses that cover each vector. No output may lie on it."""
        request, work, terms = self._request, self.reduction.work, self.terms
        if not (self.along_terms and len(terms.axes) == 1 and node.offset.stride(terms.axes[0].name) == ONE):
            return False
        is_plain = not (node.data or node.tensor.is_packed or mask(node, work.ranges(request.kernel)))
        is_apart = not node.tensor.is_output and all(element.offset != node.offset for element, _ in work.stores)
        is_long = request.typical(terms.extent) >= _LEAST_SHIFTED_VECTORS * node.tensor.widest
        return is_plain and is_apart and is_long

    def _loaded(self, values: Iterable[Expr], into_reductions: bool = False) -> list[Read]:
        """Of the gathered reads, only the rows among the terms are operands."""

        def is_loaded(node: Read) -> bool:
            return is_row(node, self._along.axes) and self.reduction.varies_by_term(node)

        return loaded(values, is_loaded, into_reductions)

    def is_uniform(self, node: Read) -> bool:
        return not free_axes(node, self._along.axes[-1:])

    def vector_bytes(self, nodes: Iterable[Read]) -> int:
        return sum(node.dtype.bytes * (1 if self.is_uniform(node) else self.vec_size) for node in nodes)

    def _copies_well(self, node: Read) -> bool:
        """Whether cp.async takes a vector whole, or in its widest pieces."""
        width = self._transfers.width(node, self._along, self.vec_size)
        width = min(self.vec_size, node.tensor.widest) if node in self.skewed else 1 if self.skewed else width
        is_whole = width == self.vec_size or width * node.dtype.bytes == VECTOR_BYTES
        is_copied = self.is_uniform(node) or (is_whole and self.vec_size * node.dtype.bytes >= LEAST_COPY_BYTES)
        return is_copied and not node.tensor.is_packed

    @property
    def can_stage(self) -> bool:
        return bool(self.streamed) and all(map(self._copies_well, self.streamed))

    @property
    def can_hold_in_shared_memory(self) -> bool:
        return self.can_stage or bool(self.skewed)

    def reducing_passes(self, is_held: bool) -> list[Pass]:
        """Without their accesses."""
        passes = [Pass((), tuple(level)) for level in self.reduction.levels]
        if not is_held and len(passes) > 1 and (joined := joined_by_rescaling(*passes[:2])):
            passes[:2] = [joined]
        return passes

    @property
    def streamed_passes(self) -> int:
        """How often terms that do not fit on chip are read."""
        return self.reduction.count - len(self.reduction.levels) + len(self.reducing_passes(is_held=False))

    def tile_terms(self, shape: Shape) -> int:
        return shape.row_vectors * self.term_vec_size

    @property
    def _spare_terms(self) -> int:
        """A peeled row may have so many more terms than its vectors hold."""
        return (self.vec_size - 1) * bool(self.skewed)

    def held_terms(self, shape: Shape) -> int:
        """The most in a row that one iteration takes whole."""
        return self.tile_terms(shape) + self._spare_terms

    def most_terms(self, shape: Shape) -> int:
        """In a row that is held."""
        return int(min(self.held_terms(shape), self.terms.extent.bounds(self._request.kernel.size_bounds)[1]))

    def resident_bytes(self, shape: Shape) -> int:
        """For a copy of each shared operand, as `SharedRow` pads it; or 0, unless each is one aligned run of terms."""
        ranges, term = self.reduction.work.ranges(self._request.kernel), self.terms.symbol
        are_runs = self.along_terms and all(
            flatten(node.offset, [self.terms]).stride(term) == ONE
            and self._transfers.width(node, self.terms) * node.dtype.bytes == VECTOR_BYTES
            and not (node.data or node.tensor.is_packed or node.tensor.is_output or mask(node, ranges))
            for node in self.shared
        )
        sizes = (self.most_terms(shape) * node.dtype.bytes for node in self.shared if are_runs)
        return sum(size + -size % VECTOR_BYTES + VECTOR_BYTES for size in sizes)

    def tile_results(self, shape: Shape) -> int:
        return shape.rows * self.result_vec_size

    def accesses(
        self, work: Work, tiling: Tiling, staged: list[Read], resident: Collection[Read], is_held: bool, is_cut: bool
    ) -> tuple[dict[Read, Access], tuple[Pass, ...], Epilogue]:
        """Those of each operand that varies by term; the passes; and what is left.

        `work` says what is stored. With `is_cut`, the terms may end inside a vector of results.
        """
        request, reduction = self._request, self.reduction
        transfers = Transfers(work, request.kernel, tiling.groups, request.assumptions)

        def by_term(node: Read) -> Access:
            width = min(self.vec_size, node.tensor.widest)
            if node in resident:
                return transfers.access(node, self.terms, node.tensor.widest)
            if node in self.skewed + self.covered:
                request.assumptions.grant(node.tensor, width, [])
                return transfers.unaligned(node, width)
            if node in self._shuffled:
                return replace(transfers.unaligned(node, width), is_shifted=True)
            is_narrow = self.skewed or transfers.width(node, self._along, width) <= width // _LEAST_SHIFTED_GAIN
            is_shifted = is_narrow and width >= _LEAST_SHIFTED_GAIN and node not in staged
            if is_shifted and node in self.streamed + self.shared and self._can_shift(node):
                return replace(transfers.unaligned(node, width), is_shifted=True)
            if self.skewed:
                return transfers.unaligned(node, 1)
            access = transfers.access(node, self._along, self.vec_size, prefer_uncut=is_held or not self.along_terms)
            return replace(access, is_cut=True) if is_cut and access.width > 1 else access

        def by_result(node: Read) -> Access:
            return transfers.access(node, self.results, self.result_vec_size)

        def loads(values: Iterable[Expr]) -> tuple[Access, ...]:
            return tuple(accesses[node] for node in self._loaded(values) if node in accesses)

        accesses = {node: by_term(node) for node in self.streamed + self.shared}
        passes = [
            each._replace(loads=loads(n.value for n in each.reductions)) for each in self.reducing_passes(is_held)
        ]
        if swept := [store for store in work.stores if reduction.varies_by_term(store.element)]:
            last = passes.pop() if reduction.stores_beside else Pass(())
            stores = [(by_term(element), value) for element, value in swept]
            by_group = [each for each in stores if reduction.in_group and self.is_uniform(each[0].element)]
            values = [value for _, value in swept] + [node.value for level in reduction.group_levels for node in level]
            last = last._replace(loads=tuple(dict.fromkeys(last.loads + loads(values))), group_stores=tuple(by_group))
            passes.append(last._replace(stores=tuple(each for each in stores if each not in by_group)))
        epilogue = Epilogue(
            self.result_vec_size,
            tuple(by_result(node) for node in self._loaded(work.values, into_reductions=True) if node not in accesses),
            tuple((by_result(store.element), store.value) for store in work.stores if store not in swept),
        )
        return accesses, tuple(passes), epilogue
