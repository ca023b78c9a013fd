kernels:
  shifts:
    arch: sm_80
    inputs: {x: "bf16[70, 512]", q: "i32[64, 104]", z: "u32[4, 13]", s: "bf16[4, 104]"}
    outputs: {y: "bf16[70, 104]"}
    ranges: {k: 512, n: 104}
    compute: |
      zero[g, n] = z[g, n // 8] >> 4 * (n % 8) & 15
      y[m, n] = sum(x[m, k] * bf16(((q[k // 8, n] >> 4 * (k % 8) & 15) - zero[k // 128, n]) * s[k // 128, n]))

  two_bits:
    arch: sm_80
    inputs: {x: "f16[9, 512]", q: "u8[50, 128]", s: "f16[50, 8]"}
    outputs: {y: "f32[9, 50]"}
    compute: y[m, n] = sum(x[m, k] * f16(((q[n, k // 4] >> 2 * (k % 4) & 3) - 2) * s[n, k // 64]))

  gguf_q8_0:
    arch: sm_80
    inputs:
      x: f16[5, 384]
      d: {type: "f16[37, 12]", strides: [204, 17]}
      q: {type: "i8[37, 12, 32]", strides: [408, 34, 1], align: 2}
    outputs: {y: "f32[5, 37]"}
    compute: y[m, n] = sum(x[m, k] * f16(q[n, k // 32, k % 32] * d[n, k // 32]))

  swiglu:
    arch: sm_80
    inputs: {x: "bf16[33, 512]", g: "i4[72, 512]", gs: "bf16[72, 4]", u: "i4[72, 512]", us: "bf16[72, 4]"}
    outputs: {y: "bf16[33, 72]"}
    compute: |
      gate[m, n] = sum(x[m, k] * bf16(g[n, k] * gs[n, k // 128]))
      y[m, n] = silu(gate[m, n]) * sum(x[m, k] * bf16(u[n, k] * us[n, k // 128]))

  qkv:
    arch: sm_80
    inputs:
      x: f16[7, 512]
      a: u4[64, 160, 8]
      sa: f16[4, 160]
      b: u4[64, 40, 8]
      sb: f16[4, 40]
      c: u4[64, 40, 8]
      sc: f16[4, 40]
    outputs: {q: "f16[7, 160]", key: "f16[7, 40]", v: "f16[7, 40]"}
    compute: |
      q[t, n] = sum(x[t, d] * f16((a[d // 8, n, d % 8] - 8) * sa[d // 128, n]))
      key[t, g] = sum(x[t, d] * f16((b[d // 8, g, d % 8] - 8) * sb[d // 128, g]))
      v[t, g] = sum(x[t, d] * f16((c[d // 8, g, d % 8] - 8) * sc[d // 128, g]))

  scaled_activations:
    arch: sm_80
    inputs: {x: "f16[40, 256]", g: "f16[256]", w: "f16[256, 72]"}
    outputs: {y: "f16[40, 72]"}
    compute: y[m, n] = sum(f16(x[m, k] * g[k]) * w[k, n])

  cast_activations_and_int8:
    arch: sm_80
    inputs: {x: "f32[3, 20, 256]", q: "i8[3, 45, 256]", s: "bf16[3, 45]", r: "bf16[3, 20, 45]"}
    outputs: {y: "bf16[3, 20, 45]"}
    compute: y[b, m, n] = r[b, m, n] + sum(bf16(x[b, m, k]) * bf16(q[b, n, k] * s[b, n]))

  weights_as_rows:
    arch: sm_80
    inputs: {x: "f16[24, 256]", q: "e2m1[70, 256]", s: "e4m3[70, 16]"}
    outputs: {y: "f16[70, 24]"}
    compute: y[n, m] = sum(x[m, k] * f16(q[n, k] * s[n, k // 16]))

  table:  # NF4.
    arch: sm_80
    inputs: {x: "bf16[9, 256]", q: "u4[50, 256]", s: "f32[50, 4]", levels: "f32[16]"}
    outputs: {y: "f32[9, 50]"}
    compute: y[m, n] = sum(x[m, k] * bf16(levels[q[n, k]] * s[n, k // 64]))

  by_position:
    arch: sm_80
    inputs: {x: "f16[9, 256]", w: "f16[200, 256]", alpha: f32}
    outputs: {y: "f32[9, 200]"}
    compute: y[m, n] = sum(x[m, k] * f16(where(k <= n, alpha * w[n, k], 0)))
    schedule: {tile: [16, 64, 128], warps: 4, split_k: 2}

  group_sums:
    arch: sm_80
    inputs: {x: "f16[9, 512]", q: "i4[50, 512]", s: "f32[50, 8]"}
    outputs: {y: "f32[9, 50]"}
    compute: y[m, n] = sum(x[m, k] * q[n, k] * s[n, k // 64])

  relu_in_f32:
    arch: sm_80
    inputs: {x: "f32[100, 33]", w: "f32[100, 70]"}
    outputs: {y: "f32[33, 70]"}
    compute: y[m, n] = sum(relu(x[k, m]) * w[k, n])

  quantised_on_the_way:
    arch: sm_80
    inputs: {x: "f16[33, 100]", q: "i4[70, 100]"}
    outputs: {y: "i32[33, 70]"}
    compute: y[m, n] = sum(i8(x[m, k] * 16) * q[n, k])

  any_size:
    arch: [sm_80, sm_90]
    sizes: {M: {typical: 16}, N: {typical: 256}, K: {typical: 512, multiple_of: 32}}
    inputs: {x: "bf16[M, K]", q: "e2m1[N, K]", s: "e8m0[N, K // 32]"}
    outputs: {y: "bf16[M, N]"}
    compute: y[m, n] = sum(x[m, k] * bf16(q[n, k] * s[n, k // 32]))

  rotary:  # The halves of heads are lines that lie unevenly, and those of `v` are not.
    arch: sm_80
    inputs:
      x: bf16[7, 4, 64]
      wq: i4[3, 48, 256]
      sq: bf16[3, 48, 4]
      wv: i4[2, 48, 256]
      sv: bf16[2, 48, 4]
      turn: f32[7, 2, 48]
    outputs: {q: "bf16[7, 3, 48]", v: "bf16[7, 2, 48]"}
    compute: |
      w[h, e, d] = bf16(wq[h, e, d] * sq[h, e, d // 64])
      u[g, e, d] = bf16(wv[g, e, d] * sv[g, e, d // 64])
      p[t, h, e] = sum(x[t, a, b] * w[h, e, 64 * a + b])
      q[t, h, e] = p[t, h, e] * turn[t, 0, e] + p[t, h, (e + 24) % 48] * turn[t, 1, e]
      v[t, g, e] = sum(x[t, a, b] * u[g, e, 64 * a + b])

  experts:
    arch: sm_80
    inputs:
      x: f32[21, 256]
      expert: i32[21, 2]
      q: {type: "i4[4, 40, 256]", outside: 0}
      s: {type: "bf16[4, 40, 2]", outside: 0}
    outputs: {y: "bf16[21, 2, 40]"}
    compute: y[t, c, f] = sum(bf16(x[t, d]) * bf16(q[expert[t, c], f, d] * s[expert[t, c], f, d // 128]))

  only_gathered:  # An operand with no field at all.
    arch: sm_80
    inputs: {x: "f16[16, 256]", w: {type: "f16[64, 256]", outside: 0}}
    outputs: {y: "f16[16, 64]"}
    compute: y[m, n] = sum(x[m, k] * w[n, floor(k * 0.3)])
