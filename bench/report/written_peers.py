"""The peers of the workloads that write parts of tensors, or scatter. Each is what a PyTorch user would call."""

from bench.report.workloads import NotApplicableError, Workload

_TORCH = {
    "join_channels": """
def peer(a, b):
    return torch.cat([a.view(-1, 320), b.view(-1, 640)], 1).view(-1),
""",
    # `bincount` waits for the device to learn how many bins there are. No count here is too large for f32.
    "histogram": """
def peer(x):
    return torch.histc(x.float(), 256, min=0, max=256).to(torch.int32),
""",
    "keys_to_pages": """
def peer(x, w, position, slot, cos, sin, cache):
    p = F.linear(x.view(-1, 4096), w.view(-1, 4096)).view(-1, 8, 2, 64)
    cos, sin = (table.view(-1, 1, 1, 64)[position] for table in (cos, sin))
    keys = p * cos + torch.stack([-p[:, :, 1], p[:, :, 0]], 2) * sin
    cache.view(-1, 8, 16, 128)[slot // 16, :, slot % 16] = keys.view(-1, 8, 128).to(cache.dtype)
    return cache,
""",
}


class WrittenSource:
    """As a `PeerSource`. The data that are timed lie inside, so nothing is masked."""

    def __init__(self, workload: Workload, library: str, epilogue: bool) -> None:
        kernel = workload.plan.kernel
        if library != "torch" or epilogue or kernel.name not in _TORCH:
            raise NotApplicableError("it writes a tensor in parts, and no such peer is written for it")
        self.inputs = [tensor for tensor in kernel.tensors if tensor.is_input]
        self.outputs = list(kernel.outputs)
        self.text = _TORCH[kernel.name].lstrip()
