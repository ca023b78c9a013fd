"""Which inputs of a nest may have the very same pointer as an output, and what its kernels must do about that."""

from collections.abc import Iterable, Iterator, Mapping

from kernwright.fusion.aliases import Alias
from kernwright.ir.expr import Read
from kernwright.ir.loops import Assignment, Nested
from kernwright.ir.polyhedra import Facts
from kernwright.ir.tensor import Tensor
from kernwright.kernels.loops.dependences import Dependences


class Aliases:
    """`pairs` are those where every read of the input is in the first write of that very element of the output.

    The dependences on the output then keep the read in order too.
    """

    def __init__(
        self, inputs: Iterable[Tensor], statements: Mapping[str, Nested], dependences: Dependences, known: Facts
    ) -> None:
        self._statements = statements
        self.pairs: list[Alias] = []
        self.overwritten: list[Alias] = []  # A compiler that takes these to differ could read after a later write.
        for source in inputs:
            readers = list(self._touches(statements, source))
            if not readers or not all(_is_at_target(*each, known) for each in readers):
                continue
            output, *others = {statement.action.stores[0][0].tensor for statement, _ in readers}
            if not others and output.is_output and output.bits == source.bits >= 8:
                overwriting = dependences.overwriting(output)
                if overwriting.isdisjoint(statement.name for statement, _ in readers):
                    self.pairs.append((source, output))
                    self.overwritten += [(source, output)] * bool(overwriting)

    def exposed(self, launch: Iterable[str]) -> set[Tensor]:
        """The inputs that a launch must not stage, as a tile could cover elements that it is writing meanwhile."""

        def is_exposed(output: Tensor) -> bool:
            writes = list(self._touches(launch, output, is_write=True))
            skewed = (len(each.names & {*own.indices}) > 1 for own, element in writes for each in element.subscripts)
            return len(writes) > 1 or any(skewed)

        return {source for source, output in self.pairs if is_exposed(output)}

    def _touches(self, names: Iterable[str], tensor: Tensor, is_write: bool = False) -> Iterator[tuple[Nested, Read]]:
        for statement in map(self._statements.__getitem__, names):
            own = (each for each in statement.touches if each.element.tensor == tensor and each.is_write == is_write)
            yield from ((statement, each.element) for each in own)


def _is_at_target(statement: Nested, element: Read, known: Facts) -> bool:
    if not isinstance(statement.action, Assignment) or element.offset != statement.action.stores[0][0].offset:
        return False
    facts, tensor = known.plus(statement.conditions), element.tensor
    margins = (margin for at, n in zip(element.subscripts, tensor.shape, strict=True) for margin in (at, n - 1 - at))
    return tensor.outside is None or all(map(facts.imply, margins))
