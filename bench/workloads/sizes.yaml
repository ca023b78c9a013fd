# Kernels that are launched at every size.
kernels:
  rms_norm:
    sizes: {M: {typical: 16384}}
    inputs: {x: "bf16[M, 4096]", gain: "bf16[4096]"}
    outputs: {y: "bf16[M, 4096]"}
    compute: y[m, n] = x[m, n] * rsqrt(mean(x[m, j] ** 2) + 1e-5) * gain[n]

  norm_then_quantise:  # One launch.
    sizes: {M: {typical: 4096}}
    inputs: {x: "bf16[M, 7168]", gain: "bf16[7168]"}
    outputs: {q: "e4m3[M, 7168]", s: "f32[M, 56]"}
    ranges: {i: 128}
    compute: |
      y[m, n] = x[m, n] * rsqrt(mean(x[m, j] ** 2) + 1e-6) * gain[n]
      s[m, g] = max(max(abs(y[m, g * 128 + i])), 1e-10) / 448
      q[m, n] = y[m, n] / s[m, n // 128]

  vocabulary_softmax:  # One launch and one read, on Hopper.
    each: {T: [bf16, f32]}
    sizes: {B: {typical: [16, 4096]}}
    inputs: {x: "T[B, 128256]", scale: f32}
    outputs: {y: "T[B, 128256]"}
    compute: |
      top[b] = max(x[b, j] * scale)
      y[b, n] = exp(x[b, n] * scale - top[b]) / sum(exp(x[b, j] * scale - top[b]))

  gradient_and_its_sums:  # One read of each input.
    sizes: {M: {typical: 16384}}
    inputs: {dy: "bf16[M, 4099]", y: "bf16[M, 4099]"}
    outputs: {dx: "bf16[M, 4099]", dbias: "f32[4099]"}
    compute: |
      dx[m, n] = where(y[m, n] > 0, dy[m, n], 0)
      dbias[n] = sum(where(y[m, n] > 0, dy[m, n], 0))
