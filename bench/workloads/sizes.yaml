# Kernels that are launched at every size.
kernels:
  projection:
    each: {N: [1024, 4096, 14336]}
    sizes: {M: {typical: 4096}, K: 4096}
    inputs: {x: "bf16[M, K]", w: "bf16[N, K]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * w[n, k])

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

  any_product:  # Launched with N = 50257, K = 769, and both.
    sizes: {M: {typical: 2048}, N: {typical: 51200}, K: {typical: 768}}
    inputs: {x: "f16[M, K]", w: "f16[N, K]"}
    outputs: {y: "f16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * w[n, k])

  three_projections:  # One launch.
    sizes: {T: {typical: [1, 4096]}}
    inputs: {x: "bf16[T, 4096]", wq: "bf16[4096, 4096]", wk: "bf16[1024, 4096]", wv: "bf16[1024, 4096]"}
    outputs: {q: "bf16[T, 4096]", k: "bf16[T, 1024]", v: "bf16[T, 1024]"}
    compute: |
      q[t, n] = sum(x[t, d] * wq[n, d])
      k[t, g] = sum(x[t, d] * wk[g, d])
      v[t, g] = sum(x[t, d] * wv[g, d])

  low_rank_update:  # Two launches: the narrow product, then both others in one main loop.
    sizes: {T: {typical: 512}}
    inputs: {x: "bf16[T, 4096]", w: "bf16[4096, 4096]", a: "bf16[16, 4096]", b: "bf16[4096, 16]"}
    outputs: {y: "bf16[T, 4096]"}
    compute: |
      low[t, r] = bf16(sum(x[t, d] * a[r, d]))
      y[t, n] = sum(x[t, d] * w[n, d]) + sum(low[t, r] * b[n, r])
