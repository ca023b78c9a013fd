//--- swap_with_lane
// Of two lanes that differ in `bit`, the lower gives its `second` for the upper's `first`.
template <typename T>
__device__ __forceinline__ void swap_with_lane(T &first, T &second, int lane, int bit) {
  const bool is_upper = lane & bit;
  const T theirs = __shfl_xor_sync(0xffffffff, is_upper ? first : second, bit);
  first = is_upper ? theirs : first;
  second = is_upper ? second : theirs;
}

//--- ClusterSums: Place, ceil_div, Mbarrier, elect_sync, map_shared_rank, st_async, packed, Vector, Bits, ld_shared, swap_with_lane, <cstring>
// Split-K in a cluster. A warp's accumulators are patches, of which a lane has 16 bytes each: 8 lines of 16 outputs
// that are neighbours in memory. Lines are rows, or with kTransposed columns. The blocks own the patches in turn.
// Each is sent to the same warp of its owner, which adds up the kSplits that it gets in the order of their ranks.
template <typename Mma, typename T, int kProducts, bool kTransposed, int kWarps, typename Place>
struct ClusterSums {
  using Layout = typename Mma::Layout;
  static constexpr int kSplits = Place::kSplits, kVecSize = 4, kLaneBytes = 16, kPatchBytes = 32 * kLaneBytes;
  static constexpr int kDown = Layout::kRows / (kTransposed ? 2 : 1), kAcross = kTransposed ? 8 : 16;
  static constexpr int kPatches = Layout::kRows * Layout::kColumns / kVecSize, kTurns = ceil_div(kPatches, kSplits);
  static constexpr int kTurnBytes = kProducts * kSplits * kPatchBytes, kBytes = kWarps * kTurns * kTurnBytes;
  Place place;
  int warp, lane, first_patch;  // The last is the first that this block owns.
  uint32_t inbox;
  Mbarrier landed;

  // Each warp has a barrier, from `barriers` on.
  __device__ __forceinline__ ClusterSums(uint32_t room, Mbarrier barriers, Place place, int warp, int lane)
      : place(place), warp(warp), lane(lane), first_patch((place.split + kSplits - warp % kSplits) % kSplits),
        inbox(room + warp * kTurns * kTurnBytes + lane * kLaneBytes), landed(barriers[warp]) {
    if (elect_sync()) landed.arrive_expect_tx(turns() * kTurnBytes);
  }

  __device__ __forceinline__ int turns() const { return ceil_div(kPatches - first_patch, kSplits); }

  __device__ __forceinline__ uint32_t slot(int turn, int product, int split) const {
    return inbox + turn * kTurnBytes + (product * kSplits + split) * kPatchBytes;
  }

  // The product's accumulators start at column `first` of the array.
  template <typename Accumulators>
  __device__ __forceinline__ void send(int product, const Accumulators &acc, int first = 0) const {
    #pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      const int i = patch % kDown, j = patch / kDown, owner = place.rank_of((patch % kSplits + warp) % kSplits);
      T own[kVecSize];
      #pragma unroll
      for (int e = 0; e < kVecSize; ++e) {
        own[e] = kTransposed ? acc[2 * i + e / 2][first + 2 * j + e % 2] : acc[i][first + 4 * j + e];
      }
      const uint32_t to = map_shared_rank(slot(0, 0, place.split), owner) + (slot(patch / kSplits, product, 0) - inbox);
      st_async(to, packed<kVecSize>(own), landed.mapa(owner));
    }
  }

  // Where this lane's sum of a turn starts, in the warp's tile. Past the last turn, that is beyond the last column.
  __device__ __forceinline__ int row(int turn) const {
    const int i = (first_patch + turn * kSplits) % kDown;
    return kTransposed ? i * Mma::kPartRows + lane / 8 % 2 * 8 + lane / 16 * 4 : Layout::down(i) + lane / 4;
  }

  __device__ __forceinline__ int column(int turn) const {
    const int left = (first_patch + turn * kSplits) / kDown * kAcross;
    return left + (kTransposed ? lane % 4 * 2 + lane / 4 % 2 : lane % 2 * 8 + lane / 2 % 2 * 4);
  }

  __device__ __forceinline__ Vector<T, kVecSize> sum(int product, int turn) const {
    Vector<T, kVecSize> total, part;
    #pragma unroll
    for (int split = 0; split < kSplits; ++split) {
      const Bits<kLaneBytes> bits = ld_shared<kLaneBytes>(slot(turn, product, split));
      memcpy(&part, &bits, kLaneBytes);
      #pragma unroll
      for (int e = 0; e < kVecSize; ++e) total.at[e] = split == 0 ? part.at[e] : total.at[e] + part.at[e];
    }
    // Lanes trade what wgmma left them for four neighbours in a line.
    T *const at = total.at;
    swap_with_lane(at[0], at[2], lane, kTransposed ? 8 : 1);
    swap_with_lane(at[1], at[3], lane, kTransposed ? 8 : 1);
    if constexpr (kTransposed) {
      swap_with_lane(at[0], at[1], lane, 4);
      swap_with_lane(at[2], at[3], lane, 4);
    }
    return total;
  }
};
