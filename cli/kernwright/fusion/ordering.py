"""Puts a kernel's steps in order, and names the buffers between them.

After inlining, every value is written in terms of the inputs as they were at launch. The steps
that fill buffers therefore come first, and tensors updated in place are written last.
"""

from collections.abc import Collection
from dataclasses import replace

from kernwright.fusion.aliases import safe_steps
from kernwright.fusion.pairing import paired
from kernwright.ir.c_names import unused
from kernwright.ir.expr import (
    Axis,
    Expr,
    Read,
    bare,
    read,
    reads,
)
from kernwright.ir.kernel import Kernel
from kernwright.ir.tensor import Tensor, temporary
from kernwright.place import Place
from kernwright.plan.work import Store, Work, free_axes
from kernwright.plan.workspace import Buffer


class Ordering:
    """For a phase that must leave `results` in memory. `done` and `placed` are other phases' steps and buffers."""

    def __init__(self, kernel: Kernel, results: Collection[Tensor], done: list[Work], placed: list[Buffer]) -> None:
        self._kernel = kernel
        self._results = set(results)
        self._done = done
        self._names = kernel.parameter_names | {each.tensor.name for each in placed}
        self.early: list[Work] = []  # The steps whose results later ones read.
        self.buffers: list[Buffer] = []

    def is_vacant(self, tensor: Tensor) -> bool:
        """Whether it is a result whose memory holds nothing yet."""
        is_written = any(element.tensor.name == tensor.name for work in self._done for element, _ in work.stores)
        return tensor in self._results and not (tensor.is_input or is_written)

    def steps(self, late: list[Work], pairs: bool) -> list[Work]:
        """All that are needed, of the early ones and of these, which make the outputs."""
        if pairs:
            every = paired(self.early + late, self._kernel, {buffer.tensor for buffer in self.buffers})
            self.early, late = every[: len(self.early)], every[len(self.early) :]
        return self._needed(self._order(late))

    def keep(
        self, name: str, axes: tuple[Axis, ...], value: Expr, reason: str, place: Place, like: Tensor | None = None
    ) -> Read:
        """Adds a step that computes `value` into a new buffer, and gives the read of that."""
        name = unused(name, self._names)
        self._names.add(name)
        tensor = temporary(name, value.dtype, tuple(axis.extent for axis in axes))
        element = read(replace(tensor, outside=like.outside) if like else tensor, bare(axes))
        self.buffers.append(Buffer(element.tensor, reason, place))
        self.early.append(Work(axes, (Store(element, value),), place))
        return element

    def _order(self, works: list[Work]) -> list[Work]:
        """Orders steps so that none overwrites what is still to be read; failing that, adds a buffer."""
        ordered = []
        while works:
            safe = safe_steps(works, self._kernel)
            work = (safe or works)[0]
            if safe:
                ordered.append(work)
                works = [other for other in works if other is not work]
                continue
            reason = "the old values of {} are still needed while the new ones are made"
            copies: dict[tuple[Axis, ...], list[Store]] = {}
            for element, value in work.stores:
                axes, name = free_axes(element, work.axes), element.tensor.name
                new = self.keep(f"new_{name}", axes, value, reason.format(name), work.place)
                copies.setdefault(axes, []).append(Store(self._with_data_kept(element, work), new))
            works = [*works[1:], *(Work(axes, tuple(stores), work.place) for axes, stores in copies.items())]
        return ordered

    def _with_data_kept(self, element: Read, work: Work) -> Read:
        """For a scatter that may overwrite what says where it goes."""

        def kept(value: Expr) -> Expr:
            if all(node.tensor.is_input and not node.tensor.is_output for node in reads(value)):
                return value
            reason = f"{element.tensor.name} is scattered to where old values say"
            return self.keep("index", free_axes(value, work.axes), value, reason, work.place)

        found = element.with_operands(tuple(map(kept, element.operands)))
        assert isinstance(found, Read)
        return found

    def _needed(self, late: list[Work]) -> list[Work]:
        """All steps in order, less those whose buffer nothing reads."""
        works = late
        wanted = {node.tensor.name for work in late for node in work.all_reads}
        for work in reversed(self.early):
            tensor = work.stores[0].element.tensor
            if tensor in self._results or tensor.name in wanted:
                works = [work, *works]
                wanted |= {node.tensor.name for node in work.all_reads}
        self.buffers = [buffer for buffer in self.buffers if buffer.tensor.name in wanted]
        return works
