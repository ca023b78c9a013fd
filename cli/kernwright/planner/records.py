"""A plan at some sizes as plain data, for `explain --json`."""

from collections.abc import Mapping
from typing import Any

from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.steps import Plan, Step, Variant
from kernwright.planner.demand import kernel_demand, launch_demand
from kernwright.planner.estimates import launch_us
from kernwright.planner.traffic import busiest_sm


def record(plan: Plan, sizes: Sizes, target: Target, symbols: Mapping[str, str]) -> dict[str, Any]:
    """`symbols` has each device function's name, by its variant's namespace."""
    kernel, own, values = plan.kernel, plan.on(target), plan.with_counters(sizes)

    def launch(step: Step, variant: Variant) -> dict[str, Any]:
        return {
            "kind": step.kind,
            "symbol": symbols[variant.namespace],
            "blocks": variant.launched_blocks(values, target),
            "threads": variant.threads,
            "shared_bytes": variant.shared_bytes,
            "estimated_us": round(launch_us(step, variant, kernel, values, target), 3),
            "bytes": launch_demand(step, variant, kernel, values).bytes,
            "busiest_sm": busiest_sm(step, variant, kernel, values, target)._asdict(),
        }

    least = kernel_demand(own, sizes)
    return {
        "kernel": kernel.name,
        "arch": target.name,
        "sizes": dict(sizes),
        "workspace_bytes": plan.workspace_bytes.evaluate(sizes),
        "least": {"bytes": least.bytes, "flops": least.flops},
        "launches": [launch(*each) for each in own.launches(sizes)],
    }
