"""Plans in words."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kernwright.ir.poly import ZERO
from kernwright.ir.requirements import describe_sizes
from kernwright.ir.tensor import Sizes
from kernwright.kernels.loops.loop_plan import LoopPlan
from kernwright.plan.request import as_yaml
from kernwright.plan.steps import Module, Pins, Plan, Step, Variant
from kernwright.plan.workspace import Buffer
from kernwright.planner.idleness import idle_notes
from kernwright.planner.kernels import candidates


def notes(module: Module) -> Iterator[str]:
    """What a user should hear on every build: each value that has to pass through device memory, and lost speed."""
    for plan in module.plans:
        variants = [each for _, each in plan.all_launches if not plan.can_go_without_workspace]
        buffers = [buffer for buffer, _ in plan.buffers] + [each for variant in variants for each in variant.scratch]
        own = plan.kernel.tensor_names
        found = [
            (x.place, f"{name if name in own else 'a value'} ({x.contents}) goes through the workspace: {x.reason}")
            for name, x in {buffer.tensor.name: buffer for buffer in reversed(buffers)}.items()
        ]
        is_optional = plan.can_go_without_workspace and plan.workspace_bytes != ZERO
        if is_optional and any(map(plan.gains_by_workspace, plan.kernel.typical_sizes)):
            found.append((plan.kernel.place, "a workspace can make the typical sizes faster, and may be NULL"))
        launches = replace(plan, lean=None).all_launches  # A caller who gives no workspace has been told its price.
        found = found[::-1] + [(step.work.place, note) for step, variant in launches for note in variant.notes]
        found += [*((plan.kernel.place, note) for note in plan.notes), *idle_notes(plan)]
        yield from (f"{place}: note: in {plan.kernel.name}, {note}" for place, note in dict.fromkeys(found))


def heading(plan: Plan, sizes: Sizes) -> str:
    at = f" at {describe_sizes(sizes)}" if sizes else ""
    return f"{plan.kernel.name}{at}, for {' and '.join(target.name for target in plan.kernel.targets)}"


def describe_buffer(buffer: Buffer) -> str:
    return f"in the workspace: {buffer.tensor.name} ({buffer.contents}), as {buffer.reason}"


def memory_lines(plan: Plan, sizes: Sizes) -> Iterator[str]:
    """What became of the temporaries, and the workspace if there is one."""
    stored = {store.element.tensor.name for step in plan.steps for store in step.work.stores}
    if fused := {each.target.name for each in plan.kernel.statements if each.target.is_temporary} - stored:
        yield f"fused, so never in memory: {', '.join(sorted(fused))}"
    yield from (describe_buffer(buffer) for buffer, _ in plan.buffers)
    if size := plan.workspace_bytes.evaluate(sizes):
        yield f"workspace: {size} bytes{', or none at some cost in speed' * plan.can_go_without_workspace}"


def explain(plan: Plan, sizes: Sizes) -> Iterator[str]:
    """Every variant, whether or not it runs at these sizes."""
    kernel = plan.kernel
    yield from [heading(plan, sizes), *indented([*kernel.formula, *memory_lines(plan, sizes)])]
    if isinstance(plan, LoopPlan):
        yield from indented(_explain_loops(plan, sizes))
        sizes = plan.with_counters(sizes)
    for number, step in enumerate(plan.steps, 1):
        yield f"  step {number}: {describe_step(step)}"
        for target, variants in [(None, step.variants), *step.by_target.items()]:
            lines = _explain_variants(replace(step, variants=variants), sizes)
            if others := candidates(plan, step, sizes, target or kernel.targets[0]):
                lines += ["schedules worth timing:", *indented(map(_as_schedule, others))]
            if step.by_target:
                lines = [f"on {target.name}:" if target else "portable:", *indented(lines)]
            yield from indented(indented(lines))
    yield from (f"  with no workspace, in their place: {describe_step(step)}" for step in plan.lean_steps)


def _explain_loops(plan: LoopPlan, sizes: Sizes) -> Iterator[str]:
    outlines = plan.outlines
    for name, statement in outlines.nest.statements.items():
        if statement.action.text:
            yield f"{name}[{', '.join(statement.indices)}]: {statement.action.text}"
    for index, statements, kind in outlines.nest.classes():
        yield f"the loop over {index} around {', '.join(statements)} is {kind}"
    trees = {"as written": outlines.nest.tree, "as scheduled": plan.tree_at(sizes)}
    for target in plan.own_targets:
        own = plan.on(target)
        assert isinstance(own, LoopPlan)
        if outlines.as_text(own.tree_at(sizes)) != outlines.as_text(trees["as scheduled"]):
            trees[f"as scheduled on {target.name}"] = own.tree_at(sizes)
    for title, tree in trees.items() if outlines.nest.statements else ():
        yield from [f"schedule tree, {title}:", *indented(outlines.as_text(tree).split("\n"))]
    for number, site in enumerate(outlines.main.sites, 1):
        if site.counters:
            yield f"the launcher repeats step {number} for each {' and '.join(site.counters)}"


def _as_schedule(pins: Pins) -> str:
    return ", ".join(f"{key}: {as_yaml(value)}" for key, value in pins.items())


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def describe_step(step: Step) -> str:
    sources, targets = (
        ", ".join(dict.fromkeys(node.tensor.name for node in nodes if node.tensor.name[0] != "@")) or "nothing"
        for nodes in (step.work.all_reads, [store.element for store in step.work.stores])
    )
    return f"{step.kind}, from {sources} to {targets}"


def _explain_variants(step: Step, sizes: Sizes) -> list[str]:
    lines, has_choice = [], len(step.variants) > 1
    for variant in step.variants:
        is_chosen = has_choice and variant is step.variant_at(sizes)
        when = f"when {why}" if (why := condition(variant)) else "otherwise" if has_choice else "always"
        lines.append(f"variant {variant.name}, {when}{' (runs at these sizes)' * is_chosen}")
        lines += indented(map(describe_buffer, step.scratch(variant)))
        launches = list(step.launches(variant))
        for number, (part, each) in enumerate(launches, 1):
            own = [describe_grid(each, sizes), *merged(part, [*each.reasons, *each.notes, *each.transfers])]
            lines += indented([f"launch {number}: {describe_step(part)}", *indented(own)] if len(launches) > 1 else own)
    return lines


def condition(variant: Variant) -> str:
    """When a launcher takes it, if that is not just whenever it is reached."""
    buckets = [
        " and ".join(f"{name} is {low} to {high}" for name, (low, high) in h.items()) for h in variant.standing.buckets
    ]
    quickest = ", or ".join(["its estimate is the least", *buckets]) * bool(variant.standing.estimates)
    return " and ".join(filter(None, [str(variant.guard), quickest]))


def describe_grid(variant: Variant, sizes: Sizes) -> str:
    blocks, threads = variant.tiling.blocks.evaluate(sizes) * variant.cluster, _counted(variant.threads, "thread")
    grid = f"{_counted(blocks, 'block')} of {threads}"
    if variant.is_persistent:
        grid = f"{_counted(blocks, 'tile')} on persistent blocks of {threads}"
    return grid + f", with {variant.shared_bytes} bytes of shared memory" * bool(variant.shared_bytes)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def merged(step: Step, lines: Iterable[str]) -> list[str]:
    """Each line once; and those that say the same of several tensors, after a name and a colon, as one."""
    tensors = {node.tensor.name for node in (*step.work.all_reads, *(each.element for each in step.work.stores))}
    names: dict[str, list[str]] = {}
    for line in dict.fromkeys(lines):
        name, colon, rest = line.partition(": ")
        if name in tensors:
            names.setdefault(colon + rest, []).append(name)
        else:
            names[line] = []
    return [", ".join(own) + text for text, own in names.items()]
