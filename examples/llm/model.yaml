# A Llama-style language model, from token ids to token ids. The sizes are SmolLM2-135M's; `generate.py` sets another's.
# All that changes from step to step is on the device, so one CUDA graph serves every step.
kernels:
  embed:
    sizes: &model
      T: {typical: [1, 512], min: 1, max: 8192}  # Tokens in this call: a prompt's, and then one at a time.
      L: {typical: 128, min: 1, max: 8192}       # Pages of 16 tokens.
      V: 49152                                   # The vocabulary.
      D: 576                                     # The model's width.
      H: 9                                       # Heads of queries.
      G: 3                                       # Heads of keys and values.
      E: 64                                      # A head's width.
      F: 1536                                    # The MLP's width.
    inputs:
      ids: {type: "i32[16 * L]", outside: 0}  # The text so far,
      start: i32[1]                           # of which so many tokens are in the cache.
      table: {type: "bf16[V, D]", outside: 0}
      frequency: f32[E // 2]
    outputs:
      x: f32[T, D]
      turn: f32[T, 2, E // 2]  # The cosine and sine of each rotary angle.
    ranges: {t: T}
    compute: |
      x[t, d] = table[ids[start[0] + t], d]
      angle[t, i] = (start[0] + t) * frequency[i]
      turn[t, c, i] = where(c == 0, cos(angle[t, i]), sin(angle[t, i]))

  layer:
    sizes: *model
    inputs:
      <<: &state
        x: f32[T, D]
        keys: &cache {type: "bf16[L, G, 16, E]", outside: 0}
        values: *cache
        pages: {type: "i32[L]", outside: -1}  # Where each page of the text is in the cache.
        start: i32[1]
        turn: f32[T, 2, E // 2]
        epsilon: f32
        gains: bf16[2, D]
      wq: bf16[H, E, D]
      wk: bf16[G, E, D]
      wv: bf16[G, E, D]
      wo: bf16[D, H * E]
      gate: bf16[F, D]
      up: bf16[F, D]
      down: bf16[D, F]
    outputs: &updated {x: "f32[T, D]", keys: *cache, values: *cache}
    ranges: &ranges {t: T, u: 16 * L, e: E}
    compute: |
      a[t, d] = bf16(x[t, d] * rsqrt(mean(x[t, j] ** 2) + epsilon) * gains[0, d])
      q0[t, h, e] = sum(a[t, d] * wq[h, e, d])
      k0[t, g, e] = sum(a[t, d] * wk[g, e, d])
      cosine[t, e] = turn[t, 0, e % (E // 2)]
      sine[t, e] = where(e < E // 2, -1, 1) * turn[t, 1, e % (E // 2)]
      q[t, h, e] = bf16(q0[t, h, e] * cosine[t, e] + q0[t, h, (e + E // 2) % E] * sine[t, e])
      at[t] = start[0] + t
      keys[pages[at[t] // 16], g, at[t] % 16, e] = k0[t, g, e] * cosine[t, e] + k0[t, g, (e + E // 2) % E] * sine[t, e]
      values[pages[at[t] // 16], g, at[t] % 16, e] = sum(a[t, d] * wv[g, e, d])
      s[t, h, u] = sum(q[t, h, e] * keys[pages[u // 16], h // (H // G), u % 16, e]) * rsqrt(E)
      p[t, h, u] = softmax(where(u <= at[t], s[t, h, u], -inf), u)
      o[t, h, e] = bf16(sum(bf16(p[t, h, u]) * values[pages[u // 16], h // (H // G), u % 16, e]))
      x[t, d] = x[t, d] + sum(o[t, h, e] * wo[d, E * h + e])
      b[t, d] = bf16(x[t, d] * rsqrt(mean(x[t, j] ** 2) + epsilon) * gains[1, d])
      hidden[t, f] = bf16(silu(sum(b[t, d] * gate[f, d])) * sum(b[t, d] * up[f, d]))
      x[t, d] = x[t, d] + sum(hidden[t, f] * down[d, f])

  # The same, from what `quantise` makes of each matrix. No weight is written out: the GEMMs compute them in registers.
  layer_int4:
    sizes: *model
    inputs:
      <<: *state
      wq_codes: i4[H, E, D]
      wq_scales: bf16[H, E, D // 64]
      wk_codes: i4[G, E, D]
      wk_scales: bf16[G, E, D // 64]
      wv_codes: i4[G, E, D]
      wv_scales: bf16[G, E, D // 64]
      wo_codes: i4[D, H * E]
      wo_scales: bf16[D, H * E // 64]
      gate_codes: i4[F, D]
      gate_scales: bf16[F, D // 64]
      up_codes: i4[F, D]
      up_scales: bf16[F, D // 64]
      down_codes: i4[D, F]
      down_scales: bf16[D, F // 64]
    outputs: *updated
    ranges: *ranges
    compute: |
      wq[h, e, d] = bf16(wq_codes[h, e, d] * wq_scales[h, e, d // 64])
      wk[g, e, d] = bf16(wk_codes[g, e, d] * wk_scales[g, e, d // 64])
      wv[g, e, d] = bf16(wv_codes[g, e, d] * wv_scales[g, e, d // 64])
      wo[d, c] = bf16(wo_codes[d, c] * wo_scales[d, c // 64])
      gate[f, d] = bf16(gate_codes[f, d] * gate_scales[f, d // 64])
      up[f, d] = bf16(up_codes[f, d] * up_scales[f, d // 64])
      down[d, f] = bf16(down_codes[d, f] * down_scales[d, f // 64])
      a[t, d] = bf16(x[t, d] * rsqrt(mean(x[t, j] ** 2) + epsilon) * gains[0, d])
      q0[t, h, e] = sum(a[t, d] * wq[h, e, d])
      k0[t, g, e] = sum(a[t, d] * wk[g, e, d])
      cosine[t, e] = turn[t, 0, e % (E // 2)]
      sine[t, e] = where(e < E // 2, -1, 1) * turn[t, 1, e % (E // 2)]
      q[t, h, e] = bf16(q0[t, h, e] * cosine[t, e] + q0[t, h, (e + E // 2) % E] * sine[t, e])
      at[t] = start[0] + t
      keys[pages[at[t] // 16], g, at[t] % 16, e] = k0[t, g, e] * cosine[t, e] + k0[t, g, (e + E // 2) % E] * sine[t, e]
      values[pages[at[t] // 16], g, at[t] % 16, e] = sum(a[t, d] * wv[g, e, d])
      s[t, h, u] = sum(q[t, h, e] * keys[pages[u // 16], h // (H // G), u % 16, e]) * rsqrt(E)
      p[t, h, u] = softmax(where(u <= at[t], s[t, h, u], -inf), u)
      o[t, h, e] = bf16(sum(bf16(p[t, h, u]) * values[pages[u // 16], h // (H // G), u % 16, e]))
      x[t, d] = x[t, d] + sum(o[t, h, e] * wo[d, E * h + e])
      b[t, d] = bf16(x[t, d] * rsqrt(mean(x[t, j] ** 2) + epsilon) * gains[1, d])
      hidden[t, f] = bf16(silu(sum(b[t, d] * gate[f, d])) * sum(b[t, d] * up[f, d]))
      x[t, d] = x[t, d] + sum(hidden[t, f] * down[d, f])

  sample:
    sizes: *model
    inputs:
      ids: i32[16 * L]
      start: i32[1]
      x: f32[T, D]
      epsilon: f32
      gain: bf16[D]
      head: bf16[V, D]
      temperature: f32  # With 0, the likeliest token.
      seed: i32
    outputs: {ids: "i32[16 * L]", start: "i32[1]", logits: "f32[V]"}
    ranges: {v: V}
    compute: |
      last[d] = bf16(x[T - 1, d] * rsqrt(mean(x[T - 1, j] ** 2) + epsilon) * gain[d])
      logits[v] = sum(last[d] * head[v, d])
      # Gumbel's trick: the greatest of the logits with this noise is a draw from their softmax.
      mixed[v] = ((seed * 1000003 + start[0] + T) * V + v) * 6364136223846793005
      bits[v] = (mixed[v] ^ mixed[v] >> 32) * 6364136223846793005 >> 40 & 8388607
      ids[start[0] + T] = argmax(logits[v] - temperature * log(-log((bits[v] + 0.5) / 8388608)))
      start[0] = start[0] + T

  quantise:
    sizes: {N: {typical: 4096}, K: {typical: 4096, multiple_of: 64}}
    inputs: {w: "bf16[N, K]"}
    outputs: {codes: "i4[N, K]", scales: "bf16[N, K // 64]"}
    ranges: {j: 64}
    compute: |
      scales[n, g] = max(abs(w[n, 64 * g + j])) / 7
      codes[n, k] = w[n, k] / scales[n, k // 64]
