kernels:
  nibble_rows:  # Warps reorder x, and a cluster shares five k-tiles unevenly.
    arch: sm_90
    sizes: {M: 13, N: 200, K: 640}
    inputs: {x: "bf16[M, K]", q: "i4[N, K]", s: "bf16[N, K // 128]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * bf16(q[n, k] * s[n, k // 128]))
    schedule: {tile: [16, 128, 128], warps: 8, cluster: 1, split_k: 3}

  gptq:  # Its lines are cut into slabs, and a pair of blocks shares x.
    arch: sm_90
    sizes: {M: 150, N: 320, K: 256}
    inputs: {x: "f16[M, K]", q: "u4[K // 8, N, 8]", z: "u4[K // 128, N]", s: "f16[K // 128, N]", bias: "f16[N]"}
    outputs: {y: "f16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * f16((q[k // 8, n, k % 8] - z[k // 128, n] - 1) * s[k // 128, n])) + bias[n]
    schedule: {tile: [128, 256, 64], cluster: 2, split_k: 1, stages: 3}

  gated:
    arch: sm_90
    sizes: {B: 2, M: 5, N: 96, K: 512}
    inputs: {x: "bf16[B, M, K]", q: "e2m1[B, 2, N, K]", s: "e8m0[B, 2, N, K // 32]"}
    outputs: {y: "f32[B, M, N]"}
    compute: |
      gate[b, m, n] = sum(x[b, m, k] * bf16(q[b, 0, n, k] * s[b, 0, n, k // 32]))
      y[b, m, n] = relu(gate[b, m, n]) * sum(x[b, m, k] * bf16(q[b, 1, n, k] * s[b, 1, n, k // 32]))
    schedule: {tile: [8, 64, 128], warps: 4, cluster: 1, split_k: 1, stages: 3}

  shared_operand:
    arch: sm_90
    sizes: {M: 30, K: 256}
    inputs: {x: "f16[M, K]", wq: "i8[192, K]", sq: "f16[192]", wv: "i8[40, K]", sv: "f16[40]"}
    outputs: {q: "f16[M, 192]", v: "f16[M, 40]"}
    compute: |
      q[m, n] = sum(x[m, k] * f16(wq[n, k] * sq[n]))
      v[m, g] = sum(x[m, k] * f16(wv[g, k] * sv[g]))
    schedule: {tile: [32, 128, 128], warps: 8, cluster: 1, split_k: 1}

  scaled_sums:  # With no cast, the scale multiplies each group's sum.
    arch: sm_90
    sizes: {M: 16, N: 130, K: 512}
    inputs: {x: "f16[M, K]", q: "u4[N, K]", z: "u4[N, K // 128]", s: "f32[N, K // 128]"}
    outputs: {y: "f16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * (q[n, k] - z[n, k // 128]) * s[n, k // 128])
    schedule: {tile: [16, 128, 256], warps: 8, cluster: 1, split_k: 1}

  computed_rows:  # The operands are not swapped, and B is not along K.
    arch: sm_90
    sizes: {M: 100, N: 64, K: 256}
    inputs: {h: "bf16[M, K]", w: "bf16[K, N]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = sum(bf16(relu(h[m, k])) * w[k, n])
    schedule: {tile: [128, 64, 128], warps: 8, cluster: 1, split_k: 1}

  experts:
    arch: sm_90
    sizes: {T: 40, D: 256, F: 128, E: 3, C: 2}
    inputs:
      x: bf16[T, D]
      expert: i32[T, C]
      q: {type: "i4[E, F, D]", outside: 0}
      s: {type: "bf16[E, F, D // 128]", outside: 0}
    outputs: {y: "bf16[T, C, F]"}
    compute: y[t, c, f] = sum(x[t, d] * bf16(q[expert[t, c], f, d] * s[expert[t, c], f, d // 128]))
    schedule: {tile: [16, 128, 128], warps: 8, cluster: 1, split_k: 1}

  heads:  # Each product takes half of every head's rows, and K has two axes.
    arch: sm_90
    sizes: {M: 8, H: 5, E: 64}
    inputs: {x: "f16[M, 2, 128]", q: "i4[H, E, 256]", s: "f16[H, E, 4]", turn: "f32[M, E]"}
    outputs: {y: "f16[M, H, E]"}
    compute: |
      p[m, h, e] = sum(x[m, g, j] * f16(q[h, e, 128 * g + j] * s[h, e, (128 * g + j) // 64]))
      y[m, h, e] = p[m, h, e] + p[m, h, (e + E // 2) % E] * turn[m, e]
    schedule: {tile: [8, 128, 256], warps: 8, cluster: 1, split_k: 1}
