"""The peers of the convolutions: cuDNN, through PyTorch. A channels-last tensor is a permuted view."""

_LAST = "x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)\n"
_BACK = "\ny = y.permute(0, 2, 3, 1)"
_SKIP = "skip.permute(0, 3, 1, 2)"

# The epilogue runs as operators of its own, unless this is compiled.
EAGER = {
    "conv_channels_last": f"{_LAST}y = torch.relu_(F.conv2d(x, w, bias, padding=1).add_({_SKIP})){_BACK}",
    "conv_channels_first": "y = F.conv2d(x, w, padding=1)",
    "conv_stem": f"{_LAST}y = torch.relu_(F.conv2d(x, w, bias, stride=2, padding=3)){_BACK}",
    "conv_any_image": f"{_LAST}y = F.conv2d(x, w, padding=1){_BACK}",
}
# After the bias come the strides, the padding, the dilations and the groups.
FUSED = {
    "conv_channels_last": (
        f"{_LAST}y = torch.cudnn_convolution_add_relu(x, w, {_SKIP}, 1, bias, (1, 1), (1, 1), (1, 1), 1){_BACK}"
    ),
    "conv_stem": f"{_LAST}y = torch.cudnn_convolution_relu(x, w, bias, (2, 2), (3, 3), (1, 1), 1){_BACK}",
}
