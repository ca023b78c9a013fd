"""Times the example models, and transformers and timm. With no GPU, small ones run once on the CPU, untimed."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

import kernwright
from bench.report.models import EXAMPLES, Model
from bench.report.page import COMPILED, OUR_MODEL
from bench.report.supervisor import Record
from bench.report.workloads import NotInstalledError, installed

_LLAMA_3_8B = {
    "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192,
}  # fmt: skip
_SMALL_LLAMA = dict(zip(_LLAMA_3_8B, (200, 128, 192, 2, 4, 2, 8192), strict=True))
_CALLS, _WARM_ROUNDS, _ROUNDS = 32, 2, 5
_MOST_ERROR = 0.1  # Of the logits' norm. Both sides round to 16 bits in every layer.


class _Torch:
    def __init__(self) -> None:
        self.module = installed("torch")
        self.has_gpu = self.module.cuda.is_available()
        self.device = "cuda" if self.has_gpu else "cpu"

    def tensor(self, array: np.ndarray) -> Any:
        if array.dtype == bfloat16:
            return self.tensor(array.view(np.int16)).view(self.module.bfloat16)
        return self.module.from_numpy(array).to(self.device)

    def seconds(self, call: Callable[[], object], calls: int = _CALLS) -> float | None:
        """By the wall clock: the median over some rounds, after those that may compile."""
        call()
        if not self.has_gpu:
            return None

        def one_round() -> float:
            self.module.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(calls):
                call()
            self.module.cuda.synchronize()
            return (time.perf_counter() - started) / calls

        return median([one_round() for _ in range(_WARM_ROUNDS + _ROUNDS)][_WARM_ROUNDS:])

    def seconds_in_a_graph(self, call: Callable[[], object]) -> float | None:
        call()
        if not self.has_gpu:
            return None
        with self.module.cuda.graph(graph := self.module.cuda.CUDAGraph()):
            call()
        return self.seconds(graph.replay)


def run(model: Model, subject: str) -> Record:
    torch = _Torch()
    if subject == COMPILED and not torch.has_gpu:
        raise NotInstalledError("only PyTorch for CUDA has CUDA graphs")
    sys.path.append(str(EXAMPLES / model.example))
    torch.module.manual_seed(0)
    torch.module.compiler.reset()
    with torch.module.no_grad():
        return {"llm": _language_model, "vision": _image_model}[model.example](torch, subject, **model.options)


def _require_alike(ours: Any, theirs: Any) -> None:
    """The time of a model that computes something else is not kept."""
    if not (error := float((ours.float() - theirs.float()).norm() / theirs.float().norm())) < _MOST_ERROR:
        raise ValueError(f"our logits are off by {error:.0%}")


def _language_model(torch: _Torch, subject: str, is_int4: bool = False) -> Record:
    """The time of one more token, after a prompt."""
    transformers, (sizes, tokens) = (
        installed("transformers"),
        (_LLAMA_3_8B, 2048) if torch.has_gpu else (_SMALL_LLAMA, 20),
    )
    with torch.module.device(torch.device):
        config = transformers.LlamaConfig(**sizes)
        theirs = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.module.bfloat16).eval()
        prompt = torch.module.randint(config.vocab_size, (1, tokens))
    if subject == OUR_MODEL:
        return _our_language_model(torch, theirs, prompt, is_int4)
    # With a static cache, `generate` compiles its step with CUDA graphs.
    generate = partial(
        theirs.generate, prompt, do_sample=False, cache_implementation="static" if subject == COMPILED else None
    )
    long, short = (torch.seconds(partial(generate, min_new_tokens=n, max_new_tokens=n), 1) for n in (2 + _CALLS, 2))
    return {"seconds": long and short and (long - short) / _CALLS}


def _our_language_model(torch: _Torch, theirs: Any, prompt: Any, is_int4: bool) -> Record:
    checkpoint, generate = installed("checkpoint"), installed("generate")
    if is_int4:
        _round_to_int4(theirs)
    arrays = {name: each.cpu().view(torch.module.int16).numpy() for name, each in theirs.state_dict().items()}
    model = checkpoint.arranged(theirs.config.to_dict(), {name: each.view(bfloat16) for name, each in arrays.items()})
    model = replace(
        model,
        layers=[{name: torch.tensor(each) for name, each in layer.items()} for layer in model.layers],
        **{name: torch.tensor(getattr(model, name)) for name in ("table", "frequency", "gain", "head")},
    )
    model = generate.quantised(model) if is_int4 else model
    kernels = kernwright.load(generate.spec_of(model, "embed", generate.layer_kernel(model), "sample"))
    job = generate.Job(prompt[0].tolist(), count=(1 + _WARM_ROUNDS + _ROUNDS) * _CALLS)
    text = generate.Text(*map(torch.tensor, generate.Text.of(model, job)))
    forward = partial(generate.forward, kernels, model, text, job=job)
    _require_alike(forward(len(job.prompt)), theirs(prompt, logits_to_keep=1).logits[0, -1])
    weights = sum(each.nbytes for layer in model.layers for each in layer.values()) + model.head.nbytes
    read = weights + text.caches.nbytes * len(job.prompt) / len(text.ids)
    copy = torch.seconds(partial(model.head.clone().copy_, model.head))
    least = copy and copy * read / (2 * model.head.nbytes)
    return {"seconds": torch.seconds_in_a_graph(partial(forward, 1)), "copy_seconds": least}


def _round_to_int4(theirs: Any) -> None:
    """To weights that the example's quantiser keeps, so that the peer's logits vouch for ours."""
    for w in (each for each in theirs.model.layers.parameters() if each.ndim == 2):
        groups = w.view(-1, 64)
        scales = groups.abs().amax(1, keepdim=True) / 7
        groups.copy_((groups / scales).round() * scales)


def _image_model(torch: _Torch, subject: str, batch: int) -> Record:
    """From prepared pixels to logits."""
    classify, half = installed("classify"), torch.module.float16
    theirs = installed("timm").create_model("resnet18", zero_init_last=False).eval()
    weights = {name: each.clone() for name, each in theirs.state_dict().items()}
    theirs = theirs.to(torch.device, half, memory_format=torch.module.channels_last)
    x = torch.module.randn(
        batch if torch.has_gpu else 1, classify.SIDE, classify.SIDE, 3, dtype=half, device=torch.device
    )
    planes, torch.module.backends.cudnn.benchmark = x.permute(0, 3, 1, 2), True
    if subject != OUR_MODEL:
        peer = torch.module.compile(theirs, mode="reduce-overhead", dynamic=False) if subject == COMPILED else theirs
        return {"seconds": torch.seconds(partial(peer, planes))}
    with TemporaryDirectory() as folder:
        installed("safetensors.torch").save_file(weights, Path(folder, "model.safetensors"))
        Path(folder, "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
        ours = classify.ResNet18(Path(folder))
    ours.stages = [(kernel, [*map(torch.tensor, own)]) for kernel, own in ours.stages]
    _require_alike(ours(x)[0], theirs(planes))
    return {"seconds": torch.seconds_in_a_graph(partial(ours, x))}
