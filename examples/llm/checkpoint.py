"""Reads a Llama-style checkpoint, from the model hub or a folder, as the arguments of the kernels in model.yaml."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from ml_dtypes import bfloat16
from safetensors.numpy import load_file

Arrays = dict[str, np.ndarray]

_MATRICES = {
    "wq": "self_attn.q_proj",
    "wk": "self_attn.k_proj",
    "wv": "self_attn.v_proj",
    "wo": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


@dataclass
class Checkpoint:
    sizes: dict[str, int]
    epsilon: float
    stop_ids: list[int]
    table: np.ndarray
    frequency: np.ndarray
    layers: list[Arrays]  # Each in the order of its kernel's arguments.
    gain: np.ndarray
    head: np.ndarray


def fetch(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors"]))


def read(folder: Path) -> Checkpoint:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    wanted = {"model_type": "llama", "hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
    for key, value in wanted.items():
        if config.get(key, value) != value:
            raise ValueError(f"model.yaml is for models whose {key} is {value}, and this one's is {config[key]}")
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise ValueError(f"{folder} has no model.safetensors")
    tensors = {name: each.astype(bfloat16, copy=False) for file in files for name, each in load_file(file).items()}
    return arranged(config, tensors)


def arranged(config: dict[str, Any], tensors: Arrays) -> Checkpoint:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    head_width = config.get("head_dim") or width // heads
    sizes = {"V": config["vocab_size"], "D": width, "H": heads, "G": config.get("num_key_value_heads") or heads}
    sizes |= {"E": head_width, "F": config["intermediate_size"]}

    def layer(prefix: str) -> Arrays:
        gains = np.stack([tensors[f"{prefix}{name}_layernorm.weight"] for name in ("input", "post_attention")])
        matrices = {name: tensors[f"{prefix}{stored}.weight"] for name, stored in _MATRICES.items()}
        by_head = {name: matrices[name].reshape(-1, head_width, width) for name in ("wq", "wk", "wv")}
        return {"gains": gains, **matrices, **by_head}

    table, stop = tensors["model.embed_tokens.weight"], config.get("eos_token_id")
    return Checkpoint(
        sizes,
        config["rms_norm_eps"],
        stop if isinstance(stop, list) else [stop] * (stop is not None),
        table,
        frequencies(config, head_width),
        [layer(f"model.layers.{number}.") for number in range(config["num_hidden_layers"])],
        tensors["model.norm.weight"],
        tensors.get("lm_head.weight", table),
    )


def frequencies(config: dict[str, Any], head_width: int) -> np.ndarray:
    """In radians a token. Llama 3.1 slows those that turn only a few times in the context that it was trained on."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta, kind = rope.get("rope_theta", config.get("rope_theta", 10000)), rope.get("rope_type", rope.get("type"))
    frequency = float(theta) ** -(np.arange(0, head_width, 2) / head_width)
    if kind == "llama3":
        turns = rope["original_max_position_embeddings"] * frequency / (2 * np.pi)
        frequency *= np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1])
    elif kind not in (None, "default"):
        raise ValueError(f"rotary embeddings of the type {kind} need their frequencies in checkpoint.py")
    return frequency.astype(np.float32)
