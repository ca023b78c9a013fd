//--- compute_operand: Share, lesser, Bits, st_shared, <cstring>
// The whole block fills a tile with the vectors that compute(row, column) gives. A few are computed before the first
// is stored, so that their loads are in flight together.
template <typename Tile, typename A, int kThreads, typename Compute>
__device__ __forceinline__ void compute_operand(uint32_t tile, Compute compute) {
  using Own = Share<Tile, A, kThreads>;
  constexpr int kBatch = lesser(Own::kRounds, 2);
  if (Own::is_empty()) return;
  #pragma unroll 1
  for (int round = 0; round < Own::kRounds; round += kBatch) {
    Bits<A::kBytes> batch[kBatch];
    #pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const auto vector = compute(Own(round + i).row, Own(round + i).column);
      memcpy(&batch[i], &vector, A::kBytes);
    }
    #pragma unroll
    for (int i = 0; i < kBatch; ++i) st_shared(tile + Own(round + i).offset, batch[i]);
  }
}
