"""Faults put into real generated kernels. The check must fail on each, and for the right reason."""

import pytest

from kernwright.checking.reports import remarks, verdict
from sabotage import Sabotaged, Together

GEMM = """
    k:
      sizes: {M: {typical: 80}}
      inputs: {x: "bf16[M, 4096]", w: "bf16[64, 4096]", bias: "bf16[64]"}
      outputs: {y: "bf16[M, 64]"}
      compute: y[m, n] = gelu(sum(x[m, k] * w[n, k]) + bias[n])
      arch: sm_80
      schedule: {tile: [32, 32, 128], warps: 8, stages: 3, split_k: 1}  # So many warps must share K.
"""
LARGE_WARPS = """
    k:
      inputs: {x: "bf16[64, 256]", w: "bf16[64, 256]"}
      outputs: {y: "bf16[64, 64]"}
      compute: y[m, n] = sum(x[m, k] * w[n, k])
      arch: sm_80
      schedule: {tile: [64, 64, 32], warps: 2, stages: 3, split_k: 1}  # Its products do not lag.
"""
RING = """
    k:
      sizes: {N: {typical: 5000}}
      inputs: {a: "f32[N]", b: "f32[N]"}
      outputs: {y: "f32[N]"}
      compute: y[i] = exp(a[i]) + b[i]
      schedule: {stages: 4, threads: 32}
"""
GAPS = """
    k:
      inputs: {x: "u8[70, 90]"}
      outputs: {y: {type: u8, strides: [71, 1]}}
      perm: [1, 0]
"""
ODD = 'k: {inputs: {x: "u8[3001, 3003]"}, perm: [1, 0]}'
HUGE = 'k: {inputs: {x: "f32[65536, 65536]"}, perm: [1, 0]}'
PEAK = 'k: {inputs: {x: "f32[200001]"}, outputs: {y: "f32[]"}, compute: "y = max(x[i])"}'
SOFTMAX = """
    k:
      inputs: {x: "bf16[5, 4000]"}
      outputs: {y: "bf16[5, 4000]"}
      compute: y[m, n] = exp(x[m, n]) / sum(exp(x[m, j]))
"""
BLUR = """
    k:
      inputs: {x: {type: "f32[40, 64]", outside: clamp}, taps: "f32[3, 3]"}
      outputs: {y: "f32[40, 64]"}
      compute: y[i, j] = sum(x[i + r - 1, j + s - 1] * taps[r, s])
"""
PITCHED = """
    k:
      inputs: {u: {type: "f32[9, 301]", outside: 0}, old: "f32[9, 301]"}
      outputs: {old: "f32[9, 301]"}
      compute: old[i, j] = u[i - 1, j] + u[i, j + 1] - old[i, j]
      schedule: {tile: {j: 128}}
"""
TWO_STENCILS = """
    k:
      inputs: {x: {type: "f32[200, 256]", outside: 0}, w: "f32[5]"}
      temporaries: {t: {type: "f32[200, 256]", outside: clamp}}
      outputs: {y: "f32[200, 256]"}
      compute: |
        t[i, j] = sum(x[i, j + r - 2] * w[r])
        y[i, j] = sum(t[i + r - 2, j] * w[r])
"""
SCALED = """
    k:
      inputs: {x: "f32[500]", old: "f32[500]", beta: f32}
      outputs: {y: "f32[500]"}
      compute: y[i] = relu(x[i]) + where(beta == 0, 0, beta * old[i])
"""
GATHER = """
    k:
      inputs: {ids: "i64[200]", u: "f32[200]", x: {type: "f32[90]", outside: 0}}
      outputs: {y: "f32[200]"}
      compute: y[i] = x[ids[i]] + x[floor(u[i])]
"""
PLACE = 'k: {inputs: {x: "f32[9, 300]"}, outputs: {y: "i32[9]"}, compute: "y[m] = argmax(x[m, n] * 3)"}'
BEST = 'k: {inputs: {x: "f32[9, 700]"}, outputs: {y: "i32[9, 20]"}, compute: "y[m, c] = argtopk(x[m, n], c)"}'
RUNNING = 'k: {inputs: {x: "f32[30000]"}, outputs: {y: "f32[30000]"}, compute: "y[i] = cumsum(x[i], i)"}'

BARRIER = "if constexpr (kShared) __syncthreads();  // and so"
TANH_FORM = "[](float x) { return x / (1 + expf(-1.5957691f * (x + 0.044715f * x * x * x))); }"
TRUNCATE = "[](float x) { return __ushort_as_bfloat16(__float_as_uint(x) >> 16); }"
STEP = "Mma::multiply(product(acc, x_now"
STORE = "store_vector<Access<__nv_bfloat16"
PART = 'k: {inputs: {x: "f32[5, 6]"}, outputs: {y: "f32[5, 9]"}, compute: "y[m, 1 + n] = x[m, n]", kind: pipeline}'
CELLS = """
    k:
      inputs: {at: "i32[900]", x: "f32[900]"}
      outputs: {y: "f32[40, 8]", z: "f32[900]"}
      compute: y[3, at[i]] = x[i]; z[i] = x[i]
"""
COUNTS = """
    k:
      inputs: {x: "u8[8000000]", n: "u32[256]"}
      outputs: {n: "u32[256]"}
      compute: n[x[i]] += 1
"""
FAULTS = {
    "the last of equals": (PLACE, "where(terms[e] == top, e, at)", "where(terms[e] == top && at == 3, e, at)", "y["),
    "a minus zero below zero": (BEST, "where(x < 0, -size, size)", "where(signbit(x), ~size, size)", "ties, masks"),
    "a threshold that drops ties": (BEST, "terms[i] < least", "terms[i] <= least", "y["),
    "a share's total left out": (RUNNING, "other < share;", "other < share - 1;", "are wrong"),
    "a write beside a part": (
        PART,
        "float y_out[kVecSize];",
        "float y_out[kVecSize]; if (vector == 0) args.y[0] = 0;",
        "y[0, 0] is",
    ),
    "a scatter that spills into the next row": (CELLS, "y_index(vector, e), 8)", "y_index(vector, e), 9)", "y[4, 0]"),
    "writes that collide beside a scatter": (CELLS, "z[first_element + vector", "z[0 * vector", "race"),
    "a copy of a bin left out": (COUNTS, "read < kReads", "read < kReads - 1", "n["),
    "an index tested in 32 bits": (GATHER, "sizeof(subscript + extent) == 4", "true", "indices that are out of range"),
    "NaN taken for the subscript 1": (GATHER, "x != x ? 0 : __float2ll_rn", "x != x ? 1 : __float2ll_rn", "y["),
    "a missing barrier": (GEMM, BARRIER, "//", "shared-memory race"),
    "a lax wait": (GEMM, "cp_async_wait_group<kAhead - 1>", "cp_async_wait_group<kAhead>", "read before its wait"),
    "a missing wait": (RING, "cp_async_wait_group<kAhead - 1>();", "", "read before its wait"),
    "a skipped commit": (
        RING,
        "    cp_async_commit_group();",
        "if (iteration < 8) cp_async_commit_group();",
        "read before its wait",
    ),
    "no drain before the epilogue takes the ring's memory": (GEMM, "ring.drain();", "", "copy in flight at reuse"),
    "a refill of the wrong stage": (
        LARGE_WARPS,
        "iteration + kAhead, spent_",
        "iteration + kAhead, read_",
        "shared-memory race",
    ),
    "a dropped k-step": (GEMM, STEP, "if (iteration != 9 || k != 16) " + STEP, "are wrong"),
    "the last products left out": (GEMM, "Mma::multiply(product(acc, x_next, w_next));", "", "are wrong"),
    "a missing bias": (GEMM, "__bfloat162float(bias_in", "0 * __bfloat162float(bias_in", "are wrong"),
    "an unwritten tile": (GEMM, STORE, "if (block != 1) " + STORE, "are wrong"),
    "zero output": (GEMM, "__float2bfloat16_rn(", "__float2bfloat16_rn(0 * ", "are wrong"),
    "rounding toward zero": (GEMM, "__float2bfloat16_rn(", TRUNCATE + "(", "are wrong"),
    "the tanh form for the erf form": (GEMM, "quick_gelu(acc", TANH_FORM + "(acc", "are wrong"),
    "one wrong element": (
        RING,
        "y_out[e] = ",
        "y_out[e] = (first_element + vector * kVecSize + e == 777) * 1e-4f + ",
        "y[777] is",
    ),
    "a one-element overrun": (RING, "e < elements;", "e <= elements;", "out of bounds"),
    "a write into a stride's gap": (
        GAPS,
        "store_part<kSize>(to, bits, bytes);",
        "store_part<kSize>(to, bits, bytes += number == 5);",
        "y was changed at offset 425",
    ),
    "a chunk read past the tensor's end": (ODD, "lesser(readable.to - position, 16)", "16", "out of bounds"),
    "no barrier before the chunks are stored": (ODD, "__syncthreads();  // Every result", "//", "race"),
    "a chunk that two blocks store": (ODD, "first_row > 0", "false", "race between blocks"),
    "a row's start that no block stores": (ODD, "first_row > 0", "true", "are wrong"),
    "a write to an input": (RING, "&args.y[", "(float *)&args.a[", "write to an input"),
    "too little shared memory allowed": (
        GEMM.replace("stages: 3", "stages: 4"),
        "bytes <= 48 * 1024",
        "true",
        "runtime would refuse",
    ),
    "an offset that wraps at 2^31": (HUGE, "&args.x[", "&args.x[0x7fffffff & ", "are wrong"),
    "a sampled block that writes nothing": (
        HUGE,
        "const int block = blockIdx.x;",
        "const int block = blockIdx.x; if (block == gridDim.x - 1) return;",
        "are wrong",
    ),
    "a sampled block that writes another's tile": (
        HUGE,
        "const int block = blockIdx.x;",
        "const int block = blockIdx.x ^ 8;",
        "are wrong",
    ),
    "a largest that starts at zero": (PEAK, "return -T(INFINITY);", "return 0;", "are wrong"),
    "a last term left out": (PEAK, "return term < terms;", "return term < terms - 1;", "are wrong"),
    "padding that counts as exp(0)": (SOFTMAX.replace("4000", "4001"), "where(exists, ", "where(true, ", "are wrong"),
    "a vector past the row that counts": (SOFTMAX, "if (term >= terms) continue;", "", "are wrong"),
    "no barrier between a row's warps": (SOFTMAX, "__syncthreads();  // Every warp", "//", "shared"),
    "a clamp that stops short": (BLUR, "lesser(at, extent - 1)", "lesser(at, extent - 2)", "are wrong"),
    "a chunk that is another block's too": (PITCHED, "/*kIsExclusive=*/true", "false", "race between blocks"),
    "a temporary's edge left as computed": (TWO_STENCILS, "if (is_here) ", "if (false) ", "are wrong"),
    "a sum that is not carried": (BLUR, "carried1[e] = ", "carried0[e] = ", "are wrong"),
    "a relu that drops NaN": (SCALED, "max.NaN.f32", "max.f32", "not nan, on small integers with NaN"),
    "an unchosen arm that leaks": (SCALED, "condition ? a : b", "condition * a + !condition * b", "zero scalars"),
    "a block too few": (HUGE, "dim3(blocks)", "dim3(blocks - 1)", "but its plan has"),
}
SOUND = {"gemm": GEMM, "ring": RING, "gaps": GAPS, "odd": ODD, "huge": HUGE, "peak": PEAK, "softmax": SOFTMAX}
SOUND |= {"blur": BLUR, "scaled": SCALED}
ALL = Together(
    {name: Sabotaged(spec) for name, spec in SOUND.items()}
    | {
        name: Sabotaged(spec, [(old, new)], {"M": 80} if spec is GEMM else {})
        for name, (spec, old, new, _) in FAULTS.items()
    }
)


@pytest.mark.parametrize("name", SOUND)
def test_the_kernel_passes_as_generated(name):
    results = list(ALL.results(name))
    assert verdict(results) == "passed", "\n".join(remarks(results))


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name):
    assert any(each.status == "failed" and FAULTS[name][-1] in each.detail for each in ALL.results(name))


def test_a_hazard_report_quotes_the_generated_lines():
    (result,) = ALL.results("a missing barrier")
    assert "| load_ahead(ring.stage(), k);" in result.detail
    assert "of shared memory, written by thread" in result.detail
