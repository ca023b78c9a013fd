"""The language model's example: a small random model against NumPy, and a pretrained one against transformers."""

import ctypes
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from ml_dtypes import bfloat16
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import checkpoint
import generate
from kernwright.devices.recording import Recording, link_recorder
from kernwright.emit.render import render
from kernwright.planner.demand import launch_demand
from kernwright.ptx.hazards import Hazards
from kernwright.ptx.scheduler import run_launch
from kernwright.selection import load
from support import ROOT, plan_text, watchful_cpu

EXAMPLE = ROOT / "examples/llm"
PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = {
    "model_type": "llama", "vocab_size": 200, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2,
    "intermediate_size": 192, "num_hidden_layers": 2, "rms_norm_eps": 1e-5, "rope_theta": 500.0,
}  # fmt: skip
JOB = generate.Job(list(range(3, 190, 6)), count=3)  # Its 32 tokens end a page, so the first new one starts another.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("model"), np.random.default_rng(0)
    shapes = {"model.embed_tokens": (200, 128), "lm_head": (200, 128), "model.norm": (128,)}
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{layer}.{name}_layernorm": (128,) for name in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{x}_proj": (n, 128) for x, n in zip("qkvo", (128, 64, 64, 128), strict=True)}
        shapes |= {f"{layer}.mlp.{x}_proj": (192, 128) for x in ("gate", "up")} | {f"{layer}.mlp.down_proj": (128, 192)}
    tensors = {
        name: generator.normal(size=shape) / shape[-1] ** (len(shape) / 2 - 0.5) for name, shape in shapes.items()
    }
    save_file({f"{name}.weight": each.astype(bfloat16) for name, each in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(200)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def small(folder):
    return checkpoint.read(checkpoint.fetch(str(folder)))


def logits_in_numpy(model, ids):
    """After each token, with no cache."""

    def norm(x, gain):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + model.epsilon) * gain

    def rotated(x):
        low, high = np.split(x, 2, axis=-1)
        turned = (low + 1j * high) * np.exp(1j * np.outer(np.arange(len(ids)), model.frequency))
        return np.concatenate([turned.real, turned.imag], axis=-1)

    x = model.table[ids].astype(float)
    for layer in model.layers:
        w = {name.removesuffix("_codes"): each.astype(float) for name, each in layer.items()}
        w |= {name: each * w[f"{name}_scales"].repeat(64, -1) for name, each in w.items() if f"{name}_scales" in w}
        q, k, v = (norm(x, w["gains"][0]) @ w[name].swapaxes(1, 2) for name in ("wq", "wk", "wv"))
        k, v = (each.repeat(len(q) // len(k), 0) for each in (k, v))
        weights = np.tril(np.exp(rotated(q) @ rotated(k).swapaxes(1, 2) / q.shape[-1] ** 0.5))
        x = x + np.hstack(weights / weights.sum(-1, keepdims=True) @ v) @ w["wo"].T
        gate, up = (norm(x, w["gains"][1]) @ w[name].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w["down"].T
    return norm(x, model.gain.astype(float)) @ model.head.astype(float).T


def assert_follows(wanted, tokens, logits):
    """Each activation has been rounded to bf16 a dozen times a layer. A wrong index is off by the values' size."""
    assert np.abs(np.array(logits) - wanted).max() < wanted.std() / 8
    assert list(tokens) == wanted.argmax(-1).tolist()


@pytest.mark.parametrize("is_int4", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_prompt_and_then_single_tokens_match_numpy(small, is_int4):
    model = generate.quantised(small) if is_int4 else small
    tokens, logits = zip(*generate.on_executor(model, JOB), strict=True)
    assert_follows(logits_in_numpy(model, [*JOB.prompt, *tokens[:-1]])[-JOB.count :], tokens, logits)


def test_the_command_prints_the_prompt_and_its_continuation(folder, small, monkeypatch):
    monkeypatch.setattr(generate, "has_gpu", lambda: False)
    result = CliRunner().invoke(generate.main, ["w3 w9 w15", "--model", folder, "--tokens", 1], catch_exceptions=False)
    assert result.stdout == f"w3 w9 w15 w{logits_in_numpy(small, [3, 9, 15])[-1].argmax()}\n"


@pytest.mark.long
def test_with_a_temperature_tokens_are_drawn_from_the_softmax(small):
    sample = generate.kernwright.load(generate.spec_of(small, "sample"), device="cpu").sample
    x, ids, start = np.ones((1, 128), np.float32), np.zeros(16 * 26, np.int32), np.zeros(1, np.int32)
    for _ in range(400):
        *_, logits = sample(ids, start, x, 1e-5, small.gain, small.head, 0.5, 7)
    shares = np.exp(2 * logits) / np.exp(2 * logits).sum()
    for likeliest in (1, 5, 50):
        own = np.argsort(-shares)[:likeliest]
        assert abs(np.isin(ids[1:401], own).mean() - shares[own].sum()) < 0.08


RUNTIME = {
    "cudaMalloc": "void **, size_t", "cudaMemcpy": "void *, const void *, size_t, size_t",
    "cudaMemcpyAsync": "void *, const void *, size_t, size_t, cudaStream_t", "cudaStreamCreate": "cudaStream_t *",
    "cudaStreamSynchronize": "cudaStream_t", "cudaStreamBeginCapture": "cudaStream_t, size_t",
    "cudaStreamEndCapture": "cudaStream_t, cudaGraph_t *", "cudaGraphLaunch": "cudaGraphExec_t, cudaStream_t",
    "cudaGraphInstantiate": "cudaGraphExec_t *, cudaGraph_t, size_t",
}  # fmt: skip
HEADER = """
    #include <stddef.h>
    typedef struct CUstream_st *cudaStream_t, *cudaGraph_t, *cudaGraphExec_t;
    typedef int cudaError_t;
    enum { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaStreamCaptureModeThreadLocal };
    static const char *cudaGetErrorString(int error) { return "a launcher refused"; }
"""


class Runtime:
    """What main.c calls of CUDA, on the executor. A graph replays the launches, with their arguments as captured."""

    def __init__(self, recording, memory, queue):
        self._recording, self._memory, self._queue, self.graph = recording, memory, queue, None

    def cudaMalloc(self, result, size):
        nan = np.full(1, 255, np.uint8)
        ctypes.c_uint64.from_address(result).value = self._memory.allocate("an array", size, nan).address

    def cudaMemcpy(self, to, source, size, is_to_host, *_):
        self.cudaStreamSynchronize()
        allocation = self._memory.find(address := source if is_to_host else to)
        places = allocation.locate(address - allocation.address + np.arange(size))
        if is_to_host:
            ctypes.memmove(to, allocation.data[places].tobytes(), size)
        else:
            allocation.data[places] = np.frombuffer(ctypes.string_at(source, size), np.uint8)

    cudaMemcpyAsync = cudaMemcpy

    def cudaStreamSynchronize(self, *_):
        while self._queue:
            launch = self._queue.pop(0)
            run_launch(self._recording.program(launch.kernel), launch, self._memory, [Hazards()])

    cudaStreamBeginCapture = cudaGraphInstantiate = cudaStreamSynchronize

    def cudaStreamCreate(self, result):
        ctypes.c_uint64.from_address(result).value = 0

    def cudaStreamEndCapture(self, *_):
        self.graph, self._queue[:] = list(self._queue), []

    def cudaGraphLaunch(self, *_):
        self._queue += self.graph


@pytest.mark.long
@pytest.mark.parametrize("is_int4", [False, True])
def test_the_c_program_gives_those_tokens_from_one_graph_until_the_text_ends(small, is_int4, tmp_path, capfd):
    model, ids, device = generate.quantised(small) if is_int4 else small, list(JOB.prompt), watchful_cpu("sm_90")
    for _ in range(JOB.count):
        ids.append(int(logits_in_numpy(model, ids)[-1].argmax()))
    assert len(set(ids[-JOB.count :])) == JOB.count
    generate.export(replace(model, stop_ids=ids[-1:]), tmp_path)
    (module,) = load([tmp_path / "model.yaml"])
    compiled = device.compile(module)
    (tmp_path / "model.h").write_text(render(module).header)
    pointers = "".join(f"int (*{name})({parameters});\n" for name, parameters in RUNTIME.items())
    (tmp_path / "cuda_runtime_api.h").write_text(HEADER + pointers)
    command = ["gcc", "-shared", "-fPIC", "-Wall", "-Werror", "-I.", "-Wl,-Bsymbolic", "-o", "llm.so"]
    subprocess.run([*command, EXAMPLE / "main.c", link_recorder(compiled)], cwd=tmp_path, check=True)

    recording, program = Recording(compiled, device.target, device.memory), ctypes.CDLL(str(tmp_path / "llm.so"))
    with recording.capture(device.sms) as queue:
        runtime, callbacks = Runtime(recording, device.memory, queue), []
        for name, parameters in RUNTIME.items():
            signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * len(parameters.split(",")))
            callbacks.append(signature(lambda *arguments, name=name: getattr(runtime, name)(*arguments) or 0))
            ctypes.c_void_p.in_dll(program, name).value = ctypes.cast(callbacks[-1], ctypes.c_void_p).value
        words = [str(each).encode() for each in ("llm", tmp_path / "weights.bin", JOB.count + 5, 0, 0, *JOB.prompt)]
        assert program.main(len(words), (ctypes.c_char_p * len(words))(*words)) == 0
    assert [*map(int, capfd.readouterr().out.split())] == ids[-JOB.count :]


@pytest.mark.long
def test_the_makefile_builds_the_program_against_cudas_own_runtime(small, tmp_path):
    program = generate.build(small, tmp_path)
    result = subprocess.run([program], capture_output=True, text=True)
    assert result.returncode == 1 and "give WEIGHTS" in result.stderr


@pytest.mark.parametrize("name", ["layer", "layer_int4"])
def test_a_layer_of_llama_3_8b_decodes_in_8_launches_and_moves_little_but_its_weights_and_cache(name):
    d, f, heads, sizes = 4096, 14336, (32 + 8) * 2 * 128, {"T": 1, "L": 512}
    model = replace(checkpoint.Checkpoint(*[None] * 8), sizes={"D": d, "H": 32, "G": 8, "E": 128, "F": f})
    (plan,) = plan_text(json.dumps({"arch": "sm_90", **generate.spec_of(model, name)})).plans
    launches = plan.on(plan.kernel.targets[0]).launches(sizes)
    least = d * (heads + 3 * f) * (2 if name == "layer" else 1 / 2 + 2 / 64) + 2 * 2 * 8 * 128 * 16 * 512
    assert len(launches) <= 8
    assert 1 <= sum(launch_demand(*each, plan.kernel, sizes).bytes for each in launches) / least <= 1.03


def test_a_model_of_another_kind_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"model_type": "gpt2"}))
    command = [sys.executable, EXAMPLE / "generate.py", "Hello", "--model", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.strip().endswith("this one's is gpt2")


@pytest.mark.long
def test_the_rotary_frequencies_of_llama_3_1_are_those_of_transformers():
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope["original_max_position_embeddings"] = 8192
    wanted = LlamaRotaryEmbedding(LlamaConfig(rope_parameters=dict(rope), max_position_embeddings=2**17)).inv_freq
    np.testing.assert_allclose(checkpoint.frequencies({"rope_scaling": rope}, 128), wanted, rtol=1e-5)


@pytest.mark.long
def test_a_pretrained_model_has_the_logits_and_the_greedy_tokens_of_transformers():
    import torch
    from transformers import AutoModelForCausalLM

    folder = checkpoint.fetch(PRETRAINED)
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode("The capital of France is").ids
    tokens, logits = zip(*generate.on_executor(checkpoint.read(folder), generate.Job(prompt, 4)), strict=True)
    theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    wanted = theirs(torch.tensor([[*prompt, *tokens[:-1]]])).logits[0, -4:].detach().numpy()
    print(f"the logits differ by at most {np.abs(logits - wanted).max():.3f}, and deviate by {wanted.std():.2f}")
    assert_follows(wanted, tokens, logits)
