"""PyTorch's call for FP8 with scales in blocks of 1x128 and 128x128, which is cuBLASLt's."""

from bench.report.workloads import NotApplicableError, Workload
from kernwright.ir.scales import scales

_NAME = "fp8_blocks"
# It takes the rows' scales only with the rows contiguous, so its time includes that small transposition.
_TEXT = """def peer(x, sx, w, sw):
    x, w = x.view({M}, {K}), w.view({N}, {K})
    sx, sw = sx.view({M}, -1).T.contiguous().T, sw.view({N} // 128, -1)
    return torch._scaled_mm(x, w.T, sx, sw.T, out_dtype=torch.bfloat16).view(-1),
"""


def has_group_scales(workload: Workload) -> bool:
    return any(scales(node) for step in workload.plan.steps for node in step.work.reductions)


class BlockScaledSource:
    """As a `PeerSource`."""

    def __init__(self, workload: Workload, library: str, epilogue: bool) -> None:
        kernel = workload.plan.kernel
        if library != "torch" or epilogue or kernel.name != _NAME:
            raise NotApplicableError("the library has no matmul with such group scales")
        self.inputs = [tensor for tensor in kernel.tensors if tensor.is_input]
        self.outputs = list(kernel.outputs)
        (rows, k), _, (columns, _), _ = (tensor.shape_at(workload.sizes) for tensor in self.inputs)
        self.text = _TEXT.format(M=rows, N=columns, K=k)
