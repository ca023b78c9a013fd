"""The peers of products with quantised weights.

PyTorch's own peer, eager or compiled, dequantises and then multiplies. The others' weights are prepared beforehand.
"""

from textwrap import indent

from bench.report.page import DEQUANTISED, INT4_PACK, INT8_PACK
from bench.report.workloads import NotApplicableError, Workload

_NIBBLES = "torch.stack([{0} & 15, {0} >> 4], -1)"
_ROWS = _NIBBLES.format("q") + ".view(N, K)"
_INT4 = f"w = (((({_ROWS} ^ 8).to(x.dtype) - 8).view(N, -1, 128)) * s.view(N, -1, 1)).view(N, K)"
_FP4 = f"""
codes, levels = {_ROWS}, torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=x.dtype, device=device)
w = levels[(codes & 7).int()] * (1 - 2 * (codes >> 3).to(x.dtype))
"""
_AWQ = _NIBBLES + ".view(-1, N // 8, 2, 4).mT.reshape(-1, {1}, N).to(x.dtype)"

# Each gives `w`, of N rows, from the flat inputs. Four-bit ones are their bytes.
_WEIGHTS = {
    **dict.fromkeys(["int4_rows_f16", "int4_rows_bf16", "int4_64_rows"], _INT4),
    "gptq": f"""
codes = {_NIBBLES.format("q")}.view(K // 8, N, 8).mT.reshape(-1, 128, N).to(x.dtype)
w = ((codes - {_NIBBLES.format("z")}.view(-1, 1, N) - 1) * s.view(-1, 1, N)).view(K, N).T
""",
    "gptq_by_shifts": """
codes = q.view(torch.int32).view(-1, 1, N) >> torch.arange(0, 32, 4, device=device, dtype=torch.int32)[:, None] & 15
w = ((codes.view(-1, 128, N).to(x.dtype) - 8) * s.view(-1, 1, N)).view(K, N).T
""",
    "awq": f"w = (({_AWQ.format('q', 128)} - {_AWQ.format('z', 1)}) * s.view(-1, 1, N)).view(K, N).T",
    "gguf_q4_0": """
blocks = q.as_strided((N * K // 32, 16), (18, 1))
w = ((torch.cat([blocks & 15, blocks >> 4], 1).to(x.dtype) - 8) * d[::9, None]).view(N, K)
""",
    "gguf_q8_0": "w = (q.as_strided((N * K // 32, 32), (34, 1)) * d[::17, None]).view(N, K)",
    "mxfp4": _FP4 + "w = (w.view(-1, 32) * s.to(x.dtype)[:, None]).view(N, K)",
    "nvfp4": _FP4 + "w = (w.view(-1, 16) * (s.float() * whole).to(x.dtype)[:, None]).view(N, K)",
    **dict.fromkeys(["int8_channels", "fp8_weights"], "w = q.view(N, K).to(x.dtype) * s.to(x.dtype)[:, None]"),
}

# It takes unsigned codes, less 8, with the even one in a byte's high bits; and a scale and an addend for each group.
_INT4_PACK = f"""
codes, scales = {_ROWS} ^ 8, s.view(N, -1).T
if device == "cpu":
    w = torch._convert_weight_to_int4pack_for_cpu(codes.int(), 8)
else:
    w = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
return x.view(M, K), w, torch.stack([scales, torch.zeros_like(scales)], -1).contiguous()
"""
_INT4_CALL = "(torch._weight_int4pack_mm_for_cpu if device == 'cpu' else torch._weight_int4pack_mm)(x, w, 128, s)"


def has_quantised_peer(workload: Workload) -> bool:
    return workload.plan.kernel.name in _WEIGHTS


class QuantisedSource:
    """As a `PeerSource`. Where its function has a `prepare`, that makes its arguments, and is not timed."""

    def __init__(self, workload: Workload, subject: str) -> None:
        kernel = workload.plan.kernel
        self.inputs, self.outputs = [tensor for tensor in kernel.tensors if tensor.is_input], list(kernel.outputs)
        names, weights = ", ".join(each.name for each in self.inputs), _WEIGHTS.get(kernel.name, "").strip()
        (m, n), bias = self.outputs[0].shape_at(workload.sizes), ", bias" * ("bias" in names)
        ending = f".to(torch.{self.outputs[0].dtype.numpy}).view(-1),"
        if subject == "torch" and weights:
            prepare, peer = "", _function("peer", names, f"{weights}\nreturn F.linear(x.view(M, K), w{bias}){ending}")
        elif subject == DEQUANTISED and weights:
            prepare = f"{weights}\nreturn x.view(M, K), w.contiguous(){bias}"
            peer = _function("peer", "*arguments", f"return F.linear(*arguments){ending}")
        elif subject == INT4_PACK and weights == _INT4 and self.inputs[0].dtype.name == "bf16":
            prepare, peer = _INT4_PACK, _function("peer", "x, w, s", f"return {_INT4_CALL}{ending}")
        elif subject == INT8_PACK and kernel.name == "int8_channels":
            prepare = "return x.view(M, K), q.view(N, K), s"
            peer = _function("peer", "x, q, s", f"return torch._weight_int8pack_mm(x, q, s){ending}")
        else:
            raise NotApplicableError("the library has no such product of quantised weights")
        prepared = _function("prepare", names, prepare) + "peer.prepare = prepare\n" if prepare else ""
        self.text = f"M, N, K = {m}, {n}, {self.inputs[0].shape_at(workload.sizes)[-1]}\n{peer}{prepared}"


def _function(name: str, parameters: str, body: str) -> str:
    return f"def {name}({parameters}):\n{indent(body.strip(), '    ')}\n"
