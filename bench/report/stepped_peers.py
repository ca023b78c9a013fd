"""The peer of a workload that is several matrix products, each of which a library would launch on its own."""

from dataclasses import replace

from bench.report.block_scaled_peers import BlockScaledSource, has_group_scales
from bench.report.named_peers import NamedSource, has_named_peer
from bench.report.ordered_peers import OrderedSource, has_ordered_forms
from bench.report.peer_source import PeerSource
from bench.report.quantised_peers import QuantisedSource, has_quantised_peer
from bench.report.workloads import Workload
from bench.report.written_peers import WrittenSource
from kernwright.ir.expr import reads
from kernwright.plan.work import JointWork, Work


class SteppedSource:
    """As a `PeerSource`, with a function for each product."""

    def __init__(self, workload: Workload, works: list[Work], *arguments: object) -> None:
        self.inputs = [tensor for tensor in workload.plan.kernel.tensors if tensor.is_input]
        stored = [element.tensor for work in works for element, _ in work.stores]
        self.outputs = [tensor for tensor in stored if tensor.is_output]
        functions, calls = [], []
        for number, work in enumerate(works, 1):
            own = PeerSource(_alone(workload, work), *arguments)
            functions.append(own.text.replace("def peer(", f"def step{number}(", 1))
            calls.append(f"    {_names(own.outputs)} = step{number}({_names(own.inputs)})")
        lines = [f"def peer({_names(self.inputs)}):", *calls, f"    return {_names(self.outputs)}", ""]
        self.text = "\n".join([*lines, *functions])


def source_for(
    workload: Workload, scalars: dict[str, float], library: str, epilogue: bool = False
) -> PeerSource | SteppedSource | BlockScaledSource | NamedSource | QuantisedSource | WrittenSource | OrderedSource:
    if has_quantised_peer(workload):
        return QuantisedSource(workload, "" if epilogue else library)
    if has_named_peer(workload):
        return NamedSource(workload, scalars, library, epilogue)
    if has_group_scales(workload):
        return BlockScaledSource(workload, library, epilogue)
    if workload.plan.kernel.partly_written:
        return WrittenSource(workload, library, epilogue)
    if has_ordered_forms(workload.plan.kernel) and not epilogue:
        return OrderedSource(workload, scalars, library)
    steps = workload.plan.steps
    works = [work for step in steps for work in (step.work.parts if isinstance(step.work, JointWork) else [step.work])]
    if len(works) > 1 and all(step.kind == "gemm" for step in steps):
        return SteppedSource(workload, works, scalars, library, epilogue)
    return PeerSource(workload, scalars, library, epilogue)


def _names(tensors: list) -> str:
    return " ".join(f"in_{tensor.name}," for tensor in tensors)


def _alone(workload: Workload, work: Work) -> Workload:
    plan = workload.plan
    inputs = tuple(replace(tensor, is_input=True) for tensor in dict.fromkeys(x.tensor for x in reads(*work.values)))
    plan = replace(plan, kernel=replace(plan.kernel, arguments=inputs), steps=(replace(plan.steps[0], work=work),))
    return replace(workload, module=replace(workload.module, plans=(plan,)))
