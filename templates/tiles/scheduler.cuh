//--- swizzled_order: lesser
// Blocks sweep swizzle groups of kGroupRows tile rows, column by column, so that those that run together share data
// in L2. A whole group has `group_tiles` tiles.
struct TileIndex {
  int row, column;
};

template <int kGroupRows, typename Count>
__device__ __forceinline__ TileIndex swizzled_order(int number, int rows, Count group_tiles) {
  const int top = number / group_tiles * kGroupRows;
  const int height = lesser(rows - top, kGroupRows), in_group = number % group_tiles;
  return {top + in_group % height, in_group / height};
}

//--- tiles_per_block: lesser, greater
// Long blocks share their operands among more tiles, but a small launch needs short ones to fill the chip.
__host__ __device__ constexpr int tiles_per_block(int64_t tiles, int most, int least_blocks) {
  return int(lesser(greater(tiles / least_blocks, 1), most));
}

//--- PersistentScheduler
// A launch has a cluster for every kCluster SMs. Each takes tile `first`, and then every `step`th.
template <int kCluster>
struct PersistentScheduler {
  int first = blockIdx.x / kCluster, step = gridDim.x / kCluster;
};

//--- ClusterPlace
// Neighbouring ranks have neighbouring tiles, along one side, and share the loads of the other side's operand.
// Each of the kSplits sets of those sharers has its own part of K.
template <int kRows, int kColumns, int kSplits_>
struct ClusterPlace {
  static_assert(kRows == 1 || kColumns == 1);
  static constexpr int kSharers = kRows * kColumns, kSplits = kSplits_;
  int rank = blockIdx.x % (kSharers * kSplits), row = rank % kRows, column = rank % kColumns, split = rank / kSharers;

  // The block that has the same tile, and another part of K.
  __device__ __forceinline__ int rank_of(int other_split) const { return other_split * kSharers + rank % kSharers; }
};

//--- pick
// Of one value for each part of a launch, that of `part`.
template <typename First, typename... Rest>
__device__ __forceinline__ auto pick(int part, First first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return first;
  else return part == 0 ? first : pick(part - 1, rest...);
}
