"""Which outputs one launch can make together."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import permutations

from kernwright.fusion.added_products import addition
from kernwright.fusion.marks import marked, products
from kernwright.fusion.renaming import renamed
from kernwright.fusion.results import MOST_PERMUTED, with_results_joined
from kernwright.ir.expr import Axis, Reduce, bare, reductions
from kernwright.ir.kernel import Kernel
from kernwright.ir.ordered import indexed
from kernwright.ir.poly import Poly
from kernwright.ir.products import factors, is_product
from kernwright.ir.scales import scales
from kernwright.ir.substitution import substituted, substituted_element
from kernwright.plan.attention import fits_attention, online
from kernwright.plan.lengths import mixes_segments
from kernwright.plan.ordered import as_ranking, as_scan
from kernwright.plan.passes import as_passes
from kernwright.plan.reductions import has_only_windows, shares_operands
from kernwright.plan.routing import route_of
from kernwright.plan.work import Store, Work, free_axes, normalise


def grouped(works: list[Work], kernel: Kernel, most_products: int, joins_maps: bool) -> list[Work]:
    """Joins outputs of one shape into one step, unless one loop cannot compute their products."""
    groups: list[Work] = []
    kept = {s.target.name for s in kernel.statements if any(shares_operands(x, s.axes) for x in reductions(s.value))}
    for work in works:
        for number, group in enumerate(groups):
            is_apart = group.adds or work.adds or _would_spoil_a_pair(group, work, kept)
            if not is_apart and (order := _matching_order(group, work)) is not None:
                (element, value), subscripts = work.stores[0], bare(order)
                indices = dict(zip(dict(work.axes), subscripts, strict=True))
                store = Store(substituted_element(element, indices), renamed(value, work.axes, subscripts))
                joined = replace(group, stores=(*group.stores, store))
                if (shared := in_one_loop(joined, most_products)) and fits_one_launch(joined, kernel):
                    groups[number] = shared
                    break
        else:
            groups.append(work)
    return with_results_joined(groups, kernel, partial(fits_one_launch, kernel=kernel), joins_maps)


def _would_spoil_a_pair(a: Work, b: Work, kept: set[str]) -> bool:
    """Whether one reads a `kept` product at two places, and could take it in only if the other's product stays out."""
    if not kept:
        return False
    counts = [Counter(x.tensor.name for x in work.elementwise_reads if x.tensor.name in kept) for work in (a, b)]
    are_paired = [2 in own.values() and not work.reductions for own, work in zip(counts, (a, b), strict=True)]
    has_others = all(are_paired) or bool(products(*a.values, *b.values))
    return any(are_paired) and has_others and not counts[0].keys() & counts[1].keys()


def fits_one_launch(work: Work, kernel: Kernel) -> bool:
    """As far as reductions other than matrix products go."""
    return not marked(*work.values) or (not products(*work.values) and _is_one_launch(work, kernel))


def _is_one_launch(work: Work, kernel: Kernel) -> bool:
    """Whether a step with no matrix product can be made in one launch, and would be no faster in several."""
    if online(*work.values):
        return fits_attention(work)
    if indexed(*work.values):
        return bool(as_scan(work) or as_ranking(work))
    if has_only_windows(work):
        return True
    if not (passes := as_passes(normalise(work, kernel), kernel)):
        return False
    if kernel.fusion.parts_segments and mixes_segments(passes, kernel):
        return False
    sizes = kernel.typical_sizes[-1]
    return len({passes.lies_along_terms(sizes, node) for node in passes.work.reductions}) == 1


def in_one_loop(work: Work, most_products: int) -> Work | None:
    """With all its products on the same indices, if one loop can compute them."""
    nodes = products(*work.values)
    if most_products > 1 and addition(work.values):  # Its statement has seen to it that one loop can.
        return work
    found = together(nodes, work.axes, most_products) if nodes else {}
    return work.replaced(found) if len(found) == len(nodes) else None


def together(nodes: list[Reduce], axes: tuple[Axis, ...], most: int) -> dict[Reduce, Reduce]:
    """The last of these reductions and those that one loop can compute with it, each on that one's indices."""
    *others, last = nodes
    found = {last: last}

    def form(node: Reduce) -> set[tuple[tuple[Axis, ...], object]]:
        return {
            (free_axes(factor, axes), (factor.dtype, bool(scales(node)), route_of(factor))) for factor in factors(node)
        }

    for node in reversed(others):
        is_alike = is_product(node) and is_product(last) and node.dtype is last.dtype and form(node) == form(last)
        if is_alike and len(found) < most and (moved := _over(node, last.axes)):
            found[node] = moved
    return found


def _over(node: Reduce, axes: tuple[Axis, ...]) -> Reduce | None:
    """The same reduction with these indices in place of its own, if they have the same extents."""
    own = axes if set(node.axes) == set(axes) else node.axes
    if [axis.extent for axis in own] != [axis.extent for axis in axes]:
        return None
    values = {old.name: Poly.of(new.name) for old, new in zip(own, axes, strict=True)}
    return node.over(axes, substituted(node.value, values))


def _matching_order(group: Work, work: Work) -> tuple[Axis, ...] | None:
    """The group's axes in an order that gives the work's shape; if some order shares its products, that one."""
    shape, shared = [axis.extent for axis in work.axes], set(products(*group.values))
    if shared and products(*work.values) and len(shape) == len(group.axes) <= MOST_PERMUTED:
        for order in (each for each in permutations(group.axes) if [axis.extent for axis in each] == shape):
            if shared.issuperset(products(renamed(work.values[0], work.axes, bare(order)))):
                return order
    return group.axes if [axis.extent for axis in group.axes] == shape else None
