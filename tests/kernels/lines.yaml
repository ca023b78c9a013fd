# Maps of just over 1 MiB that are taken line by line.
kernels:
  in_place:
    arch: [sm_80]
    inputs: {x: "f16[300, 4099]", g: "f16[300]"}
    outputs: {x: "f16[300, 4099]"}
    compute: x[m, n] = x[m, n] * g[m]
  scatter:
    arch: [sm_80]
    inputs: {x: "f32[1100, 515]", slots: "i32[1100]", b: "f64[515]"}
    outputs: {y: "f16[1500, 515]"}
    compute: y[slots[m], n] = x[m, n] + b[n] + m - n
  padded:
    arch: [sm_80]
    inputs: {x: {type: "f32[700, 390]", outside: -1}, w: "f32[703, 401]"}
    outputs: {y: "f32[703, 401]", z: "i16[703, 401]"}
    compute: |
      y[m, n] = x[m - 2, n - 7] + w[m, n]
      z[m, n] = 3 * x[m - 2, n - 7]
  bytes:
    arch: [sm_80]
    inputs: {x: {type: "u8[3000, 357]", strides: [359, 1]}, w: "f32[3000, 358]", b: "i8[357]"}
    outputs: {y: {type: "u8[3000, 357]", strides: [361, 1]}}
    compute: y[m, n] = x[m, n] * w[m, n + 1] + b[n]
  widened:
    arch: [sm_80]
    inputs: {x: "u8[3000, 103]", b: "f16[101]", w: "f16[3000, 101]"}
    outputs: {y: "f32[3000, 101]"}
    compute: y[m, n] = x[m, n + 2] * w[m, n] - b[n]
  doubles:
    arch: [sm_80]
    inputs: {x: {type: "f64[50, 131]", outside: wrap}, a: "i32[1100]", c: "i32[1100]"}
    outputs: {y: "f64[1100, 131]"}
    compute: y[m, n] = x[a[m], n] - x[c[m], n]
  aligned:
    arch: [sm_80]
    inputs: {ids: "i32[1030]", x: {type: "f16[50, 528]", outside: clamp}, b: "f16[528]"}
    outputs: {y: "f16[1030, 528]"}
    compute: y[m, n] = x[ids[m], n] * 8 + b[n]
  channels:
    arch: [sm_80]
    inputs: {x: "f32[90, 95, 33]", b: "f32[95]"}
    outputs: {y: "f32[90, 95, 33]"}
    compute: y[i, j, k] = x[i, j, k] * b[j]
  three_parts:
    arch: [sm_80]
    inputs: {x: "f16[200, 2601]", z: "f16[200, 3]", b: "f16[70]"}
    outputs: {y: "f16[200, 2674]"}
    compute: |
      y[m, 0 + n] = x[m, n]
      y[m, 2601 + j] = z[m, j] + 1
      y[m, 2604 + k] = b[k]
  group_norm:  # Its statistics are the same for all the lines of an image, whose rows are the shares of its variance.
    arch: [sm_80]
    inputs: {x: "f16[2, 45, 80, 8, 10]", gain: "f16[8, 10]"}
    outputs: {y: "f16[2, 45, 80, 8, 10]"}
    compute: |
      centre[b, g] = mean(x[b, h, w, g, c])
      scale[b, g] = rsqrt(mean((x[b, h, w, g, c] - centre[b, g]) ** 2) + 1e-5)
      y[b, h, w, g, c] = (x[b, h, w, g, c] - centre[b, g]) * scale[b, g] * gain[g, c]
  any_size:
    arch: [sm_80]
    sizes: {M: {typical: 20000}, N: {typical: 517}}
    inputs: {ids: "i32[M]", x: {type: "f16[40, N]", outside: 0}, b: "f16[N]"}
    outputs: {y: "f16[M, N]"}
    compute: y[m, n] = x[ids[m], n] + b[n]
