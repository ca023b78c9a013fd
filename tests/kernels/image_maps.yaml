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
