kernels:
  embed:
    sizes: {T: {typical: [1, 8192]}}
    inputs:
      ids: i32[T]
      table: {type: "bf16[151936, 4096]", outside: 0}
    outputs: {y: "bf16[T, 4096]"}
    compute: y[t, d] = table[ids[t], d]

  cross_entropy:
    sizes: {T: {typical: 8192}}
    inputs:
      logits: {type: "bf16[T, 128256]", outside: 0}
      label: i64[T]
    outputs: {loss: "f32[T]"}
    compute: |
      top[t] = max(logits[t, v])
      loss[t] = where(label[t] < 0, 0, log(sum(exp(logits[t, v] - top[t]))) + top[t] - logits[t, label[t]])

  tone_curve:
    sizes: {H: {typical: 4320}}
    inputs: {x: "u8[H, 7680, 3]", curve: "u8[256]"}
    outputs: {y: "u8[H, 7680, 3]"}
    compute: y[h, w, c] = curve[x[h, w, c]]

  four_index_transform:  # Four products.
    inputs: {g: "f64[64, 64, 64, 64]", u: "f64[64, 64]"}
    outputs: {h: "f64[64, 64, 64, 64]"}
    compute: h[a, b, c, d] = sum(g[p, q, r, s] * u[p, a] * u[q, b] * u[r, c] * u[s, d])
