kernels:
  blocks:
    sizes: {M: 300, N: 384, K: 384}
    inputs: &blocks {x: "e4m3[M, K]", sx: "f32[M, K // 128]", w: "e4m3[N, K]", sw: "f32[N // 128, K // 128]"}
    outputs: &y {y: "bf16[M, N]"}
    compute: &product y[m, n] = sum(x[m, k] * sx[m, k // 128] * w[n, k] * sw[n // 128, k // 128])
    schedule: [{when: {arch: sm_90}, tile: [256, 128, 128]}]

  straddling_blocks:
    sizes: {M: 130, N: 384, K: 256}
    inputs: *blocks
    outputs: *y
    compute: *product
    schedule: [{when: {arch: sm_90}, tile: [128, 192, 128]}]

  few_rows:
    sizes: {M: 11, N: 256, K: 1152}
    inputs: *blocks
    outputs: *y
    compute: *product
    schedule: [{when: {arch: sm_90}, tile: [16, 64, 128], split_k: 2}]

  bytes_in_32s:
    sizes: {M: 70, N: 90, K: 160}
    inputs: {x: "i8[M, K]", sx: "f16[K // 32, M]", w: "i8[N, K]", sw: "f16[N, K // 32]", bias: "f32[N]"}
    outputs: {y: "f32[M, N]"}
    compute: y[m, n] = sum(x[m, k] * w[n, k] * (sx[k // 32, m] * sw[n, k // 32])) + bias[n]
    schedule: [{when: {arch: sm_90}, tile: [128, 48, 128]}]

  divided_and_ragged:
    sizes: {B: 2, M: 40, N: 72, K: 328}
    inputs: {x: "bf16[B, M, K]", w: "bf16[B, K, N]", s: "bf16[B, (K + 255) // 256, N]", t: "f32[M]"}
    outputs: {y: "bf16[B, M, N]"}
    compute: y[b, m, n] = sum(x[b, m, k] / s[b, k // 256, n] * w[b, k, n] / t[m])
    schedule: {split_k: 9}

  gated_through_temporaries:
    sizes: {M: 64, N: 128, K: 256}
    inputs: {x: "e4m3[M, K]", sx: "e8m0[M, K // 64]", w: "e5m2[2, N, K]", e: "i8[2, N, K // 128]"}
    outputs: *y
    compute: |
      xs[m, k] = x[m, k] * sx[m, k // 64]
      sw[p, n, g] = exp2(e[p, n, g] / 16)
      ws[p, n, k] = w[p, n, k] * sw[p, n, k // 128]
      y[m, n] = relu(sum(xs[m, k] * ws[0, n, k])) * sum(xs[m, k] * ws[1, n, k])
    schedule: [{when: {arch: sm_90}, tile: [64, 32, 128]}]

  groups_as_an_axis:
    sizes: {M: 48, N: 64, G: 3}
    inputs: {x: "f16[M, G, 64]", w: "f16[N, G, 64]", s: "f32[G]", row: "i32[M]", sx: {type: "f32[5, G]", outside: 1}}
    outputs: {y: "f32[M, N]"}
    compute: y[m, n] = sum(x[m, g, j] * sx[row[m], g] * w[n, g, j] * s[g])

  shared_operand:
    sizes: {M: 40, K: 256}
    inputs:
      x: e4m3[M, K]
      sx: f32[M, K // 128]
      wq: e4m3[256, K]
      sq: f32[2, K // 128]
      wv: e4m3[128, K]
      sv: f32[K // 128, 1]
    outputs: {q: "bf16[M, 256]", v: "bf16[M, 128]"}
    compute: |
      q[m, n] = sum(x[m, k] * sx[m, k // 128] * wq[n, k] * sq[n // 128, k // 128])
      v[m, g] = sum(x[m, k] * sx[m, k // 128] * wv[g, k] / sv[k // 128, g // 128])
    schedule: [{when: {arch: sm_90}, tile: [64, 64, 128]}]
