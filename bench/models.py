"""Times the example models on a GPU, with random weights at real sizes, beside transformers and timm.

It prints a table for docs/performance.md. With no GPU it only compares the logits of small models, on the CPU.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from ml_dtypes import bfloat16

import kernwright

sys.path += [str(Path(__file__).parents[1] / "examples" / name) for name in ("llm", "vision")]

_LLAMA_3_8B = {
    "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192,
}  # fmt: skip
_SMALL_LLAMA = dict(zip(_LLAMA_3_8B, (200, 128, 192, 2, 4, 2, 8192), strict=True))
_CALLS, _ROUNDS = 32, 5
_MOST_ERROR = 0.1  # Of the logits' norm. Both sides round to 16 bits in every layer.

Row = tuple[str, float | None, float | None, float | None, float | None]  # Seconds: ours, eager, compiled and least.


def _seconds(torch: Any, call: Callable[[], object], calls: int = _CALLS) -> float:
    """The median over some rounds, after two that may compile."""

    def one_round() -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / calls

    return median([one_round() for _ in range(2 + _ROUNDS)][2:])


def _seconds_in_a_graph(torch: Any, call: Callable[[], object]) -> float:
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return _seconds(torch, graph.replay)


def _require_alike(ours: Any, theirs: Any) -> None:
    """The time of a model that computes something else is not shown."""
    if not (error := float((ours.float() - theirs.float()).norm() / theirs.float().norm())) < _MOST_ERROR:
        raise click.ClickException(f"our logits are off by {error:.0%}")


def _tensor(torch: Any, device: str, array: np.ndarray) -> Any:
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).to(device).view(torch.bfloat16)
    return torch.from_numpy(array).to(device)


def _language_model(torch: Any, device: str) -> Iterator[Row]:
    """The time of one more token, after a prompt."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    import checkpoint
    import generate

    config, tokens = (LlamaConfig(**_LLAMA_3_8B), 2048) if device == "cuda" else (LlamaConfig(**_SMALL_LLAMA), 20)
    with torch.device(device):
        theirs = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        prompt = torch.randint(config.vocab_size, (1, tokens))
    arrays = {name: each.cpu().view(torch.int16).numpy().view(bfloat16) for name, each in theirs.state_dict().items()}
    model, move = checkpoint.arranged(config.to_dict(), arrays), partial(_tensor, torch, device)
    model = replace(
        model,
        layers=[{name: move(each) for name, each in layer.items()} for layer in model.layers],
        **{name: move(getattr(model, name)) for name in ("table", "frequency", "gain", "head")},
    )

    def their_step(is_compiled: bool) -> float:
        """With a static cache, `generate` compiles its step with CUDA graphs."""
        run = partial(theirs.generate, prompt, do_sample=False, cache_implementation="static" if is_compiled else None)
        long, short = (partial(run, min_new_tokens=count, max_new_tokens=count) for count in (2 + _CALLS, 2))
        return (_seconds(torch, long, 1) - _seconds(torch, short, 1)) / _CALLS

    peers = (their_step(False), their_step(True)) if device == "cuda" else (None, None)
    job = generate.Job(prompt[0].tolist(), count=(3 + _ROUNDS) * _CALLS)
    for name, own in (("bf16", model), ("int4", generate.quantised(model))):
        kernels = kernwright.load(generate.spec_of(own, "embed", generate.layer_kernel(own), "sample"))
        text = generate.Text(*map(move, generate.Text.of(own, job)))
        logits = generate.forward(kernels, own, text, tokens, job)
        if own is model:
            _require_alike(logits, theirs(prompt, logits_to_keep=1).logits[0, -1])
        ours = least = None
        if device == "cuda":
            ours = _seconds_in_a_graph(torch, partial(generate.forward, kernels, own, text, 1, job))
            read = sum(each.nbytes for layer in own.layers for each in layer.values()) + own.head.nbytes
            copy = torch.empty_like(own.head)
            least = (read + text.caches.nbytes) / (2 * copy.nbytes) * _seconds(torch, partial(copy.copy_, own.head))
        yield f"Llama, {name}: a token after {tokens:,}", ours, *peers, least


def _image_model(torch: Any, device: str) -> Iterator[Row]:
    """From prepared pixels to logits."""
    import timm
    from safetensors.torch import save_file

    import classify

    theirs = timm.create_model("resnet18", zero_init_last=False).eval()
    with TemporaryDirectory() as folder:
        save_file(theirs.state_dict(), Path(folder, "model.safetensors"))
        Path(folder, "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
        ours = classify.ResNet18(Path(folder))
    ours.stages = [(kernel, [_tensor(torch, device, each) for each in weights]) for kernel, weights in ours.stages]
    theirs = theirs.to(device, torch.float16, memory_format=torch.channels_last)
    compiled, torch.backends.cudnn.benchmark = torch.compile(theirs, mode="reduce-overhead", dynamic=False), True
    for batch in (1, 64) if device == "cuda" else (1,):
        x = torch.randn(batch, classify.SIDE, classify.SIDE, 3, dtype=torch.float16, device=device)
        _require_alike(ours(x)[0], theirs(planes := x.permute(0, 3, 1, 2)))
        times: list[float | None] = [None] * 3
        if device == "cuda":
            peers = (_seconds(torch, partial(each, planes)) for each in (theirs, compiled))
            times = [_seconds_in_a_graph(torch, partial(ours, x)), *peers]
        yield f"ResNet-18, a batch of {batch}", times[0], times[1], times[2], None


_MODELS = {"llm": _language_model, "vision": _image_model}


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(list(_MODELS)))
def main(models: tuple[str, ...]) -> None:
    import torch

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Median microseconds on {torch.cuda.get_device_name()}.\n" if device == "cuda" else "Not timed: no GPU.\n")
    print("| model | Kernwright | eager | compiled | its bytes at copy's rate |\n|---|--:|--:|--:|--:|")
    with torch.no_grad():
        for name, *times in (row for each in models or _MODELS for row in _MODELS[each](torch, device)):
            print(f"| {name} | {' | '.join(f'{each * 1e6:.0f}' if each else '-' for each in times)} |", flush=True)


if __name__ == "__main__":
    main()
