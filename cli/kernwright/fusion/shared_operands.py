"""Makes one step of products that share an operand and differ in width, as the projections q, k and v do."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

from kernwright.fusion.added_products import addition
from kernwright.ir.c_names import unused
from kernwright.ir.expr import Axis, Expr, Reduce, reductions, rewrite
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.products import factors
from kernwright.ir.regions import Regions
from kernwright.ir.scales import scales
from kernwright.ir.substitution import substituted
from kernwright.plan.computed import is_computed, stand_in
from kernwright.plan.reductions import goes_to_gemm
from kernwright.plan.routing import route_of
from kernwright.plan.work import JointWork, Store, Work, by_stride, free_axes, is_k_major

_MOST_PARTS = 8  # Each has an epilogue to compile.


class _Part(NamedTuple):
    work: Work
    shared: tuple[Axis, ...]  # Those of the shared operand, K's too, as they lie in memory.


def with_shared_operands(works: list[Work], kernel: Kernel) -> list[Work]:
    """The same steps in order. Each has moved up into the first that it can share a launch with."""
    offers = {id(work): _offers(work, kernel) for work in works}
    done, pending = [], list(works)
    while pending:
        first = pending.pop(0)
        for key, parts in offers[id(first)].items():
            passed = [first]
            members = []
            for work in pending:
                own = offers[id(work)].get(key, [])
                is_free = own and not any(_depends(work, other, kernel) for other in passed)
                if is_free and len(parts + own) <= _MOST_PARTS and _levelled(parts + own):
                    parts = parts + own
                    members.append(work)
                passed.append(work)
            if members:
                first = _joined(_levelled(parts), kernel)
                pending = [work for work in pending if all(work is not each for each in members)]
                break
        done.append(first)
    return done


def _offers(work: Work, kernel: Kernel) -> dict[Hashable, list[_Part]]:
    """The step as parts, by what another's must have in common with them; once for each operand that all share."""
    nodes = work.reductions
    if not nodes or not all(goes_to_gemm(node, work.axes, kernel) for node in nodes) or addition(work.values):
        return {}
    if any(axis.extent == ZERO for axis in work.axes) or any(map(route_of, nodes)):
        return {}
    pieces = _pieces(work)
    # Only a step of its own loads a whole tensor for the epilogue behind its main loop.
    if any(map(work.spans, work.elementwise_reads)) or any(_depends(*two, kernel) for two in combinations(pieces, 2)):
        return {}
    found, sizes = {}, kernel.typical_sizes[-1]
    for shared in (each for each in factors(nodes[0]) if all(each in factors(node) for node in nodes)):
        axes = free_axes(shared, work.axes + nodes[0].axes)
        axes = by_stride(axes, stand_in(shared, nodes[0], work.axes, sizes), sizes)
        if len(keys := {_key(node, shared, axes, work, kernel) for node in nodes}) == 1 and None not in keys:
            found[keys.pop()] = [_Part(piece, axes) for piece in pieces]
    return found


def _key(node: Reduce, shared: Expr, axes: tuple[Axis, ...], work: Work, kernel: Kernel) -> Hashable:
    sizes = kernel.typical_sizes[-1]
    other = stand_in(next((each for each in factors(node) if each is not shared), shared), node, work.axes, sizes)
    own = [axis for axis in work.axes if axis not in axes]
    if not own or free_axes(other, (*own,)) != (*own,) or not set(node.axes) <= set(axes) or other.data:
        return None
    element = substituted(shared, {axis.name: Poly.of(f"@{number}") for number, axis in enumerate(axes)})
    roles = tuple((axis.extent, axis in node.axes, bool(free_axes(other, (axis,)))) for axis in axes)
    layout = is_k_major(other, node, work.axes, sizes), is_computed(other), work.axes[-1] in own
    return element, roles, node.dtype, other.dtype, layout, len(scales(node))


def _pieces(work: Work) -> list[Work]:
    """Its stores, apart wherever they have no product in common."""
    found: list[list[Store]] = []
    for store in work.stores:
        own = set(reductions(store.value))
        if not own:
            return [work]
        near = [stores for stores in found if own.intersection(reductions(*(each.value for each in stores)))]
        found = [stores for stores in found if stores not in near] + [[each for x in near for each in x] + [store]]
    return [replace(work, stores=(*stores,)) for stores in found]


def _depends(work: Work, other: Work, kernel: Kernel) -> bool:
    """Whether their order matters."""
    for reader, writer in ((work, other), (other, work)):
        if {node.tensor.name for node in reader.all_reads} & {each.element.tensor.name for each in writer.stores}:
            return True
    for (a, _), (b, _) in product(work.stores, other.stores):
        if a.tensor.name == b.tensor.name:
            regions = Regions(a.tensor, kernel)
            if not regions.are_disjoint(regions.written(a, work.axes), regions.written(b, other.axes)):
                return True
    return False


def _levelled(parts: list[_Part]) -> list[_Part]:
    """With as many products in each, for one main loop; or else none. Beside pairs, a product becomes its halves."""
    most = max(len(part.work.reductions) for part in parts)
    found = [part if len(part.work.reductions) == most else next(_halvings(part), part) for part in parts]
    return found if all(len(part.work.reductions) == most for part in found) else []


def _halvings(part: _Part) -> Iterator[_Part]:
    work = part.work
    for axis in (each for each in work.axes if each not in part.shared):
        half, is_odd = divmod(axis.extent.constant or 1, 2)
        if half > 1 and not is_odd:
            axes = tuple(Axis(axis.name, Poly.of(half)) if each == axis else each for each in work.axes)
            upper = _with_indices(work, {axis.name: Poly.of(axis.name) + half})
            yield part._replace(work=replace(work, axes=axes, stores=work.stores + upper.stores))


def _with_indices(work: Work, values: dict[str, Poly]) -> Work:
    return work.reindexed(work.axes, lambda subscript: subscript.substitute(values))


def _joined(parts: list[_Part], kernel: Kernel) -> JointWork:
    """The parts take the first one's names for the indices that they share, and distinct ones for their own."""
    first = parts[0]
    taken, works = {*kernel.size_bounds, *(axis.name for axis in first.shared)}, []
    for work, shared in parts:
        new = dict(zip(shared, first.shared, strict=True))
        for axis in (each for each in work.axes if each not in shared):
            new[axis] = Axis(unused(axis.name, taken), axis.extent)
            taken.add(new[axis].name)
        work = _with_indices(work, {old.name: Poly.of(axis.name) for old, axis in new.items()})
        summed = first.work.reductions[0].axes
        works.append(replace(_summed_over(work, summed), axes=tuple(new[axis] for axis in work.axes)))
    return JointWork.of(works)


def _summed_over(work: Work, axes: tuple[Axis, ...]) -> Work:
    def change(node: Expr) -> Expr:
        return node.over(axes) if isinstance(node, Reduce) else node

    return work.with_values(lambda value: rewrite(value, change, into_reductions=False))
