"""Peers that are written by hand for workloads, by name. Each is Python in which tensors have their shapes."""

from textwrap import indent

from bench.report import convolution_peers, expert_peers, loop_peers, pixel_peers, stencil_peers
from bench.report.workloads import NotApplicableError, Workload
from kernwright.calling.packed import byte_shape

_EAGER = convolution_peers.EAGER | loop_peers.EAGER | expert_peers.EAGER | stencil_peers.EAGER
_EAGER |= pixel_peers.EAGER


def has_named_peer(workload: Workload) -> bool:
    return workload.plan.kernel.name in _EAGER


class NamedSource:
    """As a `PeerSource`. With `epilogue`, the library fuses that."""

    def __init__(self, workload: Workload, scalars: dict[str, float], library: str, epilogue: bool) -> None:
        kernel, sizes = workload.plan.kernel, workload.sizes
        body = (convolution_peers.FUSED if epilogue else _EAGER).get(kernel.name)
        if library != "torch" or not body:
            raise NotApplicableError("no such peer is written for it")
        self.inputs = [tensor for tensor in kernel.tensors if tensor.is_input]
        self.outputs = list(kernel.outputs)
        shapes = {e.name: byte_shape(e, sizes) if e.is_packed else e.shape_at(sizes) for e in self.inputs}
        views = [f"{name} = {name}.view({shape})" for name, shape in shapes.items()]
        ending = "return " + " ".join(f"{each.name}.reshape(-1)," for each in self.outputs)
        lines = [f"{name} = {value!r}" for name, value in {**sizes, **scalars}.items()]
        lines.append(f"def peer({', '.join(each.name for each in self.inputs)}):")
        self.text = "\n".join([*lines, indent("\n".join([*views, body.strip(), ending]), "    "), ""])
