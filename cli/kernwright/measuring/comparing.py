"""Compares every byte of two launches' outputs on the device, where downloading them would take too long."""

from functools import cache

import numpy as np

from kernwright.checking.trial import Placed
from kernwright.devices.base import Buffer, Device, LaunchError
from kernwright.ir.kernel import Kernel
from kernwright.ir.tensor import VECTOR_BYTES, Sizes
from kernwright.measuring.helpers import helper_module

_ZEROS = np.zeros(2**20, np.uint8)
_PROOF_BYTES, _PROOF_DIFFERENCES = 40_001, [17, 20_000, 40_000]


class Comparer:
    def __init__(self, device: Device) -> None:
        module = helper_module(device.target)
        self._device = device
        self._kernel = module.plans[1].kernel
        self._library = device.load(device.compile(module))
        self._prove()

    def _prove(self) -> None:
        """A comparison that found nothing would pass every kernel."""
        marked = np.zeros(_PROOF_BYTES, np.uint8)
        marked[_PROOF_DIFFERENCES] = 1
        with self._device.allocate("a", len(marked), _ZEROS) as a, self._device.allocate("b", len(marked), marked) as b:
            if (found := self.difference(a, b, len(marked))) != (len(_PROOF_DIFFERENCES), _PROOF_DIFFERENCES[0]):
                raise LaunchError(f"the kernel that compares outputs is wrong: it gave {found} for known differences")

    def difference(self, a: Buffer, b: Buffer, size: int) -> tuple[int, int]:
        """How many bytes differ, and the first of them."""
        workspace_bytes = self._library.workspace_bytes(self._kernel, {"N": size})
        with self._device.allocate("the comparison", 2 * VECTOR_BYTES + workspace_bytes, _ZEROS) as results:
            count, first, workspace = (results.address + number * VECTOR_BYTES for number in range(3))
            arguments = {"a": a.address, "b": b.address, "count": count, "first": first, "N": size}
            self._library.run(self._kernel, arguments, workspace)
            found = results.gather(np.array([0, VECTOR_BYTES // 8]), 8)
        return int(found[0]), int(found[1])

    def require_same(self, kernel: Kernel, sizes: Sizes, one: Placed, other: Placed, launches: str) -> None:
        """Raises unless all outputs have the same bits. `launches` says which two made them."""
        for tensor in (each for each in kernel.outputs if each.span_at(sizes)):
            size = tensor.bytes_at(sizes)
            count, first = self.difference(one.buffers[tensor.name], other.buffers[tensor.name], size)
            if count:
                at = np.array([first // tensor.dtype.bytes])
                a, b = (int(each.buffers[tensor.name].gather(at, tensor.dtype.bytes)[0]) for each in (one, other))
                raise LaunchError(
                    f"{launches} differ in {count} of the {size} bytes of {tensor.name};"
                    f" first at offset {at[0]}, with {a:#x} and {b:#x}"
                )


@cache
def comparer(device: Device) -> Comparer:
    return Comparer(device)
