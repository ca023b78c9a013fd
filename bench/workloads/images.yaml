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

  pitched_gain:
    inputs: {x: {type: "u8[1080, 1917]", strides: [2048, 1], align: 256}, gain: f32}
    outputs: {y: {type: "u8[1080, 1917]", strides: [2048, 1], align: 256}}
    compute: y[i, j] = x[i, j] * gain

  wave_step:
    sizes: {N: {typical: 513}}
    inputs: {u: {type: "f32[N, N, N]", outside: 0}, old: "f32[N, N, N]", speed: "f32[N, N, N]", w: "f32[9]"}
    outputs: {old: "f32[N, N, N]"}
    compute: |
      old[i, j, k] = 2 * u[i, j, k] - old[i, j, k] + speed[i, j, k] * sum(
          w[r] * (u[i + r - 4, j, k] + u[i, j + r - 4, k] + u[i, j, k + r - 4]))

  heat_in_turns:  # The buffers take turns, and each step is a stencil.
    sizes: {S: {typical: 100}}
    inputs: {u: "f32[2, 4097, 4097]"}
    outputs: {u: "f32[2, 4097, 4097]"}
    compute: |
      for t in range(S):
          for i in range(1, 4096):
              for j in range(1, 4096):
                  u[(t + 1) % 2, i, j] = (u[t % 2, i - 1, j] + u[t % 2, i + 1, j]
                                          + u[t % 2, i, j - 1] + u[t % 2, i, j + 1]) / 4

  odd_box:
    inputs: {x: {type: "f16[64, 1001, 1001]", outside: clamp}}
    outputs: {y: "f16[64, 1001, 1001]"}
    ranges: {r: 3, s: 3}
    compute: y[b, i, j] = mean(x[b, i + r - 1, j + s - 1])

  odd_bias:
    sizes: {M: {typical: 8192}}
    inputs: {x: "f16[M, 4099]", bias: "f16[4099]"}
    outputs: {y: "f16[M, 4099]"}
    compute: y[m, n] = relu(x[m, n] + bias[n])

  odd_column_sums:
    inputs: {x: "f32[1001, 1001]"}
    outputs: {y: "f32[1001]"}
    compute: y[j] = sum(x[i, j])

  two_pass_blur:  # One launch.
    sizes: {H: {typical: 4001}, W: {typical: 6001}}
    inputs: {x: {type: "f32[H, W]", outside: reflect}}
    temporaries: {across: {type: "f32[H, W]", outside: reflect}}
    outputs: {y: "f32[H, W]"}
    compute: |
      across[i, j] = (x[i, j - 1] + 2 * x[i, j] + x[i, j + 1]) / 4
      y[i, j] = (across[i - 1, j] + 2 * across[i, j] + across[i + 1, j]) / 4

  blur_then_sobel:
    sizes: {H: {typical: 4096}, W: {typical: 6144}}
    inputs: {x: {type: "u8[H, W]", outside: reflect}, g: "f32[5, 5]"}
    temporaries: {smooth: {type: "f32[H, W]", outside: clamp}}
    outputs: {strength: "f32[H, W]", across: "f32[H, W]"}
    ranges: {i: H, j: W}
    compute: |
      smooth[i, j] = sum(x[i + r - 2, j + s - 2] * g[r, s])
      across[i, j] = (smooth[i - 1, j + 1] + 2 * smooth[i, j + 1] + smooth[i + 1, j + 1]
                      - smooth[i - 1, j - 1] - 2 * smooth[i, j - 1] - smooth[i + 1, j - 1])
      down[i, j] = (smooth[i + 1, j - 1] + 2 * smooth[i + 1, j] + smooth[i + 1, j + 1]
                    - smooth[i - 1, j - 1] - 2 * smooth[i - 1, j] - smooth[i - 1, j + 1])
      strength[i, j] = abs(across[i, j]) + abs(down[i, j])

  three_smoothings:
    inputs: {x: {type: "f32[4001, 6001]", outside: 0}}
    temporaries: {a: {type: "f32[4001, 6001]", outside: 0}, b: {type: "f32[4001, 6001]", outside: 0}}
    outputs: {y: "f32[4001, 6001]"}
    compute: |
      a[i, j] = (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]) / 4
      b[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / 4
      y[i, j] = (b[i - 1, j] + b[i + 1, j] + b[i, j - 1] + b[i, j + 1]) / 4

  two_jacobi_steps:
    inputs: {u: {type: "f32[512, 512, 512]", outside: clamp}}
    temporaries: {half: {type: "f32[512, 512, 512]", outside: clamp}}
    outputs: {v: "f32[512, 512, 512]"}
    compute: |
      half[k, j, i] = (u[k - 1, j, i] + u[k + 1, j, i] + u[k, j - 1, i] + u[k, j + 1, i]
                       + u[k, j, i - 1] + u[k, j, i + 1]) / 8
      v[k, j, i] = (half[k - 1, j, i] + half[k + 1, j, i] + half[k, j - 1, i] + half[k, j + 1, i]
                    + half[k, j, i - 1] + half[k, j, i + 1]) / 8

  separable_9:
    inputs: {x: {type: "f16[16, 2160, 3840]", outside: reflect}, w: "f32[9]"}
    temporaries: {rows: {type: "f16[16, 2160, 3840]", outside: reflect}}
    outputs: {y: "f16[16, 2160, 3840]"}
    compute: |
      rows[b, i, j] = sum(x[b, i, j + s - 4] * w[s])
      y[b, i, j] = sum(rows[b, i + r - 4, j] * w[r])

  separable_31:
    inputs: {x: {type: "u8[16, 2160, 3840]", outside: clamp}, w: "f32[31]"}
    temporaries: {rows: {type: "f32[16, 2160, 3840]", outside: clamp}}
    outputs: {y: "u8[16, 2160, 3840]"}
    compute: |
      rows[b, i, j] = sum(x[b, i, j + s - 15] * w[s])
      y[b, i, j] = sum(rows[b, i + r - 15, j] * w[r])

  depthwise_planes:
    sizes: {B: {typical: 128}}
    inputs: {x: {type: "f16[B, 96, 56, 56]", outside: 0}, w: "f16[96, 7, 7]"}
    outputs: {y: "f16[B, 96, 56, 56]"}
    compute: y[b, c, i, j] = sum(x[b, c, i + r - 3, j + s - 3] * w[c, r, s])

  depthwise_halved:
    inputs: {x: {type: "f16[128, 96, 112, 112]", outside: 0}, w: "f16[96, 3, 3]"}
    outputs: {y: "f16[128, 96, 56, 56]"}
    compute: y[b, c, i, j] = sum(x[b, c, 2 * i + r - 1, 2 * j + s - 1] * w[c, r, s])

  depthwise_channels_last:
    inputs: {x: {type: "f16[128, 56, 56, 144]", outside: 0}, w: "f16[3, 3, 144]"}
    outputs: {y: "f16[128, 56, 56, 144]"}
    compute: y[b, i, j, c] = sum(x[b, i + r - 1, j + s - 1, c] * w[r, s, c])
