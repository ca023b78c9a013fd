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

  group_norm:
    sizes: {B: {typical: 2}, P: {typical: [4096, 262144]}}
    inputs: {x: "f16[B, P, 32, 10]", gain: "f16[32, 10]", shift: "f16[32, 10]"}
    outputs: {y: "f16[B, P, 32, 10]"}
    compute: |
      centre[b, g] = mean(x[b, p, g, c])
      scale[b, g] = rsqrt(mean((x[b, p, g, c] - centre[b, g]) ** 2) + 1e-5)
      y[b, p, g, c] = silu((x[b, p, g, c] - centre[b, g]) * scale[b, g] * gain[g, c] + shift[g, c])

  nv12_to_rgb:
    sizes: {H: {typical: 2160, multiple_of: 2}, W: {typical: 3840, multiple_of: 2}}
    inputs: {luma: "u8[H, W]", chroma: "u8[H // 2, W // 2, 2]"}
    outputs: {rgb: "u8[H, W, 3]"}
    ranges: {i: H, j: W}
    compute: |
      l[i, j] = 1.164 * (luma[i, j] - 16)
      u[i, j] = chroma[i // 2, j // 2, 0] - 128
      v[i, j] = chroma[i // 2, j // 2, 1] - 128
      rgb[i, j, 0] = l[i, j] + 1.596 * v[i, j]
      rgb[i, j, 1] = l[i, j] - 0.392 * u[i, j] - 0.813 * v[i, j]
      rgb[i, j, 2] = l[i, j] + 2.017 * u[i, j]

  resize_and_normalise:
    sizes: {B: {typical: 64}, H: {typical: 480, min: 1}, W: {typical: 641, min: 1}}
    inputs: {x: {type: "u8[B, H, W, 3]", outside: clamp}, centre: "f32[3]", scale: "f32[3]"}
    outputs: {y: "f16[B, 3, 224, 224]"}
    ranges: {i: 224, j: 224, r: 2, s: 2}
    compute: |
      row[i] = (i + 0.5) * H / 224 - 0.5
      column[j] = (j + 0.5) * W / 224 - 0.5
      y[b, c, i, j] = (sum(x[b, floor(row[i]) + r, floor(column[j]) + s, c] * (1 - abs(row[i] - floor(row[i]) - r))
                           * (1 - abs(column[j] - floor(column[j]) - s))) - centre[c]) * scale[c]
