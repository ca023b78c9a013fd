# Launches whose edge blocks do a small part of the others' work.
kernels:
  map:
    inputs: {a: "f32[1001, 1100]", b: "f32[1100]"}
    outputs: {y: "f32[1001, 1100]"}
    compute: y[i, j] = a[i, j] + b[j]
  turn:
    inputs: {x: "f16[1040, 1096]"}
    perm: [1, 0]
  odd_turn:
    inputs: {x: "u8[1501, 1303]"}
    perm: [1, 0]
  rms_norm:
    inputs: {x: "bf16[701, 2000]"}
    outputs: {y: "bf16[701, 2000]"}
    compute: y[m, n] = x[m, n] * rsqrt(sum(x[m, j] * x[m, j]))
  columns:
    inputs: {x: "f32[3001, 520]"}
    outputs: {y: "f32[520]"}
    compute: y[n] = sum(x[m, n])
  long_rows:
    inputs: {x: "f32[12, 100001]"}
    outputs: {y: "f32[12, 100001]"}
    compute: y[m, n] = exp(x[m, n]) / sum(exp(x[m, j]))
  pitched:
    inputs: {x: {type: "f32[2500, 1030]", strides: [1056, 1], outside: clamp}}
    outputs: {y: {type: "f32[2500, 1030]", strides: [1056, 1]}}
    compute: y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]
  volume:
    inputs: {x: {type: "f32[70, 130, 140]", outside: 0}}
    outputs: {y: "f32[70, 130, 140]"}
    compute: y[k, i, j] = x[k - 1, i, j] + x[k, i + 1, j] + x[k, i, j - 1]
  product:
    inputs: {a: "bf16[2568, 320]", b: "bf16[4104, 320]"}
    outputs: {y: "bf16[2568, 4104]"}
    compute: y[m, n] = sum(a[m, k] * b[n, k])
  one_row_over:
    inputs: {a: "bf16[513, 512]", b: "bf16[4096, 512]"}
    outputs: {y: "bf16[513, 4096]"}
    compute: y[m, n] = sum(a[m, k] * b[n, k])
  decode:
    inputs: {a: "bf16[16, 2100]", b: "bf16[1000, 2100]"}
    outputs: {y: "bf16[16, 1000]"}
    compute: y[m, n] = sum(a[m, k] * b[n, k])
  triangle:
    inputs: {a: "f32[900, 32]"}
    outputs: {c: "f32[900, 900]"}
    compute: |
      for i in range(900):
          for j in range(i + 1):
              c[i, j] = 0
              for k in range(32):
                  c[i, j] += a[i, k] * a[j, k]
  lower:
    inputs: {x: "f32[1000, 1000]"}
    outputs: {y: "f32[1000, 1000]"}
    compute: |
      for i in range(1000):
          for j in range(i + 1):
              y[i, j] = x[i, j] + 1
