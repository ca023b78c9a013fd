"""Plans a kernel's attention fused if it can be, and otherwise says what stood in the way."""

from collections.abc import Callable
from dataclasses import replace

from kernwright.errors import SpecError, spec_error
from kernwright.fusion.attention import with_online_softmax
from kernwright.fusion.inlining import Fused, fuse
from kernwright.fusion.weights import NearMiss
from kernwright.ir.kernel import Kernel
from kernwright.plan.attention import as_attention, online
from kernwright.plan.steps import Plan


def plan_attention(kernel: Kernel, plan: Callable[[Kernel, Fused], Plan], plan_unfused: Callable[[], Plan]) -> Plan:
    try:
        rewritten = with_online_softmax(kernel)
        fused = None if rewritten is kernel else _fused(rewritten)
    except NearMiss as miss:
        if kernel.kind and kernel.kind.value == "attention":
            fix = "remove that obstacle, or leave `kind` out"
            raise spec_error(kernel.kind.place, f"this attention cannot be fused: {miss}", fix) from None
        return _noted(plan_unfused(), str(miss))
    if not fused:
        return plan_unfused()
    try:
        return plan(rewritten, fused)
    except SpecError as error:  # Its `kind` or its pins may be for the products on their own.
        try:
            return _noted(plan_unfused(), "its `kind`, schedules or tuned file ask for other kernels; leave them out")
        except SpecError:
            raise error from None


def _fused(kernel: Kernel) -> Fused:
    works, buffers = fuse(kernel, pairs=True)
    for work in works:
        if online(*work.values) and not as_attention(work):
            name = work.stores[0].element.tensor.name
            raise NearMiss(f"{name} cannot be stored by the launch that weighs the values")
    return works, buffers


def _noted(plan: Plan, obstacle: str) -> Plan:
    return replace(plan, notes=(f"attention is not fused, so its scores pass through memory: {obstacle}",))
