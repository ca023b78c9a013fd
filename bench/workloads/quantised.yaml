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
