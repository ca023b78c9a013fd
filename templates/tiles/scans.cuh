//--- TileScan: Partial, WarpResults, where
// A thread's part of a tile of rows, which `scan` turns from terms into running results, in a fixed order. It has kRuns
// runs of kRunTerms consecutive terms, for each of kResults rows. The lanes of a warp take the runs in turn.
// A term affects only the results after it, so what lies past the end of a row needs no guard.
template <typename Row, typename Reducer, int kRuns, int kRunTerms, int kResults>
struct TileScan {
  using State = typename Reducer::State;
  using Total = Partial<Reducer, kResults>;
  State at[kRuns * kRunTerms * kResults];

  __device__ static int lane() { return Row::rank() % Row::kPerWarp; }
  __device__ static int warp() { return Row::rank() / Row::kPerWarp; }

  // Where at[i] is, among the tile's terms.
  __device__ static int term(int i) {
    const int run = i / (kRunTerms * kResults);
    return ((warp() * kRuns + run) * Row::kPerWarp + lane()) * kRunTerms + i / kResults % kRunTerms;
  }

  // For rows that each lie in one warp. `carry` goes from the total before the tile to the total after it.
  __device__ __forceinline__ void scan(Total &carry) {
    static_assert(Row::kWarps == 1);
    finish(Total(), scan_warp(), carry);
  }

  // The warps of a row meet in `posted`, which no thread may still be reading.
  __device__ __forceinline__ void scan(Total &carry, WarpResults<Row, Reducer, kResults> &posted) {
    const Total own = scan_warp();
    #pragma unroll
    for (int e = 0; e < kResults; ++e) {
      if (lane() == 0) posted.at[posted.index(warp(), e)] = own.at[e];
    }
    __syncthreads();  // Every warp has posted its total.
    add_earlier<Row::kWarps>(posted, warp(), carry);
  }

  // For the part of a tile that is number `own` of kParts, whose totals are all `posted`.
  template <int kParts, typename Posted>
  __device__ __forceinline__ void add_earlier(const Posted &posted, int own, Total &carry) {
    Total before, all;
    #pragma unroll
    for (int other = 0; other < kParts; ++other) {
      #pragma unroll
      for (int e = 0; e < kResults; ++e) {
        before.at[e] = where(other == own, all.at[e], before.at[e]);
        all.take(e, posted.at[posted.index(other, e)]);
      }
    }
    finish(before, all, carry);
  }

 private:
  // Scans the warp's own terms, and gives their total.
  __device__ __forceinline__ Total scan_warp() {
    Total total;
    #pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      #pragma unroll
      for (int e = 0; e < kResults; ++e) {
        State *const own = &at[run * kRunTerms * kResults + e];
        #pragma unroll
        for (int t = kResults; t < kRunTerms * kResults; t += kResults) {
          own[t] = Reducer::combine(own[t - kResults], own[t]);
        }
        State through = own[(kRunTerms - 1) * kResults], before = total.at[e];
        if constexpr (Row::kPerWarp > 1) {
          #pragma unroll
          for (int apart = 1; apart < Row::kPerWarp; apart *= 2) {
            const State earlier = __shfl_up_sync(0xffffffff, through, apart * Row::kStep);
            through = where(lane() >= apart, Reducer::combine(earlier, through), through);
          }
          const State earlier = __shfl_up_sync(0xffffffff, through, Row::kStep);
          before = where(lane() > 0, Reducer::combine(before, earlier), before);
          through = __shfl_sync(0xffffffff, through, threadIdx.x % 32 | (Row::kPerWarp - 1) * Row::kStep);
        }
        #pragma unroll
        for (int t = 0; t < kRunTerms; ++t) own[t * kResults] = Reducer::combine(before, own[t * kResults]);
        total.take(e, through);
      }
    }
    return total;
  }

  // `before` is the total of the tile's earlier parts, and `all` that of the tile.
  __device__ __forceinline__ void finish(Total before, const Total &all, Total &carry) {
    #pragma unroll
    for (int e = 0; e < kResults; ++e) {
      before.at[e] = Reducer::combine(carry.at[e], before.at[e]);
      carry.take(e, all.at[e]);
    }
    #pragma unroll
    for (int i = 0; i < kRuns * kRunTerms * kResults; ++i) at[i] = Reducer::combine(before.at[i % kResults], at[i]);
  }
};
