"""The peers of the image maps and the quantisers, in PyTorch's own operators. A four-bit tensor is its bytes."""

_E2M1 = "[0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]"
_UNPACK = "def unpacked(pairs):\n    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)\n"
_PACK = "q = codes[..., ::2] & 15 | codes[..., 1::2] << 4\n"

EAGER = {
    "group_norm": """
planes = x.view(B, P, 1, 320).permute(0, 3, 1, 2)  # In the memory format channels_last.
y = F.silu(F.group_norm(planes, 32, gain.view(-1), shift.view(-1))).permute(0, 2, 3, 1)
""",
    "nv12_to_rgb": """
light = 1.164 * (luma.view(H // 2, 2, W // 2, 2).float() - 16)
u, v = (chroma[:, None, :, None].float() - 128).unbind(-1)
channels = light.add(v, alpha=1.596), light - 0.392 * u - 0.813 * v, light.add(u, alpha=2.017)
rgb = torch.stack(channels, -1).round().clamp(0, 255).to(torch.uint8)
""",
    "resize_and_normalise": """
resized = F.interpolate(x.permute(0, 3, 1, 2).float(), (224, 224), mode="bilinear")
y = ((resized - centre[:, None, None]) * scale[:, None, None]).half()
""",
    "quantise_int4": """
groups = w.view(-1, 128).float()
s = (groups.abs().amax(1, keepdim=True) / 7).half()
codes = (groups / s).round().clamp(-8, 7).to(torch.int8).view(torch.uint8)
"""
    + _PACK,
    "quantise_mxfp4": """
groups = x.view(-1, 32).float()
exponents = (groups.abs().amax(1, keepdim=True) / 6).log2().ceil().clamp(-127, 127)
size = groups.abs() / exponents.exp2()
codes = torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4).round().clamp(max=7).to(torch.uint8)
codes, s = codes + 8 * (groups < 0).to(torch.uint8), (exponents + 127).to(torch.uint8)
"""
    + _PACK,
    "quantise_fp8_blocks": """
blocks = w.view(32, 128, 56, 128).float()
s = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-4) / 448
q = (blocks / s).to(torch.float8_e4m3fn)
""",
    "dequantise_int4": _UNPACK + "w = (unpacked(q).view(-1, 128).half() - unpacked(z).view(-1, 1)) * s.view(-1, 1)",
    "dequantise_mxfp4": _UNPACK
    + f"values = torch.tensor({_E2M1}, dtype=torch.bfloat16, device=q.device)\n"
    + "w = values[unpacked(q).int()].view(-1, 32) * s.view(-1, 1).bfloat16()",
}
