# ResNet-18, from decoded pixels to a class. `classify.py` folds each batch norm into its convolution's weights and bias.
kernels:
  # Resizes with an antialiased bicubic filter, as Pillow does; then crops the middle, and normalises.
  prepare:
    sizes: {H: {typical: 1080, min: 1, max: 32768}, W: {typical: 1920, min: 1, max: 32768}}
    inputs:
      image: u8[H, W, 3]
      step: f32[2]  # Down and across: the image's pixels to each resized one,
      corner: f32[2]  # and the resized pixels before the crop.
      centre: f32[3]
      spread: f32[3]
    outputs: {x: "f16[224, 224, 3]"}
    ranges: {a: 2, n: 224, m: H + W, i: 224, j: 224, y: H, z: W}
    compute: |
      middle[a, n] = (corner[a] + n + 0.5) * step[a]
      width[a] = max(step[a], 1)
      first[a, n] = i64(floor(middle[a, n] - 2 * width[a] + 0.5))
      stop[a, n] = i64(floor(middle[a, n] + 2 * width[a] + 0.5))
      r[a, n, m] = abs(m + 0.5 - middle[a, n]) / width[a]
      cubic[a, n, m] = where(r[a, n, m] < 1, (1.5 * r[a, n, m] - 2.5) * r[a, n, m] ** 2 + 1,
                             -0.5 * (r[a, n, m] - 1) * min(r[a, n, m] - 2, 0) ** 2)
      across[y, j, c] = u8(sum(where(first[1, j] <= z < stop[1, j], cubic[1, j, z] * image[y, z, c], 0))
                           / sum(where(first[1, j] <= z < stop[1, j], cubic[1, j, z], 0)))
      resized[i, j, c] = u8(sum(where(first[0, i] <= y < stop[0, i], cubic[0, i, y] * across[y, j, c], 0))
                            / sum(where(first[0, i] <= y < stop[0, i], cubic[0, i, y], 0)))
      x[i, j, c] = (resized[i, j, c] / 255 - centre[c]) / spread[c]

  stem:
    sizes: &batch {B: {typical: [1, 64], max: 1024}}
    inputs: {x: {type: "f16[B, 224, 224, 3]", outside: 0}, w: "f16[64, 7, 7, 3]", bias: "f32[64]"}
    temporaries: {a: {type: "f16[B, 112, 112, 64]", outside: 0}}
    outputs: {y: "f16[B, 56, 56, 64]"}
    ranges: {p: 3, q: 3}
    compute: |
      a[b, i, j, f] = relu(sum(x[b, 2 * i + r - 3, 2 * j + s - 3, c] * w[f, r, s, c]) + bias[f])
      y[b, i, j, f] = max(a[b, 2 * i + p - 1, 2 * j + q - 1, f])

  # With C channels, a side has 3584 / C pixels: 56, 28, 14 or 7.
  block:
    each: {C: [64, 128, 256, 512]}
    sizes: *batch
    inputs:
      x: &image {type: "f16[B, 3584 // C, 3584 // C, C]", outside: 0}
      w1: f16[C, 3, 3, C]
      bias1: f32[C]
      w2: f16[C, 3, 3, C]
      bias2: f32[C]
    temporaries: {a: *image}
    outputs: {y: "f16[B, 3584 // C, 3584 // C, C]"}
    compute: |
      a[b, i, j, f] = relu(sum(x[b, i + r - 1, j + s - 1, c] * w1[f, r, s, c]) + bias1[f])
      y[b, i, j, f] = relu(sum(a[b, i + r - 1, j + s - 1, c] * w2[f, r, s, c]) + bias2[f] + x[b, i, j, f])

  halving_block:
    each: {C: [128, 256, 512]}
    sizes: *batch
    inputs:
      x: {type: "f16[B, 7168 // C, 7168 // C, C // 2]", outside: 0}
      w1: f16[C, 3, 3, C // 2]
      bias1: f32[C]
      w2: f16[C, 3, 3, C]
      bias2: f32[C]
      w3: f16[C, 1, 1, C // 2]
      bias3: f32[C]
    temporaries: {a: *image}
    outputs: {y: "f16[B, 3584 // C, 3584 // C, C]"}
    compute: |
      a[b, i, j, f] = relu(sum(x[b, 2 * i + r - 1, 2 * j + s - 1, d] * w1[f, r, s, d]) + bias1[f])
      y[b, i, j, f] = relu(sum(a[b, i + r - 1, j + s - 1, c] * w2[f, r, s, c]) + bias2[f]
                           + sum(x[b, 2 * i, 2 * j, d] * w3[f, 0, 0, d]) + bias3[f])

  classify:
    sizes: *batch
    inputs: {x: "f16[B, 7, 7, 512]", w: "f16[1000, 512]", bias: "f32[1000]"}
    outputs: {logits: "f32[B, 1000]", best: "i32[B]"}
    compute: |
      pooled[b, c] = f16(mean(x[b, i, j, c]))
      logits[b, n] = sum(pooled[b, c] * w[n, c]) + bias[n]
      best[b] = argmax(logits[b, n])
