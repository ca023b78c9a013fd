//--- OnlineSoftmax: mul, maximum, quick_exp2, sub, add, rescale
// The softmax of a lane's rows, taken a tile of scores at a time. Four neighbouring lanes share each row, as tensor
// cores leave it. `row_max` is the greatest score so far; `total` and the caller's sums are in units of exp(row_max).
// Scores come without their positive `scale`, which then costs nothing. After `finish`, `row_max` has it too. A `rate`
// multiplies each exponent, and not the maximum.
template <int kRows>
struct OnlineSoftmax {
  float scale, factor;  // The second takes a score to a power of two.
  float row_max[kRows], total[kRows], decay[kRows];

  __device__ __forceinline__ explicit OnlineSoftmax(float scale, double rate = 1)
      : scale(scale), factor(mul(scale, float(rate * 1.4426950408889634))) {
    #pragma unroll
    for (int i = 0; i < kRows; ++i) row_max[i] = -INFINITY, total[i] = 0;
  }

  // Replaces each score by its weight, exp(score - row_max). Earlier sums then need `rescale`.
  template <int kColumns>
  __device__ __forceinline__ void update(float (&scores)[kRows][kColumns]) {
    const float binade = __uint_as_float(__float_as_uint(factor) & 0x7f800000);
    #pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float before = row_max[i];
      #pragma unroll
      for (int j = 0; j < kColumns; ++j) row_max[i] = maximum(row_max[i], scores[i][j]);
      row_max[i] = maximum(row_max[i], __shfl_xor_sync(0xffffffff, row_max[i], 1));
      row_max[i] = maximum(row_max[i], __shfl_xor_sync(0xffffffff, row_max[i], 2));
      const float base = base_of(row_max[i]);
      decay[i] = quick_exp2(mul(sub(before, base), factor));
      // The rounding of a huge offset would overflow the powers, so a power of two then stands in for the factor.
      // Such scores are too coarse to tell the difference.
      const float own = fabsf(mul(base, factor)) < 0x1p25f ? factor : binade, offset = mul(base, own);
      #pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        scores[i][j] = quick_exp2(fma(scores[i][j], own, -offset));
        total[i] = j == 0 ? fma(total[i], decay[i], scores[i][j]) : add(total[i], scores[i][j]);
      }
    }
  }

  // Whether any row of the warp needs `rescale`. In a long row, most tiles leave the maximum as it was.
  __device__ __forceinline__ bool has_risen() const {
    bool own = false;
    #pragma unroll
    for (int i = 0; i < kRows; ++i) own |= decay[i] != 1;
    return __any_sync(0xffffffff, own);
  }

  // Brings sums from the `row_max` before the last update to the one after it.
  template <int kColumns>
  __device__ __forceinline__ void rescale(float (&sums)[kRows][kColumns]) const {
    #pragma unroll
    for (int e = 0; e < kRows * kColumns; ++e) {
      sums[e / kColumns][e % kColumns] = mul(sums[e / kColumns][e % kColumns], decay[e / kColumns]);
    }
  }

  // Until now each lane has had its own part of a row's total.
  __device__ __forceinline__ void finish() {
    #pragma unroll
    for (int i = 0; i < kRows; ++i) {
      total[i] = add(total[i], __shfl_xor_sync(0xffffffff, total[i], 1));
      total[i] = add(total[i], __shfl_xor_sync(0xffffffff, total[i], 2));
      row_max[i] = mul(row_max[i], scale);
    }
  }

  // What a row's scores are measured from. While all are masked, -inf less itself would be NaN.
  __device__ static __forceinline__ float base_of(float row_max) { return row_max == -INFINITY ? 0 : row_max; }
};

//--- is_plain_scale
// Whether an OnlineSoftmax can take it. Any other is applied to the scores themselves.
__device__ __forceinline__ bool is_plain_scale(float scale) { return scale >= 0x1p-64f && scale <= 0x1p64f; }

//--- round_to_fragment
// Rounds 16 columns of a warp's 16 rows of accumulators to A's fragment, for mma.sync or wgmma. A lane already has the
// right ones: four in each of an upper and a lower row.
template <bool kBf16>
__device__ __forceinline__ void round_to_fragment(uint32_t (&fragment)[4], const float *upper, const float *lower) {
  #pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const float *const pair = (quarter % 2 ? lower : upper) + quarter / 2 * 2;
    if constexpr (kBf16) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(fragment[quarter]) : "f"(pair[0]), "f"(pair[1]));
    else asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(fragment[quarter]) : "f"(pair[0]), "f"(pair[1]));
  }
}

//--- multiply_all: mul
template <int kRows, int kColumns>
__device__ __forceinline__ void multiply_all(float (&values)[kRows][kColumns], float factor) {
  #pragma unroll
  for (int e = 0; e < kRows * kColumns; ++e) {
    values[e / kColumns][e % kColumns] = mul(values[e / kColumns][e % kColumns], factor);
  }
}
