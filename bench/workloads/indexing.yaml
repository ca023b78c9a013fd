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

  keys_to_pages:  # A projection, its rotary embedding and a paged write, in one launch.
    sizes: {T: {typical: [1, 4096]}, P: {typical: 8192}}
    inputs:
      x: bf16[T, 4096]
      w: bf16[8, 128, 4096]
      position: i32[T]
      slot: i64[T]
      cos: {type: "f32[32768, 64]", outside: clamp}
      sin: {type: "f32[32768, 64]", outside: clamp}
      cache: bf16[P, 8, 16, 128]
    outputs: {cache: "bf16[P, 8, 16, 128]"}
    compute: |
      p[t, g, e] = sum(x[t, d] * w[g, e, d])
      cache[slot[t] // 16, g, slot[t] % 16, e] = (p[t, g, e] * cos[position[t], e % 64]
          + where(e < 64, -1, 1) * p[t, g, (e + 64) % 128] * sin[position[t], e % 64])

  histogram:
    sizes: {H: {typical: 2160}, W: {typical: 3840}}
    inputs: {x: "u8[H, W]"}
    outputs: {counts: "u32[256]"}
    compute: |
      counts[b] = 0
      counts[x[h, w]] += 1

  join_channels:  # One launch.
    sizes: {P: {typical: 32768}}
    inputs: {a: "f16[P, 320]", b: "f16[P, 640]"}
    outputs: {y: "f16[P, 960]"}
    compute: |
      y[p, 0 + i] = a[p, i]
      y[p, 320 + j] = b[p, j]

  embedding_bag:
    sizes: {B: {typical: 16384}, L: {typical: 500000}}
    inputs:
      first: i32[B + 1]
      ids: i64[L]
      table: {type: "f16[4000000, 128]", outside: 0}
    outputs: {y: "f32[B, 128]"}
    ranges: {b: B}
    compute: y[b, d] = sum(where(first[b] <= k < first[b + 1], table[ids[k], d], 0))

  sparse_times_vector:
    sizes: {R: {typical: 1000000}, C: {typical: 1000000}, Z: {typical: 27000000}}
    inputs:
      first: i32[R + 1]
      column: i32[Z]
      value: f64[Z]
      x: {type: "f64[C]", outside: 0}
    outputs: {y: "f64[R]"}
    ranges: {i: R}
    compute: y[i] = sum(where(first[i] <= k < first[i + 1], value[k] * x[column[k]], 0))

  masked_softmax:
    sizes: {B: {typical: 8192}}
    inputs: {x: "bf16[B, 4096]", length: "i32[B]"}
    outputs: {y: "bf16[B, 4096]"}
    compute: y[b, k] = softmax(where(k < length[b], x[b, k], -inf), k)

  masked_mean:
    sizes: {B: {typical: 256}}
    inputs: {x: "f16[B, 512, 768]", length: "i32[B]"}
    outputs: {y: "f32[B, 768]"}
    compute: y[b, d] = sum(where(k < length[b], x[b, k, d], 0)) / max(length[b], 1)

  greedy_token:
    sizes: {B: {typical: [1, 256]}}
    inputs: {logits: "f32[B, 151936]"}
    outputs: {token: "i32[B]"}
    compute: token[b] = argmax(logits[b, v])

  sample_top_k:
    sizes: {B: {typical: [1, 256]}}
    inputs: {logits: "f32[B, 151936]", draw: "f32[B]", temperature: f32}
    outputs: {token: "i32[B]"}
    ranges: {c: 50}
    compute: |
      best[b, c] = argtopk(logits[b, v], c)
      p[b, c] = softmax(logits[b, best[b, c]] / temperature, c)
      upto[b, c] = cumsum(p[b, c], c)
      rank[b] = sum(upto[b, c] < draw[b])
      token[b] = best[b, clamp(rank[b], 0, 49)]

  route:  # One launch.
    sizes: {T: {typical: [16, 4096]}}
    inputs: {logits: "f32[T, 128]"}
    outputs: {expert: "i32[T, 8]", weight: "f32[T, 8]"}
    ranges: {c: 8}
    compute: |
      best[t, c] = argtopk(logits[t, e], c)
      expert[t, c] = best[t, c]
      weight[t, c] = softmax(logits[t, best[t, c]], c)

  running_total:
    each: {T: [f32, i32]}
    sizes: {N: {typical: 100000000}}
    inputs: {x: "T[N]"}
    outputs: {y: "T[N]"}
    compute: y[i] = cumsum(x[i], i)

  running_rows:
    sizes: {M: {typical: 64}}
    inputs: {x: "bf16[M, 65536]"}
    outputs: {y: "bf16[M, 65536]"}
    compute: y[m, n] = cumsum(x[m, n], n)

  keep_top_k:  # One launch, which needs no places.
    sizes: {B: {typical: 1024}}
    inputs: {logits: "bf16[B, 32000]"}
    outputs: {kept: "bf16[B, 32000]"}
    ranges: {c: 20}
    compute: |
      best[b, c] = argtopk(logits[b, v], c)
      kept[b, v] = where(logits[b, v] < logits[b, best[b, 19]], -inf, logits[b, v])
