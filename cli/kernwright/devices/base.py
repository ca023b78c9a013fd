"""The interface of a device, and the call of a generated launcher that both devices share."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kernwright.devices.launcher import Launcher
from kernwright.errors import KernwrightError
from kernwright.ir.kernel import Kernel
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Scalar, Sizes
from kernwright.plan.steps import Module
from kernwright.ptx.memory import Array
from kernwright.toolchain.compiling import Compiled

Arguments = Mapping[str, int | float]  # An address for each tensor, and a value for each scalar and size.


class Blocks(NamedTuple):
    """Some of the blocks of a launch."""

    total: int
    chosen: Sequence[int]


Sample = Sequence[Blocks]  # One for each launch in turn; or none at all, to run everything.


class LaunchError(KernwrightError):
    """A launcher refused its arguments, or its kernels did wrong."""


class CannotRunError(KernwrightError):
    """The device cannot run this, which says nothing about the kernel."""

    status = 3


class Buffer(ABC):
    address: int

    @abstractmethod
    def gather(self, elements: Array, element_bytes: int) -> Array:
        """The elements with these numbers, as unsigned integers."""

    @abstractmethod
    def changed(self, element_bytes: int) -> Array | None:
        """The numbers of the elements that differ from the initial pattern, or None if too costly to tell."""

    def write(self, offset: int, values: Array) -> None:
        """From that byte on. Only a device that `samples` is asked to."""
        raise NotImplementedError

    def allow_collisions(self, offsets: range) -> None:  # noqa: B027
        """On a device that looks for races, two writes to one of these bytes are none: a scatter may make them."""

    def check_surroundings(self) -> None:  # noqa: B027
        """On a device that cannot stop a write out of bounds, raises if one has left its mark."""

    @abstractmethod
    def free(self) -> None: ...

    def __enter__(self) -> "Buffer":
        return self

    def __exit__(self, *error: object) -> None:
        self.free()


class Library(ABC):
    """A compiled module, loaded."""

    def __init__(self, library: ctypes.CDLL, stream: int) -> None:
        self._library = library
        self._stream = stream

    def launcher(self, kernel: Kernel) -> Launcher:
        return Launcher(self._library, kernel)

    def workspace_bytes(self, kernel: Kernel, sizes: Sizes) -> int:
        return self.launcher(kernel).workspace_bytes(sizes)

    def enqueue(self, kernel: Kernel, arguments: Arguments, workspace: int) -> None:
        """Calls the kernel's launcher."""
        launcher = self.launcher(kernel)
        values = [
            arguments[each.name] if isinstance(each, Scalar) else int(arguments[each.name])
            for each in (*kernel.arguments, *kernel.sizes)
        ]
        values += [workspace, self._stream]
        if status := launcher.launch(*values):
            raise LaunchError(launcher.refusal(values) or f"{kernel.name} {self._explain(status)}")

    def _explain(self, status: int) -> str:
        return f"returned the CUDA error {status}"

    @abstractmethod
    def run(
        self, kernel: Kernel, arguments: Arguments, workspace: int, sample: Sample = (),
        progress: Callable[[float], None] = lambda share: None,
    ) -> None:  # fmt: skip
        """Calls the launcher and waits. A device that `samples` runs only the blocks in `sample`."""


class Device(ABC):
    name: str  # The chip.
    target: Target  # The latest that the chip is at least.
    description: str
    samples: bool

    @abstractmethod
    def compile(self, module: Module) -> Compiled:
        """Several threads may call this at once."""

    @abstractmethod
    def load(self, compiled: Compiled) -> Library: ...

    @abstractmethod
    def allocate(self, name: str, size: int, pattern: Array, writable: bool = True, skew: int = 0) -> Buffer:
        """`size` bytes holding `pattern` over and over, `skew` bytes past a well-aligned address."""
