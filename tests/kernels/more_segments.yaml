kernels:
  mean_and_max:  # Two reductions and a count in one loop; columns that are no multiple of a vector.
    sizes: {R: {typical: 3000}, Z: {typical: 90000}, D: {typical: 200}}
    inputs: {first: "i32[R + 1]", x: "bf16[Z, D]", bias: "f32[D]"}
    outputs: {average: "bf16[R, D]", top: "f32[R, D]"}
    ranges: {b: R, k: Z}
    compute: |
      live[b, k] = k >= first[b] and k < first[b + 1]
      average[b, d] = sum(where(live[b, k], x[k, d], 0)) / max(first[b + 1] - first[b], 1) + bias[d]
      top[b, d] = max(where(live[b, k], x[k, d], -inf))

  log_sum_exp:  # Two passes, and a dead term that is NaN in an empty row.
    sizes: &sizes {R: {typical: 30000}, Z: {typical: 600000}}
    inputs: {first: "i32[R + 1]", x: "f32[Z]"}
    outputs: {y: "f32[R]"}
    ranges: {b: R}
    compute: |
      s[b, k] = where(first[b] <= k < first[b + 1], x[k], -inf)
      top[b] = max(s[b, k])
      y[b] = log(sum(exp(s[b, k] - top[b]))) + top[b]

  counted:
    sizes: *sizes
    inputs: {start: "i64[R]", count: "u8[R]", x: "i16[Z]", keep: "bool[Z]"}
    outputs: {y: "i32[R]", least: "i16[R]"}
    compute: |
      y[b] = sum(where(start[b] <= k < start[b] + count[b] and keep[k], x[k], 0))
      least[b] = min(where(start[b] <= k < start[b] + count[b], x[k], 999))

  batched:
    sizes: *sizes
    inputs: {first: "i32[3, R + 1]", value: "f64[3, Z]", column: "u16[3, Z]", x: {type: "f64[3, 40, 3]", outside: wrap}}
    outputs: {y: "f64[3, R, 3]"}
    ranges: {i: R}
    compute: y[g, i, c] = sum(where(first[g, i] <= k < first[g, i + 1], value[g, k] * x[g, column[g, k], c], 0))

  blocks:  # Block-sparse rows, with a second reduced index.
    sizes: *sizes
    inputs: {first: "i32[R + 1]", value: "f32[Z, 3, 3]", column: "i32[Z]", x: {type: "f32[99, 3]", outside: 2}}
    outputs: {y: "f32[R, 3]"}
    ranges: {i: R}
    compute: y[i, r] = sum(where(first[i] <= k < first[i + 1], value[k, r, c] * x[column[k], c], 0))

  by_row:  # An operand that is the same for every term, one that the row selects, and ids for each column.
    sizes: *sizes
    inputs:
      first: i32[R + 1]
      q: f16[R, 16]
      ids: u8[Z, 16]
      table: f16[256]
      w: {type: "f32[20]", outside: clamp}
      y: f32[R, 16]
    outputs: {y: "f32[R, 16]"}
    ranges: {b: R}
    compute: y[b, d] += sum(where(first[b] <= k < first[b + 1], q[b, d] * table[ids[k, d]] * w[k - first[b]], 0))

  scattered:
    inputs: {first: "i32[41]", slot: "i32[40]", x: "f32[900, 8]", y: "f32[99, 8]"}
    outputs: {y: "f32[99, 8]"}
    ranges: {b: 40}
    compute: y[slot[b], d] = sum(where(first[b] <= k < first[b + 1], x[k, d], 0))

  band:
    sizes: {N: {typical: 4096}}
    inputs: {a: "f32[N, N]", x: "f32[N]"}
    outputs: {y: "f32[N]"}
    compute: y[i] = sum(where(abs(i - j) <= 6, a[i, j] * x[j], 0))

  few_long_rows:
    sizes: {Z: {typical: 400000}}
    inputs: {first: "i32[4]", x: "f32[2, Z]"}
    outputs: {y: "f32[2, 3]"}
    ranges: {b: 3}
    compute: y[c, b] = sum(where(first[b] <= k < first[b + 1], x[c, k], 0))

  odd_columns:  # With an operand for each row and one for each column.
    sizes: {R: {typical: 3000}, Z: {typical: 90000}}
    inputs: {first: "i32[R + 1]", x: "f32[Z, 161]", q: "f32[R, 161]", bias: "f32[161]"}
    outputs: {y: "bf16[R, 161]", place: "i32[R, 161]"}
    ranges: {b: R}
    compute: |
      y[b, d] = sum(where(first[b] <= k < first[b + 1], x[k, d] * q[b, d], 0)) + bias[d]
      place[b, d] = argmax(where(first[b] <= k < first[b + 1], x[k, d], -inf))

  odd_bytes:  # A slice of the columns, from a table whose other rows are not zero.
    inputs: {first: "i32[41]", ids: "i32[900]", table: {type: "i8[33, 203]", outside: 5}}
    outputs: {y: "i8[40, 200]"}
    ranges: {b: 40}
    compute: y[b, d] = max(where(first[b] <= k < first[b + 1], table[ids[k], d + 3], -128))

  few_wide_rows:
    sizes: {R: {typical: 26}, Z: {typical: 6699}}
    inputs: {first: "i32[R + 1]", x: "bf16[Z, 2544]"}
    outputs: {y: "f32[R, 2544]"}
    ranges: {b: R}
    compute: y[b, d] = sum(where(first[b] <= k < first[b + 1], x[k, d], 0))
