"""Prints the ImageNet class of each picture, by ResNet-18 on the kernels in model.yaml and nothing else.

They run on a GPU, through PyCUDA, or else on Kernwright's CPU executor, which is far slower.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from PIL import Image
from safetensors.numpy import load_file
from tqdm import tqdm

import kernwright

SIDE = 224
_EPSILON = 1e-5  # PyTorch's, for a batch norm.


class ResNet18:
    """`folder` has timm's config.json and model.safetensors."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        if config.get("architecture") != "resnet18":
            raise ValueError(f"model.yaml is for timm's resnet18, and this is {config.get('architecture')}")
        self._config = config["pretrained_cfg"]
        self._tensors = load_file(folder / "model.safetensors")
        self.kernels = kernwright.load(Path(__file__).with_name("model.yaml"))
        self.stages = list(self._stages())

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        """From u8[H, W, 3]. The shorter side is resized so that the crop takes the model's share of it."""
        sides = np.array(pixels.shape[:2])
        resized = int(SIDE / self._config["crop_pct"]) * sides // sides.min()
        corner = np.round((resized - SIDE) / 2)
        centre, spread = (np.array(self._config[key]) for key in ("mean", "std"))
        return self.kernels.prepare(pixels, sides / resized, corner, centre, spread)

    def __call__(self, x: Any) -> tuple[Any, Any]:
        """The logits and the best class of each prepared picture."""
        for kernel, weights in tqdm(self.stages, "layers", leave=False):
            x = self.kernels[kernel](x, *weights)
        return x

    def _stages(self) -> Iterator[tuple[str, list[np.ndarray]]]:
        yield "stem", self._folded("conv1", "bn1")
        for layer, channels in enumerate((64, 128, 256, 512), 1):
            for block in (f"layer{layer}.0", f"layer{layer}.1"):
                weights = self._folded(f"{block}.conv1", f"{block}.bn1") + self._folded(
                    f"{block}.conv2", f"{block}.bn2"
                )
                if f"{block}.downsample.0.weight" in self._tensors:
                    shortcut = self._folded(f"{block}.downsample.0", f"{block}.downsample.1")
                    yield f"halving_block_{channels}", weights + shortcut
                else:
                    yield f"block_{channels}", weights
        yield "classify", [self._tensors["fc.weight"].astype(np.float16), self._tensors["fc.bias"]]

    def _folded(self, conv: str, norm: str) -> list[np.ndarray]:
        """A convolution's weights with channels last, and its bias, which take in the batch norm after it."""
        gain, shift, mean, variance = (
            self._tensors[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + _EPSILON)
        w = self._tensors[f"{conv}.weight"].transpose(0, 2, 3, 1) * scale[:, None, None, None]
        return [np.ascontiguousarray(w, np.float16), shift - mean * scale]


def fetch(model: str) -> Path:
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=["*.json", "*.safetensors"]))


@click.command(help=__doc__)
@click.argument("pictures", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
@click.option("--model", default="timm/resnet18.a1_in1k", show_default=True, help="On the hub, or a folder.")
def main(pictures: tuple[str, ...], model: str) -> None:
    try:
        decoded = [np.asarray(Image.open(each).convert("RGB")) for each in pictures]
        network = ResNet18(fetch(model))
        logits, best = network(np.stack([network.prepare(each) for each in tqdm(decoded, "resizing", leave=False)]))
    except (OSError, ValueError, HfHubHTTPError, kernwright.KernwrightError) as error:
        raise click.ClickException(str(error)) from None
    for picture, own, number in zip(pictures, logits, best, strict=True):
        print(f"{picture}: class {number}, with probability {1 / np.exp(own - own.max()).sum():.2f}")


if __name__ == "__main__":
    main()
