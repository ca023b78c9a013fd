# Maps over pixels, at small sizes.
arch: [sm_80]
kernels:
  nv12:
    sizes: {H: {typical: 6, multiple_of: 2}, W: {typical: 48, multiple_of: 2}}
    inputs: {luma: "u8[H, W]", chroma: "u8[H // 2, W // 2, 2]"}
    outputs: {rgb: "u8[H, W, 3]"}
    compute: |
      rgb[i, j, 0] = 1.164 * (luma[i, j] - 16) + 1.596 * (chroma[i // 2, j // 2, 1] - 128)
      rgb[i, j, 1] = luma[i, j]
      rgb[i, j, 2] = 1.164 * (luma[i, j] - 16) + 2.017 * (chroma[i // 2, j // 2, 0] - 128)
  nv12_of_any_width:
    inputs: {luma: "u8[22, 646]", chroma: "u8[11, 323, 2]"}
    outputs: {rgb: "u8[22, 646, 3]"}
    compute: |
      rgb[i, j, 0] = luma[i, j] + chroma[i // 2, j // 2, 1] - 128
      rgb[i, j, 1] = luma[i, j]
      rgb[i, j, 2] = luma[i, j] + chroma[i // 2, j // 2, 0] - 128
  resize_batch:  # Whole tiles, and a last one with lanes past the last image.
    inputs: {x: {type: "u8[3, 13, 17, 3]", outside: clamp}}
    outputs: {y: "f16[3, 3, 20, 20]"}
    ranges: {i: 20, j: 20}
    compute: y[b, c, i, j] = x[b, floor(i * 0.7), floor(j * 0.9), c]
  yuyv:
    inputs: {x: "u8[7, 52]"}
    outputs: {rgba: "u8[7, 26, 4]"}
    compute: |
      rgba[i, j, 0] = (298 * (x[i, 2 * j] - 16) + 409 * (x[i, j // 2 * 4 + 3] - 128) + 128) >> 8
      rgba[i, j, 1] = x[i, 2 * j] + 3
      rgba[i, j, 2] = (298 * (x[i, 2 * j] - 16) + 516 * (x[i, j // 2 * 4 + 1] - 128) + 128) >> 8
      rgba[i, j, 3] = 255
  bayer:
    inputs: {raw: "i16[10, 96]"}
    outputs: {rgb: "i8[5, 48, 3]"}
    compute: |
      rgb[i, j, 0] = raw[2 * i, 2 * j] / 16
      rgb[i, j, 1] = (raw[2 * i, 2 * j + 1] + raw[2 * i + 1, 2 * j]) / 32
      rgb[i, j, 2] = (raw[2 * i + 1, 2 * j + 1] - 7) * 0.3
  blend_in_place:
    sizes: {N: {typical: 1001}}
    inputs: {top: "u8[N, 4]", y: "u8[N, 3]"}
    outputs: {y: "u8[N, 3]"}
    ranges: {c: 3}
    compute: y[n, c] += (top[n, c] - y[n, c]) * (top[n, 3] * (1 / 255))
  matte:
    inputs: {a: "i8[9, 37, 3]", m: "u8[9, 37]", dark: "i8[3]"}
    outputs: {y: "f16[9, 37, 3]", z: "e4m3[9, 37, 3]"}
    compute: |
      y[i, j, c] = (a[i, j, c] - dark[c]) / (m[i, j] + 1)
      z[i, j, c] = a[i, j, c] * 0.5
  resize_to_planes:
    sizes: {H: {typical: 13, min: 1}, W: {typical: 17, min: 1}}
    inputs: {x: {type: "u8[2, H, W, 3]", outside: clamp}, scale: "f32[3]"}
    outputs: {y: "f16[2, 3, 8, 8]"}
    ranges: {i: 8, j: 8, s: 2}
    compute: |
      column[j] = (j + 0.5) * W / 8 - 0.5
      y[b, c, i, j] = sum(x[b, i * H // 8, floor(column[j]) + s, c] * (1 - abs(column[j] - floor(column[j]) - s))) * scale[c]
  resize_pixels:
    inputs: {x: {type: "u8[13, 17, 3]", outside: 0}, to: "f32[9, 16, 2]"}
    outputs: {y: "u8[9, 16, 3]"}
    compute: y[i, j, c] = x[round(to[i, j, 0]), round(to[i, j, 1]), c] * 0.9
  group_norm:
    sizes: {B: {typical: 2}, P: {typical: 1100}}
    inputs: {x: "f16[B, P, 4, 10]", gain: "f16[4, 10]"}
    outputs: {y: "f16[B, P, 4, 10]"}
    compute: |
      centre[b, g] = mean(x[b, p, g, c])
      scale[b, g] = rsqrt(mean((x[b, p, g, c] - centre[b, g]) ** 2) + 1e-5)
      y[b, p, g, c] = (x[b, p, g, c] - centre[b, g]) * scale[b, g] * gain[g, c]
  brightest:
    inputs: {x: "u8[3, 1031, 16, 3]"}
    outputs: {y: "u8[3, 16]", total: "i32[3, 16]"}
    compute: y[b, g] = max(x[b, p, g, c]); total[b, g] = sum(x[b, p, g, c])
  scaled_images:
    sizes: {B: {typical: 8}, P: {typical: 16385}}
    inputs: {x: "f16[B, P, 64]", s: "f32[B, 64]"}
    outputs: {y: "f16[B, P, 64]"}
    compute: y[b, p, c] = x[b, p, c] * s[b, c]
