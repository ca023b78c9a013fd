# Convolutions, images and stencils.
kernels:
  conv_channels_last:
    sizes: {B: {typical: 128}}
    inputs: {x: {type: "f16[B, 56, 56, 64]", outside: 0}, w: "f16[64, 3, 3, 64]", bias: "f16[64]", skip: "f16[B, 56, 56, 64]"}
    outputs: {y: "f16[B, 56, 56, 64]"}
    compute: y[b, i, j, f] = relu(sum(x[b, i + r - 1, j + s - 1, c] * w[f, r, s, c]) + bias[f] + skip[b, i, j, f])

  conv_channels_first:
    sizes: {B: {typical: 128}}
    inputs: {x: {type: "f16[B, 128, 28, 28]", outside: 0}, w: "f16[128, 128, 3, 3]"}
    outputs: {y: "f16[B, 128, 28, 28]"}
    compute: y[b, f, i, j] = sum(x[b, c, i + r - 1, j + s - 1] * w[f, c, r, s])

  conv_stem:
    sizes: {B: {typical: 128}}
    inputs: {x: {type: "f16[B, 224, 224, 3]", outside: 0}, w: "f16[64, 7, 7, 3]", bias: "f16[64]"}
    outputs: {y: "f16[B, 112, 112, 64]"}
    compute: y[b, i, j, f] = relu(sum(x[b, 2 * i + r - 3, 2 * j + s - 3, c] * w[f, r, s, c]) + bias[f])

  conv_any_image:
    sizes: {B: {typical: 2}, H: {typical: 128}, W: {typical: 128}}
    inputs: {x: {type: "bf16[B, H, W, 512]", outside: 0}, w: "bf16[512, 3, 3, 512]"}
    outputs: {y: "bf16[B, H, W, 512]"}
    compute: y[b, i, j, f] = sum(x[b, i + r - 1, j + s - 1, c] * w[f, r, s, c])
