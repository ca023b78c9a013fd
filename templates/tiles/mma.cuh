//--- Byte
enum class Byte { i8, u8, e4m3, e5m2 };

//--- as_halves: Byte
// The two 8-bit numbers in a word's low half, as f16, which holds each of them exactly.
template <Byte kByte>
__device__ __forceinline__ uint32_t as_halves(uint32_t bytes) {
  uint32_t halves;
  if constexpr (kByte == Byte::e5m2) {
    halves = __byte_perm(bytes, 0, 0x1404);
  } else if constexpr (kByte == Byte::e4m3) {
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(uint16_t(bytes)));
#else
    // With its fields in f16's places, a number is 256 times too small. Only NaN's bits carry when 1 is added.
    const uint32_t high = __byte_perm(bytes, 0, 0x1404), fields = high >> 1 & 0x3f803f80;
    halves = fields | (high & 0x80008000) | ((fields + 0x00800080) & 0x40004000);
    asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x5c005c00));
#endif
  } else {
    // A byte in the fraction of 1024 is added to it. A signed one is first raised by 128.
    halves = __byte_perm(kByte == Byte::i8 ? bytes ^ 0x8080 : bytes, 0x64, 0x4140);
    asm("sub.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(kByte == Byte::i8 ? 0x64806480 : 0x64006400));
  }
  return halves;
}

//--- as_bfloats
// Two f16 of at most 8 significant bits, as bf16.
__device__ __forceinline__ uint32_t as_bfloats(uint32_t halves) {
  asm("{ .reg .b16 l, h; .reg .f32 x, y; mov.b32 {l, h}, %0; cvt.f32.f16 x, l; cvt.f32.f16 y, h; "
      "cvt.rn.bf16x2.f32 %0, y, x; }" : "+r"(halves));
  return halves;
}

//--- mma_sync_f16
// A warp adds the product of a 16x16 and a 16x8 f16 matrix to 16x8 accumulators. A lane has two of them in
// each of an upper and a lower row.
__device__ __forceinline__ void mma_sync_f16(float *upper, float *lower, const uint32_t *a, const uint32_t *b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

//--- mma_sync_bf16
// A warp adds the product of a 16x16 and a 16x8 bf16 matrix to 16x8 accumulators. A lane has two of them in
// each of an upper and a lower row.
__device__ __forceinline__ void mma_sync_bf16(float *upper, float *lower, const uint32_t *a, const uint32_t *b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

//--- mma_sync_int8: Byte
// A warp adds the product of a 16x32 and a 32x8 matrix of bytes to 16x8 accumulators.
template <Byte kA, Byte kB>
__device__ __forceinline__ void mma_sync_int8(int *upper, int *lower, const uint32_t *a, const uint32_t *b) {
#define KERNWRIGHT_MMA(types)                                                           \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 "                   \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"        \
               : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kA == Byte::i8 && kB == Byte::i8) KERNWRIGHT_MMA("s8.s8");
  else if constexpr (kA == Byte::i8) KERNWRIGHT_MMA("s8.u8");
  else if constexpr (kB == Byte::i8) KERNWRIGHT_MMA("u8.s8");
  else KERNWRIGHT_MMA("u8.u8");
#undef KERNWRIGHT_MMA
}

//--- mma_sync_fp8: Byte, kImage, as_halves, mma_sync_f16
// A warp adds the product of a 16x32 and a 32x8 matrix of 8-bit floats to 16x8 accumulators. Before sm_89
// that is two f16 products, of the low and the high half of every word.
template <Byte kA, Byte kB>
__device__ __forceinline__ void mma_sync_fp8(float *upper, float *lower, const uint32_t *a, const uint32_t *b) {
#define KERNWRIGHT_MMA(types)                                                           \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.f32." types ".f32 "                   \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"        \
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kImage < 89) {
    #pragma unroll
    for (int shift = 0; shift < 32; shift += 16) {
      const uint32_t wide_a[] = {as_halves<kA>(a[0] >> shift), as_halves<kA>(a[1] >> shift),
                                 as_halves<kA>(a[2] >> shift), as_halves<kA>(a[3] >> shift)};
      const uint32_t wide_b[] = {as_halves<kB>(b[0] >> shift), as_halves<kB>(b[1] >> shift)};
      mma_sync_f16(upper, lower, wide_a, wide_b);
    }
  } else if constexpr (kA == Byte::e4m3 && kB == Byte::e4m3) KERNWRIGHT_MMA("e4m3.e4m3");
  else if constexpr (kA == Byte::e4m3) KERNWRIGHT_MMA("e4m3.e5m2");
  else if constexpr (kB == Byte::e4m3) KERNWRIGHT_MMA("e5m2.e4m3");
  else KERNWRIGHT_MMA("e5m2.e5m2");
#undef KERNWRIGHT_MMA
}

//--- mma_sync_tf32
// A warp adds the product of a 16x8 and an 8x8 f32 matrix to 16x8 accumulators, ignoring each operand's low 13 bits.
__device__ __forceinline__ void mma_sync_tf32(float *upper, float *lower, const uint32_t *a, const uint32_t *b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

//--- Tf32Parts: high_part
// Floats as the sums of the nearest tf32 and what is left.
template <int kCount>
struct Tf32Parts {
  uint32_t high[kCount], low[kCount];

  __device__ __forceinline__ explicit Tf32Parts(const uint32_t *whole) {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) {
      high[e] = __float_as_uint(high_part(__uint_as_float(whole[e])));
      low[e] = __float_as_uint(__uint_as_float(whole[e]) - __uint_as_float(high[e]));
    }
  }
};

//--- mma_sync_tf32x3: Tf32Parts, mma_sync_tf32
// Three tf32 products stand for one in f32. The fourth, of the two low parts, is too small to matter.
__device__ __forceinline__ void mma_sync_tf32x3(float *upper, float *lower, const uint32_t *a, const uint32_t *b) {
  const Tf32Parts<4> a_parts(a);
  const Tf32Parts<2> b_parts(b);
  mma_sync_tf32(upper, lower, a_parts.low, b_parts.high);
  mma_sync_tf32(upper, lower, a_parts.high, b_parts.low);
  mma_sync_tf32(upper, lower, a_parts.high, b_parts.high);
}

//--- mma_sync_f64
// A warp adds the product of a 16x8 and an 8x8 f64 matrix to 16x8 accumulators, in four parts.
__device__ __forceinline__ void mma_sync_f64(double *upper, double *lower, const double *a, const double *b) {
  #pragma unroll
  for (int part = 0; part < 4; ++part) {
    double *const row = part % 2 ? lower : upper;
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(row[0]), "+d"(row[1]) : "d"(a[part]), "d"(b[part / 2]));
  }
}

//--- product
// Accumulators, and the fragments whose product is to be added to them.
template <typename Accumulators, typename A, typename B>
struct Product { Accumulators &acc; const A &a; const B &b; };

template <typename Accumulators, typename A, typename B>
__device__ __forceinline__ Product<Accumulators, A, B> product(Accumulators &acc, const A &a, const B &b) {
  return {acc, a, b};
}

//--- WarpMma: LaneLayout
// A warp's tile on tensor cores. A lane has one row in every eight, and two columns in every eight; or kVecSize
// neighbours, where B's tile is permuted.
template <auto kInstruction, int kWarpRows, int kWarpColumns_, int kVecSize>
struct WarpMma {
  static constexpr int kWarpColumns = kWarpColumns_;
  using Layout = LaneLayout<kWarpRows / 8, kWarpColumns / 4, kVecSize, 4, 1, 0, 8>;

  template <typename... Products>
  __device__ static __forceinline__ void multiply(Products... each) {
    #pragma unroll
    for (int i = 0; i < kWarpRows / 16; ++i) {
      #pragma unroll
      for (int j = 0; j < kWarpColumns / 8; ++j) {
        (kInstruction(&each.acc[2 * i][2 * j], &each.acc[2 * i + 1][2 * j], each.a.block[i],
                      &each.b.block[j / 2][j % 2 * 2]), ...);
      }
    }
  }
};

//--- SwappedMma: LaneLayout
// The same, but the instruction takes B's columns as its rows. A's fragments are then pairs of registers, which any
// load can fill. A lane has two rows in every eight, and eight lanes take vectors of columns in turn.
template <auto kInstruction, int kWarpRows, int kWarpColumns, int kVecSize>
struct SwappedMma {
  struct Layout : LaneLayout<kWarpRows / 4, kWarpColumns / 8, kVecSize, 8, 2, 1, 8> {
    __device__ static __forceinline__ Layout of(int warp_row, int warp_column, int lane) {
      return {{warp_row + lane % 4 * 2, warp_column + lane / 4 * kVecSize}};
    }
  };

  template <typename... Products>
  __device__ static __forceinline__ void multiply(Products... each) {
    #pragma unroll
    for (int j = 0; j < Layout::kColumns; j += 2) {
      #pragma unroll
      for (int i = 0; i < Layout::kRows; i += 2) (multiply_patch(each, i, j), ...);
    }
  }

 private:
  template <typename Each>
  __device__ static __forceinline__ void multiply_patch(Each each, int i, int j) {
    float left[] = {each.acc[i][j], each.acc[i + 1][j]}, right[] = {each.acc[i][j + 1], each.acc[i + 1][j + 1]};
    kInstruction(left, right, each.b.block[j / 2], &each.a.block[i / 4][i % 4]);
    #pragma unroll
    for (int e = 0; e < 2; ++e) each.acc[i + e][j] = left[e], each.acc[i + e][j + 1] = right[e];
  }
};

//--- WarpFma: LaneLayout, <type_traits>
// A warp's tile by plain multiply-adds, on eight lanes down and four across.
template <int kWarpRows, int kWarpColumns, int kStepK, int kRowVecSize, int kVecSize>
struct WarpFma {
  // Lanes that differ in bit 0 share their rows, and in bit 1 their columns; so shared memory serves them in pairs.
  __device__ static constexpr int lane_row(int lane) { return lane / 8 * 2 + lane / 2 % 2; }
  __device__ static constexpr int lane_column(int lane) { return lane / 4 % 2 * 2 + lane % 2; }

  struct Layout : LaneLayout<kWarpRows / 8, kWarpColumns / 4, kVecSize, 4, kRowVecSize, 1, 8 * kRowVecSize> {
    __device__ static __forceinline__ Layout of(int warp_row, int warp_column, int lane) {
      return {{warp_row + lane_row(lane) * kRowVecSize, warp_column + lane_column(lane) * kVecSize}};
    }
  };

  template <typename T>
  __device__ static __forceinline__ void multiply_add(T &acc, T a, T b) {
    if constexpr (std::is_integral_v<T>) acc = T(uint64_t(a) * uint64_t(b) + uint64_t(acc));  // It may wrap round.
    else acc = fma(a, b, acc);
  }

  template <typename... Products>
  __device__ static __forceinline__ void multiply(Products... each) {
    #pragma unroll
    for (int k = 0; k < kStepK; ++k) {
      #pragma unroll
      for (int i = 0; i < Layout::kRows; ++i) {
        #pragma unroll
        for (int j = 0; j < Layout::kColumns; ++j) {
          (multiply_add(each.acc[i][j], each.a.at[k][i], each.b.at[k][j]), ...);
        }
      }
    }
  }
};
