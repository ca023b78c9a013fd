//--- TileScan: Partial, WarpResults, where, greater
// A thread's part of a tile of rows, which `scan` turns from terms into running results, in a fixed order. It has kRuns
// runs of kRunTerms consecutive terms, for each of kResults rows. The lanes of a warp take the runs in turn.
// A term affects only the results after it, so what lies past the end of a row needs no guard.
template <typename Row, typename Reducer, int kRuns, int kRunTerms, int kResults>
struct TileScan {
  using State = typename Reducer::State;
  using Total = Partial<Reducer, kResults>;
  State at[kRuns * kRunTerms * kResults];  // The terms; and then the running results within each run.
  State before_run[kRuns * kResults];      // The total of all that is earlier.

  __device__ State result(int i) const {
    return Reducer::combine(before_run[i / (kRunTerms * kResults) * kResults + i % kResults], at[i]);
  }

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
    if constexpr (kResults > 1 && Row::kWarps > 2) add_earlier_in_turn(posted, carry);
    else add_earlier<Row::kWarps>(posted, warp(), carry);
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
  // The same as add_earlier, for many results. One thread scans the totals of each, and not every thread those of all.
  __device__ __forceinline__ void add_earlier_in_turn(WarpResults<Row, Reducer, kResults> &posted, Total &carry) {
    #pragma unroll 1
    for (int e = Row::rank(); e < kResults; e += Row::kWarps * Row::kPerWarp) {
      State through = posted.at[posted.index(0, e)];
      #pragma unroll
      for (int other = 1; other < Row::kWarps; ++other) {
        State &total = posted.at[posted.index(other, e)];
        total = through = Reducer::combine(through, total);
      }
    }
    __syncthreads();  // Each warp's total takes in those before it.
    Total before, all;
    #pragma unroll
    for (int e = 0; e < kResults; ++e) {
      before.at[e] = where(warp() > 0, posted.at[posted.index(greater(warp() - 1, 0), e)], before.at[e]);
      all.at[e] = posted.at[posted.index(Row::kWarps - 1, e)];
    }
    finish(before, all, carry);
  }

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
          before = where(lane() > 0, run > 0 ? Reducer::combine(before, earlier) : earlier, before);
          through = __shfl_sync(0xffffffff, through, threadIdx.x % 32 | (Row::kPerWarp - 1) * Row::kStep);
        }
        before_run[run * kResults + e] = before;
        total.at[e] = run > 0 ? Reducer::combine(total.at[e], through) : through;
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
    for (int i = 0; i < kRuns * kResults; ++i) before_run[i] = Reducer::combine(before.at[i % kResults], before_run[i]);
  }
};
