"""The gates that grouped GEMMs and their sorts have, beside those of other GEMMs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bench.gate import Gate
from kernwright import kernels
from kernwright.devices.cpu import CpuDevice
from kernwright.ir.expr import reads
from kernwright.ir.kernel import Pin, Spec
from kernwright.ir.poly import ZERO, Poly
from kernwright.ir.substitution import substituted, substituted_element
from kernwright.ir.tensor import Sizes
from kernwright.kernels.gemm.variant import GemmVariant
from kernwright.measuring.profile import Profile
from kernwright.plan.guards import Guard
from kernwright.plan.routed_tiling import RoutedTiling
from kernwright.plan.routing import EXPERT, Routing, SortWork, route_of, selected_elements, with_index
from kernwright.plan.steps import Module, Step
from kernwright.plan.work import Store, Work
from kernwright.planner.estimates import estimated_us, launch_us
from kernwright.planner.variant_planner import VariantPlanner
from kernwright.toolchain.sass import Sass, read_sass

_DECODING_ROWS = 8  # For an expert.
_LEAST_PADDED_ROWS = 32  # Likewise.
_ROUTINGS = 16
_LOADS = ("LDG", "LD")


def of_sort(profile: Profile) -> Iterator[Gate]:
    plan, sizes, target = profile.plan, profile.sizes, profile.target
    own = launch_us(profile.step, profile.variant, plan.kernel, sizes, target)
    yield Gate("estimated share of the layer", own / (estimated_us(plan, sizes, target) or own), 0.05)


def of_product(profile: Profile) -> Iterator[Gate]:
    plan, sizes, tiling, sass = profile.plan, profile.sizes, profile.variant.tiling, profile.sass
    assert isinstance(tiling, RoutedTiling) and sass
    yield Gate("launches", len(plan.launches(sizes)), 5)
    yield Gate("copies and pre-activations", _unnamed_buffers(profile), 0)
    dense = _dense_sass(profile, tiling.routing)
    yield Gate("loop/dense loop", len(sass.main_loop) / len(dense.main_loop), 1.1)
    yield Gate("index loads", sum(sass.loop_counts[each] - dense.loop_counts[each] for each in _LOADS), 0)

    rows = tiling.routing.rows.evaluate(sizes) / tiling.routing.active_experts.evaluate(sizes)
    if rows <= _DECODING_ROWS:
        yield Gate("weights loaded/active", _weight_loads(profile, tiling), 1.05)
    if rows >= _LEAST_PADDED_ROWS:
        yield Gate("rows multiplied/needed", padding(tiling, sizes), 1.25)


def padding(tiling: RoutedTiling, sizes: Sizes) -> float:
    """Rows multiplied over rows needed, where each row takes an expert at random."""
    routing, span = tiling.routing, tiling.sorted_side.span
    rows, experts = routing.rows.evaluate(sizes), routing.active_experts.evaluate(sizes)
    counts = np.random.default_rng(0).multinomial(rows, np.full(experts, 1 / experts), _ROUTINGS)
    return float((counts + -counts % span).sum() / counts.sum())


def _unnamed_buffers(profile: Profile) -> int:
    """Those that hold neither the sorted order nor what a statement sets."""
    plan = profile.plan
    named = {statement.target.name for statement in plan.kernel.statements}
    sorts = (step.work for step in plan.steps if isinstance(step.work, SortWork))
    named |= {element.tensor.name for work in sorts for element, _ in work.stores}
    buffers = [buffer for buffer, _ in plan.buffers] + profile.step.scratch(profile.variant)
    return sum(buffer.tensor.name not in named for buffer in buffers)


def _weight_loads(profile: Profile, tiling: RoutedTiling) -> float:
    """Over the active experts' weights: the bytes that are loaded, beyond those of each tile's own rows."""
    work, sizes, counters = profile.step.work, profile.sizes, profile.counters
    nodes = [node for node in reads(*work.reductions) if route_of(node)]
    needed = sum(x.tensor.bytes_of(selected_elements(x, work.all_axes).evaluate(sizes)) for x in nodes)
    assert isinstance(profile.variant, GemmVariant)
    size = sum(each.access.dtype.bytes for each in profile.variant.operands if each.side.group.is_sorted)
    rows = (tiling.routing.rows * tiling.across.blocks).evaluate(sizes) * tiling.terms_at(sizes) * size
    return float(((counters.loads.bytes + counters.bulk_loads.bytes) / profile.share - rows) / needed)


def _dense_sass(profile: Profile, routing: Routing) -> Sass:
    """That of the same product with the same schedule, but with one expert, and one choice for each token."""
    plan, work, target = profile.plan, profile.step.work, profile.target
    dropped: dict[str, Poly] = {EXPERT: ZERO} | {axis.name: ZERO for axis in routing.axes[1:]}
    stores = (
        Store(substituted_element(element, dropped), substituted(with_index(value, routing.route), dropped))
        for element, value in work.stores
    )
    work = Work(tuple(axis for axis in work.axes if axis.name not in dropped), tuple(stores), work.place)
    kernel = replace(plan.kernel, targets=(target,))
    planner = VariantPlanner(work, kernel, kernels.choose(work, kernel), target)
    pins = {key: Pin(value, kernel.place) for key, value in profile.variant.pins.items()}
    variant = planner.plan(replace(planner.request(profile.sizes, pins), has_workspace=False))
    assert variant.template == profile.variant.template
    step = Step("gemm", work, (replace(variant, namespace="dense", guard=Guard()),))
    module = Module(Spec("dense.yaml", "dense", (kernel,)), (replace(plan, kernel=kernel, steps=(step,), lean=None),))
    (found,) = (each for each in read_sass(CpuDevice(target).compile(module)).values() if each.products)
    return found
