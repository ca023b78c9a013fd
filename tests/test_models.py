"""A ViT block's kernels, at smaller sizes, chained as an engine would chain them, against the model in NumPy."""

import math

import numpy as np
import pytest
import yaml

from support import ROOT, Built, watchful_cpu

VIT = {"R": 37, "S": 32, "P": 8, "N": 17, "D": 64, "H": 2, "E": 32, "F": 128}


def built(name, sizes):
    spec = yaml.safe_load((ROOT / "configs/models" / name).read_text())
    for kernel in spec["kernels"].values():
        kernel["sizes"] = kernel["sizes"] | sizes
    return Built(yaml.safe_dump(spec, sort_keys=False), watchful_cpu("sm_90"))


def parameters(dtype, **shapes):
    """Matrices keep the scale of what they multiply."""
    generator = np.random.default_rng(0)
    found = {name: generator.normal(size=shape) / math.sqrt(fan_in) for name, (shape, fan_in) in shapes.items()}
    return {name: value.astype(dtype).astype(np.float64) for name, value in found.items()}


def attention(q, k, v):
    """Over [..., head, token, width], giving [..., token, head, width]."""
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(-2, -3)


def assert_close(got, wanted, roundoff):
    """Each value has been rounded at a handful of stores. A wrong index would be off by the values' own size."""
    assert np.abs(got - wanted).max() < 16 * roundoff * wanted.std()


def vit_in_numpy(images, p, centre, spread):
    (r, s, side, _, d, *_), count = VIT.values(), len(images)

    def norm(x, gain, shift):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * gain + shift

    resize = np.array([np.interp((np.arange(s) + 0.5) * r / s - 0.5, np.arange(r), unit) for unit in np.eye(r)])
    pixels = (np.einsum("buvc,ui,vj->bijc", images, resize, resize, optimize=True) / 255 - centre) / spread
    patches = pixels.reshape(count, s // side, side, s // side, side, 3).transpose(0, 1, 3, 5, 2, 4)
    tokens = patches.reshape(count, -1, 3 * side * side) @ p["embed"].T + p["embed_bias"]
    x = np.concatenate([np.broadcast_to(p["class_token"], (count, 1, d)), tokens], axis=1) + p["positions"]
    qkv = np.einsum("bnd,rhed->rbhne", norm(x, p["gain1"], p["shift1"]), p["qkv"]) + p["qkv_bias"][:, None, :, None]
    x = x + np.tensordot(attention(*qkv), p["o"], [(2, 3), (1, 2)]) + p["o_bias"]
    hidden = norm(x, p["gain2"], p["shift2"]) @ p["up"].T + p["up_bias"]
    return x + (hidden * (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2) @ p["down"].T + p["down_bias"]


def test_a_vit_block_from_decoded_images():
    (r, _, side, n, d, h, e, f), run = VIT.values(), built("vit_block.yaml", VIT).run
    vectors = ["embed_bias", "class_token", "gain1", "shift1", "gain2", "shift2", "o_bias", "down_bias"]
    p = parameters(
        np.float16, **dict.fromkeys(vectors, (d, 1)), embed=((d, 3 * side * side), 3 * side * side),
        positions=((n, d), 1), qkv=((3, h, e, d), d), qkv_bias=((3, h, e), 1), o=((d, h, e), d), up=((f, d), d),
        up_bias=(f, 1), down=((d, f), f),
    )  # fmt: skip
    images = np.random.default_rng(1).integers(0, 256, (3, r, r, 3))
    centre, spread = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

    patches = run("vit_preprocess", image=images, centre=centre, spread=spread).reshape(3, n - 1, -1)
    embedding = {"w": p["embed"], "bias": p["embed_bias"], "class_token": p["class_token"], "positions": p["positions"]}
    x = run("vit_embed", patches=patches, **embedding)
    normed = run("vit_norm", x=x, gain=p["gain1"], shift=p["shift1"])
    attended = attention(*run("vit_qkv", normed=normed, w=p["qkv"], bias=p["qkv_bias"]).astype(np.float64))
    x = run("vit_attention_output", attended=attended, w=p["o"], bias=p["o_bias"], x=x)
    normed = run("vit_norm", x=x, gain=p["gain2"], shift=p["shift2"])
    x = run("vit_mlp", normed=normed, x=x, **{name: p[name] for name in ("up", "up_bias", "down", "down_bias")})
    assert_close(x, vit_in_numpy(images, p, centre, spread), 2**-11)


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_check_passes_at_the_real_sizes(arch):
    real = Built((ROOT / "configs/models/vit_block.yaml").read_text(), watchful_cpu(arch))
    real.assert_compiles_cleanly()
    for plan in real.module.plans:
        real.assert_passes(plan.kernel.name)
