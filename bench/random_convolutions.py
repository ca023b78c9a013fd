"""Seeded random convolutions of the sizes that models have."""

from random import Random
from typing import Any

import yaml

_EPILOGUES = ["{sum}", "{sum} + bias[f]", "relu({sum} + bias[f])", "silu({sum} + bias[f])", "relu({sum} + {skip})"]
_CHANNELS = [3, 24, 32, 64, 64, 96, 128, 128, 192, 256, 256, 320, 512]
_POSITIONS, _TAPS = "tij", "qrs"


def spec_text(count: int, seed: int) -> str:
    generator = Random(f"convolutions {seed}")
    kernels = {f"convolution_{number}": _layer(generator) for number in range(count)}
    return yaml.safe_dump({"kernels": kernels}, sort_keys=False)


def _layer(generator: Random) -> dict[str, Any]:
    """A quarter have channels first, and a quarter are not two-dimensional. In half, the batch is given at launch."""
    rank, is_planar = generator.choice([1, 2, 2, 2, 2, 2, 2, 3]), generator.random() < 0.25
    channels, filters = generator.choice(_CHANNELS), generator.choice(_CHANNELS[3:])
    taps = generator.choice([3, 7] if channels == 3 and rank < 3 else [1, 3, 3, 3, 5 if rank < 3 else 3])
    step, dilation = generator.choice([(1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (1, 2)])
    padding = generator.choice([dilation * (taps // 2)] * 3 + [0])
    side = generator.choice({1: [1500, 3000, 4096], 2: [14, 28, 32, 56, 64, 75, 112], 3: [16, 24]}[rank])
    length = (side + 2 * padding - dilation * (taps - 1) - 1) // step + 1
    batch = max(round(2 ** generator.uniform(22, 25) / filters / length**rank), 1)
    dtype = generator.choice(["f16", "bf16"])

    def spelt(first: object, middle: list[Any], last: object) -> str:
        return ", ".join(map(str, [first, last, *middle] if is_planar else [first, *middle, last]))

    positions, offsets = [*_POSITIONS[-rank:]], [*_TAPS[-rank:]]
    pixels = [f"{step} * {i} + {dilation} * {r} - {padding}" for i, r in zip(positions, offsets, strict=True)]
    at, output = spelt("b", positions, "f"), f"{dtype}[{spelt('B', [length] * rank, filters)}]"
    product = f"sum(x[{spelt('b', pixels, 'c')}] * w[{spelt('f', offsets, 'c')}])"
    value = generator.choice(_EPILOGUES).format(sum=product, skip=f"skip[{at}]")
    inputs = {
        "x": {"type": f"{dtype}[{spelt('B', [side] * rank, channels)}]", "outside": 0},
        "w": f"{dtype}[{spelt(filters, [taps] * rank, channels)}]",
        "bias": f"{dtype}[{filters}]",
        "skip": output,
    }
    return {
        "sizes": {"B": {"typical": batch} if generator.random() < 0.5 else batch},
        "inputs": {name: each for name, each in inputs.items() if f"{name}[" in value},
        "outputs": {"y": output},
        "compute": f"y[{at}] = {value}",
    }
