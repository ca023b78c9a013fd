"""Plans a kernel's attention fused if it can be, and otherwise says what stood in the way."""

from collections.abc import Callable
from dataclasses import replace

from kernwright.errors import SpecError, spec_error
from kernwright.fusion.attention import with_online_softmax
from kernwright.fusion.inlining import fuse
from kernwright.fusion.weights import NearMiss
from kernwright.ir.kernel import Kernel
from kernwright.plan.attention import as_attention, online
from kernwright.plan.steps import Plan


def plan_attention(kernel: Kernel, plan: Callable[[Kernel], Plan], plan_unfused: Callable[[], Plan]) -> Plan:
    try:
        fused = _fused(kernel)
    except NearMiss as miss:
        if kernel.kind and kernel.kind.value == "attention":
            fix = "remove that obstacle, or leave `kind` out"
            raise spec_error(kernel.kind.place, f"this attention cannot be fused: {miss}", fix) from None
        return _noted(plan_unfused(), str(miss))
    if fused is kernel:
        return plan_unfused()
    try:
        return plan(fused)
    except SpecError as error:  # Its `kind` or its pins may be for the products on their own.
        try:
            return _noted(plan_unfused(), "its `kind`, schedules or tuned file ask for other kernels; leave them out")
        except SpecError:
            raise error from None


def _fused(kernel: Kernel) -> Kernel:
    if (fused := with_online_softmax(kernel)) is not kernel:
        for work in fuse(fused, pairs=True)[0]:
            if online(*work.values) and not as_attention(work):
                name = work.stores[0].element.tensor.name
                raise NearMiss(f"{name} cannot be stored by the launch that weighs the values")
    return fused


def _noted(plan: Plan, obstacle: str) -> Plan:
    return replace(plan, notes=(f"attention is not fused, so its scores pass through memory: {obstacle}",))
