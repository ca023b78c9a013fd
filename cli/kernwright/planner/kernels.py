"""Cuts a kernel into steps, gives each to a family, and sizes the workspace."""

from contextlib import suppress
from dataclasses import replace

from kernwright import kernels
from kernwright.errors import Faults, SpecError, spec_error
from kernwright.fusion.aliases import harmless_aliases
from kernwright.fusion.chains import between_stencils
from kernwright.fusion.contraction_order import in_cheapest_order
from kernwright.fusion.group_scales import with_group_scales
from kernwright.fusion.inlining import Fused, fuse
from kernwright.fusion.shared_operands import with_shared_operands
from kernwright.fusion.sorts import with_sorts
from kernwright.fusion.zero_points import without_zero_points
from kernwright.ir.expr import reductions
from kernwright.ir.kernel import Kernel, Spec
from kernwright.ir.poly import ZERO
from kernwright.ir.products import is_product
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.kernels import loops
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.plan.attention import may_attend
from kernwright.plan.chains import ChainWork
from kernwright.plan.steps import Module, Pins, Plan, Step
from kernwright.plan.work import Work
from kernwright.plan.workspace import Buffer, in_workspace
from kernwright.planner.estimates import estimated_us
from kernwright.planner.variant_planner import VariantPlanner
from kernwright.planner.variants import plan_step

_CHAIN_MARGIN = 1.1  # What a chain must gain. Where memory is the limit of both, a stencil's ring hides more latency.


def plan_spec(spec: Spec, faults: Faults) -> Module:
    plans = []
    for kernel in spec.kernels:
        with faults.gather():
            plans.append(plan_kernel(kernel))
    return Module(spec, tuple(plans))


def plan_kernel(kernel: Kernel) -> Plan:
    plan = _plan_with_lean(kernel)
    if torn := _torn(plan):
        assert not torn <= kernel.fusion.packed_apart, "a map that only packs stores whole bytes"
        return plan_kernel(kernel.with_fusion(packed_apart=kernel.fusion.packed_apart | torn))
    return plan


def _torn(plan: Plan) -> set[str]:
    """The four-bit outputs of which some launch might leave a byte to two threads."""
    found = set()
    for step, variant in plan.all_launches if any(each.is_packed for each in plan.kernel.outputs) else ():
        stored = {element.tensor.name for element, _ in step.work.stores if element.tensor.is_packed}
        found |= stored - {access.element.tensor.name for access in variant.paired_stores}
    return found


def _plan_with_lean(kernel: Kernel) -> Plan:
    plan = _plan_for_speed(kernel)
    if kernel.program or not plan.buffers or len(plan.steps) < 2 or not (lean := _plan_lean(kernel)):
        return plan
    if isinstance(plan, LoopPlan) or (isinstance(lean, LoopPlan) and not (lean.is_straight and lean.can_be_sampled)):
        return lean if lean.kernel.schedules == kernel.schedules else plan  # A launcher has room for only one.
    may_alias = tuple(pair for pair in plan.may_alias if pair in lean.may_alias)
    return replace(plan, lean=replace(lean.without_workspace(), may_alias=may_alias), may_alias=may_alias)


def _plan_lean(kernel: Kernel) -> Plan | None:
    """One that takes each sum as it is written and keeps no value in the workspace, if there is such a plan."""
    kernel = kernel.with_fusion(parts_segments=False, sorts_rows=False)
    if (fused := fuse(kernel, pairs=True))[1]:
        return None
    # Its pins may suit only the other plan.
    for own, steps in ((kernel, fused), (replace(kernel, kind=None, schedules=()), None)):
        with suppress(SpecError):
            plan = _plan_statements(own, steps, "lean_")
            return plan if plan.can_go_without_workspace else None
    return None


def _plan_for_speed(kernel: Kernel) -> Plan:
    ordered = in_cheapest_order(without_zero_points(with_group_scales(kernel)))
    if not may_attend(ordered):
        return _plan_in_order(kernel, ordered)
    from kernwright.planner.attention import plan_attention

    return plan_attention(ordered, _plan_statements, lambda: _plan_in_order(kernel, ordered))


def _plan_in_order(kernel: Kernel, ordered: Kernel) -> Plan:
    if ordered is not kernel:
        with suppress(SpecError):  # Its pins may be for the sum as it is written.
            return _plan_statements(ordered)
    try:
        return _plan_statements(kernel)
    except SpecError:  # Its `kind` or its pins may be for a step that writes an operand out, or for what reads that.
        if not kernel.program and any(map(is_product, reductions(*(each.value for each in kernel.statements)))):
            with suppress(SpecError):
                return _plan_statements(kernel.with_fusion(fuses_operands=False))
        raise


def _plan_statements(kernel: Kernel, fused: Fused | None = None, prefix: str = "") -> Plan:
    """A caller that has `fused` them passes that on. `prefix` starts the name of each device function."""
    fused = None if kernel.program else fused or fuse(kernel, pairs=True)
    if not fused or any(loops.wants(work, kernel) for work in fused[0]):
        from kernwright.planner.loops import plan_loops  # It imports islpy.

        return plan_loops(kernel.with_fusion(sorts_rows=False), _check_kind_and_pins, prefix)
    if (joint := with_shared_operands(fused[0], kernel)) != fused[0]:
        with suppress(SpecError):  # No one schedule suits all the parts.
            return _plan(kernel, joint, fused[1], prefix)
    if not (kernel.kind or kernel.schedules or prefix) and (links := between_stencils(kernel)):
        return _chained_if_faster(_plan(kernel, *fused, prefix), links)
    try:
        return _plan(kernel, *fused, prefix)
    except SpecError:  # Pins that leave no room for several products or outputs at once may still suit one at a time.
        if (apart := fuse(kernel, joins_products=False)) == fused:
            raise
        return _plan(kernel, *apart, prefix)


def _chained_if_faster(plan: Plan, links: frozenset[str]) -> Plan:
    """`plan` has each of these temporaries inlined or in memory."""
    from kernwright.kernels.stencil.chaining import chained

    kernel = plan.kernel
    works, buffers = chained(*fuse(kernel, pairs=True, links=links), kernel)
    if not any(isinstance(work, ChainWork) for work in works) or any(loops.wants(work, kernel) for work in works):
        return plan

    def microseconds(each: Plan) -> float:
        return sum(estimated_us(each, at, target) or 0 for at in kernel.typical_sizes for target in kernel.targets)

    with suppress(SpecError):  # No tile of the chain fits on chip.
        if microseconds(chain := _plan(kernel, works, buffers, "")) * _CHAIN_MARGIN < microseconds(plan):
            return chain
    return plan


def _plan(kernel: Kernel, works: list[Work], buffers: list[Buffer], prefix: str) -> Plan:
    works, buffers = with_sorts(works, buffers, kernel)
    chosen = [(work, kernels.choose(work, kernel)) for work in works]
    _check_kind_and_pins(kernel, chosen)
    chosen = [(work, family) for work, family in chosen if all(axis.extent != ZERO for axis in work.axes)]
    steps = tuple(
        plan_step(work, kernel, family, prefix + f"step{number}_" * (len(chosen) > 1), bool(buffers), covers=True)
        for number, (work, family) in enumerate(chosen, 1)
    )
    scratch = (step.scratch(variant) for step in steps for variant in step.all_variants)
    workspace = in_workspace(buffers, scratch, kernel)
    return Plan(kernel, steps, *workspace, tuple(harmless_aliases(kernel, works, in_turn=True)))


def candidates(plan: Plan, step: Step, typical: Sizes, target: Target) -> list[Pins]:
    """The schedules that are worth timing for a step, whatever its spec pins; the likeliest first."""
    kernel, has_loops = plan.kernel, isinstance(plan, LoopPlan)
    if isinstance(plan, LoopPlan):
        kernel = next(own for each, own in zip(plan.steps, plan.kernels, strict=True) if each.work is step.work)
        typical = plan.with_counters(typical)
    family = kernels.choose(step.work, kernel)
    found = family.candidates(VariantPlanner(step.work, kernel, family, target).request(typical, {}))
    # Beside loops, a tile that names indices would make the step one of theirs.
    return [pins for pins in found if step.kind == "loops" or not (has_loops and isinstance(pins.get("tile"), dict))]


def _check_kind_and_pins(kernel: Kernel, chosen: list[tuple[Work, kernels.Family]]) -> None:
    if not chosen:
        return
    work, main = chosen[-1]
    if kernel.kind and all(family.kind != kernel.kind.value for _, family in chosen):
        message = f"this is not of kind {kernel.kind.value}: {kernels.why_not(kernel.kind.value, work)}"
        raise spec_error(kernel.kind.place, message, f"use `kind: {main.kind}`, or leave it out")
    faults = Faults()
    for key, pin in (item for schedule in kernel.schedules for item in schedule.pins.items()):
        if not any(family.takes(key, pin.value) for _, family in chosen):
            faults.add(pin.place, f"{main.description} cannot take `{key}: {pin.value}`", f"its pins are {main.pins}")
    faults.raise_any()
