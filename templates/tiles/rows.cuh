//--- RowThreads: lesser, greater
// A block in which kPerRow threads share each row: neighbouring threads if kAdjacent, and otherwise every kRows-th.
template <int kThreads, int kPerRow, bool kAdjacent>
struct RowThreads {
  static constexpr int kRows = kThreads / kPerRow;
  static constexpr int kStep = kAdjacent ? 1 : kRows;                       // From one thread of a row to the next.
  static constexpr int kPerWarp = lesser(kPerRow, greater(32 / kStep, 1));  // A row's threads in one warp.
  static constexpr int kWarps = kPerRow / kPerWarp;
  static_assert(kRows * kWarps * kPerWarp == kThreads, "the counts of threads are powers of two");

  __device__ static int number() { return kRows > 1 && kAdjacent ? threadIdx.x / kPerRow : threadIdx.x % kRows; }
  __device__ static int rank() { return kAdjacent ? threadIdx.x % kPerRow : threadIdx.x / kRows; }  // In its row.
};

//--- warp_reduce: Partial
// Combines the partial results that a row has in one warp. The order is fixed, and each thread gets the same bits.
template <typename Row, int kAmong = Row::kPerWarp, typename Reducer, int kCount>
__device__ __forceinline__ void warp_reduce(Partial<Reducer, kCount> &partial) {
  #pragma unroll
  for (int apart = kAmong / 2; apart > 0; apart /= 2) {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) partial.take(e, __shfl_xor_sync(0xffffffff, partial.at[e], apart * Row::kStep));
  }
}

//--- WarpResults: Partial, warp_reduce, lesser
// The shared memory in which the warps of each row meet: all post, pass a barrier, and collect.
template <typename Row, typename Reducer, int kCount>
struct WarpResults {
  typename Reducer::State at[kCount * Row::kWarps * Row::kRows];

  __device__ static int index(int warp, int e) { return (e * Row::kWarps + warp) * Row::kRows + Row::number(); }

  __device__ __forceinline__ void post(Partial<Reducer, kCount> &partial) {
    warp_reduce<Row>(partial);
    if (Row::rank() % Row::kPerWarp != 0) return;
    #pragma unroll
    for (int e = 0; e < kCount; ++e) at[index(Row::rank() / Row::kPerWarp, e)] = partial.at[e];
  }

  __device__ __forceinline__ void collect(Partial<Reducer, kCount> &partial) const {
    constexpr int kAtOnce = lesser(Row::kWarps, Row::kPerWarp);
    #pragma unroll
    for (int warp = 0; warp < Row::kWarps; warp += kAtOnce) {
      #pragma unroll
      for (int e = 0; e < kCount; ++e) {
        const auto posted = at[index(warp + Row::rank() % kAtOnce, e)];
        partial.at[e] = warp == 0 ? posted : Reducer::combine(partial.at[e], posted);
      }
    }
    warp_reduce<Row, kAtOnce>(partial);
  }
};

//--- BlockResults: Mbarrier, Partial, map_shared_rank, Bits, st_async, cluster_rank, acquire_from_cluster, <cstring>
// The shared memory in which the blocks of a cluster meet: each posts its rows' results in every block's copy, waits
// for its own to fill, and collects from that. Nothing is then on its way to the block, so it may exit.
// A loop uses two in turn, with a __syncthreads before each post. So a block that has posted to one has finished
// reading the other, and whoever has waited for that post may write there again.
template <typename Row, typename Reducer, int kCount, int kCluster>
struct BlockResults {
  using State = typename Reducer::State;
  State at[kCount * Row::kRows * kCluster];
  uint64_t barrier;
  static_assert(Row::kWarps * Row::kPerWarp >= kCluster, "a row has a thread for each block");

  __device__ static int index(int block, int e) { return (e * kCluster + block) * Row::kRows + Row::number(); }

  __device__ __forceinline__ Mbarrier landed() const { return {uint32_t(__cvta_generic_to_shared(&barrier))}; }

  __device__ __forceinline__ void post(const Partial<Reducer, kCount> &partial) {
    if (threadIdx.x == 0) landed().arrive_expect_tx(sizeof(at));
    if (Row::rank() >= kCluster) return;
    const uint32_t copy = map_shared_rank(uint32_t(__cvta_generic_to_shared(at)), Row::rank());
    #pragma unroll
    for (int e = 0; e < kCount; ++e) {
      Bits<sizeof(State)> bits;
      memcpy(&bits, &partial.at[e], sizeof(State));
      st_async(copy + index(cluster_rank(), e) * sizeof(State), bits, landed().mapa(Row::rank()));
    }
  }

  __device__ __forceinline__ void wait(uint32_t past_uses) const { acquire_from_cluster(landed(), past_uses % 2); }

  // In the order of the blocks, so that each gets the same bits.
  __device__ __forceinline__ void collect(Partial<Reducer, kCount> &partial) const {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) {
      partial.at[e] = at[index(0, e)];
      #pragma unroll
      for (int block = 1; block < kCluster; ++block) partial.take(e, at[index(block, e)]);
    }
  }
};

//--- open_to_cluster: fence_mbarrier_init, cluster_arrive_relaxed
// All threads call it once, with every BlockResults. They may post after a cluster_wait.
template <typename... Results>
__device__ __forceinline__ void open_to_cluster(Results &...results) {
  if (threadIdx.x == 0) {
    (results.landed().init(1), ...);
    fence_mbarrier_init();
  }
  cluster_arrive_relaxed();
}
