//--- block_index_again
// blockIdx.x, but so that the compiler does not keep what it has already made of that.
__device__ __forceinline__ int block_index_again() {
  int block;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(block));
  __builtin_assume(block >= 0);
  return block;
}

//--- WidenedLayout: swap_with_lane
// Tensor cores leave a lane with two columns in every eight, and a row's four lanes with half a sector of a 16-bit
// output. With kVecSize 4, neighbouring lanes trade pairs, so that each has four columns in every sixteen.
template <typename Pairs, int kVecSize_>
struct WidenedLayout : Pairs {
  static constexpr int kVecSize = kVecSize_, kVectors = Pairs::kColumns / kVecSize, kVectorStep = 4 * kVecSize;
  static_assert(kVecSize == 2 || kVecSize == 4);

  __device__ static __forceinline__ WidenedLayout of(int warp_row, int warp_column, int lane) {
    return {{warp_row + lane / 4, warp_column + (kVecSize == 2 ? lane % 4 * 2 : lane % 2 * 8 + lane / 2 % 2 * 4)}};
  }

  __device__ __forceinline__ int column(int j) const { return Pairs::own_column + j * kVectorStep; }

  // Brings accumulators from the tensor cores' layout to this one.
  __device__ static __forceinline__ void trade(float (&acc)[Pairs::kRows][Pairs::kColumns], int lane) {
    #pragma unroll
    for (int e = 0; e < (kVecSize == 2 ? 0 : Pairs::kRows * Pairs::kColumns); e += 4) {
      float *const four = &acc[e / Pairs::kColumns][e % Pairs::kColumns];
      swap_with_lane(four[0], four[2], lane, 1);
      swap_with_lane(four[1], four[3], lane, 1);
    }
  }
};

//--- PartialRows: LaneLayout, OnlineSoftmax, st_shared, packed, maximum, quick_exp2, mul, sub, Vector, Bits, ld_shared, ld_shared_cluster, map_shared_rank, <cstring>
// Where the kSlices sets of warps in each of kCluster blocks have walked different keys: their rows, in shared memory.
// Each row's weighted sums are followed by its maximum and its total, which also keeps four rows apart in the banks.
template <int kRows, int kColumns, int kSlices, int kCluster>
struct PartialRows {
  static constexpr int kVecSize = 4, kVectors = kColumns / kVecSize, kParts = kSlices * kCluster;
  static constexpr int kRowBytes = (kColumns + 8) * sizeof(float), kBytes = kSlices * kRows * kRowBytes;
  using Layout = LaneLayout<1, kVecSize, kVecSize, 1, 1, 0, 1>;
  uint32_t room;

  template <typename Own>
  __device__ __forceinline__ void write(int slice, Own own, const OnlineSoftmax<Own::kRows> &softmax,
                                        const float (&weighted)[Own::kRows][Own::kColumns]) const {
    #pragma unroll
    for (int i = 0; i < Own::kRows; ++i) {
      const float both[] = {softmax.row_max[i], softmax.total[i]};
      if (own.own_column == 0) st_shared(place(slice, own.row(i), kColumns), packed<2>(both));
      #pragma unroll
      for (int j = 0; j < Own::kVectors; ++j) {
        st_shared(place(slice, own.row(i), own.column(j)), packed<2>(&weighted[i][2 * j]));
      }
    }
  }

  // One vector of a row, over all the keys. The order is fixed.
  __device__ __forceinline__ void merge(Layout own, OnlineSoftmax<1> &softmax, float (&weighted)[1][kVecSize]) const {
    #pragma unroll
    for (int part = 0; part < kParts; ++part) {
      softmax.row_max[0] = maximum(softmax.row_max[0], read<1>(part, own.own_row, kColumns).at[0]);
    }
    #pragma unroll 8
    for (int part = 0; part < kParts; ++part) {
      const auto both = read<2>(part, own.own_row, kColumns);
      const auto sums = read<kVecSize>(part, own.own_row, own.own_column);
      const float share = quick_exp2(mul(sub(both.at[0], softmax.base_of(softmax.row_max[0])), softmax.factor));
      softmax.total[0] = fma(both.at[1], share, softmax.total[0]);
      #pragma unroll
      for (int e = 0; e < kVecSize; ++e) weighted[0][e] = fma(sums.at[e], share, weighted[0][e]);
    }
  }

 private:
  __device__ __forceinline__ uint32_t place(int slice, int row, int column) const {
    return room + (slice * kRows + row) * kRowBytes + column * sizeof(float);
  }

  template <int kCount>
  __device__ __forceinline__ Vector<float, kCount> read(int part, int row, int column) const {
    Bits<kCount * sizeof(float)> bits;
    if constexpr (kCluster == 1) bits = ld_shared<sizeof(bits)>(place(part, row, column));
    else bits = ld_shared_cluster<sizeof(bits)>(map_shared_rank(place(part % kSlices, row, column), part / kSlices));
    Vector<float, kCount> vector;
    memcpy(&vector, &bits, sizeof(bits));
    return vector;
  }
};
