# Grouped products beside the other features, and in each of Hopper's forms.
kernels:
  routed_here:
    sizes: {T: 40, D: 64, F: 32, E: 16, C: 2}
    inputs: {x: "bf16[T, D]", router: "bf16[E, D]", up: "bf16[E, F, D]", down: "bf16[E, D, F]"}
    outputs: {y: "bf16[T, D]"}
    ranges: {c: C}
    compute: |
      logit[t, e] = sum(x[t, d] * router[e, d])
      expert[t, c] = argtopk(logit[t, e], c)
      weight[t, c] = softmax(logit[t, expert[t, c]], c)
      h[t, c, f] = bf16(relu(sum(x[t, d] * up[expert[t, c], f, d])))
      y[t, d] = sum(weight[t, c] * h[t, c, f] * down[expert[t, c], d, f])

  best_one:
    sizes: {T: 40, D: 64, F: 32, E: 70}
    inputs: {x: "bf16[T, D]", logit: "f32[T, E]", up: "bf16[E, F, D]"}
    outputs: {y: "bf16[T, F]", expert: "i32[T]"}
    compute: |
      expert[t] = argmax(logit[t, e])
      y[t, f] = sum(x[t, d] * up[expert[t], f, d])

  lora:
    sizes: {T: 40, D: 64, N: 48, R: 16, L: 3}
    inputs:
      x: f16[T, D]
      w: f16[N, D]
      adapter: i32[T]
      a: {type: "f16[L, R, D]", outside: 0}
      b: {type: "f16[L, N, R]", outside: 0}
    outputs: {y: "f16[T, N]"}
    compute: |
      low[t, r] = f16(sum(x[t, d] * a[adapter[t], r, d]))
      y[t, n] = sum(x[t, d] * w[n, d]) + sum(low[t, r] * b[adapter[t], n, r])

  nibbles:
    sizes: {T: 20, D: 256, F: 64, E: 4, C: 2}
    inputs:
      x: bf16[T, D]
      expert: i32[T, C]
      q: {type: "i4[E, F, D]", outside: 0}
      s: {type: "bf16[E, F, D // 128]", outside: 0}
    outputs: {y: "bf16[T, C, F]"}
    compute: y[t, c, f] = sum(x[t, d] * bf16(q[expert[t, c], f, d] * s[expert[t, c], f, d // 128]))

  block_scales:
    sizes: {T: 20, D: 256, F: 256, E: 4, C: 2}
    inputs:
      x: e4m3[T, D]
      sx: f32[T, D // 128]
      expert: i32[T, C]
      w: {type: "e4m3[E, F, D]", outside: 0}
      sw: {type: "f32[E, F // 128, D // 128]", outside: 0}
    outputs: {y: "bf16[T, C, F]"}
    compute: |
      y[t, c, f] = sum(x[t, d] * sx[t, d // 128] * w[expert[t, c], f, d] * sw[expert[t, c], f // 128, d // 128])
    schedule: [{when: {arch: sm_90}, cluster: 1}]

  some_experts:  # Those of one GPU among several; with a batch, a transposed output and a number outside.
    sizes: {T: 30, D: 20, F: 24, E: 3, H: 2}
    inputs: {x: "f32[T, H, D]", expert: "i64[T]", first: i32, w: {type: "f32[E, H, F, D]", outside: 1.5}}
    outputs: {y: "f32[F, H, T]"}
    compute: y[f, h, t] = sum(x[t, h, d] * w[expert[t] - first, h, f, d])

  by_sequence:
    sizes: {B: 5, S: 7, D: 33, F: 17, E: 3}
    inputs:
      x: i8[B, S, D]
      expert: i32[B]
      w: {type: "i8[E, F, D]", outside: clamp}
      bias: {type: "i32[E, F]", outside: wrap}
    outputs: {y: "i32[B, S, F]"}
    compute: y[b, s, f] = sum(x[b, s, d] * w[expert[b], f, d]) + bias[expert[b], f]

  two_routings:
    sizes: {T: 30, D: 32, F: 24, E: 3}
    inputs: {x: "f16[T, D]", i: "u8[T]", j: "u8[T]", w: {type: "f16[E, F, D]", outside: 0}}
    outputs: {y: "f32[T, F]"}
    compute: y[t, f] = sum(x[t, d] * w[i[t], f, d]) * sum(x[t, d] * w[j[t], f, d])

  through_a_temporary:
    sizes: {T: 30, D: 32, F: 24, E: 3}
    inputs: {x: "f16[T, D]", e: "i32[T]", w: "f32[E, F, D]"}
    outputs: {y: "f32[T, F]"}
    compute: |
      doubled[g, f, d] = f16(w[g, f, d] * 2)
      y[t, f] = sum(x[t, d] * doubled[clamp(e[t], 0, E - 1), f, d])

  in_two_launches:
    sizes: &small {T: 50, D: 136, F: 72, E: 5, C: 2}
    inputs: &biased
      x: bf16[T, D]
      expert: i32[T, C]
      w: {type: "bf16[E, F, D]", outside: 0}
      bias: {type: "bf16[E, F]", outside: 0}
      weight: f32[T, C]
    outputs: &each {h: "bf16[T, C, F]"}
    compute: &weighted h[t, c, f] = (sum(x[t, d] * w[expert[t, c], f, d]) + bias[expert[t, c], f]) * weight[t, c]
    schedule: {split_k: 2, unroll: true}

  summed_in_a_cluster:
    sizes: *small
    inputs: *biased
    outputs: *each
    compute: *weighted
    schedule: [{when: {arch: sm_90}, tile: [48, 64, 64], cluster: 1, split_k: 2}]

  sharing_weights:
    sizes: {T: 300, D: 72, F: 136, E: 2, C: 2}
    inputs:
      x: f16[T, D]
      expert: i64[T, C]
      gate: {type: "f16[E, D, F]", outside: 0}
      up: {type: "f16[E, D, F]", outside: 0}
    outputs: {h: "f16[T, C, F]"}
    compute: h[t, c, f] = silu(sum(x[t, d] * gate[expert[t, c], d, f])) * sum(x[t, d] * up[expert[t, c], d, f])
    schedule: [{when: {arch: sm_90}, tile: [128, 128, 64], cluster: 2}]

  embedded:
    sizes: {T: 150, D: 72}
    inputs: {table: {type: "bf16[100, D]", outside: 0}, ids: "i32[T]", wq: "bf16[48, D]", wk: "bf16[32, D]"}
    outputs: {q: "bf16[T, 48]", k: "bf16[T, 32]"}
    compute: |
      q[t, n] = sum(table[ids[t], d] * wq[n, d])
      k[t, g] = sum(table[ids[t], d] * wk[g, d])
    schedule: [{when: {arch: sm_90}, tile: [64, 32, 64], cluster: 1}]

  some_logits:  # It is the weights whose rows are gathered.
    sizes: {T: 70, D: 72, N: 40}
    inputs: {x: "f16[T, D]", table: {type: "f16[100, D]", outside: clamp}, ids: "i32[N]"}
    outputs: {y: "f32[T, N]"}
    compute: y[t, n] = sum(x[t, d] * table[ids[n], d])
    schedule: [{when: {arch: sm_90}, tile: [64, 32, 64], cluster: 1}]
