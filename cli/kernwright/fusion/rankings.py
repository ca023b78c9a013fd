"""Joins to a ranking the later steps that stay within its rows, as a softmax over the chosen terms does.

A map that needs only the term of some rank takes the ranking in, and becomes a selection.
"""

from dataclasses import replace

from kernwright.fusion.marks import products
from kernwright.fusion.renaming import renamed
from kernwright.ir.expr import Axis, Expr, Named, Read, reads, rewrite, walk
from kernwright.ir.kernel import Kernel
from kernwright.ir.poly import Poly
from kernwright.plan.ordered import Ranking, as_ranking
from kernwright.plan.selections import as_selection
from kernwright.plan.work import Work
from kernwright.plan.workspace import Buffer

_MOST_NODES = 2000
_MOST_REDUCTIONS = 12


def with_rankings_joined(works: list[Work], buffers: list[Buffer], kernel: Kernel) -> tuple[list[Work], list[Buffer]]:
    """The same steps, but fewer; and without the buffers that only joined ones read."""
    done: list[Work] = []
    may_select = not (kernel.schedules or kernel.kind or kernel.program)  # What a spec asks of the map could not hold.
    pending, placed = list(works), {buffer.tensor.name for buffer in buffers}
    while pending:
        host = pending.pop(0)
        if (ranking := as_ranking(host)) and not as_selection(host):
            if may_select and _written(host) <= placed and (selecting := _selecting(host, pending)):
                pending, placed = selecting, placed - _written(host)
                continue
            passed: list[Work] = []
            for guest in pending:
                is_ready = _read(guest).isdisjoint(_written(*passed))
                is_harmless = _written(guest).isdisjoint(_read(host, *passed, guest) | _written(host, *passed))
                if is_ready and is_harmless and (joined := _joined(host, ranking, guest)):
                    host = joined
                else:
                    passed.append(guest)
            pending, idle = passed, placed - _read(*passed)
            placed -= idle & _written(host)
            host = replace(host, stores=tuple(each for each in host.stores if each.element.tensor.name not in idle))
        done.append(host)
    return done, [buffer for buffer in buffers if buffer.tensor.name in placed]


def _selecting(host: Work, later: list[Work]) -> list[Work] | None:
    """The later steps, if just one needs the ranking, and can select for itself the terms that it looks up."""
    guests = [work for work in later if not _written(host).isdisjoint(_read(work))]
    if len(guests) != 1 or not as_selection(joined := _inlined(host, guests[0])):
        return None
    is_whole = _written(host).isdisjoint(_read(joined))
    return [joined if work is guests[0] else work for work in later] if is_whole else None


def _read(*works: Work) -> set[str]:
    return {node.tensor.name for work in works for node in work.all_reads}


def _written(*works: Work) -> set[str]:
    return {element.tensor.name for work in works for element, _ in work.stores}


def _joined(host: Work, ranking: Ranking, guest: Work) -> Work | None:
    made = {store.element.tensor.name: store for store in host.stores}
    needed = [node for node in reads(*guest.values) if node.tensor.name in made]
    if (
        not needed
        or guest.scatters
        or products(*guest.values)
        or any(node.tensor.outside is not None for node in needed)
    ):
        return None
    indices = _matched(ranking, guest, [(made[node.tensor.name].element, node) for node in needed])
    if indices is None or not all(_is_bare(element, guest.axes) for element, _ in guest.stores):
        return None

    moved = guest.reindexed(host.axes, lambda subscript: subscript.substitute(indices))
    joined = replace(host, stores=host.stores + _inlined(host, moved).stores)
    is_small = len(joined.reductions) <= _MOST_REDUCTIONS and sum(1 for _ in walk(*joined.values)) <= _MOST_NODES
    return joined if is_small and as_ranking(joined) == ranking else None


def _inlined(host: Work, guest: Work) -> Work:
    """The guest, with the host's values in place of reads of what that stores."""
    made = {store.element.tensor.name: store for store in host.stores}

    def inlined(node: Expr) -> Expr:
        if not isinstance(node, Read) or node.tensor.name not in made:
            return node
        element, value = made[node.tensor.name]
        at = {own.name: subscript for own, subscript in zip(element.subscripts, node.subscripts, strict=True)}
        value = renamed(value, host.axes, tuple(at.get(axis.name, Poly.of(0)) for axis in host.axes))
        return Named(value.dtype, value, node.tensor.name)

    return guest.with_values(lambda value: rewrite(value, inlined))


def _is_bare(element: Read, axes: tuple[Axis, ...]) -> bool:
    """Whether it sets the whole of its tensor, with an index or a zero on each axis."""
    extents = {Poly.of(0): Poly.of(1), **{Poly.of(name): extent for name, extent in axes}}
    return all(
        extents.get(each) == extent for each, extent in zip(element.subscripts, element.tensor.shape, strict=True)
    )


def _matched(ranking: Ranking, guest: Work, pairs: list[tuple[Read, Read]]) -> dict[str, Poly] | None:
    """The host's index for each of the guest's. Each pair is what the host writes, and a read of that tensor."""
    rows, own, found = dict(ranking.results), dict(guest.axes), dict[str, str]()
    for element, node in pairs:
        for written, subscript in zip(element.subscripts, node.subscripts, strict=True):
            if not written.names.isdisjoint(rows):
                if not (written.name and subscript.name in own and own[subscript.name] == rows[written.name]):
                    return None
                if found.setdefault(subscript.name, written.name) != written.name:
                    return None
    rest = [axis for axis in guest.axes if axis.name not in found]
    if sorted(found.values()) != sorted(rows) or [n for _, n in rest] not in ([], [n for _, n in ranking.ranks]):
        return None
    found |= {axis.name: rank.name for axis, rank in zip(rest, ranking.ranks, strict=False)}
    return {name: Poly.of(new) for name, new in found.items()}
