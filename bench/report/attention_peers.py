"""The peers of the attention workloads: SDPA's backends where they can express one, and compiled `flex_attention`.

Each is what a PyTorch user would write. The data that are timed have full lengths, and pages that lie inside.
"""

from typing import NamedTuple

from bench.report.workloads import NotApplicableError, Workload

BACKENDS = {"SDPA cuDNN": "CUDNN_ATTENTION", "SDPA flash": "FLASH_ATTENTION"}
FLEX = "flex_attention"

_TOKENS_FIRST = "q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))"
_GATHERED = "(x[pages].transpose(1, 2).flatten(2, 3).to(q.dtype) for x in (keys, values))"
_CAUSAL = "lambda b, h, t, u: u <= t"


class _Peer(NamedTuple):
    """Pieces of Python, in which each tensor has its shape, and each size and scalar its value."""

    operands: str  # Gives q, k and v the axes batch, head, token and element.
    sdpa: str | None  # Its arguments, if it can express the scores.
    flex: str = ""
    mask: str = ""  # Made into a block mask before anything is timed, as a model does once for all its layers.
    result: str = "o.transpose(1, 2)"
    lse: str = ""  # What `flex_attention` does with its log-sum-exp. SDPA keeps its own to itself.


_PEERS = {
    "full_attention": _Peer("q, k, v = (x.transpose(1, 2) for x in (q, k, v))", "scale=scale", "scale=scale"),
    "causal_attention": _Peer(
        _TOKENS_FIRST, "is_causal=True", mask="lambda b, h, t, u: u <= t + U - T", lse="lse = aux.lse"
    ),
    "packed_sequences": _Peer(_TOKENS_FIRST, None, "scale=scale", "lambda b, h, t, u: (first[t] <= u) & (u <= t)"),
    "capped_window": _Peer(
        _TOKENS_FIRST,
        None,
        "score_mod=lambda s, b, h, t, u: 50 * torch.tanh(s / 50)",
        "lambda b, h, t, u: (t - 1024 < u) & (u <= t)",
    ),
    "slopes_and_sinks": _Peer(
        _TOKENS_FIRST,
        None,
        "score_mod=lambda s, b, h, t, u: s - slope[h] * (t - u)",
        _CAUSAL,
        lse="o = (o * torch.sigmoid(aux.lse - sink[:, None])[..., None]).to(o.dtype)",
    ),
    "biased_windows": _Peer("", "attn_mask=bias[None]", "score_mod=lambda s, b, h, t, u: s + bias[h, t, u]"),
    "paged_decode": _Peer(f"q, k, v = q[:, :, None], *{_GATHERED}", "scale=scale", "scale=scale"),
    "paged_prompt": _Peer(
        f"q, k, v = q.transpose(1, 2), *{_GATHERED}", None, "scale=scale", "lambda b, h, t, u: u <= t + 16 * L - T"
    ),
}


class AttentionSource:
    """As a `PeerSource`. `subject` is a key of BACKENDS, or FLEX."""

    def __init__(self, workload: Workload, scalars: dict[str, float], subject: str) -> None:
        kernel, sizes = workload.plan.kernel, workload.sizes
        peer = next((own for name, own in _PEERS.items() if kernel.name.startswith(name)), None)
        if not peer:
            raise NotApplicableError("no such peer is written for it")
        if subject != FLEX and (peer.sdpa is None or (subject == "SDPA flash" and "attn_mask" in peer.sdpa)):
            raise NotApplicableError("it cannot express these scores")
        self.inputs = [tensor for tensor in kernel.tensors if tensor.is_input]
        self.outputs = list(kernel.outputs if subject == FLEX else kernel.outputs[:1])
        names = ", ".join(tensor.name for tensor in self.inputs)
        views = [f"{each.name} = {each.name}.view({each.shape_at(sizes)})" for each in self.inputs] + [peer.operands]
        results = [peer.result, *(each.name for each in self.outputs[1:])]
        ending = "return " + " ".join(f"{each}.reshape(-1)," for each in results)
        lines = [f"{name} = {value!r}" for name, value in {**sizes, **scalars}.items()]
        if subject == FLEX:
            lines += _flex(peer, names, views, ending)
        else:
            call = f"    o = F.scaled_dot_product_attention(q, k, v, {peer.sdpa}, enable_gqa=q.size(1) > k.size(1))"
            lines.append("from torch.nn.attention import SDPBackend, sdpa_kernel")
            lines += _function(
                f"peer({names})", *views, f"with sdpa_kernel(SDPBackend.{BACKENDS[subject]}):", call, ending
            )
        self.text = "\n".join([*lines, ""])


def _flex(peer: _Peer, names: str, views: list[str], ending: str) -> list[str]:
    options = [peer.flex, "block_mask=mask", "enable_gqa=True", "return_aux=AuxRequest(lse=True)" * bool(peer.lse)]
    call = f"o{', aux' * bool(peer.lse)} = flex_attention(q, k, v, {', '.join(filter(None, options))})"
    made = f"create_block_mask({peer.mask}, None, None, q.size(2), k.size(2), device)" if peer.mask else "None"
    return [
        "from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention",
        *_function(f"block_mask({names})", *(views if peer.mask else []), f"return {made}"),
        "@torch.compile(mode='max-autotune-no-cudagraphs', dynamic=False, fullgraph=True)",
        *_function(f"attend(mask, {names})", *views, call, peer.lse, ending),
        "masks = []",
        *_function("peer(*arrays)", "masks[:] = masks or [block_mask(*arrays)]", "return attend(*masks, *arrays)"),
    ]


def _function(heading: str, *body: str) -> list[str]:
    return [f"def {heading}:", *(f"    {line}" for line in body if line)]
