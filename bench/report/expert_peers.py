"""The peers of mixtures of experts, in PyTorch's own operators."""

# The rows in order of expert, and where each expert's end. Nothing here returns to the host.
_SORTED = """
experts, order = expert.view(-1).sort(stable=True)
ends = torch.searchsorted(experts, torch.arange(len({0}), dtype=experts.dtype, device=device), right=True).int()
rows = x[order // expert.shape[1]]
"""
_UNSORTED = "torch.empty_like({0}).index_copy_(0, order, {0})"

EAGER = {
    "experts": _SORTED.format("gate")
    + f"""
h = F.silu(torch._grouped_mm(rows, gate.mT, ends)) * torch._grouped_mm(rows, up.mT, ends)
each_one = torch._grouped_mm(h, down.mT, ends)
y = torch.bmm(weight[:, None].to(x.dtype), {_UNSORTED.format("each_one")}.view(*expert.shape, -1))
""",
    # PyTorch has no grouped product of four-bit weights, so this writes them all out first.
    "int4_experts": _SORTED.format("s")
    + f"""
codes = torch.stack([q.view(torch.int8) << 4 >> 4, q.view(torch.int8) >> 4], -1)
w = (codes.view(*s.shape, -1) * s[..., None]).flatten(2)
y = torch._grouped_mm(rows, w.mT, ends)
y = {_UNSORTED.format("y")}
""",
    "equal_groups": """
h = F.silu(torch.bmm(x, gate.mT)) * torch.bmm(x, up.mT)
y = torch.bmm(h, down.mT)
""",
}
