"""The peers of the stencils: cuDNN through PyTorch's convolutions and pools, or else slices of a padded tensor."""

_CHANNELS_FIRST = "x = x.permute(0, 3, 1, 2)\n"
_CHANNELS_LAST = ".permute(0, 2, 3, 1)"
_SIX = (
    "p[:-2, 1:-1, 1:-1] + p[2:, 1:-1, 1:-1] + p[1:-1, :-2, 1:-1] + p[1:-1, 2:, 1:-1]"
    " + p[1:-1, 1:-1, :-2] + p[1:-1, 1:-1, 2:]"
)
_FOUR = "p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]"


def _padded(name: str, rank: int, mode: str) -> str:
    """By one on every side, as `p`."""
    return f"p = F.pad({name}[None], (1,) * {2 * rank}, mode={mode!r})[0]\n"


def _depthwise(padding: int, stride: int = 1) -> str:
    return f"y = F.conv2d(x, w[:, None], stride={stride}, padding={padding}, groups=len(w))"


def _separable(mode: str, dtype: str) -> str:
    return f"""
reach, taps = len(w) // 2, w.to(torch.{dtype})
rows = F.conv2d(F.pad(x[:, None].to(torch.{dtype}), (reach, reach, 0, 0), mode={mode!r}), taps.view(1, 1, 1, -1))
y = F.conv2d(F.pad(rows, (0, 0, reach, reach), mode={mode!r}), taps.view(1, 1, -1, 1))
"""


_TO_BYTES = "y = y.round().clamp(0, 255).to(torch.uint8)"

EAGER = {
    "heat_3d": f"{_padded('u', 3, 'replicate')}v = u + rate * ({_SIX} - 6 * u)",
    "blur_5x5": "blurred = F.conv2d(image[None, None], taps[None, None], padding=2)",
    "causal_conv": """
y = F.conv1d(x.transpose(1, 2), w.T[:, None], padding=3, groups=w.shape[1])
y = F.silu(y[..., :-3]).transpose(1, 2)
""",
    "max_pool": f"{_CHANNELS_FIRST}y = F.max_pool2d(x, 3, 2, 1){_CHANNELS_LAST}",
    "wave_2d": f"{_padded('u', 2, 'circular')}old = 2 * u - old + 0.1 * ({_FOUR} - 4 * u)",
    "box_3d": "v = F.avg_pool3d(u[None], 3, 1, 1)",
    "depthwise": _depthwise(1),
    "fir": "y = F.conv1d(x[None], h.flip(0)[None, None], padding=len(h) - 1)[0, :N]",
    "pool_planes": "y = F.max_pool2d(x, 2)",
    "dilate": """
p = F.pad(x[None], (1,) * 4, mode='replicate')[0]
rows = torch.maximum(torch.maximum(p[:, :-2], p[:, 1:-1]), p[:, 2:])
y = torch.maximum(torch.maximum(rows[:-2], rows[1:-1]), rows[2:])
""",
    "sharpen_rgb": f"""
p = F.pad(x.permute(2, 0, 1)[None], (1,) * 4, mode='replicate')[0].permute(1, 2, 0)
y = 5 * x - ({_FOUR})
""",
    "wave_step": """
p, total = F.pad(u, (4,) * 6), 0
for r in range(9):
    total = total + w[r] * (p[r : r + N, 4:-4, 4:-4] + p[4:-4, r : r + N, 4:-4] + p[4:-4, 4:-4, r : r + N])
old = 2 * u - old + speed * total
""",
    "heat_in_turns": f"""
for t in range(S):
    p = u[t % 2]
    u[(t + 1) % 2, 1:-1, 1:-1] = ({_FOUR}) / 4
""",
    "odd_box": "y = F.avg_pool2d(F.pad(x, (1,) * 4, mode='replicate'), 3, 1)",
    "two_pass_blur": """
p = F.pad(x[None], (1, 1), mode='reflect')[0]
p = F.pad(((p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]) / 4)[None], (0, 0, 1, 1), mode='reflect')[0]
y = (p[:-2] + 2 * p[1:-1] + p[2:]) / 4
""",
    "blur_then_sobel": """
smooth = F.conv2d(F.pad(x[None].float(), (2,) * 4, mode='reflect'), g[None, None])
p = F.pad(smooth, (1,) * 4, mode='replicate')[0]
across, down = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
across, down = across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
strength = across.abs() + down.abs()
""",
    "three_smoothings": f"""
y = x
for _ in range(3):
    p = F.pad(y, (1,) * 4)
    y = ({_FOUR}) / 4
""",
    "two_jacobi_steps": f"v = u\nfor _ in range(2):\n    {_padded('v', 3, 'replicate')}    v = ({_SIX}) / 8",
    "separable_9": _separable("reflect", "float16"),
    "separable_31": _separable("replicate", "float32") + _TO_BYTES,
    "depthwise_planes": _depthwise(3),
    "depthwise_halved": _depthwise(1, stride=2),
    "depthwise_channels_last": (
        f"{_CHANNELS_FIRST}y = F.conv2d(x, w.permute(2, 0, 1)[:, None], padding=1, groups=w.shape[2]){_CHANNELS_LAST}"
    ),
}
