# The four-bit dtypes and e8m0 in every family.
arch: [sm_80]
kernels:
  odd_map:
    sizes: {M: {typical: 7}, N: {typical: 33}}
    inputs: {x: "f32[M, N]", a: "i4[M, N]"}
    outputs: {q: "u4[M, N]", f: "e2m1[M, N]"}
    compute: |
      q[m, n] = x[m, n] * 4 + a[m, n]
      f[m, n] = x[m, n] + i4(x[m, n])
  in_place:
    inputs: {q: "i4[9, 35]", b: "u4[35]"}
    outputs: {q: "i4[9, 35]"}
    compute: q[m, n] += b[n]
  one_element:
    inputs: {x: "f32[100]"}
    outputs: {q: "i4[]", s: "e8m0[]"}
    compute: |
      q = max(x[i]) * 2
      s = sum(abs(x[i]))
  transposed:
    inputs: {q: "e2m1[67, 45]"}
    perm: [1, 0]
  transposed_in_patches:
    inputs: {q: {type: "u4[128, 251]", strides: [256, 1], align: 16}}
    perm: [1, 0]
  row_sums:
    inputs: {q: "i4[37, 1001]", f: "e2m1[37, 1001]"}
    outputs: {y: "i4[37]"}
    compute: y[m] = sum(q[m, n] * f[m, n]) / 64
  column_maxima:
    inputs: {q: "e2m1[5, 11, 64]", s: "e8m0[5, 11]"}
    outputs: {y: "e2m1[5, 64]"}
    compute: y[b, n] = max(q[b, m, n] * s[b, m])
  stencil:
    inputs: {q: {type: "u4[41, 67]", outside: clamp}}
    outputs: {y: "u4[41, 67]"}
    compute: y[i, j] = (q[i - 1, j] + q[i + 1, j] + q[i, j - 1] + q[i, j + 1]) / 4
  stencil_to_nibbles:
    inputs: {x: {type: "f32[41, 64]", outside: 0}, w: "i4[3, 3]"}
    outputs: {y: "i4[41, 64]"}
    compute: y[i, j] = sum(x[i + r - 1, j + s - 1] * w[r, s])
  scan:
    inputs: {q: "i4[5, 333]"}
    outputs: {y: "i4[5, 333]"}
    compute: y[m, n] = cumsum(q[m, n], n)
  ranking:
    inputs: {q: "e2m1[5, 100]"}
    outputs: {best: "u4[5, 3]"}
    compute: best[m, r] = argtopk(q[m, n], r)
  segments:
    inputs: {q: "u4[200, 32]", starts: "i32[8]"}
    outputs: {y: "u4[7, 32]"}
    ranges: {s: 7}
    compute: y[s, c] = sum(where(starts[s] <= t < starts[s + 1], q[t, c], 0)) / 16
  lookups:
    inputs: {table: {type: "e2m1[50, 64]", outside: 0}, row: "i32[21]", code: "u4[21, 64]", book: "f16[16]", few: "i4[16]"}
    outputs: {y: "f16[21, 64]"}
    compute: y[t, c] = table[row[t], c] + book[code[t, c]] + few[code[t, c]]
  counts:
    inputs: {q: "u4[1001]"}
    outputs: {count: "i32[16]"}
    compute: |
      count[b] = 0
      count[q[i]] += 1
  in_parts:
    inputs: {a: "u4[5, 3]", b: "u4[5, 4]"}
    temporaries: {both: "u4[5, 7]"}
    outputs: {y: "u4[5, 7]"}
    compute: |
      both[m, 0 + n] = a[m, n]
      both[m, 3 + n] = b[m, n]
      y[m, n] = both[m, n]
  loops:
    inputs: {q: {type: "i4[9, 21]", outside: 0}}
    temporaries: {t: "i4[9, 21]"}
    outputs: {y: "i4[9, 21]"}
    compute: |
      t[i, j] = q[i, j]
      for i in range(1, 9):
          for j in range(1, 21):
              t[i, j] = t[i - 1, j] - t[i, j - 1] + q[i, j + 1]
      y[i, j] = t[i, j]
  shortest_paths:
    inputs: {a: "u4[32, 48]", b: "u4[48, 64]"}
    outputs: {y: "u4[32, 64]"}
    compute: y[i, j] = min(a[i, k] + b[k, j])
  epilogue:
    arch: [sm_80, sm_90]
    inputs: {x: "f16[70, 64]", w: "f16[128, 64]", skip: "i4[70, 128]", s: "e8m0[128]"}
    outputs: {y: "e2m1[70, 128]"}
    compute: y[m, n] = sum(x[m, k] * w[n, k]) * s[n] + skip[m, n]
  int4_quantiser:
    inputs: {w: "f16[9, 512]"}
    outputs: {q: "i4[9, 512]", s: "f16[9, 4]"}
    ranges: {j: 128}
    compute: |
      s[n, g] = max(abs(w[n, 128 * g + j])) / 7
      q[n, k] = w[n, k] / s[n, k // 128]
  mxfp4_quantiser:
    inputs: {w: "bf16[9, 96]"}
    outputs: {q: "e2m1[9, 96]", s: "e8m0[9, 3]"}
    ranges: {j: 32}
    compute: |
      s[n, g] = max(abs(w[n, 32 * g + j])) / 6
      q[n, k] = w[n, k] / s[n, k // 32]
  integer_product:
    inputs: {x: "u4[24, 131]", q: "i4[131, 65]"}
    outputs: {y: "i32[24, 65]"}
    compute: y[m, n] = sum(x[m, k] * q[k, n])
  product_of_scales:
    inputs: {x: "bf16[24, 100]", q: "e8m0[64, 100]"}
    outputs: {y: "f32[24, 64]"}
    compute: y[m, n] = sum(x[m, k] * q[n, k])
  fp4_product:
    inputs: {x: "e2m1[24, 128]", q: "e2m1[64, 128]"}
    outputs: {y: "u4[24, 64]"}
    compute: y[m, n] = sum(x[m, k] * q[n, k]) / 8
  kept_operand:
    inputs: {x: "f16[24, 128]", w: "f16[64, 128]", v: "f16[32, 64]"}
    outputs: {y: "f32[24, 32]"}
    compute: |
      h[m, n] = i4(sum(x[m, k] * w[n, k]))
      y[m, o] = sum(h[m, n] * v[o, n])
  quantised_on_the_way:
    inputs: {x: "f16[24, 128]", w: "i8[64, 128]"}
    outputs: {y: "f32[24, 64]"}
    compute: |
      s[m] = max(abs(x[m, k])) / 7
      h[m, k] = i4(x[m, k] / s[m])
      y[m, n] = sum(h[m, k] * w[n, k]) * s[m]
