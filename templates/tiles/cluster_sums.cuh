//--- ld_shared_cluster_if: Bits
// Or zeros. With no branch, the loads that follow need not wait for it.
__device__ __forceinline__ Bits<16> ld_shared_cluster_if(bool wanted, uint32_t from) {
  Bits<16> bits = {};
  uint32_t *const w = bits.word;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : "r"(from), "r"(int(wanted)) : "memory");
  return bits;
}

//--- ClusterSums: Place, lesser, st_shared, packed, Vector, map_shared_rank, Bits, ld_shared_cluster_if, <cstring>
// Split-K in a cluster. Each block leaves its partial sums of a tile in its shared memory, in lines that run as the
// output does: the tile's rows, or with kTransposed its columns. The blocks then take the lines in turn, and add
// up everyone's in the order of their ranks. Of a block's kThreads, each has one vector in every kStep lines.
template <typename T, int kRows, int kColumns, bool kTransposed, int kThreads, typename Place>
struct ClusterSums {
  static constexpr int kLines = kTransposed ? kColumns : kRows, kLength = kTransposed ? kRows : kColumns;
  // The padding parts in the banks the four lines that a warp writes at once.
  static constexpr int kPitch = kLength | (kTransposed ? 4 : 8), kBytes = kLines * kPitch * sizeof(T);
  static constexpr int kVecSize = 16 / sizeof(T), kVectors = kLength / kVecSize;
  static constexpr int kLanes = kVectors > 32 ? 64 : kVectors > 16 ? 32 : kVectors > 8 ? 16 : 8;  // For each line.
  static constexpr int kStep = kThreads / kLanes * Place::kSplits;
  static constexpr int kLoadsInFlight = 8;  // A thread's, which are those of a chunk of kCount vectors.
  static constexpr int kCount = lesser(kLoadsInFlight / Place::kSplits, (kLines + kStep - 1) / kStep);
  uint32_t room;
  Place place;

  __device__ static __forceinline__ int own_line(Place place) {
    return threadIdx.x / kLanes * Place::kSplits + place.split;
  }

  __device__ static __forceinline__ int own_position() { return threadIdx.x % kLanes * kVecSize; }

  __device__ __forceinline__ uint32_t address(int line, int position) const {
    return room + (line * kPitch + position) * sizeof(T);
  }

  // The product's accumulators start at column `first` of the array.
  template <typename Layout, typename Accumulators>
  __device__ __forceinline__ void write(Layout layout, const Accumulators &acc, int first = 0) const {
    #pragma unroll
    for (int u = 0; u < Layout::kRows * Layout::kVectors; ++u) {
      const int i = u % Layout::kRows, j = u / Layout::kRows, row = layout.row(i), column = layout.column(j);
      const T *const pair = &acc[i][first + 2 * j];
      if constexpr (kTransposed) {
        st_shared(address(column, row), packed<1>(pair));
        st_shared(address(column + 1, row), packed<1>(pair + 1));
      } else {
        st_shared(address(row, column), packed<2>(pair));
      }
    }
  }

  // This thread's vector of a line, if that `exists`.
  __device__ __forceinline__ Vector<T, kVecSize> sum(int line, bool exists) const {
    Vector<T, kVecSize> total, part;
    #pragma unroll
    for (int split = 0; split < Place::kSplits; ++split) {
      const uint32_t theirs = map_shared_rank(room, place.rank_of(split));
      const Bits<16> bits = ld_shared_cluster_if(exists, theirs + (address(line, own_position()) - room));
      memcpy(&part, &bits, 16);
      #pragma unroll
      for (int e = 0; e < kVecSize; ++e) total.at[e] = split == 0 ? part.at[e] : total.at[e] + part.at[e];
    }
    return total;
  }
};
