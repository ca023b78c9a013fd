# Every edge is ragged where a layout allows it. Each pin reaches one way of loading or converting.
kernels:
  gptq:
    arch: sm_80
    inputs: {x: "f16[19, 512]", q: "u4[64, 104, 8]", z: "u4[4, 104]", s: "f16[4, 104]", bias: "f16[104]"}
    outputs: {y: "f16[19, 104]"}
    compute: y[m, n] = sum(x[m, k] * f16((q[k // 8, n, k % 8] - z[k // 128, n] - 1) * s[k // 128, n])) + bias[n]
    schedule: {tile: [16, 64, 128], warps: 2, split_k: 2}

  awq:
    arch: sm_80
    inputs: {x: "f16[19, 256]", q: "u4[256, 12, 8]", z: "u4[2, 12, 8]", s: "f16[2, 96]"}
    outputs: {y: "f16[19, 96]"}
    ranges: {n: 96}
    compute: |
      code[k, n] = q[k, n // 8, n % 8 // 2 + n % 2 * 4] - z[k // 128, n // 8, n % 8 // 2 + n % 2 * 4]
      y[m, n] = sum(x[m, k] * f16(code[k, n] * s[k // 128, n]))
    schedule: {tile: [16, 64, 64], warps: 1}

  gguf_q4_0:
    arch: sm_80
    inputs:
      x: f16[5, 512]
      d: {type: "f16[37, 16]", strides: [144, 9]}
      q: {type: "u4[37, 16, 2, 16]", strides: [576, 36, 1, 2], align: 2}
    outputs: {y: "f32[5, 37]"}
    compute: y[m, n] = sum(x[m, k] * f16((q[n, k // 32, k % 32 // 16, k % 16] - 8) * d[n, k // 32]))
    schedule: {tile: [16, 32, 256], warps: 4}

  both_computed:  # With no whole k-tile, so the values pass through shared memory. Past K, exp would give 1.
    arch: sm_80
    inputs: {x: "f16[19, 72]", g: "f32[72]", q: "i4[21, 72]", s: "f16[21, 3]"}
    outputs: {y: "f32[19, 21]"}
    compute: y[m, n] = sum(f16(exp(x[m, k]) * g[k]) * f16((q[n, k] + 9) * s[n, k // 24]))
    schedule: {tile: [32, 32, 32], warps: 4}
