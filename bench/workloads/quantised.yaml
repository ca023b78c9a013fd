kernels:
  quantise_int4:  # Symmetric, by groups of 128.
    inputs: {w: "f16[14336, 4096]"}
    outputs: {q: "i4[14336, 4096]", s: "f16[14336, 32]"}
    ranges: {j: 128}
    compute: |
      s[n, g] = max(abs(w[n, 128 * g + j])) / 7
      q[n, k] = w[n, k] / s[n, k // 128]

  quantise_mxfp4:
    sizes: {M: {typical: 4096}}
    inputs: {x: "bf16[M, 4096]"}
    outputs: {q: "e2m1[M, 4096]", s: "e8m0[M, 128]"}
    ranges: {j: 32}
    compute: |
      s[m, g] = max(abs(x[m, 32 * g + j])) / 6
      q[m, k] = x[m, k] / s[m, k // 32]

  quantise_fp8_blocks:
    inputs: {w: "bf16[4096, 7168]"}
    outputs: {q: "e4m3[4096, 7168]", s: "f32[32, 56]"}
    ranges: {i: 128, j: 128}
    compute: |
      s[b, g] = max(max(abs(w[128 * b + i, 128 * g + j])), 1e-4) / 448
      q[n, k] = w[n, k] / s[n // 128, k // 128]

  dequantise_int4:
    inputs: {q: "u4[14336, 4096]", z: "u4[14336, 32]", s: "f16[14336, 32]"}
    outputs: {w: "f16[14336, 4096]"}
    compute: w[n, k] = (q[n, k] - z[n, k // 128]) * s[n, k // 128]

  dequantise_mxfp4:
    inputs: {q: "e2m1[14336, 4096]", s: "e8m0[14336, 128]"}
    outputs: {w: "bf16[14336, 4096]"}
    compute: w[n, k] = q[n, k] * s[n, k // 32]

  experts:  # Qwen3-30B-A3B's layer.
    sizes: &experts {T: {typical: [1, 16, 4096]}, D: 2048, F: 768, E: 128, C: 8}
    inputs:
      x: bf16[T, D]
      expert: i32[T, C]
      weight: f32[T, C]
      gate: {type: "bf16[E, F, D]", outside: 0}
      up: {type: "bf16[E, F, D]", outside: 0}
      down: {type: "bf16[E, D, F]", outside: 0}
    outputs: {y: "bf16[T, D]"}
    compute: |
      h[t, c, f] = bf16(silu(sum(x[t, d] * gate[expert[t, c], f, d])) * sum(x[t, d] * up[expert[t, c], f, d]))
      each_one[t, c, d] = bf16(sum(h[t, c, f] * down[expert[t, c], d, f]))
      y[t, d] = sum(weight[t, c] * each_one[t, c, d])

  equal_groups:  # The same products at 4,096 tokens, with nothing to sort or gather. PyTorch's `bmm` here is the ceiling.
    inputs: {x: "bf16[128, 256, 2048]", gate: "bf16[128, 768, 2048]", up: "bf16[128, 768, 2048]", down: "bf16[128, 2048, 768]"}
    outputs: {y: "bf16[128, 256, 2048]"}
    compute: |
      h[e, t, f] = bf16(silu(sum(x[e, t, d] * gate[e, f, d])) * sum(x[e, t, d] * up[e, f, d]))
      y[e, t, d] = sum(h[e, t, f] * down[e, d, f])

  int4_experts:
    sizes: *experts
    inputs:
      x: bf16[T, D]
      expert: i32[T, C]
      q: {type: "i4[E, F, D]", outside: 0}
      s: {type: "bf16[E, F, D // 128]", outside: 0}
    outputs: {y: "bf16[T, C, F]"}
    compute: y[t, c, f] = sum(x[t, d] * bf16(q[expert[t, c], f, d] * s[expert[t, c], f, d // 128]))

  int4_rows:
    each: {T: [f16, bf16]}
    sizes: &decode {M: {typical: [1, 16, 4096]}, N: 14336, K: 4096}
    inputs: {x: "T[M, K]", q: "i4[N, K]", s: "T[N, K // 128]"}
    outputs: {y: "T[M, N]"}
    compute: y[m, n] = sum(x[m, k] * T(q[n, k] * s[n, k // 128]))

  gptq:
    sizes: *decode
    inputs: {x: "f16[M, K]", q: "u4[K // 8, N, 8]", z: "u4[K // 128, N]", s: "f16[K // 128, N]", bias: "f16[N]"}
    outputs: {y: "f16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * f16((q[k // 8, n, k % 8] - z[k // 128, n] - 1) * s[k // 128, n])) + bias[n]

  gptq_by_shifts:
    sizes: *decode
    inputs: {x: "f16[M, K]", q: "u32[K // 8, N]", s: "f16[K // 128, N]"}
    outputs: {y: "f16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * f16(((q[k // 8, n] >> 4 * (k % 8) & 15) - 8) * s[k // 128, n]))

  awq:
    sizes: *decode
    inputs: {x: "f16[M, K]", q: "u4[K, N // 8, 8]", z: "u4[K // 128, N // 8, 8]", s: "f16[K // 128, N]"}
    outputs: {y: "f16[M, N]"}
    ranges: {n: N}
    compute: |
      code[k, n] = q[k, n // 8, n % 8 // 2 + n % 2 * 4] - z[k // 128, n // 8, n % 8 // 2 + n % 2 * 4]
      y[m, n] = sum(x[m, k] * f16(code[k, n] * s[k // 128, n]))

  gguf_q4_0:  # Blocks of 18 bytes: `d` points at the first, and `q` two bytes on.
    sizes: *decode
    inputs:
      x: f16[M, K]
      d: {type: "f16[N, K // 32]", strides: [K // 32 * 9, 9]}
      q: {type: "u4[N, K // 32, 2, 16]", strides: [K // 32 * 36, 36, 1, 2], align: 2}
    outputs: {y: "f32[M, N]"}
    compute: y[m, n] = sum(x[m, k] * f16((q[n, k // 32, k % 32 // 16, k % 16] - 8) * d[n, k // 32]))

  gguf_q8_0:  # Likewise, with blocks of 34 bytes.
    sizes: *decode
    inputs:
      x: f16[M, K]
      d: {type: "f16[N, K // 32]", strides: [K // 32 * 17, 17]}
      q: {type: "i8[N, K // 32, 32]", strides: [K // 32 * 34, 34, 1], align: 2}
    outputs: {y: "f32[M, N]"}
    compute: y[m, n] = sum(x[m, k] * f16(q[n, k // 32, k % 32] * d[n, k // 32]))

  mxfp4:
    sizes: *decode
    inputs: {x: "bf16[M, K]", q: "e2m1[N, K]", s: "e8m0[N, K // 32]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * bf16(q[n, k] * s[n, k // 32]))

  nvfp4:  # The tensor's own scale comes last, since a weight that had it could leave the range of 16 bits.
    sizes: *decode
    inputs: {x: "bf16[M, K]", q: "e2m1[N, K]", s: "e4m3[N, K // 16]", whole: "f32[1]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = whole[0] * sum(x[m, k] * bf16(q[n, k] * s[n, k // 16]))

  int8_channels:
    sizes: *decode
    inputs: {x: "bf16[M, K]", q: "i8[N, K]", s: "bf16[N]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = s[n] * sum(x[m, k] * q[n, k])

  fp8_weights:
    sizes: *decode
    inputs: {x: "bf16[M, K]", q: "e4m3[N, K]", s: "f32[N]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = s[n] * sum(x[m, k] * q[n, k])

  int4_64_rows:  # Marlin's tile. Left to itself, the planner takes 32 rows here, for fuller waves.
    arch: sm_80
    sizes: {M: 64, N: 14336, K: 4096}
    inputs: {x: "bf16[M, K]", q: "i4[N, K]", s: "bf16[N, K // 128]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * bf16(q[n, k] * s[n, k // 128]))
    schedule: {tile: [64, 256, 128], warps: 4}

  fp8_blocks:  # DeepSeek-V3's scales: one for every 128 activations, and for every 128x128 weights.
    arch: [sm_89, sm_90]
    sizes: {M: {typical: [64, 4096]}, N: 4096, K: 7168}
    inputs: {x: "e4m3[M, K]", sx: "f32[M, K // 128]", w: "e4m3[N, K]", sw: "f32[N // 128, K // 128]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * sx[m, k // 128] * w[n, k] * sw[n // 128, k // 128])
