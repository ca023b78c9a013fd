"""Prints a language model's continuation of a prompt, computed by the kernels in model.yaml and nothing else.

With a GPU, main.c runs them. With none they run on Kernwright's CPU executor, which is far slower.
"""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import yaml
from huggingface_hub.errors import HfHubHTTPError
from ml_dtypes import bfloat16, int4
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from tqdm import tqdm

import kernwright
from checkpoint import Arrays, Checkpoint, fetch, read
from kernwright.devices.choosing import has_gpu
from kernwright.toolchain.nvcc import find_nvcc

HERE = Path(__file__).parent
PAGE = 16


class Job(NamedTuple):
    prompt: list[int]
    count: int  # Of new tokens, at most.
    temperature: float = 0
    seed: int = 0


def spec_of(model: Checkpoint, *names: str) -> dict[str, Any]:
    """These kernels of model.yaml, at the model's sizes."""
    kernels = yaml.safe_load((HERE / "model.yaml").read_text(encoding="utf-8"))["kernels"]
    kernels["embed"]["sizes"].update(model.sizes)  # The others share that mapping.
    return {"kernels": {name: kernels[name] for name in names}}


def quantised(model: Checkpoint) -> Checkpoint:
    quantise = kernwright.load(spec_of(model, "quantise")).quantise

    def converted(layer: Arrays) -> Arrays:
        found = {"gains": layer["gains"]}
        for name, w in (item for item in layer.items() if item[0] != "gains"):
            codes, scales = (each.reshape(*w.shape[:-1], -1) for each in quantise(w.reshape(-1, w.shape[-1])))
            found |= {f"{name}_codes": codes, f"{name}_scales": scales}
        return found

    return replace(model, layers=[converted(each) for each in tqdm(model.layers, "quantising", leave=False)])


def layer_kernel(model: Checkpoint) -> str:
    return "layer" if "wq" in model.layers[0] else "layer_int4"


class Text(NamedTuple):
    """All that changes as a text grows."""

    ids: Any
    start: Any  # How many of them are in the caches.
    pages: Any
    caches: Any  # Each layer's keys and values.

    @classmethod
    def of(cls, model: Checkpoint, job: Job) -> "Text":
        pages = np.arange(-(-(len(job.prompt) + job.count) // PAGE), dtype=np.int32)
        caches = np.zeros((len(model.layers), 2, len(pages), model.sizes["G"], PAGE, model.sizes["E"]), bfloat16)
        ids = np.zeros(PAGE * len(pages), np.int32)
        ids[: len(job.prompt)] = job.prompt
        return cls(ids, np.zeros(1, np.int32), pages, caches)


def forward(kernels: kernwright.Kernels, model: Checkpoint, text: Text, tokens: int, job: Job) -> Any:
    """As in main.c, on the arrays of NumPy, PyTorch or CuPy. Gives the logits from which it drew the next token."""
    ids, start, pages, caches = text
    x, turn = kernels.embed(ids, start, model.table, model.frequency, T=tokens)
    for weights, (keys, values) in zip(tqdm(model.layers, "layers", leave=False), caches, strict=True):
        kernels[layer_kernel(model)](x, keys, values, pages, start, turn, model.epsilon, **weights)
    return kernels.sample(ids, start, x, model.epsilon, model.gain, model.head, job.temperature, job.seed)[-1]


def on_executor(model: Checkpoint, job: Job) -> Iterator[tuple[int, np.ndarray]]:
    """Each new token, with its logits."""
    kernels = kernwright.load(spec_of(model, "embed", layer_kernel(model), "sample"), device="cpu")
    text = Text.of(model, job)
    for step in range(job.count):
        logits = forward(kernels, model, text, 1 if step else len(job.prompt), job)
        yield (token := int(text.ids[text.start[0]])), logits
        if token in model.stop_ids:
            return


def export(model: Checkpoint, folder: Path) -> None:
    """Writes what the Makefile and main.c read: the spec, the sizes, and each array after its count of bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    is_int4 = layer_kernel(model) != "layer"
    defines = {**model.sizes, "LAYERS": len(model.layers), "INT4": int(is_int4), "EPSILON": model.epsilon}
    defines["STOP_IDS"] = ", ".join(map(str, [*model.stop_ids, -1]))
    texts = {
        "model.yaml": yaml.safe_dump(spec_of(model, "embed", layer_kernel(model), "sample"), sort_keys=False),
        "sizes.h": "".join(f"#define MODEL_{name} {value}\n" for name, value in defines.items()),
    }
    for path, text in ((folder / name, text) for name, text in texts.items()):
        if not path.exists() or path.read_text(encoding="utf-8") != text:  # Or make would compile it again.
            path.write_text(text, encoding="utf-8")
    layers = (each for layer in model.layers for each in layer.values())
    with (folder / "weights.bin").open("wb") as file:
        for array in (model.table, model.frequency, model.gain, model.head, *layers):
            if array.dtype == int4:
                low, high = (array.view(np.uint8).reshape(-1, 2) & 15).T
                array = low | high << 4
            file.write(array.nbytes.to_bytes(8, sys.byteorder) + array.tobytes())


def build(model: Checkpoint, folder: Path) -> Path:
    export(model, folder)
    nvcc = find_nvcc().path
    settings = [f"BUILD={folder.resolve()}", f"KERNWRIGHT={sys.executable} -m kernwright", f"NVCC={nvcc}"]
    settings += [f"LDFLAGS=-L{nvcc.parents[1] / 'lib'}"]  # Where NVIDIA's wheels have their libraries.
    subprocess.run(["make", "--no-print-directory", "-C", HERE, *settings], stdout=sys.stderr, check=True)
    return folder / "llm"


def on_gpu(model: Checkpoint, job: Job, folder: Path) -> Iterator[int]:
    command = [build(model, folder), folder / "weights.bin", job.count, job.temperature, job.seed, *job.prompt]
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) as program:
        yield from map(int, program.stdout or ())
    if program.returncode:
        raise SystemExit(program.returncode)


@click.command(help=__doc__)
@click.argument("prompt")
@click.option(
    "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", show_default=True, help="On the hub, or a folder."
)
@click.option("--tokens", type=click.IntRange(1), default=16, show_default=True, help="The most new ones.")
@click.option("--int4", "is_int4", is_flag=True, help="Quantise the layers' weights first.")
@click.option("--temperature", type=click.FloatRange(0), default=0.0, help="With 0, the likeliest token is taken.")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0)
def main(prompt: str, model: str, tokens: int, is_int4: bool, temperature: float, seed: int) -> None:
    try:
        folder = fetch(model)
        checkpoint = read(folder)
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        job = Job(tokenizer.encode(prompt).ids, tokens, temperature, seed)
        if not job.prompt:
            raise ValueError("the prompt is empty")
        checkpoint = quantised(checkpoint) if is_int4 else checkpoint
        if has_gpu():
            new = on_gpu(checkpoint, job, HERE / "build")
        else:
            new = (token for token, _ in on_executor(checkpoint, job))
        text, stream = "", DecodeStream(job.prompt, skip_special_tokens=True)
        with tqdm(new, "tokens", tokens, leave=False) as progress:
            for token in progress:
                text += stream.step(tokenizer, token) or ""
                progress.set_postfix_str(repr(text[-40:]))
    except (OSError, ValueError, HfHubHTTPError, kernwright.KernwrightError, subprocess.CalledProcessError) as error:
        raise click.ClickException(str(error)) from None
    print(prompt + text)


if __name__ == "__main__":
    main()
