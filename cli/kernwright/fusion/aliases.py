"""When a step may store over what was read: a tensor updated in place, or an input with an output's pointer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kernwright.fusion.marks import marked
from kernwright.ir.expr import Read, reads, reductions
from kernwright.ir.kernel import Kernel
from kernwright.ir.ordered import indexed
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import Scattered, Tensor
from kernwright.plan.attention import online
from kernwright.plan.ordered import as_scan
from kernwright.plan.passes import as_passes
from kernwright.plan.reductions import has_only_windows
from kernwright.plan.work import Work

Alias = tuple[Tensor, Tensor]  # An input, and the output that has its memory.

_ANYWHERE = Poly.of("@anywhere")


def safe_steps(works: list[Work], kernel: Kernel) -> list[Work]:
    """Those that may come next, led by any that would also leave each residual free to share its pointer."""

    def spoils(work: Work, aliases: Iterable[Alias]) -> bool:
        return _overwrites(work, [other for other in works if other is not work], kernel, aliases)

    safe = [work for work in works if not spoils(work, [(each.tensor, each.tensor) for each, _ in work.stores])]
    shared = _residuals(kernel) if len(safe) > 1 else []
    return sorted(safe, key=lambda work: bool(shared) and spoils(work, shared))


def harmless_aliases(kernel: Kernel, works: Sequence[Work], in_turn: bool = False) -> Iterator[Alias]:
    """Those where the input is read only at the element being written.

    If each step is a launch, `in_turn`, that still holds where fusion has copied the output's math into its readers.
    """
    found, named = _residuals(kernel) if in_turn else [], {tensor.name: tensor for tensor in kernel.tensors}
    writes = Counter(each.target.name for each in kernel.statements)
    # Where a kernel has phases, an output may be stored more than once.
    spoilt = {each.name for each in kernel.partly_written}
    spoilt |= {name for name, count in writes.items() if count > 1 and spoilt}
    for number, work in enumerate(works):
        others = reads(*work.reductions) + work.address_reads
        others += (node for other in works if other is not work for node in other.all_reads)
        for tensor in dict.fromkeys(element.tensor for element, _ in work.stores if element.tensor.name not in spoilt):
            for source, _ in _laid_under(tensor, _written(work, tensor), work.elementwise_reads, others):
                if (alias := (named[source.name], tensor)) not in found:
                    yield alias
            for source, output in found:
                if output == tensor and not _overwrites(work, works[number + 1 :], kernel, [(source, output)]):
                    yield source, output


def _residuals(kernel: Kernel) -> list[Alias]:
    """Those where, as the statements are written, only one reads the input, at the element that it writes."""
    readers = Counter(tensor for each in kernel.statements for tensor in {node.tensor for node in each.reads})
    found: list[Alias] = []
    for statement in kernel.statements:
        own = [node for node in reads(statement.value, into_reductions=False) if readers[node.tensor] == 1]
        found += _laid_under(statement.target, {statement.element.offset}, own, reads(*reductions(statement.value)))
    return found


def _written(work: Work, output: Tensor) -> set[Poly]:
    """The offsets at which one thread stores: two, where the step makes its outputs in pairs.

    Another thread may scatter to the same element, so no read is at a scatter's offset.
    """
    elements = (element for element, _ in work.stores if element.tensor.name == output.name)
    return {_ANYWHERE if isinstance(each.tensor, Scattered) else each.offset for each in elements}


def _laid_under(output: Tensor, offsets: set[Poly], own: list[Read], others: list[Read]) -> Iterator[Alias]:
    """The inputs that `others` never read, and `own` only at the same bytes as an element of an output."""
    for name, tensor in {node.tensor.name: node.tensor for node in own if output.is_output}.items():
        is_alike = tensor.is_input and not tensor.is_output and tensor.bits == output.bits >= 8
        is_at_element = all(node.offset in offsets for node in own if node.tensor.name == name)
        if is_alike and is_at_element and all(node.tensor.name != name for node in others):
            yield tensor, output


def _overwrites(writer: Work, later: Iterable[Work], kernel: Kernel, aliases: Iterable[Alias]) -> bool:
    """Whether a step would store over an input that another thread, or a later step, has yet to read."""
    others = writer.address_reads + [node for work in later for node in work.all_reads]
    is_in_passes = marked(*writer.values) and not (indexed(*writer.values) or has_only_windows(writer))
    is_in_passes = is_in_passes and not online(*writer.values)
    passes = as_passes(writer, kernel) if is_in_passes else None
    if scan := as_scan(writer):  # A thread loads a term before it stores that term's sum.
        own = reads(*writer.values, *scan.summed.values(), into_reductions=False)
    elif passes and passes.stores_terms:  # The threads that share a row store it only in their last pass.
        writer, own = passes.work, reads(*passes.work.values)
    else:
        others, own = others + reads(*writer.reductions), writer.elementwise_reads
    return any(
        node.tensor.name == source.name
        for source, output in aliases
        if (offsets := _written(writer, output))
        for node in others + [each for each in own if each.offset not in offsets]
    )
