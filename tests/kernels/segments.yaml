kernels:
  csr:
    sizes: &sizes {R: {typical: 40000}, Z: {typical: 400000}}
    inputs: {first: "i32[R + 1]", column: "i32[Z]", value: "f32[Z]", x: {type: "f32[50]", outside: 0}}
    outputs: {y: "f32[R]"}
    ranges: {i: R}
    compute: y[i] = sum(where(first[i] <= k < first[i + 1], value[k] * x[column[k]], 0))
    schedule: {threads: 128, tile: {k: 16}}

  bags:
    sizes: *sizes
    inputs: {first: "i64[R + 1]", ids: "i64[Z]", w: "f16[Z]", table: {type: "f16[50, 64]", outside: 0}}
    outputs: {y: "f32[R, 64]"}
    ranges: {b: R}
    compute: y[b, d] = sum(where(first[b] <= k < first[b + 1], w[k] * table[ids[k], d], 0))
    schedule: {tile: {k: 16}}

  odd_bags:  # Terms start anywhere, the table ends inside a vector, and rows are so few that each has several warps.
    inputs: {first: "i32[8]", ids: "i32[400]", w: "f16[400]", table: {type: "f16[50, 67]", outside: 0}}
    outputs: {y: "f32[7, 67]"}
    ranges: {b: 7}
    compute: y[b, d] = sum(where(first[b] <= k < first[b + 1], w[k] * table[ids[k], d], 0))
